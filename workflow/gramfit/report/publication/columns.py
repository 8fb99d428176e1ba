"""The fits that form a regression table's columns, and their titles."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import polars as pl

from gramfit.config.expansion import OutputResolver
from gramfit.config.publication import Publication
from gramfit.errors import ConfigError, LimitError
from gramfit.inference.fitted_model import FittedModel
from gramfit.report.display_names import LabelSegments, make_segments
from gramfit.report.formatting import format_best_label, format_fit_label
from gramfit.report.publication.cells import Cell, TableLabeler
from gramfit.report.publication.note_text import rewrite_note
from gramfit.tables.registry import build_table
from gramfit.tables.spec_metadata import SpecMetadata, iter_first_stage_tables
from gramfit.tables.summary import (
    FIT_KEY_COLUMNS,
    MAX_COMPLETE_FITS,
    MAX_HEADLINE_FITS,
    ModelSummary,
)
from gramfit.text import format_count

Record = dict[str, Any]  # a row of one of a model's tables


@dataclass(frozen=True)
class PublicationModel:
    """A model of a publication table, whose fit is loaded on demand."""

    summary: ModelSummary
    outputs: OutputResolver
    load: Callable[[], FittedModel]  # called lazily, since few tables need the fitted model
    predictions: pl.DataFrame | None = None  # the first rows, for a table that shows them

    @cached_property
    def fitted(self) -> FittedModel:
        return self.load()

    @cached_property
    def tests(self) -> pl.DataFrame:
        return build_table("hypotheses", self.fitted, self.outputs)


@dataclass(frozen=True)
class FitColumn:
    """One fit, as a column of a regression table."""

    model: ModelSummary
    fit: Record
    metadata: SpecMetadata
    terms: dict[str, Record]
    hypotheses: dict[str, Record] = field(default_factory=dict)
    is_selected_best: bool = False  # selected as the best among specs that are not shown
    is_first_stage: bool = False

    def build_title(self, labeler: TableLabeler, with_model: bool) -> Cell:
        """Return the title. A label may match the whole, as in "panel: pooled", or any part."""
        if self.is_first_stage:
            return labeler.label_builtin("First stage")
        model_name = self.model.name
        parts = ["best"] if self.is_selected_best else [self.fit["spec_label"], self.fit["group"]]
        parts = list(filter(None, parts))
        full_name = ": ".join(filter(None, [model_name, " · ".join(parts)]))
        first, *rest = (
            labeler.get_config_label(name) or make_segments(name) for name in (model_name, *parts)
        )
        fit_segments: LabelSegments = sum(
            (make_segments(" · ") + segments for segments in rest), ()
        )[1:]
        joined = (
            first + make_segments(": ") + fit_segments
            if fit_segments and with_model
            else fit_segments or first
        )
        return Cell.from_segments(labeler.get_config_label(full_name) or joined)


def choose_columns(
    table: Publication, models: Sequence[PublicationModel], dataset: str | None, with_tests: bool
) -> tuple[list[FitColumn], list[str]]:
    """Return the columns, and notes on omitted fits.

    The default table of `dataset` has only the best fit of a model with many.
    """
    columns: list[FitColumn] = []
    notes = []
    for model in models:
        summary, fits = model.summary, _select_fits(model.summary, dataset)
        is_partial = len(fits) < summary.fit_count
        if is_partial and not (len(fits) and fits["best"].fill_null(False).all()):
            count_prefix = f"{summary.fit_count - len(fits):,} of " * bool(len(fits))
            notes.append(
                f"Not shown: {count_prefix}the {summary.fit_count:,} fits of {summary.name}."
            )
        for fit in (fits.filter(dataset=dataset) if dataset else fits).to_dicts():
            if not fit["n"]:
                name = ": ".join(filter(None, [summary.name, format_fit_label(fit)]))
                notes.append(f"Not shown: {name} ({rewrite_note(fit['note'])}).")
                continue
            metadata = summary.spec_metadata[fit["spec"], fit["response"]]
            has_tests = (
                metadata.is_staggered or model.outputs.get_output_keys(metadata.spec).hypotheses
            )
            column = FitColumn(
                summary,
                fit,
                metadata,
                _index_fit_rows(summary.coefficients, fit, "term"),
                _index_fit_rows(model.tests, fit, "hypothesis") if with_tests and has_tests else {},
                is_selected_best=is_partial and bool(fit["best"]),
            )
            if table.first_stage and column.metadata.instruments:
                columns += [
                    stage
                    for stage in _build_first_stage_columns(model, column)
                    if _is_new_first_stage(stage, columns)
                ]
            columns.append(column)
    if table.first_stage and not any(column.is_first_stage for column in columns):
        raise ConfigError("`first_stage`: none of its models has instruments")
    return columns, notes


def build_selection_notes(columns: Sequence[FitColumn]) -> Iterator[str]:
    """Yield a note on each of `columns` that is the best of several specs."""
    for number, column in enumerate(columns, 1):
        if column.is_selected_best:
            specs, fit = format_count(column.model.spec_count, "specification"), column.fit
            yield f"({number}) is the {format_best_label(fit)} of {specs}: {fit['spec_label']}."


def _build_first_stage_columns(
    model: PublicationModel, second_stage: FitColumn
) -> Iterator[FitColumn]:
    shared_metrics = ("n", "dataset", "vcov", "n_dropped", "n_undecided")
    key = second_stage.fit["spec"], second_stage.fit["response"]
    for metadata, metrics, coefficients in iter_first_stage_tables(model.fitted, key):
        (fit,) = metrics.filter(group=second_stage.fit["group"]).fill_nan(None).to_dicts()
        fit |= {name: second_stage.fit[name] for name in shared_metrics} | {"offset": ""}
        terms = _index_fit_rows(coefficients, fit, "term")
        yield FitColumn(model.summary, fit, metadata, terms, is_first_stage=True)


def _is_new_first_stage(stage: FitColumn, columns: Sequence[FitColumn]) -> bool:
    """Return whether `stage` is not yet in `columns`. A spec's responses often share theirs."""
    return all(stage.terms != column.terms for column in columns)


