"""The conditional covariance between the random effects of different grouping factors."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
lazy from scipy import sparse

from gramfit.arrays import FloatArray, IndexArray
from gramfit.design.encoded_block import EncodedBlock
from gramfit.design.random_effects import RandomFactor
from gramfit.numerics.keys import UNSEEN

_TILE_ENTRIES = 500_000

type _SparseMatrix = sparse.csr_array  # as a field's annotation, the name would import SciPy


@dataclass(frozen=True)
class EffectCovariance:
    """Cov(bᵢ, bⱼ | y, β) / σ² = GᵢSGⱼᵀ for factors i ≠ j. S has a dense block per `by` group."""

    loadings: tuple[_SparseMatrix, ...]  # each factor's G, (levels · q, r), by level then column
    entries: FloatArray  # the blocks of S, flattened
    row_offsets: IndexArray  # (r,): within a block, S[i, j] is entries[row_offsets[i] + j]

    @classmethod
    def from_groups(
        cls, loadings: Sequence[Sequence[_SparseMatrix]], blocks: Sequence[FloatArray]
    ) -> EffectCovariance:
        """Combine `loadings`, indexed by factor and then by group, and each group's block of S."""
        sizes = np.array([len(block) for block in blocks])
        row_sizes, first_columns = sizes.repeat(sizes), (sizes.cumsum() - sizes).repeat(sizes)
        return cls(
            tuple(sparse.block_diag(matrices, "csr") for matrices in loadings),
            np.concatenate([block.ravel() for block in blocks]),
            row_sizes.cumsum() - row_sizes - first_columns,
        )

    def sum_cross_terms(
        self, encoded: EncodedBlock, factors: Sequence[RandomFactor], shift: FloatArray
    ) -> FloatArray:
        """Return Σ zᵢᵀCov(bᵢ, bⱼ)zⱼ / σ² over i ≠ j, for each row of `encoded`."""
        values, total = encoded.matrix.to_dense(), np.zeros(len(encoded))
        indicators = [_build_z_matrix(factor, encoded, values, shift) for factor in factors]
        max_entries = max(int(np.diff(matrix.indptr).max(initial=1)) for matrix in self.loadings)
        tile_rows = max(1, _TILE_ENTRIES // max_entries)
        for start in range(0, len(total), tile_rows):
            rows = slice(start, start + tile_rows)
            products = [z[rows] @ matrix for z, matrix in zip(indicators, self.loadings)]
            for left, right in itertools.combinations(products, 2):
                total[rows] += 2 * self._evaluate_bilinear_forms(left, right)
        return total

    def _evaluate_bilinear_forms(self, left: _SparseMatrix, right: _SparseMatrix) -> FloatArray:
        """Return uᵀSv for each row u of `left` and the same row v of `right`."""
        entries = left.tocoo()
        partners = right[entries.row].tocoo()  # a row of `right` for each entry of `left`
        covariances = self.entries[self.row_offsets[entries.col[partners.row]] + partners.col]
        terms = entries.data[partners.row] * covariances * partners.data
        forms: FloatArray = np.bincount(entries.row[partners.row], terms, left.shape[0])
        return forms


def _build_z_matrix(
    factor: RandomFactor, encoded: EncodedBlock, values: FloatArray, shift: FloatArray
) -> _SparseMatrix:
    """Return the rows of Z, (rows, levels · q). A row with a new level has no entries."""
    codes, size = factor.levels.find_codes(encoded.block), len(factor.columns)
    is_known = codes != UNSEEN
    return sparse.csr_array(
        (
            factor.evaluate_columns(values, shift).T[is_known].ravel(),
            np.add.outer(codes[is_known].astype(np.intp) * size, np.arange(size)).ravel(),
            np.append(0, is_known.cumsum() * size),
        ),
        (len(codes), len(factor.levels) * size),
    )
