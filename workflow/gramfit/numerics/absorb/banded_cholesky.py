"""Banded Cholesky factorization of a sparse matrix, whose cost is known in advance."""

from collections.abc import Callable

import numpy as np
from scipy import linalg
from scipy.sparse import csgraph

from gramfit.arrays import FloatArray
from gramfit.numerics.absorb import tuning
from gramfit.numerics.absorb.graph import LevelGraph

LinearOperator = Callable[[FloatArray], FloatArray]  # on arrays of shape (levels, columns)


def build_banded_inverse(
    graph: LevelGraph, diagonal: FloatArray, max_cells: float
) -> LinearOperator | None:
    """Return the inverse of diag(`diagonal`) minus the edge weights of `graph`.

    Return None if the factor costs more than `max_cells` or the matrix is not positive definite.
    """
    node_count, (first, second) = len(graph), graph.endpoints

    def is_too_wide(bandwidth: int) -> bool:
        return node_count * bandwidth * max(bandwidth / tuning.REFERENCE_BANDWIDTH, 1) > max_cells

    # This is a lower bound on the bandwidth, and reordering is slow around a high-degree node.
    if is_too_wide(int(graph.neighbor_counts.max()) // 2):
        return None
    order = csgraph.reverse_cuthill_mckee(graph.edges)
    inverse_order = np.argsort(order).astype(np.int32)
    offsets = abs(inverse_order[first] - inverse_order[second])
    bandwidth = int(offsets.max(initial=0)) + 1
    if is_too_wide(bandwidth) or node_count * bandwidth > tuning.MAX_FACTOR_CELLS:
        return None
    band = np.zeros((bandwidth, node_count), order="F")
    band[0] = diagonal[order]
    band[offsets, np.minimum(inverse_order[first], inverse_order[second])] = -graph.edges.data
    try:
        factor = linalg.cholesky_banded(band, overwrite_ab=True, lower=True, check_finite=False)
    except linalg.LinAlgError:
        return None

    def apply_inverse(rhs: FloatArray) -> FloatArray:
        permuted_solution = linalg.cho_solve_banded((factor, True), rhs[order], check_finite=False)
        return np.ascontiguousarray(permuted_solution[inverse_order])

    return apply_inverse
