"""Marginal means: the fit at each level of some categories, averaged evenly over the others."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from gramfit import limits
from gramfit.arrays import Array, BoolArray, FloatArray, IndexArray
from gramfit.data.rows import Block
from gramfit.design.columns import FactorColumn, Product
from gramfit.design.factor_values import FactorValues
from gramfit.design.term_structure import TermStructure, Variable
from gramfit.design.variables import Grouping, find_groupings, find_reference_level
from gramfit.errors import LimitError
from gramfit.families.links import IDENTITY, LOG, Link
from gramfit.formula.evaluator import Evaluator
from gramfit.formula.factors import Factor
from gramfit.formula.logarithms import find_log_transform
from gramfit.inference.dunnett import compute_dunnett_tests
from gramfit.inference.estimands import NOT_ESTIMABLE_NOTE, NOT_FINITE_NOTE, Estimands
from gramfit.inference.fit_result import FitResult
from gramfit.inference.letters import assign_letters
from gramfit.inference.multiple_comparisons import (
    adjust_p_values,
    compute_adjusted_critical_values,
    compute_tukey_p_values,
)
from gramfit.inference.reference_grid import GridCells, ReferenceGrid
from gramfit.numerics.double_double import round_to_double
from gramfit.passes.covariate_statistics import CovariateStatistics


def list_level_labels(groupings: Sequence[Grouping]) -> list[str]:
    """Return a label per level combination of `groupings`. The first varies fastest, as in R."""
    names = [grouping.levels.values() for grouping in groupings[::-1]]
    return [", ".join(cell[::-1]) for cell in itertools.product(*names)]


@dataclass(frozen=True)
class MarginalMeans:
    """The means of one regression, for each level of `compared` within each level of `within`."""

    result: FitResult
    regression_index: int  # the regression's index in the batch
    covariate_statistics: CovariateStatistics
    compared: list[Grouping]
    within: list[Grouping]
    _cells: dict[frozenset[Variable], list[GridCells]] = field(default_factory=dict, init=False)

    @cached_property
    def means(self) -> Estimands:
        regression, encoder = (
            self.result.regressions[self.regression_index],
            self.result.design.encoder,
        )
        self._check_size(regression.coefficient_count)
        products_by_term = (
            [encoder.products[column_index] for column_index in term.columns]
            for term in regression.terms
        )
        averages = [self._average_columns(products) for products in products_by_term if products]
        weights = np.concatenate([columns for columns, _ in averages], axis=-1)
        has_empty_cell = np.any([is_empty for _, is_empty in averages], axis=0)
        offset = regression.formula.offset
        constants = self._average_columns([(FactorColumn(offset),)])[0][..., 0] if offset else 0.0
        notes = np.where(has_empty_cell, NOT_ESTIMABLE_NOTE, NOT_FINITE_NOTE)
        return Estimands(self.result, self.regression_index, weights, constants, notes)

    def compute_means(self) -> dict[str, Array]:
        """Return the statistics of `means` on the response's scale, and with any log undone."""
        statistics = _invert_link(self.result.link, self.means.compute_statistics())
        response = self.result.regressions[self.regression_index].response
        if logarithm := find_log_transform(response.observed_node):
            statistics |= {
                f"response_{name}": logarithm.exponentiate(statistics[name]) - logarithm.shift
                for name in ("estimate", "conf_low", "conf_high")
            }
        return statistics

    def compute_letters(self, method: str) -> Array:
        """Return each mean's letters, from the contrasts; none if `method` omits some pairs."""
        estimates, level_count = self.means.estimates, _count_combinations(self.compared)
        if method == "dunnett" or level_count < 2:
            return np.full(estimates.shape, "")
        estimates = estimates.reshape(-1, level_count)
        p_values = self.compute_contrasts(method)["p_value"].reshape(len(estimates), -1)
        return assign_letters(estimates, p_values, 1 - self.result.first_regression.spec.confidence)

    @property
    def contrast_scale(self) -> str:
        """What a contrast is; empty for a difference in the response's own units."""
        link = self.result.link
        if link.ratio_name:
            return "ratio" if link == LOG else link.ratio_name
        return "" if link == IDENTITY else f"{link.name} difference"

    def list_contrast_labels(self, method: str) -> list[str]:
        levels, sign = list_level_labels(self.compared), "/" if self.result.link.ratio_name else "-"
        return [
            f"{levels[later]} {sign} {levels[earlier]}"
            for earlier, later in zip(*self._list_pairs(method))
        ]

    def _list_pairs(self, method: str) -> tuple[IndexArray, IndexArray]:
        """Return the subtracted level of each contrast, and the other level."""
        level_count = _count_combinations(self.compared)
        if method != "dunnett":
            earlier, later = np.triu_indices(level_count, 1)
            return earlier, later
        factors = self.result.regressions[self.regression_index].formula.factors
        reference = 0
        for grouping in self.compared[::-1]:
            level = find_reference_level(grouping, factors, self.result.design.encoder)
            reference = reference * len(grouping.levels) + list(grouping.levels).index(level)
        return np.full(level_count - 1, reference), np.delete(np.arange(level_count), reference)

    def compute_contrasts(self, method: str) -> dict[str, Array]:
        """Return the contrasts, adjusted by `method` within each level of `within`."""
        starts = np.arange(_count_combinations(self.within))[:, None] * _count_combinations(
            self.compared
        )
        pairs = self._list_pairs(method)
        earlier, later = ((starts + side).ravel() for side in pairs)
        weights = self.means.weights
        constants = np.broadcast_to(self.means.constants, weights.shape[:2])
        weights, constants = (
            values[:, later] - values[:, earlier] for values in (weights, constants)
        )
        notes = np.asarray(self.means.undefined_note)
        notes = np.where(self.means.is_defined[:, later], notes[:, earlier], notes[:, later])
        contrasts = Estimands(self.result, self.regression_index, weights, constants, notes)
        family_shape = (len(weights) * len(starts), len(pairs[0]))
        p_values, t_statistics, df = (
            values.reshape(family_shape)
            for values in (
                contrasts.compute_statistics()["p_value"],
                contrasts.t_statistics,
                contrasts.df,
            )
        )
        counts = np.isfinite(p_values).sum(1).repeat(family_shape[1])
        confidence = self.result.first_regression.spec.confidence
        if method == "dunnett":
            p_values, critical = compute_dunnett_tests(contrasts, family_shape[1], confidence)
        else:
            critical = compute_adjusted_critical_values(method, confidence, counts, df.ravel())
            p_values = (
                compute_tukey_p_values(t_statistics, df)
                if method == "tukey"
                else adjust_p_values(method, p_values)
            )
        statistics = contrasts.compute_statistics(critical.reshape(len(weights), -1))
        if self.result.link.ratio_name:
            statistics = _invert_link(LOG, statistics)
        return statistics | {"p_value": p_values}

    def _check_size(self, coefficient_count: int) -> None:
        level_count = _count_combinations(self.compared)
        estimand_count = (
            level_count
            * (level_count + 1)
            // 2
            * _count_combinations(self.within)
            * self.result.design.group_count
        )
        if (
            level_count > limits.MAX_COMPARED_LEVELS
            or estimand_count * coefficient_count > limits.MAX_MATRIX_CELLS / 4
        ):
            raise LimitError(
                f"`means` of {level_count:,} levels, with {estimand_count:,} means and pairs in "
                f"all, is past the limit of {limits.MAX_COMPARED_LEVELS} levels, "
                "or of 25 million pairs × coefficients. "
                "Compare fewer, as with `a | b` in place of `a:b`."
            )

    def _average_columns(self, products: list[Product]) -> tuple[FloatArray, BoolArray]:
        """Return one term's columns at each mean, (groups, means, columns).

        Also return whether each mean takes in an empty cell of a nested category: (groups, means).
        """
        group_count, groupings = (
            self.result.design.group_count,
            [*self.compared, *self.within][::-1],
        )
        factors = dict.fromkeys(part.factor for product in products for part in product)
        variables = self._grid.select_variables(
            [*factors, *(name for factor in factors for name in factor.columns)]
        )
        if variables not in self._cells:
            sources = [grouping.source for grouping in groupings]
            self._cells[variables] = list(self._grid.build_cells(variables, sources))
        shape = group_count, *(len(grouping.levels) for grouping in groupings)
        averages, is_empty = np.full((*shape, len(products)), np.nan), np.ones(shape, bool)
        for cells in self._cells[variables]:
            groups, group_indices = np.unique(cells.groups, return_inverse=True)
            indices, sizes = [group_indices], [len(groups)]
            for grouping in groupings:
                values = cells.values.get(grouping.source)
                # A category that does not affect this term has an axis of length 1.
                sizes.append(1 if values is None else len(grouping.levels))
                indices.append(
                    0 * group_indices if values is None else _find_levels(grouping, values)
                )
            mean_indices, mean_count = np.ravel_multi_index(indices, sizes), math.prod(sizes)
            totals = np.bincount(mean_indices, cells.weights, mean_count)
            sums = [
                np.bincount(mean_indices, column * cells.weights, mean_count)
                for column in self._evaluate_columns(products, cells)
            ]
            is_empty[groups] = ~(totals > 0).reshape(sizes)
            averages[groups] = np.where(totals > 0, sums, np.nan).T.reshape(*sizes, len(products))
        return averages.reshape(group_count, -1, len(products)), is_empty.reshape(group_count, -1)

    def _evaluate_columns(self, products: list[Product], cells: GridCells) -> FloatArray:
        """Return shape (products, cells). A number that is not in the grid is at its mean."""
        design = self.result.design

        def read_column(name: str) -> FloatArray:
            if name in cells.values:
                return cells.values[name]
            return np.asarray(self.covariate_statistics.compute_mean(name)[cells.groups])

        levels = {key: values for key, values in cells.values.items() if isinstance(key, Factor)}
        block = Block.create_synthetic(design.rows, len(cells.groups), read_column)
        if design.encoder.groups:
            block.codes[design.encoder.groups] = cells.groups
        values = FactorValues(Evaluator(block, design.encoder.transforms), keys=levels)
        return round_to_double(values.stack_products(products, np.zeros(len(products))))

    @cached_property
    def _grid(self) -> ReferenceGrid:
        regression, encoder = (
            self.result.regressions[self.regression_index],
            self.result.design.encoder,
        )
        return ReferenceGrid(
            TermStructure(regression, encoder), self._groupings, self.covariate_statistics
        )

    @cached_property
    def _groupings(self) -> list[Grouping]:
        factors = self.result.regressions[self.regression_index].formula.factors
        return find_groupings(factors, self.result.design.encoder)


def _invert_link(link: Link, statistics: dict[str, Array]) -> dict[str, Array]:
    """Map estimates and limits through the inverse of `link`, with delta-method standard errors."""
    std_errors = statistics["std_error"] * link.differentiate(statistics["estimate"])
    mapped = {name: link.invert(statistics[name]) for name in ("estimate", "conf_low", "conf_high")}
    return statistics | mapped | {"std_error": std_errors}


def _find_levels(grouping: Grouping, values: FloatArray) -> IndexArray:
    """Return the index of each of `values` among the levels of `grouping`."""
    levels = np.array(list(grouping.levels))
    order = np.argsort(levels)
    return np.asarray(order[np.searchsorted(levels, values, sorter=order)])


def _count_combinations(groupings: Sequence[Grouping]) -> int:
    return math.prod(len(grouping.levels) for grouping in groupings)
