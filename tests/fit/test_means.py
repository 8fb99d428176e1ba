"""Means, contrasts, slopes and the partial analyses of variance."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.stats.anova import anova_lm
from statsmodels.stats.multitest import multipletests

import gramfit
from gramfit.errors import GramfitError
from gramfit.numerics.studentized_range import compute_range_quantile, compute_range_tail
from harness import fit

OPTIONS = [{}, {"weights": "w"}, {"vcov": "HC3"}, {"vcov": {"cluster": "firm"}}, {"by": "fold"}]


def index_by_term(anova):
    terms = anova.term.str.replace(r"C\((\w+),.*?\)", r"\1", regex=True)
    normalized = anova.assign(term=[":".join(sorted(term.split(":"))) for term in terms])
    return normalized.set_index(["group", "term"]).sort_index()[["df", "sum_sq", "f_statistic"]]


@pytest.mark.parametrize("seed", range(10))
def test_results_are_independent_of_reference_levels_and_term_order(data, seed):
    rng = np.random.default_rng(seed)
    data = data.sample(frac=0.9, random_state=seed)
    if seed > 6:
        data = data[(data.g != "a") | (data.h != "south")]
    g, h = (f"C({name}, ref='{rng.choice(data[name].unique())}')" for name in "gh")
    terms = [[g], [h], ["x"], [g, h], [g, "x"]]
    shuffled = " + ".join(":".join(rng.permutation(terms[index])) for index in rng.permutation(5))
    for anova_type in (2, 3):
        options = {"anova": anova_type, "means": ["g", "g | h", "h:g"]} | OPTIONS[seed % 5]
        baseline, reordered = (
            fit(data, f"y ~ {right_hand_side}", **options)
            for right_hand_side in ("g*h + g*x", shuffled)
        )
        assert_allclose(index_by_term(reordered.anova), index_by_term(baseline.anova), rtol=1e-7)
    for table in ("means", "contrasts"):
        actual_values, expected_values = (
            getattr(results, table) for results in (reordered, baseline)
        )
        assert actual_values.estimate.notna().any() and actual_values.estimate.isna().any() >= (
            seed > 6
        )
        pd.testing.assert_frame_equal(actual_values, expected_values, rtol=1e-7)


@pytest.mark.parametrize(
    "right_hand_side", ["g*h + x", "g*h*x", "g + g:h + x", "0 + g + h", "g*flag"]
)
@pytest.mark.parametrize("robust", [None, "hc3"])
def test_type_3_is_that_of_sum_contrasts(data, right_hand_side, robust):
    data["flag"] = data.w > 1
    coded = pd.Series([right_hand_side]).str.replace(r"\b(g|h|flag)\b", r"C(\1, Sum)", regex=True)[
        0
    ]
    expected = anova_lm(smf.ols(f"y ~ {coded}", data).fit(), typ=3, robust=robust).drop(
        "Intercept", errors="ignore"
    )
    expected = (
        expected[:-1].reset_index(names="term").rename(columns={"F": "f_statistic"}).assign(group=0)
    )
    actual = fit(data, f"y ~ {right_hand_side}", anova=3, vcov=robust).anova[:-1]
    columns = ["df", "f_statistic"] + ["sum_sq"] * (not robust)
    assert_allclose(index_by_term(actual)[columns], index_by_term(expected)[columns], rtol=1e-8)


@pytest.mark.parametrize("effects", ["", "| firm"])
def test_type_2_compares_nested_models_even_with_an_empty_cell(data, effects):
    data = data[(data.g != "a") | (data.h != "south")]

    def compute_rss(right_hand_side):
        return fit(data, f"y ~ {right_hand_side} {effects}", weights="w").metric.rss

    anova = fit(data, f"y ~ g*h + x {effects}", weights="w", anova=2).anova
    main_effects_rss, full_rss = compute_rss("g + h + x"), compute_rss("g*h + x")
    expected = [
        compute_rss("h + x") - main_effects_rss,
        compute_rss("g + x") - main_effects_rss,
        compute_rss("g*h") - full_rss,
        main_effects_rss - full_rss,
        full_rss,
    ]
    assert_allclose(anova.sum_sq, expected, rtol=1e-8)
    assert anova.df[:4].tolist() == [2, 1, 1, 1]
    type_3_anova = fit(data, f"y ~ g*h + x {effects}", anova=3).anova
    assert (
        type_3_anova.note[:2].str.contains("empty cell").all()
        and type_3_anova.p_value[2:4].notna().all()
    )


def test_robust_type_2_test_is_a_difference_of_wald_tests(data):
    tests = {"both": ["x = 0", "`x:h[T.south]` = 0"], "higher": "`x:h[T.south]` = 0"}
    results = fit(data, "y ~ x*h", vcov="HC1", anova=2, hypotheses=tests)
    both, higher = results.hypotheses.f_statistic
    assert_allclose(results.anova.f_statistic[[0, 2]], [2 * both - higher, higher])


def test_too_few_clusters_give_no_test(data):
    anova = fit(data, "y ~ g*x", vcov={"cluster": "h"}, anova=2).anova[:-1]
    assert anova.f_statistic.isna().all() and anova.note.str.contains("covariance").all()


def test_means_are_predictions_averaged_evenly(data):
    data["flag"] = data.w > 1
    formula = "y ~ g*h + flag*log(x) + cut(t, [100]) + poly(w, 2) + offset(year / 10)"
    results = gramfit.fit(formula, data, means=["g | h", "FLAG", "t"], by="fold")
    levels = {
        "fold": range(4),
        "h": ["north", "south"],
        "g": [*"abc"],
        "flag": [False, True],
        "t": [0, 200],
    }
    grid = pd.MultiIndex.from_product(levels.values(), names=levels).to_frame(index=False)
    grid = grid.join(data.groupby("fold")[["x", "w", "year"]].mean(), on="fold")
    grid["mean"] = results.predict(grid).prediction
    for effect, factors in {"g | h": ["h", "g"], "FLAG": ["flag"], "t": ["t"]}.items():
        actual = results.means.set_index("effect").loc[effect]
        assert_allclose(actual.estimate, grid.groupby(["fold", *factors])["mean"].mean(), rtol=1e-9)
    assert results.means.within[:6].tolist() == ["north"] * 3 + ["south"] * 3


def test_tukey_contrasts_match_scipy(data):
    actual = fit(data, "y ~ C(fold)", means="fold", confidence=0.9).contrasts
    expected = stats.tukey_hsd(*(rows.y for _, rows in data.groupby("fold")))
    pairs = np.triu_indices(4, 1)[::-1]
    assert actual.contrast[:2].tolist() == ["1 - 0", "2 - 0"]
    assert_allclose(actual.p_value, expected.pvalue[pairs], rtol=1e-6)
    assert_allclose(actual.conf_low, expected.confidence_interval(0.9).low[pairs], rtol=1e-6)


@pytest.mark.parametrize(("k", "df"), [(2, 1), (3, 2), (5, 12), (30, 4), (200, 60), (7, np.inf)])
def test_studentized_range_matches_scipy(k, df):
    q, ones = np.array([0.01, 1, 3, 5, 8]), np.ones(5)
    expected = stats.studentized_range.sf(q, k, df)
    assert_allclose(compute_range_tail(q, k * ones, df * ones), expected, rtol=2e-5, atol=1e-9)
    quantile = compute_range_quantile(0.05, k * ones[:1], df * ones[:1])
    assert_allclose(stats.studentized_range.sf(quantile, k, df), 0.05, rtol=2e-5)


@pytest.mark.parametrize(
    ("adjust", "statsmodels_method"), [("holm",) * 2, ("bonferroni",) * 2, ("BH", "fdr_bh")]
)
def test_each_family_is_adjusted_separately(data, adjust, statsmodels_method):
    data = data[(data.fold != 2) | (data.h != "south")]
    unadjusted, adjusted = (
        fit(data, "y ~ C(fold)*h + x", means="fold | h", adjust=method).contrasts
        for method in ("none", adjust)
    )
    assert (
        unadjusted.p_value.isna().sum() == 3
        and unadjusted.note.dropna().str.contains("empty cell").all()
    )
    for _, family in unadjusted.dropna(subset="p_value").groupby("within"):
        assert_allclose(
            adjusted.p_value[family.index],
            multipletests(family.p_value, method=statsmodels_method)[1],
        )


@pytest.mark.parametrize(
    "options", [{}, {"vcov": "HC1"}, {"weights": {"frequency": "copies"}}], ids=str
)
def test_slope_is_the_average_derivative(data, options):
    frequencies = data.copies if "weights" in options else None
    south, inverse = (
        np.average(values, weights=frequencies) for values in (data.h == "south", 1 / data.w)
    )
    hypothesis = f"w + {south} * `w:h[T.south]` + {inverse} * `log(w)` = -2"
    formula = "y ~ w*h + log(w) + offset(2 * w)"
    results = fit(data, formula, slopes="W", hypotheses={"slope": hypothesis}, **options)
    columns = ["estimate", "std_error", "p_value", "conf_low", "conf_high"]
    assert_allclose(results.slopes[columns], results.hypotheses[columns], rtol=1e-6)


def test_step_terms_do_not_contribute_to_a_slope(data):
    results = fit(data, "y ~ year + I(year >= 2005) + cut(year, [2008]) | firm", slopes="year")
    assert_allclose(results.slopes.estimate, results.estimates["year"])


def test_means_of_several_responses_and_specs_survive_saving(data):
    specs = {"with": {}, "without": {"formula": "y + w ~ x"}}
    results = gramfit.fit("y + w ~ g + x", data, specs=specs, means="g", slopes="x", anova=2)
    assert results.means.response.tolist() == [*"yyywww"] and len(results.slopes) == 4
    results.save("m.gramfit")
    loaded = gramfit.load("m.gramfit")
    for table in ("anova", "means", "contrasts", "slopes"):
        pd.testing.assert_frame_equal(getattr(loaded, table), getattr(results, table))
    assert "c - b" in str(results) and "c - b" in str(loaded)


def test_page_names_the_type_and_the_references(data):
    page = fit(data, "y ~ g * C(h, ref='south')", anova=3, means="g").write_page()
    assert all(part in page for part in ("Type 3", "g = a", ") = south", "Tukey", "c - a"))


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ g + x", {"means": "x"}, r"C\(x\)"),
        ("y ~ g + x", {"means": "h"}, "not a category"),
        ("y ~ g + h", {"means": "g | h | g"}, "a category"),
        ("y ~ g + h", {"means": "g | G"}, "twice"),
        ("y ~ g + x", {"slopes": "h"}, "not a variable of the formula"),
        ("y ~ g | firm", {"means": "g"}, "absorbed"),
        ("y ~ g", {"anova": 2, "ridge": 1}, "no inference"),
    ],
)
def test_invalid_options_are_refused(data, formula, options, message):
    with pytest.raises(GramfitError, match=message):
        fit(data, formula, **options)


def test_means_of_too_many_levels_are_refused_when_computed(data):
    with pytest.raises(GramfitError, match="limit of 200"):
        fit(data, "y ~ C(t)", means="t").write_page()
