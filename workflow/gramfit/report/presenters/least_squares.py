"""The display of a least-squares fit: ordinary, weighted, penalized or instrumented."""

from collections.abc import Iterator, Mapping

from gramfit.config.spec import OutputKeys
from gramfit.report.formatting import FitMetrics, LabelFunction
from gramfit.report.presenters.base import Presenter
lazy from gramfit.report import algebra, findings
lazy from gramfit.report.figures import single_fit_figures as figures
lazy from gramfit.report.single_fit import SingleFit

_METRIC_LABELS = {
    "n": "Rows", "df_residual": "Residual df", "rmse": "RMSE", "mse": "MSE", "rss": "RSS",
    "sigma": "Residual SD", "r_squared": "R²", "adj_r_squared": "Adjusted R²",
    "within_r_squared": "Within R²", "f_statistic": "F", "f_p_value": "p of F",
    "chi_squared": "χ²", "chi_squared_p_value": "p of χ²", "aic": "AIC", "bic": "BIC",
    "cv_rmse": "CV RMSE", "holdout_rmse": "Hold-out RMSE", "holdout_mae": "Hold-out MAE",
    "holdout_n": "Rows scored", "condition_number": "Condition number",
    "breusch_pagan_p_value": "Breusch–Pagan p", "jarque_bera_p_value": "Jarque–Bera p",
    "durbin_watson": "Durbin–Watson",
}  # fmt: skip


class LeastSquaresPresenter(Presenter):
    headline_labels = {
        "n": "n", "rmse": "RMSE", "r_squared": "R²", "within_r_squared": "within R²",
        "cv_rmse": "CV RMSE", "holdout_rmse": "hold-out RMSE", "chi_squared": "χ²", "bic": "BIC",
    }  # fmt: skip

    def accepts_fit(self, fit: FitMetrics) -> bool:
        return True

    def get_metric_labels(self, fit: FitMetrics) -> Mapping[str, str]:
        labels = dict(_METRIC_LABELS)
        if fit["r_squared_kind"] == "uncentered":
            labels["r_squared"] = "R² (uncentred)"
        if fit["vcov"] not in ("classical", "known errors"):
            labels["f_statistic"] = "Wald F"
            # These tests of the residuals assume independent rows, whatever the `vcov`.
            del labels["breusch_pagan_p_value"], labels["jarque_bera_p_value"]
        return labels

    def iter_findings(self, fit: SingleFit, get_label: LabelFunction) -> Iterator[str]:
        return findings.diagnose_least_squares(fit, get_label)

    def build_derivation(
        self, fit: SingleFit, output_keys: OutputKeys, get_label: LabelFunction
    ) -> list[algebra.DerivationStep]:
        return list(algebra.build_derivation(fit, output_keys.export, get_label))

    def select_figures(
        self, fit: SingleFit, requests: figures.FigureRequests
    ) -> Iterator[figures.DrawFunction]:
        return figures.select_single_fit_figures(fit, requests)

    def select_requested_figures(
        self, fit: SingleFit, requests: figures.FigureRequests
    ) -> Iterator[figures.DrawFunction]:
        return figures.select_requested_figures(fit, requests)
