"""Solution of stacks of normal equations, each in the precision that it requires."""

from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple

import numpy as np

from gramfit import tuning
from gramfit.arrays import Array, BoolArray, FloatArray, IndexArray
from gramfit.numerics.double_double import (
    DoubleDouble,
    RealArray,
    assign,
    concatenate,
    create_zeros,
    round_to_double,
)
from gramfit.numerics.normal_equations import solve_normal_equations
from gramfit.numerics.products import ROUNDING_ERROR, Precision, dot, dot_columns
from gramfit.numerics.scales import EXACT_FIT_TOLERANCE, ColumnScales
from gramfit.numerics.slicing import partition_range

TOLERANCE = 2e-11  # maximum relative rounding error of any result
_NEAR_ZERO_COEFFICIENT = 1e-2  # as a standardized coefficient


class InstrumentCounts(NamedTuple):
    """The counts of the last columns before y: instrumented columns, then excluded instruments."""

    instrumented_count: int = 0
    excluded_count: int = 0


NO_INSTRUMENTS = InstrumentCounts()


@dataclass(frozen=True)
class NormalEquations:
    """The normal equations of a stack of fits with k columns each."""

    gram: DoubleDouble  # (fits, k + 2, k + 2): of X, y and the constant, in that order
    scales: ColumnScales
    precision: IndexArray  # (fits,): the precision in which each Gram matrix was computed
    penalty: FloatArray  # (fits, k): added to the diagonal of XᵀX
    # Whether each estimate must be accurate. In a training fold only the predictions must.
    needs_accurate_estimates: bool = True
    instrument_counts: InstrumentCounts = NO_INSTRUMENTS
    # In a second stage `gram` is of the fitted X. Residuals use this Gram matrix of the observed X
    # and y.
    observed_gram: DoubleDouble | None = None
    # (fits, k): the elimination order of the columns of X; None for their natural order.
    pivot_order: IndexArray | None = None

    def __getitem__(self, fit_indices: IndexArray | slice) -> NormalEquations:
        parts = (
            self.gram[fit_indices],
            self.scales[fit_indices],
            self.precision[fit_indices],
            self.penalty[fit_indices],
        )
        observed = None if self.observed_gram is None else self.observed_gram[fit_indices]
        pivot_order = None if self.pivot_order is None else self.pivot_order[fit_indices]
        return NormalEquations(
            *parts, self.needs_accurate_estimates, self.instrument_counts, observed, pivot_order
        )


@dataclass(frozen=True)
class Solutions:
    """The solutions of a stack of fits, with Q and L as in `normal_equations`.

    A field whose shape is not stated has shape (fits,).
    """

    is_kept: BoolArray  # (fits, k): false for an aliased column
    penalty: FloatArray  # (fits, k), as in `NormalEquations`
    # (fits, k + 1, k + 1): maps a shifted row (x, y) to its row of Q, followed by its residual.
    # For an aliased column, the entry is the row's deviation from the linear dependence.
    row_map: RealArray
    estimates: FloatArray  # (fits, k): for the columns before the shift
    intercept_weights: FloatArray  # (fits, k): the first column of L⁻¹, before the shift
    qty: FloatArray  # (fits, k): Qᵀy
    qt_constant: FloatArray  # (fits, k): Qᵀ1
    spans_constant: BoolArray
    rss: FloatArray
    is_exact: BoolArray  # whether the residuals are only rounding error
    amplification: FloatArray  # of the Gram matrix's rounding error, in the worst result
    required_precision: IndexArray  # of the Gram matrix, for the results to be within TOLERANCE

    @property
    def rank(self) -> IndexArray:
        rank: IndexArray = self.is_kept.sum(-1)
        return rank

    @property
    def is_identified(self) -> BoolArray:
        return np.ones(len(self.rss), bool)

    @property
    def metrics(self) -> dict[str, Array]:
        """The columns of metrics.csv that only the solver knows, such as its penalty."""
        return {}

    def get_score_map(self) -> RealArray | None:
        """Return the `row_map` for the scores, if it is not that of the residuals."""
        return None

    def get_auxiliary_maps(self, fits: slice) -> dict[str | int, FloatArray]:
        """Return the score maps of any auxiliary regressions of `fits`, whose meats tests need."""
        return {}

    @property
    def is_in_q(self) -> BoolArray:
        """The `kept` mask, restricted to the entries of Q that `row_map` produces."""
        return self.is_kept[:, : self.row_map.shape[1] - 1]

    @property
    def is_double_double(self) -> bool:
        return isinstance(self.row_map, DoubleDouble)

    @property
    def l_inverse(self) -> FloatArray:
        """L⁻¹ for the unshifted columns, (fits, k, k); zero where a column is aliased."""
        l_inverse = round_to_double(self.row_map)[:, :-1, :-1] * self.is_in_q[:, :, None]
        if l_inverse.shape[-1]:
            l_inverse[:, :, 0] = self.intercept_weights
        return l_inverse

    def compute_rss(self, gram: DoubleDouble) -> FloatArray:
        """Return each fit's residual sum of squares on other rows, from their `gram` of X and y."""
        return np.maximum(compute_sum_of_squares(self.row_map[:, -1], gram), 0)


