"""Gram matrices of many small column sets, computed from only the products that they require."""

from dataclasses import dataclass

import numpy as np

from gramfit import tuning
from gramfit.arrays import IndexArray
from gramfit.numerics.double_double import RealArray, assign, create_zeros
from gramfit.numerics.products import Precision, matmul


@dataclass(frozen=True)
class SparseProductPlan:
    """The products of each variable with the common variables and itself, plus extra pairs."""

    common_variables: IndexArray  # indices of the variables that occur in many sets
    extra_pairs: IndexArray  # (2, pairs)
    product_indices: IndexArray  # (sets, m, m): the index of each Gram entry among the products

    @classmethod
    def from_column_sets(cls, column_sets: IndexArray, variable_count: int) -> SparseProductPlan:
        """Plan the products for `column_sets`, variable indices of shape (sets, m)."""
        use_counts = np.bincount(column_sets.ravel(), minlength=variable_count)
        common = np.flatnonzero(
            use_counts >= min(tuning.MIN_COMMON_COLUMN_USES, len(column_sets) // 2)
        )
        common_position = np.full(variable_count, -1)
        common_position[common] = range(len(common))
        i, j = np.broadcast_arrays(column_sets[:, :, None], column_sets[:, None])
        # One order for (i, j) and (j, i), so that the matrices are exactly symmetric.
        is_swapped = (common_position[i] > common_position[j]) | (
            (common_position[i] == common_position[j]) & (i > j)
        )
        i, j = np.where(is_swapped, j, i), np.where(is_swapped, i, j)
        squares_start = variable_count * len(common)
        product_indices = np.where(
            common_position[j] >= 0, i * len(common) + common_position[j], squares_start + i
        )
        is_extra_pair = (common_position[j] < 0) & (i != j)
        pairs, pair_indices = np.unique(
            (i * variable_count + j)[is_extra_pair], return_inverse=True
        )
        product_indices[is_extra_pair] = squares_start + variable_count + pair_indices
        return cls(common, np.array(np.divmod(pairs, variable_count)), product_indices)

    def compute_grams(self, tiles: RealArray, precision: int) -> RealArray:
        """Return the Gram matrices, (sets, tiles, m, m), of `tiles`, (tiles, variables, rows)."""
        tile_count, variable_count, _ = tiles.shape
        squares_start = variable_count * len(self.common_variables)
        products = create_zeros(
            (tile_count, squares_start + variable_count + self.extra_pairs.shape[1]),
            precision > Precision.DOUBLE,
        )
        common_products = matmul(tiles, tiles[:, self.common_variables].mT, precision)
        assign(
            products, np.s_[:, :squares_start], common_products.reshape(tile_count, squares_start)
        )
        assign(
            products,
            np.s_[:, squares_start : squares_start + variable_count],
            _dot_rows(tiles, tiles, precision),
        )
        for pair_start in range(0, self.extra_pairs.shape[1], variable_count):
            left, right = self.extra_pairs[:, pair_start : pair_start + variable_count]
            product_indices = squares_start + variable_count + pair_start + np.arange(len(left))
            assign(
                products,
                np.s_[:, product_indices],
                _dot_rows(tiles[:, left], tiles[:, right], precision),
            )
        return products[:, self.product_indices].swapaxes(0, 1)


def _dot_rows(left: RealArray, right: RealArray, precision: int) -> RealArray:
    return matmul(left[..., None, :], right[..., None], precision)[..., 0, 0]
