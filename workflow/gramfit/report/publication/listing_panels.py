"""The rows of a result table, such as the ANOVA or the means, that a publication table lists."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import polars as pl

from gramfit.config.publication import Publication
from gramfit.config.spec import OutputKeys
from gramfit.errors import ConfigError
from gramfit.report.publication.columns import FitColumn, PublicationModel, Record, choose_columns
from gramfit.report.publication.terms import TermRow, select_terms
from gramfit.tables.csv_writer import KEY_COLUMNS, escape_formulas
from gramfit.tables.main_tables import build_main_tables
from gramfit.tables.predictions import MAX_DISPLAYED_PREDICTIONS
from gramfit.tables.registry import build_table
from gramfit.text import format_count

MAX_LISTED_ROWS = 500
# By result table: the column that `keep` and `drop` select by, and what a model needs to have rows.
_NAME_COLUMNS = {"anova": "term", "means": "effect", "contrasts": "effect", "slopes": "variable"}
_REQUIREMENTS = {
    "anova": "an estimator without a penalty",
    "means": "`means`",
    "contrasts": "`means` of a category with several levels",
    "slopes": "`slopes`",
    "predictions": "`predict`",
}


@dataclass(frozen=True)
class ListingPanel:
    """The listed rows of one fit."""

    column: FitColumn
    model: PublicationModel
    records: list[Record]

    @property
    def output_keys(self) -> OutputKeys:
        return self.model.outputs.get_output_keys(self.column.metadata.spec)


def select_panels(
    table: Publication, models: Sequence[PublicationModel]
) -> tuple[list[ListingPanel], list[str]]:
    """Return a panel for each fit that has rows of `table.show`, and notes on omitted rows."""
    panels, notes = [], []
    for model in models:
        columns, omission_notes = choose_columns(table, [model], None, with_tests=False)
        rows = _load_rows(table.show, model, {column.fit["spec"] for column in columns})
        model_panels = [
            ListingPanel(column, model, _select_fit_rows(rows, column.fit, table.show))
            for column in (columns if rows.height else ())
        ]
        if not any(panel.records for panel in model_panels):
            raise ConfigError(
                f"`show`: model {model.summary.name!r} has no rows of {table.show}, "
                f"which needs {_REQUIREMENTS[table.show]}"
            )
        panels += model_panels
        notes += omission_notes
        if table.show == "predictions":
            notes += _build_prediction_omission_notes(model, rows)
    if table.keep or table.drop:
        panels = _filter_records(panels, table)
    if (row_count := sum(len(panel.records) for panel in panels)) > MAX_LISTED_ROWS:
        notes.append(f"Only the first {MAX_LISTED_ROWS} rows are shown.")
    if not row_count:
        raise ConfigError(f"`drop` leaves no rows of {table.show}")
    listed_panels, remaining_count = [], MAX_LISTED_ROWS
    for panel in panels:
        if records := panel.records[:remaining_count]:
            listed_panels.append(replace(panel, records=records))
            remaining_count -= len(records)
    return listed_panels, notes


def _load_rows(name: str, model: PublicationModel, spec_numbers: set[int]) -> pl.DataFrame:
    if name == "predictions":
        if (rows := model.predictions) is None:
            return pl.DataFrame()
        # The front page shows this table, so it omits every column of the data, such as an `id`.
        return rows.select(*KEY_COLUMNS, "row", *rows.columns[rows.columns.index("prediction") :])
    if name == "anova":
        return build_main_tables(model.fitted, (name,), model.outputs)[name]
    return build_table(name, model.fitted, model.outputs, spec_numbers)


def _select_fit_rows(rows: pl.DataFrame, fit: Record, table_name: str) -> list[Record]:
    """Return the `rows` of `fit`. Predictions come from their CSV file, with its text escaped."""
    keys = {name: pl.lit(fit[name]) for name in ("group", "response")}
    if table_name == "predictions":
        keys = {name: escape_formulas(text).fill_null("") for name, text in keys.items()}
    return rows.filter(pl.col("spec").cast(int) == fit["spec"], **keys).fill_nan(None).to_dicts()


def _build_prediction_omission_notes(model: PublicationModel, rows: pl.DataFrame) -> list[str]:
    name, notes = model.summary.name, []
    if model.summary.by and (unseen_count := rows.filter(group="").height):
        notes.append(
            f"Not shown: {format_count(unseen_count, 'row')} of groups that {name} did not fit."
        )
    if rows.height == MAX_DISPLAYED_PREDICTIONS:
        notes.append(f"The rows of {name} are from its first {rows.height:,} predictions.")
    return notes


def _filter_records(panels: list[ListingPanel], table: Publication) -> list[ListingPanel]:
    """Return `panels` with the records that `table.keep` and `table.drop` select, in that order."""
    key = _NAME_COLUMNS[table.show]
    names = dict.fromkeys(record[key] for panel in panels for record in panel.records)
    rows = select_terms([TermRow(name, "", {0: {"term": name}}) for name in names], table)
    return [
        replace(
            panel,
            records=[record for row in rows for record in panel.records if record[key] == row.name],
        )
        for panel in panels
    ]
