"""The rows for a regression table's `stats`: metrics, and hypotheses by name."""

import math
from collections.abc import Sequence

import polars as pl

from gramfit.config.publication import Publication
from gramfit.errors import ConfigError, suggest_name
from gramfit.report.formatting import get_overidentification_name
from gramfit.report.publication.cells import (
    Cell,
    Row,
    TableLabeler,
    format_count_cell,
    format_decimal_cell,
    format_decimal_cells,
    format_p_value_cell,
)
from gramfit.report.publication.columns import FitColumn
from gramfit.report.publication.terms import format_estimate_cells

_DEFAULT_STATISTICS = (
    "n",
    "r_squared",
    "within_r_squared",
    "pseudo_r_squared",
    "marginal_r_squared",
    "conditional_r_squared",
    "first_stage_f",
)
METRIC_NAMES = {
    "r_squared": "R²", "adj_r_squared": "Adjusted R²", "within_r_squared": "Within R²",
    "y_mean": "Mean of response", "clusters": "Clusters", "n_dropped": "Rows dropped",
    "df_residual": "Residual df", "rss": "RSS", "mse": "MSE", "rmse": "RMSE",
    "sigma": "Residual SD", "f_statistic": "F", "f_p_value": "F (p-value)", "chi_squared": "χ²",
    "chi_squared_p_value": "χ² (p-value)", "log_likelihood": "Log-likelihood", "aic": "AIC",
    "bic": "BIC", "cv_rmse": "CV RMSE", "holdout_rmse": "Hold-out RMSE",
    "first_stage_f": "First-stage F", "wu_hausman_p_value": "Wu–Hausman (p-value)",
    "sargan_p_value": "Sargan (p-value)", "deviance": "Deviance", "null_deviance": "Null deviance",
    "pseudo_r_squared": "Pseudo-R²", "dispersion": "Dispersion", "theta": "Theta", "scale": "Scale",
    "iterations": "Iterations", "n_separated": "Rows separated", "auc": "AUC",
    "brier": "Brier score", "cv_deviance": "CV deviance", "holdout_deviance": "Hold-out deviance",
    "holdout_auc": "Hold-out AUC", "icc": "ICC", "marginal_r_squared": "Marginal R²",
    "conditional_r_squared": "Conditional R²",
}  # fmt: skip
_ONE_DECIMAL_METRICS = (
    "f_statistic",
    "first_stage_f",
    "chi_squared",
    "log_likelihood",
    "deviance",
    "null_deviance",
    "aic",
    "bic",
)


def select_statistics(table: Publication, columns: Sequence[FitColumn]) -> Sequence[str]:
    if table.stats is not None:
        return table.stats
    return [
        key
        for key in _DEFAULT_STATISTICS
        if any(column.fit.get(key) is not None for column in columns)
    ]


def list_metric_names(metrics: pl.DataFrame) -> list[str]:
    return [*(name for name, dtype in metrics.schema.items() if dtype.is_numeric()), "clusters"]


def build_statistic_rows(
    table: Publication, columns: Sequence[FitColumn], labeler: TableLabeler
) -> list[Row]:
    metrics = list_metric_names(columns[0].model.metrics)
    hypotheses = [name for column in columns for name in column.hypotheses]
    rows = []
    for key in select_statistics(table, columns):
        if key in metrics:
            values = [column.fit.get(key) for column in columns]
            if columns[0].model.metrics.schema[key].is_integer():  # a first stage's are floats
                values = [None if value is None else int(value) for value in values]
            cells = (_format_metric(key, value, table.digits) for value in values)
            rows.append([labeler.label_builtin(_get_metric_name(key, columns), key), *cells])
        elif key in hypotheses:
            rows += _build_hypothesis_rows(key, table, columns, labeler)
        else:
            hint = suggest_name(key, [*hypotheses, *metrics])
            raise ConfigError(f"`stats`: there is no metric or hypothesis {key!r}. {hint}")
    return rows


def _get_metric_name(key: str, columns: Sequence[FitColumn]) -> str:
    """Return the heading of the metric `key`. That of Sargan's test depends on the fits' `vcov`."""
    if key == "sargan_p_value":
        tested = (column.fit for column in columns if column.fit.get(key) is not None)
        if names := dict.fromkeys(map(get_overidentification_name, tested)):
            return f"{' / '.join(names)} (p-value)"
    return METRIC_NAMES.get(key, key)


def _format_metric(key: str, value: float | list[int] | None, digits: int) -> Cell:
    if isinstance(value, list):  # the cluster count of each cluster variable
        cells = list(map(format_count_cell, value))
        return cells[0] if len(cells) == 1 else Cell(" / ".join(cell.text for cell in cells))
    if value is not None and math.isinf(value):
        return Cell("∞" if value > 0 else "−∞")
    if isinstance(value, int):
        return format_count_cell(value)
    if key.endswith("p_value"):
        return format_p_value_cell(value)
    if key.endswith("r_squared") or key in _ONE_DECIMAL_METRICS:
        return format_decimal_cells([value], 1 if key in _ONE_DECIMAL_METRICS else 3, None)[0]
    return format_decimal_cell(value, digits)


def _build_hypothesis_rows(
    name: str, table: Publication, columns: Sequence[FitColumn], labeler: TableLabeler
) -> list[Row]:
    """Return the p-value row of hypothesis `name`; for one equation, after its estimate rows."""
    label, tests = (
        labeler.label_builtin(name),
        [column.hypotheses.get(name, {}) for column in columns],
    )
    p_values = [format_p_value_cell(test.get("p_value")) for test in tests]
    rows = [[label.append_text(" (p-value)"), *p_values]]
    estimated = [None if test.get("estimate") is None else test for test in tests]
    if any(estimated):
        estimates, uncertainties = zip(*(format_estimate_cells(test, table) for test in estimated))
        return [[label, *estimates], [Cell(), *uncertainties], *rows]
    return rows
