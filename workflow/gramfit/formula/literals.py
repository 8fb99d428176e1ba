"""Interprets a constant in a formula or condition by the type of the column it is used with."""

import functools
import operator
import re
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from gramfit.arrays import BoolArray, FloatArray
from gramfit.data.dates import has_zones, parse_dates, parse_durations
from gramfit.data.numbers import LONG_INTEGER
from gramfit.data.schema import Labels
from gramfit.errors import FormulaError, format_names
from gramfit.text import normalize_name


@functools.lru_cache(maxsize=1024)
def convert_to_number(constant: Any, kind: str) -> float:
    """Convert `constant` to a float, for use with a column of type `kind`."""
    if not isinstance(constant, str):
        return float(constant)
    if kind == "date":
        days = {
            parse_dates(pl.Series([constant]), is_day_first)[0] for is_day_first in (True, False)
        } - {None}
        if len(days) != 1:
            raise FormulaError(f'write the date {constant!r} as "YYYY-MM-DD"')
        return float(days.pop())
    if constant.lower() in ("true", "false"):
        return float(constant.lower() == "true")
    if ":" in constant and (elapsed := parse_durations(pl.Series([constant]))[0]) is not None:
        return float(elapsed)
    try:
        return float(constant)
    except ValueError:
        raise FormulaError(f"expected a number, got the text {constant!r}") from None


@functools.lru_cache(maxsize=1024)
def has_time_zone(constant: Any) -> bool:
    """Return whether `constant` is a timestamp with a time zone."""
    return isinstance(constant, str) and has_zones(pl.Series([constant]))


class ExactValues(NamedTuple):
    """Numbers as floats, with the rounding errors of those that are long integers."""

    rounded: FloatArray | float
    remainders: FloatArray | float = 0.0

    def compare(self, compare: Callable[[Any, Any], Any], other: ExactValues) -> BoolArray:
        is_true = compare(self.rounded, other.rounded)
        if np.any(self.remainders) or np.any(other.remainders):
            is_tied = self.rounded == other.rounded
            is_true = np.where(is_tied, compare(self.remainders, other.remainders), is_true)
        return np.asarray(is_true)


def convert_to_exact_value(constant: Any, kind: str) -> ExactValues:
    """Convert `constant` like `convert_to_number`, keeping a long integer's rounding error."""
    rounded = convert_to_number(constant, kind)
    if abs(rounded) >= LONG_INTEGER and re.fullmatch(r"-?\d{1,38}", str(constant)):
        return ExactValues(rounded, float(int(constant) - int(rounded)))
    return ExactValues(rounded)


def _format_number(number: float) -> str:
    return str(int(number) if isinstance(number, float) and number.is_integer() else number)


def rank_labels(texts: Iterable[str], *categories: Labels) -> FloatArray:
    """Return the index of each of `texts` in the order that the ordered `categories` share."""
    orders = {labels.order for labels in categories} - {()}
    if len(orders) > 1 or (order := orders.pop()) is None:
        raise FormulaError(
            "< and > need one order of levels, but the columns or their files have several. "
            "List the levels with `in [...]`."
        )
    ranks = {level: rank for rank, level in enumerate(order)}
    try:
        return np.array([ranks[text] for text in texts], float)
    except KeyError as error:
        raise FormulaError(
            f"{error.args[0]!r} is not among the ordered levels ({format_names(order)}), "
            "so < and > cannot compare it."
        ) from None


def compare_labels(labels: Labels, compare: Callable[[Any, Any], Any], constant: Any) -> BoolArray:
    """Return the mask `compare(label, constant)`, with one entry for each of `labels`."""
    is_equality = compare in (operator.eq, operator.ne)
    if labels.order != () and not is_equality:
        level = normalize_name(constant) if isinstance(constant, str) else _format_number(constant)
        ranks = rank_labels([*labels.texts, level], labels)
        return np.asarray(compare(ranks[:-1], ranks[-1]))
    if not isinstance(constant, str | bool) and labels.values is not None:
        if labels.remainders is None:
            return np.asarray(compare(labels.values, float(constant)))
        exact = ExactValues(labels.values, labels.remainders)
        return exact.compare(compare, convert_to_exact_value(constant, "number"))
    if not isinstance(constant, str) and not is_equality:
        raise FormulaError(f"labels such as {labels.texts[0]!r} cannot be ordered as numbers")
    label = normalize_name(constant) if isinstance(constant, str) else _format_number(constant)
    texts = labels.texts
    if is_equality and not (texts == label).any():
        case_variants = texts.filter(texts.str.to_lowercase() == label.lower())
        if len(case_variants) and not labels.folds_case:
            raise FormulaError(f"there is no label {label!r}. Did you mean {case_variants[0]!r}?")
        label = case_variants[0] if len(case_variants) else label
    return np.asarray(compare(texts, label).to_numpy())
