"""The reference grid of marginal means: its cells and their weights, by the rules of emmeans.

Its variables are the categories, and the numbers that have two values. Their levels have equal
weights, except that a nested variable is averaged over the levels observed within its parents.
"""

import functools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl

from gramfit import limits
from gramfit.arrays import Array, BoolArray, FloatArray, IndexArray
from gramfit.design.term_structure import Crossing, TermStructure, Variable
from gramfit.design.variables import Grouping
from gramfit.errors import LimitError
from gramfit.passes.covariate_statistics import CovariateStatistics

_GROUP, _WEIGHT = "group", "weight"
_MAX_CELLS = limits.MAX_MATRIX_CELLS // 4

# For each nested variable, the crossings that tie it to its parents.
type Nesting = dict[Variable, list[Crossing]]


@dataclass(frozen=True)
class GridCells:
    """Weighted cells of the grid. Every array has shape (cells,)."""

    groups: IndexArray
    values: dict[Variable, Array]
    weights: FloatArray  # they sum to 1 for each mean; NaN if a parent has no level to average over


class ReferenceGrid:
    """The reference grid of one regression, in every group of `by`."""

    def __init__(
        self,
        structure: TermStructure,
        groupings: Sequence[Grouping],
        covariate_statistics: CovariateStatistics,
    ) -> None:
        self._structure, self._covariate_statistics = structure, covariate_statistics
        self._group_count = len(covariate_statistics.case_counts)
        self._levels: dict[Variable, list[float]] = {
            grouping.source: list(grouping.levels) for grouping in groupings
        }
        two_valued = (
            name
            for name in structure.numeric_columns
            if name not in self._levels
            and covariate_statistics.distinct_values[name].is_binary.any()
        )
        # The name of each variable's column in the data frames below.
        self._aliases = {
            variable: f"v{index}" for index, variable in enumerate([*self._levels, *two_valued])
        }
        self._tables: dict[Crossing, pl.DataFrame] = {}

    def select_variables(self, candidates: Iterable[Variable]) -> frozenset[Variable]:
        return frozenset(filter(self._aliases.__contains__, candidates))

    def build_cells(
        self, variables: frozenset[Variable], shown: Sequence[Variable]
    ) -> Iterator[GridCells]:
        """Yield the cells that average a function of `variables` at each level of `shown`.

        Groups that share a nesting come together. Only the variables that affect the function are
        crossed, since all the formula's may be very many.
        """
        for groups, nesting in self._nestings:
            included = _add_ancestors(variables, nesting)
            for _ in shown:  # each may link another one to those included
                for variable in shown:
                    if included & (lineage := _add_ancestors([variable], nesting)):
                        included |= lineage
            fixed = [variable for variable in shown if variable in included]
            conditioned = _add_ancestors(fixed, nesting)
            cells = pl.DataFrame({_GROUP: groups, _WEIGHT: np.ones(len(groups))})
            for variable in self._sort_parents_first(conditioned, nesting):
                cells = self._add_variable(cells, variable, nesting, drops_empty_parents=True)
            mean_keys = [_GROUP, *(self._aliases[variable] for variable in fixed)]
            cells = cells.with_columns(pl.col(_WEIGHT) / pl.col(_WEIGHT).sum().over(mean_keys))
            for variable in self._sort_parents_first(included - conditioned, nesting):
                cells = self._add_variable(cells, variable, nesting, drops_empty_parents=False)
            values = {variable: cells[self._aliases[variable]].to_numpy() for variable in included}
            yield GridCells(cells[_GROUP].to_numpy(), values, cells[_WEIGHT].to_numpy())

    def _sort_parents_first(self, variables: set[Variable], nesting: Nesting) -> list[Variable]:
        """Ties keep the formula's order, so that the sums round identically in every run."""
        ordered = [variable for variable in self._aliases if variable in variables]
        return sorted(ordered, key=lambda variable: len(_add_ancestors([variable], nesting)))

    def _add_variable(
        self, cells: pl.DataFrame, variable: Variable, nesting: Nesting, drops_empty_parents: bool
    ) -> pl.DataFrame:
        """Split each of `cells` equally among the levels that `variable` has there."""
        levels = self._build_level_table(variable)
        for crossing in nesting.get(variable, ()):
            observed = self._get_observed_cells(crossing)
            shared = [name for name in observed.columns if name in levels.columns]
            levels = levels.join(observed, on=shared, maintain_order="left_right")
        keys = [name for name in levels.columns if name != self._aliases[variable]]
        levels = levels.with_columns(level_count=pl.len().over(keys))
        if cells.height * (levels["level_count"].to_numpy().max(initial=0)) > _MAX_CELLS:
            raise LimitError(
                f"`means` would average one term over more than {_MAX_CELLS:,} combinations of "
                "categories and two-valued numbers. Compute that term in a `derive` step."
            )
        how: Literal["inner", "left"] = "inner" if drops_empty_parents else "left"
        cells = cells.join(levels, on=keys, how=how, maintain_order="left_right")
        return cells.with_columns(pl.col(_WEIGHT) / pl.col("level_count")).drop("level_count")

    def _build_level_table(self, variable: Variable) -> pl.DataFrame:
        """Return each group's levels. Where a number has not two values, its level is its mean."""
        if (variable,) in self._covariate_statistics.cells:
            observed = self._get_observed_cells((variable,))
            return observed.filter(pl.col(self._aliases[variable]).is_in(self._levels[variable]))
        if variable in self._levels:
            values = np.tile(self._levels[variable], (self._group_count, 1))
        else:
            assert isinstance(variable, str)
            distinct, mean = (
                self._covariate_statistics.distinct_values[variable],
                self._covariate_statistics.compute_mean(variable),
            )
            values = np.where(
                distinct.is_binary, [distinct.value_range.low, distinct.value_range.high], mean
            ).T
        groups = np.arange(self._group_count).repeat(values.shape[1])
        levels = pl.DataFrame({_GROUP: groups, self._aliases[variable]: values.ravel()})
        return levels.unique(maintain_order=True)

    def _get_observed_cells(self, crossing: Crossing) -> pl.DataFrame:
        if crossing not in self._tables:
            groups, *columns = (
                self._covariate_statistics.cells[crossing]
                .collect_counts()
                .merge_duplicates()
                .columns
            )
            self._tables[crossing] = pl.DataFrame(
                {_GROUP: groups.astype(np.int64)}
                | {
                    self._aliases[name]: values.astype(float)
                    for name, values in zip(crossing, columns)
                }
            )
        return self._tables[crossing]

    @functools.cached_property
    def _nestings(self) -> list[tuple[Array, Nesting]]:
        """Each distinct nesting, with the groups that have it."""
        candidates = list(self._list_candidates())
        if not candidates:
            return [(np.arange(self._group_count), {})]
        masks = np.array([mask for *_, mask in candidates]).T
        patterns, pattern_indices = np.unique(masks, axis=0, return_inverse=True)
        nestings = []
        for pattern_index, pattern in enumerate(patterns):
            nesting: Nesting = {}
            for (child, crossing, _), is_nested in zip(candidates, pattern):
                parents = (variable for variable in crossing if variable != child)
                if is_nested and child not in _add_ancestors(parents, nesting):
                    nesting.setdefault(child, []).append(crossing)
            nesting = {
                child: crossings
                for child, crossings in nesting.items()
                if self._count_root_cells(child, nesting) <= limits.MAX_LEVELS
            }
            nestings.append((np.flatnonzero(pattern_indices == pattern_index), nesting))
        return nestings

    def _count_root_cells(self, child: Variable, nesting: Nesting) -> int:
        """Count the cells of the root parents of `child`. Above `MAX_LEVELS`, some are empty."""
        roots = _add_ancestors([child], nesting) - nesting.keys()
        return math.prod(len(self._levels[root]) if root in self._levels else 2 for root in roots)

    def _list_candidates(self) -> Iterator[tuple[Variable, Crossing, Array]]:
        """Yield a variable, a crossing with its parents, and the groups in which it is nested."""
        crossings = [
            crossing
            for crossing in dict.fromkeys(self._structure.list_crossings(has_aliased_columns=True))
            if crossing in self._covariate_statistics.cells
            and all(name in self._aliases for name in crossing)
        ]
        for crossing in crossings:
            if (
                len(crossing) > 1
                and self._structure.find_formula_parents(crossing[-1]) == crossing[:-1]
            ):
                yield crossing[-1], crossing, self._find_discrete_groups(crossing[-1])
        for crossing in crossings:
            for child, parent in (crossing[::-1], crossing) if len(crossing) == 2 else ():
                if child in self._structure.categories:
                    cells = self._get_observed_cells(crossing).select(_GROUP, self._aliases[child])
                    is_nested = self._find_discrete_groups(parent)
                    is_nested[cells.filter(cells.is_duplicated())[_GROUP].to_numpy()] = False
                    yield child, crossing, is_nested

    def _find_discrete_groups(self, variable: Variable) -> BoolArray:
        """Return a mask of the groups in which `variable` is a category, or has two values."""
        if isinstance(variable, str) and variable not in self._levels:
            return self._covariate_statistics.distinct_values[variable].is_binary
        return np.ones(self._group_count, bool)


def _add_ancestors(variables: Iterable[Variable], nesting: Nesting) -> set[Variable]:
    closure, pending = set(), list(variables)
    while pending:
        if (variable := pending.pop()) not in closure:
            closure.add(variable)
            pending += [name for crossing in nesting.get(variable, ()) for name in crossing]
    return closure
