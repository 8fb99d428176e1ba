"""Detection of total rows, which hold the sum or mean of other rows."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import polars as pl

from gramfit.arrays import IndexArray
from gramfit.data import tuning
from gramfit.data.chunks import ColumnChunk
from gramfit.data.column import Column, InvalidCells
from gramfit.data.table import Table
from gramfit.reading.summary_rows import find_summary_rows, match_statistic

TOTAL_WORDS = (
    r"(grand |sub-? ?)?(totals?|totaal|totale|sum|summe|suma|gesamt\w*|insgesamt|mean"
    r"|average|all|overall)"
)
_TOTAL_LABEL = rf"(?i)^{TOTAL_WORDS}\b| total$"
_PLAIN_TOTAL = r"(?i)^(grand )?totals?:?$"
_TOTAL_ROW_MESSAGE = (
    "this row looks like a total or summary of other rows. Remove it, or leave it out with "
    "`where`; if it is data, set {remedy}."
)


def find_table_totals(
    table: Table, label_indices: Sequence[int], numeric_indices: Sequence[int]
) -> list[InvalidCells]:
    """Return what `find_totals` finds in each of the table's files."""
    row_offsets = itertools.accumulate((part.row_count for part in table.partitions), initial=0)
    part_rows = filter(None, itertools.starmap(range, itertools.pairwise(row_offsets)))
    return [
        total
        for rows in part_rows
        for total in find_totals(table, rows, label_indices, numeric_indices)
    ]


def find_totals(
    table: Table, rows: range, label_indices: Iterable[int], numeric_indices: Sequence[int]
) -> list[InvalidCells]:
    """Return the total rows among the `rows` of one file.

    `label_indices` and `numeric_indices` are the columns that may hold a total's label and its
    sums. Numeric columns are loaded only until the result is decided.
    """

    def iterate_numeric_columns() -> Iterator[Column]:
        return (
            column for column in map(table.get_column, numeric_indices) if column.kind == "number"
        )

    totals = []
    for column in map(table.get_column, label_indices):
        if (
            column.has_configured_type
            or not next(column.iter_overlapping_chunks(rows[-1], rows.stop))[0].is_text
        ):
            continue
        setting = f"`types: {{{column.name}: category}}`"
        if len(summaries := find_summary_rows(column, rows, iterate_numeric_columns())):
            totals.append(InvalidCells(summaries, _TOTAL_ROW_MESSAGE.format(remedy=setting)))
        if column.kind == "category":
            total_rows, is_certain = _find_labeled_totals(column, rows)
            if len(total_rows) and (
                is_certain
                or any(
                    _is_total_of_other_rows(numeric_column, rows, total_rows)
                    for numeric_column in iterate_numeric_columns()
                )
            ):
                totals.append(InvalidCells(total_rows, _TOTAL_ROW_MESSAGE.format(remedy=setting)))
    if not totals and len(rows) > 5:
        summed_columns = _find_columns_with_final_sum(iterate_numeric_columns(), rows)
        if (
            len(summed_columns) > 1
            and _has_varied_rows(summed_columns, rows)
            and not any(
                numeric_column.has_configured_type for numeric_column in iterate_numeric_columns()
            )
        ):
            first_name = min((column.name for column in summed_columns), key=table.names.index)
            setting = f"`types: {{{first_name}: number}}`"
            totals.append(
                InvalidCells(np.array([rows[-1]]), _TOTAL_ROW_MESSAGE.format(remedy=setting))
            )
    return totals


def may_be_total_label(label: str, is_boundary_row: bool = True) -> bool:
    """Return whether `label` may name a total. Statistics count only if `is_boundary_row`."""
    is_statistic = is_boundary_row and match_statistic(label) is not None
    return is_statistic or re.search(_TOTAL_LABEL, label.strip()) is not None


def has_total_label(chunks: Sequence[ColumnChunk]) -> bool:
    """Return whether one file's `chunks` of a column have a label that may name a total."""
    code = int(chunks[-1].read_cells()[-1]) if chunks and chunks[-1].is_text else -1
    if code >= 0 and may_be_total_label(chunks[-1].read_labels()[code]):
        return True
    return any(
        chunk.is_text and chunk.read_labels().str.contains(_TOTAL_LABEL).any() for chunk in chunks
    )


def _find_columns_with_final_sum(numeric_columns: Iterable[Column], rows: range) -> list[Column]:
    """Return the columns whose last value is the sum of the rest, or none if two do not match."""
    last_row, summed_columns, mismatch_count = np.array([rows[-1]]), [], 0
    for column in numeric_columns:
        if np.isnan(column.read(rows[-1], rows.stop)[0]):
            continue
        if _is_total_of_other_rows(column, rows, last_row, is_labeled=False):
            summed_columns.append(column)
        elif (mismatch_count := mismatch_count + 1) > 1:
            return []
    return summed_columns


def _find_labeled_totals(column: Column, rows: range) -> tuple[IndexArray, bool]:
    """Return the rows labeled as totals, and whether that is only a last row labeled "Total"."""
    row_arrays = [np.empty(0, np.int64)]
    for chunk, _, _ in column.iter_overlapping_chunks(rows.start, rows.stop):
        if chunk.is_text:
            row_arrays.append(
                chunk.find_rows_by_label(chunk.read_labels().str.contains(_TOTAL_LABEL).to_numpy())
            )
    total_rows = np.concatenate(row_arrays)
    # In a balanced design, half of the rows add up to the other half.
    if len(total_rows) >= min(tuning.MAX_TOTAL_ROWS, len(rows) / 2):
        return row_arrays[0], False
    is_last_row_only = len(rows) > 2 and total_rows.tolist() == [rows[-1]]
    return total_rows, is_last_row_only and bool(
        pl.Series([column.get_cell_text(rows[-1])]).str.contains(_PLAIN_TOTAL)[0]
    )


def _is_total_of_other_rows(
    column: Column, rows: range, total_rows: IndexArray, is_labeled: bool = True
) -> bool:
    """Return whether `total_rows` hold the sum of the other `rows`, or if `is_labeled` the mean."""
    total = count = reported_total = 0.0
    for chunk, _, _ in column.iter_overlapping_chunks(rows.start, rows.stop):
        chunk_total_rows = total_rows[
            slice(*total_rows.searchsorted([chunk.start, chunk.start + chunk.row_count]))
        ]
        if not chunk.is_text and not len(chunk_total_rows):
            total, count = total + chunk.moments.total, count + chunk.moments.count
            continue
        values = column.read(chunk.start, chunk.start + chunk.row_count)
        values[np.isinf(values)] = np.nan
        reported_total += np.nansum(values[chunk_total_rows - chunk.start])
        values[chunk_total_rows - chunk.start] = np.nan
        total, count = total + np.nansum(values), count + np.count_nonzero(~np.isnan(values))
    # Subtotals beside a grand total give twice the sum.
    expected_values = [total, 2 * total] if len(total_rows) > 1 else [total]
    if is_labeled and len(total_rows) == 1 and count and total_rows[0] == rows[-1]:
        expected_values.append(total / count)
    return (
        count > 1
        and reported_total != 0
        and any(
            abs(reported_total - expected) <= 1e-3 * abs(expected) for expected in expected_values
        )
    )


def _has_varied_rows(columns: list[Column], rows: range) -> bool:
    """Return whether a column has over three nonzero values, so that its sum is not trivial."""
    start = max(rows.start, rows.stop - tuning.TOTAL_SAMPLE_ROWS)
    return any(
        np.count_nonzero(np.nan_to_num(column.read(start, rows.stop))) > 3 for column in columns
    )
