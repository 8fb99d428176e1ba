"""No sandwich gives a standard error to a coefficient that depends on a row of leverage 1."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import gramfit
from harness import fit

COVARIANCES = ["HC0", "HC1", {"cluster": "firm"}, {"cluster": ["firm", "year"]}]


@pytest.fixture
def indicator_data(data):
    """`once` marks one row, and `twice` two others."""
    data["once"] = (data.index == 100).astype(float)
    data["twice"] = data.index.isin([3, 200]).astype(float)
    return data


def list_terms_without_std_error(coefficients):
    return list(coefficients.term[coefficients.estimate.notna() & coefficients.std_error.isna()])


@pytest.mark.parametrize("vcov", COVARIANCES)
@pytest.mark.parametrize("effects", ["", "| firm", "| firm + year", "| firm + year + fold"])
@pytest.mark.parametrize("weights", [None, "w"])
def test_only_the_one_row_indicator_has_no_standard_error(indicator_data, vcov, effects, weights):
    formula = f"y ~ x + once + twice {effects}"
    results = gramfit.fit(formula, indicator_data, vcov=vcov, weights=weights)
    assert list_terms_without_std_error(results.coefficients) == ["once"]
    assert "leverage 1" in results.metrics.note[0]


@pytest.mark.parametrize(
    "vcov", [{"newey_west": 2, "time": "t"}, {"driscoll_kraay": 1, "time": "year"}]
)
def test_serial_covariances_follow_the_same_rule(indicator_data, vcov):
    results = gramfit.fit("y ~ x + once", indicator_data, vcov=vcov)
    assert list_terms_without_std_error(results.coefficients) == ["once"]


def test_other_standard_errors_are_unchanged(indicator_data):
    actual = fit(indicator_data, "y ~ x + once", {"shards": 3}, vcov="HC1").coefficients
    expected = smf.ols("y ~ x + once", indicator_data).fit(cov_type="HC1").bse
    np.testing.assert_allclose(actual.std_error, [*expected.iloc[:2], np.nan])


def test_two_stage_least_squares_follows_the_same_rule(indicator_data):
    results = gramfit.fit("y ~ once | x ~ w + t", indicator_data, vcov="HC1")
    assert list_terms_without_std_error(results.coefficients) == ["once"]


def test_instrument_of_one_row_has_no_robust_first_stage_f(indicator_data):
    results = fit(indicator_data, "y ~ w | x ~ once", vcov="HC1")
    assert np.isnan(results.metric.first_stage_f)
    assert fit(indicator_data, "y ~ once | x ~ w", vcov="HC1").metric.first_stage_f > 0


@pytest.mark.parametrize("effects", ["", "| firm"])
def test_zero_residuals_alone_do_not_remove_a_standard_error(indicator_data, effects):
    indicator_data["y"] = indicator_data.y.where(indicator_data.firm != 3, 0)
    rows = indicator_data.index[indicator_data.firm == 3]
    indicator_data["twice"] = indicator_data.index.isin(rows[:2]).astype(float)
    results = gramfit.fit(f"y ~ twice {effects}", indicator_data, vcov="HC1")
    assert "leverage" not in str(results.metrics.note[0])


def test_each_group_is_examined_separately(indicator_data):
    first_rows = indicator_data.groupby("g").cumcount()
    indicator_data["marked"] = (first_rows < indicator_data.g.map({"a": 1, "b": 2, "c": 1})) * 1.0
    results = gramfit.fit("y ~ x + marked | fold + year", indicator_data, vcov="HC1", by="g")
    marked = results.coefficients.query("term == 'marked'")
    assert list(marked.std_error.isna()) == [True, False, True]


@pytest.mark.parametrize("effects", ["", "| firm", "| firm + year"])
def test_grid_with_a_shared_meat_follows_the_same_rule(
    indicator_data, use_large_data_paths, effects
):
    use_large_data_paths()
    grid = {"s": {"subsets": ["once", "twice", "w"]}}
    results = gramfit.fit(f"y ~ x + $s {effects}", indicator_data, grid=grid, vcov="HC1")
    assert list_terms_without_std_error(results.coefficients) == ["once"] * 4


@pytest.mark.parametrize("effects", ["", "| site"])
@pytest.mark.parametrize("has_missing_values", [False, True])
def test_screen_does_not_test_variants_with_one_carrier(effects, has_missing_values):
    rng, row_count = np.random.default_rng(0), 300
    variants = {f"rare{index}": np.eye(row_count)[index] for index in range(20)}
    variants |= {f"common{index}": rng.binomial(2, 0.3, row_count) * 1.0 for index in range(20)}
    for values in variants.values() if has_missing_values else ():
        values[rng.integers(20, row_count, 5)] = np.nan
    rows = pd.DataFrame(variants).assign(y=rng.normal(size=row_count), site=np.arange(300) % 7)
    options = {"grid": {"variant": list(variants)}, "focus": "$variant", "vcov": "HC1"}
    screen = gramfit.fit(f"y ~ $variant {effects}", rows, **options).screen
    is_rare = screen.term.str.startswith("rare")
    assert is_rare.sum() == 20
    assert list(screen.p_value.isna()) == list(is_rare)
    assert screen.note[is_rare].str.contains("leverage 1").all()
