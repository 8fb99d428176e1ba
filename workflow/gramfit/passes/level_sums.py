"""The pass of a mixed model, which sums the Gram matrix of [Z X y]."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
lazy from scipy import sparse

from gramfit import limits
from gramfit.arrays import FloatArray, IndexArray
from gramfit.data.rows import Block
from gramfit.design.plan import Design
from gramfit.errors import LimitError
from gramfit.numerics.grouped_sums import CodeMembership, GroupedSums
from gramfit.numerics.matrix import DenseMatrix
from gramfit.numerics.partial_sums import merge_partials
from gramfit.passes.base import Pass
from gramfit.passes.gram import GramPass
from gramfit.passes.residual_sums import PredictionErrors
from gramfit.solving.grams import GramRequest, GramSums
from gramfit.solving.mixed import LevelSums
from gramfit.solving.solved_design import SolvedDesign

type MixedSums = tuple[GramSums, LevelSums]


class MixedGramPass(Pass[MixedSums]):
    """Sums the Gram matrix of [X y], and its products with Z, over the rows not in `fold`."""

    progress_label = GramPass.progress_label

    def __init__(self, design: Design, request: GramRequest, fold: int | None) -> None:
        self._design, self._fold = design, fold
        self._gram_pass = GramPass(design, replace(request, mask=None))
        self.rows, self.block_size = design.rows, self._gram_pass.block_size
        self.block_cell_count = 2 * self._gram_pass.block_cell_count
        factors = design.encoder.random_factors
        effect_count = sum(len(factor.levels) * len(factor.columns) for factor in factors)
        if effect_count * design.column_count > limits.MAX_MATRIX_CELLS / 4:
            raise LimitError(
                f"{effect_count:,} random effects × {design.column_count:,} columns exceed the "
                f"limit of {limits.MAX_MATRIX_CELLS // 4:,} cells. Use fewer terms or responses."
            )

    def map_block(self, block: Block) -> MixedSums:
        design, encoder = self._design, self._design.encoder
        block = design.split_block(block)[0]
        if self._fold is not None:
            block = block.filter_rows(design.assign_folds(block) != self._fold)
        with np.errstate(all="ignore"):
            encoded = encoder.encode(block, self._gram_pass.request.precision)
        gram_sums = self._gram_pass.sum_encoded(encoded)
        values, weights = (
            encoded.matrix.to_dense(),
            1 if encoded.weights is None else encoded.weights,
        )
        sums, indicators = LevelSums({}, {}), []
        for index, factor in enumerate(encoder.random_factors):
            codes, level_count = factor.levels.find_codes(block), len(factor.levels)
            columns = factor.evaluate_columns(values, encoder.shift)
            membership = CodeMembership.from_codes(codes, level_count)
            products = [
                membership.sum_by_code(DenseMatrix(values * column)) for column in columns * weights
            ]
            sums.products[index] = GroupedSums(level_count, membership.codes, np.vstack(products))
            if len(encoder.random_factors) > 1:
                indicators.append(_expand_levels(columns * np.sqrt(weights), codes, level_count))
        for (left, first), (right, second) in itertools.combinations(enumerate(indicators), 2):
            sums.cross_products[left, right] = first.T.tocsr() @ second
        return gram_sums, sums

    def reduce_partials(self, partials: Iterator[MixedSums]) -> MixedSums:
        gram_total = level_total = None
        for gram_sums, level_sums in partials:
            gram_total = self._gram_pass.accumulate(gram_total, gram_sums)
            level_total = merge_partials(level_total, level_sums)
        assert gram_total and level_total
        return gram_total, level_total


def _expand_levels(columns: FloatArray, codes: IndexArray, level_count: int) -> sparse.csr_array:
    """Return a factor's part of Z, (rows, q · `level_count`), from its `columns`, (q, rows)."""
    column_count, row_count = columns.shape
    indices = codes[:, None] + level_count * np.arange(column_count)
    row_starts = column_count * np.arange(row_count + 1)
    shape = row_count, column_count * level_count
    return sparse.csr_array((columns.T.ravel(), indices.ravel(), row_starts), shape)


class FoldErrorPass(Pass[PredictionErrors]):
    """Sums the errors of predicting each fold from its entry of `fold_solutions`."""

    progress_label = "cross-validating"

    def __init__(self, fold_solutions: list[SolvedDesign]) -> None:
        self._design = fold_solutions[0].design
        self._fits = [
            (solved.create_prediction_encoder(), solved.list_regressions()[0])
            for solved in fold_solutions
        ]
        self.rows, self.block_size = self._design.rows, self._design.encoder.block_size

    def map_block(self, block: Block) -> PredictionErrors:
        block = self._design.split_block(block)[0]
        folds, total = self._design.assign_folds(block), None
        for fold, (encoder, fit) in enumerate(self._fits):
            rows = encoder.encode(block.filter_rows(folds == fold), fit.transform.precision, True)
            factors = fit.regression.formula.factors
            scored = encoder.score_rows(rows, factors, fit.transform, fit.columns)
            errors = PredictionErrors.from_errors(
                rows.encoded, scored.applied.residuals, scored.is_usable, self._design.group_count
            )
            total = merge_partials(total, errors)
        assert total
        return total
