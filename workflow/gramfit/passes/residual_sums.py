"""The results of the residual pass for one regression. They are additive over blocks."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from gramfit.arrays import BoolArray, FloatArray
from gramfit.design.encoded_block import EncodedBlock
from gramfit.families.deviance_sums import DevianceSums
from gramfit.numerics.double_double import round_to_double
from gramfit.passes.base import Pass
from gramfit.passes.meat import Meat
from gramfit.passes.points import Points
from gramfit.pickling import CompactPickleMixin
from gramfit.solving.applied_fit import AppliedFit


@dataclass
class PredictionErrors:
    """Sums over the rows that were predicted without being fitted. Each has shape (groups,)."""

    squared_errors: FloatArray
    absolute_errors: FloatArray
    weight: FloatArray
    scored_count: FloatArray
    unscored_count: FloatArray

    @classmethod
    def from_errors(
        cls, encoded: EncodedBlock, errors: FloatArray, is_usable: BoolArray, group_count: int
    ) -> PredictionErrors:
        weights = np.where(is_usable, 1.0 if encoded.weights is None else encoded.weights, 0)
        frequencies, errors = (
            np.nan_to_num(encoded.frequencies, nan=1),
            np.where(is_usable, errors, 0),
        )
        terms = (
            weights * errors**2,
            weights * abs(errors),
            weights,
            is_usable * frequencies,
            ~is_usable * frequencies,
        )
        return cls(*(encoded.keys.sum_by_key(term, group_count) for term in terms))


@dataclass(frozen=True)
class SuccessiveDifferences:
    """The sum of the squared differences between consecutive residuals."""

    first: float
    last: float
    squares: float

    @classmethod
    def from_residuals(cls, residuals: FloatArray) -> SuccessiveDifferences:
        differences = np.diff(residuals)
        return cls(residuals[0], residuals[-1], float(differences @ differences))

    def __add__(self, later: SuccessiveDifferences) -> SuccessiveDifferences:
        boundary_square = (later.first - self.last) ** 2
        return SuccessiveDifferences(
            self.first, later.last, self.squares + boundary_square + later.squares
        )


@dataclass
class ResidualMoments:
    """Sums for the diagnostics. The weighted residuals e are scaled to keep e⁴ finite."""

    power_sums: FloatArray  # the sums of e⁰ to e⁴
    q_products: FloatArray  # (2, k): Qᵀ1 and Qᵀe²
    differences: SuccessiveDifferences | None
    rss: float

    @classmethod
    def from_fit(cls, applied: AppliedFit, scale: float) -> ResidualMoments:
        frequencies, residuals = applied.rows.frequencies, applied.weighted_residuals / scale
        squares = residuals * residuals
        powers = [frequencies.sum(), frequencies @ residuals, frequencies @ squares]
        powers += [(frequencies * squares) @ residuals, (frequencies * squares) @ squares]
        weights = frequencies * np.sqrt(applied.rows.precision_weights)
        q_products = applied.summation_basis.compute_weighted_sums(
            np.array([weights, weights * squares])
        )
        if applied.transform.is_stable:
            q_products = q_products @ round_to_double(applied.transform.l_inverse)[0].T
        differences = SuccessiveDifferences.from_residuals(residuals) if len(residuals) else None
        return cls(np.array(powers), q_products, differences, float(powers[2]) * scale**2)


@dataclass
class ResidualSums(CompactPickleMixin):
    """The sums that were requested for one regression; the other fields are None."""

    meat: Meat | None = None
    cv: PredictionErrors | None = None  # in addition to the errors from the Gram matrices
    holdout: PredictionErrors | None = None
    # These are only for a model that is a single fit.
    moments: ResidualMoments | None = None
    points: Points | None = None
    held_out_points: Points | None = None
    auxiliary_meats: dict[str | int, Meat] | None = None  # for the tests of any instruments
    holdout_deviance: DevianceSums | None = None  # for a reweighted fit


SumsByRegression = dict[int, ResidualSums]  # by the regression's index in its design


class ResidualSumsPass[Summary](Pass[Summary]):
    """A pass whose result is the `ResidualSums` of some regressions."""

    @abstractmethod
    def finalize_total(self, total: Summary) -> SumsByRegression:
        """Return the sums by regression index, from the `total` over all rows."""
