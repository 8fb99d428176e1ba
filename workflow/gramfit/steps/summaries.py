"""Group aggregates. They skip missing values, and are missing for a group that has no value."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from gramfit.arrays import Array, FloatArray, IndexArray
from gramfit.data.column import Kind
from gramfit.data.group_index import GroupIndex
from gramfit.data.rows import RowReader
from gramfit.data.store import open_store
from gramfit.data.table import Table
from gramfit.errors import FormulaError
from gramfit.formula.cross_row_calls import AggregateCall
from gramfit.numerics.keys import UNSEEN, Combinations
from gramfit.steps.columns import NewColumn, add_columns, read_full_block
from gramfit.steps.expressions import evaluate_column

_DATE_PRESERVING_FUNCTIONS = ("mean", "median", "min", "max", "quantile")


@dataclass(frozen=True)
class RowGroups:
    """The group code of each row. Groups are numbered in key order."""

    codes: IndexArray  # of each row; UNSEEN where a key is missing
    group_count: int
    group_index: GroupIndex | None = None  # None without `by`

    @classmethod
    def from_table(cls, table: Table, by: Sequence[str]) -> RowGroups:
        if not by:
            return cls(np.zeros(table.row_count, np.int8), 1)
        keys = list(map(read_full_block(table, by).get_key_values, by))
        has_key = ~np.logical_or.reduce([np.isnan(key) for key in keys])
        if has_key.all():
            combinations, codes = Combinations.factorize_columns(keys)
        else:
            combinations = Combinations.factorize_columns([key[has_key] for key in keys])[0]
            codes = combinations.find_codes(keys)
        return cls(
            codes, len(combinations), GroupIndex(tuple(map(table.resolve_name, by)), combinations)
        )


def summarize_groups(
    table: Table, summary: AggregateCall, groups: RowGroups
) -> tuple[FloatArray, Kind]:
    """Return the value of `summary` for each of `groups`, and the kind of those values."""
    table.check_totals(np.flatnonzero(groups.codes != UNSEEN) if table.total_rows else np.empty(0))
    values, kind = _evaluate_argument(table, summary)
    codes, row_mask = groups.codes, (groups.codes != UNSEEN) & ~np.isnan(values)
    if not row_mask.all():
        codes, values = codes[row_mask], values[row_mask]
    counts = np.bincount(codes, minlength=groups.group_count).astype(float)
    if summary.function == "count":
        return counts, "number"
    with np.errstate(all="ignore"):
        if summary.function in ("sum", "mean", "sd"):
            results = _aggregate_sums(summary.function, codes, values, counts)
        else:
            results = _aggregate_order_statistic(summary, codes, values, groups.group_count)
    is_date = kind == "date" and summary.function in _DATE_PRESERVING_FUNCTIONS
    return np.where(counts > 0, results, np.nan), "date" if is_date else "number"


def _evaluate_argument(table: Table, summary: AggregateCall) -> tuple[FloatArray, str]:
    if (node := summary.argument) is None:
        return np.zeros(table.row_count), "number"
    name = node.value if node.op == "column" else f"the argument of {summary.function}()"
    if node.op != "column":
        with open_store(None) as writer:
            new_column: NewColumn = evaluate_column(table, node, name, writer)
        table = add_columns(table, [new_column])
    block, kind = read_full_block(table, [name]), RowReader(table).get_kind(name)
    if summary.function != "count":
        return block.get_numeric_values(name), kind
    if kind == "boolean" and node.op != "column":
        raise FormulaError("count() counts values, true or not. For the true ones, use sum().")
    return block.get_values(name), kind


def _aggregate_sums(
    function: str, codes: IndexArray, values: FloatArray, counts: Array
) -> FloatArray:
    """Return each group's sum, mean or sd, summed in row order for any thread count."""
    sums = np.bincount(codes, values, len(counts))
    if function == "sum":
        return sums
    means = sums / counts
    means += np.bincount(codes, values - means[codes], len(counts)) / counts  # rounding correction
    if function == "mean":
        return np.asarray(means)
    squares = np.bincount(codes, (values - means[codes]) ** 2, len(counts))
    return np.asarray(np.sqrt(squares / (counts - 1)))


def _aggregate_order_statistic(
    summary: AggregateCall, codes: IndexArray, values: FloatArray, group_count: int
) -> FloatArray:
    value = pl.col("value")
    if summary.probability is None:
        statistic = {"min": value.min(), "max": value.max(), "median": value.median()}[
            summary.function
        ]
    else:
        statistic = value.quantile(summary.probability, "linear")
    aggregated = (
        pl.LazyFrame({"group": codes, "value": values}).group_by("group").agg(statistic).collect()
    )
    results = np.full(group_count, np.nan)
    results[aggregated["group"].to_numpy()] = aggregated["value"].to_numpy()
    return results
