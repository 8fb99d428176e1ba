"""Serialization of an encoder, with only the columns and labels that predictions need."""

import functools
from collections import defaultdict
from collections.abc import Iterable, Mapping

import numpy as np
import polars as pl
lazy from scipy import sparse

from gramfit.arrays import Array, FloatArray
from gramfit.config.base import ensure_list
from gramfit.config.steps import Panel
from gramfit.data.codebook import Codebook
from gramfit.data.group_index import GroupIndex
from gramfit.data.schema import Labels, Schema
from gramfit.design.categories import Category
from gramfit.design.columns import FactorColumn
from gramfit.design.effect_covariance import EffectCovariance
from gramfit.design.encoder import Encoder
from gramfit.design.linearization import Linearization
from gramfit.design.random_effects import LevelEffects, RandomFactor
from gramfit.design.row_selection import RowWeights
from gramfit.formula.expression import Node
from gramfit.formula.factors import Factor
from gramfit.formula.mean_function import MeanFunction
from gramfit.numerics.keys import Levels
from gramfit.saved import formulas
from gramfit.saved.formulas import JsonObject
from gramfit.text import fold_name, normalize_name


def serialize_encoder(encoder: Encoder, factor_indices: Mapping[Factor, int]) -> JsonObject:
    """Return `encoder` as a JSON object. A factor is stored as its index in `factor_indices`."""
    fitted_levels, weights = _collect_fitted_levels(encoder), encoder.weights
    kept_codes = select_kept_codes(encoder.schema, fitted_levels)
    recode = functools.partial(_recode, kept_codes)

    def serialize_part(part: FactorColumn) -> JsonObject:
        level = part.level
        if level is not None:
            level = float(recode(_get_column_name(part.factor), [level])[0])
        return {"factor": factor_indices[part.factor], "level": level, "position": part.basis_index}

    nodes = [
        factor.node for parent in factor_indices for factor in (parent, parent.multiplier) if factor
    ]
    nodes += [weights.node] if weights else []
    return serialize_schema(encoder.schema, list_columns(encoder), fitted_levels, nodes) | {
        "transforms": [
            {"node": formulas.serialize_node(node)} | formulas.serialize_transform(transform)
            for node, transform in encoder.transforms.items()
        ],
        "categories": [
            {
                "factor": factor_indices[factor],
                "levels": recode(_get_column_name(factor), list(category.names)),
                "names": list(category.names.values()),
                "references": recode(_get_column_name(factor), category.references),
            }
            for factor, category in encoder.categories.items()
        ],
        "products": [list(map(serialize_part, product)) for product in encoder.products],
        "responses": [factor_indices[response] for response in encoder.responses],
        "shift": encoder.shift,
        "curve": encoder.linearization and _serialize_linearization(encoder.linearization),
        "weights": weights
        and {
            "node": formulas.serialize_node(weights.node),
            "kind": weights.kind,
            "text": weights.text,
        },
        "groups": encoder.groups and serialize_group_index(encoder.groups, kept_codes),
        "effects": [serialize_group_index(keys, kept_codes) for keys in encoder.effects],
        "random_factors": [
            _serialize_random_factor(factor, kept_codes) for factor in encoder.random_factors
        ],
        "effect_covariance": encoder.effect_covariance
        and _serialize_effect_covariance(encoder.effect_covariance),
    }


def deserialize_encoder(stored: JsonObject, factors: list[Factor]) -> Encoder:
    def deserialize_part(part: JsonObject) -> FactorColumn:
        return FactorColumn(factors[part["factor"]], part["level"], part["position"])

    weights, covariance = stored["weights"], stored.get("effect_covariance")
    groups = stored["groups"] and deserialize_group_index(stored["groups"])
    return Encoder(
        schema=deserialize_schema(stored),
        transforms={
            formulas.deserialize_node(transform["node"]): formulas.deserialize_transform(
                transform, groups
            )
            for transform in stored["transforms"]
        },
        categories={
            factors[category["factor"]]: Category(
                Levels.from_values(category["levels"]),
                dict(zip(category["levels"].tolist(), category["names"])),
                tuple(category["references"].tolist()),
            )
            for category in stored["categories"]
        },
        products=[tuple(map(deserialize_part, product)) for product in stored["products"]],
        responses=[factors[index] for index in stored["responses"]],
        shift=stored["shift"],
        linearization=_deserialize_linearization(stored["curve"]) if stored.get("curve") else None,
        weights=weights
        and RowWeights(
            formulas.deserialize_node(weights["node"]), weights["kind"], weights["text"]
        ),
        groups=groups,
        effects=list(map(deserialize_group_index, stored["effects"])),
        random_factors=tuple(map(_deserialize_random_factor, stored.get("random_factors", ()))),
        effect_covariance=_deserialize_effect_covariance(covariance) if covariance else None,
    )


