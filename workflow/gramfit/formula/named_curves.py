"""The curves that `curve` names, and where to search for their starting values.

Each is linear in one or two parameters: f = level · (1 − s) + amplitude · s, where the shape s
depends on x and on the other parameters. So a grid over those others suffices.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gramfit.arrays import FloatArray

# For each candidate, the values of the shape's parameters in each group.
type Candidates = list[tuple[FloatArray, ...]]


@dataclass(frozen=True)
class VariableRange:
    """The extremes of x in each group. All have shape (groups,)."""

    low: FloatArray
    high: FloatArray
    min_positive: FloatArray

    def interpolate_logarithm(self, start: float, stop: float, count: int) -> list[FloatArray]:
        """Return a geometric sequence from `start` × `min_positive` to `stop` × `high`."""
        first, last = start * self.min_positive, stop * self.high
        return [first * (last / first) ** share for share in np.linspace(0, 1, count)]


@dataclass(frozen=True)
class NamedCurve:
    expression: str
    parameter_names: tuple[str, ...]  # the level if any, the amplitude, and then the shape's
    has_level: bool
    list_candidates: Callable[[VariableRange], Candidates]
    # Chooses among parameter vectors, (groups, k), that give the same curve.
    normalize_parameters: Callable[[FloatArray], FloatArray] = np.asarray


def _list_half_saturations(x: VariableRange) -> Candidates:
    return [(km,) for km in x.interpolate_logarithm(0.25, 4, 12)]


def _list_midpoints_and_slopes(x: VariableRange) -> Candidates:
    # The slope is relative to the range of log(x), so that the transition spans several doses.
    log_range = np.log(x.high / x.min_positive)
    midpoints = x.interpolate_logarithm(1, 1, 11)[1:-1]
    return [(ec50, steepness / log_range) for steepness in (7, 20) for ec50 in midpoints]


def _list_rates(x: VariableRange) -> Candidates:
    folds = (*-np.geomspace(0.1, 30, 8), *np.geomspace(0.1, 300, 12))
    return [(fold_count / (x.high - x.low),) for fold_count in folds]


def _list_exponents(x: VariableRange) -> Candidates:
    magnitudes = (0.1, 0.3, 0.6, 1, 1.5, 2, 3, 4.5, 7)
    return [(np.full(len(x.low), sign * size),) for size in magnitudes for sign in (1, -1)]


def _order_asymptotes(parameters: FloatArray) -> FloatArray:
    """Return `parameters` with `bottom` ≤ `top`, so that a falling curve has a negative `hill`."""
    mirrored = parameters[:, [1, 0, 2, 3]] * [1, 1, 1, -1]
    return np.where(parameters[:, :1] > parameters[:, 1:2], mirrored, parameters)


NAMED_CURVES = {
    "michaelis_menten": NamedCurve(
        "vmax * x / (km + x)", ("vmax", "km"), False, _list_half_saturations
    ),
    "logistic4": NamedCurve(
        "bottom + (top - bottom) / (1 + (ec50 / x)**hill)",
        ("bottom", "top", "ec50", "hill"),
        True,
        _list_midpoints_and_slopes,
        _order_asymptotes,
    ),
    "exponential": NamedCurve(
        "plateau + (start - plateau) * exp(-rate * x)",
        ("plateau", "start", "rate"),
        True,
        _list_rates,
    ),
    "power": NamedCurve("scale * x**exponent", ("scale", "exponent"), False, _list_exponents),
}
