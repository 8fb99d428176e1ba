"""The loop that fits a model. Every interface calls it.

    ScanState → GramState → RefinementState (if needed) → ScoreState → FittedDesign

In each round, the executor computes the passes that every pending state lists, and each state is
replaced by its successors. With shards, jobs compute a round's passes beforehand, and the executor
only adds up their partial sums.
"""

import functools
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from gramfit.config.expansion import ModelKeys, OutputResolver, expand_model, uses_common_rows
from gramfit.data.rows import RowReader
from gramfit.data.table import Table
from gramfit.design.column_patterns import create_column_finder
from gramfit.design.plan import check_matrix_cells
from gramfit.design.regression import build_regressions, is_single_fit
from gramfit.design.sample_partition import find_samples
from gramfit.errors import UnfittableSpecError
from gramfit.fitting.gram_states import ScoreState
from gramfit.fitting.scan_states import ScanState
from gramfit.fitting.state import FailedRegression, FitContext, FitState, Successor
from gramfit.formula.parse import check_subtractions
from gramfit.inference.fitted_model import FittedDesign, FittedModel
from gramfit.inference.instruments import check_identified
from gramfit.parallel import map_ordered
from gramfit.passes.base import LOCAL_EXECUTOR, Pass, PassExecutor, run_pass
from gramfit.passes.covariate_statistics import CovariateStatisticsPass
from gramfit.passes.residual_sums import ResidualSums
from gramfit.steps.computing_table import ComputingTable


def fit_model(
    name: str,
    keys: ModelKeys,
    datasets: Mapping[str, Table],
    for_page: bool = True,
    executor: PassExecutor = LOCAL_EXECUTOR,
) -> FittedModel:
    """Fit every spec of the model `keys`. `for_page` also keeps the rows that its page shows."""
    return FitProgress.start(name, keys, datasets, for_page).complete(executor)


@dataclass(frozen=True)
class FitProgress:
    """A model between two rounds: its pending states and finished results, in a fixed order."""

    name: str
    entries: list[Successor]

    @classmethod
    def start(
        cls, name: str, keys: ModelKeys, datasets: Mapping[str, Table], for_page: bool = True
    ) -> FitProgress:
        """Return the progress before the first round: a `ScanState` for each sample."""
        rows = {
            dataset: RowReader(ComputingTable.from_table(table))
            for dataset, table in datasets.items()
        }
        regressions = list(
            build_regressions(expand_model(name, keys, create_column_finder(rows)), rows)
        )
        check_subtractions([regression.formula for regression in regressions])
        is_single = is_single_fit(regressions)
        context = FitContext(datasets, is_single, is_single and for_page)
        samples = find_samples(regressions, rows, uses_common_rows(keys))
        return cls(name, [ScanState(context, sample) for sample in samples])

    @property
    def is_complete(self) -> bool:
        return not any(isinstance(entry, FitState) for entry in self.entries)

    def list_passes(self) -> Iterator[tuple[Hashable, Pass[Any]]]:
        """Yield the passes of the next round, with the keys that `advance` gives its executor."""
        for index, entry in enumerate(self.entries):
            if isinstance(entry, FitState):
                yield from (((index, key), row_pass) for key, row_pass in entry.list_passes())

    def advance(self, executor: PassExecutor) -> FitProgress:
        """Return the progress after one more round."""
        states = [entry for entry in self.entries if isinstance(entry, FitState)]
        check_matrix_cells(list(filter(None, (state.get_design() for state in states))))
        advance_entry = functools.partial(self._advance_entry, executor)
        indices = range(len(self.entries))
        cell_count = max((state.concurrent_cell_count for state in states), default=0)
        if cell_count and executor.is_thread_safe:
            successors = map_ordered(advance_entry, indices, cell_count)
        else:
            successors = map(advance_entry, indices)
        return replace(self, entries=[entry for entries in successors for entry in entries])

    def _advance_entry(self, executor: PassExecutor, index: int) -> list[Successor]:
        if not isinstance(state := self.entries[index], FitState):
            return [state]
        totals = {
            key: row_pass.finalize_total(executor.compute_total((index, key), row_pass))
            for key, row_pass in state.list_passes()
        }
        return state.advance(totals)

    def complete(self, executor: PassExecutor = LOCAL_EXECUTOR) -> FittedModel:
        """Run the remaining rounds, and return the fitted model."""
        progress = self
        while not progress.is_complete:
            progress = progress.advance(executor)
        return _assemble_model(self.name, progress.entries)


def _assemble_model(name: str, results: list[Successor]) -> FittedModel:
    """Raise `UnfittableSpecError` if no regression has estimates."""
    designs = [result for result in results if isinstance(result, FittedDesign)]
    failures = [
        (result.regression, result.reason)
        for result in results
        if isinstance(result, FailedRegression)
    ]
    if not designs:
        raise UnfittableSpecError(failures[0][1])
    check_identified(design.solution for design in designs)
    return FittedModel.from_designs(name, designs, failures)


def add_figure_points(model: FittedModel, datasets: Mapping[str, Table]) -> FittedModel:
    """Return `model` as if it had been fitted `for_page`."""
    if not model.plan.is_single:
        return model
    context = FitContext(datasets, computes_diagnostics=True, keeps_points=True)
    states: list[Successor] = [
        ScoreState(
            context,
            solved,
            {0: ResidualSums(cv=sums[0].cv)}
            if solved.design.encoder.random_factors and sums
            else {},
        )
        for solved, sums in zip(model.solved_designs, model.residual_sums)
    ]
    return FitProgress(model.name, states).complete()


def add_covariate_statistics(
    model: FittedModel, outputs: OutputResolver, will_predict: bool = False
) -> FittedModel:
    """Return `model` with the covariate statistics that its means, slopes or predictions need."""
    spec_outputs = outputs.list_distinct_keys(
        regression.spec for regression in model.plan.regressions
    )
    will_predict = will_predict or any(
        output.predict or "model" in output.export for output in spec_outputs
    )
    variables = dict.fromkeys(name for output in spec_outputs for name in output.slopes)
    has_means = any(output.means for output in spec_outputs)
    if not (will_predict or variables or has_means):
        return model
    passes = (
        CovariateStatisticsPass(solved, variables, will_predict, has_means)
        for solved in model.solved_designs
    )
    return replace(model, covariate_statistics=list(map(run_pass, passes)))
