"""Absorbed fixed effects, compared with fits that use dummies."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from gramfit import tuning
from gramfit.errors import GramfitError
from harness import fit
from reference import ReferenceFit


@pytest.fixture(params=["small", "large"], autouse=True)
def job_size(request, monkeypatch):
    if request.param == "large":
        monkeypatch.setattr(tuning, "SMALL_PASS_WORK", 0)


@pytest.mark.parametrize("effects", ["firm", "year + firm", "firm + year + g", "g^h + year"])
@pytest.mark.parametrize(
    "model",
    [{}, {"weights": "w", "vcov": "HC1"}, {"where": "x > 45", "dataset": {"shards": 3}},
     {"weights": {"frequency": "copies"}}],
    ids=str,
)  # fmt: skip
def test_absorbed_effects_match_dummies(data, effects, model):
    data["pair"] = data.g + data.h
    dummies = " + ".join(f"C({name})" for name in effects.replace("g^h", "pair").split(" + "))
    results = fit(data, f"y ~ {dummies} + x + z", export="fitted", **model)
    terms, metric, fitted = results.coefficients.tail(2), results.metric, results.fitted
    absorbed = fit(data, f"y ~ x + z | {effects}", export="fitted", **model)
    for column in ("estimate", "std_error", "p_value", "standardized_estimate"):
        assert_allclose(absorbed.coefficients[column], terms[column], 1e-8)
    for name in ("n", "df_residual", "rss", "r_squared", "adj_r_squared", "bic"):
        assert_allclose(getattr(absorbed.metric, name), getattr(metric, name), 1e-9)
    assert_allclose(absorbed.fitted.fitted, fitted.fitted, 1e-9)


def test_effects_are_the_dummies_coefficients(data):
    dummies = fit(data, "y ~ 0 + C(year) + C(firm) + C(g) + x").estimates
    effects = fit(data, "y ~ x | year + firm + g").fixed_effects
    for row in effects.itertuples():
        name = f"C({row.effect})[{'' if row.effect == 'year' else 'T.'}{row.level}]"
        assert row.estimate == pytest.approx(dummies.get(name, 0), abs=1e-9)


def test_effects_nested_in_clusters_do_not_count(data):
    data["industry"] = data.firm // 3
    rows, vcov = data.dropna(subset="z"), {"cluster": "industry"}
    covariance = ReferenceFit.from_formula(
        rows, "y ~ x + z + C(firm) + C(year)"
    ).compute_covariance(vcov, 2 + 12)
    results = fit(data, "y ~ x + z | firm + year", vcov=vcov)
    assert_allclose(results.coefficients.std_error, np.sqrt(np.diag(covariance))[1:3])


def refit_with_dummies(rows, weights=None):
    return ReferenceFit.from_formula(rows, "y ~ x + z + C(firm) + C(year)", weights)


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize(
    ("vcov", "parameter_count", "df"),
    [
        ({"cluster": ["fold", "site"]}, 2 + 20 + 11, 4 - 1),  # neither is nested
        ({"cluster": ["firm", "site"]}, 2 + 12, 15 - 1),
        ({"cluster": ["firm", "year"]}, 2 + 1, 12 - 1),
        ({"newey_west": 4, "time": "t"}, 2 + 20 + 11, 225 - 33),
    ],
    ids=str,
)
def test_robust_standard_errors_match_a_refit_with_dummies(
    data, vcov, parameter_count, df, weights
):
    data["site"] = data.t % 15
    refit = refit_with_dummies(data.dropna(subset="z"), weights)
    values, vectors = np.linalg.eigh(refit.compute_covariance(vcov, parameter_count)[1:3, 1:3])
    covariance = vectors * np.maximum(values, 0) @ vectors.T  # clip negative eigenvalues
    results = fit(data, "y ~ x + z | firm + year", vcov=vcov, weights=weights)
    terms, std_errors = results.coefficients, np.sqrt(np.diag(covariance))
    assert_allclose(results.vcov[["x", "z"]], covariance, 1e-8)
    assert_allclose(terms.conf_low, refit.beta[1:3] - stats.t.ppf(0.975, df) * std_errors, 1e-8)


@pytest.mark.parametrize("weights", [None, "w"])
def test_within_r_squared_is_relative_to_the_effects_only_fit(data, weights):
    rows = data.dropna(subset="z")
    full_refit, effects_only_refit = (
        refit_with_dummies(rows, weights),
        ReferenceFit.from_formula(rows, "y ~ C(firm) + C(year)", weights),
    )
    rss, within = (
        refit.w @ refit.compute_residuals(rows) ** 2 for refit in (full_refit, effects_only_refit)
    )
    metric = fit(data, "y ~ x + z | firm + year", weights=weights).metric
    assert metric.within_r_squared == pytest.approx(1 - rss / within, 1e-10)


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("holdout", [{"where": "fold == 0 or firm == 3"}, "held"], ids=str)
def test_holdout_is_scored_as_by_a_refit_with_dummies(data, holdout, weights):
    rows = data.dropna(subset="z")
    holdout_rows = rows.query("fold == 0 or firm == 3")
    training, scorable_rows = rows.drop(holdout_rows.index), holdout_rows[holdout_rows.firm != 3]
    errors, w = (
        refit_with_dummies(training, weights).compute_residuals(scorable_rows),
        scorable_rows.w if weights else None,
    )
    input_rows = training if holdout == "held" else rows
    model = {"holdout": holdout, "weights": weights, "others": {"held": holdout_rows}}
    metric = fit(input_rows, "y ~ x + z | firm + year", **model).metric
    assert (metric.holdout_n, metric.holdout_unscored) == (
        len(scorable_rows),
        len(holdout_rows) - len(scorable_rows),
    )
    assert metric.holdout_rmse**2 == pytest.approx(np.average(errors**2, weights=w), 1e-9)
    assert metric.holdout_mae == pytest.approx(np.average(abs(errors), weights=w), 1e-9)


def test_groups_responses_and_grids_match_separate_fits(data):
    grid = {"effects": {"cumulative": ["g", "fold"]}}
    together = fit(
        data, "y + w ~ x | $effects", by="h", grid=grid, vcov={"cluster": "firm"}
    ).coefficients
    for (spec, group, response), terms in together.groupby(["spec", "group", "response"]):
        formula = f"{response} ~ x" + ["", " | g", " | g + fold"][spec - 1]
        separate_fit = fit(
            data, formula, where=f"h == '{group}'", vcov={"cluster": "firm"}
        ).coefficients
        assert_allclose(
            terms[["estimate", "std_error"]], separate_fit[["estimate", "std_error"]], 1e-9
        )


def test_singletons_are_dropped_iteratively_with_their_levels(data):
    chain = pd.DataFrame(
        {"firm": [90, 91, 91], "year": [1990, 1990, 2000], "g": "rare", "x": 500, "y": 0}
    )
    expected = fit(data, "y ~ scale(x) + g | firm + year").estimates
    results = fit(pd.concat([data, chain]), "y ~ scale(x) + g | firm + year")
    assert results.metric.n_dropped == 3
    assert results.estimates == pytest.approx(expected)


@pytest.mark.parametrize("weights", [None, {"frequency": "copies"}], ids=str)
def test_singleton_chain_is_dropped_up_to_a_repeated_row(data, weights):
    step = np.arange(400)
    path = pd.DataFrame(
        {"firm": 100 + (step + 1) // 2, "year": step // 2, "x": step, "y": step % 7}
    )
    combined = pd.concat([data, path]).assign(copies=1).reset_index(drop=True)
    repeated = [len(data) + 150, len(data) + 300]
    combined.loc[repeated, "copies"] = 2
    rows = combined if weights else pd.concat([combined, combined.loc[repeated]])
    results = fit(rows.sample(frac=1, random_state=0), "y ~ x | firm + year", weights=weights)
    assert results.metric.n_dropped == 150 + 99
    assert results.estimates == pytest.approx(fit(data, "y ~ x | firm + year").estimates)


def test_absorbed_regressor_is_aliased_and_named(data):
    data["founded"] = 1e6 + np.sqrt(data.firm) + data.year / 7
    results = fit(data, "y ~ founded + x | firm + year")
    assert list(results.coefficients.aliased) == [True, False]
    assert "founded" in results.metric.note


def make_firm_chain(firm_count):
    """Return a panel in which each firm is linked to the next by a single worker."""
    rng = np.random.default_rng(1)
    movers = np.repeat(np.arange(firm_count - 1), 2)
    stayers = np.repeat(np.arange(firm_count), 4)
    worker = np.concatenate([movers, firm_count + stayers])
    firm = np.concatenate([movers + np.arange(len(movers)) % 2, stayers])
    x = rng.normal(size=len(firm)) + firm / 10
    y = 2 * x + firm + np.sin(worker) + rng.normal(size=len(firm))
    return pd.DataFrame(
        {"worker": worker, "firm": firm, "x": x, "y": y, "age": np.sqrt(firm) + worker}
    )


def test_slope_is_accurate_on_a_poorly_connected_graph():
    table = make_firm_chain(5000)
    # Movers are fitted exactly, so only the stayers identify the slope.
    stayers = fit(table[table.worker >= 5000], "y ~ x | worker").estimates["x"]
    results = fit(table, "y ~ x + age | worker + firm")
    assert results.estimates["x"] == pytest.approx(stayers, rel=1e-10)
    assert results.coefficients.aliased.iloc[1]


def test_weighted_groups_on_a_poorly_connected_graph_agree_with_dummies():
    rng, row = np.random.default_rng(2), np.arange(1800)
    table = pd.DataFrame(
        {"worker": row // 6, "firm": row % 151, "year": row % 6, "half": row // 900}
    )
    table["x"], table["w"] = rng.normal(size=1800) + table.firm / 9, rng.lognormal(size=1800)
    table["y"] = table.x + np.sin(table.worker) + table.firm + rng.normal(size=1800)
    actual = fit(table, "y ~ x | worker + firm + year", weights="w", by="half").coefficients
    for (_, rows), estimate in zip(table.groupby("half"), actual.estimate, strict=True):
        dummies = pd.get_dummies(
            rows[["x", "worker", "firm", "year"]], columns=["worker", "firm", "year"]
        )
        roots = np.sqrt(rows.w.to_numpy())
        beta = np.linalg.lstsq(dummies.to_numpy(float) * roots[:, None], rows.y * roots, 1e-11)[0]
        assert estimate == pytest.approx(beta[0], rel=1e-10)


def test_failure_to_converge_is_an_error(monkeypatch):
    monkeypatch.setattr("gramfit.numerics.absorb.solve.MAX_ITERATIONS", 0)
    with pytest.raises(GramfitError, match="did not converge"):
        fit(make_firm_chain(500), "y ~ x | worker + firm")


def test_prediction_uses_the_effects_and_needs_them(data):
    data.loc[data.firm < 5, "year"] += 100  # a second connected component
    new_rows = data.iloc[:4].assign(firm=[7, 7, 99, 2], year=[2001, 2101, 2001, 2101])
    expected = fit(
        data, "y ~ x + C(firm) + C(year)", others={"new": new_rows}, predict="new"
    ).predictions
    table = fit(data, "y ~ x | firm + year", others={"new": new_rows}, predict="new").predictions
    assert_allclose(table.prediction, expected.prediction)
    assert list(table.note.fillna("")) == [
        "",
        "its fixed effects are not connected",
        "unseen level of firm",
        "",
    ]


def test_event_study_matches_explicit_interactions(data):
    data["treated"] = data.firm % 2
    years = [year for year in range(2000, 2012) if year != 2005]
    explicit_terms = " + ".join(f"I((year == {year}) * treated)" for year in years)
    expected = fit(data, f"y ~ {explicit_terms} | firm + year").coefficients
    tests = {"before": [f"`year[{year}]:treated` = 0" for year in years[:5]]}
    results = fit(data, "y ~ i(year, treated, ref=2005) | firm + year", hypotheses=tests)
    assert list(results.coefficients.term) == [f"year[{year}]:treated" for year in years]
    assert_allclose(results.coefficients.estimate, expected.estimate)
    restricted_rss = fit(data, f"y ~ {explicit_terms.split(' + ', 5)[5]} | firm + year").metric.rss
    results = fit(data, "y ~ i(year, treated, ref=2005) | firm + year", hypotheses=tests)
    statistic = (restricted_rss - results.metric.rss) / 5 / results.metric.sigma**2
    assert results.hypotheses.f_statistic[0] == pytest.approx(statistic)


def test_effects_only_fit_has_the_within_sum_of_squares(data):
    assert fit(data, "y ~ 1 | firm", vcov="HC1", plots=True).metric.rss == pytest.approx(
        ((data.y - data.groupby("firm").y.transform("mean")) ** 2).sum()
    )


@pytest.mark.parametrize("nested", ["ind", "ind + era", "ind^year + ind", "era + ind^era"])
@pytest.mark.parametrize("seed", range(3))
def test_effects_nested_in_others_change_no_slope(nested, seed):
    rng, n = np.random.default_rng(seed), 600
    table = pd.DataFrame({"firm": rng.integers(0, 60, n), "year": rng.integers(0, 12, n)})
    table = table.assign(ind=table.firm % 5, era=table.year // 4, x=rng.normal(size=n))
    table["y"] = table.x + np.cos(table.firm) + table.year + rng.normal(size=n)
    required_effects = " + ".join(
        ["firm", "year", *(effect for effect in nested.split() if "^" in effect)]
    )
    expected = fit(table, f"y ~ x | {required_effects}").estimates
    assert fit(table, f"y ~ x | firm + year + {nested}").estimates == pytest.approx(expected, 1e-10)


@pytest.mark.parametrize("extra_effects", ["", "+ region", "+ cohort", "+ region + cohort"])
def test_nested_effects_and_prediction_on_a_poorly_connected_graph(extra_effects):
    table = make_firm_chain(5000).eval("region = firm // 50").eval("cohort = worker % 7")
    stayers = fit(table[table.worker >= 5000], "y ~ x | worker").estimates["x"]
    distant_row = table[-1:].assign(firm=0, region=0)
    results = fit(
        table, f"y ~ x | worker + firm {extra_effects}", others={"far": distant_row}, predict="far"
    )
    assert results.estimates["x"] == pytest.approx(stayers, rel=1e-10)
    assert results.predictions.prediction.notna().all()


def test_prediction_is_missing_where_two_effects_do_not_identify_it(data):
    data = data.assign(era=data.year // 4)
    new_rows = data.iloc[:2].assign(year=2001, era=[500, 502])
    table = fit(
        data, "y ~ x | firm + year + era", others={"new": new_rows}, predict="new"
    ).predictions
    assert list(table.prediction.isna()) == [False, True]


def test_nesting_is_decided_by_name_when_the_cluster_variable_is_absorbed(data):
    data, model = data.assign(ind=data.firm % 4), {"vcov": {"cluster": "ind"}}
    separate_fit = fit(data, "y ~ x | firm", **model).coefficients.std_error[0]
    combined = fit(data, "y ~ x | firm + ind", **model).coefficients.std_error[0]
    assert (combined / separate_fit) ** 2 == pytest.approx((240 - 2) / (240 - 21))
