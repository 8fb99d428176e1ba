"""Choosing which of several collinear columns is aliased.

The solver drops the last one. But a number that is collinear with a category's levels would then
get a coefficient that depends on the reference level, so the levels take priority, as they do when
the category is absorbed.
"""

from collections.abc import Sequence
from dataclasses import replace
from enum import IntEnum

import numpy as np

from gramfit.arrays import IndexArray
from gramfit.design.columns import CodedTerm
from gramfit.design.plan import Design
from gramfit.design.regression import Regression
from gramfit.numerics.double_double import round_to_double
from gramfit.numerics.solve import NormalEquations, Solutions

_MIN_SHARE = 1e-7  # a column is in a dependence if its term exceeds this share of the largest


class _Priority(IntEnum):
    """Of collinear columns, one with the highest value is aliased."""

    CATEGORY = 0  # and the intercept
    EVENT = 1  # the levels of i()
    NUMBER = 2


def solve_by_priority(
    design: Design, regressions: Sequence[Regression], equations: NormalEquations
) -> Solutions:
    """Solve `equations`, a run of fits for each of `regressions`, aliasing by `_Priority`."""
    estimator, specs = regressions[0].estimator, [regression.spec for regression in regressions]
    solutions = estimator.solve(equations, specs)
    if not design.encoder.categories or estimator.is_penalized or solutions.is_kept.all():
        return solutions
    priorities = [_list_priorities(design, regression) for regression in regressions]
    fit_priorities = np.repeat(priorities, len(solutions.is_kept) // len(regressions), 0)
    if not _violates_priority(solutions, equations, fit_priorities):
        return solutions
    del solutions  # which may be large
    priority_order = np.argsort(fit_priorities, kind="stable")
    is_kept = estimator.solve(replace(equations, pivot_order=priority_order), specs).is_kept
    # The kept columns return to the formula's order, which sequential sums of squares need.
    return estimator.solve(
        replace(equations, pivot_order=np.argsort(~is_kept, kind="stable")), specs
    )


def _list_priorities(design: Design, regression: Regression) -> list[int]:
    """Return one per column. Instrumented columns and excluded instruments stay last."""

    def get_priority(term: CodedTerm) -> _Priority:
        categories = design.encoder.categories
        if any(factor not in categories or factor.multiplier for factor in term.factors):
            return _Priority.NUMBER
        is_event = any(factor.period_name for factor in term.factors)
        return _Priority.EVENT if is_event else _Priority.CATEGORY

    priorities: list[int] = [get_priority(term) for term in regression.terms for _ in term.columns]
    stages = (stage for stage in design.first_stages if stage.regression is regression)
    trailing_count = next(
        (stage.excluded_count for stage in stages), regression.stages.instrumented_count
    )
    return (
        priorities[: regression.coefficient_count - trailing_count]
        + [_Priority.NUMBER] * trailing_count
    )


def _violates_priority(
    solutions: Solutions, equations: NormalEquations, priorities: IndexArray
) -> bool:
    """Return whether some aliased column depends on a column that should be aliased instead."""
    fits, columns = np.nonzero(~solutions.is_kept & (priorities < _Priority.NUMBER))
    dependences = round_to_double(solutions.row_map)[fits, columns, :-1]
    sizes = abs(dependences) * equations.scales.shifted_norms[fits, : priorities.shape[1]]
    is_involved = sizes > _MIN_SHARE * sizes.max(1, keepdims=True)
    return bool((is_involved & (priorities[fits] > priorities[fits, columns, None])).any())
