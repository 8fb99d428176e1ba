"""Conversion of a worksheet to CSV text, so that it gets the same checks as other tables."""

import csv
import datetime
import io
import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO

lazy import python_calamine as calamine

from gramfit.config.dataset import Read
from gramfit.data import tuning
from gramfit.errors import DataError, format_names, suggest_name
from gramfit.reading.sheet_markup import (
    CellRange,
    check_formula_results,
    read_ods_merged_ranges,
)


def write_worksheet(path: Path, read_options: Read, output: IO[bytes]) -> bool:
    """Write the workbook's table to `output` as UTF-8 CSV, with a line for each row.

    Returns whether a cell is typed as a fraction, whose decimal mark is then gramfit's choice.
    """
    try:
        # Given a path, calamine would take the format from its extension.
        with path.open("rb") as file, calamine.load_workbook(file) as workbook:
            sheet = _choose_sheet(workbook, read_options.sheet)
    except calamine.PasswordError:
        raise DataError("the workbook is encrypted. Save it without a password.") from None
    except calamine.CalamineError as error:
        raise DataError(
            f"it cannot be read as a workbook: {error}. It is damaged, or in another format."
        ) from None
    check_formula_results(path, sheet.name)
    try:
        merged_ranges = sheet.merged_cell_ranges
    except calamine.MergedCellsNotSupported:
        merged_ranges = read_ods_merged_ranges(path, sheet.name)

    sample_row_count = tuning.SHEET_WIDTH_SAMPLE_ROWS + (read_options.header_row or 0)
    sample_rows = itertools.islice(_iterate_rows(sheet), sample_row_count)
    column_count = max(map(_find_last_nonempty_column, sample_rows), default=0)
    text = io.TextIOWrapper(output, "utf-8", newline="")
    writer = csv.writer(text)
    has_fractions, empty_row_count = False, 0
    for row in _fill_merged_cells(_iterate_rows(sheet), merged_ranges, column_count):
        if all(cell is None for cell in row[:column_count]):
            empty_row_count += 1
            continue
        text.write("\n" * empty_row_count)
        empty_row_count = 0
        has_fractions = has_fractions or any(map(_is_fraction, row))
        writer.writerow(
            [_format_cell(cell, read_options.decimal or ".") for cell in row[:column_count]]
        )
    text.detach()
    return has_fractions


def _iterate_rows(sheet: calamine.CalamineSheet) -> Iterator[Sequence[object]]:
    """Yield the rows from cell A1. calamine omits leading empty columns, but not rows."""
    if sheet.start is not None:
        padding = [None] * sheet.start[1]
        for row in sheet.iter_rows(preserve_errors=True, empty_as_none=True):
            yield [*padding, *row]


def _find_last_nonempty_column(row: Sequence[object]) -> int:
    column_numbers = (
        column_number
        for column_number, cell in enumerate(row, 1)
        if cell is not None and str(cell).strip()
    )
    return max(column_numbers, default=0)


def _fill_merged_cells(
    rows: Iterable[Sequence[object]], merged_ranges: list[CellRange], column_count: int
) -> Iterator[Sequence[object]]:
    """Yield `rows`, with the value of each of the `merged_ranges` in all its cells."""
    ranges_by_first_row = defaultdict(list)
    for (top, left), (bottom, right) in merged_ranges:
        ranges_by_first_row[top].append((range(left, min(right + 1, column_count)), bottom))
    spans: list[tuple[range, int, object]] = []  # the columns, last row and value of open ranges
    for row_index, row in enumerate(rows):
        spans = [span for span in spans if span[1] >= row_index]
        if not spans and row_index not in ranges_by_first_row:
            yield row
            continue
        cells = list(row)
        # A title or a note across the table is alone in its row, and is not a row of values.
        is_alone = not spans and sum(cell is not None for cell in cells) == 1
        for columns, bottom in ranges_by_first_row.pop(row_index, []):
            if columns and not (is_alone and len(columns) > 1):
                spans.append((columns, bottom, cells[columns[0]]))
        for columns, _, value in spans:
            cells[columns.start : columns.stop] = [value] * len(columns)
        yield cells


def _choose_sheet(workbook: calamine.CalamineWorkbook, name: str | None) -> calamine.CalamineSheet:
    """Load the sheet called `name`, or else the only visible one that holds a table."""

    def load_sheet(sheet_name: str) -> calamine.CalamineSheet:
        try:
            return workbook.get_sheet_by_name(sheet_name, load_merged_cells=True)
        except calamine.MergedCellsNotSupported:
            return workbook.get_sheet_by_name(sheet_name, load_merged_cells=False)

    is_visible = {
        metadata.name: metadata.visible == calamine.SheetVisibleEnum.Visible
        for metadata in workbook.sheets_metadata
        if metadata.typ == calamine.SheetTypeEnum.WorkSheet
    }
    if not is_visible:
        raise DataError("the workbook has no worksheet")
    if name is not None:
        if name not in is_visible:
            hint = suggest_name(name, is_visible)
            raise DataError(f"`read.sheet`: there is no sheet {name!r}. {hint}")
        return load_sheet(name)
    tables = list(filter(_has_table, map(load_sheet, filter(is_visible.get, is_visible))))
    if len(tables) > 1:
        titles = format_names(sheet.name for sheet in tables)
        raise DataError(f"several sheets hold a table ({titles}). Choose one with `read.sheet`.")
    return tables[0] if tables else load_sheet(next(iter(is_visible)))


def _has_table(sheet: calamine.CalamineSheet) -> bool:
    rows = itertools.islice(_iterate_rows(sheet), tuning.SHEET_TABLE_SAMPLE_ROWS)
    return sum(sum(cell is not None for cell in row) > 1 for row in rows) > 2


def _is_fraction(cell: object) -> bool:
    return isinstance(cell, float) and not cell.is_integer()


def _format_cell(cell: object, decimal: str) -> object:
    """Return `cell` as the CSV writer should get it, with `decimal` as a fraction's mark."""
    match cell:
        case float() if cell.is_integer() and abs(cell) < 2**63:
            return int(cell)
        case float():
            return repr(cell).replace(".", decimal)
        case str():  # a line must be a row of the sheet
            return cell.replace("\r\n", " ").replace("\r", " ").replace("\n", " ")
        case datetime.datetime() if cell.time() == datetime.time():
            return cell.date()
        case calamine.CellError():
            return cell.value
    return cell
