"""Serialization of a predictor."""

import numpy as np

from gramfit.design.regression import RegressionKey
from gramfit.families.links import LINKS
from gramfit.formula.factors import Factor
from gramfit.inference.prediction import FittedRegression, Predictor
from gramfit.numerics.double_double import DoubleDouble, round_to_double
from gramfit.passes.covariate_statistics import ValueRange
from gramfit.saved.encoders import deserialize_encoder, serialize_encoder
from gramfit.saved.formulas import JsonObject, deserialize_factor, serialize_factor
from gramfit.solving.orthogonal_transform import OrthogonalTransform
from gramfit.solving.prediction_encoder import PredictionEncoder


def serialize_predictor(predictor: Predictor) -> JsonObject:
    prediction_encoder, encoder = predictor.prediction_encoder, predictor.prediction_encoder.encoder
    all_factors = [
        *(factor for regression in predictor.regressions for factor in regression.factors),
        *(part.factor for product in encoder.products for part in product),
        *encoder.categories,
        *encoder.responses,
    ]
    factor_indices = {factor: index for index, factor in enumerate(dict.fromkeys(all_factors))}
    return {
        "factors": list(map(serialize_factor, factor_indices)),
        "encoder": serialize_encoder(encoder, factor_indices),
        "column_effects": prediction_encoder.effects,
        "idle_changes": prediction_encoder.null_space_samples,
        "regressions": [
            _serialize_regression(regression, factor_indices)
            for regression in predictor.regressions
        ],
    }


def deserialize_predictor(stored: JsonObject) -> Predictor:
    factors = list(map(deserialize_factor, stored["factors"]))
    encoder = deserialize_encoder(stored["encoder"], factors)
    return Predictor(
        PredictionEncoder(encoder, stored["column_effects"], stored["idle_changes"]),
        [
            _deserialize_regression(stored_regression, factors)
            for stored_regression in stored["regressions"]
        ],
    )


def _serialize_regression(
    regression: FittedRegression, factor_indices: dict[Factor, int]
) -> JsonObject:
    key, transform = regression.key, regression.transform
    return {
        "spec": key.spec,
        "spec_label": key.spec_label,
        "response": key.response,
        "response_number": key.response_number,
        "response_factor": factor_indices[regression.response],
        "spans": [
            {"column": name, "low": span.low, "high": span.high}
            for name, span in regression.value_ranges.items()
        ],
        "smearing": regression.smearing_factors,
        "factors": [factor_indices[factor] for factor in regression.factors],
        "terms": regression.coefficient_names,
        "columns": regression.column_indices,
        "row_map": round_to_double(transform.matrices),
        "row_map_low": transform.matrices.low
        if isinstance(transform.matrices, DoubleDouble)
        else None,
        "kept": transform.is_kept,
        "tolerances": transform.tolerances,
        "precision": transform.required_precision,
        "q_loss": transform.q_cancellation,
        "residual_loss": transform.residual_cancellation,
        "sandwich": regression.sandwich,
        "self_fitted": regression.self_fitted,
        "variance": regression.variance,
        "critical": regression.critical_values,
        "rank": regression.rank,
        "link": regression.link and regression.link.name,
        "has_estimates": regression.has_estimates,
    }


def _deserialize_regression(stored: JsonObject, factors: list[Factor]) -> FittedRegression:
    high, low = stored["row_map"], stored["row_map_low"]
    transform = OrthogonalTransform(
        matrices=high if low is None else DoubleDouble(high, low),
        is_kept=stored["kept"].astype(bool),
        tolerances=stored["tolerances"],
        required_precision=stored["precision"].astype(int),
        q_cancellation=stored["q_loss"],
        residual_cancellation=stored["residual_loss"],
    )
    return FittedRegression(
        key=RegressionKey(
            stored["spec"], stored["response_number"], stored["spec_label"], stored["response"]
        ),
        factors=[factors[index] for index in stored["factors"]],
        response=factors[stored["response_factor"]],
        value_ranges={
            span["column"]: ValueRange(span["low"], span["high"]) for span in stored["spans"]
        },
        smearing_factors=stored["smearing"],
        coefficient_names=stored["terms"],
        column_indices=stored["columns"].astype(np.intp),
        transform=transform,
        sandwich=stored["sandwich"],
        self_fitted=stored["self_fitted"],
        variance=stored["variance"],
        critical_values=stored["critical"],
        rank=stored["rank"],
        link=LINKS[stored["link"]] if stored.get("link") else None,
        has_estimates=stored.get("has_estimates"),
    )
