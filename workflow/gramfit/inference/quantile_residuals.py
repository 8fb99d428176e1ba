"""Dunn and Smyth's randomized quantile residuals, which are standard normal under a true model."""

import numpy as np
lazy from scipy import special

from gramfit.arrays import FloatArray
from gramfit.families.base import Family, Observations


def compute_quantile_residuals(
    family: Family, rows: Observations, dispersion: float, uniforms: FloatArray
) -> FloatArray | None:
    """Return the residuals of `rows`, (rows,); None if `family` gives them no distribution.

    `uniforms`, in [0, 1), choose a point within each jump of a discrete distribution function.
    """
    mean = family.link.invert(rows.eta)
    if family.name == "gamma":
        shape = rows.precision_weights / dispersion
        probabilities = special.gammainc(shape, shape * rows.y / mean)
    else:
        counts = np.rint(rows.y * rows.trials)
        if not (family.has_likelihood and np.allclose(counts, rows.y * rows.trials, 0, 1e-6)):
            return None
        below, through = (_compute_cdf(family, rows, mean, k) for k in (counts - 1, counts))
        probabilities = below + uniforms * (through - below)
    return np.asarray(special.ndtri(np.clip(probabilities, 1e-15, 1 - 1e-15)))


def _compute_cdf(
    family: Family, rows: Observations, mean: FloatArray, counts: FloatArray
) -> FloatArray:
    """Return the probability of at most `counts`, which may be −1, at each `mean`."""
    if family.name == "binomial":
        inner = special.betaincc(counts + 1, rows.trials - counts, mean)
        probabilities = np.where(counts >= rows.trials, 1, inner)
    elif family.name == "poisson":
        probabilities = special.gammaincc(counts + 1, mean)
    else:
        theta = rows.parameter
        probabilities = special.betainc(theta, counts + 1, theta / (theta + mean))
    return np.asarray(np.where(counts < 0, 0, probabilities))
