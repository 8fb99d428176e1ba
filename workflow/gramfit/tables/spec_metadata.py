"""The metadata of a fit that publication tables show, beyond its metrics and coefficients."""

from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from gramfit.arrays import FloatArray
from gramfit.config.spec import Spec
from gramfit.design.categories import Category
from gramfit.design.regression import Regression
from gramfit.formula.factors import Factor
from gramfit.inference.fit_result import FitResult
from gramfit.inference.fitted_model import FittedModel
from gramfit.inference.metrics import compute_fit_statistics
from gramfit.inference.notes import build_fit_notes
from gramfit.tables.key_columns import build_batch_keys, build_numeric_columns, drop_sort_key
from gramfit.tables.main_tables import build_coefficient_columns

EffectColumns = tuple[str, ...]  # a column, or several combined
RegressionFilter = Container[tuple[int, str]]  # regressions, by spec and response


@dataclass(frozen=True)
class SpecMetadata:
    """The specification of a regression: its estimator, fixed effects and instruments."""

    spec: Spec
    estimator: str
    columns: frozenset[str]  # the data columns that it reads
    covariance_columns: tuple[str, ...]  # those that its covariance names
    absorbed: tuple[EffectColumns, ...]
    dummies: dict[EffectColumns, list[str]]  # the effects that are terms, with their coefficients
    references: dict[str, str]  # the levels that have no coefficient, by the factor's name
    instrumented: list[str]
    instruments: list[str]
    is_staggered: bool


def collect_spec_metadata(
    model: FittedModel, requested_keys: RegressionFilter
) -> dict[tuple[int, str], SpecMetadata]:
    return {
        _get_key(regression): _build_metadata(regression, design.encoder.categories)
        for design in model.plan.designs
        for regression in design.regressions
        if _get_key(regression) in requested_keys
    }


def _get_key(regression: Regression) -> tuple[int, str]:
    return regression.spec.number, regression.response.name


def _get_estimator_name(regression: Regression) -> str:
    if regression.formula.random_terms:
        return "REML" if regression.spec.reml else "ML"
    return "nonlinear least squares" if regression.formula.curve else regression.estimator.name


def _build_metadata(regression: Regression, categories: Mapping[Factor, Category]) -> SpecMetadata:
    def is_effect(factor: Factor) -> bool:
        is_event_study = factor.multiplier or factor.is_staggered or len(factor.references) > 1
        return factor in categories and not is_event_study

    def get_variable_name(factor: Factor) -> str:
        return str(factor.node.value) if factor.node.op == "column" else factor.name

    return SpecMetadata(
        spec=regression.spec,
        estimator=_get_estimator_name(regression),
        columns=frozenset(
            name for expression in regression.required_expressions for name in expression.columns
        ),
        covariance_columns=regression.covariance.columns,
        absorbed=regression.formula.effects,
        dummies={
            tuple(map(get_variable_name, term.factors)): term.names
            for term in regression.terms
            if term.factors and all(map(is_effect, term.factors))
        },
        references={
            factor.period_name or factor.name: ", ".join(
                map(category.names.__getitem__, category.references)
            )
            for term in regression.terms
            for factor in term.factors
            if (category := categories.get(factor)) and not factor.is_staggered
        },
        instrumented=[term.name for term in regression.instrumented],
        instruments=[term.name for term in regression.instruments],
        is_staggered=bool(regression.formula.sunab_factor),
    )


def compute_sample_statistics(model: FittedModel, requested_keys: RegressionFilter) -> pl.DataFrame:
    """Return each fit's `y_mean`, and `clusters`: its cluster count per clustering variable."""
    results = (
        result
        for result in model.iter_results()
        if any(_get_key(regression) in requested_keys for regression in result.regressions)
    )
    tables = (
        drop_sort_key([*build_batch_keys(model.name, result), *_build_sample_columns(result)])
        for result in results
    )
    schema = {"spec": pl.Int64, "group": pl.String, "response": pl.String, "y_mean": pl.Float64}
    empty = pl.DataFrame(schema=schema | {"clusters": pl.List(pl.Int64)})
    return pl.concat([empty, *(table[empty.columns] for table in tables)], how="vertical_relaxed")


def iter_first_stage_tables(
    model: FittedModel, key: tuple[int, str]
) -> Iterator[tuple[SpecMetadata, pl.DataFrame, pl.DataFrame]]:
    """Yield the metadata, metrics and coefficients of each first stage of regression `key`."""
    for result in model.iter_first_stages():
        design = result.design
        stage_regressions = [
            regression for regression in result.regressions if regression.spec.number == key[0]
        ]
        if not (stage_regressions and key in map(_get_key, design.regressions)):
            continue
        statistics = compute_fit_statistics(result)
        notes = pl.Series("note", build_fit_notes(result, statistics), pl.String)
        statistics["first_stage_f"] = result.compute_instrument_f()
        columns = [
            *build_batch_keys(model.name, result),
            *build_numeric_columns(statistics),
            *_build_sample_columns(result),
        ]
        tables = (
            drop_sort_key([*columns, notes]),
            drop_sort_key(build_coefficient_columns(model.name, result)),
        )
        for regression in stage_regressions:
            metrics, terms = (
                table.filter(spec=key[0], response=regression.response.name) for table in tables
            )
            yield _build_metadata(regression, design.encoder.categories), metrics, terms


def _build_sample_columns(result: FitResult) -> list[pl.Series]:
    return [pl.Series("y_mean", _compute_y_mean(result)), _count_clusters(result)]


def _compute_y_mean(result: FitResult) -> FloatArray:
    """Return each fit's weighted mean response; NaN with an offset, which the sums include."""
    if reweighting := result.design.encoder.reweighting:  # its sums are of the working response
        return np.where(result.is_identified, reweighting.response_mean, np.nan)
    totals = result.select_fit_columns(result.grams.unshifted[:, 0])[:, -1]
    weights = result.tile_by_fit(result.grams.weights)
    has_offset = [bool(regression.formula.offset) for regression in result.regressions]
    is_known = (weights > 0) & ~np.repeat(has_offset, result.design.group_count)
    return np.asarray(totals / np.where(is_known, weights, np.nan))


def _count_clusters(result: FitResult) -> pl.Series:
    covariance, design = result.first_regression.covariance, result.design
    # A third set is the pairs of two-way clusters, and Newey-West's windows are no clusters.
    cluster_sets = design.layout.clusters[covariance][:2] if covariance.sampling_unit else []
    counts = [
        pl.Series(result.tile_by_fit(cluster_set.counts_by_group)) for cluster_set in cluster_sets
    ]
    by_fit = pl.concat_list(counts) if counts else pl.repeat([], len(result.n))
    return pl.select(clusters=by_fit.cast(pl.List(pl.Int64))).to_series()
