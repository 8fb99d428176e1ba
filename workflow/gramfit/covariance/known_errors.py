"""Covariance for errors with known standard deviations, such as measurement errors."""

from dataclasses import dataclass

import numpy as np

from gramfit.config.spec import Spec
from gramfit.covariance.base import Covariance, CovarianceInputs, QtyCovariance


@dataclass(frozen=True)
class KnownErrors(Covariance):
    """(XᵀWX)⁻¹, with w = 1/σ². Nothing is estimated from the residuals, so quantiles are normal."""

    needs_scores = False

    @property
    def label(self) -> str:
        return "known errors"

    def find_conflict(self, spec: Spec) -> str | None:
        if spec.vcov and spec.vcov.kind != "classical":
            return (
                "known errors leave nothing for `vcov` to estimate. Remove it, or give the errors "
                "only as relative weights: `weights: 1 / sigma**2`."
            )
        return None

    def compute_covariance(self, inputs: CovarianceInputs) -> QtyCovariance:
        ones = np.where(inputs.n > 0, 1.0, np.nan)
        return QtyCovariance(ones, ones * np.inf)
