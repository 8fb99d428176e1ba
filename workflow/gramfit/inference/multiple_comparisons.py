"""P-values and intervals for a family of comparisons. Each row of an array is one family."""

import numpy as np

from gramfit.arrays import Array, FloatArray, IndexArray
from gramfit.inference.reference_distribution import ReferenceDistribution
from gramfit.numerics.studentized_range import compute_range_quantile, compute_range_tail


def compute_tukey_p_values(t_statistics: FloatArray, df: Array) -> FloatArray:
    """Return Tukey-adjusted p-values for `t_statistics`, of shape (families, comparisons)."""
    is_tested = np.isfinite(t_statistics) & (df > 0)
    comparison_counts = np.broadcast_to(is_tested.sum(1, keepdims=True), is_tested.shape)
    p_values, ranges = np.full(is_tested.shape, np.nan), np.sqrt(2) * abs(t_statistics[is_tested])
    p_values[is_tested] = compute_range_tail(
        ranges, _count_means(comparison_counts[is_tested]), df[is_tested]
    )
    return np.asarray(np.minimum(p_values, 1))


def adjust_p_values(method: str, p_values: FloatArray) -> FloatArray:
    """Return `p_values` adjusted by `method`. A NaN does not count toward its family's size."""
    is_tested = np.isfinite(p_values)
    comparison_counts, adjusted = is_tested.sum(1, keepdims=True), p_values.copy()
    if method == "bonferroni":
        adjusted = comparison_counts * p_values
    elif method in ("holm", "BH"):
        order = np.argsort(p_values, axis=1)  # with NaN last
        sorted_p_values, ranks = (
            np.take_along_axis(p_values, order, 1),
            np.arange(is_tested.shape[1]),
        )
        if method == "holm":
            sorted_p_values = np.maximum.accumulate(
                sorted_p_values * (comparison_counts - ranks), axis=1
            )
        else:
            sorted_p_values = np.fmin.accumulate(
                (sorted_p_values * comparison_counts / (ranks + 1))[:, ::-1], axis=1
            )[:, ::-1]
        np.put_along_axis(adjusted, order, sorted_p_values, 1)
    return np.minimum(adjusted, 1)


def compute_adjusted_critical_values(
    method: str, confidence: float, comparison_counts: IndexArray, df: Array
) -> FloatArray:
    """Return each family's critical value. Holm and BH use Bonferroni's intervals."""
    comparison_counts, alpha = np.maximum(comparison_counts, 1), 1 - confidence
    if method != "tukey":
        return ReferenceDistribution(df).compute_critical_values(
            alpha if method == "none" else alpha / comparison_counts
        )
    critical, has_df = np.full(len(df), np.nan), df > 0
    unique_cases, case_indices = np.unique(
        [comparison_counts[has_df], df[has_df]], axis=1, return_inverse=True
    )
    critical[has_df] = compute_range_quantile(
        alpha, _count_means(unique_cases[0]), unique_cases[1]
    )[case_indices] / np.sqrt(2)
    return critical


def _count_means(pair_counts: IndexArray) -> FloatArray:
    """Return the number of means m for which m(m − 1) / 2 equals `pair_counts`."""
    return np.asarray((1 + np.sqrt(1 + 8 * pair_counts)) / 2)
