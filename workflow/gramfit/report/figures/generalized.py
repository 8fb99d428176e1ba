"""The figures of a generalized linear or robust fit. None of them makes a pass over the rows."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from scipy.special import ndtri

from gramfit import tuning
from gramfit.arrays import FloatArray
from gramfit.families.base import Observations
from gramfit.inference.generalized import GeneralizedResult
from gramfit.inference.quantile_residuals import compute_quantile_residuals
from gramfit.numerics.random_streams import RandomStream, draw_uniform
from gramfit.passes.points import Points
from gramfit.report.figures import classification, marks
from gramfit.report.figures.canvas import Canvas, CaptionedFigure, FigureOptions, LegendEntry
from gramfit.report.figures.curves import FitSlice
from gramfit.report.figures.diagnostics import draw_trend
from gramfit.report.figures.estimates import draw_coefficients, draw_ratios
from gramfit.report.figures.marks import COLORS, GRAY, MARKERS, RED, TEXT_COLOR
from gramfit.report.figures.single_fit_figures import (
    DrawFunction,
    FigureRequests,
    build_slice,
    draw_fit,
    select_event_figures,
)
from gramfit.report.single_fit import SingleFit

_GRID_POINTS, _MAX_BINS, _MIN_BIN_ROWS = 200, 20, 12


def select_generalized_figures(fit: SingleFit, ratio_label: str) -> Iterator[DrawFunction]:
    """Yield the draw functions of `fit`. `ratio_label` names exp(estimate), or is empty."""
    yield from select_event_figures(fit)
    if len(fit.points):
        yield partial(draw_response_curve, fit=fit)
    if ratio_label:
        yield partial(draw_ratios, fit=fit, ratio_label=ratio_label)
    else:
        yield partial(draw_coefficients, fit=fit)
    if fit.metrics["auc"] is not None:
        yield partial(classification.draw_roc_and_calibration, fit=fit)
    if len(fit.points):
        yield partial(draw_residuals, fit=thin_points(fit))


def select_robust_figures(fit: SingleFit, requests: FigureRequests) -> Iterator[DrawFunction]:
    """Yield the draw functions of `fit`, which has Huber's loss."""
    yield from select_event_figures(fit)
    if len((fit := thin_points(fit)).points):
        yield partial(draw_fit, fit=fit, requests=requests)
        yield partial(draw_residuals, fit=fit)
    yield partial(draw_coefficients, fit=fit)


def thin_points(fit: SingleFit) -> SingleFit:
    """Return `fit` with a random subset of its points that a scatter plot can show."""
    points = fit.points
    is_kept = (
        draw_uniform(points["row"], 0, RandomStream.FIGURES) * len(points) < tuning.FIGURE_ROWS
    )
    measures, inputs = (
        {name: values[is_kept] for name, values in columns.items()}
        for columns in (points.measures, points.inputs)
    )
    return replace(fit, points=Points(measures, inputs))


def draw_response_curve(options: FigureOptions, fit: SingleFit) -> CaptionedFigure:
    """Draw the fitted mean over binned means: along the only numeric input, or else along η."""
    get_label, points = options.names.get_label, fit.points
    response = get_label(fit.response)
    if fit.metrics["family"] == "binomial":
        y_label = f"Probability of {response}" + f" = {fit.metrics['event']}" * bool(
            fit.metrics["event"]
        )
    else:
        y_label = f"Mean {response}"
    formula = fit.regression.formula
    is_direct = fit.has_plottable_inputs and not (formula.effects or formula.offset)
    fit_slice = build_slice(fit, *fit.variables) if is_direct else None
    x_label = get_label(fit_slice.x) if fit_slice else "the linear predictor"
    canvas = Canvas(options, f"{response} against {x_label}", fit.sample_note, 4.5)
    weights = points["weight"] * points["frequency"] * points["trials"]
    if fit_slice:
        axes = canvas.add_full_panel(x_label, y_label)
        entries = _draw_slice(options, axes, fit_slice, weights)
    else:
        axes = canvas.add_full_panel(f"Linear predictor ({fit.metrics['link']} scale)", y_label)
        # The mean η of a bin would put a correct fit's means on one side of a convex curve.
        link = fit.fit_result.link
        fitted, y = _compute_binned_means(link.invert(points["eta"]), points["observed"], weights)
        x = link.apply(
            np.clip(fitted, 1e-12, 1 - 1e-12 if fit.metrics["family"] == "binomial" else None)
        )
        grid = np.linspace(x.min(), x.max(), _GRID_POINTS)
        (line,) = axes.plot(grid, link.invert(grid), color=RED)
        entries = [(marks.draw_points(axes, x, y, TEXT_COLOR), "Binned means"), (line, "Fit")]
    canvas.add_legend(entries)
    caption = "The fitted mean, over the observed means of bins with equal numbers of rows."
    return CaptionedFigure("fit", caption, canvas)


