"""Parsing of dates and times to days since 1970-01-01, with time zones; and of durations."""

import re
from collections.abc import Callable

import numpy as np
import polars as pl

from gramfit.arrays import Array, FloatArray
from gramfit.data.periods import expand_periods_to_dates

DEFAULT_FIRST_YEAR = 1969  # as in POSIX
# Two digits that would mean this year or a later one may as well mean a century before.
FIRST_AMBIGUOUS_YEAR = 2040
_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
# Hours east of UTC. Names that several zones share, such as IST, CST and BST, are left out.
ZONE_OFFSET_HOURS = {
    "z": 0, "utc": 0, "gmt": 0, "wet": 0, "west": 1, "cet": 1, "cest": 2, "eet": 2, "eest": 3,
    "jst": 9, "kst": 9, "aest": 10, "aedt": 11, "nzst": 12, "nzdt": 13,
    "est": -5, "edt": -4, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7,
}  # fmt: skip
_TIME_PATTERN = (
    r"(?:(?:t|,?\s+)(?<hour>\d{1,2}):(?<minute>\d\d)(?::(?<second>\d\d(?:\.\d+)?))?"
    r"\s*(?<half>[ap]m)?\s*(?<named>[a-z]{1,4})?\s*(?:(?<sign>[-+])(?<zone>\d\d):?(?<zone_minute>\d\d)?)?)?"
)
_DATE_PATTERN = (
    r"^(?:[a-z]{3,9}day,?\s+|(?:mon|tue|wed|thu|fri|sat|sun),?\s+)?"
    r"(?<a>\d{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?(?<mark>[-/.]\s?|\s)"
    r"(?<b>\d{1,2}|[a-z]{3,9})(?:st|nd|rd|th)?(?:[-/.,]\s?|\s)(?<c>\d{1,4})" + _TIME_PATTERN + "$"
)
_ISO_PATTERN = (
    r"^([0-9]{4}-[0-9]{2}-[0-9]{2}([T ][0-9]{2}:[0-9]{2}(:[0-9]{2}(\.[0-9]+)?)?Z?)?|NA|)$"
)
_ISO_SPANS = {
    "a": (0, 4), "b": (5, 2), "c": (8, 2), "hour": (11, 2), "minute": (14, 2), "second": (17, None),
}  # fmt: skip


def parse_dates(labels: pl.Series, day_first: bool, first_year: int | None = None) -> pl.Series:
    """Return days since 1970 for each label, or null. A month or quarter gives its first day.

    `day_first` selects day-month-year over month-day-year for all-numeric dates.
    """
    days = _parse_full_dates(labels, day_first, first_year)
    if (
        days.has_nulls()
        and (full_dates := expand_periods_to_dates(labels.set(days.is_not_null(), None)))
        is not None
    ):
        return days.fill_null(_parse_full_dates(full_dates, day_first, first_year))
    return days


def _parse_full_dates(labels: pl.Series, day_first: bool, first_year: int | None) -> pl.Series:
    a, b, c = pl.col("a"), pl.col("b"), pl.col("c")
    is_year_first = a.str.contains(r"^\d{4}$")
    is_month_first = a.str.contains("^[a-z]") | (
        b.str.contains(r"^\d") & ~is_year_first & (not day_first)
    )
    year = pl.when(is_year_first).then(a).otherwise(c)
    month = pl.when(is_month_first).then(a).otherwise(b)
    day = pl.when(is_year_first).then(c).when(is_month_first).then(b).otherwise(a)
    month_number = month.str.slice(0, 3).replace(_MONTHS, [str(n) for n in range(1, 13)])
    date = pl.concat_str(_build_full_year(year, first_year), month_number, day, separator="-")
    days = date.str.to_date("%Y-%m-%d", strict=False).cast(pl.Float64) + _build_day_fraction()
    return _extract_fields(labels).select(days).to_series()


def _extract_fields(labels: pl.Series) -> pl.DataFrame:
    """Return the date fields `a`, `b` and `c` in written order, and the time fields, as text.

    ISO timestamps are sliced at fixed offsets, which is much faster than capture groups.
    """
    if not labels.str.contains(_ISO_PATTERN).all():
        return labels.str.to_lowercase().str.extract_groups(_DATE_PATTERN).struct.unnest()
    text = pl.col("text").str.strip_suffix("Z")
    sliced_fields = {name: text.str.slice(*span) for name, span in _ISO_SPANS.items()}
    null_fields = dict.fromkeys(
        ("half", "named", "sign", "zone", "zone_minute"), pl.lit(None, pl.String)
    )
    return labels.to_frame("text").with_columns(**sliced_fields, **null_fields)


def may_start_with_year(labels: pl.Series) -> bool:
    """Return whether all `labels` look like 24-01-31, with a wider range in the last field."""
    fields = labels.str.extract_groups(r"^(\d\d)-(?:0\d|1[0-2])-([0-2]\d|3[01])\b").struct.unnest()
    first, last = (field.cast(pl.Int32).to_numpy() for field in fields.drop_nulls())
    return len(first) == len(labels) > 0 and bool(np.ptp(first) < np.ptp(last))


