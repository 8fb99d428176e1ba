"""Fitted values, residuals and influence measures of the rows in the estimation sample."""

from dataclasses import replace

import numpy as np

from gramfit.arrays import Array, FloatArray, IndexArray
from gramfit.covariance.base import LEVERAGE_ONE
from gramfit.design.encoded_block import EncodedBlock
from gramfit.design.encoder import ColumnEffects, Encoder
from gramfit.design.reweighting import ResponseValues
from gramfit.inference.prediction import FittedRegression
from gramfit.solving.applied_fit import AppliedFit
from gramfit.solving.prediction_encoder import compute_linear_predictor


def compute_fitted_values(
    regression: FittedRegression,
    encoder: Encoder,
    encoded: EncodedBlock,
    effects: ColumnEffects | None,
) -> dict[str, Array]:
    """Return the columns of fitted.csv for the rows of `encoded`, which has `effects` removed."""
    if encoder.reweighting:
        return _compute_reweighted_values(regression, encoder, encoded, effects)
    applied = AppliedFit.from_block(regression.transform, encoded, regression.column_indices)
    response = encoder.responses[regression.column_indices[-1] - len(encoder.products)]
    observed, broadcast_to_rows = (
        encoder.evaluate_response(encoded.block, response),
        encoded.keys.broadcast_to_rows,
    )
    leverage = applied.leverage if regression.has_leverage else np.full(len(encoded), np.nan)
    variance, rank = broadcast_to_rows(regression.variance), broadcast_to_rows(regression.rank)
    return {
        "observed": observed,
        "fitted": observed - applied.residuals,
        "residual": applied.residuals,
        **compute_influence(applied.weighted_residuals, leverage, variance, rank),
    }


def _compute_reweighted_values(
    regression: FittedRegression,
    encoder: Encoder,
    encoded: EncodedBlock,
    effects: ColumnEffects | None,
) -> dict[str, Array]:
    """Follow R: standardize the deviance residual, and take Cook's distance from Pearson's."""
    reweighting, block, keys = encoder.reweighting, encoded.block, encoded.keys
    assert reweighting
    family, transform, columns = reweighting.family, regression.transform, regression.column_indices
    has_estimates = keys.broadcast_to_rows(reweighting.has_estimates)
    eta = compute_linear_predictor(encoder, block, keys, transform, columns, effects)
    eta = np.where(has_estimates, eta, np.nan)
    response = ResponseValues.from_block(block, reweighting.regression, reweighting.transforms)
    rows = reweighting.build_observations(replace(encoded, working_weights=None), response, eta)
    fitted, weights = family.link.invert(eta), rows.precision_weights * rows.trials
    residuals = rows.y - fitted
    leverage = np.full(len(encoded), np.nan)
    if regression.has_leverage:
        applied = AppliedFit.from_block(transform, encoded, columns)
        leverage = np.where(has_estimates, applied.leverage, np.nan)
    variance, rank = map(keys.broadcast_to_rows, (regression.variance, regression.rank))
    if family.has_deviance:
        with np.errstate(all="ignore"):
            values = family.evaluate(rows)
            pearson = values.score * np.sqrt(weights / values.information)
        signed_roots = np.sign(residuals) * np.sqrt(weights * np.maximum(values.deviance, 0))
        influence = compute_influence(signed_roots, leverage, variance, rank)
        cooks_distance = compute_influence(pearson, leverage, variance, rank)["cooks_distance"]
    else:  # a robust loss bounds each row's influence, and has a scale of its own
        squared_scale = keys.broadcast_to_rows(reweighting.parameter**2)
        influence = compute_influence(residuals * np.sqrt(weights), leverage, squared_scale, rank)
        cooks_distance = np.full(len(encoded), np.nan)
    influence["cooks_distance"] = cooks_distance
    return {"observed": rows.y, "fitted": fitted, "residual": residuals, **influence}


def compute_influence(
    weighted_residuals: FloatArray, leverage: FloatArray, variance: FloatArray, rank: IndexArray
) -> dict[str, Array]:
    """Return each row's leverage, standardized residual and Cook's distance."""
    one_minus_leverage = np.where(leverage < LEVERAGE_ONE, 1 - leverage, np.nan)
    std_residuals = weighted_residuals / np.sqrt(variance * one_minus_leverage)
    cooks_distance = (
        std_residuals**2 * leverage / (one_minus_leverage * np.where(rank > 0, rank, np.nan))
    )
    return {"leverage": leverage, "std_residual": std_residuals, "cooks_distance": cooks_distance}


def compute_hat_matrix(regression: FittedRegression, encoded: EncodedBlock) -> FloatArray:
    """Return P = X(XᵀWX)⁻¹XᵀW within each group, so that Py gives the fitted values."""
    q, groups = (
        AppliedFit.from_block(regression.transform, encoded, regression.column_indices).q,
        encoded.keys.codes,
    )
    hat: FloatArray = q.T @ q * (1 if encoded.weights is None else encoded.weights)
    return hat if groups is None else hat * (groups[:, None] == groups)
