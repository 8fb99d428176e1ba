"""The distribution of Dunnett's statistic: the largest of several correlated |t| statistics.

If the correlations are products, ρᵢⱼ = λᵢλⱼ, as for independent means, the tail is a double
integral. Otherwise it is estimated by importance sampling on fixed Sobol points (Owen, Maximov and
Chertkov, 2019), whose relative error does not grow as the tail shrinks.
"""

import functools
from collections.abc import Callable

import numpy as np
from scipy.special import chdtri, ndtr, ndtri, stdtr, stdtrit
lazy from scipy.optimize import brentq
lazy from scipy.stats import qmc

from gramfit.arrays import FloatArray
from gramfit.numerics.studentized_range import MAX_DF, integrate_over_scale

# Maps t and the degrees of freedom to P(max |Tᵢ| > t).
type TailFunction = Callable[[float, float], float]

_FACTOR_GRID = (np.arange(120) + 0.5) / 120
_MAX_SQUARED_LOADING = 0.95  # beyond it, the integrand is too steep for that grid
_SAMPLE_COUNT = 2**15


def build_dunnett_tail(correlation: FloatArray) -> TailFunction:
    """Return the tail function for t statistics with `correlation`, of shape (m, m)."""
    loadings = _find_loadings(correlation)
    compute_tail = (
        _build_sampled_tail(correlation)
        if loadings is None
        else functools.partial(_integrate_tail, tuple(np.sort(loadings.round(12))))
    )

    def compute_bounded_tail(t: float, df: float) -> float:
        single_tail = float(2 * stdtr(df, -t))
        if len(correlation) == 1 or single_tail < 1e-290:
            return single_tail * len(correlation)
        return float(np.clip(compute_tail(t, min(df, MAX_DF)), single_tail, 1))

    return compute_bounded_tail


def compute_dunnett_quantile(tail: TailFunction, alpha: float, count: int, df: float) -> float:
    """Return t with `tail(t, df)` = `alpha`, between the quantiles of one test and of `count`."""
    low, high = -stdtrit(df, [alpha / 2, alpha / 2 / count])
    return float(brentq(lambda t: tail(t, df) - alpha, 0.99 * low, 1.01 * high, xtol=1e-9))


def _find_loadings(correlation: FloatArray) -> FloatArray | None:
    """Return |λ| if `correlation` is λλᵀ off its diagonal; otherwise None."""
    count = len(correlation)
    if count < 3:
        squares = np.full(count, abs(correlation[0, -1]))
    else:
        first, second, third = (np.roll(np.arange(count), shift) for shift in range(3))
        with np.errstate(all="ignore"):
            squares = correlation[first, second] * correlation[first, third]
            squares /= correlation[second, third]
    if not ((squares >= 0) & (squares <= _MAX_SQUARED_LOADING)).all():
        return None
    loadings = np.sqrt(squares)
    signed = np.copysign(loadings, correlation[0])
    errors = np.triu(correlation - np.outer(signed, signed), 1)
    return loadings if abs(errors).max() < 1e-9 else None


@functools.lru_cache(maxsize=1024)  # groups of one layout repeat the search for the quantile
def _integrate_tail(loadings: tuple[float, ...], t: float, df: float) -> float:
    def compute_normal_tail(ranges: FloatArray) -> FloatArray:
        bounds = np.minimum(ranges[..., None] / np.sqrt(2), 38)
        factor = (bounds + 8) * _FACTOR_GRID  # the positive half of the common normal factor
        log_inside = np.zeros(factor.shape)
        for loading, count in zip(*np.unique(loadings, return_counts=True)):
            shift, spread = loading * factor, np.sqrt(1 - loading**2)
            outside = ndtr((shift - bounds) / spread) + ndtr((-shift - bounds) / spread)
            with np.errstate(divide="ignore"):
                log_inside += count * np.log1p(-np.minimum(outside, 1))
        integrand = -np.expm1(log_inside) * np.exp(-(factor**2) / 2) * (bounds + 8)
        return np.asarray(integrand.mean(-1) * np.sqrt(2 / np.pi))

    return float(
        integrate_over_scale(compute_normal_tail, np.sqrt(2) * np.array([t]), np.array([df]))[0]
    )


def _build_sampled_tail(correlation: FloatArray) -> TailFunction:
    """Each sample forces one statistic past t, and counts as 1 / the number that are past it."""
    count = len(correlation)

    @functools.cache
    def draw_samples() -> tuple[FloatArray, FloatArray, FloatArray]:
        uniform = qmc.Sobol(count + 3, rng=0).random(_SAMPLE_COUNT).clip(1e-12, 1 - 1e-12)
        forced = (uniform[:, 0] * count).astype(np.intp)
        eigenvalues, eigenvectors = np.linalg.eigh(correlation)
        root = eigenvectors * np.sqrt(np.maximum(eigenvalues, 0)) @ eigenvectors.T
        normal, slopes = ndtri(uniform[:, 3:]) @ root, correlation[forced]
        return uniform, slopes, normal - slopes * normal[np.arange(len(forced)), forced, None]

    @functools.cache
    def draw_chi_squared(df: float) -> FloatArray:
        return np.asarray(chdtri(df + 1, draw_samples()[0][:, 2]))

    def compute_tail(t: float, df: float) -> float:
        uniform, slopes, residuals = draw_samples()
        single_tail = stdtr(df, -t)
        forced_values = -stdtrit(df, single_tail * uniform[:, 1])
        scales = np.sqrt((df + forced_values**2) / draw_chi_squared(df))
        values = slopes * forced_values[:, None] + scales[:, None] * residuals
        return float(2 * count * single_tail * np.mean(1 / np.maximum((abs(values) > t).sum(1), 1)))

    return compute_tail
