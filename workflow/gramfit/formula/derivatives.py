"""Exact derivatives of expressions, by the chain rule (forward-mode differentiation).

A jump contributes nothing: a row takes the derivative of the branch that it is in. At a kink of
`abs`, `minimum`, `maximum`, `clip` or a spline, it takes the mean of the two one-sided derivatives.
"""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from gramfit.arrays import Array, BoolArray, FloatArray
from gramfit.formula.evaluator import Evaluator
from gramfit.formula.expression import Node
from gramfit.formula.functions import DATE_PARTS, TRANSFORMS

PIECEWISE_CONSTANT = (
    "sign", "floor", "ceil", "round", "//", "cut", *DATE_PARTS,
    "==", "!=", "<", "<=", ">", ">=", "in", "and", "or", "not", "isna",
)  # fmt: skip
_LOG_2, _LOG_10 = np.log(2), np.log(10)


def multiply_derivative(derivative: FloatArray | float, factor: Array | float) -> FloatArray:
    """Return the product, which is zero if either operand is, even if the other is not finite.

    So a branch that is not taken adds nothing, as in `where(x > 0, sqrt(x), 0)` at x ≤ 0.
    """
    with np.errstate(all="ignore"):
        product = np.asarray(derivative * factor, float)
    if not np.isnan(product).any():
        return product
    return np.where((derivative == 0) | (factor == 0), 0.0, product)


def _compute_heaviside(difference: FloatArray) -> FloatArray:
    """Return 1 where `difference` is positive, 0 where it is negative, and ½ at a tie."""
    return np.asarray(np.heaviside(difference, 0.5))


def _differentiate_clip(x: FloatArray, low: FloatArray, high: FloatArray) -> tuple[FloatArray, ...]:
    is_below_high = _compute_heaviside(high - np.maximum(x, low))
    return (
        _compute_heaviside(x - low) * is_below_high,
        _compute_heaviside(low - x) * is_below_high,
        1 - is_below_high,
    )


def _differentiate_power(base: FloatArray, exponent: FloatArray) -> tuple[FloatArray, ...]:
    return (
        multiply_derivative(exponent, base ** (exponent - 1)),
        multiply_derivative(base**exponent, np.log(base)),
    )


def _differentiate_coalesce(*choices: FloatArray) -> tuple[BoolArray, ...]:
    is_missing: BoolArray = np.isnan(np.array(np.broadcast_arrays(*choices)))
    chosen_index = is_missing.argmin(0)
    return tuple(chosen_index == index for index in range(len(choices)))


_UNARY_DERIVATIVES: dict[str, Callable[[FloatArray], FloatArray]] = {
    "log": lambda x: 1 / x,
    "log2": lambda x: 1 / (x * _LOG_2),
    "log10": lambda x: 1 / (x * _LOG_10),
    "log1p": lambda x: 1 / (1 + x),
    "exp": np.exp,
    "exp2": lambda x: np.exp2(x) * _LOG_2,
    "expm1": np.exp,
    "sqrt": lambda x: 0.5 / np.sqrt(x),
    "cbrt": lambda x: 1 / (3 * np.cbrt(x) ** 2),
    "abs": np.sign,
    "sin": np.cos,
    "cos": lambda x: -np.sin(x),
    "tan": lambda x: 1 / np.cos(x) ** 2,
    "sinh": np.cosh,
    "cosh": np.sinh,
    "tanh": lambda x: 1 / np.cosh(x) ** 2,
    "arcsin": lambda x: 1 / np.sqrt((1 - x) * (1 + x)),
    "arccos": lambda x: -1 / np.sqrt((1 - x) * (1 + x)),
    "arctan": lambda x: 1 / (1 + x**2),
    "arcsinh": lambda x: 1 / np.hypot(x, 1),
    "arccosh": lambda x: 1 / np.sqrt((x - 1) * (x + 1)),
    "arctanh": lambda x: 1 / ((1 - x) * (1 + x)),
}
_UNARY_DERIVATIVES |= {
    name.replace("arc", "a"): derivative
    for name, derivative in _UNARY_DERIVATIVES.items()
    if name.startswith("arc")
}

# From the operands' values, the partial derivative with respect to each operand.
_PARTIAL_DERIVATIVES: dict[str, Callable[..., tuple[Array | float, ...]]] = {
    "+": lambda a, b: (1.0, 1.0),
    "-": lambda a, b: (1.0, -1.0),
    "*": lambda a, b: (b, a),
    "/": lambda a, b: (1 / b, -(a / b) / b),
    "%": lambda a, b: (1.0, -(a // b)),
    "**": _differentiate_power,
    "minimum": lambda a, b: (_compute_heaviside(b - a), _compute_heaviside(a - b)),
    "maximum": lambda a, b: (_compute_heaviside(a - b), _compute_heaviside(b - a)),
    "clip": _differentiate_clip,
    "where": lambda condition, if_true, if_false: (0.0, condition != 0, condition == 0),
    "coalesce": _differentiate_coalesce,
    "offset": lambda *amounts: (1.0,) * len(amounts),
}


def compute_partial_derivatives(op: str, operands: list[FloatArray]) -> tuple[Array | float, ...]:
    """Return the derivative of the operation `op` with respect to each of its `operands`."""
    if op in _UNARY_DERIVATIVES:
        return (_UNARY_DERIVATIVES[op](*operands),)
    return _PARTIAL_DERIVATIVES[op](*operands)


@dataclass(frozen=True)
class Differentiator:
    """Differentiates expressions with respect to one variable, on the rows of `evaluator`."""

    evaluator: Evaluator
    # The derivative of each column: 1 for the variable itself, NaN if undefined, 0 if not listed.
    seeds: Mapping[str, float]

    def depends_on_variable(self, node: Node) -> bool:
        """Return whether `node` depends on the variable other than through a step function."""
        if node.op == "column":
            return node.value in self.seeds
        return node.op not in PIECEWISE_CONSTANT and any(map(self.depends_on_variable, node.args))

    def differentiate_columns(self, node: Node) -> list[FloatArray]:
        """Return the derivative of each of `Evaluator.evaluate_columns(node)`."""
        evaluator, row_count = self.evaluator, len(self.evaluator.block)
        if node.op in TRANSFORMS:
            argument = node.args[0]
            inner_derivative = self.differentiate_columns(argument)[0]
            transform = evaluator.transforms[node]
            outer_derivatives = transform.differentiate(
                evaluator.evaluate_values(argument), evaluator.block
            )
            return [multiply_derivative(inner_derivative, column) for column in outer_derivatives]
        if not self.depends_on_variable(node):
            return [np.zeros(row_count)]
        if node.op == "column":
            return [np.full(row_count, self.seeds[node.value])]
        operands = [evaluator.evaluate_values(argument) for argument in node.args]
        with np.errstate(all="ignore"):
            partials = compute_partial_derivatives(node.op, operands)
            contributions = (
                multiply_derivative(self.differentiate_columns(argument)[0], partial)
                for argument, partial in zip(node.args, partials, strict=True)
                if self.depends_on_variable(argument)
            )
            return [functools.reduce(np.add, contributions)]
