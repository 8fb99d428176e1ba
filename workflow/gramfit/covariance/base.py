"""The covariance interface, with its inputs and its result.

A sandwich is bread · meat · bread, where the bread is (XᵀWX)⁻¹ and the meat is the sum of the
squared scores, w·e·x. Here it is formed for Q in place of X. Q's bread is the identity, so the
scaled meat is the covariance of Qᵀy, and that of β = L⁻ᵀQᵀy follows without loss of digits.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from gramfit.arrays import Array, BoolArray, FloatArray, IndexArray
from gramfit.config.spec import Spec
lazy from gramfit.data.group_index import GroupIndex, KeyColumns

type _LazyGroupIndex = GroupIndex  # as a field's annotation, the name would resolve the lazy import
LEVERAGE_ONE = 1 - 1e-10  # a leverage of 1, up to rounding error
NEGLIGIBLE_VARIANCE_FRACTION = 1e-10  # of an estimate's variance under homoskedasticity


@dataclass(frozen=True)
class Clusters:
    """Sets of rows whose scores are summed before they are squared."""

    keys: _LazyGroupIndex
    group_indices: IndexArray  # of each cluster
    row_counts: IndexArray  # in each cluster
    counts_by_group: (
        IndexArray  # per group: the number of clusters, or of times if they are windows
    )
    window: int = 1  # how many consecutive clusters a row is in
    first_cluster_indices: IndexArray | None = (
        None  # each key's first cluster; None if it is the key itself
    )
    meat_factor: float = 1.0  # multiplies their contribution to the meat

    def __len__(self) -> int:
        return len(self.row_counts)


@dataclass(frozen=True)
class CovarianceInputs:
    """The inputs of `compute_covariance`. A field without a stated shape is (fits,)."""

    n: Array
    df: FloatArray  # of the residuals; NaN where a fit has no inference
    variance: FloatArray  # σ²
    is_kept: BoolArray  # (fits, k)
    l_inverse: FloatArray  # (fits, k, k)
    meat: FloatArray  # (fits, k, k), of Q's scores; empty unless the covariance `needs_scores`
    unit_leverage_gram: FloatArray | None  # as in `QtyCovariance`
    cluster_counts: list[IndexArray]  # for each of the covariance's `clusters`
    # The number of coefficients and effects, without the effects nested in these variables.
    count_parameters: Callable[[tuple[tuple[str, ...], ...]], Array]

    @property
    def has_zero_meat(self) -> BoolArray:
        """Whether the meat is only rounding error, as with two years and firm fixed effects."""
        squares = abs(self.meat.diagonal(0, 1, 2)).sum(1)
        return np.asarray((squares < 1e-20 * self.variance) & self.is_kept.any(1))

    def build_cluster_notes(
        self, cluster_counts: IndexArray, cluster_noun: str
    ) -> dict[str, BoolArray]:
        """Return the notes on fits without clustered inference, each with its mask of fits."""
        return {
            f"a single {cluster_noun}: no inference": cluster_counts < 2,
            f"the scores cancel within each {cluster_noun}: no inference": self.has_zero_meat
            & (cluster_counts > 1),
        }

    def apply_small_sample_correction(
        self, cluster_counts: IndexArray, parameter_counts: Array
    ) -> tuple[FloatArray, FloatArray]:
        """Return the meat times G/(G − 1) · (n − 1)/(n − k), and the G − 1 degrees of freedom."""
        df = np.where(
            (self.df > 0) & (cluster_counts > 1) & ~self.has_zero_meat, cluster_counts - 1, np.nan
        )
        residual_df = np.maximum(self.n - parameter_counts, 1)
        return self.meat * (cluster_counts / df * (self.n - 1) / residual_df)[:, None, None], df


@dataclass(frozen=True)
class QtyCovariance:
    """The covariance of Qᵀy for a stack of fits; NaN where it is undefined."""

    variance: FloatArray  # σ², (fits,)
    df: FloatArray  # of t and F tests, (fits,)
    sandwich: FloatArray | None = None  # (fits, k, k); None stands for σ²I
    notes: dict[str, BoolArray] = field(default_factory=dict)  # note text to mask of fits
    # Σ w·qqᵀ over the rows of Q with leverage 1, (fits, k, k), if there are any. Their
    # residuals are always zero, so the sandwich omits their variances.
    unit_leverage_gram: FloatArray | None = None

    def has_complete_variance(
        self,
        directions: FloatArray,
        fit_indices: Array | slice = slice(None),
        max_omitted_fraction: FloatArray | float = NEGLIGIBLE_VARIANCE_FRACTION,
    ) -> BoolArray:
        """Return whether the variance along each of `directions`, (fits, k, m), is complete.

        The result, (fits, m), is false where rows with leverage 1 carry more than
        `max_omitted_fraction`, a scalar or (m,), of the variance under homoskedasticity.
        """
        squares = (directions**2).sum(1)
        if self.unit_leverage_gram is None:
            return np.ones(squares.shape, bool)
        omitted_squares = (directions * (self.unit_leverage_gram[fit_indices] @ directions)).sum(1)
        return np.asarray(omitted_squares <= max_omitted_fraction * squares)

    def multiply_matrices(
        self, matrices: FloatArray, fit_indices: Array | slice = slice(None)
    ) -> FloatArray:
        """Return each fit's covariance times its element of `matrices`, (fits, k, m)."""
        if self.sandwich is None:
            return np.asarray(matrices * self.variance[fit_indices, None, None])
        return np.asarray(self.sandwich[fit_indices] @ matrices)

    def to_dense(self, fit_slice: slice, column_count: int) -> FloatArray:
        if self.sandwich is None:
            return np.asarray(np.eye(column_count) * self.variance[fit_slice, None, None])
        return self.sandwich[fit_slice]


@dataclass(frozen=True)
class Covariance(ABC):
    """A covariance estimator. The defaults describe a sandwich over independent rows."""

    needs_scores: ClassVar[bool] = True

    @property
    @abstractmethod
    def label(self) -> str:
        """The text of the `vcov` output column."""

    # Requirements

    @property
    def columns(self) -> tuple[str, ...]:
        return ()

    @property
    def cluster_variables(self) -> tuple[tuple[str, ...], ...]:
        """The cluster variables, each as a tuple of the columns that it combines."""
        return ()

    @property
    def sampling_unit(self) -> tuple[str, ...]:
        """The columns whose combinations stay together in random folds and hold-outs."""
        return ()

    @property
    def needs_leverage(self) -> bool:
        """Whether scores need the leverage, which is per spec and must count absorbed effects."""
        return False

    @property
    def memory_fraction(self) -> float:
        """The memory that its sums may take, as a fraction of the data's size."""
        return 0

    def find_conflict(self, spec: Spec) -> str | None:
        """Return why this covariance is incompatible with the other keys of `spec`, or None."""
        return None

    # Score accumulation

    def build_clusters(self, key_columns: KeyColumns) -> list[Clusters]:
        """Return the clusterings within which scores are summed; none for independent rows."""
        return []

    def adjust_residuals(self, residuals: FloatArray, leverage: FloatArray) -> FloatArray:
        """Return `residuals` adjusted for `leverage`. Called only if `needs_leverage` is true."""
        return residuals

    def compute_score_weights(self, weights: FloatArray, are_frequencies: bool) -> FloatArray:
        # The copies of a repeated row are independent, so their squared scores add up.
        return np.sqrt(weights) if are_frequencies else weights

    # Final computation

    @abstractmethod
    def compute_covariance(self, inputs: CovarianceInputs) -> QtyCovariance:
        """Return the covariance of Qᵀy for the fits in `inputs`."""
        ...
