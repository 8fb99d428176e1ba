"""Huber's robust loss, with the scale and the standard errors of R's `MASS::rlm`."""

from dataclasses import dataclass

import numpy as np

from gramfit.arrays import BoolArray, FloatArray, IndexArray
from gramfit.families.base import Family, GroupWeights, Observations, WorkingValues
from gramfit.families.links import IDENTITY, Link
lazy from gramfit.numerics.medians import MedianSketch

THRESHOLD = 1.345  # in units of the scale; it keeps 95% efficiency under normal errors
_NORMAL_MEDIAN = 0.6745  # of |z|, to the digits that R uses


@dataclass(frozen=True)
class Huber(Family):
    """The loss is e² for a residual e within `THRESHOLD` scales of zero, and linear beyond.

    The scale is the median absolute residual, divided by its value for standard normal errors.
    """

    link: Link = IDENTITY

    name = "huber"
    response_range = "finite"
    has_fixed_dispersion = has_likelihood = has_deviance = False
    parameter_name = "scale"
    initial_parameter = 1e150  # so that the first iteration is least squares
    max_iterations = 300  # its iterations converge linearly
    link_names = ("identity",)

    def find_invalid(self, y: FloatArray, trials: FloatArray | float) -> BoolArray:
        return np.asarray(~np.isfinite(y))

    def evaluate(self, rows: Observations) -> WorkingValues:
        """The weights of a step are ψ(e)/e, which never increase the loss."""
        residuals = rows.y - rows.eta
        bound = THRESHOLD * rows.parameter / np.sqrt(rows.precision_weights)
        score, weights = (
            np.clip(residuals, -bound, bound),
            bound / np.maximum(abs(residuals), bound),
        )
        return WorkingValues(score * (2 * residuals - score), score, weights, 1.0 * (weights == 1))

    def compute_initial_eta(self, y: FloatArray, mean: FloatArray) -> FloatArray:
        return np.asarray(mean + 0 * y)

    def compute_objective(self, rows: Observations, values: WorkingValues) -> FloatArray:
        return np.zeros(len(rows.y))

    def sum_parameter_statistics(self, rows: Observations, weights: GroupWeights) -> MedianSketch:
        sizes = abs(rows.y - rows.eta) * np.sqrt(rows.precision_weights)
        guesses = rows.parameter * _NORMAL_MEDIAN
        return MedianSketch.from_values(sizes, guesses, weights.groups, weights.copies)

    def update_parameter(
        self, parameter: FloatArray, statistics: MedianSketch, mean: FloatArray
    ) -> FloatArray:
        scale = statistics.estimate_medians(len(parameter)) / _NORMAL_MEDIAN
        return np.where(scale > 0, scale, parameter)

    def get_reported_parameter(self, parameter: FloatArray) -> FloatArray:
        """The scale keeps its initial value only if the median absolute residual is zero."""
        return np.asarray(np.where(parameter == self.initial_parameter, 0, parameter))

    def get_eta_unit(self, parameter: FloatArray | float) -> FloatArray | float:
        return parameter

    def get_covariance_weights(self, values: WorkingValues, is_sandwich: bool) -> FloatArray:
        return values.information if is_sandwich else np.ones(len(values.score))

    def compute_dispersion_correction(
        self, mean_information: FloatArray, row_count: FloatArray, rank: IndexArray
    ) -> FloatArray:
        """Huber's small-sample correction, over the squared share of residuals within the bound."""
        share = mean_information
        kappa = 1 + rank * (1 - share) / ((row_count - 1) * share)
        return np.asarray((kappa / share) ** 2)
