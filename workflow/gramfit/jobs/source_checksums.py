"""Caches the checksums of a job's source files until their stamps change."""

import contextlib
import json
from pathlib import Path

from gramfit.reading.checksums import FileStamp, compute_checksum, get_file_stamp


class SourceChecksums:
    """Checksums of `sources`, cached with each file's stamp in the JSON file `cache_path`."""

    def __init__(self, sources: list[Path], cache_path: Path) -> None:
        self._cache_path, self._is_saved = cache_path, True
        self._stamps = {path: get_file_stamp(path) for path in sources}
        self._cached_entries: dict[str, tuple[FileStamp | None, str]] = {}
        with contextlib.suppress(OSError, ValueError):
            self._cached_entries = json.loads(cache_path.read_bytes())

    def get_checksum(self, path: Path) -> str | None:
        """Return the SHA-256 of `path`, or None if it is missing or unreadable."""
        if not self._stamps[path]:
            return None
        if self._get_cached_stamp(path) != self._stamps[path]:
            try:
                self.record_checksum(path, compute_checksum(path))
            except OSError:
                return None
        return self._cached_entries[str(path)][1]

    def record_checksum(self, path: Path, sha256: str) -> None:
        """Cache `sha256` for `path`, so that a file that a job has read is not read again."""
        self._cached_entries[str(path)], self._is_saved = (self._stamps[path], sha256), False

    def has_resized_source(self) -> bool:
        """Return whether any source's size differs from the cached one, without reading it."""
        stamps = (
            (self._get_cached_stamp(path), current_stamp)
            for path, current_stamp in self._stamps.items()
        )
        return any(
            cached_stamp and current_stamp and cached_stamp[0] != current_stamp[0]
            for cached_stamp, current_stamp in stamps
        )

    def list_modified_sources(self) -> list[Path]:
        """Return the sources that have been modified since this object was created."""
        return [path for path, stamp in self._stamps.items() if get_file_stamp(path) != stamp]

    def save(self) -> None:
        if not self._is_saved:
            with contextlib.suppress(OSError):  # the cache only saves time
                self._cache_path.write_text(json.dumps(self._cached_entries), "utf-8")

    def _get_cached_stamp(self, path: Path) -> FileStamp | None:
        return self._cached_entries.get(str(path), (None, ""))[0]
