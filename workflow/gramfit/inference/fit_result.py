"""The result interface that every estimator provides to inference, tables and pages."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gramfit.arrays import Array, BoolArray, FloatArray, IndexArray
from gramfit.covariance.base import CovarianceInputs, QtyCovariance
from gramfit.design.plan import Design
from gramfit.design.regression import Regression
from gramfit.families.links import IDENTITY, Link
from gramfit.inference.estimability import NullSpaceBasis, find_missing_references
from gramfit.inference.reference_distribution import ReferenceDistribution
from gramfit.numerics.double_double import round_to_double
from gramfit.numerics.products import dot_columns
from gramfit.numerics.solve import Solutions
from gramfit.passes.meat import Meat
from gramfit.passes.residual_sums import ResidualSums
from gramfit.solving.batches import Batch
from gramfit.solving.downdated_sums import DowndatedSums
from gramfit.solving.grams import Grams, extract_float_submatrices


@dataclass(frozen=True)
class FitResult(ABC):
    """The estimates, covariance and reference distribution of a batch of fits.

    A fit is one regression in one group. A shape not given is (fits,).
    """

    design: Design
    grams: Grams
    batch: Batch
    residual_sums: list[ResidualSums]  # for each regression
    # In a pool, where `grams` has a group for each fit: the sums over each regression's own rows.
    pool_sums: DowndatedSums | None = None

    @property
    @abstractmethod
    def deviance(self) -> FloatArray:
        """Twice the unscaled loss that the estimator minimizes: for least squares, the RSS."""

    @property
    @abstractmethod
    def df(self) -> FloatArray:
        """The residual degrees of freedom, n − k; NaN where there is no inference."""

    @property
    @abstractmethod
    def variance(self) -> FloatArray:
        """The dispersion, σ², which scales the classical covariance."""

    @abstractmethod
    def compute_metrics(self) -> dict[str, Array]:
        """Return the estimator's own columns of metrics.csv."""

    def list_notes(self, metrics: Mapping[str, Array]) -> dict[str, Array]:
        """Return the estimator's own notes, each with the mask of the fits that it applies to."""
        return {}

    @property
    def link(self) -> Link:
        """The map from the mean response to the linear predictor."""
        return IDENTITY

    @property
    def is_identified(self) -> BoolArray:
        """Whether the estimator has a solution. A fit without one has no estimates."""
        return self.solutions.is_identified

    @property
    def is_exact(self) -> BoolArray:
        """Whether the residuals are zero, up to rounding."""
        return np.zeros(len(self.n), bool)

    @cached_property
    def regressions(self) -> list[Regression]:
        return [self.design.all_regressions[index] for index in self.batch.regression_indices]

    @property
    def first_regression(self) -> Regression:
        """The first regression, for what a batch shares: estimator, covariance and intercept."""
        return self.regressions[0]

    @property
    def solutions(self) -> Solutions:
        return self.batch.solutions

    def tile_by_fit(self, by_group: Array) -> Array:
        """Return `by_group` repeated for each regression: (fits,)."""
        return np.tile(by_group, len(self.solutions.rss) // len(by_group))

    def select_fit_columns(self, by_group: Array) -> Array:
        """Return each fit's X and y entries, (fits, k + 1), of `by_group`, (groups, columns)."""
        return by_group[:, self.batch.columns].swapaxes(0, 1).reshape(len(self.n), -1)

    def select_fit_grams(self, grams: FloatArray) -> FloatArray:
        """Return each fit's block, (fits, k + 1, k + 1), of `grams`, (groups, columns, columns)."""
        return extract_float_submatrices(grams, self.batch.columns)

    @cached_property
    def n(self) -> Array:
        return self.tile_by_fit(
            self.grams.weights
            if self.design.selection.has_frequency_weights
            else self.grams.row_counts
        )

    @property
    def dropped_count(self) -> Array:
        sums = self.pool_sums
        pool_dropped_count = (
            (sums.dropped_counts + sums.singleton_counts[:, None]).ravel() if sums else 0
        )
        return np.asarray(self.tile_by_fit(self.design.layout.dropped_counts) + pool_dropped_count)

    @property
    def row_fingerprints(self) -> IndexArray:
        """A hash per regression, equal for regressions that fit the same rows."""
        pool_fingerprints = (
            self.pool_sums.fingerprints if self.pool_sums else np.zeros(len(self.regressions), int)
        )
        return np.asarray(
            (pool_fingerprints + self.design.layout.counts.fingerprint % 2**62) % 2**62
        )

    @cached_property
    def rank(self) -> IndexArray:
        """The number of parameters, including the absorbed effects, as in fixest."""
        return self._count_parameters(())

    def _count_parameters(self, cluster_variables: tuple[tuple[str, ...], ...]) -> IndexArray:
        if not (effects := self.design.layout.effects):
            return self.solutions.rank
        effect_count = self.tile_by_fit(effects.count_parameters(cluster_variables))
        if self.pool_sums:
            effect_count = effect_count - (~self.pool_sums.has_level).sum(1)
        if self.uses_component_rank.any():
            count_by_component = self.tile_by_fit(
                effects.count_parameters(cluster_variables, by_components=True)
            )
            effect_count = np.where(self.uses_component_rank, count_by_component, effect_count)
        return np.asarray(self.solutions.rank + effect_count)

    @cached_property
    def uses_component_rank(self) -> BoolArray:
        """Whether fixed effects are counted per connected component.

        fixest assumes one component. That count is replaced where it leaves no residual df.
        """
        effects = self.design.layout.effects
        if not effects or len(effects.sets) == 1:
            return np.zeros(len(self.n), bool)
        parameter_count = self.solutions.rank + self.tile_by_fit(effects.count_parameters())
        return np.asarray((self.n > 0) & (self.n <= parameter_count))

    @cached_property
    def l_inverse(self) -> FloatArray:
        """L⁻¹, where XᵀWX = LLᵀ: (fits, k, k), and zero where a column is aliased."""
        return self.solutions.l_inverse

    @cached_property
    def qty_covariance(self) -> QtyCovariance:
        return self.first_regression.covariance.compute_covariance(self.covariance_inputs)

    @property
    def covariance_inputs(self) -> CovarianceInputs:
        covariance = self.first_regression.covariance
        meats = [sums.meat for sums in self.residual_sums if sums.meat]
        products = [round_to_double(meat.products) for meat in meats] or [np.empty(0)]
        clusters = self.design.layout.clusters[covariance]
        return CovarianceInputs(
            n=self.n,
            df=self.df,
            variance=self.variance,
            is_kept=self.solutions.is_kept,
            l_inverse=self.l_inverse,
            meat=products[0] if len(products) == 1 else np.concatenate(products),
            unit_leverage_gram=self._stack_self_fitted(meats),
            cluster_counts=[
                self.tile_by_fit(cluster_set.counts_by_group) for cluster_set in clusters
            ],
            count_parameters=self._count_parameters,
        )

    def _stack_self_fitted(self, meats: list[Meat]) -> Array | None:
        if all(meat.unit_leverage_gram is None for meat in meats):
            return None
        zeros = np.zeros(meats[0].products.shape)
        return np.concatenate(
            [
                zeros if meat.unit_leverage_gram is None else meat.unit_leverage_gram
                for meat in meats
            ]
        )

    @property
    def distribution(self) -> ReferenceDistribution:
        """The reference distribution of each fit's test statistics."""
        return ReferenceDistribution(self.test_df)

    @property
    def test_df(self) -> FloatArray:
        """The degrees of freedom of t, and of the denominator of F."""
        return self.qty_covariance.df

    def compute_contrast_df(
        self, directions: FloatArray, fit_indices: Array | slice = slice(None)
    ) -> FloatArray:
        """Return the df of t for each column of `directions`, (fits, k, m), which are in Q.

        The shape is (fits, m), or (fits, 1) if a fit has the same df for every contrast.
        """
        return np.asarray(self.test_df[fit_indices, None])

    def compute_joint_df(
        self, directions: FloatArray, ranks: Array | int, fit_indices: Array | slice = slice(None)
    ) -> FloatArray:
        """Return the denominator df of F, (fits,), for `directions` that have rank `ranks`."""
        return np.asarray(self.test_df[fit_indices])

    @cached_property
    def null_space(self) -> NullSpaceBasis:
        null_vectors = (
            round_to_double(self.solutions.row_map)[:, :-1, :-1]
            * ~self.solutions.is_kept[:, :, None]
        )
        squares = self.grams.total.high.diagonal(0, 1, 2)
        shift = np.broadcast_to(self.grams.shift * (self.grams.within is None), squares.shape)
        return NullSpaceBasis(
            null_vectors,
            *(self.select_fit_columns(values)[:, :-1] for values in (shift, np.sqrt(squares))),
        )

    @cached_property
    def lacks_reference(self) -> BoolArray:
        """(fits, k): whether a coefficient compares with a level that its group does not have."""
        is_missing, categories = (
            np.zeros_like(self.solutions.is_kept),
            self.design.encoder.categories,
        )
        if self.design.group_count <= 1:
            return is_missing
        for regression_index, regression in enumerate(self.regressions):
            fit_slice = self.batch.get_fit_slice(regression_index)
            if categories and not self.solutions.is_kept[fit_slice].all():
                is_categorical = [
                    any(factor in categories for factor in term.factors)
                    for term in regression.terms
                    for _ in term.columns
                ]
                is_missing[fit_slice] = self.solutions.is_kept[fit_slice] & find_missing_references(
                    self.null_space[fit_slice], np.array(is_categorical), self.n[fit_slice] > 0
                )
        return is_missing

    @cached_property
    def depends_on_dropped_level(self) -> BoolArray:
        """(fits, k): whether a coefficient would change if i() had lost another of its levels."""
        kept = self.solutions.is_kept
        is_dependent = np.zeros_like(kept)
        for index, regression in enumerate(() if kept.all() else self.regressions):
            is_event = [
                any(factor.period_name and not factor.is_staggered for factor in term.factors)
                for term in regression.terms
                for _ in term.columns
            ]
            fit_slice = self.batch.get_fit_slice(index)
            if not kept[fit_slice][:, is_event].all():
                is_affected = self.null_space[fit_slice].find_nonorthogonal(np.eye(len(is_event)))
                is_dependent[fit_slice] = is_affected[:, is_event].any(1)
        return np.asarray(is_dependent & kept & ~self.lacks_reference & self.is_identified[:, None])

    @property
    def is_arbitrary(self) -> BoolArray:
        """(fits, k): whether a coefficient depends on which collinear column was aliased."""
        return np.asarray(self.lacks_reference | self.depends_on_dropped_level)

    @cached_property
    def is_estimated(self) -> BoolArray:
        """Whether each coefficient has an estimate: (fits, k)."""
        return np.asarray(self.solutions.is_kept & ~self.is_arbitrary & self.is_identified[:, None])

    @cached_property
    def has_std_error(self) -> BoolArray:
        """Whether the covariance gives each coefficient a standard error: (fits, k)."""
        return np.asarray(
            self.is_estimated & self.qty_covariance.has_complete_variance(self.l_inverse)
        )

    @cached_property
    def estimates(self) -> FloatArray:
        """The coefficients, (fits, k); NaN where not estimated."""
        return np.where(self.is_estimated, self.solutions.estimates, np.nan)

    @cached_property
    def std_errors(self) -> FloatArray:
        """The standard errors, (fits, k); NaN where undefined."""
        variances = dot_columns(
            self.l_inverse, self.qty_covariance.multiply_matrices(self.l_inverse)
        )
        is_defined = self.has_std_error & (self.test_df > 0)[:, None]
        return np.asarray(np.where(is_defined, np.sqrt(np.maximum(variances, 0)), np.nan))

    @cached_property
    def vcov(self) -> FloatArray:
        """The covariance of the estimates, L⁻ᵀ Cov(Qᵀy) L⁻¹: (fits, k, k)."""
        vcov = self.l_inverse.mT @ self.qty_covariance.multiply_matrices(self.l_inverse)
        has_std_error = ~np.isnan(self.std_errors)
        is_defined = has_std_error[:, :, None] & has_std_error[:, None, :]
        return np.asarray(np.where(is_defined, (vcov + vcov.mT) / 2, np.nan))

    @cached_property
    def critical_values(self) -> FloatArray:
        """The half-width of each fit's confidence intervals, in standard errors."""
        return self.distribution.compute_critical_values(1 - self.first_regression.spec.confidence)
