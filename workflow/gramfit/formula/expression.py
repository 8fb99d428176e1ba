"""Parses row-wise expressions into trees of allowed operations, and rejects all others."""

import ast
import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from gramfit import limits
from gramfit.errors import FormulaError, LimitError, suggest_name
from gramfit.formula import syntax_hints
from gramfit.formula.cuts import CUT_OPTIONS, parse_cut_levels
from gramfit.formula.functions import (
    AGGREGATE_FUNCTIONS,
    DATE_PARTS,
    FUNCTIONS,
    SHIFT_FUNCTIONS,
    TRANSFORMS,
)
from gramfit.formula.syntax import SyntaxTree, parse_syntax
from gramfit.pickling import CompactPickleMixin

_OPERATORS: dict[type, str] = {
    ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Pow: "**",
    ast.FloorDiv: "//", ast.Mod: "%", ast.And: "and", ast.Or: "or",
    ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=",
}  # fmt: skip
NA = "NA"  # the operation that gives a missing value
PATTERN = "columns"  # a placeholder for the matching columns until the dataset is known
_TERM_FUNCTIONS = ("C", "i", "sunab", "offset", PATTERN)
_UNARY_FUNCTIONS = ("I", "isna", *DATE_PARTS)
_MISSING_TOLERANT_OPS = (
    "and",
    "or",
    "where",
    "coalesce",
    "isna",
)  # may have a value where an operand is missing


@dataclass(frozen=True)
class Node(CompactPickleMixin):
    """A node of an expression tree.

    `op` is "column", "constant", "in", an operator, a function or a transform.
    """

    op: str
    args: tuple[Node, ...] = ()
    value: Any = None  # a name, a constant, the choices of "in", or the options of a call
    text: str = field(default="", compare=False, repr=False)  # a transform, as it was written

    def __hash__(self) -> int:
        return hash((self.op, self.value, len(self.args)))  # faster than a recursive hash

    def walk(self) -> Iterator[Node]:
        """Yield the nodes of this tree in post-order."""
        for argument in self.args:
            yield from argument.walk()
        yield self

    @property
    def labels(self) -> tuple[str, ...]:
        """The labels of the values 0, 1, 2, ... of a `cut` node; empty for other nodes."""
        return self.value[1] if self.op == "cut" else ()

    # A bare column caches nothing: a screen has very many, and their properties are trivial.

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.value,) if self.op == "column" else self._columns

    @property
    def transforms(self) -> tuple[Node, ...]:
        return () if self.op == "column" else self._transforms

    @property
    def has_na(self) -> bool:
        return self.op != "column" and self._has_na

    @property
    def required_expressions(self) -> tuple[Node, ...]:
        """The subexpressions, mostly columns, whose missing values make this node missing."""
        return (
            (self,)
            if self.op in ("column", NA, *_MISSING_TOLERANT_OPS)
            else self._required_expressions
        )

    @functools.cached_property
    def _columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(node.value for node in self.walk() if node.op == "column"))

    @functools.cached_property
    def _transforms(self) -> tuple[Node, ...]:
        return tuple(node for node in self.walk() if node.op in TRANSFORMS)

    @functools.cached_property
    def _has_na(self) -> bool:
        return any(node.op == NA for node in self.walk())

    @functools.cached_property
    def _required_expressions(self) -> tuple[Node, ...]:
        return tuple(
            dict.fromkeys(
                required for argument in self.args for required in argument.required_expressions
            )
        )


PI = Node("constant", value=math.pi)
BARE_PI = Node("column", value="pi")  # which binding turns into PI, unless there is such a column


@functools.lru_cache(maxsize=20_000)
def make_column_node(name: str) -> Node:
    """Return the node that refers to column `name`."""
    return Node("column", value=name)


@functools.lru_cache(maxsize=1024)
def parse_rowwise(text: str) -> Node:
    """Parse `text`, which selects or weights rows and so cannot depend on the fitted rows."""
    return convert_rowwise(parse_syntax(text))


def convert_rowwise(syntax: SyntaxTree) -> Node:
    """Convert `syntax` to a node; raise FormulaError if it has a transform or a column pattern."""
    node = convert_tree(syntax, syntax.tree)
    if node.transforms:
        raise FormulaError(f"{node.transforms[0].text} can only be used in a formula")
    if patterns := find_patterns(node):
        raise FormulaError(f"{patterns[0].text} can only be used in a formula")
    return node


def find_patterns(node: Node) -> list[Node]:
    """Return the `columns(...)` nodes in `node`."""
    return (
        []
        if node.op == "column"
        else [descendant for descendant in node.walk() if descendant.op == PATTERN]
    )


