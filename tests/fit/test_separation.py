"""The rows that a fit drops as separated are those that a dense linear program finds."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linprog
from scipy.special import expit

from glm_data import assert_close, assert_same_fit, create_data
from gramfit.errors import UnfittableSpecError
from harness import fit


def find_separated_rows(x, signs):
    """Maximize Σ sᵢ subject to sᵢ ≤ signᵢ·xᵢᵀd, 0 ≤ sᵢ ≤ 1, and xᵢᵀd = 0 where the sign is 0."""
    (n, k), is_boundary = x.shape, signs != 0
    solution = linprog(
        np.r_[np.zeros(k), -np.ones(n)],
        np.hstack([-signs[:, None] * x, np.eye(n)]),
        np.zeros(n),
        np.hstack([x, np.zeros((n, n))]) * ~is_boundary[:, None],
        np.zeros(n),
        [(None, None)] * k + [(0, 1)] * n,
    )
    return solution.x[k:] > 0.5


def drop_singletons(data, effects):
    is_shared = np.all([data.duplicated(name, keep=False) for name in effects], axis=0)
    return data if is_shared.all() else drop_singletons(data[is_shared], effects)


def create_sparse_design(rng, family, effect_count):
    """Return a few rows of small integers, which are often separated."""
    n = int(rng.integers(12, 40))
    data = pd.DataFrame({name: rng.choice([-1, 0, 0, 0, 1, 2], n) for name in "uvw"})
    for name in "abc"[:effect_count]:
        data[name] = rng.integers(0, 4, n)
    eta = data[list("uvw")] @ rng.normal(0, 1.5, 3)
    is_binomial = family == "binomial"
    data["y"] = rng.binomial(1, expit(eta)) if is_binomial else rng.poisson(expit(eta - 2))
    return data


@pytest.mark.parametrize("effect_count", range(4))
@pytest.mark.parametrize("method", ["logit", "probit", "cloglog", "large_logit", "poisson"])
@pytest.mark.slow
def test_separated_rows_equal_those_of_a_linear_program(method, effect_count, monkeypatch):
    monkeypatch.setattr("gramfit.limits.MIN_BINOMIAL_ROWS_PER_EFFECT", 0)
    if method == "large_logit":
        monkeypatch.setattr("gramfit.solving.separation._MAX_EXHAUSTIVE_ROWS", 0)
    family = "poisson" if method == "poisson" else "binomial"
    keys = {"family": family, "link": method if method in ("probit", "cloglog") else None}
    effects = list("abc"[:effect_count])
    formula = " | ".join(filter(None, ["y ~ u + v + w", " + ".join(effects)]))
    separated_counts = []
    for seed in range(6):
        data = create_sparse_design(
            np.random.default_rng([seed, len(method)]), family, effect_count
        )
        x = pd.get_dummies(data.assign(y=1), columns=effects).to_numpy(float)
        signs = np.where(data.y == 0, -1, int(family == "binomial"))
        is_separated = find_separated_rows(x, signs)
        separated_counts.append(is_separated.sum())
        kept_count = len(drop_singletons(data[~is_separated], effects))
        if not kept_count:
            with pytest.raises(UnfittableSpecError, match="complete separation"):
                fit(data, formula, **keys)
            continue
        actual = fit(data, formula, **keys)
        # A separated row that is alone in its level is counted as a singleton.
        assert actual.metric.n == kept_count, seed
        assert actual.metric.n_separated <= is_separated.sum(), seed
        assert not (abs(actual.coefficients.estimate) > 15).any(), seed
    assert any(separated_counts)


@pytest.mark.parametrize(("family", "response"), [("binomial", "event"), ("poisson", "count")])
@pytest.mark.parametrize("row_count", [300, 3000])
@pytest.mark.parametrize("level", ["a", "c"])
def test_separated_level_has_no_estimate(family, response, row_count, level):
    data = create_data(row_count)
    data.loc[data.g == level, response] = 0
    actual = fit(data, f"{response} ~ x + g", {"shards": 2}, family=family)
    expected = fit(data[data.g != level], f"{response} ~ x + g", family=family)
    assert actual.metric.n_separated == (data.g == level).sum()
    assert_close(actual.metric.deviance, expected.metric.deviance)
    estimates = actual.coefficients.set_index("term").estimate.dropna()
    assert set(estimates.index) == ({"x"} if level == "a" else {"Intercept", "x", "g[T.b]"})
    assert_close(estimates, [expected.estimates[term] for term in estimates.index])


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
@pytest.mark.parametrize("row_count", [200, 3000])
def test_one_overlapping_pair_of_rows_is_not_separation(link, row_count):
    x = np.linspace(-1, 1, row_count)
    data = pd.DataFrame({"x": x, "y": 1 * (x > 0)})
    with pytest.raises(UnfittableSpecError, match=r"complete separation.*ridge"):
        fit(data, "y ~ x", family="binomial", link=link)
    assert fit(data, "y ~ x", family="binomial", link=link, ridge=1).estimates["x"] > 0
    data.loc[[row_count // 2 - 1, row_count // 2], "y"] = [1, 0]
    actual = fit(data, "y ~ x", family="binomial", link=link)
    assert actual.metric.n_separated == 0
    assert row_count / 5 < actual.estimates["x"] < row_count


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_single_event_in_a_large_level_is_not_separation(family):
    data = pd.DataFrame({"d": [0, 1, 0, 1], "y": [0, 0, 1, 1], "copies": [10, 10**9, 10, 1]})
    actual = fit(data, "y ~ d", family=family, weights={"frequency": "copies"})
    assert actual.metric.n_separated == 0
    assert_close(actual.estimates["d"], np.log(1e-9 if family == "binomial" else 2e-9))


@pytest.mark.parametrize("row_count", [300, 3000])
def test_separation_by_a_combination_of_continuous_columns(row_count):
    data = create_data(row_count)
    is_separated = (data.event == 0) & (data.firm == 0)
    data["v"] = 3 * data.x - 1 + data.z * is_separated
    for family in ("binomial", "poisson"):
        actual = fit(data, "event ~ x + v + w", family=family)
        assert actual.metric.n_separated == is_separated.sum()
        assert list(actual.coefficients.dropna(subset="estimate").term) == ["w"]


def test_constant_levels_equal_their_removal():
    data = create_data()
    data["count"] *= (data.firm != 2) & (data.year != 1)
    formula, kept = "count ~ x | firm + year", data.query("firm != 2 and year != 1")
    actual = fit(data, formula, family="poisson")
    assert actual.metric.n_separated == len(data) - len(kept)
    assert_same_fit(actual, fit(kept, formula, family="poisson"))


def test_a_separated_training_fold_leaves_no_validation_deviance():
    x = np.arange(30.0)
    rows = pd.DataFrame({"x": x, "y": (x > 14) ^ (x == 3), "fold": x % 3})
    metric = fit(rows, "I(y * 1) ~ x", family="binomial", cv={"column": "fold"}).metric
    assert metric.deviance > 0 and metric.cv_unscored == 10
    assert np.isnan(metric.cv_deviance) and np.isnan(metric.cv_rmse)
