"""Tests of a single fit's residuals: for equal variance, independence and normality."""

import numpy as np
from scipy.special import chdtrc

from gramfit.arrays import Array
from gramfit.inference.fit_result import FitResult
from gramfit.passes.residual_sums import ResidualMoments

_METRIC_NAMES = (
    "breusch_pagan", "breusch_pagan_p_value", "durbin_watson", "jarque_bera", "jarque_bera_p_value",
)  # fmt: skip


def compute_diagnostics(result: FitResult) -> dict[str, Array]:
    """Return each residual test's statistics, (fits,); NaN for a fit without residual moments."""
    values = np.full((len(_METRIC_NAMES), len(result.n)), np.nan)
    for fit_index, sums in enumerate(result.residual_sums):
        if (moments := sums.moments) and result.df[fit_index] > 0:
            with np.errstate(all="ignore"):
                breusch_pagan = _compute_breusch_pagan(moments, result.solutions.rank[fit_index])
                values[:, fit_index] = (
                    *breusch_pagan,
                    _compute_durbin_watson(moments),
                    *_compute_jarque_bera(moments),
                )
    if not result.first_regression.estimator.is_projection:
        values[:2] = np.nan  # the test of equal variance needs exogenous columns
    return dict(zip(_METRIC_NAMES, values))


def _compute_breusch_pagan(moments: ResidualMoments, rank: int) -> tuple[float, float]:
    """Return Koenker's statistic and its p-value.

    The statistic is n times the R² of the squared residuals on the columns and a constant.
    """
    n, (qt_constant, qt_squares) = moments.power_sums[0], moments.q_products
    centered = qt_squares - qt_constant * moments.power_sums[2] / n
    explained, df = centered @ centered, rank - 1
    unspanned = n - qt_constant @ qt_constant  # the part of the constant that Q does not span
    if unspanned > 1e-9 * n:
        explained, df = explained + (qt_constant @ centered) ** 2 / unspanned, rank
    _, _, second, _, fourth = moments.power_sums / n
    statistic = explained / (fourth - second**2) if df else np.nan
    return statistic, chdtrc(df, statistic)


def _compute_durbin_watson(moments: ResidualMoments) -> float:
    return (
        float(moments.differences.squares / moments.power_sums[2])
        if moments.differences
        else np.nan
    )


def _compute_jarque_bera(moments: ResidualMoments) -> tuple[float, float]:
    n = moments.power_sums[0]
    _, mean, second_moment, third_moment, fourth_moment = moments.power_sums / n
    variance = second_moment - mean**2
    third_central = third_moment - 3 * mean * second_moment + 2 * mean**3
    fourth_central = (
        fourth_moment - 4 * mean * third_moment + 6 * mean**2 * second_moment - 3 * mean**4
    )
    statistic = n * (
        third_central**2 / variance**3 / 6 + (fourth_central / variance**2 - 3) ** 2 / 24
    )
    return statistic, chdtrc(2, statistic)
