"""The result of a linear mixed model: Satterthwaite's degrees of freedom, and the variances."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np

from gramfit.arrays import Array, FloatArray
from gramfit.covariance.base import QtyCovariance
from gramfit.design.random_effects import LevelEffects, RandomFactor
from gramfit.inference.fit_result import FitResult
from gramfit.inference.validation import compute_validation_metrics
from gramfit.numerics.double_double import round_to_double
from gramfit.solving.mixed import MixedSolutions, find_level_groups

_MIN_CORRELATION_EIGENVALUE = 1e-12


class MixedResult(FitResult):
    """The fits of one regression with random terms. Tests follow lmerTest."""

    @property
    def solutions(self) -> MixedSolutions:
        assert isinstance(self.batch.solutions, MixedSolutions)
        return self.batch.solutions

    @property
    def random_factors(self) -> tuple[RandomFactor, ...]:
        return self.design.encoder.random_factors

    @property
    def deviance(self) -> FloatArray:
        """The penalized residual sum of squares."""
        return self._mask_failed(self.solutions.rss)

    @cached_property
    def df(self) -> FloatArray:
        return self._mask_failed(self.n - self.rank)

    @cached_property
    def variance(self) -> FloatArray:
        return np.asarray(self.deviance / self._mask_failed(self.solutions.variance_df))

    @cached_property
    def qty_covariance(self) -> QtyCovariance:
        """Its `df`, which the intervals of predictions use, is the least of the coefficients'."""
        covariance = super().qty_covariance
        least_df = np.fmin.reduce(self.compute_contrast_df(self.l_inverse), 1, initial=np.inf)
        return replace(covariance, df=self._mask_failed(least_df))

    def compute_contrast_df(
        self, directions: FloatArray, fit_indices: Array | slice = slice(None)
    ) -> FloatArray:
        """Return Satterthwaite's df: 2 over the variance of each contrast's log variance.

        The parameters of V contribute through `covariance_changes`, and σ² given those adds 2/ν.
        """
        changes = self.solutions.covariance_changes[fit_indices]
        with np.errstate(all="ignore"):
            unit = directions / np.linalg.norm(directions, axis=1, keepdims=True)
            log_changes = ((changes @ unit[:, None]) * unit[:, None]).sum(2)
            variance_df = self._mask_failed(self.solutions.variance_df)[fit_indices, None]
            return np.asarray(2 / (2 / variance_df + (log_changes**2).sum(1)))

    def compute_joint_df(
        self, directions: FloatArray, ranks: Array | int, fit_indices: Array | slice = slice(None)
    ) -> FloatArray:
        """Return the df of Fai and Cornelius, which match the mean of F to that of its terms."""
        components = np.linalg.svd(np.nan_to_num(directions), full_matrices=False).U
        df = self.compute_contrast_df(components, fit_indices)
        is_used = np.arange(df.shape[1]) < np.reshape(ranks, (-1, 1))
        least_df = df.min(1, where=is_used, initial=np.inf)
        are_equal = df.max(1, where=is_used, initial=0) <= least_df * (1 + 1e-6)
        with np.errstate(all="ignore"):
            mean = (df / (df - 2)).sum(1, where=is_used)
            matched_df = np.where(least_df <= 2, 2, 2 * mean / (mean - ranks))
        return np.where(are_equal, least_df, matched_df)

    def compute_metrics(self) -> dict[str, Array]:
        """AIC and BIC use the ML likelihood, since REML's depends on the fixed terms."""
        solutions, grams = self.solutions, self.grams
        log_weights = 0 if self.design.selection.has_frequency_weights else grams.log_weights
        ml_deviance = -2 * solutions.ml_log_likelihood - log_weights
        parameter_count = self.rank + solutions.covariance_changes.shape[1] + 1
        likelihood = "REML" if self.first_regression.spec.reml else "ML"
        # Nakagawa's partition, with Johnson's mean variance for slopes, as sums of squares.
        with np.errstate(all="ignore"):
            fixed = solutions.fixed_squares * self.n / (self.n - 1)
            random, residual = self._sum_random_squares(), self.variance * self.n
            metrics = {
                "likelihood": np.full(len(self.n), likelihood),
                "sigma": np.sqrt(self.variance),
                "log_likelihood": solutions.log_likelihood + log_weights / 2,
                "aic": ml_deviance + 2 * parameter_count,
                "bic": ml_deviance + np.log(self.n) * parameter_count,
                "icc": random / (random + residual),
                "marginal_r_squared": fixed / (fixed + random + residual),
                "conditional_r_squared": (fixed + random) / (fixed + random + residual),
                "iterations": solutions.iteration_counts,
                "condition_number": np.full(len(self.n), np.nan),
            }
        return metrics | compute_validation_metrics(self)

    def list_notes(self, metrics: Mapping[str, Array]) -> dict[str, Array]:
        failures = np.array(self.solutions.failures)
        notes = {str(reason): failures == reason for reason in np.unique(failures) if reason}
        for factor in self.random_factors:
            covariances = _get_effects(factor).covariances
            is_zero = covariances.diagonal(0, 1, 2) == 0
            for name, fit_mask in zip(factor.column_names, is_zero.T):
                notes[f"singular fit: the variance of {name} by {factor.name} is zero"] = fit_mask
            identity = np.eye(len(factor.columns))
            correlations = np.nan_to_num(_compute_correlations(covariances)) * (1 - identity)
            is_singular = (
                np.linalg.eigvalsh(correlations + identity)[:, 0] < _MIN_CORRELATION_EIGENVALUE
            )
            cause = "have a correlation of ±1" if len(identity) == 2 else "are linearly dependent"
            notes[f"singular fit: the effects of {factor.name} {cause}"] = is_singular
        return notes

    def iter_variance_components(self) -> Iterator[tuple[str, str, FloatArray]]:
        """Yield the factor, term and estimates, (fits,), of each variance parameter."""
        for factor in self.random_factors:
            names = factor.column_names
            covariances = self._unshift_covariances(factor, _get_effects(factor).covariances)
            variances = covariances.diagonal(0, 1, 2).clip(0).T * self.variance
            for name, deviations in zip(names, np.sqrt(variances)):
                yield factor.name, f"sd({name})", deviations
            correlations = _compute_correlations(covariances).clip(-1, 1)
            for first, second in zip(*np.nonzero(np.triu(factor.is_correlated, 1))):
                term = f"cor({names[first]}, {names[second]})"
                yield factor.name, term, correlations[:, first, second]
        yield "Residual", "sd(Residual)", np.sqrt(self.variance)

    def predict_effects(self, factor: RandomFactor) -> tuple[FloatArray, FloatArray]:
        """Return the effects of `factor`, and their standard deviations given β: (levels, q)."""
        effects, groups = _get_effects(factor), find_level_groups(self.design, factor)
        residual_maps = round_to_double(self.batch.transform.matrices)[:, -1]
        weights = residual_maps @ np.eye(self.design.column_count)[self.batch.columns[0]]
        estimates = np.vecdot(effects.column_effects, weights[groups, None])
        covariances = self._unshift_covariances(factor, effects.conditional_covariances)
        return (
            estimates @ factor.build_unshift_map(self.design.encoder.shift).T + 0.0,
            np.sqrt(covariances.diagonal(0, 1, 2).clip(0) * self.variance[groups, None]),
        )

    def _unshift_covariances(self, factor: RandomFactor, covariances: FloatArray) -> FloatArray:
        matrix = factor.build_unshift_map(self.design.encoder.shift)
        return np.asarray(np.einsum("ab,lbc,dc->lad", matrix, covariances, matrix, optimize=True))

    def _sum_random_squares(self) -> FloatArray:
        """Return the weighted sum over the rows of the variance of Zb."""
        total = np.zeros(len(self.n))
        for factor in self.random_factors:
            column_map = factor.build_column_map(self.design.encoder.shift)
            gram = column_map @ self.grams.total.high @ column_map.T
            total += (gram * _get_effects(factor).covariances).sum((1, 2))
        return np.asarray(total * self.variance)

    def _mask_failed(self, values: Array) -> FloatArray:
        return np.where(self.is_identified, values, np.nan)


def _get_effects(factor: RandomFactor) -> LevelEffects:
    assert factor.effects
    return factor.effects


def _compute_correlations(covariances: FloatArray) -> FloatArray:
    """Return the correlations of `covariances`, (fits, q, q); NaN where a variance is zero."""
    variances = covariances.diagonal(0, 1, 2)
    deviations = np.sqrt(np.where(variances > 0, variances, np.nan))
    return np.asarray(covariances / deviations[:, :, None] / deviations[:, None, :])
