"""The Gram pass, which sums [X y]ᵀW[X y]. Groups and folds are keys on the same sums."""

import sys
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from gramfit import limits
from gramfit.arrays import FloatArray
from gramfit.data.rows import Block
from gramfit.design.encoded_block import EncodedBlock
from gramfit.design.plan import Design
from gramfit.errors import DataError
from gramfit.numerics.double_double import DoubleDouble, round_to_double
from gramfit.numerics.grouped_sums import GroupedSums
from gramfit.numerics.key_counts import KeyCounter, KeyCounts
from gramfit.numerics.matrix import add_gram_entries
from gramfit.numerics.partial_sums import merge_partials
from gramfit.passes.base import Pass
from gramfit.solving.grams import GramRequest, GramSums

_MAX_SUM = 1e20 * limits.MAX_MAGNITUDE**2


class GramPass(Pass[GramSums]):
    """Sums the Gram matrix of each group and fold, and the columns by fixed-effect level."""

    progress_label = "forming the normal equations"

    def __init__(self, design: Design, request: GramRequest) -> None:
        self._design, self.request, self._encoder = (
            design,
            request,
            design.encoder.use_indicator_blocks(),
        )
        self._key_count = design.group_count * design.fold_count
        self.rows, self.block_size = design.rows, self._encoder.block_size
        matrix_count = 0 if self._encoder.indicator_layouts else self._key_count
        self.block_cell_count = self._encoder.count_block_cells(matrix_count, request.precision)

    def map_block(self, block: Block) -> GramSums:
        request, groups = self.request, self._encoder.groups
        block = self._design.split_block(block)[0]
        if groups and request.mask is not None:
            block = block.filter_rows(request.mask[groups.find_codes(block)])
        with np.errstate(all="ignore"):
            return self.sum_encoded(self._encoder.encode(block, request.precision, request.effects))

    def sum_encoded(self, encoded: EncodedBlock) -> GramSums:
        """Return the sums over rows that are already encoded."""
        request, block = self.request, encoded.block
        with np.errstate(all="ignore"):
            keys, weights = self._design.compute_fold_keys(block, encoded.keys), encoded.weights
            weighted = (
                encoded.matrix if weights is None else encoded.matrix.scale_rows(np.sqrt(weights))
            )
            entries = weighted.compute_gram_entries(keys, request.precision)
            level_sums = {} if request.effects else self._sum_by_level(encoded)
        # A non-finite value propagates to the products, which are far fewer to check.
        products = [*(values for _, values in entries), *weighted.get_values_outside_grams()]
        if not all(map(_is_within_limit, map(round_to_double, products))):
            self._encoder.build_unshifted_matrix(
                block
            )  # raises with the term and row, if one is not finite
            raise DataError("a term's magnitude exceeds the limit of 1e100: rescale it")
        row_counts = keys.sum_by_key(None, self._key_count)
        return GramSums(
            entries,
            row_counts,
            row_counts.copy() if weights is None else keys.sum_by_key(weights, self._key_count),
            0 * row_counts
            if weights is None
            else keys.sum_by_key(np.log(weights), self._key_count),
            level_sums,
            None if request.effects else self._sum_by_cell(encoded),
        )

    def reduce_partials(self, partials: Iterator[GramSums]) -> GramSums:
        """Return the total, accumulating the sparse entries of `partials` into full matrices."""
        total = None
        for sums in partials:
            total = self.accumulate(total, sums)
        assert total
        return total

    def accumulate(self, total: GramSums | None, sums: GramSums) -> GramSums:
        """Return `total` with `sums` added. May overwrite both."""
        width, entries = self._design.column_count, sums.entries
        grams = (
            total.grams
            if total
            else DoubleDouble.from_value(np.zeros((self._key_count, width, width)))
        )
        add_gram_entries(grams, entries)
        sums.entries = []
        return replace(merge_partials(total, sums) or sums, entries=[(slice(None), grams)])

    def _sum_by_cell(self, encoded: EncodedBlock) -> KeyCounter | None:
        """The scan summed the prior weights by combination of levels, but not working weights."""
        if not (self._encoder.reweighting and self._encoder.effects):
            return None
        codes = [keys.find_codes(encoded.block) for keys in self._encoder.effects]
        if 4 * self._min_cell_count < self._design.layout.counts.fitted:
            return KeyCounter.from_columns(codes, encoded.weights)
        # Few rows share a combination, so looking for repeats would save little memory.
        cells = KeyCounts(codes, np.ones(len(encoded), np.int8), encoded.weights)
        return KeyCounter([cells], compaction_threshold=sys.maxsize)

    @cached_property
    def _min_cell_count(self) -> int:
        """A lower bound on the number of distinct combinations of levels."""
        assert self._design.layout.effects
        blocks = self._design.layout.effects.indicator_gram.off_diagonal_blocks.values()
        return max((block.nnz for block in blocks), default=0)

    def _sum_by_level(self, encoded: EncodedBlock) -> dict[int, GroupedSums]:
        if not self._encoder.effects:
            return {}
        matrix, weights = encoded.matrix, encoded.weights
        weighted = (matrix if weights is None else matrix.scale_rows(weights)).to_dense()
        return {
            set_index: GroupedSums.from_block(len(keys), keys.find_codes(encoded.block), weighted)
            for set_index, keys in enumerate(self._encoder.effects)
        }


def _is_within_limit(sums: FloatArray) -> bool:
    return bool(sums.min(initial=0) > -_MAX_SUM and sums.max(initial=0) < _MAX_SUM)
