"""The tables of marginal means, their contrasts, and average slopes."""

from collections.abc import Container, Iterator, Mapping

import numpy as np
import polars as pl

from gramfit.arrays import Array
from gramfit.config.expansion import OutputResolver
from gramfit.config.spec import split_means
from gramfit.design.variables import find_groupings
from gramfit.inference.estimands import Estimands
from gramfit.inference.fit_result import FitResult
from gramfit.inference.fitted_model import FittedModel
from gramfit.inference.marginal_means import MarginalMeans, list_level_labels
from gramfit.inference.slopes import Slopes, build_slopes
from gramfit.passes.covariate_statistics import CovariateStatistics
from gramfit.tables.csv_writer import KEY_COLUMNS, create_empty_table
from gramfit.tables.key_columns import (
    build_batch_keys,
    build_numeric_columns,
    build_text_column,
    concat_sorted,
)

_MEAN_COLUMNS = (
    "estimate",
    "std_error",
    "df",
    "conf_low",
    "conf_high",
    "letters",
    "response_estimate",
    "response_conf_low",
    "response_conf_high",
    "note",
)
_CONTRAST_COLUMNS = ("estimate", "std_error", "df", "p_value", "conf_low", "conf_high", "note")
_SLOPE_COLUMNS = ("estimate", "std_error", "p_value", "conf_low", "conf_high", "note")
SpecNumbers = Container[int] | None  # by number; None for all


def build_means_table(
    model: FittedModel, outputs: OutputResolver, spec_numbers: SpecNumbers = None
) -> pl.DataFrame:
    chunks = []
    for effect, effect_means in iter_requested_means(model, outputs, spec_numbers):
        labels = _build_labels(
            effect, effect_means, "level", list_level_labels(effect_means.compared)
        )
        letters = effect_means.compute_letters(_get_adjustment(effect_means, outputs))
        statistics = effect_means.compute_means() | {"letters": letters}
        columns = tuple(filter(statistics.__contains__, _MEAN_COLUMNS))
        chunks.append(_build_chunk(model.name, effect_means.means, labels, statistics, columns))
    return _concat_chunks(chunks)


def build_contrasts_table(
    model: FittedModel, outputs: OutputResolver, spec_numbers: SpecNumbers = None
) -> pl.DataFrame:
    chunks = []
    for effect, effect_means in iter_requested_means(model, outputs, spec_numbers):
        method = _get_adjustment(effect_means, outputs)
        if pairs := effect_means.list_contrast_labels(method):
            labels = _build_labels(effect, effect_means, "contrast", pairs)
            labels["scale"] = [effect_means.contrast_scale] * len(labels["contrast"])
            chunks.append(
                _build_chunk(
                    model.name,
                    effect_means.means,
                    labels,
                    effect_means.compute_contrasts(method),
                    _CONTRAST_COLUMNS,
                )
            )
    return _concat_chunks(chunks)


def _get_adjustment(effect_means: MarginalMeans, outputs: OutputResolver) -> str:
    regression = effect_means.result.regressions[effect_means.regression_index]
    return outputs.get_output_keys(regression.spec).adjust


def build_slopes_table(
    model: FittedModel, outputs: OutputResolver, spec_numbers: SpecNumbers = None
) -> pl.DataFrame:
    chunks = []
    for _, slopes in iter_requested_slopes(model, outputs, spec_numbers):
        labels = {
            "variable": [slopes.variable] * len(slopes.labels),
            "within": slopes.within,
            "contrast": slopes.labels,
        }
        statistics = slopes.compute_statistics()
        chunks.append(
            _build_chunk(model.name, slopes.estimands, labels, statistics, _SLOPE_COLUMNS)
        )
    return _concat_chunks(chunks)


def iter_requested_slopes(
    model: FittedModel, outputs: OutputResolver, spec_numbers: SpecNumbers = None
) -> Iterator[tuple[str, Slopes]]:
    """Yield each entry of `slopes` with its slopes, skipping specs that lack a variable of it."""
    for result, regression_index, covariate_statistics in _iter_regressions(model, spec_numbers):
        for request in outputs.get_output_keys(result.regressions[regression_index].spec).slopes:
            if slopes := build_slopes(result, regression_index, covariate_statistics, request):
                yield request, slopes


def iter_requested_means(
    model: FittedModel, outputs: OutputResolver, spec_numbers: SpecNumbers = None
) -> Iterator[tuple[str, MarginalMeans]]:
    """Yield each requested effect with its means, skipping specs that lack a category of it."""
    for result, regression_index, covariate_statistics in _iter_regressions(model, spec_numbers):
        spec = result.regressions[regression_index].spec
        for effect in outputs.get_output_keys(spec).means:
            if effect_means := build_marginal_means(
                result, regression_index, covariate_statistics, effect
            ):
                yield effect, effect_means


def build_marginal_means(
    result: FitResult, regression_index: int, covariate_statistics: CovariateStatistics, effect: str
) -> MarginalMeans | None:
    """Return the means of `effect`, such as "a | b", or None if the regression lacks a category."""
    groupings = find_groupings(
        result.regressions[regression_index].formula.factors, result.design.encoder
    )
    sides = [
        [
            next((grouping for grouping in groupings if grouping.is_named(name)), None)
            for name in side
        ]
        for side in split_means(effect)
    ]
    compared, within = (list(filter(None, side)) for side in sides)
    if len({*compared, *within}) < sum(map(len, sides)):
        return None
    return MarginalMeans(result, regression_index, covariate_statistics, compared, within)


def _iter_regressions(
    model: FittedModel, spec_numbers: SpecNumbers
) -> Iterator[tuple[FitResult, int, CovariateStatistics]]:
    for design_index, covariate_statistics in enumerate(model.covariate_statistics):
        for result in model.iter_design_results(design_index):
            for regression_index, regression in enumerate(result.regressions):
                if spec_numbers is None or regression.spec.number in spec_numbers:
                    yield result, regression_index, covariate_statistics


def _build_labels(
    effect: str, effect_means: MarginalMeans, column: str, names: list[str]
) -> dict[str, list[str]]:
    within = [level for level in list_level_labels(effect_means.within) for _ in names]
    return {
        "effect": [effect] * len(within),
        "within": within,
        column: names * (len(within) // len(names)),
    }


def _build_chunk(
    model_name: str,
    estimands: Estimands,
    labels: Mapping[str, list[str]],
    statistics: Mapping[str, Array],
    columns: tuple[str, ...],
) -> pl.DataFrame:
    result, label_count = estimands.result, len(next(iter(labels.values())))
    group_indices, label_indices = np.divmod(
        np.arange(result.design.group_count * label_count), label_count
    )
    keys = build_batch_keys(model_name, result, estimands.fit_slice.start + group_indices)
    keys += [build_text_column(name, values, label_indices) for name, values in labels.items()]
    integer_names = () if result.design.encoder.random_factors else ("df",)
    return pl.DataFrame(
        keys
        + build_numeric_columns({name: statistics[name].ravel() for name in columns}, integer_names)
    )


def _concat_chunks(chunks: list[pl.DataFrame]) -> pl.DataFrame:
    return concat_sorted(chunks) if chunks else create_empty_table(KEY_COLUMNS)
