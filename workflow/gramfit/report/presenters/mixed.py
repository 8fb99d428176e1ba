"""The display of a linear mixed model."""

from collections.abc import Iterator, Mapping
from functools import partial

import polars as pl

from gramfit.report.formatting import FitMetrics, LabelFunction
from gramfit.report.presenters.base import Presenter
lazy from gramfit.report.figures import mixed as figures
lazy from gramfit.report.figures.estimates import draw_coefficients
lazy from gramfit.report.figures.generalized import thin_points
lazy from gramfit.report.figures.single_fit_figures import (
    DrawFunction,
    FigureRequests,
    select_means_figures,
)
lazy from gramfit.report.single_fit import SingleFit

_METRIC_LABELS = {
    "n": "Rows", "sigma": "Residual SD", "icc": "ICC", "marginal_r_squared": "Marginal R²",
    "conditional_r_squared": "Conditional R²", "log_likelihood": "Log-likelihood",
    "aic": "AIC (ML)", "bic": "BIC (ML)", "cv_rmse": "CV RMSE", "holdout_rmse": "Hold-out RMSE",
    "holdout_mae": "Hold-out MAE", "holdout_n": "Rows scored", "iterations": "Iterations",
}  # fmt: skip


class MixedPresenter(Presenter):
    headline_labels = {
        "n": "n", "icc": "ICC", "marginal_r_squared": "marginal R²",
        "conditional_r_squared": "conditional R²", "cv_rmse": "CV RMSE",
        "holdout_rmse": "hold-out RMSE", "bic": "BIC",
    }  # fmt: skip

    def accepts_fit(self, fit: FitMetrics) -> bool:
        return bool(fit.get("likelihood"))

    def get_metric_labels(self, fit: FitMetrics) -> Mapping[str, str]:
        return _METRIC_LABELS | {"log_likelihood": f"Log-likelihood ({fit['likelihood']})"}

    def describe_model(self, fit: FitMetrics, get_label: LabelFunction = str) -> str:
        return (
            f"Linear mixed model by {fit['likelihood']}, with Satterthwaite's degrees of freedom."
        )

    def format_equation(
        self, fit: FitMetrics, terms: pl.DataFrame, max_terms: int, get_label: LabelFunction = str
    ) -> list[str]:
        if fit["sigma"] is None:
            return []
        return [*super().format_equation(fit, terms, max_terms, get_label), "+ random effects"]

    def select_figures(self, fit: SingleFit, requests: FigureRequests) -> Iterator[DrawFunction]:
        yield from self.select_requested_figures(fit, requests)
        yield from figures.select_mixed_figures(fit)
        yield partial(draw_coefficients, fit=fit)

    def select_requested_figures(
        self, fit: SingleFit, requests: FigureRequests
    ) -> Iterator[DrawFunction]:
        return select_means_figures(thin_points(fit), requests)
