"""Evaluates expressions on a block of rows. A truth value is 1, 0, or NaN for unknown."""

import functools
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from gramfit.arrays import Array, BoolArray, FloatArray
from gramfit.data.rows import Block
from gramfit.data.schema import look_up_codes
from gramfit.errors import FormulaError
from gramfit.formula.cohorts import SUNAB, encode_cells
from gramfit.formula.comparisons import ComparisonOperand
from gramfit.formula.expression import NA, Node
from gramfit.formula.functions import DATE_PARTS, FUNCTIONS, TRANSFORMS, extract_date_part
from gramfit.formula.literals import compare_labels, convert_to_number, rank_labels
from gramfit.formula.transforms import Transform
from gramfit.numerics.double_double import DoubleDouble, RealArray, round_to_double

_ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
_FLOAT64_OPERATORS: dict[str, Callable[..., FloatArray]] = {
    "//": np.floor_divide,
    "%": np.mod,
    "**": np.power,
}
_COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "==": operator.eq, "!=": operator.ne, "<": operator.lt,
    "<=": operator.le, ">": operator.gt, ">=": operator.ge,
}  # fmt: skip
_SELECTION_OPS = ("abs", "where", "coalesce", "minimum", "maximum", "clip")
BRANCHING_OPS = ("where", "coalesce")
_DIGIT_PRESERVING_OPS = ("+", "-", "%", "//", *_SELECTION_OPS)
_SWAPPED_COMPARISONS = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}
_BOOLEAN_OPS = (*_COMPARISONS, "and", "or", "not", "in", "isna")


