"""The tables of generalized linear and robust fits, against statsmodels."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from statsmodels.tools.numdiff import approx_fprime

import gramfit

RATIO_COLUMNS = ["exp_estimate", "exp_conf_low", "exp_conf_high"]


@pytest.fixture(scope="module")
def frame():
    rng, row_count = np.random.default_rng(7), 240
    frame = pd.DataFrame(
        {
            "x": rng.normal(3, 1, row_count),
            "z": rng.uniform(1, 4, row_count),
            "g": rng.choice(list("abc"), row_count),
            "h": rng.choice(list("uv"), row_count),
            "site": rng.choice(list("pq"), row_count),
            "copies": rng.integers(1, 4, row_count),
            "attempts": rng.integers(2, 9, row_count),
        }
    )
    eta = 0.5 * (frame.x - 3) + 0.6 * (frame.g == "b") - 0.4 * (frame.h == "v")
    probability = 1 / (1 + np.exp(-eta))
    return frame.assign(
        event=rng.binomial(1, probability),
        successes=rng.binomial(frame.attempts, probability),
        count=rng.poisson(frame.z * np.exp(eta) * rng.gamma(4, 1 / 4, row_count)),
        amount=rng.gamma(3, np.exp(eta)),
    )


def fit_reference(formula, frame, family, **options):
    return smf.glm(formula, frame, family=family, **options).fit(tol=1e-13)


def test_logit_coefficients_have_odds_ratios(frame):
    actual = gramfit.fit("event ~ g + x", frame, family="binomial").coefficients
    expected = fit_reference("event ~ g + x", frame, sm.families.Binomial())
    assert_allclose(actual[RATIO_COLUMNS], np.exp(np.c_[expected.params, expected.conf_int()]))
    assert actual.standardized_estimate.isna().all()


@pytest.mark.parametrize("options", [{}, {"family": "binomial", "link": "probit"}])
def test_other_links_have_empty_ratio_columns(frame, options):
    actual = gramfit.fit("event ~ x", frame, **options).coefficients
    assert actual[RATIO_COLUMNS].isna().all(axis=None)


def average_difference(reference, changed, baseline, weights=None, get_offset=lambda rows: 0):
    """Return the mean difference in prediction, with its standard error by a numeric gradient."""

    def compute_difference(coefficients):
        means = [
            reference.model.family.link.inverse(
                encode_rows(reference, rows) @ coefficients + get_offset(rows)
            )
            for rows in (changed, baseline)
        ]
        return np.average(means[0] - means[1], weights=weights)

    gradient = approx_fprime(reference.params.to_numpy(), compute_difference, 1e-4, centered=True)
    variance = gradient @ reference.cov_params().to_numpy() @ gradient
    return np.array([compute_difference(reference.params.to_numpy()), np.sqrt(variance)])


def encode_rows(reference, rows):
    formula = reference.model.formula.partition("~")[2]
    stacked = pd.concat([rows, reference.model.data.frame], ignore_index=True)
    return smf.ols(f"x ~ {formula}", stacked).exog[: len(rows)]


@pytest.mark.parametrize("link", ["Logit", "Probit", "CLogLog"])
@pytest.mark.slow
def test_slopes_are_average_marginal_effects_in_each_group(frame, link):
    formula = "event ~ g * x + I(x**2)"
    actual = gramfit.fit(
        formula,
        frame,
        family="binomial",
        link=link.lower(),
        slopes=["x", "g"],
        by="site",
        weights={"frequency": "copies"},
    ).slopes.query("group == 'q'")
    rows = frame.query("site == 'q'")
    family = sm.families.Binomial(getattr(sm.families.links, link)())
    reference = fit_reference(formula, rows, family, freq_weights=rows.copies)
    shifted = (rows.assign(x=rows.x + step) for step in (1e-4, -1e-4))
    expected = [average_difference(reference, *shifted, rows.copies) / 2e-4] + [
        average_difference(reference, rows.assign(g=level), rows.assign(g="a"), rows.copies)
        for level in "bc"
    ]
    assert actual.contrast.fillna("").tolist() == ["", "b - a", "c - a"]
    assert_allclose(actual[["estimate", "std_error"]], expected, 1e-5)


def test_slope_passes_through_the_offset(frame):
    formula = "count ~ x + z + offset(log(z))"
    actual = gramfit.fit(formula, frame, family="poisson", slopes="z").slopes
    reference = fit_reference("count ~ x + z", frame, sm.families.Poisson(), exposure=frame.z)
    shifted = (frame.assign(z=frame.z + step) for step in (1e-4, -1e-4))
    expected = average_difference(reference, *shifted, get_offset=lambda rows: np.log(rows.z))
    assert_allclose(actual[["estimate", "std_error"]], [expected / 2e-4], 1e-5)


def test_slopes_with_absorbed_effects_have_only_estimates(frame):
    options = {"family": "poisson", "slopes": ["x", "h"]}
    actual = gramfit.fit("count ~ x + h + offset(log(z)) | g", frame, **options).slopes
    expected = gramfit.fit("count ~ x + h + offset(log(z)) + g", frame, **options).slopes
    assert_allclose(actual.estimate, expected.estimate)
    assert actual[["std_error", "p_value", "conf_low"]].isna().all(axis=None)
    assert actual.note.str.contains("variance of the fixed effects").all()


def test_least_squares_slopes_follow_each_specs_reference(frame):
    formulas = ["amount ~ g * x", "amount ~ C(g, ref='c') * x"]
    actual = gramfit.fit("$f", frame, grid={"f": formulas}, slopes="g").slopes
    reference = fit_reference(formulas[0], frame, sm.families.Gaussian())
    expected = [
        average_difference(reference, frame.assign(g=level), frame.assign(g=baseline))
        for level, baseline in ("ba", "ca", "ac", "bc")
    ]
    assert actual.contrast.tolist() == ["b - a", "c - a", "a - c", "b - c"]
    assert_allclose(actual[["estimate", "std_error"]], expected, 1e-6)


def test_slope_of_an_absorbed_category_is_empty(frame):
    actual = gramfit.fit("amount ~ g:x | g", frame, slopes="g").slopes
    assert actual.estimate.isna().all()


def test_slope_of_a_separated_level_is_empty(frame):
    rows = frame.assign(event=frame.event * (frame.g != "c"))
    actual = gramfit.fit("event ~ g + x", rows, family="binomial", slopes=["g", "x"]).slopes
    assert actual.estimate.isna().tolist() == [False, True, False]


def test_likelihood_ratios_with_effects_groups_and_an_aliased_term(frame):
    formula = "count ~ x + I(2 * x) + h + offset(log(z)) | g"
    options = {"family": "poisson", "vcov": "classical", "by": "site", "anova": 1}
    actual = gramfit.fit(formula, frame, **options).anova.query("group == 'q'")
    rows = frame.query("site == 'q'")
    deviances = [
        fit_reference(f"count ~ {terms}", rows, sm.families.Poisson(), exposure=rows.z).deviance
        for terms in ("g", "g + x", "g + x + h")
    ]
    first, second = -np.diff(deviances)
    assert_allclose(actual.deviance, [first, np.nan, second, deviances[-1]])


def test_focus_and_hypotheses_are_wald_tests(frame):
    options = {"family": "binomial", "focus": "x", "hypotheses": {"same": "`g[T.b]` = `g[T.c]`"}}
    results = gramfit.fit("event ~ g + x", frame, **options)
    expected = fit_reference("event ~ g + x", frame, sm.families.Binomial())
    assert_allclose(results.screen.exp_estimate, np.exp(expected.params.x))
    assert_allclose(results.screen.p_value, expected.pvalues.x, 1e-6)
    assert_allclose(results.hypotheses.p_value, expected.t_test([0, 1, -1, 0]).pvalue, 1e-6)


def test_fixed_effects_are_on_the_links_scale(frame):
    results = gramfit.fit("count ~ x + offset(log(z)) | g", frame, family="poisson")
    expected = fit_reference("count ~ 0 + g + x", frame, sm.families.Poisson(), exposure=frame.z)
    assert_allclose(results.fixed_effects.estimate, expected.params[:3])
    assert_allclose(results.table("fitted")["fitted"], expected.fittedvalues)


def test_saved_model_predicts_probabilities_without_trials(frame):
    results = gramfit.fit(
        "successes ~ x + offset(z / 9)", frame, family="binomial", trials="attempts"
    )
    results.save("model.gramfit")
    actual = gramfit.load("model.gramfit").predict(frame[["x", "z"]], scale="response")
    rows = frame.assign(failures=frame.attempts - frame.successes)
    family = sm.families.Binomial()
    reference = fit_reference("successes + failures ~ x", rows, family, offset=rows.z / 9)
    expected = reference.get_prediction(rows, offset=rows.z / 9).summary_frame()
    assert_allclose(
        actual[["prediction", "conf_low", "conf_high"]],
        expected[["mean", "mean_ci_lower", "mean_ci_upper"]],
        1e-6,
    )


def test_huber_smears_and_standardizes_its_own_residuals(frame):
    results = gramfit.fit("log(amount) ~ x", frame, loss="huber")
    fitted = results.fitted
    coefficients = results.coefficients.estimate
    assert_allclose(fitted.fitted, coefficients[0] + coefficients[1] * frame.x)
    scales = fitted.residual / fitted.std_residual / np.sqrt(1 - fitted.leverage)
    assert_allclose(scales, results.metrics.scale[0])
    actual = results.predict(frame, scale="response")["mean"]
    assert_allclose(actual, np.exp(fitted.fitted) * np.exp(fitted.residual).mean())


@pytest.mark.parametrize(
    ("vcov", "caption"), [("classical", "Likelihood-ratio tests"), ("HC1", "Wald tests")]
)
def test_printout_names_the_anova_tests(frame, vcov, caption):
    assert caption in str(gramfit.fit("count ~ x", frame, family="poisson", anova=2, vcov=vcov))


@pytest.mark.parametrize("vcov", ["classical", {"cluster": "attempts"}])
def test_a_group_without_estimates_is_empty_in_every_table(frame, vcov):
    rows = frame.assign(event=np.where(frame.site == "p", frame.x > 3, frame.event))
    outputs = {"slopes": ["x", "g"], "means": "g", "focus": "x", "hypotheses": {"zero": "x = 0"}}
    results = gramfit.fit(
        "event ~ g + x", rows, family="binomial", by="site", anova=2, vcov=vcov, **outputs
    )
    results.save("model.gramfit")
    names = "coefficients anova slopes means contrasts screen hypotheses fitted vcov"
    tables = [pd.DataFrame(results.table(name).to_dict(as_series=False)) for name in names.split()]
    for table in [*tables, gramfit.load("model.gramfit").predict(rows)]:
        values = table.drop(columns="observed", errors="ignore").select_dtypes(float)
        values = values.drop(columns="n", errors="ignore")
        assert values[table.group == "p"].isna().all(axis=None), table.head()
        assert values[table.group == "q"].notna().any(axis=None)


def test_specs_mix_least_squares_with_a_family(frame):
    specs = {"linear": {}, "counts": {"family": "poisson"}}
    results = gramfit.fit("count ~ x", frame, specs=specs, focus="x")
    expected = fit_reference("count ~ x", frame, sm.families.Poisson())
    screen = results.screen.sort_values("spec")
    assert_allclose(screen.exp_estimate, [np.nan, np.exp(expected.params.x)])
    assert results.anova.sum_sq.isna().tolist() == [False, False, True, True]


def test_tables_with_a_large_category_match_statsmodels(frame):
    rows = frame.assign(unit=[f"u{index % 40:02}" for index in range(len(frame))])
    results = gramfit.fit("amount ~ unit + x", rows, family="gamma", anova=2, slopes="x")
    family = sm.families.Gamma(sm.families.links.Log())
    full, reduced = (
        fit_reference(f"amount ~ {terms}", rows, family) for terms in ("unit + x", "x")
    )
    assert_allclose(results.anova.deviance[0], reduced.deviance - full.deviance, 1e-6)
    assert_allclose(results.fitted.fitted, full.fittedvalues, 1e-5)
    assert_allclose(results.slopes.estimate, full.params.x * full.fittedvalues.mean(), 1e-5)


def test_response_scale_accepts_a_categorical_response(frame):
    results = gramfit.fit("h ~ x", frame, family="binomial")
    assert_allclose(
        results.predict(frame, scale="response")["mean"].mean(), (frame.h == "v").mean()
    )
