"""Lazy reloading of a table's files, for a column that was skipped or for its raw text."""

import contextlib
import fcntl
import itertools
import pickle
import threading
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gramfit.config.dataset import Dataset
from gramfit.data import tuning
from gramfit.data.column import Column, ColumnChunkSource, InvalidCells
from gramfit.data.partition import Partition
from gramfit.data.table import Table
from gramfit.errors import TransientError
from gramfit.reading.assemble import assemble_table
from gramfit.reading.checksums import get_file_stamp
from gramfit.reading.headers import ABSENT_INDEX, match_column_names
from gramfit.reading.ingest import ingest_file
from gramfit.reading.totals import find_table_totals, has_total_label

_LOAD_LOCK = threading.RLock()  # all threads of a pass request a column at once


def enable_lazy_loading(table: Table, cache_directory: Path | None) -> Table:
    """Return `table` with skipped columns loaded on first access.

    They are cached in `cache_directory` for other jobs, or in memory if it is None.
    """
    loader = LazyColumnLoader(table, cache_directory)
    lazy_table = replace(table, get_column=loader)
    if table.unread_columns:
        lazy_table.total_rows = _find_totals_lazily(table, loader)
    return lazy_table


def _find_totals_lazily(table: Table, loader: LazyColumnLoader) -> list[InvalidCells]:
    """Return the totals that parsing every column would show, parsing only those that decide."""
    is_unread = [name in table.unread_columns for name in table.names]
    numeric_indices = sorted(range(len(table.names)), key=is_unread.__getitem__)
    evidence_names = set(itertools.islice(table.unread_columns, tuning.TOTAL_EVIDENCE_COLUMNS))

    def load_column(column_index: int) -> Column:
        name = table.names[column_index]
        if name in table.unread_columns:
            requested_names = (
                evidence_names if name in evidence_names else set(table.unread_columns)
            )
            return loader.load_table(name, requested_names).get_column(column_index)
        return table.get_column(column_index)

    def may_label_totals(column_index: int, part_indices: list[int]) -> bool:
        if not is_unread[column_index]:
            return table.names[column_index] not in table.numeric_columns.index_by_name
        return any(  # another of the files may have parsed it
            has_total_label([chunk.get_column_chunk(index, 0, 0) for chunk in part.chunks])
            for part, index in zip(table.partitions, part_indices)
            if index != ABSENT_INDEX and index not in part.unread_indices
        )

    column_indices = match_column_names(table.partitions).column_indices.tolist()
    label_indices = [
        index
        for index, part_indices in enumerate(column_indices)
        if may_label_totals(index, part_indices)
    ]
    return find_table_totals(replace(table, get_column=load_column), label_indices, numeric_indices)


@dataclass
class LazyColumnLoader:
    """A table's column getter. Each further pass over the files loads another table of its rows."""

    initial_table: Table
    cache_directory: Path | None
    _loaded_tables: dict[str, Table] = field(default_factory=dict)

    def __call__(self, column_index: int) -> Column:
        column = self._load_table_with_column(self.initial_table.names[column_index]).get_column(
            column_index
        )
        column.source_text_loader = partial(self._load_with_raw_text, column_index)
        return column

    def __getstate__(self) -> dict[str, Any]:
        """Omit the loaded tables if they can be reloaded from the cache directory."""
        return vars(self) | {"_loaded_tables": {} if self.cache_directory else self._loaded_tables}

    def _load_table_with_column(self, name: str) -> Table:
        return self.load_table(name, self.initial_table.requested_columns)

    def load_table(self, name: str, projected_columns: set[str]) -> Table:
        """Return a table with the column `name`. A new pass also parses `projected_columns`."""
        initial_table = self.initial_table
        if name not in initial_table.unread_columns:
            return initial_table

        def read_table() -> Table:
            parsed_names = set(initial_table.names) - initial_table.unread_columns.keys()
            return self._read_table(
                initial_table.settings, projected_columns - parsed_names | {name}
            )

        return self._find_or_read(
            lambda table: (
                name not in table.unread_columns and table.settings == initial_table.settings
            ),
            read_table,
        )

    def _load_with_raw_text(self, column_index: int, is_stacked: bool) -> Column:
        """Return the column with its raw text, parsing it again if number formats were lost."""
        column = self(column_index)
        name, source_table = column.name, self._load_table_with_column(column.name)
        if not _may_have_lost_formats(column, source_table.partitions, is_stacked):
            return column

        def has_raw_text(table: Table) -> bool:
            return table.settings != self.initial_table.settings and name in table.settings.id

        def read_table() -> Table:
            pass_count = sum(
                table.settings != self.initial_table.settings
                for table in self._loaded_tables.values()
            )
            window = tuning.SPELLING_PASS_COLUMNS * 8**pass_count
            names = [name, *_list_similar_columns(source_table, column_index, window, is_stacked)]
            text_settings = {"id": tuple(names), "types": dict.fromkeys(names, "number")}
            return self._read_table(
                self.initial_table.settings.model_copy(update=text_settings), set(names)
            )

        return self._find_or_read(has_raw_text, read_table).get_column(column_index)

    def _find_or_read(
        self, is_match: Callable[[Table], bool], read_table: Callable[[], Table]
    ) -> Table:
        """Return a table that `is_match`, loaded by this job or another, or else `read_table()`."""

        def find_table() -> Table | None:
            return next(filter(is_match, self._loaded_tables.values()), None)

        with _LOAD_LOCK:
            if table := find_table():
                return table
            with self._lock_and_load_cache():
                return find_table() or read_table()

    @contextlib.contextmanager
    def _lock_and_load_cache(self) -> Iterator[None]:
        """Load the tables that other jobs cached, and hold a lock against duplicate reads."""
        if not self.cache_directory:
            yield
            return
        self.cache_directory.mkdir(parents=True, exist_ok=True)
        with (self.cache_directory / "lock").open("w") as lock:
            with contextlib.suppress(OSError):  # without locks, the work is only done twice
                fcntl.flock(lock, fcntl.LOCK_EX)
            for path in sorted(self.cache_directory.glob("*.table")):
                if path.stem not in self._loaded_tables and (table := _load_intact_table(path)):
                    self._loaded_tables[path.stem] = table
            yield

    def _read_table(self, settings: Dataset, projected_columns: set[str]) -> Table:
        key = uuid.uuid4().hex

        def get_cache_path(suffix: object) -> Path | None:
            return self.cache_directory / f"{key}.{suffix}" if self.cache_directory else None

        parts = [
            _reingest_part(part, settings, projected_columns, get_cache_path(part_index))
            for part_index, part in enumerate(self.initial_table.partitions)
        ]
        table = assemble_table(
            self.initial_table.name, settings, parts, get_cache_path("columns"), strict=False
        )
        if partial_file := get_cache_path("partial"):
            sizes = {path.name: path.stat().st_size for path in _list_files(partial_file)}
            partial_file.write_bytes(pickle.dumps((sizes, table), pickle.HIGHEST_PROTOCOL))
            partial_file.replace(partial_file.with_suffix(".table"))
        self._loaded_tables[key] = table
        return table


