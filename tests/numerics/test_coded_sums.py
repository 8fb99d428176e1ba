"""Tests of grouped sums in dense and sparse storage."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

from gramfit.numerics.grouped_sums import GroupedSums
from gramfit.numerics.partial_sums import sum_partials


@pytest.mark.parametrize("code_count", [7, 20_000, 500_000], ids=["few", "many", "sparse"])
def test_merged_blocks_and_shards_equal_sums_by_code(code_count):
    rng = np.random.default_rng(0)
    codes, values = rng.integers(code_count, size=(2, 3, 5000)), rng.normal(size=(2, 3, 4, 5000))
    shards = (
        sum_partials(GroupedSums.from_block(code_count, *block) for block in zip(*shard_blocks))
        for shard_blocks in zip(codes, values)
    )
    total = sum_partials(pickle.loads(pickle.dumps(shard)) for shard in shards)
    expected = [
        np.bincount(codes.ravel(), values[:, :, variable_index].ravel(), code_count)
        for variable_index in range(4)
    ]
    assert_allclose(total.to_dense().T, expected, atol=1e-11)
