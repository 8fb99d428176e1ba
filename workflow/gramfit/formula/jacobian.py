"""The values and the exact Jacobian of a mean function f(x, θ).

The Jacobian takes one backward sweep over the expression (reverse-mode differentiation), whatever
the number of parameters.
"""

from dataclasses import dataclass, field

import numpy as np

from gramfit.arrays import FloatArray
from gramfit.formula.derivatives import (
    PIECEWISE_CONSTANT,
    compute_partial_derivatives,
    multiply_derivative,
)
from gramfit.formula.evaluator import Evaluator
from gramfit.formula.expression import Node
from gramfit.formula.mean_function import PARAMETER, MeanFunction
from gramfit.numerics.double_double import RealArray


@dataclass(frozen=True)
class ParameterEvaluator(Evaluator):
    """Evaluates expressions with parameters, and each of their subexpressions only once."""

    parameters: FloatArray = field(kw_only=True)  # (k, rows), or (k, 1) if all rows share them
    _cache: dict[int, RealArray] = field(default_factory=dict, init=False)

    def _evaluate_number(self, node: Node) -> RealArray:
        if node.op == PARAMETER:
            return np.asarray(self.parameters[node.value])
        if id(node) not in self._cache:
            self._cache[id(node)] = super()._evaluate_number(node)
        return self._cache[id(node)]

    def linearize(self, function: MeanFunction) -> FloatArray:
        """Return the Jacobian ∂f/∂θ and then f, shape (k + 1, rows)."""
        columns = np.zeros((len(self.parameters) + 1, len(self.block)))
        columns[-1] = self.evaluate_values(function.node)
        pending = [(function.node, np.ones(1))]
        with np.errstate(all="ignore"):
            while pending:
                node, adjoint = pending.pop()
                if node.op == PARAMETER:
                    columns[node.value] += adjoint
                elif node.op not in PIECEWISE_CONSTANT:
                    operands = list(map(self.evaluate_values, node.args))
                    partials = compute_partial_derivatives(node.op, operands)
                    pending += [
                        (argument, multiply_derivative(adjoint, partial))
                        for argument, partial in zip(node.args, partials, strict=True)
                        if argument in function.parametric_nodes
                    ]
        return columns
