"""A dataset as passes read it: a schema, and row blocks with lazily loaded columns."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from gramfit.arrays import BoolArray, FloatArray, IndexArray
from gramfit.data.codebook import Codebook
from gramfit.data.numbers import round_float32_to_decimal
from gramfit.data.schema import Labels, Schema, look_up_codes
from gramfit.data.table import Table
from gramfit.errors import DataError

_EMPTY_CODEBOOK = Codebook()


class RowReader:
    """Reads a table's columns by name, with their kinds, labels and codebooks."""

    def __init__(self, table: Table) -> None:
        self.table = table

    def __len__(self) -> int:
        return self.table.row_count

    def resolve_name(self, name: str) -> str:
        """Return the dataset's exact spelling of the column name `name`."""
        return self.table.resolve_name(name)

    def get_kind(self, name: str) -> str:
        return (
            "number"
            if name in self.table.numeric_columns.index_by_name
            else self.table.find_column(name).kind
        )

    def get_labels(self, name: str) -> Labels:
        dictionary = self.table.get_dictionary(self.table.find_column(name))
        return Labels(dictionary.labels, dictionary.values, dictionary.folds_case, dictionary.order)

    def get_codebook(self, name: str) -> Codebook:
        return (
            _EMPTY_CODEBOOK
            if name in self.table.numeric_columns.index_by_name
            else self.table.find_column(name).codebook
        )

    def build_schema(self, names: Iterable[str]) -> Schema:
        kinds = {name: self.get_kind(name) for name in names}
        labels = {name: self.get_labels(name) for name, kind in kinds.items() if kind == "category"}
        codebooks = {name: self.get_codebook(name) for name in kinds}
        return Schema(self.table.name, kinds, labels, codebooks, self.table.settings.panel)

    def read(self, name: str, start: int, stop: int) -> FloatArray:
        """Return rows `start:stop` of column `name` as floats or level codes, NaN where missing."""
        return self.table.read(self.table.find_column(name), start, stop)

    def get_block(self, start: int, stop: int) -> Block:
        return Block(
            self,
            np.arange(start, stop),
            lambda name: self.read(name, start, stop),
            fetch_numeric=lambda names: self.table.read_matrix(names, start, stop),
        )

    def get_numeric_mask(self, names: Sequence[str]) -> BoolArray:
        """Return a mask of the `names` known to be numeric and valid without loading them."""
        return self.table.numeric_columns.find_indices(names) >= 0


