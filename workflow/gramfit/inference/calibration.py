"""Calibration: the value of one variable at which the fitted curve meets a row's response."""

import functools
from collections.abc import Callable

import numpy as np

from gramfit.arrays import Array, BoolArray, FloatArray, IndexArray
from gramfit.numerics.bisection import bisect

# Maps values of the variable, one per row, to the predictions and their interval limits.
Curve = Callable[[Array], dict[str, Array]]

_GRID_FRACTIONS = np.linspace(0, 1, 65)
_STEP_FRACTIONS = 2.0 ** np.arange(-14, 1.5, 0.5)  # as fractions of the fitted range
_RANGE_TOLERANCE = 1e-9  # relative; keeps a crossing at an endpoint inside the range
_EXTRAPOLATION_FRACTION = 0.2  # how far past either end to search, as a fraction of the range
_EXTRAPOLATION_STEPS = np.linspace(0, 1, 9)[:, None]
# The distance from the blank's response, in residual standard deviations, as in ICH Q2.
LIMIT_MULTIPLIERS = {"detection_limit": 3.3, "quantification_limit": 10.0}


def average_readings(curve: Curve, effective_counts: FloatArray) -> Curve:
    """Return `curve` with the prediction band for the mean of `effective_counts` readings."""

    def predict_mean(x: Array) -> dict[str, Array]:
        values = curve(x)
        center = values["prediction"]
        curve_part, total = ((values[name] - center) ** 2 for name in ("conf_high", "pred_high"))
        half_width = np.sqrt(curve_part + (total - curve_part) / effective_counts)
        return values | {"pred_low": center - half_width, "pred_high": center + half_width}

    return predict_mean


def invert_curve(
    curve: Curve, observed: FloatArray, low: FloatArray, high: FloatArray, sigma: FloatArray
) -> tuple[dict[str, Array], dict[str, Array]]:
    """Solve `curve(x) = observed` for x between `low` and `high`, or just outside, row by row.

    `sigma` is the standard deviation of a blank's reading. Return the estimates with their interval
    limits and the limits of `LIMIT_MULTIPLIERS`, and a row mask for each note.
    """
    low, high = low - _RANGE_TOLERANCE * abs(low), high + _RANGE_TOLERANCE * abs(high)

    def predict(x: FloatArray) -> FloatArray:
        return np.asarray(curve(x)["prediction"])

    grid = _build_search_grid(low, high)
    heights = np.array(list(map(predict, grid)))
    estimate, crossing_counts = _find_crossing(predict, observed, grid, heights)
    if (is_unreached := (crossing_counts == 0) & np.isfinite(observed + low)).any():
        outer_grid = _build_outer_grid(predict, low, high)
        outer_heights = np.array(list(map(predict, outer_grid)))
        outer_estimate, _ = _find_crossing(predict, observed, outer_grid, outer_heights)
        # A pole, as of 1 / x at zero, changes the sign too.
        is_root = abs(predict(outer_estimate) - observed) <= 1e-6 * np.ptp(heights, axis=0)
        estimate = np.where(is_unreached & is_root, outer_estimate, estimate)
    values = {"prediction": estimate}
    for band in ("conf", "pred"):
        find_limit = functools.partial(_find_limit, curve, band, observed, estimate)
        values |= {f"{band}_low": find_limit(low - high), f"{band}_high": find_limit(high - low)}
    has_band = np.isfinite(curve(estimate)["pred_low"])
    values |= _find_detection_limits(predict, np.where(low >= 0, sigma, np.nan), grid, heights)
    notes = {
        "the curve does not reach this response in or near the range fitted": (
            (crossing_counts == 0) & np.isnan(estimate)
        ),
        "the curve meets this response more than once": crossing_counts > 1,
        "it is outside the range fitted": (estimate < low) | (estimate > high),
        "it is below the detection limit": estimate < values["detection_limit"],
        "it is below the quantification limit": estimate < values["quantification_limit"],
        "the prediction band does not bound it": has_band
        & np.isnan(values["pred_low"] + values["pred_high"]),
        "a limit is outside the range fitted": (values["pred_low"] < low)
        | (values["pred_high"] > high),
    }
    return values, notes


