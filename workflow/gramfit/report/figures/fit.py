"""The data and a fit of several predictors: a surface, or observed against fitted."""

from typing import Any

import numpy as np

from gramfit.report.figures import marks
from gramfit.report.figures.canvas import (
    Canvas,
    CaptionedFigure,
    FigureOptions,
    LegendEntry,
    Surface,
)
from gramfit.report.figures.curves import format_response_label
from gramfit.report.figures.marks import GRAY, RED, draw_points
from gramfit.report.figures.text_layout import truncate_to_width
from gramfit.report.single_fit import SingleFit

_SURFACE_STEPS = 13


def _compute_surface(options: FigureOptions, fit: SingleFit) -> Surface:
    (first, second), points = fit.variables[0], fit.points
    a, b = points.inputs[first], points.inputs[second]
    xs, ys = np.meshgrid(*(np.linspace(x.min(), x.max(), _SURFACE_STEPS) for x in (a, b)))
    heights = fit.predict({first: xs.ravel(), second: ys.ravel()})["prediction"].reshape(xs.shape)
    names = (
        options.names.get_label(first),
        options.names.get_label(second),
        format_response_label(options, fit),
    )
    return Surface(
        names,
        (a, b, fit.compute_adjusted_response(points.inputs, points["residual"])),
        (xs, ys, heights),
    )


def draw_surface(options: FigureOptions, fit: SingleFit) -> CaptionedFigure:
    fitted_surface = _compute_surface(options, fit)
    title = (
        f"{options.names.get_label(fit.response)} against {' and '.join(fitted_surface.names[:2])}"
    )
    canvas = Canvas(options, title, fit.sample_note, 5.0)
    label_margin = 0.15 * max(5.0 - canvas.height, 0)  # for the labels, which do not shrink
    box = (
        0.2,
        -0.05 * canvas.height,
        canvas.width - 0.8 - label_margin,
        1.02 * canvas.height - label_margin,
    )
    axes: Any = canvas.figure.add_axes(
        canvas.to_figure_fractions(box), projection="3d", computed_zorder=False, facecolor="none"
    )
    if np.isfinite(fitted_surface.grid[2]).all():
        axes.plot_surface(
            *fitted_surface.grid, color=RED, alpha=0.25, shade=False, edgecolor=RED, linewidth=0.3
        )
    draw_points(axes, *fitted_surface.points[:2], zs=fitted_surface.points[2])
    for axis, name in zip((axes.xaxis, axes.yaxis, axes.zaxis), fitted_surface.names):
        axis.set_label_text(truncate_to_width(name, 0.56 * min(box[2:])), size=canvas.font_size)
        # Matplotlib adds 8 and 21 points to these, however small the letters are.
        axis.set_tick_params(labelsize=canvas.font_size, pad=1.2 * canvas.font_size - 8)
        axis.labelpad = 3.15 * canvas.font_size - 21
        axis.get_major_locator().set_params(nbins=4)
        axis.set_pane_color((0.97, 0.97, 0.97, 1))
    axes.view_init(20, -55)
    return CaptionedFigure("fit", "The data and the fitted surface.", canvas, fitted_surface)


def draw_observed_against_fitted(
    options: FigureOptions, fit: SingleFit, name: str = "fit"
) -> CaptionedFigure:
    response = options.names.get_label(fit.response)
    canvas = Canvas(options, f"{response}: observed against fitted", fit.sample_note)
    axes = canvas.add_full_panel(f"Fitted {response}", f"Observed {response}")
    entries: list[LegendEntry] = [(draw_points(axes, fit.fitted, fit.points["observed"]), "Data")]
    if fit.points.bins:
        entries.append((marks.draw_binned_means(axes, fit.points.bins), "Binned means of all rows"))
    if holdout := fit.held_out:
        predicted = holdout["observed"] - holdout["residual"]
        entries.append(
            (marks.draw_holdout_points(axes, predicted, holdout["observed"]), "Held out")
        )
    limits = [fit.fitted.min(), fit.fitted.max()]
    axes.plot(limits, limits, color=GRAY, linewidth=1)
    if len(entries) > 1:
        canvas.add_legend(entries)
    caption = "Observed against fitted values. A perfect fit would lie on the line."
    caption += marks.draw_error_bars(axes, fit, fit.fitted, fit.points["observed"])
    return CaptionedFigure(name, caption, canvas)
