"""Instrumental-variable results, with tests of weak instruments, endogeneity and validity."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.special import chdtrc

from gramfit.arrays import Array, FloatArray
from gramfit.errors import UnfittableSpecError
from gramfit.estimators.auxiliary_regressions import (
    ENDOGENEITY,
    OVERIDENTIFICATION,
    AuxiliaryRegression,
)
from gramfit.estimators.two_stage import TwoStageSolutions
from gramfit.inference.fit_result import FitResult
from gramfit.inference.least_squares import LeastSquaresResult
from gramfit.inference.reference_distribution import ReferenceDistribution, compute_wald_statistic
from gramfit.numerics.double_double import round_to_double
from gramfit.solving.solved_design import DesignSolution

WEAK_INSTRUMENT_F = 10
NOT_IDENTIFIED_NOTE = (
    "too few instruments: some are constant, depend on the other terms or the fixed effects, "
    "or are unrelated to what they instrument"
)
_NO_FIRST_STAGE_F = "no first-stage F under this covariance, so the instruments may be weak"
_METRIC_NAMES = "first_stage_f", "wu_hausman_p_value", "sargan_p_value"


def check_identified(design_solutions: Iterable[DesignSolution]) -> None:
    """Raise if no fit is identified. An unidentified fit among others only gets a note."""
    batch_solutions = (
        batch.solutions
        for solution in design_solutions
        for batch in solution.batches
        if not solution.design.get_first_stage(batch.regression_indices[0])
    )
    if all(not solutions.is_identified.any() for solutions in batch_solutions):
        raise UnfittableSpecError(NOT_IDENTIFIED_NOTE)


class FirstStageResult(LeastSquaresResult):
    """The regressions of instrumented columns on all the instruments."""

    @property
    def instrument_count(self) -> int:
        stage = self.design.get_first_stage(self.batch.regression_indices[0])
        assert stage
        return stage.excluded_count

    def compute_instrument_f(self) -> FloatArray:
        """Return Wald's F of the excluded instruments, which have the last entries of Qᵀy."""
        first_index = self.first_regression.coefficient_count - self.instrument_count
        is_kept = self.solutions.is_kept[:, first_index:]
        qty, df = self.solutions.qty[:, first_index:], is_kept.sum(1)
        covariance = self.qty_covariance.to_dense(
            slice(None), self.first_regression.coefficient_count
        )[:, first_index:, first_index:]
        covariance = covariance * is_kept[:, :, None]  # σ²I has entries for aliased columns too
        directions = (
            np.eye(self.first_regression.coefficient_count)[:, first_index:] * is_kept[:, None]
        )
        is_testable = (df > 0) & self.qty_covariance.has_complete_variance(directions).all(1)
        return np.asarray(
            compute_wald_statistic(qty, covariance, df) / np.where(is_testable, df, np.nan)
        )


@dataclass(frozen=True)
class TwoStageResult(LeastSquaresResult):
    """Two-stage least squares, with the tests of its instruments under the fit's covariance."""

    first_stage_f: Mapping[int, Array] = field(
        default_factory=dict
    )  # see `compute_min_first_stage_f`

    def compute_metrics(self) -> dict[str, Array]:
        solutions = self.solutions
        assert isinstance(solutions, TwoStageSolutions)
        p_values = (
            np.where(self.df > 0, test(self, solutions), np.nan)
            for test in (_test_endogeneity, _test_overidentification)
        )
        tests = dict(zip(_METRIC_NAMES, (self._test_strength(solutions), *p_values)))
        return super().compute_metrics() | tests

    def list_notes(self, metrics: Mapping[str, Array]) -> dict[str, Array]:
        strength = metrics["first_stage_f"]
        return {
            NOT_IDENTIFIED_NOTE: ~self.is_identified,
            f"weak instruments: a first-stage F is under {WEAK_INSTRUMENT_F}": strength
            < WEAK_INSTRUMENT_F,
            _NO_FIRST_STAGE_F: np.isnan(strength) & (self.df > 0),
        }

    def _test_strength(self, solutions: TwoStageSolutions) -> FloatArray:
        """Return the first-stage F; with several instrumented columns, the least conditional F."""
        if (column_count := self.first_regression.stages.instrumented_count) == 1:
            specs = (regression.spec for regression in self.regressions)
            return np.concatenate([self.first_stage_f[spec.number] for spec in specs])
        is_kept = solutions.is_kept[:, -column_count:]
        statistics = [_compute_conditional_f(self, solutions, i) for i in range(column_count)]
        # One F that is undefined leaves the minimum undefined, unless its column is aliased.
        smallest = np.min(statistics, axis=0, initial=np.inf, where=is_kept.T)
        return np.where(is_kept.any(1), smallest, np.nan)