def _draw_slice(
    options: FigureOptions, axes: Axes, fit_slice: FitSlice, weights: FloatArray
) -> list[LegendEntry]:
    """Draw a curve with its confidence band, and binned means, for each level of `fit_slice`."""
    fit, entries = fit_slice.fit, list[LegendEntry]()
    x, y, level_indices = fit_slice.locate_points(fit.points)
    labels = fit_slice.list_level_labels(options)
    for index, level in enumerate(fit_slice.levels):
        row_mask, color = level_indices == index, COLORS[index] if labels else RED
        grid = np.linspace(x[row_mask].min(), x[row_mask].max(), _GRID_POINTS)
        curve = fit_slice.predict_curve(grid, level)
        (line,) = axes.plot(grid, curve["prediction"], color=color)
        marks.draw_band(axes, grid, curve["conf_low"], curve["conf_high"], color)
        means = _compute_binned_means(x[row_mask], y[row_mask], weights[row_mask])
        dots = marks.draw_points(axes, *means, color if labels else TEXT_COLOR, MARKERS[index])
        entries += (
            [((dots, line), labels[index])] if labels else [(dots, "Binned means"), (line, "Fit")]
        )
    if fit.design.encoder.schema.kinds[fit_slice.x] == "date":
        marks.format_date_axis(axes)
    return entries


def _compute_binned_means(
    x: FloatArray, y: FloatArray, weights: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the weighted means of `x` and `y` in quantile bins of `x`. Ties share a bin."""
    values, bins = np.unique(x, return_inverse=True)
    if len(values) > _MAX_BINS:
        bin_count = int(np.clip(len(x) // _MIN_BIN_ROWS, 5, _MAX_BINS))
        bins = np.searchsorted(np.quantile(x, np.arange(1, bin_count) / bin_count), x)
    totals, x_sums, y_sums = (np.bincount(bins, weights * column) for column in (1, x, y))
    return x_sums[totals > 0] / totals[totals > 0], y_sums[totals > 0] / totals[totals > 0]


def draw_residuals(options: FigureOptions, fit: SingleFit) -> CaptionedFigure | None:
    """Draw the residuals against the linear predictor, and against normal quantiles."""
    result, points = fit.fit_result, fit.points
    assert isinstance(result, GeneralizedResult)
    family, parameter = result.family, float(result.reweighting.parameter[0])
    rows = Observations(
        points["observed"], points["eta"], parameter, points["weight"], points["trials"]
    )
    uniforms = draw_uniform(points["row"], 0, RandomStream.QUANTILE_RESIDUALS)
    dispersion = np.nan_to_num(result.variance[0], nan=1.0)
    if not family.has_deviance:
        label, residuals = (
            "Residual / scale",
            points["residual"] * points["weight"] ** 0.5 / parameter,
        )
        caption = "Residuals beyond 1.345 scales have a reduced weight in the fit."
    elif (quantile := compute_quantile_residuals(family, rows, dispersion, uniforms)) is not None:
        label, residuals = "Quantile residual", quantile
        caption = "Randomised quantile residuals should show no trend, and follow the normal line."
    else:
        deviances = np.maximum(family.evaluate(rows).deviance, 0) * points["weight"] / dispersion
        label, residuals = "Deviance residual", np.sign(points["residual"]) * np.sqrt(deviances)
        caption = "The model states no distribution, so deviance residuals need not be normal."
    if not np.isfinite(residuals).any():
        return None
    canvas = draw_residual_panels(options, fit, points["eta"], residuals, "Linear predictor", label)
    return CaptionedFigure("diagnostics", caption, canvas)


def draw_residual_panels(
    options: FigureOptions,
    fit: SingleFit,
    x: FloatArray,
    residuals: FloatArray,
    x_label: str,
    label: str,
) -> Canvas:
    """Draw the scaled `residuals`, named `label`, against `x` and against normal quantiles."""
    title = f"Diagnostics for {options.names.get_label(fit.response)}"
    canvas = Canvas(options, title, fit.sample_note, 3.2)
    trend_axes = canvas.add_panel((0.9, 0.2, 2.5, 2.3), x_label, label)
    marks.draw_points(trend_axes, x, residuals)
    trend_axes.axhline(0, color=GRAY, linewidth=0.8)
    draw_trend(trend_axes, x, residuals)
    quantile_axes = canvas.add_panel((4.3, 0.2, 2.5, 2.3), "Normal quantile", label)
    quantiles = ndtri((np.arange(len(residuals)) + 0.5) / len(residuals))
    marks.draw_points(quantile_axes, quantiles, np.sort(residuals))
    quantile_axes.plot(quantiles, quantiles, color=GRAY, linewidth=0.8)
    return canvas
