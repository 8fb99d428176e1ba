"""Selects the figures of a single fit. The first that can be drawn is the main figure."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import polars as pl

from gramfit.design.columns import CodedTerm
from gramfit.inference.marginal_means import MarginalMeans
from gramfit.inference.slopes import Slopes
from gramfit.report.event_study import EventStudy, list_event_terms
from gramfit.report.figures import added_variable, estimates, means, slopes
from gramfit.report.figures import fit as fits
from gramfit.report.figures.canvas import CaptionedFigure, FigureOptions
from gramfit.report.figures.contour import draw_contour
from gramfit.report.figures.curves import FitSlice, draw_curves
from gramfit.report.figures.diagnostics import draw_diagnostics
from gramfit.report.figures.events import draw_event_study
from gramfit.report.figures.marks import COLORS
from gramfit.report.figures.series import Forecast, draw_time_series
from gramfit.report.single_fit import SingleFit

DrawFunction = Callable[[FigureOptions], CaptionedFigure | None]
_MAX_MEANS_FIGURES = _MAX_SLOPE_FIGURES = 6


@dataclass(frozen=True)
class FigureRequests:
    """The config requests that affect a fit's figures."""

    means: list[MarginalMeans]
    focus: list[str]  # the names of the focus coefficients
    forecast: Forecast | None
    unknowns: pl.DataFrame | None  # of a calibration
    slopes: dict[str, Slopes]  # by entry of the `slopes` key


def select_single_fit_figures(fit: SingleFit, requests: FigureRequests) -> Iterator[DrawFunction]:
    """Yield a draw function for each candidate figure of `fit`, in order of priority."""
    yield from select_event_figures(fit)
    yield from select_requested_figures(fit, requests)
    yield from _select_slope_figures(fit, requests)
    if not _has_surface(fit):
        yield partial(draw_contour, fit=fit)
    if fit.points.bins and _has_surface(fit):  # a surface cannot show binned means
        yield partial(fits.draw_observed_against_fitted, fit=fit, name="binned_means")
    if requests.unknowns is None:
        yield partial(draw_fit, fit=fit, requests=requests)
    if _has_surface(fit):
        yield partial(draw_contour, fit=fit)
    yield partial(added_variable.draw_first_stage, fit=fit)
    yield partial(draw_diagnostics, fit=fit)
    yield partial(estimates.draw_coefficients, fit=fit)


def select_event_figures(fit: SingleFit) -> Iterator[DrawFunction]:
    """Yield a draw function for each event-study term of `fit`."""
    for index, term in enumerate(list_event_terms(fit.regression)):
        study = EventStudy("", fit.fit_result, fit.batch_index, 0, term, fit.terms)
        yield partial(
            draw_event_study, studies=[study], name=add_number_suffix("event_study", index)
        )


def select_requested_figures(fit: SingleFit, requests: FigureRequests) -> Iterator[DrawFunction]:
    """Yield draw functions for the figures that the model's or dataset's config requests."""
    if requests.unknowns is not None:
        yield partial(draw_fit, fit=fit, requests=requests)
    yield from select_means_figures(fit, requests)
    draw_series = partial(draw_time_series, fit=fit, forecast=requests.forecast)
    draw_focus = partial(_draw_focus, fit=fit, requests=requests)
    yield from (draw_series, draw_focus) if requests.forecast else (draw_focus, draw_series)


def select_means_figures(fit: SingleFit, requests: FigureRequests) -> Iterator[DrawFunction]:
    """Yield a draw function for each of the first entries of `means`."""
    for index, marginal_means in enumerate(requests.means[:_MAX_MEANS_FIGURES]):
        yield partial(
            means.draw_interaction_plot,
            fit=fit,
            marginal_means=marginal_means,
            name=add_number_suffix("means", index),
        )