def convert_times_to_days(times: FloatArray) -> FloatArray:
    """Convert UTC datetime64 `times` to days, rounded as when the same times are parsed as text."""
    dates = times.astype("datetime64[D]")
    days: FloatArray = convert_durations_to_days(dates - np.datetime64(0, "D"))
    days += convert_durations_to_days(times - dates)
    return days


def get_fixed_offset(dtype: pl.DataType) -> str | None:
    """Return the time zone of `dtype` if it is an offset such as +05:30, which Polars rejects."""
    zone = dtype.time_zone if isinstance(dtype, pl.Datetime) else None
    return zone if zone and re.fullmatch(r"[-+]\d\d:\d\d", zone) else None


def convert_to_local_times(times: pl.Series) -> pl.Series:
    """Return `times` as naive local times in their time zone."""
    if offset := get_fixed_offset(times.dtype):
        minutes = int(offset[:3]) * 60 + int(offset[0] + offset[4:])
        return pl.Series(times.to_numpy() + np.timedelta64(minutes, "m"))
    return times.dt.replace_time_zone(None)


def convert_durations_to_days(durations: Array) -> FloatArray:
    """Convert timedelta64 `durations` to days, with NaN for NaT."""
    return durations / np.timedelta64(1, "D")


def _build_full_year(year: pl.Expr, first_year: int | None) -> pl.Expr:
    """Return an expression for `year` as four digits."""
    length = year.str.len_bytes()
    expanded = expand_year(year.cast(pl.Int32, strict=False), first_year).cast(pl.String)
    return pl.when(length == 4).then(year).when(length == 2).then(expanded)


def expand_year(two_digits: pl.Expr, first_year: int | None) -> pl.Expr:
    """Return the first year from `first_year` on that ends in `two_digits`."""
    base_year = first_year or DEFAULT_FIRST_YEAR
    return (two_digits - base_year) % 100 + base_year


def _build_day_fraction() -> pl.Expr:
    """Return the UTC fraction of a day from the fields of `_extract_fields`; null if invalid."""
    hour, minute, second, zone, zone_minute = (
        pl.col(name).cast(pl.Float64, strict=False).fill_null(0)
        for name in ("hour", "minute", "second", "zone", "zone_minute")
    )
    meridiem = pl.col("half")
    hours = pl.when(meridiem.is_null()).then(hour).otherwise(hour % 12 + 12 * (meridiem == "pm"))
    offset = (zone * 60 + zone_minute) * pl.when(pl.col("sign") == "-").then(-1).otherwise(1)
    offset += 60 * pl.col("named").fill_null("z").replace_strict(ZONE_OFFSET_HOURS, default=None)
    seconds = (hours * 60 + minute - offset) * 60 + second
    return pl.when((hour <= 24) & (minute < 60) & (second < 61)).then(seconds / 86_400)


_ZONE_NAME_PATTERN = "|".join(ZONE_OFFSET_HOURS)
_OFFSET = r"[-+]\d\d:?(?:\d\d)?"
_ZONED_TIME_PATTERN = (
    r"(?i)(?<time>\d:\d\d(?::\d\d(?:\.\d+)?)?(?:\s*[ap]m)?\s*)"
    rf"(?:(?:{_ZONE_NAME_PATTERN})(?:\s*{_OFFSET})?|{_OFFSET})(?<year> \d{{4}})?$"
)


def has_zones(labels: pl.Series) -> bool:
    return bool(labels.str.contains(_ZONED_TIME_PATTERN).any())


def compute_utc_offsets(labels: pl.Series, parse: Callable[[pl.Series], pl.Series]) -> FloatArray:
    """Return the offset in days to add to `parse(labels)` to obtain local time."""
    as_utc = labels.str.replace(_ZONED_TIME_PATTERN, "${time}+00:00${year}")
    return np.asarray((parse(as_utc) - parse(labels)).to_numpy())


# Python and pandas write whole days first, as in "1 day, 2:03:04". 14:16 is left out, as it may
# be hours and minutes, or minutes and seconds.
_ELAPSED = (
    r"(?i)^(?:(?<days>-?\d+) days?,? )?(?<sign>[-+])?(?<hours>\d+):(?<minutes>[0-5]\d)"
    r":(?<seconds>[0-5]\d(?:[.,]\d+)?)(?: ?(?<half>[ap])m)?$"
)


def parse_durations(labels: pl.Series) -> pl.Series:
    """Return days for each label such as 0:14:16, or null."""
    days, hours, minutes, seconds = (
        pl.col(name).str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
        for name in ("days", "hours", "minutes", "seconds")
    )
    meridiem = pl.col("half").str.to_lowercase()
    hours = pl.when(meridiem.is_null()).then(hours).otherwise(hours % 12 + 12 * (meridiem == "p"))
    sign = pl.when(pl.col("sign") == "-").then(-1).otherwise(1)
    total_seconds = days.fill_null(0) * 86_400 + sign * ((hours * 60 + minutes) * 60 + seconds)
    fields = labels.str.extract_groups(_ELAPSED).struct.unnest()
    # NumPy divides exactly as it does for typed durations; Polars may multiply by a reciprocal.
    return pl.Series(fields.select(total_seconds).to_series().to_numpy() / 86_400, nan_to_null=True)
