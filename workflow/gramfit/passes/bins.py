"""Binned means of y against x over the fitted rows, for figures with too many rows to plot."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gramfit.arrays import Array, FloatArray, IndexArray
from gramfit.data.rows import Block, Shard
from gramfit.design.encoded_block import EncodedBlock
from gramfit.passes.base import Pass, run_pass
from gramfit.solving.solved_design import SolvedDesign

_CELL_COUNT = 1 << 16
# More rows would not visibly change a mean. They are sampled in this many contiguous ranges.
_TARGET_ROW_COUNT, _RANGE_COUNT = 400_000, 100


@dataclass(frozen=True)
class Bins:
    """Sums in narrow cells of x, which are merged into bins after all rows are counted.

    A row's cell is the first 16 bits of its distance from a center, as a 32-bit float. That gives
    128 cells per doubling of the distance, so no block needs to know the scale of x.
    """

    cells: IndexArray
    sums: FloatArray  # (3, cells): the sums of the weights, the weighted x and the weighted y

    @classmethod
    def from_values(
        cls, x: FloatArray, y: FloatArray, weights: FloatArray | None, center: float
    ) -> Bins:
        with np.errstate(over="ignore"):
            cells = ((x - center).astype(np.float32).view(np.uint32) >> 16).astype(np.intp)
        terms = (None, x, y) if weights is None else (weights, weights * x, weights * y)
        sums = np.array([np.bincount(cells, term, _CELL_COUNT) for term in terms], float)
        nonempty_cells = np.flatnonzero(sums[0])
        return cls(nonempty_cells, sums[:, nonempty_cells])

    def __add__(self, other: Bins) -> Bins:
        cells, indices = np.unique(np.append(self.cells, other.cells), return_inverse=True)
        sums = np.concatenate([self.sums, other.sums], axis=1)
        return Bins(cells, np.array([np.bincount(indices, totals, len(cells)) for totals in sums]))

    def compute_means(self, bin_count: int) -> tuple[FloatArray, FloatArray]:
        """Return the means of x and y in at most `bin_count` bins of about equal weight."""
        sums = self.sums[:, np.argsort(self.sums[1] / self.sums[0])]
        bins = ((np.cumsum(sums[0]) - sums[0] / 2) / sums[0].sum() * bin_count).astype(np.intp)
        weight, x, y = (np.bincount(bins, totals)[np.unique(bins)] for totals in sums)
        return x / weight, y / weight


def compute_sampling_step(row_count: int) -> int:
    """Return n such that `BinsPass.compute_bins` reads one in n of `row_count` rows."""
    return max(row_count // _TARGET_ROW_COUNT, 1)


class BinsPass(Pass[dict[int, Bins]]):
    """Bins each series. `compute_coordinates` returns every row's x, y and series index."""

    progress_label = "taking binned means"

    def __init__(
        self,
        solved: SolvedDesign,
        precision: int,
        compute_coordinates: Callable[[EncodedBlock], tuple[Array, Array, Array]],
        center: float,
    ) -> None:
        self._solved, self._precision = solved, precision
        self._compute_coordinates, self._center = compute_coordinates, center
        self.rows, self.block_size = solved.design.rows, solved.design.encoder.block_size

    def compute_bins(self) -> dict[int, Bins]:
        """Return the bins of each series, from evenly spread row ranges if the table is large."""
        if (step := compute_sampling_step(self._solved.design.layout.counts.fitted)) == 1:
            return run_pass(self)
        shard_indices = step * np.arange(_RANGE_COUNT) + np.random.default_rng(0).integers(
            step, size=_RANGE_COUNT
        )
        return self.reduce_partials(
            run_pass(self, Shard(index, step * _RANGE_COUNT)) for index in shard_indices.tolist()
        )

    def map_block(self, block: Block) -> dict[int, Bins]:
        design, effects = self._solved.design, self._solved.grams.effects
        encoded = design.encoder.encode(design.split_block(block)[0], self._precision, effects)
        x, y, series = self._compute_coordinates(encoded)
        bins_by_series = {}
        for series_index in np.flatnonzero(np.bincount(series[series >= 0])):
            row_mask = (series == series_index) & np.isfinite(x + y)
            weights = None if encoded.weights is None else encoded.weights[row_mask]
            bins_by_series[int(series_index)] = Bins.from_values(
                x[row_mask], y[row_mask], weights, self._center
            )
        return bins_by_series
