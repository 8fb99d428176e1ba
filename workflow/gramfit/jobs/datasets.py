"""The jobs that download, parse and assemble a dataset."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from gramfit.config.dataset import Dataset
from gramfit.data.describe import DatasetSummary, describe_sample, describe_table
from gramfit.data.partition import Partition
from gramfit.data.table import Table
from gramfit.errors import TransientError
from gramfit.jobs.job import HINT_KEY, Job
from gramfit.jobs.staleness import compute_fingerprint
from gramfit.jobs.state import State
from gramfit.reading.assemble import assemble_table
from gramfit.reading.column_projection import extract_column_patterns
from gramfit.reading.ingest import ingest_file as ingest_file
from gramfit.reading.lazy_loading import enable_lazy_loading
lazy from gramfit.reading import download as downloads


@dataclass(frozen=True)
class PartState(State):
    """One parsed source file."""

    part: Partition


@dataclass(frozen=True)
class DatasetState(State):
    """A dataset's table and its summary."""

    summary: DatasetSummary
    table: Table


def download_source(job: Job) -> State:
    """Download `job.url`, unless a valid file exists. Its name hashes the URL and checksum."""
    (output_path,), sha256 = job.persistent_outputs, job.settings["sha256"]
    has_valid_file = downloads.is_valid_download(output_path, sha256)
    if job.is_forced or not has_valid_file:
        assert job.url
        output_path.parent.mkdir(parents=True, exist_ok=True)
        try:
            downloads.download_file(job.url, output_path, sha256)
        except TransientError as error:
            advice = " (the earlier download is kept, and the next run uses it)"
            raise TransientError(f"{error}{advice if has_valid_file else ''}") from None
    return State()


def ingest_source(job: Job) -> PartState:
    """Parse the job's source file into columns."""
    dataset, (path,) = Dataset.model_validate(job.settings["dataset"]), job.sources
    source, sha256, projected_columns = (
        dataset.source[0],
        job.settings["sha256"],
        job.settings[HINT_KEY],
    )
    part = ingest_file(path, source, sha256, dataset, job.outputs["columns"], projected_columns)
    job.checksums.record_checksum(path, part.sha256)
    return PartState(part)


def assemble_dataset(job: Job) -> DatasetState:
    """Concatenate a dataset's parsed files into one typed table."""
    dataset = Dataset.model_validate(job.settings["dataset"])
    parts = [PartState.load(path).part for path in job.inputs["parts"]]
    is_strict = not job.settings["has_steps"]  # steps may create the `id` columns
    assembled = assemble_table(job.name, dataset, parts, job.outputs["columns"], strict=is_strict)
    sampled_columns = []
    if assembled.unread_columns:
        sample = assemble_table(
            job.name, dataset, list(map(Partition.sample_first_chunk, parts)), None, strict=False
        )
        sampled_columns = describe_sample(sample, assembled.unread_columns)
    return DatasetState(
        describe_table(assembled, sampled_columns),
        enable_lazy_loading(assembled, _prepare_lazy_column_directory(job)),
    )


def _prepare_lazy_column_directory(job: Job) -> Path:
    """Return the directory for lazily parsed columns, and delete those of other table versions."""
    directory = job.state_path.parent / "later" / compute_fingerprint(job)
    for stale_directory in set(directory.parent.glob("*")) - {directory}:
        shutil.rmtree(stale_directory, ignore_errors=True)
    return directory


def load_tables(job: Job) -> dict[str, Table]:
    """Return the tables of the job's input `datasets`, by name."""
    tables = [DatasetState.load(path).table for path in job.inputs.get("datasets", [])]
    for table in tables:
        table.requested_columns.update(
            extract_column_patterns(job.settings) if table.unread_columns else ()
        )
    return {table.name: table for table in tables}
