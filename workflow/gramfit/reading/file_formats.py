"""Detection of a source's format from its magic bytes, since a URL may have no extension."""

import bz2
import gzip
import lzma
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from compression import zstd
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any
from xml.etree import ElementTree

from gramfit.errors import DataError, format_names

CORRUPT_FILE_ERRORS = (
    EOFError, zlib.error, gzip.BadGzipFile, zipfile.BadZipFile, lzma.LZMAError, tarfile.TarError,
    zstd.ZstdError, ElementTree.ParseError,
)  # fmt: skip
_ZSAV = b"$FL3"  # SPSS with zlib compression
_PARQUET = b"PAR1\x15"
_ZIP = b"PK\x03\x04"
_COMPOUND_FILE = b"\xd0\xcf\x11\xe0"  # an xls file, or an encrypted xlsx file
_TABLE_NAME = re.compile(
    r"(?i)\.(csv|tsv|tab|dta|z?sav|sas7bdat|xpt|xls[xmb]?|ods|parquet|parq|pq)(\.(gz|bz2|xz|zst))?$"
)
_TEXT_NAME = re.compile(r"(?i)\.(txt|dat|data)$")
_DOCUMENTATION_NAME = re.compile(r"(?i)(read_?me|licen[cs]e|citation|code_?book)[^/]*$")
_STAT_FORMATS = {
    "dta": rb"<stata_dta>|[\x66-\x73][\x00-\x02]\x01",  # before Stata 13: version, byte order, 1
    "sav": rb"\$FL[23]",
    "sas7bdat": rb"\x00{12}\xc2\xea\x81\x60",
    "xport": rb"HEADER RECORD\*{7}LIB",
}
_DECOMPRESSORS: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b": gzip.open,
    **{b"BZh%d1AY" % level: bz2.open for level in range(1, 10)},
    b"\xfd7zXZ": lzma.open,
    b"\x28\xb5\x2f\xfd": zstd.open,
    b"\x50\x2a\x4d\x18": zstd.open,  # as pzstd writes it
}
_UNSUPPORTED = {
    b"%PDF": "a PDF document",
    b"version https://git-lfs": "a Git LFS pointer",
}


def _read_prefix(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(32)


def is_compressed(path: Path) -> bool:
    """Return whether the file's format compresses its data, or False if it cannot be read."""
    try:
        signatures = (*_DECOMPRESSORS, _PARQUET, _ZIP, _ZSAV)
        return path.is_file() and _read_prefix(path).startswith(signatures)
    except OSError:
        return False


def is_parquet(path: Path) -> bool:
    return _read_prefix(path).startswith(_PARQUET)


def is_workbook(path: Path) -> bool:
    prefix = _read_prefix(path)
    if not prefix.startswith(_ZIP):
        return prefix.startswith(_COMPOUND_FILE)
    with _open_zip(path) as archive:
        names = set(archive.namelist())
    return bool(names & {"xl/workbook.xml", "xl/workbook.bin"}) or (
        names >= {"content.xml", "META-INF/manifest.xml"}
    )


def is_table_name(name: str) -> bool:
    """Return whether the file `name` has a table's extension, and is not documentation."""
    return bool(_TABLE_NAME.search(name)) and not _DOCUMENTATION_NAME.search(name)


def detect_stat_format(prefix: bytes) -> str | None:
    """Return ReadStat's format name if `prefix` starts a Stata, SPSS or SAS file, or else None."""
    return next((name for name, magic in _STAT_FORMATS.items() if re.match(magic, prefix)), None)


def peek_header(stream: IO[bytes]) -> bytes:
    """Return the first 512 bytes of `stream`, and rewind it."""
    prefix = stream.read(tarfile.BLOCKSIZE)
    stream.seek(0)
    return prefix


@contextmanager
def open_decompressed(path: Path) -> Iterator[IO[bytes]]:
    """Open `path` as a byte stream, decompressed and extracted from its archive if necessary."""
    prefix = _read_prefix(path)
    with ExitStack() as stack:
        if prefix.startswith(_ZIP):
            stream = stack.enter_context(_open_zip_member(stack.enter_context(_open_zip(path))))
        else:
            opener = next(
                (
                    decompressor
                    for magic, decompressor in _DECOMPRESSORS.items()
                    if prefix.startswith(magic)
                ),
                open,
            )
            stream = stack.enter_context(opener(path, "rb"))
        if peek_header(stream)[257:263] in (b"ustar\0", b"ustar "):
            archive = stack.enter_context(tarfile.open(fileobj=stream, mode="r:"))
            stream = _open_tar_member(archive, stream)
        prefix = peek_header(stream)
        for magic, kind in _UNSUPPORTED.items():
            if prefix.startswith(magic):
                raise DataError(f"it is {kind}. Save the data as CSV, xlsx or Parquet.")
        if prefix.startswith((_PARQUET, _ZIP, _COMPOUND_FILE, *_DECOMPRESSORS)):
            raise DataError("it holds Parquet, a workbook or another archive. Unpack it first.")
        yield stream


def _open_zip(path: Path) -> zipfile.ZipFile:
    if not zipfile.is_zipfile(path):
        raise zipfile.BadZipFile("it is cut short, before the zip archive's list of files")
    return zipfile.ZipFile(path)


def _open_zip_member(archive: zipfile.ZipFile) -> IO[bytes]:
    members = (member for member in archive.infolist() if not member.is_dir())
    member = archive.getinfo(
        _find_only_table({member.filename: member.file_size for member in members})
    )
    if member.flag_bits & 1:
        raise DataError("the archive is encrypted. Unpack it first.")
    try:
        return archive.open(member)
    except NotImplementedError:
        method = "Deflate64" if member.compress_type == 9 else f"method {member.compress_type}"
        raise DataError(
            f"{member.filename} is compressed with {method}, which is not supported. "
            "Unpack it first."
        ) from None


def _open_tar_member(archive: tarfile.TarFile, stream: IO[bytes]) -> IO[bytes]:
    sizes = {member.name: member.size for member in archive if member.isfile()}
    # tarfile accepts an archive that lacks its end marker, and so perhaps some of its files.
    stream.seek(archive.offset)
    if not stream.read(tarfile.RECORDSIZE * 2).startswith(bytes(tarfile.BLOCKSIZE)):
        raise tarfile.ReadError(f"the archive is cut short after {format_names(sizes)}")
    member_stream = archive.extractfile(_find_only_table(sizes))
    assert member_stream
    return member_stream


def _find_only_table(sizes: dict[str, int]) -> str:
    """Return the name of an archive's one table, given the `sizes` of its files by name."""
    names = [name for name in sizes if not re.search(r"__MACOSX|(^|/)\.(_|DS_Store)", name)]
    tables = list(filter(is_table_name, names))
    # A text file may be notes, unless it is larger than the other tables.
    largest_size = max(map(sizes.__getitem__, tables), default=0)
    tables += [
        name
        for name in filter(_TEXT_NAME.search, names)
        if sizes[name] > largest_size > 0 and not _DOCUMENTATION_NAME.search(name)
    ]
    tables = tables or list(filter(_TABLE_NAME.search, names)) or names
    if len(tables) != 1:
        raise DataError(
            f"the archive holds {len(tables)} files ({format_names(tables)}). "
            "Unpack it, and list the ones you want as the `source`."
        )
    return tables[0]
