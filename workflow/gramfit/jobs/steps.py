"""The jobs that prepare a dataset, and export it."""

from dataclasses import replace

from gramfit.config.dataset import Dataset
from gramfit.data.describe import describe_table
from gramfit.jobs.datasets import DatasetState, load_tables
from gramfit.jobs.job import Job
from gramfit.jobs.state import State
from gramfit.reading.column_projection import extract_column_patterns
from gramfit.steps.prepare import prepare_dataset as prepare_table
from gramfit.tables.datasets import write_dataset


def prepare_dataset(job: Job) -> DatasetState:
    """Apply a dataset's steps to its input table."""
    dataset = Dataset.model_validate(job.settings["dataset"])
    input_state, joined_tables = DatasetState.load(job.get_input_path("start")), load_tables(job)
    input_state.table.requested_columns.update(extract_column_patterns(job.settings))
    table, steps = prepare_table(
        job.name, dataset, input_state.table, joined_tables, job.outputs["columns"]
    )
    summary = (
        describe_table(table, input_state.summary.columns)
        if steps or dataset.parent
        else input_state.summary
    )
    files = [] if dataset.parent else input_state.summary.files
    return DatasetState(replace(summary, files=files, steps=steps), table)


def export_dataset(job: Job) -> State:
    """Write a prepared dataset as CSV."""
    write_dataset(DatasetState.load(job.get_input_path("dataset")).table, job.outputs["table"])
    return State()
