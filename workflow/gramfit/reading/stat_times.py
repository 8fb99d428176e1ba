"""Dates and times in Stata, SPSS and SAS, which are numbers that only a display format marks."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl

_DAY_MILLISECONDS = 86_400_000  # in milliseconds, as are all the units here
_RAW_VALUE = pl.first()
# The months that followed a leap second, from the IANA time zone database.
_LEAP_SECOND_MONTHS = (
    "1972-07", "1973-01", "1974-01", "1975-01", "1976-01", "1977-01", "1978-01", "1979-01",
    "1980-01", "1981-07", "1982-07", "1983-07", "1985-07", "1988-01", "1990-01", "1991-01",
    "1992-07", "1993-07", "1994-07", "1996-01", "1997-07", "1999-01", "2006-01", "2009-01",
    "2012-07", "2015-07", "2017-01",
)  # fmt: skip


@dataclass(frozen=True)
class TimeFormat:
    """The conversion of a column's raw numbers to dates or durations."""

    expression: pl.Expr  # a date as text, or a duration in days
    is_date: bool = True

    def convert(self, counts: pl.Series) -> pl.Series:
        return counts.to_frame().select(self.expression).to_series()


def _build_date_format(
    origin: str, unit: int, output_format: str, count: pl.Expr = _RAW_VALUE
) -> TimeFormat:
    """Return the format of a `count` of `unit` milliseconds since `origin`."""
    start = int(np.datetime64(origin, "ms").astype(np.int64))
    time = (count * unit + start).round()
    # An out-of-range number is kept as it is, and later rejected as an invalid date.
    is_valid = time.abs() < np.datetime64("10000", "ms").astype(float)
    date = pl.when(is_valid).then(time).cast(pl.Int64).cast(pl.Datetime("ms"))
    return TimeFormat(date.dt.to_string(output_format).fill_null(_RAW_VALUE.cast(pl.String)))


def _remove_leap_seconds(count: pl.Expr) -> pl.Expr:
    """Convert Stata's %tC milliseconds to %tc. 23:59:60 becomes 23:59:59."""
    midnights = np.array(_LEAP_SECOND_MONTHS, "datetime64[ms]") - np.datetime64("1960", "ms")
    starts = midnights.astype(float) + 1000 * np.arange(len(midnights))
    return count - 1000 * pl.sum_horizontal(count >= start for start in starts.tolist())


def _build_duration_format(unit: int) -> TimeFormat:
    return TimeFormat(_RAW_VALUE / (_DAY_MILLISECONDS / unit), is_date=False)


def _build_period_format(
    periods_per_year: int, format_period: Callable[[pl.Expr, pl.Expr], pl.Expr]
) -> TimeFormat:
    """Return the format of Stata's periods since 1960.

    `format_period` receives the year and the 0-based period within it.
    """
    count = _RAW_VALUE.floor().cast(pl.Int32, strict=False)
    return TimeFormat(format_period(1960 + count // periods_per_year, count % periods_per_year))


def _format_week(year: pl.Expr, week: pl.Expr) -> pl.Expr:
    return pl.format("{}-{}", year, 7 * week + 1).str.to_date("%Y-%j", strict=False).cast(pl.String)


_DATE, _TIMESTAMP, _MONTH, _QUARTER = "%F", "%F %T%.f", "%Y-%m", "%YQ%q"
_STATA = {
    r"t[cC][Hh][Hh][:.HhMSsaApPm_]*$": _build_duration_format(1),
    "tc": _build_date_format("1960", 1, _TIMESTAMP),
    "tC": _build_date_format("1960", 1, _TIMESTAMP, _remove_leap_seconds(_RAW_VALUE)),
    "t?d": _build_date_format("1960", _DAY_MILLISECONDS, _DATE),
    "tw": _build_period_format(52, _format_week),
    "tm": _build_period_format(12, lambda year, month: pl.format("{}m{}", year, month + 1)),
    "tq": _build_period_format(4, lambda year, quarter: pl.format("{}q{}", year, quarter + 1)),
    "th": _build_period_format(2, lambda year, half: pl.format("{}-{}-01", year, 6 * half + 1)),
}
_SPSS = {
    "DATETIME|YMDHMS": _build_date_format("1582-10-14", 1000, _TIMESTAMP),
    "[AEJS]?DATE|WKYR": _build_date_format("1582-10-14", 1000, _DATE),
    "MOYR": _build_date_format("1582-10-14", 1000, _MONTH),
    "QYR": _build_date_format("1582-10-14", 1000, _QUARTER),
    "[DM]?TIME": _build_duration_format(1000),
}
_SAS = {
    "DATETIME|DATEAMPM|MDYAMPM|NLDATM|DT(DATE|MONYY|WKDATX|YEAR|YYQC)"
    "|(B|E|IS)8601D[TNXZ]": _build_date_format("1960", 1000, _TIMESTAMP),
    "DATE|NLDATE|(DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQR?)[BCDNPS]?|MONYY|YYMON|WEEKDAT[EX]"
    "|WORDDAT[EX]|JULIAN|YEAR|QTRR?|MONTH|MONNAME|DAY|WEEKDAY|DOWNAME|MINGUO|NENGO"
    "|(B|E|IS)8601DA": _build_date_format("1960", _DAY_MILLISECONDS, _DATE),
    "TIME|TIMEAMPM|TOD|HHMM|MMSS|HOUR|(B|E|IS)8601TM": _build_duration_format(1000),
}


def find_time_format(extension: str, display_format: str | None) -> TimeFormat | None:
    """Return the conversion for a `display_format` such as %td or DATE9., or None if not a time."""
    if extension == "dta":
        formats, pattern = _STATA, "%-?(?:{})"
    else:
        formats, pattern = _SPSS if extension == "sav" else _SAS, r"(?i)(?:{})[\d.]*$"
    matches = (name for name in formats if re.match(pattern.format(name), display_format or ""))
    return formats.get(next(matches, ""))
