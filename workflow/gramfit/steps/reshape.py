"""`stack` and `transpose`, which move cells between rows and columns."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from gramfit.arrays import FloatArray
from gramfit.config.steps import Stack, Transpose
from gramfit.data import tuning
from gramfit.data.chunks import encode_text
from gramfit.data.codebook import Codebook
from gramfit.data.column import Column, InvalidCells
from gramfit.data.numeric_columns import NumericColumns, StoredColumns, choose_slice_length
from gramfit.data.partition import Partition
from gramfit.data.schema import look_up_codes
from gramfit.data.store import StoreWriter
from gramfit.data.table import Table
from gramfit.errors import DataError, format_names
from gramfit.reading.frame_columns import TextCells, convert_column
from gramfit.steps.base import StepContext, StepResult
from gramfit.steps.columns import (
    NewColumn,
    build_stored_table,
    build_table,
    check_new_names,
    format_inherited_error,
    read_full_block,
    select_matching_columns,
    write_label_column,
    write_numeric_column,
)
from gramfit.steps.row_subset import RowSubset
from gramfit.text import normalize_name


def stack_columns(table: Table, step: Stack, context: StepContext) -> StepResult:
    """Reshape `table` from wide to long. Rows are ordered by stacked column, then by source row."""
    stacked, writer = select_matching_columns(table, step.columns), context.writer
    names = [column.name for column in stacked]
    stacked_names = set(names)
    other_columns = [column for column in table.columns if column.name not in stacked_names]
    check_new_names(
        [
            *(column.name for column in other_columns),
            normalize_name(step.names),
            normalize_name(step.values),
        ]
    )
    repeated = RowSubset(table, np.tile(np.arange(table.row_count), len(stacked)))
    header = _infer_column(table, normalize_name(step.names), pl.Series(names), writer)
    name_rows = RowSubset(
        build_table(table, [header]), np.arange(len(stacked)).repeat(table.row_count)
    )
    columns = [
        *repeated.copy_columns(other_columns, writer),
        name_rows.copy_column(header.column, header.column.name, writer),
        _concatenate_columns(table, stacked, normalize_name(step.values), writer),
    ]
    return StepResult(build_table(table, columns, repeated.remap_total_rows()))


def _concatenate_columns(
    table: Table, columns: list[Column], name: str, writer: StoreWriter
) -> NewColumn:
    name_by_kind = {
        stacked.kind: stacked.name
        for stacked in columns
        if table.count_missing(stacked) < table.row_count
    }
    if len(name_by_kind) > 1:
        kinds = " and ".join(f"{column!r} is a {kind}" for kind, column in name_by_kind.items())
        raise DataError(f"the columns must be of one kind, but {kinds}. See `columns`, or `types`.")
    if (kind := next(iter(name_by_kind), columns[0].kind)) == "category":
        texts = [
            table.get_dictionary(column).labels
            if column.kind == kind
            else pl.Series(dtype=pl.String)
            for column in columns
        ]
        levels = pl.concat(texts).unique(maintain_order=True)
        levels = (
            levels
            if any(source.order for stacked in columns for source in stacked.sources)
            else levels.sort()
        )
        level_indices = (item.cast(pl.Enum(levels)).to_physical().to_numpy() for item in texts)
        values = (table.read(column, 0, table.row_count) for column in columns)
        result = write_label_column(name, levels, map(look_up_codes, level_indices, values), writer)
    else:
        matrices = _iter_matrices(table, columns, choose_slice_length(table.row_count))
        result = NewColumn(
            write_numeric_column(name, kind, (item.T.ravel() for item in matrices), writer)
        )
    result.column.codebook = _merge_codebooks(columns)
    for column in columns:
        result.column.stacked_from |= column.stacked_from
        if column.kind == "number" and column.source_text_loader and not column.has_configured_type:
            result.column.stacked_from[column.name] = column.source_text_loader
    result.column.invalid_cells += [
        InvalidCells(
            invalid.rows + index * table.row_count,
            format_inherited_error(table, column, invalid, invalid.rows[0]),
        )
        for index, column in enumerate(columns)
        for invalid in table.list_invalid_cells(column)
        if len(invalid.rows)
    ]
    return result


def _iter_matrices(table: Table, columns: list[Column], column_count: int) -> Iterator[FloatArray]:
    """Yield the values of `columns` in slices of shape (rows, `column_count`)."""
    for start in range(0, len(columns), column_count):
        yield table.read_matrix(
            [column.name for column in columns[start : start + column_count]], 0, table.row_count
        )


def _merge_codebooks(columns: list[Column]) -> Codebook:
    merged = Codebook(is_nominal=any(column.codebook.is_nominal for column in columns))
    for column in columns:
        if conflict := merged.find_conflict(codebook := column.codebook):
            raise DataError(f"{column.name!r} disagrees with the columns before it: {conflict}")
        labels, periods = (
            {**merged.value_labels, **codebook.value_labels},
            {**merged.periods, **codebook.periods},
        )
        merged = replace(merged, value_labels=labels, periods=periods)
    return merged


def transpose_table(table: Table, step: Transpose, context: StepContext) -> StepResult:
    """Turn the columns `step.columns` into rows, with the values of `step.names` as header."""
    header, writer = table.find_column(step.names), context.writer
    transposed = [
        column
        for column in select_matching_columns(table, step.columns)
        if column.name != header.name
    ]
    if not transposed:
        raise DataError("`columns` matches no columns to turn into rows, other than `names`")
    text_names = [column.name for column in transposed if column.kind != "number"]
    if 0 < len(text_names) < len(transposed):
        raise DataError(
            f"{format_names(map(repr, text_names))} would become a row of text among numbers. "
            'Name the columns to turn in `columns`, as in `columns: "sample*"`.'
        )
    names = _read_new_header(table, header)
    check_new_names([normalize_name(step.into), *names])
    old_header, invalid_by_row = (
        [column.name for column in transposed],
        _transpose_invalid_cells(table, transposed),
    )
    slice_length = max(choose_slice_length(table.row_count), tuning.TRANSPOSED_CHUNK_ROWS)
    numeric_columns = NumericColumns.from_matrices(
        names, _iter_matrices(table, transposed, slice_length), writer
    )
    other_columns = [_infer_column(table, normalize_name(step.into), pl.Series(old_header), writer)]
    for row in range(table.row_count) if text_names else invalid_by_row:
        column = numeric_columns.build_column(names[row])
        # A text row among numeric rows appears as an invalid cell in every column.
        if text_names or not column.moments.count:
            texts = pl.concat([table.read_text(source, row, row + 1) for source in transposed])
            other_columns.append(_infer_column(table, column.name, texts, writer))
        else:
            other_columns.append(NewColumn(replace(column, invalid_cells=invalid_by_row[row])))
    numeric_columns = numeric_columns.drop_columns(new.column.name for new in other_columns)
    stored = StoredColumns([normalize_name(step.into), *names], numeric_columns=numeric_columns)
    return StepResult(build_stored_table(table, len(transposed), stored, other_columns))


def _read_new_header(table: Table, column: Column) -> list[str]:
    block = read_full_block(table, [column.name])
    if (is_missing := np.isnan(block.get_values(column.name))).any():
        raise DataError(
            f"{block.format_location(np.argmax(is_missing))} has no {column.name!r} "
            f"to name its column. Leave such rows out with `keep: not isna({column.name})`."
        )
    return list(map(normalize_name, table.read_text(column, 0, table.row_count)))


def _transpose_invalid_cells(
    table: Table, columns: Sequence[Column]
) -> dict[int, list[InvalidCells]]:
    invalid_by_row: dict[int, list[InvalidCells]] = {}
    for index, column in enumerate(columns):
        for invalid in table.list_invalid_cells(column):
            for row in invalid.rows.tolist():
                invalid_by_row.setdefault(row, []).append(
                    InvalidCells(
                        np.array([index]), format_inherited_error(table, column, invalid, row)
                    )
                )
    return invalid_by_row


def _infer_column(table: Table, name: str, texts: pl.Series, writer: StoreWriter) -> NewColumn:
    """Return `texts` as a column: numbers or dates if all parse as such, else a category."""
    part, cells = (
        Partition(table.name, row_count=len(texts)),
        TextCells(*encode_text(texts), kind=None),
    )
    column = convert_column(name, cells, part, table.settings, None, is_id=False)
    if column.invalid_cells and column.kind != "category":
        column = convert_column(name, cells, part, table.settings, "category", is_id=False)
    single_column_table = build_table(table, [NewColumn(column)])
    return RowSubset(single_column_table, np.arange(len(texts))).copy_column(column, name, writer)
