"""Detection and conversion of tables whose columns are aligned by spaces."""

import re
from collections import Counter

from gramfit.data import tuning

_CELL = re.compile(rb'(?:"[^"]*"|\S)+')
_NUMBER = re.compile(rb"[-+]?\.?\d[-+\d.,eE]*%?")
_SEPARATOR = re.compile(rb"[\t;|]|(?<!\d),|,(?!\d)")  # a comma between digits may be in a number
_QUOTED = re.compile(rb'"[^"]*"')


def replace_spaces_with_tabs(text: bytes) -> bytes:
    """Return `text` with each run of spaces between cells replaced by one tab."""
    split = _CELL.findall if b'"' in text else bytes.split
    return b"\n".join([b"\t".join(split(line)) for line in text.split(b"\n")])


def is_aligned(head: bytes) -> bool:
    """Return whether most lines of `head` have space-separated numbers and no other separator."""
    if b" " not in head:
        return False
    sample = head.split(b"\n", tuning.LAYOUT_SAMPLE_ROWS)[:-1]
    lines = [_QUOTED.sub(b"q", line) for line in sample if line.strip()]
    cell_counts = [len(line.split()) if _is_aligned_row(line) else 0 for line in lines]
    column_count, line_count = max(
        Counter(cell_counts).items(), key=lambda item: item[::-1], default=(0, 0)
    )
    if column_count < 2 or 2 * line_count < len(lines):
        return False
    first_row_index = cell_counts.index(column_count)
    if not first_row_index:
        return b"," not in lines[0]
    # Under a header of one word, "12 kg" and "1 200" are single cells.
    header = lines[first_row_index - 1]
    return len(header.split()) > 1 and not _SEPARATOR.search(header)


def _is_aligned_row(line: bytes) -> bool:
    cells = line.split()
    return len(cells) > 1 and not _SEPARATOR.search(line) and any(map(_NUMBER.fullmatch, cells))
