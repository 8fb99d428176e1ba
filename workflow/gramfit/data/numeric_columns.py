"""Numeric columns, handled in bulk because a table may have 200,000 of them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gramfit.arrays import Array, FloatArray, IndexArray
from gramfit.data import tuning
from gramfit.data.column import Column, ColumnChunkSource
from gramfit.data.moments import Moments, merge_column_moments
from gramfit.data.store import StoreWriter
from gramfit.data.stored_chunks import ChunkCells, EncodedChunk, StoredChunk


def choose_slice_length(other_dimension: int) -> int:
    """Return how many rows (or columns) to hold in memory at once, given `other_dimension`."""
    return max(tuning.MATRIX_SLICE_CELLS // max(other_dimension, 1), 1)


@dataclass
class NumericColumns:
    """The columns of a table that are numeric in every chunk, without invalid cells or labels."""

    stored_chunks: list[list[StoredChunk]] = field(default_factory=list)  # per file
    index_by_name: dict[str, int] = field(
        default_factory=dict
    )  # indices into the arrays below, by name
    file_indices: IndexArray = field(
        default_factory=lambda: np.empty((0, 0), int)
    )  # (columns, files)
    moments: FloatArray = field(default_factory=lambda: np.empty((0, 5)))  # the fields of `Moments`

    @classmethod
    def from_matrices(
        cls, names: Sequence[str], matrices: Iterable[Array], writer: StoreWriter
    ) -> NumericColumns:
        """Write each of `matrices`, shape (names, rows), as a chunk and return the columns."""
        column_indices, stored, moments = np.arange(len(names)), [], np.zeros((len(names), 5))
        for matrix in matrices:
            chunk = EncodedChunk.from_cells(
                ChunkCells(len(names), matrix.shape[1], column_indices, matrix, {})
            )
            stored.append(chunk.write(writer))
            moments = merge_column_moments(moments, chunk.contents.moments)
        return cls([stored], dict(zip(names, range(len(names)))), column_indices[:, None], moments)

    def drop_columns(self, names: Iterable[str]) -> NumericColumns:
        removed = set(names)
        return replace(
            self,
            index_by_name={
                name: index for name, index in self.index_by_name.items() if name not in removed
            },
        )

    def find_indices(self, names: Sequence[str]) -> IndexArray:
        """Return the index of each of `names`, or -1 if no numeric column has that exact name."""
        return np.array([self.index_by_name.get(name, -1) for name in names], np.intp)

    def build_column(self, name: str) -> Column:
        index = self.index_by_name[name]
        origin = ColumnChunkSource(self.stored_chunks, self.file_indices[index].tolist())
        column = Column(name, origin, moments=Moments(*self.moments[index].tolist()))
        column.sources *= len(self.stored_chunks)
        return column

    def read(self, indices: IndexArray, start: int, stop: int) -> FloatArray:
        """Return floats of shape (len(indices), stop - start), with NaN where missing."""
        values, chunk_start = np.empty((len(indices), stop - start)), 0
        for chunks, file_indices in zip(self.stored_chunks, self.file_indices[indices].T):
            for chunk in chunks:
                low, high = max(start, chunk_start), min(stop, chunk_start + chunk.row_count)
                if low < high:
                    target = values[:, low - start : high - start]
                    chunk.read_numbers(file_indices, low - chunk_start, target)
                chunk_start += chunk.row_count
        return values


@dataclass
class StoredColumns:
    """A table's column getter. It creates the `Column` of a numeric column on first use."""

    names: list[str]
    built_columns: dict[int, Column] = field(default_factory=dict)  # non-numeric columns, by index
    numeric_columns: NumericColumns = field(default_factory=NumericColumns)
    _cache: dict[int, Column] = field(default_factory=dict)

    def __call__(self, index: int) -> Column:
        if column := self.built_columns.get(index) or self._cache.get(index):
            return column
        return self._cache.setdefault(index, self._build_column(index))

    def _build_column(self, index: int) -> Column:
        return self.numeric_columns.build_column(self.names[index])

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_cache": {}}