@dataclass
class Block:
    """A subset of a dataset's rows. Each column is read on first use."""

    reader: RowReader
    row_indices: IndexArray  # sorted zero-based row indices in the dataset
    fetch: Callable[[str], FloatArray]
    _columns: dict[str, FloatArray] = field(default_factory=dict)
    codes: dict[object, IndexArray] = field(default_factory=dict)  # cached by each `GroupIndex`
    fetch_numeric: Callable[[Sequence[str]], FloatArray] | None = None  # gives shape (rows, names)

    @classmethod
    def create_synthetic(
        cls, rows: RowReader, row_count: int, fetch: Callable[[str], FloatArray]
    ) -> Block:
        """Return a synthetic block. Its row indices are negative, so they match no invalid cell."""
        return cls(rows, np.arange(-row_count, 0), fetch)

    def with_values(self, name: str, values: FloatArray) -> Block:
        return Block(self.reader, self.row_indices, self.get_values, {name: values})

    def __len__(self) -> int:
        return len(self.row_indices)

    def filter_rows(self, row_mask: BoolArray) -> Block:
        """Return the block of the rows selected by `row_mask`."""
        if row_mask.all():
            return self
        indices = np.flatnonzero(row_mask)
        return Block(
            self.reader,
            self.row_indices[indices],
            lambda name: self.get_values(name)[indices],
            codes={keys: codes[indices] for keys, codes in self.codes.items()},
            fetch_numeric=lambda names: self.read_matrix(names).T[:, indices].T,
        )

    def format_location(self, row: int | np.integer) -> str:
        """Return the file and line of the block's `row`, for error messages."""
        return self.reader.table.format_location(self.row_indices[row])

    def check_cells(self, names: Iterable[str]) -> None:
        """Raise `DataError` for the first invalid cell of the columns `names`."""
        table = self.reader.table
        for name in names:
            if name not in table.numeric_columns.index_by_name:
                table.check_cells(table.find_column(name), self.row_indices)

    def check_measurements(self, names: Iterable[str]) -> None:
        """Raise for a code such as 9 = Refusal in the columns `names`, used as numbers."""
        for name in names:
            codebook = self.reader.get_codebook(name)
            codes, values = codebook.nonresponse_codes, self.get_values(name)
            if len(invalid_rows := np.flatnonzero(np.isin(values, codes))):
                message = codebook.describe_nonresponse(name, values[invalid_rows[0]], codes)
                raise DataError(
                    f"{self.format_location(invalid_rows[0])}, column {name!r}: {message}"
                )

    def get_values(self, name: str) -> FloatArray:
        """Return column `name` as floats or level codes, with NaN where missing."""
        if name not in self._columns:
            self._columns[name] = self.fetch(name)
        return self._columns[name]

    def get_key_values(self, name: str) -> FloatArray:
        """Return the values of column `name` for use as a grouping key."""
        column = self.reader.table.find_column(name)
        if self.reader.get_kind(name) == "category":
            return self.get_values(name)
        self.reader.table.check_usable_as_labels(column)
        return (
            round_float32_to_decimal(self.get_values(name))
            if column.is_float32
            else self.get_values(name)
        )

    def get_numeric_values(self, name: str) -> FloatArray:
        """Return the values of column `name` for arithmetic, converting numeric labels."""
        if self.reader.get_kind(name) != "category":
            return self.get_values(name)
        labels = self.reader.get_labels(name)
        if labels.values is None and len(labels):
            raise DataError(
                f"column {name!r} holds labels such as {labels.texts[0]!r}, not numbers. "
                f"If it should be numbers, `types: {{{name}: number}}` shows where it is not."
                + " As a response, two labels need `family: binomial`."
                * (len(labels) == 2)
            )
        return look_up_codes(
            np.empty(0) if labels.values is None else labels.values, self.get_values(name)
        )

    def read_matrix(self, names: Sequence[str]) -> FloatArray:
        """Return the numeric values of the columns `names`, shape (rows, names), uncached."""
        is_numeric = self.reader.get_numeric_mask(names) & (self.fetch_numeric is not None)
        if self.fetch_numeric and is_numeric.all():
            return self.fetch_numeric(names)
        values = np.empty((len(names), len(self)))
        if self.fetch_numeric and is_numeric.any():
            values[is_numeric] = self.fetch_numeric(list(itertools.compress(names, is_numeric))).T
        for index in np.flatnonzero(~is_numeric).tolist():
            values[index] = Block(
                self.reader, self.row_indices, self._read_uncached
            ).get_numeric_values(names[index])
        return values.T

    def _read_uncached(self, name: str) -> FloatArray:
        return self._columns[name] if name in self._columns else self.fetch(name)

    def get_remainders(self, name: str) -> FloatArray | None:
        """Return the rounding errors of column `name`, or None if it has no long integers."""
        if self.reader.get_kind(name) == "category":
            by_code = self.reader.get_labels(name).remainders
            return None if by_code is None else look_up_codes(by_code, self.get_values(name))
        remainders = self.reader.table.find_column(name).remainders
        return None if remainders is None else np.nan_to_num(remainders.take(self.row_indices))

    def get_local_times(self, name: str) -> FloatArray | None:
        """Return column `name` in local time, as days, or None if it has no time zone."""
        if (offsets := self.reader.table.find_column(name).utc_offsets) is None:
            return None
        return np.asarray(self.get_values(name) + np.nan_to_num(offsets.take(self.row_indices)))

    def get_texts(self, name: str) -> pl.Series:
        """Return the label of each row of the categorical column `name`."""
        codes = pl.Series(self.get_values(name), nan_to_null=True).cast(pl.UInt32)
        return self.reader.get_labels(name).texts.extend_constant(None, 1).gather(codes)


@dataclass(frozen=True)
class Shard:
    """One of `count` equal ranges of a dataset's rows. The default is all of them."""

    index: int = 0
    count: int = 1

    def iter_ranges(self, row_count: int, block_size: int) -> Iterator[tuple[int, int]]:
        """Yield each block's start and stop. An empty shard yields one, to give a partial sum."""
        start, stop = (row_count * index // self.count for index in (self.index, self.index + 1))
        for index in range(start, max(stop, start + 1), block_size):
            yield index, min(index + block_size, stop)


ALL_ROWS = Shard()
