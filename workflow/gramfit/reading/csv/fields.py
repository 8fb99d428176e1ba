"""Splitting of a chunk of CSV text into columns, with Polars."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from gramfit.arrays import BoolArray, IndexArray
from gramfit.data.missing_tokens import MissingTokens
from gramfit.data.numbers import cast_to_float, mask_missing_codes, try_cast_numeric
from gramfit.data.stored_chunks import ChunkCells
from gramfit.reading.csv.chunks import NEWLINE, estimate_line_count
from gramfit.reading.csv.layout import CsvLayout
from gramfit.reading.csv.records import count_bytes, count_lines, mask_unquoted, normalize_records

# Polars treats text that starts with one of these bytes as compressed, or skips its start.
_MAGIC_FIRST_BYTES = b"x(\x1f\xef\n"


@dataclass(frozen=True)
class SplitChunk:
    """A split chunk. A column is numeric if all its cells here are plain numbers or missing."""

    cells: ChunkCells
    line_offsets: IndexArray  # shape (rows + 1,): each row's 0-based line, then the line count
    get_raw_text: Callable[[IndexArray], pl.Series]  # column indices to their concatenated raw text


class ColumnSplitter:
    """Splits chunks by having Polars parse each column to its own type.

    The types of earlier chunks only select the fastest way to the same result, so the order in
    which threads process the chunks does not matter.
    """

    def __init__(self, layout: CsvLayout, missing_words: MissingTokens) -> None:
        self._layout, self._missing_words, self._column_count = (
            layout,
            missing_words,
            len(layout.names),
        )
        self._previous_text_indices = layout.text_columns

    def split(
        self,
        chunk: bytes,
        column_indices: IndexArray,
        forced_text_indices: set[int],
        is_monitored: BoolArray,
    ) -> SplitChunk:
        """Return the columns of `chunk` at `column_indices`.

        `is_monitored` masks the columns whose raw text will be requested next.
        """
        requested, last_index = column_indices.tolist(), self._column_count - 1
        text_indices = (
            self._previous_text_indices
            | forced_text_indices
            | set(np.flatnonzero(is_monitored).tolist())
        )
        # A short row gives a null in the last column, so that column is always parsed.
        read_indices = requested if last_index in requested else [*requested, last_index]
        text_indices |= set(read_indices) - set(requested)
        columns = (
            None
            if self._has_many_empty_lines(chunk)
            else self._try_read_columns(chunk, read_indices, text_indices)
        )
        if columns and self._has_regular_rows(chunk, columns):
            lines = np.arange(len(columns[last_index]) + 1)
        else:
            original_chunk = chunk
            chunk, lines = normalize_records(chunk, self._layout.separator, self._column_count)
            if chunk is not original_chunk or not (
                columns and len(columns[last_index]) == len(lines) - 1
            ):
                columns = self._try_read_columns(
                    chunk, read_indices, text_indices
                ) or self._read_columns(chunk, read_indices, set(read_indices))
        parsed_columns = {
            column_index: columns[column_index]
            if column_index in forced_text_indices
            else try_cast_numeric(
                columns[column_index],
                self._layout.decimal,
                self._missing_words.select_column(column_index),
            )
            for column_index in requested
        }
        # Words such as NA fail numeric parsing, so a column that had them is next read as text.
        self._previous_text_indices = self._previous_text_indices - parsed_columns.keys() | {
            column_index
            for column_index, column in parsed_columns.items()
            if column.dtype == pl.String or column.null_count() > columns[column_index].null_count()
        }

        def get_raw_text(requested_indices: IndexArray) -> pl.Series:
            texts = {
                column_index: column
                for column_index, column in columns.items()
                if column.dtype == pl.String
            }
            if non_text_indices := [
                column_index
                for column_index in requested_indices.tolist()
                if column_index not in texts
            ]:
                texts |= self._read_columns(chunk, non_text_indices, set(non_text_indices))
            return pl.concat([texts[column_index] for column_index in requested_indices.tolist()])

        return SplitChunk(
            ChunkCells.from_columns(parsed_columns, self._column_count, len(lines) - 1),
            lines,
            get_raw_text,
        )

    def _has_many_empty_lines(self, chunk: bytes) -> bool:
        """Return whether the lines are too short to be rows. Polars would pad each to a row."""
        return estimate_line_count(chunk) * self._column_count > 4 * len(chunk)

    def _has_regular_rows(self, chunk: bytes, columns: dict[int, pl.Series]) -> bool:
        """Return whether cheap checks prove that each line of `chunk` is a row with every field."""
        last_column, separator = columns[self._column_count - 1], self._layout.separator
        if last_column.has_nulls() or (b'"' in chunk and count_lines(chunk) != len(last_column)):
            return False
        # Unless it parses every column, Polars accepts a row with extra fields.
        separator_count = len(last_column) * (self._column_count - 1)
        if (
            len(columns) < self._column_count
            and count_bytes(chunk, ord(separator)) != separator_count
        ):
            return False
        has_numbers = any(
            column.dtype != pl.String and not column.has_nulls() for column in columns.values()
        )
        return has_numbers or bool(
            last_column.str.strip_chars(f'{separator} \t"\n').str.len_bytes().min()
        )

    def _try_read_columns(
        self, chunk: bytes, column_indices: list[int], text_indices: set[int]
    ) -> dict[int, pl.Series] | None:
        """Parse the columns with the types of earlier chunks. Return None if `chunk` differs."""
        # Even with `decimal_comma`, Polars parses 1.500 as 1.5.
        if self._layout.decimal == "," and b"." in chunk:
            text_indices = set(column_indices)
        try:
            return self._read_columns(chunk, column_indices, text_indices)
        except pl.exceptions.PolarsError:
            return None

    def _read_columns(
        self, chunk: bytes, column_indices: list[int], text_indices: set[int]
    ) -> dict[int, pl.Series]:
        """Parse `column_indices` as strings if they are in `text_indices`, and else as numbers."""
        layout = self._layout
        numeric_dtype = pl.Float64() if layout.decimal else pl.Int64()
        schema = {
            f"c{column_index}": pl.String() if column_index in text_indices else numeric_dtype
            for column_index in range(self._column_count)
        }
        frame = _read_csv(chunk, layout.separator, schema, column_indices, layout.decimal == ",")
        return dict(zip(column_indices, frame.get_columns()))


class CellSplitter:
    """Splits the chunks of a wide table by having Polars parse all cells as one long column."""

    def __init__(self, layout: CsvLayout, missing_words: MissingTokens) -> None:
        self._layout, self._missing_words, self._column_count = (
            layout,
            missing_words,
            len(layout.names),
        )

    def split(
        self, chunk: bytes, column_indices: IndexArray, forced_text_indices: set[int], _: BoolArray
    ) -> SplitChunk:
        column_count, separator, decimal = (
            self._column_count,
            self._layout.separator,
            self._layout.decimal,
        )
        chunk, lines = normalize_records(chunk, separator, column_count)
        row_count = len(lines) - 1
        # Replace separators by line feeds without branching, which is several times faster.
        shift = mask_unquoted(chunk, separator) * np.uint8((NEWLINE - ord(separator)) % 256)
        shift += np.frombuffer(chunk, np.uint8)
        all_cells = _read_csv(shift.tobytes(), separator, {"cell": pl.String()}, [0]).to_series()

        def get_raw_text(requested_indices: IndexArray) -> pl.Series:
            return all_cells.gather(
                (requested_indices[:, None] + column_count * np.arange(row_count)).ravel()
            )

        cells = all_cells
        if len(column_indices) < column_count:
            cells = all_cells.gather(
                (column_count * np.arange(row_count)[:, None] + column_indices).ravel()
            )
        numbers = cast_to_float(cells, decimal)
        unparsed_indices = numbers.is_null().arg_true()
        words = cells.gather(unparsed_indices).str.strip_chars()
        is_text = np.isin(column_indices, list(forced_text_indices))
        is_text[
            unparsed_indices.filter(~self._missing_words.match_labels(words)).to_numpy()
            % len(column_indices)
        ] = True
        values = (
            mask_missing_codes(numbers, self._missing_words, decimal)
            .to_numpy()
            .reshape(row_count, len(column_indices))
        )
        if overrides := self._missing_words.overrides:
            values = values.copy()  # Polars may return a read-only view
            for index in np.flatnonzero(np.isin(column_indices, list(overrides))):
                tokens = overrides[column_indices[index]]
                values[:, index] = mask_missing_codes(
                    pl.Series(values[:, index]), tokens, decimal
                ).to_numpy()
        text = get_raw_text(column_indices[is_text])
        texts = {
            column_index: text.slice(n * row_count, row_count)
            for n, column_index in enumerate(column_indices[is_text].tolist())
        }
        chunk_cells = ChunkCells(
            column_count, row_count, column_indices[~is_text], values.T[~is_text], texts
        )
        return SplitChunk(chunk_cells, lines, get_raw_text)


def _read_csv(
    chunk: bytes,
    separator: str,
    schema: Mapping[str, pl.DataType],
    column_indices: list[int],
    decimal_comma: bool = False,
) -> pl.DataFrame:
    has_header = chunk[:1] in _MAGIC_FIRST_BYTES  # a dummy header avoids that, but costs a copy
    return pl.read_csv(
        f"{separator.join(schema)}\n".encode() + chunk if has_header else chunk,
        has_header=has_header,
        separator=separator,
        schema=schema,
        columns=column_indices if len(column_indices) < len(schema) else None,
        decimal_comma=decimal_comma,
    )
