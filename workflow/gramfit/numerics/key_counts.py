"""Counts of the value combinations of key columns, as mergeable partial sums."""

from dataclasses import dataclass

import numpy as np

from gramfit import tuning
from gramfit.arrays import Array, FloatArray, IndexArray
from gramfit.numerics.keys import Combinations, count_combinations


@dataclass(frozen=True)
class KeyCounts:
    """Key combinations with their row counts and weights. A combination may be repeated."""

    columns: list[Array]
    row_counts: IndexArray
    weights: FloatArray | None

    def __len__(self) -> int:
        return len(self.row_counts)

    @property
    def weights_or_counts(self) -> Array:
        """The weight of each entry, or its row count if there are no weights."""
        return self.row_counts if self.weights is None else self.weights

    def select_entries(self, selection: Array) -> KeyCounts:
        """Return the entries that `selection`, a mask or indices, selects."""
        weights = None if self.weights is None else self.weights[selection]
        return KeyCounts(
            [column[selection] for column in self.columns], self.row_counts[selection], weights
        )

    def merge_duplicates(self) -> KeyCounts:
        """Return the counts with repeated combinations merged."""
        combinations, codes = Combinations.factorize_columns(self.columns)
        weights = None if self.weights is None else np.bincount(codes, self.weights)
        return KeyCounts(
            combinations.decode_columns(),
            np.bincount(codes, self.row_counts).astype(np.int64),
            weights,
        )

    def compact_entries(self) -> KeyCounts:
        """Merge repeated combinations if that saves enough memory to justify the sort."""
        # A high-cardinality first column decides it, far more cheaply than counting all columns.
        column_subsets = (
            [self.columns[:1], self.columns] if len(self.columns) > 1 else [self.columns]
        )
        has_many_repeats = all(
            2 * count_combinations(columns) < len(self) for columns in column_subsets
        )
        return self.merge_duplicates() if has_many_repeats else self


@dataclass
class KeyCounter:
    """An accumulator of key counts, which compacts its `parts` past `threshold` entries."""

    parts: list[KeyCounts]
    compaction_threshold: int = tuning.PENDING_KEYS

    @classmethod
    def from_columns(cls, columns: list[Array], weights: FloatArray | None = None) -> KeyCounter:
        row_counts = np.ones(len(columns[0]), np.int8)
        return cls(
            [
                KeyCounts(
                    list(map(_downcast_to_int32, columns)), row_counts, weights
                ).compact_entries()
            ]
        )

    def __iadd__(self, other: KeyCounter) -> KeyCounter:
        self.parts += other.parts
        if sum(map(len, self.parts)) > self.compaction_threshold:
            self.parts = [self.collect_counts().compact_entries()]
            self.compaction_threshold = max(tuning.PENDING_KEYS, 2 * len(self.parts[0]))
        return self

    def collect_counts(self) -> KeyCounts:
        """Concatenate the accumulated parts, and return the result."""
        if len(parts := self.parts) > 1:
            columns = list(map(np.concatenate, zip(*(part.columns for part in parts))))
            weights = [part.weights for part in parts if part.weights is not None]
            row_counts = np.concatenate([part.row_counts for part in parts])
            self.parts = [
                KeyCounts(columns, row_counts, np.concatenate(weights) if weights else None)
            ]
        return self.parts[0]


def _downcast_to_int32(column: Array) -> Array:
    with np.errstate(invalid="ignore"):
        int32_column = column.astype(np.int32)
    return (
        int32_column
        if (int32_column == column).all() and abs(column).max(initial=0) < 2**30
        else column
    )
