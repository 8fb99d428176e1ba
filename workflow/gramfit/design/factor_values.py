"""Evaluation of a design's columns on one block of rows."""

import functools
import operator
from collections.abc import Mapping, Sequence

import numpy as np

from gramfit import tuning
from gramfit.arrays import Array, FloatArray
from gramfit.data.rows import Block
from gramfit.design.columns import FactorColumn, Product
from gramfit.errors import DataError
from gramfit.formula.evaluator import Evaluator
from gramfit.formula.factors import Factor
from gramfit.numerics.double_double import DoubleDouble, RealArray, assign, round_to_double


class FactorValues:
    """Evaluates products of factors on one block, caching each factor's values."""

    def __init__(
        self,
        evaluator: Evaluator,
        checks_finite: bool = False,
        keys: Mapping[Factor, Array] | None = None,
    ) -> None:
        """`keys` overrides the levels of some categories, regardless of the rows' values."""
        self._evaluator, self._checks_finite = evaluator, checks_finite
        self._keys = dict(keys or {})
        self._numbers: dict[Factor, list[RealArray]] = {}

    def stack_products(self, products: Sequence[Product | None], shift: FloatArray) -> RealArray:
        """Return each product minus its `shift`, (products, rows). A product of None is zero."""
        is_double_double = self._evaluator.use_double_double
        high = np.empty((len(products), len(self._evaluator.block)))
        matrix: RealArray = DoubleDouble(high, np.zeros(high.shape)) if is_double_double else high
        raw_columns = self._find_raw_columns(products)
        with np.errstate(all="ignore"):
            if raw_columns:
                indices, values = (
                    list(raw_columns),
                    self._evaluator.block.read_matrix([*raw_columns.values()]).T,
                )
                shifted: RealArray = DoubleDouble.from_value(values) if is_double_double else values
                shifted -= shift[indices, None]
                assign(matrix, indices, shifted)
            for index, product in enumerate(products):
                if index in raw_columns:
                    continue
                column = np.zeros(1) if product is None else self._compute_product(product)
                if is_double_double and shift[index]:
                    assign(matrix, index, DoubleDouble.from_value(column) - shift[index])
                elif shift[index]:
                    np.subtract(round_to_double(column), shift[index], out=high[index])
                else:
                    assign(matrix, index, column)
        return matrix

    def _find_raw_columns(self, products: Sequence[Product | None]) -> dict[int, str]:
        """Return the names of untransformed data columns by index, if a bulk read is faster."""
        if len(products) < tuning.WIDE_COLUMNS or self._checks_finite:
            return {}
        return {
            index: part.factor.node.value
            for index, product in enumerate(products)
            if product and len(product) == 1 and (part := product[0]).level is None
            if part.factor.node.op == "column"
        }

    def get_levels(self, factor: Factor) -> Array:
        """Return the level of `factor` in each row."""
        if factor not in self._keys:
            self._keys[factor] = self._evaluator.evaluate_level_keys(factor.node)
        return self._keys[factor]

    def _compute_product(self, product: Product) -> RealArray:
        parts = [self._compute_column(part) for part in product]
        if self._evaluator.use_double_double and sum(part.level is None for part in product) > 1:
            parts[0] = DoubleDouble.from_value(parts[0])
        column: RealArray = functools.reduce(operator.mul, parts) if parts else np.ones(1)
        return column

    def _compute_column(self, part: FactorColumn) -> RealArray:
        factor = part.factor
        if part.level is not None:
            return np.asarray(self.get_levels(factor) == part.level)
        if factor not in self._numbers:
            if self._checks_finite and factor.offset:
                self._compute_column(
                    FactorColumn(factor.offset)
                )  # report an invalid offset by its own name
            self._numbers[factor] = self._evaluator.evaluate_columns(factor.node)
            if self._checks_finite:
                for column in self._numbers[factor]:
                    check_finite(round_to_double(column), factor.name, self._evaluator.block)
        return self._numbers[factor][part.basis_index]


def check_finite(values: Array, term: str, block: Block) -> Array:
    """Return `values`, or raise `DataError` naming `term` and the first non-finite row."""
    if not (is_finite := np.isfinite(values)).all():
        row_index = np.argmin(is_finite)
        raise DataError(
            f"{block.format_location(row_index)}: {term} is {values[row_index]}. "
            "Leave such rows out with `where`, or change the term."
        )
    return values
