"""Serialization of a dataset's history, reduced to what a model's predictions need."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gramfit.arrays import Array, FloatArray
from gramfit.config.steps import Step
from gramfit.data.group_index import GroupIndex
from gramfit.data.history import AppliedStep, FrozenSummary, History
from gramfit.data.rows import ALL_ROWS, Block
from gramfit.design.plan import Design
from gramfit.formula.cross_row_calls import parse_step_expression
from gramfit.passes.base import map_blocks
from gramfit.saved.encoders import (
    deserialize_group_index,
    deserialize_schema,
    list_columns,
    select_kept_codes,
    serialize_group_index,
    serialize_schema,
)
from gramfit.saved.formulas import JsonObject
from gramfit.steps.computing_table import create_new_rows
from gramfit.steps.derive import list_dependencies
from gramfit.text import fold_name


def reduce_history(designs: Sequence[Design]) -> History:
    """Return the history of the dataset of `designs`, without its tables or any unused value.

    A step whose column no design needs keeps only its columns' names.
    """
    table = designs[0].rows.table
    if not table.history:
        return ()
    names = [
        *table.settings.id,
        *(name for design in designs for name in list_columns(design.encoder)),
    ]
    required = set(map(fold_name, list_dependencies(names, table.settings.panel)))
    reduced: list[AppliedStep] = []
    changed_later: set[str] = set()
    is_reshaped = False
    for step in reversed(table.history):
        outputs = set(map(fold_name, step.outputs))
        step = replace(step, start_table=None, joined_table=None)
        if step.is_reshape:
            reduced.append(step)
            required |= set(map(fold_name, step.inputs))
            is_reshaped = True
        elif step.kind == "derive" and outputs & required:
            required = (required - outputs) | set(map(fold_name, step.inputs))
            changed_later |= outputs
            summaries = {
                text: summary
                if is_reshaped
                or not summary.keys
                or changed_later & set(map(fold_name, summary.keys.names))
                else _select_fitted_groups(summary, step, designs)
                for text, summary in step.summaries.items()
            }
            reduced.append(replace(step, summaries=summaries))
        elif not step.is_filter:
            reduced.append(AppliedStep(step.kind, outputs=step.outputs, inputs=step.inputs))
        changed_later |= outputs
    return tuple(reversed(reduced))


def _select_fitted_groups(
    summary: FrozenSummary, step: AppliedStep, designs: Sequence[Design]
) -> FrozenSummary:
    """Return `summary` for only the groups in which one of `designs` has a row."""
    keys, schema = summary.keys, step.schema
    assert keys is not None and schema is not None
    rows = create_new_rows(designs[0].rows.table, schema)
    is_fitted = np.zeros(len(keys) + 1, bool)  # the last is for a missing key
    for design in {id(design.sample): design for design in designs}.values():

        def find_groups(block: Block, design: Design = design) -> FloatArray:
            fitted_rows = design.split_block(block)[0].row_indices
            if not len(fitted_rows):
                return fitted_rows
            start, stop = fitted_rows[0], fitted_rows[-1] + 1
            return np.asarray(keys.find_codes(rows.get_block(start, stop))[fitted_rows - start])

        for groups in map_blocks(
            find_groups, design.rows, design.encoder.block_size, "saving", ALL_ROWS
        ):
            is_fitted[groups] = True
    columns = [values[is_fitted[:-1]] for values in keys.combinations.decode_columns()]
    fitted_keys = GroupIndex.from_columns(keys.names, dict(zip(keys.names, columns)))[0]
    return FrozenSummary(fitted_keys, summary.values[is_fitted[:-1]], summary.kind)


def serialize_step(step: AppliedStep) -> JsonObject:
    stored: JsonObject = {"kind": step.kind, "outputs": step.outputs, "inputs": step.inputs}
    if step.step:
        stored["step"] = step.step.model_dump(mode="json", exclude_defaults=True)
    if not (step.step and step.schema):
        return stored
    key_values: dict[str | None, list[Array]] = defaultdict(list)
    for keys in (summary.keys for summary in step.summaries.values() if summary.keys is not None):
        for name, values in zip(keys.names, keys.combinations.decode_columns()):
            key_values[name].append(values)
    levels = {name: np.unique(np.concatenate(values)) for name, values in key_values.items()}
    kept_codes = select_kept_codes(step.schema, levels)
    nodes = list(map(parse_step_expression, step.step.expressions))
    stored["schema"] = serialize_schema(step.schema, step.schema.kinds, levels, nodes)
    stored["summaries"] = [
        {
            "call": text,
            "keys": None
            if summary.keys is None
            else serialize_group_index(summary.keys, kept_codes),
            "values": summary.values,
            "kind": summary.kind,
        }
        for text, summary in step.summaries.items()
    ]
    return stored


def deserialize_step(stored: JsonObject) -> AppliedStep:
    return AppliedStep(
        kind=stored["kind"],
        step=Step.model_validate(stored["step"]) if "step" in stored else None,
        outputs=tuple(stored["outputs"]),
        inputs=tuple(stored["inputs"]),
        schema=deserialize_schema(stored["schema"]) if "schema" in stored else None,
        summaries={
            summary["call"]: FrozenSummary(
                summary["keys"] and deserialize_group_index(summary["keys"]),
                summary["values"],
                summary["kind"],
            )
            for summary in stored.get("summaries", ())
        },
    )
