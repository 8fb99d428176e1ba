"""A seeded sample of the fitted rows of some `by` groups, for a figure with a panel per group."""

import functools
from collections.abc import Iterator

import numpy as np
import polars as pl

from gramfit import tuning
from gramfit.arrays import IndexArray
from gramfit.data.rows import Block
from gramfit.design.plan import Design
from gramfit.design.regression import Regression
from gramfit.numerics.random_streams import RandomStream, draw_uniform
from gramfit.passes.base import Pass

# These cannot collide with a user's column.
GROUP, OBSERVED, _PRIORITY = "\0group", "\0observed", "\0priority"
MAX_GROUP_POINTS = tuning.FIGURE_ROWS // 5


class GroupPointsPass(Pass[pl.DataFrame]):
    """Samples up to `MAX_GROUP_POINTS` rows of each group, with their inputs and response."""

    progress_label = "sampling the groups' rows"

    def __init__(self, design: Design, regression: Regression, group_indices: IndexArray) -> None:
        self._design, self._regression, self._group_indices = design, regression, group_indices
        self.rows, self.block_size = design.rows, design.encoder.block_size

    def map_block(self, block: Block) -> pl.DataFrame:
        block, encoder = self._design.split_block(block)[0], self._design.encoder
        assert encoder.groups
        block = block.filter_rows(np.isin(encoder.groups.find_codes(block), self._group_indices))
        columns = {name: block.get_values(name) for name in self._regression.formula.input_columns}
        columns |= {
            GROUP: encoder.groups.find_codes(block).astype(np.int64),
            OBSERVED: encoder.evaluate_response(block, self._regression.response),
            _PRIORITY: draw_uniform(block.row_indices, 0, RandomStream.FIGURES),
        }
        return _sample_groups(pl.DataFrame(columns))

    def reduce_partials(self, partials: Iterator[pl.DataFrame]) -> pl.DataFrame:
        return functools.reduce(
            lambda total, partial: _sample_groups(pl.concat([total, partial])), partials
        )


def _sample_groups(points: pl.DataFrame) -> pl.DataFrame:
    return points.filter(pl.col(_PRIORITY).rank("ordinal").over(GROUP) <= MAX_GROUP_POINTS)
