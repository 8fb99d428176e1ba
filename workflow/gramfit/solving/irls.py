"""Iteratively reweighted least squares: from the sums of one pass to the next iterate.

Each step is Newton's. One that increases the objective is halved in the next iteration.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gramfit import tuning
from gramfit.arrays import BoolArray, FloatArray, IndexArray
from gramfit.design.plan import Design
from gramfit.design.reweighting import LinearPredictor, Reweighting
from gramfit.estimators.base import ColumnScaling, Estimator
from gramfit.numerics.double_double import round_to_double
from gramfit.numerics.products import Precision
from gramfit.numerics.solve import Solutions
from gramfit.solving.aliasing import solve_by_priority
from gramfit.solving.grams import Grams, GramSums, apply_cell_weights
from gramfit.solving.orthogonal_transform import OrthogonalTransform
from gramfit.solving.solved_design import MAX_DOUBLE_AMPLIFICATION

COMPLETE_SEPARATION = (
    "complete separation: the terms predict every response exactly, so no finite estimates "
    "exist. Remove a term, or add a penalty such as `ridge: 1`"
)

# Step sizes are root mean square changes in η, under the working weights.
_TOLERANCE = 1e-10  # for the error that is predicted to remain in the last iterate
# The final normal equations take one more Newton step, which squares this error in the estimates.
_LARGE_FIT_TOLERANCE = 2e-7
# That tolerance requires this bound on each row's last step, since a mean hides a rare level's.
MAX_ROW_STEP = 0.2
_SUBSAMPLE_TOLERANCE = 3e-2  # about the sampling error of the subsample
_ROUNDING_STEP = 1e-7  # a step below this that no longer shrinks is only rounding
_MIN_HALVED_STEP = 1e-4  # smaller steps change the objective by no more than its rounding
_MAX_SUBSAMPLE_ITERATIONS = 12


@dataclass
class IterationSums:
    """What one pass sums for one fit. A shape not given is (groups,)."""

    deviance: FloatArray
    objective: FloatArray
    parameter_statistics: Any
    gram_sums: GramSums | None = None
    # The rows that the last step moved far towards their boundary, and those on the wrong side
    # of η = 0: (2, groups).
    separation_counts: FloatArray | None = None
    large_step_counts: FloatArray | int = 0  # of the rows whose η changed by over `MAX_ROW_STEP`
    null_sums: FloatArray | None = None  # the null model's score and curvature: (2, groups)
    column_moments: FloatArray | None = None  # for a penalty: (2, groups, variables)


@dataclass(frozen=True)
class Iteration:
    """One regression's fits between two passes. A shape not given is (groups,)."""

    design: Design  # of this regression alone; its encoder holds the current iterate
    columns: IndexArray  # of that design, in the matrix that it shares with other regressions
    # Of the last iterate that did not increase the objective, from which `step` was taken:
    objective: FloatArray
    deviance: FloatArray
    previous_parameter: FloatArray
    step_size: FloatArray
    is_halved: BoolArray
    is_converged: BoolArray
    is_bounded: BoolArray  # whether separation is ruled out
    row_counts: FloatArray | int = 0
    step: LinearPredictor | None = None
    transform: OrthogonalTransform | None = None  # of the last solution, for a training fold
    fold: int | None = None  # that is left out
    subsample_stride: int = 1  # more than 1 while a subsample is fitted for starting values
    precision: int = Precision.DOUBLE

    @classmethod
    def start(
        cls, design: Design, columns: IndexArray, fold: int | None = None, stride: int = 1
    ) -> Iteration:
        """Return the iteration that begins at the iterate in the encoder of `design`."""
        reweighting = design.encoder.reweighting
        assert reweighting
        unknown, never = np.full(design.group_count, np.inf), np.zeros(design.group_count, bool)
        has_boundary = reweighting.family.find_boundary_signs(np.zeros(1)).any()
        may_separate = has_boundary and not reweighting.regression.estimator.is_penalized
        is_bounded = never | (not may_separate or fold is not None)
        iteration = cls(
            design,
            columns,
            unknown,
            unknown,
            reweighting.parameter,
            unknown,
            never,
            never,
            is_bounded,
        )
        return replace(iteration.update(iteration_count=0), fold=fold, subsample_stride=stride)

    @property
    def reweighting(self) -> Reweighting:
        assert self.design.encoder.reweighting
        return self.design.encoder.reweighting

    @property
    def is_finished(self) -> bool:
        return bool((self.is_converged | ~self.reweighting.has_estimates).all())

    @property
    def checks_separation(self) -> bool:
        return not self.is_bounded.all() and self.reweighting.predictor is not None

    @property
    def uses_large_fit_tolerance(self) -> bool:
        reweighting = self.reweighting
        is_newton = not (
            reweighting.family.parameter_name or reweighting.regression.estimator.is_penalized
        )
        return is_newton and self.design.layout.counts.fitted >= tuning.LARGE_ITERATED_ROWS

    @property
    def checks_row_steps(self) -> bool:
        """Fixed effects are not reported, so a rare level's own accuracy does not matter."""
        return self.uses_large_fit_tolerance and not self.design.layout.effects

    @property
    def fits_null_model(self) -> bool:
        """Without an offset, the null model's mean is the mean response."""
        formula = self.reweighting.regression.formula
        return bool(formula.offset and formula.has_constant) and self.fold is None

    def describe_progress(self) -> str:
        name = "iteration" if self.subsample_stride == 1 else "subsample iteration"
        label, deviance = f"{name} {self.reweighting.iteration_count + 1}", self.deviance.sum()
        return f"{label}, deviance {deviance:,.8g}" if np.isfinite(deviance) else label

    def update(self, **changes: Any) -> Iteration:
        """Return the iteration with these fields of its `Reweighting` changed."""
        encoder = replace(self.design.encoder, reweighting=replace(self.reweighting, **changes))
        return replace(self, design=replace(self.design, encoder=encoder))

    def fail(self, mask: BoolArray, reason: str) -> Iteration:
        """Return the iteration without estimates in the groups `mask`."""
        if not mask.any():
            return self
        failures = zip(self.reweighting.failures, mask.tolist())
        return self.update(failures=[old or (reason if is_new else "") for old, is_new in failures])

    def advance(self, sums: IterationSums) -> Iteration:
        """Return the next iteration, from the `sums` of a pass at this one's iterate."""
        with np.errstate(all="ignore"):
            following = self._take_step(sums)
        reweighting = following.reweighting
        if sums.separation_counts is not None:
            is_complete = (sums.separation_counts[1] == 0) & ~following.is_bounded
            following = following.fail(is_complete, COMPLETE_SEPARATION)
        if self.subsample_stride > 1:
            return following._continue_subsample()
        if reweighting.iteration_count >= (limit := reweighting.family.max_iterations):
            reason = f"the fit did not converge in {limit} iterations, so it has no estimates"
            return following.fail(~following.is_converged, reason)
        return following

    def _continue_subsample(self) -> Iteration:
        """Start on all rows once the subsample's fit has settled, or anew if it does not."""
        reweighting = self.reweighting
        if (
            not reweighting.has_estimates.all()
            or reweighting.iteration_count > _MAX_SUBSAMPLE_ITERATIONS
        ):
            return Iteration.start(self.update(predictor=None, failures=[""]).design, self.columns)
        if (self.step_size > _SUBSAMPLE_TOLERANCE).any():
            return replace(self, is_converged=np.zeros(1, bool))
        return Iteration.start(self.design, self.columns)

    def _take_step(self, sums: IterationSums) -> Iteration:
        reweighting, family = self.reweighting, self.reweighting.family
        estimator = self._scale_estimator(sums)
        objective = sums.objective + self._compute_penalty(estimator)
        is_worse = ~(objective <= self.objective + 1e-9 * abs(self.objective))
        is_worse &= (self.step is not None) & (self.step_size > _MIN_HALVED_STEP)

        assert sums.gram_sums
        design = apply_cell_weights(self.design, sums.gram_sums)
        grams = Grams.from_sums(design, sums.gram_sums, self.precision)
        regression = replace(reweighting.regression, estimator=estimator)
        equations = grams.extract_equations(np.array([design.list_columns(0)]))
        solutions = solve_by_priority(design, [regression], equations)
        proposal = self._build_predictor(grams, solutions)
        parameter = family.update_parameter(
            reweighting.parameter, sums.parameter_statistics, reweighting.response_mean
        )
        null_step = _compute_null_step(sums)

        step_size, step = np.full(design.group_count, np.inf), None
        if current := reweighting.predictor:
            step_size = _measure_step(design, grams, proposal - current) / family.get_eta_unit(
                parameter
            )
            step_size = np.fmax(step_size, abs(np.log(parameter / reweighting.parameter)))
            step_size = np.where(is_worse, self.step_size, np.fmax(step_size, abs(null_step)))
            proposal, step = self._halve_steps(current, proposal, is_worse)
            halfway = np.sqrt(self.previous_parameter * reweighting.parameter)
            parameter = np.where(is_worse, halfway, parameter)
        is_bounded = self.is_bounded
        if sums.separation_counts is not None and self.subsample_stride == 1:
            is_bounded = is_bounded | ((sums.separation_counts[0] == 0) & ~self.is_halved)
        precision = self._choose_precision(solutions, step_size)
        is_converged = self._has_converged(step_size, sums) & ~is_worse & is_bounded
        following = self.update(
            regression=replace(regression, estimator=estimator.create_fold_estimator(solutions)),
            predictor=proposal,
            parameter=np.where(np.isfinite(parameter), parameter, reweighting.parameter),
            null_intercept=reweighting.null_intercept + null_step,
            iteration_count=reweighting.iteration_count + 1,
            column_effects=grams.effects and list(grams.effects),
        )
        transform = None
        if self.fold is not None:
            transform = OrthogonalTransform.from_solutions(
                equations.scales, solutions, grams.weights
            )
        return replace(
            following,
            objective=np.where(is_worse, self.objective, objective),
            deviance=np.where(is_worse, self.deviance, sums.deviance),
            previous_parameter=np.where(is_worse, self.previous_parameter, reweighting.parameter),
            step_size=step_size,
            is_halved=is_worse,
            is_converged=(is_converged & (precision == self.precision)) | (grams.row_counts == 0),
            is_bounded=is_bounded | (grams.row_counts == 0),
            row_counts=grams.row_counts,
            step=step,
            transform=transform,
            precision=precision,
        )

    def _halve_steps(
        self, current: LinearPredictor, proposal: LinearPredictor, is_worse: BoolArray
    ) -> tuple[LinearPredictor, LinearPredictor]:
        """Return the next iterate and the step that leads to it. A failed group stays in place."""
        effects = self.design.layout.effects
        level_groups = effects.level_groups if effects else []
        has_estimates = self.reweighting.has_estimates
        if not (is_worse.any() or not has_estimates.all()):
            return proposal, proposal - current
        origin = current
        if self.step:
            origin = current.interpolate(current - self.step, 1.0 * is_worse, level_groups)
        target = proposal.interpolate(current, 1.0 * (is_worse | ~has_estimates), level_groups)
        following = origin.interpolate(target, np.where(is_worse, 0.5, 1), level_groups)
        return following, following - origin

    def _build_predictor(self, grams: Grams, solutions: Solutions) -> LinearPredictor:
        """Return the fitted value of z, which is z less its residual."""
        design = self.design
        residual_map = np.zeros((design.group_count, design.column_count))
        residual_map[:, design.list_columns(0)] = round_to_double(solutions.row_map)[:, -1]
        coefficients = -residual_map[:, :-1]
        coefficients[:, 0] += self.reweighting.response_shift
        level_groups = design.layout.effects.level_groups if design.layout.effects else []
        effects = (
            np.vecdot(column_effects, residual_map[groups] if design.selection.by else residual_map)
            for column_effects, groups in zip(grams.effects or (), level_groups)
        )
        return LinearPredictor(coefficients, tuple(effects))

    def _scale_estimator(self, sums: IterationSums) -> Estimator:
        """A penalty standardizes the columns under the prior weights, as glmnet does."""
        estimator = self.reweighting.regression.estimator
        if sums.column_moments is None:
            return estimator
        totals, squares = sums.column_moments
        weights = np.maximum(totals[:, :1], 1e-300)
        centered = squares - totals**2 / weights
        centered = np.where(centered > 1e-13 * squares, centered, 0)[
            :, self.design.list_columns(0)[:-1]
        ]
        return replace(estimator, scaling=ColumnScaling(centered, weights[:, 0]))

    def _compute_penalty(self, estimator: Estimator) -> FloatArray | float:
        reweighting = self.reweighting
        # A loss without a deviance has no objective for the penalty to be traded against.
        if not (reweighting.predictor and reweighting.family.has_deviance):
            return 0.0
        slopes = reweighting.predictor.coefficients[:, self.design.list_columns(0)[:-1]]
        return estimator.compute_penalty(slopes, reweighting.regression.spec)

    def _choose_precision(self, solutions: Solutions, step_size: FloatArray) -> int:
        """Near the end, ill-conditioned equations need more digits to reach the right point."""
        is_late = (step_size < 1e-3) | (self.reweighting.iteration_count > 8)
        is_imprecise = is_late & (solutions.amplification > MAX_DOUBLE_AMPLIFICATION)
        if self.design.layout.effects or self.subsample_stride > 1:
            return self.precision
        return int(solutions.required_precision.max(initial=self.precision, where=is_imprecise))

    def _has_converged(self, step_size: FloatArray, sums: IterationSums) -> BoolArray:
        """Predict the next step's size from the rate at which the last two shrank."""
        rate = np.where(np.isfinite(self.step_size), np.fmin(step_size / self.step_size, 1), 1)
        is_accurate = step_size * rate <= _TOLERANCE
        if self.uses_large_fit_tolerance:
            is_quadratic = sums.large_step_counts == 0
            is_accurate |= is_quadratic & (step_size * rate**2 <= _LARGE_FIT_TOLERANCE)
        return np.asarray(is_accurate | ((step_size <= _ROUNDING_STEP) & (rate == 1)))


def _compute_null_step(sums: IterationSums) -> FloatArray | float:
    """Return a bounded Newton step for the intercept of the null model."""
    if sums.null_sums is None:
        return 0.0
    return np.asarray(np.clip(np.nan_to_num(sums.null_sums[0] / sums.null_sums[1]), -2, 2))


def _measure_step(design: Design, grams: Grams, step: LinearPredictor) -> FloatArray:
    """Return the weighted root mean square of `step` over each group's rows."""
    slopes = step.coefficients
    squares = np.vecdot(np.matvec(grams.absorbed.high[:, :-1, :-1], slopes), slopes)
    if (effects := design.layout.effects) and grams.effects:
        # The part of the step that the fixed effects span is orthogonal to the rest.
        spanned = [
            (level_step + np.vecdot(column_effects[:, :-1], slopes[groups]))[:, None]
            for level_step, column_effects, groups in zip(
                step.effects, grams.effects, effects.level_groups
            )
        ]
        products = effects.indicator_gram.multiply_effects(spanned)
        for values, product, groups in zip(spanned, products, effects.level_groups):
            squares += np.bincount(groups, (values * product)[:, 0], design.group_count)
    return np.asarray(np.sqrt(abs(squares) / grams.weights))
