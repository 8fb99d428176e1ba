"""An in-memory table has the same values as the same data in a file, and writes nothing to disk."""

import datetime as dt
import subprocess
import sys
import tempfile
import tracemalloc
from decimal import Decimal
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gramfit.config.dataset import Dataset
from gramfit.data import tuning
from gramfit.data.dates import parse_dates
from gramfit.data.describe import describe_table
from gramfit.errors import DataError
from gramfit.reading.in_memory import read_table_from_files, read_table_from_frame
from gramfit.reading.pandas_reader import PandasReader

NAN, DAY = np.nan, 19782  # 2024-02-29
NOON = dt.datetime(2024, 2, 29, 12)


@pytest.fixture(params=[pd.DataFrame, pl.DataFrame], ids=["pandas", "polars"])
def make_frame(request):
    return request.param


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(tuning, "FRAME_CHUNK_ROWS", 2)


def build_table(frame, strict=True, **settings):
    if isinstance(frame, pd.Series | pl.Series):
        frame = frame.to_frame("x")
    return read_table_from_frame("d", frame, Dataset(source="d", **settings), strict=strict)


def read_values(table, name="x"):
    """Return the checked values of column `name` as a model reads them; labels if categorical."""
    column = table.find_column(name)
    values = table.read(column, 0, table.row_count)
    table.check_cells(column, np.arange(table.row_count))
    assert table.count_missing(column) == np.isnan(values).sum()
    assert_array_equal(table.read(column, 1, table.row_count), values[1:])
    if column.kind != "category":
        return values
    return [None if np.isnan(v) else table.get_dictionary(column).labels[int(v)] for v in values]


def make_object_series(*cells):
    return pd.Series(cells, dtype=object)


NUMBERS = [
    *(pd.Series([1, None, 3], dtype=dtype) for dtype in ("f8", "f4", "f2", "Float64", "Float32")),
    *(pd.Series([1, None, 3], dtype=dtype) for dtype in ("Int64", "UInt8", "Sparse[float]")),
    *(
        pl.Series([1, None, 3]).cast(dtype)
        for dtype in (pl.Float64, pl.Float32, pl.Int8, pl.UInt64)
    ),
    *(pl.Series([1, None, 3]).cast(dtype) for dtype in (pl.Int128, pl.Float16, pl.Decimal(9, 2))),
    pl.Series([1, NAN, 3], dtype=pl.Float64),
    make_object_series(1, None, 3),
    make_object_series(1.0, pd.NA, 3),
    make_object_series(1.0, pd.NaT, np.float32(3)),
    make_object_series(Decimal("1.000"), Decimal("NaN"), Decimal(3)),
    make_object_series(1, "NA", "3"),
    make_object_series(dt.timedelta(1), None, dt.timedelta(3)),
    pd.Series(pd.to_timedelta([24, None, 72], "h")),
    pl.Series([dt.timedelta(1), None, dt.timedelta(3)]),
]
BOOLEANS = [
    pd.Series([True, None, False], dtype="boolean"),
    make_object_series(True, NAN, False),
    pl.Series([True, None, False]),
]
TIMES = [
    *(pd.Series([NOON, None], dtype=f"datetime64[{unit}]") for unit in ("s", "ns")),
    pd.Series([NOON, None]).dt.tz_localize("UTC").dt.tz_convert("+05:30"),
    make_object_series(NOON, None),
    make_object_series(NOON.replace(hour=13, tzinfo=dt.timezone(dt.timedelta(hours=1))), pd.NaT),
    pl.Series([NOON, None]),
    pl.Series([NOON, None]).dt.replace_time_zone("UTC").dt.convert_time_zone("Asia/Tokyo"),
]
DATES = [make_object_series(NOON.date(), None), pl.Series([NOON.date(), None])]
WORDS = ["b ", None, "a", "NA"]
LABELS = [
    *(pd.Series(WORDS, dtype=dtype) for dtype in (object, "str", "string", "category")),
    make_object_series("b", pd.NaT, "a", None),
    pd.Series(pd.Categorical(WORDS, ["unused", "b ", "a", "NA"])),
    *(pl.Series(WORDS, dtype=dtype) for dtype in (pl.String, pl.Categorical)),
    pl.Series(WORDS, dtype=pl.Enum(["unused", "b ", "a", "NA"])),
]
CASES = [
    *((series, "number", [1, NAN, 3]) for series in NUMBERS),
    *((series, "boolean", [1, NAN, 0]) for series in BOOLEANS),
    *((series, "date", [DAY + 0.5, NAN]) for series in TIMES),
    *((series, "date", [DAY, NAN]) for series in DATES),
    *((series, "category", ["b", None, "a", None]) for series in LABELS),
    (pd.Series([True, False]), "boolean", [1, 0]),
    (pd.Series([np.inf, -np.inf, 0]), "number", [np.inf, -np.inf, 0]),
    (make_object_series(10**30, 1), "number", [1e30, 1]),
    (make_object_series("a", 1, True, "b", "c"), "category", ["a", "1", "True", "b", "c"]),
    (
        pd.Series(pd.period_range("2020-01", periods=2, freq="M")),
        "category",
        ["2020-01", "2020-02"],
    ),
    (pd.Series(pd.cut([1, 3], [0, 2, 4])), "category", ["(0, 2]", "(2, 4]"]),
    (pl.Series([dt.time(9), None]), "number", [0.375, NAN]),
    (make_object_series(dt.time(9), None), "number", [0.375, NAN]),
    (make_object_series(None, None), "number", [NAN, NAN]),
    (pl.Series([None, None]), "number", [NAN, NAN]),
    (pl.Series([None, None], dtype=pl.String), "category", [None, None]),
    (pd.Series([None, None], dtype="category"), "category", [None, None]),
]


