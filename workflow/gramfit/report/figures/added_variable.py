"""Added-variable plots: residualized y against one residualized column.

By the Frisch–Waugh–Lovell theorem, the slope of the line is the column's coefficient.
Under two-stage least squares, the columns are the first-stage predictions.
"""

from collections.abc import Callable

import numpy as np
import polars as pl
from matplotlib.axes import Axes

from gramfit.arrays import FloatArray
from gramfit.design.encoded_block import EncodedBlock
from gramfit.numerics.double_double import round_to_double
from gramfit.report.figures import marks
from gramfit.report.figures.canvas import Canvas, CaptionedFigure, FigureOptions, LegendEntry
from gramfit.report.figures.marks import RED, draw_points
from gramfit.report.formatting import format_number
from gramfit.report.single_fit import SingleFit
from gramfit.solving.applied_fit import AppliedFit


def draw_added_variable(
    options: FigureOptions, fit: SingleFit, column_index: int
) -> CaptionedFigure | None:
    """Draw the added-variable plot of column `column_index`; None if it has no estimate."""
    term = fit.terms.row(
        by_predicate=pl.col("term") == fit.regression.coefficient_names[column_index], named=True
    )
    if (slope := term["estimate"]) is None:
        return None
    name, response = options.names.get_label(term["term"]), options.names.get_label(fit.response)
    controls_label = (
        "the fixed effects" if fit.regression.coefficient_count == 1 else "the other terms"
    )
    x_label, y_label = f"{name}, net of {controls_label}", f"{response}, net of {controls_label}"
    caption = f"What {controls_label} leave of {response}, against what they leave of {name}."
    if fit.regression.instrumented:
        x_label = f"{name} as the instruments predict it, net of {controls_label}"
        y_label = f"{response}: partial residual"
        caption = f"The part of {name} that only the instruments predict, with each row's residual."
    canvas = Canvas(
        options, f"{response} against {name}, net of {controls_label}", fit.sample_note, 4.5
    )
    axes = canvas.add_full_panel(x_label, y_label)

    def get_coordinates(encoded: EncodedBlock) -> tuple[FloatArray, FloatArray]:
        x = _partial_out(fit, fit.evaluate_score_rows(encoded), column_index)
        return x, slope * x + fit.evaluate_rows(encoded).residuals

    x = _partial_out(fit, fit.evaluate_score_rows(fit.encoded_points), column_index)
    y = slope * x + fit.points["residual"]
    entries = _draw_scatter(axes, fit, x, y, get_coordinates)
    x_limits, label = np.array([x.min(), 0, x.max()]), f"Slope {format_number(slope)}"
    if (low := term["conf_low"]) is not None:
        marks.draw_band(axes, x_limits, low * x_limits, term["conf_high"] * x_limits, RED)
        interval = f"{format_number(low)} to {format_number(term['conf_high'])}"
        label += f" ({marks.format_confidence_level(fit)}: {interval})"
    canvas.add_legend(
        [*entries, (axes.plot(x_limits, slope * x_limits, color=RED, zorder=4)[0], label)]
    )
    caption += " The line's slope is the coefficient." + marks.draw_error_bars(axes, fit, x, y)
    return CaptionedFigure("added_variable", caption, canvas)


def draw_first_stage(options: FigureOptions, fit: SingleFit) -> CaptionedFigure | None:
    """Draw the first stage. Return None unless exactly one column (the last) is instrumented."""
    column_index = fit.regression.coefficient_count - 1
    if fit.regression.stages.instrumented_count != 1 or fit.terms["estimate"][-1] is None:
        return None
    if fit.depends_on_time_zone:
        return None
    name = options.names.get_label(fit.regression.coefficient_names[column_index])
    canvas = Canvas(options, f"First stage: {name} against the instruments", fit.sample_note, 4.5)
    axes = canvas.add_full_panel(
        f"{name} as the instruments predict it", f"{name}, net of the other terms"
    )

    def get_coordinates(encoded: EncodedBlock) -> tuple[FloatArray, FloatArray]:
        predicted, actual = fit.evaluate_score_rows(encoded), fit.evaluate_rows(encoded)
        return _partial_out(fit, predicted, column_index), _partial_out(fit, actual, column_index)

    x, y = get_coordinates(fit.encoded_points)
    entries, x_limits = _draw_scatter(axes, fit, x, y, get_coordinates), [x.min(), x.max()]
    f_text = format_number(fit.metrics["first_stage_f"])
    label = "First stage" + (f", F = {f_text}" if f_text else "")
    canvas.add_legend([*entries, (axes.plot(x_limits, x_limits, color=RED, zorder=4)[0], label)])
    caption = f"How far the instruments move {name}. If they are weak, the line is nearly flat."
    return CaptionedFigure("first_stage", caption, canvas)


def _partial_out(fit: SingleFit, evaluated_fit: AppliedFit, column_index: int) -> FloatArray:
    """Return column j = `column_index` net of the other columns.

    That is X(XᵀWX)⁻¹eⱼ = QL⁻¹eⱼ, divided by entry j of (XᵀWX)⁻¹eⱼ.
    """
    direction = round_to_double(fit.fitted_regression.transform.l_inverse)[0, :, column_index]
    row_weights = (
        direction @ round_to_double(evaluated_fit.transform.l_inverse)[0] / (direction @ direction)
    )
    return np.asarray(evaluated_fit.apply_maps(evaluated_fit.x, row_weights[None, None])[0])


def _draw_scatter(
    axes: Axes,
    fit: SingleFit,
    x: FloatArray,
    y: FloatArray,
    get_coordinates: Callable[[EncodedBlock], tuple[FloatArray, FloatArray]],
) -> list[LegendEntry]:
    entries: list[LegendEntry] = [(draw_points(axes, x, y), "Data")]
    if bins := fit.compute_binned_means(
        lambda rows: (*get_coordinates(rows), np.zeros(len(rows), np.intp)), 0.0
    ):
        entries.append((marks.draw_binned_means(axes, bins[0]), marks.format_binned_label(fit)))
    return entries
