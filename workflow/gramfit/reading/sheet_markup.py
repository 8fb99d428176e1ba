"""What a workbook's XML holds that calamine does not report.

Searching the bytes takes a small fraction of the time of parsing them again.
"""

import posixpath
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO
from xml.etree import ElementTree

from gramfit.data import tuning
from gramfit.errors import DataError

type CellRange = tuple[tuple[int, int], tuple[int, int]]  # first and last (row, column), from 0

# The end of a formula, then no value, an empty one or 0, then the end of the cell.
_MISSING_RESULT_PATTERN = re.compile(
    rb"f(?:>|(?:\s[^<>]*)?/>)\s*"
    rb"(?:<(?:\w+:)?v\s*(?:(?P<empty>/>|></(?:\w+:)?v>)|(?P<zero>>0</(?:\w+:)?v>))\s*)?"
    rb"</(?:\w+:)?c>"
)
_CELL = re.compile(rb"<(?:\w+:)?c(?:\s[^<>]*)?>")
_ODS_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"


def check_formula_results(path: Path, sheet_name: str) -> None:
    """Refuse a formula that was never computed, if `path` is an xlsx file.

    Libraries that write formulas store no result, or store 0 and set `fullCalcOnLoad`.
    """
    if not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as archive:
        if "xl/workbook.xml" not in archive.namelist():
            return
        workbook = ElementTree.fromstring(archive.read("xl/workbook.xml"))
        is_zero_placeholder = any(
            settings.get("fullCalcOnLoad") in ("1", "true")
            for settings in workbook.iterfind("{*}calcPr")
        )
        with archive.open(_find_sheet_member(archive, workbook, sheet_name)) as markup:
            for rows in _iterate_complete_rows(markup):
                _check_rows(rows, is_zero_placeholder)


def _find_sheet_member(
    archive: zipfile.ZipFile, workbook: ElementTree.Element, sheet_name: str
) -> str:
    """Return the name of the member of `archive` that holds the sheet `sheet_name`."""
    relationships = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    targets = {element.get("Id"): element.get("Target", "") for element in relationships}
    members = {f"/{name}".lower(): name for name in archive.namelist()}
    for sheet in workbook.iterfind("{*}sheets/{*}sheet"):
        for key, value in sheet.items():
            if sheet.get("name") == sheet_name and key.endswith("}id"):
                member_path = posixpath.normpath(posixpath.join("/xl", targets.get(value, "")))
                if member := members.get(member_path.lower()):
                    return member
    raise DataError(f"the workbook is damaged: sheet {sheet_name!r} is missing from its archive")


def _iterate_complete_rows(markup: IO[bytes]) -> Iterator[bytes]:
    remainder = b""
    while next_bytes := markup.read(tuning.SHEET_MARKUP_BYTES):
        rows, end, remainder = (remainder + next_bytes).rpartition(b"row>")
        yield rows + end
    yield remainder


def _check_rows(rows: bytes, is_zero_placeholder: bool) -> None:
    for match in _MISSING_RESULT_PATTERN.finditer(rows):
        if match["zero"] and not is_zero_placeholder:
            continue
        row_start = max(rows.rfind(b"row>", 0, match.start()), 0)
        cell = b"".join(_CELL.findall(rows, row_start, match.start())[-1:]).decode()
        if match["empty"] and re.search(r"""\st=["']str""", cell):  # its result is ""
            continue
        address = re.search(r"""\sr=["'](\w+)""", cell)
        state = "that was never computed" if match["zero"] else "with no stored result"
        raise DataError(
            f"{f'cell {address[1]}' if address else 'a cell'} has a formula {state}. "
            "Open the workbook in a spreadsheet program, recalculate it, and save it again."
        )


def read_ods_merged_ranges(path: Path, sheet_name: str) -> list[CellRange]:
    """Return the merged ranges of the sheet `sheet_name` in the OpenDocument file at `path`."""

    def get_count(element: ElementTree.Element, attribute: str) -> int:
        return int(element.get(f"{_ODS_TABLE}number-{attribute}", 1))

    ranges: list[CellRange] = []
    row_index, current_sheet_name = 0, None
    with zipfile.ZipFile(path) as archive, archive.open("content.xml") as markup:
        for event, element in ElementTree.iterparse(markup, ("start", "end")):
            if (event, element.tag) == ("start", f"{_ODS_TABLE}table"):
                row_index, current_sheet_name = 0, element.get(f"{_ODS_TABLE}name")
            elif (event, element.tag) == ("end", f"{_ODS_TABLE}table-row"):
                column_index = 0
                cells = list(element) if current_sheet_name == sheet_name else []
                for cell in cells:
                    first = row_index, column_index
                    last = (
                        row_index + get_count(cell, "rows-spanned") - 1,
                        column_index + get_count(cell, "columns-spanned") - 1,
                    )
                    if last != first:
                        ranges.append((first, last))
                    column_index += get_count(cell, "columns-repeated")
                row_index += get_count(element, "rows-repeated")
                element.clear()
    return ranges
