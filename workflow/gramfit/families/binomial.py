"""The binomial family, for a yes/no response or a count of successes."""

from dataclasses import dataclass

import numpy as np
lazy from scipy import special

from gramfit.arrays import BoolArray, FloatArray
from gramfit.families.base import Family, Observations, WorkingValues
from gramfit.families.links import LOGIT, ProbabilityLink


@dataclass(frozen=True)
class Binomial(Family):
    """Maximizes Σ y log p + (1 − y) log(1 − p), where y is the proportion of successes."""

    link: ProbabilityLink = LOGIT

    name = "binomial"
    response_range = "0 or 1, or with `trials` a whole number from 0 to the trials"
    link_names = ("logit", "probit", "cloglog")

    def find_invalid(self, y: FloatArray, trials: FloatArray | float) -> BoolArray:
        return np.asarray(~((y >= 0) & (y <= trials) & (y == np.rint(y))))

    def evaluate(self, rows: Observations) -> WorkingValues:
        success, failure = self.link.evaluate_tails(rows.eta)
        y, complement = rows.y, 1 - rows.y
        deviance = -2 * (y * success.log_probability + complement * failure.log_probability)
        if np.ndim(rows.trials):
            deviance -= 2 * (special.entr(y) + special.entr(complement))
        return WorkingValues(
            deviance,
            score=y * success.score + complement * failure.score,
            curvature=y * success.curvature + complement * failure.curvature,
            information=-success.score * failure.score,
        )

    def compute_initial_eta(self, y: FloatArray, mean: FloatArray) -> FloatArray:
        return self.link.apply((y + 0.5) / 2)

    def compute_log_likelihood(self, rows: Observations) -> FloatArray:
        """Return the log-likelihood per trial of the saturated model."""
        if not np.ndim(trials := rows.trials):
            return np.zeros(len(rows.y))
        successes = rows.y * trials
        log_choices = -special.betaln(successes + 1, trials - successes + 1) - np.log1p(trials)
        return np.asarray(log_choices / trials - special.entr(rows.y) - special.entr(1 - rows.y))

    def complete_likelihood(
        self, total: FloatArray, deviance: FloatArray, weight: FloatArray
    ) -> FloatArray:
        return np.asarray(total - deviance / 2)

    def find_boundary_signs(self, y: FloatArray) -> FloatArray:
        return np.asarray(1.0 * (y == 1) - (y == 0))
