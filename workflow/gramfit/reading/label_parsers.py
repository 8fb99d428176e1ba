"""Parsers from text labels to numbers, dates and booleans."""

import functools
from collections.abc import Callable

import polars as pl

from gramfit.config.dataset import Read
from gramfit.data.column import Kind
from gramfit.data.date_formats import parse_dates_with_format
from gramfit.data.dates import parse_dates, parse_durations
from gramfit.data.magnitudes import expand_magnitudes
from gramfit.data.missing_tokens import MissingTokens
from gramfit.data.numbers import mask_missing_codes, parse_numbers, strip_flags
from gramfit.data.periods import are_periods

LabelParser = Callable[[pl.Series], pl.Series]  # labels to floats, null where parsing fails


def build_parsers(
    kind: Kind, read_options: Read, missing_tokens: MissingTokens, has_magnitudes: bool = False
) -> list[LabelParser]:
    """Return the candidate parsers for `kind`. If `has_magnitudes`, 850K is a number."""
    if kind == "boolean":
        return [parse_booleans]
    if kind == "number":
        decimal_marks = read_options.decimal or ".,"
        return [
            functools.partial(
                _parse_numbers, read_options, missing_tokens, decimal_mark, has_magnitudes
            )
            for decimal_mark in decimal_marks
        ]
    first_year = read_options.first_year
    if date_format := read_options.date_format:
        return [lambda labels: _parse_dates_with_format(labels, date_format, first_year)]
    return [
        lambda labels: parse_dates(labels, True, first_year),
        lambda labels: parse_dates(labels, False, first_year),
    ]


def _parse_numbers(
    read_options: Read,
    missing_tokens: MissingTokens,
    decimal_mark: str,
    has_magnitudes: bool,
    labels: pl.Series,
) -> pl.Series:
    labels = strip_flags(labels, read_options.flags)
    labels = expand_magnitudes(labels) if has_magnitudes else labels
    numbers = mask_missing_codes(parse_numbers(labels, decimal_mark), missing_tokens, decimal_mark)
    if numbers.has_nulls() and labels.str.contains(":", literal=True).any():
        return numbers.fill_null(parse_durations(labels))
    return numbers


def parse_booleans(labels: pl.Series) -> pl.Series:
    values_by_label = {"true": 1.0, "false": 0.0}
    return labels.str.to_lowercase().replace_strict(
        values_by_label, default=None, return_dtype=pl.Float64
    )


def _parse_dates_with_format(
    labels: pl.Series, date_format: str, first_year: int | None
) -> pl.Series:
    """Parse `labels` with `date_format`, falling back to ISO dates and periods."""
    iso_labels = labels.set(~(labels.str.contains(r"^\d{4}-") | are_periods(labels)), None)
    return parse_dates_with_format(labels, date_format, first_year).fill_null(
        parse_dates(iso_labels, True)
    )
