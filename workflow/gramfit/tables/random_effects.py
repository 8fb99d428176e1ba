"""variance_components.csv and random_effects.csv."""

from collections.abc import Container, Iterator

import numpy as np
import polars as pl

from gramfit.arrays import IndexArray
from gramfit.inference.fitted_model import FittedModel
from gramfit.inference.mixed import MixedResult
from gramfit.solving.mixed import find_level_groups
from gramfit.tables.csv_writer import KEY_COLUMNS, create_empty_table
from gramfit.tables.key_columns import (
    build_batch_keys,
    build_numeric_columns,
    build_text_column,
    concat_sorted,
    drop_sort_key,
)

RANDOM_EFFECT_COLUMNS = ("factor", "level", "term", "estimate", "std_error")


def _iter_mixed_results(model: FittedModel) -> Iterator[MixedResult]:
    return (result for result in model.iter_results() if isinstance(result, MixedResult))


def build_variance_components_table(
    model: FittedModel, spec_numbers: Container[int] | None = None, with_levels: bool = False
) -> pl.DataFrame:
    """Return the standard deviations and correlations of all specs, or of `spec_numbers`.

    `with_levels` adds `level_count`, which is zero for the residual.
    """
    tables = []
    for result in _iter_mixed_results(model):
        if spec_numbers is not None and result.first_regression.spec.number not in spec_numbers:
            continue
        factors, terms, estimates = zip(*result.iter_variance_components())
        fit_indices, term_indices = np.divmod(np.arange(len(result.n) * len(terms)), len(terms))
        columns = [
            build_text_column("factor", factors, term_indices),
            build_text_column("term", terms, term_indices),
            *build_numeric_columns({"estimate": np.transpose(estimates)}),
        ]
        if with_levels:
            level_counts = [_count_levels(result, name) for name in factors]
            columns.append(pl.Series("level_count", np.transpose(level_counts).ravel()))
        tables.append(pl.DataFrame(build_batch_keys(model.name, result, fit_indices) + columns))
    return (
        concat_sorted(tables)
        if tables
        else create_empty_table([*KEY_COLUMNS, "factor", "term", "estimate"])
    )


def _count_levels(result: MixedResult, factor_name: str) -> IndexArray:
    """Return the number of levels of the grouping factor `factor_name` in each fit: (fits,)."""
    for factor in result.random_factors:
        if factor.name == factor_name:
            return np.bincount(find_level_groups(result.design, factor), minlength=len(result.n))
    return np.zeros(len(result.n), np.intp)


def iter_random_effect_chunks(model: FittedModel) -> Iterator[pl.DataFrame]:
    """Yield the predicted effects of each regression and grouping factor."""
    for result in _iter_mixed_results(model):
        encoder = result.design.encoder
        for factor in result.random_factors:
            estimates, std_errors = result.predict_effects(factor)
            levels, term_indices = np.divmod(np.arange(estimates.size), len(factor.columns))
            labels = factor.levels.format_labels(encoder.schema, skip=len(encoder.by))
            fit_indices = find_level_groups(result.design, factor)[levels]
            yield drop_sort_key(
                [
                    *build_batch_keys(model.name, result, fit_indices),
                    build_text_column("factor", [factor.name], 0 * levels),
                    build_text_column("level", labels, levels),
                    build_text_column("term", factor.column_names, term_indices),
                    *build_numeric_columns({"estimate": estimates, "std_error": std_errors}),
                ]
            )
