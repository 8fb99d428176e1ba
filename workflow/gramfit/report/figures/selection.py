"""Selects and draws all the figures of a model, by its number of specs and responses."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial

from gramfit.config.spec import Plots
from gramfit.report.figures.canvas import CaptionedFigure, FigureOptions
from gramfit.report.figures.estimates import draw_estimates_by_key
from gramfit.report.figures.multi_fit_figures import MultiFitFigures
from gramfit.report.figures.screens import ScreenFigures
from gramfit.report.figures.single_fit_figures import DrawFunction
from gramfit.report.hits import MIN_SCREEN_FITS
from gramfit.report.model_views import ModelViews
from gramfit.report.presenters import get_presenter

_MAX_DRAWN_RESPONSES = 12


def draw_figures(views: ModelViews) -> Iterator[tuple[int, CaptionedFigure]]:
    """Yield each figure of `views` with its response's index. A response's main one is first.

    Draw and save them within `use_figure_style`.
    """
    plot_settings, sections = _get_plot_settings(views), _select_drawings(views)
    title, size = plot_settings.title, plot_settings.size
    for response_index, draw_functions in enumerate(sections):
        title_suffix = f": {views.names.get_label(views.responses[response_index])}" * (
            len(sections) > 1
        )
        options = FigureOptions(views.names, title and title + title_suffix, size)
        for draw in draw_functions:
            if figure := draw(options):
                options = FigureOptions(views.names)
                name = f"{figure.name}-{response_index + 1}" if response_index else figure.name
                caption = f"{figure.caption} {figure.canvas.finalize_style()}".strip()
                yield response_index, replace(figure, name=name, caption=caption)


def _get_plot_settings(views: ModelViews) -> Plots:
    """Return the `plots` settings of the first spec that has any."""
    regressions = views.model.plan.regressions
    specs = regressions[:1] if regressions[0].spec.grid_values else regressions
    configured_plots = (
        views.outputs.get_output_keys(regression.spec).plots for regression in specs
    )
    return next((plots for plots in configured_plots if isinstance(plots, Plots)), Plots())


def _select_drawings(views: ModelViews) -> list[Iterable[DrawFunction]]:
    """Return the drawings of each response. Those across responses belong to the first."""
    plan, drawn_count = views.model.plan, min(len(views.responses), _MAX_DRAWN_RESPONSES)
    if views.screen is not None and views.screen["p_value"].is_finite().sum() >= MIN_SCREEN_FITS:
        level = round(1 - (plan.confidence or 0.95), 12)
        screen = ScreenFigures(views.screen, level)
        if {"response", "term"} & set(screen.key_columns):
            return [screen.iter_draw_functions()]
        if drawn_count == 1:  # one term of one response is better seen across its specs or groups
            return [
                itertools.chain(_select_response_drawings(views, 0), screen.iter_draw_functions())
            ]
    if not plan.is_single and 1 < len(views.responses) == views.metrics.height:
        terms = views.compared_coefficients
        return [
            [partial(draw_estimates_by_key, terms=terms, key="response", noun="response", focus=[])]
        ]
    return [_select_response_drawings(views, index) for index in range(drawn_count)]


def _select_response_drawings(views: ModelViews, response_index: int) -> Iterator[DrawFunction]:
    if views.model.plan.is_single:
        fit = views.single_fits[response_index]
        yield from get_presenter(fit.metrics).select_figures(fit, views.get_figure_requests(fit))
    else:
        yield from MultiFitFigures(views, views.responses[response_index]).iter_draw_functions()
