"""`join`: another dataset's columns, looked up by a key."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import polars as pl

from gramfit.arrays import FloatArray, IndexArray
from gramfit.config.steps import Join
from gramfit.data import tuning
from gramfit.data.column import Column
from gramfit.data.labels import fold_labels
from gramfit.data.rows import Block
from gramfit.data.schema import look_up_codes
from gramfit.data.store import StoreWriter
from gramfit.data.table import Table
from gramfit.errors import DataError, format_names, prefix_errors
from gramfit.steps.base import StepContext, StepResult
from gramfit.steps.columns import NewColumn, add_columns, read_full_block
from gramfit.steps.keep import drop_incomplete_rows
from gramfit.steps.row_subset import NO_ROW, RowSubset
from gramfit.text import format_count, mark_private


def join_dataset(table: Table, step: Join, context: StepContext) -> StepResult:
    """Left-join `step.dataset` to `table`. Its keys must be unique."""
    right = drop_incomplete_rows(context.datasets[step.dataset], context.writer)
    right_key_names = {right.find_column(name).name for name in step.by.values()}
    added = [
        column for column in right.list_nonempty_columns(True) if column.name not in right_key_names
    ]
    if duplicate_names := [column.name for column in added if table.has_column(column.name)]:
        raise DataError(
            f"both datasets have {format_names(map(repr, duplicate_names))}: "
            f"{table.name!r} and {right.name!r}. "
            "Add it to `by` if it is part of the key, or else rename it in one with `read.names`."
        )
    with prefix_errors(f"dataset {right.name!r}"):
        right_keys = read_full_block(right, step.by.values())
        for name in step.by.values():
            right.check_usable_as_labels(right.find_column(name))
    matches = _match_rows(read_full_block(table, step.by), right_keys, step.by)
    if len(unmatched := np.flatnonzero(matches == NO_ROW)) == table.row_count:
        raise DataError(
            f"no row has a match in dataset {right.name!r}. Compare "
            f"{_locate_key(table, step.by, 0)} with {_locate_key(right, step.by.values(), 0)}."
        )
    joined = _add_matched_columns(table, RowSubset(right, matches), added, context.writer)
    if not len(unmatched):
        return StepResult(joined)
    example = _locate_key(table, step.by, int(unmatched[0]))
    note = (
        f"{format_count(len(unmatched), 'row')} without a match in {right.name}, such as {example}"
    )
    return StepResult(joined, note)


def _add_matched_columns(
    table: Table, right_rows: RowSubset, added: list[Column], writer: StoreWriter
) -> Table:
    """Return `table` with the columns `added`. The wider side keeps bulk numeric access."""
    names = [
        column.name
        for column in added
        if column.name in right_rows.table.numeric_columns.index_by_name
    ]
    if len(names) < max(tuning.WIDE_COLUMNS, len(table.numeric_columns.index_by_name)):
        return add_columns(table, right_rows.copy_columns(added, writer))
    numeric_columns = right_rows.copy_numeric_columns(names, writer)
    columns = [
        NewColumn(
            replace(
                numeric_columns.build_column(column.name),
                source_text_loader=column.source_text_loader,
            )
        )
        if column.name in numeric_columns.index_by_name
        else right_rows.copy_column(column, column.name, writer)
        for column in added
    ]
    return replace(add_columns(table, columns), numeric_columns=numeric_columns)


def _match_rows(left: Block, right: Block, by: dict[str, str]) -> IndexArray:
    """Return the matching row of `right` for each row of `left`; NO_ROW if none or missing."""
    pairs = [_encode_keys(left, right, *names) for names in by.items()]
    left_keys, right_keys = (
        pl.DataFrame(
            {f"key {index}": pl.Series(key, nan_to_null=True) for index, key in enumerate(side)}
        )
        for side in zip(*pairs)
    )
    lookup = right_keys.with_row_index("row").drop_nulls()
    if (duplicates := lookup.filter(pl.struct(left_keys.columns).is_duplicated())).height:
        table, row = right.reader.table, duplicates["row"][0]
        cells = (table.read_text(table.find_column(name), row, row + 1)[0] for name in by.values())
        raise DataError(
            f"the key {_locate_key(table, by.values(), row)}, "
            f"{mark_private(', '.join(map(str, cells)))}, is in dataset "
            f"{table.name!r} more than once, so a join would duplicate rows. Add a column to "
            "`by`, or `collapse` that dataset first."
        )
    joined = left_keys.lazy().join(lookup.lazy(), left_keys.columns, "left", maintain_order="left")
    return joined.select(pl.col("row").cast(pl.Int64).fill_null(NO_ROW)).collect()["row"].to_numpy()


def _encode_keys(
    left: Block, right: Block, left_name: str, right_name: str
) -> tuple[FloatArray, FloatArray]:
    """Return both key columns as numbers that are equal exactly where the keys are equal."""
    left_kind, right_kind = left.reader.get_kind(left_name), right.reader.get_kind(right_name)
    if left_kind != right_kind:
        raise DataError(
            f"the key {left_name!r} is a {left_kind}, but {right_name!r} in dataset "
            f"{right.reader.table.name!r} is a {right_kind}. Give both the same `types`."
        )
    if conflict := left.reader.get_codebook(left_name).find_conflict(
        right.reader.get_codebook(right_name)
    ):
        raise DataError(
            f"the datasets disagree on the key {left_name!r}: {conflict}. In both "
            f"{left.reader.table.name!r} and {right.reader.table.name!r}, set `types`: "
            "`category` to match the labels, or `number` to match the codes."
        )
    if left_kind != "category":
        return left.get_key_values(left_name), right.get_key_values(right_name)
    labels = left.reader.get_labels(left_name), right.reader.get_labels(right_name)
    folds_case = any(side.folds_case for side in labels)
    texts = [fold_labels(side.texts) if folds_case else side.texts for side in labels]
    codes = pl.concat(texts).rank("dense").to_numpy()
    left_codes, right_codes = np.split(codes, [len(texts[0])])
    return look_up_codes(left_codes, left.get_key_values(left_name)), look_up_codes(
        right_codes, right.get_key_values(right_name)
    )


def _locate_key(table: Table, names: Iterable[str], row: int) -> str:
    """Return the columns and location of a key. The report must not quote it: it may be a name."""
    return f"{format_names(map(repr, names))} at {table.format_location(row)}"
