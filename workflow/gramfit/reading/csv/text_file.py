"""A single pass over a delimited text file, from its header to its last row."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import IO, TypeVar

import numpy as np

from gramfit import limits
from gramfit.arrays import BoolArray, IndexArray
from gramfit.config.dataset import Read
from gramfit.data import tuning
from gramfit.data.missing_tokens import MissingTokens
from gramfit.data.partition import LineNumbers, Partition, get_default_source_type
from gramfit.data.store import StoreWriter
from gramfit.errors import DataError
from gramfit.parallel import map_ordered
from gramfit.reading.csv.aligned import is_aligned, replace_spaces_with_tabs
from gramfit.reading.csv.chunks import read_text_chunks
from gramfit.reading.csv.layout import detect_layout
from gramfit.reading.csv.non_data_lines import NonDataLines, select_lines
from gramfit.reading.csv.number_formats import NumberFormats
from gramfit.reading.csv.parser import CsvParser, ParsedChunk
from gramfit.reading.csv.records import LineError, count_lines
from gramfit.reading.csv.total_labels import find_statistic_labels, may_have_total_label

Result = TypeVar("Result")


@dataclass
class ColumnPlan:
    """How to read a file's columns, by index. It is updated as rows are parsed."""

    forced_text_indices: set[int]
    skipped_indices: set[int]  # columns that are skipped after the first chunk
    ambiguous_mark_indices: set[int] = field(default_factory=set)
    is_outdated: bool = False  # some rows were read before the plan changed
    configured_text_indices: frozenset[int] = field(
        init=False
    )  # text columns that the config names

    def __post_init__(self) -> None:
        self.configured_text_indices = frozenset(self.forced_text_indices)


