"""Format variants give the same fit as the clean file; ambiguous or corrupt files, an error."""

import bz2
import gzip
import io
import re
import unicodedata
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest

from gramfit.data import tuning
from gramfit.data.dates import parse_dates
from gramfit.errors import GramfitError
from harness import fit

FORMULA = "y ~ x + day + g + flag"


@pytest.fixture(params=["one chunk", "many chunks"], autouse=True)
def chunk_size(request, monkeypatch):
    if request.param == "many chunks":
        monkeypatch.setattr(tuning, "FIRST_CHUNK_BYTES", 1200)
        monkeypatch.setattr(tuning, "CHUNK_BYTES", 300)
        monkeypatch.setattr(tuning, "PARQUET_CHUNK_CELLS", 70)


def make_frame():
    rng, n = np.random.default_rng(1), 120
    return pd.DataFrame(
        {
            "x": rng.uniform(-40, 40, n).round(2),
            "g": [*rng.choice(["Bern", "Graz"], n - 9), *["Köln"] * 9],
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(n) * 3, "D"),
            "flag": rng.random(n) < 0.5,
            "y": [*rng.uniform(1, 900, n - 20).round(1), *rng.uniform(1e3, 9e6, 20).round(1)],
        }
    )


def format_csv(frame=None, **options):
    return (make_frame() if frame is None else frame).to_csv(**{"index": False} | options)


def format_columns(**columns):
    frame = make_frame()
    return frame.assign(**{name: frame[name].map(formatter) for name, formatter in columns.items()})


def write_zip(content):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("README.txt", "About the data")
        archive.writestr("data/table.csv", content)
    return buffer.getvalue()


def write_workbook(frame, *other_frames):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Notes on the survey"])
    for content in (frame, *other_frames):
        sheet = workbook.create_sheet()
        for row in [["A title"], [], list(content.columns), *content.to_numpy().tolist()]:
            sheet.append(row)
    workbook.save(buffer := io.BytesIO())
    return buffer.getvalue()


def write_parquet():
    frame = pl.read_csv(format_csv().encode(), try_parse_dates=True)
    frame.with_columns(pl.col("g").cast(pl.Categorical)).write_parquet(buffer := io.BytesIO())
    return buffer.getvalue()


def format_german_number(value):
    return f"{value:,.2f}".translate(str.maketrans(",.", ".,"))


