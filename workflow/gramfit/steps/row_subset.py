"""Copying a selection of a table's rows into new columns."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from gramfit.arrays import Array, FloatArray, IndexArray, iter_blocks
from gramfit.data.chunks import ColumnChunk
from gramfit.data.column import Column, InvalidCells
from gramfit.data.moments import Moments
from gramfit.data.numeric_columns import NumericColumns, choose_slice_length
from gramfit.data.store import StoreWriter
from gramfit.data.table import Table
from gramfit.steps.columns import (
    NewColumn,
    format_inherited_error,
    write_categorical_column,
    write_numeric_column,
    write_text_chunk,
)

NO_ROW = -1


@dataclass(frozen=True)
class RowSubset:
    """A selection of a table's rows, in any order and with repeats allowed."""

    table: Table
    row_indices: IndexArray  # row indices, or NO_ROW for a row of missing values

    def copy_columns(self, columns: Iterable[Column], writer: StoreWriter) -> list[NewColumn]:
        return [self.copy_column(column, column.name, writer) for column in columns]

    def copy_column(self, column: Column, name: str, writer: StoreWriter) -> NewColumn:
        """Copy `column` as `name`, preserving its kind, levels, source text and invalid cells."""
        dictionary, label_values = None, {}
        if column.kind == "category" and not column.error_message:
            source_dictionary = self.table.get_dictionary(column)
            categorical = write_categorical_column(
                name,
                source_dictionary,
                self._iter_values(column, source_dictionary.label_levels),
                writer,
            )
            cells, dictionary = categorical.column, categorical.dictionary
        elif column.error_message:
            cells = Column(name, [ColumnChunk(0, len(self.row_indices), 0)])
        elif all(chunk.is_text for chunk in column.chunks):
            cells = self._copy_with_source_text(column, writer)
            label_values = cells.label_values
        else:
            cells = write_numeric_column(name, column.kind, self._iter_values(column), writer)
        remainders, offsets = (
            auxiliary and write_numeric_column(name, "number", self._iter_values(auxiliary), writer)
            for auxiliary in (column.remainders, column.utc_offsets)
        )
        new_column = replace(
            column,
            name=name,
            chunk_source=cells.chunks,
            moments=cells.moments,
            invalid_cells=[] if column.error_message else self.remap_invalid_cells(column),
            label_values=label_values,
            remainders=remainders,
            utc_offsets=offsets,
        )
        return NewColumn(new_column, dictionary)

    def copy_numeric_columns(self, names: list[str], writer: StoreWriter) -> NumericColumns:
        """Copy the numeric columns `names` in bulk."""
        slice_length = choose_slice_length(len(names))

        def iter_matrices() -> Iterator[Array]:
            if self._is_sorted:
                for rows in np.split(
                    self.row_indices, np.flatnonzero(np.diff(self.row_indices // slice_length)) + 1
                ):
                    yield self.table.read_matrix(names, rows[0], rows[-1] + 1).T[:, rows - rows[0]]
                return
            cells = self.table.read_matrix(names, 0, self.table.row_count).T
            for rows in np.split(
                self.row_indices, range(slice_length, len(self.row_indices), slice_length)
            ):
                matrix = cells.take(rows, 1)
                matrix[:, rows == NO_ROW] = np.nan
                yield matrix

        return NumericColumns.from_matrices(names, iter_matrices() if names else (), writer)

    def remap_invalid_cells(self, column: Column) -> list[InvalidCells]:
        """Return the invalid cells of `column`, indexed by the rows of this subset."""
        matches = (
            (invalid, self._find_invalid_rows(invalid))
            for invalid in self.table.list_invalid_cells(column)
        )
        return [
            InvalidCells(
                rows, format_inherited_error(self.table, column, invalid, self.row_indices[rows[0]])
            )
            for invalid, rows in matches
            if len(rows)
        ]

    def remap_total_rows(self) -> list[InvalidCells]:
        return [
            replace(totals, rows=self._find_invalid_rows(totals))
            for totals in self.table.total_rows
        ]

    def _find_invalid_rows(self, invalid: InvalidCells) -> IndexArray:
        return np.flatnonzero(np.isin(self.row_indices, invalid.rows))

    def _copy_with_source_text(self, column: Column, writer: StoreWriter) -> Column:
        """Copy a numeric or date `column` that retains its source text, such as an id."""
        labels = [chunk.read_labels() for chunk in column.chunks]
        offsets = list(itertools.accumulate(map(len, labels), initial=0))
        label_indices = {
            chunk.start: np.append(np.arange(*span), np.nan)
            for chunk, span in zip(column.chunks, itertools.pairwise(offsets))
        }
        chunk, _ = write_text_chunk(
            pl.concat(labels), self._iter_values(column, label_indices), writer
        )
        label_values = [
            column.label_values[source_chunk.start].read()[:-1] for source_chunk in column.chunks
        ]
        values = {0: writer.write_blocks([*label_values, np.array([np.nan])])}
        moments = sum(map(Moments.from_values, self._iter_values(column)), Moments())
        return Column(column.name, [chunk], moments=moments, label_values=values)

    def _iter_values(
        self, column: Column, levels: dict[int, FloatArray] | None = None
    ) -> Iterator[FloatArray]:
        if not self._is_sorted:
            cells = np.append(column.read(0, self.table.row_count, levels), np.nan)
            return map(cells.take, iter_blocks(self.row_indices))
        return (
            column.read(rows[0], rows[-1] + 1, levels)[rows - rows[0]]
            for rows in iter_blocks(self.row_indices)
        )

    @cached_property
    def _is_sorted(self) -> bool:
        """Whether the rows are sorted, so that a column can be streamed in blocks."""
        return bool(
            self.row_indices[0] != NO_ROW and (self.row_indices[1:] >= self.row_indices[:-1]).all()
        )
