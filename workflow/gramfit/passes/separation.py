"""The passes that find separated rows. See `solving/separation.py` for the method."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gramfit.arrays import BoolArray, FloatArray, IndexArray
from gramfit.data.rows import Block
from gramfit.design.encoded_block import EncodedBlock
from gramfit.design.plan import Design
from gramfit.passes.base import Pass
from gramfit.passes.gram import GramPass
from gramfit.solving.grams import GramSums
from gramfit.solving.irls import Iteration
from gramfit.solving.separation import CandidateRows, InteriorNullSpace, tests_every_boundary_row
from gramfit.solving.solved_design import create_first_request

_MAX_CANDIDATE_SCORE = 1e-2  # for a binomial row, about its probability of the other outcome
_LABEL = "testing for separation"


class _CandidatePass[Partial](Pass[Partial]):
    progress_label = _LABEL

    def __init__(self, iteration: Iteration) -> None:
        self._iteration, self._request = iteration, create_first_request(iteration.design)
        self._encoder = replace(iteration.design.encoder, reweighting=None)
        self.rows, self.block_size = iteration.design.rows, self._encoder.block_size

    def _encode_block(self, block: Block) -> tuple[EncodedBlock, FloatArray]:
        """Return the unweighted rows, and each candidate's boundary sign; 0 for other rows."""
        design, reweighting = self._iteration.design, self._iteration.reweighting
        encoded = self._encoder.encode(design.split_block(block)[0], self._request.precision)
        rows = reweighting.observe_rows(encoded)
        signs = reweighting.family.find_boundary_signs(rows.y)
        if not tests_every_boundary_row(self._iteration):
            signs *= abs(reweighting.family.evaluate(rows).score) < _MAX_CANDIDATE_SCORE
        return replace(encoded, prior_weights=None), signs


class InteriorGramPass(_CandidatePass[GramSums]):
    """Sums the unweighted Gram matrix of the rows that are not candidates."""

    def __init__(self, iteration: Iteration) -> None:
        super().__init__(iteration)
        self._gram_pass = GramPass(iteration.design, self._request)

    def map_block(self, block: Block) -> GramSums:
        encoded, signs = self._encode_block(block)
        return self._gram_pass.sum_encoded(encoded.filter_rows(signs == 0))

    def reduce_partials(self, partials: Iterator[GramSums]) -> GramSums:
        return self._gram_pass.reduce_partials(partials)


class CandidateRowsPass(_CandidatePass[list[CandidateRows]]):
    """Gathers the candidates that the other rows leave undetermined."""

    def __init__(self, iteration: Iteration, null_space: InteriorNullSpace) -> None:
        super().__init__(iteration)
        self._null_space = null_space

    def map_block(self, block: Block) -> list[CandidateRows]:
        encoded, signs = self._encode_block(block)
        groups = np.broadcast_to(encoded.keys.index, len(encoded))
        is_candidate = (signs != 0) & ~self._iteration.is_bounded[groups]
        return [
            self._null_space.project_rows(encoded.filter_rows(is_candidate), signs[is_candidate])
        ]


class LevelRowsPass(Pass[list[IndexArray]]):
    """Gathers the indices of the rows in some levels of the fixed effects."""

    progress_label = _LABEL

    def __init__(self, design: Design, level_masks: list[BoolArray]) -> None:
        self._design, self._level_masks = design, level_masks
        self.rows, self.block_size = design.rows, design.encoder.block_size

    def map_block(self, block: Block) -> list[IndexArray]:
        block, effect_keys = self._design.split_block(block)[0], self._design.encoder.effects
        masks = [mask[keys.find_codes(block)] for mask, keys in zip(self._level_masks, effect_keys)]
        return [block.row_indices[np.logical_or.reduce(masks)]]
