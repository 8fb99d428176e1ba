"""Encodes each (cohort, time since treatment) cell of sunab(cohort, period) as one number."""

import numpy as np

from gramfit.arrays import FloatArray
from gramfit.data.period_codes import count_periods
from gramfit.errors import FormulaError

SUNAB = "sunab"
NEVER_TREATED = 2.0**31 - 1  # sentinel for a missing cohort
RELATIVE = "relative"  # the time scale of a period that is already a time since treatment
_TIME_RANGE = 2.0**21  # the range of times since treatment that a cell can encode


def encode_cells(cohort: FloatArray, period: FloatArray, time_scale: str | None) -> FloatArray:
    """Return each row's cell. `time_scale` is RELATIVE, a `PeriodCoding`, or None for numbers."""
    cohort = np.minimum(cohort, NEVER_TREATED)
    if ((cohort % 1 > 0) | (period % 1 > 0)).any():
        raise FormulaError(
            "sunab() counts whole periods, so give both its columns as whole numbers"
        )
    relative_time = period if time_scale == RELATIVE else period - cohort
    if time_scale and time_scale != RELATIVE:
        # A cohort that is no valid code, such as 999999, is outside all the periods.
        period_index = count_periods(period, time_scale)
        cohort_index = count_periods(cohort, time_scale)
        relative_time = np.where(np.isnan(cohort_index), relative_time, period_index - cohort_index)
        if len(invalid_periods := period[np.isnan(period_index) & ~np.isnan(period)]):
            raise FormulaError(
                f"sunab() was fitted to codes of a year and a {time_scale}, "
                f"but {invalid_periods[0]:.0f} is not one"
            )
    return np.asarray(
        cohort * _TIME_RANGE + np.clip(relative_time, 1 - _TIME_RANGE / 2, _TIME_RANGE / 2 - 1)
    )


def decode_cells(cells: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the cohort and the time since treatment of each of `cells`."""
    cohorts = np.rint(cells / _TIME_RANGE)
    return cohorts, cells - cohorts * _TIME_RANGE
