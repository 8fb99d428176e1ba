"""Dunnett's comparisons of each level with a reference."""

import numpy as np

from gramfit.arrays import FloatArray
from gramfit.inference.estimands import Estimands
from gramfit.numerics.dunnett import build_dunnett_tail, compute_dunnett_quantile


def compute_dunnett_tests(
    contrasts: Estimands, family_size: int, confidence: float
) -> tuple[FloatArray, FloatArray]:
    """Return the adjusted p-values and the critical values of `contrasts`: (groups, contrasts).

    Each run of `family_size` contrasts is a family, whose correlations are those of the fit's own
    covariance. A contrast without a t statistic does not count.
    """
    t_statistics, df, directions = abs(contrasts.t_statistics), contrasts.df, contrasts.directions
    products = contrasts.result.qty_covariance.multiply_matrices(directions, contrasts.fit_slice)
    p_values, critical = np.full((2, *t_statistics.shape), np.nan)
    for group, family in np.ndindex(len(df), df.shape[1] // family_size):
        members = family * family_size + np.arange(family_size)
        if not len(members := members[np.isfinite(t_statistics[group, members])]):
            continue
        covariance = directions[group][:, members].T @ products[group][:, members]
        std_errors = np.sqrt(covariance.diagonal())
        tail = build_dunnett_tail(covariance / np.outer(std_errors, std_errors))
        member_df = df[group, members]
        p_values[group, members] = list(map(tail, t_statistics[group, members], member_df))
        for value in np.unique(member_df):
            critical[group, members[member_df == value]] = compute_dunnett_quantile(
                tail, 1 - confidence, len(members), value
            )
    return p_values, critical
