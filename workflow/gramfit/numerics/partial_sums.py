"""Reduction of the partial sums of a pass to their total."""

from collections.abc import Iterable
from dataclasses import fields, is_dataclass
from typing import Any


def merge_partials[Partial](total: Partial, partial: Partial) -> Partial:
    """Return `total` plus `partial`: dicts by key, plain dataclasses by field, others with `+=`.

    `total` is an accumulator and may be overwritten, so use only the return value.
    """
    left: Any = total
    right: Any = partial
    if left is None or right is None:
        return partial if left is None else total
    if isinstance(left, dict):
        for key, value in right.items():
            left[key] = merge_partials(left.get(key), value)
    elif is_dataclass(left) and not (hasattr(left, "__iadd__") or hasattr(left, "__add__")):
        for field in fields(left):
            setattr(
                left,
                field.name,
                merge_partials(getattr(left, field.name), getattr(right, field.name)),
            )
    else:
        left += right
    merged: Partial = left
    return merged


def sum_partials[Partial](partials: Iterable[Partial]) -> Partial:
    """Return the sum of `partials`, added in order so that the rounding is reproducible."""
    remaining = iter(partials)
    total = next(remaining)
    for partial in remaining:
        total = merge_partials(total, partial)
    return total
