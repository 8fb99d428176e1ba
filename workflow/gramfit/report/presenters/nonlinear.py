"""The display of a nonlinear least-squares fit."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial

import polars as pl

from gramfit.formula.named_curves import NAMED_CURVES
from gramfit.report.formatting import FitMetrics, LabelFunction, format_number
from gramfit.report.presenters.base import Presenter
from gramfit.report.presenters.least_squares import LeastSquaresPresenter
lazy from gramfit.report.figures import single_fit_figures as figures
lazy from gramfit.report.figures.diagnostics import draw_diagnostics
lazy from gramfit.report.single_fit import SingleFit


class NonlinearPresenter(LeastSquaresPresenter):
    build_derivation = Presenter.build_derivation

    def accepts_fit(self, fit: FitMetrics) -> bool:
        return bool(fit.get("curve"))

    def get_metric_labels(self, fit: FitMetrics) -> Mapping[str, str]:
        return {**super().get_metric_labels(fit), "iterations": "Iterations"}

    def describe_model(self, fit: FitMetrics, get_label: LabelFunction = str) -> str:
        suffix = f", curve {fit['curve']}" if fit["curve"] in NAMED_CURVES else ""
        return f"Nonlinear least squares{suffix}."

    def format_equation(
        self, fit: FitMetrics, terms: pl.DataFrame, max_terms: int, get_label: LabelFunction = str
    ) -> list[str]:
        """Return the curve in its parameters' names, followed by their estimates."""
        if not terms["estimate"].count():
            return []
        right_side = fit["formula"].partition("~")[2].strip()
        if named := NAMED_CURVES.get(fit["curve"]):
            variable = get_label(right_side)
            right_side = re.sub(r"\bx\b", lambda _: variable, named.expression)
        estimates = [
            f"{get_label(name)} = {format_number(estimate)}"
            for name, estimate in terms.head(max_terms).select("term", "estimate").rows()
        ]
        *leading, last = estimates + ["…"] * (terms.height > max_terms)
        parts = [*re.split(r" (?=[-+] )", f"{right_side},"), "with"]
        return [f"{get_label(fit['response'])} =", *parts, *(f"{text}," for text in leading), last]

    def select_figures(
        self, fit: SingleFit, requests: figures.FigureRequests
    ) -> Iterator[figures.DrawFunction]:
        if requests.unknowns is None:
            yield partial(figures.draw_fit, fit=fit, requests=requests)
        yield from self.select_requested_figures(fit, requests)
        yield partial(draw_diagnostics, fit=fit)

    def select_requested_figures(
        self, fit: SingleFit, requests: figures.FigureRequests
    ) -> Iterator[figures.DrawFunction]:
        # A parameter has no added-variable plot.
        return super().select_requested_figures(fit, replace(requests, focus=[]))
