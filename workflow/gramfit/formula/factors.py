"""The operands of a formula: a column, or a call such as log(x), C(g) or i(t, d, ref=0)."""

import ast
import functools
from dataclasses import dataclass, field
from typing import Any

from gramfit.errors import FormulaError
from gramfit.formula.cohorts import NEVER_TREATED, SUNAB
from gramfit.formula.expression import (
    Node,
    convert_tree,
    find_patterns,
    get_function_name,
    make_column_node,
    parse_call_options,
    parse_literal,
)
from gramfit.formula.functions import BASIS_TRANSFORMS
from gramfit.formula.syntax import SyntaxTree, parse_syntax
from gramfit.pickling import CompactPickleMixin

_TREATMENT_CONTRASTS = ("contr.treatment", "Treatment")


@dataclass(frozen=True, slots=True)
class Factor(CompactPickleMixin):
    """An operand of a formula. Factors that give the same columns are equal, however written."""

    name: str = field(compare=False)
    node: Node = field(compare=False)
    is_categorical: bool = field(default=False, compare=False)  # regardless of column type
    references: tuple[Any, ...] = field(default=(), compare=False)
    level_order: tuple[Any, ...] = field(
        default=(), compare=False
    )  # the explicit level order, if any
    period_name: str = field(default="", compare=False)  # for i() and sunab(), the period's name
    multiplier: Factor | None = field(default=None, compare=False)  # the second argument of i()
    identity_key: str = field(init=False, repr=False)  # the fields above as text, for fast equality

    def __post_init__(self) -> None:
        level_options = (
            self.is_categorical,
            self.references,
            self.level_order,
            bool(self.period_name),
        )
        is_column = self.node.op == "column" and not (self.multiplier or any(level_options))
        parts = self.node, level_options, self.multiplier and self.multiplier.identity_key
        identity_key = repr(self.node.value if is_column else parts)
        object.__setattr__(self, "identity_key", identity_key)

    @property
    def columns(self) -> tuple[str, ...]:
        return self.node.columns + (self.multiplier.columns if self.multiplier else ())

    @property
    def transforms(self) -> tuple[Node, ...]:
        return self.node.transforms + (self.multiplier.transforms if self.multiplier else ())

    @property
    def required_expressions(self) -> tuple[Node, ...]:
        return self.node.required_expressions + (
            self.multiplier.required_expressions if self.multiplier else ()
        )

    @property
    def is_staggered(self) -> bool:
        return self.node.op == SUNAB

    def subtract_offset(self, offset: Factor) -> Factor:
        """Return this response minus `offset`, under the same name."""
        return Factor(self.name, Node("-", (self.node, offset.node)))

    @property
    def offset(self) -> Factor | None:
        """The offset that was subtracted from this response, if any."""
        subtrahend = self.node.args[-1] if self.node.op == "-" else None
        return (
            Factor(subtrahend.text, subtrahend)
            if subtrahend and subtrahend.op == "offset"
            else None
        )

    @property
    def observed_node(self) -> Node:
        """The response as written, before any offset is subtracted."""
        return self.node.args[0] if self.offset else self.node


Term = tuple[Factor, ...]


@functools.lru_cache(maxsize=20_000)
def make_column_factor(name: str) -> Factor:
    """Return the factor for the untransformed column `name`."""
    return Factor(name, make_column_node(name))


@functools.lru_cache(maxsize=20_000)
def parse_factors(text: str) -> tuple[Factor, ...]:
    """Parse `text` into one factor or, for a raw polynomial, one per power."""
    syntax = parse_syntax(text)
    tree = syntax.tree
    name = get_function_name(syntax, tree) if isinstance(tree, ast.Call) else ""
    if isinstance(tree, ast.Call) and name in _TERM_PARSERS:
        return (_TERM_PARSERS[name](syntax, tree),)
    node = convert_tree(syntax, tree)
    if not (node.columns or find_patterns(node)):
        raise FormulaError(f"{text} uses no column")
    for descendant in node.walk():
        if descendant.op in BASIS_TRANSFORMS and descendant is not node:
            raise FormulaError(
                f"{descendant.text} has several columns, so it must be a term of its own"
            )
    if isinstance(tree, ast.Call) and name == "poly" and dict(node.value)["raw"]:
        return _build_power_factors(syntax, tree.args[0], int(dict(node.value)["degree"]))
    return (Factor(syntax.unparse(tree), node, bool(node.labels)),)


def _parse_operand(syntax: SyntaxTree, tree: ast.expr) -> Factor:
    node = convert_tree(syntax, tree)
    if any(inner.op in BASIS_TRANSFORMS for inner in node.transforms) or not (
        node.columns or find_patterns(node)
    ):
        raise FormulaError(f"{syntax.unparse(tree)} must give one value for each row")
    name = node.value if isinstance(tree, ast.Name) else syntax.unparse(tree)
    return Factor(name, node, bool(node.labels))


