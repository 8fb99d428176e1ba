"""Splitting of a text stream into UTF-8 chunks of complete records."""

import codecs
import io
import itertools
import re
from collections.abc import Iterator
from typing import IO

import numpy as np

from gramfit import limits
from gramfit.data import tuning
from gramfit.errors import DataError
from gramfit.text import detect_encoding

NEWLINE, QUOTE = ord("\n"), ord('"')
_CELL_BOUNDARIES = b",;|\t\n"  # bytes that can precede or follow a cell
_CELL_BOUNDARIES_OR_SPACE = _CELL_BOUNDARIES + b" "
_NOT_ASCII = bytes(range(128, 256))


def read_text_chunks(stream: IO[bytes], encoding: str | None) -> Iterator[bytes]:
    """Yield `stream` as UTF-8 chunks that each end at a record boundary, with a line feed."""
    remainder = b""
    for decoded in itertools.chain.from_iterable(
        map(_split_by_line_count, _transcode_to_utf8(stream, encoding))
    ):
        text = remainder + decoded
        end = _find_last_record_end(text)
        remainder = text[end:]
        if end:
            yield text[:end]
        elif len(remainder) > limits.MAX_RECORD_BYTES:
            raise DataError(
                f"a row is longer than {limits.MAX_RECORD_BYTES >> 20} MB, "
                "so the file is not a table"
            )
    if remainder:
        yield remainder if remainder.endswith(b"\n") else remainder + b"\n"


def estimate_line_count(text: bytes) -> int:
    """Return an estimate of the number of lines in `text`, from a sample of its bytes."""
    step = 1009  # a prime, so that lines of one length are sampled evenly
    return step * int(np.count_nonzero(np.frombuffer(text, np.uint8)[::step] == NEWLINE))


def _split_by_line_count(text: bytes) -> Iterator[bytes]:
    """Split `text` further if its lines are very short, since memory use grows with line count."""
    size = len(text) // (estimate_line_count(text) // tuning.CHUNK_LINES + 1) + 1
    return (text[start : start + size] for start in range(0, len(text), size))


def _transcode_to_utf8(stream: IO[bytes], encoding: str | None) -> Iterator[bytes]:
    """Yield `stream` as UTF-8 with line feeds, and U+FFFD for bytes invalid in `encoding`.

    Uses `io.TextIOWrapper`'s decoders directly, because the encoding may be detectable only far
    into the file: ASCII is the same in all candidates, so the first non-ASCII text decides.
    """
    decoder = codecs.getincrementaldecoder(encoding or "ascii")("replace")
    newline_decoder = io.IncrementalNewlineDecoder(None, translate=True)
    size, byte_order_mark = tuning.FIRST_CHUNK_BYTES, "\ufeff"
    is_passthrough = True  # decoding ASCII with line feeds would only copy it twice
    while raw := _read_lines(stream, size):
        if not encoding and not raw.isascii():
            # Lines that end in a carriage return let a read stop inside a character.
            next_bytes = b"" if raw.endswith(b"\n") else stream.read(size)
            raw += next_bytes
            encoding = _detect_encoding(raw.rstrip(_NOT_ASCII) if len(next_bytes) == size else raw)
            decoder = codecs.getincrementaldecoder(encoding)("replace")
        if is_passthrough := is_passthrough and not encoding and b"\r" not in raw:
            yield raw
        else:
            yield newline_decoder.decode(decoder.decode(raw)).removeprefix(byte_order_mark).encode()
        size, byte_order_mark = tuning.CHUNK_BYTES, ""
    yield newline_decoder.decode(decoder.decode(b"", final=True), final=True).encode()


def _read_lines(stream: IO[bytes], size: int) -> bytes:
    """Read `size` bytes and the rest of the line, which avoids a copy to complete it later."""
    if type(stream) is not io.BufferedReader:
        return stream.read(size) + stream.readline(size)
    start = stream.seek(size, io.SEEK_CUR) - size  # a seekable file needs no concatenation
    size += len(stream.readline(size))
    stream.seek(start)
    return stream.read(size)


def _detect_encoding(raw: bytes) -> str:
    if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return detect_encoding(raw[:2])
    sample = b"".join(line for line in raw.splitlines(True) if not line.isascii())
    encoding = detect_encoding(sample)
    # Read as UTF-8, such text gets U+FFFD, which is refused wherever it is used.
    return "utf_8" if encoding == "cp1252" and _is_non_latin(sample) else encoding


def _is_non_latin(sample: bytes) -> bool:
    """Return whether `sample` has whole words of non-ASCII bytes, as Cyrillic or Chinese has.

    Windows-1252 decodes nearly any bytes, but its languages put accents among ASCII letters.
    """
    runs = re.findall(rb"[\x80-\xff]+", sample[: tuning.FIRST_CHUNK_BYTES])
    word_bytes = sum(len(run) for run in runs if len(run) > 3 and len(set(run)) > 2)
    return 3 * word_bytes > sum(map(len, runs))


def _find_last_record_end(text: bytes) -> int:
    """Return the offset after the last line feed outside quotes, or 0 if there is no line feed."""
    end = text.rfind(b"\n") + 1
    if b'"' not in text:
        return end
    return _find_end_from_last_quotes(text, end) or _find_end_from_quote_parity(text, end)


def _find_end_from_last_quotes(text: bytes, end: int) -> int | None:
    """Return the last record end up to `end` from the context of the last quotes, or else None.

    Unlike quote parity, this is not affected by an unpaired quote earlier in `text`.
    """
    stop = end
    for _ in range(tuning.TRAILING_QUOTE_COUNT):
        if (quote_offset := text.rfind(b'"', 0, stop)) < 0:
            return end
        before, after = (
            text[quote_offset - 1 : quote_offset] or b"\n",
            text[quote_offset + 1 : quote_offset + 2],
        )
        if before == b'"':  # an escaped quote, or an empty cell
            stop = quote_offset - 1
        elif before.isalnum() or (
            before not in _CELL_BOUNDARIES_OR_SPACE and after in _CELL_BOUNDARIES
        ):
            return end
        elif before in _CELL_BOUNDARIES and after not in _CELL_BOUNDARIES_OR_SPACE:
            stop = end = text.rfind(b"\n", 0, quote_offset) + 1
        else:
            break
    return None


def _find_end_from_quote_parity(text: bytes, end: int) -> int:
    data = np.frombuffer(text, np.uint8, end)
    if np.count_nonzero(data == QUOTE) % 2 == 0:
        return end
    newline_offsets = np.flatnonzero(data == NEWLINE)
    unquoted_offsets = newline_offsets[
        np.searchsorted(np.flatnonzero(data == QUOTE), newline_offsets) % 2 == 0
    ]
    # A stray quote, as in 5'11", is never closed: then any line feed ends a record.
    return int(unquoted_offsets[-1]) + 1 if len(unquoted_offsets) else end