@pytest.mark.parametrize(("series", "kind", "expected"), CASES)
def test_each_dtype_converts_to_expected_values(series, kind, expected):
    table = build_table(series)
    assert table.find_column("x").kind == kind
    assert_array_equal(read_values(table), expected)
    assert describe_table(table).columns[0].kind == kind
    if kind == "category":
        assert set(table.get_dictionary(table.find_column("x")).labels) == set(expected) - {None}
    with_id = build_table(series, id="x")
    assert_array_equal(read_values(with_id), expected)
    assert with_id.read_text(with_id.find_column("x"), 0, table.row_count).len() == table.row_count


@pytest.mark.parametrize(
    "series",
    [
        pd.Series([1j, 2j]),
        make_object_series([1], [2]),
        make_object_series(1, {"a": 2}),
        make_object_series(b"a", b"b"),
        make_object_series("a", "\ud800"),
        pl.Series([[1], [2]]),
        pl.Series([{"a": 1}, {"a": 2}]),
        pl.Series([b"a", b"b"]),
        pl.Series([object(), object()], dtype=pl.Object),
    ],
)
def test_unsupported_dtypes_are_rejected_on_use(series):
    table = build_table(series)
    assert table.list_nonempty_columns() == []
    with pytest.raises(DataError, match="data frame 'd': column 'x' holds"):
        read_values(table)


def test_text_is_categorical_unless_type_is_configured(make_frame):
    codes, days = ["1.10", "1.1", "2", "2.0"], ["2024-02-29"] * 4
    frame = make_frame(
        {"x": codes, "day": days, "flag": ["true"] * 4, "k": ["2", "2.0", "10", "2"]}
    )
    table = build_table(frame)
    assert {column.kind for column in table.columns} == {"category"}
    assert (
        read_values(table) == codes and table.get_dictionary(table.find_column("x")).values is None
    )
    assert table.get_dictionary(table.find_column("k")).labels.to_list() == ["2", "2.0", "10"]
    typed = build_table(frame, types={"X": "number", "day": "date"})
    assert list(read_values(typed)) == [1.1, 1.1, 2, 2] and set(read_values(typed, "day")) == {DAY}
    with pytest.raises(DataError, match="'d', row 2, column 'x': 'few' is not a number"):
        read_values(build_table(make_frame({"x": ["1", "few"]}), types={"x": "number"}))


@pytest.mark.parametrize(
    "series",
    [
        pd.Series([10, 2, None], dtype="category"),
        pd.Series([10.0, 2.0, None]).astype("category"),
        pl.Series(["10", "2", None], dtype=pl.Enum(["10", "2", "7"])),
    ],
)
def test_integer_categories_stay_categorical(series):
    table = build_table(series)
    assert read_values(table) == ["10", "2", None]
    order = ["10", "2"] if isinstance(series, pl.Series) else ["2", "10"]
    assert table.get_dictionary(table.find_column("x")).labels.to_list() == order


def test_configured_types_convert_to_labels_and_dates(make_frame):
    frame = make_frame(
        {"x": [2.0, None], "b": [True, False], "t": [NOON, None], "n": [20240229] * 2}
    )
    types = dict.fromkeys("xbt", "category") | {"n": "date"}
    table = build_table(frame, types=types, read={"date_format": "%Y%m%d"})
    assert [read_values(table, name) for name in "xbt"] == [
        ["2", None],
        ["True", "False"],
        ["2024-02-29T12:00", None],
    ]
    assert list(read_values(table, "n")) == [DAY, DAY]


