"""A design's Gram matrices: the request for a Gram pass, its sums, and submatrix extraction."""

from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np

from gramfit.arrays import Array, BoolArray, FloatArray, IndexArray, iter_blocks
from gramfit.design.encoder import ColumnEffects
from gramfit.design.fixed_effects import FixedEffects
from gramfit.design.plan import Design
from gramfit.numerics.double_double import DoubleDouble, round_to_double
from gramfit.numerics.grouped_sums import GroupedSums
from gramfit.numerics.key_counts import KeyCounter
from gramfit.numerics.matrix import GramEntries
from gramfit.numerics.products import Precision
from gramfit.numerics.scales import ColumnScales
from gramfit.numerics.slicing import partition_shape
from gramfit.numerics.solve import NormalEquations, compute_centered_squares
from gramfit.numerics.tiles import build_tiles, compute_keyed_grams
lazy from gramfit.numerics.absorb import IndicatorGram, solve_effects

# With fixed effects: the factor by which subtracting them increases the sums' rounding error, and
# a column scale that puts the rank tolerance above the error of their iterative solution.
_SUBTRACTION_ERROR_FACTOR, _ITERATION_ERROR_FACTOR = 3.0, 1e5
_ITERATE_SLACK = 1e4  # on the tolerance of effects that only the next iteration's weights depend on


@dataclass(frozen=True)
class GramRequest:
    """The parameters of a Gram pass."""

    precision: int
    mask: BoolArray | None = None  # the groups to sum (in a pool, regressions); None for all
    effects: ColumnEffects | None = None  # subtracted from the columns first


@dataclass
class GramSums:
    """The sums of a Gram pass. The first axis runs over each fold of each group."""

    entries: GramEntries  # of the shifted and weighted columns
    row_counts: Array
    weights: FloatArray
    log_weights: FloatArray
    level_sums: dict[int, GroupedSums]  # per fixed-effect set, the weighted column sums
    cell_weights: KeyCounter | None = None  # by combination of levels, if the weights are new

    @property
    def grams(self) -> DoubleDouble:
        """The Gram matrices, (keys, width, width). Available once all blocks are reduced."""
        ((_, grams),) = self.entries
        return DoubleDouble.from_value(grams)


@dataclass(frozen=True)
class Grams:
    """A design's Gram matrices and row totals. The first axis runs over the groups."""

    folds: DoubleDouble  # (groups, folds, width, width)
    fold_weights: FloatArray  # (groups, folds)
    row_counts: Array
    log_weights: FloatArray
    precision: IndexArray
    shift: FloatArray  # (width,), or (groups, width)
    effects: ColumnEffects | None = None
    within: DoubleDouble | None = None  # (groups, width, width), after absorbing the effects
    # (groups, width): the sums of squares of any rows that were removed by downdating.
    subtracted_squares: FloatArray | float = 0.0

    @classmethod
    def from_sums(cls, design: Design, sums: GramSums, precision: int) -> Grams:
        """Build the matrices from `sums`, and absorb any fixed effects of `design`."""
        shape = design.group_count, design.fold_count
        # In double precision, the low parts hold only rounding error.
        summed = (
            sums.grams if precision > Precision.DOUBLE else DoubleDouble.from_value(sums.grams.high)
        )
        grams = cls(
            folds=summed.reshape(*shape, design.column_count, design.column_count),
            fold_weights=sums.weights.reshape(shape),
            row_counts=sums.row_counts.reshape(shape).sum(1),
            log_weights=sums.log_weights.reshape(shape).sum(1),
            precision=np.full(design.group_count, precision),
            shift=design.encoder.shift,
        )
        if not design.layout.effects:
            return grams
        sums_by_level = [level_sums.to_dense() for level_sums in sums.level_sums.values()]
        reweighting = design.encoder.reweighting
        start = reweighting.column_effects if reweighting else None
        slack = _ITERATE_SLACK if reweighting and start and not reweighting.is_final else 1.0
        effects, within = absorb_effects(
            design.layout.effects, grams.total, sums_by_level, start, slack
        )
        return replace(grams, effects=effects, within=within)

    def __getstate__(self) -> dict[str, object]:
        """Return the fields to pickle, omitting the large cached properties."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def refine_groups(self, grams: DoubleDouble, request: GramRequest) -> Grams:
        """Return a copy with the more precise `grams` of `request`. Overwrites `grams`."""
        is_requested = np.ones(len(self.row_counts), bool) if request.mask is None else request.mask
        old_grams = self.folds if self.within is None else self.within
        new_grams = grams.reshape(*old_grams.shape)
        new_grams[~is_requested] = old_grams[~is_requested]
        refined = (
            replace(self, folds=new_grams)
            if self.within is None
            else replace(self, within=new_grams)
        )
        return replace(refined, precision=np.where(is_requested, request.precision, self.precision))

    @cached_property
    def total(self) -> DoubleDouble:
        """The sum of the folds: (groups, width, width)."""
        total = self.folds[:, 0]
        for fold in range(1, self.folds.shape[1]):
            total = total + self.folds[:, fold]
        return total

    @property
    def absorbed(self) -> DoubleDouble:
        """The Gram matrices after absorbing any fixed effects: (groups, width, width)."""
        return self.total if self.within is None else self.within

    @cached_property
    def weights(self) -> FloatArray:
        """The sum of each group's weights."""
        return np.asarray(self.fold_weights.sum(1))

    @cached_property
    def centered_squares(self) -> FloatArray:
        """Each column's sum of squares about its mean: (groups, width)."""
        return compute_centered_squares(self.total, self.precision, constant_index=0)

    @cached_property
    def unshifted(self) -> FloatArray:
        """[X y]ᵀW[X y] of the unshifted columns."""
        total, unshifted = self.total, np.empty(self.total.shape)
        shift = np.broadcast_to(self.shift, total.shape[:2])
        for groups, rows, _ in partition_shape(total.shape):
            half = total[groups, rows] + total[groups, :1] * shift[groups, rows, None]
            unshifted[groups, rows] = (half + half[:, :, :1] * shift[groups, None]).high
        return unshifted

    def extract_equations(
        self, columns: IndexArray, left_out: slice | None = None
    ) -> NormalEquations:
        """Return the normal equations for `columns`, of shape (regressions, k + 1) with y last.

        The stack runs over the regressions, their groups, and then any folds in `left_out`.
        """
        grams = self.absorbed[:, None]
        if left_out is not None:
            grams = grams - self.folds[:, left_out]
        group_count, fold_count, width, _ = grams.shape
        regression_count, size = columns.shape
        fit_count = regression_count * group_count * fold_count
        with_constant = np.pad(columns, ((0, 0), (0, 1)))
        group = np.repeat(np.arange(group_count), fold_count)[None, :, None]
        scales = self._scales.shift, self._scales.shifted_norms, self._scales.unshifted_norms
        return NormalEquations(
            gram=extract_submatrices(grams.reshape(-1, width, width), with_constant),
            scales=ColumnScales(
                *(scale[group, columns[:, None]].reshape(fit_count, size) for scale in scales)
            ),
            precision=np.tile(np.repeat(self.precision, fold_count), regression_count),
            penalty=np.zeros((fit_count, size - 1)),
            needs_accurate_estimates=left_out is None,
        )

    @cached_property
    def _scales(self) -> ColumnScales:
        squares, shift = self.total.high.diagonal(0, 1, 2), self.shift
        sums, weight = self.total.high[:, 0], self.total.high[:, :1, 0]
        shifted_norms = np.sqrt(abs(squares) + self.subtracted_squares)
        raw_norms = np.sqrt(abs(squares + 2 * shift * sums + shift**2 * weight))
        if self.within is None:
            return ColumnScales(
                np.broadcast_to(shift, shifted_norms.shape), shifted_norms, raw_norms
            )
        within_norms = np.sqrt(abs(self.within.high.diagonal(0, 1, 2)))
        rounding_scales = np.where(
            self.precision[:, None] > Precision.DOUBLE,
            within_norms,
            _SUBTRACTION_ERROR_FACTOR * shifted_norms,
        )
        return ColumnScales(
            np.zeros(shifted_norms.shape),
            rounding_scales,
            raw_norms + _ITERATION_ERROR_FACTOR * shifted_norms,
        )


