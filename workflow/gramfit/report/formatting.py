"""Formatting of numbers, equations and text tables for display."""

import math
from collections.abc import Callable
from typing import Any

import polars as pl

from gramfit.design.columns import INTERCEPT
from gramfit.inference.model_selection import get_selection_criterion
from gramfit.text import format_count

FitMetrics = dict[str, Any]  # a row of the metrics
LabelFunction = Callable[[str], str]  # maps a term or response name to its display label
_MAX_CELL_LENGTH = 60


def format_number(value: float | None, digits: int = 4) -> str:
    """Format `value` to at least `digits` significant digits; empty if None or not finite."""
    if value is None or not math.isfinite(value):
        return ""
    if isinstance(value, int) or 10 ** (digits - 1) <= abs(value) < 1e10:
        text = f"{value:,.0f}" if isinstance(value, int) or abs(value) >= 1e4 else f"{value:.0f}"
    else:
        text = (
            f"{value + 0.0:.{digits}g}".replace("e-0", "e-").replace("e+0", "e").replace("e+", "e")
        )
    return text.replace("-", "−")


def format_p_value(value: float | None) -> str:
    if value is None or not math.isfinite(value):
        return ""
    return "<0.001" if value < 0.001 else f"{value:.3f}"


def format_p_relation(value: float) -> str:
    """Format a p-value with its relation, as "< 0.001" or "= 0.012", to follow a "p"."""
    return "< 0.001" if value < 0.001 else f"= {format_p_value(value)}"


def select_active_terms(fit: FitMetrics, terms: pl.DataFrame) -> pl.DataFrame:
    """Return `terms`; for a lasso only the nonzero ones, largest standardized estimate first."""
    if not fit.get("lasso"):
        return terms
    is_slope, magnitude = pl.col("term") != INTERCEPT, pl.col("standardized_estimate").abs()
    active_terms = terms.filter(~is_slope | (pl.col("estimate") != 0))
    return active_terms.sort(is_slope, -magnitude, nulls_last=True, maintain_order=True)


def format_lasso_selection(fit: FitMetrics, terms: pl.DataFrame) -> list[str]:
    """Return ["k of n terms kept"] for a lasso fit, and an empty list for any other."""
    if not fit.get("lasso"):
        return []
    slopes = terms.filter(pl.col("term") != INTERCEPT)
    return [
        f"{select_active_terms(fit, slopes).height:,} of {format_count(slopes.height, 'term')} kept"
    ]


def format_equation(
    fit: FitMetrics, terms: pl.DataFrame, max_terms: int, get_label: LabelFunction = str
) -> list[str]:
    """Return the fitted equation as unbreakable segments, each a coefficient with its term."""
    estimates = select_active_terms(fit, terms).select("term", "estimate").drop_nulls().rows()
    parts = [_format_signed_term(term, value, get_label) for term, value in estimates[:max_terms]]
    parts += (
        [f"+ {format_count(len(estimates) - max_terms, 'more term')}"]
        if len(estimates) > max_terms
        else []
    )
    parts += [f"+ {fit['offset']}"] if fit["offset"] else []
    parts += [f"+ effects of {', '.join(map(get_label, fit['effects']))}"] if fit["effects"] else []
    first, *rest = parts or ["+ 0"]
    return [f"{get_label(fit['response'])} =", first[0].strip("+") + first[2:], *rest]


def _format_signed_term(term: str, value: float, get_label: LabelFunction) -> str:
    coefficient = f"{'−' if value < 0 else '+'} {format_number(abs(value), 6)}"
    # Without brackets, a label such as "Year: -3" would merge with the next sign.
    label = f"[{get_label(term)}]" if ": " in get_label(term) else get_label(term)
    return coefficient if term == INTERCEPT else f"{coefficient} {label}"


def format_estimate(term: dict[str, Any], digits: int = 6) -> str:
    """Format the estimate of `term`, a row of the coefficients table."""
    return "aliased" if term["aliased"] else format_number(term["estimate"], digits)


def get_overidentification_name(fit: FitMetrics) -> str:
    """Return the name of the test in `fit["sargan_p_value"]`, which depends on its `vcov`."""
    return "Sargan" if fit["vcov"] == "classical" else "Hansen J"


def format_instrument_tests(fit: FitMetrics) -> list[str]:
    """Format the instrument tests of `fit`; empty unless it is two-stage least squares."""
    labels = {
        "first_stage_f": "first-stage F",
        "wu_hausman_p_value": "Wu–Hausman p",
        "sargan_p_value": f"{get_overidentification_name(fit)} p",
    }
    statistics = {key: fit[key] for key in labels if fit.get(key) is not None}
    return [
        f"{labels[key]} "
        + (
            format_p_relation(value)
            if key.endswith("p_value")
            else f"= {format_number(value) or '∞'}"
        )
        for key, value in statistics.items()
    ]


def format_variance_components(components: pl.DataFrame) -> list[str]:
    """Format one fit's `components` as a line for each grouping factor, and the residual's."""
    texts: dict[str, list[str]] = {}
    for row in components.to_dicts():
        estimate = format_number(row["estimate"]) or "undefined"
        texts.setdefault(row["factor"], []).append(f"{row['term']} = {estimate}")
    return [f"{factor}: {', '.join(parts)}" for factor, parts in texts.items()]


def format_fit_label(
    fit: FitMetrics, with_response: bool = False, get_label: LabelFunction = str
) -> str:
    """Return the label that distinguishes `fit` from the other fits of its model."""
    parts = [fit["spec_label"], fit["group"], get_label(fit["response"]) if with_response else ""]
    return " · ".join(filter(None, parts))


def format_best_label(best_fit: FitMetrics) -> str:
    return f"best by {get_selection_criterion(best_fit)}"


def format_dropped_rows(fit: FitMetrics) -> list[str]:
    reasons = {"n_dropped": "dropped", "n_undecided": "that `where` could not decide"}
    return [
        f"{format_count(fit[key], 'row')} {reason}" for key, reason in reasons.items() if fit[key]
    ]


def format_text_table(table: list[list[str]]) -> list[str]:
    """Format `table` as indented lines: the first column left-aligned, the rest right-aligned."""
    rows = [
        [remove_control_characters(truncate_middle(cell, _MAX_CELL_LENGTH)) for cell in row]
        for row in table
    ]
    widths = [max(map(len, column)) for column in zip(*rows)]
    return [
        "  ".join(["", name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]).rstrip()
        for name, *cells in rows
    ]


def remove_control_characters(text: str) -> str:
    """Return `text` without control characters, so that labels cannot control the terminal."""
    return "".join(filter(str.isprintable, text))


def truncate_middle(text: str, max_length: int) -> str:
    """Truncate `text` in the middle to `max_length`, since long names often differ at the end."""
    text = " ".join(text.split())
    head_length = (max_length - 1) * 3 // 5
    return (
        text
        if len(text) <= max_length
        else f"{text[:head_length]}…{text[head_length + 1 - max_length :]}"
    )
