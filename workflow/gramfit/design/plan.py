"""`Design`, a sample with all that its passes need, and `FitPlan`, the designs of a model."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gramfit import limits
from gramfit.arrays import IndexArray
from gramfit.covariance.base import Covariance
from gramfit.data.rows import Block, RowReader
from gramfit.design.columns import list_term_columns
from gramfit.design.encoder import Encoder
from gramfit.design.first_stages import FirstStage
from gramfit.design.layout import RowLayout
from gramfit.design.regression import Regression, is_single_fit
from gramfit.design.row_selection import RowSelection
from gramfit.design.sample import Sample
from gramfit.errors import LimitError
from gramfit.numerics.random_streams import RandomStream
from gramfit.numerics.tiles import RowKeys


@dataclass(frozen=True)
class Design:
    """A sample with its row layout, its column encoder and any first stages."""

    sample: Sample
    layout: RowLayout
    encoder: Encoder
    first_stages: list[FirstStage]

    @property
    def regressions(self) -> list[Regression]:
        return self.sample.regressions

    @cached_property
    def all_regressions(self) -> list[Regression]:
        """The regressions followed by any first stages. A regression index refers to this list."""
        return self.regressions + [stage.regression for stage in self.first_stages]

    def get_first_stage(self, regression_index: int) -> FirstStage | None:
        """Return the first stage at `regression_index`, or None for an ordinary regression."""
        stage_index = regression_index - len(self.regressions)
        return self.first_stages[stage_index] if stage_index >= 0 else None

    @property
    def rows(self) -> RowReader:
        return self.sample.rows

    @property
    def selection(self) -> RowSelection:
        return self.sample.selection

    @property
    def column_count(self) -> int:
        return self.encoder.column_count

    @property
    def group_count(self) -> int:
        return self.encoder.group_count

    @property
    def fold_count(self) -> int:
        """The folds that its Gram matrices are split by. Only least squares splits them."""
        return (
            1 if self.selection.is_reweighted or self.encoder.random_factors else self.cv_fold_count
        )

    @property
    def cv_fold_count(self) -> int:
        if self.layout.folds:
            return len(self.layout.folds)
        return (self.selection.cv and self.selection.cv.folds) or 1

    @cached_property
    def _response_columns(self) -> dict[object, int]:
        first_column = len(self.encoder.products)
        return {
            response: column_index
            for column_index, response in enumerate(self.encoder.responses, first_column)
        }

    def list_columns(self, regression_index: int) -> list[int]:
        """Return the matrix column indices of a regression's X, excluded instruments and y."""
        regression, stage = (
            self.all_regressions[regression_index],
            self.get_first_stage(regression_index),
        )
        response_column = (
            stage.response_column if stage else self._response_columns[regression.response]
        )
        return [*list_term_columns(regression.terms + regression.instruments), response_column]

    @cached_property
    def pool_columns(self) -> IndexArray:
        """Column indices, (regressions, m): constant, rest of X, constant as padding, and y."""
        start = int(self.regressions[0].formula.has_intercept)
        column_lists = [self.list_columns(index)[start:] for index in range(len(self.regressions))]
        max_length = max(map(len, column_lists))
        return np.array(
            [
                [0, *columns[:-1], *[0] * (max_length - len(columns)), columns[-1]]
                for columns in column_lists
            ]
        )

    @cached_property
    def new_row_encoder(self) -> Encoder:
        """The encoder for new rows, in which the constant replaces the excluded instruments."""
        if not self.first_stages:
            return self.encoder
        used_columns = {
            column
            for regression in self.regressions
            for column in list_term_columns(regression.terms)
        }
        factors = {
            factor for regression in self.regressions for factor in regression.formula.factors
        }
        products, categories = self.encoder.products, self.encoder.categories
        return replace(
            self.encoder,
            products=[
                product if index in used_columns else () for index, product in enumerate(products)
            ],
            categories={factor: categories[factor] for factor in categories if factor in factors},
        )

    @property
    def cell_count(self) -> int:
        """The number of cells in the design's Gram matrices and solutions."""
        solution_cells = sum(
            regression.coefficient_count
            * (4 if regression.estimator.solves_paths else regression.coefficient_count)
            for regression in self.regressions
        )
        gram_cells = (
            solution_cells if self.sample.is_pool else 2 * self.fold_count * self.column_count**2
        )
        return self.group_count * (gram_cells + solution_cells)

    def count_clusters(self, covariance: Covariance) -> int:
        return sum(map(len, self.layout.clusters[covariance]))

    def split_block(self, block: Block) -> tuple[Block, Block]:
        """Return the fitted rows and the held-out rows of `block`."""
        split = self.sample.split_block(block)
        return self.layout.drop_singletons(split.fitted), split.held_out

    def compute_fold_keys(self, block: Block, groups: RowKeys) -> RowKeys:
        """Return each row's key, `group * fold_count + fold`."""
        if self.fold_count == 1:
            return groups
        return RowKeys(groups.index * self.fold_count + self.assign_folds(block), len(block))

    def assign_folds(self, block: Block) -> IndexArray:
        """Return the cross-validation fold of each row."""
        if self.layout.folds:
            return self.layout.folds.find_codes(block)
        cv = self.selection.cv
        assert cv and cv.folds
        return (self.sample.draw_uniform(block, cv.seed, RandomStream.FOLDS) * cv.folds).astype(
            np.intp
        )


@dataclass(frozen=True)
class FitPlan:
    """The designs of a model, and the regressions that cannot be fitted."""

    designs: list[Design]
    failed_regressions: list[
        tuple[Regression, str]
    ]  # regressions that cannot be fitted, with the reasons

    @cached_property
    def regressions(self) -> list[Regression]:
        """All regressions, including the failed ones, sorted by spec."""
        fitted = [regression for design in self.designs for regression in design.regressions]
        failed = [regression for regression, _ in self.failed_regressions]
        return sorted(fitted + failed, key=lambda regression: regression.spec.number)

    @cached_property
    def is_single(self) -> bool:
        """Whether the model is one fit for each response."""
        return is_single_fit(self.regressions) and not self.failed_regressions

    @property
    def confidence(self) -> float | None:
        """The confidence level of the intervals, or None if the specs differ in it."""
        levels = {regression.spec.confidence for regression in self.regressions}
        return levels.pop() if len(levels) == 1 else None


def check_matrix_cells(designs: list[Design]) -> None:
    """Raise `LimitError` if the matrices of `designs` together exceed `limits.MAX_MATRIX_CELLS`."""
    cell_count = sum(design.cell_count for design in designs)
    if cell_count > limits.MAX_MATRIX_CELLS:
        largest = max(designs, key=lambda design: design.cell_count)
        max_coefficient_count = max(
            regression.coefficient_count for regression in largest.regressions
        )
        fit_count = sum(len(design.regressions) for design in designs)
        raise LimitError(
            f"{fit_count:,} fit(s) of up to {max_coefficient_count:,} columns, in "
            f"{largest.group_count:,} group(s) and {largest.fold_count:,} fold(s), "
            f"need {cell_count:,} matrix cells, over the limit of {limits.MAX_MATRIX_CELLS:,}. "
            "Use fewer of any of these, "
            "`cv: loo` in place of many folds, or `| firm` for a large category."
        )
