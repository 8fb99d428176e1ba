"""Page layout of a table: its font size, text wrapping, and splits across pages."""

import math
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from gramfit.report.publication.cells import Cell, PublicationTable, Row

# Widths are in ems, and no less than those of LaTeX's usual font, which is wider than Times.
_CHARACTER_WIDTHS = {
    **dict.fromkeys("il.,:;'![]|", 0.28),
    **dict.fromkeys(" fj-", 0.34),
    **dict.fromkeys("rst()I_²³", 0.41),
    **dict.fromkeys("0123456789aceogz*/", 0.5),
    **dict.fromkeys("bdhknpquvxy", 0.56),
    **dict.fromkeys("ABCDEFGHJKLNOPQRSTUVXYZw−<>=+", 0.79),
    **dict.fromkeys("m%", 0.84),
}
_STAR_WIDTH, _DEFAULT_CHARACTER_WIDTH = 0.53, 1.05
MIN_COLUMN_GAP, _DEFAULT_COLUMN_GAP = 0.5, 1.2  # between columns
_MIN_LABEL_WIDTH, _MIN_TEXT_WIDTH = 6.5, 4.5  # the minimum wrap widths of labels and other text
_READABLE_SIZE_COUNT = 4  # the number of sizes, from the largest, that are easy to read
_MAX_UNSPLIT_COLUMNS = 8  # up to this many columns, the smallest font is preferred to a split
BREAK_POINTS = re.compile(r"(?<=[_:/^(\[,])(?=\S)")  # where a name may be broken, besides at spaces


@dataclass(frozen=True)
class FontSize:
    name: str
    width: float  # of an A4 page's text, in ems
    lines_per_page: int  # the page's capacity


@dataclass(frozen=True)
class TablePart:
    """The part of a table that fits on one page."""

    table: PublicationTable
    size: FontSize
    widths: list[float]  # of its columns
    gap: float


def estimate_text_width(text: str) -> float:
    return sum(map(_get_character_width, text))


def _get_character_width(character: str) -> float:
    letter = unicodedata.normalize("NFD", character)[0]
    return _CHARACTER_WIDTHS.get(character) or _CHARACTER_WIDTHS.get(
        letter, _DEFAULT_CHARACTER_WIDTH
    )


def estimate_cell_width(cell: Cell) -> float:
    sign_width = cell.text.count("-") * 0.45 + 2.0 * ("e" in cell.text and cell.value is not None)
    return estimate_text_width(cell.text) + sign_width + _STAR_WIDTH * len(cell.stars)


def fit_to_page(table: PublicationTable, sizes: Sequence[FontSize]) -> list[TablePart]:
    """Split `table` into as few page-sized parts as possible. `sizes` are in descending order."""
    column_count = len(table.header[0]) - 1
    parts, fitting_sizes = [table], list(sizes[-1:])
    for part_count in range(1, column_count + 1):
        allowed_sizes = (
            sizes
            if part_count == 1 and column_count <= _MAX_UNSPLIT_COLUMNS
            else sizes[:_READABLE_SIZE_COUNT]
        )
        parts = [_slice_columns(table, part, part_count) for part in range(part_count)]
        min_width = max(
            sum(_compute_min_widths(part)) + MIN_COLUMN_GAP * (len(part.header[0]) - 1)
            for part in parts
        )
        if matching_sizes := [size for size in allowed_sizes if min_width <= size.width]:
            fitting_sizes = matching_sizes
            break
    # A smaller readable font is preferred to wrapped text or a second page.
    candidates = [
        size for size in fitting_sizes if size in sizes[:_READABLE_SIZE_COUNT]
    ] or fitting_sizes[:1]
    for size in candidates:
        laid_out = [_allocate_widths(part, size) for part in parts]
        if all(
            part.gap == _DEFAULT_COLUMN_GAP and len(list(_paginate(part))) == 1 for part in laid_out
        ):
            break
    return [page for part in laid_out for page in _paginate(part)]


def _slice_columns(table: PublicationTable, part_index: int, part_count: int) -> PublicationTable:
    column_count = len(table.header[0]) - 1
    start, stop = (
        1 + math.ceil(column_count * index / part_count) for index in (part_index, part_index + 1)
    )

    def slice_rows(rows: list[Row]) -> list[Row]:
        return [[row[0], *row[start:stop]] for row in rows]

    # Terms that only other parts have would be empty rows.
    body = [
        row
        for entry in _group_rows(table.body)
        if part_count == 1
        or _is_heading(entry[0])
        or any(cell.text for cell in entry[0][start:stop])
        for row in slice_rows(entry)
    ]
    return replace(
        table, header=slice_rows(table.header), body=body, footer=slice_rows(table.footer)
    )


