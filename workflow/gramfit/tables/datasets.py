"""A prepared dataset as a CSV file."""

import itertools
from pathlib import Path

import numpy as np
import polars as pl

from gramfit import tuning
from gramfit.data.column import Column
from gramfit.data.rows import ALL_ROWS, RowReader
from gramfit.data.store import open_store
from gramfit.data.table import Table, format_level_names
from gramfit.parallel import map_ordered
from gramfit.reading.csv.records import mask_unquoted
from gramfit.steps.keep import drop_incomplete_rows
from gramfit.tables.csv_writer import format_csv_header, format_csv_rows


def write_dataset(table: Table, path: Path) -> None:
    """Write `table` to `path` as CSV. Raise on an invalid cell, which the file could not flag."""
    with open_store(None) as writer:
        table = drop_incomplete_rows(table, writer)
    table.requested_columns.update(table.unread_columns)
    names = list(filter(None, table.names))
    is_numeric = RowReader(table).get_numeric_mask(names)
    numeric_names = list(itertools.compress(names, is_numeric))
    other_columns = list(map(table.find_column, itertools.compress(names, ~is_numeric)))
    for column in other_columns:
        for invalid_cells in table.list_invalid_cells(column):
            table.check_cells(column, invalid_cells.rows)
    column_order = np.argsort(np.argsort(~is_numeric, kind="stable"))  # numeric ones first

    def format_block(row_range: tuple[int, int]) -> bytes:
        numbers = format_level_names(
            "number", table.read_matrix(numeric_names, *row_range).T.ravel(), nan_to_null=True
        )
        cells = pl.concat(
            [numbers, *(_format_cells(table, column, *row_range) for column in other_columns)]
        )
        row_count = row_range[1] - row_range[0]
        return _format_rows(
            cells.gather((np.arange(row_count)[:, None] + row_count * column_order).ravel()),
            len(names),
        )

    block_row_count = max(tuning.ROW_TABLE_CELLS // len(names), 1)
    with path.open("wb") as file:
        file.write(format_csv_header(names))
        file.writelines(
            map_ordered(format_block, ALL_ROWS.iter_ranges(table.row_count, block_row_count))
        )


def _format_rows(cells: pl.Series, column_count: int) -> bytes:
    """Return `cells` as CSV rows of `column_count` fields.

    They are written as one column, since Polars is slow with thousands of columns.
    """
    lines = format_csv_rows(cells.to_frame("cell"))
    text = np.frombuffer(lines, np.uint8).copy()
    text[np.flatnonzero(mask_unquoted(lines, "\n")).reshape(-1, column_count)[:, :-1]] = ord(",")
    return text.tobytes()


def _format_cells(table: Table, column: Column, start: int, stop: int) -> pl.Series:
    block = RowReader(table).get_block(start, stop)
    if column.kind == "category":
        return block.get_texts(column.name)
    values = block.get_values(column.name)
    if column.remainders or column.utc_offsets or column.name in table.settings.id:
        return table.read_text(column, start, stop).set(pl.Series(np.isnan(values)), None)
    formatted = format_level_names(column.kind, values, nan_to_null=True)
    # Read again as numbers, codes that stand for categories would get one slope.
    return (
        column.codebook.format_values(values, formatted)
        if column.codebook.is_nominal
        else formatted
    )
