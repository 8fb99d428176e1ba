"""Detection of the rows of leverage 1, whose residuals are zero for any error variance.

A row with leverage h has a weighted residual of at most √((1 − h) · RSS). So the leverage is
computed only for the few rows whose residual is nearly zero.
"""

import functools
from collections.abc import Callable

import numpy as np

from gramfit import tuning
from gramfit.arrays import BoolArray, FloatArray
from gramfit.covariance.base import LEVERAGE_ONE
from gramfit.design.encoded_block import EncodedBlock
from gramfit.design.fixed_effects import FixedEffects
from gramfit.numerics.matrix import DenseMatrix, QuadraticForm, add_gram_entries
from gramfit.numerics.products import Precision
from gramfit.solving.applied_fit import AppliedFit
lazy from gramfit.numerics.absorb import solve_effects

# Given some rows, returns the leverage that the absorbed effects alone give each at a weight of 1.
EffectLeverage = Callable[[EncodedBlock], FloatArray]

# A row whose leverage is below this after the effects are absorbed is not examined further.
_MIN_WITHIN_LEVERAGE = 1e-3


def sum_unit_leverage_rows(
    applied: AppliedFit,
    rss: FloatArray,
    effect_leverage: EffectLeverage | None,
    is_fitted: BoolArray | bool = True,
) -> FloatArray | None:
    """Return Σ w·qqᵀ over the rows of leverage 1, (groups, k, k), or None if there are none.

    `rss` has shape (groups,). `is_fitted` masks the rows that the regression uses.
    """
    max_residuals = applied.rows.keys.broadcast_to_rows(np.sqrt((1 - LEVERAGE_ONE) * rss))
    is_candidate = (abs(applied.weighted_residuals) < max_residuals) & is_fitted
    if not is_candidate.any():
        return None
    candidates = applied.select_rows(np.flatnonzero(is_candidate))
    leverage = candidates.leverage
    if not len(indices := np.flatnonzero(leverage >= _MIN_WITHIN_LEVERAGE)):
        return None
    candidates, leverage = candidates.select_rows(indices), leverage[indices]
    if effect_leverage:
        leverage = leverage + effect_leverage(candidates.rows) * candidates.rows.precision_weights
    if not len(indices := np.flatnonzero(leverage >= LEVERAGE_ONE)):
        return None
    selected = candidates.select_rows(indices)
    weighted_q = DenseMatrix(selected.q * np.sqrt(selected.rows.precision_weights))
    products = np.zeros((len(rss), len(weighted_q), len(weighted_q)))
    add_gram_entries(
        products, weighted_q.compute_gram_entries(selected.rows.keys, Precision.DOUBLE)
    )
    return products


def bind_effect_leverage(effects: FixedEffects | None) -> EffectLeverage | None:
    """Return the function that computes the leverage due to `effects`, or None without any."""
    return functools.partial(_compute_effect_leverage, effects) if effects else None


def _compute_effect_leverage(effects: FixedEffects, rows: EncodedBlock) -> FloatArray:
    """Return dᵀ(DᵀWD)⁻d for each row's indicators d, by fitting the effects to a unit vector."""
    codes, totals = (
        [keys.find_codes(rows.block) for keys in effects.keys],
        effects.indicator_gram.level_weights,
    )
    if len(codes) == 1:
        return np.asarray(1 / totals[0][codes[0]])
    # Groups share no levels, so one right-hand side serves a row of every group.
    groups = effects.level_groups[0][codes[0]]
    order = np.argsort(groups, kind="stable")
    columns = np.empty(len(rows), np.intp)
    columns[order] = np.arange(len(rows)) - np.searchsorted(groups[order], groups[order])
    batch_size = max(tuning.BLOCK_CELLS // sum(map(len, totals)), 1)
    batches, columns = np.divmod(columns, batch_size)
    leverage = np.zeros(len(rows))
    for batch in range(batches.max() + 1):
        indices = np.flatnonzero(batches == batch)
        cells = [(levels[indices], columns[indices]) for levels in codes]
        sums = [np.zeros((len(total), columns[indices].max() + 1)) for total in totals]
        for level_sums, cell in zip(sums, cells):
            level_sums[cell] = 1
        weights = np.broadcast_to(rows.precision_weights, len(rows))[indices]
        lengths = np.sqrt(np.bincount(columns[indices], 1 / weights))
        fitted_effects = solve_effects(effects.indicator_gram, sums, lengths)
        leverage[indices] = sum(fitted[cell] for fitted, cell in zip(fitted_effects, cells))
    return leverage


class LeverageFilter:
    """Selects the rows that may have leverage 1 in a regression on any of a design's columns.

    A row's leverage on all the columns bounds its leverage on any subset of them.
    """

    def __init__(self, grams: FloatArray, has_effects: bool) -> None:
        """`grams` has shape (groups, width, width), with any effects absorbed."""
        squares = grams.diagonal(0, 1, 2)
        scales = 1 / np.sqrt(np.where(squares > 0, squares, np.inf))
        eigenvalues, vectors = np.linalg.eigh(grams * scales[:, :, None] * scales[:, None])
        inverse_roots = np.maximum(eigenvalues, 1e-13) ** -0.5
        self._bread = QuadraticForm(vectors.mT * inverse_roots[:, :, None] * scales[:, None])
        self._min_leverage = (_MIN_WITHIN_LEVERAGE if has_effects else 1) / 2

    def select_rows(self, rows: EncodedBlock) -> EncodedBlock:
        leverage = (
            rows.matrix.evaluate_quadratic_form(self._bread, rows.keys, Precision.DOUBLE)
            * rows.precision_weights
        )
        return rows.filter_rows(leverage >= self._min_leverage)
