"""Calendar periods coded as integers: 20194 (YYYYQ), 201912 (YYYYMM) and 20191231 (YYYYMMDD)."""

from typing import Literal

import numpy as np
lazy import polars as pl

from gramfit.arrays import FloatArray

type PeriodCoding = Literal["quarter", "month", "day"]

_MIN_YEAR, _MAX_YEAR = 1600, 2199  # as for periods that are spelled as text
# For each coding: the multiplier of the year, and the number of periods in a year.
_YEAR_LAYOUTS = {"quarter": (10, 4), "month": (100, 12)}
_WEEK_LAYOUT, _DAY_LAYOUT = (100, 53), (10_000, 1231)


def detect_period_coding(times: FloatArray) -> PeriodCoding | None:
    """Return the coding in which all the finite values `times` are valid, if there is one."""
    if _matches_layout(times, *_YEAR_LAYOUTS["quarter"]):
        return "quarter"
    if _matches_layout(times, *_YEAR_LAYOUTS["month"]):
        return "month"
    if _matches_layout(times, *_DAY_LAYOUT) and not np.isnan(decode_days(times, "day")).any():
        return "day"
    return None


def are_week_codes(times: FloatArray) -> bool:
    """Return whether `times` are YYYYWW codes of several years.

    Conventions differ on which years have a week 53, so these codes cannot be counted.
    """
    is_weekly = _matches_layout(times, *_WEEK_LAYOUT) and not detect_period_coding(times)
    return is_weekly and bool(np.ptp(times // 100))


def count_periods(codes: FloatArray, coding: str) -> FloatArray:
    """Return the index of each of `codes` in a gapless count of periods; NaN if it is invalid."""
    if coding == "day":
        return decode_days(codes, coding)
    multiplier, period_count = _YEAR_LAYOUTS[coding]
    years, periods = np.divmod(codes, multiplier)
    is_valid = (periods >= 1) & (periods <= period_count)
    return np.asarray(np.where(is_valid, years * period_count + periods - 1, np.nan))


def decode_days(codes: FloatArray, coding: str) -> FloatArray:
    """Return the first day of each period in `codes`, in days since 1970-01-01."""
    if coding == "day":
        texts = pl.Series(codes).cast(pl.Int64, strict=False).cast(pl.String)
        return texts.str.to_date("%Y%m%d", strict=False).cast(pl.Float64).to_numpy()
    months = count_periods(codes, coding) * (12 // _YEAR_LAYOUTS[coding][1]) - 1970 * 12
    days = months.astype(np.int64).astype("datetime64[M]").astype("datetime64[D]")
    return np.asarray(days.astype(float))


def _matches_layout(times: FloatArray, year_multiplier: int, max_period: int) -> bool:
    years, periods = np.divmod(times, year_multiplier)
    has_year = (years >= _MIN_YEAR) & (years <= _MAX_YEAR)
    has_period = (periods >= 1) & (periods <= max_period) & (periods % 1 == 0)
    return len(times) > 0 and bool((has_year & has_period).all())
