"""Tukey's studentized range: the range of k normal values over their estimated standard deviation.

SciPy integrates it one value at a time, at 10 ms each, and a factor of 50 levels has 1,225 pairs.
Both integrands here are smooth and vanish at their ends, so Riemann sums converge quickly.
"""

from collections.abc import Callable

import numpy as np
from scipy.special import gammaln, ndtr, stdtrit

from gramfit.arrays import FloatArray
from gramfit.numerics.bisection import bisect

_MAXIMUM_GRID = np.linspace(-7, 8, 76)  # grid for the maximum, as offsets from half the range
_SCALE_GRID = np.linspace(0, 1, 200)
MAX_DF = 1e7  # degrees of freedom
_BATCH_SIZE = 64


def compute_range_tail(q: FloatArray, k: FloatArray, df: FloatArray) -> FloatArray:
    """Return P(Q > q). `q`, `k` and `df` are one-dimensional and of equal length."""
    batches = (slice(start, start + _BATCH_SIZE) for start in range(0, len(q), _BATCH_SIZE))
    return np.concatenate(
        [np.empty(0), *(_integrate_tail(q[batch], k[batch], df[batch]) for batch in batches)]
    )


def compute_range_quantile(tail: float, k: FloatArray, df: FloatArray) -> FloatArray:
    """Return q with P(Q > q) = `tail`, bracketed by the single-pair and Bonferroni quantiles."""
    low, high = (-np.sqrt(2) * stdtrit(df, tail / tail_count) for tail_count in (2, k * (k - 1)))
    return bisect(lambda q: compute_range_tail(q, k, df) > tail, low, high, step_count=36)[0]


def _integrate_tail(q: FloatArray, k: FloatArray, df: FloatArray) -> FloatArray:
    return integrate_over_scale(
        lambda ranges: _compute_normal_range_tail(ranges, k[:, None]), q, df
    )


def integrate_over_scale(
    normal_tail: Callable[[FloatArray], FloatArray], q: FloatArray, df: FloatArray
) -> FloatArray:
    """Return the mean of `normal_tail(q * s)` over a standard deviation s estimated on `df`.

    `normal_tail` takes shape (len(q), points), and decays like that of a difference of two normals.
    """
    q, df = q[:, None], np.minimum(df, MAX_DF)[:, None]
    log_scale_sd = 1 / np.sqrt(2 * df)  # of the logarithm of the estimated standard deviation
    lower_limit = -np.log1p(q**2 / (2 * df)) / 2 - 8 * log_scale_sd - 20 / df
    width = 6.5 * log_scale_sd - lower_limit
    log_scales = lower_limit + width * _SCALE_GRID
    log_normalizer = np.log(2) + df / 2 * (np.log(df / 2) - 1) - gammaln(df / 2)
    density = np.exp(log_normalizer + df * (log_scales - np.expm1(2 * log_scales) / 2))
    tails = normal_tail(q * np.exp(log_scales))
    return np.asarray(np.minimum((density * tails * width).sum(1) * _SCALE_GRID[1], 1))


def _compute_normal_range_tail(ranges: FloatArray, k: FloatArray) -> FloatArray:
    """Return P(range of `k` standard normals > `ranges`), integrating over their maximum z."""
    ranges, k = ranges[..., None], k[..., None]
    z = _MAXIMUM_GRID + ranges / 2
    cdf = ndtr(z)
    with np.errstate(divide="ignore"):
        outside_probability = -np.expm1((k - 1) * np.log1p(-ndtr(z - ranges) / cdf))
    integrand = k * np.exp(-(z**2) / 2) * cdf ** (k - 1) * outside_probability
    return np.asarray(
        integrand.sum(-1) * (_MAXIMUM_GRID[1] - _MAXIMUM_GRID[0]) / np.sqrt(2 * np.pi)
    )
