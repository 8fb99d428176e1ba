"""Moré's trust-region form of Levenberg–Marquardt, for a stack of independent problems.

It sees only each problem's Gram matrix of [J r], the Jacobian and the residuals, at a trial point.
A step solves the damped normal equations (JᵀJ + S + λD²) δ = Jᵀr, with the least λ for which ‖Dδ‖
is within the trust radius. Two additions save iterations:

- A poor step is corrected by a shorter step from its end, so that it can follow a curved valley.
- Near the minimum, S is a secant estimate of the part of the Hessian that JᵀJ omits. It makes the
  convergence superlinear. Elsewhere S is zero.
"""

from dataclasses import dataclass, fields, replace

import numpy as np

from gramfit.arrays import BoolArray, FloatArray, IndexArray

_EPSILON = np.finfo(float).eps
# Converged once a Gauss–Newton step would lower the RSS by less than this fraction.
_TOLERANCE = 1e-22
# The same, for a problem whose rounding errors have stopped all progress.
_STALLED_TOLERANCE = 1e-13
_MAX_SECANT_DECREASE = 1e-3  # S is updated after steps that lower the RSS by less than this
_ROUNDING_MARGIN = 1e3  # how far the rounding error of f may exceed one unit in the last place
_MIN_RELATIVE_STEP = 1e-15
_RIDGE = 2e-15  # on the unit diagonal, so that a singular JᵀJ can be inverted
_SINGULAR_EIGENVALUE = 2e-14
_MAX_DAMPING_UPDATES = 30


