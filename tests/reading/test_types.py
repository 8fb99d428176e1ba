"""A value keeps the type that its source gives it, and compares in that type."""

import datetime as dt
import io
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

import gramfit
from gramfit.errors import GramfitError
from harness import fit

# Three rows each, with y = 1, 2, 4. Writing them takes pyarrow, which is not a dependency.
PANDAS_FIXTURES = Path(__file__).parent / "written_by_pandas"


def write_parquet(frame):
    frame.write_parquet(buffer := io.BytesIO())
    return buffer.getvalue()


def test_parquet_text_is_categorical():
    content = write_parquet(pl.DataFrame({"k": ["1.1", "1.10", "2"], "y": [1, 2, 4]}))
    expected = {"Intercept": 1, "k[T.1.10]": 1, "k[T.2]": 3}
    assert fit(content, "y ~ k").estimates == pytest.approx(expected)
    assert list(fit(content, "y ~ k", {"types": {"k": "number"}}).estimates) == ["Intercept", "k"]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("k", {"Intercept": 2, "k[T.2]": 2, "k[T.3]": -1}),
        ("m", {"Intercept": 1, "m[T.2020-02]": 1, "m[T.2020-03]": 3}),
        ("q", {"Intercept": 1, "q[T.2020Q2]": 1, "q[T.2020Q3]": 3}),
    ],
)
def test_integer_categoricals_and_periods_have_levels(name, expected):
    content = (PANDAS_FIXTURES / "categories.parquet").read_bytes()
    assert fit(content, f"y ~ {name}").estimates == pytest.approx(expected)


def test_parquet_fixed_offset_is_preserved():
    content = (
        PANDAS_FIXTURES / "fixed_offset.parquet"
    ).read_bytes()  # hourly from 2024-01-31 23:00
    assert fit(content, "y ~ t").estimates["t"] == pytest.approx(36)
    assert fit(content, "y ~ 1", where='t >= "2024-02-01"').estimates["Intercept"] == 3


def test_parquet_dates_ignore_the_date_format():
    days = [dt.date(2024, 1, 2), dt.date(2024, 1, 3)]
    content = write_parquet(pl.DataFrame({"t": days, "y": [1, 3]}))
    actual = fit(content, "y ~ t", {"read": {"date_format": "%Y-%d-%m"}})
    assert actual.estimates["t"] == pytest.approx(2)


def test_levels_keep_the_order_of_their_type():
    cells, order = ["high", "low", "mid"], ["none", "low", "mid", "high"]
    enum = pl.DataFrame({"g": pl.Series(cells, dtype=pl.Enum(order)), "y": [4, 1, 2]})
    Path("d.parquet").write_bytes(write_parquet(enum))
    categorical = pd.DataFrame({"g": pd.Categorical(cells, order), "y": [4, 1, 2]})
    for data in enum, categorical, "d.parquet":
        actual = gramfit.fit("y ~ g", data).coefficients
        assert list(actual.term) == ["Intercept", "g[T.mid]", "g[T.high]"]
        assert list(actual.estimate) == pytest.approx([1, 1, 3])


def test_numeric_values_match_levels_in_any_order():
    frame = pd.DataFrame({"k": pd.Categorical([1, 2, 3] * 2, [3, 1, 2]), "y": [1, 2, 4, 3, 4, 6]})
    actual = gramfit.fit("y ~ k", frame).predict(pd.DataFrame({"k": [1, 2, 3]}))
    assert list(actual.prediction) == pytest.approx([2, 3, 5])


def make_typed_sources(frame):
    """Return `frame` as each kind of source that preserves its types."""
    Path("d.parquet").write_bytes(write_parquet(frame))
    return [frame, "d.parquet"]


def sum_selected_rows(data, where):
    """Return the sum of `y` over the rows of `data` that satisfy `where`."""
    model = gramfit.fit("y ~ 1", data, where=where)
    return round(model.coefficients.estimate[0] * model.metrics.n[0])


