"""A publication table as Markdown, with user text escaped."""

import re

from gramfit.report.publication.cells import PublicationTable, Row, collapse_whitespace


def render_markdown(table: PublicationTable) -> str:
    first, *rest = map(_render_row, table.rows)
    rule = "| :-- |" + " --: |" * (len(table.header[0]) - 1)
    caption = [f"**{_escape_markdown(table.caption).strip()}**", ""] if table.caption else []
    return "\n".join(
        [*caption, first, rule, *rest, "", _escape_markdown(" ".join(table.notes)), ""]
    )


def _render_row(row: Row) -> str:
    return f"| {' | '.join(_escape_markdown(cell.text + cell.stars) for cell in row)} |"


def _escape_markdown(text: str) -> str:
    special_characters = r"[\\`*\[\]<>|&$~]|(?<!\w)_|_(?!\w)|__+|^#"
    return re.sub(
        special_characters, lambda match: "\\" + "\\".join(match[0]), collapse_whitespace(text)
    )
