"""Calls that read other rows: lags and, in dataset steps, aggregates.

In an expression such a call is a column whose name is the call's text. The dataset computes the
column when that name is requested, so all other code that handles expressions stays row-wise.
"""

import ast
import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace

from gramfit import limits
from gramfit.errors import FormulaError, LimitError
from gramfit.formula.expression import (
    Node,
    convert_rowwise,
    convert_tree,
    get_function_name,
    parse_call_options,
    parse_literal,
)
from gramfit.formula.functions import AGGREGATE_FUNCTIONS, SHIFT_FUNCTIONS
from gramfit.formula.syntax import SyntaxTree, parse_syntax


@dataclass(frozen=True)
class ShiftCall:
    """A call of `lag`, `lead` or `diff`."""

    function: str
    argument: Node
    periods: int


@dataclass(frozen=True)
class AggregateCall:
    """A call of an aggregate function, such as `mean(x, by=g)`."""

    function: str
    argument: Node | None  # None in count()
    probability: float | None  # of a quantile
    group_columns: tuple[str, ...]


@functools.lru_cache(maxsize=1024)
def parse_step_expression(text: str) -> Node:
    """Parse the expression `text` of a dataset step, where aggregates are allowed."""
    return convert_rowwise(replace(parse_syntax(text), allows_aggregates=True))


@functools.lru_cache(maxsize=1024)
def parse_cross_row_call(name: str) -> ShiftCall | AggregateCall | None:
    """Parse the column `name` as a shift or aggregate call; return None if it is not one."""
    if not name.endswith(")") or name.partition("(")[0] not in (
        *SHIFT_FUNCTIONS,
        *AGGREGATE_FUNCTIONS,
    ):
        return None
    syntax = replace(parse_syntax(name), allows_aggregates=True)
    if not isinstance(call := syntax.tree, ast.Call):
        return None
    return (
        _parse_shift(syntax, call)
        if get_function_name(syntax, call) in SHIFT_FUNCTIONS
        else _parse_summary(syntax, call)
    )


def iter_cross_row_calls(node: Node | None) -> Iterator[ShiftCall | AggregateCall]:
    """Yield the shift and aggregate calls in `node`, including nested ones."""
    for call in filter(None, map(parse_cross_row_call, node.columns if node else ())):
        yield call
        yield from iter_cross_row_calls(call.argument)


def list_source_columns(name: str) -> list[str]:
    """Return `name` and, if it spells a call such as lag(x), the columns of its argument."""
    call = parse_cross_row_call(name)
    arguments = call.argument.columns if call and call.argument else ()
    return [name, *(source for argument in arguments for source in list_source_columns(argument))]


def has_lags(node: Node) -> bool:
    return any(isinstance(call, ShiftCall) for call in list(iter_cross_row_calls(node)))


def _parse_shift(syntax: SyntaxTree, call: ast.Call) -> ShiftCall:
    periods = parse_call_options(syntax, call, {"k": 1.0})["k"]
    if not isinstance(periods, float) or periods < 0 or periods % 1:
        raise FormulaError(
            f"{syntax.unparse(call)}: the periods `k` must be a whole number, 0 or more, "
            f"got {periods!r}"
        )
    if periods > limits.MAX_LAGS:
        raise LimitError(f"{syntax.unparse(call)} is past the limit of {limits.MAX_LAGS:,} periods")
    return ShiftCall(get_function_name(syntax, call), _convert_argument(syntax, call), int(periods))


def _parse_summary(syntax: SyntaxTree, call: ast.Call) -> AggregateCall:
    function, text, group_keys = get_function_name(syntax, call), syntax.unparse(call), []
    for keyword in call.keywords:
        if not keyword.arg or syntax.get_name(keyword.arg) != "by":
            raise FormulaError(f"{text}: a summary's only option is by=. It skips missing values.")
        group_keys = (
            keyword.value.elts
            if isinstance(keyword.value, ast.List | ast.Tuple)
            else [keyword.value]
        )
    if len(call.args) not in {"count": (0, 1), "quantile": (2,)}.get(function, (1,)):
        is_extremum = function in ("min", "max")
        hint = f" For the row-wise value, write {function}imum(a, b)." if is_extremum else ""
        raise FormulaError(f"{text} has the wrong number of arguments.{hint}")
    probability = parse_literal(syntax, call.args[1]) if function == "quantile" else None
    if function == "quantile" and not (isinstance(probability, float) and 0 <= probability <= 1):
        raise FormulaError(f"{text}: the probability must be between 0 and 1")
    key_nodes = [convert_tree(syntax, key) for key in group_keys]
    if not all(
        key.op in ("column", "constant") and isinstance(key.value, str) for key in key_nodes
    ):
        raise FormulaError(f"{text}: by= takes a column, or a list of columns")
    argument = _convert_argument(syntax, call) if call.args else None
    return AggregateCall(function, argument, probability, tuple(key.value for key in key_nodes))


def _convert_argument(syntax: SyntaxTree, call: ast.Call) -> Node:
    node = convert_tree(syntax, call.args[0])
    if node.transforms:
        raise FormulaError(
            f"{node.transforms[0].text} cannot be inside {get_function_name(syntax, call)}()"
        )
    return node
