"""The per-model summary printed to the terminal at the end of a run."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from gramfit.data.describe import DatasetSummary
from gramfit.report.display_tables import build_top_hits_table
from gramfit.report.formatting import (
    FitMetrics,
    format_best_label,
    format_dropped_rows,
    format_estimate,
    format_instrument_tests,
    format_lasso_selection,
    format_number,
    format_p_value,
    format_text_table,
    format_variance_components,
    remove_control_characters,
    select_active_terms,
    truncate_middle,
)
from gramfit.report.presenters import get_presenter
from gramfit.report.preview import ModelPreview
from gramfit.tables.summary import ModelSummary
from gramfit.text import format_count

_SMALL_RUN_FITS, _FIRST_TERMS, _LAST_TERMS, _MAX_LINE_LENGTH = 20, 10, 4, 90


def format_terminal_summary(
    models: Sequence[ModelPreview], datasets: Mapping[str, DatasetSummary], index_path: Path
) -> str:
    """Return the text printed after a run: step notes, each model's summary, and output paths."""
    lines = [
        f"dataset {name}, step {number} ({step.kind}): {step.note}"
        for name, dataset in datasets.items()
        for number, step in enumerate(dataset.steps, 1)
        if step.note
    ]
    is_small_run = sum(len(model.fits) or 1 for model in models) <= _SMALL_RUN_FITS
    for model in models:
        if is_small_run and lines:
            lines.append("")
        lines += _format_model(model, is_small_run)
    text = "\n".join(map(remove_control_characters, lines))
    return f"\n{text}\n\nResults: {index_path.parent}\nReport:  {index_path}"


def _format_model(model: ModelPreview, with_tables: bool) -> Iterator[str]:
    yield f"{model.name} ({model.size_label})" if model.size_label else model.name
    if model.hits:
        header, *rows = build_top_hits_table(model.hits).list_text_rows()
        yield f"  {model.hits.format_headline()}"
        table_rows = [header, *rows[: 10 if with_tables else 3]] if rows else []
        yield from (f"  {line}" for line in format_text_table(table_rows))
    if model.is_unselected_lasso_path:
        yield "  The page draws the lasso's path. To choose a penalty, add `cv: 10`."
    for fit in model.fits:
        if label := model.format_label(fit):
            prefix = f"{format_best_label(fit)}: " if fit["best"] else ""
            yield f"  {prefix}{truncate_middle(label, _MAX_LINE_LENGTH)}"
        lines = [*_format_fit(fit, model.summary, with_tables)]
        lines += map(_format_test, model.get_hypothesis_tests(fit) if with_tables else ())
        yield from (f"{'    ' if label else '  '}{line}" for line in lines)
    if model.fits and (omitted_count := model.summary.fit_count - len(model.fits)):
        yield f"  and {format_count(omitted_count, 'more fit')}"


def _format_fit(fit: FitMetrics, summary: ModelSummary, with_table: bool) -> Iterator[str]:
    terms = summary.get_coefficients(fit)
    has_standard_errors = terms["std_error"].count() > 0
    with_table = with_table and bool(has_standard_errors or fit.get("lasso"))
    presenter = get_presenter(fit)
    if with_table:
        full_equation = " ".join(presenter.format_equation(fit, terms, terms.height))
        yield (
            full_equation
            if len(full_equation) <= _MAX_LINE_LENGTH
            else truncate_middle(fit["formula"], 200)
        )
        yield from _format_coefficients(
            select_active_terms(fit, terms), has_standard_errors, presenter.get_ratio_label(fit)
        )
        yield from format_variance_components(summary.get_variance_components(fit))
    elif fit["n"] and (equation := presenter.format_equation(fit, terms, 5)):
        yield " ".join(equation)
    if description := presenter.describe_model(fit):
        yield description
    parts = (
        format_lasso_selection(fit, terms)
        + presenter.format_headline(fit, omitted_keys=["bic"])
        + format_dropped_rows(fit)
    )
    yield ", ".join(parts) + (
        f"; errors: {fit['vcov']}" if with_table and has_standard_errors else ""
    )
    if tests := format_instrument_tests(fit):
        yield f"2SLS: {', '.join(tests)}"
    if fit["note"]:
        yield f"note: {fit['note']}"


def _format_test(test: dict[str, Any]) -> str:
    if test["p_value"] is None:
        return f"{test['hypothesis']}: {test['note']}"
    effect_text, p = f"F = {format_number(test['f_statistic'])}", format_p_value(test["p_value"])
    if test["estimate"] is not None:
        effect_text = (
            f"{format_number(test['estimate'])} (std. error {format_number(test['std_error'])})"
        )
    return (
        f"{test['hypothesis']}: {effect_text}, p {p.replace('<', '< ') if '<' in p else f'= {p}'}"
    )


def _format_coefficients(
    terms: pl.DataFrame, has_standard_errors: bool, ratio_label: str
) -> Iterator[str]:
    rows = [
        [
            term["term"],
            format_estimate(term),
            format_number(term["std_error"]),
            format_p_value(term["p_value"]),
            format_number(term.get("exp_estimate")),
        ]
        for term in terms.to_dicts()
    ]
    if (
        omitted_count := len(rows) - _FIRST_TERMS - _LAST_TERMS
    ) > 1:  # any instrumented terms come last
        rows[_FIRST_TERMS:-_LAST_TERMS] = [
            [f"({format_count(omitted_count, 'more term')})", "", "", "", ""]
        ]
    table = [["Term", "Estimate", "Std. error", "p", ratio_label], *rows]
    column_count = 4 + bool(ratio_label) if has_standard_errors else 2
    yield from format_text_table([row[:column_count] for row in table])
