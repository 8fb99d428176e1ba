"""Removing the `by` groups that have no fitted row, whose labels a saved model must not hold."""

from dataclasses import fields, replace
from typing import Any

import numpy as np
import polars as pl

from gramfit.arrays import BoolArray
from gramfit.data.group_index import GroupIndex
from gramfit.formula.transforms import Transform
from gramfit.inference.prediction import FittedRegression, Predictor
from gramfit.passes.covariate_statistics import ValueRange


def drop_unfitted_groups(
    tables: dict[str, pl.DataFrame], predictors: list[Predictor]
) -> tuple[dict[str, pl.DataFrame], list[Predictor]]:
    """Return `tables` and `predictors` without the groups in which no spec fitted a row."""
    metrics = tables["metrics"]
    fitted_labels = {"", *metrics.filter(pl.col("n") > 0)["group"]}  # "" stands for no group
    if fitted_labels.issuperset(metrics["group"]):
        return tables, predictors
    is_fitted = pl.col("group").is_in(list(fitted_labels))
    fitted_tables = {
        name: table.filter(is_fitted) if "group" in table.columns else table
        for name, table in tables.items()
    }
    return fitted_tables, [_select_groups(predictor, fitted_labels) for predictor in predictors]


def _select_groups(predictor: Predictor, labels: set[str]) -> Predictor:
    encoder = predictor.prediction_encoder.encoder
    if encoder.groups is None:
        return predictor
    group_mask = np.array([label in labels for label in encoder.group_labels])
    key_values = (values[group_mask] for values in encoder.groups.combinations.decode_columns())
    groups, _ = GroupIndex.from_columns(encoder.by, dict(zip(encoder.by, key_values)))
    if linearization := encoder.linearization:
        linearization = replace(linearization, parameters=linearization.parameters[group_mask])
        encoder = replace(encoder, linearization=linearization, convergence=None)
    transforms = {
        node: _select_transform_groups(transform, group_mask, groups)
        for node, transform in encoder.transforms.items()
    }
    encoder = replace(
        encoder,
        random_factors=tuple(factor.select_groups(group_mask) for factor in encoder.random_factors),
    )
    return replace(
        predictor,
        prediction_encoder=replace(
            predictor.prediction_encoder,
            encoder=replace(encoder, groups=groups, transforms=transforms),
        ),
        regressions=[_select_fits(regression, group_mask) for regression in predictor.regressions],
    )


def _select_transform_groups(
    transform: Transform, group_mask: BoolArray, groups: GroupIndex
) -> Transform:
    if transform.groups is None:
        return transform
    return replace(transform, groups=groups, **_mask_arrays(transform, group_mask))


def _select_fits(regression: FittedRegression, group_mask: BoolArray) -> FittedRegression:
    spans = {
        name: ValueRange(span.low[group_mask], span.high[group_mask])
        for name, span in regression.value_ranges.items()
    }
    arrays = _mask_arrays(regression, group_mask, shared_fields=("column_indices",))
    return replace(
        regression, transform=regression.transform[group_mask], value_ranges=spans, **arrays
    )


def _mask_arrays(
    state: Transform | FittedRegression, group_mask: BoolArray, shared_fields: tuple[str, ...] = ()
) -> dict[str, Any]:
    """Return the array fields of `state`, whose first axis is the group's, at `group_mask`."""
    values = {field.name: getattr(state, field.name) for field in fields(state)}
    return {
        name: value[group_mask]
        for name, value in values.items()
        if isinstance(value, np.ndarray) and name not in shared_fields
    }
