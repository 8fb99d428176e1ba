"""The figures of a linear mixed model. None of them makes a pass over the rows."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.special import ndtri

from gramfit.arrays import FloatArray, IndexArray
from gramfit.design.random_effects import RandomFactor
from gramfit.inference.mixed import MixedResult
from gramfit.passes.sampled_points import get_level_key
from gramfit.report.figures import marks, small_multiples
from gramfit.report.figures.canvas import Canvas, CaptionedFigure, FigureOptions
from gramfit.report.figures.curves import format_level_label
from gramfit.report.figures.dose_axis import DoseAxis
from gramfit.report.figures.estimates import select_spaced_indices
from gramfit.report.figures.fit import draw_observed_against_fitted
from gramfit.report.figures.generalized import draw_residual_panels, thin_points
from gramfit.report.figures.marks import BLUE, GRAY
from gramfit.report.figures.single_fit_figures import DrawFunction, add_number_suffix
from gramfit.report.figures.text_layout import truncate_to_width
from gramfit.report.single_fit import SingleFit, predict_synthetic_rows

_MAX_FACTORS, _MAX_TERMS, _MAX_LABELED_LEVELS, _MAX_LEVELS = 4, 3, 40, 100
_SAMPLED_PANELS, _MAX_PANEL_ROWS, _GRID_POINTS = 12, 300, 40


def select_mixed_figures(fit: SingleFit) -> Iterator[DrawFunction]:
    """Yield the draw functions of `fit`: its lines, its predicted effects and its residuals."""
    thinned = thin_points(fit)
    if len(thinned.points):
        yield (
            lambda options: (
                draw_level_lines(options, fit) or draw_observed_against_fitted(options, thinned)
            )
        )
    for index, factor in enumerate(fit.design.encoder.random_factors[:_MAX_FACTORS]):
        name = add_number_suffix("random_effects", index)
        yield partial(draw_random_effects, fit=fit, factor=factor, name=name)
    if len(thinned.points):
        yield partial(draw_residuals, fit=thinned)


def draw_level_lines(options: FigureOptions, fit: SingleFit) -> CaptionedFigure | None:
    """Draw a panel for each level, with its predicted line beside the population's.

    Return None unless a numeric predictor varies within the levels of a grouping factor.
    """
    if not (fit.has_plottable_inputs and (selection := _choose_factor_and_axis(fit))):
        return None
    factor, x_name = selection
    points, get_label = fit.points, options.names.get_label
    codes, x = points[get_level_key(factor)], points.inputs[x_name]
    levels = _select_panel_levels(codes)
    axis = DoseAxis.from_values(fit.regression, x)
    panels, population_curves, is_adjusted = [], [], False
    for level, label in zip(levels, _format_levels(fit, factor, levels)):
        rows = np.flatnonzero(codes == level)
        rows = rows[select_spaced_indices(len(rows), _MAX_PANEL_ROWS)]
        # A sample may hold only one of a level's rows, which gives its line no range.
        has_own_range = not fit.sample_note and np.ptp(x[rows]) > 0
        grid = axis.build_grid(x[rows] if has_own_range else x, _GRID_POINTS)
        x_values = np.concatenate([grid, x[rows]])
        inputs = {
            name: np.full(len(x_values), np.quantile(values[rows], 0.5, method="lower"))
            for name, values in points.inputs.items()
        } | {x_name: x_values}
        predictions = _predict_with_factors(fit, inputs, (factor,))
        adjusted = predictions["prediction"][len(grid) :] + points["residual"][rows]
        is_adjusted |= not np.allclose(
            adjusted, points["observed"][rows], 1e-9, 1e-6 * fit.metrics["sigma"]
        )
        curve = {name: values[: len(grid)] for name, values in predictions.items()}
        series = small_multiples.PanelSeries(0, x[rows], adjusted, grid, curve)
        panels.append((format_level_label(get_label(factor.name), label), [series]))
        population = _predict_with_factors(fit, inputs, ())["prediction"]
        population_curves.append((grid, population[: len(grid)]))
    x_label, y_label = get_label(x_name), get_label(fit.response)
    note = _format_level_note(len(levels), factor)
    if fit.sample_note:
        note += f" Points: their rows in a sample of {len(points):,}."
    title = f"{y_label} against {x_label}, by {get_label(factor.name)}"
    canvas = small_multiples.draw_panels(options, title, note.strip(), panels, [])
    is_date = fit.design.encoder.schema.kinds[x_name] == "date"
    for axes, population_curve in zip(canvas.figure.axes, population_curves):
        axes.plot(*population_curve, "--", color=GRAY, linewidth=1.2)
        small_multiples.format_x_axis(axes, axis, is_date)
    drawn_y = [series.y for _, (series,) in panels] + [y for _, y in population_curves]
    small_multiples.share_limits(
        canvas.figure.axes, np.concatenate(drawn_y), x[np.isin(codes, levels)]
    )
    caption = (
        f"Each level's predicted line with its {marks.format_confidence_level(fit)} confidence "
        "band, beside the population's line, which is dashed."
    )
    if is_adjusted:
        caption += (
            " The points are adjusted: other predictors are held at typical values of that level, "
            "and the effects of other grouping factors are removed."
        )
    small_multiples.label_axes(canvas, x_label, y_label + ", adjusted" * is_adjusted)
    return CaptionedFigure("fit", caption, canvas)


def _choose_factor_and_axis(fit: SingleFit) -> tuple[RandomFactor, str] | None:
    """Return a grouping factor and a numeric column: a random slope's, if there is one."""
    factors = {factor.name: factor for factor in fit.design.encoder.random_factors}
    numeric_columns = fit.variables[0]
    candidates = [
        (factors[":".join(term.grouping)], name)
        for term in fit.regression.formula.random_terms
        for slope in term.slopes
        for slope_factor in slope
        for name in slope_factor.columns
        if name in numeric_columns
    ]
    if candidates:
        return candidates[0]
    for factor in factors.values():
        codes = fit.points[get_level_key(factor)]
        _, first_rows, indices = np.unique(codes, return_index=True, return_inverse=True)
        for name in numeric_columns:
            if ((values := fit.points.inputs[name]) != values[first_rows][indices]).any():
                return factor, name
    return None


