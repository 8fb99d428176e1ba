"""Atomic download of a URL, with retries."""

import contextlib
import gzip
import json
import re
import time
import zlib
from email.utils import mktime_tz, parsedate_tz
from pathlib import Path
from urllib.parse import urlsplit

import requests
import tenacity
import urllib3

from gramfit.data import tuning
from gramfit.errors import DataError, TransientError
from gramfit.parallel import report_progress
from gramfit.reading.checksums import compute_checksum, verify_checksum
from gramfit.reading.csv.layout import reject_html
from gramfit.text import hide_credentials

MAX_ATTEMPTS = 4
TIMEOUT_SECONDS = (15, 60)  # connect timeout and read timeout
_BACKOFF = tenacity.wait_exponential(multiplier=0.5)
_MAX_RETRY_DELAY_SECONDS = 60
_TRUNCATED_MESSAGE = "the connection was cut before the end of the file"
_SAMPLE_BYTES = 4000


class _RetryableError(TransientError):
    """A download failure that is retried within the same job."""

    def __init__(self, cause: str, retry_after: str = "") -> None:
        super().__init__(cause)
        self.retry_delay = min(_parse_retry_after(retry_after.strip()), _MAX_RETRY_DELAY_SECONDS)


def _parse_retry_after(retry_after: str) -> float:
    """Return the delay in seconds from a Retry-After header, which holds seconds or a date."""
    if retry_after.isdecimal():
        return float(retry_after)
    with contextlib.suppress(ValueError, OverflowError):
        if date := parsedate_tz(retry_after):
            return mktime_tz(date) - time.time()
    return 0


def download_file(url: str, output_path: Path, sha256: str | None) -> None:
    """Save `url` to `output_path`, retrying after a timeout, a lost connection, 5xx or 429."""
    raw_path, decoded_path = (
        output_path.with_name(output_path.name + suffix) for suffix in (".partial", ".decoded")
    )
    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(_RetryableError),
        stop=tenacity.stop_after_attempt(MAX_ATTEMPTS),
        wait=_compute_retry_delay,
        reraise=True,
    )
    try:
        data_path = retrying(_fetch_and_decode, url, raw_path, decoded_path, sha256)
        _check_is_data(data_path, sha256)
        data_path.replace(output_path)
    except (TransientError, DataError) as error:
        raise TransientError(f"could not download {hide_credentials(url)}: {error}") from None
    finally:
        raw_path.unlink(missing_ok=True)
        decoded_path.unlink(missing_ok=True)


def is_valid_download(path: Path, sha256: str | None) -> bool:
    """Return whether `path` matches `sha256`, if given, and is not empty, HTML or JSON."""
    try:
        _check_is_data(path, sha256)
    except DataError, OSError, EOFError, zlib.error:
        return False
    return True


def _check_is_data(path: Path, sha256: str | None) -> None:
    """Raise `DataError` for a wrong checksum, or for empty, HTML or JSON content.

    Such a response is often a transient error, so it must not be cached.
    """
    if sha256:
        verify_checksum("the file", compute_checksum(path), sha256)
    with gzip.open(path) if _is_gzip(path) else path.open("rb") as content:
        prefix = content.read(_SAMPLE_BYTES).decode("utf-8-sig", errors="replace").strip()
    if not prefix:
        raise DataError("the response is empty")
    reject_html(prefix)
    if _is_json(prefix):
        raise DataError("the response is JSON, not a table. Use the link to the raw file.")


def _is_json(prefix: str) -> bool:
    try:
        json.loads(prefix)
    except ValueError, RecursionError:  # it may only be longer than the sample
        return bool(re.match(r'\[\s*[{\["]|\{\s*"', prefix))
    return True


def _is_gzip(path: Path) -> bool:
    with path.open("rb") as content:
        return content.read(2) == b"\x1f\x8b"


def _compute_retry_delay(state: tenacity.RetryCallState) -> float:
    error = state.outcome.exception() if state.outcome else None
    return max(_BACKOFF(state), error.retry_delay if isinstance(error, _RetryableError) else 0)


def _fetch_and_decode(url: str, raw_path: Path, decoded_path: Path, sha256: str | None) -> Path:
    """Download `url`. Return `raw_path` or `decoded_path`, whichever holds the published file."""
    encoding = _save_response(url, raw_path)
    try:
        if encoding == "deflate":
            decoded_path.write_bytes(zlib.decompress(raw_path.read_bytes()))
            return decoded_path
        if not _is_gzip(raw_path):
            return raw_path
        # Only gzip's trailer shows that a response without Content-Length is complete.
        with gzip.open(raw_path) as compressed, decoded_path.open("wb") as file:
            while buffer := compressed.read(tuning.DOWNLOAD_BYTES):
                file.write(buffer if "gzip" in encoding else b"")
    except EOFError, gzip.BadGzipFile, zlib.error:
        raise _RetryableError(_TRUNCATED_MESSAGE) from None
    if "gzip" not in encoding:
        return raw_path
    # Servers give the same header to a stored .gz file as to one compressed for transfer.
    if sha256:
        return raw_path if compute_checksum(raw_path) == sha256.lower() else decoded_path
    return (
        raw_path
        if urlsplit(url).path.endswith(".gz") and not _is_gzip(decoded_path)
        else decoded_path
    )


def _save_response(url: str, raw_path: Path) -> str:
    """Save the undecoded response body to `raw_path`, and return its Content-Encoding."""
    headers = {"Accept-Encoding": "gzip"}
    # The libraries' messages quote the URL, secrets included, so none of them is passed on.
    try:
        with requests.get(url, headers=headers, stream=True, timeout=TIMEOUT_SECONDS) as response:
            _check_status(response)
            with raw_path.open("wb") as file:
                for buffer in response.raw.stream(tuning.DOWNLOAD_BYTES, decode_content=False):
                    file.write(buffer)
                    report_progress(f"{file.tell() / 1e6:,.0f} MB downloaded")
            return response.headers.get("Content-Encoding", "").lower()
    except requests.exceptions.SSLError:
        raise TransientError("the secure connection failed: check the certificate") from None
    except requests.Timeout, urllib3.exceptions.TimeoutError:
        raise _RetryableError("the request timed out") from None
    except urllib3.exceptions.ProtocolError, urllib3.exceptions.SSLError:
        raise _RetryableError(_TRUNCATED_MESSAGE) from None
    except requests.ConnectionError:
        raise _RetryableError("the connection failed: check the address and network") from None
    except (requests.RequestException, ValueError) as error:
        raise TransientError(type(error).__name__) from None


def _check_status(response: requests.Response) -> None:
    message = f"the server returned HTTP {response.status_code} {response.reason}"
    if response.status_code >= 500 or response.status_code == 429:
        raise _RetryableError(message, response.headers.get("Retry-After", ""))
    if response.status_code != 200:
        raise TransientError(message)
