"""Expands column patterns such as `columns("reg*")`."""

from dataclasses import replace
from fnmatch import fnmatchcase

from gramfit.errors import FormulaError, format_names
from gramfit.formula.expression import PATTERN, Node, find_patterns, make_column_node
from gramfit.formula.factors import Factor, make_column_factor
from gramfit.formula.tokens import Token
from gramfit.text import fold_name


def match_columns(pattern: str, names: list[str]) -> list[str]:
    """Return the `names` that match `pattern`, in order. Ignore case only if none match exactly."""
    matches = [name for name in names if fnmatchcase(name, pattern)]
    matches = matches or [
        name for name in names if fnmatchcase(fold_name(name), fold_name(pattern))
    ]
    if not matches:
        raise FormulaError(
            f"the pattern {pattern!r} matches none of: {format_names(names)}. "
            "In a pattern, * is any text and ? any one character."
        )
    return matches


def get_pattern(token: Token) -> str | None:
    """Return the column pattern of `token`, or "." for all columns; None if it has no pattern."""
    if isinstance(token, str):
        return token if token == "." else None
    factor = token[0]
    if not (
        patterns := find_patterns(factor.node) + find_patterns((factor.multiplier or factor).node)
    ):
        return None
    if len(set(patterns)) > 1 or len(token) > 1 or factor.period_name or factor.node.op == "offset":
        raise FormulaError(f"{factor.name}: columns() may stand in C() or a function, once")
    return str(patterns[0].value)


def substitute_columns(token: Token, names: list[str]) -> tuple[Factor, ...]:
    """Return one factor for each of `names`, substituted for the pattern in `token`."""
    if isinstance(token, str) or (token[0].node.op == PATTERN and not token[0].is_categorical):
        return tuple(map(make_column_factor, names))
    return tuple(_substitute_column(token[0], name) for name in names)


def _substitute_column(factor: Factor, name: str) -> Factor:
    """Return `factor` with column `name` substituted for its pattern, in its name too."""
    pattern_text, column_text = (
        find_patterns(factor.node)[0].text,
        name if name.isidentifier() else f"`{name}`",
    )

    def substitute_node(node: Node) -> Node:
        if node.op == PATTERN:
            return make_column_node(name)
        text = node.text.replace(pattern_text, column_text)
        return (
            Node(node.op, tuple(map(substitute_node, node.args)), node.value, text)
            if node.args
            else node
        )

    return replace(
        factor,
        name=factor.name.replace(pattern_text, column_text),
        node=substitute_node(factor.node),
    )
