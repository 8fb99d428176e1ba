"""Writing new columns to a store, and building tables from them."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from gramfit import tuning
from gramfit.arrays import Array, FloatArray, apply_blockwise
from gramfit.data.chunks import ColumnChunk, narrow_codes
from gramfit.data.column import Column, InvalidCells, Kind, SourceType
from gramfit.data.labels import CategoryDictionary
from gramfit.data.moments import Moments
from gramfit.data.numeric_columns import StoredColumns
from gramfit.data.partition import Partition
from gramfit.data.rows import ALL_ROWS, Block, RowReader
from gramfit.data.store import StoreWriter, serialize_labels
from gramfit.data.table import Table
from gramfit.errors import DataError
from gramfit.formula.patterns import match_columns


@dataclass(frozen=True)
class NewColumn:
    """A column created by a step, with its dictionary if it is categorical."""

    column: Column
    dictionary: CategoryDictionary | None = (
        None  # of a category, unless it can be built from its cells
    )


def iter_blocks(table: Table) -> Iterator[Block]:
    return itertools.starmap(
        RowReader(table).get_block, ALL_ROWS.iter_ranges(table.row_count, tuning.COLUMN_BLOCK_ROWS)
    )


def read_full_block(table: Table, names: Iterable[str]) -> Block:
    """Return all rows of `table` as one block, after validating the cells of columns `names`."""
    rows, row_indices = (
        RowReader(table),
        np.arange(table.row_count, dtype=np.int32 if table.row_count < 2**31 else None),
    )

    def read(name: str) -> FloatArray:
        return apply_blockwise(
            lambda indices: rows.read(name, int(indices[0]), int(indices[-1]) + 1), row_indices
        )

    block = Block(rows, row_indices, read)
    block.check_cells(names)
    return block


def select_matching_columns(table: Table, patterns: Iterable[str]) -> list[Column]:
    """Return the columns of `table` that match the names or glob `patterns`."""
    nonempty_names = list(filter(None, table.names))
    matches = (
        [pattern] if table.has_column(pattern) else match_columns(pattern, nonempty_names)
        for pattern in patterns
    )
    names = list(dict.fromkeys(map(table.resolve_name, itertools.chain(*matches))))
    table.requested_columns.update(table.unread_columns.keys() & names)
    return list(map(table.find_column, names))


def write_numeric_column(
    name: str, kind: Kind, blocks: Iterable[FloatArray], writer: StoreWriter
) -> Column:
    """Write the floats in `blocks` and return them as the column `name`."""
    block_moments: list[Moments] = []

    def record_moments(values: FloatArray) -> Array:
        block_moments.append(Moments.from_values(values))
        return values

    cells = writer.write_blocks(map(record_moments, blocks))
    moments = sum(block_moments, Moments())
    chunk = ColumnChunk(0, cells.length, 0, cells, None, moments)
    return Column(name, [chunk], kind, moments=moments)


def write_categorical_column(
    name: str, dictionary: CategoryDictionary, blocks: Iterable[FloatArray], writer: StoreWriter
) -> NewColumn:
    """Write a categorical column from `blocks` of level codes in `dictionary`, or NaN."""
    chunk, counts = write_text_chunk(dictionary.labels, blocks, writer)
    levels = {0: np.append(np.arange(len(dictionary.labels)), np.nan)}
    column = Column(name, [chunk], "category", sources=[SourceType("category", verbatim=True)])
    return NewColumn(
        column, replace(dictionary, label_levels=levels, counts=counts, invalid_cells=[])
    )


def write_label_column(
    name: str, labels: pl.Series, blocks: Iterable[FloatArray], writer: StoreWriter
) -> NewColumn:
    """Write a categorical column whose levels are `labels`, in that order."""
    return write_categorical_column(
        name, CategoryDictionary(labels, None, {}, np.empty(0), [], False), blocks, writer
    )


def write_text_chunk(
    labels: pl.Series, blocks: Iterable[FloatArray], writer: StoreWriter
) -> tuple[ColumnChunk, Array]:
    """Write `blocks` of codes into `labels`; return the chunk and the row count of each label."""
    counts = np.zeros(len(labels) + 1, np.int64)

    def encode_and_count(values: FloatArray) -> Array:
        codes = narrow_codes(np.nan_to_num(values, nan=-1), len(labels))
        np.add.at(counts, codes, 1)
        return codes

    cells = writer.write_blocks(map(encode_and_count, blocks))
    stored_labels = writer.write_blocks([serialize_labels(labels)])
    return ColumnChunk(0, cells.length, 0, cells, stored_labels), counts[:-1]


def format_inherited_error(table: Table, column: Column, invalid: InvalidCells, row: int) -> str:
    """Return the error message for a column derived from `column`, with the source location."""
    message = column.format_cell_error(invalid, row)
    location = table.format_location(row)
    return f"it comes from a cell like that in {location}, column {column.name!r}: {message}"


@dataclass(frozen=True)
class _ColumnOverlay:
    """The column getter of a table with added columns. The base columns are loaded lazily."""

    base_table: Table
    added_columns: dict[int, Column]  # by column index
    dictionaries: dict[str, CategoryDictionary]  # shared with the table

    def __call__(self, index: int) -> Column:
        if index in self.added_columns:
            return self.added_columns[index]
        column = self.base_table.get_column(index)
        if dictionary := self.base_table.dictionaries.get(column.name):
            self.dictionaries.setdefault(column.name, dictionary)
        return column


def add_columns(table: Table, added: Sequence[NewColumn]) -> Table:
    """Return `table` with the columns `added`, which replace any of the same name."""
    by_name = {new.column.name: new.column for new in added}
    names = list(dict.fromkeys([*table.names, *by_name]))
    new = {index: by_name[name] for index, name in enumerate(names) if name in by_name}
    dictionaries = {
        name: dictionary for name, dictionary in table.dictionaries.items() if name not in by_name
    }
    dictionaries |= _collect_dictionaries(added)
    base_table = table
    if isinstance(table.get_column, _ColumnOverlay):  # flatten nested overlays
        base_table, new = table.get_column.base_table, table.get_column.added_columns | new
    return Table(
        table.name,
        table.settings,
        table.partitions,
        names,
        _ColumnOverlay(base_table, new, dictionaries),
        list(table.total_rows),
        dictionaries,
        table.numeric_columns.drop_columns(by_name),
        {
            name: has_value
            for name, has_value in table.unread_columns.items()
            if name not in by_name
        },
        table.requested_columns,
        frame_index=table.frame_index,
    )


def build_table(
    table: Table, columns: Sequence[NewColumn], totals: Sequence[InvalidCells] = ()
) -> Table:
    """Return a table with the name and settings of `table`, and only the new `columns`."""
    stored = StoredColumns([new.column.name for new in columns])
    return build_stored_table(table, columns[0].column.chunks[0].row_count, stored, columns, totals)


def build_stored_table(
    template: Table,
    row_count: int,
    stored: StoredColumns,
    other_columns: Sequence[NewColumn],
    totals: Sequence[InvalidCells] = (),
) -> Table:
    """Return a table of the `stored` numeric columns and `other_columns`, without line numbers."""
    parts = [Partition(f"dataset {template.name!r}", row_count=row_count)]
    dictionaries, numeric_columns = _collect_dictionaries(other_columns), stored.numeric_columns
    table = Table(
        template.name,
        template.settings,
        parts,
        stored.names,
        stored,
        list(totals),
        dictionaries,
        numeric_columns,
    )
    stored.built_columns |= {
        table.index_by_name[new.column.name]: new.column for new in other_columns
    }
    return table


def _collect_dictionaries(columns: Sequence[NewColumn]) -> dict[str, CategoryDictionary]:
    return {new.column.name: new.dictionary for new in columns if new.dictionary}


def check_new_names(names: Iterable[str]) -> None:
    seen = set()
    for name in names:
        if name in seen:
            raise DataError(f"there would be two columns named {name!r}")
        seen.add(name)