def _build_power_factors(syntax: SyntaxTree, base: ast.expr, degree: int) -> tuple[Factor, ...]:
    first = _parse_operand(syntax, base)
    if not isinstance(base, ast.Name | ast.Call):
        first = Factor(f"I({first.name})", first.node)
    powers = [ast.BinOp(base, ast.Pow(), ast.Constant(power)) for power in range(2, degree + 1)]
    return first, *(
        Factor(f"I({syntax.unparse(power)})", convert_tree(syntax, power)) for power in powers
    )


def _parse_categorical(syntax: SyntaxTree, call: ast.Call) -> Factor:
    arguments = dict(zip(("data", "contrasts"), call.args))
    arguments |= {
        syntax.get_name(keyword.arg) if keyword.arg else "**": keyword.value
        for keyword in call.keywords
    }
    data, contrasts = arguments.pop("data", None), arguments.pop("contrasts", None)
    order = (
        _to_tuple(parse_literal(syntax, arguments.pop("levels"))) if "levels" in arguments else ()
    )
    references = [
        parse_literal(syntax, arguments.pop(key)) for key in ("ref", "base") if key in arguments
    ]
    if contrasts is not None:
        references += _parse_treatment_reference(syntax, contrasts)
    if data is None or arguments or len(call.args) > 2 or len(references) > 1:
        raise FormulaError(
            f'{syntax.unparse(call)}: write C(g), C(g, ref="b") or C(g, levels=[...])'
        )
    return Factor(
        syntax.unparse(call), _parse_operand(syntax, data).node, True, tuple(references), order
    )


def _parse_treatment_reference(syntax: SyntaxTree, contrasts: ast.expr) -> list[Any]:
    if (
        isinstance(contrasts, ast.Call)
        and get_function_name(syntax, contrasts) in _TREATMENT_CONTRASTS
    ):
        contrast_options = parse_call_options(
            syntax, contrasts, {"base": None, "reference": None}, operand_count=0
        )
        return [value for value in contrast_options.values() if value is not None]
    if syntax.unparse(contrasts) in _TREATMENT_CONTRASTS:
        return []
    raise FormulaError(
        f"{syntax.unparse(contrasts)} is not allowed: categories use treatment coding, "
        'as in C(g, ref="b")'
    )


def _parse_event(syntax: SyntaxTree, call: ast.Call) -> Factor:
    variable_count = min(max(len(call.args), 1), 2)
    reference = parse_call_options(syntax, call, {"ref": None}, operand_count=variable_count)["ref"]
    period, *multipliers = (
        _parse_operand(syntax, argument) for argument in call.args[:variable_count]
    )
    return Factor(
        syntax.unparse(call),
        period.node,
        is_categorical=True,
        references=_to_tuple(reference),
        period_name=period.name,
        multiplier=multipliers[0] if multipliers else None,
    )


def _parse_sunab(syntax: SyntaxTree, call: ast.Call) -> Factor:
    references = _to_tuple(parse_call_options(syntax, call, {"ref": -1.0}, operand_count=2)["ref"])
    if not references or not all(isinstance(reference, float) for reference in references):
        raise FormulaError(f"{syntax.unparse(call)}: `ref` is a time since treatment, such as -1")
    cohort, period = (_parse_operand(syntax, argument) for argument in call.args[:2])
    cohort_or_never = Node("coalesce", (cohort.node, Node("constant", value=NEVER_TREATED)))
    cells = Node(SUNAB, (cohort_or_never, period.node))
    return Factor(syntax.unparse(call), cells, True, references, period_name=period.name)


def _parse_offset(syntax: SyntaxTree, call: ast.Call) -> Factor:
    parse_call_options(syntax, call, {})
    if (amount := _parse_operand(syntax, call.args[0])).is_categorical:
        raise FormulaError(f"{syntax.unparse(call)}: an offset must be a number, not labels")
    return Factor(syntax.unparse(call), Node("offset", (amount.node,), text=syntax.unparse(call)))


def sum_offsets(offsets: list[Factor]) -> Factor:
    """Return one offset factor that is the sum of `offsets`."""
    name = " + ".join(offset.name for offset in offsets)
    return Factor(name, Node("offset", tuple(offset.node.args[0] for offset in offsets), text=name))


_TERM_PARSERS = {
    "C": _parse_categorical,
    "i": _parse_event,
    SUNAB: _parse_sunab,
    "offset": _parse_offset,
}


def _to_tuple(value: Any) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) else () if value is None else (value,)
