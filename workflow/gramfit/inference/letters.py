"""The compact letter display: means share a letter unless they differ significantly."""

import functools
import string

import numpy as np

from gramfit.arrays import Array, FloatArray

_MAX_SETS = 1000  # intermediate sets of means, whose number can grow exponentially


def assign_letters(estimates: FloatArray, p_values: FloatArray, alpha: float) -> Array:
    """Return the letters of `estimates`, (families, levels), with "a" for the lowest.

    `p_values` has shape (families, pairs), in the order of `np.triu_indices`. A family has no
    letters if a pair of its estimates has no p-value, or if it needs more than 52.
    """
    level_count = estimates.shape[1]
    letters, pairs = np.full(estimates.shape, "", object), np.triu_indices(level_count, 1)
    for family, (means, family_p_values) in enumerate(zip(estimates, p_values)):
        order = np.argsort(means, kind="stable")[: np.isfinite(means).sum()]
        matrix = np.zeros((level_count, level_count))
        matrix[pairs] = family_p_values
        matrix = (matrix + matrix.T)[np.ix_(order, order)]
        if len(order) > 1 and not np.isnan(matrix).any():
            differing_pairs = np.argwhere(np.triu(matrix < alpha, 1)).tolist()
            letters[family, order] = _label_levels(len(order), tuple(map(tuple, differing_pairs)))
    return letters.astype(str)


@functools.lru_cache(maxsize=256)
def _label_levels(level_count: int, differing_pairs: tuple[tuple[int, ...], ...]) -> list[str]:
    """Give a letter to each maximal set without a differing pair (Piepho's insert and absorb)."""
    sets = {frozenset(range(level_count))}
    for pair in differing_pairs:
        split_sets = {members for members in sets if members.issuperset(pair)}
        sets -= split_sets
        parts = {members - {level} for members in split_sets for level in pair}
        sets |= {part for part in parts if not any(part < other for other in sets)}
        if len(sets) > _MAX_SETS:
            break
    if len(sets) > len(string.ascii_letters):
        return [""] * level_count
    lettered_sets = list(zip(string.ascii_letters, sorted(sets, key=sorted)))
    return [
        "".join(letter for letter, members in lettered_sets if level in members)
        for level in range(level_count)
    ]
