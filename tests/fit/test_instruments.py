"""Two-stage least squares and its diagnostic tests."""

from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import gramfit
from gramfit.errors import GramfitError
from harness import fit
from reference import invert_exactly

FORMULA = "y ~ x | d1 + d2 ~ z1 + z2 + z3"
DIAGNOSTIC_COLUMNS = ["first_stage_f", "wu_hausman_p_value", "sargan_p_value"]


@pytest.fixture
def rows():
    rng, n = np.random.default_rng(3), 240
    rows = pd.DataFrame(rng.normal(size=(n, 5)), columns=["x", "z1", "z2", "z3", "u"])
    noise = rng.normal(size=(3, n))
    return rows.assign(
        d1=lambda r: 5 + r.z1 + 0.5 * r.z3 + r.x + r.u + noise[0],
        d2=lambda r: r.z2 - r.z3 - r.u + noise[1],
        y=lambda r: 1 + r.x + 2 * r.d1 - r.d2 + 2 * r.u + noise[2] * (1 + abs(r.x)),
        w=rng.integers(1, 4, n),
        firm=np.arange(n) % 12,
        half=np.arange(n) // 120,
        t=rng.permutation(n),
    )


def compute_reference_2sls(rows, exogenous=None, weights=None):
    """Return the estimates, bread, scores and residuals from two OLS regressions."""
    exogenous = np.c_[np.ones(len(rows)), rows.x] if exogenous is None else exogenous
    sqrt_weights = np.sqrt(rows[weights].to_numpy()) if weights else np.ones(len(rows))
    x, z = (
        np.c_[exogenous, rows[columns]] * sqrt_weights[:, None]
        for columns in (["d1", "d2"], ["z1", "z2", "z3"])
    )
    fitted = z @ np.linalg.lstsq(z, x)[0]
    beta = np.linalg.lstsq(fitted, rows.y * sqrt_weights)[0]
    residuals = rows.y.to_numpy() * sqrt_weights - x @ beta
    return beta, np.linalg.inv(fitted.T @ fitted), fitted * residuals[:, None], residuals


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize(
    "vcov", ["classical", "HC0", "HC1", {"cluster": "firm"}, {"newey_west": 2, "time": "t"}]
)
def test_residuals_use_the_real_regressors_and_scores_the_fitted_ones(rows, weights, vcov):
    beta, bread, scores, residuals = compute_reference_2sls(rows, weights=weights)
    n, k = scores.shape
    lags = abs(rows.t.to_numpy()[:, None] - rows.t.to_numpy())
    kernels = {
        "HC0": np.eye(n),
        "HC1": np.eye(n) * n / (n - k),
        "cluster": np.equal.outer(*[rows.firm.to_numpy()] * 2) * 12 / 11 * (n - 1) / (n - k),
        "newey_west": np.maximum(1 - lags / 3, 0) * n / (n - k),
    }
    if vcov == "classical":
        expected = bread * (residuals @ residuals) / (n - k)
    else:
        kernel = kernels[vcov if isinstance(vcov, str) else next(iter(vcov))]
        expected = bread @ scores.T @ kernel @ scores @ bread
    results = fit(rows, FORMULA, {"shards": 3}, weights=weights, vcov=vcov)
    assert list(results.estimates) == ["Intercept", "x", "d1", "d2"]
    np.testing.assert_allclose(results.coefficients.estimate, beta, rtol=1e-10)
    np.testing.assert_allclose(results.coefficients.std_error, np.diag(expected) ** 0.5, rtol=1e-10)
    assert results.metric.rss == pytest.approx(residuals @ residuals, rel=1e-10)

    excluded = {"z": ["z1 = 0", "z2 = 0", "z3 = 0"]}
    first_stage = fit(
        rows, "d1 + d2 ~ x + z1 + z2 + z3", weights=weights, vcov=vcov, hypotheses=excluded
    )
    pd.testing.assert_frame_equal(results.first_stage, first_stage.coefficients, rtol=1e-9)
    single_endogenous = fit(rows, "y ~ x | d1 ~ z1 + z2 + z3", weights=weights, vcov=vcov)
    assert single_endogenous.metric.first_stage_f == pytest.approx(
        first_stage.hypotheses.f_statistic[0]
    )


