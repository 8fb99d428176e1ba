"""The states of a nonlinear least-squares fit, before its final normal equations.

    CurveDataState → CandidateState (for a named curve) → CurveState (until converged) → GramState

All the `by` groups of a regression advance together, as arrays.
"""

from dataclasses import dataclass, replace

import numpy as np

from gramfit import limits
from gramfit.arrays import BoolArray, FloatArray, IndexArray
from gramfit.design.builder import DesignBuilder
from gramfit.design.columns import CodedTerm
from gramfit.design.linearization import CurveConvergence, Linearization
from gramfit.design.plan import Design
from gramfit.design.regression import Regression
from gramfit.errors import format_names
from gramfit.fitting.gram_states import GramState
from gramfit.fitting.state import (
    FailedRegression,
    FitContext,
    FitState,
    KeyedPasses,
    Successor,
    Totals,
)
from gramfit.formula.mean_function import MeanFunction
from gramfit.formula.named_curves import NAMED_CURVES, NamedCurve, VariableRange
from gramfit.numerics.trust_region import TrustRegion
from gramfit.passes.curves import (
    CandidatePass,
    CurveData,
    CurveDataPass,
    JacobianPass,
    JacobianSums,
)
from gramfit.text import format_count

# A named curve starts near its minimum, so more would only prolong a plate with inactive wells.
_MAX_NAMED_ITERATIONS = 100
_NEGLIGIBLE_EFFECT = 1e-14  # of doubling a parameter, relative to the largest such effect


def start_curves(context: FitContext, builder: DesignBuilder) -> list[Successor]:
    """Return the first state of each regression of `builder`. Each has a design of its own."""
    regressions = builder.sample.regressions
    return [CurveDataState(context, _build_design(builder, curve)) for curve in regressions]


def _build_design(builder: DesignBuilder, regression: Regression) -> Design:
    """Return a design with one coefficient per parameter, whose columns are not yet known."""
    assert regression.formula.curve
    names = regression.formula.curve.parameter_names
    terms = tuple(CodedTerm(name, (), [name], [index]) for index, name in enumerate(names, 1))
    regression = replace(regression, terms=terms, coefficient_count=len(names))
    sample = replace(builder.sample, regressions=[regression])
    encoder = replace(builder, sample=sample, categories={}).build_encoder([()] * (len(names) + 1))
    return Design(sample, builder.layout, encoder, [])


@dataclass(frozen=True)
class _CurveDesignState(FitState):
    design: Design

    def get_design(self) -> Design:
        return self.design

    @property
    def _regression(self) -> Regression:
        return self.design.regressions[0]

    @property
    def _function(self) -> MeanFunction:
        assert self._regression.formula.curve
        return self._regression.formula.curve

    @property
    def _named_curve(self) -> NamedCurve | None:
        name = self._regression.spec.curve
        return NAMED_CURVES[name] if name else None

    def _start_iterating(self, data: CurveData, starts: FloatArray) -> list[Successor]:
        """Return the first iteration from `starts`, (groups, k), overridden by `parameters`."""
        for name, value in self._regression.spec.parameters.items():
            starts[:, self._function.parameter_names.index(name)] = value
        region = TrustRegion.start(starts, has_fixed_scales=False)
        counts = np.zeros(len(starts))
        return [CurveState(self.context, self.design, data, starts, region, counts)]


class CurveDataState(_CurveDesignState):
    """Checks the response, and finds the range of x."""

    def list_passes(self) -> KeyedPasses:
        yield "data", CurveDataPass(self.design)

    def advance(self, totals: Totals) -> list[Successor]:
        data: CurveData = totals["data"]
        shape = self.design.group_count, self._regression.coefficient_count
        if not (named := self._named_curve):
            return self._start_iterating(data, np.zeros(shape))
        x = VariableRange(data.x_range.low, data.x_range.high, data.positive_x_range.low)
        ones = np.ones(self.design.group_count)
        linear_values = (0 * ones, ones) if named.has_level else (ones,)
        with np.errstate(all="ignore"):
            candidates = np.array([linear_values + values for values in named.list_candidates(x)])
        candidates[~np.isfinite(candidates)] = 1  # x has no range, so the fit will report a cause
        return [CandidateState(self.context, self.design, data, candidates)]


@dataclass(frozen=True)
class CandidateState(_CurveDesignState):
    """Solves for a named curve's linear parameters at each candidate, and starts from the best."""

    data: CurveData
    candidates: FloatArray  # (candidates, k, groups), with a level of 0 and an amplitude of 1

    def list_passes(self) -> KeyedPasses:
        yield "candidates", CandidatePass(self.design, self.candidates)

    @np.errstate(all="ignore")
    def advance(self, totals: Totals) -> list[Successor]:
        assert self._named_curve
        (sums, squares, products), data = totals["candidates"], self.data
        if has_level := self._named_curve.has_level:
            means = sums / data.weights
            centered = squares - means * sums
            squares = np.where(centered > 1e-12 * squares, centered, np.nan)
            products = products - means * data.response_sums
        slopes = products / squares
        linear_values = [slopes]
        if has_level:
            levels = data.response_means - slopes * means
            linear_values = [levels, levels + slopes]
        explained = np.nan_to_num(slopes * products, nan=-1, posinf=-1)
        candidates = self.candidates.copy()
        for index, values in enumerate(linear_values):
            candidates[:, index] = np.where(explained >= 0, values, candidates[:, index])
        best = candidates[explained.argmax(0), :, np.arange(self.design.group_count)]
        return self._start_iterating(data, best)


