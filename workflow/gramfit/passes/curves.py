"""The passes of a nonlinear fit: for its data ranges, starting values and iterations."""

from dataclasses import dataclass

import numpy as np

from gramfit.arrays import BoolArray, FloatArray
from gramfit.data.rows import Block
from gramfit.design.factor_values import check_finite
from gramfit.design.plan import Design
from gramfit.formula.evaluator import Evaluator
from gramfit.formula.jacobian import ParameterEvaluator
from gramfit.numerics.matrix import DenseMatrix, add_gram_entries
from gramfit.numerics.products import Precision
from gramfit.numerics.tiles import RowKeys
from gramfit.passes.base import Pass
from gramfit.passes.covariate_statistics import ValueRange


@dataclass(frozen=True)
class _Rows:
    block: Block
    keys: RowKeys
    y: FloatArray
    weights: FloatArray


class _CurvePass[Summary](Pass[Summary]):
    def __init__(self, design: Design) -> None:
        self._design, self._regression = design, design.regressions[0]
        assert self._regression.formula.curve
        self._function, self._encoder = self._regression.formula.curve, design.encoder
        self.rows, self.block_size = design.rows, design.encoder.block_size
        node_count = len(list(self._function.node.walk()))
        self.block_cell_count = self.block_size * (2 * design.column_count + node_count)

    def _read_rows(self, block: Block, group_mask: BoolArray | None = None) -> _Rows:
        """Return the fitted rows of `block`; with `group_mask`, only those of some groups."""
        block, encoder = self._design.split_block(block)[0], self._encoder
        if encoder.groups and group_mask is not None:
            block = block.filter_rows(group_mask[encoder.groups.find_codes(block)])
        keys = RowKeys(encoder.groups.find_codes(block) if encoder.groups else None, len(block))
        weights = encoder.weights.evaluate_block(block) if encoder.weights else np.ones(len(block))
        y = encoder.evaluate_response(block, self._regression.response)
        return _Rows(block, keys, y, weights)

    def _create_evaluator(self, rows: _Rows, parameters: FloatArray) -> ParameterEvaluator:
        """Return an evaluator of `rows` at `parameters`, (k, groups)."""
        row_parameters = parameters.take(np.atleast_1d(rows.keys.index), 1)
        return ParameterEvaluator(rows.block, self._encoder.transforms, parameters=row_parameters)

    def _sum_by_group(self, rows: _Rows, values: FloatArray) -> FloatArray:
        return rows.keys.sum_by_key(rows.weights * values, self._design.group_count)


@dataclass
class CurveData:
    """Sums and ranges by group. x is the first covariate: a named curve has no other."""

    row_counts: FloatArray
    weights: FloatArray
    response_sums: FloatArray
    x_range: ValueRange
    positive_x_range: ValueRange

    @property
    def response_means(self) -> FloatArray:
        return np.asarray(self.response_sums / np.where(self.weights > 0, self.weights, 1))


class CurveDataPass(_CurvePass[CurveData]):
    progress_label = "describing the rows fitted"

    def map_block(self, block: Block) -> CurveData:
        rows, group_count = self._read_rows(block), self._design.group_count
        check_finite(rows.y, self._regression.response.name, rows.block)
        covariate = self._regression.formula.factors[0]
        x = Evaluator(rows.block, self._encoder.transforms).evaluate_values(covariate.node)
        return CurveData(
            rows.keys.sum_by_key(None, group_count),
            rows.keys.sum_by_key(rows.weights, group_count),
            self._sum_by_group(rows, rows.y),
            ValueRange.from_values(x, rows.keys, group_count),
            ValueRange.from_values(np.where(x > 0, x, np.nan), rows.keys, group_count),
        )


class CandidatePass(_CurvePass[FloatArray]):
    """Sums ws, ws² and wsy for the curve s at each candidate: shape (3, candidates, groups)."""

    progress_label = "choosing the starting values"

    def __init__(self, design: Design, candidates: FloatArray) -> None:
        super().__init__(design)
        self._candidates = candidates  # (candidates, k, groups)

    def map_block(self, block: Block) -> FloatArray:
        rows, sums = self._read_rows(block), []
        with np.errstate(all="ignore"):
            for candidate in self._candidates:
                shape = self._create_evaluator(rows, candidate).evaluate_values(self._function.node)
                sums.append([self._sum_by_group(rows, shape * by) for by in (1, shape, rows.y)])
        return np.array(sums).swapaxes(0, 1)


@dataclass
class JacobianSums:
    grams: FloatArray  # (groups, k + 1, k + 1): of the weighted Jacobian and residuals
    total_squares: FloatArray  # Σ w (y − ȳ)²
    # By group, an error message for each block that has a value that is not finite.
    nonfinite_messages: dict[int, list[str]]


class JacobianPass(_CurvePass[JacobianSums]):
    """Sums the normal equations of a Gauss–Newton step from `parameters`, (groups, k)."""

    def __init__(
        self,
        design: Design,
        parameters: FloatArray,
        group_mask: BoolArray,
        response_means: FloatArray,
        iteration_count: int,
    ) -> None:
        super().__init__(design)
        self._parameters, self._group_mask = parameters, group_mask
        self._response_means, self._is_first = response_means, not iteration_count
        self.progress_label = f"fitting the curve, iteration {iteration_count + 1}"

    def map_block(self, block: Block) -> JacobianSums:
        rows = self._read_rows(block, self._group_mask)
        columns = self._create_evaluator(rows, self._parameters.T).linearize(self._function)
        messages = self._describe_nonfinite(rows, columns) if self._is_first else {}
        grams = np.zeros((self._design.group_count, len(columns), len(columns)))
        with np.errstate(all="ignore"):
            columns[-1] = rows.y - columns[-1]
            if self._encoder.weights:
                columns *= np.sqrt(rows.weights)
            entries = DenseMatrix(columns).compute_gram_entries(rows.keys, Precision.DOUBLE)
            add_gram_entries(grams, entries)
        deviations = rows.y - rows.keys.broadcast_to_rows(self._response_means)
        return JacobianSums(grams, self._sum_by_group(rows, deviations**2), messages)

    def _describe_nonfinite(self, rows: _Rows, columns: FloatArray) -> dict[int, list[str]]:
        """Return, by group, the first row at which the curve or a derivative is not finite."""
        row_indices = np.flatnonzero(~np.isfinite(columns).all(0))
        row_groups = np.broadcast_to(rows.keys.index, len(rows.block))[row_indices]
        groups, first_indices = np.unique(row_groups, return_index=True)
        messages = {}
        for group, row in zip(groups.tolist(), row_indices[first_indices]):
            subject, index = "the curve", len(columns) - 1
            if np.isfinite(columns[index, row]):
                index = int(np.isfinite(columns[:, row]).argmin())
                subject = f"its derivative by {self._function.parameter_names[index]}"
            location = rows.block.format_location(row)
            messages[group] = [f"{subject} is {columns[index, row]} at {location}"]
        return messages
