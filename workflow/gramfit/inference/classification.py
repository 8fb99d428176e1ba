"""How well a binomial fit ranks its events above its non-events."""

import numpy as np
import polars as pl

from gramfit.arrays import FloatArray
from gramfit.numerics.key_counts import KeyCounter


def tabulate_outcomes(events: KeyCounter, non_events: KeyCounter) -> pl.DataFrame:
    """Return the weight of `events` and of `non_events` by `group` and `bin` of η, in order."""
    parts = []
    for name, counter in (("events", events), ("non_events", non_events)):
        counts = counter.collect_counts()
        groups, bins = (column.astype(np.int64) for column in counts.columns)
        parts.append(
            pl.DataFrame({"group": groups, "bin": bins, name: counts.weights_or_counts * 1.0})
        )
    table = pl.concat(parts, how="diagonal").sort("group", "bin", maintain_order=True)
    return table.group_by("group", "bin", maintain_order=True).sum()


def compute_auc(events: KeyCounter, non_events: KeyCounter, group_count: int) -> FloatArray:
    """Return each group's area under the ROC curve. A tie counts as half."""
    table = tabulate_outcomes(events, non_events)
    groups, event_weights, other_weights = (
        table[name].to_numpy() for name in ("group", "events", "non_events")
    )
    event_totals, other_totals = (
        np.bincount(groups, weights, group_count) for weights in (event_weights, other_weights)
    )
    earlier_groups = np.cumsum(other_totals) - other_totals
    below = np.cumsum(other_weights) - other_weights / 2 - earlier_groups[groups]
    pair_totals = event_totals * other_totals
    concordant = np.bincount(groups, event_weights * below, group_count)
    return np.asarray(concordant / np.where(pair_totals > 0, pair_totals, np.nan))
