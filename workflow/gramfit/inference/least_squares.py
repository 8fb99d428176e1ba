"""The result of least squares: its sums of squares, overall test and likelihood."""

from functools import cached_property

import numpy as np
from scipy.special import chdtrc

from gramfit.arrays import Array, BoolArray, FloatArray
from gramfit.inference.diagnostics import compute_diagnostics
from gramfit.inference.fit_result import FitResult
from gramfit.inference.reference_distribution import compute_wald_statistic
from gramfit.inference.validation import compute_validation_metrics

# Past this, the Gram matrix has lost digits of the RSS that the residuals themselves keep.
_MAX_GRAM_AMPLIFICATION = 1e17


class LeastSquaresResult(FitResult):
    """Fits that minimize a sum of squares, with or without a penalty."""

    @property
    def deviance(self) -> FloatArray:
        return self.rss

    def compute_metrics(self) -> dict[str, Array]:
        weight = np.where(self.n > 0, self.tile_by_fit(self.grams.weights), np.nan)
        f_statistic, f_p_value = self.compute_overall_test()
        return {
            "rss": self.rss,
            "mse": self.rss / weight,
            "rmse": np.sqrt(self.rss / weight),
            "sigma": np.sqrt(self.variance),
            **_compute_r_squared(self),
            "f_statistic": f_statistic,
            "f_p_value": f_p_value,
            **_compute_chi_squared(self),
            **_compute_likelihood(self),
            **compute_validation_metrics(self),
            **compute_diagnostics(self),
        }

    @cached_property
    def is_exact(self) -> BoolArray:
        effects = self.design.layout.effects
        rank_is_exact = not effects or len(effects.sets) <= 2  # or else it is an upper bound
        exact = self.solutions.is_exact | ((self.n <= self.rank) & rank_is_exact)
        return np.asarray(exact & (self.n > 0) & self.first_regression.estimator.has_inference)

    @cached_property
    def rss(self) -> FloatArray:
        rss = self.solutions.rss.copy()
        for index, sums in enumerate(self.residual_sums):
            if sums.moments and self.solutions.amplification[index] > _MAX_GRAM_AMPLIFICATION:
                rss[index] = sums.moments.rss
        return np.where(
            (self.n > 0) & self.is_identified, np.where(self.is_exact, 0.0, rss), np.nan
        )

    @cached_property
    def df(self) -> FloatArray:
        """n − k; NaN where there is no inference."""
        has_inference = (
            (self.n > self.rank) & ~self.is_exact & self.first_regression.estimator.has_inference
        )
        return np.where(has_inference & self.is_identified, self.n - self.rank, np.nan)

    @cached_property
    def variance(self) -> FloatArray:
        """σ² = RSS / (n − k)."""
        return np.asarray(self.rss / self.df)

    @cached_property
    def _mean_direction(self) -> FloatArray:
        """The constant as a unit vector in Q, (fits, k); zero where Q does not span it."""
        constant = self.solutions.qt_constant
        is_spanned = self.is_centered & (self.design.layout.effects is None) & (self.n > 0)
        norms = np.where(is_spanned & constant.any(1), np.linalg.norm(constant, axis=1), np.inf)
        return np.asarray(constant / norms[:, None])

    @cached_property
    def explained_qty(self) -> FloatArray:
        """Qᵀy without its part along the constant, (fits, k). Its squares sum to the ESS."""
        qty, mean = self.solutions.qty, self._mean_direction
        return np.asarray(qty - mean * np.vecdot(mean, qty)[:, None])

    def compute_overall_test(self) -> tuple[Array, Array]:
        """Return F and its p-value, against the mean alone, the effects alone, or zero."""
        mean, kept = self._mean_direction, self.solutions.is_kept
        sandwich = self.qty_covariance.sandwich
        df = self.solutions.rank - mean.any(1)
        if sandwich is None:
            wald = np.vecdot(self.explained_qty, self.explained_qty) / self.qty_covariance.variance
        elif 0 < self.design.count_clusters(self.first_regression.covariance) < df.min():
            wald = np.full(len(df), np.nan)  # each cluster gives the sandwich one dimension
        else:
            projector = np.eye(kept.shape[1]) * kept[:, None] - mean[:, :, None] * mean[:, None, :]
            wald = compute_wald_statistic(self.explained_qty, projector @ sandwich @ projector, df)
            wald[~self.qty_covariance.has_complete_variance(projector).all(1)] = np.nan
        statistic = wald / np.where(df > 0, df, np.nan)
        return statistic, self.distribution.compute_joint_p_values(statistic, df)

    @cached_property
    def is_centered(self) -> BoolArray:
        """Whether the columns span a constant, so that R² and F are about the mean."""
        return np.asarray(
            self.solutions.spans_constant | self.first_regression.formula.has_constant
        )


