"""A dataset as models read it: typed columns, by name and range of rows."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from gramfit.arrays import FloatArray, IndexArray
from gramfit.config.dataset import Dataset
from gramfit.data.ambiguous_labels import check_spellings
from gramfit.data.column import Column, InvalidCells, Kind
from gramfit.data.labels import CategoryDictionary, build_dictionary
from gramfit.data.numbers import LONG_INTEGER
from gramfit.data.numeric_columns import NumericColumns
from gramfit.data.partition import Partition
from gramfit.errors import DataError, suggest_name
from gramfit.text import fold_name, normalize_name

# Stands for `history.History`, whose import would make ingestion depend on `numerics`.
type _OpaqueHistory = tuple[Any, ...]


@dataclass
class Table:
    """A dataset's columns. Rows are indexed from 0 across all partitions in order."""

    name: str
    settings: Dataset
    partitions: list[Partition]
    names: list[str]  # of the columns
    get_column: Callable[[int], Column]  # by index in `names`; may convert on first use
    total_rows: list[InvalidCells] = field(default_factory=list)  # rows that appear to be totals
    dictionaries: dict[str, CategoryDictionary] = field(default_factory=dict)
    numeric_columns: NumericColumns = field(
        default_factory=NumericColumns
    )  # bulk access to numeric columns
    # Lazily parsed columns, and whether each has a value in its first rows.
    unread_columns: dict[str, bool] = field(default_factory=dict)
    requested_columns: set[str] = field(
        default_factory=set
    )  # names and patterns to parse in the next load
    _usable_as_labels: set[str] = field(default_factory=set)  # the columns checked so far
    history: _OpaqueHistory = ()  # the steps that made it
    frame_index: Any = None  # the pandas index of its rows, if they are a pandas frame's

    @property
    def columns(self) -> list[Column]:
        self.requested_columns.update(self.unread_columns)
        return [self.get_column(index) for index in range(len(self.names))]

    @cached_property
    def row_count(self) -> int:
        return sum(part.row_count for part in self.partitions)

    @cached_property
    def _indices_by_folded_name(self) -> dict[str, list[int]]:
        """The column indices for each case-folded name."""
        indices = defaultdict(list)
        for index, name in enumerate(self.names):
            indices[fold_name(name)].append(index)
        return dict(indices)

    @cached_property
    def index_by_name(self) -> dict[str, int]:
        return dict(zip(self.names, range(len(self.names))))

    @cached_property
    def replay_cache(self) -> dict[_OpaqueHistory, Table]:
        """This table with the fitted steps replayed, keyed by the fitted dataset's history."""
        return {}

    def __getstate__(self) -> dict[str, Any]:
        """Omit the cached properties, which are faster to rebuild than to unpickle."""
        return {table_field.name: getattr(self, table_field.name) for table_field in fields(self)}

    def has_column(self, name: str) -> bool:
        return name in self.index_by_name or fold_name(name) in self._indices_by_folded_name

    def resolve_name(self, name: str) -> str:
        """Return the table's exact spelling of the column name `name`."""
        return name if name in self.index_by_name else self.find_column(name).name

    def find_column(self, name: str) -> Column:
        """Return the column `name`, matched case-insensitively if that is unambiguous."""
        return self.get_column(self._find_column_index(name))

    def _find_column_index(self, name: str) -> int:
        if name in self.index_by_name:
            return self.index_by_name[name]
        candidates = self._indices_by_folded_name.get(fold_name(name), [])
        matches = [
            index for index in candidates if self.names[index] == normalize_name(name)
        ] or candidates
        if not matches:
            hint = suggest_name(name, self.names)
            raise DataError(f"dataset {self.name!r} has no column {name!r}. {hint}")
        if len(matches) > 1:
            names = " and ".join(repr(self.names[index]) for index in matches)
            raise DataError(f"in dataset {self.name!r}, {name!r} could be either of {names}")
        return matches[0]

    def resolve_configured_kinds(self, strict: bool) -> dict[str, Kind]:
        """Return `types` by exact column name. If `strict`, every configured column must exist."""
        settings = self.settings
        missing_names = settings.read.missing_by_column
        exact_names = {
            name: self.names[self._find_column_index(name)]
            for name in (*settings.types, *settings.id, *settings.read.fold_case, *missing_names)
            if strict or self.has_column(name)
        }
        for name in missing_names:
            if len(self._indices_by_folded_name.get(fold_name(name), [])) > 1:
                raise DataError(
                    f"read.missing: {name!r} matches several columns of dataset {self.name!r}, "
                    "which differ only in letter case. Rename one with `read.names`."
                )
        return {
            exact_names[name]: kind for name, kind in settings.types.items() if name in exact_names
        }

    def get_dictionary(self, column: Column) -> CategoryDictionary:
        """Return the dictionary of the categorical `column`, building it on first use."""
        if column.name not in self.dictionaries:
            self.dictionaries[column.name] = build_dictionary(column, self.settings.read)
        return self.dictionaries[column.name]

    def read(self, column: Column, start: int, stop: int) -> FloatArray:
        """Return rows `start:stop` of `column` as floats or level codes, NaN where missing."""
        if column.error_message:
            raise DataError(column.error_message)
        if column.kind != "category":
            return column.read(start, stop)
        return column.read(start, stop, self.get_dictionary(column).label_levels)

    def read_matrix(self, names: Sequence[str], start: int, stop: int) -> FloatArray:
        """Return `read` of each of the columns `names`, shape (stop - start, names)."""
        indices = self.numeric_columns.find_indices(names)
        if len(names) and indices.min() >= 0:
            return self.numeric_columns.read(indices, start, stop).T
        values = np.empty((len(names), stop - start))
        if (is_numeric := indices >= 0).any():
            values[is_numeric] = self.numeric_columns.read(indices[is_numeric], start, stop)
        for index in np.flatnonzero(~is_numeric).tolist():
            values[index] = self.read(self.find_column(names[index]), start, stop)
        return values.T

    def count_missing_by_column(self, names: Sequence[str]) -> IndexArray:
        """Return the number of missing values in each of the columns `names`."""
        indices = self.numeric_columns.find_indices(names)
        counts = np.zeros(len(names), np.int64)
        counts[indices >= 0] = (
            self.row_count - self.numeric_columns.moments[indices[indices >= 0], 0]
        )
        for index in np.flatnonzero(indices < 0).tolist():
            counts[index] = self.count_missing(self.find_column(names[index]))
        return counts

    def count_missing(self, column: Column) -> int:
        if column.kind == "category":
            return self.row_count - int(self.get_dictionary(column).counts.sum())
        return self.row_count - int(column.moments.count)

    def list_nonempty_columns(self, include_unusable: bool = False) -> list[Column]:
        """Return the columns that have at least one value; spreadsheets often leave empty ones.

        `include_unusable` adds those that no model can use, such as one with a duplicate name.
        """
        self.requested_columns.update(self.unread_columns)
        columns = map(self.find_column, self.list_nonempty_names())
        return [column for column in columns if include_unusable or not column.error_message]

    def list_nonempty_names(self) -> list[str]:
        """Return the names of all non-empty columns, usable or not, loading as few as possible."""
        self.requested_columns.update(
            name for name, has_value in self.unread_columns.items() if not has_value
        )
        counts, indices = (
            self.numeric_columns.moments[:, 0].tolist(),
            self.numeric_columns.index_by_name,
        )

        def is_nonempty(name: str) -> bool:
            if name in indices:
                return bool(counts[indices[name]])
            if self.unread_columns.get(name):
                return True
            column = self.find_column(name)
            return bool(column.invalid_cells) or self.count_missing(column) < self.row_count

        return list(filter(is_nonempty, self.names))

    def read_text(self, column: Column, start: int, stop: int) -> pl.Series:
        """Return rows `start:stop` of an id `column` as source text, or as formatted values."""
        texts = [pl.Series(dtype=pl.String)]
        for chunk, first, last in column.iter_overlapping_chunks(start, stop):
            if chunk.is_text:
                labels = chunk.read_labels().extend_constant(None, 1)
                texts.append(labels.gather(chunk.read_cells(first, last) % len(labels)))
            else:
                values = column.read(chunk.start + first, chunk.start + last)
                texts.append(format_level_names(column.kind, values, nan_to_null=True))
        return pl.concat(texts)

    def list_invalid_cells(self, column: Column) -> list[InvalidCells]:
        return column.invalid_cells + (
            self.get_dictionary(column).invalid_cells if column.kind == "category" else []
        )

    def check_cells(self, column: Column, rows: IndexArray) -> None:
        """Raise `DataError` for the first invalid cell of `column` in the sorted `rows`."""
        for invalid in self.list_invalid_cells(column):
            if len(invalid_rows := invalid.intersect_rows(rows)):
                message = column.format_cell_error(invalid, invalid_rows[0])
                raise DataError(
                    f"{self.format_location(invalid_rows[0])}, column {column.name!r}: {message}"
                )

    def check_usable_as_labels(self, column: Column) -> None:
        """Raise `DataError` if distinct texts in the numeric `column` parse to the same value."""
        name = column.name
        if column.kind != "number" or name in self._usable_as_labels:
            return
        if column.moments.max_abs >= LONG_INTEGER:
            raise DataError(
                f"column {name!r} has numbers too long to tell apart exactly. "
                f"Set `types: {{{name}: category}}` to keep all their digits."
            )
        if not column.has_configured_type:
            check_spellings(column)
        self._usable_as_labels.add(name)

    def format_location(self, row: int) -> str:
        """Return the file and line of `row`, for error messages."""
        local_row = int(row)
        for part in self.partitions:
            if local_row < part.row_count:
                line = part.get_line_number(local_row)
                location = f"row {row + 1}" if line is None else f"line {line} (row {row + 1})"
                return f"{part.source}, {location}"
            local_row -= part.row_count
        raise IndexError(row)

    def check_totals(self, rows: IndexArray) -> None:
        """Raise `DataError` if `rows` mixes total rows with others. Totals alone are allowed."""
        for totals in self.total_rows:
            if 0 < len(total_rows := totals.intersect_rows(rows)) < len(rows):
                raise DataError(f"{self.format_location(total_rows[0])}: {totals.message}")


def format_level_names(kind: str, values: FloatArray, *, nan_to_null: bool = False) -> pl.Series:
    """Format `values` of `kind` as level or group names: 3, True or 2024-01-31."""
    if kind == "boolean":
        text = pl.Series(np.where(values == 0, "False", "True"))
    elif kind == "date":
        times = np.round(values * 86_400e3).astype("datetime64[ms]")
        text = pl.Series(np.datetime_as_string(times, unit="auto"))
    else:
        text = pl.Series(values + 0.0).cast(pl.String).str.strip_suffix(".0")
    return text.set(pl.Series(np.isnan(values)), None) if nan_to_null else text
