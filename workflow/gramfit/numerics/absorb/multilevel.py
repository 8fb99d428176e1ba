"""The multilevel inverse of a graph Laplacian: exact if affordable, otherwise approximate.

The graph is coarsened until it can be factorized. Nodes with few neighbors are eliminated, which is
exact. If there are none, neighbors are aggregated: the diagonal smoother then handles the
differences between neighbors, and the coarse graph their common part.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from gramfit.arrays import BoolArray, FloatArray
from gramfit.numerics.absorb import tuning
from gramfit.numerics.absorb.banded_cholesky import LinearOperator, build_banded_inverse
from gramfit.numerics.absorb.graph import LevelGraph, jitter_weights
from gramfit.numerics.absorb.sparse_blocks import find_graph_components

# Relative increase of the diagonal, so that rounding cannot make a pivot negative.
_DAMPING = 1e-14


@dataclass(frozen=True)
class _Reduction:
    """A graph's inverse is smoother + P · (the coarse graph's inverse) · Pᵀ."""

    smoother: sparse.csr_array  # diagonal
    prolongation: sparse.csr_array  # P: (nodes, nodes of the coarse graph)


def build_laplacian_inverse(block: sparse.csr_array, totals: FloatArray) -> LinearOperator:
    """Return the inverse for the columns of `block`, after eliminating its rows of weight `totals`.

    Right-hand sides must sum to zero in each connected component.
    """
    max_approximate_cells = block.nnz + tuning.APPROXIMATE_CELLS_PER_LEVEL * block.shape[1]
    cell_budget = min(tuning.MAX_CELLS_PER_NONZERO * block.nnz, tuning.MAX_FACTOR_CELLS)
    if (graph := LevelGraph.build_exact(block, totals)) is None:
        graph, cell_budget = LevelGraph.build_sparsified(block), max_approximate_cells
    reductions, rng = [], np.random.default_rng(0)
    while not (factor := _factorize_laplacian(graph, max(cell_budget, tuning.MIN_CELL_BUDGET))):
        if (
            is_eliminated := _select_low_degree_nodes(graph, rng)
        ).mean() >= tuning.MIN_ELIMINATED_FRACTION:
            reduction, graph = _eliminate_nodes(graph, is_eliminated)
        else:
            (reduction, graph), cell_budget = _aggregate_nodes(graph, rng), max_approximate_cells
        reductions.append(reduction)

    def apply_inverse(rhs: FloatArray) -> FloatArray:
        fine_rhs_stack = []
        for reduction in reductions:
            fine_rhs_stack.append(rhs)
            rhs = reduction.prolongation.T @ rhs
        effects = factor(rhs)
        for reduction in reversed(reductions):
            effects = reduction.prolongation @ effects
            effects += reduction.smoother @ fine_rhs_stack.pop()
        return effects

    return apply_inverse


def _factorize_laplacian(graph: LevelGraph, max_cells: int) -> LinearOperator | None:
    if not graph.edges.nnz:
        return np.zeros_like
    # Ground the heaviest node of each component, as the components' constants are not identified.
    components = csgraph.connected_components(graph.edges, directed=False)[1]
    heaviest_first = np.argsort(-graph.degrees, kind="stable")
    diagonal = np.where(graph.degrees > 0, graph.degrees * (1 + _DAMPING), graph.degrees.max())
    diagonal[heaviest_first[np.unique(components[heaviest_first], return_index=True)[1]]] *= 2
    return build_banded_inverse(graph, diagonal, max_cells)


def _select_low_degree_nodes(graph: LevelGraph, rng: np.random.Generator) -> BoolArray:
    """Return the mask of an independent set of nodes that have few neighbors."""
    is_eliminated, (first, second) = (
        graph.neighbor_counts <= tuning.MAX_ELIMINATION_NEIGHBORS,
        graph.endpoints,
    )
    rank = graph.neighbor_counts + rng.random(len(graph))
    is_conflict = is_eliminated[first] & is_eliminated[second]
    first, second = first[is_conflict], second[is_conflict]
    is_eliminated[np.where(rank[first] > rank[second], first, second)] = False
    return is_eliminated


def _eliminate_nodes(graph: LevelGraph, is_eliminated: BoolArray) -> tuple[_Reduction, LevelGraph]:
    """Eliminate the masked nodes: each is the mean of its neighbors, which become connected."""
    smoother = _invert_diagonal(graph.degrees * is_eliminated)
    kept_indices = np.flatnonzero(~is_eliminated)
    to_kept, from_kept = graph.edges[:, kept_indices], graph.edges[kept_indices]
    selector = sparse.diags_array(is_eliminated.astype(float))
    removed_edges = selector @ to_kept + (from_kept @ selector).T
    interpolation_weights = smoother @ removed_edges
    prolongation = (
        interpolation_weights + sparse.eye_array(len(graph), format="csr")[:, kept_indices]
    )
    return _Reduction(smoother, prolongation), LevelGraph(
        to_kept[kept_indices] + sparse.triu(removed_edges.T @ interpolation_weights, 1, "csr")
    )


def _aggregate_nodes(graph: LevelGraph, rng: np.random.Generator) -> tuple[_Reduction, LevelGraph]:
    """Merge each node of `graph` with its most strongly connected neighbor."""
    node_count, (first, second) = len(graph), graph.endpoints
    scores, max_scores = jitter_weights(graph.edges.data, rng), np.zeros(node_count)
    for endpoint in graph.endpoints:
        np.maximum.at(max_scores, endpoint, scores)
    is_strongest = scores == max_scores[first]
    is_strongest |= scores == max_scores[second]
    del scores
    aggregates = find_graph_components(node_count, first[is_strongest], second[is_strongest])
    aggregate_count = aggregates.max() + 1
    prolongation = sparse.csr_array(
        (np.ones(node_count), aggregates, np.arange(node_count + 1)), (node_count, aggregate_count)
    )
    coarse_graph = LevelGraph.from_edges(
        aggregate_count, aggregates[first], aggregates[second], graph.edges.data
    )
    return _Reduction(_invert_diagonal(graph.degrees), prolongation), coarse_graph


def _invert_diagonal(degrees: FloatArray) -> sparse.csr_array:
    """Return diag(1 / `degrees`), with zero for a node of degree zero."""
    return sparse.diags_array(1 / np.where(degrees > 0, degrees, np.inf), format="csr")
