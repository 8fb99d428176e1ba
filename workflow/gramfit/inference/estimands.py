"""Linear combinations of the coefficients: their estimates, standard errors and estimability.

Hypotheses, means, contrasts and slopes are all such combinations.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gramfit.arrays import Array, BoolArray, FloatArray
from gramfit.covariance.base import NEGLIGIBLE_VARIANCE_FRACTION
from gramfit.inference.fit_result import FitResult
from gramfit.inference.reference_distribution import ReferenceDistribution

NOT_ESTIMABLE_NOTE = "not estimable: it rests on an empty cell or an aliased term"
NOT_FINITE_NOTE = "a term is not finite there"
UNIT_LEVERAGE_NOTE = "it rests on a row of leverage 1"
SINGULAR_COVARIANCE_NOTE = "the covariance does not allow it"


@dataclass(frozen=True)
class Estimands:
    """Rβ + c, for m rows of R and one regression. A shape not given is (groups, m)."""

    result: FitResult
    regression_index: int  # the regression's index in the batch
    weights: FloatArray  # R: (groups, m, k), or (1, m, k) if the groups share it
    constants: FloatArray | float = 0.0
    undefined_note: Array | str = NOT_FINITE_NOTE  # for a combination whose weights are not finite
    # The part of a combination's variance that rows of leverage 1 may carry: a scalar or (m,).
    max_omitted_fraction: FloatArray | float = NEGLIGIBLE_VARIANCE_FRACTION

    @property
    def fit_slice(self) -> slice:
        return self.result.batch.get_fit_slice(self.regression_index)

    @cached_property
    def is_defined(self) -> BoolArray:
        """Whether the weights are finite, unlike those of log(x) at a negative mean."""
        is_finite = np.isfinite(self.weights.sum(-1) + self.constants)
        return np.broadcast_to(is_finite, (self.result.design.group_count, is_finite.shape[1]))

    @cached_property
    def is_estimable(self) -> BoolArray:
        is_identified = self.result.is_identified[self.fit_slice, None]
        if self.result.solutions.is_kept[self.fit_slice].all():
            return np.asarray(self.is_defined & is_identified)
        has_null_component = (
            self.result.null_space[self.fit_slice].find_nonorthogonal(self.weights).any(1)
        )
        return np.asarray(self.is_defined & is_identified & ~has_null_component)

    @cached_property
    def estimates(self) -> FloatArray:
        estimates = np.vecdot(self.weights, self.result.solutions.estimates[self.fit_slice, None])
        return np.asarray(np.where(self.is_estimable, estimates + self.constants, np.nan))

    @cached_property
    def directions(self) -> FloatArray:
        """The directions D for which Rβ = Dᵀ Qᵀy: (groups, k, m)."""
        return np.asarray(self.result.l_inverse[self.fit_slice] @ self.weights.mT)

    @cached_property
    def has_std_error(self) -> BoolArray:
        return np.asarray(
            self.is_estimable
            & self.result.qty_covariance.has_complete_variance(
                self.directions, self.fit_slice, self.max_omitted_fraction
            )
        )

    @cached_property
    def std_errors(self) -> FloatArray:
        covariance_product = self.result.qty_covariance.multiply_matrices(
            self.directions, self.fit_slice
        )
        variances = np.maximum((self.directions * covariance_product).sum(1), 0)
        return np.asarray(np.where(self.df > 0, np.sqrt(variances), np.nan))

    @property
    def t_statistics(self) -> FloatArray:
        return np.asarray(self.estimates / np.where(self.std_errors > 0, self.std_errors, np.nan))

    @cached_property
    def _contrast_df(self) -> FloatArray:
        return self.result.compute_contrast_df(self.directions, self.fit_slice)

    @property
    def df(self) -> FloatArray:
        return np.where(self.has_std_error, self._contrast_df, np.nan)

    @property
    def notes(self) -> Array:
        note_masks = {
            NOT_ESTIMABLE_NOTE: ~self.is_estimable,
            UNIT_LEVERAGE_NOTE: ~self.has_std_error,
            "the fit has no inference": np.isnan(self.std_errors),
        }
        notes = np.select(list(note_masks.values()), list(note_masks), "")
        return np.where(self.is_defined, notes, self.undefined_note)

    def compute_statistics(self, critical: FloatArray | None = None) -> dict[str, Array]:
        """Return the statistics. Intervals are ± `critical` standard errors; by default, t's."""
        if critical is None:
            alpha = 1 - self.result.first_regression.spec.confidence
            critical = ReferenceDistribution(self._contrast_df).compute_critical_values(alpha)
        return {
            "estimate": self.estimates,
            "std_error": self.std_errors,
            "df": self.df,
            "p_value": ReferenceDistribution(self.df).compute_p_values(self.t_statistics),
            "conf_low": self.estimates - critical * self.std_errors,
            "conf_high": self.estimates + critical * self.std_errors,
            "note": self.notes,
        }
