"""Aligned columns, missing headers, and the lines around a table."""

import io

import numpy as np
import openpyxl
import pandas as pd
import pytest

from gramfit.config.dataset import Read
from gramfit.data import tuning
from gramfit.errors import GramfitError
from gramfit.reading.workbook import write_worksheet
from harness import fit

FORMULA = "y ~ x + g"
FRAME = pd.DataFrame(
    {"x": np.arange(40) * 1.25, "g": ["a", "b"] * 20, "y": np.arange(40) ** 2 % 17 + 0.5}
)
TEXT = FRAME.to_csv(index=False)
HEADER, BODY = TEXT.split("\n", 1)
ALIGNED = FRAME.to_string(index=False) + "\n"


@pytest.fixture(params=[None, 0, 7, 23], autouse=True)
def chunk_size(request, monkeypatch):
    if request.param is not None:
        monkeypatch.setattr(tuning, "FIRST_CHUNK_BYTES", 300)
        monkeypatch.setattr(tuning, "CHUNK_BYTES", 1 + request.param)


def make_workbook(text):
    workbook = openpyxl.Workbook()
    for line in text.splitlines():
        workbook.active.append(
            [float(cell) if cell[:1].isdigit() else cell or None for cell in line.split(",")]
        )
    return workbook


def serialize_workbook(workbook):
    workbook.save(buffer := io.BytesIO())
    return buffer.getvalue()


NAMES = {"names": ["x", "g", "y"]}
VALID_LAYOUTS = {
    "aligned": (ALIGNED, {}),
    "single spaces": (TEXT.replace(",", " "), {}),
    "aligned, with a title and notes": (
        f"A survey, of wave 2\n\n{ALIGNED}\nMade by our office in 2020\n",
        {},
    ),
    "aligned, with decimal commas": (ALIGNED.replace(".", ","), {}),
    "aligned, with row names": (FRAME.set_axis(range(1, 41)).to_string(), {}),
    "aligned, with quotes": (FRAME.assign(n="a, b c").to_csv(sep=" ", index=False), {}),
    "aligned, without a header": (ALIGNED.split("\n", 1)[1], NAMES),
    "spaces and tabs": (TEXT.replace(",", " \t\t"), {"separator": "space"}),
    "no header": (BODY, NAMES),
    "no header, and a last separator": (BODY.replace("\n", ",\n"), NAMES),
    "a title but no header": ("Survey\n" + BODY, NAMES | {"skip_rows": 1}),
    "another header": ("a,b,c\n" + BODY, NAMES | {"header_row": 1}),
    "a name twice": ("y,g,y\n" + BODY, {"names": {1: "x"}}),
    "notes": (TEXT + "\nSource: BLS, 2020\n\nAll rights reserved, as of 2021\n\n", {}),
    "padded notes": (TEXT + ',,\n"Made by us, in 2020",,\nSee,the annex,\n,,\n', {}),
    "notes in a sheet": (serialize_workbook(make_workbook(TEXT + "\nSource: field office\n")), {}),
    "an empty line before the last row": ("\n\n".join(TEXT.rsplit("\n", 2)), {}),
    "skipped rows": (f"{HEADER}\ncm,,kg\n{BODY}oops\n", {"skip_rows": [2, 43]}),
}


@pytest.mark.parametrize("form", VALID_LAYOUTS)
@pytest.mark.slow
def test_layout_variants_match_clean_file(form):
    content, read = VALID_LAYOUTS[form]
    actual, expected = fit(content, FORMULA, {"read": read}), fit(TEXT, FORMULA)
    assert actual.get_csv_bytes("coefficients") == expected.get_csv_bytes("coefficients")
    assert actual.metric.n_dropped == 0