def convert_tree(syntax: SyntaxTree, tree: ast.expr) -> Node:
    """Convert the Python syntax `tree` to a node; raise FormulaError for unsupported syntax."""

    def convert_arguments(*trees: ast.expr) -> tuple[Node, ...]:
        return tuple(_convert_argument(syntax, subtree) for subtree in trees)

    match tree:
        case ast.Name(id=name) if syntax.is_bare(name, NA):
            return Node(NA)
        case ast.Name(id=name) if syntax.is_bare(name, "pi"):
            return BARE_PI
        case ast.Name(id=name) if syntax.is_bare(name, "np.pi"):
            return PI
        case ast.Name(id=name):
            return make_column_node(syntax.get_name(name))
        case ast.Constant(value=int() | float() | str()):
            return Node("constant", value=parse_literal(syntax, tree))
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
            return Node(_OPERATORS[type(op)], convert_arguments(left, right))
        case ast.UnaryOp(op=ast.UAdd(), operand=operand):
            return convert_tree(syntax, operand)
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() | float())):
            return Node("constant", value=parse_literal(syntax, tree))
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return Node("*", (Node("constant", value=-1.0), *convert_arguments(operand)))
        case ast.UnaryOp(op=ast.Not(), operand=operand):
            return Node("not", convert_arguments(operand))
        case ast.BoolOp(op=op, values=values):
            return Node(_OPERATORS[type(op)], convert_arguments(*values))
        case ast.IfExp(test=test, body=body, orelse=otherwise):
            return Node("where", convert_arguments(test, body, otherwise))
        case ast.Compare(left=left, ops=ops, comparators=comparators):
            comparisons = [
                _convert_comparison(syntax, *comparison)
                for comparison in zip([left, *comparators], ops, comparators)
            ]
            return comparisons[0] if len(comparisons) == 1 else Node("and", tuple(comparisons))
        case ast.Call():
            return _convert_call(syntax, tree)
    raise _make_unsupported_error(
        syntax.unparse(tree), syntax_hints.get_operator_hint(syntax.unparse(tree))
    )


def _convert_argument(syntax: SyntaxTree, tree: ast.expr) -> Node:
    if (node := convert_tree(syntax, tree)).op == "cut":
        raise FormulaError(f"{node.text} gives labels, so it cannot be part of an expression")
    return node


def parse_literal(syntax: SyntaxTree, tree: ast.expr) -> Any:
    """Return the value of `tree`, which must be a literal number, label or flat list."""
    match tree:
        case ast.Constant(value=None | bool() | str() as value):
            return value
        case ast.Constant(value=int() | float() as number) if abs(number) < 1e308:
            # An integer that a float cannot hold, such as a long id, keeps its digits.
            return float(number) if float(number) == number else number
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() | float()) as operand):
            return -parse_literal(syntax, operand)
        case ast.List(elts=items) | ast.Tuple(elts=items) | ast.Set(elts=items):
            if all(not isinstance(item, ast.List | ast.Tuple | ast.Set) for item in items):
                return tuple(parse_literal(syntax, item) for item in items)
    text = syntax.unparse(tree)
    hint = syntax_hints.get_literal_hint(text)
    raise FormulaError(
        f"{text} must be a number, a quoted label or a list of these. {hint}".strip()
    )


def get_function_name(syntax: SyntaxTree, call: ast.Call) -> str:
    """Return the function name of `call`, without any `np.` or `numpy.` prefix."""
    return syntax.unparse(call.func).removeprefix("np.").removeprefix("numpy.")


def parse_call_options(
    syntax: SyntaxTree, call: ast.Call, defaults: dict[str, Any], operand_count: int = 1
) -> dict[str, Any]:
    """Merge into `defaults` the literal options of `call` after `operand_count` arguments."""
    name = get_function_name(syntax, call)
    if not operand_count <= len(call.args) <= operand_count + len(defaults):
        raise FormulaError(f"{syntax.unparse(call)} has the wrong number of arguments")
    option_trees = dict(zip(defaults, call.args[operand_count:]))
    for keyword in call.keywords:
        key = syntax.get_name(keyword.arg) if keyword.arg else "**"
        if key not in defaults or key in option_trees:
            hint = syntax_hints.get_option_hint(key) or suggest_name(key, defaults)
            raise FormulaError(f"{name}() cannot take {key!r} here. {hint}")
        option_trees[key] = keyword.value
    return defaults | {key: parse_literal(syntax, tree) for key, tree in option_trees.items()}


