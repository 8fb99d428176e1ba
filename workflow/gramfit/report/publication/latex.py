"""A publication table as LaTeX to \\input, which fits the text of an A4 `article`."""

import re
from collections.abc import Iterator

from gramfit.report.display_names import make_segments
from gramfit.report.publication.cells import Cell, PublicationTable, Row
from gramfit.report.publication.latex_text import FALLBACK_MACRO, escape_latex
from gramfit.report.publication.layout import (
    BREAK_POINTS,
    FontSize,
    TablePart,
    estimate_cell_width,
    fit_to_page,
)

# The minimum text area of the class at 10, 11 and 12 points, less some lines for the rules.
_FONT_SIZES = (
    FontSize(r"\normalsize", 32.7, 36),
    FontSize(r"\small", 35.4, 39),
    FontSize(r"\footnotesize", 38.7, 44),
    FontSize(r"\fontsize{8}{9.5}\selectfont", 40.4, 56),
    FontSize(r"\fontsize{7}{8.5}\selectfont", 43.1, 62),
    FontSize(r"\fontsize{6}{7.5}\selectfont", 46.8, 68),
)
_MIN_NOTES_WIDTH = 24  # ems


def render_latex(table: PublicationTable, name: str) -> str:
    """Return `table` as LaTeX: a float labeled tab:<name> if it has a caption, else no float."""
    parts = fit_to_page(table, _FONT_SIZES)
    notes = rf"\footnotesize\raggedright {_render_wrappable(Cell(' '.join(table.notes)), 25)}\par"
    notes = notes.replace("{*} p ${<}$ ", "{*}~$p<{}$")  # so that no line ends within one
    lines = []
    for part in parts:
        is_first, is_last = part is parts[0], part is parts[-1]
        tabular = [rf"{{{part.size.name}\setlength{{\tabcolsep}}{{{part.gap / 2:.2f}em}}%"]
        tabular += _render_tabular(part)
        if not table.caption:
            lines += [r"\par\noindent", *tabular, r"\par}\medskip"]
            if is_last:
                lines.append(rf"{{{notes}}}\medskip")
            continue
        caption, key = escape_latex(table.caption), re.sub(r"[^A-Za-z0-9_.+-]", "-", name)
        width = max(sum(part.widths) + part.gap * (len(part.widths) - 1), _MIN_NOTES_WIDTH)
        lines += [
            *[r"\clearpage"] * (not is_first),  # avoids LaTeX's float limit
            r"\begin{table}[htbp]\centering",
            rf"\caption{{{caption}}}\label{{tab:{key}}}\smallskip"
            if is_first
            else rf"\tablename~\ref{{tab:{key}}}, continued\par\smallskip",
            *tabular,
            *[rf"\par\smallskip\parbox{{{width:.1f}em}}{{{notes}}}"] * is_last,
            r"\par}",
            r"\end{table}",
        ]
    needs_fallback = any(r"\gramfitchar" in line for line in lines)
    return "\n".join(
        [r"% Needs \usepackage{booktabs}.", *[FALLBACK_MACRO] * needs_fallback, *lines, ""]
    )


def _render_tabular(part: TablePart) -> Iterator[str]:
    table = part.table
    yield rf"\begin{{tabular}}{{@{{}}l{'c' * (len(part.widths) - 1)}@{{}}}}"
    yield r"\toprule"
    for row in range(len(table.header)):
        yield _render_header_row(part, row)
    for rows in filter(None, (table.body, table.footer)):
        yield r"\midrule"
        yield from (_render_row(row, part.widths) for row in rows)
    yield r"\bottomrule"
    yield r"\end{tabular}"


def _render_header_row(part: TablePart, row_index: int) -> str:
    cells, rules, start = [], [], 0
    for cell, span in part.table.get_header_spans(row_index):
        width = sum(part.widths[start : start + span]) + part.gap * (span - 1)
        text = _render_cell(cell, width, is_label=not start)
        start += span
        is_last = start == len(part.widths)
        cells.append(
            rf"\multicolumn{{{span}}}{{c{'@{}' * is_last}}}{{{text}}}" if span > 1 else text
        )
        if span > 1 and cell.text:
            rules.append(rf"\cmidrule(l{'r' * (not is_last)}){{{start - span + 1}-{start}}}")
    return " ".join([" & ".join(cells), r"\\", *rules])


def _render_row(row: Row, widths: list[float]) -> str:
    cells = (
        _render_cell(cell, width, not column_index)
        for column_index, (cell, width) in enumerate(zip(row, widths))
    )
    return " & ".join(cells) + r" \\"


def _render_cell(cell: Cell, width: float, is_label: bool) -> str:
    if cell.value is not None:
        digits = re.sub(r"e\+?(-?)0*(\d+)", r"{\\times}10^{\1\2}", cell.text)
        digits = re.sub("[,<]", r"{\g<0>}", digits)
        return f"${digits}" + (f"{{}}^{{{cell.stars}}}$" if cell.stars else "$")
    if estimate_cell_width(cell) <= width + 1e-9:
        segments = cell.segments or make_segments(cell.text)
        return "".join(segment.latex or escape_latex(segment.text) for segment in segments)
    alignment = r"\raggedright" if is_label else r"\centering"
    return rf"\parbox[t]{{{width:.2f}em}}{{{alignment} {_render_wrappable(cell, width)}\strut}}"


def _render_wrappable(cell: Cell, width: float) -> str:
    """Render `cell` with break points after punctuation, or anywhere in a word beyond `width`."""

    def render_word(text: str) -> str:
        parts = BREAK_POINTS.split(text) if estimate_cell_width(Cell(text)) > width else [text]
        fragments = (
            fragment
            for part in parts
            for fragment in (part if estimate_cell_width(Cell(part)) > width else [part])
        )
        return r"\allowbreak{}".join(map(escape_latex, fragments))

    return "".join(
        segment.latex or " ".join(map(render_word, segment.text.split(" ")))
        for segment in cell.segments or make_segments(cell.text)
    )
