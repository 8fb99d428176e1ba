"""Lags, leads and differences in a panel."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import gramfit
from gramfit.data.store import open_store
from gramfit.errors import GramfitError
from harness import fit, prepare_dataset

PANEL = {"panel": {"unit": "firm", "time": "year"}}


@pytest.fixture
def firms(data):
    table = data.drop_duplicates(["firm", "year"]).reset_index(drop=True)
    for k in (1, 2):
        earlier = table[["firm", "year", "x", "g"]].assign(year=table.year + k)
        table = table.merge(earlier, how="left", on=["firm", "year"], suffixes=("", str(k)))
    return table


@pytest.mark.parametrize("shards", [1, 3])
def test_lags_use_rows_excluded_by_where(firms, shards):
    options = {"where": "year >= 2004", "vcov": {"cluster": "firm"}, "plots": shards == 1}
    lagged = fit(firms, "y ~ diff(X) + lag(x, 2) + lag(g)", PANEL | {"shards": shards}, **options)
    expected = fit(firms, "y ~ I(x - x1) + x2 + g1", **options)
    assert lagged.coefficients.term[1:3].tolist() == ["diff(X)", "lag(x, 2)"]
    columns = ["estimate", "std_error"]
    assert_allclose(lagged.coefficients[columns], expected.coefficients[columns], rtol=1e-10)


def test_lags_in_a_grid_match_precomputed_columns(firms):
    lagged = fit(firms, "y ~ lag(x, $k)", PANEL, grid={"k": [0, 1, 2]})
    expected = fit(firms, "y ~ $x", grid={"x": ["x", "x1", "x2"]})
    assert_allclose(lagged.coefficients.estimate, expected.coefficients.estimate)


def test_rows_with_available_lags_are_predicted_before_and_after_saving(firms):
    results = gramfit.fit("y ~ lag(x) + lag(g)", firms, **PANEL)
    results.save("m.gramfit")
    expected = gramfit.fit("y ~ x1 + g1", firms).predict(firms).prediction
    for model in (results, gramfit.load("m.gramfit")):
        predicted = model.predict(firms[["firm", "year", "x", "g"]])
        assert_allclose(predicted.prediction, expected)
        assert predicted.note[expected.isna()].str.contains("lag").all()


def test_rows_to_predict_keep_the_period_that_was_fitted():
    months = pd.DataFrame({"t": pd.date_range("2020-01-01", periods=30, freq="MS")})
    months["y"] = np.random.default_rng(0).normal(size=30)
    results = gramfit.fit("y ~ lag(y)", months, panel={"time": "t"})
    assert results.predict(months[::12]).prediction.isna().all()


@pytest.mark.parametrize(
    ("frequency", "step"),
    [*((alias, None) for alias in ("YE", "YS-JUL", "QE", "QS", "ME", "MS", "W", "D", "B")),
     ("BME", "month"), ("B", "row"), ("B", "weekday"), ("h", 0.0416667), ("2D", 2)],
)  # fmt: skip
def test_dates_step_by_their_period(frequency, step):
    times = pd.date_range("2019-11-15", periods=40, freq=frequency)
    table = pd.DataFrame({"t": times, "y": range(40)}).drop([] if step == "row" else [20])
    actual = prepare_dataset(
        table[::-1], {"derive": {"v": "diff(y)"}}, panel={"time": "t", "step": step}
    )
    assert set(actual.v.dropna()) == {1}
    assert actual.y[actual.v.isna()].tolist() == ([0] if step == "row" else [21, 0])


@pytest.mark.parametrize(
    ("table", "panel", "message"),
    [
        ("t,y\n1,1\n2,5\n1,3\n", {}, "line 2.*line 4.*same t"),
        ("t,y\n1,1\n1.5,5\n2,3\n", {}, "1 and 1.5.*panel.step"),
        ("t,y\nspring,1\nfall,5\n", {}, "holds text"),
        ("t,y\n1,1\n2,5\n", {"step": "month"}, "needs dates"),
        ("t,y\n2020-01-01 10:00,1\n2020-01-01 11:00,5\n", {}, "times of day"),
        ("t,y\n1,1\n2,5\n", {"unit": "firm"}, "no column 'firm'"),
        ("t,y\n2021-03-05,1\n2021-03-06,5\n", {"step": "weekday"}, "2021-03-06 is on a weekend"),
        ("t,y\n201952,1\n202001,5\n", {}, "a year and a week.*panel.step"),
        ("t,y\n1,1\n2,5\n", {"step": 0}, "positive"),
    ],
)
def test_invalid_panel_is_refused(table, panel, message):
    with pytest.raises(GramfitError, match=message):
        fit(table, "y ~ 1", {"panel": {"time": "t"} | panel})


@pytest.mark.parametrize(
    ("term", "dataset", "message"),
    [
        ("lag(x)", {}, "`panel`"),
        ("lag(x, -1)", PANEL, "whole number"),
        ("lag(scale(x))", PANEL, "cannot be inside"),
        ("I(x - mean(x))", PANEL, r"mean\("),
    ],
)
def test_invalid_panel_terms_are_refused(firms, term, dataset, message):
    with pytest.raises(GramfitError, match=message):
        fit(firms, f"y ~ {term}", dataset)


def test_store_in_memory_can_be_read_while_it_grows():
    """Threads computing diff(x) read a lag from the same store that they write to."""
    values = np.arange(400_000.0)
    with open_store(None) as writer, ThreadPoolExecutor(2) as threads:
        first = writer.write_blocks(np.split(values, [7, 1000, 1000]))
        read = threads.map(lambda start: first.read(start)[:5000] + 1, range(0, 400_000, 5000))
        second = writer.write_blocks(read)
    assert (second.read() == values + 1).all()
