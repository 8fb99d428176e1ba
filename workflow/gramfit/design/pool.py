"""The columns and missing rows of each regression in a pool (defined in `design/sample.py`)."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gramfit import tuning
from gramfit.arrays import BoolArray, FloatArray, IndexArray
from gramfit.data.group_index import GroupIndex
from gramfit.data.rows import Block
from gramfit.design.encoder import Encoder
from gramfit.design.fixed_effects import FixedEffects
from gramfit.design.plan import Design
from gramfit.formula.expression import Node
from gramfit.formula.factors import Factor
from gramfit.formula.missing_values import compute_missing_mask
lazy from gramfit.numerics.absorb import IndicatorGram


@dataclass(frozen=True)
class PoolSubset:
    """A subset of a pool's regressions, with an encoder of only their columns."""

    design: Design
    regression_indices: IndexArray
    encoder: Encoder
    columns: IndexArray  # like `Design.pool_columns`, but indexing the matrix of `encoder`

    @classmethod
    def from_indices(cls, design: Design, regression_indices: IndexArray) -> PoolSubset:
        columns = design.pool_columns[regression_indices]
        used_columns, local_columns = np.unique(columns, return_inverse=True)
        return cls(
            design,
            regression_indices,
            design.encoder.select_columns(used_columns.tolist()),
            local_columns,
        )

    @property
    def block_size(self) -> int:
        width = max(
            self.encoder.column_count, len(self.regression_indices) // 8
        )  # a mask takes a byte a row
        tile_count = tuning.BLOCK_CELLS // width // tuning.TILE_ROWS
        return min(max(tile_count, 1), tuning.BLOCK_TILES) * tuning.TILE_ROWS

    @cached_property
    def differing_expressions(self) -> list[Node]:
        """The expressions that this subset requires, but not every regression of the pool."""
        nullable = frozenset[Node]().union(
            *(self.design.sample.nullable_expressions[index] for index in self.regression_indices)
        )
        return [
            expression
            for expression in self.design.sample.differing_expressions
            if expression in nullable
        ]

    @cached_property
    def _expression_indices(self) -> IndexArray:
        """Each regression's indices into the required expressions, padded with their count."""
        lookup = {expression: index for index, expression in enumerate(self.differing_expressions)}
        nullable_sets = (
            self.design.sample.nullable_expressions[index] for index in self.regression_indices
        )
        index_lists = [
            [lookup[expression] for expression in entries if expression in lookup]
            for entries in nullable_sets
        ]
        max_length = max(1, *map(len, index_lists))
        return np.array(
            [entries + [len(lookup)] * (max_length - len(entries)) for entries in index_lists]
        )

    @cached_property
    def indices_by_category(self) -> dict[Factor, IndexArray]:
        """For each category, the indices within this subset of the regressions that use it."""
        categories, indices_by_factor = self.design.encoder.categories, defaultdict(list)
        if not categories:
            return {}
        for index, regression_index in enumerate(self.regression_indices):
            for factor in self.design.regressions[regression_index].formula.factors:
                if factor in categories:
                    indices_by_factor[factor].append(index)
        return {factor: np.array(indices) for factor, indices in indices_by_factor.items()}

    def find_missing_values(self, block: Block) -> BoolArray:
        """Return the missing mask, (expressions + 1, rows). Its last row is false, for padding."""
        return _compute_missing_mask(self.differing_expressions, block)

    def find_missing_rows(self, missing_values: BoolArray) -> BoolArray:
        """Return whether each regression drops each row, with shape (regressions, rows)."""
        first_indices, *other_indices = self._expression_indices.T
        missing_mask: BoolArray = missing_values[first_indices]
        for indices in other_indices:
            missing_mask |= missing_values[indices]
        return missing_mask


def _compute_missing_mask(expressions: Sequence[Node], block: Block) -> BoolArray:
    missing_mask = np.zeros((len(expressions) + 1, len(block)), bool)
    names = [expression.value if expression.op == "column" else "" for expression in expressions]
    is_numeric = block.reader.get_numeric_mask(names)
    if len(numeric_indices := np.flatnonzero(is_numeric)):
        missing_mask[numeric_indices] = np.isnan(
            block.read_matrix([names[index] for index in numeric_indices]).T
        )
    for index in np.flatnonzero(~is_numeric).tolist():
        missing_mask[index] = compute_missing_mask(expressions[index], block)
    return missing_mask


def select_regressions(pool: Design, regression_indices: list[int]) -> Design:
    """Return `pool` with the same rows and matrix, but only `regression_indices`."""
    regressions = [pool.regressions[index] for index in regression_indices]
    nullable_sets = [pool.sample.nullable_expressions[index] for index in regression_indices]
    return replace(
        pool,
        sample=replace(pool.sample, regressions=regressions, nullable_expressions=nullable_sets),
    )


def is_poolable_design(design: Design) -> bool:
    """Return whether `design` is small enough to pool, and its cluster nesting cannot change."""
    max_size = max(regression.coefficient_count for regression in design.regressions)
    if not (effects := design.layout.effects):
        return max_size <= tuning.MAX_DOWNDATED_COLUMNS
    level_count, covariance = len(effects.keys[0]), design.regressions[0].covariance
    # With no more clusters than levels, dropping rows could nest the effects in the clusters.
    may_nest = any(len(clusters) <= level_count for clusters in design.layout.clusters[covariance])
    is_nesting_fixed = not may_nest or all(nested.all() for nested in effects.is_nested.values())
    return (
        is_nesting_fixed
        and max_size <= tuning.MAX_DOWNDATED_COLUMNS
        and level_count * max_size <= tuning.MAX_DOWNDATED_LEVEL_CELLS
    )


def select_effect_levels(
    effects: FixedEffects, has_level: BoolArray, weights: FloatArray
) -> FixedEffects:
    """Return a pool's single set of `effects`, restricted to the levels in the mask `has_level`."""
    (keys,), level_count = effects.keys, int(has_level.sum())
    values = [column[has_level] for column in keys.combinations.decode_columns()]
    keys, codes = GroupIndex.from_columns(keys.names, dict(zip(keys.names, values)))
    return replace(
        effects,
        keys=[keys],
        level_groups=[np.zeros(level_count, np.intp)],
        level_counts=np.array([[level_count]]),
        indicator_gram=IndicatorGram.from_codes([codes], [level_count], weights[has_level]),
    )


def extract_design(pool: Design, regression_index: int, columns: list[int]) -> Design:
    """Return the design of one regression with the pool's `columns` and the pool's row counts."""
    regression, column_map = (
        pool.regressions[regression_index],
        {index: new_index for new_index, index in enumerate(columns)},
    )
    terms = (
        replace(term, columns=[column_map[index] for index in term.columns])
        for term in regression.terms
    )
    sample = replace(
        pool.sample,
        regressions=[replace(regression, terms=tuple(terms))],
        required_expressions=pool.sample.list_required_expressions(regression_index)
        if pool.sample.is_pool
        else pool.sample.required_expressions,
        nullable_expressions=[],
    )
    categories = {factor: pool.encoder.categories[factor] for factor in sample.categories}
    encoder = replace(
        pool.encoder.select_columns(columns), schema=sample.schema, categories=categories
    )
    return Design(sample, pool.layout, encoder, [])
