"""Reweighted fits on ill-conditioned, degenerate and invalid input."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit

import gramfit
from glm_data import FAMILIES, assert_close, assert_same_fit, compute_scores, create_data
from gramfit.errors import ConfigError, DataError, FormulaError, UnfittableSpecError
from gramfit.solving.irls import Iteration
from harness import FittedTables, fit

DATA = create_data()
each_family = pytest.mark.parametrize(("response", "keys"), FAMILIES.values(), ids=FAMILIES)


@each_family
def test_badly_scaled_and_nearly_collinear_columns_give_the_same_fit(response, keys):
    data = DATA.assign(x=np.round(DATA.x * 64) / 64, z=np.round(DATA.z * 64) / 64)
    data = data.assign(huge=data.x * 2**40, near=data.x + data.z / 2**24, far=data.year + 10**9)
    expected = fit(data, f"{response} ~ x + year + z", **keys)
    actual = fit(data, f"{response} ~ huge + far + near", **keys)
    for column in ("estimate", "std_error"):
        rescaled = actual.coefficients[column][2:] * [1, 2**-24]
        assert_close(rescaled, expected.coefficients[column][2:], 1e-6)


@each_family
def test_collinear_column_is_aliased(response, keys):
    actual = fit(DATA, f"{response} ~ x + z + I(x - 2 * z)", **keys)
    assert np.isnan(actual.coefficients.estimate[3])
    assert_same_fit(fit(DATA, f"{response} ~ x + z", **keys), actual)


@pytest.mark.parametrize("name", ["poisson", "quasipoisson", "gamma", "huber"])
@pytest.mark.parametrize("unit", [1e-12, 1e12])
def test_unit_of_the_response_changes_no_test(name, unit):
    response, keys = FAMILIES[name]
    expected = fit(DATA, f"{response} ~ x + z", vcov="HC1", **keys)
    actual = fit(DATA.assign(y=DATA[response] * unit), "y ~ x + z", vcov="HC1", **keys)
    assert_close(actual.coefficients.statistic[1:], expected.coefficients.statistic[1:])


@pytest.mark.parametrize("name", ["poisson", "quasipoisson", "negative_binomial", "gamma", "huber"])
@pytest.mark.parametrize("row_count", [2, 12])
def test_exact_fit(name, row_count):
    x = np.arange(row_count)
    data = pd.DataFrame({"x": x, "y": 1 + x * np.log(2) if name == "huber" else 3 * 2**x})
    actual = fit(data, "y ~ x", **FAMILIES[name][1])
    assert_close(actual.estimates["x"], np.log(2))
    has_fixed_dispersion = name in ("poisson", "negative_binomial")
    assert actual.coefficients.p_value.notna().all() == has_fixed_dispersion


def test_saturated_binomial_fit_has_the_closed_form():
    data = pd.DataFrame({"d": [0, 1], "s": [3, 15], "n": [10, 20]})
    actual = fit(data, "s ~ d", family="binomial", trials="n")
    assert_close(actual.estimates["d"], logit(0.75) - logit(0.3))
    assert_close(actual.coefficients.std_error[1] ** 2, 1 / 3 + 1 / 7 + 1 / 15 + 1 / 5)
    assert actual.metric.deviance < 1e-12


def test_huber_fit_ignores_outliers_around_an_exact_majority():
    data = pd.DataFrame({"x": np.arange(30.0)}).eval("y = 1 + 2 * x")
    data.loc[[3, 11, 20], "y"] += [50, -20, 70]
    assert_close(fit(data, "y ~ x", loss="huber").coefficients.estimate, [1, 2], 1e-6)


def test_huber_scale_of_a_constant_response_is_zero():
    assert fit(DATA.assign(y=1.0), "y ~ x", loss="huber").metric.scale < 1e-12


def test_negative_binomial_without_overdispersion_equals_poisson():
    actual = fit(DATA, "event ~ x", family="negative_binomial")
    assert "no overdispersion" in actual.metric.note
    assert_same_fit(actual, fit(DATA, "event ~ x", family="poisson"), 1e-4, ["deviance"])


@pytest.mark.parametrize("name", ["logit", "cloglog", "poisson", "negative_binomial", "gamma"])
def test_heavy_tails_still_solve_the_score_equations(name):
    for seed in range(4):
        rng, (response, keys) = np.random.default_rng(seed), FAMILIES[name]
        data = create_data(80, seed).assign(x=rng.standard_cauchy(80), o=rng.normal(0, 3, 80))
        if name not in ("logit", "cloglog"):
            data[response] *= np.ceil(rng.lognormal(0, 3, 80))
        actual = fit(data, f"{response} ~ x + z + offset(o)", **keys)
        x, y = np.column_stack([np.ones(80), data.x, data.z]), data[response]
        scores = compute_scores(name, y, x @ actual.coefficients.estimate + data.o, actual.metric)
        assert (abs(scores @ x) <= 1e-7 * (abs(scores) @ abs(x))).all(), seed


def test_step_that_increases_the_deviance_is_halved(monkeypatch):
    iterations, advance = [], Iteration.advance

    def record_iteration(self, sums):
        iterations.append(advance(self, sums))
        return iterations[-1]

    monkeypatch.setattr(Iteration, "advance", record_iteration)
    data = pd.DataFrame({"y": [0, 1, 1, 1, 1], "o": [8, 8, 8, -8, -8]})
    actual = fit(data, "y ~ 1 + offset(o)", family="binomial")
    assert any(iteration.is_halved.any() for iteration in iterations)
    deviances = np.concatenate([iteration.deviance for iteration in iterations[1:]])
    assert (np.diff(deviances) < 1e-7).all()
    assert_close((1 / (1 + np.exp(-actual.estimates["Intercept"] - data.o))).sum(), 4)


def test_fit_that_does_not_converge_has_no_estimates(monkeypatch):
    monkeypatch.setattr("gramfit.families.Family.max_iterations", 2)
    with pytest.raises(UnfittableSpecError, match="did not converge in 2 iterations"):
        fit(DATA, "count ~ x", family="poisson")
    families = {"family": ["gaussian", "poisson"]}
    actual = fit(DATA, "count ~ x", family="$family", grid=families)
    assert actual.coefficients.dropna(subset="estimate").spec.nunique() == 1
    assert "did not converge" in actual.metrics.note[1]


def test_progress_names_the_iteration_and_the_deviance(monkeypatch):
    messages = []
    monkeypatch.setattr("gramfit.passes.base.report_progress", messages.append)
    deviance = fit(DATA, "event ~ x", family="binomial").metric.deviance
    reported = re.findall(r"iteration \d+, deviance ([\d.]+)", "\n".join(messages))
    assert_close(float(reported[-1]), deviance, 1e-4)


def test_binomial_model_refuses_small_effects():
    data = DATA.assign(person=DATA.t // 3)
    with pytest.raises(UnfittableSpecError, match=r"3\.0 rows each.*biased"):
        fit(data, "event ~ x | person", family="binomial")
    assert fit(data, "count ~ x | person", family="poisson").estimates["x"] > 0


@pytest.mark.parametrize(
    ("name", "column", "value"),
    [
        ("logit", "event", 2),
        ("logit", "event", 0.5),
        ("logit", "event", -1),
        ("trials", "successes", 11),
        ("trials", "attempts", 0),
        ("trials", "attempts", 8.5),
        ("poisson", "count", -3),
        ("negative_binomial", "count", -0.25),
        ("gamma", "cost", 0),
    ],
)
@pytest.mark.parametrize("holdout", [None, {"where": "t < 50"}], ids=["fitted", "held_out"])
def test_invalid_response_names_its_column_row_and_value(name, column, value, holdout):
    data, (response, keys) = DATA.astype({column: float}), FAMILIES[name]
    data.loc[41, column] = value
    with pytest.raises(DataError, match=rf"(row 42|line 43)\b.*{column} is {value}, but"):
        fit(data, f"{response} ~ x", holdout=holdout, **keys)


@pytest.mark.parametrize(
    "values",
    [
        pd.Index(["no", "yes"]),
        pd.Index([False, True]),
        pd.CategoricalIndex(["low", "high"], ["low", "high"], ordered=True),
        pd.CategoricalIndex(["low", "high"], ["low", "medium", "high"], ordered=True),
    ],
    ids=["text", "boolean", "ordered", "unused_level"],
)
def test_second_level_is_the_event(values):
    data = DATA.assign(outcome=values[DATA.event])
    data.loc[7, "x"] = np.nan
    formula = "~ x + offset(shift)"
    actual = FittedTables(gramfit.fit(f"outcome {formula}", data, family="binomial"), {})
    assert_same_fit(actual, fit(data, f"event {formula}", family="binomial"))


def test_missing_category_response_is_not_a_non_event():
    data = DATA.assign(h=DATA.h.mask(DATA.t < 30))
    expected = fit(data[30:], 'I(h == "south") ~ x', family="binomial")
    assert_same_fit(fit(data, "h ~ x", family="binomial"), expected)


def test_response_with_three_levels_is_refused():
    with pytest.raises(FormulaError, match="two levels, but g has"):
        fit(DATA, "g ~ x", family="binomial")


@pytest.mark.parametrize(
    ("terms", "options", "message"),
    [
        ("x", {"loss": "huber"}, "`loss: huber` is for least squares"),
        ("x", {"trials": "attempts"}, "`trials` requires `family: binomial`"),
        ("x", {"link": "probit"}, "does not go with `family: poisson`"),
        ("x", {"family": "gaussian", "link": "logit"}, "Add `family: binomial`"),
        ("g | x ~ z", {}, "does not support instruments"),
        ("sunab(firm, year) | firm", {}, r"does not support sunab\(\)"),
        ("x", {"weights": {"sigma": "w"}}, "does not support `weights: sigma`"),
        ("x", {"cv": "loo"}, "does not support `cv: loo`"),
        ("x", {"predict": {"dataset": "d", "invert": "x"}}, "does not support `predict.invert`"),
        ("x", {"export": "projection"}, "does not support `export: projection`"),
        ("x", {"export": "normal_equations"}, "does not support `export: normal_equations`"),
        ("x | firm", {"ridge": 1}, "ridge"),
        ("x | firm", {"lasso": 1}, "lasso"),
    ],
    ids=str,
)
def test_conflicting_keys_are_refused(terms, options, message):
    with pytest.raises(ConfigError, match=message):
        fit(DATA, f"count ~ {terms}", **{"family": "poisson"} | options)
