"""The four standard diagnostic plots of a single fit."""

import numpy as np
from matplotlib.axes import Axes
from scipy.special import ndtri

from gramfit.arrays import FloatArray
from gramfit.report.figures.canvas import Canvas, CaptionedFigure, FigureOptions
from gramfit.report.figures.marks import GRAY, RED, draw_points
from gramfit.report.single_fit import SingleFit

_LABELED_ROW_COUNT = 3
_CAPTION = (
    "Residuals should show no trend, follow the normal line, and keep an even spread. "
    "The numbered rows have the largest Cook's distance; dashes mark distances of 0.5 and 1."
)


def draw_diagnostics(options: FigureOptions, fit: SingleFit) -> CaptionedFigure | None:
    """Draw the diagnostics: none for an exact fit, and one panel without an error variance."""
    if not fit.metrics["rss"]:
        return None
    standardized, is_sampled = fit.influence["std_residual"], fit.points["sampled"]
    response, has_all_panels = (
        options.names.get_label(fit.response),
        np.isfinite(standardized).any(),
    )
    canvas = Canvas(
        options, f"Diagnostics for {response}", fit.sample_note, 5.6 if has_all_panels else 3.6
    )
    leverage = "Leverage within effects" if fit.design.layout.effects else "Leverage"
    x_label = "Fitted from the instruments" if fit.regression.instrumented else "Fitted value"
    panels = (
        ("Residuals against fitted", x_label, "Residual"),
        ("Normal Q–Q", "Normal quantile", "Standardised residual"),
        ("Scale–location", x_label, "√|Standardised residual|"),
        ("Influence", leverage, "Standardised residual"),
    )
    axes = [] if has_all_panels else [canvas.add_full_panel(*panels[0][1:])]
    for index, (title, x, y) in enumerate(panels if has_all_panels else ()):
        left, top = 0.9 + 3.4 * (index % 2), 0.3 + 2.8 * (index // 2)
        axes.append(canvas.add_panel((left, top, 2.5, 1.9), x, y))
        canvas.add_text(left + 2.5, top - 0.12, title, ha="right", color=GRAY)
    fitted, residuals = _compute_fitted_values(fit), fit.points["residual"]
    draw_points(axes[0], fitted, residuals)
    axes[0].axhline(0, color=GRAY, linewidth=0.8)
    draw_trend(axes[0], fitted[is_sampled], residuals[is_sampled])
    if not has_all_panels:
        return CaptionedFigure(
            "diagnostics", "Residuals should show no trend, and an even spread.", canvas
        )
    # Only the randomly sampled rows follow the residuals' distribution.
    ordered = np.sort(standardized[is_sampled & np.isfinite(standardized)])
    quantiles = ndtri((np.arange(len(ordered)) + 0.5) / len(ordered))
    draw_points(axes[1], quantiles, ordered)
    axes[1].plot(quantiles, quantiles, color=GRAY, linewidth=0.8)
    spread = np.sqrt(abs(standardized))
    draw_points(axes[2], fitted, spread)
    draw_trend(axes[2], fitted[is_sampled], spread[is_sampled])
    _draw_influence(canvas, axes[3], fit)
    return CaptionedFigure("diagnostics", _CAPTION, canvas)


def _compute_fitted_values(fit: SingleFit) -> FloatArray:
    """Return fitted values; for 2SLS from the first-stage predictions.

    Residuals may correlate with an instrumented column, but not with its prediction.
    """
    if not fit.regression.instrumented or fit.depends_on_time_zone:
        return fit.fitted
    predicted, actual = (
        fit.evaluate_score_rows(fit.encoded_points).q,
        fit.evaluate_rows(fit.encoded_points).q,
    )
    qty = fit.fit_result.solutions.qty[fit.batch_index]
    return np.asarray(fit.fitted + qty @ (predicted - actual))


def draw_trend(axes: Axes, x: FloatArray, y: FloatArray) -> None:
    """Draw the means of consecutive bins of `x`, which reveal curvature."""
    order = np.argsort(x)[np.isfinite(y[np.argsort(x)])]
    if len(order) >= 30:
        bins = np.array_split(order, min(len(order) // 15, 10))
        axes.plot([x[rows].mean() for rows in bins], [y[rows].mean() for rows in bins], color=RED)


def _draw_influence(canvas: Canvas, axes: Axes, fit: SingleFit) -> None:
    leverage, standardized, distance = fit.influence.values()
    draw_points(axes, leverage, standardized)
    x_max = 1.2 * leverage.max() or 1.0
    y_max = 1.2 * np.nanmax(abs(standardized)) or 1.0
    axes.set(xlim=(0, x_max), ylim=(-y_max, y_max))
    h = np.linspace(x_max / 200, min(x_max, 1), 80)
    contour = np.append(
        np.sqrt(fit.fitted_regression.transform.is_kept.sum() * (1 - h) / h), np.nan
    )
    heights = [sign * level**0.5 * contour for level in (0.5, 1) for sign in (1, -1)]
    axes.plot(
        np.tile(np.append(h, np.nan), 4), np.concatenate(heights), "--", color=GRAY, linewidth=0.8
    )
    labeled_positions: list[tuple[float, float]] = []
    for index in np.argsort(-np.nan_to_num(distance))[:_LABELED_ROW_COUNT]:
        x, y = leverage[index] / x_max, standardized[index] / (2 * y_max)
        if distance[index] > 0 and all(
            abs(x - a) > 0.25 or abs(y - b) > 0.07 for a, b in labeled_positions
        ):
            labeled_positions.append((x, y))
            alignment, offset = ("right", -0.02) if x > 0.6 else ("left", 0.02)
            row_label = str(fit.points["row"][index])
            canvas.annotate(
                axes,
                leverage[index] + offset * x_max,
                standardized[index],
                row_label,
                ha=alignment,
                va="center",
            )
