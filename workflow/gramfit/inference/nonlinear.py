"""The result of a nonlinear fit: least squares on the Jacobian at the solution."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from gramfit.arrays import Array, BoolArray
from gramfit.design.linearization import CurveConvergence
from gramfit.inference.least_squares import LeastSquaresResult


class NonlinearResult(LeastSquaresResult):
    @property
    def convergence(self) -> CurveConvergence:
        assert self.design.encoder.convergence
        return self.design.encoder.convergence

    @cached_property
    def is_identified(self) -> BoolArray:
        assert self.design.encoder.linearization
        return self.design.encoder.linearization.has_estimates

    @cached_property
    def is_exact(self) -> BoolArray:
        is_exact = self.solutions.is_exact | (self.n <= self.rank)
        return np.asarray(is_exact & self.is_identified)

    def compute_overall_test(self) -> tuple[Array, Array]:
        """Return NaN: under a constant mean some parameters are not identified, so F is invalid."""
        missing = np.full(len(self.n), np.nan)
        return missing, missing

    def compute_metrics(self) -> dict[str, Array]:
        total_squares = self.convergence.total_squares
        unexplained = self.rss / np.where(total_squares > 0, total_squares, np.nan)
        return super().compute_metrics() | {
            "r_squared": 1 - unexplained,
            "adj_r_squared": 1 - unexplained * (self.n - 1) / self.df,
            "r_squared_kind": np.where(self.is_identified, "centered", ""),
            "curve": np.full(len(self.n), self.first_regression.spec.curve or "custom"),
            "iterations": self.convergence.iteration_counts,
        }

    def list_notes(self, metrics: Mapping[str, Array]) -> dict[str, Array]:
        failures = np.array(self.convergence.failures)
        return {str(reason): failures == reason for reason in np.unique(failures) if reason}
