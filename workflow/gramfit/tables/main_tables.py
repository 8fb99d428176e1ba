"""The three tables that every model has: coefficients, metrics and anova."""

import functools
from collections.abc import Callable

import numpy as np
import polars as pl

from gramfit.config.expansion import OutputResolver
from gramfit.design.regression import Regression
from gramfit.fitting.analysis_of_deviance import convert_to_deviance_tests
from gramfit.inference.anova import choose_anova_type, compute_anova
from gramfit.inference.coefficients import compute_coefficient_statistics
from gramfit.inference.event_times import list_reported_names
from gramfit.inference.fit_result import FitResult
from gramfit.inference.fitted_model import FittedModel
from gramfit.inference.metrics import compute_fit_statistics
from gramfit.inference.model_selection import compute_comparison_keys, mark_best_specs
from gramfit.inference.notes import build_fit_notes
from gramfit.parallel import map_ordered
from gramfit.tables.key_columns import (
    build_batch_keys,
    build_key_columns,
    build_numeric_columns,
    build_term_keys,
    build_text_column,
    concat_sorted,
)
from gramfit.tables.registry import MAIN_TABLES
from gramfit.tables.screen import build_screen_columns, rank_tests

_INTEGER_COLUMNS = (
    "n",
    "n_dropped",
    "n_undecided",
    "rank",
    "df_residual",
    "cv_unscored",
    "holdout_n",
    "holdout_unscored",
    "iterations",
    "n_separated",
)


def build_main_tables(
    model: FittedModel, names: tuple[str, ...] = MAIN_TABLES, outputs: OutputResolver | None = None
) -> dict[str, pl.DataFrame]:
    """Return the tables `names` of `model`. The metrics include the `COMPARISON_KEYS` columns.

    `names` may include the screen. A model with a `focus` is a screen, and has no best spec.
    """
    outputs = outputs or OutputResolver({})
    column_builders: dict[str, Callable[[str, FitResult], list[pl.Series]]] = {
        "coefficients": build_coefficient_columns,
        "metrics": _build_metrics_columns,
        "anova": functools.partial(build_anova_columns, outputs=outputs),
        "screen": functools.partial(build_screen_columns, outputs=outputs),
    }

    def tabulate(result: FitResult) -> list[pl.DataFrame]:
        return [pl.DataFrame(column_builders[name](model.name, result)) for name in names]

    parts = dict(zip(names, map(list, zip(*map_ordered(tabulate, model.iter_results())))))
    if model.plan.failed_regressions:
        for name in {"metrics", "screen"}.intersection(names):
            parts[name].append(_build_failure_metrics(model.name, model.plan.failed_regressions))
    tables = {name: concat_sorted(batch_tables) for name, batch_tables in parts.items()}
    if "screen" in tables:
        tables["screen"] = rank_tests(tables["screen"], model.plan, outputs)
    if "metrics" in tables and not outputs.has_focus:
        tables["metrics"] = mark_best_specs(tables["metrics"], model.plan.regressions)
    return tables


def build_coefficient_columns(model_name: str, result: FitResult) -> list[pl.Series]:
    names = [
        list_reported_names(regression, result.design.encoder) for regression in result.regressions
    ]
    return build_term_keys(model_name, result, names) + build_numeric_columns(
        compute_coefficient_statistics(result)
    )


def _build_metrics_columns(model_name: str, result: FitResult) -> list[pl.Series]:
    statistics, fit_indices = compute_fit_statistics(result), np.arange(len(result.n))
    formulas = [regression.spec.formula for regression in result.regressions]
    regression_indices = fit_indices // result.design.group_count
    return [
        *build_batch_keys(model_name, result),
        build_text_column("formula", formulas, regression_indices),
        *build_numeric_columns(statistics, _INTEGER_COLUMNS),
        build_text_column("vcov", [result.first_regression.covariance.label], 0 * fit_indices),
        pl.Series("best", [None] * len(fit_indices), pl.Boolean),
        pl.Series("note", build_fit_notes(result, statistics), pl.String),
        *(
            build_text_column(name, keys, regression_indices)
            for name, keys in compute_comparison_keys(result).items()
        ),
    ]


def _build_failure_metrics(model_name: str, failures: list[tuple[Regression, str]]) -> pl.DataFrame:
    regressions, notes = zip(*failures)
    formulas = pl.Series("formula", [regression.spec.formula for regression in regressions])
    keys = build_key_columns(model_name, [regression.key for regression in regressions], [""])
    return pl.DataFrame([*keys, formulas, pl.Series("note", notes)])


def build_anova_columns(
    model_name: str, result: FitResult, outputs: OutputResolver
) -> list[pl.Series]:
    anova = compute_anova(
        result,
        [
            choose_anova_type(regression, outputs.get_output_keys(regression.spec))
            for regression in result.regressions
        ],
    )
    if result.first_regression.family:
        requested_type = outputs.get_output_keys(result.first_regression.spec).anova
        anova = convert_to_deviance_tests(result, anova, requested_type)
    keys = [
        *build_batch_keys(model_name, result, anova.fit_indices),
        build_text_column("term", anova.term_names, anova.term_indices),
    ]
    return keys + build_numeric_columns(anova.statistics, ["df"])
