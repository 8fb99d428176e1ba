"""Compares values in their column's type, which a float64 alone does not always preserve."""

import functools
import itertools
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from gramfit.arrays import BoolArray, FloatArray
from gramfit.data.codebook import Codebook
from gramfit.data.rows import Block
from gramfit.formula.literals import ExactValues, convert_to_exact_value, has_time_zone

Comparator = Callable[[Any, Any], Any]


@dataclass(frozen=True)
class ComparisonOperand:
    """One side of a comparison of numbers, dates or booleans."""

    kind: str
    values: FloatArray
    remainders: FloatArray | None = None  # the rounding errors of long integers
    is_float32: bool = False
    local_times: FloatArray | None = None  # local times, if `values` are zoned timestamps in UTC
    codebook: Codebook | None = None

    @classmethod
    def from_column(cls, block: Block, name: str) -> ComparisonOperand:
        is_float32 = block.reader.table.find_column(name).is_float32
        kind, values = block.reader.get_kind(name), block.get_numeric_values(name)
        local_times, codebook = block.get_local_times(name), block.reader.get_codebook(name)
        return cls(kind, values, block.get_remainders(name), is_float32, local_times, codebook)

    def compare_with_operand(self, compare: Comparator, other: ComparisonOperand) -> BoolArray:
        """Return the mask `compare(self, other)`, which is undefined where a side is missing."""
        if self.is_float32 or other.is_float32:
            return np.asarray(compare(np.float32(self.values), np.float32(other.values)))
        if (self.local_times is None) != (other.local_times is None):
            return np.asarray(compare(self._local_values, other._local_values))
        return self._get_exact_values().compare(compare, other._get_exact_values())

    def compare_with_constants(self, compare: Comparator, constants: tuple[Any, ...]) -> BoolArray:
        """Return the mask of the values for which `compare` is true with any of `constants`."""
        if self.local_times is not None:
            utc_operand, local_operand = (
                ComparisonOperand(self.kind, self.values),
                ComparisonOperand(self.kind, self.local_times),
            )
            zoned_constants = tuple(filter(has_time_zone, constants))
            naive_constants = tuple(itertools.filterfalse(has_time_zone, constants))
            return np.asarray(
                utc_operand.compare_with_constants(compare, zoned_constants)
                | local_operand.compare_with_constants(compare, naive_constants)
            )
        if self.codebook:
            constants = tuple(map(self.codebook.decode, constants))
        numbers = [convert_to_exact_value(constant, self.kind) for constant in constants]
        exact_values = self._get_exact_values()
        if self.is_float32:
            numbers = [ExactValues(float(np.float32(number.rounded))) for number in numbers]
            exact_values = ExactValues(self.values.astype(np.float32))
        if compare is operator.eq and self.remainders is None:
            return np.isin(
                exact_values.rounded,
                [float(number.rounded) for number in numbers if not number.remainders],
            )
        masks = (exact_values.compare(compare, number) for number in numbers)
        return functools.reduce(operator.or_, masks, np.zeros(len(self.values), bool))

    @property
    def _local_values(self) -> FloatArray:
        return self.values if self.local_times is None else self.local_times

    def _get_exact_values(self) -> ExactValues:
        return ExactValues(self.values, 0.0 if self.remainders is None else self.remainders)