def _compute_r_squared(result: LeastSquaresResult) -> dict[str, Array]:
    grams, n, rss, estimator = (
        result.grams,
        result.n,
        result.rss,
        result.first_regression.estimator,
    )
    squares = result.select_fit_columns(grams.total.high.diagonal(0, 1, 2))[:, -1]
    variation = result.select_fit_columns(grams.centered_squares)[:, -1]
    total = np.where(result.is_centered, variation, squares)
    total = np.where(total > 0, total, np.nan)
    # Summing the explained squares keeps the digits of a small R².
    explained = np.vecdot(result.explained_qty, result.explained_qty)
    explained_fraction = explained / np.where(explained + rss > 0, explained + rss, np.nan)
    has_effects = result.design.layout.effects is not None
    if estimator.is_projection and not has_effects:
        r_squared = np.where(total > 0, explained_fraction, np.nan)
    else:
        r_squared = 1 - rss / total
    if not estimator.is_projection:
        within = result.select_fit_columns(grams.absorbed.high.diagonal(0, 1, 2))[:, -1]
        explained_fraction = 1 - rss / np.where(within > 0, within, np.nan)
    df = np.where((n > result.rank) & estimator.has_inference, n - result.rank, np.nan)
    kind = np.where(result.is_centered, "centered", "uncentered")
    return {
        "r_squared": r_squared,
        "adj_r_squared": 1 - (1 - r_squared) * (n - result.is_centered) / df,
        "r_squared_kind": np.where(n > 0, kind, ""),
        "within_r_squared": np.where(has_effects, explained_fraction, np.nan),
    }


def _compute_chi_squared(result: LeastSquaresResult) -> dict[str, Array]:
    """Return the χ² goodness-of-fit test, which is the RSS if the error variances are known."""
    chi_squared = np.where(result.design.selection.has_sigma_weights, result.rss, np.nan)
    df = np.where(result.n > result.rank, result.n - result.rank, np.nan)
    p_values = np.where(
        result.first_regression.estimator.has_inference, chdtrc(df, chi_squared), np.nan
    )
    return {"chi_squared": chi_squared, "chi_squared_p_value": p_values}


def _compute_likelihood(result: LeastSquaresResult) -> dict[str, Array]:
    """Return the normal log-likelihood, AIC and BIC. An estimated variance counts, as in R."""
    has_likelihood = result.first_regression.estimator.is_projection
    n = np.where((result.df > 0) & has_likelihood, result.n, np.nan)
    repeats_rows = result.design.selection.has_frequency_weights
    log_weights = 0 if repeats_rows else result.tile_by_fit(result.grams.log_weights)
    rss = np.where(result.rss > 0, result.rss, np.nan)
    log_likelihood = (log_weights - n * (np.log(2 * np.pi * rss / n) + 1)) / 2
    parameter_count = result.rank + 1
    if result.design.selection.has_sigma_weights:
        n, parameter_count = np.where(result.test_df > 0, result.n, np.nan), result.rank
        log_likelihood = (log_weights - n * np.log(2 * np.pi) - result.rss) / 2
    return {
        "log_likelihood": log_likelihood,
        "aic": 2 * parameter_count - 2 * log_likelihood,
        "bic": np.log(n) * parameter_count - 2 * log_likelihood,
    }
