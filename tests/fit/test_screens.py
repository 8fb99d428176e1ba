"""Screens: many responses or predictors, compared with separate fits."""

from unittest import mock

import numpy as np
import pandas as pd
import pytest
from statsmodels.stats.multitest import multipletests

from gramfit import tuning
from gramfit.errors import GramfitError
from harness import fit, list_pass_names
from reference import fit_exactly

SCREEN_FORMULA = 'columns("g_*") ~ arm + x + site'


@pytest.fixture
def genes():
    rng, n = np.random.default_rng(7), 40
    values = rng.normal(8, 1, (n, 70)) + np.arange(n)[:, None] % 2 * (np.arange(70) < 5)
    values[rng.random(values.shape) < 0.04] = np.nan
    rows = pd.DataFrame(values, columns=[f"g_{index}" for index in range(70)]).assign(
        arm=np.array(["control", "treated"] * 20),
        x=rng.normal(size=n),
        site=np.array(["a", "a", "b", "b", "b"] + ["c"] * 35),
        w=np.r_[0, rng.integers(1, 4, n - 1)],
        pair=np.arange(n) // 2,
        half=np.arange(n) // 2 % 2,
        y=rng.normal(size=n),
    )
    rows.loc[:1, "g_10"] = np.nan  # removes the reference level of `site`, and a cluster
    rows.loc[7, "x"] = np.nan
    return rows.assign(g_11=3.5, g_12=np.nan, g_13=1e9 + rows.g_13)


def fit_unpooled(*arguments, **options):
    with mock.patch("gramfit.design.sample_partition._is_poolable", return_value=False):
        return fit(*arguments, **options)


def assert_same_rows(actual, expected, sort_columns):
    sorted_tables = (
        table.sort_values(sort_columns, ignore_index=True) for table in (actual, expected)
    )
    pd.testing.assert_frame_equal(*sorted_tables, check_like=True)


def assert_results_equal(actual, expected, *tables):
    for table in ("coefficients", "metrics", "anova", *tables):
        pd.testing.assert_frame_equal(
            getattr(actual, table), getattr(expected, table), rtol=1e-8, atol=1e-10, obj=table
        )


@pytest.mark.parametrize("is_small", [True, False])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"weights": "w", "vcov": "HC3"},
        {"weights": {"frequency": "w"}, "vcov": {"cluster": "pair"}, "where": "pair != 9"},
        {"by": "half", "vcov": "HC1", "weights": "w"},
    ],
)
@pytest.mark.slow
def test_each_response_matches_a_separate_fit(genes, options, is_small, monkeypatch):
    if not is_small:  # start in double precision
        monkeypatch.setattr(tuning, "SMALL_PASS_WORK", 0)
    results = fit(genes, SCREEN_FORMULA, {"shards": 2}, focus="arm", **options)
    assert results.results.model.plan.designs[-1].sample.is_pool
    assert_results_equal(results, fit_unpooled(genes, SCREEN_FORMULA, focus="arm", **options))


@pytest.mark.parametrize(
    ("effect", "options"),
    [
        (
            "pair",
            {"weights": "w", "vcov": "HC1"},
        ),  # a missing value makes the other row a singleton
        ("pair", {"weights": {"frequency": "w"}}),
        ("half", {"vcov": {"cluster": "pair"}}),
    ],
)
@pytest.mark.slow
def test_screen_with_fixed_effects_matches_separate_fits(genes, effect, options):
    formula = f'columns("g_*") ~ arm + x | {effect}'
    results, expected = (
        fit_function(genes, formula, export="fitted", **options)
        for fit_function in (fit, fit_unpooled)
    )
    assert len(results.results.model.plan.designs[-1].regressions) > 50
    assert_results_equal(results, expected)
    for table, key in {"fixed_effects": "level", "fitted": "row"}.items():
        assert_same_rows(getattr(results, table), getattr(expected, table), ["response", key])


@pytest.mark.parametrize(
    "formula", ["y ~ $g * x + site", "y ~ 0 + log($g) + x", "y ~ I($g > 8):arm"]
)
@pytest.mark.slow
def test_each_predictor_matches_a_separate_fit(genes, formula):
    options = {"grid": {"g": {"columns": "g_*"}}, "vcov": "HC1"}
    assert_results_equal(fit(genes, formula, **options), fit_unpooled(genes, formula, **options))


def test_grid_that_differs_only_in_missing_rows_makes_one_pass(genes):
    genes["kind"] = genes.arm.mask(genes.index % 9 == 0)
    options = {"grid": {"more": {"subsets": ["g_1", "g_2", "g_3", "kind"]}}, "slopes": "x"}
    options |= {"predict": "d", "export": ["fitted", "design"], "hypotheses": {"h": "x = 0"}}
    passes = list_pass_names("y ~ x + $more", genes, grid=options["grid"])
    assert passes == ["ScanPass", "PooledGramPass"]
    results, expected = (
        fit_function(genes, "y ~ x + $more", **options) for fit_function in (fit, fit_unpooled)
    )
    assert_results_equal(results, expected, "slopes", "hypotheses")
    for table in ("predictions", "fitted", "design"):
        assert_same_rows(getattr(results, table), getattr(expected, table), ["spec", "row"])