def _is_heading(row: Row) -> bool:
    return not any(cell.text for cell in row[1:])


def _group_rows(body: list[Row]) -> list[list[Row]]:
    """Group `body`: an unlabeled row with the row above it, and a heading with the row below."""
    entries: list[list[Row]] = []
    for row in body:
        if not entries or (row[0].text and not _is_heading(entries[-1][-1])):
            entries.append([])
        entries[-1].append(row)
    return entries


def _compute_column_widths(
    table: PublicationTable, get_width: Callable[[Cell, int], float]
) -> list[float]:
    """Return each column's maximum cell width. A spanning heading is divided among its columns."""
    header_widths = [
        [
            get_width(cell, index) / span
            for index, (cell, span) in enumerate(table.get_header_spans(row))
            for _ in range(span)
        ]
        for row in range(len(table.header))
    ]
    body_widths = (
        [get_width(cell, index) for index, cell in enumerate(row)]
        for row in table.body + table.footer
    )
    return list(map(max, zip(*header_widths, *body_widths)))


def _compute_min_widths(table: PublicationTable) -> list[float]:
    def get_min_width(cell: Cell, column_index: int) -> float:
        if cell.value is not None:
            return estimate_cell_width(cell)
        longest_word_width = max(
            estimate_cell_width(Cell(word)) for word in BREAK_POINTS.sub(" ", cell.text).split(" ")
        )
        wrapped = (
            min(max(longest_word_width, _MIN_TEXT_WIDTH), _MIN_LABEL_WIDTH)
            if column_index
            else _MIN_LABEL_WIDTH
        )
        return min(estimate_cell_width(cell), wrapped)

    return _compute_column_widths(table, get_min_width)


def _allocate_widths(table: PublicationTable, size: FontSize) -> TablePart:
    """Give each column its minimum width, and any spare width to those whose text would wrap."""
    min_widths, natural_widths = (
        _compute_min_widths(table),
        _compute_column_widths(table, lambda cell, _: estimate_cell_width(cell)),
    )
    gap_count = max(len(min_widths) - 1, 1)
    if (spare_width := size.width - sum(natural_widths)) >= MIN_COLUMN_GAP * gap_count:
        return TablePart(
            table, size, natural_widths, min(spare_width / gap_count, _DEFAULT_COLUMN_GAP)
        )
    available_width, widths = (
        max(size.width - sum(min_widths) - MIN_COLUMN_GAP * gap_count, 0),
        min_widths.copy(),
    )
    # Serve the columns with the smallest deficit first, so that few need to wrap.
    order = sorted(
        range(len(min_widths)), key=lambda index: natural_widths[index] - min_widths[index]
    )
    for remaining_count, index in zip(range(len(order), 0, -1), order):
        widths[index] += (
            extra_width := min(
                natural_widths[index] - min_widths[index], available_width / remaining_count
            )
        )
        available_width -= extra_width
    return TablePart(table, size, widths, MIN_COLUMN_GAP)


def _paginate(part: TablePart) -> Iterator[TablePart]:
    table = part.table

    def count_lines(rows: list[Row]) -> int:
        return sum(max(map(_count_cell_lines, row, part.widths)) for row in rows)

    note_lines = (
        sum(estimate_text_width(paragraph) for paragraph in (table.caption, *table.notes))
        / part.size.width
    )
    available_lines = max(
        part.size.lines_per_page - count_lines(table.header + table.footer) - note_lines,
        part.size.lines_per_page / 3,
    )
    body: list[Row] = []
    used_lines = 0
    for entry in _group_rows(table.body):
        if body and used_lines + count_lines(entry) > available_lines:
            yield replace(part, table=replace(table, body=body, footer=[]))
            body, used_lines = [], 0
        body += entry
        used_lines += count_lines(entry)
    yield replace(part, table=replace(table, body=body))


def _count_cell_lines(cell: Cell, width: float) -> int:
    natural_width = estimate_cell_width(cell)
    return (
        1
        if natural_width <= width + 1e-9
        else math.ceil(1.25 * natural_width / max(width, _MIN_TEXT_WIDTH))
    )
