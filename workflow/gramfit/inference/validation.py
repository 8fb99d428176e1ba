"""The errors of cross-validation and on the hold-out. Every array has shape (fits,)."""

from dataclasses import fields

import numpy as np

from gramfit.arrays import Array, FloatArray
from gramfit.inference.fit_result import FitResult
from gramfit.passes.residual_sums import PredictionErrors


def compute_validation_metrics(result: FitResult) -> dict[str, Array]:
    """Return the cross-validation and hold-out columns of metrics.csv."""
    row_selection = result.design.selection
    cv = _stack_errors(result, [sums.cv for sums in result.residual_sums])
    holdout = _stack_errors(result, [sums.holdout for sums in result.residual_sums])
    if fold_errors := result.batch.fold_errors:
        cv.squared_errors += fold_errors.squared_errors.ravel()
        cv.weight += fold_errors.weights.ravel()
    return {
        "cv_rmse": np.sqrt(_compute_mean(cv.squared_errors, cv.weight)),
        "cv_unscored": np.where(row_selection.cv is not None, cv.unscored_count, np.nan),
        "holdout_rmse": np.sqrt(_compute_mean(holdout.squared_errors, holdout.weight)),
        "holdout_mae": _compute_mean(holdout.absolute_errors, holdout.weight),
        "holdout_n": np.where(row_selection.holdout is not None, holdout.scored_count, np.nan),
        "holdout_unscored": np.where(
            row_selection.holdout is not None, holdout.unscored_count, np.nan
        ),
    }


def _stack_errors(
    result: FitResult, by_regression: list[PredictionErrors | None]
) -> PredictionErrors:
    names = [field.name for field in fields(PredictionErrors)]
    sums = np.zeros((len(names), len(result.n)))
    for regression_index, errors in enumerate(by_regression):
        if errors:
            sums[:, result.batch.get_fit_slice(regression_index)] = [
                getattr(errors, name) for name in names
            ]
    return PredictionErrors(*sums)


def _compute_mean(total: FloatArray, weight: FloatArray) -> FloatArray:
    return np.asarray(total / np.where(weight > 0, weight, np.nan))
