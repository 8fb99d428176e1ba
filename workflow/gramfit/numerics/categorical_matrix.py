"""A design matrix that omits the zeros of its high-cardinality categorical terms.

A row is nonzero only in the columns of its level. The level is therefore one more key of the keyed
products, whose cost does not depend on the number of levels.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from gramfit import tuning
from gramfit.arrays import Array, FloatArray, IndexArray
from gramfit.numerics.double_double import RealArray, assign, round_to_double
from gramfit.numerics.matrix import GramEntries, Matrix, QuadraticForm
from gramfit.numerics.normal_equations import compute_gram
from gramfit.numerics.products import Precision, matmul
from gramfit.numerics.tiles import RowKeys, build_tiles, compute_keyed_product

NO_VARIABLE = -1
_HIGH_LEVERAGE = 0.1


@dataclass(frozen=True)
class IndicatorBlock:
    """A few values per row, which belong to the variables of the row's level."""

    values: RealArray  # (slots, rows)
    levels: IndexArray  # (rows,)
    variable_indices: IndexArray  # (levels, slots): the variable of each value, or NOWHERE

    @cached_property
    def entries(self) -> tuple[IndexArray, FloatArray]:
        """The variable index of every value, and the values, zeroed where that is NOWHERE."""
        variables = self.variable_indices.T[:, self.levels]
        return variables, round_to_double(self.values) * (variables != NO_VARIABLE)


@dataclass(frozen=True)
class CategoricalMatrix(Matrix):
    """A matrix of indicator blocks. The first holds the dense variables, as a single level.

    Fits are applied to it in double precision, so it suits only well-conditioned fits.
    """

    blocks: list[IndicatorBlock]
    variable_count: int

    def __len__(self) -> int:
        return self.variable_count

    def to_dense(self) -> FloatArray:
        row_count = len(self.blocks[0].levels)
        return self.sum_by_code(np.arange(row_count), row_count)

    def select_variables(self, selection: Array | slice) -> CategoricalMatrix:
        kept_indices = np.arange(self.variable_count)[selection]
        new_indices = np.full(self.variable_count + 1, NO_VARIABLE)
        new_indices[kept_indices] = np.arange(len(kept_indices))
        blocks: list[IndicatorBlock] = []
        for block in self.blocks:
            renumbered = new_indices[block.variable_indices]
            if (is_used := (renumbered != NO_VARIABLE).any(0)).any() or not blocks:
                values = block.values if is_used.all() else block.values[is_used]
                blocks.append(IndicatorBlock(values, block.levels, renumbered[:, is_used]))
        return CategoricalMatrix(blocks, len(kept_indices))

    def assign_last_variable(self, values: FloatArray) -> None:
        assign(self.blocks[0].values, -1, values)

    def select_rows(self, row_indices: IndexArray) -> CategoricalMatrix:
        blocks = [
            IndicatorBlock(
                block.values[:, row_indices], block.levels[row_indices], block.variable_indices
            )
            for block in self.blocks
        ]
        return CategoricalMatrix(blocks, self.variable_count)

    def scale_rows(self, factors: FloatArray) -> CategoricalMatrix:
        blocks = [replace(block, values=block.values * factors) for block in self.blocks]
        return CategoricalMatrix(blocks, self.variable_count)

    def sum_by_code(self, codes: IndexArray, code_count: int) -> FloatArray:
        total = np.zeros((self.variable_count + 1) * code_count)  # NOWHERE indexes the last row
        for block in self.blocks:
            for variables, values in zip(*block.entries):
                np.add.at(total, variables * code_count + codes, values)
        return total.reshape(self.variable_count + 1, code_count)[:-1]

    def compute_weighted_sums(self, weights: FloatArray) -> FloatArray:
        zero_codes = np.zeros(weights.shape[1], np.intp)
        return np.array(
            [self.scale_rows(factors).sum_by_code(zero_codes, 1)[:, 0] for factors in weights]
        )

    def compute_gram_entries(self, keys: RowKeys, precision: int) -> GramEntries:
        pairs = itertools.combinations_with_replacement(self.blocks, 2)
        return [
            entry
            for pair in pairs
            for entry in _compute_cross_products(*pair, keys.codes, precision)
        ]

    def apply_maps(self, maps: RealArray, keys: RowKeys, precision: int) -> FloatArray:
        (dense_block, *indicator_blocks), weights = self.blocks, round_to_double(maps)
        dense_maps = weights[..., dense_block.variable_indices[0]]
        result = compute_keyed_product(dense_maps, dense_block.values, keys.tiles, Precision.DOUBLE)
        for block in indicator_blocks:
            for variables, values in zip(*block.entries):
                result += weights[keys.index, :, variables].T * values
        return result

    def evaluate_quadratic_form(
        self, form: QuadraticForm, keys: RowKeys, precision: int
    ) -> FloatArray:
        dense_block, *indicator_blocks = self.blocks
        dense_form = form.matrix[
            :, dense_block.variable_indices[0][:, None], dense_block.variable_indices[0]
        ]
        mapped = compute_keyed_product(dense_form, dense_block.values, keys.tiles, Precision.DOUBLE)
        total: FloatArray = np.einsum("ij,ij->j", mapped, round_to_double(dense_block.values))
        for block, other_block in itertools.product(indicator_blocks, self.blocks):
            other_variables, other_values = other_block.entries
            for variables, values in zip(*block.entries):
                weights = form.matrix[keys.index, variables, other_variables]
                products = np.einsum("ij,ij->j", weights, other_values) * values
                total += 2 * products if other_block is dense_block else products
        return total

    def compute_unit_leverages(
        self, bread: QuadraticForm, keys: RowKeys, precision: int, weights: FloatArray | float
    ) -> FloatArray:
        leverages = self.evaluate_quadratic_form(bread, keys, precision)
        # The quadratic form loses twice as many digits as a row of Q, so high leverages are
        # recomputed from Q.
        high_indices = np.flatnonzero(leverages * weights > _HIGH_LEVERAGE)
        for start in range(0, len(high_indices), tuning.DENSE_ROWS):
            row_indices = high_indices[start : start + tuning.DENSE_ROWS]
            leverages[row_indices] = (
                self.select_rows(row_indices).apply_maps(
                    bread.outer, keys.select_rows(row_indices), Precision.DOUBLE
                )
                ** 2
            ).sum(0)
        return leverages

    def get_values_outside_grams(self) -> list[RealArray]:
        return [block.values for block in self.blocks[1:]]


