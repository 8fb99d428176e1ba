"""Record boundaries and field counts in a chunk of CSV text.

Polars pads a short row silently and gives no line numbers, so both are handled here.
"""

import csv
import io
import itertools
import re

import numpy as np

from gramfit.arrays import BoolArray, IndexArray
from gramfit.errors import DataError
from gramfit.reading.csv.chunks import NEWLINE, QUOTE


class LineError(DataError):
    """An error at `line`, which is relative to the start of its chunk."""

    def __init__(self, line: int, message: str) -> None:
        super().__init__(message)
        self.line = line

    def to_file_error(self, first_line: int) -> LineError:
        """Return this error with a file line number, given the chunk's `first_line` in the file."""
        return LineError(first_line + self.line, str(self))


def normalize_quotes(chunk: bytes, separator: str) -> bytes:
    """Return `chunk` with stray quotes, and spaces around quoted fields, in standard form."""
    data = np.frombuffer(chunk, np.uint8)
    quote_offsets = np.flatnonzero(data == QUOTE)
    # Index -1 is the chunk's final line feed, which suits a quote at its very start.
    adjacent_bytes = np.concatenate([data[quote_offsets[::2] - 1], data[quote_offsets[1::2] + 1]])
    if (
        len(quote_offsets) % 2 == 0
        and np.isin(adjacent_bytes, [ord(separator), NEWLINE, QUOTE]).all()
    ):
        return chunk
    # The sentinel line detects an unclosed quote, which would consume the following rows.
    lines = io.StringIO(chunk.decode() + "end\n")
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=separator != " ")
    *rows, last_record = [(reader.line_num, row) for row in reader]
    if last_record[1] != ["end"]:
        raise LineError(rows[-1][0] if rows else 0, "a quote opens here and never closes")
    if rows and rows[-1][0] > len(rows):
        _check_line_breaks(lines.getvalue().split("\n"), [end for end, _ in rows], separator)
    rewritten = io.StringIO()
    csv.writer(rewritten, delimiter=separator, lineterminator="\n").writerows(
        row for _, row in rows
    )
    return rewritten.getvalue().encode()


def _check_line_breaks(lines: list[str], end_lines: list[int], separator: str) -> None:
    """Raise `LineError` for two stray quotes that would merge the rows between into one cell."""
    for start, end in itertools.pairwise([0, *end_lines]):
        if end - start > 1:
            record = re.sub(r'" +', '"', "\n".join(lines[start:end]))
            try:
                next(csv.reader([record], delimiter=separator, skipinitialspace=True, strict=True))
            except csv.Error:
                message = f"a quote opens here and closes {end - start - 1} line(s) on, in mid-cell"
                raise LineError(start, f"{message}. Remove it, or double it.") from None


def count_lines(chunk: bytes) -> int:
    return count_bytes(chunk, NEWLINE)


def count_bytes(chunk: bytes, byte: int) -> int:
    """Count `byte` in `chunk`, several times faster than `bytes.count` and without the GIL."""
    return int(np.count_nonzero(np.frombuffer(chunk, np.uint8) == byte))


def mask_unquoted(chunk: bytes, character: str) -> BoolArray:
    """Return a mask of the bytes of `chunk` that equal `character` outside quoted cells."""
    data = np.frombuffer(chunk, np.uint8)
    is_match: BoolArray = data == ord(character)
    return is_match & ~np.logical_xor.accumulate(data == QUOTE) if b'"' in chunk else is_match


def normalize_records(chunk: bytes, separator: str, column_count: int) -> tuple[bytes, IndexArray]:
    """Return `chunk` without empty records and surplus empty fields, and its line numbers.

    These are the 0-based first line of each remaining record, followed by the line count.
    Raises `LineError` for any other record that does not have `column_count` fields.
    """
    data, is_separator = np.frombuffer(chunk, np.uint8), mask_unquoted(chunk, separator)
    newline_offsets = np.flatnonzero(data == NEWLINE)
    last_lines = np.arange(len(newline_offsets))
    if b'"' in chunk:
        last_lines = last_lines[
            np.flatnonzero(data == QUOTE).searchsorted(newline_offsets) % 2 == 0
        ]
    ends, lines = newline_offsets[last_lines], np.concatenate([[0], last_lines + 1])
    starts = np.concatenate([[0], ends[:-1] + 1])
    separators_before = _count_true_before(is_separator, np.append(starts, len(chunk)))
    field_counts = np.diff(separators_before) + 1
    is_content = np.ones(256, bool)
    is_content[list(f'{separator} \t"\n'.encode())] = False
    irregular_indices = np.flatnonzero(
        (field_counts != column_count) | ~(is_content[data[starts]] | is_content[data[ends - 1]])
    )
    if not len(irregular_indices):
        return chunk, lines

    content_mask, is_long, stops = (
        is_content[data],
        field_counts[irregular_indices] > column_count,
        ends[irregular_indices],
    )
    is_empty, cut_offsets = (
        ~_has_content_between(content_mask, starts[irregular_indices], stops),
        stops.copy(),
    )
    if is_long.any():
        cut_offsets[is_long] = np.flatnonzero(is_separator)[
            separators_before[irregular_indices[is_long]] + column_count - 1
        ]
    is_ragged = (
        ~is_empty & (field_counts[irregular_indices] < column_count)
    ) | _has_content_between(content_mask, cut_offsets, stops)
    if is_ragged.any():
        row_index = irregular_indices[is_ragged.argmax()]
        raise LineError(  # The report shows this message, so it must not quote the record.
            int(lines[row_index]),
            f"the header has {column_count} fields but this row has {field_counts[row_index]}. "
            "Fix the row, or exclude it with "
            "`read.skip_rows` or `read.last_row`; if the header is misread, set "
            "`read.separator`, `read.header_row`, `read.names` or `read.row_names`.",
        )
    if not (is_empty | is_long).any():
        return chunk, lines
    toggles = np.zeros(len(data) + 1, bool)  # the start and end of each range to delete
    toggles[np.where(is_empty, starts[irregular_indices], cut_offsets)] ^= True
    toggles[stops + is_empty] ^= True
    kept_bytes = data[~np.logical_xor.accumulate(toggles[:-1])]
    return kept_bytes.tobytes(), np.delete(lines, irregular_indices[is_empty])


def _count_true_before(mask: BoolArray, offsets: IndexArray) -> IndexArray:
    """Return the number of true values in `mask` before each of `offsets`, by 64-bit popcount."""
    packed = np.packbits(mask, bitorder="little")
    words = np.pad(packed, (0, 8 - len(packed) % 8)).view("<u8")
    cumulative_counts = np.bitwise_count(words).cumsum(dtype=np.int64)
    remaining_bits = words[offsets >> 6] >> (offsets & 63).astype(np.uint64)
    return np.asarray(cumulative_counts[offsets >> 6] - np.bitwise_count(remaining_bits))


def _has_content_between(
    content_mask: BoolArray, starts: IndexArray, newline_offsets: IndexArray
) -> BoolArray:
    """Return whether each range from `starts` to `newline_offsets` has a content byte."""
    return np.asarray(
        np.logical_or.reduceat(content_mask, np.c_[starts, newline_offsets].ravel())[::2]
    )
