"""A publication table as a Word document, on A4 pages."""

import datetime
import itertools
from pathlib import Path
from typing import Any

lazy import docx
lazy from docx.enum.text import WD_ALIGN_PARAGRAPH
lazy from docx.oxml import parse_xml
lazy from docx.oxml.ns import nsdecls
lazy from docx.shared import Pt

from gramfit.report.publication.cells import (
    Cell,
    PublicationTable,
    collapse_whitespace,
    replace_minus_signs,
)
from gramfit.report.publication.layout import MIN_COLUMN_GAP, FontSize, TablePart, fit_to_page

_PAGE_SIZE, _MARGIN = (595.3, 841.9), 70.9  # in points
_UNLIMITED_LINES = 10**9  # Word paginates by itself
_EM = 1.2  # times the font size; allows for a wider fallback font where Times is absent
_FONT_SIZES = [
    FontSize(
        str(points),
        (_PAGE_SIZE[0] - 2 * _MARGIN) / (_EM * points) - MIN_COLUMN_GAP,
        _UNLIMITED_LINES,
    )
    for points in (11, 10, 9, 8, 7)
]


def write_document(table: PublicationTable, path: Path) -> None:
    document = docx.Document()
    properties, (page,) = document.core_properties, document.sections
    properties.author = properties.comments = ""
    properties.created = properties.modified = datetime.datetime(2000, 1, 1)
    page.page_width, page.page_height = map(Pt, _PAGE_SIZE)
    page.left_margin = page.right_margin = page.top_margin = page.bottom_margin = Pt(_MARGIN)
    parts = fit_to_page(table, _FONT_SIZES)
    text_style, caption_style = document.styles["Normal"], document.styles["Caption"]
    text_style.font.name, text_style.font.size = "Times New Roman", Pt(int(parts[0].size.name))
    text_style.paragraph_format.space_before = text_style.paragraph_format.space_after = Pt(1)
    text_style.paragraph_format.line_spacing = 1
    caption_style.font.size, caption_style.font.color.rgb = Pt(11), None
    caption_style.paragraph_format.space_after, caption_style.paragraph_format.keep_with_next = (
        Pt(6),
        True,
    )
    if table.caption:
        document.add_paragraph(collapse_whitespace(table.caption), caption_style)
    for part in parts:
        _add_table(document, part)
        trailing_paragraph = document.add_paragraph()  # also prevents adjacent tables from merging
    trailing_paragraph.paragraph_format.space_before = Pt(4)
    trailing_paragraph.add_run(replace_minus_signs(" ".join(table.notes))).font.size = Pt(8)
    document.save(str(path))


def _add_table(document: Any, part: TablePart) -> None:
    cells, points = part.table, int(part.size.name)
    table = document.add_table(0, len(part.widths))
    table.autofit = False
    for column, width in zip(table.columns, part.widths):
        column.width = Pt((width + part.gap) * _EM * points)
    margin = 'w:w="10" w:type="dxa"'  # half a point, as the widths include the gaps
    _insert_element(table._tbl.tblPr, -1, "tblCellMar", f"<w:left {margin}/><w:right {margin}/>")
    section_ends = set(itertools.accumulate(map(len, (cells.header, cells.body, cells.footer))))
    for row_index, row in enumerate(cells.rows):
        word_row, is_heading = table.add_row(), row_index < len(cells.header)
        if is_heading:
            _insert_element(
                word_row._tr.get_or_add_trPr(), 0, "tblHeader"
            )  # repeats it on each page
        word_cells, column_index = word_row.cells, 0
        for cell, span in (
            cells.get_header_spans(row_index) if is_heading else ((cell, 1) for cell in row)
        ):
            word_cell = (
                word_cells[column_index].merge(word_cells[column_index + span - 1])
                if span > 1
                else word_cells[column_index]
            )
            _write_cell(word_cell.paragraphs[0], cell, is_label=not column_index)
            sides = ["top"] * (not row_index) + ["bottom"] * (
                row_index + 1 in section_ends or (span > 1 and cell != Cell())
            )
            if sides:
                borders = "".join(f'<w:{side} w:val="single" w:sz="6"/>' for side in sides)
                _insert_element(word_cell._tc.tcPr, len(word_cell._tc.tcPr), "tcBorders", borders)
            column_index += span


def _write_cell(paragraph: Any, cell: Cell, is_label: bool) -> None:
    if cell.text:
        paragraph.add_run(replace_minus_signs(cell.text))
        if not is_label:
            paragraph.alignment = WD_ALIGN_PARAGRAPH.CENTER
    if cell.stars:
        paragraph.add_run(cell.stars).font.superscript = True


def _insert_element(parent: Any, index: int, tag: str, content: str = "") -> None:
    """Insert XML that python-docx has no property for. Word requires the schema's element order."""
    parent.insert(index, parse_xml(f"<w:{tag} {nsdecls('w')}>{content}</w:{tag}>"))
