"""The jobs that present the results. They run even when their inputs have failed."""

import importlib.util
import platform
import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl
import yaml

from gramfit import __version__
from gramfit.config.expansion import OutputResolver
from gramfit.data.describe import DatasetSummary
from gramfit.inference.model_selection import COMPARISON_KEYS
from gramfit.jobs.datasets import DatasetState, load_tables
from gramfit.jobs.exports import PredictionsState
from gramfit.jobs.job import Job
from gramfit.jobs.models import TablesState, load_model
from gramfit.jobs.privacy import drop_id_columns, redact_unused_columns
from gramfit.jobs.publications import PublicationState, find_unknown_labels
from gramfit.jobs.run_summary import RunSummary
from gramfit.jobs.state import Failure, State, load_states_by_name, read_failure
from gramfit.jobs.versions import compute_code_digest, get_library_versions
from gramfit.report.display_names import DisplayNames
from gramfit.report.html import write_html
from gramfit.report.model_page import ModelPage
from gramfit.report.model_views import ModelViews
from gramfit.report.overview import write_overview
from gramfit.report.preview import ModelPreview
from gramfit.report.terminal import format_terminal_summary
from gramfit.tables.csv_writer import KEY_COLUMNS, format_csv_header, format_csv_rows, write_table
from gramfit.tables.registry import MAIN_TABLES
from gramfit.text import hide_private


@dataclass(frozen=True)
class PageState(State):
    """The result of writing a model's page."""

    model_failure: Failure | None  # which the page then explains
    preview: ModelPreview | None
    figure_files: list[str]  # the names in `plots`, which go into the manifest


def write_page(job: Job) -> PageState:
    """Write a model's page and figures, or a page that explains its failure."""
    directory, optional_files = job.outputs["page"].parent, job.settings["files"]
    job.outputs["plots"].mkdir(exist_ok=True)
    settings = _dump_yaml(job.settings["model"])
    if failure := job.find_input_failure():
        write_html(
            "failed.html",
            job.outputs["page"],
            name=job.name,
            cause=hide_private(failure.cause),
            settings=settings,
        )
        return PageState(failure, None, [])
    tables = TablesState.load(job.get_input_path("tables"))
    model, outputs = load_model(job), OutputResolver(job.settings["model"])
    predictions = _load_first_predictions(job)
    names = DisplayNames.from_models(job.settings["labels"], tables.summary)
    views = ModelViews(
        model,
        tables.metrics,
        tables.coefficients,
        outputs,
        None if predictions is None else drop_id_columns(predictions),
        names,
        load_tables(job),
        tables.screen,
    )
    model_page = ModelPage(views, tables.summary)
    files = [f"{name}.csv" for name in MAIN_TABLES] + optional_files
    preview = model_page.write(directory, job.settings["format"], files, settings)
    return PageState(None, preview, preview.figure_files)


def _load_first_predictions(job: Job) -> pl.DataFrame | None:
    """Return the first rows of the model's predictions, or None if it makes none."""
    for state_path in job.inputs.get("exports", []):
        if state_path.stem == "predictions":
            return PredictionsState.load(state_path).first_rows
    return None


def write_index(job: Job) -> RunSummary:
    """Write the stacked tables, the provenance and the front page, and return the run's summary."""
    model_names, results_directory = job.settings["config"]["models"], job.outputs["page"].parent
    pages, failed_pages = load_states_by_name(PageState, model_names, job.inputs["pages"])
    dataset_states, _ = load_states_by_name(
        DatasetState, job.settings["datasets"], job.inputs["datasets"]
    )
    publication_states, failed_tables = load_states_by_name(
        PublicationState, job.settings["tables"], job.inputs["publications"]
    )
    failures = {
        name: failure
        for name in model_names
        if (failure := failed_pages.get(name) or pages[name].model_failure)
    }
    failures |= find_unknown_labels(job)
    failures |= {f"table {name}": failure for name, failure in failed_tables.items()}
    for name, path in zip(job.settings["exports"], job.inputs.get("exports", [])):
        if (failure := read_failure(path)) and failure not in failures.values():
            failures[f"dataset {name}"] = failure
    models = [state.preview for state in pages.values() if state.preview]
    datasets = redact_unused_columns(
        job, {name: state.summary for name, state in dataset_states.items()}
    )
    displayed_tables = {
        name: state.cells
        for name, state in publication_states.items()
        if len(state.cells.header[0]) > 1
    }

    state_paths = dict(zip(model_names, job.inputs["models"]))
    states = [TablesState.load(state_paths[model.name]) for model in models]
    _write_stacked_table(
        (table for state in states for table in state.coefficient_slices),
        job.outputs["coefficients"],
    )
    _write_stacked_table(
        (table.drop(COMPARISON_KEYS) for state in states for table in state.metric_slices),
        job.outputs["metrics"],
    )
    _record_provenance(job, datasets)
    if any(model.has_3d_view for model in models):
        _copy_plotly(results_directory / "assets")
    causes = {name: hide_private(failure.cause) for name, failure in failures.items()}
    write_overview(job.outputs["page"], models, datasets, displayed_tables, causes)
    return RunSummary(format_terminal_summary(models, datasets, job.outputs["page"]), failures)


def _write_stacked_table(tables: Iterable[pl.DataFrame], output_path: Path) -> None:
    """Write `tables`, which have the same columns, as one CSV file with one header."""
    with output_path.open("wb") as file:
        for table in tables:
            if not file.tell():
                file.write(format_csv_header(table.columns))
            file.write(format_csv_rows(table))
        if not file.tell():
            file.write(format_csv_header(list(KEY_COLUMNS)))


def _record_provenance(job: Job, datasets: dict[str, DatasetSummary]) -> None:
    job.outputs["config"].write_text(_dump_yaml(job.settings["config"]), "utf-8")
    rows = [(name, *file) for name, dataset in datasets.items() for file in dataset.files]
    columns = ["dataset", "source", "sha256", "rows"]
    write_table(pl.DataFrame(rows, columns, orient="row"), job.outputs["checksums"])
    versions = {
        "python": platform.python_version(),
        "gramfit": f"{__version__} (code {compute_code_digest('reports')})",
        **get_library_versions(),
    }
    job.outputs["versions"].write_text(
        "".join(f"{name} {version}\n" for name, version in versions.items())
    )


def _copy_plotly(directory: Path) -> None:
    module_spec = importlib.util.find_spec(
        "plotly"
    )  # importing it would be slow, and is not needed
    assert module_spec and module_spec.origin
    directory.mkdir(exist_ok=True)
    shutil.copyfile(
        Path(module_spec.origin).parent / "package_data/plotly.min.js", directory / "plotly.min.js"
    )


def _dump_yaml(settings: dict[str, Any]) -> str:
    return yaml.safe_dump(settings, sort_keys=False, allow_unicode=True, width=100)
