"""Minimization of the deviance: BFGS, then Newton steps with the Hessian that inference needs.

The columns of Z must be scaled so that the mean of a factor's `level_grams` has a unit diagonal.
"""

from dataclasses import dataclass, replace

import numpy as np
lazy from scipy.optimize import minimize

from gramfit.arrays import BoolArray, FloatArray
from gramfit.errors import UnfittableSpecError
from gramfit.mixed.likelihood import Evaluation, Likelihood
from gramfit.parallel import map_ordered

_MIN_PARALLEL_CELLS = 1_000_000
_MAX_RESTARTS = 8
_MAX_NEWTON_STEPS = 20
_MAX_PARAMETER = 20.0  # beyond this, G has no correct digit
_DIFFERENCE_STEP = 1e-4
_ZERO_PARAMETER = 1e-4
_MIN_CURVATURE = 1e-6
# The distance to the minimum, in standard errors: the target, and the most that rounding may leave.
_TARGET_DISTANCE, _MAX_DISTANCE = 1e-7, 1e-3
_MAX_HESSIAN_DRIFT = 2e-5  # the change in the parameters after which the Hessian is recomputed
_MIN_RESIDUAL_FRACTION = 1e-12

_NOT_CONVERGED = "the variances did not converge, so there are no estimates. Use fewer random terms"
NO_RESIDUAL_VARIANCE = "the terms and random effects fit the response exactly: no variance is left"
_NOT_IDENTIFIED = (
    "the rows do not determine every variance. Check for a grouping factor that is also a fixed "
    "term or repeats another, and for a random slope that does not vary within its levels"
)


@dataclass(frozen=True)
class Curvature:
    """The Hessian of the deviance in p parameters, by central differences of its gradient."""

    hessian: FloatArray  # (p, p)
    covariance_derivatives: FloatArray  # (p, k, k): of `Evaluation.covariance`

    @classmethod
    def from_likelihood(cls, likelihood: Likelihood, parameters: FloatArray) -> Curvature:
        steps = _DIFFERENCE_STEP * np.eye(len(parameters))
        points = [parameters + sign * step for step in steps for sign in (1, -1)]
        cell_count = 4 * likelihood.products.first.size + 6 * likelihood.gram.other_gram.size
        if cell_count < _MIN_PARALLEL_CELLS:
            evaluations = list(map(likelihood.evaluate, points))
        else:
            evaluations = list(map_ordered(likelihood.evaluate, points, cell_count))
        gradients, covariances = [], []
        for above, below in zip(evaluations[::2], evaluations[1::2]):
            gradients.append((above.gradient - below.gradient) / (2 * _DIFFERENCE_STEP))
            covariances.append((above.covariance - below.covariance) / (2 * _DIFFERENCE_STEP))
        hessian = np.array(gradients)
        return cls((hessian + hessian.T) / 2, np.array(covariances))

    @property
    def inverse_root(self) -> FloatArray:
        """R, (p, p), where RRᵀ is the inverse of the Hessian on its positive eigenvalues."""
        eigenvalues, eigenvectors = np.linalg.eigh(self.hessian)
        positive = np.where(eigenvalues > _MIN_CURVATURE, eigenvalues, np.inf)
        return np.asarray(eigenvectors / np.sqrt(positive))


@dataclass(frozen=True)
class Optimum:
    """The minimum of the deviance."""

    likelihood: Likelihood  # with the masks that `parameters` follow
    parameters: FloatArray
    evaluation: Evaluation
    curvature: Curvature
    iteration_count: int


def find_optimum(likelihood: Likelihood) -> Optimum:
    """Return the minimum of `likelihood`'s deviance, or raise `UnfittableSpecError`."""
    sizes = list(zip(likelihood.masks, likelihood.level_counts))
    # The start gives each effect half the residual variance.
    parameters = likelihood.pack_parameters(
        [
            np.eye(len(mask)) * np.arcsinh(np.sqrt(likelihood.df / count / 2))
            for mask, count in sizes
        ]
    )
    # The second derivative in the logarithm of a standard deviation is at most 4 per level.
    curvatures = likelihood.pack_parameters([4.0 * count * mask for mask, count in sizes])
    iteration_count = 0
    for attempt in range(_MAX_RESTARTS):
        parameters, _, step_count = _run_bfgs(likelihood, parameters, np.diag(curvatures**-0.5))
        iteration_count += step_count
        masks, (likelihood, parameters) = likelihood.masks, likelihood.pivot_factors(parameters)
        if attempt == 0 and not all(map(np.array_equal, masks, likelihood.masks)):
            continue
        try:
            optimum, distance = _refine_optimum(likelihood, parameters, iteration_count)
        except np.linalg.LinAlgError:
            raise UnfittableSpecError(NO_RESIDUAL_VARIANCE) from None
        if optimum.evaluation.cholesky[-1, -1] ** 2 < _MIN_RESIDUAL_FRACTION:
            raise UnfittableSpecError(NO_RESIDUAL_VARIANCE)
        parameters = optimum.parameters
        eigenvalues, eigenvectors = np.linalg.eigh(optimum.curvature.hessian)
        if eigenvalues[0] < -1e-3:  # a saddle point, such as a variance that is wrongly zero
            parameters = parameters + 0.3 * eigenvectors[:, 0]
        elif distance <= _MAX_DISTANCE:
            _check_identified(optimum)
            return optimum
    raise UnfittableSpecError(_NOT_CONVERGED)


