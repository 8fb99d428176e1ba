"""Parsing of the chunks of one CSV file into numeric and text columns."""

from dataclasses import dataclass

import numpy as np

from gramfit.arrays import IndexArray
from gramfit.data import tuning
from gramfit.data.missing_tokens import MissingTokens
from gramfit.data.numbers import LONG_INTEGER
from gramfit.data.stored_chunks import ChunkCells, EncodedChunk
from gramfit.reading.csv.fields import CellSplitter, ColumnSplitter, SplitChunk
from gramfit.reading.csv.layout import CsvLayout
from gramfit.reading.csv.number_formats import NumberFormats, detect_number_formats
from gramfit.reading.csv.records import normalize_quotes


@dataclass(frozen=True)
class ParsedChunk:
    """The cells of one chunk, with their line numbers and any new number formats."""

    cells: ChunkCells
    encoded: EncodedChunk
    line_offsets: IndexArray  # shape (rows + 1,): each row's 0-based line, then the line count
    scanned_indices: IndexArray  # indices of the columns that have cells in a new number format
    number_formats: NumberFormats | None  # the number formats of those columns


class CsvParser:
    """Parses the chunks of a file that has the given `layout`."""

    def __init__(self, layout: CsvLayout, missing_words: MissingTokens) -> None:
        self._layout, self.all_indices = layout, np.arange(len(layout.names))
        is_wide = len(layout.names) >= tuning.WIDE_COLUMNS
        self._splitter = (CellSplitter if is_wide else ColumnSplitter)(layout, missing_words)

    def scan_number_formats(self, chunk: bytes) -> NumberFormats:
        """Return the number formats of every column in `chunk`."""
        fields = self._splitter.split(
            self._normalize_quotes(chunk), self.all_indices[:0], set(), self.all_indices[:0]
        )
        return self._scan_columns(fields, self.all_indices)

    def parse(
        self,
        chunk: bytes,
        column_indices: IndexArray,
        forced_text_indices: set[int],
        known_formats: NumberFormats,
    ) -> ParsedChunk:
        """Parse the columns at `column_indices`. `known_formats` are those of earlier chunks."""
        chunk, is_monitored = self._normalize_quotes(chunk), known_formats.is_monitored
        fields = self._splitter.split(chunk, column_indices, forced_text_indices, is_monitored)
        encoded = EncodedChunk.from_cells(fields.cells)
        if len(large_indices := encoded.contents.find_large_columns(LONG_INTEGER)):
            is_long = (
                fields.get_raw_text(large_indices).str.contains(r"^\s*[-+]?\d{16}").fill_null(False)
            )
            if len(
                long_indices := large_indices[
                    is_long.to_numpy().reshape(len(large_indices), -1).any(1)
                ]
            ):
                fields = self._splitter.split(
                    chunk, column_indices, forced_text_indices | set(long_indices), is_monitored
                )
                encoded = EncodedChunk.from_cells(fields.cells)
        cells = fields.cells
        scan_indices = cells.numeric_indices[is_monitored[cells.numeric_indices]]
        for should_strip in False, True:  # spaces also lengthen a cell, but are rare
            if len(scan_indices):
                text = fields.get_raw_text(scan_indices)
                text = text.str.strip_chars(" +") if should_strip else text
                scan_indices = scan_indices[
                    known_formats.may_have_new_format(
                        scan_indices, text, cells.take_numeric_columns(scan_indices)
                    )
                ]
        formats = self._scan_columns(fields, scan_indices) if len(scan_indices) else None
        return ParsedChunk(cells, encoded, fields.line_offsets, scan_indices, formats)

    def _normalize_quotes(self, chunk: bytes) -> bytes:
        return normalize_quotes(chunk, self._layout.separator) if b'"' in chunk else chunk

    def _scan_columns(self, fields: SplitChunk, column_indices: IndexArray) -> NumberFormats:
        decimal, separator = self._layout.decimal, self._layout.separator
        return detect_number_formats(
            fields.get_raw_text(column_indices), len(column_indices), decimal, separator
        )
