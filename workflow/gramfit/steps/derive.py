"""`derive`: new columns from expressions."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from gramfit.config.steps import Panel, Step
from gramfit.data.history import AppliedStep, FrozenSummary
from gramfit.data.rows import RowReader
from gramfit.data.store import StoreWriter
from gramfit.data.table import Table
from gramfit.errors import prefix_errors
from gramfit.formula.cross_row_calls import (
    AggregateCall,
    ShiftCall,
    parse_cross_row_call,
    parse_step_expression,
)
from gramfit.formula.expression import Node
from gramfit.steps.base import StepContext, StepResult
from gramfit.steps.columns import NewColumn, add_columns
from gramfit.steps.computing_table import ComputingTable, create_step_table
from gramfit.steps.expressions import evaluate_column
from gramfit.steps.row_subset import RowSubset
from gramfit.text import normalize_name


def derive_columns(table: Table, expressions: dict[str, str], context: StepContext) -> StepResult:
    """Return `table` with a column for each of `expressions`, evaluated in order."""
    history = []
    for name, expression in expressions.items():
        computing_table = create_step_table(table, context)
        with prefix_errors(name):
            new_column = _evaluate_column(
                computing_table,
                parse_step_expression(expression),
                normalize_name(name),
                context.writer,
            )
            history.append(_record_derivation(computing_table, normalize_name(name), expression))
        table = add_columns(table, [new_column])
    return StepResult(table, history=tuple(history))


def _evaluate_column(table: Table, node: Node, name: str, writer: StoreWriter) -> NewColumn:
    """Return `node` as column `name`.

    An alias of an unread column is copied, since its cells are in a cache that may be deleted.
    """
    if (
        node.op == "column"
        and (source := table.find_column(node.columns[0])).name in table.unread_columns
    ):
        return RowSubset(table, np.arange(table.row_count)).copy_column(source, name, writer)
    return evaluate_column(table, node, name, writer)


def _record_derivation(table: ComputingTable, name: str, text: str) -> AppliedStep:
    """Return the record of column `name`, whose expression `text` was just evaluated on `table`."""
    inputs: list[str] = []
    summaries: dict[str, FrozenSummary] = {}
    key_names: list[str] = []
    panel = None
    for column_name in list_dependencies(parse_step_expression(text).columns, table.panel):
        if table.has_column(column_name):
            inputs.append(table.resolve_name(column_name))
        elif (
            isinstance(call := parse_cross_row_call(column_name), AggregateCall)
            and call in table.summaries
        ):
            summaries[column_name] = summary = table.summaries[call]
            key_names += summary.keys.names if summary.keys else ()
        elif isinstance(call, ShiftCall) and table.panel:
            panel = table.timeline_cache.get_timeline(
                table, table.panel
            ).panel  # with its step inferred
    schema = replace(RowReader(table).build_schema([*inputs, *key_names]), panel=panel)
    step = Step(derive={name: text})
    return AppliedStep("derive", step, (name,), tuple(dict.fromkeys(inputs)), schema, summaries)


def list_dependencies(column_names: Iterable[str], panel: Panel | None) -> Iterator[str]:
    """Yield `column_names`, and the columns that their lags and frozen summaries require."""
    for name in column_names:
        yield name
        match parse_cross_row_call(name):
            case ShiftCall(argument=argument) if panel:
                yield from (*list_dependencies(argument.columns, panel), *panel.unit, panel.time)
            case AggregateCall(group_columns=key_names):
                yield from list_dependencies(key_names, panel)