def test_wu_hausman_and_sargan_match_auxiliary_regressions(rows):
    z = np.c_[np.ones(len(rows)), rows[["x", "z1", "z2", "z3"]]]
    controls = rows[["d1", "d2"]].to_numpy() - z @ np.linalg.lstsq(z, rows[["d1", "d2"]])[0]
    augmented = rows.assign(v1=controls[:, 0], v2=controls[:, 1], e=compute_reference_2sls(rows)[3])
    control = fit(augmented, "y ~ x + d1 + d2 + v1 + v2", hypotheses={"v": ["v1 = 0", "v2 = 0"]})
    sargan = len(rows) * fit(augmented, "e ~ x + z1 + z2 + z3").metric.r_squared
    metric = fit(rows, FORMULA).metric
    assert metric.wu_hausman_p_value == pytest.approx(control.hypotheses.p_value[0], rel=1e-7)
    assert metric.sargan_p_value == pytest.approx(stats.chi2.sf(sargan, 1))
    assert np.isnan(fit(rows, "y ~ x | d1 ~ z1").metric.sargan_p_value)


def build_kernel(rows, vcov):
    """Return the weight of each pair of rows in the meat."""
    if vcov == "HC1":
        return np.eye(len(rows))
    if "cluster" in vcov:
        return np.equal.outer(*[rows.firm.to_numpy()] * 2)
    return np.maximum(1 - abs(np.subtract.outer(*[rows.t.to_numpy()] * 2)) / 3, 0)


def residualize(target, regressors, weights, instruments=None):
    """Return the residuals of weighted least squares, or of 2SLS with `instruments`."""
    sqrt_weights = np.sqrt(weights)[:, None]
    fitted = regressors * sqrt_weights
    if instruments is not None:
        fitted = instruments * sqrt_weights @ np.linalg.lstsq(instruments * sqrt_weights, fitted)[0]
    return target - regressors @ np.linalg.lstsq(fitted, target * sqrt_weights[:, 0])[0]


@pytest.mark.parametrize("effects", ["", "| half"])
@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize(
    "vcov", ["classical", "HC1", {"cluster": "firm"}, {"newey_west": 2, "time": "t"}]
)
def test_instrument_tests_follow_the_covariance(rows, vcov, weights, effects):
    options, w = {"vcov": vcov, "weights": weights}, rows.w.to_numpy() ** bool(weights)
    actual = fit(rows, f"y ~ x {effects} | d1 + d2 ~ z1 + z2 + z3", {"shards": 3}, **options)
    exogenous = np.c_[np.ones(len(rows)), rows[["x", "half"] if effects else ["x"]]]
    x, z = np.c_[exogenous, rows[["d1", "d2"]]], np.c_[exogenous, rows[["z1", "z2", "z3"]]]
    y, d1, d2 = rows[["y", "d1", "d2"]].to_numpy().T
    augmented = rows.assign(
        v1=residualize(d1, z, w),
        v2=residualize(d2, z, w),
        u1=residualize(d1, np.c_[exogenous, d2], w, z),
        u2=residualize(d2, np.c_[exogenous, d1], w, z),
    )
    page = actual.write_page()

    excluded = {"z": ["z1", "z2", "z3"]}
    conditional = fit(
        augmented, f"u1 + u2 ~ x + z1 + z2 + z3 {effects}", hypotheses=excluded, **options
    )
    expected_f = conditional.hypotheses.f_statistic.min() * 3 / 2
    assert actual.metric.first_stage_f == pytest.approx(expected_f, rel=1e-8)

    controls = {"v": ["v1", "v2"]}
    control = fit(augmented, f"y ~ x + d1 + d2 + v1 + v2 {effects}", hypotheses=controls, **options)
    np.testing.assert_allclose(actual.metric.wu_hausman_p_value, control.hypotheses.p_value, 1e-7)

    if vcov != "classical":  # two-step GMM, in which absorbed effects are partialled out first
        if effects:
            x, z, y = (
                residualize_effects(values, rows.half, w) for values in (x[:, 1:], z[:, 1:], y)
            )
            x, z = np.delete(x, 1, axis=1), np.delete(z, 1, axis=1)
        scores = z * (w * residualize(y, x, w, z))[:, None]
        weighting = np.linalg.inv(scores.T @ build_kernel(rows, vcov) @ scores)
        zx, zy = (z.T * w) @ x, (z.T * w) @ y
        moments = zy - zx @ np.linalg.solve(zx.T @ weighting @ zx, zx.T @ weighting @ zy)
        expected_p = stats.chi2.sf(moments @ weighting @ moments, 1)
        assert actual.metric.sargan_p_value == pytest.approx(expected_p, rel=1e-7)
        assert "Hansen J" in page and "Sargan" not in page


