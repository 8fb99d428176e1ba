"""The optional tables that are built in memory, such as hypotheses, first_stage and vcov."""

from collections.abc import Callable, Container

import numpy as np
import polars as pl

from gramfit.arrays import Array
from gramfit.config.expansion import OutputResolver
from gramfit.config.placeholders import format_grid_value
from gramfit.design.plan import FitPlan
from gramfit.inference.fit_result import FitResult
from gramfit.inference.fitted_model import FittedModel
from gramfit.inference.hypotheses import collect_hypotheses, compute_wald_test
from gramfit.tables.csv_writer import KEY_COLUMNS, create_empty_table, disambiguate_column_names
from gramfit.tables.key_columns import (
    build_batch_keys,
    build_key_columns,
    build_numeric_columns,
    build_term_keys,
    build_text_column,
    concat_sorted,
    drop_sort_key,
)
from gramfit.tables.main_tables import build_coefficient_columns, build_main_tables


def build_hypotheses_table(
    model: FittedModel, outputs: OutputResolver, spec_numbers: Container[int] | None = None
) -> pl.DataFrame:
    """Return hypotheses.csv for `spec_numbers`; by default, for all specs."""
    tests = []
    for result in model.iter_results():
        group_indices = np.arange(result.design.group_count)
        for regression_index, regression in enumerate(result.regressions):
            if spec_numbers is not None and regression.spec.number not in spec_numbers:
                continue
            requested_hypotheses = outputs.get_output_keys(regression.spec).hypotheses
            for name, restrictions in collect_hypotheses(regression, requested_hypotheses).items():
                keys = build_batch_keys(
                    model.name, result, regression_index * len(group_indices) + group_indices
                )
                test = build_numeric_columns(
                    compute_wald_test(result, regression_index, restrictions), ["df"]
                )
                tests.append(
                    pl.DataFrame(
                        [*keys, build_text_column("hypothesis", [name], 0 * group_indices), *test]
                    )
                )
    return concat_sorted(tests) if tests else create_empty_table(KEY_COLUMNS)


def build_first_stage_table(
    model: FittedModel, outputs: OutputResolver, spec_numbers: Container[int] | None = None
) -> pl.DataFrame:
    parts = [
        pl.DataFrame(build_coefficient_columns(model.name, result))
        for result in model.iter_first_stages()
    ]
    return (
        _filter_specs(concat_sorted(parts), spec_numbers)
        if parts
        else create_empty_table(KEY_COLUMNS)
    )


def build_screen_table(
    model: FittedModel, outputs: OutputResolver, spec_numbers: Container[int] | None = None
) -> pl.DataFrame:
    if not outputs.has_focus:
        return create_empty_table(KEY_COLUMNS)
    return _filter_specs(build_main_tables(model, ("screen",), outputs)["screen"], spec_numbers)


def _filter_specs(table: pl.DataFrame, spec_numbers: Container[int] | None) -> pl.DataFrame:
    return (
        table
        if spec_numbers is None
        else table.filter([spec in spec_numbers for spec in table["spec"]])
    )


def build_specs_table(model: FittedModel, outputs: OutputResolver) -> pl.DataFrame:
    one_per_spec = list(
        {regression.spec.number: regression for regression in model.plan.regressions}.values()
    )
    keys = [
        regression.key._replace(response=" + ".join(y.name for y in regression.formula.responses))
        for regression in one_per_spec
    ]
    columns = [pl.Series("formula", [regression.spec.formula for regression in one_per_spec])]
    for key, name in disambiguate_column_names(
        one_per_spec[0].spec.grid_values, ["formula"], "grid_"
    ).items():
        columns.append(
            pl.Series(
                name,
                [
                    format_grid_value(regression.spec.grid_values[key])
                    for regression in one_per_spec
                ],
            )
        )
    return drop_sort_key(build_key_columns(model.name, keys, [""]) + columns)


def build_vcov_table(model: FittedModel, outputs: OutputResolver) -> pl.DataFrame:
    return _build_term_matrix_table(model, outputs, "vcov", lambda result: (result.vcov, {}))


def build_normal_equations_table(model: FittedModel, outputs: OutputResolver) -> pl.DataFrame:
    def get_equations(result: FitResult) -> tuple[Array, dict[str, Array]]:
        gram = result.select_fit_grams(result.grams.unshifted)
        return gram[:, :-1, :-1], {"rhs": gram[:, :-1, -1]}

    return _build_term_matrix_table(model, outputs, "normal_equations", get_equations)


def map_term_columns(plan: FitPlan) -> dict[str, str]:
    """Return the output column name of each term of any spec in `plan`."""
    names = dict.fromkeys(
        name for regression in plan.regressions for name in regression.coefficient_names
    )
    return disambiguate_column_names(names, ("term", "rhs", "row"), "term_")


def _build_term_matrix_table(
    model: FittedModel,
    outputs: OutputResolver,
    table_name: str,
    get_matrices: Callable[[FitResult], tuple[Array, dict[str, Array]]],
) -> pl.DataFrame:
    """Return a table with a row and a column per term.

    `get_matrices` returns matrices of shape (fits, k, k), and any extra columns.
    """
    columns, parts = map_term_columns(model.plan), []
    column_indices = {name: index for index, name in enumerate(columns)}
    for result in model.iter_results():
        matrices, extra_columns = get_matrices(result)
        cells = np.full((*matrices.shape[:2], len(columns)), np.nan)
        for regression_index, regression in enumerate(result.regressions):
            fit_slice = result.batch.get_fit_slice(regression_index)
            cells[fit_slice, :, [column_indices[name] for name in regression.coefficient_names]] = (
                matrices[fit_slice]
            )
        by_column = dict(zip(columns.values(), np.moveaxis(cells, -1, 0)))
        keys = build_term_keys(
            model.name, result, [regression.coefficient_names for regression in result.regressions]
        )
        parts.append(pl.DataFrame(keys + build_numeric_columns(by_column | extra_columns)))
    spec_numbers = [
        regression.spec.number
        for regression in model.plan.regressions
        if outputs.has_export(regression.spec, table_name)
    ]
    return concat_sorted(parts).filter(pl.col("spec").is_in(spec_numbers))
