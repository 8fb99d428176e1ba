"""The scan passes, which count the rows and find the levels and transforms of the fitted ones."""

from collections.abc import Mapping

import numpy as np

from gramfit import tuning
from gramfit.data.group_index import GroupIndex
from gramfit.data.rows import Block
from gramfit.design.builder import DesignBuilder
from gramfit.design.categories import check_level_count
from gramfit.design.factor_values import check_finite
from gramfit.design.sample import BlockSplit, Sample
from gramfit.design.scan_statistics import RowCounts, ScanStatistics, TermStatistics
from gramfit.formula.evaluator import Evaluator
from gramfit.formula.expression import Node
from gramfit.formula.missing_values import compute_missing_mask
from gramfit.formula.transforms import Transform, sum_column
from gramfit.numerics.key_counts import KeyCounter
from gramfit.numerics.keys import Levels
from gramfit.numerics.random_streams import hash_id_set
from gramfit.passes.base import Pass


class ScanPass(Pass[ScanStatistics]):
    """Collects the row counts, keys and term statistics of a sample."""

    progress_label = "scanning"

    def __init__(self, sample: Sample) -> None:
        self.rows, self.block_size = sample.rows, _choose_block_size(sample)
        self._sample, self._term_scanner = sample, _TermScanner(sample, {}, None)

    def map_block(self, block: Block) -> ScanStatistics:
        sample, selection = self._sample, self._sample.selection
        split = sample.split_block(block)
        fitted = split.fitted
        statistics = ScanStatistics(
            _count_rows(sample, block, split), self._term_scanner.scan_block(fitted)
        )
        if names := sample.key_columns:
            weights = (
                selection.weights.evaluate_block(fitted)
                if selection.weights and sample.effects
                else None
            )
            statistics.keys = KeyCounter.from_columns(
                [fitted.get_key_values(name) for name in names], weights
            )
        if selection.fold_column:
            statistics.folds = KeyCounter.from_columns(
                [fitted.get_key_values(selection.fold_column)]
            )
        if selection.by:
            incomplete = split.included.filter_rows(~split.is_complete)
            for name in selection.by:
                incomplete = incomplete.filter_rows(~np.isnan(incomplete.get_values(name)))
            statistics.incomplete_groups = KeyCounter.from_columns(
                [incomplete.get_key_values(name) for name in selection.by]
            )
            statistics.held_out_groups = KeyCounter.from_columns(
                [split.held_out.get_key_values(name) for name in selection.by]
            )
            statistics.separated_groups = KeyCounter.from_columns(
                [split.separated.get_key_values(name) for name in selection.by]
            )
        return statistics


class RescanPass(Pass[TermStatistics]):
    """Collects the term statistics that a `DesignBuilder` still requires."""

    progress_label = "scanning"

    def __init__(self, builder: DesignBuilder) -> None:
        self.rows, self.block_size = builder.sample.rows, _choose_block_size(builder.sample)
        self._builder = builder
        self._term_scanner = _TermScanner(builder.sample, builder.transforms, builder.layout.groups)

    def map_block(self, block: Block) -> TermStatistics:
        fitted = self._builder.sample.split_block(block).fitted
        return self._term_scanner.scan_block(self._builder.layout.drop_singletons(fitted))


def _choose_block_size(sample: Sample) -> int:
    row_count = tuning.SCAN_CELLS // max(len(sample.required_columns), 1)
    return min(max(row_count, tuning.TILE_ROWS), tuning.BLOCK_TILES * tuning.TILE_ROWS)


def _count_rows(sample: Sample, block: Block, split: BlockSplit) -> RowCounts:
    complete_count, fitted = int(np.count_nonzero(split.is_complete)), split.fitted.row_indices
    unfitted = np.delete(block.row_indices, fitted - block.row_indices[:1])
    return RowCounts(
        fitted=len(fitted),
        excluded=len(block) - len(split.included),
        undecided=sample.count_undecided(block),
        missing=len(split.included) - complete_count,
        zero_weight=complete_count - len(fitted) - len(split.held_out) - len(split.separated),
        separated=len(split.separated),
        held_out=len(split.held_out),
        missing_by_column=dict(split.missing_counts),
        fingerprint=hash_id_set(unfitted),
    )


class _TermScanner:
    """Scans the transforms and categories whose inner transforms are all fitted."""

    def __init__(
        self, sample: Sample, fitted_transforms: Mapping[Node, Transform], groups: GroupIndex | None
    ) -> None:
        """Under `by`, transforms are skipped until the first scan has found the `groups`."""

        def is_ready(node: Node) -> bool:
            return all(inner in fitted_transforms for inner in node.transforms)

        self._fitted_transforms, self._selection, self._is_pool = (
            fitted_transforms,
            sample.selection,
            sample.is_pool,
        )
        self._groups = groups
        transforms = sample.transforms if groups or not sample.selection.by else []
        self._transforms = [
            node for node in transforms if node not in fitted_transforms and is_ready(node.args[0])
        ]
        self._categories = [factor for factor in sample.categories if is_ready(factor.node)]

    def scan_block(self, block: Block) -> TermStatistics:
        statistics, evaluator, weights = (
            TermStatistics(),
            Evaluator(block, self._fitted_transforms),
            self._selection.weights,
        )
        frequencies = weights.evaluate_block(block) if weights and weights.is_frequency else None
        for node in self._transforms:
            # In a branch that is not taken, a row may lack the value and still be fitted.
            is_present = ~compute_missing_mask(node.args[0], block)
            rows = block.filter_rows(is_present)
            values = check_finite(
                evaluator.evaluate_values(node.args[0])[is_present], node.text, rows
            )
            statistics.transforms[node] = sum_column(
                node,
                values,
                None if frequencies is None else frequencies[is_present],
                self._groups,
                rows,
            )
        for factor in self._categories:
            keys, rows = evaluator.evaluate_level_keys(factor.node), block
            if self._is_pool and (missing_mask := compute_missing_mask(factor.node, block)).any():
                keys, rows = keys[~missing_mask], block.filter_rows(~missing_mask)
            levels = Levels.from_values(check_finite(keys, factor.name, rows))
            check_level_count(factor, len(levels))
            statistics.levels[factor] = KeyCounter.from_columns([levels.values])
        return statistics
