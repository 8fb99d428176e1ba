"""Diagnostic warnings about a model, as sentences for its page."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from gramfit.errors import format_names
from gramfit.inference.instruments import WEAK_INSTRUMENT_F
from gramfit.report.formatting import (
    LabelFunction,
    format_fit_label,
    format_number,
    format_p_relation,
    get_overidentification_name,
)
from gramfit.report.presenters import get_presenter
from gramfit.report.single_fit import SingleFit
from gramfit.text import format_count

_HIGH_VIF, _COOKS_DISTANCE_THRESHOLD, _SIGNIFICANCE_LEVEL, _OVERFIT_RATIO = 10, 0.5, 0.01, 1.5


def diagnose_single_fit(fit: SingleFit, get_label: LabelFunction) -> Iterator[str]:
    """Yield the diagnostic warnings for `fit`."""
    is_separated = bool(fit.metrics["n_separated"])  # its note names the terms without estimates
    if not is_separated and (aliased := list(map(get_label, fit.terms.filter("aliased")["term"]))):
        causes = "the fixed effects or other terms" if fit.design.layout.effects else "other terms"
        yield (
            f"Aliased, so not estimated: {format_names(aliased)}. "
            f"Each is a combination of {causes}."
        )
    yield from get_presenter(fit.metrics).iter_findings(fit, get_label)


def diagnose_least_squares(fit: SingleFit, get_label: LabelFunction) -> Iterator[str]:
    """Yield the warnings that rest on the residuals of a least-squares `fit`."""
    metrics = fit.metrics
    if not fit.design.selection.has_sigma_weights:
        yield from _check_exact_fit(metrics)
    yield from check_collinearity(fit, get_label)
    if fit.regression.formula.endogenous_count:
        yield from _check_instruments(metrics)
    else:
        yield from _check_response_type(fit)
        yield from _check_influential_rows(fit)
    for column, kind in (("cv_rmse", "cross-validation"), ("holdout_rmse", "hold-out")):
        if (metrics[column] or 0) > max(
            _OVERFIT_RATIO * metrics["rmse"], 1e-9 * abs(fit.fitted).max()
        ):
            yield (
                f"The {kind} error ({format_number(metrics[column])}) is far above the training "
                f"error ({format_number(metrics['rmse'])}): the model overfits, or those rows "
                "differ from the rest."
            )
    if fit.design.selection.has_sigma_weights:
        yield from _check_chi_squared(metrics)
    elif not fit.regression.covariance.needs_scores and metrics["sigma"]:
        yield from _check_classical_assumptions(fit)


def _check_response_type(fit: SingleFit) -> Iterator[str]:
    """Yield a hint if the sampled responses are all 0 or 1, or are counts with many zeros."""
    observed = fit.points["observed"]
    values = np.unique(observed)
    if len(observed) < 30 or fit.regression.formula.sunab_factor:
        return
    if values.tolist() == [0, 1]:
        yield (
            "The response is 0 or 1, so this is a linear probability model. "
            "For a logistic regression, add family: binomial."
        )
    elif values[0] == 0 and (values == np.rint(values)).all() and np.mean(observed == 0) >= 0.1:
        yield "The response looks like a count. For rate ratios, add family: poisson."


def _check_exact_fit(metrics: dict[str, Any]) -> Iterator[str]:
    if metrics["df_residual"] == 0:
        yield (
            "The model interpolates: it has as many coefficients as rows and passes through them "
            "all. Its training error says nothing about new data, and there are no standard errors."
        )
    elif metrics["rss"] == 0:
        yield "The fit is exact, so there are no standard errors."


def _check_chi_squared(metrics: dict[str, Any]) -> Iterator[str]:
    p_value = metrics["chi_squared_p_value"]
    if p_value is not None and not _SIGNIFICANCE_LEVEL < p_value < 1 - _SIGNIFICANCE_LEVEL:
        description = (
            f"χ² is {format_number(metrics['chi_squared'])} on {metrics['df_residual']:,} df"
        )
        if p_value < 0.5:
            yield (
                f"{description}: the model is wrong, "
                "or the stated errors and the intervals too small."
            )
        else:
            yield f"{description}: the stated errors look too large."


def _check_instruments(metrics: dict[str, Any]) -> Iterator[str]:
    if (
        first_stage_f := metrics["first_stage_f"]
    ) is not None and first_stage_f < WEAK_INSTRUMENT_F:
        yield (
            f"The instruments are weak (first-stage F = {format_number(first_stage_f, 3)}), "
            "so the estimates lean towards those of OLS, and the intervals may be too narrow."
        )
    if (p_value := metrics["sargan_p_value"]) is not None and p_value < _SIGNIFICANCE_LEVEL:
        yield (
            f"The instruments disagree ({get_overidentification_name(metrics)} p "
            f"{format_p_relation(p_value)}): one of them may affect the response directly."
        )


def _check_influential_rows(fit: SingleFit) -> Iterator[str]:
    distance = np.nan_to_num(fit.influence["cooks_distance"])
    order = np.argsort(-distance)
    if rows := [
        str(row) for row in fit.points["row"][order[distance[order] > _COOKS_DISTANCE_THRESHOLD]]
    ]:
        yield (
            f"Influential {'row' if len(rows) == 1 else 'rows'}: {format_names(rows)}. With a "
            f"Cook's distance above {_COOKS_DISTANCE_THRESHOLD}, leaving out such a row would "
            "visibly move the estimates."
        )


def check_collinearity(fit: SingleFit, get_label: LabelFunction) -> Iterator[str]:
    """Yield a warning for high VIFs, ignoring one variable's powers, interactions and levels."""
    term_inputs = [
        {column for factor in term.factors for column in factor.columns}
        for term in fit.regression.terms
    ]
    term_counts = Counter(column for columns in term_inputs for column in columns)
    standalone_terms = [
        term.names[0]
        for term, columns in zip(fit.regression.terms, term_inputs)
        if len(term.names) == 1 and all(term_counts[column] == 1 for column in columns)
    ]
    high_vif_terms = fit.terms.filter(
        pl.col("term").is_in(standalone_terms), pl.col("vif") > _HIGH_VIF
    )
    formula = fit.regression.formula
    if high_vif_terms.height and (formula.has_constant):
        term_list = format_names(
            f"{get_label(term)} ({format_number(vif, 3)})"
            for term, vif in high_vif_terms.select("term", "vif").rows()
        )
        yield f"High variance inflation: {term_list}. The data can hardly tell such terms apart."


