"""The least-squares problem that a curve poses at its solution θ.

X is the Jacobian J, and f − Jθ is an offset. So the coefficients are θ, the residuals are y − f,
and the variance of a prediction is the delta method's.
"""

from dataclasses import dataclass

import numpy as np

from gramfit.arrays import BoolArray, FloatArray
from gramfit.data.group_index import GroupIndex
from gramfit.data.rows import Block
from gramfit.formula.derivatives import Differentiator
from gramfit.formula.evaluator import Evaluator
from gramfit.formula.jacobian import ParameterEvaluator
from gramfit.formula.mean_function import MeanFunction
from gramfit.numerics.double_double import DoubleDouble, RealArray, assign, round_to_double

_RELATIVE_STEP = 2.0**-20


@dataclass(frozen=True)
class Linearization:
    function: MeanFunction
    parameters: FloatArray  # (groups, k); NaN in a group that has no estimates

    @property
    def has_estimates(self) -> BoolArray:
        return np.asarray(np.isfinite(self.parameters).all(1))

    def build_columns(
        self, evaluator: Evaluator, groups: GroupIndex | None, response: RealArray
    ) -> RealArray:
        """Return the constant, J and `response` − (f − Jθ), shape (k + 2, rows).

        The rows of a group without estimates are zero, which keeps its sums finite.
        """
        block = evaluator.block
        parameters = self._gather_parameters(block, groups)
        is_failed = np.isnan(parameters[0])
        columns = np.ones((len(parameters) + 2, len(block)))
        at_solution = ParameterEvaluator(block, evaluator.transforms, parameters=parameters)
        columns[1:] = at_solution.linearize(self.function)
        if is_failed.any():
            columns[1:] = np.where(is_failed, 0, columns[1:])
            parameters = np.nan_to_num(parameters)

        def promote(values: FloatArray) -> RealArray:
            return DoubleDouble.from_value(values) if evaluator.use_double_double else values

        with np.errstate(all="ignore"):
            working_response = promote(round_to_double(response)) - columns[-1]
            for derivative, parameter in zip(columns[1:-1], parameters):
                working_response = working_response + promote(derivative) * parameter
        matrix: RealArray = promote(columns)
        if isinstance(matrix, DoubleDouble):
            matrix = DoubleDouble(columns, np.zeros(columns.shape))
        assign(matrix, -1, working_response)
        return matrix

    def differentiate_columns(
        self, differentiator: Differentiator, groups: GroupIndex | None
    ) -> FloatArray:
        """Return the derivatives of J and of the offset by a variable, shape (k + 1, rows).

        The slope ∂f/∂x is exact. Its gradient in θ, which only enters its standard error, is a
        central difference of exact slopes.
        """
        block, transforms = differentiator.evaluator.block, differentiator.evaluator.transforms
        parameters = self._gather_parameters(block, groups)

        def compute_slopes(values: FloatArray) -> FloatArray:
            evaluator = ParameterEvaluator(block, transforms, parameters=values)
            shifted = Differentiator(evaluator, differentiator.seeds)
            return shifted.differentiate_columns(self.function.node)[0] + np.zeros(len(block))

        steps = _RELATIVE_STEP * np.where(parameters == 0, 1, abs(parameters))
        shifts = np.eye(len(parameters))[:, :, None] * steps
        with np.errstate(all="ignore"):
            differences = [
                compute_slopes(parameters + shift) - compute_slopes(parameters - shift)
                for shift in shifts
            ]
            gradient = np.array(differences) / (2 * steps)
            return np.vstack(
                [gradient, compute_slopes(parameters) - (gradient * parameters).sum(0)]
            )

    def _gather_parameters(self, block: Block, groups: GroupIndex | None) -> FloatArray:
        """Return θ for each row of `block`, (k, rows), or (k, 1) without `groups`."""
        transposed = self.parameters.T
        return transposed.take(groups.find_codes(block), 1) if groups else transposed


@dataclass(frozen=True)
class CurveConvergence:
    """How the iterations of a curve ended. Each field has one entry per group."""

    failures: list[str]  # why a group has no estimates; empty for one that has
    iteration_counts: FloatArray
    total_squares: FloatArray  # Σ w (y − ȳ)²