def compute_sum_of_squares(combination: RealArray, gram: DoubleDouble) -> FloatArray:
    """Return cᵀ·`gram`·c for each fit's `combination` c, in the precision of `combination`."""
    products = gram if isinstance(combination, DoubleDouble) else gram.high
    return round_to_double(dot(dot(products, combination[:, None]), combination))


def solve_equations(equations: NormalEquations) -> Solutions:
    """Solve `equations`. A very large stack, such as a million groups, is solved slice by slice."""
    fit_slices = partition_range(len(equations.precision), equations.gram.high.size)
    first, *others = parts = [_solve_adaptively(equations[fit_slice]) for fit_slice in fit_slices]
    if not others:
        return first
    joined: dict[str, Any] = {
        name: concatenate([getattr(part, name) for part in parts]) for name in vars(first)
    }
    return Solutions(**joined)


def _solve_adaptively(equations: NormalEquations) -> Solutions:
    """Solve in doubles, then again in double-double for the fits that would gain accuracy."""
    fit_count, column_count = equations.penalty.shape
    has_precise_gram = equations.precision > Precision.DOUBLE
    if has_precise_gram.all() and fit_count * column_count**3 <= tuning.SMALL_SOLVE_WORK:
        return _solve_in_precision(equations, doubled=True)
    solutions = _solve_in_precision(equations, doubled=False)
    is_inaccurate = has_precise_gram & (
        solutions.amplification * ROUNDING_ERROR[Precision.DOUBLE] > TOLERANCE
    )
    if is_inaccurate.all():
        del solutions  # free its memory before solving again
        return _solve_in_precision(equations, doubled=True)
    if len(retry_indices := np.flatnonzero(is_inaccurate)):
        merged = replace(solutions, row_map=DoubleDouble.from_value(solutions.row_map))
        refined = _solve_in_precision(equations[retry_indices], doubled=True)
        for field in fields(merged):
            getattr(merged, field.name)[retry_indices] = getattr(refined, field.name)
        return merged
    return solutions


def _solve_in_precision(equations: NormalEquations, doubled: bool) -> Solutions:
    solutions = _solve_least_squares(equations, doubled)
    amplification = _estimate_amplification(equations, solutions)
    required_precision = choose_gram_precision(amplification, equations.precision)
    return replace(solutions, amplification=amplification, required_precision=required_precision)


def _solve_least_squares(equations: NormalEquations, doubled: bool) -> Solutions:
    fit_count, column_count = equations.penalty.shape
    scales = equations.scales
    penalty = equations.penalty
    gram: RealArray = equations.gram if doubled else equations.gram.high
    rounding = ROUNDING_ERROR[
        equations.precision if doubled else np.full(fit_count, Precision.DOUBLE)
    ]
    xtx = gram[:, :column_count, :column_count]
    # The constant is a second response: if X fits it exactly, X spans it.
    response_indices = [column_count, column_count + 1]
    solution = solve_normal_equations(
        xtx + np.eye(column_count) * penalty[:, :, None] if penalty.any() else xtx,
        gram[:, :column_count, column_count:],
        gram[:, response_indices, response_indices],
        lambda combinations: scales.compute_zero_threshold(combinations, rounding),
        Precision.DOUBLE_DOUBLE if doubled else Precision.DOUBLE,
        equations.pivot_order,
    )
    beta, constant_beta = solution.beta[:, 0], round_to_double(solution.beta)[:, 1]
    rss = round_to_double(
        solution.rss[:, 0] - dot(beta * penalty, beta) if penalty.any() else solution.rss[:, 0]
    )

    row_map = create_zeros((fit_count, column_count + 1, column_count + 1), doubled)
    assign(row_map, np.s_[:, :column_count, :column_count], solution.l_inverse)
    assign(row_map, np.s_[:, column_count, :column_count], -beta)
    assign(row_map, np.s_[:, column_count, column_count], 1.0)
    if equations.observed_gram is not None:
        rss = compute_sum_of_squares(row_map[:, column_count], equations.observed_gram)
    # Undoing the shift changes only the weight of the intercept.
    row_map_slices = (
        row_map[:, row_slice]
        for row_slice in partition_range(column_count + 1, round_to_double(row_map).size)
    )
    unshifted = np.hstack(
        [
            round_to_double(map_slice[:, :, 0] - dot(map_slice, scales.shift[:, None]))
            for map_slice in row_map_slices
        ]
    )
    estimates = round_to_double(beta).copy()
    estimates[:, :1] = -unshifted[:, column_count:]

    return Solutions(
        is_kept=solution.is_kept,
        penalty=penalty.copy(),
        row_map=row_map,
        estimates=estimates + 0.0,
        intercept_weights=unshifted[:, :column_count] * solution.is_kept,
        qty=round_to_double(solution.qty)[:, 0].copy(),
        qt_constant=round_to_double(solution.qty)[:, 1].copy(),
        spans_constant=round_to_double(solution.rss)[:, 1]
        <= 10 * scales.compute_zero_threshold(constant_beta, rounding),
        rss=np.maximum(rss, 0),
        is_exact=_is_exact(scales, round_to_double(row_map)[:, column_count], rss, rounding),
        amplification=np.zeros(fit_count),
        required_precision=equations.precision,
    )


