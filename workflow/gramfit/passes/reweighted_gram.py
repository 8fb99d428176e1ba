"""One pass of iteratively reweighted least squares, for several fits that share their rows."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from gramfit import tuning
from gramfit.arrays import FloatArray
from gramfit.data.rows import Block
from gramfit.design.encoded_block import EncodedBlock
from gramfit.design.plan import Design
from gramfit.design.reweighting import build_group_weights
from gramfit.families.base import GroupWeights, Observations, WorkingValues
from gramfit.numerics.matrix import DenseMatrix
from gramfit.numerics.partial_sums import merge_partials
from gramfit.passes.base import Pass
from gramfit.passes.gram import GramPass
from gramfit.solving.grams import GramRequest, GramSums
from gramfit.solving.irls import MAX_ROW_STEP, Iteration, IterationSums

type _Partial = dict[int, IterationSums]


class ReweightedGramPass(Pass[_Partial]):
    """Encodes each block once, and sums [X z]ᵀW[X z] and the deviance of every fit."""

    def __init__(self, design: Design, iterations: Mapping[int, Iteration]) -> None:
        """The `columns` of `iterations` index the matrix of `design`."""
        self._design, self._iterations = design, iterations
        self._encoder = replace(design.encoder, reweighting=None).use_indicator_blocks()
        self._precision = max(iteration.precision for iteration in iterations.values())
        self._gram_passes = {
            key: GramPass(iteration.design, GramRequest(iteration.precision))
            for key, iteration in iterations.items()
        }
        first = next(iter(iterations.values()))
        self._stride = first.subsample_stride
        self.rows, self.block_size = design.rows, self._encoder.block_size * self._stride
        self.block_cell_count = self._encoder.count_block_cells(
            design.group_count * len(iterations), self._precision
        )
        self.progress_label = first.describe_progress()

    def map_block(self, block: Block) -> _Partial:
        if self._stride == 1:
            return self._sum_block(block)
        return self.reduce_partials(map(self._sum_block, self._list_subsample_blocks(block)))

    def _list_subsample_blocks(self, block: Block) -> Iterator[Block]:
        """Yield the parts of `block` in every `stride`th run of rows, and at least one block."""
        start, stop = (block.row_indices[0], block.row_indices[-1] + 1) if len(block) else (0, 0)
        length = tuning.SUBSAMPLE_RUN_ROWS
        period = length * self._stride
        for run_start in range(start // period * period, max(stop, start + 1), period):
            first = max(run_start, start)
            yield self.rows.get_block(first, max(min(run_start + length, stop), first))

    def _sum_block(self, block: Block) -> _Partial:
        with np.errstate(all="ignore"):
            encoded = self._encoder.encode(self._design.split_block(block)[0], self._precision)
            return {key: self._sum_fit(key, encoded) for key in self._iterations}

    def _sum_fit(self, key: int, shared: EncodedBlock) -> IterationSums:
        iteration = self._iterations[key]
        reweighting, family = iteration.reweighting, iteration.reweighting.family
        encoded = self._select_fit(iteration, shared)
        rows = reweighting.observe_rows(encoded)
        values = family.evaluate(rows)
        weights = build_group_weights(
            encoded.keys,
            self._design.group_count,
            encoded.prior_weights,
            rows.trials,
            encoded.frequencies,
        )
        sums = IterationSums(
            deviance=weights.sum_rows(values.deviance),
            objective=weights.sum_rows(family.compute_objective(rows, values)),
            parameter_statistics=family.sum_parameter_statistics(rows, weights),
        )
        row_steps = None
        if iteration.step and (iteration.checks_separation or iteration.checks_row_steps):
            row_steps = iteration.step.evaluate(encoded, reweighting.effect_keys)
        if row_steps is not None and iteration.checks_row_steps:
            is_large = 1.0 * (abs(row_steps) > MAX_ROW_STEP)
            sums.large_step_counts = encoded.keys.sum_by_key(is_large, self._design.group_count)
        if iteration.checks_separation:
            sums.separation_counts = _count_separation_signs(
                iteration, encoded, rows, values, row_steps
            )
        if iteration.fits_null_model:
            intercepts = encoded.keys.broadcast_to_rows(reweighting.null_intercept)
            null = family.evaluate(replace(rows, eta=intercepts + rows.offset))
            sums.null_sums = np.array(
                [weights.sum_rows(null.score), weights.sum_rows(null.curvature)]
            )
        if reweighting.regression.estimator.is_penalized:
            sums.column_moments = _sum_column_moments(encoded, weights)
        reweighted = reweighting.reweight_block(encoded, rows, values)
        sums.gram_sums = self._gram_passes[key].sum_encoded(reweighted)
        return sums

    def _select_fit(self, iteration: Iteration, shared: EncodedBlock) -> EncodedBlock:
        """Return the columns and the training rows of `iteration`."""
        # A fit with every column shares the matrix: it writes only the last variable.
        encoded = shared
        if len(iteration.columns) < len(shared.matrix):
            encoded = replace(shared, matrix=shared.matrix.select_variables(iteration.columns))
        if iteration.fold is None:
            return encoded
        return encoded.filter_rows(self._design.assign_folds(shared.block) != iteration.fold)

    def reduce_partials(self, partials: Iterator[_Partial]) -> _Partial:
        totals: _Partial = {}
        grams: dict[int, GramSums] = {}
        for partial in partials:
            for key, sums in partial.items():
                assert sums.gram_sums
                grams[key] = self._gram_passes[key].accumulate(grams.get(key), sums.gram_sums)
                sums.gram_sums = None
            totals = merge_partials(totals, partial)
        for key, sums in totals.items():
            sums.gram_sums = grams[key]
        return totals


def _count_separation_signs(
    iteration: Iteration,
    encoded: EncodedBlock,
    rows: Observations,
    values: WorkingValues,
    row_steps: FloatArray | None,
) -> FloatArray:
    """Return `IterationSums.separation_counts`, given the last change in η, `row_steps`."""
    reweighting, group_count = iteration.reweighting, iteration.design.group_count
    signs = reweighting.family.find_boundary_signs(rows.y)
    is_diverging = np.ones(len(encoded), bool)
    if row_steps is not None:
        outward_step = signs * row_steps
        # A row's own Newton step is score / curvature. Without separation, a step below that
        # everywhere proves that the likelihood has a maximum.
        is_diverging = (outward_step - 1e-9) * values.curvature > abs(values.score) / 2
    is_misclassified = ~(signs * (rows.eta - rows.offset) > 0)
    masks = is_diverging, is_misclassified
    return np.array([encoded.keys.sum_by_key(1.0 * mask, group_count) for mask in masks])


def _sum_column_moments(encoded: EncodedBlock, weights: GroupWeights) -> FloatArray:
    """Return Σ w·x and Σ w·x² under the prior weights: (2, groups, variables)."""
    x = encoded.matrix.to_dense()[:-1]
    return np.array(
        [
            DenseMatrix(powers * weights.weights).sum_by_code(weights.groups, weights.group_count).T
            for powers in (x, x * x)
        ]
    )
