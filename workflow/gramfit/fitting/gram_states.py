"""The states that form and solve the normal equations, and then sum the residuals."""

from dataclasses import dataclass, field

from gramfit.design.plan import Design
from gramfit.fitting.state import FitContext, FitState, KeyedPasses, Successor, Totals
from gramfit.inference.fitted_model import FittedDesign
from gramfit.numerics.partial_sums import merge_partials, sum_partials
from gramfit.passes.deviance import plan_deviance_passes
from gramfit.passes.gram import GramPass
from gramfit.passes.pooled_gram import PooledGramPass
from gramfit.passes.pooled_meat import plan_pooled_meat_passes
from gramfit.passes.residual_plan import plan_missing_meat_passes, plan_residual_passes
from gramfit.passes.residual_sums import SumsByRegression
from gramfit.solving.downdated_design import DowndatedDesign
from gramfit.solving.solved_design import (
    DesignSolution,
    SolvedDesign,
    create_first_request,
    label_path_penalties,
    solve_first_sums,
)


@dataclass(frozen=True)
class GramState(FitState):
    """Forms the normal equations of a design, and solves them."""

    design: Design

    def list_passes(self) -> KeyedPasses:
        yield "gram", GramPass(self.design, create_first_request(self.design))

    def advance(self, totals: Totals) -> list[Successor]:
        return [choose_next_state(self.context, solve_first_sums(self.design, totals["gram"]))]

    def get_design(self) -> Design:
        return self.design


@dataclass(frozen=True)
class _SolvedState(FitState):
    solution: DesignSolution

    def get_design(self) -> Design:
        return self.solution.design


class RefinementState(_SolvedState):
    """Forms the normal equations again, with the precision that their solution requests."""

    def list_passes(self) -> KeyedPasses:
        design, request = self.solution.design, self.solution.request
        assert request
        yield "gram", (PooledGramPass if design.sample.is_pool else GramPass)(design, request)

    def advance(self, totals: Totals) -> list[Successor]:
        return [choose_next_state(self.context, self.solution.refine(totals["gram"].grams))]


@dataclass(frozen=True)
class ScoreState(_SolvedState):
    """Sums the residuals and scores, for robust standard errors, validation and diagnostics."""

    earlier_sums: SumsByRegression = field(default_factory=dict)  # those that a refit gave

    def list_passes(self) -> KeyedPasses:
        solution, context = self.solution, self.context
        if isinstance(solution, DowndatedDesign):
            return enumerate(plan_pooled_meat_passes(solution))
        assert isinstance(solution, SolvedDesign)
        if solution.design.encoder.reweighting:
            return enumerate(plan_deviance_passes(solution, context.datasets))
        options = context.computes_diagnostics, context.keeps_points
        return enumerate(plan_residual_passes(solution, context.datasets, *options))

    def advance(self, totals: Totals) -> list[Successor]:
        sums: SumsByRegression = sum_partials([{}, *totals.values(), self.earlier_sums])
        if isinstance(self.solution, SolvedDesign):
            retry = ScoreRetryState(self.context, self.solution, sums)
            if next(retry.list_passes(), None):
                return [retry]
        return [FittedDesign(self.solution, sums)]


@dataclass(frozen=True)
class ScoreRetryState(_SolvedState):
    """Sums the scores of the regressions that lost too many digits in their grid's shared meat."""

    solution: SolvedDesign
    sums: SumsByRegression

    def list_passes(self) -> KeyedPasses:
        return enumerate(plan_missing_meat_passes(self.solution, self.sums))

    def advance(self, totals: Totals) -> list[Successor]:
        return [
            FittedDesign(self.solution, merge_partials(self.sums, sum_partials(totals.values())))
        ]


def choose_next_state(context: FitContext, solution: DesignSolution) -> FitState:
    """Return the state that follows a solution of the normal equations."""
    if solution.request:
        return RefinementState(context, solution)
    if isinstance(solution, SolvedDesign):
        solution = label_path_penalties(solution)
    return ScoreState(context, solution)
