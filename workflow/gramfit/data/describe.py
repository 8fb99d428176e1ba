"""A dataset's summary for the report, at a cost that does not grow with its rows."""

import itertools
from collections.abc import Container, Iterable
from dataclasses import dataclass, field, replace

import numpy as np

from gramfit.arrays import FloatArray, IndexArray
from gramfit.data import tuning
from gramfit.data.column import Column
from gramfit.data.table import Table
from gramfit.text import fold_name

_MIN_ROWS_PER_LABEL = 5  # on average; fewer suggest names or identity numbers
_MAX_SMALL_LABEL_COUNT, _MIN_ROWS_PER_LABEL_SMALL = 10, 2  # as in a small experiment


@dataclass(frozen=True)
class ColumnSummary:
    """The descriptive statistics of one column."""

    name: str
    kind: str
    missing_count: int | None  # None for a text column too varied to count
    has_invalid_cells: bool = False
    statistics: list[float] = field(default_factory=list)  # mean, sd, min, quartiles, max
    level_count: int | None = None
    top_labels: list[tuple[str, int]] = field(default_factory=list)
    sampled_rows: int = 0  # if only sampled, the number of leading rows described
    is_redacted: bool = False  # it has only a name and a kind

    def redact(self) -> ColumnSummary:
        """Return a summary with only the name and the kind."""
        return ColumnSummary(self.name, self.kind, None, is_redacted=True)


@dataclass(frozen=True)
class StepRecord:
    """The settings and row counts of one step, for the report."""

    kind: str
    settings: str
    rows_in: int
    rows_out: int
    note: str


@dataclass(frozen=True)
class DatasetSummary:
    """The files, columns and steps of a dataset, for the report."""

    row_count: int
    files: list[tuple[str, str, int]]  # source, checksum, rows
    columns: list[ColumnSummary]  # the first few hundred
    column_count: int  # the number of columns
    quartile_sample_size: int  # the size of the sample behind the quartiles
    steps: list[StepRecord] = field(default_factory=list)

    def redact_except(self, used_columns: Container[str]) -> DatasetSummary:
        """Return a summary in which only `used_columns` have more than a name and a kind."""
        columns = [
            column if column.name in used_columns else column.redact() for column in self.columns
        ]
        return replace(self, columns=columns)


def has_identifying_labels(label_counts: IndexArray) -> bool:
    """Return whether labels with these row counts repeat so little that they may identify rows."""
    label_count = np.count_nonzero(label_counts)
    min_rows = (
        _MIN_ROWS_PER_LABEL if label_count > _MAX_SMALL_LABEL_COUNT else _MIN_ROWS_PER_LABEL_SMALL
    )
    return bool(label_counts.sum() < min_rows * label_count)


def describe_table(table: Table, sample_summaries: Iterable[ColumnSummary] = ()) -> DatasetSummary:
    """Return the summary of `table`, using `sample_summaries` for its unread columns."""
    files = [(part.source, part.sha256, part.row_count) for part in table.partitions]
    names, sample_size = table.names[: tuning.MAX_DESCRIBED_COLUMNS], _choose_sample_size(table)
    summaries = {
        summary.name: summary
        for summary in sample_summaries
        if summary.name in table.unread_columns
    }
    summaries |= {
        name: _summarize_column(table, name, sample_size)
        for name in names
        if name not in table.unread_columns
    }
    id_names = set(map(fold_name, table.settings.id))
    columns = [
        summaries[name].redact() if fold_name(name) in id_names else summaries[name]
        for name in names
        if name in summaries
    ]
    return DatasetSummary(table.row_count, files, columns, len(table.names), sample_size)


def describe_sample(sample: Table, names: Iterable[str]) -> list[ColumnSummary]:
    """Return summaries of the columns `names`, computed from the rows of `sample`."""
    sample_size, described_names = (
        _choose_sample_size(sample),
        itertools.islice(names, tuning.MAX_DESCRIBED_COLUMNS),
    )
    return [
        replace(_summarize_column(sample, name, sample_size), sampled_rows=sample.row_count)
        for name in described_names
    ]


def _choose_sample_size(table: Table) -> int:
    column_count = min(max(len(table.names), 1), tuning.MAX_DESCRIBED_COLUMNS)
    max_rows = min(tuning.QUARTILE_SAMPLE_ROWS, tuning.QUARTILE_SAMPLE_CELLS // column_count)
    run_count = max(max_rows // tuning.QUARTILE_RUN_ROWS, 4)
    return min(table.row_count, run_count * tuning.QUARTILE_RUN_ROWS)


def _summarize_column(table: Table, name: str, sample_size: int) -> ColumnSummary:
    if (column := table.find_column(name)).kind == "category":
        return _summarize_categorical(table, column)
    return _summarize_numeric(table, column, sample_size)


def _summarize_categorical(table: Table, column: Column) -> ColumnSummary:
    label_bytes = sum(chunk.label_bytes for chunk in column.chunks)
    # A dictionary built here is cached on the table, so shards need not rebuild it.
    if label_bytes > max(tuning.MAX_DESCRIBED_LABEL_BYTES, table.row_count / 4):
        return ColumnSummary(column.name, column.kind, None)
    dictionary = table.get_dictionary(column)
    listed_count = 0 if has_identifying_labels(dictionary.counts) else 5
    top_levels = np.argsort(-dictionary.counts, kind="stable")[:listed_count].tolist()
    return ColumnSummary(
        column.name,
        column.kind,
        table.count_missing(column),
        has_invalid_cells=bool(table.list_invalid_cells(column) or column.error_message),
        level_count=int(np.count_nonzero(dictionary.counts)),
        top_labels=[
            (dictionary.labels[level], int(dictionary.counts[level]))
            for level in top_levels
            if dictionary.counts[level]
        ],
    )


def _summarize_numeric(table: Table, column: Column, sample_size: int) -> ColumnSummary:
    moments, statistics = column.moments, []
    if moments.count:
        sample = _sample_values(column, table.row_count, sample_size)
        sample = sample[np.isfinite(sample)]
        quartiles = np.quantile(sample, [0.25, 0.5, 0.75]) if len(sample) else [np.nan] * 3
        standard_deviation = (
            (moments.sum_of_squares / (moments.count - 1)) ** 0.5 if moments.count > 1 else np.nan
        )
        statistics = [
            moments.total / moments.count,
            standard_deviation,
            moments.minimum,
            *quartiles,
            moments.maximum,
        ]
    has_invalid_cells = bool(column.invalid_cells or column.error_message)
    return ColumnSummary(
        column.name, column.kind, table.count_missing(column), has_invalid_cells, statistics
    )


def _sample_values(column: Column, row_count: int, sample_size: int) -> FloatArray:
    """Return `sample_size` values of `column`, read in evenly spaced contiguous runs."""
    if sample_size == row_count:
        return column.read(0, row_count)
    run_length = tuning.QUARTILE_RUN_ROWS
    starts = np.linspace(0, row_count - run_length, sample_size // run_length).astype(int).tolist()
    return np.concatenate([column.read(start, start + run_length) for start in starts])