def _list_files(table_path: Path) -> list[Path]:
    """Return the files of the cached table at `table_path`, which share its stem."""
    return list(table_path.parent.glob(f"{table_path.stem}.*"))


def _load_intact_table(path: Path) -> Table | None:
    """Return the table at `path`. If one of its files is missing or truncated, delete them all."""
    with contextlib.suppress(FileNotFoundError, EOFError, pickle.UnpicklingError):
        stored: tuple[dict[str, int], Table] = pickle.loads(path.read_bytes())
        sizes, table = stored
        if all(path.with_name(name).stat().st_size == size for name, size in sizes.items()):
            return table
    for file in _list_files(path):
        file.unlink(missing_ok=True)
    return None


def _reingest_part(
    part: Partition, settings: Dataset, projected_columns: set[str], output_path: Path | None
) -> Partition:
    initial_stamp = get_file_stamp(part.path)
    new_part = ingest_file(part.path, part.source, None, settings, output_path, projected_columns)
    if (new_part.sha256, new_part.row_count, get_file_stamp(part.path)) != (
        part.sha256,
        part.row_count,
        initial_stamp,
    ):
        raise TransientError(f"{part.source} changed while it was read. Run again.")
    return new_part


def _list_similar_columns(
    table: Table, column_index: int, window: int, is_stacked: bool
) -> list[str]:
    """Return the columns that are as likely as the one at `column_index` to be used as labels.

    They are among the next `window` parsed columns, and have about as few distinct values.
    """

    def count_distinct(column: Column) -> int:
        return len(np.unique(column.read(0, min(table.row_count, tuning.TYPE_SAMPLE_LABELS))))

    max_distinct = max(2 * count_distinct(table.get_column(column_index)), 10)
    following_indices = itertools.chain(
        range(column_index + 1, len(table.names)), range(column_index)
    )
    parsed_indices = (
        index for index in following_indices if table.names[index] not in table.unread_columns
    )
    return [
        column.name
        for column in map(table.get_column, itertools.islice(parsed_indices, window))
        if column.kind == "number"
        and not column.has_configured_type
        and count_distinct(column) <= max_distinct
        and _may_have_lost_formats(column, table.partitions, is_stacked)
    ]


def _may_have_lost_formats(column: Column, parts: list[Partition], is_stacked: bool) -> bool:
    """Return whether text cells of `column` were parsed to numbers without a check of their format.

    If `is_stacked`, even a column's only format of a number may differ from another column's.
    """
    assert isinstance(column.chunk_source, ColumnChunkSource)
    parsed_parts = {
        chunk.partition_index
        for chunk in column.chunks
        if chunk.cells and not chunk.is_text and parts[chunk.partition_index].lines
    }
    if not parsed_parts or is_stacked:
        return bool(parsed_parts)
    if len(column.chunks) == 1:
        return False
    column_indices = column.chunk_source.column_indices
    are_plain_integers = all(
        column_indices[part_index] in parts[part_index].plain_integer_indices
        for part_index in parsed_parts
    )
    return (
        not are_plain_integers or any(chunk.is_text for chunk in column.chunks)
    ) and _has_duplicates(column)


def _has_duplicates(column: Column) -> bool:
    """Return whether a value occurs twice, as two formats of it require. Times and ids do not."""
    row_count = sum(chunk.row_count for chunk in column.chunks)
    for stop in (column.chunks[0].row_count, row_count):  # the first chunk usually decides
        values = np.sort(column.read(0, stop))
        if (values[1:] == values[:-1]).any():
            return True
    return False
