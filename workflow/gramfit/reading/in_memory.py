"""Tables that are held in memory, from a data frame or from files. Nothing is written to disk."""

import functools
import sys
from collections.abc import Collection
from pathlib import Path
from typing import Any

import polars as pl

from gramfit.config.dataset import Dataset
from gramfit.data import tuning
from gramfit.data.column import Column
from gramfit.data.partition import Partition
from gramfit.data.table import Table
from gramfit.errors import DataError
from gramfit.parallel import map_ordered
from gramfit.reading.assemble import assemble_table
from gramfit.reading.column_projection import ALL_COLUMNS
from gramfit.reading.frame_columns import FrameReader, convert_column
from gramfit.reading.headers import apply_configured_names, match_column_names
from gramfit.reading.ingest import ingest_file
from gramfit.reading.lazy_loading import enable_lazy_loading
from gramfit.reading.missing_codes import flag_missing_codes
from gramfit.reading.polars_reader import PolarsReader
from gramfit.reading.totals import find_totals, may_be_total_label
from gramfit.text import fold_name, normalize_name
lazy from gramfit.reading.pandas_reader import PandasReader


def read_table_from_files(
    name: str,
    paths: list[Path],
    settings: Dataset,
    *,
    strict: bool = True,
    projected_columns: Collection[str] = (ALL_COLUMNS,),
) -> Table:
    """Return a table of the files at `paths`, parsed as in the workflow, not `settings.source`.

    Unless `strict`, columns that `settings` names may be absent, as in new rows to predict.
    In a large file, only the projected columns are parsed until another is requested.
    """
    if not paths:
        raise DataError(f"dataset {name!r} has no files")
    if settings.sha256 and len(settings.sha256) != len(paths):
        raise DataError(
            f"dataset {name!r}: `sha256` needs one checksum for each file, "
            f"got {len(settings.sha256)} for {len(paths)} files"
        )
    checksums = settings.sha256 or (None,) * len(paths)

    def ingest_part(file_index: int) -> Partition:
        return ingest_file(
            paths[file_index].absolute(),
            str(paths[file_index]),
            checksums[file_index],
            settings,
            None,
            projected_columns,
        )

    # Small files are parsed in parallel. A large file uses the threads for its chunks.
    are_small = all(path.is_file() and path.stat().st_size < tuning.CHUNK_BYTES for path in paths)
    parts = list((map_ordered if are_small else map)(ingest_part, range(len(paths))))
    return enable_lazy_loading(assemble_table(name, settings, parts, None, strict=strict), None)


def read_table_from_frame(
    name: str, frame: Any, settings: Dataset, *, strict: bool = True, copy: bool = False
) -> Table:
    """Return a table of a pandas or Polars `frame`, whose columns are converted on first access.

    Unless `strict`, columns that `settings` names may be absent, as in new rows to predict.
    With `copy`, a converted column no longer shares memory with `frame`.
    """
    source = f"data frame {name!r}"
    reader = _create_reader(frame, source)
    if not (reader.row_count and reader.names):
        raise DataError(f"{source} has no {'rows' if reader.names else 'columns'}")
    part = Partition(
        source,
        names=apply_configured_names(list(map(normalize_name, reader.names)), settings.read),
        row_count=reader.row_count,
    )
    matched = match_column_names([part])
    frame_indices = matched.column_indices[:, 0].tolist()
    id_names = set(map(fold_name, settings.id))

    @functools.cache
    def load_column(column_index: int) -> Column:
        column_name, cells = (
            matched.names[column_index],
            reader.get_cells(frame_indices[column_index]),
        )
        column = convert_column(
            column_name,
            cells,
            part,
            settings,
            configured_kinds.get(column_name),
            fold_name(column_name) in id_names,
            copy,
        )
        column.error_message = matched.error_messages.get(column_index, column.error_message)
        flag_missing_codes(column)
        return column

    table = Table(name, settings, [part], matched.names, load_column)
    if not isinstance(reader, PolarsReader):
        table.frame_index = frame.index.copy(deep=True)
    configured_kinds = table.resolve_configured_kinds(strict)
    # Searching every text column for totals would convert them all, so check only the end rows.
    label_indices = [
        column_index
        for column_index, frame_index in enumerate(frame_indices)
        if any(map(may_be_total_label, reader.get_boundary_labels(frame_index)))
    ]
    numeric_indices = [
        column_index
        for column_index, frame_index in enumerate(frame_indices)
        if reader.is_numeric(frame_index)
    ]
    table.total_rows = find_totals(table, range(part.row_count), label_indices, numeric_indices)
    return table


def _create_reader(frame: Any, source: str) -> FrameReader:
    if isinstance(frame, pl.DataFrame | pl.LazyFrame):
        return PolarsReader(frame, source)
    # A pandas frame implies that pandas is loaded, so its slow import is never needed here.
    if (pandas := sys.modules.get("pandas")) and isinstance(frame, pandas.DataFrame):
        return PandasReader(frame, source)
    raise DataError(f"{source} must be a pandas or Polars DataFrame, not {type(frame).__name__}")
