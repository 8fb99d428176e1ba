"""Sparse indicator blocks for large categories give the same results as dense columns."""

import numpy as np
import pandas as pd
import pytest

from gramfit.errors import GramfitError
from gramfit.solving.applied_fit import AppliedFit
from harness import fit

TABLES = ("coefficients", "metrics", "anova", "fitted", "predictions")


def fit_tables(data, formula, **model):
    new_rows = data.assign(g=data.g.where(data.index % 9 > 0, "new"), x=data.x + 1)
    results = fit(data, formula, others={"new": new_rows}, predict="new", export="fitted", **model)
    return [getattr(results, name) for name in TABLES]


def assert_tables_equal(tables, expected):
    for actual_table, expected_table in zip(tables, expected):
        pd.testing.assert_frame_equal(actual_table, expected_table, rtol=1e-9, atol=1e-10)


@pytest.mark.parametrize(
    "model",
    [{}, {"vcov": "HC3", "weights": "w"}, {"vcov": {"cluster": "fold"}, "cv": 3, "by": "h"}],
    ids=str,
)
@pytest.mark.parametrize(
    "formula",
    [
        "y ~ g * poly(x, 2) + C(year)",
        "y + v ~ 0 + C(firm) + z:g",
        "y ~ x + C(fold) * g + i(year, v, ref=2003)",
        "y ~ x + C(year):C(copies) + g",  # with empty cells
    ],
)
@pytest.mark.slow
def test_indicator_blocks_match_dense_results(data, formula, model, use_large_data_paths):
    dense = fit_tables(data, formula, **model)
    use_large_data_paths()
    assert_tables_equal(fit_tables(data, formula, **model), dense)


def test_specs_using_part_of_an_indicator_block_match_dense_results(data, use_large_data_paths):
    grid = {"terms": ["1", "x", "g", "0 + g", "x:g + g:z", "g:x"]}
    dense = fit_tables(data, "y ~ $terms", grid=grid, vcov="HC1")
    use_large_data_paths()
    assert_tables_equal(fit_tables(data, "y ~ $terms", grid=grid, vcov="HC1"), dense)


def test_non_finite_value_in_the_reference_level_is_refused(data, use_large_data_paths):
    use_large_data_paths()
    data = pd.concat([data] * 40, ignore_index=True)
    data.loc[9001, ["year", "w"]] = 2003, 0
    with pytest.raises(GramfitError, match=r"row 9002.*log\(w\)"):
        fit(data, "y ~ i(year, log(w), ref=2003)")


def test_rare_reference_level_is_accurate_without_dense_computation(monkeypatch):
    monkeypatch.delattr(AppliedFit, "q")
    rng, n = np.random.default_rng(3), 300_000
    level = np.append([0, 0, 0], rng.integers(1, 300, n - 3))
    data = pd.DataFrame({"g": level, "y": (rng.normal(size=n) + level % 7).round(4)})
    actual = fit(data, "y ~ C(g)", vcov="HC0").coefficients
    groups = data.groupby("g").y
    means, variances = groups.mean().to_numpy(), (groups.var(ddof=0) / groups.size()).to_numpy()
    is_non_reference = np.arange(300) > 0
    np.testing.assert_allclose(actual.estimate, means - is_non_reference * means[0], rtol=1e-11)
    np.testing.assert_allclose(
        actual.std_error**2, variances + is_non_reference * variances[0], rtol=1e-11
    )


def test_all_unit_leverage_rows_are_detected():
    rng, n = np.random.default_rng(0), 20_000
    level = np.append(rng.integers(0, 30, n - 40), np.repeat(np.arange(30, 50), 2))
    data = pd.DataFrame({"g": level, "x": rng.normal(2000, 10, n), "y": rng.normal(size=n)})
    assert fit(data, "y ~ x * C(g)", cv="loo").metric.cv_unscored == 40


def test_condition_number_of_a_wide_design_matches_numpy(data, monkeypatch):
    monkeypatch.setattr("gramfit.tuning.LANCZOS_COLUMNS", 0)
    x = pd.get_dummies(data.firm, drop_first=True, dtype=float).assign(one=1.0, x=data.x).to_numpy()
    expected = np.linalg.cond(x / np.linalg.norm(x, axis=0))
    assert fit(data, "y ~ x + C(firm)").metric.condition_number == pytest.approx(expected, 1e-9)
