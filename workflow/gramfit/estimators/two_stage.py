"""Two-stage least squares, from two parts of one Gram matrix."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gramfit.arrays import BoolArray, FloatArray, IndexArray
from gramfit.config.spec import Spec
from gramfit.estimators.auxiliary_regressions import (
    AuxiliaryRegression,
    StageSolutions,
    build_auxiliary_regressions,
)
from gramfit.estimators.base import Estimator
from gramfit.numerics.double_double import (
    DoubleDouble,
    RealArray,
    assign,
    create_zeros,
    round_to_double,
)
from gramfit.numerics.normal_equations import LeastSquaresSolution, solve_normal_equations
from gramfit.numerics.products import ROUNDING_ERROR, Precision, combine_variables, matmul
from gramfit.numerics.scales import ColumnScales
from gramfit.numerics.solve import NormalEquations, Solutions, solve_equations


@dataclass(frozen=True)
class TwoStageSolutions(Solutions):
    """Two-stage fits, whose Q is that of X̂. A field without a stated shape is (fits,)."""

    # As `row_map`, but from a row of X, the excluded instruments and y. It gives the row of Q that
    # the instruments predict, and the structural residual: their product is the row's score.
    score_map: RealArray
    has_full_rank: BoolArray  # whether X̂ has the rank of X
    auxiliary_regressions: dict[str | int, AuxiliaryRegression]

    @property
    def is_identified(self) -> BoolArray:
        """Whether X̂ has the rank of X. One unidentified term would bias the other estimates."""
        return self.has_full_rank

    def get_score_map(self) -> RealArray:
        return self.score_map

    def get_auxiliary_maps(self, fits: slice) -> dict[str | int, FloatArray]:
        regressions = self.auxiliary_regressions.items()
        return {key: regression.score_map[fits] for key, regression in regressions}


class TwoStageLeastSquares(Estimator):
    """Solves X̂ᵀWX̂ β = X̂ᵀWy, where X̂ is the fit of X on all the instruments, Z.

    With ZᵀWZ = LLᵀ and A = L⁻¹ZᵀW[X y], those two sides are parts of AᵀA.
    """

    name = "two-stage least squares"
    has_inference = True
    is_projection = False

    def is_selected_by(self, spec: Spec, has_instruments: bool) -> bool:
        return has_instruments

    def solve(self, equations: NormalEquations, specs: Sequence[Spec]) -> TwoStageSolutions:
        (fit_count, total_column_count), stages = (
            equations.penalty.shape,
            equations.instrument_counts,
        )
        column_count = total_column_count - stages.excluded_count
        instrumented_indices = np.arange(column_count - stages.instrumented_count, column_count)
        z_indices = np.delete(np.arange(total_column_count), instrumented_indices)
        xy_indices = np.append(np.arange(column_count), total_column_count)
        xy_constant_indices = np.append(xy_indices, total_column_count + 1)  # and the constant
        precision = (
            Precision.DOUBLE_DOUBLE
            if (equations.precision > Precision.DOUBLE).any()
            else Precision.DOUBLE
        )

        first_stage = _regress_columns(
            equations, equations.gram, equations.scales, z_indices, xy_constant_indices, precision
        )
        fitted = DoubleDouble.from_value(matmul(first_stage.qty, first_stage.qty.mT, precision))
        observed = equations.gram[:, xy_constant_indices[:, None], xy_constant_indices]
        fitted[:, -1, -1] = observed[:, -1, -1]
        scales = _compute_fitted_scales(
            equations.scales, z_indices, xy_indices, round_to_double(first_stage.beta)[:, :-1]
        )
        no_penalty = np.zeros((fit_count, column_count))
        second_stage = solve_equations(
            NormalEquations(
                fitted,
                scales,
                equations.precision,
                no_penalty,
                observed_gram=observed[:, :-1, :-1],
                pivot_order=equations.pivot_order,
            )
        )

        score_map = create_zeros(
            (fit_count, column_count + 1, total_column_count + 1), second_stage.is_double_double
        )
        z_weights = combine_variables(
            second_stage.row_map[:, :-1, :-1], first_stage.beta[:, :column_count], precision
        )
        assign(score_map, np.s_[:, :-1, z_indices], z_weights)
        assign(score_map, np.s_[:, -1, xy_indices], second_stage.row_map[:, -1])
        control = _fit_control_function(
            equations, observed, fitted, scales, instrumented_indices, precision
        )
        fitted_q = round_to_double(
            combine_variables(
                second_stage.row_map[:, :-1, :-1], first_stage.qty[:, :column_count], precision
            )
        )
        return TwoStageSolutions(
            **vars(second_stage),
            score_map=score_map,
            has_full_rank=second_stage.rank >= control.is_kept[:, :column_count].sum(1),
            auxiliary_regressions=build_auxiliary_regressions(
                StageSolutions(equations, first_stage, second_stage, z_indices),
                control,
                fitted_q * second_stage.is_kept[:, :, None],
            ),
        )


def _regress_columns(
    equations: NormalEquations,
    gram: DoubleDouble,
    scales: ColumnScales,
    x_indices: IndexArray,
    y_indices: IndexArray,
    precision: int,
) -> LeastSquaresSolution:
    """Regress the columns `y_indices` of `gram` on the columns `x_indices`."""
    products: RealArray = gram if precision > Precision.DOUBLE else gram.high
    x_scales, rounding = scales.select_columns(x_indices), ROUNDING_ERROR[equations.precision]
    return solve_normal_equations(
        products[:, x_indices[:, None], x_indices],
        products[:, x_indices[:, None], y_indices],
        products[:, y_indices, y_indices],
        lambda combinations: x_scales.compute_zero_threshold(combinations, rounding),
        precision,
    )


def _compute_fitted_scales(
    scales: ColumnScales, z_indices: IndexArray, xy_indices: IndexArray, coefficients: FloatArray
) -> ColumnScales:
    """Return the scales of the fitted columns, whose rounding error is that of their terms.

    Nearly collinear instruments give terms far larger than the fitted column.
    """
    z_scales, xy_scales = scales.select_columns(z_indices), scales.select_columns(xy_indices)
    term_norms = np.linalg.norm(coefficients * z_scales.shifted_norms[:, None], axis=-1)
    unshifted_norms = np.maximum(
        xy_scales.unshifted_norms, z_scales.compute_shifted_magnitude(coefficients)
    )
    return ColumnScales(
        xy_scales.shift, np.maximum(xy_scales.shifted_norms, term_norms), unshifted_norms
    )


def _fit_control_function(
    equations: NormalEquations,
    observed: DoubleDouble,
    fitted: DoubleDouble,
    scales: ColumnScales,
    instrumented_indices: IndexArray,
    precision: int,
) -> LeastSquaresSolution:
    """Regress y on X and the fitted values of its instrumented columns, for the Wu-Hausman test."""
    column_count = observed.shape[-1] - 2
    order = np.concatenate([np.arange(column_count), instrumented_indices, [column_count]])
    gram = fitted[:, order[:, None], order]
    observed_indices = np.append(np.arange(column_count), len(order) - 1)
    gram[:, observed_indices[:, None], observed_indices] = observed[:, :-1, :-1]
    indices = np.arange(len(order))
    return _regress_columns(
        equations, gram, scales.select_columns(order), indices[:-1], indices[-1:], precision
    )
