"""Integer codes for the distinct values of one or more columns."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gramfit.arrays import Array, FloatArray, IndexArray, apply_blockwise, iter_blocks

UNSEEN = -1


@dataclass(frozen=True)
class Levels:
    """The distinct values of one column. A value's code is its position among them."""

    values: Array  # distinct and sorted

    @classmethod
    def from_values(cls, values: Array) -> Levels:
        if not _can_use_lookup_table(values):
            sorted_values = np.sort(values)
            return cls(
                sorted_values[
                    np.append(True, sorted_values[1:] != sorted_values[:-1])[: len(sorted_values)]
                ]
            )
        low = int(values.min())
        is_present = np.zeros(int(values.max()) - low + 1, bool)
        for block in iter_blocks(values):
            is_present[(block - low).astype(np.intp)] = True
        distinct = np.flatnonzero(is_present)
        distinct += low
        return cls(distinct)

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def _lookup_table(self) -> IndexArray | None:
        """A lookup table, much faster than binary search. Both end entries are UNSEEN."""
        if not _can_use_lookup_table(self.values):
            return None
        table = np.full(int(self.values[-1] - self.values[0]) + 3, UNSEEN, np.int32)
        for values, codes in zip(
            iter_blocks(self.values), iter_blocks(np.arange(len(self), dtype=np.int32))
        ):
            table[(values - self.values[0]).astype(np.intp) + 1] = codes
        return table

    def find_codes(self, values: Array) -> IndexArray:
        """Return the code of each of `values`, or UNSEEN."""
        return apply_blockwise(self._find_block, values)

    def _find_block(self, values: Array) -> IndexArray:
        if not len(self):
            return np.full(len(values), UNSEEN)
        if self._lookup_table is None:
            indices = np.minimum(np.searchsorted(self.values, values), len(self) - 1)
            return np.where(self.values[indices] == values, indices, UNSEEN)
        with np.errstate(invalid="ignore"):
            integers = values.astype(np.int64)
        codes = self._lookup_table.take(integers - (int(self.values[0]) - 1), mode="clip")
        if values.dtype.kind == "f":
            codes[integers != values] = UNSEEN
        return codes


def _can_use_lookup_table(values: Array) -> bool:
    if not len(values):
        return False
    low, high = float(values.min()), float(values.max())
    is_compact = high - low <= 8 * len(values) + 100_000 and max(high, -low) < 2**52
    return is_compact and (
        values.dtype.kind != "f"
        or all((np.rint(block) == block).all() for block in iter_blocks(values))
    )


@dataclass(frozen=True)
class Combinations:
    """Codes for the combinations of several columns' values, in lexicographic order."""

    levels: list[Levels]
    pairs: list[Levels]  # of each later column paired with the combinations before it

    @classmethod
    def factorize_columns(cls, columns: Sequence[Array]) -> tuple[Combinations, IndexArray]:
        """Return the distinct combinations of `columns`, and the code of each row."""
        levels, pairs = [Levels.from_values(column) for column in columns], []
        codes = levels[0].find_codes(columns[0])
        for column_levels, column in zip(levels[1:], columns[1:]):
            packed = _pack_codes(codes, column_levels, column)
            pairs.append(Levels.from_values(packed))
            codes = pairs[-1].find_codes(packed)
        return cls(levels, pairs), codes

    def __len__(self) -> int:
        return len(self.pairs[-1] if self.pairs else self.levels[0])

    def find_codes(self, columns: Sequence[Array]) -> IndexArray:
        """Return the code of each row of `columns`, or UNSEEN."""
        codes = self.levels[0].find_codes(columns[0])
        for pairs, column_levels, column in zip(self.pairs, self.levels[1:], columns[1:]):
            codes = pairs.find_codes(_pack_codes(codes, column_levels, column))
        return codes

    def decode_columns(self) -> list[Array]:
        """Return each column's value in every combination."""
        codes, columns = np.arange(len(self)), []
        for pairs, column_levels in zip(self.pairs[::-1], self.levels[::-1]):
            codes, level_codes = np.divmod(pairs.values[codes], max(len(column_levels), 1))
            columns.append(column_levels.values[level_codes])
        return [self.levels[0].values[codes], *columns[::-1]]


def _pack_codes(codes: IndexArray, levels: Levels, column: Array) -> IndexArray:
    def pack_block(codes: IndexArray, column: Array) -> IndexArray:
        indices = levels.find_codes(column)
        packed: IndexArray = codes.astype(np.int64) * len(levels) + indices
        packed[indices == UNSEEN] = UNSEEN
        return packed

    return apply_blockwise(pack_block, codes, column)


def sum_by_code(codes: IndexArray, values: Array, code_count: int) -> FloatArray:
    """Sum `values` by `codes`, like `np.bincount` but without widening both whole columns."""
    totals = np.zeros(code_count)
    for block_codes, block_values in zip(iter_blocks(codes), iter_blocks(values)):
        np.add.at(totals, block_codes.astype(np.intp), block_values.astype(float))
    return totals


def count_combinations(columns: Sequence[Array]) -> int:
    """Count the distinct combinations of `columns`, without coding the rows by the last column."""
    last_levels = Levels.from_values(columns[-1])
    if len(columns) == 1:
        return len(last_levels)
    return len(
        Levels.from_values(
            _pack_codes(Combinations.factorize_columns(columns[:-1])[1], last_levels, columns[-1])
        )
    )
