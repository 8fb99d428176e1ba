"""The deviance and the prediction errors of a reweighted fit, on fitted and held-out rows."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from gramfit import tuning
from gramfit.arrays import BoolArray, FloatArray
from gramfit.data.rows import Block, RowReader
from gramfit.data.table import Table
from gramfit.design.encoded_block import EncodedBlock
from gramfit.design.plan import Design
from gramfit.design.reweighting import ResponseValues, Reweighting, build_group_weights
from gramfit.families.base import Observations, WorkingValues
from gramfit.families.deviance_sums import DevianceSums
from gramfit.families.links import ProbabilityLink
from gramfit.numerics.key_counts import KeyCounter
from gramfit.numerics.partial_sums import merge_partials
from gramfit.passes.base import Pass
from gramfit.passes.gram import GramPass
from gramfit.passes.residual_plan import plan_missing_meat_passes
from gramfit.passes.residual_sums import ResidualSums, ResidualSumsPass, SumsByRegression
from gramfit.passes.response import check_response
from gramfit.solving.applied_fit import AppliedFit
from gramfit.solving.grams import GramRequest, GramSums
from gramfit.solving.irls import Iteration
from gramfit.solving.solved_design import SolvedDesign
from gramfit.steps.computing_table import create_new_rows
from gramfit.steps.replay import replay_steps


def plan_deviance_passes(
    solved: SolvedDesign, datasets: Mapping[str, Table]
) -> Iterator[ResidualSumsPass[Any]]:
    """Yield the passes that follow the final normal equations of a reweighted fit."""
    design = solved.design
    yield from plan_missing_meat_passes(solved, {})
    if holdout := design.selection.holdout:
        rows = None
        if holdout.dataset:
            table = replay_steps(datasets[holdout.dataset], design.rows.table.history)
            rows = create_new_rows(table, design.encoder.schema)
        yield HoldoutDeviancePass(solved, rows)


class FinalGramPass(Pass[tuple[GramSums, DevianceSums]]):
    """Sums the normal equations of one converged regression, and its deviance."""

    progress_label = GramPass.progress_label

    def __init__(self, design: Design, request: GramRequest) -> None:
        assert design.encoder.reweighting
        self._design, self._reweighting = design, design.encoder.reweighting
        self._encoder = replace(design.encoder, reweighting=None).use_indicator_blocks()
        self._gram_pass = GramPass(design, request)
        self.rows, self.block_size = design.rows, self._gram_pass.block_size
        self.block_cell_count = self._gram_pass.block_cell_count

    def map_block(self, block: Block) -> tuple[GramSums, DevianceSums]:
        design, reweighting = self._design, self._reweighting
        encoded = self._encoder.encode(
            design.split_block(block)[0], self._gram_pass.request.precision
        )
        rows = reweighting.observe_rows(encoded)
        values = reweighting.family.evaluate(rows)
        deviance_sums = sum_deviances(design, reweighting, encoded, rows, values)
        return self._gram_pass.sum_encoded(
            reweighting.reweight_block(encoded, rows, values)
        ), deviance_sums

    def reduce_partials(
        self, partials: Iterator[tuple[GramSums, DevianceSums]]
    ) -> tuple[GramSums, DevianceSums]:
        gram_total, deviance_total = None, None
        for gram_sums, deviance_sums in partials:
            gram_total = self._gram_pass.accumulate(gram_total, gram_sums)
            deviance_total = merge_partials(deviance_total, deviance_sums)
        assert gram_total and deviance_total
        return gram_total, deviance_total


class HoldoutDeviancePass(ResidualSumsPass[DevianceSums]):
    """Sums over the held-out rows of the fitted dataset, or over all of `rows`."""

    progress_label = "scoring"

    def __init__(self, solved: SolvedDesign, rows: RowReader | None) -> None:
        self._design, self._is_separate = solved.design, rows is not None
        self._encoder, (self._fit,) = solved.create_prediction_encoder(), solved.list_regressions()
        self.rows = solved.design.rows if rows is None else rows
        self.block_size = solved.design.encoder.block_size

    def map_block(self, block: Block) -> DevianceSums:
        design, fit, reweighting = self._design, self._fit, self._design.encoder.reweighting
        assert reweighting
        if not self._is_separate:
            block = design.split_block(block)[1]
        block.reader.table.check_totals(block.row_indices)
        block.check_cells(fit.regression.response.columns)
        new_rows = self._encoder.encode(block, fit.transform.precision, include_responses=False)
        factors, encoded = fit.regression.formula.factors, new_rows.encoded
        eta = self._encoder.score_rows(
            new_rows, factors, fit.transform, fit.columns
        ).linear_predictor
        response = ResponseValues.from_block(block, fit.regression, reweighting.transforms)
        is_scored = np.isfinite(eta + response.y + response.trials)
        if encoded.prior_weights is not None:
            is_scored &= encoded.prior_weights > 0
        return _sum_held_out(design, reweighting, encoded, eta, is_scored)

    def finalize_total(self, total: DevianceSums) -> SumsByRegression:
        return {0: ResidualSums(holdout_deviance=total)}


class FoldDeviancePass(Pass[DevianceSums]):
    """Scores each fold by the fit to the other folds."""

    progress_label = "scoring"

    def __init__(self, design: Design, folds: list[Iteration]) -> None:
        self._design, self._folds = design, folds
        self._encoder = replace(design.encoder, reweighting=None)
        self.rows, self.block_size = design.rows, self._encoder.block_size

    def map_block(self, block: Block) -> DevianceSums:
        encoded = self._encoder.encode(self._design.split_block(block)[0])
        fold_indices = self._design.assign_folds(encoded.block)
        return self.reduce_partials(
            self._sum_fold(iteration, encoded.filter_rows(fold_indices == iteration.fold))
            for iteration in self._folds
        )

    def _sum_fold(self, iteration: Iteration, encoded: EncodedBlock) -> DevianceSums:
        reweighting, columns = iteration.reweighting, np.array(self._design.list_columns(0))
        assert iteration.transform
        is_scored = AppliedFit.from_block(iteration.transform, encoded, columns).is_estimable
        is_scored = is_scored & encoded.keys.broadcast_to_rows(reweighting.has_estimates)
        eta = reweighting.observe_rows(encoded).eta
        sums = _sum_held_out(self._design, reweighting, encoded, eta, is_scored)
        # A fold whose training rows are separated is the hardest: the others would flatter the fit.
        for total in (sums.deviance, sums.squared_error):
            total[~reweighting.has_estimates] = np.nan
        return sums


def _sum_held_out(
    design: Design,
    reweighting: Reweighting,
    encoded: EncodedBlock,
    eta: FloatArray,
    is_scored: BoolArray,
) -> DevianceSums:
    scored = encoded.filter_rows(is_scored)
    response = ResponseValues.from_block(
        scored.block, reweighting.regression, reweighting.transforms
    )
    check_response(scored.block, reweighting.regression, response)
    rows = reweighting.build_observations(scored, response, eta[is_scored])
    sums = sum_deviances(design, reweighting, scored, rows)
    unscored_counts = np.nan_to_num(encoded.frequencies, nan=1) * ~is_scored
    return replace(
        sums, unscored_count=encoded.keys.sum_by_key(unscored_counts, design.group_count)
    )


def get_eta_resolution(design: Design) -> int:
    """Return the number of bins per unit of η in which the outcomes of `design` are counted."""
    return 2**9 if design.layout.counts.fitted >= tuning.LARGE_ITERATED_ROWS else 2**20


def sum_deviances(
    design: Design,
    reweighting: Reweighting,
    encoded: EncodedBlock,
    rows: Observations,
    training_values: WorkingValues | None = None,
) -> DevianceSums:
    """Return the sums over `rows`, which are held out unless their `training_values` are given."""
    family = reweighting.family if training_values else reweighting.family.get_validation_family()
    keys, group_count = encoded.keys, design.group_count
    weights = build_group_weights(keys, group_count, encoded.prior_weights, rows.trials)
    values, errors = training_values or family.evaluate(rows), rows.y - family.link.invert(rows.eta)
    sums = DevianceSums(
        row_count=keys.sum_by_key(encoded.frequencies, group_count),
        unscored_count=np.zeros(group_count),
        weight=weights.sum_rows(1.0),
        deviance=weights.sum_rows(values.deviance),
        squared_error=weights.sum_rows(errors * errors),
        absolute_error=weights.sum_rows(abs(errors)),
    )
    if isinstance(family.link, ProbabilityLink):
        sums.squared_error += weights.sum_rows(rows.y * (1 - rows.y))  # each trial counts alone
        bins = np.rint(np.clip(rows.eta, -1000, 1000) * get_eta_resolution(design))
        sums.events, sums.non_events = (
            KeyCounter.from_columns(
                [weights.groups[shares > 0], bins[shares > 0]],
                (weights.weights * shares)[shares > 0],
            )
            for shares in (rows.y, 1 - rows.y)
        )
    if training_values:
        null_eta = keys.broadcast_to_rows(reweighting.null_intercept) + rows.offset
        sums.null_deviance = weights.sum_rows(family.evaluate(replace(rows, eta=null_eta)).deviance)
        sums.log_likelihood = weights.sum_rows(family.compute_log_likelihood(rows))
        sums.information = keys.sum_by_key(encoded.frequencies * values.information, group_count)
    return sums