SECOND_TABLE_MESSAGE, LAST_ROW_OPTIONS = (
    r"line 43: a second table.*`read.last_row: 41`",
    {"last_row": 41},
)
UNITS = f"{HEADER}\nLength,Group,Mass\ncm,,%\n{BODY}"
ERROR_CASES = {
    "second table": (TEXT + "\nBy year\nx,g,y\n1,a,3\n", SECOND_TABLE_MESSAGE, LAST_ROW_OPTIONS),
    "second table with the same header": (
        TEXT + "\nx,g,y\n1,a,3\n",
        SECOND_TABLE_MESSAGE,
        LAST_ROW_OPTIONS,
    ),
    "narrower second table": (
        TEXT + "\nyear,total\n2020,3\n",
        SECOND_TABLE_MESSAGE,
        LAST_ROW_OPTIONS,
    ),
    "second table in a sheet": (
        serialize_workbook(make_workbook(TEXT + "\nSums\nyear,sum\n2020,3\n")),
        SECOND_TABLE_MESSAGE,
        LAST_ROW_OPTIONS,
    ),
    "notes without a blank line": (
        TEXT + "Source: us\n",
        "line 42.*read.last_row",
        LAST_ROW_OPTIONS,
    ),
    "a short row after a blank line": (TEXT + "\n1.5,a\n", "line 43.*has 2", LAST_ROW_OPTIONS),
    "units": (UNITS, r"line 2.*`read.skip_rows: \[2, 3\]`", {"skip_rows": [2, 3]}),
    "units in a sheet": (
        serialize_workbook(make_workbook(UNITS)),
        "line 2.*skip_rows",
        {"skip_rows": [2, 3]},
    ),
    "no header": (BODY.replace("a", "1").replace("b", "2"), "read.names", None),
    "a name twice": ("y,g,y,x\n" + BODY.replace("\n", ",1\n"), r"read.names: \{3: ", None),
    "a note that may be a row": (ALIGNED + "\nMade in 2020\n", "line 43.*Made", LAST_ROW_OPTIONS),
    "an empty aligned cell": (ALIGNED + "1.5   2.5\n", "line 42.*has 2", LAST_ROW_OPTIONS),
}


@pytest.mark.parametrize("form", ERROR_CASES)
@pytest.mark.slow
def test_errors_name_required_setting(form):
    content, message, read = ERROR_CASES[form]
    with pytest.raises(GramfitError, match=message):
        fit(content, FORMULA)
    if read:
        assert fit(content, FORMULA, {"read": read}).estimates == fit(TEXT, FORMULA).estimates


@pytest.mark.parametrize(
    ("read", "message"),
    [
        ({"names": ["x", "y"]}, "2 names, but there are 3 columns"),
        ({"names": {4: "x"}}, "column 4, but there are only 3"),
        ({"names": {"a": "x"}}, "by its column's number"),
        ({"names": ["x", False, "y"]}, "quotes"),
        ({"header_row": 3, "last_row": 2}, "leaves out"),
    ],
)
def test_inconsistent_read_options_are_rejected(read, message):
    with pytest.raises(GramfitError, match=message):
        fit(TEXT, FORMULA, {"read": read})


def test_spaces_within_cells_do_not_split_them():
    assert fit("y\n" + "1 200\n1 400\n" * 5, "y ~ 1").estimates == {"Intercept": 1300}
    assert fit("the day,y\n" + "2020-01-01 10:00,5\n" * 5, "y ~ 1").estimates == {"Intercept": 5}


def test_last_row_with_text_and_missing_values_is_data():
    content = "city,x,y\n" + "Bern,1,\n" * 20 + "Graz,2,4\n\nNew York City,,6\n"
    assert fit(content, "y ~ 1").estimates == {"Intercept": 5}


def test_second_table_with_same_year_header_is_rejected():
    table = "g,2019,2020\n" + "a,1,2\nb,3,5\n" * 9
    with pytest.raises(GramfitError, match=r"line 21: a second table.*last_row: 19"):
        fit(f"{table}\nWomen,,\n{table}", "`2020` ~ 1", {"read": {"header_row": 1}})


def test_recurring_word_in_first_row_is_not_unit():
    content = f"{HEADER}\nabsent,a,\n1,a,2\nabsent,b,3\n{BODY}"
    assert fit(content, "y ~ g").metric.n == 42


@pytest.mark.parametrize("chunk_size", [None], indirect=True)
def test_distant_formatted_empty_cells_are_omitted(chunk_size, tmp_path):
    workbook = make_workbook(TEXT)
    for cell in "XFD1", "A1048576":
        workbook.active[cell].font = openpyxl.styles.Font(bold=True)
    workbook.save(path := tmp_path / "far.xlsx")
    write_worksheet(path, Read(), spool := io.BytesIO())
    assert len(spool.getvalue()) < 2 * len(TEXT)
