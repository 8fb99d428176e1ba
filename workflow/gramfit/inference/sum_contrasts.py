"""Coefficients averaged equally over the categories that they interact with, as in type 3."""

import math
from collections.abc import Sequence

import numpy as np

from gramfit.arrays import FloatArray
from gramfit.design.columns import CodedTerm, FactorColumn, Product, list_term_columns
from gramfit.design.encoder import Encoder
from gramfit.formula.factors import Factor


def build_averaging_weights(
    terms: Sequence[CodedTerm], encoder: Encoder, coefficient_indices: Sequence[int]
) -> FloatArray:
    """Return each coefficient's average over the categories that it lacks: (coefficients, k).

    A term's rows span the coefficients that it would have under sum-to-zero contrasts.
    """
    columns = [
        split_product(encoder.products[index], encoder) for index in list_term_columns(terms)
    ]
    indices_by_numbers: dict[frozenset[FactorColumn], list[int]] = {}
    for index, (numbers, _) in enumerate(columns):
        indices_by_numbers.setdefault(numbers, []).append(index)
    # A category with a column for its reference too has no contrasts among those columns.
    fully_coded = {
        (numbers, frozenset(levels), factor)
        for numbers, levels in columns
        for factor, level in levels.items()
        if level == get_reference(factor, encoder)
    }
    weights = np.zeros((len(coefficient_indices), len(columns)))
    for row, (numbers, levels) in enumerate(columns[index] for index in coefficient_indices):
        for column in indices_by_numbers[numbers]:
            other_levels = columns[column][1]
            weight = 1 / math.prod(
                _count_levels(factor, encoder) for factor in other_levels if factor not in levels
            )
            for factor, level in levels.items():
                is_contrast = (numbers, frozenset(levels), factor) not in fully_coded
                reference = get_reference(factor, encoder)
                is_at_level = other_levels.get(factor, level) == level
                is_at_reference = other_levels.get(factor, reference) == reference
                weight *= is_at_level - (is_contrast and is_at_reference)
            weights[row, column] = weight
    return weights


def split_product(
    product: Product, encoder: Encoder
) -> tuple[frozenset[FactorColumn], dict[Factor, float]]:
    """Return a column's numbers, and its level of each category. A boolean is a category too."""
    levels = {}
    for part in product:
        node = part.factor.node
        if part.level is not None and not part.factor.period_name:
            levels[part.factor] = part.level
        elif node.op == "column" and encoder.schema.kinds[node.value] == "boolean":
            levels[part.factor] = 1.0
    return frozenset(part for part in product if part.factor not in levels), levels


def get_reference(factor: Factor, encoder: Encoder) -> float:
    return encoder.categories[factor].references[0] if factor in encoder.categories else 0.0


def _count_levels(factor: Factor, encoder: Encoder) -> int:
    return len(encoder.categories[factor].names) if factor in encoder.categories else 2
