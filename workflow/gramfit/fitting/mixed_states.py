"""The states of a linear mixed model.

    MixedGramState (again for more precision) → MixedValidationState (with `cv`) → ScoreState

The variances are optimized on the sums of one pass, so iterations read no rows.
"""

from dataclasses import dataclass, field, replace

from gramfit.design.plan import Design
from gramfit.fitting.gram_states import ScoreState
from gramfit.fitting.state import (
    FailedRegression,
    FitState,
    KeyedPasses,
    Successor,
    Totals,
)
from gramfit.passes.level_sums import FoldErrorPass, MixedGramPass
from gramfit.passes.residual_sums import ResidualSums
from gramfit.solving.mixed import LevelSums, MixedSolutions, solve_mixed
from gramfit.solving.solved_design import SolvedDesign, create_first_request, solve_first_sums

type _Fold = int | None  # the fold that is left out; None for the fit to all rows


@dataclass(frozen=True)
class MixedGramState(FitState):
    """Sums the Gram matrices of all rows and of each training set, and fits every regression."""

    design: Design
    # The least-squares solutions so far, of which some request more precision.
    solutions: dict[_Fold, tuple[SolvedDesign, LevelSums]] = field(default_factory=dict)

    def get_design(self) -> Design:
        return self.design

    def list_passes(self) -> KeyedPasses:
        design = self.design
        for fold in [None, *range(design.cv_fold_count if design.selection.cv else 0)]:
            request = (
                self.solutions[fold][0].request if self.solutions else create_first_request(design)
            )
            if request:
                yield fold, MixedGramPass(design, request, fold)

    def advance(self, totals: Totals) -> list[Successor]:
        solutions = dict(self.solutions)
        for fold, _ in self.list_passes():
            assert fold is None or isinstance(fold, int)
            gram_sums, level_sums = totals[fold]
            if self.solutions:
                solutions[fold] = solutions[fold][0].refine(gram_sums.grams), level_sums
            else:
                solutions[fold] = solve_first_sums(self.design, gram_sums), level_sums
        state = replace(self, solutions=solutions)
        if any(solved.request for solved, _ in solutions.values()):
            return [state]
        return list(map(state._fit_regression, range(len(self.design.regressions))))

    def _fit_regression(self, index: int) -> Successor:
        full_sums, *training_sums = self.solutions.values()
        solved = solve_mixed(*full_sums, index)
        solutions = solved.batches[0].solutions
        assert isinstance(solutions, MixedSolutions)
        if all(solutions.failures):
            return FailedRegression(solved.design.regressions[0], solutions.failures[0])
        if not training_sums:
            return ScoreState(self.context, solved)
        fold_solutions = [solve_mixed(*sums, index) for sums in training_sums]
        return MixedValidationState(self.context, solved, fold_solutions)


@dataclass(frozen=True)
class MixedValidationState(FitState):
    """Predicts each fold from the fit to the others."""

    solution: SolvedDesign
    fold_solutions: list[SolvedDesign]

    def list_passes(self) -> KeyedPasses:
        yield "folds", FoldErrorPass(self.fold_solutions)

    def advance(self, totals: Totals) -> list[Successor]:
        return [ScoreState(self.context, self.solution, {0: ResidualSums(cv=totals["folds"])})]
