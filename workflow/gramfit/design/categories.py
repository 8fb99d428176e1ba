"""The levels of a category among the fitted rows: their order, names and references."""

import operator
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from gramfit import limits
from gramfit.arrays import Array
from gramfit.data.rows import RowReader
from gramfit.data.table import format_level_names
from gramfit.design.staggered import name_cells
from gramfit.errors import FormulaError, LimitError, UnfittableSpecError, format_names, suggest_name
from gramfit.formula.evaluator import Evaluator
from gramfit.formula.factors import Factor
from gramfit.formula.literals import compare_labels, convert_to_number
from gramfit.numerics.keys import Levels


@dataclass(frozen=True)
class Category:
    """The levels of a categorical factor, and which of them get a column."""

    levels: Levels
    names: dict[float, str]  # the name of each level value, in column order
    references: tuple[float, ...]  # the levels without a column

    def list_contrast_levels(self) -> list[float]:
        """Return the level values that are not references, in column order."""
        return [value for value in self.names if value not in self.references]


def build_category(factor: Factor, values: Array, rows: RowReader) -> Category:
    """Return the category of `factor`, given the `values` that it takes in the fitted rows."""
    levels = Levels.from_values(values)
    check_level_count(factor, len(levels))
    if not len(levels):  # possible in a pool, whose other regressions have rows
        raise UnfittableSpecError(f"{factor.name} has no values")
    if factor.is_staggered:
        return Category(levels, *name_cells(factor, levels.values.astype(float)))
    kind, column = (
        Evaluator(rows.get_block(0, 0), {}).get_level_kind(factor.node),
        factor.node.value,
    )
    is_column = factor.node.op == "column"
    if is_column:
        level_names = rows.build_schema([column]).format_values(column, levels.values).to_list()
    elif labels := factor.node.labels:
        level_names = [labels[int(value)] for value in levels.values]
    else:
        level_names = format_level_names(kind, levels.values.astype(float)).to_list()
    names = dict(zip(levels.values.astype(float).tolist(), level_names))

    def find_level_value(configured_level: Any) -> float | None:
        if factor.node.labels:
            label = str(configured_level).removesuffix(".0")
            return next((value for value, name in names.items() if name == label), None)
        if kind != "category":
            configured_level = (
                rows.get_codebook(column).decode(configured_level)
                if is_column
                else configured_level
            )
            return value if (value := convert_to_number(configured_level, kind)) in names else None
        matches = compare_labels(rows.get_labels(column), operator.eq, configured_level)
        return next((float(code) for code in np.flatnonzero(matches) if code in names), None)

    def resolve_reference(configured_level: Any) -> float:
        if (value := find_level_value(configured_level)) is None:
            label = str(configured_level).removesuffix(".0")
            raise UnfittableSpecError(
                f"{factor.name}: the reference level {label!r} is not among the rows fitted. "
                + suggest_name(label, level_names)
            )
        return value

    references = tuple(map(resolve_reference, factor.references or factor.level_order[:1]))
    if factor.level_order:
        order = [value for value in map(find_level_value, factor.level_order) if value is not None]
        if omitted_names := [name for value, name in names.items() if value not in order]:
            raise UnfittableSpecError(
                f"{factor.name}: `levels` leaves out {format_names(omitted_names)}"
            )
        names = {value: names[value] for value in order}
    # As in fixest, i(period, treat) without a reference keeps every level.
    default_references = () if factor.multiplier else (next(iter(names)),)
    return Category(levels, names, references or default_references)


def check_labeled_codes(factors: Iterable[Factor], rows: RowReader) -> None:
    """Raise `FormulaError` if a column of fully labeled codes is used without C() or I().

    Such codes are ambiguous: they may denote categories or the points of a scale.
    """
    for factor in factors:
        is_bare = factor.node.op == "column" and not factor.is_categorical
        if is_bare and not factor.name.startswith("I("):
            codebook = rows.get_codebook(factor.node.value)
            if codebook.is_nominal:
                labels = (f"{code:.15g} = {label}" for code, label in codebook.value_labels.items())
                raise FormulaError(
                    f"{factor.name} holds codes with labels ({format_names(labels, 3)}). Write "
                    f"C({factor.name}) for a category, or I({factor.name}) for a number."
                )


def check_level_count(factor: Factor, level_count: int) -> None:
    """Raise `LimitError` if `level_count` exceeds `limits.MAX_LEVELS`."""
    if level_count > limits.MAX_LEVELS:
        raise LimitError(
            f"{factor.name} has more levels than the limit of {limits.MAX_LEVELS:,}. "
            f"Absorb it as a fixed effect: `y ~ x | {factor.columns[0]}`."
        )
