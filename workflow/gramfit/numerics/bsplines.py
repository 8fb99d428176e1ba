"""B-splines by de Boor's recurrence. Unlike in SciPy's, each row may have its own knots."""

import numpy as np

from gramfit.arrays import FloatArray
from gramfit.numerics.tiles import RowKeys


def evaluate_bsplines(
    knots: FloatArray, degree: int, x: FloatArray, keys: RowKeys, derivative_order: int = 0
) -> FloatArray:
    """Return every B-spline, or its derivative, at each `x`: (splines, rows).

    `knots` has shape (keys, splines + degree + 1), with each end repeated at least `degree` + 1
    times. Past an end the splines continue as polynomials. A non-finite `x` gives NaN.
    """
    knot_count, is_finite = knots.shape[1], np.isfinite(x)
    x = np.where(is_finite, x, 0)
    interval = np.full(len(x), degree)
    for inner_knot in knots.T[degree + 1 : -degree - 1]:
        interval += x >= keys.broadcast_to_rows(inner_knot)
    # A knot that ties with an end makes an empty interval, which has no polynomial to continue.
    first_interval = (knots == knots[:, :1]).sum(1) - 1
    last_interval = (knots < knots[:, -1:]).sum(1) - 1
    interval = np.clip(
        interval, keys.broadcast_to_rows(first_interval), keys.broadcast_to_rows(last_interval)
    )
    flat_index = keys.index * knot_count + interval
    local_knots = {
        offset: knots.take(flat_index + offset) for offset in range(1 - degree, degree + 1)
    }

    nonzero_splines = np.ones((1, len(x)))
    for order in range(1, degree + 1):
        lower_splines, nonzero_splines = nonzero_splines, np.zeros((order + 1, len(x)))
        is_differentiated = order > degree - derivative_order
        for index, lower_spline in enumerate(lower_splines):
            left, right = local_knots[index + 1 - order], local_knots[index + 1]
            ratio = lower_spline / (right - left)
            nonzero_splines[index] += ratio * (-order if is_differentiated else right - x)
            nonzero_splines[index + 1] += ratio * (order if is_differentiated else x - left)

    splines = np.zeros((knot_count - degree - 1, len(x)))
    if derivative_order <= degree:
        np.put_along_axis(splines, interval + np.arange(-degree, 1)[:, None], nonzero_splines, 0)
    splines[:, ~is_finite] = np.nan
    return splines
