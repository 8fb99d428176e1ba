"""Heteroskedasticity-consistent covariance: White's sandwich and its corrections."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gramfit.arrays import FloatArray
from gramfit.config.spec import Vcov
from gramfit.covariance.base import LEVERAGE_ONE, Covariance, CovarianceInputs, QtyCovariance


@dataclass(frozen=True)
class Heteroskedastic(Covariance):
    """The meat is Σ e²xxᵀ. HC1 scales it by n/(n − k); HC2 and HC3 divide e² by 1 − h, (1 − h)²."""

    kind: str

    @classmethod
    def from_vcov(cls, vcov: Vcov, resolve_column: Callable[[str], str]) -> Covariance | None:
        return cls(vcov.kind) if vcov.kind and vcov.kind.startswith("HC") else None

    @property
    def label(self) -> str:
        return self.kind

    @property
    def needs_leverage(self) -> bool:
        return self.kind in ("HC2", "HC3")

    def adjust_residuals(self, residuals: FloatArray, leverage: FloatArray) -> FloatArray:
        leverage_complement = np.where(leverage >= LEVERAGE_ONE, np.inf, 1 - leverage)
        return np.asarray(
            residuals
            / (leverage_complement if self.kind == "HC3" else np.sqrt(leverage_complement))
        )

    def compute_covariance(self, inputs: CovarianceInputs) -> QtyCovariance:
        has_inference = inputs.df > 0
        scale = np.where(has_inference, inputs.n / inputs.df if self.kind == "HC1" else 1, np.nan)
        sandwich = inputs.meat * scale[:, None, None]
        return QtyCovariance(
            inputs.variance, inputs.df, sandwich, unit_leverage_gram=inputs.unit_leverage_gram
        )
