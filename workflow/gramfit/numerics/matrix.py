"""A block of the design matrix, in dense or sparse storage.

It is stored transposed, with shape (variables, rows), so that each variable is contiguous.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from gramfit.arrays import Array, FloatArray, IndexArray
from gramfit.numerics.double_double import RealArray, assign, round_to_double
from gramfit.numerics.products import Precision
from gramfit.numerics.slicing import partition_shape
from gramfit.numerics.tiles import RowKeys, compute_keyed_grams, compute_keyed_product

GramEntries = list[
    tuple[Any, RealArray]
]  # indices into a stack of Gram matrices, and the values to add


def add_gram_entries(grams: RealArray, entries: GramEntries, factor: float = 1.0) -> None:
    """Add `factor` times `entries` to the stack `grams`, in place."""
    for indices, values in entries:
        values = values if factor == 1 else values * factor
        if isinstance(indices, tuple):  # indices of single cells
            assign(grams, indices, grams[indices] + values)
            continue
        for value_slice in partition_shape(values.shape):
            target_index = (
                value_slice
                if values.shape == grams.shape
                else (indices[value_slice[0]], *value_slice[1:])
            )
            assign(grams, target_index, grams[target_index] + values[value_slice])


@dataclass(frozen=True)
class QuadraticForm:
    """x ↦ (Ax)ᵀM(Ax), with an A and an M of shape (k, k) for each key."""

    outer: RealArray
    middle: FloatArray | None = None  # the identity by default

    @cached_property
    def matrix(self) -> FloatArray:
        outer = round_to_double(self.outer)
        return np.asarray((outer.mT if self.middle is None else outer.mT @ self.middle) @ outer)


class Matrix(ABC):
    """The operations on a block of the design matrix, of shape (variables, rows)."""

    @abstractmethod
    def __len__(self) -> int:
        """Return the number of variables."""

    @abstractmethod
    def to_dense(self) -> FloatArray:
        """Return all values as a float64 array of shape (variables, rows)."""

    def to_double(self) -> Matrix:
        """Return the matrix rounded to double precision."""
        return self

    @abstractmethod
    def select_variables(self, selection: Array | slice) -> Self: ...

    @abstractmethod
    def assign_last_variable(self, values: FloatArray) -> None:
        """Overwrite the last variable, which must be stored densely, in place."""

    @abstractmethod
    def select_rows(self, row_indices: IndexArray) -> Self: ...

    @abstractmethod
    def scale_rows(self, factors: FloatArray) -> Self:
        """Return the matrix with each row multiplied by its element of `factors`."""

    @abstractmethod
    def sum_by_code(self, codes: IndexArray, code_count: int) -> FloatArray:
        """Return each variable's sum over the rows of each code: (variables, code_count)."""

    @abstractmethod
    def compute_weighted_sums(self, weights: FloatArray) -> FloatArray:
        """Return the sums, (m, variables), weighted by `weights`, (m, rows)."""

    @abstractmethod
    def compute_gram_entries(self, keys: RowKeys, precision: int) -> GramEntries:
        """Return the entries of the Gram matrix of each key's rows."""

    @abstractmethod
    def apply_maps(self, maps: RealArray, keys: RowKeys, precision: int) -> FloatArray:
        """Multiply each row by its key's map in `maps`, (keys, m, variables), giving (m, rows)."""

    @abstractmethod
    def evaluate_quadratic_form(
        self, form: QuadraticForm, keys: RowKeys, precision: int
    ) -> FloatArray:
        """Return the value of `form` at each row."""

    def compute_unit_leverages(
        self, bread: QuadraticForm, keys: RowKeys, precision: int, weights: FloatArray | float
    ) -> FloatArray:
        """Return xᵀ(XᵀWX)⁻¹x for each row, accurate even where `weights` times it is near 1."""
        return self.evaluate_quadratic_form(bread, keys, precision)

    def get_values_outside_grams(self) -> list[RealArray]:
        """Return the values that may belong to no variable, which no Gram matrix validates."""
        return []


@dataclass(frozen=True)
class DenseMatrix(Matrix):
    """A matrix that stores every value, with shape (variables, rows)."""

    values: RealArray

    def __len__(self) -> int:
        return self.values.shape[0]

    def to_dense(self) -> FloatArray:
        return round_to_double(self.values)

    def to_double(self) -> DenseMatrix:
        return DenseMatrix(self.to_dense())

    def select_variables(self, selection: Array | slice) -> DenseMatrix:
        return DenseMatrix(self.values[selection])

    def assign_last_variable(self, values: FloatArray) -> None:
        assign(self.values, -1, values)

    def select_rows(self, row_indices: IndexArray) -> DenseMatrix:
        return DenseMatrix(self.values[:, row_indices])

    def scale_rows(self, factors: FloatArray) -> DenseMatrix:
        return DenseMatrix(self.values * factors)

    def sum_by_code(self, codes: IndexArray, code_count: int) -> FloatArray:
        sums = np.empty((len(self), code_count))
        for total, variable in zip(sums, self.to_dense()):
            total[:] = np.bincount(codes, variable, code_count)
        return sums

    def compute_weighted_sums(self, weights: FloatArray) -> FloatArray:
        return np.asarray(weights @ self.to_dense().T)

    def compute_gram_entries(self, keys: RowKeys, precision: int) -> GramEntries:
        return list(compute_keyed_grams(self.values, keys.tiles, precision))

    def apply_maps(self, maps: RealArray, keys: RowKeys, precision: int) -> FloatArray:
        return compute_keyed_product(maps, self.values, keys.tiles, precision)

    def evaluate_quadratic_form(
        self, form: QuadraticForm, keys: RowKeys, precision: int
    ) -> FloatArray:
        left = right = self.apply_maps(form.outer, keys, precision)
        if form.middle is not None:
            left = compute_keyed_product(form.middle, right, keys.tiles, Precision.DOUBLE)
        return np.asarray(np.einsum("ij,ij->j", left, right))