def _find_crossing(
    predict: Callable[[FloatArray], FloatArray],
    observed: FloatArray,
    grid: FloatArray,
    heights: FloatArray,
) -> tuple[FloatArray, IndexArray]:
    """Return the x at which `predict` crosses `observed` if it does once, and how often it does.

    `heights` holds the predictions at `grid`. Both have shape (points, rows).
    """
    is_above, is_defined = heights > observed, ~np.isnan(heights)
    crossing_mask = (is_above[1:] != is_above[:-1]) & is_defined[1:] & is_defined[:-1]
    first, row_indices = crossing_mask.argmax(0), np.arange(len(observed))
    roots, _ = bisect(
        lambda x: (predict(x) > observed) == is_above[first, row_indices],
        grid[first, row_indices],
        grid[first + 1, row_indices],
    )
    crossing_counts = crossing_mask.sum(0)
    return np.where(crossing_counts == 1, roots, np.nan), crossing_counts


def _build_outer_grid(
    predict: Callable[[FloatArray], FloatArray], low: FloatArray, high: FloatArray
) -> FloatArray:
    """Return steps below `low` and above `high`: (points, rows)."""
    margin = _EXTRAPOLATION_FRACTION * (high - low)
    # Where the curve is undefined that far down, as under a logarithm, stop at half of `low`.
    start = np.where(np.isfinite(predict(low - margin)) | (low <= 0), low - margin, low / 2)
    return np.vstack(
        [start + (low - start) * _EXTRAPOLATION_STEPS, high + margin * _EXTRAPOLATION_STEPS]
    )


def _find_detection_limits(
    predict: Callable[[FloatArray], FloatArray],
    sigma: FloatArray,
    grid: FloatArray,
    heights: FloatArray,
) -> dict[str, FloatArray]:
    """Return the least x > 0 whose prediction is each multiple of `sigma` from that at zero."""
    zeros, row_indices = np.zeros(len(sigma)), np.arange(len(sigma))
    blank = predict(zeros)
    blank = np.where(np.isfinite(blank), blank, np.nan)

    def find_limit(distance: FloatArray) -> FloatArray:
        is_beyond = abs(heights - blank) >= distance
        if not is_beyond.any():
            return zeros + np.nan
        upper = np.where(is_beyond.any(0), grid[is_beyond.argmax(0), row_indices], np.nan)
        return bisect(lambda x: abs(predict(x) - blank) < distance, zeros, upper, step_count=40)[1]

    return {name: find_limit(factor * sigma) for name, factor in LIMIT_MULTIPLIERS.items()}


def _build_search_grid(low: FloatArray, high: FloatArray) -> FloatArray:
    """Return linear and geometric steps, (points, rows), as standards often span decades."""
    linear_grid = low + (high - low) * _GRID_FRACTIONS[:, None]
    with np.errstate(all="ignore"):
        geometric_grid = np.where(
            low > 0, low * (high / low) ** _GRID_FRACTIONS[1:-1, None], linear_grid[1:-1]
        )
    return np.sort(np.vstack([linear_grid, geometric_grid]), axis=0)


def _find_limit(
    curve: Curve, band: str, observed: FloatArray, estimate: FloatArray, signed_range: FloatArray
) -> FloatArray:
    """Return the x nearest `estimate`, toward `signed_range`, where `band` excludes `observed`."""

    def is_within(x: FloatArray) -> BoolArray:
        limits = curve(x)
        return np.asarray(
            (limits[f"{band}_low"] <= observed) & (observed <= limits[f"{band}_high"])
        )

    inside, outside = estimate, np.full(len(estimate), np.nan)
    for fraction in _STEP_FRACTIONS:
        if not (is_unbracketed := np.isnan(outside) & ~np.isnan(estimate)).any():
            break
        within_mask = is_within(x := estimate + fraction * signed_range)
        inside = np.where(is_unbracketed & within_mask, x, inside)
        outside = np.where(is_unbracketed & ~within_mask, x, outside)
    inside, outside = bisect(is_within, inside, outside, step_count=40)
    # The band may become undefined instead, as at zero under a logarithm.
    return np.where(np.isfinite(curve(outside)[f"{band}_low"]), inside, np.nan)
