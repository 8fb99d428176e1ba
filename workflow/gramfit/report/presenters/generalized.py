"""The display of a generalized linear model, and of a fit with Huber's loss."""

from collections.abc import Iterator, Mapping

import polars as pl
lazy from scipy import special

from gramfit.inference.generalized import GeneralizedResult
from gramfit.report.formatting import FitMetrics, LabelFunction, format_number
from gramfit.report.presenters.base import Presenter
lazy from gramfit.report import findings
lazy from gramfit.report.figures import generalized as figures
lazy from gramfit.report.figures.single_fit_figures import DrawFunction, FigureRequests
lazy from gramfit.report.single_fit import SingleFit

FAMILY_LABELS = {
    "binomial": "Binomial", "poisson": "Poisson", "quasipoisson": "Quasi-Poisson",
    "negative_binomial": "Negative binomial", "gamma": "Gamma", "huber": "Huber",
}  # fmt: skip
_METRIC_LABELS = {
    "n": "Rows", "df_residual": "Residual df", "deviance": "Deviance",
    "null_deviance": "Null deviance", "pseudo_r_squared": "Pseudo-R²", "auc": "AUC",
    "brier": "Brier score", "dispersion": "Dispersion", "theta": "θ",
    "log_likelihood": "Log-likelihood", "aic": "AIC", "bic": "BIC", "cv_deviance": "CV deviance",
    "holdout_deviance": "Hold-out deviance", "holdout_auc": "Hold-out AUC",
    "holdout_n": "Rows scored", "iterations": "Iterations",
}  # fmt: skip
_HUBER_METRIC_LABELS = {
    "n": "Rows", "df_residual": "Residual df", "scale": "Scale", "rmse": "RMSE",
    "cv_rmse": "CV RMSE", "holdout_rmse": "Hold-out RMSE", "holdout_mae": "Hold-out MAE",
    "holdout_n": "Rows scored", "iterations": "Iterations",
}  # fmt: skip
_MIN_OVERDISPERSION, _SIGNIFICANCE_LEVEL = 1.2, 0.01


class GeneralizedPresenter(Presenter):
    headline_labels = {
        "n": "n", "deviance": "deviance", "pseudo_r_squared": "pseudo-R²", "auc": "AUC",
        "theta": "θ", "cv_deviance": "CV deviance", "holdout_deviance": "hold-out deviance",
        "holdout_auc": "hold-out AUC", "bic": "BIC",
    }  # fmt: skip

    def accepts_fit(self, fit: FitMetrics) -> bool:
        return fit.get("family") in FAMILY_LABELS

    def get_metric_labels(self, fit: FitMetrics) -> Mapping[str, str]:
        omitted_key = "dispersion" if fit["dispersion"] == 1 else None
        return {key: label for key, label in _METRIC_LABELS.items() if key != omitted_key}

    def describe_model(self, fit: FitMetrics, get_label: LabelFunction = str) -> str:
        description = f"{FAMILY_LABELS[fit['family']]} family, {fit['link']} link."
        if fit["event"]:
            description += f" The event is {get_label(fit['response'])} = {fit['event']}."
        return description

    def format_equation(
        self, fit: FitMetrics, terms: pl.DataFrame, max_terms: int, get_label: LabelFunction = str
    ) -> list[str]:
        if not terms["estimate"].count() and fit["deviance"] is None:
            return []
        _, *right_side = super().format_equation(fit, terms, max_terms, get_label)
        mean = get_label(fit["response"]) + (f" = {fit['event']}" if fit["event"] else "")
        operator = "P" if fit["family"] == "binomial" else "E"
        return [f"{fit['link']} {operator}({mean}) =", *right_side]

    def get_ratio_label(self, fit: FitMetrics) -> str:
        if fit["family"] == "gamma":
            return "Mean ratio"
        return {"logit": "Odds ratio", "log": "Rate ratio"}.get(fit["link"], "")

    def get_statistic_label(self, fit: FitMetrics) -> str:
        is_normal = fit["dispersion"] == 1 and not fit["vcov"].startswith("cluster")
        return "z" if is_normal else "t"

    def iter_findings(self, fit: SingleFit, get_label: LabelFunction) -> Iterator[str]:
        if fit.metrics["mse"] is None:
            yield f"The fit has no estimates: {fit.metrics['note']}."
            return
        yield from findings.check_collinearity(fit, get_label)
        yield from _check_overdispersion(fit)

    def select_figures(self, fit: SingleFit, requests: FigureRequests) -> Iterator[DrawFunction]:
        if fit.metrics["mse"] is not None:
            yield from figures.select_generalized_figures(fit, self.get_ratio_label(fit.metrics))


class HuberPresenter(GeneralizedPresenter):
    headline_labels = {
        "n": "n", "scale": "scale", "cv_rmse": "CV RMSE", "holdout_rmse": "hold-out RMSE",
    }  # fmt: skip

    format_equation = Presenter.format_equation

    def accepts_fit(self, fit: FitMetrics) -> bool:
        return fit.get("family") == "huber"

    def get_metric_labels(self, fit: FitMetrics) -> Mapping[str, str]:
        return _HUBER_METRIC_LABELS

    def describe_model(self, fit: FitMetrics, get_label: LabelFunction = str) -> str:
        return "Robust fit with Huber's loss."

    def select_figures(self, fit: SingleFit, requests: FigureRequests) -> Iterator[DrawFunction]:
        if fit.metrics["mse"] is not None:
            yield from figures.select_robust_figures(fit, requests)


def _check_overdispersion(fit: SingleFit) -> Iterator[str]:
    """Yield a warning if counts vary more than the classical standard errors of `fit` assume."""
    result, regression = fit.fit_result, fit.regression
    assert isinstance(result, GeneralizedResult)
    is_poisson = result.family.name == "poisson"
    if regression.covariance.needs_scores or not (is_poisson or regression.trials):
        return
    dispersion, df = result.pearson_dispersion[0], result.df[0]
    if dispersion > _MIN_OVERDISPERSION and (
        special.chdtrc(df, df * dispersion) < _SIGNIFICANCE_LEVEL
    ):
        alternatives = ", or family: quasipoisson or negative_binomial" if is_poisson else ""
        yield (
            f"Overdispersion: Pearson's χ² is {format_number(float(dispersion), 3)} times its "
            "degrees of freedom, so classical standard errors are too small. "
            f"Try vcov: HC1{alternatives}."
        )
