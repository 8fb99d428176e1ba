"""Validation of a model's requested outputs against its plan, before any table is written."""

from gramfit import limits
from gramfit.config.expansion import OutputResolver
from gramfit.config.spec import split_means, split_slope
from gramfit.design.conflicts import check_formula_outputs
from gramfit.design.plan import FitPlan
from gramfit.design.slopes import find_seeds
from gramfit.design.variables import find_groupings, find_numeric_column, list_numeric_columns
from gramfit.errors import FormulaError, LimitError, suggest_name
from gramfit.inference.hypotheses import check_hypothesis, list_testable_names
from gramfit.tables.in_memory import map_term_columns
from gramfit.tables.screen import check_focus
from gramfit.text import fold_name

_TERM_COLUMN_TABLES = {"design", "normal_equations", "vcov"}


def check_outputs(plan: FitPlan, outputs: OutputResolver) -> None:
    """Raise if `outputs` names a term that no spec has, or requests a table past its limit."""
    hypotheses: dict[tuple[str, tuple[str, ...]], None] = {}
    exports: set[str] = set()
    for design in plan.designs:
        for regression in design.regressions:
            output_keys = outputs.get_output_keys(regression.spec)
            hypotheses |= dict.fromkeys(output_keys.hypotheses.items())
            exports.update(output_keys.export)
            check_formula_outputs(output_keys, regression.formula)
            if "projection" in output_keys.export:
                _check_projection(design.layout.counts.fitted)
    for table in sorted(exports & _TERM_COLUMN_TABLES):
        _check_term_columns(plan, table)
    _check_variables(plan, outputs)
    check_focus(plan, outputs)
    # A term may be absent from some specs of a grid, but not from all of them.
    names = list(
        dict.fromkeys(
            name
            for design in (plan.designs if hypotheses else ())
            for regression in design.regressions
            for name in list_testable_names(regression, design.encoder)
        )
    )
    for name, equations in hypotheses:
        check_hypothesis(name, equations, names)


def _check_variables(plan: FitPlan, outputs: OutputResolver) -> None:
    """Raise if no spec has a variable that `means` or `slopes` names."""
    output_keys = outputs.list_distinct_keys(
        regression.spec for design in plan.designs for regression in design.regressions
    )
    effects = dict.fromkeys(effect for keys in output_keys for effect in keys.means)
    requests = [split_slope(request) for keys in output_keys for request in keys.slopes]
    slopes = dict.fromkeys(name for name, _ in requests)
    if not (effects or slopes):
        return
    groupings, numeric_columns = [], []
    used_slopes: set[str] = set()
    for design in plan.designs:
        factors = {
            factor: None
            for regression in design.regressions
            for factor in regression.formula.factors
        }
        groupings += find_groupings(factors, design.encoder)
        numeric_columns += (design_columns := list_numeric_columns(factors, design.encoder))
        used_slopes.update(name for name in slopes if find_seeds(name, design_columns, design.rows))
    for effect in effects:
        category_names = [name for side in split_means(effect) for name in side]
        for name in category_names:
            if not any(grouping.is_named(name) for grouping in groupings):
                hint = suggest_name(name, (grouping.aliases[0] for grouping in groupings))
                if find_numeric_column(name, numeric_columns):
                    hint = f"Write C({name}) in the formula, or ask for `slopes`."
                raise FormulaError(f"means: {name!r} is not a category of the formula. {hint}")
        if len(set(map(fold_name, category_names))) < len(category_names):
            raise FormulaError(f"means: {effect!r} names a category twice")
    for name in (name for _, within in requests for name in within):
        if not any(grouping.is_named(name) for grouping in groupings):
            hint = suggest_name(name, (grouping.aliases[0] for grouping in groupings))
            if find_numeric_column(name, numeric_columns):
                hint = f"Write C({name}) in the formula, or test its slope in `hypotheses`."
            raise FormulaError(f"slopes: {name!r} is not a category of the formula. {hint}")
    for name in slopes:
        if name not in used_slopes and not any(grouping.is_named(name) for grouping in groupings):
            names = [*numeric_columns, *(grouping.aliases[0] for grouping in groupings)]
            hint = suggest_name(name, names)
            raise FormulaError(f"slopes: {name!r} is not a variable of the formula. {hint}")


def _check_term_columns(plan: FitPlan, table: str) -> None:
    """Raise if `table` has too many empty cells, as when each spec has its own term."""
    column_count = len(map_term_columns(plan))
    empty_cell_count = sum(
        design.group_count
        * regression.coefficient_count
        * (column_count - regression.coefficient_count)
        for design in plan.designs
        for regression in design.regressions
    )
    if empty_cell_count > limits.MAX_EMPTY_TERM_CELLS:
        raise LimitError(
            f"export: {table}.csv would have a column for each of {column_count:,} terms, and more "
            f"empty cells than the limit of {limits.MAX_EMPTY_TERM_CELLS:,}. "
            "Export it from a model of only the specs that you need."
        )


def _check_projection(row_count: int) -> None:
    if row_count > limits.MAX_PROJECTION_ROWS:
        raise LimitError(
            f"the projection of {row_count:,} rows is past the limit of "
            f"{limits.MAX_PROJECTION_ROWS:,}. "
            "`export: [fitted]` gives its diagonal (the leverage) and its product with y."
        )