def residualize_effects(values, levels, weights):
    """Return `values` less their weighted mean in each of the `levels`."""
    dummies = pd.get_dummies(levels).to_numpy(float)
    return values - dummies @ ((dummies.T * weights / (weights @ dummies)[:, None]) @ values)


def test_instruments_that_cannot_separate_two_terms_are_weak(rows):
    rows = rows.assign(d2=rows.z1 + 0.5 * rows.z3 + np.random.default_rng(0).normal(size=len(rows)))
    results = fit(rows, FORMULA)
    assert (results.first_stage.query("term == 'z1'").statistic > 8).all()
    assert results.metric.first_stage_f < 3 and "weak instruments" in results.metric.note


def test_hansen_j_needs_more_clusters_than_restrictions(rows):
    results = fit(rows, "y ~ x | d1 ~ z1 + z2 + z3", vcov={"cluster": "half"})
    assert np.isnan(results.metric.sargan_p_value)
    assert np.isnan(results.metric.first_stage_f) and "no first-stage F" in results.metric.note
    assert "First stage" in results.write_page()


def test_absorbed_effects_groups_and_grids_match_reference_2sls(rows):
    results = fit(
        rows,
        "y ~ x | $effects | d1 + d2 ~ z1 + z2 + z3",
        by="half",
        vcov="HC1",
        grid={"effects": {"cumulative": ["firm"]}},
    )
    for half, group_rows in rows.groupby("half"):
        dummies = np.c_[pd.get_dummies(group_rows.firm).to_numpy(float), group_rows.x]
        for spec, exogenous in enumerate([None, dummies], 1):
            beta, bread, scores, _ = compute_reference_2sls(group_rows, exogenous)
            std_errors = np.diag(bread @ scores.T @ scores @ bread * 120 / (120 - len(beta))) ** 0.5
            terms = results.coefficients.query(f"spec == {spec} and group == '{half}'").tail(3)
            np.testing.assert_allclose(terms.estimate, beta[-3:], rtol=1e-9)
            np.testing.assert_allclose(terms.std_error, std_errors[-3:], rtol=1e-9)


def test_grid_with_a_shared_meat_matches_separate_fits(rows, use_large_data_paths):
    use_large_data_paths()
    grid = {"more": {"subsets": ["x", "w", "t", "half"]}}
    results = fit(rows, "y ~ $more | d1 ~ z1 + z3", vcov={"cluster": "firm"}, grid=grid)
    separate_fit = fit(rows, "y ~ x + w + t + half | d1 ~ z1 + z3", vcov={"cluster": "firm"})
    last_spec = results.coefficients.query("spec == 16")
    np.testing.assert_allclose(last_spec.std_error, separate_fit.coefficients.std_error, rtol=1e-9)
    np.testing.assert_allclose(
        results.metrics[DIAGNOSTIC_COLUMNS].tail(1),
        separate_fit.metrics[DIAGNOSTIC_COLUMNS],
        rtol=1e-8,
    )


@pytest.mark.parametrize("copies", [1, 30_000])
@pytest.mark.parametrize(("strength", "separation"), [(1e-7, 1), (1, 1e-7), (1e-4, 1e-5)])
def test_weak_and_nearly_collinear_instruments_match_exact_arithmetic(strength, separation, copies):
    """A large `copies` starts in double precision, so the precision has to adapt."""
    x, a, b, u, e = np.random.default_rng(1).normal(size=(5, 40))
    z = np.c_[np.ones(40), 100 + x, a, a + separation * b]
    u -= z @ np.linalg.lstsq(z, u)[0]
    d = x + strength * b + u
    y = 1 + x + 2 * d + u + e

    to_fractions = np.vectorize(Fraction, otypes=[object])
    zs, xs, ys = to_fractions(z), to_fractions(np.c_[z[:, :2], d]), to_fractions(y)
    fitted = zs @ invert_exactly(zs.T @ zs) @ (zs.T @ xs)
    bread = invert_exactly(fitted.T @ fitted)
    beta = bread @ (fitted.T @ ys)
    scores = fitted * (ys - xs @ beta)[:, None]
    variances = np.diag(bread @ scores.T @ scores @ bread).astype(float) / copies

    columns = {"x": z[:, 1], "z1": z[:, 2], "z2": z[:, 3], "d": d, "y": y}
    data = pd.DataFrame({name: np.tile(values, copies) for name, values in columns.items()})
    actual = gramfit.fit("y ~ x | d ~ z1 + z2", data, vcov="HC0").coefficients
    np.testing.assert_allclose(actual.estimate, beta.astype(float), rtol=1e-10)
    np.testing.assert_allclose(actual.std_error, variances**0.5, rtol=1e-9)