@dataclass(frozen=True)
class TrustRegion:
    """The state of each problem. The first axis of every field runs over the problems."""

    parameters: FloatArray  # (problems, k): the best point so far
    gram: FloatArray  # (problems, k + 1, k + 1), at `parameters`; NaN until it is finite there
    secant: FloatArray  # (problems, k, k): S
    step: FloatArray  # (problems, k)
    correction: FloatArray  # (problems, k): added to a `step` that was poor, and otherwise zero
    scales: FloatArray  # (problems, k): the diagonal of D
    radius: FloatArray
    has_fixed_scales: BoolArray  # whether D is set by the start, and not by J's columns
    is_converged: BoolArray
    is_finished: BoolArray

    @classmethod
    def start(cls, parameters: FloatArray, has_fixed_scales: bool) -> TrustRegion:
        count, size = parameters.shape
        scales = has_fixed_scales / np.where(parameters == 0, 1, abs(parameters))
        return cls(
            parameters=parameters.copy(),
            gram=np.full((count, size + 1, size + 1), np.nan),
            secant=np.zeros((count, size, size)),
            step=np.zeros((count, size)),
            correction=np.zeros((count, size)),
            scales=scales,
            radius=np.full(count, np.nan),
            has_fixed_scales=np.full(count, has_fixed_scales),
            is_converged=np.zeros(count, bool),
            is_finished=np.zeros(count, bool),
        )

    def __getitem__(self, indices: IndexArray) -> TrustRegion:
        return TrustRegion(*(getattr(self, field.name).take(indices, 0) for field in fields(self)))

    def replace_problems(self, indices: IndexArray, states: TrustRegion) -> TrustRegion:
        """Return a copy in which the problems `indices` have `states`."""
        merged = TrustRegion(*(getattr(self, field.name).copy() for field in fields(self)))
        for field in fields(self):
            getattr(merged, field.name)[indices] = getattr(states, field.name)
        return merged

    @property
    def trial_parameters(self) -> FloatArray:
        return np.asarray(self.parameters + (self.step + self.correction))

    @property
    def rss(self) -> FloatArray:
        return self.gram[:, -1, -1]

    def advance(self, trial_gram: FloatArray, response_squares: FloatArray) -> TrustRegion:
        """Accept, correct or reject the trial point, and choose the next.

        `response_squares` is each problem's Σ w y², which sets the size of rounding errors.
        """
        with np.errstate(all="ignore"):
            is_first, is_finite = np.isnan(self.rss), np.isfinite(trial_gram).all((1, 2))
            ratio = np.where(is_finite, self._compute_gain_ratio(trial_gram, response_squares), -1)
            is_poor = is_finite & ~is_first & (ratio < 0.5) & ~self.correction.any(1)
            is_accepted = is_finite & ~is_poor & (is_first | (ratio > 1e-4))
            length = np.linalg.norm(self.scales * self.step, axis=1)
            radius = np.where(ratio > 0.75, np.maximum(self.radius, 2 * length), self.radius)
            shrunken = length * np.where(ratio > 0, 0.5, 0.25)
            radius = np.where((ratio > 0.25) | is_poor, radius, shrunken)
            state = self._move(is_accepted, trial_gram, radius)._choose_step(response_squares)
            if not len(poor := np.flatnonzero(is_poor)):
                return state
            correction, _ = _solve_subproblem(trial_gram[poor], self.scales[poor], length[poor] / 2)
            # A correction that is not zero marks the step as corrected.
            correction = np.where(correction == 0, np.finfo(float).tiny, correction)
            return state.replace_problems(poor, replace(self[poor], correction=correction))

    def _compute_gain_ratio(
        self, trial_gram: FloatArray, response_squares: FloatArray
    ) -> FloatArray:
        """Return the actual decrease of the RSS over the predicted one."""
        gradient, trial_gradient = self.gram[:, -1, :-1], trial_gram[:, -1, :-1]
        curvature = np.matvec(self.gram[:, :-1, :-1] + self.secant, self.step)
        predicted = np.vecdot(2 * gradient - curvature, self.step)
        actual = self.rss - trial_gram[:, -1, -1]
        # Near the minimum the difference of two RSS is rounding error. The trapezoidal rule on the
        # gradients is not, so the estimates converge to full precision and not to half of it.
        noise = _ROUNDING_MARGIN * _EPSILON * np.sqrt(self.rss) * np.sqrt(response_squares)
        integrated = np.vecdot(gradient + trial_gradient, self.step + self.correction)
        actual = np.where(np.maximum(predicted, abs(actual)) < noise, integrated, actual)
        return np.asarray(np.where(predicted > 0, actual / predicted, -1))

    def _move(
        self, is_accepted: BoolArray, trial_gram: FloatArray, radius: FloatArray
    ) -> TrustRegion:
        """Return the state at each accepted trial point, and elsewhere at the old point."""
        parameters = np.where(is_accepted[:, None], self.trial_parameters, self.parameters)
        gram = np.where(is_accepted[:, None, None], trial_gram, self.gram)
        norms = np.sqrt(gram.diagonal(0, 1, 2)[:, :-1])
        scales = np.where(self.has_fixed_scales[:, None], self.scales, np.fmax(self.scales, norms))
        size = np.linalg.norm(scales * parameters, axis=1)
        initial_radius = np.where(size > 0, size, np.sqrt(gram[:, -1, -1]))
        is_near = is_accepted & (gram[:, -1, -1] > (1 - _MAX_SECANT_DECREASE) * self.rss)
        return replace(
            self,
            parameters=parameters,
            gram=gram,
            secant=np.where(is_near[:, None, None], self._update_secant(trial_gram), 0),
            correction=np.zeros(parameters.shape),
            scales=scales,
            radius=np.where(np.isnan(self.rss), initial_radius, radius),
        )

    def _update_secant(self, trial_gram: FloatArray) -> FloatArray:
        """Return S after a symmetric rank-one update, or zero if that update is unsafe."""
        step = self.step + self.correction
        mean_gram = (self.gram[:, :-1, :-1] + trial_gram[:, :-1, :-1]) / 2
        gradient_change = self.gram[:, -1, :-1] - trial_gram[:, -1, :-1]
        error = gradient_change - np.matvec(mean_gram + self.secant, step)
        update = error[:, :, None] * (error / np.vecdot(error, step)[:, None])[:, None]
        secant = self.secant + update
        is_safe = abs(secant.diagonal(0, 1, 2)) < mean_gram.diagonal(0, 1, 2)
        safe_secant: FloatArray = np.where(is_safe.all(1)[:, None, None], secant, 0)
        return safe_secant

    def _choose_step(self, response_squares: FloatArray) -> TrustRegion:
        """Return the state with its next step, and with the outcome of the convergence tests."""
        gram = np.where(np.isnan(self.rss)[:, None, None], 0, self.gram)
        step, decrement = _solve_subproblem(gram, self.scales, self.radius, self.secant)
        is_stalled = (abs(step) <= _MIN_RELATIVE_STEP * abs(self.parameters)).all(1)
        size = np.linalg.norm(self.scales * self.parameters, axis=1)
        is_stalled |= self.radius <= _MIN_RELATIVE_STEP**2 * size
        noise = _EPSILON**2 * response_squares
        is_converged = decrement <= np.where(
            is_stalled,
            _STALLED_TOLERANCE * self.rss + _ROUNDING_MARGIN**2 * noise,
            _TOLERANCE * self.rss + 4 * noise,
        )
        is_finished = is_converged | is_stalled | np.isnan(self.rss + step.sum(1))
        return replace(self, step=step, is_converged=is_converged, is_finished=is_finished)

    def find_unidentified(self) -> BoolArray:
        """Return which parameters, (problems, k), have a component in the null space of J."""
        matrix = _equilibrate(np.nan_to_num(self.gram))[0]
        is_unidentified = np.zeros(self.parameters.shape, bool)
        # The other eigenvalues multiply to less than e, so a larger determinant proves full rank.
        is_suspect = np.linalg.det(matrix) < np.e * _SINGULAR_EIGENVALUE
        eigenvalues, vectors = np.linalg.eigh(matrix[is_suspect])
        is_null = eigenvalues < _SINGULAR_EIGENVALUE
        is_unidentified[is_suspect] = (vectors**2 * is_null[:, None]).sum(2) > 1e-6
        return is_unidentified


