"""Solution of all regressions and groups of a design, in batches of equal shape."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from gramfit import tuning
from gramfit.arrays import IndexArray
from gramfit.design.plan import Design
from gramfit.design.regression import Regression
from gramfit.numerics.solve import Solutions
from gramfit.solving.aliasing import solve_by_priority
from gramfit.solving.cross_validation import FoldErrors, cross_validate
from gramfit.solving.grams import Grams
from gramfit.solving.orthogonal_transform import OrthogonalTransform


@dataclass(frozen=True)
class Batch:
    """Solved regressions with the same coefficient count, estimator and inference settings.

    The stacked arrays have one fit per regression and group, with the group varying fastest.
    """

    regression_indices: list[int]  # into `Design.all_regressions`
    columns: IndexArray  # (regressions, k + 1): the matrix column indices of X and y
    solutions: Solutions
    transform: OrthogonalTransform
    # The columns and transforms for the scores, which also include any excluded instruments.
    score_columns: IndexArray
    score_transform: OrthogonalTransform
    fold_errors: FoldErrors | None
    required_precision: IndexArray  # for each group of the Gram matrices

    def get_fit_slice(self, index: int) -> slice:
        """Return the stack rows of the batch's `index`-th regression, one per group."""
        group_count = len(self.solutions.rss) // len(self.regression_indices)
        return slice(index * group_count, (index + 1) * group_count)


def find_batches(design: Design) -> Iterator[list[int]]:
    """Yield the regression indices of each batch of `design`."""
    indices_by_shape: dict[tuple[int, Hashable], list[int]] = defaultdict(list)
    indices_by_path: dict[Hashable, list[int]] = defaultdict(list)
    for index, regression in enumerate(design.all_regressions):
        stage = design.get_first_stage(index)
        key = stage and stage.excluded_count, _get_batch_key(regression)
        if regression.estimator.solves_paths:
            indices_by_path[key, regression.spec.ridge, *design.list_columns(index)].append(index)
        else:
            indices_by_shape[regression.coefficient_count, key].append(index)
    yield from indices_by_path.values()
    for (size, _), indices in indices_by_shape.items():
        batch_size = max(tuning.BATCH_CELLS // (design.group_count * (size + 2) ** 2), 1)
        yield from (
            indices[start : start + batch_size] for start in range(0, len(indices), batch_size)
        )


def _get_batch_key(regression: Regression) -> Hashable:
    # The cells of sunab() are averaged for a whole batch at once.
    terms = regression.formula.terms if regression.formula.sunab_factor else None
    confidence = regression.spec.confidence
    return regression.estimator, regression.covariance, confidence, regression.stages, terms


def solve_batch(
    design: Design,
    grams: Grams,
    regression_indices: list[int],
    score_columns: IndexArray,
    max_cancellation: float,
) -> Batch:
    """Solve the regressions `regression_indices`, and cross-validate them if there are folds.

    Each row of `score_columns` indexes one regression's X, excluded instruments and y in `grams`.
    """
    regressions = [
        design.all_regressions[regression_index] for regression_index in regression_indices
    ]
    estimator, specs = regressions[0].estimator, [regression.spec for regression in regressions]
    equations = grams.extract_equations(score_columns[: 1 if estimator.solves_paths else None])
    equations = replace(equations, instrument_counts=regressions[0].stages)
    xy_indices = np.append(np.arange(regressions[0].coefficient_count), -1)
    columns = score_columns[:, xy_indices]
    solutions = solve_by_priority(design, regressions, equations)
    required_precision, fold_errors = solutions.required_precision.reshape(len(columns), -1), None
    if design.fold_count > 1:
        fold_errors = cross_validate(grams, estimator, specs, columns, solutions)
        required_precision = np.maximum(required_precision, fold_errors.required_precision)
    weights = np.tile(grams.weights, len(columns))
    scales = equations.scales
    del equations  # which may be large
    if estimator.solves_paths:
        scales = scales[np.arange(len(weights)) % len(scales.shift)]
    transform = score_transform = OrthogonalTransform.from_solutions(
        scales.select_columns(xy_indices), solutions, weights, max_cancellation
    )
    if (score_map := solutions.get_score_map()) is not None:
        score_transform = OrthogonalTransform.from_solutions(
            scales, replace(solutions, row_map=score_map), weights, max_cancellation
        )
        transform = transform.mask_fits(solutions.is_identified)
    if reweighting := design.encoder.reweighting:
        transform = transform.mask_fits(reweighting.has_estimates)
    if linearization := design.encoder.linearization:
        transform = transform.mask_fits(linearization.has_estimates)
    return Batch(
        regression_indices,
        columns,
        solutions,
        transform,
        score_columns,
        score_transform,
        fold_errors,
        required_precision.max(0),
    )
