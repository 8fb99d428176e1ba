"""Each way to share, split or shorten the work of a reweighted fit equals a plain fit."""

import numpy as np
import pytest
from scipy.special import expit, xlogy

from glm_data import FAMILIES, assert_close, assert_same_fit, compute_scores, create_data
from harness import fit

DATA = create_data()
each_family = pytest.mark.parametrize(("response", "keys"), FAMILIES.values(), ids=FAMILIES)


@each_family
@pytest.mark.parametrize("vcov", ["classical", "HC3", {"cluster": "firm"}], ids=str)
def test_frequency_weights_equal_repeated_rows(response, keys, vcov):
    formula, repeated = f"{response} ~ x + g", DATA.loc[DATA.index.repeat(DATA.copies)]
    actual = fit(DATA, formula, weights={"frequency": "copies"}, vcov=vcov, **keys)
    assert_same_fit(actual, fit(repeated, formula, vcov=vcov, **keys))


@each_family
@pytest.mark.parametrize("effects", ["", "| firm + year"])
def test_shards_equal_no_shards(response, keys, effects):
    formula, keys = f"{response} ~ x + g {effects}", keys | {"weights": "w", "vcov": "HC1"}
    assert_same_fit(fit(DATA, formula, {"shards": 3}, **keys), fit(DATA, formula, **keys), 1e-9)


@each_family
@pytest.mark.parametrize("vcov", ["classical", "HC1"])
def test_absorbed_effects_equal_dummies(response, keys, vcov):
    formula, keys = f"{response} ~ x + z + offset(shift)", keys | {"weights": "w", "vcov": vcov}
    expected = fit(DATA, f"{formula} + C(firm) + C(year) + g", **keys)
    assert_same_fit(fit(DATA, f"{formula} | firm + year + g", **keys), expected)


@each_family
@pytest.mark.parametrize("terms", ["scale(x) + g + offset(shift)", "x | year"])
@pytest.mark.slow
def test_by_equals_where(response, keys, terms):
    actual = fit(DATA, f"{response} ~ {terms}", by="h", **keys)
    for group in ("north", "south"):
        expected = fit(DATA, f"{response} ~ {terms}", where=f"h == '{group}'", **keys)
        assert_same_fit(actual, expected, group=group)


@pytest.mark.parametrize("family", ["binomial", "poisson", "negative_binomial"])
@pytest.mark.parametrize("effects", ["", "| h"])
@pytest.mark.parametrize("defect", ["partial", "complete", "constant", "empty", "single"])
@pytest.mark.slow
def test_degenerate_group_leaves_the_other_groups_intact(family, effects, defect):
    data = DATA.assign(y=DATA["event" if family == "binomial" else "count"].astype(float))
    responses = {
        "partial": data.y * (data.g != "c"),
        "complete": 1.0 * (data.x > 0),
        "constant": 0,
        "empty": np.nan,
        "single": data.y.where(data.index == data.query("fold == 1 and y > 0").index[0]),
    }
    data["y"] = data.y.mask(data.fold == 1, responses[defect])
    formula = f"y ~ x + g {effects}"
    actual = fit(data, formula, by="fold", family=family)
    has_estimates = defect == "partial" or (defect == "complete" and family != "binomial")
    for group in "012" if has_estimates else "02":
        expected = fit(data, formula, where=f"fold == {group}", family=family)
        assert_same_fit(actual, expected, 1e-6, group=group)
    if defect == "constant" or (defect == "complete" and family == "binomial"):
        assert actual.coefficients.query("group == '1'").estimate.isna().all()
        assert "separation" in actual.metrics.set_index("group").note["1"]


@each_family
@pytest.mark.slow
def test_grid_equals_separate_fits(response, keys):
    terms = ["x", "z + g", "0 + g + x:z", "x + offset(shift)"]
    actual = fit(DATA, f"{response} ~ $terms", grid={"terms": terms}, vcov="HC1", **keys)
    for spec, right_side in zip(actual.metrics.spec, terms, strict=True):
        expected = fit(DATA, f"{response} ~ {right_side}", vcov="HC1", **keys)
        assert_same_fit(actual, expected, spec=spec)


