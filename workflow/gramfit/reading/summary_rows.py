"""Detection of summary rows, such as means and standard deviations, that end a spreadsheet."""

import re
from collections.abc import Callable, Iterable

import numpy as np

from gramfit.arrays import FloatArray, IndexArray
from gramfit.data import tuning
from gramfit.data.column import Column
from gramfit.data.moments import Moments


def _compute_variances(moments: Moments) -> FloatArray:
    return np.asarray(moments.sum_of_squares / np.array([moments.count - 1, moments.count]))


# By the pattern of its label, the values that a statistic may have.
_STATISTICS: dict[str, Callable[[Moments], Iterable[float]]] = {
    "mean|average|avg|mittelwert|moyenne": lambda moments: [moments.total / moments.count],
    "sd|std|st(d|andard)?dev(iation)?[sp]?": lambda moments: np.sqrt(_compute_variances(moments)),
    "se|sem|st(d|andard)?err(or)?": lambda moments: np.sqrt(
        _compute_variances(moments) / moments.count
    ),
    "var(iance)?[sp]?": _compute_variances,
    "cv|rsd": lambda moments: (
        np.sqrt(_compute_variances(moments)[0]) * moments.count / moments.total * np.array([1, 100])
    ),
    "min(imum)?": lambda moments: [moments.minimum],
    "max(imum)?": lambda moments: [moments.maximum],
    "range": lambda moments: [moments.maximum - moments.minimum],
    "count|n": lambda moments: [moments.count],
    "sum|total": lambda moments: [moments.total],
    "median": lambda moments: [],  # computed from the values, not the moments
}


def match_statistic(label: str) -> str | None:
    """Return the pattern of the statistic that `label` names, or None."""
    word = re.sub(r"[\W_]", "", label.lower())
    return next((pattern for pattern in _STATISTICS if re.fullmatch(pattern, word)), None)


def find_summary_rows(labels: Column, rows: range, numeric_columns: Iterable[Column]) -> IndexArray:
    """Return the last of a file's `rows`, if they hold the statistics that their `labels` name."""
    statistic_by_row: dict[int, str] = {}
    for row in rows[:2:-1]:
        if (statistic := match_statistic(labels.get_cell_text(row))) is None:
            break
        if statistic in statistic_by_row.values():  # a repeated label is a categorical level
            return np.empty(0, np.int64)
        statistic_by_row[row] = statistic
    if statistic_by_row and not _is_frequent_label(labels, rows):
        data_rows = range(rows.start, min(statistic_by_row))
        matches = [
            is_match
            for column in numeric_columns
            for is_match in _match_statistics(column, data_rows, statistic_by_row)
        ]
        # One label may be a level, and one of its values may match by chance.
        if 2 * sum(matches) > len(matches) or (len(statistic_by_row) > 1 and sum(matches) > 1):
            return np.arange(data_rows.stop, rows.stop)
    return np.empty(0, np.int64)


def _is_frequent_label(labels: Column, rows: range) -> bool:
    """Return whether the last label fills a tenth of the last `rows`, as N does beside Y."""
    start = max(rows.start, rows.stop - tuning.TOTAL_SAMPLE_ROWS)
    last_label, match_count = labels.get_cell_text(rows[-1]), 0
    for chunk, first, stop in labels.iter_overlapping_chunks(start, rows.stop):
        if chunk.is_text:
            is_match = np.append((chunk.read_labels() == last_label).to_numpy(), False)
            match_count += int(is_match[chunk.read_cells(first, stop)].sum())
    return match_count > max((rows.stop - start) / 10, 2)


def _match_statistics(
    column: Column, data_rows: range, statistic_by_row: dict[int, str]
) -> list[bool]:
    """Return, for each summary row with a value, whether it is its statistic of `data_rows`."""
    step = tuning.FRAME_CHUNK_ROWS
    blocks = (column.read(start, min(start + step, data_rows.stop)) for start in data_rows[::step])
    moments, matches = sum(map(Moments.from_values, blocks), Moments()), []
    for row, statistic in statistic_by_row.items():
        value = column.read(row, row + 1)[0]
        if moments.count > 1 and np.isfinite(value):
            with np.errstate(all="ignore"):
                expected_values = list(_STATISTICS[statistic](moments))
            if statistic == "median":
                expected_values = [np.nanmedian(column.read(data_rows.start, data_rows.stop))]
            decimals = len(np.format_float_positional(value).partition(".")[2])
            tolerance = min(0.51 * 10.0**-decimals, 0.05 * abs(value))
            matches.append(bool(np.isclose(value, expected_values, 1e-6, tolerance).any()))
    return matches
