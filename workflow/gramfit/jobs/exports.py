"""The jobs that write a model's optional tables, and its saved file."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from gramfit.config.expansion import OutputResolver
from gramfit.jobs.datasets import load_tables
from gramfit.jobs.job import Job
from gramfit.jobs.models import TablesState, get_shard, load_model
from gramfit.jobs.state import State
from gramfit.saved.model import SavedModel
from gramfit.tables.csv_writer import format_csv_header, format_csv_rows, write_table
from gramfit.tables.predictions import MAX_DISPLAYED_PREDICTIONS
from gramfit.tables.registry import stream_table
from gramfit.tables.streaming import TableStreamer


@dataclass(frozen=True)
class RowsState(State):
    csv_chunks: Iterator[bytes]  # consecutive chunks of a CSV file


@dataclass(frozen=True)
class PredictionsState(State):
    first_rows: pl.DataFrame  # for the model's page, since users may edit predictions.csv


def compute_shard_rows(job: Job) -> RowsState:
    """Compute one shard of a per-row table as CSV. Only shard 0 has the header."""
    model, shard = load_model(job), get_shard(job)
    tables = TableStreamer(
        model, OutputResolver(job.settings["model"]), load_tables(job), format_csv_rows, shard
    )
    header, csv_chunks = stream_table(job.wildcards["table"], tables)
    return RowsState(
        itertools.chain([] if shard.index else [format_csv_header(header)], csv_chunks)
    )


def export_table(job: Job) -> State:
    """Write the optional table that the job's `table` wildcard names."""
    shard_paths = job.inputs["shards"]
    if (name := job.wildcards["table"]) in ("screen", "specs"):  # made with the main tables
        write_table(
            getattr(TablesState.load(job.get_input_path("tables")), name), job.outputs["table"]
        )
        return State()
    with job.outputs["table"].open("wb") as file:
        for shard in map(RowsState.load, shard_paths) if shard_paths else [compute_shard_rows(job)]:
            file.writelines(shard.csv_chunks)
    if name == "predictions":
        return PredictionsState(_read_first_predictions(job.outputs["table"]))
    return State()


def _read_first_predictions(csv_path: Path) -> pl.DataFrame:
    """Return the first rows of the file that this job has just written to `csv_path`."""
    table = pl.read_csv(csv_path, n_rows=MAX_DISPLAYED_PREDICTIONS, infer_schema=False).fill_null(
        ""
    )
    numeric_columns = table.columns[table.columns.index("prediction") : -1]
    return table.cast(dict.fromkeys(numeric_columns, pl.Float64), strict=False)


def save_model(job: Job) -> State:
    """Write the fitted model to its `.gramfit` file."""
    model = load_model(job)
    SavedModel.from_fitted_model(model, OutputResolver(job.settings["model"])).save(
        job.outputs["model"]
    )
    return State()
