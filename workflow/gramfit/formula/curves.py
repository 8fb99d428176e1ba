"""Nonlinear formulas, whose right side is arithmetic in the data's columns and named parameters."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from gramfit.config.spec import FitKeys
from gramfit.errors import FormulaError, suggest_name
from gramfit.formula.binding import IDENTITY_BINDER, ColumnBinder
from gramfit.formula.expression import Node, convert_tree, find_patterns
from gramfit.formula.factors import Factor
from gramfit.formula.functions import BASIS_TRANSFORMS
from gramfit.formula.mean_function import PARAMETER, MeanFunction, has_parameters
from gramfit.formula.named_curves import NAMED_CURVES
from gramfit.formula.parse import Formula, parse_formula, parse_unbound
from gramfit.formula.syntax import QUOTED_PATTERN, parse_syntax

type ColumnLister = Callable[[bool], list[str]]
_SIDES = re.compile(f"((?:{QUOTED_PATTERN}|[^~])*+)~(.*)", re.DOTALL)


def parse_spec_formula(
    spec: FitKeys, all_columns: ColumnLister | None = None, binder: ColumnBinder = IDENTITY_BINDER
) -> Formula:
    """Parse `spec.formula`: as a curve if `spec` has `curve` or `parameters`, else as terms.

    A curve's `terms` are its covariates, the largest subexpressions without a parameter. They
    determine which rows are complete, and have no coefficients.
    """
    if spec.curve:
        return _build_named_curve(spec, parse_formula(spec.formula, all_columns, binder))
    if spec.parameters:
        return _parse_written_curve(spec, all_columns, binder)
    if all_columns is None:
        return parse_unbound(spec.formula)
    return parse_formula(spec.formula, all_columns, binder)


def _build_named_curve(spec: FitKeys, formula: Formula) -> Formula:
    assert spec.curve
    named, factors = NAMED_CURVES[spec.curve], formula.factors
    is_number = len(factors) == len(formula.terms) == 1 and not factors[0].is_categorical
    if not is_number or formula.effects or formula.instruments or _has_basis(factors[0].node):
        raise FormulaError(
            f"`curve: {spec.curve}` takes one numeric variable, as in `y ~ x`. For a curve in each "
            "group use `by`; for any other, write it out and name its `parameters`."
        )
    for name in spec.parameters.keys() - set(named.parameter_names):
        hint = suggest_name(name, named.parameter_names)
        raise FormulaError(f"`curve: {spec.curve}` has no parameter {name!r}. {hint}")
    replacements = _make_parameter_nodes(named.parameter_names) | {"x": factors[0].node}
    node = _substitute_columns(_parse_arithmetic(named.expression), replacements)
    curve = MeanFunction(node, named.parameter_names)
    return replace(formula, has_intercept=False, curve=curve)


def _parse_written_curve(
    spec: FitKeys, all_columns: ColumnLister | None, binder: ColumnBinder
) -> Formula:
    if not (sides := _SIDES.fullmatch(spec.formula)):
        raise FormulaError("write it as `response ~ expression`, as in `y ~ a * exp(b * x)`")
    responses = parse_formula(f"{sides[1]} ~ 1", all_columns, binder).responses
    node, names = _parse_arithmetic(sides[2]), tuple(spec.parameters)
    if node.op == "or":
        raise FormulaError(
            "with `parameters`, the right side is arithmetic, so it takes no fixed effects or "
            "instruments after |. For a curve in each group, use `by`."
        )
    for name in names:
        if name not in node.columns:
            raise FormulaError(f"the formula does not use parameter {name!r} of `parameters`")
    node = _substitute_columns(node, _make_parameter_nodes(names))
    if _has_basis(node) or find_patterns(node):
        raise FormulaError("with `parameters`, each part of the formula must be a single column")
    for transform in filter(has_parameters, node.transforms):
        raise FormulaError(f"{transform.text} cannot contain a parameter")
    node = binder.bind_node(node)
    if not (covariates := dict.fromkeys(_iter_covariates(node))):
        raise FormulaError("the right side has only parameters, and no column of the data")
    terms = tuple((covariate,) for covariate in covariates)
    return Formula(responses, terms, False, (), curve=MeanFunction(node, names))


def _parse_arithmetic(text: str) -> Node:
    syntax = parse_syntax(text)
    return convert_tree(syntax, syntax.tree)


def _has_basis(node: Node) -> bool:
    return any(transform.op in BASIS_TRANSFORMS for transform in node.transforms)


def _make_parameter_nodes(names: Sequence[str]) -> dict[str, Node]:
    return {name: Node(PARAMETER, value=index) for index, name in enumerate(names)}


def _substitute_columns(node: Node, replacements: Mapping[str, Node]) -> Node:
    if node.op == "column":
        return replacements.get(node.value, node)
    return replace(node, args=tuple(_substitute_columns(part, replacements) for part in node.args))


def _iter_covariates(node: Node) -> Iterator[Factor]:
    if has_parameters(node):
        for argument in node.args:
            yield from _iter_covariates(argument)
    elif node.columns:
        yield Factor(node.text or ", ".join(node.columns), node)