def _compute_cross_products(
    a: IndicatorBlock, b: IndicatorBlock, keys: IndexArray | None, precision: int
) -> Iterator[tuple[Any, RealArray]]:
    """Yield Gram indices and the products of blocks `a` and `b`, summed by key and level pair."""
    a_level_count, b_level_count = len(a.variable_indices), 1 if a is b else len(b.variable_indices)
    packed_keys = (0 if keys is None else keys.astype(np.int64) * a_level_count) + a.levels
    packed_keys = packed_keys if a is b else packed_keys * b_level_count + b.levels
    for tiles in build_tiles(packed_keys if packed_keys.any() else None, len(packed_keys)):
        left = tiles.gather_rows(a.values)
        if a is b:
            products = compute_gram(left, precision)
        else:
            products = matmul(left, tiles.gather_rows(b.values).mT, precision)
        quotient, b_level = np.divmod(tiles.keys, b_level_count)
        key, a_level = np.divmod(quotient, a_level_count)
        rows, columns = (
            a.variable_indices[a_level],
            b.variable_indices[a_level if a is b else b_level],
        )
        is_entry = (rows != NO_VARIABLE)[:, :, None] & (columns != NO_VARIABLE)[:, None, :]
        tile_index, row, column = np.nonzero(is_entry)
        key = key[tile_index]
        row = rows[tile_index, row]
        column = columns[tile_index, column]
        products = products[is_entry]
        yield (key, row, column), products
        if a is not b:
            yield (key, column, row), products
