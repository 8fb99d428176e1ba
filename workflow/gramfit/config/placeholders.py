"""Substituting grid values for `$name` placeholders in a model's values."""

import re
from collections.abc import Mapping
from typing import Any

PLACEHOLDER = re.compile(r"\$\{([^\W\d]\w*)\}|\$([^\W\d]\w*)")
_EMPTY_MARKER = "\0"
_HIGH_PRECEDENCE_OPERATORS = tuple(":*/^")


class ColumnName(str):
    """A grid value that is a literal column name, whatever characters it contains."""

    __slots__ = ()


def find_placeholders(value: Any) -> set[str]:
    """Return the names of the placeholders in `value`, searched recursively."""
    if isinstance(value, str):
        return {match[1] or match[2] for match in PLACEHOLDER.finditer(value)}
    if isinstance(value, dict):
        return find_placeholders(list(value.values()))
    return set().union(*map(find_placeholders, value)) if isinstance(value, list | tuple) else set()


def fill_placeholders(value: Any, grid_values: Mapping[str, Any]) -> Any:
    """Substitute `grid_values` in `value`. A placeholder that is a whole value keeps its type."""
    if isinstance(value, dict):
        return {key: fill_placeholders(item, grid_values) for key, item in value.items()}
    if isinstance(value, list):
        return [fill_placeholders(item, grid_values) for item in value]
    if not isinstance(value, str):
        return value
    if full_match := PLACEHOLDER.fullmatch(value):
        return grid_values.get(full_match[1] or full_match[2], value)
    return PLACEHOLDER.sub(
        lambda match: format_grid_value(grid_values.get(match[1] or match[2], match[0])), value
    )


def fill_formula(formula: str, grid_values: Mapping[str, Any]) -> str:
    """Substitute `grid_values` in `formula`. A term list is one operand, omitted if empty."""

    def format_operand(match: re.Match[str]) -> str:
        value = grid_values.get(match[1] or match[2], match[0])
        if isinstance(value, ColumnName):
            needs_no_quotes = value.isidentifier() or formula.count("`", 0, match.start()) % 2
            return value if needs_no_quotes else f"`{value}`"
        text = format_grid_value(value)
        before, after = formula[: match.start()].rstrip(), formula[match.end() :].lstrip()
        needs_parentheses = before.endswith((*_HIGH_PRECEDENCE_OPERATORS, "-")) or after.startswith(
            _HIGH_PRECEDENCE_OPERATORS
        )
        if not text:
            return "(1 - 1)" if needs_parentheses else _EMPTY_MARKER
        return f"({text})" if needs_parentheses and re.search("[-+]", text) else text

    filled = PLACEHOLDER.sub(format_operand, formula)
    if _EMPTY_MARKER not in filled:
        return filled
    filled = re.sub(r"\s*\+\s*\x00", "", filled)
    filled = re.sub(r"\x00\s*\+\s*|\s*\|\s*\x00\s*(?=$|\|)", "", filled)
    return re.sub(r"\(\s*\x00\s*\)", "(1 - 1)", filled).replace(_EMPTY_MARKER, "1")


def format_grid_value(value: Any) -> str:
    """Return the grid `value` as text, with the items of a list joined by +."""
    if isinstance(value, list):
        return " + ".join(map(format_grid_value, value))
    if isinstance(value, dict):
        return ", ".join(f"{key}: {format_grid_value(item)}" for key, item in value.items())
    return "" if value is None else str(value)
