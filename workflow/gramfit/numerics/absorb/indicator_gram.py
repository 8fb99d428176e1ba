"""The Gram matrix of the fixed-effect indicators: the co-occurrence counts of their levels."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy import sparse

from gramfit.arrays import Array, FloatArray, IndexArray
from gramfit.numerics.absorb.sparse_blocks import find_block_components
from gramfit.numerics.keys import sum_by_code

SetPair = tuple[int, int]  # set indices, the larger set first


@dataclass(frozen=True)
class IndicatorGram:
    """The sparse Gram matrix of the indicator columns of one or more sets of fixed effects."""

    level_weights: list[FloatArray]  # the diagonal, for each set
    off_diagonal_blocks: dict[SetPair, sparse.csr_array]  # the off-diagonal blocks
    _component_cache: dict[SetPair, tuple[IndexArray, IndexArray]] = field(default_factory=dict)

    @classmethod
    def from_codes(
        cls, codes: Sequence[IndexArray], level_counts: list[int], weights: Array
    ) -> IndicatorGram:
        totals = [
            sum_by_code(set_codes, weights, level_count)
            for set_codes, level_count in zip(codes, level_counts)
        ]
        sets_by_size = sorted(
            range(len(level_counts)), key=lambda set_index: -level_counts[set_index]
        )

        def build_block(i: int, j: int) -> sparse.csr_array:
            # The largest set's blocks are big and only used in chunks, so counts use a narrow
            # dtype.
            is_narrow = weights.dtype.kind == "i" and i == sets_by_size[0]
            dtype = np.min_scalar_type(int(totals[i].max())) if is_narrow else float
            entries = weights.astype(dtype, copy=False), (codes[i], codes[j])
            return sparse.csr_array(entries, (level_counts[i], level_counts[j]))

        return cls(
            totals, {pair: build_block(*pair) for pair in itertools.combinations(sets_by_size, 2)}
        )

    @property
    def largest_set(self) -> int:
        """The index of the set with the most levels."""
        return int(np.argmax(list(map(len, self.level_weights))))

    @property
    def smaller_sets(self) -> list[int]:
        return [
            set_index
            for set_index in range(len(self.level_weights))
            if set_index != self.largest_set
        ]

    def find_components(self, larger: int, smaller: int) -> tuple[IndexArray, IndexArray]:
        """Return each level's connected component in the graph of sets `larger` and `smaller`."""
        if (larger, smaller) not in self._component_cache:
            self._component_cache[larger, smaller] = find_block_components(
                self.off_diagonal_blocks[larger, smaller]
            )
        return self._component_cache[larger, smaller]

    def multiply_effects(self, effects: list[FloatArray]) -> list[FloatArray]:
        """Return this matrix times `effects`: the sums by level of the fitted values."""
        sums = [
            total[:, None] * set_effects for total, set_effects in zip(self.level_weights, effects)
        ]
        for (i, j), block in self.off_diagonal_blocks.items():
            sums[i] += block @ effects[j]
            sums[j] += block.T @ effects[i]
        return sums
