"""The container of a saved model: a zip of JSON, raw numbers and Parquet tables."""

import io
import json
import math
import uuid
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from gramfit import __version__
from gramfit.arrays import Array
from gramfit.errors import ModelFileError

FORMAT_VERSION = 2
_FORMAT = "gramfit model"
_HEADER_MEMBER, _CONTENTS_MEMBER, _NUMBERS_MEMBER = "format.json", "model.json", "numbers.bin"
_CORRUPTION_ERRORS = (
    zipfile.BadZipFile, zlib.error, EOFError, LookupError, TypeError, ValueError, AttributeError,
    RuntimeError, OverflowError, pl.exceptions.PolarsError,
)  # fmt: skip


def write_archive(path: Path, contents: dict[str, Any], tables: Mapping[str, pl.DataFrame]) -> None:
    """Write `contents` (JSON values and arrays) and `tables`, replacing `path` atomically."""
    array_buffer = io.BytesIO()

    def write_array(array: Array) -> dict[str, Any]:
        offset = array_buffer.tell()
        array_buffer.write(np.ascontiguousarray(array, "<f8").data if array.size else b"")
        return {"offset": offset, "shape": np.shape(array)}

    header = {"format": _FORMAT, "version": FORMAT_VERSION, "written_by": __version__}
    members = {_HEADER_MEMBER: json.dumps(header).encode()}
    members[_CONTENTS_MEMBER] = json.dumps(contents, default=write_array).encode()
    members[_NUMBERS_MEMBER] = array_buffer.getvalue()
    for name, table in tables.items():
        table.write_parquet(parquet := io.BytesIO())
        members[f"{name}.parquet"] = parquet.getvalue()
    temporary_path = path.parent / f".{uuid.uuid4().hex}.partial"
    try:
        _check_replaceable(path)
        with zipfile.ZipFile(temporary_path, "x") as archive:
            for name, data in members.items():
                # Without a date, the same model always has the same bytes.
                compression = (
                    zipfile.ZIP_DEFLATED if name == _CONTENTS_MEMBER else zipfile.ZIP_STORED
                )
                archive.writestr(zipfile.ZipInfo(name), data, compression)
        temporary_path.replace(path)
    except OSError as error:
        if path.parent.is_dir():
            temporary_path.unlink(missing_ok=True)
        raise ModelFileError(f"could not write {path}: {error.strerror}") from None


def _check_replaceable(path: Path) -> None:
    if path.is_file() and path.stat().st_size and not _is_model(path):
        raise ModelFileError(f"{path} is not a gramfit model, so it was not written over")


def _is_model(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return bool(json.loads(archive.read(_HEADER_MEMBER))["format"] == _FORMAT)
    except _CORRUPTION_ERRORS:
        return False


@contextmanager
def read_archive(path: Path) -> Iterator[tuple[dict[str, Any], dict[str, pl.DataFrame]]]:
    """Yield the contents and tables at `path`. The caller's decoding errors count as corruption."""
    try:
        if not _is_model(path):
            raise ModelFileError(f"{path} is not a gramfit model, or is damaged")
        with zipfile.ZipFile(path) as archive:
            _check_version(path, json.loads(archive.read(_HEADER_MEMBER)))
            array_bytes = archive.read(_NUMBERS_MEMBER)

            def resolve_array(entry: dict[str, Any]) -> Any:
                if entry.keys() != {"offset", "shape"} or not isinstance(entry["offset"], int):
                    return entry
                values = np.frombuffer(
                    array_bytes, "<f8", math.prod(entry["shape"]), entry["offset"]
                )
                return values.reshape(entry["shape"])

            contents = json.loads(archive.read(_CONTENTS_MEMBER), object_hook=resolve_array)
            tables = {
                name: pl.read_parquet(archive.read(f"{name}.parquet"))
                for name in contents["tables"]
            }
        yield contents, tables
    except OSError as error:
        raise ModelFileError(f"could not read {path}: {error.strerror or error}") from None
    except _CORRUPTION_ERRORS:
        raise ModelFileError(
            f"{path} is damaged. Copy it again, or save the model again."
        ) from None


def _check_version(path: Path, header: dict[str, Any]) -> None:
    if header["version"] > FORMAT_VERSION:
        raise ModelFileError(
            f"{path} has format version {header['version']}, but gramfit {__version__} reads only "
            f"up to {FORMAT_VERSION}. Upgrade gramfit."
        )
