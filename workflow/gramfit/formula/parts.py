"""The parts of `responses ~ terms | effects | instrumented ~ instruments`."""

import itertools
from dataclasses import dataclass, field

from gramfit.errors import FormulaError
from gramfit.formula.cross_row_calls import ShiftCall, parse_cross_row_call
from gramfit.formula.factors import Factor, Term
from gramfit.formula.tokens import Token

_INSTRUMENT_SYNTAX = "instruments as `y ~ x | price ~ cost`, or `y ~ x | firm | price ~ cost`"


@dataclass(frozen=True)
class FormulaParts:
    """The tokens of each part of a formula."""

    responses: list[Token]
    terms: list[Token]
    effects: list[Token]
    endogenous: list[Token] = field(default_factory=list)
    instruments: list[Token] = field(default_factory=list)


def split_formula(tokens: list[Token]) -> FormulaParts:
    """Split a formula's `tokens` at `~` and `|`."""
    _check_brackets(tokens)
    responses, *sides = split_tokens(tokens, "~")
    if len(sides) not in (1, 2) or not (responses and all(sides)):
        raise FormulaError(f"write it as `response ~ terms`, with one ~; and {_INSTRUMENT_SYNTAX}")
    terms, *after_bars = split_tokens(sides[0], "|")
    first_stage = []
    if len(sides) == 2:
        if not (after_bars and after_bars[-1]) or "|" in sides[1]:
            raise FormulaError(f"it has more than one ~. Write {_INSTRUMENT_SYNTAX}")
        first_stage = [after_bars.pop(), sides[1]]
    if len(after_bars) > 1 or not (terms and all(after_bars)):
        raise FormulaError(
            f"write fixed effects as `y ~ x | firm + year`, with one |; and {_INSTRUMENT_SYNTAX}"
        )
    return FormulaParts(responses, terms, after_bars[0] if after_bars else [], *first_stage)


def split_tokens(tokens: list[Token], operator: str) -> list[list[Token]]:
    """Split `tokens` at each occurrence of `operator`."""
    parts: list[list[Token]] = [[]]
    for token in tokens:
        if token == operator:
            parts.append([])
        else:
            parts[-1].append(token)
    return parts


def _check_brackets(tokens: list[Token]) -> None:
    depths = itertools.accumulate((token == "(") - (token == ")") for token in tokens)
    nested_tokens = (
        {token for token, depth in zip(tokens, depths) if depth > 0} if ")" in tokens else ()
    )
    if "~" in nested_tokens:
        raise FormulaError(f"write {_INSTRUMENT_SYNTAX}, without brackets")
    if "|" in nested_tokens:
        raise FormulaError("a random term, such as (1 | g), has unbalanced parentheses")


def select_excluded_instruments(
    responses: tuple[Factor, ...],
    exogenous: tuple[Term, ...],
    instrumented: tuple[Term, ...],
    instruments: tuple[Term, ...],
) -> tuple[Term, ...]:
    """Validate an IV formula, and return the `instruments` that are not among `exogenous`."""
    if not instrumented:
        raise FormulaError(f"it names no term to instrument. Write {_INSTRUMENT_SYNTAX}")
    if any(factor.node.op == "offset" for term in instrumented + instruments for factor in term):
        raise FormulaError("an offset belongs before the first |")
    included = set(map(frozenset, exogenous))
    terms_by_role = {
        "among the other terms": included,
        "an instrument": set(map(frozenset, instruments)),
        "the response": {frozenset([response]) for response in responses},
    }
    for term, (role, role_terms) in itertools.product(instrumented, terms_by_role.items()):
        if frozenset(term) in role_terms:
            name = _format_term(term)
            raise FormulaError(f"{name} is instrumented, so it cannot also be {role}")
    _check_exogenous(exogenous, instrumented, instruments)
    return tuple(term for term in instruments if frozenset(term) not in included)


def _check_exogenous(
    exogenous: tuple[Term, ...], instrumented: tuple[Term, ...], instruments: tuple[Term, ...]
) -> None:
    """Refuse an exogenous term or instrument that has every variable of an instrumented term."""
    endogenous = [(term, _collect_variables(term)) for term in instrumented]
    for term in exogenous + instruments:
        variables = _collect_variables(term)
        for endogenous_term, endogenous_variables in endogenous:
            if endogenous_variables and endogenous_variables <= variables:
                remedy = (
                    "must be instrumented too, as in `y ~ g | x + x:g ~ z + z:g`"
                    if term in exogenous
                    else "cannot be an instrument"
                )
                raise FormulaError(
                    f"{_format_term(term)} depends on {_format_term(endogenous_term)}, which is "
                    f"instrumented, so it {remedy}"
                )


def _collect_variables(term: Term) -> set[str]:
    """Return the columns of `term`. A lag or lead is a variable of its own; diff(x) contains x."""
    pending, variables = [name for factor in term for name in factor.columns], set()
    while pending:
        variables.add(name := pending.pop())
        call = parse_cross_row_call(name)
        if isinstance(call, ShiftCall) and (call.function == "diff" or not call.periods):
            pending += call.argument.columns
    return variables


def _format_term(term: Term) -> str:
    return ":".join(factor.name for factor in term)
