"""Opening a Parquet file with Polars, and what its metadata holds that Polars does not report."""

import base64
import functools
import json
import os
import struct
from pathlib import Path

import polars as pl
lazy import arro3.core
lazy import arro3.io

from gramfit.errors import DataError

# Without these, Polars panics on a whole file for one column: an interval, or a zone like +05:30.
_POLARS_FLAGS = ("POLARS_IMPORT_INTERVAL_AS_STRUCT", "POLARS_IGNORE_TIMEZONE_PARSE_ERROR")
# Indices of fields in the FlatBuffers tables of Arrow's Message.fbs and Schema.fbs.
_MESSAGE_HEADER, _SCHEMA_FIELDS, _FIELD_DICTIONARY, _DICTIONARY_IS_ORDERED = 2, 1, 4, 2


@functools.cache
def _set_polars_flags() -> None:
    os.environ.update(dict.fromkeys(_POLARS_FLAGS, "1"))
    pl.Config.reload_env_vars()


def scan_file(path: Path) -> pl.LazyFrame:
    """Return the file's rows, with timestamps in microseconds at the finest.

    Polars reads INT96 timestamps as nanoseconds by default, and clamps them to 1677 to 2262.
    """
    _set_polars_flags()
    table = pl.scan_parquet(path, glob=False, hive_partitioning=False)
    schema = table.collect_schema()
    coarser_types = {
        name: pl.Datetime("us")
        for name, dtype in schema.items()
        if isinstance(dtype, pl.Datetime) and dtype.time_unit == "ns" and not dtype.time_zone
    }
    if not coarser_types:
        return table
    return pl.scan_parquet(
        path,
        glob=False,
        hive_partitioning=False,
        schema={**schema, **coarser_types},
        cast_options=pl.ScanCastOptions(datetime_cast="nanosecond-downcast"),
    )


def read_pandas_categoricals(path: Path) -> set[str]:
    """Return the names of the categorical columns. Parquet keeps that type only for strings."""
    columns = json.loads(pl.read_parquet_metadata(path).get("pandas", "{}")).get("columns", [])
    return {c.get("field_name") for c in columns if c.get("pandas_type") == "categorical"}


def read_level_orders(path: Path) -> dict[str, tuple[str, ...]]:
    """Return the levels of each ordered dictionary column, by its name."""
    message = base64.b64decode(pl.read_parquet_metadata(path).get("ARROW:schema", ""))
    if not message or not (column_indices := _find_ordered_columns(message)):
        return {}
    try:
        batch = next(arro3.io.read_parquet(path, batch_size=1), None)
    except Exception as error:  # arro3 raises no narrower type
        raise DataError(f"the levels of its ordered categoricals cannot be read: {error}") from None
    return (
        {
            batch.column_names[index]: tuple(
                arro3.core.dictionary_dictionary(batch.column(index)).to_pylist()
            )
            for index in column_indices
        }
        if batch is not None
        else {}
    )


def _find_ordered_columns(message: bytes) -> list[int]:
    """Return the indices of the ordered dictionaries in an Arrow IPC schema `message`.

    Polars and arro3 both discard that flag.
    """

    def unpack(code: str, offset: int) -> int:
        return int(struct.unpack_from(f"<{code}", message, offset)[0])

    def dereference(offset: int) -> int:
        return offset + unpack("I", offset)

    def find_field(table: int, index: int) -> int:
        """Return the offset of a field of `table`, or 0 if it has its default value."""
        vtable, slot = table - unpack("i", table), 4 + 2 * index
        distance = unpack("H", vtable + slot) if slot < unpack("H", vtable) else 0
        return distance and table + distance

    def is_ordered(field: int) -> bool:
        dictionary = find_field(field, _FIELD_DICTIONARY)
        flag = dictionary and find_field(dereference(dictionary), _DICTIONARY_IS_ORDERED)
        return bool(flag and message[flag])

    root = dereference(8 if message.startswith(b"\xff" * 4) else 4)  # after the length prefix
    schema = dereference(find_field(root, _MESSAGE_HEADER))
    fields = dereference(find_field(schema, _SCHEMA_FIELDS))
    indices = range(unpack("I", fields))
    return [index for index in indices if is_ordered(dereference(fields + 4 + 4 * index))]
