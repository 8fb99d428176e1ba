"""The color palette and the drawing primitives that figures share."""

from typing import Any

import numpy as np
from matplotlib import dates
from matplotlib.axes import Axes

from gramfit.arrays import FloatArray
from gramfit.passes.bins import Bins, compute_sampling_step
from gramfit.report.single_fit import SingleFit

# The Okabe–Ito palette, which is distinguishable under common kinds of color blindness.
COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#222222", "#999999")
MARKERS = "os^DvP*X"
BLUE, RED, GREEN = COLORS[:3]
TEXT_COLOR, GRAY, LIGHT_GRAY = "#222222", "#777777", "#cccccc"
_BIN_COUNT = 20


def draw_points(
    axes: Axes, x: Any, y: Any, color: str = BLUE, marker: str = "o", **style: Any
) -> Any:
    """Draw a scatter plot whose markers get smaller and fainter as their number grows."""
    size, alpha = (6, 0.9) if len(x) <= 30 else (4.2, 0.6) if len(x) <= 700 else (3, 0.3)
    marker_style: dict[str, Any] = {
        "markersize": size,
        "alpha": alpha,
        "markeredgewidth": 0,
    } | style
    return axes.plot(x, y, linestyle="", marker=marker, color=color, **marker_style)[0]


def draw_holdout_points(axes: Axes, x: FloatArray, y: FloatArray, color: str = GREEN) -> Any:
    return draw_points(axes, x, y, color, "x", markersize=3.5, markeredgewidth=0.9, alpha=0.8)


def draw_binned_means(axes: Axes, bins: Bins, color: str = TEXT_COLOR, marker: str = "o") -> Any:
    marker_style = {"markersize": 5.8, "markeredgewidth": 0.6, "markeredgecolor": "white"}
    return draw_points(
        axes, *bins.compute_means(_BIN_COUNT), color, marker, alpha=1, zorder=6, **marker_style
    )


def format_binned_label(fit: SingleFit) -> str:
    """Return the legend label for the binned means of `fit`."""
    step = compute_sampling_step(fit.design.layout.counts.fitted)
    return f"Binned means of {'all rows' if step == 1 else f'1 row in {step:,}'}"


def draw_interval_bars(
    axes: Axes,
    positions: FloatArray,
    low: FloatArray,
    high: FloatArray,
    is_vertical: bool = True,
    **style: Any,
) -> Any:
    """Draw bars from `low` to `high` as one NaN-separated line, faster than a collection."""
    repeated_positions = np.repeat(np.asarray(positions, float), 3)
    bounds = np.column_stack([low, high, np.full(len(low), np.nan)]).ravel()
    coordinates = (repeated_positions, bounds) if is_vertical else (bounds, repeated_positions)
    return axes.plot(*coordinates, solid_capstyle="butt", **style)[0]


def draw_error_bars(
    axes: Axes, fit: SingleFit, x: FloatArray, y: FloatArray, is_vertical: bool = True
) -> str:
    """Draw error bars if `fit` has known errors. Return the text to append to the caption."""
    if not fit.design.selection.has_sigma_weights:
        return ""
    sigma = fit.points["weight"] ** -0.5
    width = 1 if len(x) < 200 else 0.4
    draw_interval_bars(
        axes, x, y - sigma, y + sigma, is_vertical, color=GRAY, linewidth=width, zorder=1
    )
    return " The grey bars reach one stated error to each side."


def draw_band(axes: Axes, x: FloatArray, low: Any, high: Any, color: str) -> Any:
    return axes.fill_between(x, low, high, color=color, alpha=0.16, linewidth=0)


def format_date_axis(axes: Axes, min_tick_limit: int = 5) -> None:
    """Format the x axis as dates. Both gramfit and Matplotlib count days since 1970."""
    inches = axes.bbox.width / axes.figure.dpi
    locator = dates.AutoDateLocator(minticks=2, maxticks=max(int(inches / 0.7), min_tick_limit))
    axes.xaxis.set_major_locator(locator)
    axes.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))


def clamp_y_limits(axes: Axes, y: FloatArray, max_padding: float = 2) -> None:
    """Limit the y axis to the range of `y`, extended by `max_padding` times that range."""
    low, high = np.nanmin(y), np.nanmax(y)
    if high > low:
        bottom, top = axes.get_ylim()
        axes.set_ylim(
            max(bottom, low - max_padding * (high - low)),
            min(top, high + max_padding * (high - low)),
        )


def format_confidence_level(fit: SingleFit) -> str:
    return f"{100 * fit.regression.spec.confidence:g}%"
