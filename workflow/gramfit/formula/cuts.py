"""The intervals of `cut(x, [10, 50])`, whose value is the number of breaks that x exceeds."""

import itertools
import re
from collections.abc import Mapping
from typing import Any

from gramfit.errors import FormulaError

CUT_OPTIONS: dict[str, Any] = {"breaks": None, "labels": None}
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")  # which sorts as text


def parse_cut_levels(
    text: str, options: Mapping[str, Any]
) -> tuple[tuple[Any, ...], tuple[str, ...]]:
    """Validate `options` of the call `text`; return its breaks and ascending interval labels."""
    breaks, labels = options["breaks"], options["labels"]
    if not (isinstance(breaks, tuple) and breaks):
        raise FormulaError(f"{text}: list the breaks, as in cut(x, [10, 50])")
    are_numbers = all(type(value) in (int, float) for value in breaks)
    if not (are_numbers or all(_ISO_DATE.fullmatch(str(value)) for value in breaks)):
        raise FormulaError(f'{text}: the breaks must be numbers, or dates as "YYYY-MM-DD"')
    if any(low >= high for low, high in itertools.pairwise(breaks)):
        raise FormulaError(f"{text}: each break must be above the one before it")
    if labels is None:
        bounds = ["-inf", *map(_format_value, breaks)]
        closed_intervals = (f"({low}, {high}]" for low, high in itertools.pairwise(bounds))
        return breaks, (*closed_intervals, f"({bounds[-1]}, inf)")
    labels = tuple(map(_format_value, labels)) if isinstance(labels, tuple) else ()
    if not len(set(labels)) == len(labels) == len(breaks) + 1:
        raise FormulaError(
            f"{text}: give {len(breaks) + 1} different labels, as both ends are open"
        )
    return breaks, labels


def _format_value(value: Any) -> str:
    return value if isinstance(value, str) else str(value).removesuffix(".0")
