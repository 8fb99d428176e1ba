"""Steps compared with pandas, on seeded panels with absent periods and missing keys."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from gramfit import tuning
from harness import prepare_dataset

PANEL = {"unit": "firm", "time": "year"}


@pytest.fixture(params=range(8))
def firms(request, monkeypatch):
    monkeypatch.setattr(tuning, "COLUMN_BLOCK_ROWS", 37)
    rng = np.random.default_rng(request.param)
    names = [f"f{index}" for index in range(14)] if request.param % 2 else rng.permutation(99)[:14]
    index = pd.MultiIndex.from_product([names, range(2000, 2012)], names=["firm", "year"])
    table = index.to_frame().sample(frac=0.75, random_state=rng).reset_index(drop=True)
    table["sector"] = rng.choice(["mills", "mines", "shops"], len(table))
    table["x"] = rng.normal(size=len(table)).round(request.param + 1)
    table["y"] = rng.gamma(2, size=len(table))
    return table.mask(rng.random(table.shape) < [0.05, 0.05, 0.1, 0.2, 0])


def assert_frames_equal(actual, expected):
    assert_frame_equal(
        actual, expected.reset_index(drop=True), check_dtype=False, rtol=1e-12, atol=1e-14
    )


def shift_within_firm(firms, name, periods):
    keyed_rows = firms.dropna(subset=["firm", "year"])[["firm", "year", name]]
    return firms[["firm", "year"]].merge(
        keyed_rows.assign(year=keyed_rows.year + periods), how="left"
    )[name]


def test_lags_follow_time_within_the_unit(firms):
    derived = {
        "a": "lag(x)",
        "b": "lead(x, 3)",
        "c": "diff(log(y), 2)",
        "d": "lag(sector)",
        "e": "lag(diff(y))",
    }
    logs = firms.assign(y=np.log(firms.y))
    expected = firms.assign(
        a=shift_within_firm(firms, "x", 1),
        b=shift_within_firm(firms, "x", -3),
        c=logs.y - shift_within_firm(logs, "y", 2),
        d=shift_within_firm(firms, "sector", 1),
        e=shift_within_firm(firms, "y", 1) - shift_within_firm(firms, "y", 2),
    )
    assert_frames_equal(prepare_dataset(firms, {"derive": derived}, panel=PANEL), expected)


def test_lags_by_row_skip_absent_periods(firms):
    ordered = firms.dropna(subset=["firm", "year"]).sort_values("year").groupby("firm")
    actual = prepare_dataset(firms, {"derive": {"a": "lag(x, 2)"}}, panel=PANEL | {"step": "row"})
    assert_frames_equal(actual, firms.assign(a=ordered.x.shift(2)))


SUMMARIES = {
    "count(x{})": lambda x: x.count(),
    "sum(x{})": lambda x: x.sum(min_count=1),
    "mean(x{})": lambda x: x.mean(),
    "median(x{})": lambda x: x.median(),
    "sd(x{})": lambda x: x.std(),
    "min(x{})": lambda x: x.min(),
    "max(x{})": lambda x: x.max(),
    "quantile(x, 0.3{})": lambda x: x.quantile(0.3),
}


def test_per_row_summaries_match_pandas(firms):
    derived, expected = {}, firms.copy()
    for index, (text, statistic) in enumerate(SUMMARIES.items()):
        derived |= {
            f"all{index}": text.format(""),
            f"by{index}": text.format(", by=[sector, year]"),
        }
        expected[f"all{index}"] = statistic(firms.x)
        expected[f"by{index}"] = firms.groupby(["sector", "year"]).x.transform(statistic)
    assert_frames_equal(prepare_dataset(firms, {"derive": derived}), expected)


def test_collapse_matches_groupby(firms):
    columns = {f"s{index}": text.format("") for index, text in enumerate(SUMMARIES)}
    columns |= {"rows": "count()", "share": "sum(y > 1) / rows"}
    groups = firms.groupby(["sector", "year"])
    expected = pd.DataFrame(
        {name: groups.x.agg(statistic) for name, statistic in zip(columns, SUMMARIES.values())}
    )
    expected = expected.assign(rows=groups.size(), share=groups.y.agg(lambda y: (y > 1).mean()))
    actual = prepare_dataset(firms, {"collapse": {"by": ["sector", "year"], "columns": columns}})
    assert_frames_equal(actual, expected.reset_index())


def test_keep_drops_rows_whose_condition_is_missing(firms):
    actual = prepare_dataset(firms, {"keep": 'x > mean(x) or sector == "mills"'})
    assert_frames_equal(actual, firms[(firms.x > firms.x.mean()) | (firms.sector == "mills")])


def test_join_keeps_each_left_row_once(firms):
    prices = firms.drop_duplicates(["sector", "year"]).sample(frac=0.7, random_state=0)
    prices = prices.set_axis(["leader", "when", "sector", "price", "wage"], axis=1)
    step = {"join": {"dataset": "prices", "by": {"sector": "sector", "year": "when"}}}
    keyed = prices.dropna(subset=["sector", "when"]).rename(columns={"when": "year"})
    assert_frames_equal(
        prepare_dataset(firms, step, others={"prices": prices}), firms.merge(keyed, how="left")
    )


def test_stack_matches_melt(firms):
    actual = prepare_dataset(
        firms, {"stack": {"columns": ["x", "y"], "names": "what", "values": "v"}}
    )
    assert_frames_equal(
        actual, firms.melt(["firm", "year", "sector"], var_name="what", value_name="v")
    )


def test_transpose_matches_pandas(firms):
    wide = firms[["x", "y", "year"]].assign(gene=[f"g{index}" for index in firms.index])
    actual = prepare_dataset(wide, {"transpose": {"names": "gene", "into": "sample"}})
    expected = wide.set_index("gene").T.rename_axis(index="sample", columns=None).reset_index()
    assert_frames_equal(actual, expected)