def _select_panel_levels(codes: IndexArray) -> IndexArray:
    """Return all the levels in `codes`; of many, some that have at least the median row count."""
    levels, row_counts = np.unique(codes, return_counts=True)
    if len(levels) <= small_multiples.MAX_PANELS:
        return levels
    levels = levels[row_counts >= np.median(row_counts)]
    return np.asarray(levels[select_spaced_indices(len(levels), _SAMPLED_PANELS)])


def _predict_with_factors(
    fit: SingleFit, inputs: dict[str, FloatArray], factors: tuple[RandomFactor, ...]
) -> dict[str, FloatArray]:
    """Return the predictions at `inputs`, with the random effects of only `factors`."""
    encoder = replace(fit.design.encoder, random_factors=factors, effect_covariance=None)
    design = replace(fit.design, encoder=encoder)
    row_count = len(next(iter(inputs.values())))
    return predict_synthetic_rows(design, fit.fitted_regression, inputs, row_count)


def _format_levels(fit: SingleFit, factor: RandomFactor, levels: IndexArray) -> list[str]:
    """Return the labels of the level indices `levels` of `factor`."""
    columns = zip(factor.levels.names, factor.levels.combinations.decode_columns())
    schema = fit.design.encoder.schema
    labels = (schema.format_values(name, values[levels]) for name, values in columns)
    return list(map(", ".join, zip(*labels)))


def _format_level_note(drawn_count: int, factor: RandomFactor) -> str:
    level_count = len(factor.levels)
    return f"{drawn_count} of the {level_count:,} levels." if drawn_count < level_count else ""


def draw_random_effects(
    options: FigureOptions, fit: SingleFit, factor: RandomFactor, name: str
) -> CaptionedFigure | None:
    """Draw the predicted effects of `factor` with their intervals; None if all are zero."""
    assert isinstance(fit.fit_result, MixedResult)
    estimates, std_errors = fit.fit_result.predict_effects(factor)
    if not (term_indices := np.flatnonzero(estimates.any(0))[:_MAX_TERMS].tolist()):
        return None
    # The midpoints of equal shares of the ranks, since the extremes of many levels are outliers.
    drawn_count = min(len(estimates), _MAX_LEVELS)
    ranks = ((np.arange(drawn_count) + 0.5) * len(estimates) / drawn_count).astype(np.intp)
    levels = np.argsort(-estimates[:, term_indices[0]])[ranks]
    has_labels, get_label = drawn_count <= _MAX_LABELED_LEVELS, options.names.get_label
    labels = _format_levels(fit, factor, levels) if has_labels else [""] * drawn_count
    note = _format_level_note(drawn_count, factor)
    note += " They are evenly spaced in rank." * bool(note)
    height = max(0.17 * drawn_count, 1.2) + 1.1 if has_labels else 4.3
    title = f"Predicted effects of {get_label(factor.name)} on {get_label(fit.response)}"
    canvas = Canvas(options, title, note, height, has_rows=has_labels)
    left = max(canvas.compute_label_margin(labels, 0.25), 0.4)
    stride = (canvas.width - left + 0.1) / len(term_indices)
    critical_value = ndtri((1 + fit.regression.spec.confidence) / 2)
    positions = np.arange(drawn_count, dtype=float)
    for index, term_index in enumerate(term_indices):
        axes = canvas.add_panel((left + index * stride, 0.35, stride - 0.4, canvas.height - 1.0))
        term = truncate_to_width(get_label(factor.column_names[term_index]), stride - 0.4)
        canvas.add_text(left + index * stride, 0.2, term)
        centers = estimates[levels, term_index]
        half_widths = critical_value * std_errors[levels, term_index]
        axes.axvline(0, color=GRAY, linewidth=0.8)
        limits = centers - half_widths, centers + half_widths
        marks.draw_interval_bars(axes, positions, *limits, False, color=BLUE, linewidth=0.8)
        marks.draw_points(axes, centers, positions, markersize=4.5 if has_labels else 2.5, alpha=1)
        canvas.label_rows(axes, [""] * drawn_count if index else labels)
    canvas.add_text(
        (left + canvas.width - 0.3) / 2,
        canvas.height - 0.2,
        "Difference from the population",
        ha="center",
    )
    caption = (
        f"The predicted effects, with {marks.format_confidence_level(fit)} intervals that take "
        "the coefficients and the variances as known."
    )
    return CaptionedFigure(name, caption, canvas)


def draw_residuals(options: FigureOptions, fit: SingleFit) -> CaptionedFigure:
    """Draw the conditional residuals against the fitted values, and against normal quantiles."""
    residuals = fit.points["weighted_residual"] / fit.metrics["sigma"]
    canvas = draw_residual_panels(
        options, fit, fit.fitted, residuals, "Fitted value", "Residual / residual SD"
    )
    caption = (
        "Residuals, net of the predicted effects, should show an even spread and follow a "
        "straight line. With few rows in each level, shrinkage gives them a slight upward trend."
    )
    return CaptionedFigure("diagnostics", caption, canvas)