class TextFile:
    """A delimited text file. The constructor detects its layout and sets `part.names`."""

    def __init__(self, stream: IO[bytes], read_options: Read, part: Partition) -> None:
        chunks = select_lines(read_text_chunks(stream, read_options.encoding), read_options)
        head = next(chunks, b"")
        while count_lines(head) < tuning.LAYOUT_MIN_LINES and (next_chunk := next(chunks, b"")):
            *lines, remainder = next_chunk.split(b"\n", tuning.LAYOUT_MIN_LINES)
            if b'"' in next_chunk:  # a line may then end inside a cell
                lines, remainder = [next_chunk[:-1]], b""
            head += b"\n".join([*lines, b""])
            chunks = itertools.chain(filter(None, [remainder]), chunks)
        if is_space_aligned := read_options.separator == "space" or (
            not read_options.separator and is_aligned(head)
        ):
            head, chunks = replace_spaces_with_tabs(head), map(replace_spaces_with_tabs, chunks)
        self._layout = layout = detect_layout(head.decode(), read_options, is_space_aligned)
        self._chunks = itertools.chain([head.split(b"\n", layout.header_line)[-1]], chunks)
        self._read_options, self._part, self._missing_words = (
            read_options,
            part,
            MissingTokens.from_file(read_options, layout.names),
        )
        self._parser, self._line_number = (
            CsvParser(layout, self._missing_words),
            layout.header_line + 1,
        )
        self._empty_line_count = 0
        part.names, part.decimal = layout.names, layout.decimal

    def write_rows(self, plan: ColumnPlan, writer: StoreWriter) -> None:
        """Add the rows to the part. If `plan.is_outdated` afterwards, they must be read again."""
        layout = self._layout
        numeric_indices = layout.numeric_columns - plan.forced_text_indices
        self._non_data_lines = NonDataLines(
            layout.separator, layout.names, numeric_indices, self._missing_words.list_file_tokens()
        )
        chunks = self._non_data_lines.strip_notes(self._chunks)
        try:
            if body := next(chunks, b""):
                self._non_data_lines.check_metadata_rows(
                    body, self._line_number, 0 in plan.configured_text_indices
                )
                self._store_rows(body, chunks, plan, writer)
        except LineError as error:
            raise error.to_file_error(self._line_number) from None

    def _store_rows(
        self, body: bytes, chunks: Iterator[bytes], plan: ColumnPlan, writer: StoreWriter
    ) -> None:
        parser, separator = self._parser, self._layout.separator
        known_formats = self._call_with_table_check(parser.scan_number_formats, body)
        self._update_text_columns(known_formats, plan)

        def parse_chunk(text: bytes, column_indices: IndexArray) -> tuple[ParsedChunk, bool, bytes]:
            chunk = self._call_with_table_check(
                lambda _: parser.parse(
                    text, column_indices, plan.forced_text_indices, known_formats
                ),
                text,
            )
            if chunk.line_offsets[-1] > chunk.cells.row_count:  # some lines may be empty
                self._non_data_lines.check_single_table(text)
            return chunk, bool(plan.skipped_indices) and may_have_total_label(text, separator), text

        # The first chunk is parsed alone, because it determines the columns to parse in the rest.
        first_result = parse_chunk(body, parser.all_indices)
        # Any numeric column may confirm a labeled total, and two rule out an unlabeled one.
        numeric_indices = first_result[0].cells.numeric_indices.tolist()
        evidence_indices = sorted(numeric_indices, key=plan.skipped_indices.__contains__)[:2]
        plan.skipped_indices = (
            set() if first_result[1] else plan.skipped_indices - set(evidence_indices)
        )
        column_indices = np.delete(parser.all_indices, list(plan.skipped_indices))
        remaining_results, last_text = (
            map_ordered(lambda text: parse_chunk(text, column_indices), chunks),
            b"",
        )
        for chunk, has_total_label, text in itertools.chain([first_result], remaining_results):
            if has_total_label and plan.skipped_indices:
                plan.skipped_indices, plan.is_outdated = set(), True
                return
            self._write_chunk(chunk, text, writer)
            if chunk.number_formats:
                known_formats = known_formats.merge(chunk.scanned_indices, chunk.number_formats)
            if chunk.cells.row_count:
                last_text = text
        label_indices = plan.skipped_indices and plan.skipped_indices & find_statistic_labels(
            last_text, separator
        )
        self._part.plain_integer_indices = _mask_to_indices(known_formats.has_only_plain_integers)
        plan.is_outdated = self._update_text_columns(known_formats, plan) or bool(label_indices)
        plan.skipped_indices = plan.skipped_indices - label_indices

    def _update_text_columns(self, known_formats: NumberFormats, plan: ColumnPlan) -> bool:
        """Mark in `plan` the columns whose format matters as text. Return whether it changed."""
        ambiguous_indices = (
            set()
            if self._read_options.decimal
            else _mask_to_indices(known_formats.may_have_thousands_separator)
        )
        text_indices = _mask_to_indices(known_formats.is_format_significant) | ambiguous_indices
        has_changed = not (
            text_indices <= plan.forced_text_indices
            and ambiguous_indices <= plan.ambiguous_mark_indices
        )
        plan.forced_text_indices |= text_indices
        plan.ambiguous_mark_indices |= ambiguous_indices
        self._part.types = dict.fromkeys(plan.ambiguous_mark_indices, get_default_source_type(None))
        return has_changed

    def _call_with_table_check(self, function: Callable[[bytes], Result], text: bytes) -> Result:
        """Return `function(text)`. After a ragged row, check first for a second table."""
        try:
            return function(text)
        except LineError as error:
            self._non_data_lines.check_single_table(text, error.line)
            raise

    def _write_chunk(self, chunk: ParsedChunk, text: bytes, writer: StoreWriter) -> None:
        part, lines = self._part, chunk.line_offsets
        if chunk.cells.row_count:
            offsets = None if lines[-1] == chunk.cells.row_count else writer.write_array(lines)
            part.lines.append(LineNumbers(self._line_number, offsets))
            part.add_chunk(chunk.encoded.write(writer))
        self._line_number += int(lines[-1])
        if b'"' not in text:  # otherwise the extra lines may belong to multiline cells
            self._empty_line_count += int(lines[-1]) - chunk.cells.row_count
        if self._empty_line_count > limits.MAX_EMPTY_LINES + 10 * part.row_count:
            raise DataError(
                f"its first {self._line_number:,} lines are nearly all empty: is it a table? "
                "If it is, set `read.last_row` or remove them."
            )


def _mask_to_indices(mask: BoolArray) -> set[int]:
    return set(np.flatnonzero(mask).tolist())
