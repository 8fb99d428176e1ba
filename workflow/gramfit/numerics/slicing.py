"""Partitioning of a large array into slices, so that intermediate arrays stay small."""

import math

from gramfit import tuning


def partition_range(item_count: int, cell_count: int) -> list[slice]:
    """Partition `item_count` items, of `cell_count` cells in total, into slices (usually one)."""
    step = max(tuning.SLICE_CELLS * item_count // max(cell_count, 1), 1)
    return [slice(start, start + step) for start in range(0, max(item_count, 1), step)]


def partition_shape(shape: tuple[int, ...]) -> list[tuple[slice, ...]]:
    """Return index tuples that partition an array of `shape` along its longest axis."""
    longest_axis = shape.index(max(shape))
    return [
        tuple(axis_range if axis == longest_axis else slice(None) for axis in range(len(shape)))
        for axis_range in partition_range(shape[longest_axis], math.prod(shape))
    ]
