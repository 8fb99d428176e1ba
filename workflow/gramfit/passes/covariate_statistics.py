"""The covariate statistics of the fitted rows that means, slopes and predictions require."""

import functools
import itertools
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from gramfit.arrays import Array, BoolArray, FloatArray
from gramfit.data.rows import Block
from gramfit.design.slopes import SlopeKey
from gramfit.design.term_structure import Crossing, TermStructure, Variable
from gramfit.design.variables import find_groupings, list_numeric_columns
from gramfit.formula.evaluator import Evaluator
from gramfit.formula.logarithms import find_log_transform
from gramfit.numerics.key_counts import KeyCounter
from gramfit.numerics.tiles import RowKeys
from gramfit.passes.base import Pass
from gramfit.passes.slopes import LevelKey, LevelSlopeSums, SlopeAccumulator
from gramfit.solving.applied_fit import AppliedFit
from gramfit.solving.prediction_encoder import compute_linear_predictor
from gramfit.solving.solved_design import SolvedDesign


@dataclass(frozen=True)
class ValueRange:
    """The minimum and maximum of a column in each group."""

    low: FloatArray
    high: FloatArray

    @classmethod
    def from_values(cls, values: FloatArray, keys: RowKeys, group_count: int) -> ValueRange:
        if keys.codes is None:
            low, high = (
                np.fmin.reduce(values, initial=np.inf),
                np.fmax.reduce(values, initial=-np.inf),
            )
            return cls(np.array([low]), np.array([high]))
        span = cls(np.full(group_count, np.inf), np.full(group_count, -np.inf))
        np.fmin.at(span.low, keys.index, values)
        np.fmax.at(span.high, keys.index, values)
        return span

    def round_outward(self) -> ValueRange:
        """Return the range rounded outward, so that a saved model reveals no row's value.

        Each end keeps three digits of itself or of the width, whichever is smaller.
        """
        ends = np.array([-self.low, self.high])
        with np.errstate(all="ignore"):
            unit = 10 ** (np.floor(np.log10(np.minimum(abs(ends), self.high - self.low))) - 2)
            low, high = np.fmax(np.ceil(ends / unit) * unit, ends)
        return ValueRange(-low, high)

    def __add__(self, other: ValueRange) -> ValueRange:
        return ValueRange(np.minimum(self.low, other.low), np.maximum(self.high, other.high))


@dataclass(frozen=True)
class DistinctValues:
    """Whether a column has one, two or more values in each group."""

    value_range: ValueRange
    exceeds_two: BoolArray

    @classmethod
    def from_values(cls, values: FloatArray, span: ValueRange, keys: RowKeys) -> DistinctValues:
        is_interior = (keys.broadcast_to_rows(span.low) < values) & (
            values < keys.broadcast_to_rows(span.high)
        )
        return cls(span, keys.sum_by_key(is_interior, len(span.low)) > 0)

    @property
    def is_binary(self) -> BoolArray:
        return np.asarray((self.value_range.low < self.value_range.high) & ~self.exceeds_two)

    def __add__(self, other: DistinctValues) -> DistinctValues:
        span = self.value_range + other.value_range
        ends = np.array(
            [
                self.value_range.low,
                self.value_range.high,
                other.value_range.low,
                other.value_range.high,
            ]
        )
        has_interior_end = ((span.low < ends) & (ends < span.high)).any(0)
        return DistinctValues(span, self.exceeds_two | other.exceeds_two | has_interior_end)


@dataclass
class CovariateStatistics:
    """Sums per group. Rows are weighted only by frequency or sampling weights."""

    case_counts: FloatArray
    # Per numeric column: its sum, its number of non-missing cases, and its range.
    sums: dict[str, FloatArray] = field(default_factory=dict)
    counts: dict[str, FloatArray] = field(default_factory=dict)
    ranges: dict[str, ValueRange] = field(default_factory=dict)
    # For `means`: the values of each of those columns, and the observed combinations of the group
    # with variables that may be nested.
    distinct_values: dict[str, DistinctValues] = field(default_factory=dict)
    cells: dict[Crossing, KeyCounter] = field(default_factory=dict)
    # By variable of `slopes`, the sums of `SlopeAccumulator`: (groups, slopes, width).
    derivatives: dict[SlopeKey, FloatArray] = field(default_factory=dict)
    level_sums: dict[LevelKey, LevelSlopeSums] = field(
        default_factory=dict
    )  # for slopes within levels
    # By regression index, for each logarithmic response: Σ exp(residual).
    smearing_sums: dict[int, FloatArray] = field(default_factory=dict)

    def compute_mean(self, name: str) -> FloatArray:
        """Return the mean of column `name` in each group."""
        return _divide_or_nan(self.sums[name], self.counts[name])

    def compute_mean_derivatives(self, name: SlopeKey) -> FloatArray:
        """Return the linearized average slopes of `name`: (groups, slopes, width)."""
        return _divide_or_nan(self.derivatives[name], self.case_counts[:, None, None])

    def compute_smearing_factor(self, regression_index: int) -> FloatArray:
        """Return Duan's smearing factor per group, which converts a median to a mean."""
        return _divide_or_nan(
            self.smearing_sums.get(regression_index, self.case_counts), self.case_counts
        )


