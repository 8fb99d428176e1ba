"""Solution of a pool, in which each regression has its own small, downdated Gram matrix."""

from dataclasses import dataclass, replace

import numpy as np

from gramfit.arrays import FloatArray, IndexArray
from gramfit.design.layout import RowLayout
from gramfit.design.plan import Design
from gramfit.design.pool import extract_design, select_effect_levels, select_regressions
from gramfit.numerics.double_double import DoubleDouble, round_to_double
from gramfit.numerics.products import Precision
from gramfit.solving.batches import Batch, find_batches, solve_batch
from gramfit.solving.downdated_sums import DowndatedSums, PooledGramSums
from gramfit.solving.grams import GramRequest, Grams
from gramfit.solving.solved_design import (
    DesignSolution,
    SolvedDesign,
    choose_max_cancellation,
    create_first_request,
    solve_design,
)


@dataclass(frozen=True)
class DowndatedDesign(DesignSolution):
    """A solved pool. The `columns` of its batches index the matrices of `extract_grams`."""

    sums: DowndatedSums
    precision: IndexArray  # (regressions,)
    missing_by_column: dict[str, int]  # for the columns that only some regressions require

    @classmethod
    def from_sums(
        cls,
        design: Design,
        sums: DowndatedSums,
        precision: IndexArray,
        missing_by_column: dict[str, int],
    ) -> DowndatedDesign:
        """Solve every regression from `sums`, and request a pass if `precision` is too low."""
        pool, max_cancellation = (
            cls(design, [], None, sums, precision, missing_by_column),
            choose_max_cancellation(design),
        )
        required = np.full(len(precision), Precision.DOUBLE)
        for indices in find_batches(design):
            grams, columns = pool.extract_grams(indices), pool.list_local_columns(indices[0])
            batch = solve_batch(design, grams, indices, np.array([columns]), max_cancellation)
            required[indices] = batch.required_precision.reshape(len(indices), -1).max(1)
            pool.batches.append(batch)
        if (is_imprecise := required > precision).any():
            return replace(
                pool, request=GramRequest(int(required[is_imprecise].max()), is_imprecise)
            )
        return pool

    def refine(self, grams: DoubleDouble) -> DowndatedDesign:
        assert self.request
        all_grams, precision = self.sums.grams + 0.0, self.precision.copy()
        all_grams[self.request.mask], precision[self.request.mask] = grams, self.request.precision
        sums = replace(self.sums, grams=all_grams)
        return DowndatedDesign.from_sums(self.design, sums, precision, self.missing_by_column)

    def get_batch_grams(self, batch: Batch) -> Grams:
        return self.extract_grams(batch.regression_indices)

    def get_batch_rows(self, batch: Batch) -> DowndatedSums:
        return self.sums[batch.regression_indices]

    def split_by_rows(self) -> list[SolvedDesign]:
        return list(map(self._extract_regression, range(len(self.precision))))

    def _extract_regression(self, index: int) -> SolvedDesign:
        """Return regression `index` as a separate solved design."""
        sums, columns = self.sums[[index]], np.array(sorted({0, *self.list_local_columns(index)}))
        design = extract_design(
            self.design, index, self.design.pool_columns[index, columns].tolist()
        )
        design = replace(design, layout=self._build_layout(sums, design.sample.required_columns))
        pooled = self.extract_grams([index])
        grams = replace(
            pooled,
            folds=pooled.folds[..., columns[:, None], columns],
            shift=design.encoder.shift,
            subtracted_squares=sums.subtracted_squares[0][:, columns],
        )
        if pooled.within is not None and (effects := design.layout.effects):
            means = sums.level_means[0][np.ix_(sums.has_level[0], columns)]
            grams = replace(
                grams, within=pooled.within[..., columns[:, None], columns], effects=[means]
            )
            design = replace(design, encoder=replace(design.encoder, effects=effects.keys))
        return solve_design(design, grams)

    def _build_layout(self, sums: DowndatedSums, columns: list[str]) -> RowLayout:
        """Return the row layout of the one regression that has `sums` and reads `columns`."""
        layout, singleton_count = self.design.layout, int(sums.singleton_counts[0])
        by_column = layout.counts.missing_by_column | self.missing_by_column
        counts = replace(
            layout.counts,
            fitted=int(sums.row_counts.sum()),
            missing=layout.counts.missing + int(sums.dropped_counts.sum()),
            zero_weight=layout.counts.zero_weight - int(sums.zero_weight_counts[0]),
            missing_by_column={name: by_column[name] for name in columns if name in by_column},
            fingerprint=layout.counts.fingerprint + int(sums.fingerprints[0]),
            singleton=layout.counts.singleton + singleton_count,
        )
        effects = layout.effects and select_effect_levels(
            layout.effects, sums.has_level[0], sums.level_sums[0, :, 0]
        )
        dropped = layout.dropped_counts + sums.dropped_counts[0] + singleton_count
        return replace(layout, counts=counts, dropped_counts=dropped, effects=effects)

    def compute_effect_estimates(self, batch: Batch) -> FloatArray:
        """Return the fixed effects of `batch`, (regressions, levels); NaN for absent levels."""
        sums, columns = self.sums[batch.regression_indices], batch.columns[0]
        shift = self.design.encoder.shift[
            self.design.pool_columns[batch.regression_indices][:, columns]
        ]
        residual = round_to_double(batch.transform.matrices)[:, -1:]
        estimates = np.vecdot(sums.level_means[..., columns] + shift[:, None], residual)
        return np.asarray(np.where(sums.has_level, estimates, np.nan))

    def list_local_columns(self, index: int) -> list[int]:
        """Return the indices of X and y in the padded Gram matrix of regression `index`."""
        regression = self.design.regressions[index]
        start = int(not regression.formula.has_intercept)
        return [*range(start, start + regression.coefficient_count), self.sums.grams.shape[-1] - 1]

    def extract_grams(self, indices: list[int]) -> Grams:
        """Return the Gram matrices of the regressions `indices`, with one group per fit."""
        shifts = self.design.encoder.shift[self.design.pool_columns[indices]]
        sums, group_count = self.sums[indices], self.design.group_count
        size = sums.grams.shape[-1]
        return Grams(
            folds=sums.grams.reshape(-1, 1, size, size),
            fold_weights=sums.weights.reshape(-1, 1),
            row_counts=sums.row_counts.ravel(),
            log_weights=sums.log_weights.ravel(),
            precision=np.repeat(self.precision[indices], group_count),
            shift=np.repeat(shifts, group_count, 0),
            within=sums.within.reshape(-1, size, size) if self.design.layout.effects else None,
            subtracted_squares=sums.subtracted_squares.reshape(-1, size),
        )


def solve_pool(
    design: Design, statistics: PooledGramSums
) -> tuple[DowndatedDesign | None, list[int]]:
    """Solve a pool from its first Gram pass.

    Return the pool of the regressions that remain, and the indices of those to fit separately.
    """
    statistics.sums = statistics.sums.drop_singletons()
    counts = zip(design.sample.differing_expressions, statistics.missing_counts.tolist())
    by_column = {name: count for expression, count in counts for name in expression.columns}
    is_fallback, precision = (
        statistics.find_fallback_mask(design),
        create_first_request(design).precision,
    )
    while len(remaining := np.flatnonzero(~is_fallback)):
        narrowed = select_regressions(design, remaining.tolist()) if is_fallback.any() else design
        sums = statistics.sums[remaining].trim_padding(narrowed.pool_columns.shape[1])
        pool = DowndatedDesign.from_sums(
            narrowed, sums, np.full(len(remaining), precision), by_column
        )
        if not (pool.request and design.layout.effects):
            return pool, np.flatnonzero(is_fallback).tolist()
        is_fallback[remaining[pool.request.mask]] = True  # level sums cannot be refined
    return None, list(range(len(is_fallback)))