FORMAT_VARIANTS = {
    **{f"separator {mark!r}": lambda mark=mark: format_csv(sep=mark) for mark in ";\t|"},
    **{
        name: lambda name=name: format_csv().encode(name)
        for name in ("utf-8-sig", "utf-16", "cp1252")
    },
    **{f"ends {end!r}": lambda end=end: format_csv(lineterminator=end) for end in ("\r\n", "\r")},
    **{
        form: lambda form=form: format_csv(date_format=form)
        for form in (
            "%d/%m/%Y",
            "%m/%d/%y",
            "%d.%m.%Y",
            "%Y/%m/%d",
            "%d %b %Y",
            "%B %d, %Y",
            "%d-%b-%y",
            "%Y-%m-%dT00:00:00Z",
            "%Y-%m-%d 05:30:00+05:30",
            "%m/%d/%Y 12:00 AM",
        )
    },
    "decimal comma": lambda: format_csv(sep=";", decimal=","),
    "quoted decimal comma": lambda: format_csv(decimal=","),
    "german": lambda: format_csv(
        format_columns(x=format_german_number, y=format_german_number),
        sep=";",
        date_format="%d.%m.%Y",
    ).encode("cp1252"),
    "thousands": lambda: format_csv(format_columns(y="{:,}".format)),
    "thousands by spaces": lambda: format_csv(
        format_columns(y=lambda v: f"{v:,}".replace(",", "\u202f"))
    ),
    "accounts": lambda: format_csv(format_columns(x=lambda v: f"${v}" if v > 0 else f"(${-v})")),
    "minus signs": lambda: format_csv(format_columns(x=lambda v: str(v).replace("-", "−"))),
    "title": lambda: "Survey, wave 2\n\n" + format_csv(),
    "padded details": lambda: "Survey,,,,\nExported,2024-05-01,,,\n,,,,\n" + format_csv(),
    "comments": lambda: "# a,b,c,d,e\n" + format_csv(),
    "sep line": lambda: "sep=;\n" + format_csv(sep=";"),
    "empty rows": lambda: format_csv().replace("\n", "\n\n,,,,\n  \n"),
    "empty columns": lambda: format_csv(make_frame().assign(**{"": None, "spare": None})),
    "trailing separator": lambda: format_csv().replace("\n", ",\n").replace(",\n", "\n", 1),
    "separator after the header": lambda: format_csv().replace("\n", ",\n", 1),
    "no last line end": lambda: format_csv().rstrip(),
    "index": lambda: format_csv(index=True),
    "row names": lambda: format_csv(make_frame().set_axis(range(1, 121)), index=True).removeprefix(
        ","
    ),
    "spaces": lambda: format_csv().replace(",", " , "),
    "spaces and quotes": lambda: format_csv(quoting=1).replace('","', '", "'),
    "upper-case header": lambda: format_csv(make_frame().rename(columns=str.upper)),
    "decomposed accents": lambda: format_csv().replace("ö", unicodedata.normalize("NFD", "ö"), 3),
    "quoted line breaks": lambda: format_csv(make_frame().assign(note='one,\n"two"\r\n\nthree')),
    "stray quotes": lambda: format_csv(make_frame().assign(note="5ft")).replace("5ft", "5'11\"", 7),
    "upper-case booleans": lambda: format_csv().replace("True", "TRUE"),
    "invalid cells in unused columns": lambda: format_csv(
        make_frame().assign(a=["NA", "EU", "eu"] * 40, b=[1, 2, "?"] * 40)
    ),
    "unused duplicates": lambda: format_csv(make_frame().assign(a=1, b=2)).replace(
        ",a,b", ",a,a", 1
    ),
    "gzip": lambda: gzip.compress(format_csv().encode()),
    "bzip2": lambda: bz2.compress(format_csv().encode()),
    "bzip2, level 5": lambda: bz2.compress(format_csv().encode(), 5),
    "zip": lambda: write_zip(format_csv()),
    "xlsx": lambda: write_workbook(make_frame()),
    "parquet": write_parquet,
}


def get_result_tables(results):
    return [results.get_csv_bytes(name) for name in ("coefficients", "metrics")]


@pytest.mark.parametrize("form", FORMAT_VARIANTS)
@pytest.mark.slow
def test_format_variants_match_clean_file(form):
    expected = get_result_tables(fit(format_csv(), FORMULA))
    assert get_result_tables(fit(FORMAT_VARIANTS[form](), FORMULA)) == expected


def test_clean_file_matches_least_squares():
    frame = make_frame()
    days = (frame.day - pd.Timestamp(0)).dt.days
    x = np.column_stack(
        [np.ones(120), frame.x, days, frame.g == "Graz", frame.g == "Köln", frame.flag]
    )
    expected = np.linalg.lstsq(x, frame.y)[0]
    assert list(fit(format_csv(), FORMULA).estimates.values()) == pytest.approx(expected)


