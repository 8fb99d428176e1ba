"""The summary of a model that the index, the terminal and publication tables use."""

from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from gramfit.inference.fitted_model import FittedModel
from gramfit.inference.model_selection import SELECTION_CRITERIA, list_event_factors
from gramfit.tables.random_effects import build_variance_components_table
from gramfit.tables.spec_metadata import (
    SpecMetadata,
    collect_spec_metadata,
    compute_sample_statistics,
)

MAX_COMPLETE_FITS, TRUNCATED_FIT_COUNT, MAX_HEADLINE_FITS = 60, 20, 6
FIT_KEY_COLUMNS = ["spec", "group", "response"]  # the columns that identify a fit


@dataclass(frozen=True)
class ModelSummary:
    """A model's counts, and the metrics and coefficients of all or some of its fits."""

    name: str
    spec_count: int
    fit_count: int
    by: tuple[str, ...]
    # These cover every fit, or else the top-ranked. The metrics gain dataset, effects, offset,
    # is_event_study, y_mean and clusters.
    metrics: pl.DataFrame
    coefficients: pl.DataFrame
    variable_labels: frozenset[tuple[str, str]]  # each with its factor, response or fixed effect
    columns: frozenset[str]  # those of the data that these fits use
    spec_metadata: dict[tuple[int, str], SpecMetadata]  # by spec and response
    variance_components: pl.DataFrame  # of mixed models, with each factor's `level_count`

    @property
    def is_complete(self) -> bool:
        return self.metrics.height == self.fit_count

    @property
    def has_best(self) -> bool:
        return bool(self.metrics["best"].any())

    def get_coefficients(self, fit: dict[str, object]) -> pl.DataFrame:
        return self.coefficients.filter(**{key: fit[key] for key in FIT_KEY_COLUMNS})

    def get_variance_components(self, fit: dict[str, object]) -> pl.DataFrame:
        return select_variance_components(self.variance_components, fit)

    def select_headline_fits(self) -> pl.DataFrame:
        """Return the metrics of the best fits; without those, of all fits if the specs are few."""
        if self.has_best and not self.by:
            return self.metrics.filter("best")
        return (
            self.metrics.clear() if self.by or self.spec_count > MAX_HEADLINE_FITS else self.metrics
        )


def select_variance_components(table: pl.DataFrame, fit: dict[str, object]) -> pl.DataFrame:
    """Return the rows of `table` for `fit`; none unless it is a mixed model with estimates."""
    if table.is_empty() or fit["sigma"] is None:
        return table.clear()
    return table.filter(**{key: fit[key] for key in FIT_KEY_COLUMNS}).fill_nan(None)


def select_top_fits(metrics: pl.DataFrame, max_count: int) -> pl.DataFrame:
    """Return up to `max_count` fits: the best if model selection ranks them, else the first."""
    if metrics.height <= max_count or (metrics["group"] != "").any() or not metrics["best"].any():
        return metrics.head(max_count)
    order = [pl.col(criterion).fill_nan(None) for criterion in SELECTION_CRITERIA]
    return metrics.sort(~pl.col("best"), *order, nulls_last=True, maintain_order=True).head(
        max_count
    )


def summarize_model(
    model: FittedModel, metrics: pl.DataFrame, coefficients: pl.DataFrame
) -> ModelSummary:
    """Return the summary of `model`, given its full `metrics` and `coefficients` tables."""
    by_spec = {regression.spec.number: regression for regression in model.plan.regressions}
    by = next((design.selection.by for design in model.plan.designs if design.selection.by), ())
    selected_metrics = (
        metrics
        if metrics.height <= MAX_COMPLETE_FITS
        else select_top_fits(metrics, TRUNCATED_FIT_COUNT)
    )
    regressions = [by_spec[number] for number in selected_metrics["spec"]]
    effects = [list(map("^".join, regression.formula.effects)) for regression in regressions]
    offsets = (regression.formula.offset for regression in regressions)
    selected_metrics = selected_metrics.with_columns(
        dataset=pl.Series([regression.spec.dataset for regression in regressions]),
        effects=pl.Series(effects, dtype=pl.List(pl.String)),
        is_event_study=pl.Series(
            [bool(list_event_factors(regression)) for regression in regressions]
        ),
        offset=pl.Series([offset.name if offset else "" for offset in offsets], dtype=pl.String),
    )
    selected_keys = set(selected_metrics.select("spec", "response").rows())
    selected_metrics = selected_metrics.join(
        compute_sample_statistics(model, selected_keys),
        FIT_KEY_COLUMNS,
        "left",
        maintain_order="left",
    )
    terms = coefficients.join(
        selected_metrics.select(FIT_KEY_COLUMNS),
        on=FIT_KEY_COLUMNS,
        how="semi",
        maintain_order="left",
    )
    tables = selected_metrics.fill_nan(None), terms.fill_nan(None)
    labels = frozenset(_iter_variable_labels(model, set(selected_metrics["spec"])))
    spec_metadata = collect_spec_metadata(model, selected_keys)
    columns = frozenset(name for metadata in spec_metadata.values() for name in metadata.columns)
    variances = (
        build_variance_components_table(model, set(selected_metrics["spec"]), with_levels=True)
        if any(regression.formula.random_terms for regression in regressions)
        else pl.DataFrame()
    )
    return ModelSummary(
        model.name,
        len(by_spec),
        metrics.height,
        by,
        *tables,
        labels,
        columns,
        spec_metadata,
        variances,
    )


def _iter_variable_labels(model: FittedModel, spec_numbers: set[int]) -> Iterator[tuple[str, str]]:
    """Yield each variable of `spec_numbers` with its label from the data file."""
    for design in model.plan.designs:
        codebooks = design.encoder.schema.codebooks
        if not any(codebook.variable_label for codebook in codebooks.values()):
            continue
        for regression in design.regressions:
            if regression.spec.number in spec_numbers:
                factors = regression.factors
                columns = {
                    factor.name: factor.node.value
                    for factor in factors
                    if factor.node.op == "column"
                }
                used_columns = {
                    name
                    for expression in regression.required_expressions
                    for name in expression.columns
                }
                columns |= {name: name for name in used_columns.difference(columns.values())}
                for name, column in columns.items():
                    if column in codebooks and (label := codebooks[column].variable_label):
                        yield name, label
