"""Encoding of any block of rows as a design matrix, independently of the fitted rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gramfit import tuning
from gramfit.arrays import FloatArray, IndexArray
from gramfit.data.group_index import GroupIndex
from gramfit.data.rows import Block
from gramfit.data.schema import Schema
from gramfit.design.categories import Category
from gramfit.design.columns import FactorColumn, Product
from gramfit.design.effect_covariance import EffectCovariance
from gramfit.design.encoded_block import EncodedBlock
from gramfit.design.factor_values import FactorValues
from gramfit.design.indicator_layout import IndicatorLayout, find_indicator_layouts
from gramfit.design.linearization import CurveConvergence, Linearization
from gramfit.design.random_effects import RandomFactor, subtract_random_effects
from gramfit.design.reweighting import Reweighting
from gramfit.design.row_selection import RowWeights
from gramfit.formula.evaluator import Evaluator
from gramfit.formula.expression import Node
from gramfit.formula.factors import Factor
from gramfit.formula.transforms import Transform
from gramfit.numerics.categorical_matrix import CategoricalMatrix, IndicatorBlock
from gramfit.numerics.double_double import RealArray, round_to_double
from gramfit.numerics.matrix import DenseMatrix, Matrix
from gramfit.numerics.products import Precision
from gramfit.numerics.tiles import RowKeys

# Per fixed-effect set, the effects fitted to every matrix column: shape (levels, columns).
ColumnEffects = Sequence[FloatArray]
_ZERO = Factor("0", Node("constant", value=0.0))


@dataclass(frozen=True)
class Encoder:
    """The levels, transforms and shift that map a block of rows to its design matrix.

    The matrix columns are the constant, every column of any regression's X, and the responses.
    """

    schema: Schema
    transforms: Mapping[Node, Transform]
    categories: Mapping[Factor, Category]
    products: list[Product]  # the constant, and the columns of X
    responses: list[Factor]
    shift: FloatArray  # subtracted from each column, to limit cancellation in the sums
    weights: RowWeights | None
    groups: GroupIndex | None
    effects: list[GroupIndex]  # the levels of each set of fixed effects
    indicator_layouts: tuple[IndicatorLayout, ...] = ()
    reweighting: Reweighting | None = None  # for the only regression of a generalized linear fit
    random_factors: tuple[RandomFactor, ...] = ()
    effect_covariance: EffectCovariance | None = None  # of several `random_factors`, once fitted
    # For the only regression of a nonlinear fit. Its `products` are placeholders.
    linearization: Linearization | None = None
    convergence: CurveConvergence | None = None

    @property
    def column_count(self) -> int:
        return len(self.products) + len(self.responses)

    @property
    def by(self) -> tuple[str, ...]:
        return self.groups.names if self.groups else ()

    @property
    def group_count(self) -> int:
        return len(self.groups) if self.groups else 1

    @cached_property
    def group_labels(self) -> list[str]:
        return self.groups.format_labels(self.schema).to_list() if self.groups else [""]

    @property
    def effect_names(self) -> list[str]:
        return ["^".join(keys.names[len(self.by) :]) for keys in self.effects]

    @property
    def key_names(self) -> list[str]:
        """The names of the columns that determine a row's effects and its group."""
        indices = [*self.effects, *(factor.levels for factor in self.random_factors)]
        effect_columns = (name for keys in indices for name in keys.names[len(self.by) :])
        return [*effect_columns, *self.by]

    @cached_property
    def input_columns(self) -> list[str]:
        """The names of the data columns that prediction requires."""
        factors = dict.fromkeys(part.factor for product in self.products for part in product)
        offsets = filter(None, (response.offset for response in self.responses))
        names = (
            name for factor in [*factors, *self.categories, *offsets] for name in factor.columns
        )
        curve_names = self.linearization.function.node.columns if self.linearization else ()
        return list(dict.fromkeys([*names, *curve_names, *self.key_names]))

    @property
    def has_frequency_weights(self) -> bool:
        return bool(self.weights and self.weights.is_frequency)

    @property
    def cells_per_row(self) -> int:
        """The number of values stored per row. Indicator blocks also store their indices."""
        value_count = len(self._dense_columns) + sum(
            len(layout.numeric_products) for layout in self.indicator_layouts
        )
        return 3 * value_count if self.indicator_layouts else value_count

    @property
    def block_size(self) -> int:
        tile_count = tuning.BLOCK_CELLS // self.cells_per_row // tuning.TILE_ROWS
        return min(max(tile_count, 1), tuning.BLOCK_TILES) * tuning.TILE_ROWS

    def count_block_cells(self, matrix_count: int, precision: int) -> int:
        """Return the cell count of a raw block, its encoding and `matrix_count` Gram matrices."""
        gram_cell_count = min(matrix_count, self.block_size) * self.column_count**2
        return (2 * self.block_size * self.cells_per_row + gram_cell_count) * (
            1 + (precision > Precision.DOUBLE)
        )

    def select_columns(self, columns: Sequence[int]) -> Encoder:
        """Return an encoder of only `columns`: the constant first, and the responses last."""
        first_response = len(self.products)
        products = [self.products[index] for index in columns if index < first_response]
        responses = [
            self.responses[index - first_response] for index in columns if index >= first_response
        ]
        return replace(self, products=products, responses=responses, shift=self.shift[columns])

    def use_indicator_blocks(self) -> Encoder:
        """Return an encoder that stores large categories as indicator blocks, without zeros."""
        return (
            self
            if self.effects or self.random_factors
            else replace(self, indicator_layouts=tuple(find_indicator_layouts(self.products)))
        )

    def encode(
        self, block: Block, precision: int = Precision.DOUBLE, effects: ColumnEffects | None = None
    ) -> EncodedBlock:
        """Return the design matrix, group keys and weights of `block`, whose rows are fitted."""
        groups = RowKeys(self.groups.find_codes(block) if self.groups else None, len(block))
        weights = self.weights.evaluate_block(block) if self.weights else None
        matrix = self.build_matrix(block, precision, None if self.reweighting else effects)
        encoded = EncodedBlock(block, matrix, groups, weights, self.has_frequency_weights)
        if not self.reweighting:
            return subtract_random_effects(encoded, self.random_factors, self.shift)
        rows = self.reweighting.observe_rows(encoded)
        encoded = self.reweighting.reweight_block(
            encoded, rows, self.reweighting.family.evaluate(rows)
        )
        if isinstance(matrix, DenseMatrix):  # as it is with fixed effects
            self._subtract_effects(matrix.values, effects, block)
        return encoded

    def build_matrix(
        self,
        block: Block,
        precision: int = Precision.DOUBLE,
        effects: ColumnEffects | None = None,
        include_responses: bool = True,
    ) -> Matrix:
        """Return the shifted columns minus any `effects`; responses are zero unless requested."""
        evaluator = Evaluator(block, self.transforms, precision > Precision.DOUBLE)
        values, products = FactorValues(evaluator), self._list_products(include_responses)
        if self.linearization:
            response = values.stack_products(products[-1:], np.zeros(1))[0]
            return DenseMatrix(self.linearization.build_columns(evaluator, self.groups, response))
        if not self.indicator_layouts:
            return DenseMatrix(
                self._subtract_effects(values.stack_products(products, self.shift), effects, block)
            )
        dense_indices = self._dense_columns
        dense_values = values.stack_products(
            [products[column] for column in dense_indices], self.shift[dense_indices]
        )
        indicator_blocks = [
            IndicatorBlock(dense_values, np.zeros(len(block), np.intp), dense_indices[None])
        ]
        for layout in self.indicator_layouts:
            codes = layout.levels.find_codes(
                [values.get_levels(factor) for factor in layout.categories]
            )
            numbers = values.stack_products(
                layout.numeric_products, np.zeros(len(layout.numeric_products))
            )
            indicator_blocks.append(
                IndicatorBlock(numbers, codes.astype(np.intp) % len(layout.columns), layout.columns)
            )
        return CategoricalMatrix(indicator_blocks, self.column_count)

    def build_unshifted_matrix(self, block: Block) -> FloatArray:
        """Return the unshifted columns, (width, rows). Raise `DataError` if one is not finite."""
        if self.linearization:
            return self.build_matrix(block).to_dense()
        values = FactorValues(Evaluator(block, self.transforms), checks_finite=True)
        return round_to_double(
            values.stack_products(self._list_products(responses=True), np.zeros(self.column_count))
        )

    def evaluate_response(self, block: Block, response: Factor) -> FloatArray:
        """Return the values of `response` in `block`, before any offset is subtracted."""
        return Evaluator(block, self.transforms).evaluate_values(response.observed_node)

    def _list_products(self, responses: bool) -> list[Product | None]:
        # The offset is subtracted from a zeroed response too, so that predictions include it.
        response_factors = (
            y if responses else y.offset and _ZERO.subtract_offset(y.offset) for y in self.responses
        )
        return [*self.products, *((FactorColumn(y),) if y else None for y in response_factors)]

    def _subtract_effects(
        self, columns: RealArray, effects: ColumnEffects | None, block: Block
    ) -> RealArray:
        """Subtract `effects` from `columns` in place, by tile so that transposes stay in cache."""
        if not (effects and self.effects):
            return columns
        codes = [keys.find_codes(block) for keys in self.effects]
        with np.errstate(invalid="ignore"):
            for start in range(0, len(block), tuning.TILE_ROWS):
                rows = slice(start, start + tuning.TILE_ROWS)
                for level_effects, levels in zip(effects, codes):
                    columns[:, rows] -= level_effects.take(levels[rows], axis=0).T
        return columns

    @cached_property
    def _dense_columns(self) -> IndexArray:
        is_indicator = np.zeros(
            self.column_count + 1, bool
        )  # the extra element absorbs the index -1
        for layout in self.indicator_layouts:
            is_indicator[layout.columns] = True
        return np.flatnonzero(~is_indicator[:-1])
