"""The pass that collects every fitted row, for a fit small enough to display in full."""

import numpy as np

from gramfit.data.rows import Block
from gramfit.design.plan import Design
from gramfit.passes.base import Pass


class FittedRowsPass(Pass[list[Block]]):
    """Collects the fitted rows of a design into one block."""

    progress_label = "gathering rows"

    def __init__(self, design: Design) -> None:
        self._design, self.rows, self.block_size = design, design.rows, design.encoder.block_size

    def map_block(self, block: Block) -> list[Block]:
        return [self.finalize_total([self._design.split_block(block)[0]])]

    def finalize_total(self, blocks: list[Block], /) -> Block:
        """Concatenate `blocks` into one block, which keeps no reference to their source arrays."""
        columns = {
            name: np.concatenate([block.get_values(name) for block in blocks])
            for name in self._design.sample.required_columns
        }
        positions = np.concatenate([block.row_indices for block in blocks])
        return Block(self.rows, positions, columns.__getitem__)