def _select_slope_figures(fit: SingleFit, requests: FigureRequests) -> Iterator[DrawFunction]:
    draw_functions = [
        partial(slopes.draw_slopes_within_levels, fit=fit, request=entry, slopes=entry_slopes)
        for entry, entry_slopes in requests.slopes.items()
        if any(entry_slopes.within)
    ]
    draw_functions += [
        partial(slopes.draw_slope_curve, fit=fit, variable=variable, moderator=moderator)
        for entry in requests.slopes
        for variable, moderator in slopes.list_numeric_moderators(fit, entry)
    ]
    for index, draw in enumerate(draw_functions[:_MAX_SLOPE_FIGURES]):
        yield partial(draw, name=add_number_suffix("slopes", index))


def add_number_suffix(name: str, index: int) -> str:
    return f"{name}{index + 1 if index else ''}"


def draw_fit(options: FigureOptions, fit: SingleFit, requests: FigureRequests) -> CaptionedFigure:
    numeric_columns, categorical_columns = fit.variables
    figure = None
    if _has_surface(fit):
        figure = fits.draw_surface(options, fit)
    elif fit.has_plottable_inputs and (
        fit_slice := build_slice(fit, numeric_columns, categorical_columns)
    ):
        figure = draw_curves(options, fit_slice, "fit", requests.unknowns)
    elif fit.has_plottable_inputs and not (numeric_columns or requests.means):
        figure = means.draw_cell_means(options, fit, means.list_groupings(fit)[:2], "fit")
    return figure or fits.draw_observed_against_fitted(options, fit)


def _has_surface(fit: SingleFit) -> bool:
    """Return whether to draw `fit` as a surface. Error bars would be unreadable in 3D."""
    numeric_columns, categorical_columns = fit.variables
    is_plottable = fit.has_plottable_inputs and not fit.design.selection.has_sigma_weights
    return is_plottable and len(numeric_columns) == 2 and not categorical_columns


def build_slice(
    fit: SingleFit, numeric_columns: list[str], categorical_columns: list[str]
) -> FitSlice | None:
    """Return a slice if there is one numeric column and a color for each curve, else None."""
    fit_slice = (
        FitSlice(fit, numeric_columns[0], categorical_columns)
        if len(numeric_columns) == 1
        else None
    )
    return fit_slice if fit_slice and len(fit_slice.levels) <= len(COLORS) else None


def _draw_focus(
    options: FigureOptions, fit: SingleFit, requests: FigureRequests
) -> CaptionedFigure | None:
    """Draw the `focus`: by default an instrumented term, or the only term beside fixed effects."""
    regression = fit.regression
    names = requests.focus or [name for term in regression.instrumented[:1] for name in term.names]
    if (
        not names
        and regression.formula.effects
        and regression.coefficient_count == 1
        and not fit.variables[0]
    ):
        names = regression.coefficient_names
    is_only_input = len(regression.formula.input_columns) == 1 and not regression.instrumented
    if not names or is_only_input or fit.depends_on_time_zone:
        return None
    term = next(term for term in regression.terms if names[0] in term.names)
    if term in list_event_terms(regression) and (len(names) > 1 or term.factors[0].is_staggered):
        return None  # an event study has its own figure
    if len(names) == 1 and not regression.estimator.is_penalized:
        return added_variable.draw_added_variable(
            options, fit, regression.coefficient_names.index(names[0])
        )
    return _draw_whole_term(options, fit, term, requests) if fit.has_plottable_inputs else None


def _draw_whole_term(
    options: FigureOptions, fit: SingleFit, term: CodedTerm, requests: FigureRequests
) -> CaptionedFigure | None:
    """Draw the curves or means of a multi-column `term`, which has no single slope."""
    columns = {name for factor in term.factors for name in factor.columns}
    numeric_columns, categorical_columns = (
        [name for name in kind if name in columns] for kind in fit.variables
    )
    if fit_slice := build_slice(fit, numeric_columns, categorical_columns):
        return draw_curves(options, fit_slice, "focus") if fit_slice.fixed_inputs else None
    if numeric_columns or requests.means:
        return None
    groupings = [grouping for grouping in means.list_groupings(fit) if grouping.source in columns]
    return means.draw_cell_means(options, fit, groupings[:2], "focus")
