"""Parses hypotheses: equations in a model's terms, which may be nonlinear or have a pattern."""

import ast
import functools
import itertools
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase

import numpy as np

from gramfit.errors import FormulaError
from gramfit.formula.expression import Node, convert_tree, get_function_name, make_column_node
from gramfit.formula.functions import FUNCTIONS
from gramfit.formula.syntax import QUOTED_PATTERN, SyntaxTree, parse_syntax

CONSTANT = ""
LinearCombination = Mapping[str, float]  # the weight of each term, and of CONSTANT
_SMOOTH_OPS = {"+", "-", "*", "/", "**", *FUNCTIONS} - {
    "sign", "floor", "ceil", "round", "where", "coalesce", "NA",
}  # fmt: skip
BACKTICK_HINT = 'Put `backticks` around a term with brackets or signs, as in "`g[T.b]` = 2 * x".'


class TermPattern(str):
    """Stands for each term that it matches. `*` is any text, and `?` any one character."""

    def select_matches(self, names: list[str]) -> list[str]:
        """Return the `names` that match, in order. Ignore case only if none match exactly."""
        glob = self.replace("[", "[[]")
        return [name for name in names if fnmatchcase(name, glob)] or [
            name for name in names if fnmatchcase(name.casefold(), glob.casefold())
        ]


@dataclass(frozen=True)
class NonlinearRestriction:
    """A smooth function of linear combinations of the terms."""

    function: Node  # its column "i" is `arguments[i]`
    arguments: list[LinearCombination]


type Restriction = LinearCombination | NonlinearRestriction


@functools.lru_cache(maxsize=1024)
def parse_restrictions(text: str) -> list[Restriction]:
    """Return the functions that `text` sets to zero: one per `=`, or itself if it has none."""
    sides = [_parse_side(part, text) for part in _split_sides(text)]
    equations = [Node("-", pair) for pair in itertools.pairwise(sides)] or sides
    return [_convert_equation(equation, text) for equation in equations]


def list_combinations(restriction: Restriction) -> list[LinearCombination]:
    """Return the linear combinations that `restriction` is a function of."""
    return restriction.arguments if isinstance(restriction, NonlinearRestriction) else [restriction]


def list_unquoted_calls(text: str) -> list[str]:
    """Return the calls in `text` that have no backticks, and so might be meant as terms."""
    calls = []
    for part in itertools.filterfalse(_is_pattern, _split_sides(text)):
        syntax = parse_syntax(part)
        quoted_names = {f"_{index}" for index in syntax.quoted_indices}
        calls += [
            syntax.unparse(call)
            for call in _list_calls(syntax)
            if get_function_name(syntax, call) in FUNCTIONS
            and not any(getattr(node, "id", None) in quoted_names for node in ast.walk(call))
        ]
    return calls


def _list_calls(syntax: SyntaxTree) -> list[ast.Call]:
    return [node for node in ast.walk(syntax.tree) if isinstance(node, ast.Call)]


def _split_sides(text: str) -> list[str]:
    delimited_text = re.sub(
        rf"{QUOTED_PATTERN}|(==?)", lambda match: "\0" if match[1] else match[0], text
    )
    return delimited_text.split("\0")


def _is_pattern(side: str) -> bool:
    """Return whether `side` has a `*` that lacks an operand, and so is no multiplication."""
    unquoted_side = re.sub(QUOTED_PATTERN, "_", side).strip()
    return bool(re.search(r"(^|[:\[])\*(?!\*)|(?<!\*)\*($|[:\]])", unquoted_side))


def _parse_side(side: str, text: str) -> Node:
    if _is_pattern(side):
        return Node("column", value=TermPattern(side.strip().replace("`", "")))
    with suppress(FormulaError):
        syntax = parse_syntax(side)
        node = convert_tree(syntax, syntax.tree)
        # I(x**2) names a term, whereas its node would square the coefficient of x.
        has_identity = any(get_function_name(syntax, call) == "I" for call in _list_calls(syntax))
        if not has_identity and all(map(_is_smooth, node.walk())):
            return node
    raise FormulaError(
        f"{text!r} is not an equation in smooth functions of the terms. {BACKTICK_HINT}"
    )


def _is_smooth(node: Node) -> bool:
    if node.op == "constant":
        return not isinstance(node.value, str)
    return node.op == "column" or node.op in _SMOOTH_OPS


def _convert_equation(equation: Node, text: str) -> Restriction:
    arguments: list[LinearCombination] = []

    def replace_linear_parts(node: Node) -> Node:
        try:
            combination = _extract_coefficients(node)
        except FormulaError:
            return Node(node.op, tuple(map(replace_linear_parts, node.args)))
        if not any(weight for term, weight in combination.items() if term):
            return Node("constant", value=combination.get(CONSTANT, 0.0))
        arguments.append(combination)
        return make_column_node(str(len(arguments) - 1))

    function = replace_linear_parts(equation)
    if not arguments:
        raise FormulaError(f"{text!r} does not restrict any term")
    is_linear = function.op == "column"
    if sum(isinstance(name, TermPattern) for name in equation.columns) > is_linear:
        raise FormulaError(
            f'{text!r}: the other side of a pattern must be linear and no pattern, as in "reg* = 0"'
        )
    return arguments[0] if is_linear else NonlinearRestriction(function, arguments)


def _extract_coefficients(node: Node) -> LinearCombination:
    if node.op == "column":
        return {node.value: 1.0}
    if node.op == "constant" and not isinstance(node.value, str):
        return {CONSTANT: node.value}
    if node.op in ("+", "-", "*", "/"):
        left, right = map(_extract_coefficients, node.args)
        if node.op in "+-":
            return _add_scaled(left, right, 1 if node.op == "+" else -1)
        if node.op == "*" and set(left) == {CONSTANT}:
            return _add_scaled({}, right, left[CONSTANT])
        if set(right) == {CONSTANT} and (factor := right[CONSTANT]):
            return _add_scaled({}, left, factor if node.op == "*" else 1 / factor)
    if node.op in _SMOOTH_OPS and not node.columns and node.op != "/":
        function = np.power if node.op == "**" else FUNCTIONS[node.op][0]
        with np.errstate(all="ignore"):
            value = function(*(_extract_coefficients(part)[CONSTANT] for part in node.args))
        if np.isfinite(value):
            return {CONSTANT: float(value)}
    raise FormulaError


def _add_scaled(
    left: LinearCombination, right: LinearCombination, factor: float
) -> LinearCombination:
    """Return the linear combination `left + factor * right`."""
    return {term: left.get(term, 0) + factor * right.get(term, 0) for term in [*left, *right]}
