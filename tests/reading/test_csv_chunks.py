"""Text is converted to UTF-8 with line feeds, regardless of the chunk boundaries."""

import io

import pytest

from gramfit.data import tuning
from gramfit.reading.csv.chunks import read_text_chunks

TEXT = "town,n\n" + "Bern,1\n" * 9 + "Köln und Zürich,2\n\nGraz,3\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_text_is_independent_of_chunk_size(encoding, line_end, monkeypatch):
    content = TEXT.replace("\n", line_end).encode(encoding)
    for size in range(20, 50):
        monkeypatch.setattr(tuning, "FIRST_CHUNK_BYTES", size)
        monkeypatch.setattr(tuning, "CHUNK_BYTES", size)
        for configured_encoding in (encoding, None):
            chunks = list(read_text_chunks(io.BytesIO(content), configured_encoding))
            assert b"".join(chunks).decode() == TEXT, (size, configured_encoding)
            assert all(chunk.endswith(b"\n") for chunk in chunks)


def test_truncated_final_character_is_replaced():
    assert b"".join(read_text_chunks(io.BytesIO(b"a\nK\xc3"), "utf-8")).decode() == "a\nK\ufffd\n"


def test_unpaired_quote_does_not_split_cells(monkeypatch):
    rows = ['1,"one\n""two""\nthree","a\nb"\n'] * 9
    content = "".join(["n,note,more\n", *rows, "2,5'11\",x\n", *rows]).encode()
    for size in range(40, 120):
        monkeypatch.setattr(tuning, "FIRST_CHUNK_BYTES", size)
        monkeypatch.setattr(tuning, "CHUNK_BYTES", size)
        chunks = list(read_text_chunks(io.BytesIO(content), None))
        assert b"".join(chunks) == content
        assert all(chunk.startswith((b"n,", b"1,", b"2,")) for chunk in chunks), size