def choose_gram_precision(amplification: FloatArray, current_precision: IndexArray) -> IndexArray:
    """Return the Gram precision whose rounding error times `amplification` is within TOLERANCE."""
    is_sufficient = amplification * ROUNDING_ERROR[current_precision] <= TOLERANCE
    higher_precision = np.where(
        amplification * ROUNDING_ERROR[Precision.EXTENDED] <= TOLERANCE / 10,
        Precision.EXTENDED,
        Precision.DOUBLE_DOUBLE,
    )
    return np.where(is_sufficient, current_precision, higher_precision)


def _is_exact(
    scales: ColumnScales, residual: FloatArray, rss: FloatArray, rounding: FloatArray
) -> BoolArray:
    """Return whether each fit's residuals are within the rounding error of its inputs."""
    is_negligible = rss <= scales.compute_zero_threshold(residual, rounding, EXACT_FIT_TOLERANCE)
    # With huge cancelling terms that bound is loose, so y itself must be explained too.
    bound = np.maximum(
        1e-6 * scales.shifted_norms[:, -1], EXACT_FIT_TOLERANCE * scales.unshifted_norms[:, -1]
    )
    is_exact: BoolArray = is_negligible & (rss <= bound**2)
    return is_exact


def _estimate_amplification(equations: NormalEquations, solutions: Solutions) -> FloatArray:
    """Return each fit's amplification of the Gram matrix's rounding error, to first order.

    An error E in the Gram matrix changes β by (XᵀX)⁻¹ E (−β, 1).
    """
    norms = equations.scales.shifted_norms
    row_map, kept, l_inverse = (
        round_to_double(solutions.row_map),
        solutions.is_kept,
        solutions.l_inverse,
    )
    bread_squares = np.zeros(kept.shape)
    for column_slice in partition_range(kept.shape[1], l_inverse.size):
        shifted = row_map[:, :-1, :-1][:, :, column_slice] * kept[:, :, None]
        bread = l_inverse.mT @ (shifted * norms[:, None, :-1][:, :, column_slice])
        bread_squares += np.vecdot(bread, bread)
    bread_norm = np.sqrt(bread_squares)
    residual_norm = np.linalg.norm(row_map[:, -1] * norms, axis=-1)
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        variance_amplification = bread_squares / dot_columns(l_inverse, l_inverse)
        ratios = [variance_amplification, (residual_norm**2 / solutions.rss)[:, None]]
        if equations.needs_accurate_estimates:
            # A coefficient near zero has no relative accuracy to lose in a well-posed fit.
            floor = _NEAR_ZERO_COEFFICIENT * norms[:, -1:] / norms[:, :-1]
            sensitivity = bread_norm * residual_norm[:, None]
            is_negligible = sensitivity * ROUNDING_ERROR[Precision.DOUBLE] <= TOLERANCE * floor / 10
            ratios.append(np.where(is_negligible, 0, sensitivity / abs(solutions.estimates)))
    max_amplification: FloatArray = np.nan_to_num(np.hstack(ratios), nan=0, posinf=np.inf).max(-1)
    # Only double-double precision can distinguish a dependent column from a nearly dependent one.
    max_amplification[(~kept & (norms[:, :-1] > 0)).any(-1)] = np.inf
    return max_amplification


def compute_centered_squares(
    grams: DoubleDouble, precision: IndexArray, constant_index: int
) -> FloatArray:
    """Return each column's sum of squares about its mean, with shape (fits, columns).

    `constant_index` is the index of the constant column. A sum within rounding error becomes zero.
    """
    diagonal = np.arange(grams.shape[-1])
    squares, sums = grams[:, diagonal, diagonal], grams[:, constant_index]
    total_weight = sums[:, constant_index : constant_index + 1]
    centered = (squares - sums * (sums / (total_weight + (total_weight.high == 0)))).high
    return np.where(centered > 20 * ROUNDING_ERROR[precision, None] * squares.high, centered, 0.0)
