"""The weighted least-squares problem that a generalized linear model poses at one iterate.

Its weights are the family's working weights, and its response is z = η − offset + score / weight.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from gramfit.arrays import BoolArray, FloatArray, IndexArray
from gramfit.data.group_index import GroupIndex
from gramfit.data.rows import Block
from gramfit.design.encoded_block import EncodedBlock
from gramfit.design.regression import Regression
from gramfit.families.base import Family, GroupWeights, Observations, WorkingValues
from gramfit.families.deviance_sums import DevianceSums
from gramfit.formula.evaluator import Evaluator
from gramfit.formula.expression import Node
from gramfit.formula.transforms import Transform
from gramfit.numerics.products import Precision
from gramfit.numerics.tiles import RowKeys

# Bounds the working residual of a row that is fitted very badly. It changes no score.
_MAX_WORKING_RESIDUAL = 1e8
_MIN_WORKING_WEIGHT = 1e-100


@dataclass(frozen=True)
class LinearPredictor:
    """η − offset, as a combination of a design's shifted columns and its fixed effects."""

    coefficients: FloatArray  # (groups, columns of X and the constant)
    effects: tuple[FloatArray, ...] = ()  # for each set of fixed effects: (levels,)

    def evaluate(self, encoded: EncodedBlock, effect_keys: list[GroupIndex]) -> FloatArray:
        """Return its value at each row of `encoded`, whose last variable is the response."""
        maps = np.pad(self.coefficients, ((0, 0), (0, 1)))[:, None]
        values = encoded.matrix.apply_maps(maps, encoded.keys, Precision.DOUBLE)[0]
        for level_effects, keys in zip(self.effects, effect_keys):
            values += level_effects.take(keys.find_codes(encoded.block))
        return np.asarray(values)

    def __sub__(self, other: LinearPredictor) -> LinearPredictor:
        effects = tuple(map(np.subtract, self.effects, other.effects))
        return LinearPredictor(self.coefficients - other.coefficients, effects)

    def interpolate(
        self, other: LinearPredictor, shares: FloatArray, level_groups: list[IndexArray]
    ) -> LinearPredictor:
        """Return the predictor that lies `shares` of the way to `other`, in each group."""

        def mix(start: FloatArray, end: FloatArray, share: FloatArray) -> FloatArray:
            return np.asarray((1 - share) * start + share * end)

        level_shares = (shares[groups] for groups in level_groups)
        return LinearPredictor(
            mix(self.coefficients, other.coefficients, shares[:, None]),
            tuple(map(mix, self.effects, other.effects, level_shares)),
        )


@dataclass(frozen=True)
class ResponseValues:
    """The response of some rows, apart from its offset."""

    y: FloatArray  # before the division by `trials`
    offset: FloatArray | float
    trials: FloatArray | float

    @classmethod
    def from_block(
        cls, block: Block, regression: Regression, transforms: Mapping[Node, Transform]
    ) -> ResponseValues:
        evaluate, response = Evaluator(block, transforms).evaluate_values, regression.response
        return cls(
            evaluate(response.observed_node),
            evaluate(response.offset.node) if response.offset else 0.0,
            evaluate(regression.trials) if regression.trials else 1.0,
        )


@dataclass(frozen=True)
class Reweighting:
    """One regression's current iterate. A shape not given is (groups,)."""

    regression: Regression
    transforms: Mapping[Node, Transform]
    effect_keys: list[GroupIndex]
    response_mean: FloatArray
    response_shift: float  # subtracted from z, as the encoder's `shift` says
    parameter: FloatArray  # the family's own, such as θ
    null_intercept: FloatArray  # η − offset in the model without any term
    failures: list[str]  # why each group has no estimates; empty for one that has
    predictor: LinearPredictor | None = None  # None before the first iteration
    iteration_count: int = 0
    is_final: bool = False  # whether the weights are those of the covariance, and not of a step
    column_effects: list[FloatArray] | None = None  # the last iteration's, to start the next from
    training_sums: DevianceSums | None = None  # once the final equations are formed
    cv_sums: DevianceSums | None = None  # once the folds are scored

    @property
    def family(self) -> Family:
        assert self.regression.family
        return self.regression.family

    @property
    def has_estimates(self) -> BoolArray:
        return np.array([not failure for failure in self.failures])

    def observe_rows(self, encoded: EncodedBlock) -> Observations:
        """Return the responses of `encoded`, with η at this iterate."""
        response = ResponseValues.from_block(encoded.block, self.regression, self.transforms)
        y = response.y / response.trials
        if self.predictor:
            eta = self.predictor.evaluate(encoded, self.effect_keys) + response.offset
        else:
            eta = self.family.compute_initial_eta(
                y, encoded.keys.broadcast_to_rows(self.response_mean)
            )
        return self.build_observations(encoded, response, eta)

    def build_observations(
        self, encoded: EncodedBlock, response: ResponseValues, eta: FloatArray
    ) -> Observations:
        """Return the `response` of the rows of `encoded` beside a given `eta`."""
        parameter = encoded.keys.broadcast_to_rows(self.parameter)
        y, precision = response.y / response.trials, encoded.precision_weights
        return Observations(y, eta, parameter, precision, response.trials, response.offset)

    def reweight_block(
        self, encoded: EncodedBlock, rows: Observations, values: WorkingValues
    ) -> EncodedBlock:
        """Return `encoded` with working weights. Overwrites its last variable with z."""
        weights = values.curvature
        if self.is_final:
            is_sandwich = self.regression.covariance.needs_scores
            weights = self.family.get_covariance_weights(values, is_sandwich)
        max_residual = _MAX_WORKING_RESIDUAL * self.family.get_eta_unit(rows.parameter)
        weights = np.maximum(weights, abs(values.score) / max_residual + _MIN_WORKING_WEIGHT)
        z = rows.eta - (rows.offset + self.response_shift) + values.score / weights
        encoded.matrix.assign_last_variable(z)
        return replace(encoded, working_weights=weights * rows.trials)


def build_group_weights(
    keys: RowKeys,
    group_count: int,
    prior_weights: FloatArray | None,
    trials: FloatArray | float,
    frequencies: FloatArray | float = 1.0,
) -> GroupWeights:
    """Return the weights with which the rows with these `keys` add up by group."""
    weights = trials if prior_weights is None else prior_weights * trials
    arrays = (
        np.broadcast_to(values, keys.row_count) for values in (keys.index, weights, frequencies)
    )
    groups, row_weights, copies = arrays
    return GroupWeights(groups, group_count, row_weights, copies)
