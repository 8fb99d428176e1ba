"""The reference distributions of test statistics, and the Wald statistic."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import chdtrc, fdtrc, stdtr, stdtrit

from gramfit.arrays import Array, FloatArray


@dataclass(frozen=True)
class ReferenceDistribution:
    """Student's t for one contrast, and F for several; normal and χ² where `df` is infinite.

    `df` has an entry for each fit or for each contrast, and broadcasts against the statistics.
    It is NaN where there is no inference.
    """

    df: FloatArray

    def __getitem__(self, index: Any) -> ReferenceDistribution:
        return ReferenceDistribution(self.df[index])

    def compute_p_values(self, t_statistics: FloatArray) -> FloatArray:
        """Return the two-sided p-values of `t_statistics`."""
        return np.asarray(2 * stdtr(self.df, -abs(t_statistics)))

    def compute_joint_p_values(
        self, f_statistics: FloatArray, numerator_df: Array | int
    ) -> FloatArray:
        """Return the p-values of `f_statistics`, which test `numerator_df` restrictions each."""
        p_values = np.asarray(fdtrc(numerator_df, self.df, f_statistics))
        if not (is_normal := np.isinf(self.df)).any():
            return p_values
        return np.where(is_normal, chdtrc(numerator_df, numerator_df * f_statistics), p_values)

    def compute_critical_values(self, alpha: FloatArray | float) -> FloatArray:
        """Return the half-width, in standard errors, of an interval with error rate `alpha`."""
        if np.ndim(alpha):
            return np.asarray(-stdtrit(self.df, alpha / 2))
        unique_df, indices = np.unique(self.df, return_inverse=True)  # the quantile is slow
        return np.asarray(-stdtrit(unique_df, alpha / 2)[indices])


def compute_wald_statistic(distances: FloatArray, covariance: FloatArray, df: Array) -> FloatArray:
    """Return dᵀV⁺d for `distances` d and `covariance` V; NaN where rank(V) is under `df`.

    That happens, for example, with too few clusters.
    """
    eigenvalues, eigenvectors = np.linalg.eigh(np.nan_to_num(covariance))
    size = eigenvalues.shape[1]
    is_required = np.arange(size) >= size - df[:, None]
    is_nonzero = eigenvalues > 1e-12 * eigenvalues.max(1, initial=0)[:, None]
    squares = np.vecdot(eigenvectors.mT, distances[:, None]) ** 2
    total = (squares / np.where(is_required & is_nonzero, eigenvalues, np.inf)).sum(1)
    return np.asarray(np.where((is_nonzero | ~is_required).all(1), total, np.nan))
