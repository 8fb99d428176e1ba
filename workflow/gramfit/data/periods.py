"""Months, quarters and Stata's days, as in 2020-01, Q1 2020 and 01jan2020."""

import polars as pl

_YEAR = r"((?:1[6-9]|2[01])\d\d)"  # so that a code such as 4711-03 is not read as a month
_MONTH_NUMBER = "(0[1-9]|1[0-2])"
_MONTH_NAME = (
    "(jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    "|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)"
)
# Each pattern, and its replacement as a full date.
_MONTHS = {
    rf"{_YEAR}[-/]{_MONTH_NUMBER}": "${1}-${2}-01",
    rf"{_MONTH_NUMBER}[-/]{_YEAR}": "${2}-${1}-01",
    rf"{_YEAR}[- ]?m(0?[1-9]|1[0-2])": "${1}-${2}-01",
    rf"{_YEAR}[- ]?{_MONTH_NAME}": "${1}-${2}-01",
    rf"{_MONTH_NAME}[.,]?[- ]?{_YEAR}": "${2}-${1}-01",
}
_QUARTERS = {
    **{rf"{_YEAR}[-: ]?q{n}": f"${{1}}-{3 * n - 2}-01" for n in range(1, 5)},
    **{rf"q{n}[-/ ]?{_YEAR}": f"${{1}}-{3 * n - 2}-01" for n in range(1, 5)},
}
_PERIODS = _MONTHS | _QUARTERS | {rf"(\d\d?){_MONTH_NAME}(\d{{4}}|\d\d)": "${1} ${2} ${3}"}
_WITH_TIME = rf"^(\d\d?){_MONTH_NAME}(\d{{4}}|\d\d)[: ](\d)"
_ANY_PERIOD = f"(?i)^(?:{'|'.join(_PERIODS)})$"


def are_periods(labels: pl.Series) -> pl.Series:
    return labels.str.contains(_ANY_PERIOD)


def are_months(labels: pl.Series) -> pl.Series:
    return labels.str.contains(f"(?i)^(?:{'|'.join(_MONTHS)})$")


def are_quarters(labels: pl.Series) -> pl.Series:
    return labels.str.contains(f"(?i)^(?:{'|'.join(_QUARTERS)})$")


def expand_periods_to_dates(labels: pl.Series) -> pl.Series | None:
    """Return `labels` with each period replaced by its first day, or None if there is no period."""
    if not labels.str.contains(f"{_ANY_PERIOD}|{_WITH_TIME}").any():
        return None
    text = pl.first().str.to_lowercase().str.replace(_WITH_TIME, "${1} ${2} ${3} ${4}")
    for pattern, date in _PERIODS.items():
        text = text.str.replace(f"^{pattern}$", date)
    return labels.to_frame().select(text).to_series()


def are_seasons(labels: pl.Series) -> bool:
    """Return whether `labels` are two-year spans, such as 2010-11 and 2011-12, and not months."""
    if not labels.str.contains(r"^[0-9]{4}[-/][0-9]{2}$").all():
        return False
    first, second = (labels.str.slice(offset, 2).cast(pl.Int32) for offset in (2, 5))
    return labels.n_unique() > 1 and bool(((first + 1) % 100 == second).all())