def test_grid_of_families_equals_separate_fits():
    families = ["gaussian", "poisson", "negative_binomial", "quasipoisson"]
    actual = fit(DATA, "count ~ x + g", family="$family", grid={"family": families})
    for spec, family in zip(actual.metrics.spec, families, strict=True):
        assert_same_fit(actual, fit(DATA, "count ~ x + g", family=family), spec=spec)


@pytest.mark.parametrize(
    ("key", "values", "formula", "options"),
    [
        ("loss", ["huber", "squared"], "y ~ x", {}),
        ("link", ["logit", "cloglog"], "event ~ x", {"family": "binomial"}),
        ("trials", ["attempts", "attempts + extra"], "successes ~ x", {"family": "binomial"}),
        ("family", ["gaussian", "poisson", "quasipoisson"], "count ~ x | firm", {}),
    ],
    ids=["loss", "link", "trials", "family"],
)
def test_grid_over_a_key_equals_separate_fits(key, values, formula, options):
    data = DATA.assign(extra=DATA.copies.where(DATA.t > 20))
    actual = fit(data, formula, grid={"value": values}, **{key: "$value"}, **options)
    for spec, value in zip(actual.metrics.spec, values, strict=True):
        assert_same_fit(actual, fit(data, formula, **{key: value}, **options), spec=spec)


