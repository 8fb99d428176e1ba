"""The manifest of the files that gramfit wrote in a results directory. It replaces no others."""

import json
import os
import zlib
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

from gramfit.errors import GramfitError
from gramfit.migrations import recover_manifest_entries

MANIFEST_NAME = "gramfit-files.json"
_FORMAT_KEY = "gramfit's files, version 1"
_BLOCK_BYTES = 1 << 20  # part of the stored format: see `_compute_digest`


class FileStatus(StrEnum):
    """The status of a listed file. Manifests store the values, so they must not change."""

    VALID = "good"  # the result of a successful job
    INVALID = "spoilt"  # written after a failure, so not archived
    LOG = "log"  # never archived
    PENDING = "claimed"  # a file or directory that a job is about to write


class ManifestEntry(NamedTuple):
    """A file's manifest entry, which is stored as a JSON array in field order."""

    status: FileStatus
    digest: str = ""


class Manifest:
    """The manifest. Paths are relative to the results directory, so it is valid for any copy."""

    def __init__(self, root: Path) -> None:
        self._root, self._path = root, root / MANIFEST_NAME
        self.entries: dict[str, ManifestEntry] = {}
        if not os.path.lexists(self._path):
            for name, is_valid in recover_manifest_entries(root).items():
                self.record_file(name, FileStatus.VALID if is_valid else FileStatus.INVALID)
            return
        try:
            document = json.loads(self._path.read_bytes())
            self.entries = {
                name: ManifestEntry(*entry) for name, entry in document[_FORMAT_KEY].items()
            }
            if any(name.startswith("/") or ".." in name.split("/") for name in self.entries):
                raise ValueError
        except OSError, ValueError, KeyError, TypeError, AttributeError:
            raise GramfitError(
                f"{self._path} cannot be read as gramfit's manifest of files. Move it elsewhere."
            ) from None

    def has_path(self, name: str) -> bool:
        """Return whether `name` is listed, or is in a listed directory, which is a pending one."""
        return name in self.entries or name.rpartition("/")[0] in self.entries

    def record_file(self, name: str, status: FileStatus) -> None:
        """Add the file `name` with `status` and its current digest."""
        is_log = name.startswith("logs/")
        self.entries[name] = (
            ManifestEntry(FileStatus.LOG)
            if is_log
            else ManifestEntry(status, self._compute_digest(name))
        )

    def is_unmodified(self, name: str) -> bool:
        """Return whether the file matches every field of the digest that was recorded for it."""
        if not (entry := self.entries.get(name)):
            return False
        if entry.status == FileStatus.LOG:
            return True
        recorded_fields = entry.digest.split("-")
        return self._compute_digest(name).split("-")[: len(recorded_fields)] == recorded_fields

    def save(self) -> None:
        temporary_path = self._root / f".{MANIFEST_NAME}.partial"
        lines = (
            f"{json.dumps(name)}: {json.dumps(self.entries[name])}" for name in sorted(self.entries)
        )
        temporary_path.write_text(f'{{"{_FORMAT_KEY}": {{\n' + ",\n".join(lines) + "\n}}\n")
        temporary_path.replace(self._path)

    def _compute_digest(self, name: str) -> str:
        """Return the CRC-32 of the first block, the size and the CRC-32 of the whole file.

        Manifests up to version 0.3.0 record only the first two fields.
        """
        try:
            with (self._root / name).open("rb") as file:
                first_block_crc = file_crc = zlib.crc32(file.read(_BLOCK_BYTES))
                while block := file.read(_BLOCK_BYTES):
                    file_crc = zlib.crc32(block, file_crc)
                return f"{first_block_crc:08x}-{file.tell()}-{file_crc:08x}"
        except OSError:
            return "unreadable"
