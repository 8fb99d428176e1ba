"""The states of a generalized linear or robust fit, before its final normal equations.

    ResponseState → ReweightedState (until converged) → ValidationState (with `cv`) → FinalGramState

A fit that seems to diverge takes a detour through `SeparationState`. If that finds separated rows,
`ExclusionState` drops them, and the fit starts again.
"""

from dataclasses import dataclass, replace

import numpy as np

from gramfit.arrays import BoolArray, IndexArray
from gramfit.design.builder import DesignBuilder
from gramfit.design.layout import build_row_layout
from gramfit.design.plan import Design
from gramfit.design.pool import extract_design
from gramfit.design.sample import Sample
from gramfit.design.shift import center_design
from gramfit.errors import UnfittableSpecError
from gramfit.families.deviance_sums import DevianceSums
from gramfit.fitting.gram_states import choose_next_state
from gramfit.fitting.starting_values import (
    check_effect_sizes,
    find_constant_levels,
    start_iteration,
)
from gramfit.fitting.state import (
    FailedRegression,
    FitContext,
    FitState,
    KeyedPasses,
    Successor,
    Totals,
)
from gramfit.passes.deviance import FinalGramPass, FoldDeviancePass
from gramfit.passes.response import ResponsePass, ResponseSums
from gramfit.passes.reweighted_gram import ReweightedGramPass
from gramfit.passes.scan import ScanPass
from gramfit.passes.separation import CandidateRowsPass, InteriorGramPass, LevelRowsPass
from gramfit.solving.irls import COMPLETE_SEPARATION, Iteration
from gramfit.solving.separation import InteriorNullSpace, tests_every_boundary_row
from gramfit.solving.solved_design import create_first_request, solve_first_sums

_ITERATIONS_PER_SEPARATION_TEST = 10


@dataclass(frozen=True)
class _DesignState(FitState):
    design: Design

    def get_design(self) -> Design:
        return self.design

    def _fail(self, reason: str) -> list[Successor]:
        return [FailedRegression(self.design.regressions[0], reason)]


class ResponseState(_DesignState):
    """Checks the responses, and chooses the starting values."""

    def list_passes(self) -> KeyedPasses:
        yield "response", ResponsePass(self.design)

    def advance(self, totals: Totals) -> list[Successor]:
        successors: list[Successor] = []
        iterations: list[Iteration] = []
        sums_by_regression: dict[int, ResponseSums] = totals["response"]
        for index, sums in sums_by_regression.items():
            columns = sorted({0, *self.design.list_columns(index)})
            design = extract_design(self.design, index, columns)
            if reason := check_effect_sizes(design, sums):
                successors.append(FailedRegression(design.regressions[0], reason))
            elif any(map(np.any, level_masks := find_constant_levels(sums))):
                successors.append(ConstantLevelState(self.context, design, level_masks))
            else:
                iterations.append(start_iteration(design, np.array(columns), sums))
        return [*successors, *_route_iterations(self.context, self.design, iterations)]


@dataclass(frozen=True)
class ReweightedState(_DesignState):
    """Takes one step in each unfinished fit of a design."""

    iterations: list[Iteration]

    def list_passes(self) -> KeyedPasses:
        return _list_reweighted_passes(self.design, self.iterations)

    def advance(self, totals: Totals) -> list[Successor]:
        iterations = _advance_iterations(self.iterations, totals)
        return _route_iterations(self.context, self.design, iterations)


def _list_reweighted_passes(design: Design, iterations: list[Iteration]) -> KeyedPasses:
    """Yield one pass for the fits to all rows, and one for those to a subsample."""
    for stride in sorted({iteration.subsample_stride for iteration in iterations}):
        unfinished = {
            index: iteration
            for index, iteration in enumerate(iterations)
            if iteration.subsample_stride == stride and not iteration.is_finished
        }
        if unfinished:
            yield stride, ReweightedGramPass(design, unfinished)


def _advance_iterations(iterations: list[Iteration], totals: Totals) -> list[Iteration]:
    sums = {index: sums for total in totals.values() for index, sums in total.items()}
    return [
        iteration.advance(sums.pop(index)) if index in sums else iteration
        for index, iteration in enumerate(iterations)
    ]


def _route_iterations(
    context: FitContext, design: Design, iterations: list[Iteration]
) -> list[Successor]:
    """Return the next state of each of `iterations`. Those that continue share one."""
    successors: list[Successor] = []
    unfinished = []
    for iteration in iterations:
        count = iteration.reweighting.iteration_count
        is_suspect = (~iteration.is_bounded & iteration.reweighting.has_estimates).any()
        is_due = count and not count % _ITERATIONS_PER_SEPARATION_TEST
        if iteration.is_finished:
            successors.append(_finish_iteration(context, iteration))
        elif is_suspect and is_due and iteration.subsample_stride == 1:
            alone = replace(iteration, columns=np.arange(iteration.design.column_count))
            successors.append(SeparationState(context, iteration.design, alone))
        else:
            unfinished.append(iteration)
    return [*successors, ReweightedState(context, design, unfinished)] if unfinished else successors


