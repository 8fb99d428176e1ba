"""Detection of numbers such as -99 that encode a missing value."""

import itertools
import re
from collections.abc import Iterator

import numpy as np

from gramfit.arrays import FloatArray
from gramfit.data.column import Column
from gramfit.data.moments import Moments

_CODE_PATTERN = re.compile(r"-(9+(\.9+)?|9+[78]|88+|77+|999\.25)")
_MAX_CODES = 16
# In a signed column, the gap between a code and the other values must exceed both this many of
# their standard deviations and this fraction of the code.
_MIN_GAP_DEVIATIONS = 3
_MIN_GAP_FRACTION = 0.25


def flag_missing_codes(column: Column) -> None:
    """Flag repeated codes that are the column's only negative values, or far below the rest.

    The column's minimum rules out nearly all columns without reading them.
    """
    if (
        column.kind != "number"
        or column.has_configured_type
        or not is_missing_code(column.moments.minimum)
    ):
        return
    lowest_values = [
        np.unique(values[values <= -9])[:_MAX_CODES] for values in _read_chunks(column)
    ]
    codes = list(
        itertools.takewhile(is_missing_code, np.unique(np.concatenate(lowest_values)).tolist())
    )
    del codes[_MAX_CODES:]
    while codes and not _are_repeated_outliers(column, codes):
        codes.pop()  # -9 may be a return, and -99.99 still a code
    if codes:
        message = (
            f"{{value}} looks like a code for a missing value. If it is, set `read.missing: "
            f"{{{column.name}: [{', '.join(map(_format_code, codes))}]}}`; if it is a value, "
            f"set `types: {{{column.name}: number}}`."
        )
        rows = [
            chunk.start + np.flatnonzero(values <= codes[-1])
            for chunk, values in zip(column.chunks, _read_chunks(column))
        ]
        column.add_invalid_cells(rows, message)


def _are_repeated_outliers(column: Column, codes: list[float]) -> bool:
    """Return whether `codes`, the lowest values in order, repeat and stand apart from the rest."""
    highest_code = codes[-1]
    other_moments = sum(
        (Moments.from_values(values[values > highest_code]) for values in _read_chunks(column)),
        Moments(),
    )
    if not other_moments.count or column.moments.count - other_moments.count <= len(codes):
        return False
    deviation = np.sqrt(other_moments.sum_of_squares / other_moments.count)
    min_gap = max(_MIN_GAP_DEVIATIONS * deviation, _MIN_GAP_FRACTION * -highest_code)
    return bool(other_moments.minimum >= 0 or other_moments.minimum - highest_code > min_gap)


def _read_chunks(column: Column) -> Iterator[FloatArray]:
    return (column.read(chunk.start, chunk.start + chunk.row_count) for chunk in column.chunks)


def is_missing_code(value: float) -> bool:
    return value <= -9 and _CODE_PATTERN.fullmatch(_format_code(value)) is not None


def _format_code(value: float) -> str:
    """Return `value` as text. A fraction is rounded to the digits that a Float32 keeps."""
    return f"{value:.0f}" if value % 1 == 0 else f"{value:.7g}"