@pytest.mark.parametrize(
    "make_series",
    [
        lambda cells: pd.Series(cells, dtype="Int64"),
        lambda cells: make_object_series(*cells),
        lambda cells: pl.Series(cells).cast(pl.Decimal(20, 0)),
        pl.Series,
    ],
)
def test_long_integers_keep_their_digits(make_series):
    series, digits = make_series([10**18 + 1, None, 10**18]), [str(10**18 + 1), None, str(10**18)]
    assert read_values(build_table(series, types={"x": "category"})) == digits
    table = build_table(series, id="x")
    assert table.read_text(table.find_column("x"), 0, 3).to_list() == digits


def test_timestamps_equal_parsed_literals(make_frame):
    times = [NOON + dt.timedelta(seconds=4001 * step) for step in range(-200, 200)]
    expected = parse_dates(pl.Series(list(map(str, times))), True)
    assert_array_equal(read_values(build_table(make_frame({"x": times}))), expected)


def test_ambiguous_label_errors_name_frame_and_row(make_frame):
    frame = make_frame({"x": ["Bern", "Bern", "BERN"], "c": ["EU", "NA", "AS"]})
    with pytest.raises(DataError, match=r"data frame 'd', row 3, column 'x': 'BERN'.*fold_case"):
        read_values(build_table(frame))
    with pytest.raises(DataError, match=r"row 2, column 'c': 'NA' may be a code"):
        read_values(build_table(frame), "c")
    configured_table = build_table(frame, read={"fold_case": "x", "missing": [""]})
    assert read_values(configured_table) == ["Bern"] * 3 and read_values(configured_table, "c") == [
        "EU",
        "NA",
        "AS",
    ]


def test_word_among_numbers_is_rejected():
    with pytest.raises(DataError, match=r"row 3, column 'x': '7,5' is not a number"):
        read_values(build_table(make_object_series(1.125, 2.125, "7,5")))


def test_missing_codes_apply_to_numbers(make_frame):
    frame = make_frame(
        {"x": np.array([1, -99.9, 3], "f4"), "n": [-9, 1, 2], "b": [True, False, True]}
    )
    table = build_table(frame, read={"missing": [-99.9, -9, 0]})
    actual = [read_values(table, name) for name in "xnb"]
    assert_array_equal(actual, [[1, NAN, 3], [NAN, 1, 2], [1, 0, 1]])


@pytest.mark.parametrize("label", ["Total", None])
def test_total_row_is_rejected(make_frame, label):
    frame = make_frame({"g": [*"abcdef", label], "x": [*range(6), 15], "y": [*range(1, 7), 21]})
    with pytest.raises(DataError, match="'d', row 7: this row looks like a total"):
        build_table(frame).check_totals(np.arange(7))
    build_table(frame[:6]).check_totals(np.arange(6))


def test_column_names_are_normalized():
    frame = pd.DataFrame([[1, 2, 3, 4, 5]], ["r"], [2020, " a ", "b", "b", "Unnamed: 0"])
    table = build_table(frame.rename_axis("key"))
    assert table.names == ["2020", "a", "b"] and not table.has_column("key")
    assert read_values(table, "2020") == 1 and read_values(table, "A") == 2
    with pytest.raises(DataError, match="duplicate column name, 'b'"):
        read_values(table, "b")


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (pd.DataFrame({("a", "b"): [1]}), "2 levels of column names"),
        (pd.DataFrame({"x": []}), "no rows"),
        (pl.DataFrame({"x": []}), "no rows"),
        (pd.DataFrame(index=[1]), "no columns"),
        (pl.DataFrame(), "no columns"),
        (pl.LazyFrame({"x": [1]}).select("z"), "could not be collected"),
        ({"x": [1]}, "not dict"),
    ],
)
def test_invalid_frames_are_rejected(frame, message):
    with pytest.raises(DataError, match=f"data frame 'd' .*{message}"):
        build_table(frame)


@pytest.mark.parametrize("kind", ["number", "date", "category"])
def test_empty_column_accepts_any_type(kind):
    for series in (
        make_object_series(None, None),
        pl.Series([None] * 2),
        pl.Series([None] * 2, dtype=str),
    ):
        table = build_table(series, types={"x": kind})
        assert table.find_column("x").kind == kind and pd.isna(read_values(table)).all()


