"""The residual pass, which computes what the Gram matrix cannot, for many regressions at once."""

from collections.abc import Set
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gramfit import tuning
from gramfit.covariance.base import LEVERAGE_ONE
from gramfit.data.rows import Block, RowReader
from gramfit.design.encoded_block import EncodedBlock
from gramfit.design.encoder import Encoder
from gramfit.numerics.matrix import DenseMatrix
from gramfit.numerics.partial_sums import merge_partials
from gramfit.numerics.products import Precision
from gramfit.numerics.tiles import RowKeys
from gramfit.passes.meat import Meat, ScoreAccumulator, create_accumulator
from gramfit.passes.points import sample_fitted_points, sample_held_out_points
from gramfit.passes.residual_sums import (
    PredictionErrors,
    ResidualMoments,
    ResidualSums,
    ResidualSumsPass,
    SumsByRegression,
)
from gramfit.passes.unit_leverage import bind_effect_leverage, sum_unit_leverage_rows
from gramfit.solving.applied_fit import AppliedFit
from gramfit.solving.cross_validation import DeficientFolds
from gramfit.solving.orthogonal_transform import OrthogonalTransform
from gramfit.solving.prediction_encoder import EncodedNewRows, PredictionEncoder, choose_encoder
from gramfit.solving.solved_design import SolvedDesign, SolvedRegression


@dataclass(frozen=True)
class ResidualRequest:
    """A subset of a design's regressions, and the sums to compute from their residuals."""

    solved: SolvedDesign
    regressions: list[SolvedRegression]
    meat_indices: Set[int]  # the indices of the regressions whose meat is summed
    prediction_encoder: PredictionEncoder | None = None  # for any rows that are held out
    computes_validation: bool = False
    computes_diagnostics: bool = False
    keeps_points: bool = False

    @cached_property
    def _transforms(self) -> list[OrthogonalTransform]:
        fold_transforms = [
            folds.transform for fit in self.regressions for folds in fit.deficient_folds
        ]
        return [
            transform
            for fit in self.regressions
            for transform in (fit.transform, fit.score_transform)
        ] + fold_transforms

    @cached_property
    def precision(self) -> int:
        return max(transform.precision for transform in self._transforms)

    @cached_property
    def encoder(self) -> Encoder:
        design = self.solved.design
        # A block with indicator storage has many rows, and each cluster needs a sum per column.
        cluster_lists = [
            design.layout.clusters[fit.regression.covariance] for fit in self.regressions
        ]
        max_cluster_count = max(
            (len(clusters) for cluster_sets in cluster_lists for clusters in cluster_sets),
            default=0,
        )
        if max_cluster_count * design.column_count > tuning.RESIDUAL_PASS_CELLS:
            return design.encoder
        return choose_encoder(design.encoder, self._transforms)


