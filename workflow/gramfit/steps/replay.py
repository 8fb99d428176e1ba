"""Applies the fitted dataset's steps to new rows, with summaries frozen at their fitted values.

docs/preparing.md, "New rows", states the rules.
"""

import itertools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gramfit import tuning
from gramfit.data.chunks import ColumnChunk
from gramfit.data.history import AbsentColumn, AppliedStep, History
from gramfit.data.labels import CategoryDictionary
from gramfit.data.new_rows import NewRows
from gramfit.data.rows import ALL_ROWS
from gramfit.data.store import StoreWriter, open_store
from gramfit.data.table import Table
from gramfit.errors import DataError, GramfitError, prefix_errors
from gramfit.formula.cross_row_calls import (
    AggregateCall,
    parse_cross_row_call,
    parse_step_expression,
)
from gramfit.steps.base import StepContext
from gramfit.steps.columns import (
    NewColumn,
    add_columns,
    write_categorical_column,
    write_numeric_column,
)
from gramfit.steps.computing_table import ComputingTable, create_new_rows
from gramfit.steps.expressions import evaluate_column
from gramfit.steps.join import join_dataset
from gramfit.steps.keep import drop_incomplete_rows
from gramfit.steps.prepare import STEPS
from gramfit.text import fold_name


def replay_steps(table: Table, fitted_history: History) -> Table:
    """Return `table` with the columns that the steps of `fitted_history` give its rows."""
    if fitted_history not in table.replay_cache:
        with open_store(None) as writer:
            table.replay_cache[fitted_history] = _replay(table, fitted_history, writer)
    return table.replay_cache[fitted_history]


def _replay(table: Table, fitted_history: History, writer: StoreWriter) -> Table:
    shared_count = _count_shared_steps(fitted_history, table.history)
    fitted_steps = [step for step in fitted_history[shared_count:] if not step.is_filter]
    table_steps = table.history[shared_count:]
    repeats = _match_steps(table_steps, fitted_steps)
    has_other_steps = any(not step.is_filter and step not in repeats for step in table_steps)
    # The rows are taken to be in the shape that the last reshape gave, unless they repeat it.
    remaining: list[AppliedStep] = []
    for step in fitted_steps:
        if step not in repeats.values():
            remaining = [] if step.is_reshape else [*remaining, step]

    if repeats and (
        any(step.summaries for step in repeats.values()) or (remaining and not has_other_steps)
    ):
        return _rerun_table_steps(
            table, table_steps, fitted_steps, repeats, [] if has_other_steps else remaining, writer
        )
    is_prepared = has_other_steps or _has_output_without_inputs(table, remaining)
    return _apply_steps(table, remaining, is_prepared, writer)


def _count_shared_steps(fitted_history: History, table_history: History) -> int:
    """Return the number of leading steps that belong to a dataset which both come from."""

    def is_shared(pair: tuple[AppliedStep, AppliedStep]) -> bool:
        fitted, current = (step.start_table for step in pair)
        return (
            fitted is not None
            and current is not None
            and (fitted.name, fitted.settings.source) == (current.name, current.settings.source)
            and pair[0].step == pair[1].step
        )

    return len(list(itertools.takewhile(is_shared, zip(fitted_history, table_history))))


def _match_steps(
    table_steps: History, fitted_steps: list[AppliedStep]
) -> dict[AppliedStep, AppliedStep]:
    """Map each of `table_steps` that repeats one of `fitted_steps`, in order, to that step."""
    signatures, repeats, start = list(map(_get_signature, fitted_steps)), {}, 0
    for step in table_steps:
        if step.step and (signature := _get_signature(step)) in signatures[start:]:
            start = signatures.index(signature, start) + 1
            repeats[step] = fitted_steps[start - 1]
    return repeats


def _get_signature(step: AppliedStep) -> object:
    """Return a value that is equal for two spellings of one step."""
    if step.step and step.step.derive:
        node = parse_step_expression(step.step.expressions[0])
        parts = [
            fold_name(part.value).replace(" ", "") if part.op == "column" else (part.op, part.value)
            for part in node.walk()
        ]
        return fold_name(step.outputs[0]), parts
    return step.step


def _rerun_table_steps(
    table: Table,
    table_steps: History,
    fitted_steps: list[AppliedStep],
    repeats: dict[AppliedStep, AppliedStep],
    remaining: list[AppliedStep],
    writer: StoreWriter,
) -> Table:
    """Make `table` again, with the fitted step for each of `repeats`, and `remaining` between."""
    result = table_steps[0].start_table
    assert result is not None
    is_prepared = _has_output_without_inputs(result, remaining)
    for table_step in table_steps:
        assert table_step.start_table is not None
        result = replace(result, name=table.name, settings=table_step.start_table.settings)
        if fitted_step := repeats.get(table_step):
            earlier_steps = set(fitted_steps[: fitted_steps.index(fitted_step)])
            pending_steps = [step for step in remaining if step in earlier_steps]
            result, remaining = (
                _apply_steps(result, pending_steps, is_prepared, writer),
                remaining[len(pending_steps) :],
            )
        with prefix_errors(f"datasets.{table.name} ({table_step.kind}), with the fitted summaries"):
            if fitted_step and fitted_step.kind == "derive":
                result = add_columns(result, [_derive_frozen(result, fitted_step, writer)])
            else:
                result = _run_step(result, table_step, writer)
    return replace(_apply_steps(result, remaining, is_prepared, writer), settings=table.settings)


def _run_step(table: Table, step: AppliedStep, writer: StoreWriter) -> Table:
    if step.step is None:
        return drop_incomplete_rows(table, writer)
    joined = {step.joined_table.name: step.joined_table} if step.joined_table else {}
    return STEPS[step.kind](table, getattr(step.step, step.kind), StepContext(writer, joined)).table


