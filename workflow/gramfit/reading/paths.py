"""Resolution of a `source`: a URL, a file, a glob or a directory."""

import glob
import re
from pathlib import Path
from urllib.parse import unquote

from gramfit.errors import DataError, format_names
from gramfit.reading import delta, file_formats

_PARTITION = re.compile(r"([^=]+)=(.*)")
_PARQUET_SUFFIXES = (".parquet", ".parq", ".pq")
# Tables whose directories keep deleted rows: a glob that identifies each, and the remedy.
_TRANSACTIONAL_TABLES = {
    f"{delta.LOG_DIRECTORY}/*.json": "a Delta table. Set `source` to that directory",
    "metadata/*.metadata.json": "an Iceberg table. Export its current rows to Parquet",
    ".hoodie/hoodie.properties": "a Hudi table. Export its current rows to Parquet",
}


def is_url(source: str) -> bool:
    return source.lower().startswith(("http://", "https://"))


def list_matching_files(pattern: Path) -> list[Path]:
    """Return the files that `pattern` names, without the lock files of open workbooks.

    They are in natural order, so that part10 follows part9.
    """
    if not pattern.exists():
        names = glob.glob(str(pattern), recursive=True)  # noqa: PTH207 (it may be absolute)
    elif commit_path := delta.find_latest_commit(pattern):
        return [commit_path]
    elif not (names := _list_parquet_files(pattern)):
        return [pattern]
    names.sort(key=lambda name: (re.sub(r"\d+", lambda digits: digits[0].zfill(20), name), name))
    paths = [path for path in map(Path, names) if path.is_file() and not path.name.startswith("~$")]
    _reject_transactional_tables([path for path in paths if path.suffix in _PARQUET_SUFFIXES])
    return paths


def _list_parquet_files(directory: Path) -> list[str]:
    """Return the Parquet files below `directory`, except hidden ones such as in _temporary."""
    paths = [
        directory / name
        for name in glob.iglob("**", root_dir=directory, recursive=True)  # noqa: PTH207 (follows links)
        if not any(part.startswith("_") and "=" not in part for part in Path(name).parts)
        and (directory / name).is_file()
    ]
    parquet_paths = {
        path for path in paths if path.suffix in _PARQUET_SUFFIXES or file_formats.is_parquet(path)
    }
    other_tables = sorted(
        str(path)
        for path in set(paths) - parquet_paths
        if file_formats.is_table_name(path.name)
        and parse_partition_keys(path.relative_to(directory))
    )
    if parquet_paths and other_tables:
        raise DataError(
            f"the partitions of {directory} hold tables that are not Parquet "
            f"({format_names(other_tables)}). Set `source` to a glob of the files to read."
        )
    return list(map(str, parquet_paths))


def _reject_transactional_tables(paths: list[Path]) -> None:
    for directory in sorted({parent for path in paths for parent in path.absolute().parents}):
        for marker, description in _TRANSACTIONAL_TABLES.items():
            if any(directory.glob(marker)):
                raise DataError(
                    f"the files in {directory} may hold deleted rows, since it is {description}."
                )


def get_source_size(path: Path) -> int:
    """Return the size in bytes of the file at `path`, or of the Delta table that it represents."""
    data_paths = path.parent.parent.rglob("*.parquet") if delta.is_commit(path) else [path]
    return sum(data_path.stat().st_size for data_path in data_paths)


def parse_partition_keys(path: Path) -> dict[str, str | None]:
    """Return the Hive partition values in `path`, as in year=2020/part-0.parquet."""
    directories = filter(_PARTITION.fullmatch, path.parent.parts)
    pairs = [map(unquote, directory.split("=", 1)) for directory in directories]
    return {key: None if value == "__HIVE_DEFAULT_PARTITION__" else value for key, value in pairs}
