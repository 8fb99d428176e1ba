"""The count, sum, sum of squares and range of an array, which can be merged across chunks."""

from dataclasses import dataclass

import numpy as np

from gramfit.arrays import FloatArray


@dataclass(slots=True)
class Moments:
    """Summary statistics of the non-missing values of a column. `+` merges two of them."""

    count: float = 0
    total: float = 0.0
    sum_of_squares: float = 0.0  # about the mean
    minimum: float = np.inf
    maximum: float = -np.inf

    @classmethod
    def from_values(cls, values: FloatArray) -> Moments:
        return cls(*compute_column_moments(values[None])[0].tolist())

    @property
    def max_abs(self) -> float:
        """The maximum absolute value."""
        return max(self.maximum, -self.minimum)

    def __add__(self, other: Moments) -> Moments:
        if not (self.count and other.count):
            return self if self.count else other
        count = self.count + other.count
        mean_difference = self.total / self.count - other.total / other.count
        between_squares = mean_difference * mean_difference * self.count * other.count / count
        sum_of_squares = self.sum_of_squares + other.sum_of_squares + between_squares
        minimum, maximum = min(self.minimum, other.minimum), max(self.maximum, other.maximum)
        return Moments(count, self.total + other.total, sum_of_squares, minimum, maximum)


def merge_column_moments(first: FloatArray, second: FloatArray) -> FloatArray:
    """Merge `first` and `second`, each of shape (columns, 5), as `Moments.__add__` does."""
    (count, total, squares, minimum, maximum), (other_count, *other) = first.T, second.T
    with np.errstate(all="ignore"):
        mean_difference = total / count - other[0] / other_count
        between_squares = (
            mean_difference * mean_difference * count * other_count / (count + other_count)
        )
        extremes = np.minimum(minimum, other[2]), np.maximum(maximum, other[3])
        merged = np.array(
            [count + other_count, total + other[0], squares + other[1] + between_squares, *extremes]
        )
    return np.where(count == 0, second.T, np.where(other_count == 0, first.T, merged)).T


def compute_column_moments(stack: FloatArray) -> FloatArray:
    """Return the `Moments` fields, shape (columns, 5), of `stack` (columns, rows), ignoring NaN."""
    with np.errstate(all="ignore"):
        count, total = np.full(len(stack), stack.shape[1]), stack.sum(1)
        missing_indices = (
            np.flatnonzero(np.isnan(stack)) if np.isnan(total).any() else np.empty(0, np.intp)
        )
        centered = stack
        if len(missing_indices):
            centered = np.array(stack, order="C")
            centered.ravel()[missing_indices] = 0
            count = count - np.bincount(missing_indices // stack.shape[1], minlength=len(stack))
            total = centered.sum(1)
        centered = np.subtract(centered, (total / np.maximum(count, 1))[:, None], order="C")
        centered.ravel()[missing_indices] = 0
        # Not through BLAS, whose threads can take far longer to wake than the sum does.
        sum_of_squares = np.einsum("ij,ij->i", centered, centered)
    minimum, maximum = (
        np.fmin.reduce(stack, 1, initial=np.inf),
        np.fmax.reduce(stack, 1, initial=-np.inf),
    )
    return np.array([count, total, sum_of_squares, minimum, maximum]).T
