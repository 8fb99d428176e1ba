"""A worksheet is read as a spreadsheet program displays it."""

import datetime
import io
import zipfile
from pathlib import Path

import openpyxl
import pytest

from gramfit.errors import GramfitError
from harness import fit


def write_workbook(rows, *merged_ranges):
    workbook = openpyxl.Workbook()
    for row in rows:
        workbook.active.append(row)
    for cells in merged_ranges:
        workbook.active.merge_cells(cells)
    workbook.save(buffer := io.BytesIO())
    return buffer.getvalue()


def test_merged_value_fills_all_cells():
    header_rows = [["A title"], ["g", "Measured"], [None, "x", "y"]]
    rows = [*header_rows, ["a", 1, 2], [None, 4], ["b", 2, 7], [None, 3, 9]]
    content = write_workbook(rows, "A1:C1", "A2:A3", "B2:C2", "A4:A5", "B5:C5", "A6:A7")
    assert fit(content, "y ~ g").estimates == pytest.approx({"Intercept": 3, "g[T.b]": 5})


def test_formula_without_stored_result_is_rejected():
    content = write_workbook([["x", "y"], [1, 2], [2, 5], [3, 4], [4, "=A5*2"]])
    with pytest.raises(GramfitError, match="cell B5 has a formula with no stored result"):
        fit(content, "y ~ x")


ROWS = [["x", "y"], [0, 1], [1, 3], [2, 5], [3, 777]]


