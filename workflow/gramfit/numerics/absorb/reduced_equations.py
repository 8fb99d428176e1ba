"""The Schur complement system of the smaller sets of effects, after eliminating the largest set."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy import sparse

from gramfit.arrays import FloatArray
from gramfit.numerics.absorb import tuning
from gramfit.numerics.absorb.banded_cholesky import LinearOperator, build_banded_inverse
from gramfit.numerics.absorb.graph import LevelGraph
from gramfit.numerics.absorb.indicator_gram import IndicatorGram
from gramfit.numerics.absorb.multilevel import build_laplacian_inverse
from gramfit.numerics.absorb.sparse_blocks import partition_rows, slice_rows
from gramfit.numerics.partial_sums import sum_partials
from gramfit.parallel import map_ordered

_Chunks = list[sparse.csr_array]  # per smaller set, its block's rows for a slice of the largest set


class ReducedEquations:
    """The reduced system. Arrays are (levels, columns), with the smaller sets' levels stacked."""

    def __init__(self, gram: IndicatorGram) -> None:
        self._gram, largest, smaller_sets = gram, gram.largest_set, gram.smaller_sets
        stops = np.cumsum([len(gram.level_weights[set_index]) for set_index in smaller_sets])
        self._set_slices = dict(zip(smaller_sets, map(slice, [0, *stops], stops)))
        self.level_weights = np.concatenate(
            [gram.level_weights[set_index] for set_index in smaller_sets]
        )[:, None]
        self._largest_totals = gram.level_weights[largest][:, None]
        self._cached_chunks: dict[slice, _Chunks] = {}
        self._largest_blocks = [
            gram.off_diagonal_blocks[largest, set_index] for set_index in smaller_sets
        ]
        self._smaller_blocks = {
            pair: block for pair, block in gram.off_diagonal_blocks.items() if largest not in pair
        }
        # Each slice yields a sum for every level, so it must have many more nonzeros than levels.
        densest_block = max(self._largest_blocks, key=lambda block: block.nnz)
        self._row_slices = partition_rows(
            densest_block.indptr, max(tuning.CHUNK_NONZEROS, 8 * len(self.level_weights))
        )

    def compute_rhs(self, sums: list[FloatArray]) -> FloatArray:
        """Return the right-hand side, given each set's `sums` by level."""
        largest_sums = sums[self._gram.largest_set]
        explained = self._sum_over_chunks(
            lambda row_slice, chunks: self._scatter_largest_means(
                row_slice, chunks, largest_sums[row_slice]
            )
        )
        return np.asarray(
            np.vstack([sums[set_index] for set_index in self._set_slices]) - explained
        )

    def multiply_effects(self, effects: FloatArray) -> FloatArray:
        """Return the reduced matrix times `effects`."""
        product: FloatArray = self.level_weights * effects - self._sum_over_chunks(
            lambda row_slice, chunks: self._scatter_largest_means(
                row_slice, chunks, self._sum_by_largest_level(chunks, effects)
            )
        )
        for (i, j), block in self._smaller_blocks.items():
            product[self._set_slices[i]] += block @ effects[self._set_slices[j]]
            product[self._set_slices[j]] += block.T @ effects[self._set_slices[i]]
        return product

    def recover_effects(self, solution: FloatArray, sums: list[FloatArray]) -> list[FloatArray]:
        """Return each set's effects. The largest set's are the mean residuals from `solution`."""
        largest = self._gram.largest_set
        means = np.empty(sums[largest].shape)

        def fill_means(row_slice: slice) -> None:
            residual_sums = sums[largest][row_slice] - self._sum_by_largest_level(
                self._get_chunks(row_slice), solution
            )
            np.divide(residual_sums, self._largest_totals[row_slice], out=means[row_slice])

        list(map_ordered(fill_means, self._row_slices))
        effects = [solution[set_slice] for set_slice in self._set_slices.values()]
        effects.insert(largest, means)
        return effects

    def _get_chunks(self, row_slice: slice) -> _Chunks:
        if (chunks := self._cached_chunks.get(row_slice)) is None:
            chunks = [slice_rows(block, row_slice) for block in self._largest_blocks]
            if sum(block.nnz for block in self._largest_blocks) <= tuning.MAX_CACHED_NONZEROS:
                self._cached_chunks[row_slice] = chunks
        return chunks

    def _sum_over_chunks(self, function: Callable[[slice, _Chunks], FloatArray]) -> FloatArray:
        """Sum `function` over fixed row slices in order, so the thread count changes no digit."""
        return sum_partials(
            map_ordered(
                lambda row_slice: function(row_slice, self._get_chunks(row_slice)), self._row_slices
            )
        )

    def _sum_by_largest_level(self, chunks: _Chunks, effects: FloatArray) -> FloatArray:
        """Return the smaller sets' `effects`, summed by level of the largest set."""
        set_slices = self._set_slices.values()
        return np.asarray(
            sum_partials(chunk @ effects[set_slice] for chunk, set_slice in zip(chunks, set_slices))
        )

    def _scatter_largest_means(
        self, row_slice: slice, chunks: _Chunks, largest_sums: FloatArray
    ) -> FloatArray:
        """Return the largest set's means, summed by level of the smaller sets."""
        means = largest_sums / self._largest_totals[row_slice]
        return np.vstack([chunk.T @ means for chunk in chunks])

    @cached_property
    def _pivots(self) -> FloatArray:
        """The diagonal of the reduced matrix."""
        explained = self._sum_over_chunks(
            lambda row_slice, chunks: self._scatter_largest_means(
                row_slice, [chunk.power(2) for chunk in chunks], np.ones(1)
            )
        )
        return np.asarray(self.level_weights - explained)

    def build_jacobi_preconditioner(self) -> LinearOperator:
        """Return the Jacobi preconditioner."""
        # A level that the largest set fully explains has a pivot of rounding error: do not invert
        # it.
        pivots = np.where(
            self._pivots > 1e-7 * self.level_weights, self._pivots, self.level_weights
        )
        return lambda residual: residual / pivots

    def build_pairwise_preconditioner(self) -> LinearOperator:
        """Return a preconditioner that solves each pair of sets alone and sums the solutions."""
        largest = self._gram.largest_set
        set_slices = self._set_slices
        apply_jacobi = self.build_jacobi_preconditioner()
        inverses = {
            (i, j): build_laplacian_inverse(block, self._gram.level_weights[i])
            for (i, j), block in self._gram.off_diagonal_blocks.items()
            if block.shape[1] > tuning.MAX_SMALL_SET_LEVELS
        }

        def apply_inverse(residual: FloatArray) -> FloatArray:
            effects = apply_jacobi(residual)
            for (i, j), solve in inverses.items():  # the pairs with the largest set come first
                if i == largest:
                    effects[set_slices[j]] = solve(residual[set_slices[j]])
                    continue
                block, totals = self._smaller_blocks[i, j], self.level_weights[set_slices[i]]
                pair_effects = solve(
                    residual[set_slices[j]] - block.T @ (residual[set_slices[i]] / totals)
                )
                effects[set_slices[j]] += pair_effects
                effects[set_slices[i]] -= block @ pair_effects / totals
            return effects

        return apply_inverse

    def build_joint_inverse(self) -> LinearOperator | None:
        """Return the inverse for all smaller sets jointly, or None if it is too large."""
        if (
            not self._smaller_blocks
            or sum(block.nnz for block in self._largest_blocks) > tuning.MAX_EDGES
        ):
            return None
        stacked_blocks = sparse.hstack(self._largest_blocks, format="csr")
        if (graph := LevelGraph.build_exact(stacked_blocks, self._largest_totals[:, 0])) is None:
            return None
        edges = graph.edges
        for (i, j), block in self._smaller_blocks.items():
            entries = block.tocoo()
            endpoints = (
                entries.row + self._set_slices[i].start,
                entries.col + self._set_slices[j].start,
            )
            edges = edges - LevelGraph.from_edges(len(graph), *endpoints, entries.data).edges
        # The small ridge keeps it positive definite: the effects are never all identified.
        diagonal = self._pivots + 1e-11 * self.level_weights
        return build_banded_inverse(LevelGraph(edges), diagonal[:, 0], np.inf)

    def project_out_null_space(self, residual: FloatArray) -> None:
        """Project the null space out of `residual` in place; an inverse would amplify that part."""
        for directions, totals in self._null_directions:
            residual -= self.level_weights * (directions.T @ (directions @ residual / totals))

    @cached_property
    def _null_directions(self) -> list[tuple[sparse.csc_array, FloatArray]]:
        """Per pair of sets: null directions, (components, levels), and each component's weight.

        Within a connected component, moving a constant between the two sets changes no fitted row.
        """
        null_directions, level_count = [], len(self.level_weights)
        for pair in self._gram.off_diagonal_blocks:
            signs, components = np.zeros(level_count), np.zeros(level_count, np.intp)
            for set_index, sign, set_components in zip(
                pair, (1, -1), self._gram.find_components(*pair)
            ):
                if set_index in self._set_slices:
                    signs[self._set_slices[set_index]] = sign
                    components[self._set_slices[set_index]] = set_components
            directions = sparse.csc_array((signs, components, np.arange(level_count + 1)))
            null_directions.append((directions, abs(directions) @ self.level_weights))
        return null_directions
