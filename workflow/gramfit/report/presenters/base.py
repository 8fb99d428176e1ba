"""What a kind of result supplies to the pages, the terminal and the printout."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from functools import partial

import polars as pl

from gramfit.config.spec import OutputKeys
from gramfit.report import formatting
from gramfit.report.formatting import FitMetrics, LabelFunction
lazy from gramfit.report.algebra import DerivationStep
lazy from gramfit.report.figures.estimates import draw_coefficients
lazy from gramfit.report.figures.single_fit_figures import DrawFunction, FigureRequests
lazy from gramfit.report.single_fit import SingleFit


class Presenter(ABC):
    """The display of one kind of result. The defaults assume nothing of the estimator.

    A `fit` is a row of the metrics, and `terms` are its rows of the coefficients.
    """

    # Label by column of the metrics, for the terminal, the printout and the front page.
    headline_labels: Mapping[str, str] = {"n": "n", "bic": "BIC"}

    @abstractmethod
    def accepts_fit(self, fit: FitMetrics) -> bool:
        """Return whether `fit` is of this kind."""

    @abstractmethod
    def get_metric_labels(self, fit: FitMetrics) -> Mapping[str, str]:
        """Return the label of each metric that the model's page lists, by column."""

    def describe_model(self, fit: FitMetrics, get_label: LabelFunction = str) -> str:
        """Return a sentence that names the estimator; empty if it needs none."""
        return ""

    def format_equation(
        self, fit: FitMetrics, terms: pl.DataFrame, max_terms: int, get_label: LabelFunction = str
    ) -> list[str]:
        """Return the fitted equation as unbreakable segments."""
        return formatting.format_equation(fit, terms, max_terms, get_label)

    def format_headline(self, fit: FitMetrics, omitted_keys: Iterable[str] = ()) -> list[str]:
        """Format the headline metrics that `fit` has, as in "n = 333"."""
        return [
            f"{label} = {formatting.format_number(fit[key])}"
            for key, label in self.headline_labels.items()
            if fit.get(key) is not None and key not in omitted_keys
        ]

    def get_ratio_label(self, fit: FitMetrics) -> str:
        """Return the name of exp(estimate), such as "Odds ratio"; empty if it has no meaning."""
        return ""

    def get_statistic_label(self, fit: FitMetrics) -> str:
        """Return the name of estimate / standard error."""
        return "t"

    def iter_findings(self, fit: SingleFit, get_label: LabelFunction) -> Iterator[str]:
        """Yield the diagnostic warnings that are specific to this kind."""
        return iter(())

    def build_derivation(
        self, fit: SingleFit, output_keys: OutputKeys, get_label: LabelFunction
    ) -> list[DerivationStep]:
        """Return the worked algebra of `fit`."""
        return []

    def select_figures(self, fit: SingleFit, requests: FigureRequests) -> Iterator[DrawFunction]:
        """Yield a draw function for each candidate figure. The first drawn is the main figure."""
        yield from self.select_requested_figures(fit, requests)
        yield partial(draw_coefficients, fit=fit)

    def select_requested_figures(
        self, fit: SingleFit, requests: FigureRequests
    ) -> Iterator[DrawFunction]:
        """Yield the figures that the config requests, which the primary spec of a grid has too."""
        return iter(())