@pytest.mark.slow
def test_multiple_files_are_matched_by_column_name():
    expected, frame = get_result_tables(fit(format_csv(), FORMULA)), make_frame()
    Path("part9.csv").write_text(
        format_csv(frame[:4], date_format="%d/%m/%Y"), "utf-8"
    )  # ambiguous alone
    Path("part10.csv").write_text(
        format_csv(
            frame[4:].iloc[:, ::-1].rename(columns=str.title),
            sep=";",
            decimal=",",
            date_format="%d/%m/%Y",
        ),
        "utf-8",
    )
    assert get_result_tables(fit(None, FORMULA, {"source": "part*.csv"})) == expected
    Path("part11.csv").write_text("x,g\n1,Bern\n")
    with pytest.raises(GramfitError, match=r"part11.csv.*'y'.*fill_absent"):
        fit(None, "y ~ x", {"source": "part*.csv"})
    assert (
        fit(None, "y ~ x", {"source": "part*.csv", "read": {"fill_absent": True}}).metric.n_dropped
        == 1
    )


def replace_cell(column, value, row=100):
    frame = make_frame().astype({column: object})
    frame.loc[row, column] = value
    return frame


def insert_line(line, index=101):
    lines = format_csv().splitlines()
    return "\n".join([*lines[:index], line, *lines[index:]])


def append_total(label):
    return format_csv() + f"{make_frame().x.sum():.2f},{label},,,{make_frame().y.sum():.1f}\n"


ERROR_CASES = {
    "word": (
        lambda: format_csv(replace_cell("x", "about 12")),
        "line 102.*'x'.*'about 12'.*read.missing",
        {"read": {"missing": ["about 12"]}},
    ),
    "word after blank lines": (
        lambda: format_csv(replace_cell("x", "?").assign(n="a\nb")).replace("\n", "\n\n", 1),
        "line 203",
        {"read": {"missing": "?"}},
    ),
    "spreadsheet error": (
        lambda: write_workbook(replace_cell("x", "#DIV/0!")),
        "line 104.*#DIV/0!",
        None,
    ),
    "units": (
        lambda: format_csv(format_columns(x="{} kg".format)),
        "line 2.*kg' is not a number",
        None,
    ),
    "mixed marks": (lambda: format_csv(replace_cell("x", "1,5")), "'1,5' is not a number", None),
    "infinity": (lambda: format_csv(replace_cell("x", "inf")), "line 102.*x is inf", None),
    "bad date": (
        lambda: format_csv(replace_cell("day", "2024-02-30")),
        "'2024-02-30' is not a date",
        None,
    ),
    "ambiguous date": (
        lambda: format_csv(make_frame().assign(day=[f"{n % 12 + 1}/3/2024" for n in range(120)])),
        "'1/3/2024'.*date_format",
        {"read": {"date_format": "%d/%m/%Y"}},
    ),
    "ambiguous decimal mark": (
        lambda: format_csv(
            make_frame().assign(x=[f"1.{n + 100}" for n in range(120)], y=range(120)), sep=";"
        ),
        "'1.100'.*read.decimal",
        {"read": {"decimal": ","}},
    ),
    "ambiguous decimal mark between tabs": (
        lambda: format_csv(
            make_frame().assign(x=[f"1,{n + 100}" for n in range(120)], y=range(120)), sep="\t"
        ),
        "'1,100'.*read.decimal",
        {"read": {"decimal": ","}},
    ),
    "short year first": (
        lambda: format_csv(date_format="%y-%m-%d"),
        "'24-01-01'.*year.*date_format",
        {"read": {"date_format": "%y-%m-%d"}},
    ),
    "text among a sheet's numbers": (
        lambda: write_workbook(make_frame().assign(x=["7,5", *(n + 1.125 for n in range(119))])),
        "'7,5' is not a number",
        {"read": {"decimal": ","}},
    ),
    "two stray quotes": (
        lambda: (
            format_csv(make_frame().assign(n=["a", "OPEN", "b", "SHUT", *"c" * 116]))
            .replace("OPEN", '"open')
            .replace("SHUT", '5" long')
        ),
        "line 3.*quote",
        None,
    ),
    "letter case": (
        lambda: format_csv(replace_cell("g", "BERN")),
        "line 102.*'BERN'.*fold_case",
        {"read": {"fold_case": ["g"]}},
    ),
    "letter case kept": (
        lambda: format_csv(replace_cell("g", "BERN")),
        "types",
        {"types": {"g": "category"}},
    ),
    "full stop": (
        lambda: format_csv(replace_cell("g", "Bern.")),
        "'Bern.'.*fold_case",
        {"read": {"fold_case": "g"}},
    ),
    "two encodings": (
        lambda: format_csv().encode().replace("ö".encode(), b"\xf6", 1),
        "read.encoding",
        None,
    ),
    "code or missing value": (
        lambda: format_csv(make_frame().assign(g=["EU", "NA", "AS"] * 40)),
        "line 3.*'NA'.*read.missing",
        {"read": {"missing": [""]}},
    ),
    "total": (lambda: append_total("Total"), "line 122.*total", None),
    "unlabelled total": (lambda: append_total(""), "line 122.*total", None),
    "long row": (lambda: insert_line("1,Bern,2024-01-01,True,3,4"), "line 102.*has 6", None),
    "short row": (lambda: insert_line("1,Bern,2024-01-01"), "line 102.*has 3", None),
    "open quote": (lambda: insert_line('1,"Bern,2024-01-01,True,3'), "line 102", None),
    "duplicate": (
        lambda: format_csv(make_frame().assign(a=1)).replace(",a", ",x", 1),
        "duplicate.*'x'",
        None,
    ),
    "no header": (lambda: format_csv(make_frame()[["x", "y"]], header=False), "header_row", None),
    "empty": (lambda: " \n", "empty", None),
    "header only": (lambda: format_csv(make_frame()[:0]), "no data rows", None),
    "html": (lambda: "<!DOCTYPE html>\n<html><body>Sign in, please</body></html>", "HTML", None),
    "truncated gzip": (lambda: gzip.compress(format_csv().encode())[:-40], "damaged", None),
    "two sheets": (
        lambda: write_workbook(make_frame(), make_frame()),
        "read.sheet",
        {"read": {"sheet": "Sheet2"}},
    ),
}


