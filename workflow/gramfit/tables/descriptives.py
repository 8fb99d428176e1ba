"""A dataset's summary statistics by group, from one pass, and the tests that compare groups."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy.special import chdtrc, fdtrc

from gramfit.arrays import FloatArray
from gramfit.config.publication import Publication
from gramfit.data.column import Column
from gramfit.data.describe import has_identifying_labels
from gramfit.data.moments import Moments
from gramfit.data.rows import Block, RowReader
from gramfit.data.table import Table
from gramfit.errors import DataError, LimitError
from gramfit.formula.binding import ColumnBinder
from gramfit.formula.evaluator import Evaluator
from gramfit.formula.expression import parse_rowwise
from gramfit.steps.columns import iter_blocks, select_matching_columns

MAX_GROUPS, MAX_LEVELS = 12, 60


@dataclass(frozen=True)
class VariableStatistics:
    """The summary statistics of one column, in each group."""

    name: str
    moments: list[Moments] = field(default_factory=list)  # for a numeric column
    level_counts: dict[str, list[int]] = field(
        default_factory=dict
    )  # row counts by level and group

    @property
    def counts(self) -> list[int]:
        """The number of non-missing values in each group."""
        if self.moments:
            return [int(moments.count) for moments in self.moments]
        return list(map(sum, zip(*self.level_counts.values())))


@dataclass(frozen=True)
class Descriptives:
    """The summary statistics of a dataset's columns, by group."""

    by: str | None
    group_sizes: dict[str, int]  # row count by label; a single group without `by`
    ungrouped_count: int  # the number of rows in which `by` is missing
    variables: list[VariableStatistics]
    variable_labels: dict[str, str]  # from the data file


def describe_columns(table: Table, options: Publication) -> Descriptives:
    """Return the statistics of the columns and rows of `table` that `options` selects."""
    rows = RowReader(table)
    by = rows.resolve_name(options.by) if options.by else None
    columns = _select_columns(table, options.columns, by)
    group_sizes: Counter[float] = Counter()
    ungrouped_count = 0
    moments: dict[tuple[str, float], Moments] = defaultdict(Moments)
    level_counts: dict[tuple[str, float], Counter[float]] = defaultdict(Counter)
    for block in _iter_selected_blocks(rows, options.where):
        block.check_cells([*(column.name for column in columns), *filter(None, [by])])
        row_groups = block.get_key_values(by) if by else np.zeros(len(block))
        ungrouped_count += int(np.isnan(row_groups).sum())
        group_sizes.update(block_group_sizes := _count_values(row_groups))
        if len(group_sizes) > MAX_GROUPS:
            raise LimitError(
                f"`by`: {by} has more groups than a table's limit of {MAX_GROUPS}. "
                "Pick some with `where`, or make coarser ones in a `derive` step."
            )
        group_masks = {group: row_groups == group for group in block_group_sizes}
        for column in columns:
            values = rows.read(column.name, *_get_row_range(block))[
                block.row_indices - block.row_indices[0]
            ]
            if np.isinf(values).any():
                source_location = block.format_location(np.isinf(values).argmax())
                raise DataError(
                    f"{source_location}: {column.name} is infinite. Leave it out with `where`."
                )
            for group, is_member in group_masks.items():
                if _is_categorical(column):
                    level_counts[column.name, group].update(_count_values(values[is_member]))
                else:
                    moments[column.name, group] += Moments.from_values(values[is_member])
    if not (groups := sorted(group_sizes)):
        raise DataError(f"no row of dataset {table.name!r} is left to summarise")

    def format_labels(name: str, values: list[float]) -> list[str]:
        return rows.build_schema([name]).format_values(name, np.array(values)).to_list()

    def build_statistics(column: Column) -> VariableStatistics:
        name = column.name
        if not (
            levels := sorted({level for group in groups for level in level_counts[name, group]})
        ):
            return VariableStatistics(name, moments=[moments[name, group] for group in groups])
        counts = ([level_counts[name, group][level] for group in groups] for level in levels)
        return VariableStatistics(name, level_counts=dict(zip(format_labels(name, levels), counts)))

    labeled_columns = [*columns, *([table.find_column(by)] if by else [])]
    return Descriptives(
        by,
        dict(zip(format_labels(by, groups) if by else [""], map(group_sizes.__getitem__, groups))),
        ungrouped_count,
        list(map(build_statistics, columns)),
        {
            column.name: label
            for column in labeled_columns
            if (label := column.codebook.variable_label)
        },
    )


def _select_columns(table: Table, patterns: Sequence[str], by: str | None) -> list[Column]:
    """Return the columns to summarize. An unsupported one raises if named, and is else skipped."""
    explicit_names = {
        table.find_column(name).name
        for name in patterns
        if table.has_column(name) or not _is_glob(name)
    }
    key_names = {by, *(table.find_column(name).name for name in table.settings.id)}
    selected_columns = []
    for column in (
        select_matching_columns(table, patterns) if patterns else table.list_nonempty_columns()
    ):
        problem = _find_unsupported_reason(table, column)
        if problem and column.name in explicit_names:
            raise DataError(f"`columns`: {column.name!r} {problem}")
        is_identifier = column.name in key_names or (
            column.kind == "category"
            and has_identifying_labels(table.get_dictionary(column).counts)
        )
        if column.name in explicit_names or not (problem or is_identifier):
            selected_columns.append(column)
    if not selected_columns:
        raise DataError(f"dataset {table.name!r} has no such numbers or categories to summarise")
    return selected_columns