def _has_output_without_inputs(table: Table, steps: list[AppliedStep]) -> bool:
    """Return whether `table` has a derived column that `steps` could not have made from it."""
    available: set[str] = set()
    read_columns: set[str] = set()  # `x: x / n` is no evidence, since raw rows have an x too
    for step in steps:
        read_columns.update(step.inputs)
        if all(name in available or table.has_column(name) for name in step.inputs):
            available.update(step.outputs if step.kind == "derive" or step.joined_table else ())
        elif step.kind == "derive" and any(map(table.has_column, set(step.outputs) - read_columns)):
            return True
    return False


def _apply_steps(
    table: Table, steps: list[AppliedStep], is_prepared: bool, writer: StoreWriter
) -> Table:
    """Apply `derive` and `join` steps. If `is_prepared`, only add the columns that are absent."""
    table.requested_columns.update(name for step in steps for name in step.inputs)
    result = table
    for index, step in enumerate(steps):
        names = list(step.outputs)
        if is_prepared or step.kind == "join":
            names = [name for name in names if not table.has_column(name)]
        # In prepared rows these have the values that later steps gave them.
        overwritten = (
            name for later in steps[index:] for name in later.outputs if table.has_column(name)
        )
        if not names or (is_prepared and not set(step.inputs).isdisjoint(overwritten)):
            continue
        if step.kind == "derive" and step.step is None:
            continue  # a saved model omits the expression of a column that it does not use
        try:
            columns = _make_columns(result, step, names, writer)
        except GramfitError as error:  # deferred until one of these columns is used
            columns = [_make_absent_column(result, name, step, error) for name in names]
        result = add_columns(result, columns)
    return result


def _make_columns(
    table: Table, step: AppliedStep, names: list[str], writer: StoreWriter
) -> list[NewColumn]:
    """Return the columns `names` of a `derive` or `join`, spelled as `table` spells them."""
    if step.kind == "derive":
        return [_derive_frozen(table, step, writer)]
    if not (step.step and step.step.join and step.joined_table):
        raise DataError("a saved model does not hold the dataset that was joined")
    # Only the keys, since `join` refuses a column that both sides have.
    converted = _convert_inputs(table, step, writer)
    keys = list(map(converted.find_column, step.inputs))
    key_names = [column.name for column in keys]
    key_table = Table(table.name, table.settings, table.partitions, key_names, keys.__getitem__)
    key_table.dictionaries = converted.dictionaries
    context = StepContext(writer, {step.step.join.dataset: step.joined_table})
    joined = join_dataset(key_table, step.step.join, context).table
    return [NewColumn(joined.find_column(name), joined.dictionaries.get(name)) for name in names]


def _make_absent_column(
    table: Table, name: str, step: AppliedStep, cause: GramfitError
) -> NewColumn:
    problem = f"new rows need column {name!r}, which the fitted `{step.kind}` step cannot make"
    chunks = [ColumnChunk(0, table.row_count, 0)]
    return NewColumn(
        AbsentColumn(_get_spelling(table, name), chunks, error_message=f"{problem}: {cause}")
    )


def _get_spelling(table: Table, name: str) -> str:
    return table.resolve_name(name) if table.has_column(name) else name


def _derive_frozen(table: Table, step: AppliedStep, writer: StoreWriter) -> NewColumn:
    """Evaluate a `derive` step on `table`. A group that was not fitted has missing summaries."""
    assert step.step and step.schema
    rows = create_new_rows(table, step.schema)
    summaries = {parse_cross_row_call(text): summary for text, summary in step.summaries.items()}

    def look_up_summary(_: Table, call: AggregateCall, name: str, writer: StoreWriter) -> NewColumn:
        summary = summaries[call]
        keys, values = summary.keys, np.append(summary.values, np.nan)
        blocks = (
            values[keys.find_codes(block)] if keys else np.full(len(block), values[0])
            for block in itertools.starmap(rows.get_block, _iter_ranges(table))
        )
        return NewColumn(write_numeric_column(name, summary.kind, blocks, writer))

    converted = _convert_inputs(table, step, writer)
    computing_table = ComputingTable.from_table(
        converted, step.schema.panel, summarizer=look_up_summary, checks_step=False
    )
    node = parse_step_expression(step.step.expressions[0])
    return evaluate_column(computing_table, node, _get_spelling(table, step.outputs[0]), writer)


def _convert_inputs(table: Table, step: AppliedStep, writer: StoreWriter) -> Table:
    """Return `table` with the inputs of `step` in their fitted types, labels and codes."""
    assert step.schema
    rows, converted = NewRows(table, step.schema), []
    for name in step.inputs:
        column, kind = table.find_column(name), rows.get_kind(name)
        if column.error_message:
            raise DataError(column.error_message)
        if column.kind == kind != "category" and not rows.get_codebook(name).value_labels:
            continue
        blocks = (rows.read(name, start, stop) for start, stop in _iter_ranges(table))
        if kind == "category":
            labels = rows.get_labels(name)
            dictionary = CategoryDictionary(
                labels.texts, labels.values, {}, np.empty(0), [], labels.folds_case, labels.order
            )
            new_column = write_categorical_column(column.name, dictionary, blocks, writer)
        else:
            new_column = NewColumn(write_numeric_column(column.name, kind, blocks, writer))  # type: ignore[arg-type]
        new_column.column.codebook, new_column.column.invalid_cells = (
            rows.get_codebook(name),
            table.list_invalid_cells(column),
        )
        converted.append(new_column)
    return add_columns(table, converted)


def _iter_ranges(table: Table) -> Iterator[tuple[int, int]]:
    return ALL_ROWS.iter_ranges(table.row_count, tuning.COLUMN_BLOCK_ROWS)
