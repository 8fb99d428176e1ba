"""Nonlinear hypotheses and patterns, against gradients that are written out."""

import numpy as np
import polars as pl
import pytest

import gramfit


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    x, z, noise = rng.uniform(1, 4, 120), rng.normal(size=120), rng.normal(size=120)
    return pl.DataFrame(
        {
            "x": x,
            "z": z,
            "copy": z,
            "instrument": x + rng.normal(size=120),
            "g": ["a", "b", "c"] * 40,
            "y": 1 + 2 * x - z + noise,
            "count": rng.poisson(np.exp(0.4 * x - 0.3 * z)),
        }
    )


def run_test(frame, formula, equations, **keys):
    results = gramfit.fit(formula, frame, hypotheses={"h": equations}, **keys)
    return results.table("hypotheses").fill_nan(None).row(0, named=True)


def get_estimates(results, terms):
    """Return the estimates of `terms` and their covariance."""
    estimates = dict(results.table("coefficients").select("term", "estimate").rows())
    rows = {row["term"]: row for row in results.table("vcov").to_dicts()}
    covariance = [[rows[first][second] for second in terms] for first in terms]
    return [estimates[term] for term in terms], np.array(covariance)


@pytest.mark.parametrize(
    ("formula", "keys"),
    [
        ("y ~ x + z", {}),
        ("y ~ x + z | g", {"vcov": "HC1"}),
        ("y ~ z | x ~ instrument", {}),
        ("count ~ x + z", {"family": "poisson"}),
        ("y ~ x + z", {"loss": "huber"}),
    ],
)
def test_ratio_has_the_delta_method_standard_error(frame, formula, keys):
    results = gramfit.fit(formula, frame, hypotheses={"h": "-x / z"}, export="vcov", **keys)
    (x, z), covariance = get_estimates(results, ["x", "z"])
    gradient = np.array([-1 / z, x / z**2])
    variance = gradient @ covariance @ gradient
    actual = results.table("hypotheses").select("estimate", "std_error", "f_statistic").row(0)
    assert actual == pytest.approx((-x / z, variance**0.5, (x / z) ** 2 / variance), rel=1e-10)


def test_joint_test_mixes_linear_and_nonlinear_equations(frame):
    equations = ["exp(x - 1) = 3", "x + z = 1"]
    results = gramfit.fit("y ~ x + z", frame, hypotheses={"h": equations}, export="vcov")
    (x, z), covariance = get_estimates(results, ["x", "z"])
    jacobian, values = np.array([[np.exp(x - 1), 0], [1, 1]]), [np.exp(x - 1) - 3, x + z - 1]
    expected = values @ np.linalg.solve(jacobian @ covariance @ jacobian.T, values) / 2
    assert results.table("hypotheses").select("df", "f_statistic").row(0) == pytest.approx(
        (2, expected)
    )


def test_each_group_is_linearized_at_its_own_estimates(frame):
    grouped = gramfit.fit("y ~ x + z", frame, hypotheses={"h": "x * z"}, by="g").table("hypotheses")
    for row, level in zip(grouped.to_dicts(), "abc", strict=True):
        expected = run_test(frame, "y ~ x + z", "x * z", where=f"g == '{level}'")
        assert row["std_error"] == pytest.approx(expected["std_error"])


@pytest.mark.parametrize(
    ("formula", "equations", "note"),
    [
        ("y ~ x + z", "log(z)", "not finite"),
        ("y ~ x + z + copy", "copy ** 2", "aliased"),
        ("y ~ x + z", ["x / z = 1", "x / z = 2"], "linearly dependent"),
    ],
)
def test_undefined_test_has_a_note(frame, formula, equations, note):
    actual = run_test(frame, formula, equations)
    assert note in actual["note"] and actual["estimate"] is None and actual["p_value"] is None


@pytest.mark.parametrize(
    ("formula", "equation", "equivalent"),
    [
        ("y ~ x + g", "g* = 0", ["`g[T.b]`", "`g[T.c]`"]),
        ("y ~ x * g", "x:g[*] = 1", ["`x:g[T.b]` = 1", "`x:g[T.c]` = 1"]),
        ("y ~ x + z", "x*2 = log(exp(1))", "2 * x = 1"),
        ("y ~ x + z + copy", "x / (z + copy)", "x * (copy + z) ** -1"),
    ],
)
def test_equivalent_hypotheses_agree(frame, formula, equation, equivalent):
    actual, expected = (run_test(frame, formula, text) for text in (equation, equivalent))
    assert actual["f_statistic"] > 0 and actual == pytest.approx(expected)


@pytest.mark.parametrize(
    ("equation", "message"),
    [
        ("-x / (2 * I(x**2))", "backticks"),
        ("log(x) = 0", "both a term and a function"),
        ("floor(x) = 1", "smooth"),
        ("reg* = 0", "no term matches"),
        ("x* = log*", "other side of a pattern"),
        ("x / w", "no term 'w'"),
    ],
)
def test_invalid_hypothesis_is_refused(frame, equation, message):
    with pytest.raises(gramfit.GramfitError, match=message):
        run_test(frame, "y ~ x + I(x**2) + log(x)", equation)


def test_backticks_distinguish_a_term_from_a_function(frame):
    results = gramfit.fit("y ~ x + log(x)", frame, hypotheses={"h": "log(`x`) - `log(x)`"})
    _, x, log_x = results.table("coefficients")["estimate"]
    assert results.table("hypotheses")["estimate"][0] == pytest.approx(np.log(x) - log_x)
