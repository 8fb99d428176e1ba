"""The negative binomial family, for counts that vary more than Poisson counts."""

import numpy as np
lazy from scipy import special

from gramfit.arrays import FloatArray
from gramfit.families.base import GroupWeights, Observations, WorkingValues
from gramfit.families.poisson import Poisson

# θ stops at this multiple of the mean count. The fit is then Poisson's to five digits.
MAX_RELATIVE_THETA = 1e5


class NegativeBinomial(Poisson):
    """The variance is μ + μ²/θ, with μ = exp(η). β and θ maximize the likelihood jointly."""

    name = "negative_binomial"
    parameter_name = "theta"

    def evaluate(self, rows: Observations) -> WorkingValues:
        y, theta, mean = rows.y, rows.parameter, self.link.invert(rows.eta)
        shrinkage = theta / (theta + mean)
        log_ratio = np.log1p(y / theta) - np.log1p(mean / theta)
        return WorkingValues(
            deviance=2 * (special.xlogy(y, y / mean) - (y + theta) * log_ratio),
            score=(y - mean) * shrinkage,
            curvature=mean * shrinkage * (theta + y) / (theta + mean),
            information=mean * shrinkage,
        )

    def compute_log_likelihood(self, rows: Observations) -> FloatArray:
        y, theta, mean = rows.y, rows.parameter, self.link.invert(rows.eta)
        log_choices = -special.betaln(y + 1, theta) - np.log(y + theta)
        return np.asarray(log_choices - y * np.log1p(theta / mean) - theta * np.log1p(mean / theta))

    def compute_objective(self, rows: Observations, values: WorkingValues) -> FloatArray:
        """Deviances at different values of θ are not comparable, but likelihoods are."""
        return -2 * self.compute_log_likelihood(rows)

    def sum_parameter_statistics(self, rows: Observations, weights: GroupWeights) -> FloatArray:
        """Return the first and second derivatives of the log-likelihood in θ: (2, groups)."""
        y, theta, mean = rows.y, rows.parameter, self.link.invert(rows.eta)
        relative_error = (mean - y) / (mean + theta)
        first = special.digamma(y + theta) - special.digamma(theta) - np.log1p(mean / theta)
        second = special.zeta(2, y + theta) - special.zeta(2, theta)
        second += (mean / theta - relative_error) / (mean + theta)
        return np.array([weights.sum_rows(first + relative_error), weights.sum_rows(second)])

    def update_parameter(
        self, parameter: FloatArray, statistics: FloatArray, mean: FloatArray
    ) -> FloatArray:
        """Take a bounded Newton step in log θ."""
        gradient = parameter * statistics[0]
        curvature = -gradient - parameter**2 * statistics[1]
        step = gradient / np.maximum(np.maximum(curvature, abs(gradient) / 2), 1e-300)
        return np.asarray(np.minimum(parameter * np.exp(step), self.get_max_theta(mean)))

    def get_max_theta(self, mean: FloatArray) -> FloatArray:
        return np.asarray(MAX_RELATIVE_THETA * np.fmax(mean, 1))

    def get_validation_family(self) -> Poisson:
        """Its own deviance falls with θ, and so would favor the spec that explains least."""
        return Poisson()
