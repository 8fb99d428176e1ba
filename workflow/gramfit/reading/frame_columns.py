"""Conversion of one column of a pandas or Polars frame into a `Column`."""

import functools
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import polars as pl

from gramfit.arrays import Array, FloatArray, IndexArray
from gramfit.config.dataset import Dataset
from gramfit.data import tuning
from gramfit.data.chunks import ColumnChunk, encode_text, normalize_labels
from gramfit.data.column import Column, Kind, SourceType
from gramfit.data.missing_tokens import MissingTokens
from gramfit.data.moments import Moments
from gramfit.data.numbers import LONG_INTEGER, has_long_integers, mask_missing_codes
from gramfit.data.partition import Partition
from gramfit.data.store import open_store
from gramfit.data.table import format_level_names
from gramfit.reading.column_types import ColumnTyper

_NUMPY_TYPES = (pl.Int8, pl.UInt8, pl.Int16, pl.UInt16, pl.Int32, pl.Float32, pl.Float64)


@dataclass(frozen=True)
class NumberCells:
    """Numbers, booleans or days, as an `ArrayReader` that converts only the range read."""

    values: Any  # (rows,): a NumPy or pandas array, or a Polars series
    kind: Kind = "number"
    missing_words: MissingTokens | None = None  # its numbers, such as -999, are missing values
    local_days: FloatArray | None = None  # local time in days, for timestamps with a time zone

    def read(self, start: int = 0, stop: int | None = None) -> FloatArray:
        cells = self.values[start:stop]
        if isinstance(cells, pl.Series) and not cells.dtype.is_float():
            cells = cells.cast(pl.Float64)  # NumPy has no decimals or 128-bit integers
        values = np.asarray(cells)
        if self.missing_words:
            return mask_missing_codes(pl.Series(values), self.missing_words, ".").to_numpy()
        return values.astype(float, copy=False)

    def read_into(self, values: FloatArray, start: int) -> None:
        values[:] = self.read(start, start + len(values))


@dataclass(frozen=True)
class TextCells:
    """Dictionary-encoded text, as an `ArrayReader` of the codes."""

    codes: IndexArray  # (rows,): indices into `labels`, and -1 for a missing value
    labels: pl.Series
    kind: Kind | None  # None for mixed values, whose kind is detected as in a file
    is_verbatim: bool = False  # the frame holds strings, not values formatted as text
    level_order: tuple[str, ...] = ()  # of the levels, if the frame gives one

    def read(self, start: int = 0, stop: int | None = None) -> IndexArray:
        return self.codes[start:stop]

    def read_into(self, values: Array, start: int) -> None:
        values[:] = self.read(start, start + len(values))


@dataclass(frozen=True)
class UnsupportedCells:
    """A column whose data type is not supported."""

    description: str  # describes the values in the error message


FrameCells = NumberCells | TextCells | UnsupportedCells


class FrameReader(Protocol):
    """Access to a data frame's columns by index."""

    names: list[str]
    row_count: int

    def is_numeric(self, column_index: int) -> bool:
        """Return whether the column's dtype is numeric, without reading its values."""

    def get_boundary_labels(self, column_index: int) -> list[str]:
        """Return those of the column's first and last cells that are text."""

    def get_cells(self, column_index: int) -> FrameCells: ...


def convert_column(
    name: str,
    cells: FrameCells,
    part: Partition,
    settings: Dataset,
    configured_kind: Kind | None,
    is_id: bool,
    copy: bool = False,
) -> Column:
    """Return `cells` as a typed `Column`.

    `part` represents the frame, and `configured_kind` is the column's entry in `types`, if any.
    Unless `copy`, a numeric column shares the memory of `cells`.
    """
    if isinstance(cells, UnsupportedCells):
        message = (
            f"{part.source}: column {name!r} holds {cells.description}, "
            "not numbers, dates, booleans or labels. Convert it first."
        )
        return Column(name, [ColumnChunk(0, part.row_count, 0)], error_message=message)
    if isinstance(cells, NumberCells):
        # An id is exported with all its digits, which a float may not hold.
        if configured_kind in (None, cells.kind) and not (is_id and cells.kind == "number"):
            column = _build_numeric_column(
                name, cells, part.row_count, settings, configured_kind is not None, copy
            )
            if column.moments.max_abs < LONG_INTEGER or not has_long_integers(_to_series(cells)):
                return column
        cells = _format_as_text(cells)
    chunk = ColumnChunk(0, part.row_count, 0, cells, normalize_labels(cells.labels))
    column = Column(
        name, [chunk], sources=[SourceType(cells.kind, cells.is_verbatim, cells.level_order)]
    )
    read_options = (
        settings.read if cells.is_verbatim else settings.read.model_copy(update={"decimal": "."})
    )
    with open_store(None) as writer:
        ColumnTyper(
            read_options, MissingTokens.from_column(read_options, name), writer
        ).assign_kind(column, configured_kind)
    return column


def _build_numeric_column(
    name: str,
    cells: NumberCells,
    row_count: int,
    settings: Dataset,
    is_kind_configured: bool,
    copy: bool,
) -> Column:
    missing_tokens = MissingTokens.from_column(settings.read, name)
    missing_codes = missing_tokens if missing_tokens.configured and cells.kind == "number" else None
    chunks = []
    for start in range(0, row_count, tuning.FRAME_CHUNK_ROWS):
        view = cells.values[start : start + tuning.FRAME_CHUNK_ROWS]
        chunk_cells = NumberCells(
            _copy_numbers(view) if copy else view, missing_words=missing_codes
        )
        values = chunk_cells.read()
        chunks.append(
            ColumnChunk(start, len(values), 0, chunk_cells, None, Moments.from_values(values))
        )
    moments = sum((chunk.moments for chunk in chunks), Moments())
    source = SourceType(is_float32=_is_float32(cells.values.dtype))
    column = Column(name, chunks, cells.kind, is_kind_configured, moments, sources=[source])
    if cells.local_days is not None:
        offsets = NumberCells(cells.local_days - cells.values)
        column.utc_offsets = Column(name, [ColumnChunk(0, row_count, 0, offsets)])
    return column


def _copy_numbers(values: Any) -> Array:
    """Return `values` in memory of their own: a frame may wrap an array that its owner reuses."""
    if isinstance(values, pl.Series) and values.dtype not in _NUMPY_TYPES:
        values = values.cast(pl.Float64)
    return np.array(values)


@functools.cache
def _is_float32(dtype: Any) -> bool:
    """Return whether a NumPy, pandas or Polars `dtype` is a 32-bit float."""
    return str(dtype).lower().startswith(("float32", "float[pyarrow]", "sparse[float32"))


def _to_series(cells: NumberCells) -> pl.Series:
    values = cells.values
    return values if isinstance(values, pl.Series) else pl.Series(np.asarray(values))


def _format_as_text(cells: NumberCells) -> TextCells:
    if cells.kind != "number":
        text = format_level_names(
            cells.kind,
            cells.read() if cells.local_days is None else cells.local_days,
            nan_to_null=True,
        )
        return TextCells(*encode_text(text), cells.kind)
    numbers = _to_series(cells)
    if numbers.dtype.is_float():
        numbers = numbers.fill_nan(None)
    return TextCells(*encode_text(numbers.cast(pl.String)), "number")