@pytest.mark.parametrize("kind", ERROR_CASES)
@pytest.mark.slow
def test_errors_name_cause_and_setting(kind):
    content, message, dataset_settings = ERROR_CASES[kind]
    with pytest.raises(GramfitError) as error_info:
        fit(content(), FORMULA)
    assert re.search(f"d.csv.*{message}", str(error_info.value))
    if dataset_settings:
        metric = fit(content(), FORMULA, dataset_settings).metric
        assert metric.n + metric.n_dropped == 120


def test_invalid_cell_in_unused_row_is_ignored():
    assert fit(append_total("Total"), "y ~ x", where="g != 'Total'").metric.n == 120
    assert (
        fit(format_csv(replace_cell("x", "?", 119)), "y ~ x", where="g != 'Köln'").metric.n == 111
    )
    assert fit(format_csv(replace_cell("x", "?")), "y ~ g", {"drop_missing": True}).metric.n == 120


def test_missing_values_are_counted_in_every_format():
    frame = make_frame().astype({"x": object})
    frame.loc[100:106, "x"] = ["", "NA", "n/a", "NaN", "NULL", "#N/A", " "]
    assert fit(format_csv(frame), FORMULA).metric.n_dropped == 7
    codes = format_csv(replace_cell("x", "-999.0"))
    assert fit(codes, FORMULA, {"read": {"missing": [-999]}}).metric.n_dropped == 1
    commas = format_csv(replace_cell("x", -99.9).astype({"x": float}), sep=";", decimal=",")
    pl.DataFrame(
        {"x": [1, 2, -99.9, 4], "y": [1, 3, 2, 5]}, {"x": pl.Float32, "y": pl.Int8}, strict=False
    ).write_parquet(float32_parquet := io.BytesIO())
    for content, code in (commas, "-99,9"), (commas, -99.9), (float32_parquet.getvalue(), -99.9):
        assert fit(content, "y ~ x", {"read": {"missing": [code]}}).metric.n_dropped == 1


