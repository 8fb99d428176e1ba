"""A sample: regressions that share every pass, and normally the same rows.

A pool is a sample whose regressions differ in their missing rows, or in a column each. Their Gram
matrices are obtained by downdating: each one's missing rows are subtracted from the shared sums.
"""

import itertools
import zlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from gramfit.arrays import Array, BoolArray, FloatArray, IndexArray
from gramfit.covariance.base import Covariance
from gramfit.data.rows import Block, RowReader
from gramfit.data.schema import Schema, look_up_codes
from gramfit.design.regression import Regression
from gramfit.design.row_selection import RowSelection
from gramfit.design.scan_statistics import TermStatistics
from gramfit.design.staggered import build_always_treated_filter
from gramfit.formula.evaluator import Evaluator
from gramfit.formula.expression import Node, make_column_node
from gramfit.formula.factors import Factor
from gramfit.formula.missing_values import compute_missing_masks_by_column
from gramfit.numerics.random_streams import RandomStream, draw_uniform


@dataclass(frozen=True)
class BlockSplit:
    """The partition of a block's rows into excluded, incomplete, fitted and held-out rows."""

    included: Block  # the rows that satisfy `where`
    is_complete: BoolArray  # for each included row, whether it has no missing value
    missing_counts: Mapping[
        str, int
    ]  # the number of missing values per column, among the included rows
    fitted: Block
    held_out: Block
    separated: Block


