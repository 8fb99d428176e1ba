"""The variables of a regression's terms: numeric columns, and categories with their levels."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from gramfit.design.encoder import Encoder
from gramfit.formula.factors import Factor
from gramfit.text import canonicalize_term, normalize_name


@dataclass(frozen=True, eq=False)
class Grouping:
    """A category of the formula: a column, or a factor made of one, such as cut(x, [10])."""

    source: str | Factor
    levels: dict[float, str]  # the name of each value, in order
    aliases: tuple[str, ...]  # the names by which users may refer to it

    def is_named(self, name: str) -> bool:
        return _normalize_name(name) in map(_normalize_name, self.aliases)


def _normalize_name(name: str) -> str:
    return canonicalize_term(normalize_name(name))


def find_groupings(factors: Iterable[Factor], encoder: Encoder) -> list[Grouping]:
    """Return the distinct categorical variables that `factors` use."""
    groupings: dict[str | Factor, Grouping] = {}
    schema, factors = encoder.schema, list(factors)
    for factor in factors:
        if category := encoder.categories.get(factor):
            columns = factor.node.columns
            source = columns[0] if factor.node.op == "column" else factor
            spellings = (*columns[: len(columns) == 1], factor.name)
            groupings.setdefault(source, Grouping(source, category.names, spellings))
    for name in (name for factor in factors for name in _list_numeric_inputs(factor, encoder)):
        if schema.kinds[name] in ("boolean", "category") and name not in groupings:
            labels = schema.labels[name].texts if name in schema.labels else ["False", "True"]
            groupings[name] = Grouping(
                name, {float(code): text for code, text in enumerate(labels)}, (name,)
            )
    return list(groupings.values())


def find_reference_level(grouping: Grouping, factors: Iterable[Factor], encoder: Encoder) -> float:
    """Return the reference level of `grouping` in `factors`; without one, its first level."""
    references = (
        level
        for factor in factors
        if factor in encoder.categories and factor.name == grouping.aliases[-1]
        for level in encoder.categories[factor].references
        if level in grouping.levels
    )
    return next(references, next(iter(grouping.levels)))


def select_groupings(
    names: Sequence[str], factors: Iterable[Factor], encoder: Encoder
) -> list[Grouping]:
    """Return the category of each of `names`; an empty list unless `factors` have them all."""
    groupings = find_groupings(factors, encoder) if names else []
    matches = [[grouping for grouping in groupings if grouping.is_named(name)] for name in names]
    return [match[0] for match in matches] if all(matches) else []


def list_numeric_columns(factors: Iterable[Factor], encoder: Encoder) -> list[str]:
    """Return the numeric and date columns that `factors` use other than as category levels."""
    names = (name for factor in factors for name in _list_numeric_inputs(factor, encoder))
    return [
        name for name in dict.fromkeys(names) if encoder.schema.kinds[name] in ("number", "date")
    ]


def _list_numeric_inputs(factor: Factor, encoder: Encoder) -> tuple[str, ...]:
    if factor not in encoder.categories:
        return factor.columns
    return factor.multiplier.columns if factor.multiplier else ()


def find_numeric_column(name: str, numeric_columns: Collection[str]) -> str | None:
    """Return the element of `numeric_columns` that matches `name`, or None."""
    matches = (
        candidate
        for candidate in numeric_columns
        if _normalize_name(candidate) == _normalize_name(name)
    )
    return name if name in numeric_columns else next(matches, None)
