"""Detection of total-row labels in skipped columns, which must then be parsed."""

import csv
import re

import numpy as np
import polars as pl

from gramfit.reading.csv.records import mask_unquoted, normalize_quotes
from gramfit.reading.totals import TOTAL_WORDS, may_be_total_label


def may_have_total_label(chunk: bytes, separator: str) -> bool:
    """Return whether any cell of `chunk` may be a label such as "Total", without parsing it.

    There are no false negatives, so that the totals found never depend on the columns parsed.
    """
    text, boundary = pl.Series([chunk]).cast(pl.String), rf"[\n\x{{{ord(separator):x}}}]"
    word_pattern = rf"{TOTAL_WORDS}(?-u:\b)"
    cell_pattern = rf'(^|{boundary})[\s"]*{word_pattern}| total[\s"]*{boundary}'
    # The first pattern starts with literals, so it rules out most chunks at memory speed.
    return all(text.str.contains(f"(?i){pattern}")[0] for pattern in (word_pattern, cell_pattern))


def find_statistic_labels(chunk: bytes, separator: str) -> set[int]:
    """Return the column indices of labels such as "SD" in the last row of `chunk`."""
    records = chunk.rstrip(f"{separator} \t\n".encode())
    if b'"' in records:
        records = normalize_quotes(records + b"\n", separator)[:-1]
    start = np.flatnonzero(mask_unquoted(b"\n" + records, "\n"))[-1]
    cells = next(csv.reader([records[start:].decode()], delimiter=separator), [])
    return {
        column_index
        for column_index, cell in enumerate(cells)
        if re.search(r"[^\W\d]", cell) and may_be_total_label(cell)
    }
