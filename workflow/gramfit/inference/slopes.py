"""Average slopes on the response's scale, with delta-method standard errors."""

import itertools
from dataclasses import dataclass

import numpy as np

from gramfit.arrays import Array, BoolArray, FloatArray
from gramfit.config.spec import split_slope
from gramfit.design.slopes import SlopeKey, find_level_differences, find_seeds
from gramfit.design.variables import Grouping, list_numeric_columns, select_groupings
from gramfit.families.links import IDENTITY
from gramfit.inference.estimands import NOT_FINITE_NOTE, Estimands
from gramfit.inference.fit_result import FitResult
from gramfit.inference.marginal_means import list_level_labels
from gramfit.passes.covariate_statistics import CovariateStatistics

_NOT_FINITE_NOTE = "the derivative is not finite in some rows"
_NO_ROWS_NOTE = "the group has no rows of this level"
_ABSORBED_NOTE = "the fixed effects depend on it"
_EFFECT_VARIANCE_NOTE = (
    "no standard error, as the variance of the fixed effects is not estimated: use C(name)"
)


@dataclass(frozen=True)
class Slopes:
    """The slope of a number, or those of a category's levels, in one regression."""

    estimands: Estimands
    variable: str
    within: list[str]  # the level whose rows each slope is averaged over; empty for all rows
    labels: list[str]  # such as "b - a"; for a number, one empty label

    def compute_statistics(self) -> dict[str, Array]:
        """Return the columns of slopes.csv: (groups, labels)."""
        statistics, result = self.estimands.compute_statistics(), self.estimands.result
        if result.link == IDENTITY or not result.design.layout.effects:
            return statistics
        estimates = statistics["estimate"]
        notes = np.where(np.isnan(estimates), statistics["note"], _EFFECT_VARIANCE_NOTE)
        empty = dict.fromkeys(statistics, np.full(estimates.shape, np.nan))
        return empty | {"estimate": estimates, "note": notes}


def build_slopes(
    result: FitResult, regression_index: int, statistics: CovariateStatistics, request: str
) -> Slopes | None:
    """Return the slopes of `request`, "x" or "x | g"; None if the regression lacks a variable."""
    encoder, factors = result.design.encoder, result.regressions[regression_index].formula.factors
    variable, within = split_slope(request)
    key: SlopeKey = variable
    if seeds := find_seeds(variable, list_numeric_columns(factors, encoder), result.design.rows):
        labels, note = [""], _NOT_FINITE_NOTE
        if undefined := [name for name, seed in seeds.items() if np.isnan(seed)]:
            note = f"no derivative can be taken through {undefined[0]}"
    elif differences := find_level_differences(variable, factors, encoder):
        key, labels = differences.key, differences.labels
        note = _ABSORBED_NOTE if differences.is_absorbed else NOT_FINITE_NOTE
    else:
        return None
    notes: Array | str = note
    if not within:
        levels, averages = [""], statistics.compute_mean_derivatives(key)
    elif groupings := select_groupings(within, factors, encoder):
        levels, averages, has_rows = _average_within_levels(statistics, key, groupings)
        notes = np.where(has_rows, note, _NO_ROWS_NOTE).repeat(len(labels), 1)
    else:
        return None
    if note == _ABSORBED_NOTE:
        averages = averages * np.nan
    averages = averages[..., result.batch.columns[regression_index]]
    estimands = Estimands(result, regression_index, averages[..., :-1], averages[..., -1], notes)
    row_levels = [level for level in levels for _ in labels]
    return Slopes(estimands, variable, row_levels, labels * len(levels))


def _average_within_levels(
    statistics: CovariateStatistics, key: SlopeKey, groupings: list[Grouping]
) -> tuple[list[str], FloatArray, BoolArray]:
    """Return the labels of the levels of `groupings` that have rows, and two arrays.

    They are the average slopes, (groups, levels × slopes, width), and whether each level has rows
    in each group, (groups, levels).
    """
    sources = tuple(grouping.source for grouping in groupings)
    cells = itertools.product(*(grouping.levels for grouping in groupings[::-1]))
    level_sums = {
        label: statistics.level_sums[sources, cell[::-1]]
        for label, cell in zip(list_level_labels(groupings), cells)
        if (sources, cell[::-1]) in statistics.level_sums
    }
    counts = np.column_stack([sums.case_counts for sums in level_sums.values()])
    totals = np.stack([sums.derivatives[key] for sums in level_sums.values()], 1)
    averages = totals / np.where(counts > 0, counts, np.nan)[..., None, None]
    return list(level_sums), averages.reshape(len(counts), -1, totals.shape[-1]), counts > 0
