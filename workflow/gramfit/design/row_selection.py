"""A spec's row selection: which rows it includes, their weights, and which are held out."""

from dataclasses import dataclass, field, replace

import numpy as np

from gramfit import limits
from gramfit.arrays import FloatArray
from gramfit.config.spec import CrossValidation, Spec
from gramfit.data.rows import Block
from gramfit.data.table import Table
from gramfit.errors import DataError, FormulaError
from gramfit.formula.binding import ColumnBinder
from gramfit.formula.evaluator import Evaluator
from gramfit.formula.expression import Node, make_column_node, parse_rowwise
from gramfit.formula.missing_values import compute_missing_mask


@dataclass(frozen=True)
class RowWeights:
    """The expression and kind of a spec's `weights`."""

    node: Node
    kind: str  # precision, sampling, frequency or sigma
    text: str = field(compare=False, repr=False)

    @property
    def is_frequency(self) -> bool:
        return self.kind == "frequency"

    @property
    def is_case_count(self) -> bool:
        """Whether a weight is a number of cases, in the sample or in the population."""
        return self.kind in ("frequency", "sampling")

    @property
    def is_sigma(self) -> bool:
        return self.kind == "sigma"

    def evaluate_block(self, block: Block, strict: bool = True) -> FloatArray:
        """Return the weight of each row of `block`, or NaN where it is missing.

        An invalid weight raises `DataError` if `strict`, and otherwise becomes NaN.
        """
        weights = Evaluator(block, {}).evaluate_values(self.node)
        is_invalid = ~(weights >= 0) | np.isinf(weights)
        if self.is_sigma:
            is_invalid |= (weights < 1 / limits.MAX_MAGNITUDE) | (weights > limits.MAX_MAGNITUDE)
        if self.is_frequency:
            is_invalid |= weights != np.rint(weights)
        if not strict:
            weights, is_invalid = np.where(is_invalid, np.nan, weights), is_invalid[:0]
        if is_invalid.any():
            is_invalid &= ~compute_missing_mask(self.node, block)
        if is_invalid.any():
            row_index = np.argmax(is_invalid)
            requirements = {
                "frequency": "whole numbers and not negative",
                "sigma": "finite and positive",
            }
            requirement = requirements.get(self.kind, "finite and not negative")
            raise DataError(
                f"{block.format_location(row_index)}: the weight {self.text} is "
                f"{weights[row_index]:g}, but `weights` must be {requirement}"
            )
        return weights**-2.0 if self.is_sigma else weights


@dataclass(frozen=True)
class HoldoutSelection:
    """The hold-out set: a random fraction, the rows that meet a condition, or another dataset."""

    fraction: float | None
    seed: int
    where: Node | None
    dataset: str | None


@dataclass(frozen=True)
class RowSelection:
    """A spec's row settings, bound to the dataset so that equal instances select equal rows."""

    dataset: str
    where: Node | None
    weights: RowWeights | None
    by: tuple[str, ...]
    cv: CrossValidation | None
    holdout: HoldoutSelection | None
    sampling_unit: tuple[str, ...]  # as in `Covariance`
    is_reweighted: bool = False  # such fits share no pass with least squares

    @classmethod
    def from_spec(
        cls, spec: Spec, table: Table, binder: ColumnBinder, sampling_unit: tuple[str, ...]
    ) -> RowSelection:
        def bind_condition(text: str | None) -> Node | None:
            return binder.bind_variable(parse_rowwise(text)) if text else None

        weights, cv, holdout = None, spec.cv, None
        if spec.weights:
            text = spec.weights.expression
            weights = RowWeights(
                bind_column_or_expression(text, "weights", table, binder), spec.weights.kind, text
            )
        if cv and cv.column:
            cv = cv.model_copy(update={"column": binder.resolve(cv.column)})
        if config := spec.holdout:
            holdout = HoldoutSelection(
                config.fraction, config.seed, bind_condition(config.where), config.dataset
            )
        is_random = (cv and cv.folds) or (holdout and holdout.fraction)
        by, unit = tuple(map(binder.resolve, spec.by)), sampling_unit if is_random else ()
        return cls(
            spec.dataset,
            bind_condition(spec.where),
            weights,
            by,
            cv,
            holdout,
            unit,
            bool(spec.family_name),
        )

    def adapt_to_random_terms(self, grouping: tuple[str, ...]) -> RowSelection:
        """Return the selection of a mixed model, whose random splits keep `grouping` together."""
        is_random = (self.cv and self.cv.folds) or (self.holdout and self.holdout.fraction)
        return replace(self, sampling_unit=grouping if is_random else ())

    @property
    def fold_column(self) -> str | None:
        return self.cv.column if self.cv else None

    @property
    def is_leave_one_out(self) -> bool:
        return bool(self.cv and self.cv.loo)

    @property
    def has_frequency_weights(self) -> bool:
        """Whether the weights are frequency weights."""
        return bool(self.weights and self.weights.is_frequency)

    @property
    def has_sigma_weights(self) -> bool:
        return bool(self.weights and self.weights.is_sigma)

    @property
    def validation_key(self) -> tuple[object, ...]:
        """The settings that determine the cross-validation folds and the hold-out set."""
        return self.cv, self.holdout, self.sampling_unit


def bind_column_or_expression(text: str, key: str, table: Table, binder: ColumnBinder) -> Node:
    """Return the numeric expression `text`, which is the value of the config key `key`."""
    # A column's name needs no backticks here, even if it has spaces or signs.
    node = make_column_node(text) if table.has_column(text) else parse_rowwise(text)
    if node.labels:
        raise FormulaError(f"`{key}` must be numbers, but {text} evaluates to labels")
    return binder.bind_variable(node)
