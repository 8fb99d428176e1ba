"""The derivatives of a design's columns with respect to one variable of the data."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from gramfit import limits
from gramfit.arrays import FloatArray
from gramfit.data.rows import Block, RowReader
from gramfit.design.columns import FactorColumn, Product
from gramfit.design.encoder import Encoder
from gramfit.design.factor_values import FactorValues
from gramfit.design.variables import (
    Grouping,
    find_groupings,
    find_numeric_column,
    find_reference_level,
)
from gramfit.errors import LimitError
from gramfit.formula.cross_row_calls import ShiftCall, parse_cross_row_call
from gramfit.formula.derivatives import Differentiator, multiply_derivative
from gramfit.formula.evaluator import Evaluator
from gramfit.formula.factors import Factor
from gramfit.numerics.double_double import round_to_double

# A number's name, or a category with its levels: specs that share a design may order them apart.
type SlopeKey = str | tuple[str | Factor, tuple[float, ...]]


def find_seeds(
    variable: str, numeric_columns: Collection[str], rows: RowReader
) -> dict[str, float]:
    """Return the derivative with respect to `variable` of the `numeric_columns` that depend on it.

    `lag(x)` is another row's value, and is held fixed. `diff(x)` depends on both its own row and
    another, so that its derivative is undefined: NaN.
    """
    name = find_numeric_column(variable, numeric_columns)
    seeds = {name: 1.0} if name else {}
    if name or rows.table.has_column(variable):
        resolved_name = rows.resolve_name(name or variable)
        for column in numeric_columns:
            if column != name and 0 in _find_lags(resolved_name, column, rows):
                seeds[column] = np.nan
    return seeds


def _find_lags(variable: str, column: str, rows: RowReader) -> set[int]:
    """Return the lags at which `column` reads `variable`: {0, 1} for x in diff(x)."""
    call = None if rows.table.has_column(column) else parse_cross_row_call(column)
    if not isinstance(call, ShiftCall):
        return (
            {0}
            if rows.table.has_column(column) and rows.resolve_name(column) == variable
            else set()
        )
    outer_lags = {"lag": [call.periods], "lead": [-call.periods], "diff": [0, call.periods]}
    return {
        outer_lag + inner_lag
        for name in call.argument.columns
        for inner_lag in _find_lags(variable, name, rows)
        for outer_lag in outer_lags[call.function]
    }


def differentiate_design(
    encoder: Encoder, block: Block, seeds: dict[str, float]
) -> Iterator[tuple[int, FloatArray]]:
    """Yield the index and the derivatives of each column that depends on the variable.

    A response's column holds the derivative of its offset.
    """
    evaluator = Evaluator(block, encoder.transforms)
    values, differentiator = FactorValues(evaluator), Differentiator(evaluator, seeds)
    if linearization := encoder.linearization:
        yield from enumerate(linearization.differentiate_columns(differentiator, encoder.groups), 1)
        return
    derivatives: dict[Factor, list[FloatArray]] = {}
    for index, product in enumerate(_list_products(encoder)):
        contributions = []
        for part_index, (factor, level, basis_index) in enumerate(product):
            if level is None and differentiator.depends_on_variable(factor.node):
                if factor not in derivatives:
                    derivatives[factor] = differentiator.differentiate_columns(factor.node)
                other_parts = product[:part_index] + product[part_index + 1 :]
                cofactor = round_to_double(values.stack_products([other_parts], np.zeros(1)))[0]
                contributions.append(
                    multiply_derivative(derivatives[factor][basis_index], cofactor)
                )
        if contributions:
            with np.errstate(invalid="ignore"):
                total = np.sum(contributions, axis=0)
            yield index, total


def _list_products(encoder: Encoder) -> list[Product]:
    """Return the product of each matrix column, with its offset for each response."""
    offsets = ((FactorColumn(y.offset),) if y.offset else () for y in encoder.responses)
    return [*encoder.products, *offsets]


@dataclass(frozen=True)
class LevelDifferences:
    """The slopes of a category: the difference of each level from the reference."""

    encoder: Encoder
    grouping: Grouping
    levels: list[float]  # the reference first

    @property
    def key(self) -> SlopeKey:
        return self.grouping.source, tuple(self.levels)

    @property
    def labels(self) -> list[str]:
        reference, *names = (self.grouping.levels[level] for level in self.levels)
        return [f"{name} - {reference}" for name in names]

    @property
    def is_absorbed(self) -> bool:
        """Whether a change of level would also change a row's fixed effects."""
        source, by_count = self.grouping.source, len(self.encoder.by)
        return any(source in keys.names[by_count:] for keys in self.encoder.effects)

    def iter_column_changes(self, block: Block) -> Iterator[list[tuple[int, FloatArray]]]:
        """Yield, for each level, how the columns change if every row of `block` has that level."""
        source, encoder = self.grouping.source, self.encoder
        products = {
            index: product
            for index, product in enumerate(_list_products(encoder))
            if encoder.linearization
            or any(source in (part.factor, *part.factor.columns) for part in product)
        }

        def evaluate(rows: Block, keys: dict[Factor, FloatArray]) -> FloatArray:
            if encoder.linearization:
                columns = encoder.build_matrix(rows, include_responses=False).to_dense()
                return np.vstack([columns[:-1], -columns[-1]])  # the last is minus the offset
            values = FactorValues(Evaluator(rows, encoder.transforms), keys=keys)
            shift = np.zeros(len(products))
            return round_to_double(values.stack_products(list(products.values()), shift))

        observed = evaluate(block, {})
        for level in self.levels:
            column = np.full(len(block), level)
            if isinstance(source, Factor):
                changed = evaluate(block, {source: column})
            else:
                rows = block.with_values(source, column)
                if encoder.groups:  # a row stays in its group, and keeps that group's transforms
                    rows.codes[encoder.groups] = encoder.groups.find_codes(block)
                changed = evaluate(rows, {})
            yield list(zip(products, changed - observed))


def find_level_differences(
    variable: str, factors: Sequence[Factor], encoder: Encoder
) -> LevelDifferences | None:
    """Return the slopes of `variable`, or None unless it is a category of `factors`."""
    groupings = find_groupings(factors, encoder)
    grouping = next((grouping for grouping in groupings if grouping.is_named(variable)), None)
    if not grouping or len(grouping.levels) < 2:
        return None
    if len(grouping.levels) > limits.MAX_COMPARED_LEVELS:
        raise LimitError(
            f"slopes: {variable!r} has {len(grouping.levels):,} levels, past the limit of "
            f"{limits.MAX_COMPARED_LEVELS}"
        )
    levels = dict.fromkeys([find_reference_level(grouping, factors, encoder), *grouping.levels])
    return LevelDifferences(encoder, grouping, list(levels))