def _is_glob(name: str) -> bool:
    return any(wildcard in name for wildcard in "*?[")


def _find_unsupported_reason(table: Table, column: Column) -> str | None:
    if column.kind == "date":
        return "holds dates. Make a number of it in a `derive` step, as with year()."
    if column.kind == "category" and len(table.get_dictionary(column).labels) > MAX_LEVELS:
        return f"has more levels than a table's limit of {MAX_LEVELS}"
    return None


def _is_categorical(column: Column) -> bool:
    """Return whether to count levels. Fully labeled codes qualify, as their mean is meaningless."""
    codebook = column.codebook
    extremes = (
        {column.moments.minimum, column.moments.maximum} if column.kind == "number" else set()
    )
    is_binary = len(extremes) == len(codebook.value_labels) == 2 and extremes == set(
        codebook.value_labels
    )
    return (
        column.kind == "category"
        or codebook.is_nominal
        or (is_binary and max(extremes) - min(extremes) == 1)
    )


def _iter_selected_blocks(rows: RowReader, where: str | None) -> Iterator[Block]:
    """Yield blocks of the rows that a model with this `where` would start from."""
    table = rows.table
    condition = (
        ColumnBinder(rows.resolve_name).bind_variable(parse_rowwise(where)) if where else None
    )
    required_columns = table.list_nonempty_columns() if table.settings.drop_missing else []
    for block in iter_blocks(table):
        is_selected = np.ones(len(block), bool)
        if condition:
            block.check_cells(condition.columns)
            is_selected &= Evaluator(block, {}).evaluate_condition(condition)
        for column in required_columns if len(block) else ():
            has_value = ~np.isnan(rows.read(column.name, *_get_row_range(block)))
            for invalid_cells in table.list_invalid_cells(
                column
            ):  # text in a numeric column is not missing
                has_value[
                    invalid_cells.intersect_rows(block.row_indices) - block.row_indices[0]
                ] = True
            is_selected &= has_value
        if is_selected.any():
            table.check_totals(block.row_indices[is_selected])
            yield block.filter_rows(is_selected)


def _get_row_range(block: Block) -> tuple[int, int]:
    """Return the start and stop rows of `block`, to read a column without the block caching it."""
    return int(block.row_indices[0]), int(block.row_indices[-1]) + 1


def _count_values(values: FloatArray) -> dict[float, int]:
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    return dict(zip(distinct.tolist(), counts.tolist()))


def compute_mean(moments: Moments) -> float | None:
    return moments.total / moments.count if moments.count else None


def compute_std_deviation(moments: Moments) -> float | None:
    if moments.count < 2:
        return None
    is_constant = moments.minimum == moments.maximum  # despite rounding error in the sum of squares
    return 0.0 if is_constant else float(np.sqrt(moments.sum_of_squares / (moments.count - 1)))


def compute_mean_difference(first: Moments, other: Moments) -> tuple[float | None, float | None]:
    """Return the mean of `other` minus that of `first`, and its unequal-variance standard error."""
    if not (first.count and other.count):
        return None, None
    variance = _compute_mean_variances([first, other]).sum()
    difference = other.total / other.count - first.total / first.count
    return difference, None if np.isnan(variance) else float(np.sqrt(variance))


def _compute_mean_variances(groups: Sequence[Moments]) -> FloatArray:
    deviations = np.array(list(map(compute_std_deviation, groups)), float)
    return np.asarray(deviations**2 / [moments.count for moments in groups])


def compute_welch_p_value(groups: Sequence[Moments]) -> float | None:
    """Return the p-value of Welch's ANOVA, which for two groups is Welch's t-test."""
    groups = [moments for moments in groups if moments.count]
    variances, group_count = _compute_mean_variances(groups), len(groups)
    # One group without variance has all the weight, which is the limit of a tiny variance.
    if group_count < 2 or np.isnan(variances).any() or (variances == 0).sum() > 1:
        return None
    counts, means = np.array(
        [(moments.count, moments.total / moments.count) for moments in groups]
    ).T
    weights = 1 / np.maximum(variances, 1e-20 * variances.max())
    shares, differences = weights / weights.sum(), means - means[weights.argmax()]
    between_variance = weights @ (differences - shares @ differences) ** 2 / (group_count - 1)
    correction = ((1 - shares) ** 2 / (counts - 1)).sum() / (group_count**2 - 1)
    return float(
        fdtrc(
            group_count - 1,
            1 / (3 * correction),
            between_variance / (1 + 2 * (group_count - 2) * correction),
        )
    )


def compute_chi_squared_p_value(level_counts: Sequence[Sequence[int]]) -> float | None:
    """Return the p-value of Pearson's χ² test on `level_counts`, without continuity correction."""
    counts = np.array(level_counts, float)
    counts = counts[:, counts.sum(0) > 0]
    if not (df := (counts.shape[0] - 1) * (counts.shape[1] - 1)):
        return None
    expected = np.outer(counts.sum(1), counts.sum(0)) / counts.sum()
    return float(chdtrc(df, ((counts - expected) ** 2 / expected).sum()))
