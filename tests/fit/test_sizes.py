"""Large fits are computed in slices, with the same results; fits past the limits are refused."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest

import gramfit
from gramfit import limits, tuning
from gramfit.errors import GramfitError
from gramfit.numerics.double_double import DoubleDouble
from harness import fit


def make_normal_data(row_count, column_count):
    rng = np.random.default_rng(3)
    names = ["y", *(f"x{index}" for index in range(column_count))]
    return pd.DataFrame(rng.normal(size=(row_count, column_count + 1)), columns=names)


@pytest.mark.parametrize("small_work", [0, tuning.SMALL_PASS_WORK])
@pytest.mark.parametrize(
    "options",
    [{"vcov": "HC1"}, {"by": "g"}, {"cv": 3}, {"lasso": 0.01, "cv": 3}, {"by": "g", "ridge": 1}],
)
def test_slicing_does_not_change_results(options, small_work, monkeypatch):
    monkeypatch.setattr(tuning, "SMALL_PASS_WORK", small_work)
    rows = make_normal_data(200, 8).assign(g=np.arange(200) % 5)
    rows["x7"] = np.where(rows.g < 2, rows.x6 + 1e-5 * rows.x7, rows.x7)  # needs higher precision
    unsliced = fit(rows, "y ~ . - g", **options)
    expected = unsliced.coefficients, unsliced.metrics
    monkeypatch.setattr(tuning, "SLICE_CELLS", 60)
    sliced = fit(rows, "y ~ . - g", **options)
    for actual, table in zip((sliced.coefficients, sliced.metrics), expected):
        pd.testing.assert_frame_equal(actual, table, rtol=1e-9, atol=1e-12)


def test_wide_fit_holds_only_a_few_matrices(monkeypatch):
    monkeypatch.setattr(tuning, "SLICE_CELLS", 20_000)
    gramfit.fit("y ~ .", make_normal_data(9, 2)).table("metrics")  # for its imports
    rows = make_normal_data(1000, 500)
    tracemalloc.start()
    try:
        gramfit.fit("y ~ .", rows).table("metrics")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 14 * 8 * 500**2


def test_zero_low_parts_of_double_doubles_are_not_pickled():
    double_value = DoubleDouble.from_value(np.ones(1000))
    assert len(pickle.dumps(double_value)) < 9000
    for value in (double_value, double_value / 3):
        loaded = pickle.loads(pickle.dumps(value))
        assert np.array_equal([loaded.high, loaded.low], [value.high, value.low])


@pytest.mark.parametrize("left_hand_side", ['columns("x*")', 'columns("x[0-3]") + x4 + x5'])
def test_too_many_responses_are_refused(left_hand_side, monkeypatch):
    monkeypatch.setattr(limits, "MAX_RESPONSES", 5)
    with pytest.raises(GramfitError, match="6 responses are past the limit of 5"):
        fit(make_normal_data(9, 6), f"{left_hand_side} ~ y")


@pytest.mark.parametrize("table", ["vcov", "normal_equations", "design"])
def test_screen_cannot_export_a_column_for_each_of_very_many_terms(table, monkeypatch):
    monkeypatch.setattr(limits, "MAX_EMPTY_TERM_CELLS", 50)
    rows = make_normal_data(9, 6)
    assert len(getattr(fit(rows, "y ~ .", export=[table]), table))
    with pytest.raises(GramfitError, match=f"{table}.csv would have a column for each of 7 terms"):
        fit(rows, "y ~ $x", grid={"x": {"columns": "x*"}}, export=[table])
