"""Vectorized bisection for the boundary of a predicate."""

from collections.abc import Callable

import numpy as np

from gramfit.arrays import BoolArray, FloatArray


def bisect(
    predicate: Callable[[FloatArray], BoolArray],
    inside: FloatArray,
    outside: FloatArray,
    step_count: int = 50,
) -> tuple[FloatArray, FloatArray]:
    """Return the bracket (`inside`, `outside`) after `step_count` bisections.

    `predicate` must be true at `inside` and false at `outside`.
    """
    for _ in range(step_count):
        middle = (inside + outside) / 2
        is_inside = predicate(middle)
        inside, outside = np.where(is_inside, middle, inside), np.where(is_inside, outside, middle)
    return inside, outside
