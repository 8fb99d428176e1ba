"""A table's column across all its chunks and files."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np

from gramfit.arrays import FloatArray, IndexArray
from gramfit.data.chunks import ColumnChunk
from gramfit.data.codebook import Codebook
from gramfit.data.moments import Moments
from gramfit.data.store import StoredArray
from gramfit.data.stored_chunks import StoredChunk

Kind = Literal["number", "date", "boolean", "category"]
# The argument is whether the column's source text will be compared with other columns'.
SourceTextLoader = Callable[[bool], "Column"]


@dataclass(frozen=True)
class SourceType:
    """The type information for a column in one file or data frame."""

    kind: Kind | None = None  # None where that must be detected
    verbatim: bool = False  # it holds strings, so no label is taken for a number
    order: tuple[str, ...] = ()  # the level order, if it is an ordered category
    is_float32: bool = False
    decimal: str | None = "."  # the decimal mark; None if it is ambiguous
    codebook: Codebook | None = None


@dataclass(frozen=True)
class InvalidCells:
    """Rows of a column with invalid values. A model that uses them raises an error."""

    rows: IndexArray  # sorted zero-based row indices
    message: str  # an error message; {value} is replaced by the cell's text

    def intersect_rows(self, rows: IndexArray) -> IndexArray:
        """Return the subset of the sorted row indices `rows` that are invalid."""
        if not len(rows):
            return rows
        first, last = np.searchsorted(self.rows, [rows[0], rows[-1] + 1])
        return (
            np.intersect1d(self.rows[first:last], rows, assume_unique=True)
            if first < last
            else rows[:0]
        )


@dataclass(frozen=True, slots=True)
class ColumnChunkSource:
    """Yields a column's chunks from the stored chunks of a table's files."""

    stored_chunks: list[list[StoredChunk]]  # per file; shared by all columns
    column_indices: list[int | None]  # the column's index in each file; None if absent

    def __iter__(self) -> Iterator[ColumnChunk]:
        start = 0
        for partition_index, (chunks, column_index) in enumerate(
            zip(self.stored_chunks, self.column_indices)
        ):
            for chunk in chunks:
                yield chunk.get_column_chunk(column_index, start, partition_index)
                start += chunk.row_count


@dataclass
class Column:
    """A typed column: its chunks, summary statistics, invalid cells and metadata."""

    name: str
    chunk_source: Iterable[ColumnChunk]  # yields `chunks` on first use
    kind: Kind = "number"
    has_configured_type: bool = False  # its kind comes from the config's `types`
    moments: Moments = field(default_factory=Moments)
    invalid_cells: list[InvalidCells] = field(default_factory=list)
    error_message: str | None = None  # the error raised by any model that uses the column
    sources: list[SourceType] = field(default_factory=lambda: [SourceType()])  # by part
    # Unless categorical: the numeric value of each label, keyed by text chunk start,
    # followed by NaN. Shape (labels + 1,).
    label_values: dict[int, StoredArray] = field(default_factory=dict)
    remainders: Column | None = None  # the float rounding errors of long integers
    utc_offsets: Column | None = None  # for zoned timestamps: local time minus UTC, in days
    codebook: Codebook = field(default_factory=Codebook)
    # Loads the column with its source text, where that may distinguish more values.
    source_text_loader: SourceTextLoader | None = None
    stacked_from: dict[str, SourceTextLoader] = field(default_factory=dict)  # by source column

    @cached_property
    def chunks(self) -> list[ColumnChunk]:
        return list(self.chunk_source)

    @property
    def verbatim(self) -> bool:
        return all(source.verbatim for source in self._present_sources)

    @property
    def is_float32(self) -> bool:
        return self.kind == "number" and any(source.is_float32 for source in self.sources)

    @property
    def source_kind(self) -> Kind | None:
        """The kind on which all its sources agree, or None."""
        kinds = {source.kind for source in self._present_sources}
        return kinds.pop() if len(kinds) == 1 else None

    @property
    def _present_sources(self) -> list[SourceType]:
        return [
            self.sources[chunk.partition_index] for chunk in self.chunks if chunk.cells is not None
        ]

    def __getstate__(self) -> dict[str, Any]:
        """Omit `chunks`: they are faster to rebuild than to unpickle, and most are never used."""
        return {key: value for key, value in vars(self).items() if key != "chunks"}

    def iter_overlapping_chunks(
        self, start: int, stop: int
    ) -> Iterator[tuple[ColumnChunk, int, int]]:
        """Yield each chunk that overlaps rows `start:stop`, with the chunk-relative range."""
        first_index = bisect_right(self.chunks, start, key=lambda chunk: chunk.start) - 1
        for chunk_index in range(first_index, len(self.chunks)):
            chunk = self.chunks[chunk_index]
            if chunk.start >= stop:
                return
            yield chunk, max(start - chunk.start, 0), min(stop - chunk.start, chunk.row_count)

    def read(
        self, start: int, stop: int, levels: Mapping[int, FloatArray] | None = None
    ) -> FloatArray:
        """Return rows `start:stop` as floats, with NaN where missing.

        A categorical column requires `levels`, the `label_levels` of its dictionary.
        """
        values = np.empty(stop - start)
        for chunk, first, last in self.iter_overlapping_chunks(start, stop):
            target = values[chunk.start + first - start :][: last - first]
            if chunk.cells is None:
                target[:] = np.nan
            elif chunk.is_text:
                value_by_label = (
                    levels[chunk.start] if levels else self.label_values[chunk.start].read()
                )
                value_by_label.take(chunk.read_cells(first, last), out=target, mode="wrap")
            else:
                chunk.cells.read_into(target, first)
        return values

    def take(self, rows: IndexArray) -> FloatArray:
        """Return the floats at row indices `rows`, which may be sparse; 0 if out of range."""
        values = np.zeros(len(rows))
        if not len(rows):
            return values
        for chunk, _, _ in self.iter_overlapping_chunks(rows.min(), rows.max() + 1):
            is_in_chunk = (chunk.start <= rows) & (rows < chunk.start + chunk.row_count)
            if len(chunk_rows := rows[is_in_chunk]):
                first = int(chunk_rows.min())
                values[is_in_chunk] = self.read(first, int(chunk_rows.max()) + 1)[
                    chunk_rows - first
                ]
        return values

    def get_cell_text(self, row: int) -> str:
        """Return the text of the cell in `row`, for error messages."""
        chunk, first, _ = next(self.iter_overlapping_chunks(row, row + 1))
        if chunk.cells is None:
            return ""
        cell = chunk.read_cells(first, first + 1)[0]
        if not chunk.is_text:
            return f"{cell:.15g}"
        return "" if cell < 0 else str(chunk.read_labels()[int(cell)])

    def format_cell_error(self, invalid: InvalidCells, row: int) -> str:
        """Return the message of `invalid` with the text of the cell in `row` substituted."""
        return invalid.message.replace("{value}", repr(self.get_cell_text(row)[:80]), 1)

    def add_invalid_cells(self, rows: list[IndexArray], message: str) -> None:
        """Record invalid cells, if there are any. `rows` holds the row indices for each chunk."""
        if any(map(len, rows)):
            self.invalid_cells.append(InvalidCells(np.concatenate(rows), message))
