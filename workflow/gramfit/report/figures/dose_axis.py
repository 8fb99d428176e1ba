"""The horizontal axis of a fitted curve, which is logarithmic for a dilution series."""

from dataclasses import dataclass

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes

from gramfit.arrays import FloatArray
from gramfit.design.regression import Regression

_MIN_LOGISTIC_RATIO, _MIN_RATIO = 20, 100  # of the largest x to the smallest positive one


@dataclass(frozen=True)
class DoseAxis:
    min_positive: float | None = None  # None on a linear axis
    has_zero: bool = False  # if so, the axis is linear from 0 to `min_positive`

    @classmethod
    def from_values(cls, regression: Regression, x: FloatArray) -> DoseAxis:
        """Return a logarithmic axis if `regression` is nonlinear and `x` is a geometric series."""
        doses = np.unique(x[x > 0])
        if not (regression.formula.curve and len(doses) and x.min() >= 0):
            return cls()
        if regression.spec.curve == "logistic4":
            is_logarithmic = doses[-1] >= _MIN_LOGISTIC_RATIO * doses[0]
        else:
            is_logarithmic = doses[-1] >= max(_MIN_RATIO * doses[0], 5 * np.median(doses))
        return cls(float(doses[0]), bool(x.min() == 0)) if is_logarithmic else cls()

    def build_grid(self, x: FloatArray, point_count: int) -> FloatArray:
        """Return `point_count` values that span `x`, about evenly spaced on this axis."""
        if not (self.min_positive and x.max() > 0):
            return np.linspace(x.min(), x.max(), point_count)
        start, linear_count = x[x > 0].min(), point_count // 8 * bool(x.min() <= 0)
        linear_part = np.linspace(x.min(), start, linear_count, endpoint=False)
        return np.append(linear_part, np.geomspace(start, x.max(), point_count - linear_count))

    def set_scale(self, axes: Axes) -> None:
        if not self.min_positive:
            return
        tick_count = max(int(axes.bbox.width / axes.figure.dpi / 0.45), 3)
        if self.has_zero:
            threshold = 10 ** np.floor(np.log10(self.min_positive))
            axes.set_xscale("symlog", linthresh=threshold, linscale=0.8)
            locator = axes.xaxis.get_major_locator()
            assert isinstance(locator, ticker.SymmetricalLogLocator)
            locator.set_params(numticks=tick_count)
        else:
            axes.set_xscale("log")
            axes.xaxis.set_major_locator(ticker.LogLocator(numticks=tick_count))
        axes.xaxis.set_major_formatter(ticker.StrMethodFormatter("{x:g}"))
        axes.xaxis.set_minor_locator(ticker.NullLocator())
