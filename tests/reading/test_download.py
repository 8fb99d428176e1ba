"""Downloads from a local HTTP server: retries, content encodings and invalid responses."""

import gzip
import hashlib
import time
import zlib
from email.utils import formatdate
from pathlib import Path

import pytest

from gramfit.errors import TransientError
from gramfit.reading import download as download_module
from gramfit.reading.download import download_file, is_valid_download
from server import CSV_BODY, serve_http

CHECKSUM = hashlib.sha256(CSV_BODY).hexdigest()
COMPRESSED, GZIP = gzip.compress(CSV_BODY), {"Content-Encoding": "gzip"}


@pytest.fixture(autouse=True)
def short_timeouts(monkeypatch):
    monkeypatch.setattr(download_module, "_BACKOFF", lambda _: 0)
    monkeypatch.setattr(download_module, "TIMEOUT_SECONDS", 0.5)


@pytest.mark.parametrize("faults", [(), (302,), (500, 429, 503), ("cut", "silent")], ids=str)
def test_transient_failures_are_retried(faults):
    with serve_http(*faults) as server:
        download_file(f"{server.url}/data", Path("file"), CHECKSUM.upper())
    assert Path("file").read_bytes() == CSV_BODY and len(server.requests) == len(faults) + 1


@pytest.mark.parametrize(
    ("faults", "checksum", "message"),
    [
        ([404], None, "404"),
        ([500] * 4, None, "500"),
        (["cut"] * 4, None, "cut"),
        ([200], "0" * 64, CHECKSUM),
    ],
)
def test_failure_leaves_no_file_and_hides_credentials(faults, checksum, message):
    with serve_http(*faults) as server, pytest.raises(TransientError, match=message) as error_info:
        download_file(
            server.url.replace("//", "//ann:secret@") + "/data?key=secret", Path("file"), checksum
        )
    assert len(server.requests) == len(faults) and server.requests[0][1].startswith("Basic")
    assert "secret" not in str(error_info.value) and not list(Path().iterdir())


def test_html_error_page_is_not_saved():
    page = {"/data": b"<!DOCTYPE html><html>Back soon</html>"}
    with serve_http(bodies=page) as server, pytest.raises(TransientError, match="HTML"):
        download_file(f"{server.url}/data", Path("file"), None)
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (b"", "empty"),
        (b" \r\n", "empty"),
        (gzip.compress(b"", mtime=0), "empty"),
        (b'{"error": "quota"}', "JSON"),
        (b"[]", "JSON"),
        pytest.param(b"[" + b'{"a": 1},' * 999 + b"{}]", "JSON", id="long"),
    ],
)
def test_non_table_response_does_not_replace_valid_file(body, message):
    Path("file").write_bytes(CSV_BODY)
    with serve_http(bodies={"/data": body}) as server, pytest.raises(TransientError, match=message):
        download_file(f"{server.url}/data", Path("file"), None)
    assert [path.read_bytes() for path in Path().iterdir()] == [CSV_BODY]
    assert is_valid_download(Path("file"), CHECKSUM)
    Path("file").write_bytes(body)
    assert not is_valid_download(Path("file"), None)


@pytest.mark.parametrize(
    ("body", "headers"),
    [
        (COMPRESSED, GZIP),
        (COMPRESSED, {}),
        (zlib.compress(CSV_BODY), {"Content-Encoding": "deflate"}),
    ],
    ids=["gzip in transit", "stored gzip", "deflate"],
)
def test_truncated_compressed_response_is_retried(body, headers):
    with serve_http("ended early", bodies={"/data": body}, headers=headers) as server:
        download_file(f"{server.url}/data", Path("file"), None)
    assert len(server.requests) == 2
    assert Path("file").read_bytes() == (CSV_BODY if headers else COMPRESSED)


@pytest.mark.parametrize("has_checksum", [True, False])
@pytest.mark.parametrize(
    ("path", "sent", "published"),
    [
        ("/a.csv", COMPRESSED, CSV_BODY),
        ("/a.csv.gz", COMPRESSED, COMPRESSED),
        ("/a.csv.gz", gzip.compress(COMPRESSED), COMPRESSED),
    ],
    ids=["packed in transit", "stored packed", "both"],
)
def test_gzip_encoded_response_is_saved_as_published(path, sent, published, has_checksum):
    checksum = hashlib.sha256(published).hexdigest() if has_checksum else None
    with serve_http(bodies={path: sent}, headers=GZIP) as server:
        download_file(server.url + path, Path("file"), checksum)
    assert [file.read_bytes() for file in Path().iterdir()] == [published]


def test_retry_after_accepts_seconds_or_date(monkeypatch):
    delays = []
    monkeypatch.setattr(time, "sleep", delays.append)
    dates = [
        formatdate(time.time() + offset_seconds, usegmt=True) for offset_seconds in (30, -30, 9999)
    ]
    for header in ("7", *dates, "soon"):
        with serve_http(503, headers={"Retry-After": header}) as server:
            download_file(f"{server.url}/data", Path("file"), None)
    assert delays == pytest.approx([7, 30, 0, 60, 0], abs=3)
