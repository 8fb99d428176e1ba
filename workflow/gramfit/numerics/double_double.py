"""Arrays of double-double numbers: about 32 digits, on any hardware.

Code written for `RealArray` runs on float64 arrays, or on double-double arrays for more digits.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from gramfit import tuning
from gramfit.arrays import FloatArray
from gramfit.numerics.slicing import partition_shape

type RealArray = FloatArray | DoubleDouble
type RealOperand = FloatArray | DoubleDouble | float


@dataclass(slots=True)
class DoubleDouble:
    """The unevaluated sums `high + low`, where `high` is the nearest double."""

    high: FloatArray
    low: FloatArray

    __array_ufunc__ = None  # makes NumPy defer mixed arithmetic to the methods below

    @classmethod
    def from_value(cls, value: RealOperand) -> DoubleDouble:
        """Convert `value` to double-double. The zero `low` part takes no memory until written."""
        if isinstance(value, DoubleDouble):
            return value
        high = np.asarray(value, float)
        return cls(high, np.zeros(high.shape))

    def __reduce__(self) -> tuple[Any, ...]:
        return (
            (DoubleDouble, (self.high, self.low))
            if self.low.any()
            else (DoubleDouble.from_value, (self.high,))
        )

    @property
    def shape(self) -> tuple[int, ...]:
        return self.high.shape

    @property
    def mT(self) -> DoubleDouble:
        return DoubleDouble(self.high.mT, self.low.mT)

    def reshape(self, *shape: int) -> DoubleDouble:
        return DoubleDouble(self.high.reshape(shape), self.low.reshape(shape))

    def swapaxes(self, first_axis: int, second_axis: int) -> DoubleDouble:
        return DoubleDouble(
            self.high.swapaxes(first_axis, second_axis), self.low.swapaxes(first_axis, second_axis)
        )

    def __getitem__(self, index: Any) -> DoubleDouble:
        return DoubleDouble(self.high[index], self.low[index])

    def __setitem__(self, index: Any, value: RealOperand) -> None:
        high, low = (value.high, value.low) if isinstance(value, DoubleDouble) else (value, 0.0)
        self.high[index], self.low[index] = high, low

    def __neg__(self) -> DoubleDouble:
        return DoubleDouble(-self.high, -self.low)

    def __add__(self, other: RealOperand) -> DoubleDouble:
        return _apply_in_slices(_add, self, other)

    def __mul__(self, other: RealOperand) -> DoubleDouble:
        return _apply_in_slices(_multiply, self, other)

    def __truediv__(self, other: RealOperand) -> DoubleDouble:
        divisor = DoubleDouble.from_value(other)
        quotient = self.high / divisor.high
        return _normalize(quotient, (self - divisor * quotient).high / divisor.high)

    def __sub__(self, other: RealOperand) -> DoubleDouble:
        return self + -other

    def __rsub__(self, other: RealOperand) -> DoubleDouble:
        return -self + other

    def __rtruediv__(self, other: RealOperand) -> DoubleDouble:
        return DoubleDouble.from_value(other) / self

    def __radd__(self, other: RealOperand) -> DoubleDouble:
        return self + other

    def __rmul__(self, other: RealOperand) -> DoubleDouble:
        return self * other


def round_to_double(value: RealOperand) -> FloatArray:
    """Return `value` rounded to double precision."""
    return value.high if isinstance(value, DoubleDouble) else value  # type: ignore[return-value]


def create_zeros(shape: tuple[int, ...], is_double_double: bool) -> RealArray:
    return DoubleDouble.from_value(np.zeros(shape)) if is_double_double else np.zeros(shape)


def concatenate(parts: list[RealArray]) -> RealArray:
    """Concatenate `parts` along axis 0. The result is double-double if any part is."""
    if not any(isinstance(part, DoubleDouble) for part in parts):
        return np.concatenate(list(map(round_to_double, parts)))
    promoted_parts = list(map(DoubleDouble.from_value, parts))
    return DoubleDouble(
        *map(np.concatenate, zip(*((part.high, part.low) for part in promoted_parts)))
    )


def assign(target: RealArray, index: Any, value: RealOperand) -> None:
    """Set `target[index] = value`, rounding `value` if `target` is a float64 array."""
    if isinstance(target, DoubleDouble):
        target[index] = value
    else:
        target[index] = round_to_double(value)


def compute_inverse_sqrt(value: RealArray) -> RealArray:
    """Return 1 / √value, for positive `value`. One Newton step doubles the digits."""
    estimate: FloatArray = 1 / np.sqrt(round_to_double(value))
    if not isinstance(value, DoubleDouble):
        return estimate
    square = value * estimate * estimate
    return _normalize(estimate, estimate * ((1 - square.high) - square.low) / 2)


def _apply_in_slices(
    operation: Callable[[DoubleDouble, RealOperand], DoubleDouble], a: DoubleDouble, b: RealOperand
) -> DoubleDouble:
    """Return `operation(a, b)`, computed slice by slice to keep its temporaries small."""
    broadcast = np.broadcast(a.high, round_to_double(b))
    if broadcast.size <= tuning.SLICE_CELLS:
        return operation(a, b)

    def get_slice(value: RealOperand, index: tuple[slice, ...]) -> FloatArray:
        return np.broadcast_to(round_to_double(value), broadcast.shape)[index]

    result = DoubleDouble.from_value(np.empty(broadcast.shape))
    for index in partition_shape(broadcast.shape):
        b_slice = (
            DoubleDouble(get_slice(b, index), get_slice(b.low, index))
            if isinstance(b, DoubleDouble)
            else get_slice(b, index)
        )
        result[index] = operation(
            DoubleDouble(get_slice(a, index), get_slice(a.low, index)), b_slice
        )
    return result


def _add(a: DoubleDouble, b: RealOperand) -> DoubleDouble:
    high, error = add_exactly(a.high, round_to_double(b))
    error += a.low
    if isinstance(b, DoubleDouble):
        error += b.low
    return _normalize(high, error)


def _multiply(a: DoubleDouble, b: RealOperand) -> DoubleDouble:
    factor = round_to_double(b)
    high, error = _multiply_exactly(a.high, factor)
    error += a.low * factor
    if isinstance(b, DoubleDouble):
        error += a.high * b.low
    return _normalize(high, error)


def add_exactly(a: FloatArray, b: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the rounded sum of `a` and `b` and its rounding error (Knuth's two-sum)."""
    total = a + b
    b_part = total - a
    return total, (a - (total - b_part)) + (b - b_part)


def _multiply_exactly(a: FloatArray, b: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the rounded product of `a` and `b` and its rounding error (Dekker's product)."""
    product = a * b
    (a_high, a_low), (b_high, b_low) = _split_halves(a), _split_halves(b)
    return product, ((a_high * b_high - product) + a_high * b_low + a_low * b_high) + a_low * b_low


def _split_halves(value: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Split `value` into a high and a low half, each short enough to multiply exactly."""
    scaled = value * (2.0**27 + 1)
    high = scaled - (scaled - value)
    return high, value - high


def _normalize(large: FloatArray, small: FloatArray) -> DoubleDouble:
    high = large + small
    return DoubleDouble(high, small - (high - large))
