"""Assembly of a dataset's ingested files into one table."""

import itertools
from pathlib import Path

import numpy as np

from gramfit.arrays import BoolArray, FloatArray, IndexArray
from gramfit.config.dataset import Dataset
from gramfit.data.column import Column, ColumnChunkSource
from gramfit.data.missing_tokens import MissingTokens
from gramfit.data.moments import merge_column_moments
from gramfit.data.numeric_columns import NumericColumns, StoredColumns
from gramfit.data.partition import Partition, get_default_source_type
from gramfit.data.store import open_store
from gramfit.data.stored_chunks import ChunkContents
from gramfit.data.table import Table
from gramfit.errors import DataError, format_names
from gramfit.reading.column_types import ColumnTyper
from gramfit.reading.headers import ABSENT_INDEX, match_column_names
from gramfit.reading.missing_codes import flag_missing_codes, is_missing_code
from gramfit.reading.totals import find_table_totals
from gramfit.reading.value_labels import attach_labels

_ABSENT_COLUMN_MESSAGE = (
    "this file has no such column. Rename the column there, or count it as "
    "missing with `read.fill_absent: true`."
)


def assemble_table(
    name: str,
    settings: Dataset,
    parts: list[Partition],
    output_path: Path | None,
    *,
    strict: bool = True,
) -> Table:
    """Return a table of the rows of `parts`, in order, with one type for each column.

    The values of text cells are stored at `output_path`, or in memory if it is None.
    Unless `strict`, columns that `settings` names may be absent.
    """
    if not any(part.row_count for part in parts):
        raise DataError(
            f"{format_names(part.source for part in parts)}: a header, but no data rows"
        )
    matched, stored_chunks = match_column_names(parts), [part.chunks for part in parts]
    names, columns = matched.names, StoredColumns(matched.names)
    table = Table(name, settings, parts, names, columns)
    configured_kinds = table.resolve_configured_kinds(strict)
    moments, is_unread, has_text, needs_typing = _summarize_columns(parts, matched.column_indices)
    needs_typing[
        [*matched.error_messages, *(table.index_by_name[name] for name in configured_kinds)]
    ] = True
    for column_index in np.flatnonzero(moments[:, 3] <= -9).tolist():
        needs_typing[column_index] |= is_missing_code(moments[column_index, 3])
    is_numeric = ~(is_unread | has_text | needs_typing)
    numeric_indices = {
        names[column_index]: column_index for column_index in np.flatnonzero(is_numeric).tolist()
    }
    table.numeric_columns = columns.numeric_columns = NumericColumns(
        stored_chunks, numeric_indices, matched.column_indices, moments
    )
    has_value = has_text | (moments[:, 0] > 0)
    table.unread_columns = {
        names[column_index]: bool(has_value[column_index])
        for column_index in np.flatnonzero(is_unread).tolist()
    }

    row_offsets = itertools.accumulate((part.row_count for part in parts), initial=0)
    part_rows = list(itertools.starmap(range, itertools.pairwise(row_offsets)))
    with open_store(output_path) as writer:
        for column_index in np.flatnonzero(~is_numeric & ~is_unread).tolist():
            part_indices = [
                None if index == ABSENT_INDEX else index
                for index in matched.column_indices[column_index].tolist()
            ]
            columns.built_columns[column_index] = column = Column(
                names[column_index],
                ColumnChunkSource(stored_chunks, part_indices),
                error_message=matched.error_messages.get(column_index),
                sources=list(map(Partition.get_source_type, parts, part_indices)),
            )
            for rows, part_index in zip(part_rows, part_indices):
                if part_index is None and not settings.read.fill_absent:
                    column.add_invalid_cells(
                        [np.arange(rows.start, rows.stop)], _ABSENT_COLUMN_MESSAGE
                    )
            missing_tokens = MissingTokens.from_column(settings.read, column.name)
            typer = ColumnTyper(settings.read, missing_tokens, writer)
            typer.assign_kind(column, configured_kinds.get(column.name))
    for column in columns.built_columns.values():
        flag_missing_codes(column)
        attach_labels(column)
    if not table.unread_columns:  # otherwise `enable_lazy_loading` searches the unread columns too
        table.total_rows = find_table_totals(table, list(columns.built_columns), range(len(names)))
    return table


def _summarize_columns(
    parts: list[Partition], column_indices: IndexArray
) -> tuple[FloatArray, BoolArray, BoolArray, BoolArray]:
    """Return the moments of each column's numeric cells, shape (columns, 5), and three masks.

    The masks mark the columns that are unread, that have text, and that a file lacks or types.
    `column_indices` has shape (columns, parts).
    """
    moments = np.zeros((len(column_indices), 5))
    is_unread, has_text, needs_typing = np.zeros((3, len(column_indices)), bool)
    for part, part_indices in zip(parts, column_indices.T):
        typed_indices = [
            column_index
            for column_index, source in part.types.items()
            if source != get_default_source_type(".")
        ]
        needs_typing |= np.isin(part_indices, [ABSENT_INDEX, *typed_indices])
        is_unread |= np.isin(part_indices, list(part.unread_indices))
        for chunk in part.chunks:
            entries = chunk.read_contents().entries[part_indices]
            entries[part_indices == ABSENT_INDEX] = 0
            contents = ChunkContents(entries)
            has_text |= contents.is_text
            moments = merge_column_moments(moments, contents.moments)
    return moments, is_unread, has_text, needs_typing