def _select_fits(model: ModelSummary, dataset: str | None) -> pl.DataFrame:
    has_only_best = not model.is_complete and model.has_best and not model.by
    if has_only_best or (dataset and model.fit_count > MAX_HEADLINE_FITS):
        return model.select_headline_fits()
    if not model.is_complete:
        raise LimitError(
            f"model {model.name!r} has {model.fit_count:,} fits, past a table's limit of "
            f"{MAX_COMPLETE_FITS}. "
            "Name the ones to show in a model of their own, or add `cv` to show the best."
        )
    return model.metrics


def _index_fit_rows(table: pl.DataFrame, fit: Record, key_column: str) -> dict[str, Record]:
    if table.is_empty():
        return {}
    fit_rows = table.filter(**{key: fit[key] for key in FIT_KEY_COLUMNS}).fill_nan(None)
    return {row[key_column]: row for row in fit_rows.to_dicts()}


def group_columns_by_text(texts: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Given one text per column, yield each non-empty text with its formatted column numbers."""
    numbers_by_text = defaultdict(list)
    for number, text in enumerate(texts, 1):
        numbers_by_text[text].append(number)
    return (
        (text, _format_column_numbers(column_numbers))
        for text, column_numbers in numbers_by_text.items()
        if text
    )


def _format_column_numbers(numbers: list[int]) -> str:
    """Format the column `numbers` as in "(1)–(3), (5) and (6)"."""
    parts = []
    for _, pairs in itertools.groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]):
        run = [f"({number})" for _, number in pairs]
        parts += [f"{run[0]}–{run[-1]}"] if len(run) > 2 else run
    return join_with_and(parts)


def join_with_and(items: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))
