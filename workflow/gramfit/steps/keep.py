"""`keep`: the rows that meet a condition."""

from dataclasses import dataclass, field, replace

import numpy as np

from gramfit.arrays import IndexArray
from gramfit.data.column import Column
from gramfit.data.labels import CategoryDictionary
from gramfit.data.numeric_columns import StoredColumns, choose_slice_length
from gramfit.data.rows import ALL_ROWS, RowReader
from gramfit.data.store import StoredArray, StoreWriter, open_store
from gramfit.data.table import Table
from gramfit.errors import DataError, FormulaError
from gramfit.formula.binding import ColumnBinder
from gramfit.formula.cross_row_calls import parse_step_expression
from gramfit.formula.evaluator import Evaluator
from gramfit.steps.base import StepContext, StepResult
from gramfit.steps.columns import build_stored_table, iter_blocks
from gramfit.steps.computing_table import create_step_table
from gramfit.steps.expressions import infer_kind
from gramfit.steps.row_subset import RowSubset
from gramfit.text import format_count


def keep_rows(table: Table, condition: str, context: StepContext) -> StepResult:
    """Return the rows of `table` where `condition` is true."""
    rows, kept_rows, missing_count = RowReader(create_step_table(table, context)), [], 0
    node = ColumnBinder(rows.resolve_name).bind_node(parse_step_expression(condition))
    if infer_kind(node, rows) != "boolean":
        raise FormulaError("a condition must be true or false for each row, as in x > 0")
    for block in iter_blocks(rows.table):
        block.check_cells(node.columns)
        condition_values = Evaluator(block, {}).evaluate_values(node)
        kept_rows.append(block.row_indices[condition_values == 1])
        missing_count += int(np.isnan(condition_values).sum())
    note = ""
    if missing_count:
        note = (
            f"{format_count(missing_count, 'row')} left out, as a missing value leaves it undecided"
        )
    return StepResult(select_rows(table, np.concatenate(kept_rows), context.writer), note)


def drop_incomplete_rows(table: Table, writer: StoreWriter) -> Table:
    """Apply the `drop_missing` setting of `table`. An invalid cell does not count as missing."""
    if not table.settings.drop_missing:
        return table
    is_complete, columns = np.ones(table.row_count, bool), table.list_nonempty_columns()
    numeric_names = [
        column.name for column in columns if column.name in table.numeric_columns.index_by_name
    ]
    for start, stop in ALL_ROWS.iter_ranges(
        table.row_count, choose_slice_length(len(numeric_names))
    ):
        is_complete[start:stop] = ~np.isnan(table.read_matrix(numeric_names, start, stop)).any(1)
    for column in (
        column for column in columns if column.name not in table.numeric_columns.index_by_name
    ):
        has_value = ~np.isnan(table.read(column, 0, table.row_count))
        for invalid in table.list_invalid_cells(column):
            has_value[invalid.rows] = True
        is_complete &= has_value
    return select_rows(table, np.flatnonzero(is_complete), writer)


def select_rows(table: Table, rows: IndexArray, writer: StoreWriter) -> Table:
    """Return a table of the sorted row indices `rows`; raise `DataError` if there are none."""
    if not len(rows):
        raise DataError(f"no row of dataset {table.name!r} is left")
    if len(rows) == table.row_count:
        return table
    subset, numeric_names = RowSubset(table, rows), list(table.numeric_columns.index_by_name)
    other_names = (name for name in table.names if name not in table.numeric_columns.index_by_name)
    copies = subset.copy_columns(
        (table.find_column(name) for name in other_names if name not in table.unread_columns),
        writer,
    )
    columns = _KeptColumns(
        table.names,
        numeric_columns=subset.copy_numeric_columns(numeric_names, writer),
        source=table,
        rows=writer.write_blocks([rows if table.unread_columns else rows[:0]]),
    )
    result = build_stored_table(table, len(rows), columns, copies, subset.remap_total_rows())
    columns.dictionaries = result.dictionaries
    if table.frame_index is not None:
        result.frame_index = table.frame_index.take(rows)
    return replace(
        result,
        unread_columns=dict.fromkeys(table.unread_columns, False),
        requested_columns=table.requested_columns,
    )


@dataclass(kw_only=True)
class _KeptColumns(StoredColumns):
    """A column getter that copies a lazily parsed source column into memory on first use."""

    source: Table
    rows: StoredArray
    dictionaries: dict[str, CategoryDictionary] = field(
        default_factory=dict
    )  # shared with the table

    def _build_column(self, index: int) -> Column:
        source_column = self.source.get_column(index)
        if source_column.name in self.numeric_columns.index_by_name:
            return replace(
                super()._build_column(index), source_text_loader=source_column.source_text_loader
            )
        with open_store(None) as writer:
            new_column = RowSubset(self.source, self.rows.read()).copy_column(
                source_column, source_column.name, writer
            )
        if new_column.dictionary:
            self.dictionaries[source_column.name] = new_column.dictionary
        return new_column.column
