"""Resolves a dataset's `source` to files."""

import hashlib
import time
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from gramfit.config.dataset import Dataset
from gramfit.errors import ConfigError
from gramfit.jobs.manifest import MANIFEST_NAME, Manifest
from gramfit.reading.paths import get_source_size, is_url, list_matching_files
from gramfit.text import hide_credentials, starts_with_url

DOWNLOADS_DIRECTORY = Path("data/downloads")
_OUTPUT_NAMES = (
    "logs", "models", "tables", "provenance", "assets", "index.html", "summary.txt",
    "coefficients.csv", "metrics.csv",
)  # fmt: skip


@dataclass(frozen=True)
class SourceFile:
    """One file of a dataset. If it has a `url`, `path` is where it is downloaded to."""

    name: str  # for display, so without credentials
    path: Path
    sha256: str | None
    url: str | None = None

    @property
    def key(self) -> str:
        return _compute_short_hash(str(self.path))

    @property
    def size(self) -> int | None:
        """The size in bytes, or None if the file is missing."""
        try:
            return get_source_size(self.path)
        except OSError:
            return None

    @property
    def can_be_input(self) -> bool:
        """Whether it is a valid Snakemake input: it exists, without braces or a future mtime."""
        is_plain_file = self.path.is_file() and not set("{}") & set(str(self.path))
        return (
            is_plain_file
            and max(self.path.stat().st_mtime, self.path.lstat().st_mtime) <= time.time()
        )


class GeneratedFiles:
    """Distinguishes generated files from the user's, so that none becomes a source."""

    def __init__(self, results_directory: Path) -> None:
        self._results, self._downloads = results_directory.resolve(), DOWNLOADS_DIRECTORY.resolve()

    @cached_property
    def _manifest(self) -> Manifest:
        return Manifest(self._results)

    def is_generated(self, path: Path) -> bool:
        """Return whether gramfit wrote `path`."""
        name = self._get_relative_name(path)
        if name.startswith(
            (".work/", "previous/edited/", MANIFEST_NAME)
        ) or path.resolve().is_relative_to(self._downloads):
            return True
        return name.partition("/")[0] in (
            *_OUTPUT_NAMES,
            "datasets",
            "previous",
        ) and self._manifest.has_path(name)

    def may_be_generated(self, path: Path) -> bool:
        """Return whether gramfit wrote `path`, or a later run may write it."""
        return self._get_relative_name(path).partition("/")[
            0
        ] in _OUTPUT_NAMES or self.is_generated(path)

    def _get_relative_name(self, path: Path) -> str:
        """Return `path` relative to the results directory, or "" if it is outside."""
        path = path.resolve()
        is_inside = path.is_relative_to(self._results)
        return path.relative_to(self._results).as_posix() if is_inside else ""


def find_source_files(
    name: str, dataset: Dataset, generated_files: GeneratedFiles
) -> list[SourceFile]:
    """Return the source files of dataset `name`, with glob patterns expanded."""
    files: dict[Path, SourceFile] = {}
    for source, sha256 in zip(dataset.source, dataset.sha256 or [None] * len(dataset.source)):
        if is_url(source):
            source_files = [_build_download_file(source, sha256)]
        elif starts_with_url(source):  # as a path, it would take its secrets into the logs
            raise ConfigError(
                f"datasets.{name}.source: a URL must start with http:// or https://, "
                f"unlike {hide_credentials(source)!r}"
            )
        elif generated_files.may_be_generated(path := Path(source).expanduser()):
            raise ConfigError(
                f"datasets.{name}.source: a run may overwrite or delete {source}. "
                "Copy it elsewhere, or choose another `results` directory."
            )
        else:
            paths = [
                match
                for match in list_matching_files(path)
                if not generated_files.is_generated(match)
            ] or [path]
            if sha256 and len(paths) > 1:
                raise ConfigError(f"datasets.{name}.sha256: list the files of {source} one by one")
            source_files = [
                SourceFile(hide_credentials(str(match)), match, sha256) for match in paths
            ]
        for file in source_files:
            if files.setdefault(file.path.resolve(), file) is not file:
                raise ConfigError(f"datasets.{name}.source: {file.name} is listed twice")
    return list(files.values())


def _build_download_file(url: str, sha256: str | None) -> SourceFile:
    """Return the file for `url`. Its path hashes `url` and `sha256`, so a change downloads anew."""
    path = DOWNLOADS_DIRECTORY / f"{_compute_short_hash(f'{url} {sha256}')}.data"
    return SourceFile(hide_credentials(url), path, sha256, url)


def _compute_short_hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()[:16]
