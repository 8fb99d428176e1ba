"""The analysis of variance follows the model's covariance."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

from harness import fit


@pytest.mark.parametrize(
    ("vcov", "expected_df"),
    [("HC1", 235), ({"cluster": "firm"}, 19), ({"newey_west": 2, "time": "t"}, 235)],
)
def test_default_anova_agrees_with_robust_coefficient_tests(data, vcov, expected_df):
    results = fit(data, "y ~ x + h + g", vcov=vcov, hypotheses={"g": ["`g[T.b]`", "`g[T.c]`"]})
    expected = [*results.coefficients.p_value[1:3], results.hypotheses.p_value[0]]
    assert_allclose(results.anova.p_value[:3], expected, rtol=1e-8)
    assert results.anova.df_denominator[:3].tolist() == [expected_df] * 3
    page = results.write_page()
    assert all(text in page for text in ("Type 2", "Wald F tests", "Denominator df"))
    assert results.metric.vcov in page.partition("Wald F tests")[2]
    assert "Breusch" not in page and "Jarque" not in page


def test_classical_default_stays_sequential(data):
    results = fit(data, "y ~ x + g")
    pd.testing.assert_frame_equal(results.anova, fit(data, "y ~ x + g", anova=1).anova)
    page = results.write_page()
    assert "Type 1" in page and "Wald" not in page and "Breusch" in page


def test_sequential_anova_uses_the_robust_covariance(data):
    reference_fit = smf.ols("y ~ x + w + t", data).fit(cov_type="HC1")
    r_factor = np.linalg.qr(reference_fit.model.exog).R
    expected = (r_factor @ reference_fit.params) ** 2 / np.diag(
        r_factor @ reference_fit.cov_params() @ r_factor.T
    )
    actual = fit(data, "y ~ x + w + I(2 * w) + t", vcov="HC1", anova=1).anova
    assert_allclose(actual.f_statistic[[0, 1, 3]], expected[1:], rtol=1e-8)
    assert actual.df[2] == 0 and np.isnan(actual.p_value[2])


@pytest.mark.parametrize("anova_type", [1, 2, 3])
def test_stacked_groups_with_different_aliasing_equal_separate_fits(data, anova_type):
    data = data.query("not (fold == 1 and g == 'c') and not (fold == 2 and g == 'b' and h < 's')")
    data = data.assign(w=data.w.where(data.fold != 3, 2 * data.x))
    formula, options = "y ~ g * h + x + w", {"vcov": "HC1", "anova": anova_type}
    stacked = fit(data, formula, by="fold", **options).anova
    columns = ["df", "sum_sq", "f_statistic", "p_value"]
    for fold in (0, 2, 3):
        expected = fit(data, formula, where=f"fold == {fold}", **options).anova
        assert_allclose(stacked[stacked.group == str(fold)][columns], expected[columns], rtol=1e-7)
