"""A solved fit as a linear map from a row (x, y) to its row of Q and its residual."""

from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np

from gramfit.arrays import Array, BoolArray, FloatArray, IndexArray
from gramfit.numerics.double_double import RealArray, round_to_double
from gramfit.numerics.matrix import QuadraticForm
from gramfit.numerics.products import Precision
from gramfit.numerics.scales import ColumnScales
from gramfit.numerics.solve import Solutions

# A cancellation factor is the amplification of rounding error. It is squared in sums of squares.
_NEGLIGIBLE_CANCELLATION, MAX_STABLE_CANCELLATION, _SEVERE_CANCELLATION = 200, 1e4, 1e9


def choose_square_precision(cancellation: float) -> int:
    """Return the precision that sums of squares need, given the factor `cancellation`."""
    return Precision.EXTENDED if cancellation > _NEGLIGIBLE_CANCELLATION else Precision.DOUBLE


@dataclass(frozen=True)
class OrthogonalTransform:
    """The linear maps of a stack of fits. Arrays have shape (fits,) unless stated."""

    matrices: RealArray  # (fits, k + 1, k + 1), as `Solutions.row_map`
    is_kept: BoolArray  # (fits, k)
    tolerances: FloatArray  # (fits, k): the allowed deviation from an aliased column's dependence
    required_precision: IndexArray
    q_cancellation: FloatArray  # the cancellation factor in forming a row of Q
    residual_cancellation: FloatArray

    @classmethod
    def from_solutions(
        cls,
        scales: ColumnScales,
        solutions: Solutions,
        weights: FloatArray,
        max_cancellation: float = np.inf,
    ) -> OrthogonalTransform:
        """Build the transforms of `solutions`, whose fits have the total `weights`.

        A fit whose cancellation factor reaches `max_cancellation` is applied in double-double.
        """
        matrices = round_to_double(solutions.row_map)
        term_sizes = scales.compute_shifted_magnitude(matrices)
        lengths = (1e-8 * term_sizes + 1e-13 * scales.compute_unshifted_magnitude(matrices))[:, :-1]
        tolerances = lengths / np.sqrt(np.where(weights > 0, weights, np.inf))[:, None]
        terms = np.linalg.norm(matrices[:, :-1] * scales.shifted_norms[:, None], axis=-1)
        q_cancellation = (terms * solutions.is_in_q).max(1, initial=0)
        residual_norms = np.sqrt(
            np.where(solutions.is_exact | (solutions.rss == 0), np.inf, solutions.rss)
        )
        residual_cancellation = term_sizes[:, -1] / residual_norms
        precision = np.full(len(weights), Precision.DOUBLE)
        cancellation = np.maximum(q_cancellation, residual_cancellation)
        # The residuals of an exact fit consist only of rounding error.
        needs_double_double = np.where(
            solutions.is_exact, max_cancellation < np.inf, cancellation >= max_cancellation
        )
        if solutions.is_double_double:
            precision[cancellation > MAX_STABLE_CANCELLATION] = Precision.EXTENDED
            precision[needs_double_double | (cancellation > _SEVERE_CANCELLATION)] = (
                Precision.DOUBLE_DOUBLE
            )
        q_cancellation = np.where(needs_double_double, np.inf, q_cancellation)
        return cls(
            solutions.row_map,
            solutions.is_in_q,
            tolerances,
            precision,
            q_cancellation,
            residual_cancellation,
        )

    def __getitem__(self, fits: Array | slice) -> OrthogonalTransform:
        return OrthogonalTransform(*(getattr(self, field.name)[fits] for field in fields(self)))

    def mask_fits(self, is_usable: BoolArray) -> OrthogonalTransform:
        """Return a copy in which the fits outside the mask `is_usable` map every row to NaN."""
        if is_usable.all():
            return self
        return replace(self, matrices=self.matrices * np.where(is_usable, 1, np.nan)[:, None, None])

    @cached_property
    def precision(self) -> int:
        return int(self.required_precision.max(initial=Precision.DOUBLE))

    @cached_property
    def is_stable(self) -> bool:
        """Whether sums can be accumulated from the rows of X and transformed to Q afterwards."""
        return bool(self.q_cancellation.max(initial=0) <= MAX_STABLE_CANCELLATION)

    @property
    def allows_indicator_blocks(self) -> bool:
        return self.is_stable and self.precision == Precision.DOUBLE

    @cached_property
    def square_precision(self) -> int:
        """The precision for sums of squares of `AppliedFit.summation_basis`."""
        return (
            choose_square_precision(self.q_cancellation.max(initial=0))
            if self.is_stable
            else Precision.DOUBLE
        )

    @property
    def score_cancellation(self) -> float:
        return float(
            (self.q_cancellation * np.maximum(self.residual_cancellation, 1)).max(initial=0)
        )

    @cached_property
    def l_inverse(self) -> RealArray:
        """L⁻¹, which maps a shifted x to its row of Q: (fits, k, k), zero for aliased columns."""
        x_block = self.matrices[:, :-1, :-1]
        return x_block if self.is_kept.all() else x_block * self.is_kept[:, :, None]

    @cached_property
    def bread(self) -> QuadraticForm:
        """xᵀ(XᵀWX)⁻¹x, for a shifted x."""
        return QuadraticForm(self.l_inverse)