def replace_markup(content, *replacements):
    """Apply each (old, new) pair of `replacements` to every member of the archive `content`."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as source, zipfile.ZipFile(buffer, "w") as target:
        members = {name: source.read(name).decode() for name in source.namelist()}
        for old, new in replacements:
            assert any(old in markup for markup in members.values()), old
            members = {name: markup.replace(old, new) for name, markup in members.items()}
        for name, markup in members.items():
            target.writestr(name, markup)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("cell", "full_calc_on_load", "expected_row_count"),
    [
        ('<c r="B5"><f>1+1</f><v>2</v></c>', 1, 4),
        ('<c r="B5"><f>1-1</f><v>0</v></c>', 0, 4),
        ('<c r="B5"><f>1+1</f><v>0</v></c>', 1, None),
        ('<c r="B5"><f t="shared" si="0"/><v>0</v></c>', 1, None),
        ('<c r="B5" t="str"><f>""</f><v></v></c>', 1, 3),
        ('<c r="B5"><f t="shared" si="0"/></c>', 0, None),
        ('<x:c r="B5" xmlns:x="urn:x"><x:f>1+1</x:f><x:v/></x:c>', 0, None),
    ],
)
def test_formula_results_from_other_writers_are_checked(
    cell, full_calc_on_load, expected_row_count
):
    content = replace_markup(
        write_workbook(ROWS),
        ('<c r="B5" t="n"><v>777</v></c>', cell),
        ('fullCalcOnLoad="1"', f'fullCalcOnLoad="{full_calc_on_load}"'),
    )
    if expected_row_count:
        assert fit(content, "y ~ x").metric.n == expected_row_count
    else:
        with pytest.raises(GramfitError, match="cell B5 has a formula"):
            fit(content, "y ~ x")


def test_strict_open_xml_is_read():
    transitional, strict = "http://schemas.openxmlformats.org", "http://purl.oclc.org/ooxml"
    content = replace_markup(
        write_workbook(ROWS[:-1]),
        (f"{transitional}/spreadsheetml/2006", f"{strict}/spreadsheetml"),
        (f"{transitional}/officeDocument/2006", f"{strict}/officeDocument"),
    )
    assert fit(content, "y ~ x").estimates == pytest.approx({"Intercept": 1, "x": 2})


@pytest.mark.parametrize("format_id", [27, 31, 55, 57, 58])
def test_east_asian_date_formats_are_dates(format_id):
    rows = [["day", "y"], *([datetime.date(2020, 1, day), day] for day in (1, 2, 3))]
    content = replace_markup(
        write_workbook(rows), ('<xf numFmtId="164"', f'<xf numFmtId="{format_id}"')
    )
    actual = fit(content, "y ~ 1", where='day >= "2020-01-02"').estimates
    assert actual == pytest.approx({"Intercept": 2.5})


def test_escaped_line_break_becomes_space():
    rows = [["g", "y"], ["a", 1], ["b c", 2], ["b_x000D_\nc", 4], ["a_x000D_", 1]]
    assert fit(write_workbook(rows), "y ~ g").estimates == pytest.approx(
        {"Intercept": 1, "g[T.b c]": 2}
    )


def test_spreadsheet_error_is_not_missing_value():
    rows = [[], *([None, *row] for row in ROWS), [None, 4, "#DIV/0!"]]
    with pytest.raises(GramfitError, match=r"line 7 \(row 5\), column 'y': '#DIV/0!'"):
        fit(write_workbook(rows), "y ~ x")


@pytest.mark.parametrize(
    "replacement",
    [
        ("</sheetData>", "<row"),
        ("<v>777", "<v>7</x>"),
        ("sheet1.xml", "absent.xml"),
        ('r="B5"', 'r="?"'),
    ],
)
def test_corrupt_sheet_is_rejected(replacement):
    with pytest.raises(GramfitError, match="damaged"):
        fit(replace_markup(write_workbook(ROWS), replacement), "y ~ x")


def write_ods(rows):
    namespace = "urn:oasis:names:tc:opendocument:xmlns"
    table = "".join(f"<table:table-row>{row}</table:table-row>" for row in rows)
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f'<office:document-content xmlns:office="{namespace}:office:1.0" '
            f'xmlns:table="{namespace}:table:1.0"><office:body><office:spreadsheet>'
            f'<table:table table:name="data">{table}</table:table>'
            "</office:spreadsheet></office:body></office:document-content>",
        )
    return buffer.getvalue()


def test_xls_and_ods_read_merged_cells_and_dates():
    cell = (
        '<table:table-cell office:value-type="{}" office:{}="{}" table:number-rows-spanned="{}"/>'
    )
    rows = ["".join(cell.format("string", "string-value", name, 1) for name in ("g", "day", "y"))]
    for day, (label, y) in enumerate([("a", 2), ("", 4), ("b", 7), ("", 9.5)], 1):
        rows.append(
            (
                cell.format("string", "string-value", label, 2)
                if label
                else "<table:covered-table-cell/>"
            )
            + cell.format("date", "date-value", f"2020-01-0{day}", 1)
            + cell.format("float", "value", y, 1)
        )
    xls = (
        Path(__file__).parent / "written_by_others" / "merged.xls"
    ).read_bytes()  # the same table
    for content in xls, write_ods(rows):
        actual = fit(content, "y ~ g", where='day >= "2020-01-02"').estimates
        assert actual == pytest.approx({"Intercept": 4, "g[T.b]": 4.25})
    with pytest.raises(GramfitError, match="damaged"):
        fit(xls[:2000], "y ~ g")


def test_three_decimal_numbers_keep_their_format():
    content = write_workbook([["k", "y"], [1.125, 1], [2.125, 3], [2.125, 5]])
    assert fit(content, "y ~ k").estimates["k"] == pytest.approx(3)
    actual = fit(content, "y ~ k", {"types": {"k": "category"}, "id": "k"}, export="fitted")
    assert "k[T.2.125]" in actual.estimates and b"1.1250" not in actual.get_csv_bytes("fitted")


def test_text_numbers_use_their_own_decimal_mark():
    content = write_workbook([["x", "y"], [1, "1,5"], [2, "2,5"], [4, "4,5"]])
    assert fit(content, "y ~ x").estimates == pytest.approx({"Intercept": 0.5, "x": 1})
