"""Under `by`, each group's transforms are those that it would have with `where`."""

import numpy as np
import pandas as pd
import pytest
from scipy.interpolate import BSpline

import gramfit
from gramfit.numerics.bsplines import evaluate_bsplines
from gramfit.numerics.tiles import RowKeys
from harness import fit

FORMULAS = [
    "y ~ h * center(x)",
    "scale(y) ~ scale(x) + scale(z, center=False, ddof=0)",
    "y ~ poly(x, 3) * h",
    "y ~ bs(x, df=5) + h",
    "y ~ ns(x, df=3) + h",
    "y ~ poly(scale(z), 2) + I(center(x) ** 2) + h",
]
STATISTICS = ["estimate", "std_error"]


@pytest.fixture
def grouped_data(data):
    return data.assign(x=data.x * data.g.map({"a": 1, "b": 2, "c": 0.1}))


def assert_group_matches(grouped_table, label, expected_table, columns):
    actual = grouped_table[grouped_table.group == label][columns].to_numpy()
    assert np.isfinite(actual).all()
    np.testing.assert_allclose(actual, expected_table[columns].to_numpy(), rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize("formula", FORMULAS)
def test_coefficients_and_predictions_equal_those_with_where(grouped_data, formula):
    grouped = gramfit.fit(formula, grouped_data, by="g")
    grouped.save("model.gramfit")
    new_rows = grouped_data.dropna().assign(x=lambda rows: rows.x * 1.1)
    for label in "abc":
        expected = gramfit.fit(formula, grouped_data, where=f"g == '{label}'")
        assert_group_matches(grouped.coefficients, label, expected.coefficients, STATISTICS)
        group_rows = new_rows[new_rows.g == label]
        columns = ["prediction", "conf_low"]
        for model in (grouped, gramfit.load("model.gramfit")):
            actual = model.predict(group_rows)[columns]
            np.testing.assert_allclose(actual, expected.predict(group_rows)[columns], rtol=1e-7)
    assert grouped.predict(new_rows.assign(g="unseen")).prediction.isna().all()


@pytest.mark.parametrize("formula", [FORMULAS[0], *FORMULAS[2:5]])
def test_means_and_slopes_equal_those_with_where(grouped_data, formula):
    options = {"means": ["h"], "slopes": ["x"]}
    grouped = gramfit.fit(formula, grouped_data, by="g", **options)
    for label in "abc":
        expected = gramfit.fit(formula, grouped_data, where=f"g == '{label}'", **options)
        assert_group_matches(grouped.means, label, expected.means, STATISTICS)
        assert_group_matches(grouped.slopes, label, expected.slopes, STATISTICS)


def test_shards_weights_and_singletons_keep_the_groups_apart(grouped_data):
    formula, weights = "y ~ poly(x, 2) + bs(z, df=4) | firm", {"frequency": "copies"}
    grouped = fit(grouped_data, formula, {"shards": 5}, by="g", weights=weights)
    for label in "abc":
        expected = fit(grouped_data, formula, where=f"g == '{label}'", weights=weights)
        assert_group_matches(grouped.coefficients, label, expected.coefficients, STATISTICS)


def test_thousands_of_groups_in_several_blocks_are_each_centered(monkeypatch):
    monkeypatch.setattr("gramfit.tuning.SCAN_CELLS", 1)
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"g": rng.permutation(30_000) % 2000, "y": rng.normal(size=30_000)})
    rows["x"] = 1e6 * rows.g + rng.normal(size=len(rows))
    coefficients = gramfit.fit("y ~ scale(x)", rows, by="g").coefficients
    intercepts = coefficients[coefficients.term == "Intercept"].estimate
    np.testing.assert_allclose(intercepts, rows.groupby("g").y.mean(), atol=1e-9)


@pytest.mark.parametrize(
    ("term", "distinct_count", "note"),
    [("scale(x)", 1, "aliased"), ("poly(x, 4)", 3, "aliased"), ("bs(x, df=4)", 1, "all groups")],
)
def test_group_with_too_few_values_does_not_stop_the_others(data, term, distinct_count, note):
    data["x"] = data.x.where(data.g != "c", 50.1 + data.t % distinct_count)
    grouped = gramfit.fit(f"y ~ {term}", data, by="g")
    expected = gramfit.fit(f"y ~ {term}", data, where="g == 'a'")
    assert_group_matches(grouped.coefficients, "a", expected.coefficients, STATISTICS)
    assert note in grouped.metrics.note.iloc[2]
    coefficients = grouped.coefficients
    assert coefficients[coefficients.group == "c"].estimate.count() == distinct_count


def test_transform_invalid_for_every_group_is_refused(data):
    with pytest.raises(gramfit.GramfitError, match="in at least one group of `by`"):
        gramfit.fit("y ~ scale(fold)", data, by="fold")


def test_derive_step_pools_the_groups(data):
    steps = [{"derive": {"x_centered": "x - mean(x)"}}]
    actual = fit(data, "y ~ x_centered", {"steps": steps}, by="g").coefficients
    expected = fit(data.assign(x=data.x - data.x.mean()), "y ~ x", by="g").coefficients
    np.testing.assert_allclose(actual.estimate, expected.estimate)


@pytest.mark.parametrize("derivative_order", range(5))
def test_bsplines_equal_scipys(derivative_order):
    knots = np.array([[0, 0, 0, 0, 1, 1, 4, 4, 4, 4], [2, 2, 2, 2, 3, 5, 9, 9, 9, 9]], float)
    x = np.linspace(-1, 10, 45)
    keys = RowKeys(np.repeat([0, 1], len(x)), 2 * len(x))
    expected = [BSpline(row, np.eye(6), 3)(x, nu=derivative_order) for row in knots]
    actual = evaluate_bsplines(knots, 3, np.tile(x, 2), keys, derivative_order)
    np.testing.assert_allclose(actual.T, np.vstack(expected), atol=1e-11)
