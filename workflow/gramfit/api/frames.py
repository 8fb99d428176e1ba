"""A result table as a pandas frame. Polars' own conversion would need pyarrow."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl
lazy import pandas as pd

from gramfit.data.table import Table


def to_pandas(table: pl.DataFrame) -> pd.DataFrame:
    """Return `table` as a pandas frame. What would be an empty CSV cell is a missing value."""
    string_dtype = pd.StringDtype(na_value=np.nan)

    def convert_column(column: pl.Series) -> Any:
        values = column.to_numpy(writable=True)
        if column.dtype == pl.String:
            values[values == ""] = None
            return pd.array(values, string_dtype, copy=False)
        if column.dtype == pl.Boolean and column.has_nulls():
            return pd.array(values, "boolean")
        if values.dtype.kind == "f":
            values[np.isinf(values)] = np.nan
        return values

    return pd.DataFrame({column.name: convert_column(column) for column in table}, copy=False)


def to_indexed_pandas(table: pl.DataFrame, sources: Mapping[int, Table]) -> pd.DataFrame:
    """Return a per-row `table` with the pandas index of the rows that it is about.

    `sources` maps each spec's number to the table whose rows its `row` counts. Unless they all come
    from pandas frames, the index is pandas' default.
    """
    frame = to_pandas(table)
    indexes = {id(source): source.frame_index for source in sources.values()}
    if frame.empty or any(index is None for index in indexes.values()):
        return frame
    first_index, *other_indexes = indexes.values()
    starts = dict(zip(indexes, itertools.accumulate(map(len, indexes.values()), initial=0)))
    offsets = {spec: starts[id(source)] for spec, source in sources.items()}
    positions = table["spec"].replace_strict(offsets) + table["row"] - 1
    frame.index = (first_index.append(other_indexes) if other_indexes else first_index).take(
        positions.to_numpy()
    )
    return frame
