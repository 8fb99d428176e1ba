"""Rows and cells that could be fitted with a wrong value are parsed correctly or rejected."""

from datetime import UTC, datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest

import gramfit
from gramfit.data.date_formats import parse_dates_with_format
from gramfit.errors import GramfitError
from harness import fit, prepare_dataset


def make_series(metadata_rows, key_format="2018-{:02}-01"):
    """Return a file in which y = 2x + 1, with `metadata_rows` under the header."""
    rows = [f"{key_format.format(n % 12 + 1)},{n}.25,{2 * n + 1}.5" for n in range(36)]
    return "\n".join(["date,x,y", *metadata_rows, *rows, ""])


@pytest.mark.parametrize("key_format", ["2018-{:02}-01", "{}/1/2018", "2018{:02}", "{} Jan 2018"])
@pytest.mark.parametrize(
    "metadata_rows",
    [
        ["Transform:,5,5"],
        ["factors,1,0", "transform,5,2"],
        ["Unit,Percent,Index", "Collection Month,1,1", "Series ID,A2325,84423"],
        [",kg,m", "Station,10637,10384"],
        [",10637,10384"],
        ["-,-,-"],
        [f"Attribute {letter},text,text" for letter in "abcdefghij"] + ["No. Obs,36,36"],
    ],
)
def test_metadata_row_error_lists_lines_to_skip(metadata_rows, key_format):
    content = make_series(metadata_rows, key_format)
    with pytest.raises(GramfitError) as error_info:
        fit(content, "y ~ x")
    lines = list(range(2, len(metadata_rows) + 2))
    assert f"`read.skip_rows: {lines}`" in str(error_info.value)
    assert "read.missing" not in str(error_info.value)
    actual = fit(content, "y ~ x", {"read": {"skip_rows": lines}})
    assert actual.metric.n == 36 and actual.estimates == pytest.approx({"Intercept": 1, "x": 2})


@pytest.mark.parametrize("key_format", ["2018-{:02}-01", "{}", "shop {}"])
def test_missing_words_do_not_turn_code_row_into_data(key_format):
    content = make_series(["Series ID,10637,10384"], key_format)
    with pytest.raises(GramfitError, match=r"read\.skip_rows: \[2\]"):
        fit(content, "y ~ x", {"read": {"missing": ["Series ID"]}})


@pytest.mark.parametrize(
    ("first_row", "key_format", "dataset"),
    [
        ("blank,0,1", "{}", {}),
        ("NA,0,1", "2018-{:02}-01", {}),
        (",0.5,2", "2018-{:02}-01", {}),
        ("baseline,0,1", "2018-{:02}-01", {"types": {"date": "category"}}),
    ],
)
def test_first_row_with_unusual_key_is_data(first_row, key_format, dataset):
    assert fit(make_series([first_row], key_format), "y ~ x", dataset).metric.n == 37


def make_returns(lowest_values, scale):
    values = np.random.default_rng(3).normal(0, scale, 200).round(2)
    return pd.DataFrame({"y": [*values, *lowest_values]}).assign(x=lambda rows: rows.index % 7)


@pytest.mark.parametrize(
    ("lowest_values", "scale", "codes"),
    [
        ([-99.99, -99.99], 8, [-99.99]),
        ([-99.99, -999, -99.99], 8, [-999, -99.99]),
        ([-9, -9, -9], 1, [-9]),
        ([-999, -999, -9], 2.8, [-999]),
    ],
)
def test_outlying_code_in_signed_column_is_rejected(lowest_values, scale, codes):
    rows = make_returns(lowest_values, scale)
    listed = ", ".join(map(str, codes))
    for data in rows, pl.DataFrame(rows.to_dict("list")):
        with pytest.raises(GramfitError, match=rf"row 201.*read\.missing: \{{y: \[{listed}\]\}}"):
            gramfit.fit("y ~ x", data)
    assert fit(rows, "y ~ x", {"read": {"missing": codes}}).metric.n == (~rows.y.isin(codes)).sum()
    assert fit(rows, "y ~ x", {"types": {"y": "number"}}).metric.n == len(rows)


@pytest.mark.parametrize(
    ("lowest_values", "scale"), [([-9, -9], 2.8), ([-99, -99], 25), ([-99], 1)]
)
def test_code_within_signed_column_range_is_value(lowest_values, scale):
    rows = make_returns(lowest_values, scale)
    assert rows.y.min() == lowest_values[0]
    assert fit(rows, "y ~ x").metric.n == len(rows)


@pytest.mark.parametrize(
    ("encoding", "first", "second"),
    [
        ("cp932", "男", "女"),
        ("gb18030", "北京", "上海"),
        ("cp949", "서울", "부산"),
        ("cp1251", "Омск", "Москва"),
    ],
)
def test_undetected_encoding_is_rejected(encoding, first, second):
    in_header = f"{first},{second}\n1,2\n2,4\n3,7\n".encode(encoding)
    in_labels = f"y,x,g\n1,1,{first}\n2,3,{second}\n4,4,{first}\n".encode(encoding)
    for content, formula in (in_header, f"{first} ~ {second}"), (in_labels, "y ~ g"):
        with pytest.raises(GramfitError, match=r"read\.encoding"):
            fit(content, formula)
        assert fit(content, formula, {"read": {"encoding": encoding}}).metric.n == 3
    assert fit(in_labels, "y ~ x").metric.n == 3


