"""Fixed-effects solver: exact elimination of the largest set, conjugate gradients for the rest.

The Jacobi preconditioner suffices for well-connected levels. If convergence with it is slow, the
iteration restarts with a preconditioner built from the graph of the levels.
"""

from collections.abc import Iterator

import numpy as np

from gramfit.arrays import FloatArray, IndexArray
from gramfit.blas_threads import limit_blas_threads
from gramfit.errors import DataError
from gramfit.numerics.absorb import tuning
from gramfit.numerics.absorb.banded_cholesky import LinearOperator
from gramfit.numerics.absorb.indicator_gram import IndicatorGram
from gramfit.numerics.absorb.reduced_equations import ReducedEquations

TOLERANCE = 1e-13
MAX_ITERATIONS = 10_000
_MAX_REFINEMENT_STEPS = 30


def solve_effects(
    gram: IndicatorGram,
    sums: list[FloatArray],
    column_norms: FloatArray,
    start: list[FloatArray] | None = None,
) -> list[FloatArray]:
    """Return the least-squares effects of each column, given its `sums` by level and its norm.

    For each set of effects, both `sums` and the result have shape (levels, columns).
    `start` is a nearby solution, such as that under the previous weights.
    """
    if not gram.smaller_sets:
        return [sums[0] / gram.level_weights[0][:, None]]
    if start:
        remainders = list(map(np.subtract, sums, gram.multiply_effects(start)))
        return list(map(np.add, start, solve_effects(gram, remainders, column_norms)))
    equations = ReducedEquations(gram)
    rhs = equations.compute_rhs(sums)
    solution = _solve_by_diagonal(equations, rhs, column_norms)
    if solution is None:
        # SciPy has its own BLAS, which may have been loaded since the threads were limited.
        with limit_blas_threads():
            solution = _solve_by_pairs(equations, rhs, column_norms)
    return equations.recover_effects(solution, sums)


def sample_null_space(gram: IndicatorGram, count: int = 3) -> list[FloatArray]:
    """Return random null-space vectors of `gram`: changes to the effects that alter no fitted row.

    They also cancel in a new row only if the sum of that row's effects is identified.
    """
    rng = np.random.default_rng(0)
    effects = [rng.normal(size=(len(total), count)) for total in gram.level_weights]
    if not gram.smaller_sets:
        return [0 * effects[0]]
    column_norms = np.full(count, np.sqrt(gram.level_weights[0].sum()))
    fitted_effects = solve_effects(gram, gram.multiply_effects(effects), column_norms)
    return [original - fitted for original, fitted in zip(effects, fitted_effects)]


def _solve_by_diagonal(
    equations: ReducedEquations, rhs: FloatArray, column_norms: FloatArray
) -> FloatArray | None:
    """Solve with the Jacobi preconditioner, or return None if it converges too slowly.

    The rate of the last two iterations must reach TOLERANCE within the iteration budget.
    """
    solution, errors = np.zeros(rhs.shape), []
    for error in _iterate_conjugate_gradients(
        equations, solution, rhs, column_norms, equations.build_jacobi_preconditioner()
    ):
        errors.append(error)
        convergence_rate = min(error / errors[-3], 1) if len(errors) > 2 else 0
        if (
            not error * convergence_rate ** max((tuning.MAX_JACOBI_ITERATIONS - len(errors)) / 2, 0)
            <= TOLERANCE
        ):
            return None
    return solution


def _solve_by_pairs(
    equations: ReducedEquations, rhs: FloatArray, column_norms: FloatArray
) -> FloatArray:
    """Solve with the pairwise preconditioner, and try a direct factorization if that is slow."""
    solution, inverse = np.zeros(rhs.shape), equations.build_pairwise_preconditioner()
    errors = _iterate_conjugate_gradients(
        equations, solution, rhs, column_norms, inverse, balanced=True
    )
    for iteration_count, error in enumerate(errors):
        if iteration_count == tuning.MAX_PAIRWISE_ITERATIONS:
            direct_solution = _solve_by_factor(equations, rhs, column_norms)
            if direct_solution is not None:
                return direct_solution
        if iteration_count == MAX_ITERATIONS or not np.isfinite(error):
            raise DataError(
                f"the fixed effects did not converge in {iteration_count:,} steps: their levels "
                "are too weakly connected. Absorb fewer of them, or fit a well-connected subset."
            )
    return solution


def _solve_by_factor(
    equations: ReducedEquations, rhs: FloatArray, column_norms: FloatArray
) -> FloatArray | None:
    """Solve by factorization and iterative refinement, or return None if that fails.

    This serves three or more sets that are ill-conditioned jointly but not in pairs. The factor
    amplifies rounding error along unidentified effects, which would break conjugate gradients.
    """
    if (inverse := equations.build_joint_inverse()) is None:
        return None
    solution, residual = np.zeros(rhs.shape), rhs.copy()
    for _ in range(_MAX_REFINEMENT_STEPS):
        step = inverse(residual)
        solution += step
        residual -= equations.multiply_effects(step)
        if (_compute_residual_norms(equations, residual) <= TOLERANCE * column_norms).all():
            return solution
    return None


def _iterate_conjugate_gradients(
    equations: ReducedEquations,
    solution: FloatArray,
    rhs: FloatArray,
    column_norms: FloatArray,
    precondition: LinearOperator,
    balanced: bool = False,
) -> Iterator[float]:
    """Run conjugate gradients on all columns, writing each to `solution` when it converges.

    Before each iteration, yield the largest residual norm relative to `column_norms`.
    """
    active_columns: IndexArray = np.arange(len(column_norms))
    previous_rho: FloatArray = np.ones(len(column_norms))
    iterate: FloatArray = np.zeros(rhs.shape)
    direction: FloatArray = np.zeros(rhs.shape)
    residual: FloatArray = rhs.copy()
    while True:
        if balanced:
            equations.project_out_null_space(residual)
        residual_norms: FloatArray = _compute_residual_norms(equations, residual)
        if (is_converged := residual_norms <= TOLERANCE * column_norms[active_columns]).any():
            solution[:, active_columns[is_converged]] = iterate[:, is_converged]
            active_columns, residual_norms, previous_rho, iterate, residual, direction = (
                array.compress(~is_converged, axis=-1)
                for array in (
                    active_columns,
                    residual_norms,
                    previous_rho,
                    iterate,
                    residual,
                    direction,
                )
            )
        if not len(active_columns):
            return
        yield (residual_norms / column_norms[active_columns]).max()
        step = precondition(residual)
        rho = _dot_columns(residual, step)
        direction *= rho / previous_rho
        direction += step
        image = equations.multiply_effects(direction)
        step_length, previous_rho = rho / _dot_columns(direction, image), rho
        iterate += np.multiply(step_length, direction, out=step)
        residual -= np.multiply(step_length, image, out=image)


def _compute_residual_norms(equations: ReducedEquations, residual: FloatArray) -> FloatArray:
    return np.sqrt(_dot_columns(residual, residual / equations.level_weights))


def _dot_columns(left: FloatArray, right: FloatArray) -> FloatArray:
    """Return the dot product of each column of `left` with the same column of `right`."""
    return np.asarray(np.einsum("ij,ij->j", left, right))
