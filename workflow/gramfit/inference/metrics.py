"""The statistics of each fit as a whole. Every array has shape (fits,)."""

from functools import reduce
from operator import matmul

import numpy as np
lazy from scipy.sparse.linalg import aslinearoperator, eigsh

from gramfit import tuning
from gramfit.arrays import Array, FloatArray
from gramfit.inference.fit_result import FitResult
from gramfit.solving.grams import extract_float_submatrices

# The numeric columns of metrics.csv, in order. Those that an estimator lacks are empty.
_COLUMNS = (
    "n", "n_dropped", "n_undecided", "rank", "df_residual", "rss", "mse", "rmse", "sigma",
    "r_squared", "adj_r_squared", "r_squared_kind", "within_r_squared", "f_statistic", "f_p_value",
    "chi_squared", "chi_squared_p_value", "log_likelihood", "aic", "bic", "condition_number",
    "cv_rmse", "cv_unscored", "holdout_rmse", "holdout_mae", "holdout_n", "holdout_unscored",
    "breusch_pagan", "breusch_pagan_p_value", "durbin_watson", "jarque_bera", "jarque_bera_p_value",
    "first_stage_f", "wu_hausman_p_value", "sargan_p_value", "lasso",
    "family", "link", "event", "deviance", "null_deviance", "pseudo_r_squared", "dispersion",
    "theta", "scale", "iterations", "n_separated", "auc", "brier", "cv_deviance",
    "holdout_deviance", "holdout_auc", "curve", "likelihood", "icc", "marginal_r_squared",
    "conditional_r_squared",
)  # fmt: skip


def compute_fit_statistics(result: FitResult) -> dict[str, Array]:
    """Return every column in `_COLUMNS`."""
    n = result.n
    has_df = (n > 0) & result.first_regression.estimator.has_inference
    common_metrics = {
        "n": n,
        "n_dropped": result.dropped_count,
        "n_undecided": np.full(len(n), result.design.layout.counts.undecided),
        "rank": result.rank,
        "df_residual": np.where(has_df, np.maximum(n - result.rank, 0), np.nan),
        "condition_number": _compute_condition_numbers(result),
    }
    empty_metrics = dict.fromkeys(_COLUMNS, np.full(len(n), np.nan))
    empty_metrics |= dict.fromkeys(
        ("r_squared_kind", "curve", "family", "link", "event", "likelihood"), np.full(len(n), "")
    )
    return empty_metrics | common_metrics | result.solutions.metrics | result.compute_metrics()


def _compute_condition_numbers(result: FitResult) -> FloatArray:
    """Return condition numbers from the largest singular values of X and of its inverse.

    Both are well determined, unlike the smallest singular value of X.
    """
    grams, kept = result.grams, result.solutions.is_kept
    if not (result.first_regression.estimator.is_projection and kept.size):
        return np.full(len(kept), np.nan)
    gram = grams.unshifted if grams.within is None else grams.within.high
    xtx = extract_float_submatrices(gram, result.batch.columns[:, :-1])
    column_norms = np.sqrt(abs(xtx.diagonal(0, 1, 2)))
    scales = np.where(kept & (column_norms > 0), column_norms, np.inf)
    xtx /= scales[:, :, None]
    xtx /= scales[:, None, :]
    max_eigenvalues = _compute_max_eigenvalues(xtx)
    inverse = np.multiply(result.l_inverse, column_norms[:, None, :], out=xtx)
    product = max_eigenvalues * _compute_max_eigenvalues(inverse, inverse.mT)
    return np.asarray(np.where(kept.any(1), np.sqrt(product), np.nan))


def _compute_max_eigenvalues(*factors: FloatArray) -> FloatArray:
    """Return the largest eigenvalue of each symmetric product of the matrix stacks `factors`.

    A large product is never formed.
    """
    if (size := factors[0].shape[-1]) < tuning.LANCZOS_COLUMNS:
        return np.linalg.eigvalsh(reduce(matmul, factors))[:, -1]

    initial_vector = np.random.default_rng(0).normal(size=size)

    def compute_max_eigenvalue(*matrices: FloatArray) -> float:
        product = reduce(matmul, map(aslinearoperator, matrices))
        return (
            float(eigsh(product, 1, v0=initial_vector, tol=1e-11)[0][0]) if matrices[0].any() else 0
        )

    return np.array(list(map(compute_max_eigenvalue, *factors)))
