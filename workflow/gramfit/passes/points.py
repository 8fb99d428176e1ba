"""The rows that figures show: a seeded random sample, plus the most influential rows."""

from dataclasses import dataclass, replace

import numpy as np

from gramfit import tuning
from gramfit.arrays import Array, BoolArray, FloatArray, IndexArray
from gramfit.covariance.base import LEVERAGE_ONE
from gramfit.data.rows import Block, RowReader
from gramfit.design.plan import Design
from gramfit.design.regression import Regression
from gramfit.numerics.double_double import round_to_double
from gramfit.numerics.partial_sums import merge_partials
from gramfit.numerics.random_streams import RandomStream, draw_uniform
from gramfit.passes.bins import Bins
from gramfit.solving.applied_fit import AppliedFit

# A time series plot is legible with more rows than a scatter plot, and omissions distort it more.
MAX_SERIES_ROWS = 8 * tuning.FIGURE_ROWS


@dataclass(frozen=True)
class Points:
    """The diagnostic measures and input values of the rows to plot. Additive over blocks."""

    measures: dict[str, Array]  # at least row, observed, residual, sampled and influence
    inputs: dict[str, Array]  # the columns that the formula reads
    bins: Bins | None = None  # observed against fitted values, for large samples

    @classmethod
    def from_block(
        cls,
        design: Design,
        regression: Regression,
        block: Block,
        columns: list[str],
        **measures: Array,
    ) -> Points:
        observed = design.encoder.evaluate_response(block, regression.response)
        inputs = {name: block.get_values(name) for name in columns}
        if time := find_time_column(design.rows):
            measures["time"] = read_times(block, time)
        return cls(measures | {"row": block.row_indices + 1, "observed": observed}, inputs)._prune()

    def __len__(self) -> int:
        return len(self["row"])

    def __getitem__(self, measure: str) -> Array:
        return self.measures[measure]

    def __add__(self, other: Points) -> Points:
        def concatenate(first: dict[str, Array], second: dict[str, Array]) -> dict[str, Array]:
            return {name: np.concatenate([first[name], second[name]]) for name in first}

        measures, inputs = (
            concatenate(self.measures, other.measures),
            concatenate(self.inputs, other.inputs),
        )
        return Points(measures, inputs, merge_partials(self.bins, other.bins))._prune()

    def _prune(self) -> Points:
        """Return only the sampled rows and the most influential rows."""
        influence, row_mask = self["influence"], self["sampled"].copy()
        top_indices = _find_largest(influence, tuning.INFLUENTIAL_ROWS)
        row_mask[top_indices[influence[top_indices] > 0]] = True
        indices = np.flatnonzero(row_mask)
        return Points(
            {name: values[indices] for name, values in self.measures.items()},
            {name: values[indices] for name, values in self.inputs.items()},
            self.bins,
        )


def find_time_column(rows: RowReader) -> str | None:
    """Return the name of the time column if `rows` are a single time series, otherwise None."""
    panel = rows.table.settings.panel
    if panel and not panel.unit and _has_time_column(rows, panel.time):
        return rows.resolve_name(panel.time)
    return None


def read_times(block: Block, name: str) -> FloatArray:
    """Return the times in column `name`; NaN if the dataset, such as a hold-out, has none."""
    rows = RowReader(block.reader.table)  # new rows would know only the formula's columns
    if not (len(block) and _has_time_column(rows, name)):
        return np.full(len(block), np.nan)
    start, stop = block.row_indices[0], block.row_indices[-1] + 1
    return np.asarray(
        rows.get_block(start, stop).get_numeric_values(name)[block.row_indices - start]
    )


def _has_time_column(rows: RowReader, name: str) -> bool:
    if not rows.table.has_column(name):
        return False
    return rows.get_kind(name) != "category" or rows.get_labels(name).values is not None


def sample_held_out_points(
    design: Design, regression: Regression, block: Block, errors: FloatArray
) -> Points:
    """Return a sample of the held-out rows of `block`, with their prediction `errors`."""
    is_sampled = _draw_sample_mask(
        design, block, design.layout.counts.held_out or len(block.reader)
    )
    influence = np.zeros(len(block))
    return Points.from_block(
        design,
        regression,
        block,
        regression.formula.input_columns,
        sampled=is_sampled,
        influence=influence,
        residual=errors,
    )


def sample_fitted_points(design: Design, regression: Regression, applied: AppliedFit) -> Points:
    """Return the sampled and the most influential rows of `applied`, with their diagnostics."""
    row_count, formula = design.layout.counts.fitted, regression.formula
    is_sampled = _draw_sample_mask(design, applied.rows.block, row_count)
    bins = _compute_bins(design, regression, applied) if row_count > tuning.FIGURE_ROWS else None
    is_large = (
        row_count > tuning.SKETCHED_ROWS
        or row_count * design.column_count**2 > tuning.SKETCHED_WORK
    )
    if is_large and applied.transform.is_stable:
        indices = np.union1d(np.flatnonzero(is_sampled), _find_influence_candidates(applied))
        applied, is_sampled = applied.select_rows(indices), is_sampled[indices]
    leverage, weighted = applied.leverage, applied.weighted_residuals
    one_minus_leverage = np.where(leverage < LEVERAGE_ONE, 1 - leverage, np.inf)
    points = Points.from_block(
        design,
        regression,
        applied.rows.block,
        [
            *formula.input_columns,
            *(name for factor in formula.instrument_factors for name in factor.columns),
        ],
        sampled=is_sampled,
        influence=(weighted / one_minus_leverage) ** 2
        * leverage,  # Cook's distance, up to a constant
        residual=applied.residuals,
        weighted_residual=weighted,
        leverage=leverage,
        weight=np.ones(len(leverage)) * applied.rows.precision_weights,
    )
    return replace(points, bins=bins)


def _compute_bins(design: Design, regression: Regression, applied: AppliedFit) -> Bins:
    encoder = design.encoder
    observed = encoder.evaluate_response(applied.rows.block, regression.response)
    center = encoder.shift[len(encoder.products) + encoder.responses.index(regression.response)]
    return Bins.from_values(observed - applied.residuals, observed, applied.rows.weights, center)


def _find_influence_candidates(applied: AppliedFit) -> IndexArray:
    """Return the indices of possibly influential rows, by a random projection of the leverage."""
    l_inverse = round_to_double(applied.transform.l_inverse)[0]
    directions = np.random.default_rng(0).normal(size=(tuning.SKETCH_DIRECTIONS, len(l_inverse)))
    sketch = applied.apply_maps(applied.x, (directions @ l_inverse)[None])
    leverage = np.einsum("ij,ij->j", sketch, sketch) * applied.rows.precision_weights
    influential = _find_largest(
        leverage * applied.weighted_residuals**2, tuning.LEVERAGE_CANDIDATE_ROWS
    )
    return np.concatenate([influential, _find_largest(leverage, tuning.INFLUENTIAL_ROWS)])


def _draw_sample_mask(design: Design, block: Block, row_count: int) -> BoolArray:
    max_row_count = MAX_SERIES_ROWS if find_time_column(design.rows) else tuning.FIGURE_ROWS
    return draw_uniform(block.row_indices, 0, RandomStream.FIGURES) * row_count < max_row_count


def _find_largest(values: FloatArray, count: int) -> IndexArray:
    """Return the indices of the `count` largest `values`, in no particular order."""
    if len(values) <= count:
        return np.arange(len(values))
    return np.argpartition(values, -count)[-count:]
