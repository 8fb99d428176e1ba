"""The gamma family, for a positive response whose spread grows with its mean."""

import numpy as np
lazy from scipy import special

from gramfit.arrays import BoolArray, FloatArray
from gramfit.families.base import Family, Observations, WorkingValues


class Gamma(Family):
    """Minimizes Σ y/μ + log μ, with μ = exp(η). The variance is φμ²."""

    name = "gamma"
    response_range = "finite and positive"
    has_fixed_dispersion = False

    def find_invalid(self, y: FloatArray, trials: FloatArray | float) -> BoolArray:
        return np.asarray(~((y > 0) & np.isfinite(y)))

    def evaluate(self, rows: Observations) -> WorkingValues:
        ratio = rows.y / self.link.invert(rows.eta)
        return WorkingValues(2 * (ratio - 1 - np.log(ratio)), ratio - 1, ratio, np.ones(len(ratio)))

    def compute_initial_eta(self, y: FloatArray, mean: FloatArray) -> FloatArray:
        return self.link.apply((y + mean) / 2)

    def compute_log_likelihood(self, rows: Observations) -> FloatArray:
        return np.asarray(-np.log(rows.y))

    def complete_likelihood(
        self, total: FloatArray, deviance: FloatArray, weight: FloatArray
    ) -> FloatArray:
        """As in R, the dispersion in the likelihood is the mean deviance."""
        shape = weight / np.where(deviance > 0, deviance, np.nan)
        return np.asarray(
            total + weight * (shape * (np.log(shape) - 1) - special.gammaln(shape) - 0.5)
        )
