"""The slope of a predictor by a moderator: along a number, or within each level of a category."""

import numpy as np

from gramfit.config.spec import split_slope
from gramfit.design.slopes import differentiate_design, find_seeds
from gramfit.design.variables import find_numeric_column
from gramfit.inference.estimands import Estimands
from gramfit.inference.slopes import Slopes
from gramfit.report.figures import marks
from gramfit.report.figures.canvas import Canvas, CaptionedFigure, FigureOptions
from gramfit.report.figures.curves import FitSlice, format_level_label
from gramfit.report.figures.estimates import MAX_TERMS, draw_forest_plot
from gramfit.report.figures.marks import BLUE, GRAY
from gramfit.report.formatting import format_number
from gramfit.report.single_fit import SingleFit, build_synthetic_block

_GRID_POINTS, _MAX_RUG_POINTS = 200, 500


def list_numeric_moderators(fit: SingleFit, variable: str) -> list[tuple[str, str]]:
    """Return the column of `variable`, paired with each number that shares a term with it."""
    numeric_columns = fit.variables[0]
    if not (fit.has_plottable_inputs and (name := find_numeric_column(variable, numeric_columns))):
        return []
    columns_by_term = [
        {column for factor in term.factors for column in factor.columns}
        for term in fit.regression.terms
    ]
    return [
        (name, moderator)
        for moderator in numeric_columns
        if moderator != name and any({name, moderator} <= columns for columns in columns_by_term)
    ]


def draw_slope_curve(
    options: FigureOptions, fit: SingleFit, variable: str, moderator: str, name: str
) -> CaptionedFigure | None:
    """Draw the slope of `variable` along the range of the numeric column `moderator`."""
    design, values = fit.design, fit.points.inputs[moderator]
    grid = np.linspace(values.min(), values.max(), _GRID_POINTS)
    fixed_inputs = FitSlice(fit, moderator, []).fixed_inputs
    inputs = {column: np.full(len(grid), value) for column, value in fixed_inputs.items()}
    block = build_synthetic_block(design, inputs | {moderator: grid}, len(grid))
    derivatives = np.zeros((len(grid), design.encoder.column_count))
    seeds = find_seeds(variable, fit.variables[0], design.rows)
    for column_index, column in differentiate_design(design.new_row_encoder, block, seeds):
        derivatives[:, column_index] = column
    weights = derivatives[None, :, fit.fitted_regression.column_indices]
    estimands = Estimands(fit.fit_result, fit.batch_index, weights[..., :-1], weights[..., -1])
    statistics = estimands.compute_statistics()
    (slopes,), (low,), (high,) = (statistics[key] for key in ("estimate", "conf_low", "conf_high"))
    if not np.isfinite(slopes).any():
        return None
    variable_label, moderator_label = map(options.names.get_label, (variable, moderator))
    canvas = Canvas(options, f"Slope of {variable_label}, by {moderator_label}")
    axes = canvas.add_full_panel(moderator_label, _format_slope_label(options, fit, variable))
    axes.plot(grid, slopes, color=BLUE)
    axes.axhline(0, color=GRAY, linewidth=0.8)
    rug = values[:: -(-len(values) // _MAX_RUG_POINTS)]
    rug_style = {"markeredgewidth": 0.6, "markersize": 6, "transform": axes.get_xaxis_transform()}
    marks.draw_points(axes, rug, np.full(len(rug), 0.015), GRAY, "|", **rug_style)
    caption = f"The slope of {variable_label} at each value of {moderator_label}"
    if np.isfinite(low).any():
        marks.draw_band(axes, grid, low, high, BLUE)
        caption += f", with a pointwise {marks.format_confidence_level(fit)} confidence band"
    caption += ". The ticks mark the rows."
    if fixed_inputs.keys() - {variable}:
        caption += " The other predictors are held at their medians, or their commonest levels."
    if design.encoder.schema.kinds[moderator] == "date":
        marks.format_date_axis(axes)
    return CaptionedFigure(name, caption, canvas)


def draw_slopes_within_levels(
    options: FigureOptions, fit: SingleFit, request: str, slopes: Slopes, name: str
) -> CaptionedFigure | None:
    """Draw the `slopes` of `request`, such as "x | g", with a row for each level."""
    statistics, get_label = slopes.compute_statistics(), options.names.get_label
    intervals = np.array(
        [statistics[key][0, :MAX_TERMS] for key in ("estimate", "conf_low", "conf_high")]
    )
    if not np.isfinite(intervals[0]).any():
        return None
    moderator = ", ".join(map(get_label, split_slope(request)[1]))
    row_labels = [
        ": ".join(filter(None, [format_level_label(moderator, level), contrast]))
        for level, contrast in zip(slopes.within[:MAX_TERMS], slopes.labels)
    ]
    slope_count, is_category = len(slopes.labels), any(slopes.labels)
    canvas = draw_forest_plot(
        options,
        f"{'Effect' if is_category else 'Slope'} of {get_label(slopes.variable)}, by {moderator}",
        f"The first {MAX_TERMS} of {slope_count:,} slopes." if slope_count > MAX_TERMS else "",
        row_labels,
        intervals,
        f"Difference in {get_label(fit.response)}"
        if is_category
        else _format_slope_label(options, fit, slopes.variable),
        list(map(format_number, intervals[0].tolist())),
    )
    caption = f"The average slope within each level of {moderator}"
    if np.isfinite(intervals[1]).any():
        caption += f", with its {marks.format_confidence_level(fit)} confidence interval"
    return CaptionedFigure(name, f"{caption}.", canvas)


def _format_slope_label(options: FigureOptions, fit: SingleFit, variable: str) -> str:
    get_label = options.names.get_label
    return f"Change in {get_label(fit.response)} per unit of {get_label(variable)}"