class ResidualPass(ResidualSumsPass[SumsByRegression]):
    """Computes the sums of a `ResidualRequest` over the design's rows."""

    progress_label = "computing the residuals"

    def __init__(self, request: ResidualRequest) -> None:
        self._request, self._design = request, request.solved.design
        self.rows, self.block_size = self._design.rows, request.encoder.block_size
        meat_count = self._design.group_count if request.meat_indices else 0
        self.block_cell_count = request.encoder.count_block_cells(meat_count, request.precision)

    def map_block(self, block: Block) -> SumsByRegression:
        request, design = self._request, self._design
        fitted, held_out = design.split_block(block)
        encoded = request.encoder.encode(fitted, request.precision, request.solved.grams.effects)
        meat_fits = (fit for fit in request.regressions if fit.index in request.meat_indices)
        covariances = {fit.regression.covariance for fit in meat_fits}
        accumulators = {
            covariance: create_accumulator(design, covariance, encoded)
            for covariance in covariances
        }
        partials, effect_leverage = {}, bind_effect_leverage(design.layout.effects)
        for fit in request.regressions:
            partials[fit.index] = sums = ResidualSums()
            applied = AppliedFit.from_block(fit.score_transform, encoded, fit.score_columns)
            if fit.index in request.meat_indices:
                unit_leverage_gram = sum_unit_leverage_rows(applied, fit.rss, effect_leverage)
                sums.meat = accumulators[fit.regression.covariance].compute_fit_meat(
                    applied, unit_leverage_gram
                )
                accumulator = accumulators[fit.regression.covariance]
                sums.auxiliary_meats = _sum_auxiliary_meats(accumulator, applied, fit)
            if design.get_first_stage(fit.index):
                continue
            if request.computes_validation:
                sums.cv = self._compute_cv_errors(fit, applied)
            if request.computes_diagnostics:
                scale = np.sqrt(fit.rss[0] / design.layout.counts.fitted) or 1.0
                sums.moments = ResidualMoments.from_fit(applied, scale)
            if request.keeps_points:
                sums.points = sample_fitted_points(design, fit.regression, applied)
        if (
            request.prediction_encoder
            and design.selection.holdout
            and not design.selection.holdout.dataset
        ):
            partials = merge_partials(
                partials, _score_held_out(request, request.prediction_encoder, held_out)
            )
        return partials

    def finalize_total(self, total: SumsByRegression) -> SumsByRegression:
        finished = dict(total)
        for fit in self._request.regressions:
            if meat := (sums := total[fit.index]).meat:
                clusters = self._design.layout.clusters[fit.regression.covariance]
                auxiliary_meats = {
                    key: Meat(auxiliary.close_clusters(clusters, Precision.DOUBLE))
                    for key, auxiliary in (sums.auxiliary_meats or {}).items()
                }
                finished[fit.index] = replace(
                    sums,
                    meat=meat.transform_to_q(clusters, fit.score_transform),
                    auxiliary_meats=auxiliary_meats,
                )
        return finished

    def _compute_cv_errors(
        self, solved: SolvedRegression, applied: AppliedFit
    ) -> PredictionErrors | None:
        if self._design.selection.is_leave_one_out:
            leverage = applied.leverage
            errors = applied.residuals / np.maximum(1 - leverage, 1 - LEVERAGE_ONE)
            is_usable = leverage < LEVERAGE_ONE
            return PredictionErrors.from_errors(
                applied.rows, errors, is_usable, self._design.group_count
            )
        total = None
        for folds in solved.deficient_folds:
            total = merge_partials(total, self._compute_fold_errors(applied.rows, folds))
        return total

    def _compute_fold_errors(
        self, encoded: EncodedBlock, folds: DeficientFolds
    ) -> PredictionErrors:
        keys = np.asarray(self._design.compute_fold_keys(encoded.block, encoded.keys).codes)
        row_mask = np.isin(keys, folds.keys)
        rows = encoded.filter_rows(row_mask)
        fold_keys = RowKeys(np.searchsorted(folds.keys, keys[row_mask]), len(rows))
        applied = AppliedFit(folds.transform, replace(rows, keys=fold_keys))
        return PredictionErrors.from_errors(
            rows, applied.residuals, applied.is_estimable, self._design.group_count
        )


def _sum_auxiliary_meats(
    accumulator: ScoreAccumulator, applied: AppliedFit, solved: SolvedRegression
) -> dict[str | int, Meat]:
    """Return the block's meat for each test of the instruments of `solved`."""
    meats = {}
    for key, score_map in solved.auxiliary_maps.items():
        mapped = applied.apply_maps(applied.rows.matrix, score_map)
        meats[key] = accumulator.compute_score_meat(
            DenseMatrix(mapped[:-1] * mapped[-1]), Precision.DOUBLE
        )
    return meats


class HoldoutPass(ResidualSumsPass[SumsByRegression]):
    """Sums the prediction errors on a separate hold-out dataset."""

    progress_label = "scoring"

    def __init__(
        self, request: ResidualRequest, prediction_encoder: PredictionEncoder, rows: RowReader
    ) -> None:
        self._request, self._prediction_encoder = request, prediction_encoder
        self.rows, self.block_size = rows, request.encoder.block_size

    def map_block(self, block: Block) -> SumsByRegression:
        return _score_held_out(self._request, self._prediction_encoder, block)

    def finalize_total(self, total: SumsByRegression) -> SumsByRegression:
        return total


def _score_held_out(
    request: ResidualRequest, prediction_encoder: PredictionEncoder, block: Block
) -> SumsByRegression:
    block.reader.table.check_totals(block.row_indices)
    if request.encoder.indicator_layouts:
        prediction_encoder = replace(
            prediction_encoder, encoder=prediction_encoder.encoder.use_indicator_blocks()
        )
    new_block = prediction_encoder.encode(block, request.precision, include_responses=True)
    design = request.solved.design
    scored = (fit for fit in request.regressions if not design.get_first_stage(fit.index))
    return {
        fit.index: _sum_held_out_errors(request, prediction_encoder, new_block, fit)
        for fit in scored
    }


def _sum_held_out_errors(
    request: ResidualRequest,
    prediction_encoder: PredictionEncoder,
    new_block: EncodedNewRows,
    solved: SolvedRegression,
) -> ResidualSums:
    design, encoded, regression = request.solved.design, new_block.encoded, solved.regression
    scored = prediction_encoder.score_rows(
        new_block, regression.formula.factors, solved.transform, solved.columns
    )
    is_usable, errors = scored.is_usable, scored.applied.residuals
    if encoded.weights is not None:
        is_usable = is_usable & (encoded.weights > 0)
    sums = ResidualSums(
        holdout=PredictionErrors.from_errors(encoded, errors, is_usable, design.group_count)
    )
    if request.keeps_points:
        block = encoded.block.filter_rows(is_usable)
        sums.held_out_points = sample_held_out_points(design, regression, block, errors[is_usable])
    return sums