def compute_min_first_stage_f(first_stages: Iterable[FirstStageResult]) -> dict[int, Array]:
    """Return, by spec number, the smallest Wald F of the excluded instruments in each group."""
    min_f_by_spec: dict[int, Array] = {}
    for result in first_stages:
        f_statistics = result.compute_instrument_f()
        # A first stage that fits exactly has an infinite F.
        f_statistics[
            result.is_exact & result.solutions.is_kept[:, -result.instrument_count :].any(1)
        ] = np.inf
        for index, regression in enumerate(result.regressions):
            values, spec_number = (
                f_statistics[result.batch.get_fit_slice(index)],
                regression.spec.number,
            )
            min_f_by_spec[spec_number] = np.minimum(min_f_by_spec.get(spec_number, values), values)
    return min_f_by_spec


def _compute_conditional_f(
    result: FitResult, solutions: TwoStageSolutions, index: int
) -> FloatArray:
    """Return Sanderson and Windmeijer's F for the instrumented column `index`."""
    regression = solutions.auxiliary_regressions[index]
    wald, _ = _compute_wald(result, regression, index)
    wald = np.where(regression.rss == 0, np.inf, wald)
    instrumented_rank = solutions.is_kept[
        :, -result.first_regression.stages.instrumented_count :
    ].sum(1)
    df = regression.tested_rank - instrumented_rank + 1
    return np.asarray(
        wald / np.where((regression.tested_rank > 0) & solutions.has_full_rank, df, np.nan)
    )


def _test_endogeneity(result: FitResult, solutions: TwoStageSolutions) -> FloatArray:
    """Return the p-value of the Wu-Hausman test, in its control-function form."""
    regression = solutions.auxiliary_regressions[ENDOGENEITY]
    wald, denominator_df = _compute_wald(result, regression, ENDOGENEITY)
    df = np.where(regression.tested_rank > 0, regression.tested_rank, np.nan)
    return ReferenceDistribution(denominator_df).compute_joint_p_values(wald / df, df)


def _test_overidentification(result: FitResult, solutions: TwoStageSolutions) -> FloatArray:
    """Return the p-value of Sargan's statistic, or of Hansen's J if the covariance has a meat.

    The minimum of the two-step GMM objective equals the Wald statistic of the overidentifying
    moments under their meat, with no small-sample correction.
    """
    if not (regression := solutions.auxiliary_regressions.get(OVERIDENTIFICATION)):
        return np.full(len(result.n), np.nan)
    df = regression.tested_rank
    if result.first_regression.covariance.needs_scores:
        statistic = compute_wald_statistic(
            regression.qty, _stack_meats(result, OVERIDENTIFICATION), df
        )
        # With only `df` clusters, J equals `df` whatever the data.
        statistic[~(result.test_df >= df)] = np.nan
    else:
        variance = np.where(result.deviance > 0, result.deviance, np.nan) / result.n
        statistic = np.vecdot(regression.qty, regression.qty) / variance
    return np.asarray(chdtrc(np.where(df > 0, df, np.nan), statistic))


def _compute_wald(
    result: FitResult, regression: AuxiliaryRegression, key: str | int
) -> tuple[Array, Array]:
    """Return the Wald statistic of `regression`, and the denominator df of its F."""
    inputs, covariance = result.covariance_inputs, result.first_regression.covariance
    extra_rank = regression.rank - result.solutions.rank
    residual_df = result.n - result.rank - extra_rank
    residual_df = np.where(residual_df > 0, residual_df, np.nan)
    fit_count, size = regression.qty.shape
    qty_covariance = covariance.compute_covariance(
        replace(
            inputs,
            df=residual_df,
            variance=np.maximum(regression.rss, 0) / residual_df,
            is_kept=np.ones((fit_count, size), bool),
            l_inverse=np.broadcast_to(np.eye(size), (fit_count, size, size)),
            meat=_stack_meats(result, key) if covariance.needs_scores else inputs.meat,
            unit_leverage_gram=None,
            count_parameters=lambda variables: inputs.count_parameters(variables) + extra_rank,
        )
    )
    is_tested = regression.score_map[:, :-1].any(-1)
    matrix = qty_covariance.to_dense(slice(None), size) * is_tested[:, :, None]
    return compute_wald_statistic(regression.qty, matrix, regression.tested_rank), qty_covariance.df


def _stack_meats(result: FitResult, key: str | int) -> FloatArray:
    """Return the meat of the auxiliary regression `key` in each fit: (fits, t, t)."""
    meats = (sums.auxiliary_meats for sums in result.residual_sums)
    return np.concatenate([round_to_double(by_key[key].products) for by_key in meats if by_key])