LONG_ID = 7300400500600700811


@pytest.mark.parametrize(
    ("where", "total"),
    [
        (f"id == {LONG_ID + 1}", 2),
        (f"id == '{LONG_ID + 1}'", 2),
        (f"id != {LONG_ID}", 14),
        (f"{LONG_ID + 1} < id", 4),
        (f"id in [{LONG_ID}, {LONG_ID + 2}, 5]", 13),
        ("id == other", 10),
        ("id > other", 4),
        ("isna(id)", 16),
    ],
)
def test_long_integers_compare_exactly(where, total):
    ids = [LONG_ID, LONG_ID + 1, LONG_ID + 2, 5, None]
    frame = pl.DataFrame({"id": ids, "other": [LONG_ID + 1] * 3 + [5, 5], "y": [1, 2, 4, 8, 16]})
    frame.write_csv("d.csv")
    pandas = pd.DataFrame(frame.to_dict(as_series=False), dtype="Int64")
    for data in *make_typed_sources(frame), "d.csv", pandas:
        assert sum_selected_rows(data, where) == total
    assert sum_selected_rows({"source": "d.csv", "types": {"id": "category"}}, where) == total


def test_long_integers_are_never_merged():
    frame = pl.DataFrame(
        {"id": [LONG_ID, LONG_ID + 1] * 3, "x": range(6), "y": [1, 2, 4, 8, 16, 3]}
    )
    for data in make_typed_sources(frame):
        for formula, keys in [
            ("y ~ C(id)", {}),
            ("y ~ x | id", {}),
            ("y ~ x", {"vcov": {"cluster": "id"}}),
            ("y ~ x", {"where": "id % 2 == 0"}),
            ("y ~ C(id % 10)", {}),
        ]:
            with pytest.raises(GramfitError, match="too long"):
                gramfit.fit(formula, data, **keys)


@pytest.mark.parametrize(
    ("where", "total"),
    [
        ("dose <= 0.2", 3),
        ("dose > 0.1", 6),
        ("dose in [0.1, 0.3]", 5),
        ("abs(dose) == 0.2", 2),
        ("dose == planned", 3),
    ],
)
def test_float32_compares_as_stored(where, total):
    columns = {"dose": np.float32([0.1, 0.2, 0.3]), "planned": [0.1, 0.2, 0.4], "y": [1, 2, 4]}
    for data in *make_typed_sources(pl.DataFrame(columns)), pd.DataFrame(columns):
        assert sum_selected_rows(data, where) == total


def test_float32_levels_are_named_as_written():
    frame = pl.DataFrame({"dose": np.float32([0.1, 0.2] * 2), "y": [1, 2, 3, 8]})
    model = gramfit.fit("y ~ C(dose, ref=0.2)", frame)
    assert model.coefficients.term[1].endswith("[T.0.1]")
    for new in frame[:2], pl.DataFrame({"dose": [0.1, 0.2]}):
        assert list(model.predict(new).prediction) == pytest.approx([2, 5])


def test_zone_abbreviations_are_parsed():
    content = "t,y\n2024-03-10 01:00 EST,1\n2024-03-10 03:00 EDT,2\n2024-03-10 04:00 EDT,3\n"
    assert fit(content, "y ~ t").estimates["t"] == pytest.approx(24)


@pytest.mark.parametrize(
    "form", ["%Y-%m-%d %H:%M IST", "%Y-%m-%d %H:%M Europe/Rome", "%a %b %d %H:%M:%S EST %Y"]
)
def test_other_timestamps_never_become_categories(form):
    content = "t,y\n" + "".join(f"{dt.datetime(2024, 3, 10, n):{form}},{n}\n" for n in range(3))
    with pytest.raises(GramfitError, match=r"is not a date.*read\.date_format"):
        fit(content, "y ~ t")
    actual = fit(content, "y ~ t", {"read": {"date_format": form}})
    assert actual.estimates["t"] == pytest.approx(24)


