"""Detection of design columns that differ only in the levels of large categories."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from gramfit import tuning
from gramfit.arrays import IndexArray
from gramfit.design.columns import Product
from gramfit.formula.factors import Factor
from gramfit.numerics.categorical_matrix import NO_VARIABLE
from gramfit.numerics.keys import Combinations


@dataclass(frozen=True)
class IndicatorLayout:
    """The mapping from level combinations to the design columns of one indicator block."""

    categories: tuple[Factor, ...]
    levels: Combinations  # the level combinations of `categories` that have columns
    numeric_products: list[
        Product
    ]  # the numeric factors that multiply each combination's indicator
    columns: IndexArray  # (combinations + 1, numbers); the last row is for all other combinations


def find_indicator_layouts(products: list[Product]) -> list[IndicatorLayout]:
    """Return a layout for each combination of categories that has many columns in `products`."""
    columns_by_categories: dict[tuple[Factor, ...], list[int]] = defaultdict(list)
    for column_index, product in enumerate(products):
        columns_by_categories[
            tuple(part.factor for part in product if part.level is not None)
        ].append(column_index)
    return [
        _build_layout(categories, columns, [products[column_index] for column_index in columns])
        for categories, columns in columns_by_categories.items()
        if categories and len(columns) >= tuning.MIN_INDICATOR_BLOCK_COLUMNS
    ]


def _build_layout(
    categories: tuple[Factor, ...], column_indices: list[int], products: list[Product]
) -> IndicatorLayout:
    level_values = [
        [part.level for part in product if part.level is not None] for product in products
    ]
    levels, codes = Combinations.factorize_columns(list(np.array(level_values, float).T))
    # Specs that order a term's factors differently can name one column twice.
    slots: dict[tuple[Product, int], int] = {}
    use_counts: dict[tuple[Product, int], int] = defaultdict(int)
    slot_indices = []
    for product, code in zip(products, codes.tolist()):
        numbers = tuple(part for part in product if part.level is None)
        slot_indices.append(slots.setdefault((numbers, use_counts[numbers, code]), len(slots)))
        use_counts[numbers, code] += 1
    columns = np.full((len(levels) + 1, len(slots)), NO_VARIABLE)
    columns[codes, slot_indices] = column_indices
    return IndicatorLayout(categories, levels, [numbers for numbers, _ in slots], columns)
