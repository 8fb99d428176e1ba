"""Driscoll-Kraay covariance, for errors correlated across units and over a few lags."""

from collections.abc import Callable
from dataclasses import dataclass

from gramfit.arrays import FloatArray
from gramfit.config.spec import Vcov
from gramfit.covariance.base import Covariance, CovarianceInputs, QtyCovariance
from gramfit.covariance.serial import SerialCovariance
from gramfit.text import format_count


@dataclass(frozen=True)
class DriscollKraay(SerialCovariance):
    """The Newey-West covariance of the scores summed by time."""

    @classmethod
    def from_vcov(cls, vcov: Vcov, resolve_column: Callable[[str], str]) -> Covariance | None:
        if vcov.driscoll_kraay is None or vcov.time is None:
            return None
        return cls(vcov.driscoll_kraay, resolve_column(vcov.time))

    @property
    def label(self) -> str:
        return f"Driscoll-Kraay, {format_count(self.lags, 'lag')}"

    @property
    def memory_fraction(self) -> float:
        return 0.02

    def compute_score_weights(self, weights: FloatArray, are_frequencies: bool) -> FloatArray:
        return weights  # the copies of a repeated row share its time

    def compute_covariance(self, inputs: CovarianceInputs) -> QtyCovariance:
        return self.compute_panel_covariance(inputs)
