"""Random numbers that depend only on a seed and an ID, never on blocks or shards."""

from enum import IntEnum

import numpy as np

from gramfit.arrays import Array, FloatArray, IndexArray


class RandomStream(IntEnum):
    """Identifies a random stream. Streams that share a seed are independent."""

    FOLDS = 1
    HOLDOUT = 2
    FIGURES = 3
    QUANTILE_RESIDUALS = 7


def draw_uniform(ids: Array, seed: int, stream: RandomStream) -> FloatArray:
    """Return a uniform number in [0, 1) for each of `ids`, determined by `seed` and `stream`."""
    key = _mix_bits(_mix_bits(np.array([seed], np.uint64)) + np.uint64(stream))
    bits = (ids.astype(np.float64) + 0.0).view(np.uint64)
    return np.asarray((_mix_bits(_mix_bits(bits) ^ key) >> np.uint64(11)) * 2.0**-53)


def _mix_bits(state: IndexArray) -> IndexArray:
    """Apply the output function of SplitMix64 to `state`."""
    state = state + np.uint64(0x9E3779B97F4A7C15)
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.asarray(state ^ (state >> np.uint64(31)))


def hash_id_set(ids: Array) -> int:
    """Return a hash of the set `ids`. The hashes of disjoint sets sum to that of their union."""
    return int(hash_ids(ids).sum())


def hash_ids(ids: Array) -> IndexArray:
    """Return the hash of each element of `ids`."""
    return np.asarray(_mix_bits(ids.astype(np.uint64)) >> np.uint64(24))
