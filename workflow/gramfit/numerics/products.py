"""Matrix products in a requested precision, from ordinary BLAS calls.

Each vector is split into slices of 20 bits below its largest exponent. Up to 8,192 products of two
such slices sum without rounding error, and the last slice holds the remainder.
"""

import itertools
import math
from enum import IntEnum

import numpy as np

from gramfit import tuning
from gramfit.arrays import FloatArray, IndexArray
from gramfit.numerics.double_double import DoubleDouble, RealArray, add_exactly, round_to_double
from gramfit.numerics.slicing import partition_range

SLICE_BITS = 20


class Precision(IntEnum):
    """The precision of a product, as its number of slices. Saved models store these values."""

    DOUBLE = 1
    EXTENDED = 2
    DOUBLE_DOUBLE = 4


# Indexed by precision: the error of a dot product, relative to the norms of its vectors.
ROUNDING_ERROR = np.array([np.nan, 1e-15, 1e-21, np.nan, 1e-31])


def matmul(left: RealArray, right: RealArray, precision: int) -> RealArray:
    """Return `left @ right` for stacks of matrices, computed in `precision`."""
    if precision == Precision.DOUBLE or not left.shape[-1]:
        product: FloatArray = round_to_double(left) @ round_to_double(right)
        return product
    if left.shape[-1] == 1:
        return DoubleDouble.from_value(left) * right
    row_ranges = partition_range(left.shape[-2], math.prod(left.shape[-2:]))
    column_ranges = partition_range(right.shape[-1], math.prod(right.shape[-2:]))
    if len(row_ranges) == len(column_ranges) == 1:
        return _multiply_sliced(left, right, precision)
    stack_shape = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    result = DoubleDouble.from_value(np.empty((*stack_shape, left.shape[-2], right.shape[-1])))
    for i, j in itertools.product(
        row_ranges, column_ranges
    ):  # the bit slices multiply the memory use
        result[..., i, j] = _multiply_sliced(left[..., i, :], right[..., j], precision)
    return result


def _multiply_sliced(left: RealArray, right: RealArray, precision: int) -> DoubleDouble:
    left_slices, left_remainders = _split_into_slices(left, precision)
    right_slices, right_remainders = _split_into_slices(right.mT, precision)
    tail = left_remainders[-1] @ right_remainders[0].mT
    for i, left_slice in enumerate(left_slices):
        tail += left_slice @ right_remainders[-1 - i].mT
    total = DoubleDouble.from_value(tail)
    for order in reversed(range(precision - 1)):
        for i in range(order + 1):
            total += left_slices[i] @ right_slices[order - i].mT
    return total


def compute_precise_gram(vectors: RealArray, precision: int) -> RealArray:
    """Return `vectors @ vectors.mT` in a `precision` above double. Symmetry halves the work."""
    if (vector_count := vectors.shape[-2]) ** 2 > tuning.SLICE_CELLS:
        return _compute_blocked_gram(
            vectors,
            partition_range(vector_count, vector_count * max(vectors.shape[-2:])),
            precision,
        )
    return _compute_sliced_gram(vectors, precision)


def _compute_blocked_gram(
    vectors: RealArray, row_ranges: list[slice], precision: int
) -> DoubleDouble:
    result = DoubleDouble.from_value(np.empty((*vectors.shape[:-1], vectors.shape[-2])))
    for i in row_ranges:
        result[..., i, i] = _compute_sliced_gram(vectors[..., i, :], precision)
    for i, j in itertools.combinations(row_ranges, 2):
        block = _multiply_sliced(vectors[..., i, :], vectors[..., j, :].mT, precision)
        result[..., i, j], result[..., j, i] = block, block.mT
    return result


def _compute_sliced_gram(vectors: RealArray, precision: int) -> DoubleDouble:
    slices, remainders = _split_into_slices(vectors, precision)
    middle = precision // 2
    tail = (slices[middle - 1] + remainders[middle] / 2) @ remainders[middle].mT
    for i in range(middle - 1):
        tail += slices[i] @ remainders[-1 - i].mT
    half = DoubleDouble.from_value(tail)
    for i in reversed(range(middle)):
        for j in reversed(range(i, precision - 1 - i)):
            half += (slices[i] @ slices[j].mT) * (0.5 if i == j else 1.0)
    return half + half.mT


def dot(left: RealArray, right: RealArray) -> RealArray:
    """Return dot products along the last axis, summed termwise so that units do not matter."""
    terms = left * right
    if not isinstance(terms, DoubleDouble) or not terms.shape[-1]:
        return np.asarray(round_to_double(terms).sum(-1))
    while (term_count := terms.shape[-1]) > 1:
        half = term_count // 2
        terms[..., :half] = terms[..., :half] + terms[..., term_count - half :]
        terms = terms[..., : term_count - half]
    return terms[..., 0]


def dot_columns(left: FloatArray, right: FloatArray) -> FloatArray:
    """Return the dot products of matching columns, (fits, k, m) to (fits, m), with no temporary."""
    return np.asarray(np.einsum("fkm,fkm->fm", left, right))


def combine_variables(weights: RealArray, variables: RealArray, precision: int) -> RealArray:
    """Return `weights @ variables` in `precision`, where the variables may differ in scale."""
    if precision == Precision.DOUBLE:
        return matmul(weights, variables, Precision.DOUBLE)
    # Slicing is relative to a vector's largest entry, so first scale the variables to one size.
    magnitudes = np.fmax.reduce(abs(round_to_double(variables)), axis=-1, keepdims=True, initial=0)
    exponents = np.frexp(magnitudes)[1]
    return matmul(
        _scale_by_exponents(weights, exponents.mT),
        _scale_by_exponents(variables, -exponents),
        precision,
    )


def _scale_by_exponents(values: RealArray, exponents: IndexArray) -> RealArray:
    factors = np.ldexp(1.0, exponents)
    if isinstance(values, DoubleDouble):
        return DoubleDouble(values.high * factors, values.low * factors)
    return np.asarray(values * factors)


def _split_into_slices(
    vectors: RealArray, precision: int
) -> tuple[list[FloatArray], list[FloatArray]]:
    """Return the exact slices of `vectors`, and the remainders before each and after the last."""
    remainder = round_to_double(vectors)
    max_magnitude = np.maximum(remainder.max(-1, keepdims=True), -remainder.min(-1, keepdims=True))
    exponent = np.frexp(max_magnitude)[1]
    slices, remainders, low = [], [remainder], None
    for slice_number in range(1, precision):
        # Adding `splitter` rounds away all but the leading SLICE_BITS * slice_number bits.
        splitter = np.ldexp(1.5, exponent + 52 - SLICE_BITS * slice_number)
        bit_slice = remainder + splitter
        bit_slice -= splitter
        remainder = remainder - bit_slice
        if slice_number == 1 and isinstance(vectors, DoubleDouble):
            remainder, low = (
                (remainder + vectors.low, None)
                if precision == Precision.EXTENDED
                else add_exactly(remainder, vectors.low)
            )
        slices.append(bit_slice)
        remainders.append(remainder if low is None else remainder + low)
    return slices, remainders