@dataclass(frozen=True)
class Sample:
    """Regressions that share every pass over `rows`."""

    rows: RowReader
    regressions: list[Regression]  # with the same rule, intercept and fixed effects
    required_expressions: list[Node]  # a row is dropped if any of these expressions is missing
    # In a pool: per regression, its required expressions that may be missing. Those common to all
    # regressions are also in the list above.
    nullable_expressions: list[frozenset[Node]] = field(default_factory=list)
    always_treated: Node | None = None  # the required expression that drops such sunab() cohorts
    separated_rows: IndexArray | None = None  # sorted; an earlier fit found them separated

    @cached_property
    def required_columns(self) -> list[str]:
        """The names of the columns that are read for the fitted rows."""
        expressions = self.required_expressions + self.differing_expressions
        return list(
            dict.fromkeys(name for expression in expressions for name in expression.columns)
        )

    @property
    def is_pool(self) -> bool:
        return bool(self.nullable_expressions)

    @cached_property
    def differing_expressions(self) -> list[Node]:
        """In a pool, the expressions that only some of the regressions require."""
        shared, nullable = (
            set(self.required_expressions),
            itertools.chain.from_iterable(map(_sort_expressions, self.nullable_expressions)),
        )
        return [expression for expression in dict.fromkeys(nullable) if expression not in shared]

    @property
    def selection(self) -> RowSelection:
        return self.regressions[0].selection

    @property
    def effects(self) -> tuple[tuple[str, ...], ...]:
        return self.regressions[0].formula.effects

    @property
    def groupings(self) -> tuple[tuple[str, ...], ...]:
        """The grouping factors of any random terms, which all the regressions share."""
        return self.regressions[0].formula.groupings

    @cached_property
    def factors(self) -> list[Factor]:
        """The factors on the right-hand side of any formula."""
        terms = dict.fromkeys(
            term
            for regression in self.regressions
            for term in regression.formula.terms
            + regression.formula.instruments
            + regression.formula.random_slopes
        )
        direct = dict.fromkeys(factor for term in terms for factor in term)
        return [*direct, *(factor.multiplier for factor in direct if factor.multiplier)]

    @cached_property
    def responses(self) -> list[Factor]:
        return list(dict.fromkeys(regression.response for regression in self.regressions))

    @cached_property
    def covariances(self) -> list[Covariance]:
        return list(dict.fromkeys(regression.covariance for regression in self.regressions))

    @property
    def categories(self) -> list[Factor]:
        return [factor for factor in self.factors if is_category(factor, self.schema)]

    @property
    def transforms(self) -> list[Node]:
        factors = [*self.factors, *self.responses]
        return list(dict.fromkeys(node for factor in factors for node in factor.node.transforms))

    @property
    def key_columns(self) -> list[str]:
        """The names of the group, fixed-effect, cluster and time columns. Groups come first."""
        covariance_columns = (
            name for covariance in self.covariances for name in covariance.columns
        )
        return list(
            dict.fromkeys(
                [*self.selection.by, *sum(self.effects + self.groupings, ()), *covariance_columns]
            )
        )

    @cached_property
    def schema(self) -> Schema:
        return self.rows.build_schema(self.required_columns)

    def list_required_expressions(self, regression_index: int) -> list[Node]:
        """Return the expressions that a pooled regression would require in a separate sample."""
        nullable = sorted(self.nullable_expressions[regression_index], key=repr)
        return list(
            dict.fromkeys([*self.regressions[regression_index].required_expressions, *nullable])
        )

    def drop_always_treated(self, statistics: TermStatistics) -> Sample:
        """Return the sample without always-treated sunab() cohorts, or `self` if it has none."""
        if not (factor := self.regressions[0].formula.sunab_factor):
            return self
        expression = build_always_treated_filter(
            factor, statistics.levels[factor].collect_counts().columns[0].astype(float)
        )
        return (
            replace(
                self,
                required_expressions=[*self.required_expressions, expression],
                always_treated=expression,
            )
            if expression
            else self
        )

    def split_block(self, block: Block) -> BlockSplit:
        """Validate the cells of `block`, and return the partition of its rows."""
        included = (
            block.filter_rows(_evaluate_condition(block, self.selection.where))
            if self.selection.where
            else block
        )
        self.rows.table.check_totals(included.row_indices)
        included.check_cells(self.required_columns)
        included.check_measurements(self._measurements_with_codes)
        missing_masks = self._compute_missing_masks(included)
        is_complete = np.ones(len(included), bool)
        for mask in missing_masks.values():
            is_complete &= ~mask
        usable = included.filter_rows(is_complete)
        if self.selection.weights:
            usable = usable.filter_rows(self.selection.weights.evaluate_block(usable) > 0)
        is_held_out = self._is_held_out(usable)
        missing_counts = {name: int(np.count_nonzero(mask)) for name, mask in missing_masks.items()}
        fitted, held_out = usable.filter_rows(~is_held_out), usable.filter_rows(is_held_out)
        is_separated = np.zeros(len(fitted), bool)
        if self.separated_rows is not None and len(fitted):
            start, stop = self.separated_rows.searchsorted(fitted.row_indices[[0, -1]] + [0, 1])
            is_separated = np.isin(fitted.row_indices, self.separated_rows[start:stop])
        fitted, separated = fitted.filter_rows(~is_separated), fitted.filter_rows(is_separated)
        return BlockSplit(included, is_complete, missing_counts, fitted, held_out, separated)

    def count_undecided(self, block: Block) -> int:
        """Return the number of rows for which `where` is neither true nor false."""
        where = self.selection.where
        return int(np.isnan(Evaluator(block, {}).evaluate_values(where)).sum()) if where else 0

    def draw_uniform(self, block: Block, seed: int, purpose: RandomStream) -> FloatArray:
        """Return a uniform random number per row, constant within each sampling unit."""
        if not (unit := self.selection.sampling_unit):
            return draw_uniform(block.row_indices, seed, purpose)
        unit_ids, *other_columns = (self._read_unit_ids(block, name) for name in unit)
        for other_ids in other_columns:
            unit_ids = draw_uniform(unit_ids, seed, purpose) + draw_uniform(
                other_ids, seed + 1, purpose
            )
        return draw_uniform(unit_ids, seed, purpose)

    def _read_unit_ids(self, block: Block, name: str) -> Array:
        hashes = self._label_hashes.get(name)
        return (
            block.get_key_values(name)
            if hashes is None
            else look_up_codes(hashes, block.get_key_values(name))
        )

    @cached_property
    def _label_hashes(self) -> dict[str, FloatArray]:
        """The hash of each sampling unit label. Label codes would depend on the other rows."""
        return {
            name: np.array([zlib.crc32(text.encode()) for text in labels.texts], float)
            for name, labels in self.schema.labels.items()
            if name in self.selection.sampling_unit
        }

    @cached_property
    def _measurements_with_codes(self) -> list[str]:
        """The columns that are fitted as numbers, and have codes such as 9 = Refusal."""
        return [
            factor.node.value
            for factor in (*self.factors, *self.responses)
            if factor.node.op == "column"
            and not factor.is_categorical
            and self.rows.get_codebook(factor.node.value).nonresponse_codes
        ]

    @cached_property
    def _expressions_to_check(self) -> list[Node]:
        table, expressions = self.rows.table, self.required_expressions
        if table.settings.drop_missing:
            expressions = [
                *expressions,
                *(make_column_node(filled.name) for filled in table.list_nonempty_columns()),
            ]
        return filter_nullable(dict.fromkeys(expressions), self.rows)

    def _compute_missing_masks(self, block: Block) -> dict[str, BoolArray]:
        table, missing_masks = (
            self.rows.table,
            compute_missing_masks_by_column(self._expressions_to_check, block),
        )
        if not table.settings.drop_missing:
            return missing_masks
        for name in filter(table.has_column, missing_masks):
            if (table_column := table.find_column(name)).kind == "category":
                table.check_cells(table_column, block.row_indices[missing_masks[name]])
            # Invalid text in an otherwise unused column does not count as a missing value.
            for invalid_cells in table_column.invalid_cells:
                missing_masks[name][
                    np.searchsorted(
                        block.row_indices, invalid_cells.intersect_rows(block.row_indices)
                    )
                ] = False
        return missing_masks

    def _is_held_out(self, block: Block) -> BoolArray:
        holdout = self.selection.holdout
        if holdout and holdout.where:
            return _evaluate_condition(block, holdout.where)
        if holdout and holdout.fraction:
            return self.draw_uniform(block, holdout.seed, RandomStream.HOLDOUT) < holdout.fraction
        return np.zeros(len(block), bool)


def _sort_expressions(expressions: frozenset[Node]) -> list[Node]:
    return sorted(expressions, key=lambda expression: expression.columns)


def _evaluate_condition(block: Block, condition: Node) -> BoolArray:
    block.check_cells(condition.columns)
    return Evaluator(block, {}).evaluate_condition(condition)


def filter_nullable(expressions: Collection[Node], rows: RowReader) -> list[Node]:
    """Return the `expressions` that may be missing in some of `rows`."""
    names = list(dict.fromkeys(name for expression in expressions for name in expression.columns))
    nullable_names = set(
        itertools.compress(names, rows.table.count_missing_by_column(names).tolist())
    )
    return [
        expression
        for expression in expressions
        if not nullable_names.isdisjoint(expression.columns) or expression.has_na
    ]


def is_category(factor: Factor, schema: Schema) -> bool:
    return factor.is_categorical or (
        factor.node.op == "column" and factor.node.value in schema.labels
    )
