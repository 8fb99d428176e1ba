"""The contour plot of a response surface, averaged over any blocks."""

from collections import Counter

import numpy as np
from matplotlib import ticker

from gramfit.arrays import FloatArray
from gramfit.report.figures import marks
from gramfit.report.figures.canvas import Canvas, CaptionedFigure, FigureOptions
from gramfit.report.figures.curves import FitSlice, format_response_label
from gramfit.report.formatting import format_number
from gramfit.report.single_fit import SingleFit

_GRID_STEPS, _MAX_BLOCKS = 61, 60
_REFINEMENTS = 8  # of the grid around an extremum; each divides its width by 5
_COLOR_BAR_WIDTH = 1.35  # in inches, with its ticks and label


def find_surface_variables(fit: SingleFit) -> list[str]:
    """Return the two axes of the response surface of `fit`; empty if it is not one.

    A surface has two numeric predictors that interact, or several that are each curved.
    """
    numeric_columns = fit.variables[0]
    if len(numeric_columns) < 2 or not fit.has_plottable_inputs:
        return []
    column_counts, has_interaction = Counter[str](), False
    for term in fit.regression.terms:
        names = {name for factor in term.factors for name in factor.columns}
        has_interaction |= names == set(numeric_columns)
        if len(names) == 1:
            column_counts[names.pop()] += len(term.columns)
    is_curved = all(column_counts[name] > 1 for name in numeric_columns)
    is_surface = is_curved or (has_interaction and len(numeric_columns) == 2)
    return numeric_columns[:2] if is_surface else []


def draw_contour(options: FigureOptions, fit: SingleFit) -> CaptionedFigure | None:
    """Draw the contours of `fit` and the rows' positions; None unless it is a response surface."""
    if not (names := find_surface_variables(fit)):
        return None
    fit_slice = FitSlice(fit, names[0], fit.variables[1])
    if len(fit_slice.levels) > _MAX_BLOCKS:
        fit_slice = FitSlice(fit, names[0], [])
    x, y = (fit.points.inputs[name] for name in names)
    grid = np.array([np.linspace(values.min(), values.max(), _GRID_STEPS) for values in (x, y)])
    heights = _predict_surface(fit_slice, names[1], grid)
    if not np.isfinite(heights).all() or np.ptp(heights) <= 1e-12 * abs(heights).max():
        return None
    get_label = options.names.get_label
    x_label, y_label = map(get_label, names)
    title = f"Fitted {get_label(fit.response)} over {x_label} and {y_label}"
    canvas = Canvas(options, title, fit.sample_note, 4.8)
    height = canvas.height - 0.9
    axes = canvas.add_panel(
        (1.05, 0.2, canvas.width - 1.35 - _COLOR_BAR_WIDTH, height), x_label, y_label
    )
    levels = ticker.MaxNLocator(12, steps=[1, 2, 5, 10]).tick_values(heights.min(), heights.max())
    filled = axes.contourf(*grid, heights, levels, cmap="viridis")
    axes.contour(filled, colors="white", linewidths=0.4, linestyles="solid")
    point_style = {"markeredgecolor": marks.TEXT_COLOR, "markeredgewidth": 0.5, "clip_on": False}
    marks.draw_points(axes, x, y, "white", "o", zorder=5, **point_style)
    color_bar = canvas.add_panel(
        (canvas.width - 0.45, 0.2, 0.2, height), y=format_response_label(options, fit)
    )
    color_bar.contourf([0, 1], levels, np.column_stack([levels, levels]), levels, cmap="viridis")
    color_bar.set_xticks([])
    caption = "Contours of the fitted surface. The points are the rows' positions."
    if fit_slice.categories:
        blocks = " and ".join(map(get_label, fit_slice.categories))
        caption += f" It is averaged evenly over the levels of {blocks}."
    if fit_slice.fixed_inputs.keys() - set(names):
        caption += " The other predictors are held at their medians, or their commonest levels."
    if extremum := _find_extremum(fit_slice, names[1], grid, heights):
        kind, (x_value, y_value, value) = extremum
        axes.plot(
            x_value, y_value, "X", color=marks.RED, markeredgecolor="white", markersize=9, zorder=6
        )
        caption += (
            f" The cross is its {kind}, {format_number(value)}, at {x_label} = "
            f"{format_number(x_value)} and {y_label} = {format_number(y_value)}."
        )
    return CaptionedFigure("contour", caption, canvas)


def _predict_surface(fit_slice: FitSlice, y_name: str, grid: FloatArray) -> FloatArray:
    """Return the predictions on `grid`, (2, steps), averaged over the levels: shape (y, x)."""
    x, y = np.meshgrid(*grid)
    predictions = [
        fit_slice.fit.predict(
            {
                name: np.full(x.size, value)
                for name, value in (
                    *fit_slice.fixed_inputs.items(),
                    *zip(fit_slice.categories, level),
                )
            }
            | {fit_slice.x: x.ravel(), y_name: y.ravel()}
        )["prediction"]
        for level in fit_slice.levels
    ]
    return np.asarray(np.mean(predictions, axis=0).reshape(x.shape))


def _find_extremum(
    fit_slice: FitSlice, y_name: str, grid: FloatArray, heights: FloatArray
) -> tuple[str, tuple[float, float, float]] | None:
    """Return the kind and the (x, y, height) of a maximum or minimum inside `grid`, if any."""
    for kind, sign in (("maximum", 1), ("minimum", -1)):
        fine_grid, fine_heights = grid, heights
        for _ in range(_REFINEMENTS + 1):
            row, column = np.unravel_index((sign * fine_heights).argmax(), fine_heights.shape)
            center = fine_grid[[0, 1], [column, row]]
            value = float(fine_heights[row, column])
            if not ((grid[:, 0] < center) & (center < grid[:, -1])).all():
                break
            radius = (fine_grid[:, -1] - fine_grid[:, 0]) / 10
            fine_grid = np.linspace(center - radius, center + radius, 21).T
            fine_heights = _predict_surface(fit_slice, y_name, fine_grid)
        else:
            return kind, (float(center[0]), float(center[1]), value)
    return None
