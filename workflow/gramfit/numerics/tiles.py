"""Products by key. Rows are gathered into equal tiles, so one BLAS call serves many keys.

A matrix here has shape (variables, rows). A key says which fit a row belongs to.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gramfit import tuning
from gramfit.arrays import Array, BoolArray, FloatArray, IndexArray
from gramfit.numerics.double_double import DoubleDouble, RealArray, assign, round_to_double
from gramfit.numerics.normal_equations import compute_gram
from gramfit.numerics.products import Precision, combine_variables, matmul


@dataclass(frozen=True)
class TileStack:
    """A stack of tiles of equal length, each with the rows of a distinct key."""

    keys: IndexArray  # (tiles,)
    row_indices: IndexArray | slice  # (tiles, length)
    padding_mask: BoolArray | None = None  # (tiles, length): true past the end of a short tile

    def gather_rows(self, matrix: RealArray) -> RealArray:
        """Gather the tiles of `matrix` into shape (tiles, variables, length), padded with zeros."""
        if isinstance(self.row_indices, slice):
            return matrix[None, :, self.row_indices]
        if isinstance(matrix, DoubleDouble):
            return DoubleDouble(
                round_to_double(self.gather_rows(matrix.high)),
                round_to_double(self.gather_rows(matrix.low)),
            )
        stack = np.take(matrix, self.row_indices, axis=1)
        assign(stack, (slice(None), self.padding_mask), 0.0)
        return stack.swapaxes(0, 1)


def build_tiles(keys: IndexArray | None, row_count: int) -> list[TileStack]:
    """Partition `row_count` rows into tile stacks by `keys`. If that is None, every key is 0."""
    if keys is None:
        zero_key = np.zeros(1, np.intp)
        return [
            TileStack(zero_key, slice(start, start + tuning.TILE_ROWS))
            for start in range(0, row_count, tuning.TILE_ROWS)
        ]
    if not row_count:
        return []
    order = np.argsort(keys.astype(np.min_scalar_type(keys.max())), kind="stable")
    sorted_keys = keys[order]
    starts = np.flatnonzero(np.diff(sorted_keys, prepend=-1))
    remaining_counts = np.diff(starts, append=row_count)
    tile_stacks = []
    while len(starts):
        tile_lengths = np.minimum(remaining_counts, tuning.TILE_ROWS)
        size_classes = np.frexp(tile_lengths - 0.5)[1]  # tiles within a factor of two share a stack
        for size_class in np.unique(size_classes):
            tile_indices = np.flatnonzero(size_classes == size_class)
            offsets = np.arange(tile_lengths[tile_indices].max())
            row_indices = order.take(starts[tile_indices, None] + offsets, mode="clip")
            tile_stacks.append(
                TileStack(
                    sorted_keys[starts[tile_indices]],
                    row_indices,
                    offsets >= tile_lengths[tile_indices, None],
                )
            )
        has_more_rows = remaining_counts > tuning.TILE_ROWS
        starts = starts[has_more_rows] + tuning.TILE_ROWS
        remaining_counts = remaining_counts[has_more_rows] - tuning.TILE_ROWS
    return tile_stacks


def compute_keyed_grams(
    matrix: RealArray, tile_stacks: list[TileStack], precision: int = Precision.DOUBLE
) -> list[tuple[IndexArray, RealArray]]:
    """Return pairs of keys and the Gram matrices of `matrix` to add to those keys' totals."""
    if (
        precision == Precision.DOUBLE
        and len(tile_stacks) > 2
        and isinstance(tile_stacks[0].row_indices, slice)
    ):
        # One call for all of a single key's full tiles.
        full_tile_rows = round_to_double(matrix)[:, : (len(tile_stacks) - 1) * tuning.TILE_ROWS]
        tiles = full_tile_rows.reshape(
            len(full_tile_rows), len(tile_stacks) - 1, tuning.TILE_ROWS
        ).swapaxes(0, 1)
        total = round_to_double(compute_gram(tiles, Precision.DOUBLE)).sum(0) + compute_gram(
            tile_stacks[-1].gather_rows(matrix), Precision.DOUBLE
        )
        return [(tile_stacks[0].keys, total)]
    return [
        (stack.keys, compute_gram(stack.gather_rows(matrix), precision)) for stack in tile_stacks
    ]


def compute_keyed_product(
    maps: RealArray, matrix: RealArray, tile_stacks: list[TileStack], precision: int
) -> FloatArray:
    """Multiply each row by its key's map in `maps`, (keys, m, variables), giving (m, rows)."""
    if (
        precision == Precision.DOUBLE
        and tile_stacks
        and isinstance(tile_stacks[0].row_indices, slice)
    ):
        return round_to_double(matmul(maps[0], matrix, Precision.DOUBLE))
    result = np.empty((maps.shape[1], matrix.shape[1]))
    for stack in tile_stacks:
        product = round_to_double(
            combine_variables(maps[stack.keys], stack.gather_rows(matrix), precision)
        )
        if isinstance(stack.row_indices, slice):
            result[:, stack.row_indices] = product[0]
        else:
            assert stack.padding_mask is not None
            is_data_row = ~stack.padding_mask
            result[:, stack.row_indices[is_data_row]] = product.swapaxes(0, 1)[:, is_data_row]
    return result


@dataclass(frozen=True)
class RowKeys:
    """Each row's index into a stack of matrices, such as the index of its group."""

    codes: IndexArray | None  # None if every row belongs to the first
    row_count: int

    @cached_property
    def tiles(self) -> list[TileStack]:
        return build_tiles(self.codes, self.row_count)

    @property
    def index(self) -> IndexArray | int:
        return 0 if self.codes is None else self.codes

    def select_rows(self, row_indices: IndexArray) -> RowKeys:
        return RowKeys(None if self.codes is None else self.codes[row_indices], len(row_indices))

    def broadcast_to_rows(self, key_values: Array) -> Array:
        """Expand `key_values`, (keys, ...), to a shape that broadcasts with (..., rows)."""
        return key_values[:1].T if self.codes is None else key_values[self.codes].T

    def sum_by_key(self, values: FloatArray | None, key_count: int) -> FloatArray:
        """Return the sum of `values` for each key, or its row count if `values` is None."""
        if self.codes is None:
            return np.array([self.row_count if values is None else values.sum()], float)
        return np.bincount(self.codes, values, key_count).astype(float)
