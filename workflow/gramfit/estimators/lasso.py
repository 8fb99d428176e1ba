"""The lasso, and the elastic net when combined with a ridge penalty."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from gramfit.arrays import Array, FloatArray, IndexArray
from gramfit.config.spec import Spec
from gramfit.estimators.base import ColumnScaling, Estimator
from gramfit.numerics.double_double import DoubleDouble, round_to_double
from gramfit.numerics.lasso_path import compute_lasso_path
from gramfit.numerics.products import Precision, combine_variables, dot
from gramfit.numerics.solve import (
    NormalEquations,
    Solutions,
    choose_gram_precision,
)


@dataclass(frozen=True)
class LassoSolutions(Solutions):
    """Lasso fits. They have no Q, so `row_map` gives only the residual: (fits, 1, k + 1)."""

    lasso: FloatArray  # λ, (fits,)
    is_precise: bool  # whether its Gram matrices are above double precision

    @property
    def rank(self) -> IndexArray:
        """The number of nonzero estimates."""
        return np.asarray(np.count_nonzero(self.estimates, axis=-1))

    @property
    def metrics(self) -> dict[str, Array]:
        return {"lasso": self.lasso}

    def compute_rss(self, gram: DoubleDouble) -> FloatArray:
        return _compute_rss(round_to_double(self.row_map)[:, 0], gram, self.is_precise)


@dataclass(frozen=True)
class Lasso(Estimator):
    """Minimizes (Σ w (y − xᵀβ)² + ridge · Σ sⱼ² βⱼ²) / 2n + λ Σ sⱼ |βⱼ|, where n = Σ w.

    sⱼ is column j's standard deviation among the rows fitted, so the intercept is free.
    """

    name = "lasso"
    has_inference = is_projection = False
    is_penalized = solves_paths = True

    # In cross-validation, the penalties of the fits to all folds: (specs × groups,).
    penalties: FloatArray | None = field(default=None, compare=False)

    def is_selected_by(self, spec: Spec, has_instruments: bool) -> bool:
        return bool(spec.lasso)

    def create_fold_estimator(self, full_solutions: Solutions) -> Lasso:
        assert isinstance(full_solutions, LassoSolutions)
        return replace(self, penalties=full_solutions.lasso)

    def compute_penalty(self, coefficients: FloatArray, spec: Spec) -> FloatArray | float:
        ridge_penalty = super().compute_penalty(coefficients, spec)
        if not self.scaling or self.penalties is None:
            return ridge_penalty
        sizes = np.vecdot(np.sqrt(self.scaling.variances), abs(coefficients))
        return np.asarray(ridge_penalty + 2 * self.scaling.total_weights * self.penalties * sizes)

    def solve(self, equations: NormalEquations, specs: Sequence[Spec]) -> LassoSolutions:
        (gram_count, column_count), gram = equations.penalty.shape, equations.gram
        scaling = self.scaling or ColumnScaling.from_equations(equations)
        centered_squares = scaling.centered_squares
        penalties = np.empty((len(specs), gram_count))
        beta = np.empty((len(specs), gram_count, column_count))
        for gram_index in range(gram_count):
            problem = _StandardizedProblem.from_gram(
                gram[gram_index],
                centered_squares[gram_index],
                scaling.total_weights[gram_index],
                specs[0].ridge,
            )
            if self.penalties is None:
                penalties[:, gram_index] = [
                    _resolve_penalty(spec, problem.max_penalty) for spec in specs
                ]
            else:
                group_penalties = self.penalties.reshape(len(specs), -1)
                penalties[:, gram_index] = group_penalties[
                    :, gram_index * group_penalties.shape[1] // gram_count
                ]
            beta[:, gram_index] = problem.solve(penalties[:, gram_index])
        return _build_solutions(
            equations, beta.reshape(-1, column_count), penalties.ravel(), centered_squares
        )


def _resolve_penalty(spec: Spec, max_penalty: float) -> float:
    return float(spec.lasso) if spec.lasso_share is None else spec.lasso_share * max_penalty


@dataclass(frozen=True)
class _StandardizedProblem:
    """One fit's non-constant columns, at unit variance, and centered if it has a constant."""

    gram: FloatArray  # mean cross-products of the columns, plus the ridge penalty
    correlations: FloatArray  # mean cross-products of the columns with y
    column_sds: FloatArray  # (k,): zero for a column that does not vary
    constant_index: int | None  # the unpenalized constant column
    means: FloatArray  # (k + 1,): coefficients of each column and y on the constant

    @classmethod
    def from_gram(
        cls, gram: DoubleDouble, centered_squares: FloatArray, total_weight: float, ridge: float
    ) -> _StandardizedProblem:
        column_count = len(centered_squares)
        products, constant_index, means = gram[:-1, :-1], None, np.zeros(column_count + 1)
        is_constant = (centered_squares == 0) & (gram.high.diagonal()[:column_count] > 0)
        if len(constant_indices := np.flatnonzero(is_constant)):
            constant_index = int(constant_indices[0])
            ratios = (
                products[constant_index]
                / products[constant_index, constant_index : constant_index + 1]
            )
            products = products - products[constant_index, :, None] * ratios[None]
            means = ratios.high
        column_sds = np.sqrt(centered_squares / total_weight)
        varying_indices = np.flatnonzero(centered_squares)
        scaled = products.high[varying_indices] / (total_weight * column_sds[varying_indices, None])
        standardized = (
            scaled[:, varying_indices] / column_sds[varying_indices]
            + np.eye(len(varying_indices)) * ridge / total_weight
        )
        return cls(
            (standardized + standardized.T) / 2, scaled[:, -1], column_sds, constant_index, means
        )

    @property
    def max_penalty(self) -> float:
        """The smallest penalty at which every slope is zero."""
        return float(abs(self.correlations).max(initial=0))

    def solve(self, penalties: FloatArray) -> FloatArray:
        """Return the coefficients of the shifted columns in original units: (penalties, k)."""
        beta, is_varying = np.zeros((len(penalties), len(self.column_sds))), self.column_sds > 0
        slopes = compute_lasso_path(self.gram, self.correlations, penalties)
        beta[:, is_varying] = slopes / self.column_sds[is_varying]
        if self.constant_index is not None:
            beta[:, self.constant_index] = self.means[-1] - beta @ self.means[:-1]
        return beta


