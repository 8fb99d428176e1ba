"""The periods of an event study: their order, the pre-treatment ones, and their tests."""

import itertools
import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from gramfit.arrays import BoolArray, FloatArray
from gramfit.data.period_codes import detect_period_coding
from gramfit.design.columns import CodedTerm
from gramfit.design.regression import Regression
from gramfit.formula.factors import Factor
from gramfit.inference.event_times import EventTimes, format_att_name
from gramfit.inference.fit_result import FitResult
from gramfit.inference.hypotheses import compute_wald_test
from gramfit.report.formatting import format_number, format_p_value
from gramfit.text import format_count

_NUMBERED_LABEL = re.compile(r"[<>=≤≥ ]*(\D*?)([-+−]?\d+(?:\.\d+)?)\+?(\D*)")


def list_event_terms(regression: Regression) -> list[CodedTerm]:
    return [
        term for term in regression.terms if len(term.factors) == 1 and term.factors[0].period_name
    ]


@dataclass(frozen=True)
class EventStudy:
    """The event-study term of one fit. Arrays have shape (periods,) unless stated otherwise."""

    label: str
    fit_result: FitResult
    regression_index: int  # the regression's index in the batch
    group_index: int
    term: CodedTerm
    terms: pl.DataFrame  # the fit's rows of the coefficients

    @property
    def factor(self) -> Factor:
        return self.term.factors[0]

    @cached_property
    def periods(self) -> dict[str, str | None]:
        """The coefficient name by period label; None for a reference period."""
        encoder = self.fit_result.design.encoder
        if self.factor.is_staggered:
            event_times = EventTimes.from_regression(
                self.fit_result.regressions[self.regression_index], encoder
            )
            names = event_times.event_names if event_times else []
            references = {f"{time:.0f}": None for time in self.factor.references}
            return {name.rpartition("[")[2][:-1]: name for name in names} | references
        category, coefficient_names = encoder.categories[self.factor], iter(self.term.names)
        return {
            period: None if level in category.references else next(coefficient_names)
            for level, period in category.names.items()
        }

    @cached_property
    def is_reference(self) -> BoolArray:
        return np.array([name is None for name in self.periods.values()])

    @cached_property
    def has_date_periods(self) -> bool:
        node = self.factor.node
        return node.op == "column" and self.fit_result.design.rows.get_kind(node.value) == "date"

    @cached_property
    def times(self) -> FloatArray | None:
        """The numeric times, if the labels differ only in a number ("t-2", "t+1"); else None."""
        if self.has_date_periods:
            return np.array(list(self.fit_result.design.encoder.categories[self.factor].names))
        matches = [match for match in map(_NUMBERED_LABEL.fullmatch, self.periods) if match]
        times = np.array([float(match[2].replace("−", "-")) for match in matches])
        if detect_period_coding(times):  # 202001 is one period after 201912, not 89
            return None
        has_common_pattern = len({(match[1], match[3]) for match in matches}) == 1
        return times if has_common_pattern and len(set(times)) == len(self.periods) else None

    @cached_property
    def intervals(self) -> FloatArray:
        """The estimates and confidence limits, shape (3, periods). NaN for periods not drawn."""
        limits = self.terms.select("estimate", "conf_low", "conf_high").to_numpy().astype(float)
        limits_by_term = dict(zip(self.terms["term"], limits)) | {None: np.zeros(3)}
        intervals = np.array([limits_by_term[name] for name in self.periods.values()]).T
        is_estimated = np.isfinite(intervals[0]) & ~self.is_reference
        if self.times is not None and is_estimated.sum() > 1:
            # A sentinel such as −1000 for never-treated units is not a period.
            first, last = self.times[is_estimated].min(), self.times[is_estimated].max()
            max_distance = 3 * (last - first)
            intervals[
                :, (self.times < first - max_distance) | (self.times > last + max_distance)
            ] = np.nan
        return intervals

    @property
    def is_drawn(self) -> BoolArray:
        return np.asarray(np.isfinite(self.intervals[0]))

    @cached_property
    def has_treatment(self) -> bool:
        """Whether periods are relative to a treatment, as an explicit negative reference implies.

        A reference of zero implies it only with a second argument and some negative periods.
        """
        if self.factor.is_staggered:
            return True
        if self.times is None or self.has_date_periods or not self.factor.references:
            return False
        drawn_times, reference_times = self.times[self.is_drawn], self.times[self.is_reference]
        is_untreated = reference_times <= 0 if self.factor.multiplier else reference_times < 0
        return bool(is_untreated.any() and (drawn_times < 0).any() and (drawn_times >= 0).any())

    @cached_property
    def is_pre_treatment(self) -> BoolArray:
        """The mask of pre-treatment periods, or else of those up to an interaction's reference."""
        is_reference = self.is_drawn & self.is_reference & bool(self.factor.references)
        is_reference &= self.has_treatment or bool(self.factor.multiplier)
        if (order := self.times) is None:
            order = np.arange(len(self.periods), dtype=float)
            is_reference &= bool(self.factor.node.labels)  # only cut() gives labels an order
        untreated = order[is_reference]
        if self.has_treatment:
            untreated = np.append(untreated[untreated <= 0], order[self.is_drawn & (order < 0)])
        return np.asarray(self.is_drawn & (order <= untreated.max(initial=-np.inf)))

    def locate_treatment_onset(self, positions: FloatArray) -> float | None:
        """Return the midpoint of the last pre-treatment and first post-treatment `positions`."""
        if not self.has_treatment:
            return None
        before, after = (
            positions[self.is_pre_treatment],
            positions[self.is_drawn & ~self.is_pre_treatment],
        )
        return float(before.max() + after.min()) / 2 if len(before) and len(after) else None

    def format_pre_trend_test(self) -> str:
        """Return, as text, the joint test that the pre-treatment estimates are zero."""
        names = list(filter(None, itertools.compress(self.periods.values(), self.is_pre_treatment)))
        if not names or self.is_pre_treatment[self.is_drawn].all():
            return ""
        test, label = (
            self._run_wald_test(names),
            "pre-trend" if self.has_treatment else "pre-reference",
        )
        if np.isnan(p := test["p_value"]):
            return f"no {label} test is possible"
        p_text = "< 0.001" if p < 0.001 else f"= {format_p_value(p)}"
        statistic = format_number(test["f_statistic"], 3)
        return f"{label} F = {statistic} ({format_count(len(names), 'period')}), p {p_text}"

    @cached_property
    def att(self) -> dict[str, float] | None:
        """The average effect on the treated, which only sunab() has."""
        test = (
            self._run_wald_test([format_att_name(self.factor)])
            if self.factor.is_staggered
            else None
        )
        return test if test and np.isfinite(test["estimate"]) else None

    def _run_wald_test(self, names: list[str]) -> dict[str, float]:
        statistics = compute_wald_test(
            self.fit_result, self.regression_index, [{name: 1.0} for name in names]
        )
        return {key: values[self.group_index] for key, values in statistics.items()}
