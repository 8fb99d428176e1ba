"""Summary and balance tables, against pandas and SciPy."""

from pathlib import Path

import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from gramfit.config.dataset import Dataset
from gramfit.config.publication import Publication
from gramfit.errors import GramfitError
from gramfit.reading.in_memory import read_table_from_files
from gramfit.report.display_names import DisplayNames
from gramfit.report.publication.summaries import build_summary_table
from gramfit.tables.descriptives import describe_columns


@pytest.fixture(autouse=True)
def use_small_blocks(monkeypatch):
    monkeypatch.setattr("gramfit.tuning.COLUMN_BLOCK_ROWS", 50)


def compute_summary_values(data, dataset=None, **options):
    """Return each labeled row's numbers, followed by those of any unlabeled row below it."""
    data.to_csv("d.csv", index=False)
    table, rows = Publication(dataset="d", **options), {}
    dataset_table = read_table_from_files(
        "d", [Path("d.csv")], Dataset(source="d.csv", **dataset or {})
    )
    cells = build_summary_table(
        table, describe_columns(dataset_table, table), DisplayNames(table.labels)
    )
    for label, *row in cells.body + cells.footer:
        numbers = rows.setdefault(label.text or list(rows)[-1], [])
        numbers += [cell.value for cell in row if cell.value is not None]
    return rows


def test_summary_statistics_match_pandas(data):
    data["x"] += 1e9
    rows = compute_summary_values(
        data, columns=["x", "z", "h"], where="t > 60", labels={"h[south]": "South"}
    )
    selected_rows = data[data.t > 60]
    for name in "xz":
        assert_allclose(rows[name], selected_rows[name].agg(["count", "mean", "std", "min", "max"]))
    assert_allclose(rows["South"], [len(selected_rows), (selected_rows.h == "south").mean()])


def test_default_summary_covers_eligible_columns_and_complete_rows(data):
    data = data[["t", "z", "y"]].assign(day="2020-01-31", name="n" + data.t.astype(str))
    rows = compute_summary_values(data, {"id": "t", "drop_missing": True})
    assert list(rows) == ["z", "y"] and rows["y"][0] == data.z.count()


def test_two_group_balance_matches_scipy(data):
    rows = compute_summary_values(data, columns=["z", "g"], by="h")
    north, south = (group.dropna() for _, group in data.groupby("h").z)
    test, difference = stats.ttest_ind(south, north, equal_var=False), south.mean() - north.mean()
    first_row = [north.mean(), south.mean(), difference, test.pvalue, data.z.count()]
    assert_allclose(rows["z"], [*first_row, north.std(), south.std(), difference / test.statistic])
    counts = pd.crosstab(data.g, data.h)
    shares = list((counts / counts.sum()).iloc[0])
    p_value = stats.chi2_contingency(counts).pvalue
    assert_allclose(rows["g: a"], [*shares, shares[1] - shares[0], p_value, 240])
    assert rows["n"] == list(counts.sum())


def test_more_groups_get_welchs_analysis_of_variance(data):
    from statsmodels.stats.oneway import anova_oneway

    means = data.groupby("g").y.mean().to_numpy()
    expected = [*means, *(means[1:] - means[0]), anova_oneway(data.y, data.g).pvalue]
    assert_allclose(compute_summary_values(data, columns="y", by="g")["y"][:6], expected)


def test_column_that_is_constant_in_each_group_has_no_test(data):
    rows = compute_summary_values(
        data.assign(k=0.1, empty=data.y[data.h == "north"]), by="h", columns="[ke]*"
    )
    assert_allclose(rows["k"], [0.1, 0.1, 0, 240, 0, 0, 0], atol=1e-15)
    assert len(rows["empty"]) == 3  # one group's mean and SD, and n


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "firm"}, "more groups"),
        ({"columns": "xx"}, "no column 'xx'"),
        ({"columns": "day"}, "dates"),
        ({"columns": "endless"}, "line 2.*infinite"),
        ({"where": "t < 0"}, "no row"),
    ],
)
def test_invalid_summary_options_are_refused(data, options, message):
    with pytest.raises(GramfitError, match=message):
        compute_summary_values(
            data.assign(day="2020-01-31", endless=1 / data.index), **{"columns": "x"} | options
        )
