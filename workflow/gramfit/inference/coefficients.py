"""The statistics of each coefficient. Every array has shape (fits, k)."""

from collections.abc import Mapping

import numpy as np

from gramfit.arrays import Array, FloatArray
from gramfit.families.links import Link
from gramfit.inference.event_times import EventTimes, build_event_time_estimands
from gramfit.inference.fit_result import FitResult
from gramfit.inference.reference_distribution import ReferenceDistribution
from gramfit.numerics.products import dot_columns


def compute_coefficient_statistics(result: FitResult) -> dict[str, Array]:
    """Return the columns of coefficients.csv. With sunab(), event times replace cohort cells."""
    statistics = _compute_link_scale_statistics(result)
    df = np.where(np.isnan(statistics["std_error"]), np.nan, statistics.pop("df"))
    return statistics | compute_ratios(result.link, statistics) | {"df": df}


def compute_ratios(link: Link, statistics: Mapping[str, Array]) -> dict[str, Array]:
    """Return the odds or rate ratios of `statistics`; NaN unless `link` is the logit or the log."""
    with np.errstate(over="ignore"):
        return {
            f"exp_{name}": np.exp(statistics[name])
            if link.ratio_name
            else np.full(statistics[name].shape, np.nan)
            for name in ("estimate", "conf_low", "conf_high")
        }


def _compute_link_scale_statistics(result: FitResult) -> dict[str, Array]:
    column_statistics = _compute_column_statistics(result)
    if not (
        event_times := EventTimes.from_regression(result.first_regression, result.design.encoder)
    ):
        return _compute_t_tests(result, result.estimates, result.std_errors) | column_statistics
    estimands, member_mask = (
        build_event_time_estimands(result, event_times),
        event_times.member_mask[:-1],
    )
    estimates = np.concatenate([estimand.estimates for estimand in estimands])
    std_errors = np.concatenate([estimand.std_errors for estimand in estimands])
    column_indices, is_time = member_mask.argmax(1), event_times.is_time
    reported_statistics = {
        name: np.where(is_time, np.nan, values[:, column_indices])
        for name, values in column_statistics.items()
    }
    reported_statistics["aliased"] = np.isnan(estimates) & (
        column_statistics["aliased"] @ member_mask.T
    )
    return _compute_t_tests(result, estimates, std_errors) | reported_statistics


def _compute_t_tests(
    result: FitResult, estimates: FloatArray, std_errors: FloatArray
) -> dict[str, Array]:
    distribution = ReferenceDistribution(result.compute_contrast_df(result.l_inverse))
    alpha = 1 - result.first_regression.spec.confidence
    half_widths = distribution.compute_critical_values(alpha) * std_errors
    t_statistics = estimates / np.where(std_errors > 0, std_errors, np.nan)
    return {
        "estimate": estimates,
        "std_error": std_errors,
        "df": distribution.df,
        "statistic": t_statistics,
        "p_value": distribution.compute_p_values(t_statistics),
        "conf_low": estimates - half_widths,
        "conf_high": estimates + half_widths,
    }


def _compute_column_statistics(result: FitResult) -> dict[str, Array]:
    variation = result.select_fit_columns(result.grams.centered_squares)
    is_linear = not result.first_regression.formula.curve
    variation = np.where((variation > 0) & is_linear, variation, np.nan)
    x_variation, y_variation = variation[:, :-1], variation[:, -1:]
    if result.first_regression.family:  # the Gram matrix holds only the working response
        y_variation = np.full_like(y_variation, np.nan)
    return {
        "standardized_estimate": result.estimates * np.sqrt(x_variation) / np.sqrt(y_variation),
        "vif": _compute_vif(result, x_variation),
        "aliased": ~result.solutions.is_kept & ((result.n > 0) & result.is_identified)[:, None],
    }


def _compute_vif(result: FitResult, variation: FloatArray) -> FloatArray:
    """Return variance inflation factors: centered with an intercept or effects, else uncentered."""
    formula = result.first_regression.formula
    if not (formula.has_intercept or formula.curve):
        squares = result.grams.absorbed.high.diagonal(0, 1, 2)
        variation = result.select_fit_columns(squares)[:, :-1]
    is_defined = result.is_estimated & result.first_regression.estimator.is_projection
    is_defined &= not result.design.encoder.random_factors  # its bread is not that of XᵀWX
    bread_diagonal = dot_columns(result.l_inverse, result.l_inverse)
    return np.where(is_defined, bread_diagonal * variation, np.nan)
