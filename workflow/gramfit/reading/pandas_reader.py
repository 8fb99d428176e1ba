"""Column access for a pandas frame. Polars' conversion needs pyarrow and converts all columns."""

from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd
import polars as pl

from gramfit.arrays import Array, IndexArray
from gramfit.data.chunks import narrow_codes
from gramfit.data.column import Kind
from gramfit.data.dates import convert_durations_to_days, convert_times_to_days
from gramfit.errors import DataError
from gramfit.reading.frame_columns import FrameCells, NumberCells, TextCells, UnsupportedCells


class PandasReader:
    """The `FrameReader` for pandas. The index is not a column."""

    def __init__(self, frame: pd.DataFrame, source: str) -> None:
        if frame.columns.nlevels > 1:
            raise DataError(
                f"{source} has {frame.columns.nlevels} levels of column names. Give each column "
                "one name, as with `frame.columns = ['_'.join(map(str, c)) for c in frame]`."
            )
        self.names, self.row_count = list(map(str, frame.columns.tolist())), len(frame)
        self._frame = frame.copy(deep=False)  # the user may add or drop columns later
        self._frame.columns = pd.RangeIndex(len(self.names))  # twice as fast as `iloc`
        self._dtype_kinds = [dtype.kind for dtype in frame.dtypes.tolist()]

    def is_numeric(self, column_index: int) -> bool:
        return self._dtype_kinds[column_index] in "fiu"

    def get_boundary_labels(self, column_index: int) -> list[str]:
        if self._dtype_kinds[column_index] not in "OU":
            return []
        cells = self._frame[column_index].array
        return [cell for cell in (cells[0], cells[-1]) if isinstance(cell, str)]

    def get_cells(self, column_index: int) -> FrameCells:
        series = self._frame[column_index]
        if isinstance(series.dtype, pd.ArrowDtype) and getattr(
            series.dtype.pyarrow_dtype, "ordered", False
        ):
            series = series.array.__arrow_array__().to_pandas()  # an ordered Categorical
        dtype = series.dtype
        if isinstance(dtype, pd.DatetimeTZDtype):
            utc, local_times = series.dt.tz_convert(None), series.dt.tz_localize(None)
            days = convert_times_to_days(utc.to_numpy())
            return NumberCells(
                days, "date", local_days=convert_times_to_days(local_times.to_numpy())
            )
        if isinstance(dtype, pd.CategoricalDtype):
            codes, used_levels = series.array.factorize()
            labels = dtype.categories.take(used_levels.codes)
            verbatim = pd.api.types.is_string_dtype(labels)
            texts = labels.astype(str)
            order = tuple(texts.take(np.argsort(used_levels.codes)).tolist())
            return _build_text_cells(codes, texts, "category", verbatim, order)
        if isinstance(dtype, np.dtype | pd.SparseDtype):
            return _convert_numpy_array(series.to_numpy())
        if dtype.kind in "fiub":
            return _convert_nullable_series(series)
        return _convert_object_array(np.asarray(series.array, object))


def _convert_numpy_array(values: Array) -> FrameCells:
    match values.dtype.kind:
        case "f" | "i" | "u":
            return NumberCells(values)
        case "b":
            return NumberCells(values, "boolean")
        case "M":
            return NumberCells(convert_times_to_days(values), "date")
        case "m":
            return NumberCells(convert_durations_to_days(values))
        case _:
            return _convert_object_array(values.astype(object, copy=False))


def _convert_nullable_series(series: pd.Series) -> NumberCells:
    if series.dtype.kind == "f":
        return NumberCells(series.array)
    if series.dtype.kind == "b":
        return NumberCells(series.to_numpy(float, na_value=np.nan), "boolean")
    # Polars keeps exact integers alongside nulls, where NumPy would need floats.
    integers = pl.Series(series.to_numpy(series.dtype.numpy_dtype, copy=True, na_value=0))
    return NumberCells(integers.scatter(np.flatnonzero(series.isna()), None))


def _convert_object_array(values: Array) -> FrameCells:
    """Convert `values`, Python objects of shape (rows,), according to their inferred type."""
    inferred_type = pd.api.types.infer_dtype(values, skipna=True)
    if inferred_type == "string":
        codes, labels = pd.factorize(values)
        return _build_text_cells(codes, labels, "category", verbatim=True)
    is_present = ~pd.isna(values)
    if not is_present.all():  # `skipna` does not skip every kind of missing value
        inferred_type = pd.api.types.infer_dtype(values[is_present])
    if inferred_type in ("floating", "mixed-integer-float", "empty"):
        return NumberCells(np.where(is_present, values, np.nan).astype(float))
    if inferred_type == "timedelta":
        return _convert_numpy_array(
            pd.to_timedelta(np.where(is_present, values, pd.NaT)).to_numpy()
        )
    for cell_type in dict.fromkeys(map(type, values[is_present])):
        if issubclass(cell_type, Collection | complex) and not issubclass(cell_type, str):
            return UnsupportedCells(f"values of type {cell_type.__name__}")
    # Format as text before factorizing, since 1, 1.0 and True are equal in Python.
    strings = np.full(len(values), None)
    strings[is_present] = list(map(str, values[is_present]))
    is_text = inferred_type == "string"
    codes, labels = pd.factorize(strings)
    kind: Kind | None = "category" if is_text or inferred_type == "period" else None
    return _build_text_cells(codes, labels, kind, verbatim=is_text)


def _build_text_cells(
    codes: IndexArray, labels: Any, kind: Kind | None, verbatim: bool, order: tuple[str, ...] = ()
) -> FrameCells:
    try:
        text = pl.Series(labels.tolist(), dtype=pl.String)
    except UnicodeEncodeError:
        return UnsupportedCells("text that is not valid Unicode")
    return TextCells(narrow_codes(codes, len(text)), text, kind, verbatim, order)