def _equilibrate(gram: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return JᵀJ scaled to a unit diagonal, and the norms of J's columns, with 1 for 0."""
    norms = np.sqrt(gram.diagonal(0, 1, 2)[:, :-1])
    norms = np.where(norms > 1e-150, norms, 1)
    return gram[:, :-1, :-1] / norms[:, :, None] / norms[:, None], norms


def _solve_subproblem(
    gram: FloatArray, scales: FloatArray, radius: FloatArray, secant: FloatArray | float = 0.0
) -> tuple[FloatArray, FloatArray]:
    """Return the step within `radius`, and the RSS decrease that an undamped step predicts."""
    matrix, norms = _equilibrate(gram)
    identity, gradient = np.eye(matrix.shape[1]), gram[:, -1, :-1] / norms
    matrix += secant / norms[:, :, None] / norms[:, None] + _RIDGE * len(identity) * identity
    metric = np.fmin(scales / norms, 1e100) ** 2
    step = np.linalg.solve(matrix, gradient[:, :, None])[:, :, 0]
    decrement, damping = abs(np.vecdot(step, gradient)), np.zeros(len(gram))
    pending = np.flatnonzero(np.vecdot(metric * step, step) > (1.1 * radius) ** 2)
    for _ in range(_MAX_DAMPING_UPDATES):
        if not len(pending):
            break
        diagonal = damping[pending, None] * metric[pending]
        inverse = np.linalg.inv(matrix[pending] + diagonal[:, None] * identity)
        step[pending] = solution = np.matvec(inverse, gradient[pending])
        # Newton's method on 1 / ‖Dδ(λ)‖, which is concave, approaches the radius from outside.
        weighted = metric[pending] * solution
        squared_length = np.vecdot(weighted, solution)
        excess = np.sqrt(squared_length) / radius[pending] - 1
        increase = excess * squared_length / np.vecdot(weighted, np.matvec(inverse, weighted))
        damping[pending] += increase
        pending = pending[(excess > 0.1) & (increase > 0) & (increase < 1e100)]
    return step / norms, decrement