@pytest.mark.parametrize("vcov", ["classical", "HC1"])
@pytest.mark.parametrize("instruments", ["z1 + z3 + sum", "z1 + size + z3", "z1 + z3 + size"])
def test_redundant_instrument_changes_no_test(rows, instruments, vcov):
    rows = rows.assign(sum=rows.z1 + rows.z3, size=rows.firm**2)
    actual = fit(rows, f"y ~ x | firm | d1 ~ {instruments}", vcov=vcov).metrics
    expected = fit(rows, "y ~ x | firm | d1 ~ z1 + z3", vcov=vcov).metrics
    np.testing.assert_allclose(actual[DIAGNOSTIC_COLUMNS], expected[DIAGNOSTIC_COLUMNS], rtol=1e-8)


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ half | d1 + d1:half ~ z1 + z1:half",
        "y ~ w | I(d1 / w) ~ z1",
        "y ~ lag(d1) | d1 ~ z1",
        "y ~ x | diff(d1) ~ lag(d1, 2)",
    ],
)
def test_term_without_the_instrumented_value_stays_exogenous(rows, formula):
    assert fit(rows, formula, {"panel": {"time": "t"}}).coefficients.estimate.notna().all()


def test_weak_instruments_get_a_note(rows):
    assert "weak instruments" in fit(rows, "y ~ x | d1 ~ t").metric.note
    assert pd.isna(fit(rows, "y ~ x | d1 ~ z1").metric.note)


def test_group_whose_instrument_is_constant_has_no_estimates(rows):
    results = fit(rows.assign(z1=rows.z1 * rows.half), "y ~ x | d1 ~ z1", by="half", predict="d")
    assert results.coefficients.estimate.isna().tolist() == [True] * 3 + [False] * 3
    assert "too few instruments" in results.metrics.note[0]
    assert results.predictions.prediction.isna().tolist() == (rows.half == 0).tolist()


def test_new_rows_need_no_instruments(rows):
    new_rows = rows[["x", "d1", "y"]].head(5)
    results = fit(rows, "y ~ x | d1 ~ z1 + C(firm)", others={"new": new_rows}, holdout="new")
    expected = np.c_[np.ones(5), new_rows[["x", "d1"]]] @ results.coefficients.estimate
    assert results.metric.holdout_rmse == pytest.approx(
        np.mean((new_rows.y - expected) ** 2) ** 0.5
    )
    results.results.save("m.gramfit")
    loaded = gramfit.load("m.gramfit")
    np.testing.assert_allclose(loaded.predict(new_rows[["x", "d1"]]).prediction, expected)
    assert len(loaded.first_stage) == 14


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x | d1 + d2 ~ z1", {}, "too few instruments: d1, d2 need at least 2"),
        ("y ~ x | d1 ~ x", {}, "too few instruments"),
        ("y ~ x | firm | d1 ~ I(firm > 3)", {}, "too few instruments: some are constant"),
        ("y ~ x + d1 | d1 ~ z1", {}, "d1 is instrumented, so it cannot also be among"),
        ("y ~ half + d1:half | d1 ~ z1", {}, "d1:half depends on d1, .* instrumented too"),
        ("y ~ I(d1**2) | d1 ~ z1", {}, "must be instrumented too"),
        ("y ~ d1:x | log(d1 + 9) ~ z1", {}, "must be instrumented too"),
        ("y ~ diff(d1) | d1 ~ z1", {}, "must be instrumented too"),
        ("y ~ x | d1 ~ z1 + d1:x", {}, "cannot be an instrument"),
        ("y ~ x + (d1 ~ z1)", {}, "without brackets"),
        ("y ~ x | d1 ~ z1 | firm", {}, r"y ~ x \| firm \| price ~ cost"),
        ("y ~ x | d1 ~ z1", {"vcov": "HC3"}, "not supported with instruments"),
        ("y ~ x | d1 ~ z1", {"ridge": 1}, "`ridge` is not supported with instruments"),
    ],
)
def test_invalid_instrument_models_are_refused(rows, formula, options, message):
    with pytest.raises(GramfitError, match=message):
        fit(rows, formula, **options)
