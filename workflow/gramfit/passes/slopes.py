"""The sums over the fitted rows from which average slopes and their standard errors follow.

Each average is linearized at the estimates, as gᵀβ + c. Its gradient g, which the delta method
needs, goes in the columns of X, and c in the response's column. Under the identity link this is
exact for every β, so all the regressions of a design share one set of sums.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from gramfit.arrays import FloatArray
from gramfit.config.spec import split_slope
from gramfit.data.rows import Block
from gramfit.design.encoder import Encoder
from gramfit.design.slopes import (
    LevelDifferences,
    SlopeKey,
    differentiate_design,
    find_level_differences,
    find_seeds,
)
from gramfit.design.variables import select_groupings
from gramfit.families.links import IDENTITY, Link
from gramfit.formula.evaluator import Evaluator
from gramfit.formula.factors import Factor
from gramfit.numerics.tiles import RowKeys
from gramfit.solving.prediction_encoder import compute_linear_predictor
from gramfit.solving.solved_design import SolvedDesign

# The index of each matrix column that changes, with its change in each row.
type _ColumnChanges = Iterable[tuple[int, FloatArray]]
type Sources = tuple[str | Factor, ...]
type LevelKey = tuple[Sources, tuple[float, ...]]  # categories, and a level of each


@dataclass
class LevelSlopeSums:
    """The sums over the rows of one level."""

    case_counts: FloatArray  # (groups,)
    derivatives: dict[SlopeKey, FloatArray]  # (groups, slopes, columns)


class SlopeAccumulator:
    """Sums the slopes of one solved design with respect to `variables`."""

    def __init__(
        self, solved: SolvedDesign, numeric_columns: list[str], variables: Iterable[str]
    ) -> None:
        design, requests = solved.design, list(map(split_slope, variables))
        self._solved, self._encoder = solved, design.encoder
        self._seeds = {
            name: find_seeds(name, numeric_columns, design.rows)
            for name, within in requests
            if not within
        }
        formulas = {id(regression.formula): regression.formula for regression in design.regressions}
        names_by_sources: dict[Sources, set[str]] = defaultdict(set)
        for (name, within), formula in itertools.product(requests, formulas.values()):
            if groupings := select_groupings(within, formula.factors, self._encoder):
                names_by_sources[tuple(grouping.source for grouping in groupings)].add(name)
        self._conditional = {
            sources: SlopeAccumulator(solved, numeric_columns, sorted(names))
            for sources, names in names_by_sources.items()
        }
        self._differences = {
            differences.key: differences
            for name in self._seeds
            for formula in formulas.values()
            if (differences := find_level_differences(name, formula.factors, self._encoder))
        }

    def sum_levels(self, block: Block, cases: FloatArray) -> dict[LevelKey, LevelSlopeSums]:
        """Return the sums for slopes such as "x | g", over the rows of each level in `block`."""
        evaluator, sums = Evaluator(block, self._encoder.transforms), {}
        for sources, accumulator in self._conditional.items():
            columns = [
                block.get_key_values(source)
                if isinstance(source, str)
                else evaluator.evaluate_level_keys(source.node)
                for source in sources
            ]
            levels, level_indices = np.unique(columns, axis=1, return_inverse=True)
            for index, level in enumerate(levels.T.tolist()):
                rows = block.filter_rows(row_mask := level_indices == index)
                groups = self._encoder.groups
                level_keys = RowKeys(groups.find_codes(rows) if groups else None, len(rows))
                sums[sources, tuple(level)] = LevelSlopeSums(
                    level_keys.sum_by_key(cases[row_mask], self._encoder.group_count),
                    accumulator.sum_block(rows, level_keys, cases[row_mask]),
                )
        return sums

    def sum_block(
        self, block: Block, keys: RowKeys, cases: FloatArray
    ) -> dict[SlopeKey, FloatArray]:
        """Return the sums by variable: (groups, slopes, columns). `cases` weights the rows."""
        if not self._seeds:
            return {}
        encoder, reweighting = self._encoder, self._encoder.reweighting
        rows = _LinearRows(encoder, keys, cases)
        if reweighting and reweighting.family.link != IDENTITY:
            rows = _LinkedRows.from_block(self._solved, block, rows, reweighting.family.link)
        sums: dict[SlopeKey, FloatArray] = {}
        with np.errstate(all="ignore"):
            for name, seeds in self._seeds.items():
                if seeds:
                    derivatives = differentiate_design(encoder, block, seeds)
                    sums[name] = rows.sum_derivatives(derivatives)[:, None]
            for key, differences in self._differences.items():
                sums[key] = np.stack(list(_sum_differences(differences, block, rows)), 1)
        return sums


def _sum_differences(
    differences: LevelDifferences, block: Block, rows: _LinearRows
) -> Iterator[FloatArray]:
    level_sums = map(rows.sum_predictions, differences.iter_column_changes(block))
    reference_sums = next(level_sums)
    return (sums - reference_sums for sums in level_sums)


@dataclass(frozen=True)
class _LinearRows:
    """A block of rows under the identity link. Each method returns shape (groups, columns)."""

    encoder: Encoder
    keys: RowKeys
    cases: FloatArray

    def sum_derivatives(self, derivatives: _ColumnChanges) -> FloatArray:
        """Sum the derivative of the prediction, given the `derivatives` of the columns."""
        return self._sum_columns(derivatives, 1.0)

    def sum_predictions(self, changes: _ColumnChanges) -> FloatArray:
        """Sum the prediction after `changes`, up to a term that does not depend on them."""
        return self._sum_columns(changes, 1.0)

    def _sum_columns(self, columns: _ColumnChanges, factors: FloatArray | float) -> FloatArray:
        sums = np.zeros((self.encoder.group_count, self.encoder.column_count))
        weights = self.cases * factors
        for index, values in columns:
            finite = np.where(np.isfinite(values), values, np.nan)
            sums[:, index] = self.keys.sum_by_key(finite * weights, len(sums))
        return sums


@dataclass(frozen=True)
class _LinkedRows(_LinearRows):
    """A block of rows of the only regression of a design, under a nonlinear link."""

    link: Link
    eta: FloatArray
    x: FloatArray  # (columns of X, rows), unshifted
    coefficients: FloatArray  # (groups, columns); the last, 1, is that of the offset

    @classmethod
    def from_block(
        cls, solved: SolvedDesign, block: Block, rows: _LinearRows, link: Link
    ) -> _LinkedRows:
        encoder, (batch,) = replace(rows.encoder, reweighting=None), solved.batches
        coefficients = np.zeros((encoder.group_count, encoder.column_count))
        coefficients[:, batch.columns[0]] = np.c_[
            batch.solutions.estimates, np.ones(encoder.group_count)
        ]
        x = encoder.build_unshifted_matrix(block)[:-1]
        if encoder.effects:  # the gradient then only decides estimability, within the effects
            x = x[:0]
        eta = compute_linear_predictor(
            encoder, block, rows.keys, batch.transform, batch.columns[0], solved.grams.effects
        )
        return cls(encoder, rows.keys, rows.cases, link, eta, x, coefficients)

    def sum_derivatives(self, derivatives: _ColumnChanges) -> FloatArray:
        derivatives = list(derivatives)
        eta_slopes, mean_slopes = self._combine(derivatives), self.link.differentiate(self.eta)
        curvatures = self.link.differentiate_twice(self.eta) * eta_slopes
        gradient = self._sum_columns(derivatives, mean_slopes)
        gradient += self._sum_columns(enumerate(self.x), curvatures)
        return self._set_constant(gradient, mean_slopes * eta_slopes)

    def sum_predictions(self, changes: _ColumnChanges) -> FloatArray:
        changes = list(changes)
        eta = self.eta + self._combine(changes)
        mean_slopes = self.link.differentiate(eta)
        # With effects, equal weights at every level cancel the rows' own values, as `x` would.
        gradient = self._sum_columns(changes, 1.0 if self.encoder.effects else mean_slopes)
        gradient += self._sum_columns(enumerate(self.x), mean_slopes)
        return self._set_constant(gradient, self.link.invert(eta))

    def _combine(self, changes: _ColumnChanges) -> FloatArray:
        """Return the change in η that follows from the `changes` in the columns."""
        total = np.zeros(len(self.eta))
        for index, values in changes:
            total += self.keys.broadcast_to_rows(self.coefficients[:, index]) * values
        return total

    def _set_constant(self, gradient: FloatArray, values: FloatArray) -> FloatArray:
        """Set the last column of `gradient` to c, so that gᵀβ + c is the sum of `values`."""
        totals = self.keys.sum_by_key(values * self.cases, len(gradient))
        gradient[:, -1] = totals - np.vecdot(gradient[:, :-1], self.coefficients[:, :-1])
        return gradient
