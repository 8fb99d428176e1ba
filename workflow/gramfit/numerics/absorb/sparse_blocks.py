"""Chunked traversal of an off-diagonal block of the fixed effects' Gram matrix.

A block is a sparse matrix with a row for each level of the larger set and a column for each level
of the smaller. An entry is the total weight of the data rows that have both levels.
"""

import itertools
from collections.abc import Iterator

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from gramfit.arrays import IndexArray
from gramfit.numerics.absorb import tuning


def partition_rows(cumulative_cost: IndexArray, chunk_cost: int) -> list[slice]:
    """Return row slices that cost about `chunk_cost` each.

    `cumulative_cost` holds the cost before each row, followed by the total.
    """
    boundaries = np.searchsorted(
        cumulative_cost, np.arange(chunk_cost, cumulative_cost[-1], chunk_cost)
    )
    return list(
        itertools.starmap(
            slice, itertools.pairwise(sorted({0, *boundaries, len(cumulative_cost) - 1}))
        )
    )


def slice_rows(block: sparse.csr_array, row_slice: slice) -> sparse.csr_array:
    """Return `block[row_slice]` as floats, without SciPy's check of every entry."""
    starts = block.indptr[row_slice.start : row_slice.stop + 1]
    entries = slice(starts[0], starts[-1])
    arrays = (
        block.data[entries].astype(float),
        block.indices[entries],
        starts - starts[0],
    )
    return sparse.csr_array(arrays, (len(starts) - 1, block.shape[1]))


def iter_row_chunks(block: sparse.csr_array, nonzero_count: int) -> Iterator[sparse.csr_array]:
    """Yield row chunks of `block` of about `nonzero_count` nonzeros, or the minimum chunk size."""
    return (
        slice_rows(block, row_slice)
        for row_slice in partition_rows(block.indptr, max(nonzero_count, tuning.CHUNK_NONZEROS))
    )


def find_graph_components(node_count: int, first: IndexArray, second: IndexArray) -> IndexArray:
    """Return the connected component of each node, given edges from `first` to `second`."""
    graph = sparse.csr_array((np.ones(len(first), bool), (first, second)), (node_count, node_count))
    components: IndexArray = csgraph.connected_components(graph, directed=False)[1]
    return components


def find_block_components(block: sparse.csr_array) -> tuple[IndexArray, IndexArray]:
    """Return the connected component of each row of `block`, and of each column."""
    components = np.arange(block.shape[1], dtype=np.int32)
    for chunk in iter_row_chunks(block, len(components)):
        if not components.any():
            break
        # Columns that share a row are joined through the first of them.
        entry_components = components[chunk.indices]
        first_components = np.repeat(entry_components[chunk.indptr[:-1]], np.diff(chunk.indptr))
        is_crossing = first_components != entry_components
        components = find_graph_components(
            components.max() + 1, first_components[is_crossing], entry_components[is_crossing]
        )[components]
    return components[block.indices[block.indptr[:-1]]], components
