"""The pass before the first iteration: it checks each response, and sums what the start needs."""

from dataclasses import dataclass

import numpy as np

from gramfit.arrays import FloatArray
from gramfit.data.rows import Block
from gramfit.design.plan import Design
from gramfit.design.regression import Regression
from gramfit.design.reweighting import ResponseValues, build_group_weights
from gramfit.errors import DataError
from gramfit.families.links import LOG
from gramfit.numerics.grouped_sums import GroupedSums
from gramfit.numerics.tiles import RowKeys
from gramfit.passes.base import Pass


@dataclass
class ResponseSums:
    """Weighted sums for one regression. A shape not given is (groups,)."""

    weight: FloatArray
    y: FloatArray
    offset: FloatArray
    exposure: FloatArray  # of exp(offset)
    fractional_count: int  # of the responses that are not whole numbers
    trial_count: float
    # For each set of fixed effects, by level: the rows, and the sum of their boundary signs.
    level_signs: dict[int, GroupedSums]


class ResponsePass(Pass[dict[int, ResponseSums]]):
    """Returns the `ResponseSums` of each regression of a design, by its index."""

    progress_label = "checking the response"

    def __init__(self, design: Design) -> None:
        self._design, self.rows, self.block_size = design, design.rows, design.encoder.block_size

    def map_block(self, block: Block) -> dict[int, ResponseSums]:
        block, encoder = self._design.split_block(block)[0], self._design.encoder
        keys = RowKeys(encoder.groups.find_codes(block) if encoder.groups else None, len(block))
        weights = encoder.weights.evaluate_block(block) if encoder.weights else None
        return {
            index: self._sum_response(block, keys, weights, regression)
            for index, regression in enumerate(self._design.regressions)
        }

    def _sum_response(
        self, block: Block, keys: RowKeys, prior_weights: FloatArray | None, regression: Regression
    ) -> ResponseSums:
        encoder, family = self._design.encoder, regression.family
        assert family
        response = ResponseValues.from_block(block, regression, encoder.transforms)
        check_response(block, regression, response)
        if not np.isfinite(response.offset).all():
            encoder.build_unshifted_matrix(block)  # raises an error that names the row
        weights = build_group_weights(keys, encoder.group_count, prior_weights, response.trials)
        y = response.y / response.trials
        signs = np.array([np.ones(len(y)), family.find_boundary_signs(y)])
        trial_counts = weights.weights if encoder.has_frequency_weights else response.trials
        return ResponseSums(
            weights.sum_rows(1.0),
            weights.sum_rows(y),
            weights.sum_rows(response.offset),
            weights.sum_rows(LOG.invert(np.asarray(response.offset))),
            int(np.count_nonzero(response.y != np.rint(response.y))),
            float(np.broadcast_to(trial_counts, len(y)).sum()),
            {
                set_index: GroupedSums.from_block(len(levels), levels.find_codes(block), signs)
                for set_index, levels in enumerate(encoder.effects)
            },
        )


def check_response(block: Block, regression: Regression, response: ResponseValues) -> None:
    """Raise `DataError` for the first row whose response or trials are outside their range."""
    family, trials = regression.family, response.trials
    assert family
    if isinstance(trials, np.ndarray):
        is_invalid = ~((trials > 0) & (trials == np.rint(trials)) & np.isfinite(trials))
        if is_invalid.any():
            row, name = np.argmax(is_invalid), regression.spec.trials
            raise DataError(
                f"{block.format_location(row)}: {name} is {trials[row]:.15g}, but `trials` must be "
                f"positive whole numbers. Leave such rows out with `where: {name} > 0`."
            )
    if (is_invalid := family.find_invalid(response.y, trials)).any():
        row = np.argmax(is_invalid)
        raise DataError(
            f"{block.format_location(row)}: the response {regression.response.name} is "
            f"{response.y[row]:.15g}, but a {family.name} response must be {family.response_range}"
        )
