"""Grids, model selection, groups, hold-outs, predictions and hypotheses."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from gramfit import tuning
from gramfit.data.column import Column
from gramfit.errors import GramfitError
from harness import fit
from reference import ReferenceFit

SUBSETS = {"more": {"subsets": ["z", "v", "g"]}}


def test_specs_are_numbered_by_size_and_may_share_their_rows(data):
    results = fit(data, "y ~ x + $more", grid=SUBSETS, sample="common")
    added = [
        formula.removeprefix("y ~ x").replace(" + ", "") for formula in results.metrics.formula
    ]
    assert added == ["", "z", "v", "g", "zv", "zg", "vg", "zvg"]
    assert set(results.metrics.n) == {len(data.dropna())}
    assert (
        results.metrics.best.tolist() == (results.metrics.bic == results.metrics.bic.min()).tolist()
    )


def test_best_spec_is_selected_per_response(data):
    metrics = fit(data, "$y ~ x + $more", grid={"y": ["y", "w"]} | SUBSETS, sample="common").metrics
    min_bic = metrics.groupby("response").bic.transform("min")
    assert metrics.best.tolist() == (metrics.bic == min_bic).tolist()


@pytest.mark.parametrize(
    "model",
    [
        {"formula": "y ~ x + $more", "grid": SUBSETS},
        {"formula": "y + w ~ x", "grid": {"kind": ["HC1", "HC3"]}, "vcov": "$kind"},
        {"formula": "y ~ x", "cv": 3, "specs": {"plain": {}, "robust": {"vcov": "HC1"}}},
        {"formula": "y ~ x", "specs": {"short": {}, "long": {"formula": "y ~ x + g"}}},
        {"formula": "y ~ x", "cv": 3, "specs": {"a": {}, "b": {"formula": "y ~ g", "cv": 4}}},
        {"formula": "y ~ x", "cv": 3, "specs": {"plain": {}, "weighted": {"weights": "w"}}},
    ],
    ids=["other rows", "vcov in a grid", "vcov", "named specs", "other folds", "weights"],
)
def test_no_best_spec_is_selected_unless_specs_are_comparable(data, model):
    results = fit(data, **model)
    assert results.metrics.best.isna().all()
    assert "best by" not in results.write_page() + str(results.results)


def test_validated_specs_have_a_best_and_the_page_names_the_criterion(data):
    results = fit(data, "y ~ g", holdout=0.3, specs={"poor": {}, "good": {"formula": "y ~ x"}})
    assert results.metrics.best.tolist() == [False, True]
    assert "good (best by hold-out error)" in results.write_page()


@pytest.mark.parametrize("vcov", ["classical", "HC1", {"cluster": "firm"}], ids=str)
def test_grid_reads_the_data_no_more_often_than_its_largest_spec(data, vcov, monkeypatch):
    reads, read = [], Column.read
    monkeypatch.setattr(Column, "read", lambda *args: reads.append(args[0].name) or read(*args))
    fit(data, "y ~ x + z + v + g", vcov=vcov, cv={"folds": 5})
    single_fit_read_count = reads.count("x")
    fit(data, "y ~ x + $more", grid=SUBSETS, vcov=vcov, cv={"folds": 5})
    assert reads.count("x") - single_fit_read_count <= single_fit_read_count


def test_splitting_the_residual_pass_does_not_change_results(data, monkeypatch):
    model = {
        "grid": SUBSETS,
        "sample": "common",
        "vcov": {"cluster": "firm"},
        "dataset": {"shards": 2},
    }
    expected = fit(data, "y ~ x + $more", **model).coefficients
    monkeypatch.setattr(tuning, "RESIDUAL_PASS_CELLS", 200)
    pd.testing.assert_frame_equal(fit(data, "y ~ x + $more", **model).coefficients, expected)


def test_spec_without_rows_gets_a_note(data):
    specs = {"all": {}, "none": {"where": "x > 1000"}, "wider": {"formula": "y ~ x + z"}}
    metrics = fit(data, "y ~ x", specs=specs, plots=True).metrics
    assert list(metrics.spec_label) == list(specs)
    assert "no rows" in metrics.note[1] and np.isnan(metrics.rss[1])
    assert (metrics.n[0], metrics.n[2]) == (len(data), data.z.count())


@pytest.mark.parametrize(
    "options",
    [{"grid": SUBSETS}, {"specs": {"a": {}, "b": {"formula": "y + v ~ x + z"}}, "cv": 3}],
    ids=["grid", "named"],
)
def test_each_spec_and_response_uses_the_rows_of_a_separate_fit(data, options):
    formula = "y + u ~ scale(x)" + " + $more" * ("grid" in options)
    results = fit(data.assign(u=data.z), formula, plots=True, **options)
    for row in results.metrics.itertuples():
        separate_fit = fit(
            None, f"{row.response} ~ {row.formula.split('~')[1]}", cv=options.get("cv")
        )
        terms = results.coefficients.query("spec == @row.spec and response == @row.response")
        assert row.n == separate_fit.metric.n
        assert_allclose(terms.estimate, separate_fit.coefficients.estimate, 1e-9, 1e-12)


def test_responses_with_different_missing_values_are_fitted_separately(data):
    results = fit(data, "y + z + v ~ x", plots=True)
    assert list(results.metrics.n) == list(data[["y", "z", "v"]].count())
    assert results.metrics.durbin_watson.notna().all()


@pytest.mark.parametrize("options", [{"cv": 3}, {"holdout": {"where": "fold == 9"}}], ids=str)
def test_model_selection_uses_a_common_sample(data, options):
    assert set(fit(data, "y ~ x + $more", grid=SUBSETS, **options).metrics.n) == {
        len(data.dropna())
    }
    assert (
        fit(data, "y ~ x + $more", grid=SUBSETS, sample="own", **options).metrics.n.nunique() == 4
    )


def test_term_invalid_for_the_sample_fails_only_its_specs(data):
    terms = ["poly(copies, 2)", "poly(copies, 5)", "C(g, ref='d')", "scale(center(x))"]
    metrics = fit(data, "y ~ $term", grid={"term": terms}, plots=True).metrics
    assert list(metrics.n.notna()) == [True, False, False, True]
    assert "distinct" in metrics.note[1] and "reference" in metrics.note[2]


def test_degenerate_groups_get_notes(data):
    degenerate_rows = pd.DataFrame(
        {
            "h": ["one", "gap", "flat", "flat", "flat"],
            "x": [1, np.nan, 2, 2, 2],
            "y": [1, 2, 3, 4, 6],
        }
    )
    results = fit(
        pd.concat([data, degenerate_rows]), "y ~ x", by="h", vcov="HC3", cv={"folds": 3}, plots=True
    )
    metrics = results.metrics.set_index("group")
    assert "no rows" in metrics.note["gap"] and metrics.n_dropped["gap"] == 1
    assert "exact" in metrics.note["one"] and "aliased: x" in metrics.note["flat"]
    assert metrics.note[["north", "south"]].isna().all()


def test_thousands_of_groups_match_separate_fits():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"k": rng.integers(0, 3000, 60_000), "x": rng.normal(size=60_000)})
    table["y"] = table.x * np.sin(table.k) + rng.normal(size=60_000)
    slopes = fit(table, "y ~ x", by="k").coefficients.query("term == 'x'").estimate
    assert_allclose(
        slopes,
        [np.polyfit(group_rows.x, group_rows.y, 1)[0] for _, group_rows in table.groupby("k")],
        atol=1e-11,
    )


def get_holdout_rows(data, **model):
    results = fit(
        data,
        "y ~ x",
        holdout={"fraction": 0.3, "seed": model.pop("seed", 0)},
        export="fitted",
        **model,
    )
    assert results.metric.n + results.metric.holdout_n + results.metric.n_dropped <= len(data)
    return set(range(1, len(data) + 1)) - set(results.fitted.row)


def test_random_holdout_depends_only_on_the_seed_and_row(data):
    holdout_rows = get_holdout_rows(data)
    assert 50 < len(holdout_rows) < 95
    assert (
        get_holdout_rows(data, dataset={"shards": 4})
        == holdout_rows
        != get_holdout_rows(data, seed=1)
    )
    assert get_holdout_rows(data.head(100)) == {row for row in holdout_rows if row <= 100}


@pytest.mark.parametrize("kind", [int, str])
def test_random_holdout_keeps_clusters_whole(data, kind):
    data["firm"] = data.firm if kind is int else "firm " + data.firm.astype(str)
    holdout_rows = data.index.isin(
        [row - 1 for row in get_holdout_rows(data, vcov={"cluster": "firm"})]
    )
    assert holdout_rows.any() and not set(data.firm[holdout_rows]) & set(data.firm[~holdout_rows])


@pytest.mark.parametrize("level", ["_", "z"], ids=["reference", "other"])
@pytest.mark.parametrize("cv", ["loo", {"column": "fold"}], ids=str)
def test_row_that_its_training_fit_cannot_predict_is_unscored(data, cv, level):
    expected_rmse = fit(data.iloc[1:], "y ~ x + g", cv=cv).metric.cv_rmse
    data.loc[0, "g"] = level
    metric = fit(data, "y ~ x + g", cv=cv).metric
    assert metric.cv_unscored == 1 and metric.cv_rmse == pytest.approx(expected_rmse)


def test_prediction_uses_the_training_state_and_carries_ids(data):
    formula = "y ~ poly(x, 2) + scale(w) + g"
    new_rows = (
        data.iloc[:4]
        .drop(columns="y")
        .assign(g=["c", "c", "new", "b"], note=["007", "=1+1", "", "d"])
    )
    new_rows.loc[3, "x"] = np.nan
    new_rows.to_csv("new.csv", index=False)
    others = {"new": {"source": "new.csv", "id": ["note"]}}
    table = fit(data, formula, others=others, predict="new").predictions
    refit = ReferenceFit.from_formula(data, formula)
    assert_allclose(table.prediction[:2], refit.build_matrix(new_rows[:2]) @ refit.beta)
    assert list(table.note[2:]) == ["unseen level of g", "missing x"]
    assert table.prediction[2:].isna().all()
    assert list(table.data_note.fillna("")) == ["007", "'=1+1", "", "d"]


def test_prediction_matches_levels_across_types(data):
    others = {"new": data[data.fold > 1]}
    typed = fit(
        data, "y ~ fold", {"types": {"fold": "category"}}, others, predict="new"
    ).predictions
    assert_allclose(typed.prediction, data.groupby("fold").y.transform("mean")[data.fold > 1])


def test_weighted_prediction_interval_needs_a_weight(data):
    table = fit(data, "y ~ x", others={"new": data[["x"]]}, predict="new", weights="w").predictions
    assert table.conf_low.notna().all() and table.pred_low.isna().all()


def test_hypotheses_match_reference_wald_tests(data):
    tests = {
        "one": "2 * x - z = 1",
        "joint": ["`g[T.b]` = 0", "`g[T.c]` = 0", "`g[T.b]` = `g[T.c]`"],
    }
    table = fit(data, "y ~ x + z + g", vcov="HC2", hypotheses=tests).hypotheses
    refit = ReferenceFit.from_formula(data.dropna(subset="z"), "y ~ x + z + g")
    covariance, weights = refit.compute_covariance("HC2"), np.array([0, 2, -1, 0, 0])
    assert_allclose(table.estimate[0], weights @ refit.beta - 1)
    assert_allclose(table.std_error[0] ** 2, weights @ covariance @ weights)
    wald = refit.beta[3:] @ np.linalg.solve(covariance[3:, 3:], refit.beta[3:])
    assert list(table.df) == [1, 2] and table.f_statistic[1] == pytest.approx(wald / 2)


def test_hypothesis_must_apply_to_at_least_one_spec(data):
    table = fit(
        data, "y ~ x + $more", grid={"more": [[], ["z"]]}, hypotheses={"h": "z = 0"}
    ).hypotheses
    assert list(table.p_value.isna()) == [True, False]
    with pytest.raises(GramfitError, match=r"Did you mean 'g\[T.b\]'"):
        fit(data, "y ~ g", hypotheses={"h": "`g[b]` = 0"})


def test_too_few_clusters_give_no_f_test(data):
    results = fit(data, "y ~ x + z + v", vcov={"cluster": "h"})
    assert np.isnan(results.metric.f_statistic) and results.coefficients.std_error.notna().all()


def test_newey_west_refuses_repeated_times(data):
    with pytest.raises(GramfitError, match="year = 2000 is repeated"):
        fit(data, "y ~ x", vcov={"newey_west": 2, "time": "year"})


@pytest.mark.parametrize("noise", [1, 1e-2, 1e-7])
@pytest.mark.parametrize("vcov", ["HC1", {"cluster": "firm"}], ids=str)
@pytest.mark.parametrize("effects", ["", "| year"])
def test_pooled_robust_standard_errors_are_accurate(
    data, noise, vcov, effects, use_large_data_paths
):
    data = data.assign(y=data.x * 3 + data.w + data.y * noise, near=data.x + data.t / 1000)
    model = {"vcov": vcov, "grid": {"more": {"subsets": ["w", "near", "g"]}}}
    expected = fit(data, f"y ~ x + $more {effects}", **model).coefficients
    use_large_data_paths()
    actual = fit(data, f"y ~ x + $more {effects}", **model).coefficients
    np.testing.assert_allclose(actual.std_error, expected.std_error, rtol=1e-10)


@pytest.mark.parametrize(("outlier", "scale"), [(2e3, 1), (2e4, 1), (3, 1e80), (3, 1e-85)])
@pytest.mark.parametrize("shards", [1, 2])
def test_pooled_robust_standard_errors_handle_extreme_values(
    outlier, scale, shards, use_large_data_paths
):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(30_000, 3)), columns=[*"xzy"])
    table.loc[5, "x"] = outlier
    table = table.assign(y=table.y + table.x, x=table.x * scale)
    expected = fit(table, "y ~ x", vcov="HC1").coefficients.std_error
    use_large_data_paths()
    model = {"vcov": "HC1", "grid": {"more": {"subsets": ["z"]}}}
    actual = fit(table, "y ~ x + $more", {"shards": shards}, **model).coefficients.std_error
    np.testing.assert_allclose(actual[:2], expected, rtol=1e-9)