def extract_submatrices(grams: DoubleDouble, columns: IndexArray) -> DoubleDouble:
    """Return `extract_float_submatrices` in double-double, skipping large all-zero low parts."""
    high = extract_float_submatrices(grams.high, columns)
    if 2 * high.size > grams.high.size and not grams.low.any():  # else the test costs more
        return DoubleDouble.from_value(high)
    return DoubleDouble(high, extract_float_submatrices(grams.low, columns))


def extract_float_submatrices(grams: FloatArray, columns: IndexArray) -> FloatArray:
    """Return the submatrices `columns`, (regressions, m), of `grams`, (keys, width, width).

    The result has shape (regressions × keys, m, m).
    """
    (regression_count, size), keys = columns.shape, np.arange(grams.shape[0])
    submatrices = grams[
        keys[None, :, None, None], columns[:, None, :, None], columns[:, None, None, :]
    ]
    return submatrices.reshape(regression_count * len(keys), size, size)


def absorb_effects(
    effects: FixedEffects,
    grams: DoubleDouble,
    sums: list[FloatArray],
    start: list[FloatArray] | None = None,
    slack: float = 1.0,
) -> tuple[ColumnEffects, DoubleDouble]:
    """Return each column's fixed effects, and each group's Gram matrix of the demeaned columns.

    `sums` holds each fixed-effect set's column sums by level, with shape (levels, width).
    `start` has the effects under nearby weights, and `slack` multiplies the solver's tolerance.
    """
    group_count, width, _ = grams.shape
    column_effects = solve_effects(
        effects.indicator_gram, sums, np.sqrt(grams.high.diagonal(0, 1, 2).sum(0)) * slack, start
    )
    if start:
        # With this correction, the error of the effects enters the result only squared.
        products = effects.indicator_gram.multiply_effects(column_effects)
        sums = [2 * level_sums - product for level_sums, product in zip(sums, products)]
    explained = np.zeros(grams.shape)
    for set_arrays in zip(sums, column_effects, effects.level_groups):
        for level_sums, level_effects, group in zip(*map(iter_blocks, set_arrays)):
            stacked = np.hstack([level_sums, level_effects]).T
            for keys, product in compute_keyed_grams(
                stacked, build_tiles(group if group_count > 1 else None, len(group))
            ):
                explained[keys] += round_to_double(product)[:, :width, width:]
    return column_effects, grams - (explained + explained.mT) / 2


def apply_cell_weights(design: Design, sums: GramSums) -> Design:
    """Return `design` with its fixed effects under the weights of the pass that gave `sums`."""
    if not (sums.cell_weights and (effects := design.layout.effects)):
        return design
    cells, level_counts = sums.cell_weights.collect_counts(), list(map(len, effects.keys))
    gram = IndicatorGram.from_codes(cells.columns, level_counts, cells.weights_or_counts)
    sums.cell_weights = None
    return replace(
        design, layout=replace(design.layout, effects=replace(effects, indicator_gram=gram))
    )