def _finish_iteration(context: FitContext, iteration: Iteration) -> Successor:
    reweighting, design = iteration.reweighting, iteration.design
    if not reweighting.has_estimates.any():
        return FailedRegression(reweighting.regression, reweighting.failures[0])
    if not design.selection.cv:
        return _build_final_state(context, iteration, None)
    columns = np.arange(design.column_count)
    folds = [Iteration.start(design, columns, fold) for fold in range(design.cv_fold_count)]
    return ValidationState(context, design, iteration, folds)


def _build_final_state(
    context: FitContext, iteration: Iteration, cv_sums: DevianceSums | None
) -> FinalGramState:
    """Return the state that solves the normal equations at the converged weights."""
    design = iteration.update(is_final=True, cv_sums=cv_sums).design
    sample = replace(design.sample, regressions=[iteration.reweighting.regression])
    return FinalGramState(context, replace(design, sample=sample))


class FinalGramState(_DesignState):
    """Solves the normal equations at the converged weights. Least squares continues from them."""

    def list_passes(self) -> KeyedPasses:
        yield "gram", FinalGramPass(self.design, create_first_request(self.design))

    def advance(self, totals: Totals) -> list[Successor]:
        (gram_sums, deviance_sums), encoder = totals["gram"], self.design.encoder
        assert encoder.reweighting
        reweighting = replace(encoder.reweighting, training_sums=deviance_sums)
        design = replace(self.design, encoder=replace(encoder, reweighting=reweighting))
        return [choose_next_state(self.context, solve_first_sums(design, gram_sums))]


@dataclass(frozen=True)
class ValidationState(_DesignState):
    """Refits a converged regression without each fold, and then scores the folds."""

    iteration: Iteration
    folds: list[Iteration]

    @property
    def _is_fitting(self) -> bool:
        return not all(fold.is_finished for fold in self.folds)

    def list_passes(self) -> KeyedPasses:
        if self._is_fitting:
            return _list_reweighted_passes(self.design, self.folds)
        return iter([("folds", FoldDeviancePass(self.design, self.folds))])

    def advance(self, totals: Totals) -> list[Successor]:
        if self._is_fitting:
            return [replace(self, folds=_advance_iterations(self.folds, totals))]
        return [_build_final_state(self.context, self.iteration, totals["folds"])]


@dataclass(frozen=True)
class ConstantLevelState(_DesignState):
    """Finds the rows of fixed effects whose responses all lie on one boundary, such as zero."""

    level_masks: list[BoolArray]

    def list_passes(self) -> KeyedPasses:
        yield "rows", LevelRowsPass(self.design, self.level_masks)

    def advance(self, totals: Totals) -> list[Successor]:
        return [ExclusionState(self.context, self.design, np.concatenate(totals["rows"]))]


@dataclass(frozen=True)
class SeparationState(_DesignState):
    """Finds the null space of the interior rows, and in a second round the separated rows."""

    iteration: Iteration
    null_space: InteriorNullSpace | None = None

    def list_passes(self) -> KeyedPasses:
        if self.null_space:
            yield "candidates", CandidateRowsPass(self.iteration, self.null_space)
        else:
            yield "interior", InteriorGramPass(self.iteration)

    def advance(self, totals: Totals) -> list[Successor]:
        if not self.null_space:
            null_space = InteriorNullSpace.from_sums(self.design, totals["interior"])
            return [replace(self, null_space=null_space)]
        try:
            row_indices, groups = self.null_space.find_separated(totals["candidates"])
        except UnfittableSpecError as error:
            return self._fail(str(error))
        iteration = self.iteration
        is_complete = np.bincount(groups, minlength=self.design.group_count) == iteration.row_counts
        is_partial = ~is_complete[groups] & iteration.reweighting.has_estimates[groups]
        if is_partial.any():
            return [ExclusionState(self.context, self.design, row_indices[is_partial])]
        iteration = iteration.fail(is_complete & ~iteration.is_bounded, COMPLETE_SEPARATION)
        if tests_every_boundary_row(iteration):
            iteration = replace(iteration, is_bounded=np.ones_like(iteration.is_bounded))
        if iteration.is_finished:
            return [_finish_iteration(self.context, iteration)]
        return [ReweightedState(self.context, self.design, [iteration])]


@dataclass(frozen=True)
class ExclusionState(_DesignState):
    """Scans again without some separated rows. Levels and transforms stay those of all rows."""

    row_indices: IndexArray

    @property
    def _sample(self) -> Sample:
        sample = self.design.sample
        previous = () if sample.separated_rows is None else sample.separated_rows
        return replace(
            sample, separated_rows=np.union1d(previous, self.row_indices).astype(np.intp)
        )

    def list_passes(self) -> KeyedPasses:
        yield "scan", ScanPass(self._sample)

    def advance(self, totals: Totals) -> list[Successor]:
        sample, encoder = self._sample, self.design.encoder
        try:
            layout = build_row_layout(sample, totals["scan"])
        except UnfittableSpecError:
            return self._fail(COMPLETE_SEPARATION)
        builder = DesignBuilder(sample, layout, dict(encoder.transforms), dict(encoder.categories))
        return [ResponseState(self.context, center_design(builder.build_design()))]