def _serialize_linearization(linearization: Linearization) -> JsonObject:
    return {
        "node": formulas.serialize_node(linearization.function.node),
        "names": linearization.function.parameter_names,
        "parameters": linearization.parameters,
    }


def _deserialize_linearization(stored: JsonObject) -> Linearization:
    function = MeanFunction(formulas.deserialize_node(stored["node"]), tuple(stored["names"]))
    return Linearization(function, stored["parameters"])


def _serialize_random_factor(
    factor: RandomFactor, kept_codes: Mapping[str | None, Array]
) -> JsonObject:
    assert factor.effects
    return {
        "name": factor.name,
        "levels": serialize_group_index(factor.levels, kept_codes),
        "terms": factor.column_names,
        "columns": factor.columns,
        "blocks": factor.blocks,
        "covariances": factor.effects.covariances,
        "column_effects": factor.effects.column_effects,
        "conditional_covariances": factor.effects.conditional_covariances,
    }


def _deserialize_random_factor(stored: JsonObject) -> RandomFactor:
    return RandomFactor(
        stored["name"],
        deserialize_group_index(stored["levels"]),
        stored["terms"],
        stored["columns"].astype(np.intp),
        stored["blocks"].astype(np.intp),
        LevelEffects(
            stored["covariances"], stored["column_effects"], stored["conditional_covariances"]
        ),
    )


def _serialize_effect_covariance(covariance: EffectCovariance) -> JsonObject:
    return {
        "loadings": [
            [matrix.data, matrix.indices, matrix.indptr] for matrix in covariance.loadings
        ],
        "entries": covariance.entries,
        "row_offsets": covariance.row_offsets,
    }


def _deserialize_effect_covariance(stored: JsonObject) -> EffectCovariance:
    row_offsets, loadings = stored["row_offsets"].astype(np.intp), []
    for values, indices, row_starts in stored["loadings"]:
        arrays = values, indices.astype(np.intp), row_starts.astype(np.intp)
        loadings.append(matrix := sparse.csr_array(arrays, (len(row_starts) - 1, len(row_offsets))))
        matrix.check_format()  # SciPy's products do not check the indices' bounds
    return EffectCovariance(tuple(loadings), stored["entries"], row_offsets)


def list_columns(encoder: Encoder) -> list[str]:
    """Return the columns that `encoder` may read from new rows."""
    names = [*encoder.input_columns, *(encoder.weights.node.columns if encoder.weights else ())]
    return names + [name for response in encoder.responses for name in response.columns]


def serialize_schema(
    schema: Schema, names: Iterable[str], levels: Mapping[str | None, Array], nodes: list[Node]
) -> JsonObject:
    """Store the columns `names`, with only the labels of `levels` and those that `nodes` need."""
    quoted_texts = _list_quoted_texts(nodes)
    comparisons = (
        inner for node in nodes for inner in node.walk() if inner.op in ("<", "<=", ">", ">=")
    )
    compared_names = {fold_name(name) for node in comparisons for name in node.columns}
    kept_codes = select_kept_codes(schema, levels)
    return {
        "dataset": schema.dataset,
        "panel": schema.panel and schema.panel.model_dump(mode="json"),
        "columns": [
            _serialize_column(
                schema, name, kept_codes, is_compared=fold_name(name) in compared_names
            )
            | _serialize_codebook(schema.codebooks[name], levels.get(name), quoted_texts)
            for name in dict.fromkeys(names)
        ],
    }


def select_kept_codes(
    schema: Schema, levels: Mapping[str | None, Array]
) -> dict[str | None, Array]:
    """Return, for each category column of `schema`, the codes of the labels to store."""
    return {name: levels.get(name, np.empty(0)) for name in schema.labels}


