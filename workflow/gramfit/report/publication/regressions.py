"""Builds a publication table with one fit per column."""

from collections.abc import Sequence

from gramfit.config.publication import Publication
from gramfit.report.display_names import DisplayNames
from gramfit.report.publication import footer as facts
from gramfit.report.publication.cells import (
    Cell,
    PublicationTable,
    Row,
    TableLabeler,
    build_custom_rows,
    build_star_notes,
)
from gramfit.report.publication.columns import (
    FitColumn,
    PublicationModel,
    build_selection_notes,
    choose_columns,
)
from gramfit.report.publication.statistics import (
    build_statistic_rows,
    list_metric_names,
    select_statistics,
)
from gramfit.report.publication.terms import (
    build_hypothesis_rows,
    build_term_cells,
    build_term_rows,
    select_terms,
)
from gramfit.report.publication.variances import build_variance_rows

_MAX_DEFAULT_TERMS = 60


def build_regression_table(
    table: Publication, models: Sequence[PublicationModel], names: DisplayNames, dataset: str | None
) -> PublicationTable:
    """Return the regression table of `models`. `dataset` is set for a dataset's default table."""
    needs_tests = bool(table.keep) or bool(
        table.stats and set(table.stats) - {*list_metric_names(models[0].summary.metrics)}
    )
    columns, omission_notes = choose_columns(table, models, dataset, needs_tests)
    if not columns:
        return PublicationTable([[Cell()]], [], [], omission_notes, table.caption)
    labeler, all_terms = TableLabeler(names), build_term_rows(columns)
    terms = (
        all_terms[:_MAX_DEFAULT_TERMS]
        if dataset
        else select_terms(all_terms, table, build_hypothesis_rows(columns, table))
    )
    hidden = facts.find_hidden_terms(columns, terms)
    effects = facts.list_displayed_effects(columns, hidden)
    metadata_rows, metadata_notes = facts.build_metadata_rows(columns, labeler)
    footer = [
        *build_variance_rows(table, columns, labeler, select_statistics(table, columns)),
        *build_custom_rows(table, len(columns)),
        *(facts.build_effect_row(effect, columns, labeler) for effect in effects),
        *metadata_rows,
        *build_statistic_rows(table, columns, labeler),
    ]
    noted_names = [
        *(row.name for row in terms if row.is_hypothesis),
        *select_statistics(table, columns),
    ]
    notes = [
        *table.notes,
        *metadata_notes,
        *facts.build_ratio_notes(table, columns),
        *facts.build_instrument_notes(columns, labeler),
        *facts.build_standard_error_notes(table, columns, labeler),
        *facts.build_fit_notes(columns, dict.fromkeys(noted_names)),
        # Custom `rows` usually state which controls each column has.
        *([] if table.rows else facts.build_hidden_term_notes(columns, hidden, effects)),
        *build_selection_notes(columns),
        *omission_notes,
        *build_star_notes(table),
    ]
    header, body = (
        _build_header(columns, labeler),
        build_term_cells(terms, len(columns), table, labeler),
    )
    return PublicationTable(
        header, body, footer, notes, table.caption, frozenset(labeler.requested_names)
    )


def _build_header(columns: Sequence[FitColumn], labeler: TableLabeler) -> list[Row]:
    with_model = any(column.model is not columns[0].model for column in columns)
    return [
        [
            Cell(),
            *(
                column.build_title(labeler, with_model or column.is_selected_best)
                for column in columns
            ),
        ],
        [
            labeler.label_builtin("Response"),
            *(labeler.label_variable(column.fit["response"]) for column in columns),
        ],
        [Cell(), *(Cell(f"({number})") for number in range(1, len(columns) + 1))],
    ]
