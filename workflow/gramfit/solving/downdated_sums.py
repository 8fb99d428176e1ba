"""The per-regression sums that the Gram pass of a pool produces."""

from dataclasses import dataclass, replace

import numpy as np

from gramfit import limits
from gramfit.arrays import Array, BoolArray, FloatArray, IndexArray
from gramfit.design.plan import Design
from gramfit.numerics.double_double import DoubleDouble
from gramfit.numerics.key_counts import KeyCounter

# Downdating is inaccurate if a column's variation is below this share of the squares subtracted.
_MIN_RETAINED_SHARE = 1e-6


@dataclass
class DowndatedSums:
    """Sums over each regression's own rows, with shape (regressions, groups) unless stated."""

    grams: DoubleDouble  # (regressions, groups, m, m), of the columns of `Design.pool_columns`
    subtracted_squares: FloatArray  # (regressions, groups, m): as in `Grams`
    row_counts: Array
    weights: FloatArray
    log_weights: FloatArray
    dropped_counts: FloatArray  # rows with a missing value, besides those that the whole pool drops
    fingerprints: IndexArray  # (regressions,): the fingerprint of the dropped rows
    zero_weight_counts: IndexArray  # (regressions,): the number of dropped rows with zero weight
    # A pool may have one fixed-effect set, and then no groups. Otherwise the level axis is empty.
    level_sums: FloatArray  # (regressions, levels, m): weighted; column 0 is the level's weight
    level_counts: FloatArray  # (regressions, levels): row counts, with frequency weights

    def __getitem__(self, indices: IndexArray | list[int]) -> DowndatedSums:
        return DowndatedSums(**{name: sums[indices] for name, sums in vars(self).items()})

    def trim_padding(self, column_count: int) -> DowndatedSums:
        """Return the sums with their padding reduced, to `column_count` columns in all."""
        columns = np.append(np.arange(column_count - 1), -1)
        return replace(
            self,
            grams=self.grams[..., columns[:, None], columns],
            subtracted_squares=self.subtracted_squares[..., columns],
            level_sums=self.level_sums[..., columns],
        )

    @property
    def singleton_counts(self) -> IndexArray:
        """The number of rows that missing values leave alone in a level: (regressions,)."""
        return np.asarray((self.level_counts == 1).sum(1))

    @property
    def has_level(self) -> BoolArray:
        """Whether each regression retains each level: (regressions, levels)."""
        return self.level_counts > 1

    @property
    def level_means(self) -> FloatArray:
        """The column means, (regressions, levels, m); zero for a level that is not retained."""
        weights = np.where(self.has_level[..., None], self.level_sums[..., :1], np.inf)
        return np.asarray(self.level_sums / weights)

    @property
    def within(self) -> DoubleDouble:
        """The Gram matrices after absorbing the fixed effects, with the shape of `grams`."""
        explained = (self.level_sums.mT @ self.level_means)[:, None]
        return self.grams - np.asarray((explained + explained.mT) / 2)

    def drop_singletons(self) -> DowndatedSums:
        """Return the sums minus the singletons, whose level sums equal their weighted rows."""
        if not self.singleton_counts.any():
            return self
        is_singleton = self.level_counts == 1
        weights = np.where(is_singleton, self.level_sums[..., 0], 1)
        rows = self.level_sums * (is_singleton / np.sqrt(weights))[..., None]
        products = (rows.mT @ rows)[:, None]
        return replace(
            self,
            grams=self.grams - products,
            subtracted_squares=self.subtracted_squares + products.diagonal(0, 2, 3),
            row_counts=self.row_counts - self.singleton_counts[:, None],
            weights=self.weights - products[..., 0, 0],
            log_weights=self.log_weights - np.log(weights).sum(1, keepdims=True),
        )


@dataclass
class PooledGramSums:
    """The result of a pool's Gram pass: the sums, and the counts that validate them."""

    sums: DowndatedSums
    nonfinite_counts: (
        FloatArray  # (regressions,): the number of non-finite values in the fitted rows
    )
    missing_counts: IndexArray  # per element of `Sample.differing_expressions`
    # Per category and cluster set: the row count of each level, and of each (regression, level)
    # pair among the dropped rows.
    level_row_counts: dict[int, IndexArray]
    dropped_level_counts: dict[int, KeyCounter]

    @property
    def grams(self) -> DoubleDouble:
        return self.sums.grams

    def find_fallback_mask(self, design: Design) -> BoolArray:
        """Return the mask of the regressions of `design` that must be fitted separately."""
        columns = design.pool_columns
        grams, subtracted_squares = self.sums.grams.high, self.sums.subtracted_squares
        squares, totals = grams.diagonal(0, 2, 3), grams[:, :, 0]
        with np.errstate(all="ignore"):
            means = np.where(columns[:, None] > 0, totals / totals[..., :1], 0)
            variation = squares - np.nan_to_num(means) * totals
        is_accurate = (variation >= _MIN_RETAINED_SHARE * subtracted_squares) | (
            subtracted_squares == 0
        )
        is_accurate &= squares < limits.MAX_MAGNITUDE**2
        is_fallback: BoolArray = (
            (self.nonfinite_counts > 0)
            | ~is_accurate.all((1, 2))
            | (self.sums.row_counts.sum(1) == 0)
        )
        if design.count_clusters(design.regressions[0].covariance):
            is_fallback |= ~self.sums.has_level.all(1)  # dropping a level may drop a cluster
        for index, counter in self.dropped_level_counts.items():
            counts = counter.collect_counts().merge_duplicates()
            regressions, levels = (column.astype(np.intp) for column in counts.columns)
            is_fallback[regressions[counts.row_counts == self.level_row_counts[index][levels]]] = (
                True
            )
        return is_fallback
