"""Weighted medians by group, in bounded memory, for an iteration that refines a guess."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from gramfit.arrays import FloatArray, IndexArray

_BINS_PER_E_FOLD = 32  # of the distance between a value and the guess
_MIN_DISTANCE = 1e-14


@dataclass(frozen=True)
class MedianSketch:
    """A histogram of non-negative values whose bins narrow towards a guess of their median.

    Its error is about 3% of the guess's, so the fixed point of repeated passes is exact.
    """

    bins: pl.DataFrame  # columns: group, bin, weight, low, high

    @classmethod
    def from_values(
        cls,
        values: FloatArray,
        guesses: FloatArray | float,
        groups: IndexArray,
        weights: FloatArray,
    ) -> MedianSketch:
        distances = np.log(np.maximum(values / guesses, 1e-300))
        bins = np.rint(_BINS_PER_E_FOLD * np.arcsinh(distances / _MIN_DISTANCE)).astype(np.int32)
        columns = {"group": groups, "bin": bins, "weight": weights, "low": values, "high": values}
        return cls(_merge_bins(pl.DataFrame(columns)))

    def __add__(self, other: MedianSketch) -> MedianSketch:
        return MedianSketch(_merge_bins(pl.concat([self.bins, other.bins])))

    def estimate_medians(self, group_count: int) -> FloatArray:
        """Return the median of each group; NaN for one without values."""
        weight, low, high = pl.col("weight"), pl.col("low"), pl.col("high")
        bins = self.bins.sort("group", "bin")
        # The distance from the middle to each bin's start, in rows.
        bins = bins.with_columns(rank=(weight.sum() / 2 - weight.cum_sum() + weight).over("group"))
        share = ((pl.col("rank") - 0.5) / (weight - 1).clip(lower_bound=1)).clip(0, 1)
        # Two bins qualify where the middle falls between them.
        middles = bins.filter(pl.col("rank").is_between(0, weight))
        estimates = middles.group_by("group").agg(median=(low + share * (high - low)).mean())
        medians = np.full(group_count, np.nan)
        medians[estimates["group"].to_numpy()] = estimates["median"].to_numpy()
        return medians


def _merge_bins(bins: pl.DataFrame) -> pl.DataFrame:
    return bins.group_by("group", "bin").agg(pl.sum("weight"), pl.min("low"), pl.max("high"))
