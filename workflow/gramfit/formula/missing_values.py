"""Finds the rows where an expression's value is missing, by three-valued logic.

Missing differs from NaN: `sqrt(-1)` is an error, and not a reason to drop a row.
"""

import functools
from collections.abc import Iterable

import numpy as np

from gramfit.arrays import BoolArray
from gramfit.data.rows import Block
from gramfit.formula.evaluator import Evaluator
from gramfit.formula.expression import NA, Node


def compute_missing_mask(node: Node, block: Block) -> BoolArray:
    """Return the mask of the rows of `block` where `node` is missing."""
    if node.op == "column":
        return np.asarray(np.isnan(block.get_values(node.value)))
    if node.op == "isna" or not node.args:
        return np.full(len(block), node.op == NA)
    argument_masks = [compute_missing_mask(argument, block) for argument in node.args]
    if node.op == "coalesce":
        return functools.reduce(np.logical_and, argument_masks)
    # A transform depends on the rows fitted, so its values cannot decide which those are.
    if node.op == "where" and not node.args[0].transforms:
        is_true = Evaluator(block, {}).evaluate_values(node.args[0]) != 0
        return np.asarray(
            argument_masks[0] | np.where(is_true, argument_masks[1], argument_masks[2])
        )
    missing_mask: BoolArray = functools.reduce(np.logical_or, argument_masks)
    if node.op not in ("and", "or"):
        return missing_mask
    for operand in node.args:
        if not operand.transforms:
            truth = Evaluator(block, {}).evaluate_values(operand)
            missing_mask = missing_mask & ~(truth == 0 if node.op == "and" else abs(truth) > 0)
    return missing_mask


def compute_missing_masks_by_column(
    required_expressions: Iterable[Node], block: Block
) -> dict[str, BoolArray]:
    """Return masks of the rows that miss any of `required_expressions`, by causing column."""
    masks: dict[str, BoolArray] = {}
    for expression in required_expressions:
        missing_mask = unattributed_mask = compute_missing_mask(expression, block)
        for name in expression.columns:
            column_mask = (
                missing_mask
                if expression.op == "column"
                else missing_mask & np.isnan(block.get_values(name))
            )
            masks[name], unattributed_mask = (
                masks.get(name, False) | column_mask,
                unattributed_mask & ~column_mask,
            )
        if expression.has_na:
            masks[NA] = masks.get(NA, False) | unattributed_mask
    return masks
