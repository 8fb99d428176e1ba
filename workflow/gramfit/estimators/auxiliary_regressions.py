"""The auxiliary regressions whose Wald tests judge the instruments of two-stage least squares.

Their columns are linear combinations of a row (X, excluded instruments, y). So their estimates
follow from the Gram matrix, and their scores from the residual pass of the fit itself.
"""

from dataclasses import dataclass

import numpy as np

from gramfit.arrays import FloatArray, IndexArray
from gramfit.numerics.double_double import DoubleDouble, round_to_double
from gramfit.numerics.normal_equations import LeastSquaresSolution
from gramfit.numerics.products import ROUNDING_ERROR
from gramfit.numerics.solve import NormalEquations, Solutions, compute_sum_of_squares

ENDOGENEITY, OVERIDENTIFICATION = "endogeneity", "overidentification"


@dataclass(frozen=True)
class AuxiliaryRegression:
    """The t tested columns of a regression's Q. A shape not given is (fits,)."""

    # (fits, t + 1, row length): maps a shifted row to its tested entries of Q and its residual.
    score_map: FloatArray
    qty: FloatArray  # (fits, t): zero under the null hypothesis
    tested_rank: IndexArray  # the dimension of the span of the tested columns
    rank: IndexArray  # of all the regression's columns, without absorbed effects
    rss: FloatArray


@dataclass(frozen=True)
class StageSolutions:
    """Both stages of a stack of fits, each with k coefficients."""

    equations: NormalEquations  # of X, the excluded instruments, y and the constant
    first_stage: LeastSquaresSolution  # of X, y and the constant on the instruments, Z
    second_stage: Solutions
    z_indices: IndexArray  # of Z in a row

    @property
    def instrumented_slice(self) -> slice:
        """The instrumented columns of X."""
        column_count = self.second_stage.is_kept.shape[1]
        return slice(
            column_count - self.equations.instrument_counts.instrumented_count, column_count
        )

    @property
    def excluded_slice(self) -> slice:
        """The excluded instruments in Z."""
        return slice(self.instrumented_slice.start, None)

    def expand_z_weights(self, weights: FloatArray) -> FloatArray:
        """Return `weights` on Z, (fits, m, columns of Z), as weights on a whole row."""
        expanded = np.zeros((*weights.shape[:2], self.equations.gram.shape[-1] - 1))
        expanded[:, :, self.z_indices] = weights
        return expanded

    def compute_excluded_map(self) -> FloatArray:
        """Return the map from a row to the excluded instruments' entries of Z's Q."""
        l_inverse = (
            round_to_double(self.first_stage.l_inverse) * self.first_stage.is_kept[:, :, None]
        )
        return self.expand_z_weights(l_inverse[:, self.excluded_slice])

    def compute_fitted_map(self) -> FloatArray:
        """Return the map from a row to the fitted values of the instrumented columns."""
        return self.expand_z_weights(
            round_to_double(self.first_stage.beta)[:, self.instrumented_slice]
        )


def build_auxiliary_regressions(
    stages: StageSolutions, control: LeastSquaresSolution, fitted_q: FloatArray
) -> dict[str | int, AuxiliaryRegression]:
    """Return the regressions by test. An integer key is the index of an instrumented column.

    `control` is the control-function regression. `fitted_q`, of shape (fits, k, columns of Z),
    is the second stage's Q in the basis of Z's Q.
    """
    regressions: dict[str | int, AuxiliaryRegression] = {
        ENDOGENEITY: _build_control_function(stages, control)
    }
    if (stages.first_stage.is_kept.sum(1) > stages.second_stage.rank).any():
        regressions[OVERIDENTIFICATION] = _build_overidentification(stages, fitted_q)
    if (instrumented_count := stages.equations.instrument_counts.instrumented_count) > 1:
        for index in range(instrumented_count):
            regressions[index] = _build_conditional_first_stage(stages, index)
    return regressions


def _build_control_function(
    stages: StageSolutions, control: LeastSquaresSolution
) -> AuxiliaryRegression:
    """Regress y on X, and test the fitted values of its instrumented columns beside them."""
    column_count, fitted_map = stages.instrumented_slice.stop, stages.compute_fitted_map()
    tested = (round_to_double(control.l_inverse) * control.is_kept[:, :, None])[:, column_count:]
    weights = np.concatenate([tested, -round_to_double(control.beta)], axis=1)
    score_map = weights[:, :, column_count:] @ fitted_map
    score_map[:, :, :column_count] += weights[:, :, :column_count]
    score_map[:, -1, -1] = 1
    return AuxiliaryRegression(
        score_map,
        qty=round_to_double(control.qty)[:, 0, column_count:],
        tested_rank=control.is_kept[:, column_count:].sum(1),
        rank=control.is_kept.sum(1),
        rss=round_to_double(control.rss)[:, 0],
    )


def _build_overidentification(stages: StageSolutions, fitted_q: FloatArray) -> AuxiliaryRegression:
    """Test the second stage's residuals along the part of Z that is orthogonal to the fitted X."""
    first, second, excluded = stages.first_stage, stages.second_stage, stages.excluded_slice
    column_count, is_kept = stages.instrumented_slice.stop, first.is_kept[:, excluded]
    fitted_basis = fitted_q[:, stages.instrumented_slice, excluded]
    projection = np.eye(is_kept.shape[1]) * is_kept[:, None] - fitted_basis.mT @ fitted_basis
    tested = projection @ stages.compute_excluded_map()
    residual = np.zeros_like(tested[:, :1])
    residual[:, 0, np.append(np.arange(column_count), -1)] = round_to_double(second.row_map)[:, -1]
    return AuxiliaryRegression(
        np.concatenate([tested, residual], axis=1),
        qty=np.matvec(projection, round_to_double(first.qty)[:, column_count, excluded]),
        tested_rank=first.is_kept.sum(1) - second.rank,
        rank=second.rank,
        rss=second.rss,
    )


def _build_conditional_first_stage(stages: StageSolutions, index: int) -> AuxiliaryRegression:
    """Regress on Z the 2SLS residual of instrumented column `index` on the other columns of X.

    That residual is proportional to X times the column's row of the second stage's bread.
    """
    first, equations, instrumented = stages.first_stage, stages.equations, stages.instrumented_slice
    l_inverse = stages.second_stage.l_inverse[:, instrumented, instrumented]
    weights = np.vecmat(l_inverse[:, :, index], l_inverse)
    residual = -np.asarray(np.vecmat(weights, stages.compute_fitted_map()), float)
    residual[:, instrumented] += weights
    rss = compute_sum_of_squares(DoubleDouble.from_value(residual), equations.gram[:, :-1, :-1])
    is_exact = rss <= equations.scales.compute_zero_threshold(
        residual, ROUNDING_ERROR[equations.precision]
    )
    is_estimated = stages.second_stage.is_kept[:, instrumented][:, index]
    return AuxiliaryRegression(
        np.concatenate([stages.compute_excluded_map(), residual[:, None]], axis=1),
        qty=np.vecmat(weights, round_to_double(first.qty)[:, instrumented, stages.excluded_slice]),
        tested_rank=first.is_kept[:, stages.excluded_slice].sum(1) * is_estimated,
        rank=first.is_kept.sum(1),
        rss=np.where(is_exact, 0, rss),
    )
