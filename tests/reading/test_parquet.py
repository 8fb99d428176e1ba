"""Parquet files, directories of them, and Delta tables."""

import datetime as dt
import json
from pathlib import Path

import deltalake
import numpy as np
import polars as pl
import pytest

from gramfit.errors import GramfitError
from gramfit.reading.paths import get_source_size, list_matching_files
from harness import fit

# int96.parquet and unreadable_columns.parquet are from pyarrow, and interval.parquet from DuckDB.
FIXTURES = Path(__file__).parent / "written_by_others"
FRAME = pl.DataFrame({"x": [0.0, 1, 3, 4], "g": ["a", "a", "b", "b"], "y": [1.0, 3, 7, 9]})
EXPECTED = pytest.approx({"Intercept": 1, "x": 2})


def write_parts(*names):
    for name in names:
        FRAME.write_parquet(name, mkdir=True)


def test_every_data_file_of_a_directory_is_read():
    write_parts("t/k=1/part-0.parquet", "t/k=2/part-1.c000", "t/k=3/late/0_0", "t/k=3/a.PARQUET")
    write_parts("t/_temporary/k=1/part-0.parquet", "t/k=1/.part-0.parquet", "t/_metadata")
    Path("t/README.md").write_text("About the data")
    Path("t/k=1/000001_0").touch()
    assert fit(None, "y ~ x", {"source": "t"}).metric.n == 16
    assert fit(None, "y ~ x", {"source": "t"}, where="k == 3").metric.n == 8


def test_directory_without_partitions_is_read():
    write_parts("t/part-0.parquet", "t/part-1")
    assert fit(None, "y ~ x", {"source": "t"}).metric.n == 8


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t/k=2/part.csv", b"x,y\n1,2\n", r"not Parquet.*part\.csv"),
        ("t/k=2/part.c000", b"PAR1\x15\x04", r"part\.c000 is damaged"),
        ("t/metadata/v1.metadata.json", b"{}", "Iceberg"),
    ],
)
def test_unsupported_table_in_directory_is_rejected(name, content, message):
    write_parts("t/k=1/part.parquet")
    Path(name).parent.mkdir()
    Path(name).write_bytes(content)
    with pytest.raises(GramfitError, match=message):
        fit(None, "y ~ x", {"source": "t"})


def test_delta_table_follows_transaction_log():
    FRAME.with_columns(y=-pl.col("y")).write_delta("t", delta_write_options={"partition_by": "g"})
    FRAME.write_delta("t", mode="overwrite")
    assert fit(None, "y ~ x", {"source": "t"}).estimates == EXPECTED
    deltalake.DeltaTable("t").delete("x = 4")
    actual = fit(None, "y ~ g", {"source": "t"})
    assert actual.estimates == pytest.approx({"Intercept": 2, "g[T.b]": 5})
    (commit_path,) = list_matching_files(Path("t"))
    assert get_source_size(commit_path) > commit_path.stat().st_size
    for source in "t/**/*.parquet", "t/g=a":
        with pytest.raises(GramfitError, match=r"deleted rows.*Delta table"):
            fit(None, "y ~ x", {"source": source})


@pytest.mark.parametrize("damage", ["log", "data", "protocol"])
def test_corrupt_delta_table_is_rejected(damage):
    FRAME.write_delta("t")
    next_commit = Path(f"t/_delta_log/{1:020}.json")
    if damage == "data":
        next(Path("t").rglob("*.parquet")).unlink()
    elif damage == "log":
        next_commit.write_text('{"add": {"pa')
    else:
        features = {"readerFeatures": ["future"], "writerFeatures": ["future"]}
        protocol = {"minReaderVersion": 3, "minWriterVersion": 7} | features
        next_commit.write_text(json.dumps({"protocol": protocol}))
    with pytest.raises(GramfitError):
        fit(None, "y ~ x", {"source": "t"})


@pytest.mark.parametrize("name", ["interval.parquet", "unreadable_columns.parquet"])
def test_unreadable_unused_column_is_ignored(name):
    assert fit((FIXTURES / name).read_bytes(), "y ~ x").estimates == EXPECTED


@pytest.mark.parametrize("name", ["wide", "zone", "bytes"])
def test_unreadable_column_fails_models_that_use_it(name):
    with pytest.raises(GramfitError, match=f"column '{name}' cannot be read"):
        fit((FIXTURES / "unreadable_columns.parquet").read_bytes(), f"y ~ {name}")


def test_out_of_range_date_invalidates_only_its_row():
    days = pl.Series([0, 1, 3, 2**31 - 1], dtype=pl.Int32).cast(pl.Date)
    FRAME.with_columns(day=days).write_parquet("d.parquet")
    dataset = {"source": "d.parquet"}
    assert fit(None, "y ~ x", dataset).estimates == EXPECTED
    assert fit(None, "y ~ day", dataset, where="x < 4").estimates["day"] == pytest.approx(2)
    with pytest.raises(GramfitError, match="'out of range' is not a date"):
        fit(None, "y ~ day", dataset)


def test_int96_timestamps_are_not_clamped():
    times = [dt.datetime(1500, 1, 1), dt.datetime(2020, 1, 1, 12), dt.datetime(9999, 12, 31)]
    days = [(time - times[0]) / dt.timedelta(days=1) for time in times]
    actual = fit((FIXTURES / "int96.parquet").read_bytes(), "y ~ t").estimates["t"]
    assert actual == pytest.approx(np.polyfit(days, [1, 2, 4], 1)[0], rel=1e-9)


def test_nanosecond_timestamps_are_read():
    times = (FRAME["x"] * 86_400e9).cast(pl.Int64).cast(pl.Datetime("ns"))
    FRAME.with_columns(x=times).write_parquet("d.parquet")
    assert fit(None, "y ~ x", {"source": "d.parquet"}).estimates == EXPECTED
