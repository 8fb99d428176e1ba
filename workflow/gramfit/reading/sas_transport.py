"""The record layout of a SAS transport file.

ReadStat treats everything after the first table's header as its rows, ignores a partial last row,
and cannot seek to a row.
"""

import io
import re
from collections.abc import Iterator
from typing import IO

from gramfit.errors import DataError, format_names

_RECORD_BYTES = 80
_SCAN_BYTES = _RECORD_BYTES << 14
_HEADER = re.compile(rb"HEADER RECORD\*{7}(MEMB|OBS).{3,5}HEADER RECORD!{7}")


def split_into_blocks(file: IO[bytes], row_bytes: int, row_count: int) -> Iterator[IO[bytes]]:
    """Yield transport files that each start with the next `row_count` rows of `file`.

    `row_bytes` is the length of a row. A file with several tables, or cut short, is refused.
    """
    headers = list(_find_headers(file))
    member_offsets = [offset for offset, kind in headers if kind == b"MEMB"]
    if len(member_offsets) > 1:
        names = [_read_table_name(file, offset) for offset in member_offsets]
        raise DataError(
            f"the transport file holds {len(names)} tables ({format_names(names)}). "
            "Export the one you need to a file of its own."
        )
    data_offset = headers[-1][0] + _RECORD_BYTES
    file_size = file.seek(0, io.SEEK_END)
    file.seek(file_size - (file_size - data_offset) % row_bytes)
    if file_size % _RECORD_BYTES or file.read().strip(b" \0"):
        raise DataError("the transport file is cut short: it ends in mid-row or in mid-record")
    file.seek(0)
    header = file.read(data_offset)
    while rows := file.read(row_count * row_bytes):
        # ReadStat treats blank rows as padding, unless another row follows them.
        sentinel_row = bytes(row_bytes) if file.tell() < file_size else b""
        yield io.BytesIO(header + rows + sentinel_row)


def _find_headers(file: IO[bytes]) -> Iterator[tuple[int, bytes]]:
    """Yield the offset and kind of each record that starts a table (MEMB) or its rows (OBS)."""
    offset = file.seek(0)
    while records := file.read(_SCAN_BYTES):
        for match in _HEADER.finditer(records):
            if match.start() % _RECORD_BYTES == 0:
                yield offset + match.start(), match[1]
        offset += len(records)


def _read_table_name(file: IO[bytes], member_offset: int) -> str:
    file.seek(member_offset)
    records = file.read(3 * _RECORD_BYTES)
    name_bytes = 32 if b"MEMBV8" in records else 8
    return records[2 * _RECORD_BYTES + 8 :][:name_bytes].decode("latin-1").strip()