def test_late_decimals_and_thousands_in_integer_column_are_parsed():
    x = [*map(str, range(110)), *["1.234", "2,5"] * 5]
    content = format_csv(make_frame().assign(x=x, y=range(120)), sep=";")
    assert list(fit(content, "y ~ x", export="design").design.x[-3:]) == [2.5, 1234, 2.5]


def test_long_identifiers_are_not_merged_by_rounding():
    content = format_csv(make_frame().assign(k=[10**18 + n % 3 for n in range(120)]))
    with pytest.raises(GramfitError, match="types"):
        fit(content, "y ~ x", by="k")
    assert len(fit(content, "y ~ x", {"types": {"k": "category"}}, by="k").metrics) == 3


def test_numbers_typed_as_categories_keep_order_and_value():
    content = format_csv(make_frame().assign(k=[2, 10, 9] * 40))
    results = fit(content, "y ~ k", {"types": {"k": "category"}}, where="k > 1")
    assert list(results.estimates) == ["Intercept", "k[T.9]", "k[T.10]"]


def test_configured_encoding_and_header_row_are_used():
    content = ("a,b,c,d,e\n" + format_csv().replace("Köln", "Омск")).encode("cp1251")
    results = fit(content, FORMULA, {"read": {"encoding": "cp1251", "header_row": 2}})
    assert "g[T.Омск]" in results.estimates


def test_local_checksum_is_verified():
    with pytest.raises(GramfitError, match=r"has the checksum [0-9a-f]{64}"):
        fit(format_csv(), FORMULA, {"sha256": "a" * 64})


def test_iso_times_parse_equally_among_other_formats():
    iso = ["2024-02-29", "1999-12-31 23:59", "2031-01-02T03:04:05.25Z", "2024-13-01", "NA", ""]
    iso_days = parse_dates(pl.Series(iso), True)
    assert iso_days.equals(parse_dates(pl.Series([*iso, "3 March 2020"]), True)[:-1])
    assert iso_days[0] == 19782 and iso_days.count() == 3


@pytest.mark.parametrize("chunk_size", ["one chunk"], indirect=True)
def test_high_cardinality_labels_are_preserved(chunk_size):
    tags = [f"tag {row}" for row in range(12_000)]
    tags[7], tags[9] = None, tags[8]
    frame = pd.DataFrame({"y": np.arange(12_000), "tag": tags})
    actual = fit(frame, "y ~ 1", {"id": "tag"}, where="tag == 'tag 8'", export="fitted")
    assert actual.estimates == {"Intercept": 8.5} and list(actual.fitted.tag) == ["tag 8"] * 2
    assert fit(frame, "y ~ 1", where="isna(tag)").estimates == {"Intercept": 7}


def test_digit_categories_keep_source_labels():
    frame = pl.DataFrame({"k": ["1", "2", "10", "2.0"], "y": [1, 2, 3, 4]})
    frame.cast({"k": pl.Categorical}).write_parquet(buffer := io.BytesIO())
    expected = pytest.approx({"Intercept": 1, "k[T.2]": 2, "k[T.10]": 2})
    expected_verbatim = {"Intercept": 1, "k[T.2]": 1, "k[T.2.0]": 3, "k[T.10]": 2}
    assert fit(buffer.getvalue(), "y ~ k").estimates == pytest.approx(expected_verbatim)
    assert fit(frame.write_csv(), "y ~ k", {"types": {"k": "category"}}).estimates == expected


def test_digit_only_dates_require_configured_type():
    content, read = format_csv(date_format="%Y%m%d"), {"read": {"date_format": "%Y%m%d"}}
    with pytest.raises(GramfitError, match="types"):
        fit(content, FORMULA, read)
    expected = get_result_tables(fit(format_csv(), FORMULA))
    assert get_result_tables(fit(content, FORMULA, read | {"types": {"day": "date"}})) == expected
