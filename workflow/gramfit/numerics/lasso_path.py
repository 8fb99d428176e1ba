"""Minimization of ½ bᵀCb − cᵀb + λ‖b‖₁ for many λ, by scikit-learn's least angle regression.

At the minimum, each entry of c − Cb is λ · sign(b) where b is nonzero, and at most λ elsewhere. A
solution is accepted only if it meets these Karush-Kuhn-Tucker (KKT) conditions.
"""

import warnings

import numpy as np
lazy from sklearn.linear_model import lars_path_gram

from gramfit.arrays import FloatArray
from gramfit.errors import DataError

_TOLERANCE = 1e-8  # of the KKT conditions, relative to λ
_STEPS_PER_COLUMN, _DAMPING = 50, 1e-13


def compute_lasso_path(
    gram: FloatArray, correlations: FloatArray, penalties: FloatArray
) -> FloatArray:
    """Return b for each of `penalties`, (penalties, k), given C (`gram`) and c (`correlations`)."""
    max_correlation = abs(correlations).max(initial=0)
    if (penalties >= max_correlation).all():
        return np.zeros((len(penalties), len(gram)))
    # The solver's tolerances are absolute, so it is given a path that starts at 1.
    correlations, penalties = correlations / max_correlation, penalties / max_correlation
    path, warm_start = _compute_lars_path(gram, correlations, penalties), np.zeros(len(gram))
    violations = _compute_kkt_violations(gram, correlations, penalties, path)
    for index in np.argsort(-penalties):
        if violations[index].any():
            path[index] = _refine_solution(gram, correlations, penalties[[index]], warm_start)
        warm_start = path[index]
    return np.asarray(path * max_correlation)


def _compute_lars_path(
    gram: FloatArray, correlations: FloatArray, penalties: FloatArray
) -> FloatArray:
    """Interpolate the piecewise linear path between its knots, exact unless columns tie."""
    stopping_options = {"alpha_min": penalties.min() / 2, "max_iter": 20 * len(gram)}
    with warnings.catch_warnings(action="ignore"):  # about ties, which the KKT check detects
        knots, _, knot_coefficients = lars_path_gram(
            correlations.copy(), gram, n_samples=1, method="lasso", **stopping_options
        )
    path = np.array(
        [np.interp(-penalties, -knots, coefficients) for coefficients in knot_coefficients]
    ).T
    return np.where(abs(path) > 1e-13, path, 0)


def _refine_solution(
    gram: FloatArray, correlations: FloatArray, penalty: FloatArray, warm_start: FloatArray
) -> FloatArray:
    """Return the solution at `penalty`, by Newton steps on the active set from `warm_start`.

    With dependent columns, least angle regression can fail and coordinate descent is slow.
    """
    coefficients = warm_start.copy()
    for _ in range(_STEPS_PER_COLUMN * len(gram)):
        violations = _compute_kkt_violations(gram, correlations, penalty, coefficients[None])[0]
        if not violations.any():
            return coefficients
        gradients, signs = correlations - gram @ coefficients, np.sign(coefficients)
        if not violations[signs != 0].any():
            signs[violations.argmax()] = np.sign(gradients[violations.argmax()])
        active_set = np.flatnonzero(signs)
        # Along a linear dependence the step is very long, and ends where a coefficient is zero.
        damped = gram[np.ix_(active_set, active_set)] + _DAMPING * np.eye(len(active_set))
        step = np.linalg.solve(damped, (gradients - penalty * signs)[active_set])
        is_shrinking = step * signs[active_set] < 0
        distance_to_zero = np.where(
            is_shrinking, -coefficients[active_set] / np.where(is_shrinking, step, 1), np.inf
        )
        step_length = min(distance_to_zero.min(), 1)
        coefficients[active_set] = np.where(
            distance_to_zero <= step_length, 0, coefficients[active_set] + step_length * step
        )
    raise DataError(
        "the lasso did not converge, as some columns are nearly dependent. "
        "Add a little `ridge`, use a larger penalty, or remove such columns."
    )


def _compute_kkt_violations(
    gram: FloatArray, correlations: FloatArray, penalties: FloatArray, path: FloatArray
) -> FloatArray:
    """Return each coefficient's KKT violation, or zero within tolerance, in the shape of `path`."""
    gradients, penalties = correlations - path @ gram, penalties[:, None]
    violations = np.where(
        path, abs(gradients - penalties * np.sign(path)), abs(gradients) - penalties
    )
    # Clipped, since huge cancelling coefficients would otherwise permit any violation.
    rounding = 1e-14 * np.clip(abs(path).sum(1, keepdims=True), 1, 1e4)
    return np.asarray(np.where(violations <= _TOLERANCE * penalties + rounding, 0, violations))
