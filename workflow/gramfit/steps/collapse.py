"""`collapse`: one row for each group, in the order of the keys."""

import numpy as np

from gramfit.config.steps import Collapse
from gramfit.data.store import StoreWriter
from gramfit.data.table import Table
from gramfit.errors import DataError, FormulaError, prefix_errors
from gramfit.formula.cross_row_calls import (
    AggregateCall,
    iter_cross_row_calls,
    parse_cross_row_call,
    parse_step_expression,
)
from gramfit.numerics.keys import UNSEEN
from gramfit.steps.base import StepContext, StepResult
from gramfit.steps.columns import (
    NewColumn,
    add_columns,
    build_table,
    check_new_names,
    write_numeric_column,
)
from gramfit.steps.computing_table import ComputingTable, create_step_table
from gramfit.steps.expressions import evaluate_column
from gramfit.steps.row_subset import RowSubset
from gramfit.steps.summaries import RowGroups, summarize_groups
from gramfit.text import format_count, normalize_name


def collapse_groups(table: Table, step: Collapse, context: StepContext) -> StepResult:
    """Return one row per group of `step.by`, with the summary columns `step.columns`."""
    keys, groups, writer = (
        list(map(table.find_column, step.by)),
        RowGroups.from_table(table, step.by),
        context.writer,
    )
    check_new_names([*(key.name for key in keys), *map(normalize_name, step.columns)])
    if not groups.group_count:
        raise DataError(f"every row has a missing value in `by` ({', '.join(step.by)})")
    representative_rows = np.zeros(groups.group_count + 1, np.intp)
    representative_rows[groups.codes] = np.arange(table.row_count)
    collapsed = build_table(
        table, RowSubset(table, representative_rows[:-1]).copy_columns(keys, writer)
    )
    source_table = create_step_table(table, context)

    def summarize_by_group(
        _: Table, summary: AggregateCall, name: str, writer: StoreWriter
    ) -> NewColumn:
        nested_summaries = (
            call
            for call in iter_cross_row_calls(summary.argument)
            if isinstance(call, AggregateCall)
        )
        if summary.group_columns or not all(call.group_columns for call in nested_summaries):
            raise FormulaError(
                f"{name}: in `collapse`, a summary takes no by=, and a nested summary needs by="
            )
        values, kind = summarize_groups(source_table, summary, groups)
        return NewColumn(write_numeric_column(name, kind, [values], writer))

    for name, expression in step.columns.items():
        with prefix_errors(name):
            for column_name in (node := parse_step_expression(expression)).columns:
                if table.has_column(column_name) and not (
                    collapsed.has_column(column_name) or parse_cross_row_call(column_name)
                ):
                    raise FormulaError(
                        f"{column_name} needs a summary here, such as mean({column_name})"
                    )
            computing_table = ComputingTable.from_table(collapsed, summarizer=summarize_by_group)
            collapsed = add_columns(
                collapsed, [evaluate_column(computing_table, node, normalize_name(name), writer)]
            )
    dropped_count = int((groups.codes == UNSEEN).sum())
    note = (
        f"{format_count(dropped_count, 'row')} left out for a missing key" if dropped_count else ""
    )
    return StepResult(collapsed, note)
