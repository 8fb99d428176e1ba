"""Accumulation of a sandwich's meat: outer products of row scores or of cluster score sums."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from gramfit.arrays import BoolArray, FloatArray, IndexArray
from gramfit.covariance.base import Clusters, Covariance
from gramfit.design.encoded_block import EncodedBlock
from gramfit.design.plan import Design
from gramfit.numerics.double_double import RealArray, create_zeros, round_to_double
from gramfit.numerics.grouped_sums import CodeMembership, GroupedSums
from gramfit.numerics.matrix import DenseMatrix, Matrix, add_gram_entries
from gramfit.numerics.products import Precision, combine_variables
from gramfit.numerics.tiles import RowKeys
from gramfit.pickling import CompactPickleMixin
from gramfit.solving.applied_fit import AppliedFit
from gramfit.solving.orthogonal_transform import OrthogonalTransform


@dataclass
class Meat(CompactPickleMixin):
    """The meat of one regression, as a partial sum or a total."""

    products: RealArray  # (groups, k, k)
    unit_leverage_gram: FloatArray | None = (
        None  # Σ w·qqᵀ over any rows of leverage 1: (groups, k, k)
    )
    # Per cluster set, the partial score sums of the clusters that also have rows in other blocks.
    open_clusters: dict[int, GroupedSums] = field(default_factory=dict)

    def close_clusters(self, clusters: Sequence[Clusters], precision: int) -> RealArray:
        """Return the products including the open clusters. Call it after all rows are summed."""
        products = self.products + 0.0  # a copy
        for index, sums in self.open_clusters.items():
            _add_clusters(products, clusters[index], *sums.get_codes_and_sums(), precision)
        return products

    def transform_to_q(self, clusters: Sequence[Clusters], transform: OrthogonalTransform) -> Meat:
        """Return the final meat in the basis Q, from that in `AppliedFit.summation_basis`."""
        products = self.close_clusters(clusters, transform.square_precision)
        if transform.is_stable:
            products = transform_products(
                round_to_double(transform.l_inverse), products, transform.square_precision
            )
        return Meat(products, self.unit_leverage_gram)


def transform_products(combinations: FloatArray, products: RealArray, precision: int) -> FloatArray:
    """Return A M Aᵀ, where A is `combinations` and M is `products`."""
    return round_to_double(
        combine_variables(
            combinations, combine_variables(combinations, products, precision).mT, precision
        )
    )


class ScoreAccumulator(ABC):
    """Sums one covariance's meat on one block, for any number of regressions."""

    def __init__(self, design: Design, covariance: Covariance, encoded: EncodedBlock) -> None:
        self._design, self._covariance, self._encoded = design, covariance, encoded

    def compute_fit_meat(self, applied: AppliedFit, unit_leverage_gram: FloatArray | None) -> Meat:
        """Return the block's meat for the fit `applied`."""
        residuals = applied.residuals
        if self._covariance.needs_leverage:
            residuals = self._covariance.adjust_residuals(residuals, applied.leverage)
        meat = self.compute_score_meat(
            applied.summation_basis.scale_rows(residuals), applied.transform.square_precision
        )
        return replace(meat, unit_leverage_gram=unit_leverage_gram)

    def compute_score_meat(self, scores: Matrix, precision: int) -> Meat:
        """Return the block's meat, from `scores` before their weights."""
        encoded = self._encoded
        if encoded.working_weights is not None:
            scores = scores.scale_rows(encoded.working_weights)
        if (weights := encoded.prior_weights) is not None:
            scores = scores.scale_rows(
                self._covariance.compute_score_weights(weights, encoded.has_frequency_weights)
            )
        meat = Meat(
            create_zeros(
                (self._design.group_count, len(scores), len(scores)), precision > Precision.DOUBLE
            )
        )
        self._add_scores(meat, scores, precision)
        return meat

    @abstractmethod
    def _add_scores(self, meat: Meat, scores: Matrix, precision: int) -> None:
        """Add the weighted `scores` to `meat`."""


class SquaredScoreAccumulator(ScoreAccumulator):
    """For independent rows: sums the outer product of each row's score."""

    def _add_scores(self, meat: Meat, scores: Matrix, precision: int) -> None:
        add_gram_entries(meat.products, scores.compute_gram_entries(self._encoded.keys, precision))


class ClusterScoreAccumulator(ScoreAccumulator):
    """Sums the scores by cluster. A cluster that lies wholly in the block is squared at once."""

    @cached_property
    def _block_clusters(self) -> list[_BlockClusters]:
        cluster_sets = self._design.layout.clusters[self._covariance]
        return [_BlockClusters.from_block(clusters, self._encoded) for clusters in cluster_sets]

    def _add_scores(self, meat: Meat, scores: Matrix, precision: int) -> None:
        for index, local in enumerate(self._block_clusters):
            cluster_count = len(local.clusters)
            if local.is_scattered:
                meat.open_clusters[index] = GroupedSums(
                    cluster_count, local.first_codes, scores.to_dense()
                )
                continue
            codes, sums, is_complete = (
                local.membership.codes,
                local.membership.sum_by_code(scores),
                local.is_complete,
            )
            _add_clusters(
                meat.products, local.clusters, codes[is_complete], sums[:, is_complete], precision
            )
            meat.open_clusters[index] = GroupedSums(
                cluster_count, codes[~is_complete], sums[:, ~is_complete]
            )


def create_accumulator(
    design: Design, covariance: Covariance, encoded: EncodedBlock
) -> ScoreAccumulator:
    """Return the accumulator for `covariance`: by key if it defines clusters, or else by row."""
    has_clusters = bool(design.layout.clusters[covariance])
    accumulator_type = ClusterScoreAccumulator if has_clusters else SquaredScoreAccumulator
    return accumulator_type(design, covariance, encoded)


@dataclass(frozen=True)
class _BlockClusters:
    """The clusters that a block's rows are in."""

    clusters: Clusters
    first_codes: IndexArray  # the cluster code of each row
    membership: CodeMembership
    is_complete: BoolArray  # for each cluster in the block, whether all its rows are in the block

    @classmethod
    def from_block(cls, clusters: Clusters, encoded: EncodedBlock) -> _BlockClusters:
        codes = clusters.keys.find_codes(encoded.block)
        codes = (
            codes
            if clusters.first_cluster_indices is None
            else clusters.first_cluster_indices[codes]
        )
        membership = CodeMembership.from_codes(codes, len(clusters), clusters.window)
        row_counts = membership.sum_by_code(DenseMatrix(np.ones((1, len(encoded)))))[0]
        return cls(clusters, codes, membership, row_counts == clusters.row_counts[membership.codes])

    @cached_property
    def is_scattered(self) -> bool:
        """Whether most clusters have one row in the block, so that summing would save little."""
        open_count = int(np.count_nonzero(~self.is_complete))
        return self.clusters.window == 1 and 2 * open_count > len(self.first_codes)


def _add_clusters(
    products: RealArray, clusters: Clusters, codes: IndexArray, sums: FloatArray, precision: int
) -> None:
    groups = RowKeys(clusters.group_indices[codes] if products.shape[0] > 1 else None, len(codes))
    add_gram_entries(
        products, DenseMatrix(sums).compute_gram_entries(groups, precision), clusters.meat_factor
    )
