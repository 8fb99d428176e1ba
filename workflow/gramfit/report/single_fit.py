"""One fit with a sample of its rows, for figures and diagnostic warnings."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from gramfit.arrays import FloatArray, IndexArray
from gramfit.data.rows import Block
from gramfit.data.table import Table
from gramfit.design.encoded_block import EncodedBlock
from gramfit.design.plan import Design
from gramfit.design.regression import Regression, RegressionKey
from gramfit.design.sample import is_category
from gramfit.formula.functions import DATE_PARTS
from gramfit.inference.fit_result import FitResult
from gramfit.inference.fitted_model import FittedModel
from gramfit.inference.influence import compute_influence
from gramfit.inference.prediction import FittedRegression
from gramfit.numerics.partial_sums import merge_partials
from gramfit.numerics.tiles import RowKeys
from gramfit.passes.base import run_pass
from gramfit.passes.bins import Bins, BinsPass
from gramfit.passes.points import Points
from gramfit.passes.residual_sums import ResidualSums, SumsByRegression
from gramfit.passes.residuals import HoldoutPass, ResidualPass, ResidualRequest
from gramfit.passes.sampled_points import sample_mixed_points, sample_reweighted_points
from gramfit.solving.applied_fit import AppliedFit
from gramfit.solving.prediction_encoder import PredictionEncoder
from gramfit.solving.solved_design import SolvedDesign, SolvedRegression
from gramfit.steps.computing_table import create_new_rows
from gramfit.steps.replay import replay_steps


@dataclass(frozen=True)
class SingleFit:
    """One fitted regression with its sampled rows, metrics and coefficients."""

    solved: SolvedDesign
    fit_result: FitResult  # the result of the regression's batch
    regression: Regression
    fitted_regression: FittedRegression
    points: Points
    held_out: Points | None
    metrics: dict[str, Any]
    terms: pl.DataFrame  # its rows of the coefficients

    @classmethod
    def build_all(
        cls, model: FittedModel, metrics: pl.DataFrame, coefficients: pl.DataFrame
    ) -> list[SingleFit]:
        """Return a `SingleFit` for each regression of `model`, sorted by key."""
        fits = (
            cls._from_residual_sums(
                model,
                design_index,
                regression_index,
                fitted,
                sums.get(regression_index, ResidualSums()),
                metrics,
                coefficients,
            )
            for design_index, sums in enumerate(model.residual_sums)
            for regression_index, fitted in enumerate(model.list_fitted_regressions(design_index))
        )
        return sorted(fits, key=lambda fit: fit.regression.key)

    @classmethod
    def from_regression_key(
        cls,
        model: FittedModel,
        key: RegressionKey,
        datasets: Mapping[str, Table],
        metrics: pl.DataFrame,
        coefficients: pl.DataFrame,
    ) -> SingleFit:
        """Build the fit of spec `key`. Multi-spec models keep no points, so this runs a pass."""
        design_index, solved, solved_regression = next(
            (design_index, solved, candidate)
            for design_index, solved in enumerate(model.solved_designs)
            for candidate in solved.list_regressions()
            if candidate.regression.key == key
        )
        sums = (
            model.residual_sums[design_index]
            if _samples_without_pass(solved.design)
            else _collect_points(solved, solved_regression, datasets)
        )
        fitted, regression_index = (
            model.list_fitted_regressions(design_index)[solved_regression.index],
            solved_regression.index,
        )
        return cls._from_residual_sums(
            model,
            design_index,
            regression_index,
            fitted,
            sums.get(regression_index, ResidualSums()),
            metrics,
            coefficients,
        )

    @classmethod
    def _from_residual_sums(
        cls,
        model: FittedModel,
        design_index: int,
        regression_index: int,
        fitted: FittedRegression,
        sums: ResidualSums,
        metrics: pl.DataFrame,
        coefficients: pl.DataFrame,
    ) -> SingleFit:
        design = model.solved_designs[design_index].design
        points = sample_reweighted_points(design) if design.encoder.reweighting else sums.points
        if design.encoder.random_factors:
            points = sample_mixed_points(model.solved_designs[design_index])
        assert points is not None
        fit_key = {"spec": fitted.key.spec, "response": fitted.key.response}
        return cls(
            model.solved_designs[design_index],
            next(
                fit_result
                for fit_result in model.iter_design_results(design_index)
                if regression_index in fit_result.batch.regression_indices
            ),
            design.regressions[regression_index],
            fitted,
            points,
            sums.held_out_points or None,
            metrics.filter(**fit_key).row(0, named=True),
            coefficients.filter(**fit_key),
        )

    @property
    def design(self) -> Design:
        return self.solved.design

    @property
    def response(self) -> str:
        return self.regression.response.name

    @property
    def penalty(self) -> FloatArray:
        """The penalty that the estimator added to the diagonal of XᵀWX."""
        return np.asarray(self.fit_result.solutions.penalty[self.batch_index])

    @property
    def batch_index(self) -> int:
        return self.fit_result.regressions.index(self.regression)

    @property
    def references(self) -> list[str]:
        """The reference levels of the categorical factors, as "factor = level"."""
        encoder, design_columns = self.design.encoder, self.fitted_regression.column_indices[:-1]
        encoded_levels = {
            (part.factor, part.level)
            for column_index in design_columns
            for part in encoder.products[column_index]
        }
        return [
            f"{factor.period_name or factor.name} = {category.names[level]}"
            for factor in self.regression.formula.factors
            if (category := encoder.categories.get(factor))
            for level in category.references
            if (factor, level) not in encoded_levels
            or any(f"{factor.name}[T." in name for name in self.regression.coefficient_names)
        ]

    @property
    def fitted(self) -> FloatArray:
        return np.asarray(self.points["observed"] - self.points["residual"])

    @cached_property
    def influence(self) -> dict[str, FloatArray]:
        """The influence measures of the points. With fixed effects, leverage is within them."""
        points, fitted = self.points, self.fitted_regression
        rank = fitted.transform.is_kept.sum(1)
        return compute_influence(
            points["weighted_residual"], points["leverage"], fitted.variance, rank
        )

    @property
    def sample_note(self) -> str:
        sampled_count, row_count = (
            int(self.points["sampled"].sum()),
            self.design.layout.counts.fitted,
        )
        note = (
            f"Points: {sampled_count:,} of the {row_count:,} rows."
            if _samples_without_pass(self.design)
            else f"Points: a random {sampled_count:,} of the {row_count:,} rows, "
            "and the most influential ones."
        )
        return "" if sampled_count == row_count else note

    @cached_property
    def variables(self) -> tuple[list[str], list[str]]:
        """The input columns: (those used as numeric, those used only as categorical)."""
        numeric_columns: dict[str, None] = {}
        categorical_columns: dict[str, None] = {}
        schema = self.design.encoder.schema
        for factor in self.regression.formula.factors:
            is_used_as_category = is_category(factor, schema) and factor.node.op == "column"
            for name in factor.columns:
                is_discrete = is_used_as_category or schema.kinds[name] in ("category", "boolean")
                is_discrete = is_discrete or self._is_indicator(name)
                (categorical_columns if is_discrete else numeric_columns)[name] = None
        return list(numeric_columns), [
            name for name in categorical_columns if name not in numeric_columns
        ]

    def _is_indicator(self, name: str) -> bool:
        """Return whether numeric column `name` only codes two levels: 0 and 1, or −1 and 1."""
        values = np.concatenate([points.inputs[name] for points in self.point_sets])
        return np.unique(values).tolist() in ([0, 1], [-1, 1])

    @property
    def point_sets(self) -> list[Points]:
        """The sampled training rows, followed by any hold-out rows."""
        return [points for points in (self.points, self.held_out) if points]

    @property
    def has_plottable_inputs(self) -> bool:
        """Whether all inputs can be plotted (none is missing) and synthetic rows can be built."""
        values = (column for points in self.point_sets for column in points.inputs.values())
        return not (any(np.isnan(column).any() for column in values) or self.depends_on_time_zone)

    @property
    def depends_on_time_zone(self) -> bool:
        return depends_on_time_zone(self.design, self.regression)

    def predict(self, inputs: Mapping[str, FloatArray]) -> dict[str, FloatArray]:
        """Return predictions at the synthetic rows `inputs`, with fixed effects at their mean."""
        predicted = self._predict_without_effects(inputs)
        return predicted | {"prediction": predicted["prediction"] + self._average_effect}

    def compute_adjusted_response(
        self, inputs: Mapping[str, FloatArray], residuals: FloatArray
    ) -> FloatArray:
        """Return the prediction at `inputs`, with mean fixed effects, plus `residuals`."""
        return np.asarray(self.predict(inputs)["prediction"] + residuals)

    @cached_property
    def _average_effect(self) -> float:
        if not self.design.layout.effects:
            return 0.0
        effects = self.fitted - self._predict_without_effects(self.points.inputs)["prediction"]
        return float(np.nanmean(effects)) if np.isfinite(effects).any() else 0.0

    def _predict_without_effects(self, inputs: Mapping[str, FloatArray]) -> dict[str, FloatArray]:
        row_count = len(next(iter(inputs.values()), self.fitted))
        return predict_synthetic_rows(self.design, self.fitted_regression, inputs, row_count)

    @cached_property
    def encoded_points(self) -> EncodedBlock:
        """The sampled rows, encoded without the response."""
        block, encoder = (
            build_synthetic_block(self.design, self.points.inputs, len(self.points)),
            self.design.encoder,
        )
        matrix = encoder.build_matrix(
            block, self._precision, self.solved.grams.effects, include_responses=False
        )
        return EncodedBlock(
            block, matrix, RowKeys(None, len(block)), None, has_frequency_weights=False
        )

    def evaluate_rows(self, encoded: EncodedBlock) -> AppliedFit:
        """Return the fit evaluated on the rows `encoded`."""
        return AppliedFit.from_block(
            self._solved_regression.transform, encoded, self._solved_regression.columns
        )

    def evaluate_score_rows(self, encoded: EncodedBlock) -> AppliedFit:
        """Evaluate the fit on `encoded`; with instruments, Q is of the first-stage predictions."""
        return AppliedFit.from_block(
            self._solved_regression.score_transform, encoded, self._solved_regression.score_columns
        )

    def compute_binned_means(
        self,
        get_coordinates: Callable[[EncodedBlock], tuple[FloatArray, FloatArray, IndexArray]],
        center: float,
    ) -> dict[int, Bins]:
        """Run a `BinsPass` and return bins by series; empty if the rows are too few to bin."""
        if not self.points.bins:
            return {}
        return BinsPass(self.solved, self._precision, get_coordinates, center).compute_bins()

    @cached_property
    def _solved_regression(self) -> SolvedRegression:
        return next(
            candidate
            for candidate in self.solved.list_regressions()
            if candidate.regression is self.regression
        )

    @property
    def _precision(self) -> int:
        return max(
            self._solved_regression.transform.precision,
            self._solved_regression.score_transform.precision,
        )


def _samples_without_pass(design: Design) -> bool:
    """Return whether the points of `design` are runs of rows, which no residual pass collects."""
    return bool(design.encoder.reweighting or design.encoder.random_factors)


def _collect_points(
    solved: SolvedDesign, solved_regression: SolvedRegression, datasets: Mapping[str, Table]
) -> SumsByRegression:
    """Run the residual passes that sample the points of `solved_regression`."""
    holdout = solved.design.selection.holdout
    prediction_encoder = solved.create_prediction_encoder() if holdout else None
    work = ResidualRequest(
        solved, [solved_regression], set(), prediction_encoder, keeps_points=True
    )
    sums = run_pass(ResidualPass(work))
    if prediction_encoder and holdout and holdout.dataset and holdout.dataset in datasets:
        table = replay_steps(datasets[holdout.dataset], solved.design.rows.table.history)
        rows = create_new_rows(table, prediction_encoder.encoder.schema)
        sums = merge_partials(sums, run_pass(HoldoutPass(work, prediction_encoder, rows)))
    return sums


def depends_on_time_zone(design: Design, regression: Regression) -> bool:
    """Return whether a term depends on a timestamp's time zone, which synthetic rows lack."""
    nodes = (node for factor in regression.formula.factors for node in factor.node.walk())
    names = (name for node in nodes if node.op in (*DATE_PARTS, "cut") for name in node.columns)
    return any(design.rows.table.find_column(name).utc_offsets is not None for name in names)


def predict_synthetic_rows(
    design: Design,
    fitted: FittedRegression,
    inputs: Mapping[str, FloatArray],
    row_count: int,
    group_index: int = 0,
) -> dict[str, FloatArray]:
    """Return predictions at the synthetic rows `inputs` of one group, excluding fixed effects."""
    block = build_synthetic_block(design, inputs, row_count)
    if groups := design.encoder.groups:
        block.codes[groups] = np.full(row_count, group_index)
    prediction_encoder = PredictionEncoder(
        replace(design.new_row_encoder, weights=None)
    )  # synthetic rows: no weights
    return fitted.predict(
        prediction_encoder,
        prediction_encoder.encode(block, fitted.transform.precision, include_responses=False),
    )[0]


def build_synthetic_block(
    design: Design, inputs: Mapping[str, FloatArray], row_count: int
) -> Block:
    """Return a block of `row_count` synthetic rows. Columns absent from `inputs` are zero."""
    return Block.create_synthetic(
        design.rows, row_count, lambda name: inputs.get(name, np.zeros(row_count))
    )
