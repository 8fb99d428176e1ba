"""Parsing numbers with decimal commas, thousands separators, currencies and percent signs."""

import functools
import re
import string
from typing import Any

import numpy as np
import polars as pl

from gramfit.arrays import FloatArray
from gramfit.data import tuning
from gramfit.data.missing_tokens import MissingTokens

LONG_INTEGER = 2**53  # floats cannot represent every integer above this

_NON_NUMERIC_LETTERS = frozenset(string.ascii_lowercase) - {"e", *"infinity"}
_CURRENCY = r"^([-+(]?)[$€£¥]\s?|\s?[$€£¥]$"


def _build_number_pattern(decimal: str) -> str:
    """Return a regular expression for a number with mark `decimal` and any digit grouping."""
    separator = "," if decimal == "." else r"\."
    grouped = "|".join(
        rf"[1-9][0-9]{{0,2}}(?:{mark}[0-9]{{3}})+" for mark in (separator, r"[\s'’]")
    )
    lakhs = r"|[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}" if decimal == "." else ""
    mark = re.escape(decimal)
    integer_part = f"(?:[0-9]+|{grouped}{lakhs})"
    return rf"^[-+]?(?:{integer_part}(?:{mark}[0-9]*)?|{mark}[0-9]+)(?:[eE][-+]?[0-9]+)?$"


NUMBER_PATTERNS = {decimal: _build_number_pattern(decimal) for decimal in ".,"}


def detect_decimal_mark(cells: list[str]) -> str | None:
    """Return the decimal mark that parses more of `cells`, or None on a tie."""
    labels = pl.Series([cell for cell in cells if "." in cell or "," in cell], dtype=pl.String)
    point_count, comma_count = (parse_numbers(labels, decimal).count() for decimal in ".,")
    return None if point_count == comma_count else "." if point_count > comma_count else ","


def parse_numbers(labels: pl.Series, decimal: str) -> pl.Series:
    """Parse `labels` to floats or null. Accepts digit grouping, currencies, % and (negatives)."""
    text = pl.col("text")
    signed = (
        text.str.normalize("NFKC")
        .str.replace("−", "-", literal=True)
        .str.replace(_CURRENCY, "${1}")
        .str.replace(r"^\((.+)\)$|^(.+)-$", "-${1}${2}")
    )
    if labels.str.contains("[%％]").any():
        signed = signed.str.replace(r"\s?%$", "e-2")  # 8.9 / 100 would not round to 0.089
    digits = text.str.replace_all(f"[^-+0-9eE{decimal}]", "").str.replace(",", ".", literal=True)
    number = pl.when(text.str.contains(NUMBER_PATTERNS[decimal])).then(digits)
    infinite = pl.when(text.str.contains(r"(?i)^[-+]?inf(inity)?$")).then(text)
    parsed = pl.coalesce(number, infinite).cast(pl.Float64, strict=False)
    return labels.to_frame("text").select(signed).select(parsed).to_series()


def strip_flags(labels: pl.Series, flags: tuple[str, ...]) -> pl.Series:
    """Return `labels` with any of the suffixes `flags` removed."""
    if not flags:
        return labels
    suffix = "|".join(pl.escape_regex(flag.strip()) for flag in flags)
    return labels.str.replace(rf"(?:\s*(?:{suffix}))+$", "")


def compute_remainders(labels: pl.Series) -> FloatArray:
    """Return the float rounding error of each integer label, and 0 for other labels."""
    integers = labels.str.strip_suffix(".0").cast(pl.Int128, strict=False)
    remainders = integers - integers.cast(pl.Float64).cast(pl.Int128, strict=False)
    return remainders.cast(pl.Float64).fill_null(0).to_numpy()


def round_float32_to_decimal(values: FloatArray) -> FloatArray:
    """Round widened Float32 `values` to their shortest decimals: 0.20000000298 becomes 0.2."""
    distinct, inverse = np.unique(values, return_inverse=True)
    float32_values = pl.Series(distinct).cast(pl.Float32)
    decimals = float32_values.cast(pl.String).cast(pl.Float64).to_numpy()
    # Whole numbers are exact already, and other files of the dataset may have more digits.
    is_rounded = (float32_values.to_numpy() == distinct) & (distinct != np.rint(distinct))
    return np.asarray(np.where(is_rounded, decimals, distinct)[inverse])


def has_long_integers(column: pl.Series) -> bool:
    """Return whether `column` has integers too large to represent exactly as floats."""
    if not (column.dtype.is_integer() or column.dtype.is_decimal()):
        return False
    extremes: list[Any] = [column.min(), column.max()]
    return any(abs(extreme or 0) >= LONG_INTEGER for extreme in extremes)


def may_be_number(label: str) -> bool:
    """Return whether the letters of `label` allow a number: a fast check before parsing."""
    return _NON_NUMERIC_LETTERS.isdisjoint(label.lower())


def try_cast_numeric(column: pl.Series, decimal: str | None, missing: MissingTokens) -> pl.Series:
    """Return `column` as floats if every cell is a plain number or missing, else unchanged."""
    if column.dtype != pl.String:
        return mask_missing_codes(column, missing, decimal)
    for cells in (column.head(tuning.PLAIN_NUMBER_SAMPLE_CELLS), column):
        numbers = cast_to_float(cells, decimal)
        if numbers.null_count() > cells.null_count():
            unparsed = cells.filter(numbers.is_null()).unique()
            if not missing.match_labels(unparsed.str.strip_chars()).all():
                return column
    return mask_missing_codes(numbers, missing, decimal)


def mask_missing_codes(
    numbers: pl.Series, missing: MissingTokens, decimal: str | None
) -> pl.Series:
    """Return `numbers` as Float64, with configured missing codes such as -999 set to null."""
    if missing.configured:
        codes = _parse_missing_codes(missing.configured, decimal or ".")
        if numbers.dtype == pl.Float32:
            codes = codes.cast(pl.Float32).cast(pl.Float64)
        numbers = numbers.cast(pl.Float64)
        return numbers.set(numbers.is_in(codes.implode()).fill_null(False), None)
    return numbers if numbers.dtype == pl.Float64 else numbers.cast(pl.Float64)


@functools.cache
def _parse_missing_codes(missing_tokens: tuple[str, ...], decimal: str) -> pl.Series:
    """Return the numeric `missing_tokens`, parsed with `decimal` or else in YAML syntax."""
    tokens = pl.Series(missing_tokens)
    return (
        parse_numbers(tokens, decimal).fill_null(tokens.cast(pl.Float64, strict=False)).drop_nulls()
    )


def cast_to_float(cells: pl.Series, decimal: str | None) -> pl.Series:
    """Cast `cells` to floats or null. If `decimal` is None, only integers are parsed."""
    if decimal == ",":
        cells = cells.str.replace(".", "?", literal=True).str.replace(",", ".", literal=True)
    dtype = pl.Float64() if decimal else pl.Int64()
    numbers = cells.cast(dtype, strict=False)
    if numbers.null_count() > cells.null_count():  # stripping takes as long as casting
        unparsed = cells.filter(numbers.is_null())
        if unparsed.str.strip_chars().cast(dtype, strict=False).count():
            numbers = cells.str.strip_chars().cast(dtype, strict=False)
    return numbers.cast(pl.Float64)
