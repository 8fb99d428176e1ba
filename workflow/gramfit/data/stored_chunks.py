"""The stored layout of a chunk: numeric columns, then text columns, then a table of contents."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from gramfit.arrays import Array, BoolArray, FloatArray, IndexArray
from gramfit.data import tuning
from gramfit.data.chunks import ColumnChunk, encode_text, normalize_labels
from gramfit.data.moments import Moments, compute_column_moments
from gramfit.data.store import StoredArray, StoreWriter, serialize_labels

_ENTRY_LENGTH = 8  # the number of fields per column in the table of contents


@dataclass(frozen=True, slots=True)
class ChunkCells:
    """The cells of some of a chunk's columns, each as plain numbers or as text."""

    column_count: int  # the column count of the whole table
    row_count: int
    numeric_indices: IndexArray  # the sorted indices of the columns in `numbers`
    numbers: Sequence[FloatArray] | FloatArray  # shape (numeric, rows), NaN where missing
    texts: Mapping[int, pl.Series]  # by column index

    @classmethod
    def from_columns(
        cls, columns: Mapping[int, pl.Series], column_count: int, row_count: int
    ) -> ChunkCells:
        """Build from Float64 or String `columns`, keyed by column index."""
        texts = {index: column for index, column in columns.items() if column.dtype == pl.String}
        numeric_indices = sorted(columns.keys() - texts.keys())
        numbers = [columns[index].to_numpy() for index in numeric_indices]
        return cls(column_count, row_count, np.array(numeric_indices, np.intp), numbers, texts)

    def take_numeric_columns(self, column_indices: IndexArray) -> FloatArray:
        """Return the numeric columns `column_indices`, shape (columns, rows)."""
        indices = self.numeric_indices.searchsorted(column_indices)
        if isinstance(self.numbers, np.ndarray):
            return np.asarray(self.numbers[indices])
        return np.array([self.numbers[index] for index in indices]).reshape(
            len(indices), self.row_count
        )


@dataclass(frozen=True, slots=True)
class ChunkContents:
    """The byte range of each column in a chunk. The entry of an omitted column is all zeros."""

    # Shape (columns, 8): offset, bytes of one cell, bytes of any labels, the fields of `Moments`.
    entries: FloatArray

    @property
    def is_text(self) -> BoolArray:
        return self.entries[:, 2] > 0

    @property
    def moments(self) -> FloatArray:
        return self.entries[:, 3:]

    def find_large_columns(self, threshold: float) -> IndexArray:
        """Return the indices of numeric columns with a finite |min| or |max| >= `threshold`."""
        extremes = abs(self.moments[:, 3:])
        return np.flatnonzero(((threshold <= extremes) & (extremes < np.inf)).any(1))


@dataclass(frozen=True, slots=True)
class StoredChunk:
    """A chunk in a store. Its table of contents stays there, to keep each job's state small."""

    offset: int
    row_count: int
    entries: StoredArray

    def read_contents(self, start: int = 0, stop: int | None = None) -> ChunkContents:
        """Read the table of contents of the columns `start:stop`."""
        entries = self.entries.read(
            _ENTRY_LENGTH * start, None if stop is None else _ENTRY_LENGTH * stop
        )
        return ChunkContents(entries.reshape(-1, _ENTRY_LENGTH))

    def get_column_chunk(
        self, column_index: int | None, start: int, partition_index: int
    ) -> ColumnChunk:
        """Return the file's column `column_index`, or an absent column if it is None."""
        row_count, store = self.row_count, self.entries.store
        if column_index is None:
            return ColumnChunk(start, row_count, partition_index)
        entry = self.entries.read(
            _ENTRY_LENGTH * column_index, _ENTRY_LENGTH * (column_index + 1)
        ).tolist()
        offset, cell_bytes, label_bytes = map(int, entry[:3])
        assert cell_bytes, "the column was not parsed"
        offset += self.offset
        if label_bytes:
            codes = StoredArray(store, offset, f"i{cell_bytes}", row_count)
            labels = StoredArray(store, offset + cell_bytes * row_count, "u1", label_bytes)
            return ColumnChunk(start, row_count, partition_index, codes, labels)
        numbers = StoredArray(store, offset, "f8", row_count)
        return ColumnChunk(start, row_count, partition_index, numbers, None, Moments(*entry[3:]))

    def read_numbers(self, column_indices: IndexArray, start: int, target: FloatArray) -> None:
        """Fill `target`, shape (columns, n), with the numeric `column_indices` from row `start`."""
        row_count, store, min_index = self.row_count, self.entries.store, column_indices.min()
        entries = self.read_contents(min_index, column_indices.max() + 1).entries
        offsets = entries[column_indices - min_index, 0].astype(np.int64)
        if row_count > tuning.SHORT_CHUNK_ROWS:
            for values, offset in zip(target, offsets.tolist()):
                store.read_into(values, self.offset + offset + 8 * start)
            return
        # Neighbouring columns are read in one call.
        slots, step = offsets // (8 * row_count), max(tuning.STACKED_CELLS // row_count, 1)
        order = np.argsort(slots, kind="stable")
        for batch in np.split(order, np.flatnonzero(np.diff(slots[order] // step)) + 1):
            first, last = slots[batch[[0, -1]]].tolist()
            span = np.empty((last + 1 - first, row_count))
            store.read_into(span.ravel(), self.offset + 8 * row_count * first)
            target[batch] = span[slots[batch] - first, start : start + target.shape[1]]


@dataclass(frozen=True, slots=True)
class EncodedChunk:
    """A chunk that is ready to store. Threads encode chunks, and one thread writes in order."""

    row_count: int
    arrays: list[Array]
    contents: ChunkContents

    @classmethod
    def from_cells(cls, cells: ChunkCells) -> EncodedChunk:
        row_count, numeric_indices = cells.row_count, cells.numeric_indices
        entries, arrays = np.zeros((cells.column_count, _ENTRY_LENGTH)), []
        entries[numeric_indices, 0], entries[numeric_indices, 1] = (
            8 * row_count * np.arange(len(numeric_indices)),
            8,
        )
        step = max(tuning.STACKED_CELLS // max(row_count, 1), 1)
        for start in range(0, len(numeric_indices), step):
            batch = cells.numbers[start : start + step]
            arrays.append(np.ascontiguousarray(batch if len(batch) > 1 else batch[0][None]))
            entries[numeric_indices[start : start + step], 3:] = compute_column_moments(arrays[-1])
        offset = 8 * row_count * len(numeric_indices)
        for column_index, text in cells.texts.items():
            codes, labels = encode_text(text)
            label_bytes = serialize_labels(normalize_labels(labels))
            entries[column_index, :3] = offset, codes.itemsize, label_bytes.nbytes
            arrays += [codes, label_bytes]
            offset += codes.nbytes + label_bytes.nbytes
        return cls(row_count, arrays, ChunkContents(entries))

    def write(self, writer: StoreWriter) -> StoredChunk:
        offset = writer.write(self.arrays)
        return StoredChunk(
            offset, self.row_count, writer.write_blocks([self.contents.entries.ravel()])
        )
