"""The meat of each regression of a pool. A row that a regression drops has a score of zero."""

import functools
from dataclasses import replace

import numpy as np

from gramfit import tuning
from gramfit.arrays import FloatArray
from gramfit.data.rows import Block
from gramfit.design.encoded_block import EncodedBlock
from gramfit.design.pool import PoolSubset
from gramfit.numerics.double_double import assign
from gramfit.numerics.matrix import DenseMatrix
from gramfit.passes.meat import create_accumulator
from gramfit.passes.residual_sums import ResidualSums, ResidualSumsPass, SumsByRegression
from gramfit.passes.unit_leverage import sum_unit_leverage_rows
from gramfit.solving.applied_fit import AppliedFit
from gramfit.solving.downdated_design import DowndatedDesign
from gramfit.solving.orthogonal_transform import OrthogonalTransform


class PooledMeatPass(ResidualSumsPass[SumsByRegression]):
    """Sums the meat of a subset of a pool's regressions."""

    progress_label = "summing the scores"

    def __init__(
        self,
        pool: DowndatedDesign,
        transforms: dict[int, OrthogonalTransform],
        rss: dict[int, FloatArray],
    ) -> None:
        """`transforms` and `rss` are by regression index; `transforms` selects the regressions."""
        self._design, self._transforms, self._rss = pool.design, transforms, rss
        self._level_weights = pool.sums.level_sums[..., 0]
        self._subset = PoolSubset.from_indices(pool.design, np.array(list(transforms)))
        self._means = pool.sums[list(transforms)].level_means
        self._has_level = pool.sums[list(transforms)].has_level
        self._local_columns = [pool.list_local_columns(index) for index in transforms]
        self._covariance = pool.design.regressions[0].covariance
        self.rows, self.block_size = pool.design.rows, self._subset.block_size

    def map_block(self, block: Block) -> SumsByRegression:
        fitted, subset = self._design.split_block(block)[0], self._subset
        encoded = subset.encoder.encode(
            fitted, max(transform.precision for transform in self._transforms.values())
        )
        assert isinstance(encoded.matrix, DenseMatrix)
        missing_mask = subset.find_missing_rows(subset.find_missing_values(fitted))
        accumulator, partials = create_accumulator(self._design, self._covariance, encoded), {}
        levels = [keys.find_codes(fitted) for keys in subset.encoder.effects]
        for subset_index, (index, transform) in enumerate(self._transforms.items()):
            values, is_dropped = (
                encoded.matrix.values[
                    subset.columns[subset_index, self._local_columns[subset_index]]
                ],
                missing_mask[subset_index],
            )
            for codes in levels:
                values = (
                    values
                    - self._means[subset_index][:, self._local_columns[subset_index]][codes].T
                )
                is_dropped = is_dropped | ~self._has_level[subset_index, codes]
            assign(values, np.s_[:, np.flatnonzero(is_dropped)], 0.0)
            applied = AppliedFit(transform, replace(encoded, matrix=DenseMatrix(values)))
            effect_leverage = functools.partial(self._compute_effect_leverage, index)
            unit_leverage_gram = sum_unit_leverage_rows(
                applied, self._rss[index], effect_leverage if levels else None, ~is_dropped
            )
            partials[index] = ResidualSums(
                accumulator.compute_fit_meat(applied, unit_leverage_gram)
            )
        return partials

    def _compute_effect_leverage(self, index: int, rows: EncodedBlock) -> FloatArray:
        """Return 1 / level weight for `rows`, with the level weights of regression `index`."""
        (keys,) = self._subset.encoder.effects
        return np.asarray(1 / self._level_weights[index, keys.find_codes(rows.block)])

    def finalize_total(self, total: SumsByRegression) -> SumsByRegression:
        clusters = self._design.layout.clusters[self._covariance]
        return {
            index: ResidualSums(
                sums.meat and sums.meat.transform_to_q(clusters, self._transforms[index])
            )
            for index, sums in total.items()
        }


def plan_pooled_meat_passes(pool: DowndatedDesign) -> list[PooledMeatPass]:
    """Return the fewest passes whose sums by group and by cluster fit in memory."""
    design, covariance = pool.design, pool.design.regressions[0].covariance
    if not covariance.needs_scores:
        return []
    transforms = [
        (index, batch.transform[batch.get_fit_slice(offset)])
        for batch in pool.batches
        for offset, index in enumerate(batch.regression_indices)
    ]
    rss = {
        index: batch.solutions.rss[batch.get_fit_slice(offset)]
        for batch in pool.batches
        for offset, index in enumerate(batch.regression_indices)
    }
    size = design.pool_columns.shape[1]
    cell_count = size * (design.group_count * size + design.count_clusters(covariance))
    step = max(tuning.RESIDUAL_PASS_CELLS // cell_count, 1)
    return [
        PooledMeatPass(pool, dict(transforms[offset : offset + step]), rss)
        for offset in range(0, len(transforms), step)
    ]
