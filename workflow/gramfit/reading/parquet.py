"""The columns of a Parquet file or Delta table as plain numbers and text, with their types."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path

import polars as pl
lazy import pandas as pd

from gramfit.data import tuning
from gramfit.data.column import SourceType
from gramfit.data.dates import convert_durations_to_days, convert_to_local_times, get_fixed_offset
from gramfit.data.missing_tokens import MissingTokens
from gramfit.data.numbers import has_long_integers, mask_missing_codes
from gramfit.reading import delta
from gramfit.reading.parquet_schema import read_level_orders, read_pandas_categoricals, scan_file
from gramfit.text import normalize_name

READ_ERRORS = (pl.exceptions.PolarsError, pl.exceptions.PanicException)
_CALENDAR_DAYS = (-719_162, 2_932_897)  # 0001-01-01 and 10000-01-01, since 1970-01-01
_TICKS_PER_DAY = {"ms": 86_400 * 10**3, "us": 86_400 * 10**6, "ns": 86_400 * 10**9}


class ParquetFile:
    """A chunked Parquet reader. Columns of lists, structs, intervals or bytes are omitted.

    `path` is a Parquet file or a Delta table's commit, and `partition_keys` are constant columns.
    """

    def __init__(self, path: Path, partition_keys: Mapping[str, str | None]) -> None:
        is_delta = delta.is_commit(path)
        table = delta.scan_table(path) if is_delta else scan_file(path)
        schema = {name: dtype for name, dtype in table.collect_schema().items() if _is_flat(dtype)}
        self._schema = schema
        self._table = table
        # As text, so that a key has one type across the files.
        self._keys = {key: value for key, value in partition_keys.items() if key not in schema}
        categorical = set() if is_delta else read_pandas_categoricals(path)
        orders = read_level_orders(path) if pl.Categorical in schema.values() else {}
        self.names = [
            "" if name.startswith("__index_level") else normalize_name(name) for name in schema
        ]
        self.types = [
            _get_source_type(dtype, name in categorical, orders.get(name, ()))
            for name, dtype in schema.items()
        ]
        self.names += map(normalize_name, self._keys)
        self.types += [SourceType()] * len(self._keys)
        self.column_errors: dict[int, str] = {}  # by index, for the skipped columns

    def skip_unreadable_columns(self, missing_words: MissingTokens) -> bool:
        """Read each column alone, and record failures in `column_errors`.

        Returns whether there are both failures and readable columns.
        """
        for column_index, name in enumerate(self._schema):
            try:
                query = self._table.select(pl.selectors.by_name(name))
                for frame in query.collect_batches(chunk_size=tuning.PARQUET_CHUNK_CELLS):
                    _convert_cells(frame.to_series(), False, missing_words)
            except READ_ERRORS as error:
                self.column_errors[column_index] = str(error).partition("\n")[0]
        return 0 < len(self.column_errors) < len(self._schema)

    @property
    def numeric_indices(self) -> set[int]:
        """The indices of the numeric columns, which cannot hold the label of a total row."""
        return {
            column_index
            for column_index, dtype in enumerate(self._schema.values())
            if dtype.is_numeric()
        }

    def read_chunks(
        self, text_indices: set[int], missing_words: MissingTokens, skipped_indices: set[int]
    ) -> Iterator[dict[int, pl.Series]]:
        """Yield chunks of Float64 or String columns by index; `text_indices` are always String.

        Only the first chunk has the columns at `skipped_indices`.
        """
        chunk_rows = max(tuning.PARQUET_CHUNK_CELLS // max(len(self.names), 1), 1)
        text_indices = text_indices | {
            column_index
            for column_index, source in enumerate(self.types)
            if source.kind == "category"
        }
        index_by_name = {
            name: column_index
            for column_index, name in enumerate(self._schema)
            if column_index not in self.column_errors
        }
        # `pl.col` would treat a name such as ^a$ as a regex.
        table = self._table.select(pl.selectors.by_name(list(index_by_name)))
        queries = [table] if index_by_name else []
        if skipped_indices:  # at least one column must be read, for the row count
            kept_indices = [
                index
                for index, column_index in enumerate(index_by_name.values())
                if column_index not in skipped_indices
            ] or [0]
            queries = [table.head(chunk_rows), table.slice(chunk_rows).select(pl.nth(kept_indices))]
        for frame in (
            batch for query in queries for batch in query.collect_batches(chunk_size=chunk_rows)
        ):
            columns = {index_by_name[column.name]: column for column in frame}
            columns |= dict.fromkeys(
                self.column_errors, pl.Series(dtype=pl.String).clear(len(frame))
            )
            keys = (
                pl.repeat(value, len(frame), dtype=pl.String, eager=True)
                for value in self._keys.values()
            )
            cells = {
                column_index: _convert_cells(
                    column, column_index in text_indices, missing_words.select_column(column_index)
                )
                for column_index, column in columns.items()
            }
            yield cells | dict(enumerate(keys, len(self._schema)))


def _is_flat(dtype: pl.DataType) -> bool:
    storage_dtype = dtype.ext_storage() if isinstance(dtype, pl.BaseExtension) else dtype
    return not storage_dtype.is_nested() and storage_dtype != pl.Binary


def _get_period_frequency(dtype: pl.DataType) -> str | None:
    if isinstance(dtype, pl.BaseExtension) and dtype.ext_name() == "pandas.period":
        return str(json.loads(dtype.ext_metadata() or "")["freq"])
    return None


def _get_source_type(
    dtype: pl.DataType, is_categorical: bool, order: tuple[str, ...]
) -> SourceType:
    if dtype in (pl.String, pl.Categorical, pl.Enum):
        order = tuple(dtype.categories) if isinstance(dtype, pl.Enum) else order
        return SourceType("category", verbatim=True, order=order)
    if is_categorical or _get_period_frequency(dtype):
        return SourceType("category")
    return SourceType(
        "date" if dtype in (pl.Date, pl.Datetime) else None, is_float32=dtype == pl.Float32
    )


def _convert_cells(column: pl.Series, as_text: bool, missing_words: MissingTokens) -> pl.Series:
    if isinstance(column.dtype, pl.BaseExtension):
        frequency, column = _get_period_frequency(column.dtype), column.ext.storage()
        if frequency:
            return _format_periods(column, frequency)
    if column.dtype.is_numeric() and not as_text and not has_long_integers(column):
        return mask_missing_codes(column, missing_words, ".")
    if column.dtype == pl.Time and not as_text:
        column = column.cast(pl.Duration("ns"))
    if column.dtype == pl.Duration:
        days = pl.Series(convert_durations_to_days(column.to_numpy()), nan_to_null=True)
        return days.cast(pl.String) if as_text else days
    if column.dtype in (pl.Date, pl.Datetime):
        return _format_dates(column)
    return column.cast(pl.String)


def _format_dates(column: pl.Series) -> pl.Series:
    """Return dates or timestamps as text. One such as PostgreSQL's `infinity` is not a date."""
    dtype = column.dtype
    ticks_per_day = _TICKS_PER_DAY[dtype.time_unit] if isinstance(dtype, pl.Datetime) else 1
    days = column.to_physical() // ticks_per_day
    invalid_indices = (~days.is_between(*_CALENDAR_DAYS, closed="left")).arg_true()
    if len(invalid_indices):
        valid_dates = column.clone().scatter(invalid_indices, None)
        return _format_dates(valid_dates).scatter(invalid_indices, "out of range")
    if offset := get_fixed_offset(dtype):
        return convert_to_local_times(column).cast(pl.String) + offset
    return column.cast(pl.String)


def _format_periods(ordinals: pl.Series, frequency: str) -> pl.Series:
    distinct = ordinals.drop_nulls().unique()
    names = pd.PeriodIndex.from_ordinals(distinct.to_numpy(), freq=frequency).astype(str).tolist()
    return ordinals.replace_strict(distinct, names, default=None, return_dtype=pl.String)