@pytest.mark.parametrize("levels", [5, 3 * tuning.MIN_LABELS_FOR_QUERY])
def test_levels_are_sorted_at_any_cardinality(make_frame, levels):
    cells = [f"{' ' * (row % 2)}k{row * 7 % levels}" for row in range(3 * levels)]
    table = build_table(make_frame({"x": [*cells, "NA"]}))
    labels, counts = np.unique(np.char.strip(cells), return_counts=True)
    dictionary = table.get_dictionary(table.find_column("x"))
    assert dictionary.labels.to_list() == list(labels) and list(dictionary.counts) == list(counts)
    assert read_values(table) == [*map(str.strip, cells), None]


def test_lazy_frame_is_collected():
    assert list(read_values(build_table(pl.LazyFrame({"x": [2, 1]}).sort("x")))) == [1, 2]


@pytest.mark.parametrize(
    "settings", [{"types": {"z": "number"}}, {"id": "z"}, {"read": {"fold_case": "z"}}]
)
def test_named_columns_may_be_absent_unless_strict(settings):
    (path := Path("d.csv")).write_text("x,y\n1,2\n")
    dataset = Dataset(source="d", **settings)
    for build, data in (read_table_from_frame, pl.read_csv(path)), (read_table_from_files, [path]):
        with pytest.raises(DataError, match="no column 'z'"):
            build("d", data, dataset)
        assert read_values(build("d", data, dataset, strict=False)) == 1


def test_input_frame_is_not_mutated():
    frame = pd.DataFrame(
        {"x": [-9, np.inf, 2], "n": pd.array([1, None, -9]), "g": [" a", None, "b"]}
    )
    before, table = frame.copy(), build_table(frame, read={"missing": [-9]})
    for column in table.columns:
        table.read(column, 0, 3)[:] = 0
    pd.testing.assert_frame_equal(frame, before)


def test_unused_columns_are_not_converted(data, monkeypatch):
    converted, cells = [], PandasReader.get_cells
    monkeypatch.setattr(
        PandasReader,
        "get_cells",
        lambda reader, index: converted.append(index) or cells(reader, index),
    )
    table = build_table(data, id="h", types={"firm": "category"})
    read_values(table, "y")
    # The first two show that the last row is not a total.
    assert [data.columns[index] for index in converted] == ["x", "z", "y"]


@pytest.mark.parametrize("dtype", ["float64", "float32", "Float64"])
def test_floats_are_not_copied_in_full(dtype, monkeypatch):
    monkeypatch.setattr(tuning, "FRAME_CHUNK_ROWS", 10_000)
    series = pd.Series(np.arange(1e6), dtype=dtype).mask(lambda x: x == 5)
    tracemalloc.start()
    mean = build_table(series).find_column("x").moments.total / 1e6
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1e6 and mean == pytest.approx(5e5, rel=1e-5)


def test_polars_frame_does_not_import_pandas():
    script = """
import datetime, sys, polars
from gramfit.config.dataset import Dataset
from gramfit.data.describe import describe_table
from gramfit.reading.in_memory import read_table_from_frame
frame = polars.DataFrame({"x": [1.5], "g": ["a"], "t": [datetime.date.today()]})
describe_table(read_table_from_frame("d", frame, Dataset(source="d")))
assert "pandas" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_files_match_frame_without_disk_writes(data, monkeypatch):
    paths = [Path("a.csv"), Path("b.parquet"), Path("c.xlsx")]
    data[:80].assign(w=data.w.map("${}".format)).to_csv(paths[0], index=False)
    pl.DataFrame(data[80:160].to_dict("list")).write_parquet(paths[1])
    workbook = openpyxl.Workbook()
    for row in [list(data), *data[160:].to_numpy(object, na_value=None).tolist()]:
        workbook.active.append(row)
    workbook.save(paths[2])
    monkeypatch.setattr(tempfile, "tempdir", "no such directory")
    from_files, from_frame = (
        read_table_from_files("d", paths, Dataset(source="d")),
        build_table(data),
    )
    for name in data:
        assert_matches = assert_array_equal if name in "gh" else assert_allclose
        assert_matches(read_values(from_files, name), read_values(from_frame, name))
    assert from_files.format_location(161) == "c.xlsx, line 3 (row 162)"
    assert sorted(Path().iterdir()) == paths


def test_unreadable_files_are_rejected():
    Path("data.csv").write_text("x,y\n1,2\n")
    for paths, sha256, message in [
        (["dat.csv"], [], "no such file. Did you mean 'data.csv'"),
        (["."], [], "is a directory"),
        ([], [], "has no files"),
        (["data.csv"], ["a" * 64], "has the checksum"),
        (["data.csv"] * 2, ["a" * 64], "one checksum for each file"),
    ]:
        with pytest.raises(DataError, match=message):
            read_table_from_files("d", list(map(Path, paths)), Dataset(source="d", sha256=sha256))
