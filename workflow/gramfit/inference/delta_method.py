"""The delta method: a smooth function of estimates, replaced by its tangent at those estimates."""

import numpy as np

from gramfit.arrays import FloatArray
from gramfit.data.rows import Block
from gramfit.formula.derivatives import Differentiator
from gramfit.formula.evaluator import Evaluator
from gramfit.formula.expression import Node
from gramfit.inference.estimands import Estimands


class _EstimateBlock(Block):
    """A block with a row for each group, whose columns are estimates instead of data."""

    def get_numeric_values(self, name: str) -> FloatArray:
        return self.fetch(name)


def linearize_function(function: Node, arguments: Estimands) -> tuple[FloatArray, FloatArray]:
    """Return the weights (groups, k) and constants (groups,) of the tangent of `function`.

    Column "i" of `function` is combination i of `arguments`. Both results are NaN in a group where
    the function or its gradient is not finite.
    """
    estimates = arguments.estimates
    block = _EstimateBlock.create_synthetic(
        arguments.result.design.rows, len(estimates), lambda name: estimates[:, int(name)]
    )
    evaluator = Evaluator(block, {})
    gradient = np.column_stack(
        [
            Differentiator(evaluator, {str(index): 1.0}).differentiate_columns(function)[0]
            for index in range(estimates.shape[1])
        ]
    )
    values = evaluator.evaluate_values(function)
    is_finite = np.isfinite(np.column_stack([values, gradient, estimates])).all(1)
    gradient[~is_finite] = np.nan
    weights = (gradient[:, None] @ arguments.weights)[:, 0]
    return weights, values - np.vecdot(gradient, estimates - arguments.constants)
