"""The assignment of a sample's rows to groups, folds, clusters and fixed-effect levels."""

from dataclasses import dataclass, field, replace

import numpy as np

from gramfit.arrays import Array
from gramfit.covariance.base import Clusters, Covariance
from gramfit.data.group_index import GroupIndex, KeyColumns
from gramfit.data.rows import Block
from gramfit.design.fixed_effects import FixedEffects, find_singletons
from gramfit.design.sample import Sample
from gramfit.design.scan_statistics import RowCounts, ScanStatistics
from gramfit.errors import UnfittableSpecError


@dataclass(frozen=True)
class RowLayout:
    """The row counts of a sample, and its groups, folds, clusters and fixed effects."""

    counts: RowCounts
    dropped_counts: Array  # per group, the number of incomplete rows plus singletons
    clusters: dict[Covariance, list[Clusters]]
    groups: GroupIndex | None = None
    folds: GroupIndex | None = None  # set if a column assigns the folds
    effects: FixedEffects | None = None
    separated_counts: Array | int = 0  # in each group
    random_levels: dict[tuple[str, ...], GroupIndex] = field(default_factory=dict)  # by grouping

    def drop_singletons(self, block: Block) -> Block:
        if self.effects and self.counts.singleton:
            return self.effects.drop_singletons(block)
        return block


def build_row_layout(sample: Sample, statistics: ScanStatistics) -> RowLayout:
    """Return the row layout of `sample`. Raise `UnfittableSpecError` if no rows remain."""
    counts = statistics.counts
    _check_rows_remain(sample, counts)
    folds = _index_folds(sample, statistics)
    if statistics.keys is None:
        no_clusters: dict[Covariance, list[Clusters]] = {
            covariance: [] for covariance in sample.covariances
        }
        return RowLayout(
            counts,
            np.array([counts.missing]),
            no_clusters,
            folds=folds,
            separated_counts=counts.separated,
        )
    fitted, groups = statistics.keys.collect_counts(), _index_groups(sample, statistics)
    dropped = (
        [statistics.incomplete_groups.collect_counts()] if statistics.incomplete_groups else []
    )
    key_columns = KeyColumns(sample.key_columns, fitted, groups, sample.schema)
    effects = None
    if sample.effects:
        frequencies = (
            fitted.weights_or_counts
            if sample.selection.has_frequency_weights
            else fitted.row_counts
        )
        is_singleton = find_singletons(sample.effects, key_columns, frequencies)
        if singleton_count := int(np.count_nonzero(is_singleton)):
            counts = replace(
                counts, singleton=singleton_count, fitted=counts.fitted - singleton_count
            )
            _check_rows_remain(sample, counts)
            dropped.append(fitted.select_entries(is_singleton))
            key_columns = KeyColumns(
                sample.key_columns, fitted.select_entries(~is_singleton), groups, sample.schema
            )
        variables = {
            names for covariance in sample.covariances for names in covariance.cluster_variables
        }
        effects = FixedEffects.from_key_columns(sample.effects, variables, key_columns)
    dropped_counts: Array = np.array([counts.missing + counts.singleton])
    if groups:
        codes = [
            groups.combinations.find_codes(key_counts.columns[: len(groups.names)])
            for key_counts in dropped
        ]
        bincounts = [
            np.bincount(group_codes, key_counts.row_counts, len(groups))
            for group_codes, key_counts in zip(codes, dropped)
        ]
        dropped_counts = np.sum(bincounts, 0)
    clusters = {
        covariance: covariance.build_clusters(key_columns) for covariance in sample.covariances
    }
    separated_counts: Array | int = counts.separated
    if groups and statistics.separated_groups:
        separated = statistics.separated_groups.collect_counts()
        separated_codes = groups.combinations.find_codes(separated.columns)
        separated_counts = np.bincount(separated_codes, separated.row_counts, len(groups))
    random_levels = {names: key_columns.get_group_index(names)[0] for names in sample.groupings}
    return RowLayout(
        counts, dropped_counts, clusters, groups, folds, effects, separated_counts, random_levels
    )


def _check_rows_remain(sample: Sample, counts: RowCounts) -> None:
    if counts.fitted:
        return
    if counts.singleton:
        cause = "every row is alone in a level of the fixed effects"
    elif counts.held_out:
        cause = "`holdout` takes them all"
    elif counts.zero_weight:
        cause = "all the `weights` are zero"
    elif counts.missing:
        column_name, missing_count = max(counts.missing_by_column.items(), key=lambda item: item[1])
        cause = f"each misses a value, {missing_count:,} of them in {column_name!r}"
    else:
        cause = f"none meets `where: {sample.regressions[0].spec.where}`"
    raise UnfittableSpecError(f"no rows are left to fit: {cause}")


def _index_groups(sample: Sample, statistics: ScanStatistics) -> GroupIndex | None:
    if not (by := sample.selection.by):
        return None
    counters = (
        statistics.keys,
        statistics.incomplete_groups,
        statistics.held_out_groups,
        statistics.separated_groups,
    )
    key_values = [counter.collect_counts().columns for counter in counters if counter]
    return GroupIndex.from_columns(by, dict(zip(by, map(np.concatenate, zip(*key_values)))))[0]


def _index_folds(sample: Sample, statistics: ScanStatistics) -> GroupIndex | None:
    if not (statistics.folds and (column := sample.selection.fold_column)):
        return None
    folds = GroupIndex.from_columns(
        (column,), {column: statistics.folds.collect_counts().columns[0]}
    )[0]
    if len(folds) < 2:
        raise UnfittableSpecError(f"`cv` needs at least two folds, but {column} has a single value")
    return folds
