"""Robust standard errors for a whole grid, at the cost of a few fits.

A regression's score, x times its residual, is a linear combination of the pairwise products of the
design's columns. So the meat of those products, summed once, determines every regression's meat.
"""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from gramfit import tuning
from gramfit.arrays import FloatArray
from gramfit.covariance.base import Covariance
from gramfit.data.rows import Block
from gramfit.design.encoded_block import EncodedBlock
from gramfit.design.plan import Design
from gramfit.numerics.double_double import round_to_double
from gramfit.numerics.matrix import DenseMatrix
from gramfit.numerics.products import ROUNDING_ERROR
from gramfit.numerics.solve import TOLERANCE
from gramfit.passes.meat import Meat, create_accumulator, transform_products
from gramfit.passes.residual_sums import ResidualSums, ResidualSumsPass, SumsByRegression
from gramfit.passes.unit_leverage import (
    LeverageFilter,
    bind_effect_leverage,
    sum_unit_leverage_rows,
)
from gramfit.solving.applied_fit import AppliedFit
from gramfit.solving.orthogonal_transform import MAX_STABLE_CANCELLATION, choose_square_precision
from gramfit.solving.solved_design import SolvedDesign, SolvedRegression

_MAX_EXPONENT = 60  # bounds log10 of a sum of squares, whose square must not overflow


@dataclass
class SharedSums:
    """The partial sum or total of a `SharedMeatPass`."""

    meat: Meat  # of the products of the design's columns
    unit_leverage_grams: dict[int, FloatArray | None]  # as in `Meat`, by regression index


class SharedMeatPass(ResidualSumsPass[SharedSums]):
    """Sums the meat of the pairwise column products, for regressions with one covariance."""

    progress_label = "summing the scores"

    def __init__(self, solved: SolvedDesign, regressions: list[SolvedRegression]) -> None:
        self._design, self._effects = solved.design, solved.grams.effects
        self.regressions, self._covariance = regressions, regressions[0].regression.covariance
        self._precision = choose_square_precision(
            max(fit.score_transform.score_cancellation for fit in regressions)
        )
        self._pairs = np.triu_indices(solved.design.column_count)
        has_effects = solved.design.layout.effects is not None
        self._leverage_filter = LeverageFilter(solved.grams.absorbed.high, has_effects)
        self.rows = solved.design.rows
        self.block_size = max(tuning.BLOCK_CELLS // len(self._pairs[0]), 1)

    def map_block(self, block: Block) -> SharedSums:
        design = self._design
        encoded = design.encoder.encode(design.split_block(block)[0], effects=self._effects)
        columns, products = encoded.matrix.to_dense(), np.empty((len(self._pairs[0]), len(encoded)))
        for product, i, j in zip(products, *self._pairs):
            np.multiply(columns[i], columns[j], out=product)
        accumulator = create_accumulator(design, self._covariance, encoded)
        meat = accumulator.compute_score_meat(DenseMatrix(products), self._precision)
        return SharedSums(meat, self._sum_unit_leverage_rows(encoded))

    def _sum_unit_leverage_rows(self, encoded: EncodedBlock) -> dict[int, FloatArray | None]:
        if not len(rows := self._leverage_filter.select_rows(encoded)):
            return {}
        effect_leverage = bind_effect_leverage(self._design.layout.effects)
        return {
            solved.index: sum_unit_leverage_rows(
                AppliedFit.from_block(solved.score_transform, rows, solved.score_columns),
                solved.rss,
                effect_leverage,
            )
            for solved in self.regressions
        }

    def finalize_total(self, sums: SharedSums) -> SumsByRegression:
        """Return, by regression index, each meat that can be extracted accurately from `sums`."""
        clusters = self._design.layout.clusters[self._covariance]
        products = sums.meat.close_clusters(clusters, self._precision)
        pair_indices = np.zeros((self._design.column_count, self._design.column_count), np.intp)
        pair_indices[self._pairs] = pair_indices.T[self._pairs] = range(products.shape[1])
        squares, results = abs(round_to_double(products).diagonal(0, 1, 2)), {}

        def extract_meat(
            solved: SolvedRegression, q_map: FloatArray, residual: FloatArray
        ) -> FloatArray | None:
            """Return the meat of the scores q·e, or None if its rounding error is too large."""
            columns = solved.score_columns
            x = np.arange(len(columns) - 1)
            scores = np.zeros((len(residual), len(x), products.shape[1]))
            scores[:, x[:, None], pair_indices[columns[:-1, None], columns]] = residual
            scores = q_map @ scores
            extracted = transform_products(scores, products, self._precision)
            # These are fourth powers, so one outlier's rounding error can exceed the result.
            rounding = ROUNDING_ERROR[self._precision] * np.vecdot(scores**2, squares[:, None])
            is_accurate = rounding <= TOLERANCE * abs(extracted.diagonal(0, 1, 2))
            return (
                extracted
                if is_accurate[solved.score_transform.residual_cancellation > 0].all()
                else None
            )

        for solved in self.regressions:
            transform = solved.score_transform
            extracted = extract_meat(
                solved,
                round_to_double(transform.l_inverse),
                round_to_double(transform.matrices)[:, -1:],
            )
            auxiliary_meats = {
                key: Meat(auxiliary)
                for key, score_map in solved.auxiliary_maps.items()
                if (auxiliary := extract_meat(solved, score_map[:, :-1, :-1], score_map[:, -1:]))
                is not None
            }
            if extracted is not None and len(auxiliary_meats) == len(solved.auxiliary_maps):
                meat = Meat(extracted, sums.unit_leverage_grams.get(solved.index))
                results[solved.index] = ResidualSums(meat, auxiliary_meats=auxiliary_meats)
        return results


def plan_shared_meat_passes(
    solved: SolvedDesign, regressions: list[SolvedRegression]
) -> list[SharedMeatPass]:
    """Return a pass for each covariance whose `regressions` are cheaper with a shared meat."""
    squares = solved.grams.total.high.diagonal(0, 1, 2)
    if (abs(np.log10(squares[squares > 0])) > _MAX_EXPONENT).any():
        return []
    by_covariance: dict[Covariance, list[SolvedRegression]] = defaultdict(list)
    for fit in regressions:
        covariance = fit.regression.covariance
        is_linear = covariance.needs_scores and not covariance.needs_leverage
        if is_linear and fit.score_transform.score_cancellation <= MAX_STABLE_CANCELLATION:
            by_covariance[covariance].append(fit)
    subsets = (
        subset for subset in by_covariance.values() if _is_sharing_cheaper(solved.design, subset)
    )
    return [SharedMeatPass(solved, subset) for subset in subsets]


def _is_sharing_cheaper(design: Design, regressions: list[SolvedRegression]) -> bool:
    pair_count = design.column_count * (design.column_count + 1) // 2
    cluster_count = design.count_clusters(regressions[0].regression.covariance)
    fits_in_memory = (
        pair_count * (design.group_count * pair_count + cluster_count) <= tuning.SHARED_MEAT_CELLS
    )
    work = pair_count + pair_count**2 / tuning.PRODUCTS_PER_COPY
    return fits_in_memory and work < sum(len(fit.score_columns) for fit in regressions)
