"""Gauss quadrature rules that have the same low-order moments as a column, one per group.

Unlike power sums they stay accurate at high degree, and two such rules merge into one.
"""

from dataclasses import dataclass, replace

import numpy as np

from gramfit.arrays import FloatArray
from gramfit.numerics.tiles import RowKeys

# Points accumulate to this multiple of the minimum, which amortizes the cost of reducing them.
_PENDING_FACTOR = 4


@dataclass(frozen=True)
class Quadrature:
    """One Gauss rule per group, exact for polynomials up to twice `degree`."""

    degree: int
    # (groups,), NaN for an empty group. Points are relative to it, so offsets cost no digits.
    origins: FloatArray
    points: FloatArray
    weights: FloatArray
    keys: RowKeys  # the group of each point

    @classmethod
    def from_values(
        cls,
        values: FloatArray,
        weights: FloatArray | None,
        degree: int,
        keys: RowKeys,
        group_count: int,
    ) -> Quadrature:
        origins = np.full(group_count, np.nan)
        if keys.codes is not None:
            origins[keys.codes] = values
        elif len(values):
            origins[0] = values[0]
        point_weights = np.ones(len(values)) if weights is None else weights
        return cls(
            degree, origins, values - keys.broadcast_to_rows(origins), point_weights, keys
        )._bound_size()

    def __add__(self, other: Quadrature) -> Quadrature:
        origins = np.where(np.isnan(self.origins), other.origins, self.origins)
        shifted_points = other.points + other.keys.broadcast_to_rows(other.origins - origins)
        points = np.concatenate([self.points, shifted_points])
        weights = np.concatenate([self.weights, other.weights])
        codes = None if self.keys.codes is None else np.append(self.keys.index, other.keys.index)
        keys = RowKeys(codes, len(points))
        return Quadrature(self.degree, origins, points, weights, keys)._bound_size()

    @property
    def total_weights(self) -> FloatArray:
        return self._sum_by_group(self.weights)

    def compute_recurrence(self) -> tuple[FloatArray, FloatArray]:
        """Return the orthonormal polynomials' three-term recurrence, by the Lanczos iteration.

        The centers have shape (groups, degree + 1) and the scales (groups, degree). Where a group
        has too few distinct points for a degree, the scale is zero.
        """
        broadcast_to_points, sum_by_group = self.keys.broadcast_to_rows, self._sum_by_group
        centers = np.zeros((len(self.origins), self.degree + 1))
        scales = np.zeros((len(self.origins), self.degree))
        basis = [np.sqrt(self.weights / broadcast_to_points(self.total_weights))]
        for index in range(self.degree):
            step = self.points * basis[-1]
            magnitude = np.maximum(np.sqrt(sum_by_group(step**2)), scales.max(1))
            centers[:, index] = sum_by_group(step * basis[-1])
            for vector in basis * 2:  # twice, to stay orthogonal
                step -= broadcast_to_points(sum_by_group(step * vector)) * vector
            norm = np.sqrt(sum_by_group(step**2))
            is_independent = norm > 1e-12 * magnitude
            scales[:, index] = norm * is_independent
            basis.append(step / broadcast_to_points(np.where(is_independent, norm, np.inf)))
        centers[:, -1] = sum_by_group(self.points * basis[-1] ** 2)
        return centers, scales

    def reduce_points(self) -> Quadrature:
        """Return the equivalent rule with at most `degree` + 1 points per group."""
        centers, scales = self.compute_recurrence()
        diagonal = np.arange(self.degree + 1)
        jacobi_matrices = np.zeros((len(centers), len(diagonal), len(diagonal)))
        jacobi_matrices[:, diagonal, diagonal] = centers
        jacobi_matrices[:, diagonal[1:], diagonal[:-1]] = scales
        points, vectors = np.linalg.eigh(jacobi_matrices)
        weights = vectors[:, 0] ** 2 * self.total_weights[:, None]
        has_weight = weights > 0
        codes = np.nonzero(has_weight)[0]
        keys = RowKeys(None if self.keys.codes is None else codes, len(codes))
        return replace(self, points=points[has_weight], weights=weights[has_weight], keys=keys)

    def _bound_size(self) -> Quadrature:
        max_points = _PENDING_FACTOR * len(self.origins) * (self.degree + 1)
        return self if len(self.points) <= max_points else self.reduce_points()

    def _sum_by_group(self, values: FloatArray) -> FloatArray:
        return self.keys.sum_by_key(values, len(self.origins))
