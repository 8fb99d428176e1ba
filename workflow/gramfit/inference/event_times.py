"""The effects of sunab() by time since treatment: averages of the cohorts', by their weights."""

import itertools
from dataclasses import dataclass

import numpy as np

from gramfit.arrays import BoolArray, FloatArray
from gramfit.covariance.base import NEGLIGIBLE_VARIANCE_FRACTION
from gramfit.design.encoder import Encoder
from gramfit.design.regression import Regression
from gramfit.formula.cohorts import decode_cells
from gramfit.formula.factors import Factor
from gramfit.inference.estimands import Estimands
from gramfit.inference.fit_result import FitResult

# A cohort of one unit consists of rows of leverage 1, whose variance the sandwich omits. An average
# over cohorts keeps its standard error while such rows carry at most this part of its variance.
_MAX_OMITTED_FRACTION = 0.25


@dataclass(frozen=True)
class EventTimes:
    """The reported terms of a regression with sunab(): event times replace its cohort cells."""

    names: list[str]
    member_mask: (
        BoolArray  # (names + 1, k): the coefficients that each averages; the last is the ATT's
    )
    is_cell: BoolArray  # (k,)
    att_name: str  # the name of the average treatment effect on the treated

    @classmethod
    def from_regression(cls, regression: Regression, encoder: Encoder) -> EventTimes | None:
        """Return the event times of `regression`, or None if it has no sunab()."""
        if not (factor := regression.formula.sunab_factor):
            return None
        cells = np.array(encoder.categories[factor].list_contrast_levels())
        terms, names, coefficient_count = (
            regression.terms,
            regression.coefficient_names,
            regression.coefficient_count,
        )
        term_index = next(index for index, term in enumerate(terms) if term.factors == (factor,))
        start = sum(len(term.columns) for term in terms[:term_index])
        stop, column_times = start + len(cells), np.full(coefficient_count, np.nan)
        column_times[start:stop] = decode_cells(cells)[1]
        times, identity = np.unique(column_times[start:stop]), np.eye(coefficient_count, dtype=bool)
        return cls(
            [
                *names[:start],
                *(f"{factor.period_name}[{time:.0f}]" for time in times),
                *names[stop:],
            ],
            np.vstack(
                [
                    identity[:start],
                    column_times == times[:, None],
                    identity[stop:],
                    column_times >= 0,
                ]
            ),
            ~np.isnan(column_times),
            format_att_name(factor),
        )

    @property
    def is_time(self) -> BoolArray:
        """Whether each of `names` is an event time."""
        return np.asarray((self.member_mask[:-1] & self.is_cell).any(1))

    @property
    def event_names(self) -> list[str]:
        return list(itertools.compress(self.names, self.is_time))

    def compute_weights(self, result: FitResult, regression_index: int) -> FloatArray:
        """Return averaging weights, (groups, names + 1, k); NaN where a group lacks that time."""
        # An indicator's sum of squares is the weight of its rows.
        cell_weights = result.grams.total.high.diagonal(0, 1, 2)[
            :, result.batch.columns[regression_index, :-1]
        ]
        shares = self.member_mask * np.where(self.is_cell, cell_weights, 1)[:, None]
        totals = shares.sum(-1, keepdims=True)
        return np.asarray(shares / np.where(totals > 0, totals, np.nan))


def choose_max_omitted_fractions(is_average: BoolArray) -> FloatArray:
    """Return `Estimands.max_omitted_fraction`, given which combinations are sunab() averages."""
    return np.where(is_average, _MAX_OMITTED_FRACTION, NEGLIGIBLE_VARIANCE_FRACTION)


def format_att_name(factor: Factor) -> str:
    return f"{factor.period_name}[att]"


def list_reported_names(regression: Regression, encoder: Encoder) -> list[str]:
    """Return the term names of `regression` in coefficients.csv."""
    times = EventTimes.from_regression(regression, encoder)
    return times.names if times else regression.coefficient_names


def build_event_time_estimands(result: FitResult, times: EventTimes) -> list[Estimands]:
    """Return one `Estimands` per regression of `result`, with a row per name in `times`."""
    return [
        Estimands(
            result,
            regression_index,
            times.compute_weights(result, regression_index)[:, :-1],
            max_omitted_fraction=choose_max_omitted_fractions(times.is_time),
        )
        for regression_index in range(len(result.regressions))
    ]
