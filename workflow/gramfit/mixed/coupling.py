"""B = Z₁ᵀWZ₂: the products of the largest factor's columns with those of the other factors.

The largest factor has q columns and l levels, and the others r columns in all. B has a (q, r)
block Bₗ for each level.
"""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np
lazy from scipy import sparse

from gramfit.arrays import FloatArray, IndexArray

_MAX_DENSE_CELLS_PER_ENTRY = 8
_MAX_SMALL_CELLS = 20_000
_CHUNK_PAIRS = 2_000_000
_MAX_CACHED_PAIRS = 40_000_000


class Coupling(ABC):
    """The operations on `matrix`, of shape (q · l, r), whose level index varies fastest."""

    def __init__(self, matrix: FloatArray | sparse.csr_array, column_count: int) -> None:
        self._matrix, self._column_count = matrix, column_count
        self._level_count, self._size = matrix.shape[0] // column_count, matrix.shape[1]

    def multiply(self, values: FloatArray) -> FloatArray:
        """Return B times `values`, (r, m), with shape (q, m, l)."""
        product = self._matrix @ values
        return np.asarray(product.reshape(self._column_count, self._level_count, -1).mT)

    def multiply_transposed(self, values: FloatArray) -> FloatArray:
        """Return Bᵀ times `values`, (q, m, l), with shape (r, m)."""
        return np.asarray(self._matrix.T @ values.mT.reshape(-1, values.shape[1]))

    def multiply_blocks(self, blocks: FloatArray) -> sparse.csr_array:
        """Return each KₗBₗ for `blocks` K, (q, q, l), in the layout of `matrix`."""
        return build_block_matrix(blocks) @ sparse.csr_array(self._matrix)

    @abstractmethod
    def sum_level_products(self, blocks: FloatArray) -> FloatArray:
        """Return Σ BₗᵀKₗBₗ, (r, r), for the symmetric `blocks` K, (q, q, l)."""

    @abstractmethod
    def compute_level_forms(self, matrix: FloatArray) -> FloatArray:
        """Return each BₗMBₗᵀ, (q, q, l), for the symmetric `matrix` M, (r, r)."""


def build_block_matrix(blocks: FloatArray) -> sparse.csr_array:
    """Return `blocks`, (q, q, l), as one matrix whose level index varies fastest."""
    return sparse.block_array([list(map(sparse.diags_array, row)) for row in blocks], format="csr")


def create_coupling(matrix: sparse.csr_array, column_count: int) -> Coupling:
    """Return the faster representation of `matrix`, whose levels have `column_count` rows each."""
    max_cells = max(_MAX_DENSE_CELLS_PER_ENTRY * matrix.nnz, _MAX_SMALL_CELLS)
    if matrix.shape[0] * matrix.shape[1] <= max_cells:
        return DenseCoupling(matrix.toarray(), column_count)
    return SparseCoupling(matrix, column_count)


class DenseCoupling(Coupling):
    """For factors whose levels mostly all occur together."""

    @property
    def _blocks(self) -> FloatArray:
        return np.asarray(self._matrix).reshape(self._column_count, self._level_count, -1)

    def sum_level_products(self, blocks: FloatArray) -> FloatArray:
        weighted = np.einsum("abl,blr->alr", blocks, self._blocks)
        return np.asarray(self._matrix.T @ weighted.reshape(-1, self._size))

    def compute_level_forms(self, matrix: FloatArray) -> FloatArray:
        return np.asarray(np.einsum("alr,blr->abl", self._blocks @ matrix, self._blocks))


type _PairProducts = tuple[tuple[int, int, slice], sparse.csr_array]


class SparseCoupling(Coupling):
    """Lists the products of each pair of entries within a level, which no variance changes.

    Both operations are then products of a sparse matrix, of shape (l, r²), with a vector.
    """

    def __init__(self, matrix: sparse.csr_array, column_count: int) -> None:
        super().__init__(matrix, column_count)
        entries = matrix.tocoo()
        columns, levels = np.divmod(entries.row.astype(np.int64), self._level_count)
        cells, cell_indices = np.unique(levels * self._size + entries.col, return_inverse=True)
        self._values = np.zeros((column_count, len(cells)))
        self._values[columns, cell_indices] = entries.data
        self._targets = (cells % self._size).astype(np.int32)
        self._cell_starts = cells.searchsorted(np.arange(self._level_count + 1) * self._size)
        cell_counts = np.diff(self._cell_starts)
        self._pair_starts = np.append(0, np.cumsum(cell_counts * (cell_counts + 1) // 2))
        is_small = self._pair_starts[-1] * column_count**2 <= _MAX_CACHED_PAIRS
        self._cached_products = list(self._iter_products()) if is_small else None

    def sum_level_products(self, blocks: FloatArray) -> FloatArray:
        upper = np.zeros(self._size**2)
        for index, products in self._cached_products or self._iter_products():
            upper += products.T @ blocks[index]
        triangle = upper.reshape(self._size, self._size)
        return np.asarray(triangle + triangle.T)

    def compute_level_forms(self, matrix: FloatArray) -> FloatArray:
        halves = np.empty((self._column_count, self._column_count, self._level_count))
        cells = matrix.ravel("K")  # either order, since it is symmetric
        for index, products in self._cached_products or self._iter_products():
            halves[index] = products @ cells
        return np.asarray(halves + halves.swapaxes(0, 1))

    def _iter_products(self) -> Iterator[_PairProducts]:
        """Yield the pair products of two columns and a range of levels, with their index."""
        thresholds = np.arange(0, self._pair_starts[-1], max(_CHUNK_PAIRS, self._size**2))
        bounds = np.union1d(self._pair_starts.searchsorted(thresholds), [0, self._level_count])
        for start, stop in itertools.pairwise(bounds.tolist()):
            left, right = self._list_pairs(start, stop)
            targets = self._targets[left] * np.int32(self._size) + self._targets[right]
            row_starts = (self._pair_starts[start : stop + 1] - self._pair_starts[start]).astype(
                np.int32
            )
            diagonal = np.flatnonzero(left == right)
            for first, second in itertools.product(range(self._column_count), repeat=2):
                values = self._values[first][left] * self._values[second][right]
                values[diagonal] /= 2  # adding the transpose counts these twice
                shape = stop - start, self._size**2
                products = sparse.csr_array((values, targets, row_starts), shape)
                yield (first, second, slice(start, stop)), products

    def _list_pairs(self, start: int, stop: int) -> tuple[IndexArray, IndexArray]:
        """Return the cell indices i ≤ j of each pair within the levels `start` to `stop`."""
        cell_starts = self._cell_starts[start : stop + 1]
        cells = np.arange(cell_starts[0], cell_starts[-1])
        partner_counts = cell_starts[1:].repeat(np.diff(cell_starts)) - cells
        first_pairs = np.cumsum(partner_counts) - partner_counts
        right = np.arange(partner_counts.sum()) + (cells - first_pairs).repeat(partner_counts)
        return cells.repeat(partner_counts), right