def _build_solutions(
    equations: NormalEquations,
    beta: FloatArray,
    penalties: FloatArray,
    centered_squares: FloatArray,
) -> LassoSolutions:
    fit_count, column_count = beta.shape
    gram_indices = np.arange(len(beta)) % len(centered_squares)
    scales, precision = equations.scales[gram_indices], equations.precision[gram_indices]
    residual = np.hstack([-beta, np.ones((fit_count, 1))])
    is_precise = bool((precision > Precision.DOUBLE).any())
    estimates = beta.copy()
    estimates[:, 0] += np.vecdot(residual, scales.shift)
    rss = _compute_rss(residual, equations.gram[:, :-1, :-1], is_precise)
    with np.errstate(divide="ignore", invalid="ignore"):
        centering_amplification = (
            scales.shifted_norms[:, :-1] ** 2 / centered_squares[gram_indices]
        )[:, 1:]
        rss_amplification = np.linalg.norm(residual * scales.shifted_norms, axis=1) ** 2 / rss
    amplification = np.nan_to_num(
        np.column_stack([centering_amplification, rss_amplification]), posinf=np.inf
    ).max(1)
    zeros = np.zeros((fit_count, column_count))
    return LassoSolutions(
        is_kept=np.ones((fit_count, column_count), bool),
        penalty=zeros,
        row_map=residual[:, None],
        estimates=estimates + 0.0,
        intercept_weights=zeros[:, :0],
        qty=zeros,
        qt_constant=zeros,
        spans_constant=((centered_squares == 0) & (equations.scales.shifted_norms[:, :-1] > 0)).any(
            1
        )[gram_indices],
        rss=rss,
        is_exact=np.zeros(fit_count, bool),
        amplification=amplification,
        required_precision=choose_gram_precision(amplification, precision),
        lasso=penalties,
        is_precise=is_precise,
    )


def _compute_rss(residuals: FloatArray, grams: DoubleDouble, is_precise: bool) -> FloatArray:
    """Return the RSS of `residuals`, (specs × n, k + 1), on `grams`, (n, k + 1, k + 1)."""
    residuals_by_gram = residuals.reshape(-1, *grams.shape[:2]).swapaxes(0, 1)
    products = combine_variables(
        residuals_by_gram, grams, Precision.DOUBLE_DOUBLE if is_precise else Precision.DOUBLE
    )
    return np.maximum(round_to_double(dot(products, residuals_by_gram)), 0).T.ravel()