@pytest.mark.parametrize("label", ["Þórður", "ação", "jäääär", "€€€€", "±5 °C"])
def test_windows_1252_text_is_detected(label):
    content = f"y,g\n1,0a\n2,{label}\n4,0a\n".encode("cp1252")
    assert f"g[T.{label}]" in fit(content, "y ~ g").estimates


@pytest.mark.parametrize(
    ("label", "date_format", "expected"),
    [
        ("01/02/2020 10:00:00.25", "%d/%m/%Y %H:%M:%S.%f", "2020-02-01 10:00:00.25"),
        ("01/02/2020 10:00:00,250", "%d/%m/%Y %H:%M:%S,%f", "2020-02-01 10:00:00.25"),
        ("20200201100000250", "%Y%m%d%H%M%S%f", "2020-02-01 10:00:00.25"),
        ("01/02/2020 10:00 EST", "%d/%m/%Y %H:%M %Z", "2020-02-01 15:00"),
        ("Sat Feb 1 10:00:00 CET 2020", "%a %b %d %H:%M:%S %Z %Y", "2020-02-01 09:00"),
        ("01/02/2020 10:00 GMT+0100", "%d/%m/%Y %H:%M %Z%z", "2020-02-01 09:00"),
        ("01/02/2020 10:00Z", "%d/%m/%Y %H:%M%z", "2020-02-01 10:00"),
        ("01/02/2020 10", "%d/%m/%Y %H", "2020-02-01 10:00"),
        ("2020 05 6", "%G %V %u", "2020-02-01"),
        ("01/02/2020 10:00 IST", "%d/%m/%Y %H:%M %Z", None),
        ("31/02/2020", "%d/%m/%Y", None),
    ],
)
def test_date_format_follows_strptime(label, date_format, expected):
    (actual,) = parse_dates_with_format(pl.Series([label]), date_format, None)
    seconds = expected and datetime.fromisoformat(expected).replace(tzinfo=UTC).timestamp()
    assert actual == (seconds and pytest.approx(seconds / 86_400, abs=1e-9, rel=0))


def test_named_zones_compare_by_local_time():
    times = ["01:00:00 EST", "03:00:00 EDT", "04:00:00 EDT", "05:00:00 EDT"]
    content = "t,y\n" + "".join(f"Mar 10 {time} 2024,{n}\n" for n, time in enumerate(times))
    dataset = {"read": {"date_format": "%b %d %H:%M:%S %Z %Y"}}
    actual = fit(content, "y ~ t", dataset, where='t < "2024-03-10 04:30"')
    assert actual.metric.n == 3 and actual.estimates["t"] == pytest.approx(24)


@pytest.mark.parametrize("date_format", ["%d/%m/%Y %.f", "%d/%m/%Q", "%d/%d/%Y", "%d/%m"])
def test_invalid_date_format_error_names_setting(date_format):
    with pytest.raises(GramfitError, match=r"`read\.date_format` '%d"):
        parse_dates_with_format(pl.Series(["01/02/2020"]), date_format, None)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["850K", "2.92M", "1.1B", "850K"], [850e3, 2.92e6, 1.1e9, 850e3]),
        (["950", "-1.2k", "3 M", "2.5T"], [950, -1200, 3e6, 2.5e12]),
        (["£850k", "£2.9m", "(£1.1bn)", "£12"], [850e3, 2.9e6, -1.1e9, 12]),
        (["1,250.5K", "2M", "NA", "3B"], [1_250_500, 2e6, np.nan, 3e9]),
    ],
)
def test_mixed_magnitudes_are_numbers(cells, expected):
    np.testing.assert_equal(
        prepare_dataset(pd.DataFrame({"x": cells, "y": 1})).x.tolist(), expected
    )


@pytest.mark.parametrize(
    "cells",
    [
        ["950", "1.2K", "120", "3.5K"],
        ["125 B", "130 M", "120", "121", "122"],
        ["5k", "800m", "1.5"],
    ],
)
def test_ambiguous_suffix_requires_magnitudes_setting(cells):
    rows = pd.DataFrame({"x": cells, "y": range(len(cells))})
    with pytest.raises(GramfitError, match=r"read\.magnitudes: \[x\]") as error_info:
        fit(rows, "y ~ x")
    assert "read.flags" not in str(error_info.value)
    assert prepare_dataset(rows, read={"magnitudes": "x"}).x.max() in (3500, 125e9, 800e6)


@pytest.mark.parametrize("labels", [["4K", "8K"], ["1B", "2M"], ["0.1M", "0.5M"]])
def test_few_suffixed_labels_stay_categorical(labels):
    rows = pd.DataFrame({"x": labels * 3, "y": range(6)})
    assert list(fit(rows, "y ~ x").estimates) == ["Intercept", f"x[T.{labels[1]}]"]