@dataclass(frozen=True)
class CurveState(_CurveDesignState):
    """Takes one trust-region step in each unfinished group.

    Steps are first bounded by their effect on the curve. A group that fails starts once more, with
    steps bounded relative to the starting values, which keeps it from plateaus near the start.
    """

    data: CurveData
    starts: FloatArray  # (groups, k)
    region: TrustRegion
    iteration_counts: FloatArray  # (groups,), over both attempts
    first_sums: JacobianSums | None = None

    def list_passes(self) -> KeyedPasses:
        trial, is_active = self.region.trial_parameters, ~self.region.is_finished
        means, count = self.data.response_means, int(self.iteration_counts.max())
        yield "jacobian", JacobianPass(self.design, trial, is_active, means, count)

    def advance(self, totals: Totals) -> list[Successor]:
        sums: JacobianSums = totals["jacobian"]
        first_sums, data = self.first_sums or sums, self.data
        active = np.flatnonzero(~self.region.is_finished)
        counts = self.iteration_counts + ~self.region.is_finished
        response_squares = first_sums.total_squares + data.response_sums * data.response_means
        advanced = self.region[active].advance(sums.grams[active], response_squares[active])
        is_retry = advanced.has_fixed_scales
        max_count = _MAX_NAMED_ITERATIONS if self._named_curve else limits.MAX_CURVE_ITERATIONS
        is_exhausted = counts[active] >= max_count * (1 + is_retry)
        advanced = replace(advanced, is_finished=advanced.is_finished | is_exhausted)
        region = self.region.replace_problems(active, advanced)

        state = replace(self, region=region, iteration_counts=counts, first_sums=first_sums)
        ended = active[advanced.is_finished & ~is_retry]
        if len(ended) and len(failed := ended[state._find_failed(ended)]):
            restarted = TrustRegion.start(self.starts[failed], has_fixed_scales=True)
            state = replace(state, region=region.replace_problems(failed, restarted))
        return [state._finish(first_sums) if state.region.is_finished.all() else state]

    def _find_failed(self, groups: IndexArray) -> BoolArray:
        is_converged = self.region.is_converged[groups]
        return np.asarray(~is_converged | self._find_unidentified(groups).any(1))

    def _find_unidentified(self, groups: IndexArray) -> BoolArray:
        """Return the parameters, (groups, k), that are redundant or whose effect is negligible."""
        region, starts = self.region[groups], abs(self.starts[groups])
        magnitudes = np.maximum(abs(region.parameters), np.where(starts == 0, 1, starts))
        with np.errstate(all="ignore"):
            effects = magnitudes * np.sqrt(region.gram.diagonal(0, 1, 2)[:, :-1])
            is_negligible = effects < _NEGLIGIBLE_EFFECT * effects.max(1, keepdims=True)
        return np.asarray(region.find_unidentified() | is_negligible)

    def _finish(self, first_sums: JacobianSums) -> Successor:
        is_failed = self._find_failed(np.arange(self.design.group_count))
        failures = [""] * self.design.group_count
        for group in np.flatnonzero(is_failed & (self.data.row_counts > 0)).tolist():
            failures[group] = self._describe_failure(group, first_sums)
        if is_failed.all():
            return FailedRegression(self._regression, next(filter(None, failures)))
        parameters = np.where(is_failed[:, None], np.nan, self.region.parameters)
        if self._named_curve:
            parameters = self._named_curve.normalize_parameters(parameters)
        encoder = replace(
            self.design.encoder,
            linearization=Linearization(self._function, parameters),
            convergence=CurveConvergence(failures, self.iteration_counts, first_sums.total_squares),
        )
        return GramState(self.context, replace(self.design, encoder=encoder))

    def _describe_failure(self, group: int, first_sums: JacobianSums) -> str:
        region, names = self.region[np.array([group])], np.array(self._function.parameter_names)

        def format_values(values: FloatArray) -> str:
            return ", ".join(f"{name} = {value:.4g}" for name, value in zip(names, values))

        if np.isnan(region.rss[0]):
            causes = first_sums.nonfinite_messages.get(group, ["its sum of squares overflows"])
            return (
                f"with the starting values {format_values(self.starts[group])}, {causes[0]}. "
                "Give others in `parameters`, or leave such rows out with `where`"
            )
        if (row_count := int(self.data.row_counts[group])) < len(names):
            return f"{format_count(row_count, 'row')} cannot determine {len(names)} parameters"
        advice = "Try other starting values in `parameters`, or a curve with fewer parameters"
        position = format_values(region.parameters[0])
        if (is_unidentified := self._find_unidentified(np.array([group]))[0]).any():
            unidentified = format_names(names[is_unidentified].tolist())
            return f"the data do not identify {unidentified} at {position}. {advice}"
        sensitivities = np.sqrt(region.gram[0].diagonal()[:-1])
        moving = names[np.nan_to_num(abs(region.step[0]) * sensitivities).argmax()]
        iterations = format_count(int(self.iteration_counts[group]), "iteration")
        return f"{moving} did not converge in {iterations}, which ended at {position}. {advice}"