def _convert_comparison(syntax: SyntaxTree, left: ast.expr, op: ast.cmpop, right: ast.expr) -> Node:
    if not isinstance(op, ast.In | ast.NotIn):
        sides = _convert_argument(syntax, left), _convert_argument(syntax, right)
        if Node(NA) in sides:
            raise FormulaError("a comparison with NA is never true. Test for it with isna(x).")
        return Node(_OPERATORS[type(op)], sides)
    choices = parse_literal(syntax, right)
    choices = choices if isinstance(choices, tuple) else (choices,)
    if None in choices:
        raise _make_unsupported_error("None", "")
    membership = Node("in", (_convert_argument(syntax, left),), choices)
    return membership if isinstance(op, ast.In) else Node("not", (membership,))


def _convert_call(syntax: SyntaxTree, call: ast.Call) -> Node:
    name = get_function_name(syntax, call)
    if name in SHIFT_FUNCTIONS or (name in AGGREGATE_FUNCTIONS and syntax.allows_aggregates):
        for argument in call.args[:1]:
            convert_tree(syntax, argument)  # validates the argument before any data is read
        return make_column_node(syntax.unparse(call).removeprefix("np.").removeprefix("numpy."))
    if name in TRANSFORMS:
        call_options = parse_call_options(syntax, call, TRANSFORMS[name])
        _check_options(syntax.unparse(call), call_options)
        return Node(
            name,
            (_convert_argument(syntax, call.args[0]),),
            tuple(call_options.items()),
            syntax.unparse(call),
        )
    if name == "cut":
        levels = parse_cut_levels(
            syntax.unparse(call), parse_call_options(syntax, call, CUT_OPTIONS)
        )
        return Node(name, (_convert_argument(syntax, call.args[0]),), levels, syntax.unparse(call))
    if name == "Q" and len(call.args) == 1:
        return make_column_node(str(parse_literal(syntax, call.args[0])))
    if name == PATTERN:
        match call:
            case ast.Call(args=[ast.Constant(value=str() as pattern)], keywords=[]) if pattern:
                return Node(PATTERN, value=pattern, text=syntax.unparse(call))
        raise FormulaError(
            f'{syntax.unparse(call)}: give one pattern in quotes, as in columns("reg*")'
        )
    if name in _TERM_FUNCTIONS:
        raise FormulaError(f"{name}() makes a term, and cannot be part of an expression")
    if name not in (*FUNCTIONS, *_UNARY_FUNCTIONS):
        known_functions = [
            *FUNCTIONS,
            *TRANSFORMS,
            *_UNARY_FUNCTIONS,
            *_TERM_FUNCTIONS,
            *SHIFT_FUNCTIONS,
            "cut",
        ]
        raise _make_unsupported_error(
            f"{name}()",
            syntax_hints.get_call_hint(name, _format_arguments(syntax, call), known_functions),
        )
    allowed_counts = FUNCTIONS[name][1] if name in FUNCTIONS else range(1, 2)
    if call.keywords or len(call.args) not in allowed_counts:
        hint = syntax_hints.get_arguments_hint(name, _format_arguments(syntax, call))
        raise FormulaError(
            f"{syntax.unparse(call)} has the wrong number of arguments. {hint}".strip()
        )
    arguments = tuple(_convert_argument(syntax, argument) for argument in call.args)
    return arguments[0] if name == "I" else Node(name, arguments)


def _format_arguments(syntax: SyntaxTree, call: ast.Call) -> list[str]:
    """Return the text of each argument of `call`, without keywords."""
    return [
        syntax.unparse(tree) for tree in (*call.args, *(keyword.value for keyword in call.keywords))
    ]


def _check_options(text: str, call_options: dict[str, Any]) -> None:
    for key, value in call_options.items():
        numbers = value if key == "knots" and isinstance(value, tuple) else [value]
        if value is not None and any(not isinstance(item, int | float) for item in numbers):
            raise FormulaError(f"{text}: `{key}` must be a number")
    degree, df = call_options.get("degree", 1), call_options.get("df")
    if not degree or degree != int(degree) or degree < 1:
        raise FormulaError(f"{text}: the degree must be a whole number, 1 or more")
    if degree > limits.MAX_POLYNOMIAL_DEGREE:
        limit = limits.MAX_POLYNOMIAL_DEGREE
        raise LimitError(f"{text}: the degree is past the limit of {limit}. Use bs(x, df=...).")
    if df is not None and (call_options["knots"] is not None or not degree <= df == int(df)):
        raise FormulaError(f"{text}: give either `knots`, or a whole `df` of at least {degree:g}")
    if df is not None and df > limits.MAX_DESIGN_COLUMNS:
        raise LimitError(f"{text}: `df` is past the limit of {limits.MAX_DESIGN_COLUMNS:,} columns")


def _make_unsupported_error(construct: str, hint: str) -> FormulaError:
    if construct == "None":
        hint = "Test for a missing value with isna(x)."
    rule = "only the listed row-wise operations and transforms are"
    return FormulaError(f"{construct} is not allowed: {rule}. {hint}".strip())
