"""A model's summary for a terminal or a notebook."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import polars as pl

from gramfit.report.display_tables import TOP_HITS_TITLE, DisplayTable
from gramfit.report.formatting import (
    FitMetrics,
    format_best_label,
    format_dropped_rows,
    format_estimate,
    format_fit_label,
    format_instrument_tests,
    format_lasso_selection,
    format_number,
    format_p_value,
    format_text_table,
    format_variance_components,
    remove_control_characters,
    select_active_terms,
)
from gramfit.report.presenters import get_presenter
from gramfit.tables.summary import FIT_KEY_COLUMNS, select_top_fits, select_variance_components
from gramfit.text import format_count
lazy from gramfit.report.html import render_template

_MAX_DETAILED_FITS, _MAX_LISTED_FITS, _MAX_TERMS = 4, 20, 50


@dataclass(frozen=True)
class PrintoutSection:
    """A section of a printout: a heading, a table and remarks."""

    heading: str
    table: list[list[str]]  # its first row is the header
    remarks: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Printout:
    """A model's summary, which renders as text or HTML."""

    sections: list[PrintoutSection]

    @classmethod
    def from_tables(
        cls,
        metrics: pl.DataFrame,
        coefficients: pl.DataFrame,
        listings: list[DisplayTable],
        confidence: float | None,
        variance_components: pl.DataFrame,
    ) -> Printout:
        """Build the summary: a few fits in detail; for more, a list of top hits or leading fits."""
        table_sections = [
            PrintoutSection(table.title, table.list_text_rows(), table.remarks)
            for table in listings
        ]
        sections = [section for section in table_sections if section.heading == TOP_HITS_TITLE]
        table_sections, metrics = table_sections[len(sections) :], metrics.fill_nan(None)
        if metrics.height <= _MAX_DETAILED_FITS:
            detailed_fits = metrics
        else:
            detailed_fits = metrics.filter(pl.col("best") & (pl.col("group") == "")).head(
                _MAX_DETAILED_FITS
            )
            sections = sections or [_build_fit_list_section(metrics)]
        for fit in detailed_fits.to_dicts():
            key = {name: fit[name] for name in FIT_KEY_COLUMNS}
            terms = coefficients.filter(**key).fill_nan(None)
            variances = select_variance_components(variance_components, fit)
            sections.append(_build_fit_section(fit, terms, variances, confidence))
        return cls(sections + table_sections)

    def to_text(self) -> str:
        return "\n\n".join("\n".join(_format_lines(section)) for section in self.sections)

    def to_html(self) -> str:
        return render_template("printout.html", passages=self.sections)


def _build_fit_section(
    fit: FitMetrics, terms: pl.DataFrame, variances: pl.DataFrame, confidence: float | None
) -> PrintoutSection:
    lasso_selection, terms = format_lasso_selection(fit, terms), select_active_terms(fit, terms)
    level = f"{100 * confidence:g}% " if confidence else ""
    presenter = get_presenter(fit)
    statistic_label, ratio_label = (
        presenter.get_statistic_label(fit),
        presenter.get_ratio_label(fit),
    )
    # With a ratio, the limits that follow it are its own.
    interval_columns = {"conf_low": f"{level}low", "conf_high": f"{level}high"}
    if ratio_label:
        interval_columns = {"exp_estimate": ratio_label} | {
            f"exp_{column}": label for column, label in interval_columns.items()
        }
    table = [["Term", "Estimate", "Std. error", statistic_label, "p", *interval_columns.values()]]
    for term in terms.head(_MAX_TERMS).to_dicts():
        test = (
            format_number(term["std_error"]),
            format_number(term["statistic"], 3),
            format_p_value(term["p_value"]),
        )
        limits = [format_number(term.get(column)) for column in interval_columns]
        table.append([term["term"], format_estimate(term), *test, *limits])
    if variances.height:
        for row, df in zip(table, ["df", *(format_number(df, 3) for df in terms["df"])]):
            row.insert(3, df)
    if not terms["std_error"].count():
        table = [row[:2] for row in table]
    omitted_count = terms.height - _MAX_TERMS
    remarks = (
        [f"And {format_count(omitted_count, 'more term')}, in .coefficients."]
        if omitted_count > 0
        else []
    )
    remarks += format_variance_components(variances)
    remarks += filter(None, [presenter.describe_model(fit)])
    metric_texts = lasso_selection + presenter.format_headline(fit) + format_dropped_rows(fit)
    remarks += [", ".join(metric_texts)] if metric_texts else []
    remarks += [f"Standard errors: {fit['vcov']}"] if terms["std_error"].count() else []
    remarks += [f"2SLS: {', '.join(tests)}"] if (tests := format_instrument_tests(fit)) else []
    remarks += [f"Note: {fit['note']}"] if fit["note"] else []
    is_whole_left_side = fit["formula"].partition("~")[0].strip() == fit["response"]
    label = format_fit_label(fit, with_response=not is_whole_left_side)
    heading = ": ".join(filter(None, [_mark_if_best(label, fit), fit["formula"]]))
    return PrintoutSection(heading, table if terms.height else [], remarks)


def _build_fit_list_section(metrics: pl.DataFrame) -> PrintoutSection:
    listed_fits = select_top_fits(metrics, _MAX_LISTED_FITS)
    labels = {
        key: label
        for fit in listed_fits.to_dicts()
        for key, label in get_presenter(fit).headline_labels.items()
    }
    keys = [key for key in labels if listed_fits[key].count()]
    has_several_responses = metrics["response"].n_unique() > 1
    table = [["Fit", *(labels[key] for key in keys)]]
    remarks = []
    for fit in listed_fits.to_dicts():
        label = format_fit_label(fit, has_several_responses)
        table.append([_mark_if_best(label, fit), *(format_number(fit[key]) for key in keys)])
        remarks += [f"{label}: {fit['note']}"] if fit["note"] else []
    if len(remarks) == listed_fits.height and listed_fits["note"].n_unique() == 1:
        remarks = [f"Each: {listed_fits['note'][0]}"]
    if listed_fits.height < metrics.height:
        remarks.append(
            f"And {format_count(metrics.height - listed_fits.height, 'more fit')}, in .metrics."
        )
    return PrintoutSection(format_count(metrics.height, "fit"), table, remarks)


def _mark_if_best(label: str, fit: FitMetrics) -> str:
    return f"{label} ({format_best_label(fit)})" if fit["best"] else label


def _format_lines(section: PrintoutSection) -> Iterator[str]:
    yield from filter(None, [remove_control_characters(section.heading)])
    yield from format_text_table(section.table)
    yield from map(remove_control_characters, section.remarks)
