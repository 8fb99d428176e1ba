"""A fitted model after all its passes: the input of the tables, figures and Python API."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from gramfit import tuning
from gramfit.design.plan import FitPlan
from gramfit.design.regression import Regression, RegressionKey
from gramfit.inference.fit_result import FitResult
from gramfit.inference.generalized import GeneralizedResult
from gramfit.inference.instruments import (
    FirstStageResult,
    TwoStageResult,
    compute_min_first_stage_f,
)
from gramfit.inference.least_squares import LeastSquaresResult
from gramfit.inference.mixed import MixedResult
from gramfit.inference.nonlinear import NonlinearResult
from gramfit.inference.prediction import FittedRegression, Predictor
from gramfit.passes.covariate_statistics import CovariateStatistics
from gramfit.passes.residual_sums import ResidualSums, SumsByRegression
from gramfit.solving.batches import Batch
from gramfit.solving.solved_design import DesignSolution, SolvedDesign


@dataclass(frozen=True)
class FittedDesign:
    """A design's estimates, with the sums of its passes over the residuals."""

    solution: DesignSolution
    residual_sums: SumsByRegression

    def split(self) -> list[tuple[SolvedDesign, SumsByRegression]]:
        """Return each design of `DesignSolution.split_by_rows`, with its part of `sums`."""
        designs = self.solution.split_by_rows()
        if designs[0] is self.solution:
            return [(designs[0], self.residual_sums)]
        empty = ResidualSums()
        return [
            (solved, {0: self.residual_sums.get(index, empty)})
            for index, solved in enumerate(designs)
        ]

    def iter_results(self) -> Iterator[FitResult]:
        """Yield the result of each batch of requested regressions, without the first stages."""
        design, first_stage_f = (
            self.solution.design,
            compute_min_first_stage_f(self.iter_first_stages()),
        )
        for batch in self.solution.batches:
            if design.get_first_stage(batch.regression_indices[0]):
                continue
            if design.regressions[batch.regression_indices[0]].formula.endogenous_count:
                yield replace(
                    self._create_result(TwoStageResult, batch), first_stage_f=first_stage_f
                )
            elif design.encoder.linearization:
                yield self._create_result(NonlinearResult, batch)
            elif design.encoder.random_factors:
                yield self._create_result(MixedResult, batch)
            elif design.encoder.reweighting:
                yield self._create_result(GeneralizedResult, batch)
            else:
                yield self._create_result(LeastSquaresResult, batch)

    def iter_first_stages(self) -> Iterator[FirstStageResult]:
        for batch in self.solution.batches:
            if self.solution.design.get_first_stage(batch.regression_indices[0]):
                yield self._create_result(FirstStageResult, batch)

    def _create_result[Result: FitResult](self, result_type: type[Result], batch: Batch) -> Result:
        solution, empty = self.solution, ResidualSums()
        sums = [
            self.residual_sums.get(regression_index, empty)
            for regression_index in batch.regression_indices
        ]
        grams, pool_sums = solution.get_batch_grams(batch), solution.get_batch_rows(batch)
        return result_type(solution.design, grams, batch, sums, pool_sums)


@dataclass(frozen=True)
class FittedModel:
    """All fitted designs of one model, with the plan that they follow."""

    name: str
    plan: FitPlan
    designs: list[FittedDesign]  # pools come last
    covariate_statistics: list[CovariateStatistics] = field(
        default_factory=list
    )  # per solved design, if needed

    @classmethod
    def from_designs(
        cls, name: str, designs: list[FittedDesign], failures: list[tuple[Regression, str]]
    ) -> FittedModel:
        """Build the model. A small model's pools are split, so each regression has its own rows."""
        designs = sorted(designs, key=lambda fitted: fitted.solution.design.sample.is_pool)
        encoders = (fitted.solution.design.encoder for fitted in designs)
        if any(encoder.reweighting or encoder.linearization for encoder in encoders):
            designs.sort(key=_order_by_regression)  # they finish in no particular order
        plan = FitPlan([fitted.solution.design for fitted in designs], failures)
        if (
            plan.designs[-1].sample.is_pool
            and len(plan.regressions) <= tuning.MAX_DETAILED_RESPONSES
        ):
            parts = [FittedDesign(*part) for fitted in designs for part in fitted.split()]
            parts.sort(key=lambda fitted: fitted.solution.design.regressions[0].key)
            return cls.from_designs(name, parts, failures)
        if failures:  # only a model of single fits has diagnostics
            for fitted in designs:
                for sums in fitted.residual_sums.values():
                    sums.moments = sums.points = sums.held_out_points = None
        return cls(name, plan, designs)

    @cached_property
    def _split_designs(self) -> list[tuple[SolvedDesign, SumsByRegression]]:
        return [part for fitted in self.designs for part in fitted.split()]

    @cached_property
    def solved_designs(self) -> list[SolvedDesign]:
        """The solved designs for row-wise work, with one per regression of a pool."""
        return [solved for solved, _ in self._split_designs]

    @cached_property
    def residual_sums(self) -> list[SumsByRegression]:
        """The residual sums of each solved design."""
        return [sums for _, sums in self._split_designs]

    def iter_results(self) -> Iterator[FitResult]:
        """Yield the results one batch at a time, since each caches several arrays."""
        for design in self.designs:
            yield from design.iter_results()

    def iter_design_results(self, design_index: int) -> Iterator[FitResult]:
        """Yield the results of the solved design `design_index`."""
        return FittedDesign(*self._split_designs[design_index]).iter_results()

    def iter_first_stages(self) -> Iterator[FirstStageResult]:
        for design in self.designs:
            yield from design.iter_first_stages()

    def list_fitted_regressions(self, design_index: int) -> list[FittedRegression]:
        """Return the regressions of the solved design `design_index`, sorted by key."""
        covariate_statistics = (
            self.covariate_statistics[design_index]
            if self.covariate_statistics
            else CovariateStatistics(np.ones(self.solved_designs[design_index].design.group_count))
        )
        fitted = [
            regression
            for result in self.iter_design_results(design_index)
            for regression in FittedRegression.from_result(result, covariate_statistics)
        ]
        return sorted(fitted, key=lambda regression: regression.key)

    def build_predictors(self) -> list[Predictor]:
        """Return one predictor per solved design, independent of this model and its data."""
        return [
            Predictor(
                solved.create_prediction_encoder(),
                self.list_fitted_regressions(design_index),
                solved.design.rows.table.history,
            )
            for design_index, solved in enumerate(self.solved_designs)
        ]


def _order_by_regression(fitted: FittedDesign) -> tuple[bool, RegressionKey]:
    design = fitted.solution.design
    return design.sample.is_pool, design.regressions[0].key
