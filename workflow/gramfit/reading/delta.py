"""Delta tables. Only a table's log tells which of its files and rows are current.

A table is represented by its latest commit file, whose name and checksum change with each version.
"""

from pathlib import Path

lazy import deltalake
lazy import polars as pl

from gramfit.errors import DataError

LOG_DIRECTORY = "_delta_log"


def find_latest_commit(directory: Path) -> Path | None:
    """Return the latest commit file of the table in `directory`, or None if it has none."""
    return max((directory / LOG_DIRECTORY).glob("[0-9]" * 20 + ".json"), default=None)


def is_commit(path: Path) -> bool:
    return path.parent.name == LOG_DIRECTORY and path.suffix == ".json" and path.stem.isdecimal()


def scan_table(commit_path: Path) -> pl.LazyFrame:
    """Return the table's rows as of `commit_path`."""
    try:
        table = deltalake.DeltaTable(commit_path.parent.parent, version=int(commit_path.stem))
        return pl.scan_delta(table)
    except (deltalake.exceptions.DeltaError, OSError) as error:
        cause = str(error).partition("\n")[0]
        raise DataError(f"the Delta table cannot be read: {cause}") from None
