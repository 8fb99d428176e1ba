"""Applying a dataset's steps in order."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from gramfit.config.dataset import Dataset
from gramfit.config.steps import Panel, Step
from gramfit.data.describe import StepRecord
from gramfit.data.history import AppliedStep
from gramfit.data.rows import RowReader
from gramfit.data.store import StoreWriter, open_store
from gramfit.data.table import Table
from gramfit.errors import prefix_errors
from gramfit.formula.cross_row_calls import has_lags, parse_step_expression
from gramfit.parallel import report_progress
from gramfit.reading.column_projection import extract_column_patterns, find_unprojected_indices
from gramfit.steps.base import StepContext, StepResult
from gramfit.steps.collapse import collapse_groups
from gramfit.steps.derive import derive_columns
from gramfit.steps.join import join_dataset
from gramfit.steps.keep import drop_incomplete_rows, keep_rows
from gramfit.steps.panel import TimelineCache, infer_calendar_step
from gramfit.steps.reshape import stack_columns, transpose_table
from gramfit.text import fold_name

STEPS: dict[str, Callable[[Table, Any, StepContext], StepResult]] = {
    "join": join_dataset,
    "derive": derive_columns,
    "keep": keep_rows,
    "collapse": collapse_groups,
    "stack": stack_columns,
    "transpose": transpose_table,
}


def prepare_dataset(
    name: str, settings: Dataset, start: Table, others: Mapping[str, Table], target: Path | None
) -> tuple[Table, list[StepRecord]]:
    """Apply the steps in `settings`; return the resulting table and a record of each step.

    `start` is the table of the source files or of the `from` dataset, and `others` are the joined
    datasets. New columns are stored at `target`, or in memory if None. Others are not copied.
    """
    records, history = [], list(start.history)
    if settings.parent and start.settings.drop_missing:
        history.append(AppliedStep("drop_missing", start_table=start))
    with open_store(target) as writer:
        table, context = (
            _build_initial_table(name, settings, start, writer),
            StepContext(writer, others),
        )
        configured_panel = table.settings.panel
        start_table = table
        for step_number, step in enumerate(settings.steps, 1):
            if step.keep and table.settings.panel:
                table = _replace_panel(table, infer_calendar_step(table, table.settings.panel))
            report_progress(f"step {step_number}: {step.kind}")
            with prefix_errors(f"datasets.{name}, step {step_number} ({step.kind})"):
                result = STEPS[step.kind](table, getattr(step, step.kind), context)
            step_settings = step.model_dump(mode="json", exclude_defaults=True)[step.kind]
            records.append(
                StepRecord(
                    step.kind,
                    _format_settings(step_settings),
                    table.row_count,
                    result.table.row_count,
                    result.note,
                )
            )
            applied = result.history or [_record_step(step, table, result.table, others, history)]
            history += (replace(record, start_table=start_table) for record in applied)
            table = result.table
            if configured_panel and _defines_column(step, configured_panel.time):
                table = _replace_panel(table, configured_panel)  # discards an inferred step
    with prefix_errors(f"datasets.{name}"):
        final_settings = _resolve_final_settings(settings, table, context.timeline_cache)
    return replace(table, settings=final_settings, history=tuple(history)), records


def _record_step(
    step: Step,
    before: Table,
    after: Table,
    datasets: Mapping[str, Table],
    previous_steps: list[AppliedStep],
) -> AppliedStep:
    """Return the record of a step other than `derive`, which turned `before` into `after`."""
    if step.join:
        key_names = tuple(map(before.resolve_name, step.join.by))
        outputs = tuple(after.names[len(before.names) :])
        schema, joined_table = (
            RowReader(before).build_schema(key_names),
            datasets[step.join.dataset],
        )
        return AppliedStep("join", step, outputs, key_names, schema, joined_table=joined_table)
    # Record only derived inputs: they determine which steps a model needs.
    derived = [record.outputs[0] for record in previous_steps if record.kind == "derive"]
    unused = find_unprojected_indices(
        derived, extract_column_patterns(step.model_dump(mode="json", exclude_defaults=True))
    )
    inputs = tuple(name for index, name in enumerate(derived) if index not in unused)
    return AppliedStep(step.kind, step, inputs=inputs)


def _build_initial_table(name: str, settings: Dataset, start: Table, writer: StoreWriter) -> Table:
    if not settings.parent:
        with prefix_errors(f"datasets.{name}: `types` and `read` name columns of the source"):
            for column in (
                *settings.types,
                *settings.read.fold_case,
                *settings.read.missing_by_column,
            ):
                start.find_column(column)
        return replace(start, settings=settings)
    parent = start.settings
    inherited = {"read": parent.read, "types": parent.types, "id": settings.id or parent.id}
    inherited["panel"] = settings.panel or parent.panel
    table = drop_incomplete_rows(start, writer)
    return replace(table, name=name, settings=settings.model_copy(update=inherited))


def _replace_panel(table: Table, panel: Panel) -> Table:
    return replace(table, settings=table.settings.model_copy(update={"panel": panel}))


def _defines_column(step: Step, name: str) -> bool:
    new_names = step.derive or (step.collapse.columns if step.collapse else {})
    return fold_name(name) in map(fold_name, new_names)


def _resolve_final_settings(
    configured: Dataset, table: Table, timeline_cache: TimelineCache
) -> Dataset:
    """Return the settings after the last step.

    An inherited `id` or `panel` is dropped if its columns are gone; a `configured` one raises.
    """
    for name in configured.id:
        table.find_column(name)
    settings, panel = table.settings, table.settings.panel
    if panel and all(map(table.has_column, [*panel.unit, panel.time])):
        panel = timeline_cache.get_timeline(table, panel).panel if configured.panel else panel
    elif panel and configured.panel and not any(map(_has_lags, configured.steps)):
        timeline_cache.get_timeline(table, panel)  # raises, naming the absent column
    else:
        panel = None
    return settings.model_copy(
        update={"panel": panel, "id": tuple(filter(table.has_column, settings.id))}
    )


def _format_settings(settings: Any) -> str:
    if isinstance(settings, dict):
        return (
            "{"
            + ", ".join(f"{key}: {_format_settings(value)}" for key, value in settings.items())
            + "}"
        )
    return f"[{', '.join(settings)}]" if isinstance(settings, list) else str(settings)


def _has_lags(step: Step) -> bool:
    return any(has_lags(parse_step_expression(text)) for text in step.expressions)
