"""Evaluating an expression to a new column."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from gramfit.arrays import Array, FloatArray, IndexArray
from gramfit.data.column import InvalidCells, Kind
from gramfit.data.rows import Block, RowReader
from gramfit.data.schema import look_up_codes
from gramfit.data.store import StoreWriter
from gramfit.data.table import Table
from gramfit.errors import FormulaError
from gramfit.formula.binding import ColumnBinder
from gramfit.formula.evaluator import BRANCHING_OPS, Evaluator, get_branches
from gramfit.formula.expression import NA, Node
from gramfit.formula.functions import FUNCTIONS
from gramfit.formula.missing_values import compute_missing_mask
from gramfit.parallel import map_ordered
from gramfit.steps.columns import (
    NewColumn,
    format_inherited_error,
    iter_blocks,
    write_label_column,
    write_numeric_column,
)


def evaluate_column(table: Table, node: Node, name: str, writer: StoreWriter) -> NewColumn:
    """Evaluate `node` on `table` as column `name`, which inherits its inputs' invalid cells."""
    node = ColumnBinder(RowReader(table).resolve_name).bind_node(node)
    inputs = list(map(table.find_column, node.columns))
    if node.op == "column":
        (column,) = inputs
        dictionary = table.get_dictionary(column) if column.kind == "category" else None
        return NewColumn(replace(column, name=name), dictionary)
    kind = infer_kind(node, RowReader(table))
    new_column = (
        _evaluate_categorical(table, node, name, writer)
        if kind == "category"
        else _evaluate_numeric(table, node, name, kind, writer)
    )
    new_column.column.invalid_cells[:0] = [
        InvalidCells(invalid.rows, format_inherited_error(table, column, invalid, invalid.rows[0]))
        for column in inputs
        for invalid in table.list_invalid_cells(column)
        if len(invalid.rows)
    ]
    return new_column


def infer_kind(node: Node, rows: RowReader) -> Kind:
    """Return the column kind that `node` evaluates to."""
    if node.labels or (node.op == "constant" and isinstance(node.value, str)):
        return "category"
    if node.op in ("+", "-"):
        is_date = [infer_kind(argument, rows) == "date" for argument in node.args]
        return (
            "date"
            if is_date == [True, False] or (is_date, node.op) == ([False, True], "+")
            else "number"
        )
    if node.op in (*BRANCHING_OPS, "minimum", "maximum"):
        kinds = {infer_kind(argument, rows) for argument in get_branches(node) if argument.op != NA}
        if "category" in kinds and (len(kinds) > 1 or node.op not in BRANCHING_OPS):
            raise FormulaError(f"{node.op}() cannot mix labels with numbers, or compare them")
        return kinds.pop() if len(kinds) == 1 else "number"
    return Evaluator(rows.get_block(0, 0), {}).get_kind(node)  # type: ignore[return-value]


def _evaluate_numeric(
    table: Table, node: Node, name: str, kind: Kind, writer: StoreWriter
) -> NewColumn:
    invalid_rows: list[IndexArray] = []

    def evaluate_block(block: Block) -> tuple[Array, Array]:
        block_values = Evaluator(block, {}).evaluate_level_keys(node)
        nonfinite = block.filter_rows(~np.isfinite(block_values))
        return block_values, nonfinite.row_indices[~compute_missing_mask(node, nonfinite)]

    def iter_values() -> Iterator[Array]:
        for numbers, rows in map_ordered(evaluate_block, iter_blocks(table)):
            invalid_rows.append(rows)
            yield numbers

    column = write_numeric_column(name, kind, iter_values(), writer)
    column.add_invalid_cells(
        invalid_rows,
        "its expression gives no finite number here, as log(0) does. "
        "Leave such rows out with `keep`, or make them missing with where(x > 0, log(x), NA).",
    )
    return NewColumn(column)


def _evaluate_categorical(table: Table, node: Node, name: str, writer: StoreWriter) -> NewColumn:
    levels = _collect_levels(node, RowReader(table)).unique(maintain_order=True)
    if all(leaf.op == "constant" for leaf in _iter_leaves(node)):
        levels = levels.sort()  # as they would be in a file
    codes = (_evaluate_codes(node, block, levels) for block in iter_blocks(table))
    return write_label_column(name, levels, codes, writer)


def _iter_leaves(node: Node) -> Iterator[Node]:
    """Yield the non-NA leaves of the branching expression `node`."""
    if node.op in BRANCHING_OPS:
        for argument in get_branches(node):
            yield from _iter_leaves(argument)
    elif node.op != NA:
        yield node


def _collect_levels(node: Node, rows: RowReader) -> pl.Series:
    leaves = sorted(_iter_leaves(node), key=lambda leaf: leaf.op == "constant")
    return pl.concat([_get_leaf_labels(leaf, rows) for leaf in leaves])


def _get_leaf_labels(leaf: Node, rows: RowReader) -> pl.Series:
    if leaf.op == "column":
        return rows.get_labels(leaf.value).texts
    return pl.Series(leaf.labels or [leaf.value])


def _evaluate_codes(node: Node, block: Block, levels: pl.Series) -> FloatArray:
    """Return each row's index in `levels`, or NaN."""
    if node.op == NA:
        return np.full(len(block), np.nan)
    if node.op in BRANCHING_OPS:
        conditions = (
            [Evaluator(block, {}).evaluate_values(node.args[0])] if node.op == "where" else []
        )
        choices = [_evaluate_codes(argument, block, levels) for argument in get_branches(node)]
        return FUNCTIONS[node.op][0](*conditions, *choices)
    level_indices = (
        _get_leaf_labels(node, block.reader).cast(pl.Enum(levels)).to_physical().to_numpy()
    )
    leaf_codes = (
        np.zeros(len(block))
        if node.op == "constant"
        else Evaluator(block, {}).evaluate_level_keys(node)
    )
    return look_up_codes(level_indices, leaf_codes)
