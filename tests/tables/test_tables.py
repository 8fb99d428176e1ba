"""The contents of the result tables and exports."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from statsmodels.stats.outliers_influence import variance_inflation_factor

from gramfit.errors import GramfitError
from harness import fit


def test_metrics_and_diagnostics_match_statsmodels(data):
    reference_fit = smf.ols("y ~ g + x + z", data).fit()
    results = fit(data, "y ~ g + x + z", {"shards": 3}, export=["fitted", "vcov"])
    metric, x = results.metric, reference_fit.model.exog
    expected = {
        "n_dropped": data.z.isna().sum(),
        "r_squared": reference_fit.rsquared,
        "adj_r_squared": reference_fit.rsquared_adj,
        "f_statistic": reference_fit.fvalue,
        "f_p_value": reference_fit.f_pvalue,
        "log_likelihood": reference_fit.llf,
        "aic": reference_fit.aic + 2,  # R counts the variance as a parameter
        "condition_number": np.linalg.cond(x / np.linalg.norm(x, axis=0)),
        "breusch_pagan": sm.stats.het_breuschpagan(reference_fit.resid, x)[0],
        "breusch_pagan_p_value": sm.stats.het_breuschpagan(reference_fit.resid, x)[1],
        "durbin_watson": sm.stats.durbin_watson(reference_fit.resid),
        "jarque_bera": sm.stats.jarque_bera(reference_fit.resid)[0],
    }
    assert {name: getattr(metric, name) for name in expected} == pytest.approx(
        expected, rel=1e-8, abs=0
    )
    terms, influence = results.coefficients, reference_fit.get_influence()
    assert_allclose(terms.vif[1:], [variance_inflation_factor(x, index) for index in range(1, 5)])
    assert_allclose(
        terms.standardized_estimate[1:],
        (reference_fit.params * x.std(0) / reference_fit.model.endog.std())[1:],
    )
    assert_allclose(results.anova.sum_sq, sm.stats.anova_lm(reference_fit).sum_sq)
    assert_allclose(results.anova.p_value, sm.stats.anova_lm(reference_fit)["PR(>F)"])
    assert_allclose(results.fitted.cooks_distance, influence.cooks_distance[0])
    assert_allclose(results.vcov[terms.term], reference_fit.cov_params())
    assert list(results.fitted.row) == list(reference_fit.resid.index + 1)


@pytest.mark.parametrize("weights", [None, "w"])
def test_intervals_and_standardized_residuals_match_statsmodels(data, weights):
    data, new_rows = data.dropna(), data.dropna()[:9].assign(x=np.linspace(20, 80, 9))
    reference_fit = smf.wls("y ~ g + x + z", data, weights=data.w if weights else 1).fit()
    model = {"weights": weights, "confidence": 0.8, "predict": "new", "others": {"new": new_rows}}
    results = fit(data, "y ~ g + x + z", **model)
    assert_allclose(results.coefficients[["conf_low", "conf_high"]], reference_fit.conf_int(0.2))
    expected_intervals = reference_fit.get_prediction(
        new_rows, weights=new_rows.w if weights else 1
    ).summary_frame(0.2)
    actual_intervals = results.predictions[["conf_low", "conf_high", "pred_low", "pred_high"]]
    assert_allclose(actual_intervals, expected_intervals.iloc[:, 2:])
    whitened = sm.OLS(reference_fit.model.wendog, reference_fit.model.wexog).fit().get_influence()
    assert_allclose(results.fitted.std_residual, whitened.resid_studentized_internal)
    assert_allclose(results.fitted.leverage, whitened.hat_matrix_diag)


def test_frequency_weights_are_repeated_rows(data):
    formula = "y ~ bs(x, df=5) + scale(w) + poly(t, 2)"
    repeated = fit(data.loc[data.index.repeat(data.copies)], formula)
    terms, metrics = repeated.coefficients, repeated.metrics
    weighted = fit(data, formula, weights={"frequency": "copies"})
    pd.testing.assert_frame_equal(weighted.coefficients, terms, rtol=1e-8)
    pd.testing.assert_frame_equal(weighted.metrics, metrics, rtol=1e-8)


def test_r_squared_is_centered_when_the_columns_span_a_constant(data):
    with_intercept = fit(data, "y ~ g + x", vcov="HC1").metric
    without_intercept = fit(data, "y ~ 0 + g + x", vcov="HC1").metric
    assert without_intercept.r_squared_kind == "centered"
    assert (without_intercept.r_squared, without_intercept.f_statistic) == pytest.approx(
        (with_intercept.r_squared, with_intercept.f_statistic)
    )
    through_origin = fit(data, "y ~ 0 + x").metric
    assert through_origin.r_squared_kind == "uncentered"
    assert through_origin.r_squared == pytest.approx(1 - through_origin.rss / (data.y**2).sum())


def test_exports_satisfy_their_equations(data):
    data = data.head(40).rename(columns={"x": "row", "v": "rhs"})
    exports = ["design", "normal_equations", "projection", "fitted"]
    results = fit(data, "y ~ row + rhs", weights="w", by="h", export=exports)
    names, rows = ["Intercept", "term_row", "term_rhs"], data.iloc[results.design.row - 1]
    for group in ("north", "south"):
        group_mask = (rows.h == group).to_numpy()
        x, group_rows = results.design[names][group_mask].to_numpy(), rows[group_mask]
        equations = results.normal_equations.query("group == @group")
        assert_allclose(equations[names], x.T * group_rows.w.to_numpy() @ x)
        assert_allclose(equations.rhs, x.T @ (group_rows.w * group_rows.y))
    hat = results.projection[list(map(str, results.design.row))]
    assert_allclose(hat.to_numpy() @ rows.y, results.fitted.fitted)


def test_spreadsheet_formula_text_is_escaped_with_an_apostrophe(data):
    data["k"] = data.g.map({"a": "=cmd()", "b": "-5", "c": "@x"})
    results = fit(data.rename(columns={"x": "+x"}), "y ~ `+x`", by="k", export="vcov")
    assert set(results.metrics.group) == {"'=cmd()", "-5", "'@x"}
    assert "'+x" in results.vcov.columns and "'+x" in results.estimates


@pytest.mark.parametrize(
    ("formula", "model", "message"),
    [
        ("y ~ C(k)", {}, r"limit of 5,000.*\| k"),
        ("y ~ C(k % 100):C(k % 101)", {}, "limit of 5,000 columns"),
        ("y ~ C(k % 200)", {"by": "k"}, "matrix cells"),
        ("y ~ k", {"export": "projection"}, "limit of 2,000"),
        ("y ~ I(k * 1e200)", {}, "1e100"),
        ("y ~ I(k * 1e-200)", {}, "1e-100"),
    ],
)
def test_inputs_past_a_limit_are_refused(formula, model, message):
    with pytest.raises(GramfitError, match=message):
        fit(pd.DataFrame({"k": range(6000), "y": 1.5}), formula, **model)