@dataclass(frozen=True)
class Evaluator:
    """Evaluates expression nodes on the rows of `block`, with the fitted `transforms`."""

    block: Block
    transforms: Mapping[Node, Transform]
    use_double_double: bool = False  # keeps sums, products and integer powers in double-double

    def get_kind(self, node: Node) -> str:
        """Return the type of `node`'s values, such as "number", "boolean", "date" or "category"."""
        if node.op == "column":
            return self.block.reader.get_kind(node.value)
        if node.op in BRANCHING_OPS:
            kinds = {self.get_kind(branch) for branch in get_branches(node) if branch.op != NA}
            return kinds.pop() if kinds in ({"boolean"}, {"date"}) else "number"
        return "boolean" if node.op in _BOOLEAN_OPS or isinstance(node.value, bool) else "number"

    def get_level_kind(self, node: Node) -> str:
        """Return the kind that formats `node`'s levels; "number" for `where` and `coalesce`."""
        return "number" if node.op in BRANCHING_OPS else self.get_kind(node)

    def evaluate_level_keys(self, node: Node) -> Array:
        """Return a value per row that identifies the level of the categorical `node`."""
        if node.op == "column":
            return self.block.get_key_values(node.value)
        self._reject_long_integers(node, "a category")
        return round_to_double(self.evaluate_columns(node)[0])

    def evaluate_columns(self, node: Node) -> list[RealArray]:
        """Return the columns of `node`, each of shape (rows,). Only a basis has several."""
        if node.op == "column":
            return [self.block.get_numeric_values(node.value)]
        with np.errstate(all="ignore"):
            if node.op in TRANSFORMS:
                return self.transforms[node].apply(self._evaluate_number(node.args[0]), self.block)
            values = self._evaluate_number(node)
        return [values if values.shape else values + np.zeros(len(self.block))]

    def evaluate_values(self, node: Node) -> FloatArray:
        """Return the first column of `node`, rounded to float64."""
        return round_to_double(self.evaluate_columns(node)[0])

    def evaluate_condition(self, node: Node) -> BoolArray:
        """Return the mask of the rows where the condition `node` is true."""
        if self.get_kind(node) != "boolean":
            raise FormulaError("a condition must be true or false for each row, as in x > 0")
        is_true: BoolArray = self.evaluate_values(node) == 1
        return is_true

    def _evaluate_number(self, node: Node) -> RealArray:
        op, args = node.op, node.args
        if op == "column":
            return self.block.get_numeric_values(node.value)
        if op == "constant":
            return np.asarray(convert_to_number(node.value, "number"))
        if op in TRANSFORMS:
            return self.evaluate_columns(node)[0]
        if op in _BOOLEAN_OPS:
            return self._evaluate_boolean(node)
        if op in DATE_PARTS:
            return extract_date_part(op, self._evaluate_local_time(args[0], op))
        if op == "cut":
            return self._evaluate_cut(node)
        if op == SUNAB:
            if any(self.get_kind(part) == "date" for part in (args[0].args[0], args[1])):
                raise FormulaError(
                    "sunab() counts whole periods, not dates. Give it year(x), or for months "
                    "12 * year(x) + month(x)."
                )
            return encode_cells(
                self.evaluate_values(args[0]), self.evaluate_values(args[1]), node.value
            )
        operands = [self._evaluate_number(argument) for argument in args]
        if op == "offset":
            return functools.reduce(operator.add, map(self._promote_precision, operands))
        if op in _ARITHMETIC:
            result: RealArray = _ARITHMETIC[op](self._promote_precision(operands[0]), operands[1])
            return result
        if op == "**" and args[1].op == "constant" and args[1].value in range(1, 65):
            return _compute_power(self._promote_precision(operands[0]), int(args[1].value))
        function: Callable[..., FloatArray] = (
            _FLOAT64_OPERATORS[op] if op in _FLOAT64_OPERATORS else FUNCTIONS[op][0]
        )
        return np.asarray(function(*map(round_to_double, operands)))

    def _evaluate_local_time(self, node: Node, function_name: str) -> FloatArray:
        """Return the dates of `node` as days since 1970-01-01, in their own time zone."""
        if node.op != NA and self.get_kind(node) != "date":
            name = node.value if node.op == "column" else "x"
            subject = name if node.op == "column" else "its argument"
            raise FormulaError(
                f"{function_name}() needs a date, but {subject} is "
                f"a {self.get_kind(node)}. For a column of dates, set `types: {{{name}: date}}`."
            )
        if node.op in BRANCHING_OPS:
            condition = [self.evaluate_values(node.args[0])] if node.op == "where" else []
            branch_times = (
                self._evaluate_local_time(branch, function_name) for branch in get_branches(node)
            )
            return FUNCTIONS[node.op][0](*condition, *branch_times)
        local_times = self.block.get_local_times(node.value) if node.op == "column" else None
        return self.evaluate_values(node) if local_times is None else local_times

    def _evaluate_cut(self, node: Node) -> FloatArray:
        (x,), (breaks, _) = node.args, node.value
        if self.get_kind(x) == "category":
            self.block.get_numeric_values(x.value)  # raises if the labels are not numeric
        if isinstance(breaks[0], str) and self.get_kind(x) != "date":
            raise FormulaError(f"{node.text}: its breaks are dates, but its values are not")
        return functools.reduce(
            np.add, (self._compare_with_constants(x, ">", (break_value,)) for break_value in breaks)
        )

    def _promote_precision(self, values: RealArray) -> RealArray:
        return DoubleDouble.from_value(values) if self.use_double_double else values

    def _evaluate_boolean(self, node: Node) -> FloatArray:
        op, first_argument = node.op, node.args[0]
        if op == "isna":
            cells = (
                self.block.get_values(first_argument.value)
                if first_argument.op == "column"
                else self.evaluate_values(first_argument)
            )
            return np.isnan(cells).astype(float)
        if op == "in":
            return self._compare_with_constants(first_argument, "==", node.value)
        if op in _COMPARISONS:
            return self._evaluate_comparison(op, *node.args)
        truths = [abs(np.sign(self.evaluate_values(argument))) for argument in node.args]
        if op == "not":
            return np.asarray(1 - truths[0])
        # One false operand decides "and", and one true decides "or", even if others are unknown.
        deciding_value = float(op == "or")
        is_decided = functools.reduce(np.logical_or, [truth == deciding_value for truth in truths])
        return np.where(is_decided, deciding_value, functools.reduce(np.minimum, truths))

    def _evaluate_comparison(self, op: str, left: Node, right: Node) -> FloatArray:
        if left.op == "constant" and right.op != "constant":
            return self._evaluate_comparison(_SWAPPED_COMPARISONS.get(op, op), right, left)
        if right.op == "constant":
            return self._compare_with_constants(left, op, (right.value,))
        if self.get_kind(left) == self.get_kind(right) == "category":
            if op in _SWAPPED_COMPARISONS and (ranks := self._rank_ordered_levels(left, right)):
                is_unknown = np.isnan(ranks[0]) | np.isnan(ranks[1])
                return np.asarray(np.where(is_unknown, np.nan, _COMPARISONS[op](*ranks)))
            texts = [self.block.get_texts(side.value) for side in (left, right)]
            return np.asarray(_COMPARISONS[op](*texts).cast(float).to_numpy())
        for date, other in ((left, right), (right, left)):
            if self._is_date(date) and "date" not in map(self.block.reader.get_kind, other.columns):
                raise _make_date_comparison_error(date, other.columns[0] if other.columns else "")
        left_operand, right_operand = self._build_operand(left), self._build_operand(right)
        is_missing = np.isnan(left_operand.values) | np.isnan(right_operand.values)
        return np.where(
            is_missing, np.nan, left_operand.compare_with_operand(_COMPARISONS[op], right_operand)
        )

    def _is_date(self, node: Node) -> bool:
        """Return whether `node` gives dates, also after adding or subtracting days."""
        if node.op in ("+", "-"):
            are_dates = list(map(self._is_date, node.args))
            return are_dates == [True, False] or (are_dates, node.op) == ([False, True], "+")
        if node.op in ("minimum", "maximum"):
            return all(map(self._is_date, node.args))
        return self.get_kind(node) == "date"

    def _rank_ordered_levels(self, *sides: Node) -> list[FloatArray]:
        """Return the rank of each row's level for each of `sides`; [] if none is ordered."""
        categories = [self.block.reader.get_labels(side.value) for side in sides]
        if all(labels.order == () for labels in categories):
            return []
        return [
            look_up_codes(rank_labels(labels.texts, *categories), self.block.get_values(side.value))
            for side, labels in zip(sides, categories)
        ]

    def _build_operand(self, node: Node) -> ComparisonOperand:
        if node.op == "column":
            return ComparisonOperand.from_column(self.block, node.value)
        self._reject_long_integers(node, "compared")
        kind, values = self.get_kind(node), self.evaluate_values(node)
        has_zone = kind == "date" and any(
            self.block.get_local_times(name) is not None for name in node.columns
        )
        local_times = self._evaluate_local_time(node, node.op) if has_zone else None
        return ComparisonOperand(
            kind, values, is_float32=self._is_float32(node), local_times=local_times
        )

    def _is_float32(self, node: Node) -> bool:
        """Return whether `node` gives a Float32 column's values, unchanged except for sign."""
        if node.op == "column":
            return self.block.reader.table.find_column(node.value).is_float32
        return node.op in _SELECTION_OPS and any(map(self._is_float32, node.args))

    def _reject_long_integers(self, node: Node, usage: str) -> None:
        """Raise FormulaError if `node` does arithmetic on integers that float64 would round."""
        for argument in node.args if node.op in _DIGIT_PRESERVING_OPS else ():
            self._reject_long_integers(argument, usage)
        if node.op == "column" and np.any(self.block.get_remainders(node.value)):
            raise FormulaError(
                f"column {node.value!r} has integers too long for exact arithmetic, so a result "
                f"cannot be {usage}. Use the column itself, as in {node.value} >= 123."
            )

    def _compare_with_constants(
        self, node: Node, op: str, constants: tuple[Any, ...]
    ) -> FloatArray:
        """Return 1 where `node op constant` is true for any of `constants`, else 0 or NaN."""
        if self.get_kind(node) == "category":
            values, labels = (
                self.evaluate_level_keys(node),
                self.block.reader.get_labels(node.value),
            )
            level_mask = np.zeros(len(labels) + 1, bool)
            for constant in constants:
                level_mask[:-1] |= compare_labels(labels, _COMPARISONS[op], constant)
            is_true = level_mask[np.nan_to_num(values, nan=-1).astype(np.intp)]
        else:
            if self._is_date(node) and not all(isinstance(value, str) for value in constants):
                raise _make_date_comparison_error(node)
            operand = self._build_operand(node)
            values, is_true = (
                operand.values,
                operand.compare_with_constants(_COMPARISONS[op], constants),
            )
        return np.where(np.isnan(values), np.nan, is_true)


def get_branches(node: Node) -> tuple[Node, ...]:
    """Return the arguments that a `where` or `coalesce` node selects from."""
    return node.args[1:] if node.op == "where" else node.args


def _make_date_comparison_error(date: Node, number_column: str = "") -> FormulaError:
    name = date.columns[0]
    number = f"the number {number_column!r}" if number_column else "a number"
    return FormulaError(
        f"{name!r} holds dates, which cannot be compared with {number}. Quote a date, as in "
        f'{name} >= "2020-01-01", or compare a part of it, as in year({name}) >= 2020.'
    )


def _compute_power(base: RealArray, exponent: int) -> RealArray:
    if exponent == 1:
        return base
    half_power = _compute_power(base, exponent // 2)
    square = half_power * half_power
    return square * base if exponent % 2 else square
