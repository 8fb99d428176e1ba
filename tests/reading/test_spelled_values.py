"""Percentages, flags, periods and elapsed times."""

import datetime as dt
import io
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest

import gramfit
from gramfit.config.dataset import Dataset
from gramfit.errors import GramfitError
from gramfit.reading.in_memory import read_table_from_files
from harness import fit


def format_csv(cells):
    return pd.DataFrame({"x": cells, "y": 2 ** np.arange(len(cells))}).to_csv(index=False)


def read_column(content, **read):
    Path("d").write_bytes(format_csv(content).encode() if isinstance(content, list) else content)
    table = read_table_from_files("d", [Path("d")], Dataset(source="d", read=read))
    parsed_column = table.find_column("x")
    assert not parsed_column.invalid_cells
    return parsed_column.kind, table.read(parsed_column, 0, table.row_count).tolist()


def test_percentages_are_fractions():
    assert read_column(["8.9%", "-0.7 %", "(5%)", "1,200.5%"]) == (
        "number",
        [0.089, -0.007, -0.05, 12.005],
    )
    assert read_column(b"x;y\n8,9%;1\n12%;2\n") == ("number", [0.089, 0.12])


def test_value_flags_require_flags_setting():
    cells = ["120", "125 p", "3.5(e)", "4 p(e)", ": p", "7"]
    with pytest.raises(GramfitError, match=r"line 3.*'125 p'.*read.flags"):
        fit(format_csv([*cells, *"1234"]), "y ~ x")
    values = read_column(cells, flags=["p", "(e)"], missing=[":"])[1]
    np.testing.assert_equal(values, [120, 125, 3.5, 4, np.nan, 7])


def test_column_without_plain_number_is_categorical():
    actual = fit(format_csv(["0.0cwt", "0.2cwt", "0.4cwt"] * 2), "y ~ x").estimates
    assert list(actual) == ["Intercept", "x[T.0.2cwt]", "x[T.0.4cwt]"]


PERIODS = [
    ("2019-10", "2020-04", "2020-07"),
    ("10/2019", "04/2020", "07/2020"),
    ("Oct 2019", "Apr 2020", "July 2020"),
    ("2019 OCT", "2020 APR", "2020 JUL"),
    ("2019m10", "2020m4", "2020M07"),
    ("2019Q4", "2020q2", "2020-Q3"),
    ("Q4 2019", "Q2 2020", "Q3 2020"),
    ("01oct2019", "01apr2020", "01JUL2020"),
]


@pytest.mark.parametrize("periods", PERIODS, ids=lambda periods: periods[0])
@pytest.mark.slow
def test_periods_are_dates_that_keep_their_labels(periods):
    first, second, third = periods
    days = np.array(["2020-07-01", "2019-10-01", "2020-04-01"], "datetime64[D]").astype(int)
    assert read_column([third, first, second]) == ("date", days.tolist())
    actual = fit(None, "y ~ C(x)", {"source": "d"}).estimates
    assert list(actual) == ["Intercept", f"C(x)[T.{second}]", f"C(x)[T.{third}]"]
    assert fit(None, "y ~ 1", {"source": "d"}, where=f"x >= '{second}'").metric.n == 2
    gramfit.fit("y ~ 1", "d", by="x").save("m.gramfit")
    assert list(gramfit.load("m.gramfit").predict("d").group) == [third, first, second]


def test_file_months_match_frame_labels():
    frame = pd.DataFrame({"x": pd.period_range("2020-01", periods=2, freq="M"), "y": [3, 5]})
    Path("new.csv").write_text(format_csv(["2020-02", "2020-01"]))
    assert list(gramfit.fit("y ~ x", frame).predict("new.csv").prediction) == pytest.approx([5, 3])


@pytest.mark.parametrize(
    "cells", [["2010-11", "2011-12", "2012-13"], ["4711-03", "4712-01"], ["9:30", "14:16"]]
)
def test_date_like_labels_stay_categorical(cells):
    assert read_column(cells)[0] == "category"


def test_other_month_formats_parse_with_date_format():
    assert read_column(["Jan-70", "Feb-70"], date_format="%b-%y") == ("date", [0, 31])
    assert read_column(["01JAN1970:06:00:00", "02jan1970 12:00:00"]) == ("date", [0.25, 1.5])


def test_elapsed_times_are_days():
    cells = ["0:14:16", "36:00:00", "-6:00:00", "0:00:00.5", "1 days 06:00:00", "6:00:00 PM"]
    assert read_column(cells) == ("number", [856 / 86_400, 1.5, -0.25, 0.5 / 86_400, 1.25, 0.75])
    assert fit(None, "y ~ 1", {"source": "d"}, where="x >= '0:14:16'").metric.n == 4


def test_typed_times_and_durations_are_days():
    workbook = openpyxl.Workbook()
    for row in [["x", "y"], [dt.time(6), 1], [dt.timedelta(hours=36), 2], [dt.time(0), 3]]:
        workbook.active.append(row)
    workbook.save(sheet := io.BytesIO())
    assert read_column(sheet.getvalue()) == ("number", [0.25, 1.5, 0])
    pl.DataFrame({"x": [dt.time(6), dt.time(18)]}).write_parquet(parquet := io.BytesIO())
    assert read_column(parquet.getvalue()) == ("number", [0.25, 0.75])
