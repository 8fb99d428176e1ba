"""Classical covariance, for independent errors with variance σ²/w."""

from collections.abc import Callable
from dataclasses import dataclass

from gramfit.config.spec import Vcov
from gramfit.covariance.base import Covariance, CovarianceInputs, QtyCovariance


@dataclass(frozen=True)
class Classical(Covariance):
    """σ²(XᵀWX)⁻¹."""

    needs_scores = False

    @classmethod
    def from_vcov(cls, vcov: Vcov, resolve_column: Callable[[str], str]) -> Covariance | None:
        return cls() if vcov.kind == "classical" else None

    @property
    def label(self) -> str:
        return "classical"

    def compute_covariance(self, inputs: CovarianceInputs) -> QtyCovariance:
        return QtyCovariance(inputs.variance, inputs.df)
