"""The graph of two sets of effects, such as firms connected by the workers who move.

Once the workers' effects are eliminated, the firms' equations are this graph's Laplacian.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from gramfit.arrays import FloatArray, IndexArray
from gramfit.numerics.absorb import tuning
from gramfit.numerics.absorb.sparse_blocks import iter_row_chunks, partition_rows, slice_rows


@dataclass(frozen=True)
class LevelGraph:
    """A weighted undirected graph whose nodes are the levels of a set of effects."""

    edges: sparse.csr_array  # edge weights, in the upper triangle

    @classmethod
    def from_edges(
        cls, node_count: int, first: IndexArray, second: IndexArray, weights: FloatArray
    ) -> LevelGraph:
        """Build a graph with edges from `first` to `second`.

        Duplicates are summed, loops dropped.
        """
        is_not_loop = first != second
        endpoints = np.minimum(first, second)[is_not_loop], np.maximum(first, second)[is_not_loop]
        return cls(sparse.csr_array((weights[is_not_loop], endpoints), (node_count, node_count)))

    @classmethod
    def build_exact(cls, block: sparse.csr_array, totals: FloatArray) -> LevelGraph | None:
        """Connect all pairs of columns in each row of `block`, whose row weights are `totals`.

        Return None if the graph would have too many edges.
        """
        pair_counts = np.diff(block.indptr, prepend=0).astype(np.int64) ** 2
        if (
            pair_counts.sum() > tuning.MAX_PAIRS_PER_NONZERO * block.nnz
            or pair_counts.max() > tuning.MAX_EDGES
        ):
            return None
        edges = sparse.csr_array((block.shape[1],) * 2)
        for row_slice in partition_rows(np.cumsum(pair_counts), tuning.CHUNK_PAIRS):
            chunk = slice_rows(block, row_slice)
            normalized_chunk = sparse.diags_array(1 / totals[row_slice]) @ chunk
            edges += sparse.triu(chunk.T @ normalized_chunk, 1, "csr")
            if edges.nnz > tuning.MAX_EDGES:
                return None
        return cls(edges)

    @classmethod
    def build_sparsified(cls, block: sparse.csr_array) -> LevelGraph:
        """Connect each row's heaviest column to its other columns, which preserves connectivity."""
        node_count, rng = block.shape[1], np.random.default_rng(0)
        edges = sparse.csr_array((node_count, node_count))
        for chunk in iter_row_chunks(
            block, block.nnz // 8
        ):  # few chunks: each addition copies `edges`
            starts, counts = chunk.indptr[:-1], np.diff(chunk.indptr)
            scores = jitter_weights(chunk.data, rng)
            is_row_maximum = scores == np.repeat(np.maximum.reduceat(scores, starts), counts)
            maximum_indices = np.flatnonzero(is_row_maximum)
            hub_indices = np.repeat(
                maximum_indices[np.searchsorted(maximum_indices, starts)], counts
            )
            series_weights = 1 / (1 / chunk.data + 1 / chunk.data[hub_indices])
            edges += cls.from_edges(
                node_count, chunk.indices[hub_indices], chunk.indices, series_weights
            ).edges
        return cls(edges)

    def __len__(self) -> int:
        return int(self.edges.shape[0])

    @cached_property
    def endpoints(self) -> tuple[IndexArray, IndexArray]:
        """The two nodes of each edge."""
        first, second = self.edges.tocoo(copy=False).coords
        return first, second

    @cached_property
    def degrees(self) -> FloatArray:
        """The total edge weight of each node: the Laplacian's diagonal."""
        ones = np.ones(len(self))
        return np.asarray(self.edges @ ones + ones @ self.edges)

    @cached_property
    def neighbor_counts(self) -> IndexArray:
        """The number of neighbors of each node."""
        column_counts = np.bincount(self.edges.indices, minlength=len(self))
        return np.asarray(np.diff(self.edges.indptr) + column_counts)


def jitter_weights(weights: FloatArray, rng: np.random.Generator) -> FloatArray:
    """Return `weights` with random jitter, so that ties and weak trends do not align choices."""
    scores = rng.uniform(1, 1.5, len(weights))
    scores *= weights
    return scores
