"""Parsing of coefficient names, and their canonical form for comparison."""

import contextlib
import functools
import re
from collections.abc import Iterator

from gramfit.errors import GramfitError
from gramfit.formula.syntax import NAME_PATTERN, parse_syntax
from gramfit.text import normalize_name, split_outside_brackets

COLUMN_NAME_PATTERN = rf"{NAME_PATTERN}|`[^`]+`"
_LEVEL_PATTERN = re.compile(r"((?:[^\[(]|\(.*?\))+?)\[(?:T\.)?(.*)\]", re.DOTALL)
_CATEGORY_PATTERN = re.compile(rf"C\(\s*({COLUMN_NAME_PATTERN})\s*(?:,.*)?\)", re.DOTALL)


def split_level(name: str) -> tuple[str, str | None]:
    """Split `C(g)[T.b]` into the factor `C(g)` and the level `b`. The level is None if absent."""
    match = _LEVEL_PATTERN.fullmatch(name) if name.endswith("]") else None
    return (match[1], match[2]) if match else (name, None)


def unwrap_category(factor: str) -> str:
    """Return the column `g` of `C(g, ref="a")`. Any other `factor` is returned unchanged."""
    match = _CATEGORY_PATTERN.fullmatch(factor)
    return match[1].strip("`") if match else factor


@functools.lru_cache(maxsize=20_000)
def canonicalize_name(name: str, ignore_case: bool = True) -> tuple[tuple[str, str | None], ...]:
    """Return a key that is equal for names differing only in spacing, quoting or factor order."""
    factors = []
    for factor, level in map(split_level, split_outside_brackets(normalize_name(name), ":")):
        canonical = _canonicalize_factor(factor if level is None else unwrap_category(factor))
        factors.append((canonical.casefold() if ignore_case else canonical, level))
    return tuple(sorted(factors, key=str))


def iter_name_parts(name: str) -> Iterator[str]:
    """Yield `name`, and each of its factors with and without its level."""
    yield name
    for part in split_outside_brackets(name, ":"):
        factor = split_level(part)[0]
        yield from (part, factor, unwrap_category(factor))


def _canonicalize_factor(factor: str) -> str:
    factor = re.sub(r"^\{(.*)\}$", r"I(\1)", factor.strip())
    if "(" in factor:
        with contextlib.suppress(GramfitError):  # a column's name may have brackets too
            syntax = parse_syntax(factor)
            factor = syntax.unparse(syntax.tree)
    factor = re.sub(r"\b(np|numpy)\.|(?<=\d)\.0\b|[\s`]", "", factor.replace("**", "^"))
    return re.sub(r"^I\((.*[-+*/^<>=].*)\)$", r"\1", factor)