def deserialize_schema(stored: JsonObject) -> Schema:
    labels = {
        column["name"]: Labels(
            pl.Series(column["labels"], dtype=pl.String),
            column["values"],
            column["folds_case"],
            tuple(column.get("order", ())),
        )
        for column in stored["columns"]
        if column["kind"] == "category"
    }
    kinds = {column["name"]: column["kind"] for column in stored["columns"]}
    codebooks = {column["name"]: _deserialize_codebook(column) for column in stored["columns"]}
    panel = stored["panel"] and Panel.model_validate(stored["panel"])
    return Schema(stored["dataset"], kinds, labels, codebooks, panel)


def serialize_group_index(keys: GroupIndex, kept_codes: Mapping[str | None, Array]) -> JsonObject:
    columns = zip(keys.names, keys.combinations.decode_columns())
    return {"columns": keys.names, "values": [_recode(kept_codes, *column) for column in columns]}


def deserialize_group_index(stored: JsonObject) -> GroupIndex:
    return GroupIndex.from_columns(
        tuple(stored["columns"]), dict(zip(stored["columns"], stored["values"]))
    )[0]


def _recode(
    kept_codes: Mapping[str | None, Array],
    column: str | None,
    values: FloatArray | list[float] | tuple[float, ...],
) -> FloatArray:
    """Return `values` as indices into `kept_codes`, which omit the labels of unfitted rows."""
    return (
        np.searchsorted(kept_codes[column], values) if column in kept_codes else np.asarray(values)
    )


def _get_column_name(factor: Factor) -> str | None:
    return factor.node.value if factor.node.op == "column" else None


def _collect_fitted_levels(encoder: Encoder) -> dict[str | None, Array]:
    """Return, by column, the sorted values that are levels, groups or fixed effects."""
    values_by_column: dict[str | None, list[Array]] = defaultdict(lambda: [np.empty(0)])
    for factor, category in encoder.categories.items():
        values_by_column[_get_column_name(factor)].append(category.levels.values)
    random_levels = (factor.levels for factor in encoder.random_factors)
    for keys in filter(None, [encoder.groups, *encoder.effects, *random_levels]):
        for name, levels in zip(keys.names, keys.combinations.levels):
            values_by_column[name].append(levels.values)
    return {
        name: Levels.from_values(np.concatenate(values)).values
        for name, values in values_by_column.items()
    }


def _list_quoted_texts(nodes: list[Node]) -> set[str]:
    """Return the string constants in `nodes`."""
    constants = (inner for node in nodes for inner in node.walk() if inner.op in ("constant", "in"))
    return {
        normalize_name(text)
        for node in constants
        for text in ensure_list(node.value)
        if isinstance(text, str)
    }


def _serialize_codebook(
    codebook: Codebook, levels: FloatArray | None, quoted_texts: set[str]
) -> JsonObject:
    """Return the entries of `codebook`; with `levels`, only their labels and `quoted_texts`."""
    fitted_codes = set() if levels is None else set(levels.tolist())
    entries = {
        "value_labels": [
            (code, label)
            for code, label in codebook.value_labels.items()
            if levels is None or code in fitted_codes or label in quoted_texts
        ],
        "periods": [(day, text) for day, text in codebook.periods.items() if day in fitted_codes],
    }
    return {key: pairs for key, pairs in entries.items() if pairs}


def _deserialize_codebook(column: JsonObject) -> Codebook:
    value_labels, periods = (dict(column.get(key, ())) for key in ("value_labels", "periods"))
    return Codebook(value_labels=value_labels, periods=periods)


def _serialize_column(
    schema: Schema, name: str, kept_codes: Mapping[str | None, Array], *, is_compared: bool
) -> JsonObject:
    """Return column `name`. Its level order names unfitted levels, so it needs `is_compared`."""
    column: JsonObject = {"name": name, "kind": schema.kinds[name]}
    if (labels := schema.labels.get(name)) is None:
        return column
    codes = kept_codes[name].astype(np.intp)
    return (
        column
        | {
            "labels": labels.texts.gather(codes).to_list(),
            "values": None if labels.values is None else labels.values[codes],
            "folds_case": labels.folds_case,
        }
        | ({"order": labels.order} if is_compared and labels.order else {})
    )
