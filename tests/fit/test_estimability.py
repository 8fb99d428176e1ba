"""Quantities that are not estimable are missing, with a note; all others are unaffected."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from harness import fit


@pytest.fixture
def empty_cell_data(data):
    return data[(data.h != "south") | (data.g != "a")]


def test_hypothesis_on_an_empty_cell_is_not_tested(empty_cell_data):
    hypotheses = {
        "in a": "`h[T.south]` = 0",
        "joint": ["`h[T.south]` = 0", "`g[T.b]` = 0"],
        "in b": "`h[T.south]` + `h[T.south]:g[T.b]` = 0",
        "in c": "`h[T.south]` + `h[T.south]:g[T.c]` = 0",  # whose last column is aliased
    }
    tests = fit(empty_cell_data, "y ~ h * g", hypotheses=hypotheses).hypotheses
    assert tests[["estimate", "p_value"]][:2].isna().all(axis=None)
    assert tests.note[:2].str.contains("not estimable").all()
    means = empty_cell_data.groupby(["h", "g"]).y.mean()
    assert_allclose(tests.estimate[2:], (means["south"] - means["north"])[["b", "c"]])
    assert tests.p_value[2:].notna().all()


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
def test_estimability_does_not_depend_on_units_or_origin(data, unit):
    data = data.assign(x=(data.x + 1e4) * unit)
    hypotheses = {"x": "x = 0", "w": "w = 0", "g": "`g[T.b]` = 0", "origin": "Intercept = 0"}
    tests = fit(data, "y ~ x + w + g + I(w - 5)", hypotheses=hypotheses).hypotheses
    assert tests.p_value.notna().tolist() == [True, False, True, False]


def test_group_without_the_reference_level_has_no_contrasts(empty_cell_data):
    results = fit(empty_cell_data, "y ~ x + g", by="h", export="vcov")
    terms = results.coefficients.set_index(["group", "term"])
    assert terms.estimate["north"].notna().all()
    assert terms.estimate["south"].dropna().index.tolist() == ["x"]
    assert terms.p_value["south"].dropna().index.tolist() == ["x"]
    separate_estimates = fit(empty_cell_data, "y ~ x + g", where='h == "south"').estimates
    assert_allclose(terms.estimate["south", "x"], separate_estimates["x"])
    assert "reference level in this group: Intercept, g[T.b]" in results.metrics.note[1]
    assert results.vcov.query("group == 'south'")["g[T.b]"].isna().all()


def test_group_without_a_non_reference_level_aliases_only_that_level(data):
    subset = data[(data.h != "south") | (data.g != "b")]
    terms = fit(subset, "y ~ x + g + I(g == 'c')", by="h").coefficients
    assert terms.estimate.isna().tolist() == terms.aliased.tolist()
    assert terms.aliased.sum() == 3


@pytest.mark.parametrize("options", [{}, {"weights": "w"}, {"dataset": {"shards": 3}}], ids=str)
@pytest.mark.parametrize("kind", ["HC2", "HC3"])
def test_terms_that_depend_on_a_unit_leverage_row_have_no_standard_error(data, kind, options):
    data = data.assign(once=(data.index == 100) * 1.0)
    tests = {"once": "once + x = 0", "x": "x = 0"}
    results = fit(data, "y ~ x + once", vcov=kind, hypotheses=tests, predict="d", **options)
    expected = fit(data.drop(100), "y ~ x", vcov=kind, **options).coefficients
    terms = results.coefficients
    assert_allclose(terms.std_error[:2], expected.std_error)
    assert terms.estimate.notna().all() and np.isnan([terms.std_error[2], terms.p_value[2]]).all()
    assert results.hypotheses.p_value.isna().tolist() == [True, False]
    assert np.isnan(results.metric.f_statistic) and "leverage 1" in results.metric.note


def test_prediction_that_depends_on_a_unit_leverage_row_has_no_interval(data):
    data = data.assign(once=(data.index == 100) * 1.0)
    predicted = fit(data, "y ~ x + once", vcov="HC3", by="h", predict="d").predictions
    assert predicted.prediction.notna().all()
    assert predicted.row[predicted.conf_low.isna()].tolist() == [101]


@pytest.mark.parametrize("effects", ["worker + firm", "firm + worker + town"])
def test_nested_effects_without_movers_are_no_exact_fit(effects):
    rng, worker = np.random.default_rng(0), np.arange(60) // 2
    panel = pd.DataFrame({"worker": worker, "firm": 100 - worker, "town": worker // 3})
    panel[["x", "y"]] = rng.normal(size=(60, 2))
    nested, worker_only = fit(panel, f"y ~ x | {effects}"), fit(panel, "y ~ x | worker")
    for name in ("rss", "df_residual", "sigma"):
        assert_allclose(getattr(nested.metric, name), getattr(worker_only.metric, name))
    assert_allclose(nested.coefficients.std_error, worker_only.coefficients.std_error)
