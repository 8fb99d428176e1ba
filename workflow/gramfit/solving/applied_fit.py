"""Residuals, leverages and rows of Q, from applying a regression's fits to a block of rows."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gramfit import tuning
from gramfit.arrays import BoolArray, FloatArray, IndexArray
from gramfit.design.encoded_block import EncodedBlock
from gramfit.numerics.double_double import RealArray
from gramfit.numerics.matrix import DenseMatrix, Matrix
from gramfit.solving.orthogonal_transform import OrthogonalTransform


@dataclass(frozen=True)
class AppliedFit:
    """A regression's fits applied lazily to a block. Arrays have shape (rows,) unless stated."""

    transform: OrthogonalTransform
    rows: EncodedBlock  # its matrix has only this regression's X, followed by its y

    @classmethod
    def from_block(
        cls, transform: OrthogonalTransform, encoded: EncodedBlock, columns: IndexArray
    ) -> AppliedFit:
        """Apply `transform` to the `columns` of `encoded`, which are X followed by y."""
        are_adjacent = (np.diff(columns) == 1).all()  # a slice avoids a copy
        selector = slice(columns[0], columns[-1] + 1) if are_adjacent else columns
        return cls(transform, replace(encoded, matrix=encoded.matrix.select_variables(selector)))

    @cached_property
    def x(self) -> Matrix:
        return self.rows.matrix.select_variables(slice(-1))

    def apply_maps(self, matrix: Matrix, linear_maps: RealArray) -> FloatArray:
        """Return each row of `matrix` multiplied by its group's matrix in `linear_maps`."""
        with np.errstate(invalid="ignore", over="ignore"):
            return matrix.apply_maps(linear_maps, self.rows.keys, self.transform.precision)

    @cached_property
    def residuals(self) -> FloatArray:
        return np.asarray(self.apply_maps(self.rows.matrix, self.transform.matrices[:, -1:])[0])

    @cached_property
    def weighted_residuals(self) -> FloatArray:
        return np.asarray(self.residuals * np.sqrt(self.rows.precision_weights))

    @cached_property
    def q(self) -> FloatArray:
        """The rows of Q, before their weights: (k, rows)."""
        return self.apply_maps(self.x, self.transform.l_inverse)

    @cached_property
    def unit_leverage(self) -> FloatArray:
        """xᵀ(XᵀWX)⁻¹x: the leverage that each row would have with a weight of 1."""
        if not self.transform.is_stable:
            return np.asarray(np.einsum("ij,ij->j", self.q, self.q))
        transform, rows = self.transform, self.rows
        with np.errstate(invalid="ignore", over="ignore"):
            return self.x.compute_unit_leverages(
                transform.bread, rows.keys, transform.precision, rows.precision_weights
            )

    @cached_property
    def leverage(self) -> FloatArray:
        """The leverage of each row; with frequency weights, that of a single observation."""
        return self.unit_leverage * self.rows.precision_weights

    @cached_property
    def is_estimable(self) -> BoolArray:
        """Whether each row satisfies the linear dependences among the fitted columns."""
        transform, spread = self.transform, self.rows.keys.broadcast_to_rows
        aliased, is_estimable = (
            np.flatnonzero(~transform.is_kept.all(0)),
            np.ones(len(self.rows), bool),
        )
        for start in range(0, len(aliased), tuning.ALIASED_COLUMNS):
            columns = aliased[start : start + tuning.ALIASED_COLUMNS]
            deviations = abs(self.apply_maps(self.x, transform.matrices[:, columns, :-1]))
            is_close = deviations <= spread(transform.tolerances[:, columns])
            is_estimable &= (spread(transform.is_kept[:, columns]) | is_close).all(0)
        return is_estimable

    @property
    def summation_basis(self) -> Matrix:
        """The basis for sums over rows: X, which is cheaper, if that is stable; otherwise Q."""
        return self.x.to_double() if self.transform.is_stable else DenseMatrix(self.q)

    def select_rows(self, row_indices: IndexArray) -> AppliedFit:
        """Return the fits applied to only the rows `row_indices`."""
        row_mask = np.zeros(len(self.rows), bool)
        row_mask[row_indices] = True
        return AppliedFit(self.transform, self.rows.filter_rows(row_mask))