@pytest.mark.parametrize("outlier", [1e2, 1e12, 1e60])
def test_downdating_rows_loses_no_accuracy(genes, outlier, monkeypatch):
    monkeypatch.setattr(tuning, "SMALL_PASS_WORK", 0)
    genes.loc[3, ["x", "g_1"]] = outlier, np.nan
    complete_rows = genes[["x", "g_1"]].dropna()
    beta, std_errors = fit_exactly([[1, x] for x in complete_rows.x], complete_rows.g_1)
    results = fit(genes, 'columns("g_*") ~ x').coefficients.query("response == 'g_1'")
    np.testing.assert_allclose(results[["estimate", "std_error"]].T, [beta, std_errors], rtol=1e-11)


def test_value_that_is_not_finite_is_still_an_error(genes):
    genes.loc[5, "g_20"] = 0
    with pytest.raises(GramfitError, match=r"line 7 \(row 6\): log\(g_20\) is -inf"):
        fit(genes, "y ~ log($g)", grid={"g": {"columns": "g_*"}})


@pytest.mark.parametrize(("adjust", "method"), [(None, "fdr_bh"), ("holm", "holm")])
def test_screen_ranks_and_adjusts_only_the_real_tests(genes, adjust, method):
    results = fit(genes, SCREEN_FORMULA, focus="arm", adjust=adjust)
    tests, untested = results.screen.head(68), results.screen.tail(2)
    assert tests.p_value.is_monotonic_increasing and untested.p_adjusted.isna().all()
    assert "response is constant" in untested.note.iloc[0] and "no rows" in untested.note.iloc[1]
    np.testing.assert_allclose(tests.p_adjusted, multipletests(tests.p_value, method=method)[1])
    arm = results.coefficients.query("term == 'arm[T.treated]'").set_index("response")
    columns = ["estimate", "std_error", "p_value"]
    np.testing.assert_allclose(tests[columns], arm.loc[tests.response, columns])


@pytest.mark.parametrize("formula", ["g_1 + g_2 ~ site + x", "g_1 + g_2 ~ site + x | arm"])
@pytest.mark.parametrize("has_joint_test", [True, False])
def test_term_of_several_columns_gets_their_joint_test(genes, formula, has_joint_test):
    if has_joint_test:  # otherwise site "a" has one row of positive weight, with leverage 1
        genes["site"] = np.array(["a", "b", "c"])[genes.index % 3]
    hypotheses = {"site": ["`site[T.b]` = 0", "`site[T.c]` = 0"]}
    results = fit(genes, formula, focus="site", vcov="HC1", weights="w", hypotheses=hypotheses)
    screen, columns = results.screen.sort_values("response"), ["df", "f_statistic", "p_value"]
    np.testing.assert_allclose(screen[columns], results.hypotheses[columns])
    assert (screen[columns].notna() == has_joint_test).all(axis=None)
    assert screen.estimate.isna().all()


def test_predictor_screen_has_no_best_spec_and_no_test_of_an_aliased_focus(genes):
    rows = genes.drop(columns=["g_12"]).fillna(1).assign(**{"g_odd name": lambda r: 2 * r.x})
    results = fit(rows, "y ~ $g + x", grid={"g": {"columns": "g_*"}}, focus="$g")
    assert results.metrics.best.isna().all()
    assert list(results.screen.term[results.screen.p_value.isna()]) == ["g_11", "g_odd name"]


def test_function_of_a_pattern_applies_to_each_column(genes):
    results = fit(genes, 'log2(columns("g_[1-3]") + 1) ~ C(columns("ar?"))', focus="arm")
    expected = fit(genes, "log2(g_1 + 1) + log2(g_2 + 1) + log2(g_3 + 1) ~ C(arm)", focus="arm")
    pd.testing.assert_frame_equal(results.coefficients, expected.coefficients)
    with pytest.raises(GramfitError, match="can only be used in a formula"):
        fit(genes, "y ~ x", where='columns("g_*") > 0')


def test_genotypes_can_be_screened_as_categories(genes):
    calls = genes.filter(regex=r"^g_1\d$").rank(pct=True) // 0.4
    options = {"grid": {"g": {"columns": "g_*"}}, "focus": "$g"}
    results = fit(calls.assign(y=genes.y), "y ~ C($g)", means="$g", **options)
    assert results.screen.p_value.count() == 8 and len(results.means) == 25
    validated = fit(calls.assign(y=genes.y), "y ~ C($g)", cv=3, **options)
    assert list(validated.screen.n.dropna()) == list(results.screen.n.dropna())
    assert fit(genes, "y ~ $g", grid={"g": {"columns": "g_7"}}).metric.formula == "y ~ g_7"


def test_screen_has_one_row_per_group(genes):
    screen = fit(genes, "y ~ C(arm) + x", by="half", focus="ARM").screen
    assert sorted(screen.group) == ["0", "1"] and set(screen.term) == {"C(arm)"}


def test_unknown_focus_is_refused(genes):
    with pytest.raises(GramfitError, match=r"focus: there is no term 'arn'\. Did you mean 'arm'"):
        fit(genes, SCREEN_FORMULA, focus="arn")
