"""Finding which of some linear inequalities can hold strictly, by linear programming."""

import numpy as np
lazy from scipy.optimize import linprog

from gramfit.arrays import BoolArray, FloatArray

_RANK_TOLERANCE = 1e-8
_FEASIBILITY_TOLERANCE = 1e-9
_MIN_MARGIN = 1e-7  # of a unit row along a direction in the unit cube
_ROWS_PER_ROUND = 200


def find_strict_rows(matrix: FloatArray) -> BoolArray:
    """Return the mask of the rows aᵢ with aᵢᵀd > 0 for some d that has `matrix @ d` ≥ 0.

    One direction serves them all, since a sum of such directions is another.
    """
    is_strict = np.zeros(len(matrix), bool)
    remaining = np.flatnonzero(matrix.any(1))
    while len(remaining):
        rows = _orthonormalize(matrix[remaining])
        if not (is_positive := rows @ _maximize_total(rows) > _MIN_MARGIN).any():
            break
        # A large enough multiple of this direction keeps these rows positive under any later one.
        is_strict[remaining[is_positive]] = True
        remaining = remaining[~is_positive]
    return is_strict


def _orthonormalize(matrix: FloatArray) -> FloatArray:
    """Return unit rows in a well-scaled basis of the columns, with the same cone."""
    rows = matrix / np.maximum(abs(matrix).max(0), 1e-300)
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    left, singular_values, _ = np.linalg.svd(rows, full_matrices=False)
    rows = left[:, singular_values > _RANK_TOLERANCE * singular_values[0]]
    return np.asarray(rows / np.linalg.norm(rows, axis=1, keepdims=True))


def _maximize_total(rows: FloatArray) -> FloatArray:
    """Return the d in the unit cube that maximizes Σ aᵢᵀd subject to every aᵢᵀd ≥ 0.

    Only violated constraints enter the program, so that it stays small for millions of rows.
    """
    is_active, cost = np.zeros(len(rows), bool), -rows.sum(0)
    while True:
        active = rows[is_active]
        direction: FloatArray = linprog(
            cost,
            -active,
            np.zeros(len(active)),
            bounds=(-1, 1),
            options={"primal_feasibility_tolerance": _FEASIBILITY_TOLERANCE},
        ).x
        margins = np.where(is_active, 0, rows @ direction)
        if not len(violated := np.flatnonzero(margins < -_FEASIBILITY_TOLERANCE)):
            return direction
        is_active[violated[np.argsort(margins[violated])[:_ROWS_PER_ROUND]]] = True
