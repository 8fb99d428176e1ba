"""Pools a calibration's replicate readings, which may lie in any blocks or shards."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from gramfit.arrays import BoolArray, FloatArray, IndexArray
from gramfit.data.rows import ALL_ROWS, Block, RowReader
from gramfit.passes.base import map_blocks


@dataclass(frozen=True)
class Readings:
    """The pooled readings of one response. Each array has shape (unknowns,)."""

    row_indices: IndexArray  # sorted: the row that represents each unknown
    means: FloatArray  # weighted by precision
    counts: IndexArray
    effective_counts: FloatArray  # the variance of the representative reading over the mean's

    @classmethod
    def from_rows(
        cls,
        rows: RowReader,
        label_name: str,
        input_names: Sequence[str],
        read_block: Callable[[Block], tuple[FloatArray, FloatArray]],
        block_size: int,
    ) -> Readings:
        """Pool the `rows` that agree in column `label_name` and in the columns `input_names`.

        `read_block` returns each row's response and precision weight. A row without a label is an
        unknown of its own.
        """
        if not len(rows):
            return cls(np.empty(0, np.intp), np.empty(0), np.empty(0, np.intp), np.empty(0))
        label_column = rows.table.find_column(label_name)

        def build_frame(block: Block) -> pl.DataFrame:
            start, stop = block.row_indices[0], block.row_indices[-1] + 1
            labels = rows.table.read_text(label_column, start, stop)
            keys = [labels, np.where(labels.is_null().to_numpy(), block.row_indices, -1)]
            keys += map(block.get_values, input_names)
            observed, weights = read_block(block)
            return pl.DataFrame(
                {"row": block.row_indices, "observed": observed, "weight": weights}
                | {f"key{index}": values for index, values in enumerate(keys)}
            )

        frames = list(map_blocks(build_frame, rows, block_size, "pooling replicates", ALL_ROWS))
        observed, weight = pl.col("observed"), pl.col("weight")
        is_read = observed.is_finite()
        weights = weight.filter(is_read)
        # With a missing weight the readings count equally, and the mean has no interval.
        has_weights = (weights.is_finite() & (weights > 0)).all()
        pooled = (
            pl.concat(frames)
            .group_by(pl.selectors.starts_with("key"))
            .agg(
                pl.col("row").get(is_read.arg_max()),
                mean=pl.when(has_weights)
                .then((observed.filter(is_read) * weights).sum() / weights.sum())
                .otherwise(observed.filter(is_read).mean()),
                count=is_read.sum(),
                effective_count=pl.when(has_weights).then(weights.sum() / weights.first()),
            )
            .sort("row")
        )
        return cls(
            *(pooled[name].to_numpy() for name in ("row", "mean", "count", "effective_count"))
        )

    def locate_rows(self, block: Block) -> tuple[IndexArray, BoolArray]:
        """Return each row's index among the unknowns, and whether the row represents that one."""
        indices = np.searchsorted(self.row_indices, block.row_indices)
        indices = np.minimum(indices, len(self.row_indices) - 1)
        return indices, self.row_indices[indices] == block.row_indices
