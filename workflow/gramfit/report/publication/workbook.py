"""A publication table as xlsx, with full-precision numbers and text never read as formulas."""

import datetime
import re
from pathlib import Path

lazy import openpyxl
lazy from openpyxl.styles import Alignment, Border, Font, Side

from gramfit.report.publication.cells import Cell, PublicationTable, collapse_whitespace


def write_workbook(table: PublicationTable, path: Path) -> None:
    workbook = openpyxl.Workbook()
    workbook.properties.created = datetime.datetime(2000, 1, 1)
    sheet, caption = workbook.active, [[Cell(table.caption)]] if table.caption else []
    border_rows = (len(table.header), len(table.header) + len(table.body), len(table.rows))
    right, bold, border = (
        Alignment(horizontal="right"),
        Font(bold=True),
        Border(bottom=Side("thin")),
    )
    for row_number, row in enumerate(
        [*caption, *table.rows, *([Cell(note)] for note in table.notes)], 1
    ):
        for column_number, cell in enumerate(row, 1):
            if cell.value is not None:
                sheet_cell = sheet.cell(row_number, column_number, cell.value)
                sheet_cell.number_format = _build_number_format(cell)
            else:
                sheet_cell = sheet.cell(
                    row_number, column_number, collapse_whitespace(cell.text) or None
                )
                sheet_cell.data_type = "s"  # otherwise a leading = would make it a formula
            if column_number > 1 and cell.text:
                sheet_cell.alignment = right
            if row_number <= len(caption) + 1:
                sheet_cell.font = bold
            if row_number - len(caption) in border_rows:
                sheet_cell.border = border
    for column_number, column in enumerate(zip(*table.rows), 1):
        width = max(len(cell.text + cell.stars) for cell in column) + 3
        sheet.column_dimensions[openpyxl.utils.get_column_letter(column_number)].width = min(
            width, 60
        )
    workbook.save(path)


def _build_number_format(cell: Cell) -> str:
    """Return an Excel format that shows the digits, brackets and stars of `cell.text`."""
    decimals = re.search(r"\.(\d+)", cell.text)
    digits = f"0.{'0' * len(decimals[1])}" if decimals else "#,##0"
    if "e" in cell.text:
        digits = "0.00E+00"
    if "<" in cell.text:
        return f'"{cell.text}"'
    if cell.text.startswith("("):
        return f'"("{digits}")";"(-"{digits}")"'
    return digits + (f'"{cell.stars}"' if cell.stars else "")