def make_dst_transition_sources():
    """Return sources with the Berlin times 0:00, 1:00, 2:00, 2:00 and 3:00 on 27 October."""
    utc = pd.date_range("2024-10-26 22:00", periods=5, freq="h", tz="UTC")
    midnight = pd.Timestamp("2024-10-27")
    columns = {"t": utc.tz_convert("Europe/Berlin"), "utc": utc, "day": midnight, "hour": range(5)}
    pandas = pd.DataFrame(columns | {"y": [1, 2, 4, 8, 16]})
    pandas.to_csv("d.csv", index=False)
    frame = pl.read_csv("d.csv", try_parse_dates=True)
    frame = frame.with_columns(pl.col("t").dt.convert_time_zone("Europe/Berlin"))
    return [pandas, "d.csv", *make_typed_sources(frame)]


@pytest.mark.parametrize(
    ("where", "total"),
    [
        ('t >= "2024-10-27"', 31),
        ('t == "2024-10-27 02:00"', 12),
        ('t in ["2024-10-27", "2024-10-27 02:00+01:00"]', 9),
        ('t < "2024-10-27T00:00Z"', 3),
        ("t == day", 1),
        ("t == utc", 31),
    ],
)
def test_timestamps_compare_by_local_time(where, total):
    for data in make_dst_transition_sources():
        assert sum_selected_rows(data, where) == total


def test_time_is_continuous_across_dst_change():
    for data in make_dst_transition_sources():
        by_time = gramfit.fit("y ~ t", data, vcov={"newey_west": 1, "time": "t"}).coefficients
        by_hour = gramfit.fit("y ~ hour", data, vcov={"newey_west": 1, "time": "hour"}).coefficients
        assert by_time.std_error[1] == pytest.approx(24 * by_hour.std_error[1])


@pytest.mark.parametrize(
    ("fitted", "new", "expected"),
    [
        (["02", "2", "x"], ["02", "2"], [1, 2]),
        (["02", "03", "x"], ["03", "02"], [2, 1]),
        (["2", "3", "x"], ["02", "3"], [np.nan, 2]),
        (["1.1", "1.10", "2"], ["1.10", "1.1"], [2, 1]),
        ([str(LONG_ID), str(LONG_ID + 1), "x"], [str(LONG_ID + 1), str(LONG_ID + 2)], [2, np.nan]),
    ],
)
def test_new_rows_match_digit_labels_verbatim(fitted, new, expected):
    Path("new.csv").write_text("k,x\n" + "".join(f"{k},1\n" for k in new))
    model = gramfit.fit("y ~ k", pl.DataFrame({"k": fitted * 2, "y": [0, 1, 2, 2, 3, 4]}))
    assert list(model.predict("new.csv").prediction) == pytest.approx(expected, nan_ok=True)


def test_number_matching_two_labels_is_rejected():
    model = gramfit.fit("y ~ k", pl.DataFrame({"k": ["1.1", "1.10"] * 2, "y": [0, 1, 2, 5]}))
    with pytest.raises(GramfitError, match="types"):
        model.predict(pl.DataFrame({"k": [1.1]}))


def test_ordered_levels_are_compared_by_their_order():
    order = ["low", "mid", "high"]
    frame = pl.DataFrame(
        {"g": pl.Series(order, dtype=pl.Enum(order)), "h": ["high", "low", "mid"], "y": [1, 2, 4]}
    )
    assert sum_selected_rows(frame, "g > 'low'") == sum_selected_rows(frame, "g > h") == 6
    with pytest.raises(GramfitError, match="'medium' is not among the ordered levels"):
        sum_selected_rows(frame, "g > 'medium'")
    numbers = pd.DataFrame({"g": pd.Categorical([3, 1, 2], [3, 1, 2], True), "y": [1, 2, 4]})
    assert sum_selected_rows(numbers, "g >= 1") == 6
    assert sum_selected_rows(frame, "g in ['mid', 'high']") == 6
