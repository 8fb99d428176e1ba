"""Serialization of expressions, factors and transforms: as parsed trees, never as code."""

from typing import Any

import numpy as np

from gramfit.data.group_index import GroupIndex
from gramfit.formula.expression import Node
from gramfit.formula.factors import Factor
from gramfit.formula.transforms import (
    NaturalSpline,
    OrthogonalPolynomial,
    Spline,
    Standardization,
    Transform,
)
from gramfit.numerics.double_double import DoubleDouble

JsonObject = dict[str, Any]


def serialize_node(node: Node) -> JsonObject:
    args = list(map(serialize_node, node.args))
    return {"op": node.op, "args": args, "value": node.value, "text": node.text}


def deserialize_node(stored: JsonObject) -> Node:
    args = tuple(map(deserialize_node, stored["args"]))
    return Node(stored["op"], args, _convert_lists_to_tuples(stored["value"]), stored["text"])


def serialize_factor(factor: Factor) -> JsonObject:
    return {
        "name": factor.name,
        "node": serialize_node(factor.node),
        "categorical": factor.is_categorical,
        "references": factor.references,
        "order": factor.level_order,
        "event": factor.period_name,
        "times": factor.multiplier and serialize_factor(factor.multiplier),
    }


def deserialize_factor(stored: JsonObject) -> Factor:
    return Factor(
        name=stored["name"],
        node=deserialize_node(stored["node"]),
        is_categorical=stored["categorical"],
        references=_convert_lists_to_tuples(stored["references"]),
        level_order=_convert_lists_to_tuples(stored["order"]),
        period_name=stored["event"],
        multiplier=stored["times"] and deserialize_factor(stored["times"]),
    )


def serialize_transform(transform: Transform) -> JsonObject:
    return _serialize_state(transform) | {"by_group": transform.groups is not None}


def _serialize_state(transform: Transform) -> JsonObject:
    """Return the state of `transform`. Its origin, a value of a fitted row, moves to the mean."""
    match transform:
        case Standardization(origin, center, scale):
            mean = DoubleDouble.from_value(origin) + center
            return {"kind": "standardised", "mean": [mean.high, mean.low], "scale": scale}
        case OrthogonalPolynomial(origin, centers, scales, constant):
            mean_origin = origin + centers[:, 0]
            recurrence = {"centres": centers + (origin - mean_origin)[:, None], "scales": scales}
            return {"kind": "orthogonal", "origin": mean_origin, "constant": constant} | recurrence
        case Spline(knots, degree):
            return {"kind": "spline", "knots": knots, "degree": degree}
        case NaturalSpline(knots):
            return {"kind": "natural spline", "knots": knots}
    raise TypeError(transform)


def deserialize_transform(stored: JsonObject, groups: GroupIndex | None) -> Transform:
    """Return the transform in `stored`.

    In format version 1, all `groups` share one state, whose arrays have no group axis.
    """
    groups = groups if stored.get("by_group") else None
    match stored["kind"]:
        case "standardised":
            high, low, scale = np.atleast_1d(*stored["mean"], stored["scale"])
            return Standardization(high, low, scale, groups=groups)
        case "orthogonal":
            origin, constant = np.atleast_1d(stored["origin"], stored["constant"])
            centers, scales = np.atleast_2d(stored["centres"], stored["scales"])
            return OrthogonalPolynomial(origin, centers, scales, constant, groups=groups)
        case "spline":
            return Spline(np.atleast_2d(stored["knots"]), stored["degree"], groups=groups)
        case "natural spline":
            return NaturalSpline(np.atleast_2d(stored["knots"]), groups=groups)
    raise ValueError(stored["kind"])


def _convert_lists_to_tuples(value: Any) -> Any:
    return tuple(map(_convert_lists_to_tuples, value)) if isinstance(value, list) else value
