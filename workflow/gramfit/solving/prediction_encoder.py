"""Application of fits to new rows, with the reason for each row that has no prediction."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gramfit.arrays import BoolArray, FloatArray, IndexArray
from gramfit.data.history import has_available_column
from gramfit.data.rows import Block
from gramfit.design.encoded_block import EncodedBlock
from gramfit.design.encoder import ColumnEffects, Encoder
from gramfit.design.random_effects import subtract_random_effects
from gramfit.formula.evaluator import Evaluator
from gramfit.formula.expression import make_column_node
from gramfit.formula.factors import Factor
from gramfit.formula.missing_values import compute_missing_masks_by_column
from gramfit.numerics.keys import UNSEEN
from gramfit.numerics.tiles import RowKeys
from gramfit.solving.applied_fit import AppliedFit
from gramfit.solving.orthogonal_transform import OrthogonalTransform

_ESTIMABILITY_TOLERANCE = 1e-4  # far above the solver's error, far below a random null vector


@dataclass(frozen=True)
class EncodedNewRows:
    """An encoded block of new rows, with masks of the rows that cannot be predicted."""

    encoded: EncodedBlock
    failure_masks: dict[str, BoolArray]  # row masks by reason, common to all regressions


@dataclass(frozen=True)
class ScoredRows:
    """A regression applied to new rows, with masks of the rows that cannot be predicted."""

    applied: AppliedFit
    failure_masks: dict[str, BoolArray]  # row masks by reason; a row's first reason is its note

    @property
    def linear_predictor(self) -> FloatArray:
        """xᵀβ with the offset and fixed effects, for rows encoded without their responses.

        Their response column then holds minus those two terms, so the residual map gives −η.
        """
        return np.where(self.is_usable, -self.applied.residuals, np.nan)

    @cached_property
    def is_usable(self) -> BoolArray:
        return np.asarray(~np.logical_or.reduce(list(self.failure_masks.values())))


@dataclass(frozen=True)
class PredictionEncoder:
    """An encoder with the estimated fixed effects, for rows that were not fitted."""

    encoder: Encoder
    effects: ColumnEffects | None = None
    # Per fixed-effect set, random changes of the effects that alter no fitted value: (levels, 3).
    null_space_samples: Sequence[FloatArray] = ()

    def adapt_to_transforms(self, transforms: Iterable[OrthogonalTransform]) -> PredictionEncoder:
        """Return a copy that uses indicator blocks if all `transforms` allow them."""
        return replace(self, encoder=choose_encoder(self.encoder, transforms))

    def encode(
        self, block: Block, precision: int, include_responses: bool, is_trial: bool = False
    ) -> EncodedNewRows:
        """Encode the new rows of `block`.

        If `is_trial`, the values are synthetic, and an invalid weight is missing, not an error.
        """
        encoder, failure_masks, groups = self.encoder, {}, None
        block.check_cells(encoder.input_columns)
        block.check_cells(
            name for y in encoder.responses if include_responses for name in y.columns
        )
        if encoder.groups:
            groups = encoder.groups.find_codes(block)
            failure_masks[f"unseen group of {', '.join(encoder.by)}"] = groups == UNSEEN
            groups = np.maximum(groups, 0)
        if self.effects:
            codes = [keys.find_codes(block) for keys in encoder.effects]
            for name, levels in zip(encoder.effect_names, codes):
                failure_masks[f"unseen level of {name}"] = levels == UNSEEN
            null_components = np.sum(
                [change[levels] for change, levels in zip(self.null_space_samples, codes)], 0
            )
            failure_masks["its fixed effects are not connected"] = (
                abs(null_components).max(1) > _ESTIMABILITY_TOLERANCE
            )
        matrix = encoder.build_matrix(block, precision, self.effects, include_responses)
        keys, weights = RowKeys(groups, len(block)), self._evaluate_weights(block, is_trial)
        encoded = EncodedBlock(block, matrix, keys, weights, encoder.has_frequency_weights)
        factors, shift = encoder.random_factors, encoder.shift
        if covariance := encoder.effect_covariance:
            cross_terms = covariance.sum_cross_terms(encoded, factors, shift)
            encoded = replace(encoded, effect_variances=(cross_terms, 0.0))
        encoded = subtract_random_effects(encoded, factors, shift)
        return EncodedNewRows(encoded, failure_masks)

    def score_rows(
        self,
        new_block: EncodedNewRows,
        factors: list[Factor],
        transform: OrthogonalTransform,
        columns: IndexArray,
    ) -> ScoredRows:
        """Apply the regression with `factors`, `transform` and `columns` to `new_block`."""
        encoder, block = self.encoder, new_block.encoded.block
        applied = AppliedFit.from_block(transform, new_block.encoded, columns)
        expressions = [
            *(expression for factor in factors for expression in factor.required_expressions),
            *map(make_column_node, encoder.key_names),
        ]
        failure_masks = {
            f"missing {name}": mask
            for name, mask in compute_missing_masks_by_column(expressions, block).items()
        }
        failure_masks |= new_block.failure_masks
        for factor in factors:
            if category := encoder.categories.get(factor):
                levels = category.levels.find_codes(
                    Evaluator(block, encoder.transforms).evaluate_level_keys(factor.node)
                )
                failure_masks[f"unseen level of {factor.name}"] = levels == UNSEEN
        failure_masks["a term is not finite"] = ~np.isfinite(applied.residuals)
        failure_masks["the rows fitted do not determine it"] = ~applied.is_estimable
        return ScoredRows(applied, failure_masks)

    def _evaluate_weights(self, block: Block, is_trial: bool) -> FloatArray | None:
        """Return the weights of `block`, or None if its table has no weight columns."""
        weights = self.encoder.weights
        if not (
            weights
            and all(has_available_column(block.reader.table, name) for name in weights.node.columns)
        ):
            return None
        block.check_cells(weights.node.columns)
        return weights.evaluate_block(block, strict=not is_trial)


def choose_encoder(encoder: Encoder, transforms: Iterable[OrthogonalTransform]) -> Encoder:
    """Return `encoder`, with indicator blocks if all `transforms` are well conditioned enough."""
    return (
        encoder.use_indicator_blocks()
        if all(transform.allows_indicator_blocks for transform in transforms)
        else encoder
    )


def compute_linear_predictor(
    encoder: Encoder,
    block: Block,
    keys: RowKeys,
    transform: OrthogonalTransform,
    columns: IndexArray,
    effects: ColumnEffects | None,
) -> FloatArray:
    """Return one regression's η, with its offset and `effects`, at the fitted rows `block`."""
    matrix = encoder.build_matrix(block, transform.precision, effects, include_responses=False)
    encoded = EncodedBlock(block, matrix, keys, None, False)
    return -AppliedFit.from_block(transform, encoded, columns).residuals
