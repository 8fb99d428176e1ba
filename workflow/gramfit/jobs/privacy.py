"""Removes unused columns and `id` columns from the report, which is meant to be shared."""

from collections import defaultdict
from collections.abc import Mapping

import polars as pl

from gramfit.data.describe import DatasetSummary
from gramfit.jobs.job import Job
from gramfit.jobs.models import TablesState
from gramfit.jobs.publications import PublicationState
from gramfit.jobs.state import load_states_by_name


def redact_unused_columns(
    index_job: Job, summaries: Mapping[str, DatasetSummary]
) -> dict[str, DatasetSummary]:
    """Return `summaries` with only a name and a kind for each column that no result uses.

    A column counts only in the dataset that is fitted, summarised or exported, and not in the
    datasets that it derives from, which may have more rows.
    """
    settings, inputs = index_job.settings, index_job.inputs
    used_columns: dict[str, set[str]] = defaultdict(set)
    models, _ = load_states_by_name(TablesState, settings["config"]["models"], inputs["models"])
    for model in models.values():
        for dataset, columns in model.variable_columns.items():
            used_columns[dataset] |= columns
    publications, _ = load_states_by_name(
        PublicationState, settings["tables"], inputs["publications"]
    )
    for name, publication in publications.items():
        if columns := set(publication.summarized_columns):
            used_columns[settings["config"]["tables"][name]["dataset"]] |= columns
    return {
        name: summary if name in settings["exports"] else summary.redact_except(used_columns[name])
        for name, summary in summaries.items()
    }


def drop_id_columns(predictions: pl.DataFrame) -> pl.DataFrame:
    """Return `predictions` without the `id` columns, which lie between `row` and `prediction`."""
    names = predictions.columns
    return predictions.drop(names[names.index("row") + 1 : names.index("prediction")])