@pytest.mark.parametrize("family", ["binomial", "poisson"])
@pytest.mark.slow
def test_screen_with_missing_values_equals_separate_fits(family):
    rng, data = np.random.default_rng(1), DATA.copy()
    names = [f"gene{index}" for index in range(5)]
    for index, name in enumerate(names):
        data[name] = np.where(rng.random(300) < 0.03 * (index // 2), np.nan, rng.random(300) < 0.4)
    data.loc[data.g == "c", "gene1"] = 0
    actual = fit(data, 'columns("gene*") ~ x + g', focus="x", family=family)
    for name in names:
        assert_same_fit(actual, fit(data, f"{name} ~ x + g", family=family), response=name)
    assert actual.screen.estimate.notna().sum() == len(names)


def compute_held_out_deviances(family, training, held_out, **options):
    """Return the deviance of each `held_out` row, under a plain fit to `training`."""
    response = "event" if family == "binomial" else "count"
    formula = f"{response} ~ x + z + offset(shift)"
    intercept, *slopes = fit(training, formula, family=family, **options).coefficients.estimate
    eta, y = intercept + held_out[["x", "z"]] @ slopes + held_out["shift"], held_out[response]
    if family == "binomial":
        return -2 * np.log(expit(eta * (2 * y - 1)))
    return 2 * (xlogy(y, y) - y * eta - y + np.exp(eta))


@pytest.mark.parametrize("family", ["binomial", "poisson", "negative_binomial"])
@pytest.mark.parametrize("penalty", [{}, {"ridge": 20}, {"lasso": 0.02}], ids=str)
@pytest.mark.slow
def test_validation_equals_refits(family, penalty):
    options = {"weights": "w"} | penalty
    totals = [
        compute_held_out_deviances(family, DATA[DATA.fold != fold], rows, **options) @ rows.w
        for fold, rows in DATA.groupby("fold")
    ]
    formula = f"{'event' if family == 'binomial' else 'count'} ~ x + z + offset(shift)"
    actual = fit(DATA, formula, family=family, cv={"column": "fold"}, **options)
    assert_close(actual.metric.cv_deviance, sum(totals) / DATA.w.sum())
    assert_same_fit(actual, fit(DATA, formula, family=family, **options))
    held_out = DATA[DATA.fold == 0]
    for actual in (
        fit(DATA, formula, family=family, holdout={"where": "fold == 0"}, **options),
        fit(
            DATA[DATA.fold > 0],
            formula,
            None,
            {"new": held_out},
            family=family,
            holdout="new",
            **options,
        ),
    ):
        assert_close(actual.metric.holdout_deviance, totals[0] / held_out.w.sum())


@pytest.mark.parametrize("name", ["logit", "poisson", "negative_binomial", "gamma", "huber"])
@pytest.mark.parametrize(("lasso", "ridge"), [(0, 30), (0.03, 0), (0.02, 10), (50, 0)])
def test_penalized_fit_meets_its_optimality_conditions(name, lasso, ridge):
    names, (response, keys) = ["x", "z", "year", "attempts"], FAMILIES[name]
    formula = f"{response} ~ {' + '.join(names)}"
    actual = fit(DATA, formula, weights="w", lasso=lasso, ridge=ridge, **keys)
    x, w, estimates = DATA[names].to_numpy(), DATA.w.to_numpy(), actual.coefficients.estimate
    slopes, sds = estimates[1:].to_numpy(), np.sqrt(np.cov(x.T, aweights=w, bias=True).diagonal())
    scores = w * compute_scores(name, DATA[response], estimates[0] + x @ slopes, actual.metric, w)
    gradient = (scores @ x / sds - ridge * sds * slopes) / w.sum()
    assert abs(scores.sum()) < 1e-7
    assert_close(gradient[slopes != 0], lasso * np.sign(slopes[slopes != 0]))
    assert (abs(gradient[slopes == 0]) <= lasso).all()


@pytest.mark.parametrize(("family", "response"), [("binomial", "event"), ("poisson", "count")])
@pytest.mark.slow
def test_lasso_path_equals_fits_at_its_penalties(family, response):
    formula, options = f"{response} ~ x + z + g", {"family": family, "cv": {"column": "fold"}}
    path = fit(DATA, formula, lasso="path", **options)
    metrics, slopes = path.metrics, path.coefficients.query("term != 'Intercept'")
    nonzero_counts = (slopes.estimate != 0).groupby(slopes.spec).sum()
    assert list(nonzero_counts.iloc[[0, 1, -1]]) == [0, 1, 4]
    for row in metrics.iloc[[5, 40]].itertuples():
        expected = fit(DATA, formula, lasso=row.lasso, **options)
        assert_same_fit(path, expected, metrics=["deviance", "cv_deviance"], spec=row.spec)


@each_family
@pytest.mark.parametrize("layout", ["random", "sorted", "rare_level", "clustered_missing"])
@pytest.mark.slow
def test_subsample_start_gives_the_same_fit(response, keys, layout, monkeypatch):
    data = create_data(3000)
    if layout == "sorted":
        data = data.sort_values(response)
    elif layout == "rare_level":
        data.loc[[0, *range(600, 612)], "g"] = "rare"
    elif layout == "clustered_missing":
        data.loc[data.index % 1024 < 256, "x"] = np.nan
    expected = fit(data, f"{response} ~ x + g", **keys)
    monkeypatch.setattr("gramfit.tuning.MIN_SUBSAMPLE_ROWS", 100)
    monkeypatch.setattr("gramfit.tuning.SUBSAMPLE_RUN_ROWS", 256)
    monkeypatch.setattr("gramfit.tuning.LARGE_ITERATED_ROWS", 100)
    assert_same_fit(fit(data, f"{response} ~ x + g", {"shards": 2}, **keys), expected, 2e-6)


@pytest.mark.parametrize("link", ["logit", "probit"])
def test_large_fit_converges_in_a_level_with_a_negligible_share_of_the_weight(link, monkeypatch):
    data = create_data(3000).assign(copies=10_000)
    data.loc[600:607, ["g", "copies", "event"]] = ["rare", 1, 1]
    data.loc[600, "event"] = 0
    options = {"family": "binomial", "link": link, "weights": {"frequency": "copies"}}
    expected = fit(data, "event ~ x + g", **options)
    monkeypatch.setattr("gramfit.tuning.MIN_SUBSAMPLE_ROWS", 100)
    monkeypatch.setattr("gramfit.tuning.SUBSAMPLE_RUN_ROWS", 256)
    monkeypatch.setattr("gramfit.tuning.LARGE_ITERATED_ROWS", 100)
    assert_same_fit(fit(data, "event ~ x + g", **options), expected, 1e-4)
