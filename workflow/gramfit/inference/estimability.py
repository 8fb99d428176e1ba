"""Estimability when columns are aliased.

Each aliased column is a combination of the others, which gives a vector in the null space
of X. A linear combination of the coefficients is estimable if it is orthogonal to all
such vectors.
"""

from dataclasses import dataclass

import numpy as np

from gramfit.arrays import BoolArray, FloatArray, IndexArray

_COSINE_TOLERANCE = 1e-7  # as a cosine, with the columns standardised
_MIN_COLUMN_NORM = 1e-100  # replaces the norm of an all-zero column


@dataclass(frozen=True)
class NullSpaceBasis:
    """The null space of X in each fit, with one vector per aliased column."""

    vectors: (
        FloatArray  # (fits, k, k): of the shifted columns' coefficients; zero for a column kept
    )
    shift: FloatArray  # (fits, k)
    column_norms: FloatArray  # (fits, k), of the shifted columns

    def __getitem__(self, fits: IndexArray | slice) -> NullSpaceBasis:
        return NullSpaceBasis(self.vectors[fits], self.shift[fits], self.column_norms[fits])

    def find_nonorthogonal(self, weights: FloatArray) -> BoolArray:
        """Return a mask, (fits, k, m), of null vectors not orthogonal to `weights`, (…, m, k)."""
        null_vectors, combinations, _ = self._normalize_vectors(weights)
        return np.asarray(abs(null_vectors @ combinations.mT) > _COSINE_TOLERANCE)

    def find_estimable_bases(self, weights: FloatArray) -> tuple[FloatArray, IndexArray]:
        """Return combinations of the rows of `weights`, (fits, m, k), and a rank for each fit.

        The first `rank` combinations are a basis of the estimable ones.
        """
        null_vectors, combinations, weight_norms = self._normalize_vectors(weights)
        cosines = null_vectors[:, null_vectors.any((0, 2))] @ combinations.mT
        cosines = np.where(abs(cosines) > _COSINE_TOLERANCE, cosines, 0)
        _, singular_values, right_vectors = np.linalg.svd(cosines)
        ranks = len(weights) - (singular_values > _COSINE_TOLERANCE).sum(1)
        return right_vectors[:, ::-1] @ (weights / weight_norms), ranks

    def _normalize_vectors(self, weights: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return unit null vectors, unit `weights` and their norms, for standardized columns."""
        column_norms = np.maximum(self.column_norms, _MIN_COLUMN_NORM)[:, None]
        null_vectors, shifted = (
            self.vectors * column_norms,
            (weights - weights[..., :1] * self.shift[:, None]) / column_norms,
        )
        null_norms, weight_norms = (
            np.linalg.norm(vectors, axis=-1, keepdims=True) for vectors in (null_vectors, shifted)
        )
        weight_norms = np.where(weight_norms > 0, weight_norms, 1)
        return (
            null_vectors / np.where(null_norms > 0, null_norms, 1),
            shifted / weight_norms,
            weight_norms,
        )


def find_missing_references(
    null_space: NullSpaceBasis, is_categorical: BoolArray, has_rows: BoolArray
) -> BoolArray:
    """Return a mask, (groups, k), of coefficients whose group lacks their reference level.

    There the last level becomes the reference, so the same name would mean another contrast.
    A dependence that every group has comes from the formula, and only drops its last column.
    """
    is_affected = null_space.find_nonorthogonal(np.eye(len(is_categorical))) & ~np.eye(
        len(is_categorical), dtype=bool
    )
    in_every_group = is_affected[has_rows].any(2).all(0)
    return np.asarray(is_affected[:, is_categorical & ~in_every_group].any(1))