def find_ml_deviance(start: Optimum) -> float:
    """Return the least ML deviance, given the REML optimum `start`."""
    likelihood = replace(start.likelihood, is_restricted=False)
    eigenvalues, eigenvectors = np.linalg.eigh(start.curvature.hessian)
    return _run_bfgs(likelihood, start.parameters, eigenvectors / np.sqrt(eigenvalues.clip(1)))[1]


def _run_bfgs(
    likelihood: Likelihood, start: FloatArray, basis: FloatArray
) -> tuple[FloatArray, float, int]:
    """Return the parameters, deviance and iteration count. `basis` roughly whitens the Hessian."""
    # SciPy's first step has unit length at most, so one unit must be a long step.
    scale = 1 / np.linalg.norm(basis, axis=0).min()

    def compute_objective(position: FloatArray) -> tuple[float, FloatArray]:
        parameters = start + scale * basis @ position
        if abs(parameters).max() < _MAX_PARAMETER:
            try:
                evaluation = likelihood.evaluate(parameters)
                return evaluation.deviance / scale**2, evaluation.gradient @ basis / scale
            except np.linalg.LinAlgError:
                pass
        return np.inf, np.zeros(len(start))

    options = {"gtol": 1e-4 / scale, "maxiter": 50 + 10 * len(start)}
    result = minimize(compute_objective, 0 * start, method="BFGS", jac=True, options=options)
    return start + scale * basis @ result.x, result.fun * scale**2, result.nit


def _refine_optimum(
    likelihood: Likelihood, parameters: FloatArray, iteration_count: int
) -> tuple[Optimum, float]:
    """Take Newton steps from `parameters`. Return the result, and its distance to the minimum.

    They need only the gradient, which stays accurate where rounding hides changes in the deviance.
    """
    evaluation, center = likelihood.evaluate(parameters), parameters
    curvature = Curvature.from_likelihood(likelihood, center)
    for _ in range(_MAX_NEWTON_STEPS):
        root = curvature.inverse_root
        if (distance := np.linalg.norm(evaluation.gradient @ root)) < _TARGET_DISTANCE:
            break
        step = root @ (evaluation.gradient @ root)
        candidate = parameters - step / max(abs(step).max(), 1)
        candidate_evaluation = likelihood.evaluate(candidate)
        if np.linalg.norm(candidate_evaluation.gradient @ root) >= distance:
            break
        parameters, evaluation, iteration_count = (
            candidate,
            candidate_evaluation,
            iteration_count + 1,
        )
        if abs(parameters - center).max() > _MAX_HESSIAN_DRIFT:
            center, curvature = parameters, Curvature.from_likelihood(likelihood, parameters)
    if (is_zero := abs(parameters) < _ZERO_PARAMETER).any():
        parameters = np.where(is_zero & _find_null_entries(likelihood, is_zero), 0, parameters)
        evaluation = likelihood.evaluate(parameters)
    return Optimum(likelihood, parameters, evaluation, curvature, iteration_count), float(distance)


def _find_null_entries(likelihood: Likelihood, is_zero: BoolArray) -> BoolArray:
    """Return which parameters are in a row or column of Λ whose diagonal entry `is_zero`."""
    diagonals = (factor.diagonal() for factor in likelihood.build_factors(1.0 * is_zero))
    return likelihood.pack_parameters([np.add.outer(entries, entries) for entries in diagonals]) > 0


def _check_identified(optimum: Optimum) -> None:
    """Raise `UnfittableSpecError` if the deviance is flat along the nonzero columns of Λ."""
    likelihood = optimum.likelihood
    factors = likelihood.build_factors(optimum.parameters)
    diagonals = [np.broadcast_to(factor.diagonal(), factor.shape) for factor in factors]
    is_free = likelihood.pack_parameters(diagonals) != 0
    eigenvalues = np.linalg.eigvalsh(optimum.curvature.hessian[np.ix_(is_free, is_free)])
    if (eigenvalues < _MIN_CURVATURE).any():
        raise UnfittableSpecError(_NOT_IDENTIFIED)
