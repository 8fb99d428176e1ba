"""Per-response access to a model's fits, for its page and figures."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import polars as pl

from gramfit.config.expansion import OutputResolver
from gramfit.data.table import Table
from gramfit.design.regression import Regression
from gramfit.inference.estimands import Estimands
from gramfit.inference.fit_result import FitResult
from gramfit.inference.fitted_model import FittedModel
from gramfit.inference.focus import Focus, build_focus, find_focus
from gramfit.report.display_names import DisplayNames
from gramfit.report.single_fit import SingleFit
from gramfit.tables.key_columns import build_numeric_columns
from gramfit.tables.means import iter_requested_means, iter_requested_slopes
lazy from gramfit.report.figures.series import Forecast
lazy from gramfit.report.figures.single_fit_figures import FigureRequests


@dataclass(frozen=True)
class ModelViews:
    """A fitted model with the tables and settings that its page and figures read."""

    model: FittedModel
    metrics: pl.DataFrame
    coefficients: pl.DataFrame
    outputs: OutputResolver
    predictions: pl.DataFrame | None  # the first rows only
    names: DisplayNames = field(default_factory=DisplayNames)
    datasets: Mapping[str, Table] = field(default_factory=dict)  # prediction and hold-out sets
    screen: pl.DataFrame | None = None  # the complete screen table

    @cached_property
    def responses(self) -> list[str]:
        return self.metrics["response"].unique(maintain_order=True).to_list()

    @cached_property
    def single_fits(self) -> list[SingleFit]:
        """One `SingleFit` per response. Only valid if the model is a single fit."""
        metrics, coefficients = self.metrics.fill_nan(None), self.coefficients.fill_nan(None)
        return SingleFit.build_all(self.model, metrics, coefficients)

    @cached_property
    def _focus_averages(self) -> list[pl.DataFrame]:
        """The coefficients of each `focus` that is averaged over interacting categories."""
        tables: list[pl.DataFrame] = []
        if not self.outputs.has_focus or not any(
            len(term.factors) > 1
            for regression in self.model.plan.regressions
            for term in regression.terms
        ):
            return tables
        for result in self.model.iter_results():
            for index, regression in enumerate(result.regressions):
                name = self.outputs.get_focus(regression.spec)
                focus = build_focus(regression, result.design.encoder, name) if name else Focus()
                if focus.averaging_weights is not None and regression.estimator.has_inference:
                    tables.append(_tabulate_focus(result, index, focus))
        return tables

    @cached_property
    def compared_coefficients(self) -> pl.DataFrame:
        """The coefficients to draw across fits, with a `focus` averaged as in its test."""
        coefficients = self.coefficients.with_columns(is_averaged=False)
        if self._focus_averages:
            averages = pl.concat(self._focus_averages)
            keys = ["spec", "group", "response", "term"]
            averages = averages.cast({key: coefficients.schema[key] for key in keys})
            coefficients = coefficients.update(averages, on=keys)
        return coefficients.fill_nan(None)

    def get_response_metrics(self, response: str) -> pl.DataFrame:
        return self.metrics.filter(response=response).fill_nan(None)

    def build_single_fit(self, regression: Regression) -> SingleFit:
        """Return `regression`, one of several specs, as a `SingleFit`."""
        metrics = self.get_response_metrics(regression.response.name)
        terms = self.coefficients.filter(spec=regression.spec.number).fill_nan(None)
        return SingleFit.from_regression_key(
            self.model, regression.key, self.datasets, metrics, terms
        )

    def get_focus_names(self, regression: Regression) -> list[str]:
        """Return the names of the coefficients in the `focus` of `regression`."""
        focus = self.outputs.get_focus(regression.spec)
        focus_match = find_focus(regression, focus) if focus else None
        return (
            [regression.coefficient_names[index] for index in focus_match[1]] if focus_match else []
        )

    def get_figure_requests(self, fit: SingleFit) -> FigureRequests:
        """Return the config requests that affect the figures of `fit`."""
        spec, forecast, unknowns = fit.regression.spec, None, None
        predict = self.outputs.get_output_keys(spec).predict
        if predict and predict.invert and self.predictions is not None:
            is_same_spec = pl.col("spec").cast(int) == spec.number
            fit_predictions = self.predictions.filter(is_same_spec, response=fit.response)
            unknowns = fit_predictions.fill_nan(None).drop_nulls("prediction")
        elif predict and predict.dataset in self.datasets:
            forecast = Forecast(self.datasets[predict.dataset], predict)
        means = [
            marginal_means
            for _, marginal_means in iter_requested_means(self.model, self.outputs, {spec.number})
            if marginal_means.result.regressions[marginal_means.regression_index] is fit.regression
        ]
        slopes = {}
        for request, candidate in iter_requested_slopes(self.model, self.outputs, {spec.number}):
            estimands = candidate.estimands
            if estimands.result.regressions[estimands.regression_index] is fit.regression:
                slopes[request] = candidate
        focus = self.get_focus_names(fit.regression)
        return FigureRequests(means, focus, forecast, unknowns, slopes)


def _tabulate_focus(result: FitResult, regression_index: int, focus: Focus) -> pl.DataFrame:
    """Return the averaged coefficients of `focus` in one regression: a row per group and term."""
    assert focus.averaging_weights is not None
    regression = result.regressions[regression_index]
    estimands = Estimands(result, regression_index, focus.averaging_weights[None])
    statistics = estimands.compute_statistics()
    keys = itertools.product(
        result.design.encoder.group_labels,
        (regression.coefficient_names[index] for index in focus.columns),
    )
    columns = {
        name: statistics[name] for name in ("estimate", "std_error", "conf_low", "conf_high")
    }
    return pl.DataFrame(list(keys), ["group", "term"], orient="row").with_columns(
        *build_numeric_columns(columns),
        spec=pl.lit(regression.spec.number),
        response=pl.lit(regression.response.name),
        is_averaged=True,
    )
