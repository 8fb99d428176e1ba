"""Model selection: marking the best spec among those that are comparable."""

import hashlib
from collections.abc import Iterable, Mapping

import polars as pl

from gramfit.config.spec import FitKeys
from gramfit.design.regression import Regression
from gramfit.formula.factors import Factor
from gramfit.inference.fit_result import FitResult

# Internal columns of the metrics, never written. The first is equal among fits of the same rows,
# and the second among fits with the same validation settings.
SAMPLE_KEY, VALIDATION_KEY = "same_rows", "same_validation"
COMPARISON_KEYS = SAMPLE_KEY, VALIDATION_KEY
VALIDATION_COLUMNS = VALIDATION_KEY, "cv_unscored", "holdout_n", "holdout_unscored"
# In order of priority: the first criterion that has values selects the spec.
SELECTION_CRITERIA = {
    "cv_deviance": "CV deviance",
    "cv_rmse": "CV error",
    "holdout_deviance": "hold-out deviance",
    "holdout_rmse": "hold-out error",
    "bic": "BIC",
}
_ESTIMATION_KEYS = FitKeys.model_fields.keys() - {"vcov", "confidence"} | {"lasso_share"}


def compute_comparison_keys(result: FitResult) -> dict[str, list[str]]:
    """Return the values of the `COMPARISON_KEYS` columns, one per regression of `result`."""
    row_selection, family = result.design.selection, result.first_regression.family
    # The deviances and likelihoods of different families are on different scales.
    scale_name = family.get_validation_family().name if family and family.has_deviance else None
    sample_hash, validation_hash = (
        _hash_settings(
            (row_selection.dataset, row_selection.weights, row_selection.by, scale_name)
        ),
        _hash_settings(row_selection.validation_key),
    )
    return {
        SAMPLE_KEY: [
            f"{sample_hash}-{fingerprint:x}" for fingerprint in result.row_fingerprints.tolist()
        ],
        VALIDATION_KEY: [validation_hash] * len(result.regressions),
    }


def _hash_settings(settings: object) -> str:
    return hashlib.sha256(repr(settings).encode()).hexdigest()[:12]


def mark_best_specs(metrics: pl.DataFrame, regressions: Iterable[Regression]) -> pl.DataFrame:
    """Return `metrics` with `best` set for each group and response.

    It stays null unless several candidates share the same rows and validation settings.
    """
    if not (selection_responses := _list_selection_responses(regressions)):
        return metrics
    loss = pl.lit(None, pl.Float64)
    for criterion in (pl.col(name).fill_nan(None) for name in reversed(SELECTION_CRITERIA)):
        loss = pl.when(criterion.count() > 0).then(criterion).otherwise(loss)
    selection_keys, is_candidate = ("group", "response"), pl.col("loss").is_not_null()
    sample_count = pl.struct(SAMPLE_KEY, "n", *VALIDATION_COLUMNS).filter(is_candidate).n_unique()
    is_comparable = (
        (sample_count == 1) & (pl.len() > 1) & pl.col("response").is_in(selection_responses)
    )
    is_lowest = (pl.col("loss").rank("ordinal") == 1).fill_null(False)
    with_loss = metrics.with_columns(loss=loss.over(selection_keys))
    return with_loss.with_columns(
        best=pl.when(is_comparable).then(is_lowest).over(selection_keys)
    ).drop("loss")


def list_event_factors(regression: Regression) -> list[Factor]:
    """Return the i() and sunab() factors of `regression`."""
    return [factor for factor in regression.formula.factors if factor.period_name]


def _list_selection_responses(regressions: Iterable[Regression]) -> list[str]:
    """Return the responses with grid or validated specs that differ in their estimation keys.

    Without validation, specs that differ in their event study are different estimators.
    """
    first_by_response: dict[str, Regression] = {}
    selectable: set[str] = set()
    incomparable: set[str] = set()
    for regression in regressions:
        spec, response = regression.spec, regression.response.name
        if not (spec.grid_values or spec.cv or spec.holdout):
            continue
        first_regression = first_by_response.setdefault(response, regression)
        if response not in selectable and any(
            getattr(spec, key) != getattr(first_regression.spec, key) for key in _ESTIMATION_KEYS
        ):
            selectable.add(response)
        is_validated = spec.cv or spec.holdout
        if not is_validated and list_event_factors(regression) != list_event_factors(
            first_regression
        ):
            incomparable.add(response)
    return list(selectable - incomparable)


def get_selection_criterion(fit_metrics: Mapping[str, object]) -> str:
    """Return the label of the criterion that selected the fit with `fit_metrics`."""
    return next(
        label for name, label in SELECTION_CRITERIA.items() if fit_metrics[name] is not None
    )
