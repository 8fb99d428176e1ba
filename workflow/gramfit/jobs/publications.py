"""The job that writes a publication table, and the check of the config's labels."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import polars as pl

from gramfit.config.expansion import OutputResolver
from gramfit.config.publication import Publication
from gramfit.errors import GramfitError, suggest_name
from gramfit.inference.fitted_model import FittedModel
from gramfit.jobs.datasets import DatasetState, load_tables
from gramfit.jobs.exports import PredictionsState
from gramfit.jobs.job import Job
from gramfit.jobs.models import FittedModelState, TablesState
from gramfit.jobs.state import Failure, State, load_states_by_name, read_failure
from gramfit.report.display_names import DisplayNames, select_unambiguous_labels
from gramfit.report.publication.cells import PublicationTable
from gramfit.report.publication.columns import PublicationModel
from gramfit.report.publication.latex import render_latex
from gramfit.report.publication.listings import build_listing_table
from gramfit.report.publication.markdown import render_markdown
from gramfit.report.publication.regressions import build_regression_table
from gramfit.report.publication.statistics import METRIC_NAMES
from gramfit.report.publication.summaries import build_summary_table
from gramfit.report.publication.word import write_document
from gramfit.report.publication.workbook import write_workbook
from gramfit.report.term_names import canonicalize_name, iter_name_parts
from gramfit.tables.descriptives import describe_columns

# A label for one of these is valid, even if no table has that row.
_ROW_NAMES = (*METRIC_NAMES, *METRIC_NAMES.values(), "n", "Standard errors")


@dataclass(frozen=True)
class PublicationState(State):
    """The cells of a publication table, for the report's front page."""

    cells: PublicationTable
    summarized_columns: list[str]  # of its `dataset`, if it has one


def write_publication(job: Job) -> PublicationState:
    """Write a publication table as Markdown, LaTeX, Word and xlsx."""
    table = Publication.model_validate(job.settings["table"])
    labels = job.settings["labels"] | table.labels
    cells, summarized_columns = (
        _build_dataset_table(job, table, labels)
        if table.dataset
        else (_build_model_table(job, table, labels), [])
    )
    job.outputs["md"].write_text(render_markdown(cells), "utf-8")
    job.outputs["tex"].write_text(render_latex(cells, job.name), "utf-8")
    write_document(cells, job.outputs["docx"])
    write_workbook(cells, job.outputs["xlsx"])
    return PublicationState(cells, summarized_columns)


def _build_model_table(job: Job, table: Publication, labels: Mapping[str, Any]) -> PublicationTable:
    """Return the table's cells. Only a dataset's default table tolerates failed models."""
    dataset = job.settings["dataset"]
    states, failures = load_states_by_name(TablesState, table.models, job.inputs["models"])
    if failures and not dataset:
        raise GramfitError(f"its model {next(iter(failures))!r} failed")

    def build_table_model(name: str, fit_path: Path) -> PublicationModel:
        state, outputs = states[name], OutputResolver(job.settings["models"][name])

        def load_fit() -> FittedModel:
            model = FittedModelState.load(fit_path).model
            return replace(model, covariate_statistics=state.covariate_statistics)

        return PublicationModel(state.summary, outputs, load_fit, _load_predictions(job, name))

    fit_paths = zip(table.models, job.inputs["fits"])
    models = [build_table_model(name, fit_path) for name, fit_path in fit_paths if name in states]
    names = DisplayNames.from_models(labels, *(model.summary for model in models))
    if table.show != "coefficients":
        return build_listing_table(table, models, names)
    cells = build_regression_table(table, models, names, dataset)
    failure_notes = [f"Not shown: {name}, which failed." for name in failures]
    return replace(cells, notes=cells.notes + failure_notes)


def _load_predictions(job: Job, model_name: str) -> pl.DataFrame | None:
    """Return the first predictions of model `model_name`, or None if they are not an input."""
    for path in job.inputs.get("predictions", []):
        if path.parents[1].name == model_name:
            if read_failure(path):
                raise GramfitError(f"the predictions of its model {model_name!r} failed")
            return PredictionsState.load(path).first_rows
    return None


def _build_dataset_table(
    job: Job, table: Publication, labels: Mapping[str, Any]
) -> tuple[PublicationTable, list[str]]:
    """Return the table's cells, and the names of the columns that they summarize."""
    if failure := job.find_input_failure():
        raise GramfitError(failure.cause)
    (data,) = load_tables(job).values()
    description = describe_columns(data, table)
    file_labels, columns = (
        select_unambiguous_labels(description.variable_labels.items()),
        frozenset(data.names),
    )
    names = replace(DisplayNames.from_models(labels), file_labels=file_labels, columns=columns)
    return build_summary_table(table, description, names), [
        variable.name for variable in description.variables
    ]


def find_unknown_labels(index_job: Job) -> dict[str, Failure]:
    """Return a failure for each `labels` section with a key that names nothing.

    `index_job` is the first job to know every name. If an input failed, its names are unknown, so
    nothing is checked.
    """
    config = index_job.settings["config"]
    labels_by_location = {
        f"tables.{name}.labels": table["labels"] for name, table in config["tables"].items()
    }
    labels_by_location["labels"] = config["labels"]
    if not any(labels_by_location.values()) or any(map(read_failure, index_job.input_states)):
        return {}
    names = list(
        dict.fromkeys(
            part for name in _iterate_label_targets(index_job) for part in iter_name_parts(name)
        )
    )
    canonical_names, failures = set(map(canonicalize_name, names)), {}
    for location, labels in labels_by_location.items():
        if unknown_keys := [key for key in labels if canonicalize_name(key) not in canonical_names]:
            causes = (
                f"nothing is named {key!r}. {suggest_name(key, names)}" for key in unknown_keys
            )
            failures[location] = Failure(" ".join(causes))
    return failures


def _iterate_label_targets(index_job: Job) -> Iterable[str]:
    for path in index_job.inputs["models"]:
        state = TablesState.load(path)
        yield from state.coefficients["term"].unique(maintain_order=True)
        for key in ("model", "spec_label", "group", "response"):
            yield from state.metrics[key].unique(maintain_order=True)
    for path in index_job.inputs["datasets"]:
        yield from DatasetState.load(path).table.names
    for path in index_job.inputs["publications"]:
        yield from sorted(PublicationState.load(path).cells.names)
    for model in index_job.settings["config"]["models"].values():
        yield from model["hypotheses"]
    yield from _ROW_NAMES
