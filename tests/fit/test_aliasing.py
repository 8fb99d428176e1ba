"""Which of several collinear columns is aliased, and what is then left empty."""

import numpy as np
import pandas as pd
import pytest

import gramfit
from harness import fit


@pytest.fixture
def panel():
    """`age` is the year less a constant per firm, and every firm is treated at some time."""
    rng = np.random.default_rng(3)
    rows = pd.DataFrame({"firm": np.repeat(range(24), 6), "year": np.tile(range(2000, 2006), 24)})
    rows["age"] = rows.year - 1970 - rows.firm
    rows["since"] = rows.year - (2002 + rows.firm % 3)
    rows["treated"] = rows.firm % 2
    rows["instrument"] = rng.normal(size=len(rows))
    rows["x"] = rows.instrument + rng.normal(size=len(rows))
    return rows.assign(y=rows.x + 0.3 * rows.age + rng.normal(size=len(rows)))


def list_aliased(results):
    return list(results.coefficients.term[results.coefficients.aliased])


@pytest.mark.parametrize("size", ["small", "large"])
@pytest.mark.parametrize("vcov", ["classical", "HC1"])
@pytest.mark.parametrize(
    "formula",
    [
        "y ~ age + x + C(year) | firm",
        "y ~ age + x + C(year, ref=2003) + C(firm)",
        "y ~ 0 + age + C(year) + x + C(firm)",
        "y ~ age + x + i(year, ref=2001) | firm",
        "y ~ age + C(year) | firm | x ~ instrument",
    ],
)
def test_numeric_column_collinear_with_levels_is_aliased(
    panel, use_large_data_paths, formula, vcov, size
):
    if size == "large":
        use_large_data_paths()
    results = gramfit.fit(formula, panel, vcov=vcov)
    expected = gramfit.fit(formula.replace("age + ", ""), panel, vcov=vcov)
    assert list_aliased(results) == ["age"]
    columns = ["estimate", "std_error"]
    actual = results.coefficients.query("term != 'age'")[columns]
    np.testing.assert_allclose(actual, expected.coefficients[columns], rtol=1e-8)
    np.testing.assert_allclose(
        results.predict(panel).prediction, expected.predict(panel).prediction
    )
    assert results.predict(panel.assign(age=panel.age + 1)).prediction.isna().all()


@pytest.mark.parametrize("vcov", ["classical", "HC1"])
def test_instrument_tests_ignore_the_aliased_column(panel, vcov):
    formula = "y ~ age + C(year) | firm | x ~ instrument + I(instrument**3)"
    metrics = ["first_stage_f", "wu_hausman_p_value", "sargan_p_value"]
    actual = gramfit.fit(formula, panel, vcov=vcov).metrics[metrics]
    expected = gramfit.fit(formula.replace("age + ", ""), panel, vcov=vcov).metrics[metrics]
    np.testing.assert_allclose(actual, expected, rtol=1e-7, equal_nan=False)


def test_sequential_sums_of_squares_keep_the_order_of_the_formula(panel):
    actual = fit(panel, "y ~ treated + x + C(firm)", anova=1).anova
    expected = fit(panel, "y ~ x + C(firm)", anova=1).anova
    np.testing.assert_allclose(actual.sum_sq, [np.nan, *expected.sum_sq])


def test_each_group_aliases_its_own_columns(panel):
    panel["dose"] = np.where(panel.treated, panel.year**2, panel.instrument)
    results = gramfit.fit("y ~ dose + C(year)", panel, by="treated")
    assert results.coefficients.query("aliased")[["group", "term"]].to_numpy().tolist() == [
        ["1", "dose"]
    ]
    assert results.coefficients.estimate.isna().sum() == 1


def test_last_collinear_numeric_column_is_aliased(panel):
    assert list_aliased(gramfit.fit("y ~ x + I(2 * x) + C(year)", panel)) == ["I(2 * x)"]


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ x + i(since, ref=-1) | firm + year",
        "y ~ x + i(since, ref=-1) + C(firm) + C(year)",
        "y ~ x + i(year, treated) | firm + year",
    ],
)
def test_event_coefficients_that_depend_on_the_dropped_level_are_empty(panel, formula):
    results = fit(panel, formula, plots=True)
    is_event = results.coefficients.term.str.match(r"(since|year)\[")
    assert is_event.sum() >= 6 and results.coefficients.estimate[is_event].isna().all()
    assert np.isfinite(results.estimates["x"])
    assert "another `ref` in i()" in results.metric.note


def test_second_reference_identifies_the_event_coefficients(panel):
    results = gramfit.fit("y ~ x + i(since, ref=[-4, -1]) | firm + year", panel)
    assert results.coefficients.std_error.notna().all()


def test_level_without_variation_leaves_the_other_event_coefficients(panel):
    panel["treated"] *= panel.year != 2004
    results = gramfit.fit("y ~ i(year, treated, ref=2000) | firm + year", panel)
    assert list(results.coefficients.estimate.isna()) == [False, False, False, True, False]
