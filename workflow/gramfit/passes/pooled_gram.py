"""The Gram pass of a pool: the sums over all rows, minus each regression's incomplete rows.

A missing value counts as zero in the shared sums, and its whole row is then subtracted. Regressions
for which this would differ from a separate fit are reported, and are fitted separately.
"""

import numpy as np

from gramfit import tuning
from gramfit.arrays import BoolArray, FloatArray, IndexArray
from gramfit.data.rows import Block
from gramfit.design.encoded_block import EncodedBlock
from gramfit.design.plan import Design
from gramfit.design.pool import PoolSubset
from gramfit.formula.evaluator import Evaluator
from gramfit.numerics.double_double import DoubleDouble, assign, round_to_double
from gramfit.numerics.key_counts import KeyCounter
from gramfit.numerics.keys import UNSEEN
from gramfit.numerics.matrix import DenseMatrix
from gramfit.numerics.random_streams import hash_ids
from gramfit.numerics.sparse_products import SparseProductPlan
from gramfit.numerics.tiles import build_tiles, compute_keyed_grams
from gramfit.passes.base import Pass
from gramfit.solving.downdated_sums import DowndatedSums, PooledGramSums
from gramfit.solving.grams import GramRequest


class PooledGramPass(Pass[PooledGramSums]):
    """Computes the downdated Gram matrix of each requested regression of a pool."""

    progress_label = "forming the normal equations"

    def __init__(self, design: Design, request: GramRequest) -> None:
        mask = np.ones(len(design.regressions), bool) if request.mask is None else request.mask
        self._design, self._subset = design, PoolSubset.from_indices(design, np.flatnonzero(mask))
        self._precision = request.precision
        self._products = SparseProductPlan.from_column_sets(
            self._subset.columns, self._subset.encoder.column_count
        )
        self.rows, self.block_size = design.rows, self._subset.block_size

    def map_block(self, block: Block) -> PooledGramSums:
        design, subset = self._design, self._subset
        split = design.sample.split_block(block)
        missing_values = subset.find_missing_values(split.included)
        missing_mask = subset.find_missing_rows(missing_values)
        fitted = design.layout.drop_singletons(split.fitted)
        has_weight, is_fitted = (
            np.isin(split.included.row_indices, values.row_indices, assume_unique=True)
            for values in (split.fitted, fitted)
        )
        dropped_pairs = _find_nonzero(
            missing_mask if is_fitted.all() else missing_mask[:, is_fitted]
        )
        with np.errstate(all="ignore"):
            encoded = subset.encoder.encode(fitted, self._precision)
            grams, subtracted_squares, nonfinite_counts = self._compute_grams(
                encoded, *dropped_pairs
            )
            level_totals = self._sum_by_level(encoded, *dropped_pairs)

        weights = np.ones(len(encoded)) if encoded.weights is None else encoded.weights
        row_counts, weight_sums, log_weights = (
            encoded.keys.sum_by_key(values, design.group_count)
            - self._sum_by_fit(encoded.block, *dropped_pairs, values)
            for values in (np.ones(len(encoded)), weights, np.log(weights))
        )
        has_zero_weight = split.is_complete & ~has_weight
        zero_weight_pairs = _find_nonzero(missing_mask[:, has_zero_weight])
        dropped = self._sum_by_fit(encoded.block, *dropped_pairs)
        dropped += self._sum_by_fit(split.included.filter_rows(has_zero_weight), *zero_weight_pairs)
        row_fingerprints = np.zeros(len(row_counts), np.int64)
        np.add.at(
            row_fingerprints,
            dropped_pairs[0],
            hash_ids(encoded.block.row_indices).astype(np.int64)[dropped_pairs[1]],
        )
        zero_weight_counts = np.bincount(zero_weight_pairs[0], minlength=len(row_counts))
        sums = DowndatedSums(
            grams,
            subtracted_squares,
            row_counts,
            weight_sums,
            log_weights,
            dropped,
            row_fingerprints,
            zero_weight_counts,
            *level_totals,
        )
        missing_counts = np.count_nonzero(missing_values[:-1], axis=1)
        return PooledGramSums(
            sums,
            nonfinite_counts,
            missing_counts,
            *self._count_levels(encoded.block, *dropped_pairs),
        )

    def _compute_grams(
        self, encoded: EncodedBlock, regressions: IndexArray, rows: IndexArray
    ) -> tuple[DoubleDouble, FloatArray, FloatArray]:
        """Return the Gram matrices, the subtracted squares and the counts of non-finite values.

        Regression `regressions[i]` drops row `rows[i]`.
        """
        columns, group_count, precision = (
            self._subset.columns,
            self._design.group_count,
            self._precision,
        )
        (regression_count, size), weights = columns.shape, encoded.weights
        matrix = encoded.matrix if weights is None else encoded.matrix.scale_rows(np.sqrt(weights))
        assert isinstance(matrix, DenseMatrix)
        values = matrix.values
        is_nonfinite = ~np.isfinite(round_to_double(values))
        assign(values, is_nonfinite, 0.0)
        nonfinite_counts = np.count_nonzero(is_nonfinite, axis=1)[columns].sum(1).astype(float)

        grams = DoubleDouble.from_value(np.zeros((regression_count, group_count, size, size)))
        for stack in encoded.keys.tiles:
            grams[:, stack.keys] += self._products.compute_grams(
                stack.gather_rows(values), precision
            )

        fit_grams, subtracted_squares = (
            grams.reshape(-1, size, size),
            np.zeros((regression_count * group_count, size)),
        )
        fits = regressions * group_count + np.broadcast_to(encoded.keys.index, len(encoded))[rows]
        for start in range(0, len(rows), step := tuning.BLOCK_CELLS // size):
            pair_slice = slice(start, start + step)
            cells = columns[regressions[pair_slice]].T, rows[pair_slice]
            nonfinite_counts -= np.bincount(
                regressions[pair_slice], is_nonfinite[cells].sum(0), regression_count
            )
            tiles = build_tiles(fits[pair_slice], len(fits[pair_slice]))
            for keys, products in compute_keyed_grams(values[cells], tiles, precision):
                fit_grams[keys] -= products
                subtracted_squares[keys] += round_to_double(products).diagonal(0, 1, 2)
        return (
            grams,
            subtracted_squares.reshape(regression_count, group_count, size),
            nonfinite_counts,
        )

    def _sum_by_level(
        self, encoded: EncodedBlock, regressions: IndexArray, rows: IndexArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return the block's `DowndatedSums.level_sums` and `level_counts`."""
        columns, effects = self._subset.columns, self._design.encoder.effects
        if not effects:
            return np.zeros((len(columns), 0, columns.shape[1])), np.zeros((len(columns), 0))
        levels, level_count = effects[0].find_codes(encoded.block), len(effects[0])
        values = np.nan_to_num(encoded.matrix.to_dense(), nan=0, posinf=0, neginf=0)
        values *= 1 if encoded.weights is None else encoded.weights
        sums = DenseMatrix(values).sum_by_code(levels, level_count)[columns].mT.copy()

        def sum_dropped(amounts: FloatArray) -> FloatArray:
            flat_indices = regressions * level_count + levels[rows]
            return np.bincount(flat_indices, amounts, len(columns) * level_count).reshape(
                -1, level_count
            )

        for index, matrix_columns in enumerate(columns.T):
            sums[..., index] -= sum_dropped(values[matrix_columns[regressions], rows])
        return sums, np.bincount(levels, encoded.frequencies, level_count) - sum_dropped(
            encoded.frequencies[rows]
        )

    def _sum_by_fit(
        self,
        block: Block,
        regressions: IndexArray,
        rows: IndexArray,
        values: FloatArray | None = None,
    ) -> FloatArray:
        """Sum `values`, or count, over the (regression, row) pairs: (regressions, groups)."""
        keys, shape = (
            self._design.encoder.groups,
            (len(self._subset.columns), self._design.group_count),
        )
        groups = keys.find_codes(block)[rows] if keys else np.zeros(len(rows), np.intp)
        is_seen = groups != UNSEEN  # a group may have only zero-weight rows
        fits, weights = regressions * shape[1] + groups, is_seen if values is None else values[rows]
        return np.bincount(np.maximum(fits, 0), weights, shape[0] * shape[1]).reshape(shape) + 0.0

    def _count_levels(
        self, block: Block, regressions: IndexArray, rows: IndexArray
    ) -> tuple[dict[int, IndexArray], dict[int, KeyCounter]]:
        """Count all rows and dropped rows by level, to detect the loss of a level or cluster."""
        design, level_rows, dropped_counts = self._design, {}, {}
        evaluator, indices_by_factor = Evaluator(block, {}), self._subset.indices_by_category
        partitions = [
            (
                category.levels.find_codes(evaluator.evaluate_level_keys(factor.node)),
                len(category.levels),
                indices_by_factor[factor],
            )
            for factor, category in design.encoder.categories.items()
            if factor in indices_by_factor
        ]
        all_indices = np.arange(len(self._subset.columns))
        for clusters in design.layout.clusters[design.regressions[0].covariance]:
            partitions.append((clusters.keys.find_codes(block), len(clusters.keys), all_indices))
        starts = np.searchsorted(regressions, np.arange(len(all_indices) + 1))
        for index, (codes, level_count, indices) in enumerate(partitions):
            pair_slice = slice(starts[indices[0]], starts[indices[-1] + 1])
            levels = codes[rows[pair_slice]]
            is_counted = np.isin(regressions[pair_slice], indices) & (levels != UNSEEN)
            level_rows[index] = np.bincount(codes[codes != UNSEEN], minlength=level_count)
            dropped_counts[index] = KeyCounter.from_columns(
                [regressions[pair_slice][is_counted], levels[is_counted]]
            )
        return level_rows, dropped_counts


def _find_nonzero(mask: BoolArray) -> tuple[IndexArray, IndexArray]:
    """Return `np.nonzero(mask)` for a 2-D `mask`, by a faster method."""
    return np.divmod(np.flatnonzero(mask), max(mask.shape[1], 1))
