"""Predictions and their intervals, from fits that hold no reference to their data."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gramfit.arrays import Array, FloatArray, IndexArray
from gramfit.covariance.base import NEGLIGIBLE_VARIANCE_FRACTION
from gramfit.data.history import History
from gramfit.design.regression import RegressionKey
from gramfit.design.variables import list_numeric_columns
from gramfit.families.links import Link
from gramfit.formula.factors import Factor
from gramfit.inference.fit_result import FitResult
from gramfit.numerics.matrix import DenseMatrix, QuadraticForm
from gramfit.passes.covariate_statistics import CovariateStatistics, ValueRange
from gramfit.solving.applied_fit import AppliedFit
from gramfit.solving.orthogonal_transform import OrthogonalTransform
from gramfit.solving.prediction_encoder import EncodedNewRows, PredictionEncoder, ScoredRows


@dataclass(frozen=True)
class FittedRegression:
    """One regression's fits and their uncertainty. A shape not given is (groups,)."""

    key: RegressionKey
    response: Factor
    factors: list[Factor]
    coefficient_names: list[str]  # of its coefficients
    column_indices: IndexArray  # (k + 1,): the indices of its X and y in the design matrix
    transform: OrthogonalTransform
    sandwich: FloatArray | None  # (groups, k, k), as in `QtyCovariance`
    self_fitted: FloatArray | None  # as in `QtyCovariance`
    variance: FloatArray
    critical_values: FloatArray
    rank: IndexArray
    value_ranges: dict[str, ValueRange]  # of the columns that it uses as numbers
    smearing_factors: FloatArray
    has_leverage: bool = False  # at the rows fitted, which a saved model does not have
    link: Link | None = None  # of a reweighted fit, which has no interval for a single row
    has_estimates: Array | None = None  # of a reweighted fit, which may fail in some groups

    @classmethod
    def from_result(
        cls, result: FitResult, covariate_statistics: CovariateStatistics
    ) -> list[FittedRegression]:
        """Return one instance per regression of `result`."""
        batch, sandwich = result.batch, result.qty_covariance.sandwich
        self_fitted, encoder = result.qty_covariance.unit_leverage_gram, result.design.encoder
        fit_slices = map(batch.get_fit_slice, range(len(batch.regression_indices)))
        return [
            cls(
                regression.key,
                regression.response,
                regression.formula.factors,
                regression.coefficient_names,
                columns,
                batch.transform[fit_slice],
                None if sandwich is None else sandwich[fit_slice],
                None if self_fitted is None else self_fitted[fit_slice],
                result.qty_covariance.variance[fit_slice],
                result.critical_values[fit_slice],
                result.rank[fit_slice],
                {
                    name: covariate_statistics.ranges[name].round_outward()
                    for name in list_numeric_columns(
                        regression.formula.factors if covariate_statistics.ranges else (), encoder
                    )
                },
                covariate_statistics.compute_smearing_factor(regression_index),
                regression.has_leverage,
                regression.family.link if regression.family else None,
                has_estimates=result.is_identified[fit_slice] if regression.family else None,
            )
            for regression, columns, fit_slice, regression_index in zip(
                result.regressions, batch.columns, fit_slices, batch.regression_indices
            )
        ]

    def find_extrapolations(self, new_block: EncodedNewRows) -> dict[str, Array]:
        """Return a note per variable, with the mask of rows outside its fitted range."""
        notes: dict[str, Array] = {}
        broadcast_to_rows = new_block.encoded.keys.broadcast_to_rows
        for name, value_range in self.value_ranges.items():
            values = new_block.encoded.block.get_numeric_values(name)
            is_outside = (values < broadcast_to_rows(value_range.low)) | (
                values > broadcast_to_rows(value_range.high)
            )
            notes[f"{name} is outside the range fitted"] = is_outside
        if isinstance(new_variances := new_block.encoded.effect_variances[1], np.ndarray):
            notes["a new level, whose random effects are taken as zero"] = new_variances > 0
        return notes

    def predict(
        self, prediction_encoder: PredictionEncoder, new_block: EncodedNewRows
    ) -> tuple[dict[str, Array], ScoredRows]:
        """Return predictions with intervals for `new_block`, encoded without its responses."""
        rows, weights = new_block.encoded, prediction_encoder.encoder.weights
        scored = prediction_encoder.score_rows(
            new_block, self.factors, self.transform, self.column_indices
        )
        if self.has_estimates is not None:
            is_failed = np.broadcast_to(self.has_estimates[rows.keys.index] == 0, len(rows))
            masks = new_block.failure_masks | {"the fit has no estimates": is_failed}
            scored = replace(scored, failure_masks=masks | scored.failure_masks)
        prediction = scored.linear_predictor
        error_variance, critical = (
            rows.keys.broadcast_to_rows(self.variance),
            rows.keys.broadcast_to_rows(self.critical_values),
        )
        with np.errstate(all="ignore"):
            if prediction_encoder.encoder.effects:
                variance = np.full(len(rows), np.nan)  # that of the effects is not estimated
            else:
                variance = np.maximum(self._compute_mean_variance(scored.applied), 0)
            known_variance, new_variance = (error_variance * part for part in rows.effect_variances)
            variance = variance + known_variance
            if weights and not weights.is_frequency:
                prior_weights = np.nan if rows.prior_weights is None else rows.prior_weights
                error_variance = error_variance / np.where(prior_weights > 0, prior_weights, np.nan)
            conf_half_width, pred_half_width = (
                critical * np.sqrt(variance),
                critical * np.sqrt(variance + new_variance + error_variance),
            )
        columns = {
            "prediction": prediction,
            "conf_low": prediction - conf_half_width,
            "conf_high": prediction + conf_half_width,
            "pred_low": prediction - pred_half_width,
            "pred_high": prediction + pred_half_width,
        }
        if self.link:
            columns = {name: self.link.invert(values) for name, values in columns.items()}
            columns |= dict.fromkeys(("pred_low", "pred_high"), np.full(len(rows), np.nan))
        return columns, scored

    def _compute_mean_variance(self, applied: AppliedFit) -> FloatArray:
        keys = applied.rows.keys
        if self.sandwich is None:
            return applied.unit_leverage * keys.broadcast_to_rows(self.variance)
        variance = applied.x.evaluate_quadratic_form(
            self._vcov_form, keys, self.transform.precision
        )
        if self.self_fitted is None:
            return variance
        self_fitted_part = applied.apply_maps(DenseMatrix(applied.q), self.self_fitted)
        uncovered_leverage = np.einsum("ij,ij->j", self_fitted_part, self_fitted_part)
        return np.where(
            uncovered_leverage <= NEGLIGIBLE_VARIANCE_FRACTION * applied.unit_leverage,
            variance,
            np.nan,
        )

    @cached_property
    def _vcov_form(self) -> QuadraticForm:
        return QuadraticForm(self.transform.l_inverse, self.sandwich)


@dataclass(frozen=True)
class Predictor:
    """The state needed to predict from some regressions of one design."""

    prediction_encoder: PredictionEncoder
    regressions: list[FittedRegression]
    history: History = ()  # of the dataset fitted, whose steps new rows go through
