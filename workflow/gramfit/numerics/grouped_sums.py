"""Sums over the rows of each cluster or level, for up to millions of clusters or levels."""

import copy
from dataclasses import dataclass

import numpy as np

from gramfit import tuning
from gramfit.arrays import FloatArray, IndexArray
from gramfit.numerics.keys import Levels
from gramfit.numerics.matrix import DenseMatrix, Matrix

# Storage is dense if there are at most this many codes per entry of the first block.
_MAX_DENSE_CODES_PER_ENTRY = 8


@dataclass(frozen=True)
class CodeMembership:
    """The codes that occur in a block. Each row belongs to `window` consecutive ones."""

    codes: IndexArray  # distinct and sorted
    code_indices: IndexArray  # (rows,): the index in `codes` of each row's first code
    window: int = 1

    @classmethod
    def from_codes(
        cls, first_codes: IndexArray, code_count: int, window: int = 1
    ) -> CodeMembership:
        is_present = np.zeros(code_count, bool)
        for offset in range(window):
            is_present[first_codes + offset] = True
        codes = np.flatnonzero(is_present)
        code_indices = np.empty(code_count, np.int32)
        code_indices[codes] = np.arange(len(codes))
        return cls(codes, code_indices[first_codes].astype(np.intp), window)

    def sum_by_code(self, matrix: Matrix) -> FloatArray:
        """Return the sums of `matrix` over the rows of each code, with shape (variables, codes)."""
        first_code_sums = matrix.sum_by_code(self.code_indices, len(self.codes))
        if self.window == 1:
            return first_code_sums
        sums = first_code_sums.copy()
        for offset in range(1, self.window):
            sums[:, offset:] += first_code_sums[:, :-offset]
        return sums


class GroupedSums:
    """Sums of variables for each of `code_count` codes, stored sparsely if few codes occur."""

    def __init__(self, code_count: int, codes: IndexArray, values: FloatArray) -> None:
        """Store `values`, of shape (variables, codes), for `codes`, which may repeat."""
        self.code_count, self._used_count = code_count, len(codes)
        self._codes, self._values = codes, values
        self._is_merged = False  # whether no code repeats
        self._slots: IndexArray | None = None  # each code's storage index; None if dense

    @classmethod
    def from_block(cls, code_count: int, codes: IndexArray, values: FloatArray) -> GroupedSums:
        if code_count > len(codes):
            return cls(code_count, codes, values)  # summing within the block would save little
        return cls(
            code_count,
            np.arange(code_count),
            DenseMatrix(values).sum_by_code(codes.astype(np.intp), code_count),
        )

    def __iadd__(self, other: GroupedSums) -> GroupedSums:
        self._merge_duplicates()
        slots = self._allocate_slots(other._codes[: other._used_count])
        # A code's sums lie together in memory, so a tile's first variable fetches the others too.
        for start in range(0, len(slots), tuning.TILE_ROWS):
            tile = slots[start : start + tuning.TILE_ROWS].astype(np.intp)
            for total, values in zip(self._values, other._values[:, start : start + len(tile)]):
                np.add.at(total, tile, values)
        return self

    def _merge_duplicates(self) -> None:
        if self._is_merged:
            return
        unmerged, self._is_merged = copy.copy(self), True
        if self.code_count <= _MAX_DENSE_CODES_PER_ENTRY * self._used_count:
            self._used_count = self.code_count
        else:
            self._used_count, self._slots = 0, np.full(self.code_count, -1, np.int32)
        self._codes = np.arange(self._used_count)
        self._values = np.zeros((self._used_count, len(self._values))).T
        self += unmerged

    def _allocate_slots(self, codes: IndexArray) -> IndexArray:
        """Return the storage index of each of `codes`, allocating storage for new codes."""
        if self._slots is None:
            return codes
        new_codes = Levels.from_values(codes[self._slots[codes] < 0]).values
        if (required_count := self._used_count + len(new_codes)) > len(self._codes):
            extra_count = min(2 * required_count, self.code_count) - len(self._codes)
            self._codes = np.pad(self._codes, (0, extra_count))
            resized_values = np.zeros((len(self._codes), len(self._values))).T
            resized_values[:, : self._used_count] = self._values[:, : self._used_count]
            self._values = resized_values
        self._slots[new_codes], self._codes[self._used_count : required_count] = (
            np.arange(self._used_count, required_count),
            new_codes,
        )
        self._used_count = required_count
        return np.asarray(self._slots[codes])

    def get_codes_and_sums(self) -> tuple[IndexArray, FloatArray]:
        """Return distinct codes, including all that occurred, and their (variables, codes) sums."""
        self._merge_duplicates()
        return self._codes[: self._used_count], self._values[:, : self._used_count]

    def to_dense(self) -> FloatArray:
        """Return the sums as a dense array of shape (code_count, variables)."""
        codes, sums = self.get_codes_and_sums()
        if self._slots is None:
            return sums.T
        table = np.zeros((self.code_count, len(sums)))
        table[codes] = sums.T
        return table
