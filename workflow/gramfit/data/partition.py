"""A partition of a table: the rows of one source file, and their line numbers."""

import functools
from dataclasses import dataclass, field, replace
from pathlib import Path

from gramfit.data.column import SourceType
from gramfit.data.store import StoredArray
from gramfit.data.stored_chunks import StoredChunk
from gramfit.parallel import report_progress


@dataclass(frozen=True, slots=True)
class LineNumbers:
    """The lines of a text file on which a chunk's rows start."""

    first_line: int  # counted from 1
    offsets: StoredArray | None  # each row's line offset from `first`; None if one row per line

    def get_line_number(self, row: int) -> int:
        return self.first_line + (int(self.offsets.read(row, row + 1)[0]) if self.offsets else row)


@dataclass
class Partition:
    """The column names, types and stored chunks of one source file."""

    source: str  # its name in messages
    path: Path = field(default_factory=Path)
    sha256: str = ""
    names: list[str] = field(default_factory=list)
    row_count: int = 0
    decimal: str | None = "."  # None if the file shows neither mark
    types: dict[int, SourceType] = field(default_factory=dict)  # by column index, if not default
    chunks: list[StoredChunk] = field(default_factory=list)
    lines: list[LineNumbers] = field(default_factory=list)  # of each chunk, if the file has lines
    unread_indices: set[int] = field(default_factory=set)  # columns parsed only in the first chunk
    plain_integer_indices: set[int] = field(
        default_factory=set
    )  # the columns seen to have no 07 or 7.5
    column_errors: dict[int, str] = field(default_factory=dict)  # errors, by column index

    def add_chunk(self, chunk: StoredChunk) -> None:
        self.chunks.append(chunk)
        self.row_count += chunk.row_count
        report_progress(f"{self.row_count:,} rows read")

    def sample_first_chunk(self) -> Partition:
        """Return a partition with only the first chunk, in which every column is parsed."""
        chunks = self.chunks[:1]
        return replace(
            self,
            chunks=chunks,
            row_count=sum(chunk.row_count for chunk in chunks),
            unread_indices=set(),
        )

    def get_source_type(self, column_index: int | None) -> SourceType:
        return (
            self.types[column_index]
            if column_index in self.types
            else get_default_source_type(self.decimal)
        )

    def get_line_number(self, row: int) -> int | None:
        """Return the line number of the file's zero-based `row`, or None if it has no lines."""
        for chunk, lines in zip(self.chunks, self.lines):
            if row < chunk.row_count:
                return lines.get_line_number(row)
            row -= chunk.row_count
        return None


@functools.cache
def get_default_source_type(decimal: str | None) -> SourceType:
    """Return the default type, cached because a table may have millions of column-file pairs."""
    return SourceType(decimal=decimal)