def _divide_or_nan(total: FloatArray, count: FloatArray) -> FloatArray:
    return np.asarray(total / np.where(count > 0, count, np.nan))


class CovariateStatisticsPass(Pass[CovariateStatistics]):
    """Computes the covariate statistics of a solved design."""

    progress_label = "describing the rows fitted"

    def __init__(
        self, solved: SolvedDesign, slopes: Iterable[str], needs_smearing: bool, has_means: bool
    ) -> None:
        """`slopes` names the variables to differentiate with respect to."""
        self._solved, self._design = solved, solved.design
        self.rows, self.block_size = solved.design.rows, solved.design.encoder.block_size
        factors = {
            factor: None
            for regression in self._design.regressions
            for factor in regression.formula.factors
        }
        self._numeric_columns = list_numeric_columns(factors, self._design.encoder)
        self._slopes = SlopeAccumulator(solved, self._numeric_columns, slopes)
        self._categories = {
            grouping.source for grouping in find_groupings(factors, self._design.encoder)
        }
        self._has_means = has_means
        self.crossings = _list_crossings(solved) if has_means else []
        self._logarithms = [
            (fit, logarithm)
            for fit in (solved.list_regressions() if needs_smearing else ())
            if (logarithm := find_log_transform(fit.regression.response.observed_node))
        ]

    def map_block(self, block: Block) -> CovariateStatistics:
        block, encoder, group_count = (
            self._design.split_block(block)[0],
            self._design.encoder,
            self._design.group_count,
        )
        keys = RowKeys(encoder.groups.find_codes(block) if encoder.groups else None, len(block))
        weights = encoder.weights
        cases = (
            weights.evaluate_block(block)
            if weights and weights.is_case_count
            else np.ones(len(block))
        )
        statistics = CovariateStatistics(keys.sum_by_key(cases, group_count))
        for name in self._numeric_columns:
            values = block.get_numeric_values(name)
            statistics.sums[name] = keys.sum_by_key(np.nan_to_num(values) * cases, group_count)
            statistics.counts[name] = keys.sum_by_key(~np.isnan(values) * cases, group_count)
            statistics.ranges[name] = ValueRange.from_values(values, keys, group_count)
            if self._has_means:
                span = statistics.ranges[name]
                statistics.distinct_values[name] = DistinctValues.from_values(values, span, keys)
        statistics.cells = self._count_cells(block, keys, statistics.distinct_values)
        statistics.derivatives = self._slopes.sum_block(block, keys, cases)
        statistics.level_sums = self._slopes.sum_levels(block, cases)
        if self._logarithms:
            effects = self._solved.grams.effects
            precision = max(solved.transform.precision for solved, _ in self._logarithms)
            encoded = encoder.encode(block, precision, effects)
            for solved, logarithm in self._logarithms:
                transform, columns, regression = solved.transform, solved.columns, solved.regression
                if regression.family:  # whose encoded response is the working one
                    eta = compute_linear_predictor(
                        encoder, block, keys, transform, columns, effects
                    )
                    observed = encoder.evaluate_response(block, regression.response)
                    residuals = observed - regression.family.link.invert(eta)
                else:
                    residuals = AppliedFit.from_block(transform, encoded, columns).residuals
                statistics.smearing_sums[solved.index] = keys.sum_by_key(
                    logarithm.exponentiate(residuals) * cases, group_count
                )
        return statistics

    def _count_cells(
        self, block: Block, keys: RowKeys, distinct_values: dict[str, DistinctValues]
    ) -> dict[Crossing, KeyCounter]:
        evaluator = Evaluator(block, self._design.encoder.transforms)

        @functools.cache
        def read_levels(variable: Variable) -> Array:
            if not isinstance(variable, str):
                return evaluator.evaluate_level_keys(variable.node)
            if variable in self._categories or variable not in distinct_values:
                return block.get_key_values(variable)
            exceeds_two = keys.broadcast_to_rows(distinct_values[variable].exceeds_two)
            return np.where(exceeds_two, np.nan, block.get_values(variable))

        cells = {}
        for crossing in self.crossings:
            columns = [np.broadcast_to(keys.index, len(block)), *map(read_levels, crossing)]
            if (is_complete := ~np.isnan(np.array(columns[1:])).any(0)).any():
                cells[crossing] = KeyCounter.from_columns(
                    [column[is_complete] for column in columns]
                )
        return cells


def _list_crossings(solved: SolvedDesign) -> list[Crossing]:
    has_aliased_columns = not all(batch.solutions.is_kept.all() for batch in solved.batches)
    by_terms = {id(regression.terms): regression for regression in solved.design.regressions}
    structures = (
        TermStructure(regression, solved.design.encoder) for regression in by_terms.values()
    )
    crossings = (structure.list_crossings(has_aliased_columns) for structure in structures)
    return list(dict.fromkeys(itertools.chain.from_iterable(crossings)))
