"""The levels of the absorbed fixed effects, with singletons and degrees of freedom as in fixest."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gramfit import tuning
from gramfit.arrays import Array, BoolArray, FloatArray, IndexArray, apply_blockwise
from gramfit.data.group_index import GroupIndex, KeyColumns
from gramfit.data.rows import Block
from gramfit.numerics.keys import UNSEEN, sum_by_code
lazy from gramfit.numerics.absorb import IndicatorGram

type _LazyIndicatorGram = (
    IndicatorGram  # as a field's annotation, the name would resolve the lazy import
)
EffectSets = tuple[tuple[str, ...], ...]  # each set is a column, or several combined
_MAX_FULL_SCANS = 3  # full scans for singletons, before switching to incremental updates


@dataclass(frozen=True)
class FixedEffects:
    """The absorbed effects, with one list entry per set. Each `by` group has separate levels."""

    sets: EffectSets
    keys: list[GroupIndex]
    level_groups: list[IndexArray]  # the group of each level
    level_counts: IndexArray  # (sets, groups)
    # By cluster variable: whether a set is nested in it, (sets, groups).
    is_nested: dict[tuple[str, ...], BoolArray]
    indicator_gram: _LazyIndicatorGram

    @classmethod
    def from_key_columns(
        cls, sets: EffectSets, cluster_variables: set[tuple[str, ...]], key_columns: KeyColumns
    ) -> FixedEffects:
        keys, codes = zip(*map(key_columns.get_group_index, sets))
        groups, group_count = list(map(key_columns.find_groups, keys)), key_columns.group_count

        def compute_nesting(variable: tuple[str, ...]) -> BoolArray:
            is_nested = np.ones((len(sets), group_count), bool)
            for set_index, names in enumerate(sets):
                for column in (key_columns.columns[name] for name in variable if name not in names):
                    is_nested[set_index] &= _is_nested(
                        codes[set_index], column, groups[set_index], group_count
                    )
            return is_nested

        return cls(
            sets=sets,
            keys=list(keys),
            level_groups=groups,
            level_counts=np.array([np.bincount(group, minlength=group_count) for group in groups]),
            is_nested={variable: compute_nesting(variable) for variable in cluster_variables},
            indicator_gram=IndicatorGram.from_codes(
                codes, list(map(len, keys)), key_columns.counts.weights_or_counts
            ),
        )

    def drop_singletons(self, block: Block) -> Block:
        """Return the rows of `block` that have a retained level in every set."""
        return block.filter_rows(
            np.logical_and.reduce([keys.find_codes(block) != UNSEEN for keys in self.keys])
        )

    def count_parameters(
        self, cluster_variables: EffectSets = (), by_components: bool = False
    ) -> IndexArray:
        """Return the parameter count per group, omitting sets nested in `cluster_variables`."""
        parameter_counts = self.level_counts - (self._redundant_levels if by_components else 1)
        # Where every cluster variable is an effect itself, fixest goes by the names alone.
        matches_by_name = all(variable in self.sets for variable in cluster_variables)
        for variable in cluster_variables:
            is_named = np.array([[set(variable) <= set(names)] for names in self.sets])
            parameter_counts = np.where(
                is_named if matches_by_name else self.is_nested[variable], 0, parameter_counts
            )
        return np.asarray(np.where(self.level_counts[0] > 0, parameter_counts.sum(0) + 1, 0))

    @functools.cached_property
    def _redundant_levels(self) -> IndexArray:
        """Per set and group, the number of connected components with the largest set."""
        redundant_counts, gram = np.ones_like(self.level_counts), self.indicator_gram
        for set_index in gram.smaller_sets:
            components = gram.find_components(gram.largest_set, set_index)[1]
            first_levels = np.unique(components, return_index=True)[1]
            redundant_counts[set_index] = np.bincount(
                self.level_groups[set_index][first_levels], None, len(redundant_counts.T)
            )
        return redundant_counts


def _is_nested(
    levels: IndexArray, clusters: Array, groups: IndexArray, group_count: int
) -> BoolArray:
    """Return, for each group, whether each of its `levels` lies within one of `clusters`."""
    is_nested, level_clusters = np.ones(group_count, bool), np.empty(len(groups), clusters.dtype)
    for rows in (slice(tuning.COLUMN_BLOCK_ROWS), slice(None)):  # a prefix usually suffices
        if is_nested.any():
            row_levels, row_clusters = levels[rows], clusters[rows]
            level_clusters[row_levels] = row_clusters
            is_nested[groups[row_levels[level_clusters[row_levels] != row_clusters]]] = False
    return is_nested


def find_singletons(
    sets: EffectSets, key_columns: KeyColumns, frequencies: FloatArray
) -> BoolArray:
    """Return the mask of rows that are alone in a level, and so are fitted exactly.

    The search is iterated, since dropping a singleton can create others.
    """
    keys, codes = zip(*map(key_columns.get_group_index, sets))
    sizes = [
        sum_by_code(levels, frequencies, len(set_keys)) for set_keys, levels in zip(keys, codes)
    ]
    is_singleton = np.zeros(len(frequencies), bool)
    for _ in range(_MAX_FULL_SCANS):
        singleton_levels = [
            (levels, size == 1) for levels, size in zip(codes, sizes) if (size == 1).any()
        ]
        if not singleton_levels:
            return is_singleton
        row_masks = [
            apply_blockwise(has_one_row.take, levels) for levels, has_one_row in singleton_levels
        ]
        new_rows = np.flatnonzero(functools.reduce(np.logical_or, row_masks) & ~is_singleton)
        is_singleton[new_rows] = True
        for levels, size in zip(codes, sizes):
            np.subtract.at(size, levels[new_rows], 1.0)
    _propagate_singletons(codes, sizes, is_singleton)
    return is_singleton


def _propagate_singletons(
    codes: Sequence[IndexArray], sizes: list[FloatArray], is_singleton: BoolArray
) -> None:
    """Mark the remaining singletons in `is_singleton`, updating `sizes` in place.

    A chain of levels loses one row per iteration, so each iteration visits only the levels that the
    previous one changed. When a level has one row left, the sum of its row indices identifies it.
    """
    remaining_rows, index_sums = (
        np.flatnonzero(~is_singleton),
        [np.zeros(len(size), np.intp) for size in sizes],
    )
    for levels, index_sum in zip(codes, index_sums):
        np.add.at(index_sum, levels[remaining_rows], remaining_rows)
    candidate_rows = [index_sum[size == 1] for size, index_sum in zip(sizes, index_sums)]
    while len(new_rows := np.unique(np.concatenate(candidate_rows))):
        is_singleton[new_rows], candidate_rows = True, []
        for levels, size, index_sum in zip(codes, sizes, index_sums):
            changed_levels = levels[new_rows]
            np.subtract.at(size, changed_levels, 1.0)
            np.subtract.at(index_sum, changed_levels, new_rows)
            candidate_rows.append(index_sum[changed_levels[size[changed_levels] == 1]])
