"""screen.csv: the test of the `focus` in every fit, smallest p-value first."""

from itertools import chain, starmap

import numpy as np
import polars as pl

from gramfit.config.expansion import OutputResolver
from gramfit.design.plan import FitPlan
from gramfit.errors import FormulaError, suggest_name
from gramfit.inference.coefficients import compute_ratios
from gramfit.inference.fit_result import FitResult
from gramfit.inference.focus import Focus, build_focus, compute_focus_tests, find_focus
from gramfit.inference.multiple_comparisons import adjust_p_values
from gramfit.tables.csv_writer import KEY_COLUMNS
from gramfit.tables.key_columns import build_batch_keys, build_numeric_columns, build_text_column

_COLUMNS = (
    *KEY_COLUMNS, "term", "n", "estimate", "std_error", "df", "f_statistic", "p_value",
    "p_adjusted", "conf_low", "conf_high", "contrast", "note",
)  # fmt: skip
_MISSING_TERM_NOTE = "this spec does not have the term"


def build_screen_columns(
    model_name: str, result: FitResult, outputs: OutputResolver
) -> list[pl.Series]:
    foci = _build_foci(result, outputs)
    tests = compute_focus_tests(result, foci)
    if result.link.ratio_name:
        tests |= compute_ratios(result.link, tests)
    regression_indices = np.arange(len(result.n)) // result.design.group_count
    is_constant = result.select_fit_columns(result.grams.centered_squares)[:, -1] == 0
    notes = {
        _MISSING_TERM_NOTE: np.array([not focus.name for focus in foci])[regression_indices],
        "no rows are left to fit": result.n == 0,
        "the fit has no estimates": ~result.is_identified & bool(result.first_regression.family),
        "the response is constant": is_constant & np.isnan(tests["p_value"]),
    }
    note = np.select(list(notes.values()), list(notes), tests.pop("note").astype(str))
    return [
        *build_batch_keys(model_name, result),
        build_text_column("term", [focus.name for focus in foci], regression_indices),
        build_text_column("contrast", [focus.contrast for focus in foci], regression_indices),
        *build_numeric_columns({"n": result.n, **tests}, ["n", "df"]),
        pl.Series("note", note, pl.String),
    ]


def _build_foci(result: FitResult, outputs: OutputResolver) -> list[Focus]:
    foci, previous = [], None
    for regression in result.regressions:
        if not (
            previous and regression.spec is previous.spec and regression.terms is previous.terms
        ):
            name, previous = outputs.get_focus(regression.spec), regression
            focus = build_focus(regression, result.design.encoder, name) if name else Focus()
        foci.append(focus)
    return foci


def check_focus(plan: FitPlan, outputs: OutputResolver) -> None:
    """Raise if no spec has the `focus` term."""
    if not outputs.has_focus:
        return
    requests = (
        (regression, focus)
        for design in plan.designs
        for regression in design.regressions
        if (focus := outputs.get_focus(regression.spec))
    )
    if (first_request := next(requests, None)) and not any(
        starmap(find_focus, chain([first_request], requests))
    ):
        hint = suggest_name(first_request[1], [term.name for term in first_request[0].terms])
        raise FormulaError(f"focus: there is no term {first_request[1]!r}. {hint}")


def rank_tests(tests: pl.DataFrame, plan: FitPlan, outputs: OutputResolver) -> pl.DataFrame:
    """Return `tests` with adjusted p-values, sorted. A fit without one is last, and not counted."""
    first_with_focus = next(
        regression
        for regression in plan.regressions
        if outputs.get_output_keys(regression.spec).focus
    )
    method = outputs.get_output_keys(first_with_focus.spec).adjust
    p_values = tests["p_value"].to_numpy()[None]
    adjusted = adjust_p_values("BH" if method in ("tukey", "dunnett") else method, p_values)[0]
    table = tests.with_columns(p_adjusted=adjusted).select(*_COLUMNS, pl.col("^exp_.*$"))
    # Extreme p-values underflow to zero, so F breaks the ties.
    order = pl.col("p_value").fill_nan(None), -pl.col("f_statistic").fill_nan(None)
    return table.sort(*order, nulls_last=True, maintain_order=True)
