"""The jobs that fit a model and write its main tables. The driver orders the passes."""

import warnings
from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl

from gramfit.config.expansion import OutputResolver
from gramfit.data.rows import ALL_ROWS, Shard
from gramfit.fitting.driver import FitProgress, add_covariate_statistics
from gramfit.formula.cross_row_calls import list_source_columns
from gramfit.inference.fitted_model import FittedModel
from gramfit.inference.model_selection import COMPARISON_KEYS
from gramfit.jobs.datasets import load_tables
from gramfit.jobs.job import Job
from gramfit.jobs.state import State
from gramfit.passes.base import Pass, run_pass
from gramfit.passes.covariate_statistics import CovariateStatistics
from gramfit.tables import in_memory
from gramfit.tables.csv_writer import iter_slices, write_table
from gramfit.tables.main_tables import build_main_tables
from gramfit.tables.output_checks import check_outputs
from gramfit.tables.summary import ModelSummary, summarize_model


@dataclass(frozen=True)
class RoundState(State):
    """The progress of a fit after one sharded round."""

    progress: FitProgress


@dataclass(frozen=True)
class ShardState(State):
    """The partial sums of one round over one shard."""

    partials: Iterator[tuple[Hashable, Any]]  # each pass's key, and its sum over one shard's rows


@dataclass(frozen=True)
class FittedModelState(State):
    model: FittedModel


@dataclass(frozen=True)
class TablesState(State):
    """A model's main tables and summaries, for the report jobs."""

    summary: ModelSummary
    # In slices, since pickling a table takes twice its memory again.
    metric_slices: Iterator[pl.DataFrame]
    coefficient_slices: Iterator[pl.DataFrame]
    # `screen` and `specs` are built here, so that their jobs need not load the fit.
    screen: pl.DataFrame | None
    specs: pl.DataFrame
    covariate_statistics: list[CovariateStatistics]
    variable_columns: dict[str, set[str]]  # by dataset; the front page describes only these

    @cached_property
    def metrics(self) -> pl.DataFrame:
        return pl.concat(self.metric_slices, rechunk=False)

    @cached_property
    def coefficients(self) -> pl.DataFrame:
        return pl.concat(self.coefficient_slices, rechunk=False)


class _ShardExecutor:
    """Adds up the partial sums that the `map_shard` jobs of a round have saved."""

    is_thread_safe = False  # the files are streamed, to hold one pass's sums at a time

    def __init__(self, paths: list[Path]) -> None:
        self._streams = [ShardState.load(path).partials for path in paths]

    def compute_total[Summary](self, key: Hashable, data_pass: Pass[Summary]) -> Summary:
        return data_pass.reduce_partials(
            next(partial for saved_key, partial in stream if saved_key == key)
            for stream in self._streams
        )


def fit_model(job: Job) -> FittedModelState:
    """Fit a model. With shards, reduce the last round, and run any further rounds unsharded."""
    if not job.inputs["shards"]:
        return FittedModelState(_load_progress(job).complete())
    progress = reduce_round(job).progress
    if not progress.is_complete:
        warnings.warn("the sharded rounds are used up; the rest runs unsharded", stacklevel=1)
    return FittedModelState(progress.complete())


def map_shard(job: Job) -> ShardState:
    """Compute the passes of one round over one shard of the rows."""
    passes = _load_progress(job).list_passes()
    return ShardState((key, run_pass(data_pass, get_shard(job))) for key, data_pass in passes)


def reduce_round(job: Job) -> RoundState:
    """Advance the fit by one round, from the partial sums of its shards."""
    return RoundState(_load_progress(job).advance(_ShardExecutor(job.inputs["shards"])))


def _load_progress(job: Job) -> FitProgress:
    if job.inputs["previous_round"]:
        return RoundState.load(job.get_input_path("previous_round")).progress
    return FitProgress.start(job.name, job.settings["model"], load_tables(job))


def get_shard(job: Job) -> Shard:
    """Return the shard that `job` processes, or all rows if it has no `shard` wildcard."""
    shard_index = job.wildcards.get("shard")
    return ALL_ROWS if shard_index is None else Shard(int(shard_index), job.settings["shards"])


def write_main_tables(job: Job) -> TablesState:
    """Write a model's coefficients, metrics and ANOVA tables."""
    model = FittedModelState.load(job.get_input_path("fit")).model
    check_outputs(model.plan, outputs := OutputResolver(job.settings["model"]))
    # No later job needs this one, so it is not kept in memory with the others.
    write_table(build_main_tables(model, ("anova",), outputs)["anova"], job.outputs["anova"])
    retained_tables = build_main_tables(
        model, ("coefficients", "metrics") + (("screen",) if outputs.has_focus else ()), outputs
    )
    metrics, coefficients, screen = (
        retained_tables["metrics"],
        retained_tables["coefficients"],
        retained_tables.get("screen"),
    )
    write_table(coefficients, job.outputs["coefficients"])
    write_table(metrics.drop(COMPARISON_KEYS), job.outputs["metrics"])
    summary, profiles = (
        summarize_model(model, metrics, coefficients),
        add_covariate_statistics(model, outputs).covariate_statistics,
    )
    table_slices = iter_slices(metrics), iter_slices(coefficients)
    specs, variable_columns = (
        in_memory.build_specs_table(model, outputs),
        _list_variable_columns(model),
    )
    return TablesState(summary, *table_slices, screen, specs, profiles, variable_columns)


def _list_variable_columns(model: FittedModel) -> dict[str, set[str]]:
    """Return, by dataset, the columns of the responses, terms, instruments, weights and groups.

    Columns that only select or key rows, such as clusters, are left out: many are identity numbers.
    """
    columns: dict[str, set[str]] = defaultdict(set)
    for regression in {
        regression.spec.number: regression for regression in model.plan.regressions
    }.values():
        formula, row_selection = regression.formula, regression.selection
        factors = [*formula.responses, *formula.factors, *formula.instrument_factors]
        names = [*(name for factor in factors for name in factor.columns), *row_selection.by]
        names += row_selection.weights.node.columns if row_selection.weights else ()
        columns[row_selection.dataset].update(*map(list_source_columns, names))
    return dict(columns)


def load_model(job: Job) -> FittedModel:
    """Return the fitted model, with the covariate statistics that rule `tables` computed."""
    profiles = TablesState.load(job.get_input_path("tables")).covariate_statistics
    return replace(
        FittedModelState.load(job.get_input_path("fit")).model, covariate_statistics=profiles
    )
