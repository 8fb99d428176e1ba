"""Parsing dates with a configured `read.date_format`, in the dialect of Python's `strptime`."""

import contextlib
import re
from datetime import UTC, datetime

import polars as pl

from gramfit.data.dates import ZONE_OFFSET_HOURS, expand_year
from gramfit.errors import DataError

_DIRECTIVE = re.compile(r"\.%f|%[-_0^#:]*[0-9]*.?")
# The directives that Polars reads as Python does, and its spelling of them.
_POLARS_DIRECTIVES = {f"%{letter}": f"%{letter}" for letter in "YymdbBaAjHIMSpFTD%"}
_POLARS_DIRECTIVES |= {".%f": "%.f", "%z": "%#z"}
_SAMPLE_TIME = datetime(2001, 11, 23, 16, 45, 56, 789_000, UTC)


def parse_dates_with_format(
    labels: pl.Series, date_format: str, first_year: int | None
) -> pl.Series:
    """Return days since 1970 in UTC for each label in `date_format`, or null."""
    directives = _DIRECTIVE.findall(date_format)
    parsed_format = date_format
    if "%Z" in directives:  # neither parser applies a zone's name
        has_offset = "%z" in directives
        labels = _replace_zone_names(labels, has_offset)
        parsed_format = date_format.replace("%Z", "" if has_offset else "%z").strip()
    sample = _SAMPLE_TIME.strftime(parsed_format)
    try:
        datetime.strptime(sample, parsed_format)
    except (ValueError, re.PatternError) as error:
        message = str(error).splitlines()[0]
        raise DataError(f"`read.date_format` {date_format!r}: {message}") from None
    # Polars is far quicker, but rejects some formats, such as an hour without its minute.
    sample_times = _parse_with_polars(pl.Series([sample]), parsed_format)
    if sample_times[0] == _parse_with_python(sample, parsed_format):
        times = _parse_with_polars(labels, parsed_format)
    else:
        parsed = [_parse_with_python(label or "", parsed_format) for label in labels]
        times = pl.Series(parsed, dtype=pl.Datetime("us"))
    if {"%y", "%D", "%x"} & set(directives):
        year = expand_year(pl.first().dt.year() % 100, first_year)
        times = times.to_frame().select(pl.first().dt.replace(year=year)).to_series()
    # Polars' %Y would take 24 for a year of the first century.
    return times.set(times.dt.year().fill_null(0) < 100, None).dt.epoch("us") / 86_400e6


def _replace_zone_names(labels: pl.Series, has_offset: bool) -> pl.Series:
    """Return `labels` with each known zone name as its offset, or removed if they `has_offset`."""
    for name, hours in ZONE_OFFSET_HOURS.items():
        pattern = rf"(?i)(^|[^a-z]){name}($|[^a-z])"
        if labels.str.contains(pattern).any():
            offset = "" if has_offset else f"{hours:+03}00"
            labels = labels.str.replace(pattern, f"${{1}}{offset}${{2}}")
    return labels.str.strip_chars()


def _parse_with_polars(labels: pl.Series, date_format: str) -> pl.Series:
    """Return naive UTC times: the fast path. All are null if the dialects differ on the format."""
    with contextlib.suppress(KeyError, pl.exceptions.PolarsError):
        polars_format = _DIRECTIVE.sub(lambda match: _POLARS_DIRECTIVES[match[0]], date_format)
        times = labels.str.to_datetime(polars_format, time_unit="us", strict=False)
        return times.dt.replace_time_zone(None)
    return pl.repeat(None, len(labels), dtype=pl.Datetime("us"), eager=True)


def _parse_with_python(label: str, date_format: str) -> datetime | None:
    """Return a naive UTC time, or None if `label` does not match `date_format`."""
    try:
        time = datetime.strptime(label, date_format)
        return time.astimezone(UTC).replace(tzinfo=None) if time.tzinfo else time
    except ValueError, OverflowError:
        return None
