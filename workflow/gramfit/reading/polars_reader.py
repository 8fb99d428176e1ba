"""Column access for a Polars frame."""

import polars as pl

from gramfit.data.chunks import encode_text
from gramfit.data.dates import (
    convert_durations_to_days,
    convert_times_to_days,
    convert_to_local_times,
)
from gramfit.errors import DataError
from gramfit.reading.frame_columns import FrameCells, NumberCells, TextCells, UnsupportedCells

_TEXT_DTYPES = (pl.String, pl.Categorical, pl.Enum)


class PolarsReader:
    """The `FrameReader` for Polars."""

    def __init__(self, frame: pl.DataFrame | pl.LazyFrame, source: str) -> None:
        if isinstance(frame, pl.LazyFrame):
            # Collect all columns once, because a query's row order may vary between runs.
            try:
                frame = frame.collect()
            except (pl.exceptions.PolarsError, OSError) as error:
                cause = str(error).partition("\n")[0]
                raise DataError(f"{source} could not be collected: {cause}") from error
        self.names, self.row_count, self._columns = frame.columns, frame.height, frame.get_columns()

    def is_numeric(self, column_index: int) -> bool:
        return self._columns[column_index].dtype.is_numeric()

    def get_boundary_labels(self, column_index: int) -> list[str]:
        series = self._columns[column_index]
        return list(filter(None, (series[0], series[-1]))) if series.dtype in _TEXT_DTYPES else []

    def get_cells(self, column_index: int) -> FrameCells:
        series = self._columns[column_index]
        dtype = series.dtype
        if dtype.is_numeric() or dtype == pl.Null:
            return NumberCells(series)
        if dtype in _TEXT_DTYPES:
            order = tuple(dtype.categories) if isinstance(dtype, pl.Enum) else ()
            codes, labels = encode_text(series.cast(pl.String))
            return TextCells(codes, labels, "category", is_verbatim=True, level_order=order)
        if dtype == pl.Boolean:
            return NumberCells(series, "boolean")
        if dtype in (pl.Date, pl.Datetime):
            has_time_zone = isinstance(dtype, pl.Datetime) and dtype.time_zone
            local_days = (
                convert_times_to_days(convert_to_local_times(series).to_numpy())
                if has_time_zone
                else None
            )
            return NumberCells(
                convert_times_to_days(series.to_numpy()), "date", local_days=local_days
            )
        if dtype == pl.Time:
            return NumberCells(convert_durations_to_days(series.cast(pl.Duration("ns")).to_numpy()))
        if dtype == pl.Duration:
            return NumberCells(convert_durations_to_days(series.to_numpy()))
        return UnsupportedCells(f"values of type {dtype}")
