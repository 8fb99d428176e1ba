"""The Poisson family, for counts and other non-negative responses, and its quasi-likelihood."""

import numpy as np
lazy from scipy import special

from gramfit.arrays import BoolArray, FloatArray
from gramfit.families.base import Family, Observations, WorkingValues


class Poisson(Family):
    """Maximizes Σ y log μ − μ, with μ = exp(η). The variance is μ."""

    name = "poisson"
    response_range = "finite and not negative"

    def find_invalid(self, y: FloatArray, trials: FloatArray | float) -> BoolArray:
        return np.asarray(~((y >= 0) & np.isfinite(y)))

    def evaluate(self, rows: Observations) -> WorkingValues:
        mean = self.link.invert(rows.eta)
        score = rows.y - mean
        deviance = 2 * (rows.y * np.log(np.maximum(rows.y / mean, 1e-300)) - score)
        return WorkingValues(deviance, score, mean, mean)

    def compute_initial_eta(self, y: FloatArray, mean: FloatArray) -> FloatArray:
        return self.link.apply(y + np.minimum(mean, 1) / 2)

    def compute_log_likelihood(self, rows: Observations) -> FloatArray:
        mean = self.link.invert(rows.eta)
        return np.asarray(rows.y * rows.eta - mean - special.gammaln(rows.y + 1))

    def find_boundary_signs(self, y: FloatArray) -> FloatArray:
        return np.asarray(-1.0 * (y == 0))


class QuasiPoisson(Poisson):
    """The estimates of the Poisson family, with a variance of φμ for an estimated φ."""

    name = "quasipoisson"
    has_fixed_dispersion = has_likelihood = False

    def get_validation_family(self) -> Family:
        return Poisson()