def _check_classical_assumptions(fit: SingleFit) -> Iterator[str]:
    metrics, row_selection = fit.metrics, fit.regression.selection
    if (p_value := metrics["breusch_pagan_p_value"]) is not None and p_value < _SIGNIFICANCE_LEVEL:
        robust_vcov = "HC1" if fit.design.layout.effects else "HC3"
        yield (
            f"The residuals have unequal variance (Breusch–Pagan p {format_p_relation(p_value)}), "
            f"so classical standard errors may mislead. Try vcov: {robust_vcov}."
        )
    if row_selection.weights and not row_selection.has_frequency_weights:
        yield (
            "Classical errors take the weights to be inverse variances. "
            "For survey weights, use weights: {sampling: ...}, which gives robust errors."
        )
    if effects := fit.regression.formula.effects:
        yield (
            "Classical errors take the rows to be independent, which panel data seldom are. "
            f"Try vcov: {{cluster: {effects[0][0]}}}."
        )
    elif metrics["n"] >= 30 and (metrics["durbin_watson"] or 2) < 1:
        statistic = format_number(metrics["durbin_watson"], 2)
        yield (
            f"Neighbouring rows have similar residuals (Durbin–Watson {statistic}). "
            "If the rows are a panel or a time series, use clustered or Newey–West errors."
        )


def diagnose_fits(metrics: pl.DataFrame, get_label: LabelFunction) -> Iterator[str]:
    """Yield a warning, with examples, for each kind of problem among the fits in `metrics`."""
    with_responses = metrics["response"].n_unique() > 1 or metrics.height == 1
    validation = pl.coalesce("cv_rmse", "holdout_rmse")
    cases = {
        "could not be fitted": pl.col("mse").is_null() & pl.col("icc").is_null(),
        "had a singular covariance of random effects": pl.col("note").str.contains("singular fit"),
        "had aliased terms": pl.col("note").str.contains("aliased"),
        "had weak instruments": pl.col("first_stage_f") < WEAK_INSTRUMENT_F,
        "matched the rows exactly, and so gave no standard errors": pl.col("rss") == 0,
        "had a validation error far above the training error": validation
        > _OVERFIT_RATIO * pl.col("rmse"),
        "had overdispersed counts, so that classical standard errors are too small": (
            (pl.col("family") == "poisson")
            & (pl.col("vcov") == "classical")
            & (pl.col("deviance") > 1.3 * pl.col("df_residual") + 4 * pl.col("df_residual").sqrt())
        ),
    }
    for description, condition in cases.items():
        if (fits := metrics.filter(condition)).height:
            labels = [
                format_fit_label(fit, with_responses, get_label) for fit in fits.head(5).to_dicts()
            ]
            examples = "; ".join(labels + ["…"] * (fits.height > 5))
            yield f"{format_count(fits.height, 'fit')} {description}: {examples}."
