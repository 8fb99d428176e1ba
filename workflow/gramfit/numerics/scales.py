"""The column norms, which give a scale-invariant threshold for zero."""

from dataclasses import dataclass

import numpy as np

from gramfit.arrays import Array, FloatArray, IndexArray

# A combination of columns counts as zero below this size relative to its terms: for an aliased
# column, and for the residuals of an exact fit.
DEPENDENCE_TOLERANCE, EXACT_FIT_TOLERANCE = 1e-14, 2e-15


@dataclass(frozen=True)
class ColumnScales:
    """The shifts and norms of the columns of X and then y. Each has shape (fits, k + 1).

    `combinations` are weights on the leading columns: (fits, columns) or (fits, m, columns).
    """

    shift: FloatArray  # subtracted before the products; column 0 is then the intercept
    shifted_norms: FloatArray  # norms after the shift, which set the Gram matrix's rounding error
    unshifted_norms: FloatArray  # norms before the shift, which set the data's rounding error

    def __getitem__(self, fit_indices: IndexArray | slice) -> ColumnScales:
        return ColumnScales(
            self.shift[fit_indices],
            self.shifted_norms[fit_indices],
            self.unshifted_norms[fit_indices],
        )

    def select_columns(self, column_indices: Array) -> ColumnScales:
        return ColumnScales(
            self.shift[:, column_indices],
            self.shifted_norms[:, column_indices],
            self.unshifted_norms[:, column_indices],
        )

    def compute_shifted_magnitude(self, combinations: FloatArray) -> FloatArray:
        """Return Σ |weight| · norm over the shifted columns: the magnitude before cancellation."""
        return _compute_magnitude(combinations, self.shifted_norms)

    def compute_unshifted_magnitude(self, combinations: FloatArray) -> FloatArray:
        """Return Σ |weight| · norm over the unshifted columns."""
        unshifted = combinations.copy()
        unshifted[..., :1] -= np.vecdot(combinations, _align_columns(self.shift, combinations))[
            ..., None
        ]
        return _compute_magnitude(unshifted, self.unshifted_norms)

    def compute_zero_threshold(
        self,
        combinations: FloatArray,
        rounding: FloatArray,
        threshold: float = DEPENDENCE_TOLERANCE,
    ) -> FloatArray:
        """Return the squared norm below which each of `combinations` counts as zero."""
        unshifted_magnitude = self.compute_unshifted_magnitude(combinations)
        shifted_magnitude = self.compute_shifted_magnitude(combinations)
        bound: FloatArray = np.maximum(
            (threshold * unshifted_magnitude) ** 2, 20 * rounding * shifted_magnitude**2
        )
        return bound


def _align_columns(column_values: FloatArray, combinations: FloatArray) -> FloatArray:
    column_values = column_values[:, : combinations.shape[-1]]
    return column_values if combinations.ndim == 2 else column_values[:, None]


def _compute_magnitude(combinations: FloatArray, norms: FloatArray) -> FloatArray:
    magnitude: FloatArray = np.vecdot(abs(combinations), _align_columns(norms, combinations))
    return magnitude
