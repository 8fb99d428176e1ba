"""What every family provides: from arrays of y and η, to working weights and a deviance."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from gramfit.arrays import BoolArray, FloatArray, IndexArray
from gramfit.families.links import LOG, Link


@dataclass(frozen=True)
class Observations:
    """Some rows at one iterate. An array has shape (rows,)."""

    y: FloatArray  # with `trials`, the proportion of successes
    eta: FloatArray  # the linear predictor, with the offset
    parameter: FloatArray | float  # the family's own, such as θ, in each row's group
    precision_weights: FloatArray | float = 1.0
    trials: FloatArray | float = 1.0
    offset: FloatArray | float = 0.0


@dataclass(frozen=True)
class WorkingValues:
    """The loss of each row and its derivatives in η, before prior weights and `trials`."""

    deviance: FloatArray
    score: FloatArray  # −½ · d(deviance)/dη
    curvature: FloatArray  # the weight in a Newton step: minus the derivative of the score
    information: FloatArray  # the weight in the covariance: the expected curvature


@dataclass(frozen=True)
class GroupWeights:
    """How the rows of a block add up to sums by group."""

    groups: IndexArray  # of each row
    group_count: int
    weights: FloatArray  # the prior weights, times any trials
    copies: FloatArray  # the frequency weights, or ones

    def sum_rows(self, values: FloatArray | float) -> FloatArray:
        """Return the weighted sum of `values` in each group."""
        if self.group_count == 1:
            return np.array([np.sum(self.weights * values)])
        return np.bincount(self.groups, self.weights * values, self.group_count).astype(float)


@dataclass(frozen=True)
class Family(ABC):
    """A loss that iteratively reweighted least squares minimizes. It sees only arrays."""

    link: Link = LOG

    name: ClassVar[str]
    response_range: ClassVar[str]  # completes "the response must be …"
    has_fixed_dispersion: ClassVar[bool] = True
    has_likelihood: ClassVar[bool] = True
    has_deviance: ClassVar[bool] = True  # that can be compared with another fit's
    parameter_name: ClassVar[str | None] = None  # of a parameter that is estimated besides β
    initial_parameter: ClassVar[float] = 1.0
    max_iterations: ClassVar[int] = 100
    link_names: ClassVar[tuple[str, ...]] = ("log",)

    @abstractmethod
    def find_invalid(self, y: FloatArray, trials: FloatArray | float) -> BoolArray:
        """Return the mask of the responses outside `response_range`. `y` is not yet a share."""

    @abstractmethod
    def evaluate(self, rows: Observations) -> WorkingValues: ...

    @abstractmethod
    def compute_initial_eta(self, y: FloatArray, mean: FloatArray) -> FloatArray:
        """Return a finite η near each response, given the `mean` response of its group."""

    def compute_log_likelihood(self, rows: Observations) -> FloatArray:
        """Return each row's log-likelihood, or the part of it that `complete_likelihood` lacks."""
        return np.full(len(rows.y), np.nan)

    def complete_likelihood(
        self, total: FloatArray, deviance: FloatArray, weight: FloatArray
    ) -> FloatArray:
        """Return each fit's log-likelihood, from the `total` of `compute_log_likelihood`."""
        return total

    def find_boundary_signs(self, y: FloatArray) -> FloatArray:
        """Return −1 or 1 where a response is fitted best as η → ∓∞, and otherwise 0."""
        return np.zeros(len(y))

    def compute_objective(self, rows: Observations, values: WorkingValues) -> FloatArray:
        """Return each row's part of what a step must not increase."""
        return values.deviance

    def sum_parameter_statistics(self, rows: Observations, weights: GroupWeights) -> Any:
        """Return what `update_parameter` needs of these rows, as sums that add up over blocks."""
        return None

    def update_parameter(
        self, parameter: FloatArray, statistics: Any, mean: FloatArray
    ) -> FloatArray:
        """Return the next value of the parameter in each group, given its `mean` response."""
        return parameter

    def get_reported_parameter(self, parameter: FloatArray) -> FloatArray:
        """Return the estimate that the final `parameter` of each group stands for."""
        return parameter

    def get_eta_unit(self, parameter: FloatArray | float) -> FloatArray | float:
        """Return the size of a change in η that convergence is measured against."""
        return 1.0

    def get_covariance_weights(self, values: WorkingValues, is_sandwich: bool) -> FloatArray:
        """Return the weights of XᵀWX in the classical covariance, or in a sandwich's bread."""
        return values.information

    def compute_dispersion_correction(
        self, mean_information: FloatArray, row_count: FloatArray, rank: IndexArray
    ) -> FloatArray | float:
        """Return the factor on Pearson's dispersion in the classical covariance."""
        return 1.0

    def get_validation_family(self) -> Family:
        """Return the family whose deviance scores held-out rows."""
        return self
