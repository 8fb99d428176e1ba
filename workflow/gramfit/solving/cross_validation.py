"""K-fold cross-validation from Gram matrices: each training set is the total minus one fold."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from gramfit import tuning
from gramfit.arrays import FloatArray, IndexArray
from gramfit.config.spec import Spec
from gramfit.estimators.base import Estimator
from gramfit.numerics.products import Precision
from gramfit.numerics.solve import Solutions
from gramfit.solving.grams import Grams, extract_submatrices
from gramfit.solving.orthogonal_transform import OrthogonalTransform


@dataclass(frozen=True)
class DeficientFolds:
    """Folds whose training rows are rank deficient, for example because a level is absent.

    Some of their rows cannot be predicted, so the residual pass scores them row by row.
    """

    keys: IndexArray  # as returned by `Design.compute_fold_keys`
    transform: OrthogonalTransform  # one per training fit


@dataclass
class FoldErrors:
    """Sums of squared cross-validation errors. The arrays have shape (regressions, groups)."""

    squared_errors: FloatArray
    weights: FloatArray  # the total weight of the rows whose squared errors are summed
    required_precision: IndexArray
    deficient_folds: dict[int, list[DeficientFolds]] = field(default_factory=dict)  # by regression


def cross_validate(
    grams: Grams,
    estimator: Estimator,
    specs: Sequence[Spec],
    columns: IndexArray,
    full_solutions: Solutions,
) -> FoldErrors:
    """Return the cross-validation errors of the regressions with `columns`, (regressions, k + 1).

    `full_solutions` holds the fits to all folds together.
    """
    (regression_count, size), (group_count, fold_count) = columns.shape, grams.fold_weights.shape
    shape, width = (regression_count, group_count), len(grams.shift)
    errors = FoldErrors(np.zeros(shape), np.zeros(shape), np.full(shape, Precision.DOUBLE))
    estimator, rank = (
        estimator.create_fold_estimator(full_solutions),
        full_solutions.is_kept.sum(-1),
    )
    distinct_columns = columns[: 1 if estimator.solves_paths else None]
    folds_per_step = max(tuning.BATCH_CELLS // (len(distinct_columns) * group_count * size**2), 1)
    for start in range(0, fold_count, folds_per_step):
        left_out = slice(start, start + folds_per_step)
        equations = grams.extract_equations(distinct_columns, left_out)
        trained = estimator.solve(equations, specs)
        weights = grams.fold_weights[:, left_out]
        stack_shape = (regression_count, *weights.shape)
        is_full_rank = trained.is_kept.sum(-1).reshape(stack_shape) >= rank.reshape(*shape, 1)
        test_grams = extract_submatrices(
            grams.folds[:, left_out].reshape(-1, width, width), distinct_columns
        )
        errors.squared_errors += (
            trained.compute_rss(test_grams).reshape(stack_shape) * is_full_rank
        ).sum(-1)
        errors.weights += (weights * is_full_rank).sum(-1)
        required_precision = trained.required_precision.reshape(stack_shape).max(-1)
        errors.required_precision = np.maximum(errors.required_precision, required_precision)
        if (is_deficient := ~is_full_rank & (weights > 0)).any():
            training_weights = np.broadcast_to(
                grams.weights[:, None] - weights, stack_shape
            ).ravel()
            transform = OrthogonalTransform.from_solutions(
                equations.scales, trained, training_weights
            )
            fits = np.arange(is_deficient.size).reshape(stack_shape)
            for index in np.flatnonzero(is_deficient.any((1, 2))).tolist():
                group, fold = np.nonzero(is_deficient[index])
                deficient_folds = DeficientFolds(
                    group * fold_count + start + fold, transform[fits[index, group, fold]]
                )
                errors.deficient_folds.setdefault(index, []).append(deficient_folds)
    return errors
