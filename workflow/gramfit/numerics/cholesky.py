"""Cholesky factorization XᵀX = LLᵀ of a stack of matrices, skipping aliased columns."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from gramfit import tuning
from gramfit.arrays import BoolArray, FloatArray, IndexArray
from gramfit.numerics.double_double import (
    DoubleDouble,
    RealArray,
    assign,
    compute_inverse_sqrt,
    create_zeros,
    round_to_double,
)
from gramfit.numerics.products import Precision, matmul
from gramfit.numerics.slicing import partition_range


def factorize(
    xtx: RealArray,
    xty: RealArray,
    get_zero_threshold: Callable[[FloatArray], FloatArray],
    pivot_order: IndexArray | None = None,
) -> tuple[BoolArray, RealArray, RealArray]:
    """Return the kept-column mask, (fits, k); L⁻¹, (fits, k, k); and (L⁻¹Xᵀy)ᵀ, (fits, m, k).

    Row operations turn [XᵀX | Xᵀy | I] into [Lᵀ | L⁻¹Xᵀy | L⁻¹]. Row j of L⁻¹ combines the columns
    up to j into a unit vector orthogonal to the earlier ones. If that combination is zero, column j
    is aliased, and the row holds its linear dependence on them. `get_zero_threshold` maps one
    combination per fit to the squared norm that counts as zero.

    `pivot_order`, (fits, k), sets the elimination order. The results keep the original order.
    """
    if pivot_order is not None:
        return _factorize_permuted(xtx, xty, get_zero_threshold, pivot_order)
    fit_count, column_count, response_count = xty.shape
    width, is_double_double = column_count + response_count, isinstance(xtx, DoubleDouble)
    augmented = create_zeros((fit_count, column_count, width + column_count), is_double_double)
    assign(augmented, np.s_[:, :, :column_count], xtx)
    assign(augmented, np.s_[:, :, column_count:width], xty)
    assign(
        augmented, np.s_[:, np.arange(column_count), np.arange(width, width + column_count)], 1.0
    )
    is_kept = np.zeros((fit_count, column_count), bool)

    def scale_row(j: int) -> None:
        is_kept[:, j] = is_independent = round_to_double(augmented)[:, j, j] > get_zero_threshold(
            round_to_double(augmented)[:, j, width:]
        )
        if has_aliased := not is_independent.all():
            assign(augmented, np.s_[~is_independent, j, j], 1.0)
        # NumPy is ten times faster with a scalar than with a one-element array.
        pivot = augmented[0, j, j] if fit_count == 1 else augmented[:, j, j, None]
        row = np.s_[:, j, j : width + j + 1]
        assign(augmented, row, augmented[row] * compute_inverse_sqrt(pivot))
        if has_aliased:
            assign(augmented, np.s_[~is_independent, j, :width], 0.0)

    def eliminate(start: int, middle: int, stop: int) -> None:
        """Eliminate the finished rows `start:middle` from the rows `middle:stop`."""
        pivot_rows, column_slice = augmented[:, start:middle], np.s_[middle : width + middle]
        weights = pivot_rows[:, :, middle:stop].mT
        trailing_rows = augmented[:, middle:stop, column_slice]
        for row_slice in partition_range(stop - middle, math.prod(trailing_rows.shape)):
            update = matmul(
                weights[:, row_slice],
                pivot_rows[:, :, column_slice],
                Precision.DOUBLE_DOUBLE if is_double_double else Precision.DOUBLE,
            )
            assign(trailing_rows, np.s_[:, row_slice], trailing_rows[:, row_slice] - update)

    max_sequential_rows = (
        tuning.UNSLICED_CELLS // max(fit_count * width, 1) if is_double_double else 0
    )
    for start, middle, stop in _split_recursively(0, column_count, max_sequential_rows):
        scale_row(middle - 1)
        eliminate(start, middle, stop)
    if column_count:
        scale_row(column_count - 1)
    return is_kept, augmented[:, :, width:], augmented[:, :, column_count:width].mT


def _factorize_permuted(
    xtx: RealArray,
    xty: RealArray,
    get_zero_threshold: Callable[[FloatArray], FloatArray],
    order: IndexArray,
) -> tuple[BoolArray, RealArray, RealArray]:
    fit_indices, inverse_order = np.arange(len(order))[:, None], np.argsort(order)
    is_kept, l_inverse, qty = factorize(
        xtx[fit_indices[:, None], order[:, :, None], order[:, None]],
        xty[fit_indices, order],
        lambda combinations: get_zero_threshold(combinations[fit_indices, inverse_order]),
    )
    l_inverse = l_inverse[fit_indices[:, None], inverse_order[:, :, None], inverse_order[:, None]]
    return is_kept[fit_indices, inverse_order], l_inverse, qty.mT[fit_indices, inverse_order].mT


def _split_recursively(
    start: int, stop: int, max_sequential_rows: int
) -> Iterator[tuple[int, int, int]]:
    """Yield (start, middle, stop) elimination steps, halved so that most work is matrix products.

    A range of at most `max_sequential_rows` rows is eliminated one row at a time.
    """
    if stop - start > 1:
        middle = start + 1 if stop - start <= max_sequential_rows else (start + stop) // 2
        yield from _split_recursively(start, middle, max_sequential_rows)
        yield start, middle, stop
        yield from _split_recursively(middle, stop, max_sequential_rows)
