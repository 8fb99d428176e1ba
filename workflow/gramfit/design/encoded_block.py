"""A block of rows as a matrix, with each row's group and weights."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gramfit.arrays import BoolArray, FloatArray
from gramfit.data.rows import Block
from gramfit.numerics.matrix import Matrix
from gramfit.numerics.tiles import RowKeys


@dataclass(frozen=True)
class EncodedBlock:
    """A block of rows with its design matrix, group keys and weights."""

    block: Block
    matrix: Matrix
    keys: RowKeys  # the group index of each row, which selects its fit
    prior_weights: FloatArray | None  # from the spec's `weights`
    has_frequency_weights: bool  # whether a prior weight is a number of copies
    working_weights: FloatArray | None = None  # from the current iterate of a reweighted fit
    # Each row's variance of Zb over σ²: the part from fitted levels, and that from new levels.
    effect_variances: tuple[FloatArray | float, FloatArray | float] = (0.0, 0.0)

    def __len__(self) -> int:
        return len(self.block)

    @cached_property
    def weights(self) -> FloatArray | None:
        """The diagonal of W in XᵀWX; None if it is all ones."""
        return _multiply_optional(self.prior_weights, self.working_weights)

    @property
    def precision_weights(self) -> FloatArray | float:
        """The weights that are inversely proportional to each row's variance."""
        weights = self.working_weights if self.has_frequency_weights else self.weights
        return 1.0 if weights is None else weights

    @property
    def frequencies(self) -> FloatArray:
        """The number of observations per row: its frequency weight, or 1."""
        if self.prior_weights is not None and self.has_frequency_weights:
            return self.prior_weights
        return np.ones(len(self))

    def filter_rows(self, mask: BoolArray) -> EncodedBlock:
        """Return the rows at which `mask` is true."""
        indices = np.flatnonzero(mask)
        prior, working = (
            None if weights is None else weights[indices]
            for weights in (self.prior_weights, self.working_weights)
        )
        block, matrix, keys = (
            self.block.filter_rows(mask),
            self.matrix.select_rows(indices),
            self.keys.select_rows(indices),
        )
        return EncodedBlock(block, matrix, keys, prior, self.has_frequency_weights, working)


def _multiply_optional(left: FloatArray | None, right: FloatArray | None) -> FloatArray | None:
    if left is None or right is None:
        return right if left is None else left
    return np.asarray(left * right)
