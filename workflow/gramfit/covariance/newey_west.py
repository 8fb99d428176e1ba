"""Newey-West covariance, for errors that are autocorrelated in one series or within each unit."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gramfit.config.spec import Spec, Vcov
from gramfit.covariance.base import Clusters, Covariance, CovarianceInputs, QtyCovariance
from gramfit.covariance.serial import SerialCovariance
from gramfit.errors import DataError
lazy from gramfit.data.group_index import KeyColumns


@dataclass(frozen=True)
class NeweyWest(SerialCovariance):
    """The Bartlett-kernel sandwich for one time series, or for one series per `unit`."""

    unit: str | None = None

    @classmethod
    def from_vcov(cls, vcov: Vcov, resolve_column: Callable[[str], str]) -> Covariance | None:
        if vcov.newey_west is None or vcov.time is None:
            return None
        return cls(
            vcov.newey_west, resolve_column(vcov.time), vcov.unit and resolve_column(vcov.unit)
        )

    @property
    def label(self) -> str:
        unit_suffix = f" within {self.unit}" if self.unit else ""
        return f"Newey-West, {self.lags} lags{unit_suffix}"

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.unit, self.time) if self.unit else (self.time,)

    @property
    def memory_fraction(self) -> float:
        return 0.6

    def find_conflict(self, spec: Spec) -> str | None:
        if spec.weights and spec.weights.frequency:
            return "frequency `weights` repeat times, which `newey_west` does not allow"
        return super().find_conflict(spec)

    def build_clusters(self, key_columns: KeyColumns) -> list[Clusters]:
        windows = super().build_clusters(key_columns)
        keys, codes = key_columns.get_group_index(self.columns)
        if (is_repeated := np.bincount(codes, key_columns.counts.row_counts) > 1).any():
            values = dict(zip(keys.names, keys.combinations.decode_columns()))
            repeated_key = ", ".join(
                f"{name} = "
                + key_columns.schema.format_values(name, values[name][is_repeated][:1])[0]
                for name in self.columns
            )
            advice = "Use" if self.unit else "For a panel, add its `unit`, or use"
            raise DataError(
                f"Newey-West needs one row for each time, but {repeated_key} is repeated. "
                f"{advice} `driscoll_kraay` or `cluster`."
            )
        return windows

    def compute_covariance(self, inputs: CovarianceInputs) -> QtyCovariance:
        if self.unit:
            return self.compute_panel_covariance(inputs)
        sandwich = inputs.meat * (inputs.n / inputs.df)[:, None, None]
        return QtyCovariance(
            inputs.variance,
            inputs.df,
            sandwich,
            self.build_lag_notes(inputs),
            inputs.unit_leverage_gram,
        )
