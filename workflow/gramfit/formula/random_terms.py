"""The random terms of a formula, such as `(1 + days | subject)`, in lme4's syntax."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass

from gramfit.errors import FormulaError
from gramfit.formula.factors import Term
from gramfit.formula.tokens import Token, format_tokens

_SYNTAX = "as in `y ~ x + (1 | school)` or `y ~ x + (x | block / plot)`"


@dataclass(frozen=True)
class RandomTerm:
    """An intercept and slopes that vary among the levels of one grouping factor."""

    grouping: tuple[str, ...]  # a column, or several combined
    has_intercept: bool
    slopes: tuple[Term, ...]
    is_correlated: bool  # false for `||`


def extract_random_terms(tokens: list[Token]) -> tuple[list[Token], list[list[Token]]]:
    """Return `tokens` without their random terms, and the tokens inside each of those."""
    if "|" not in tokens:
        return tokens, []
    remaining: list[Token] = []
    random_terms = []
    start = 0
    depths = itertools.accumulate((token == "(") - (token == ")") for token in tokens)
    for stop in (index + 1 for index, depth in enumerate(depths) if depth <= 0):
        operand, start = tokens[start:stop], stop
        if len(operand) == 1 or "|" not in operand or "~" in operand:
            remaining += operand
            continue
        is_added = remaining[-1:] in (["+"], ["~"]) and "~" in remaining
        if not is_added or tokens[stop : stop + 1] not in ([], ["+"], ["-"], ["|"]):
            raise FormulaError(f"add {format_tokens(operand)} as a term of its own, {_SYNTAX}")
        random_terms.append(operand[1:-1])
        if remaining[-1] == "+":
            remaining.pop()
        else:
            remaining.append("1")
    return remaining + tokens[start:], random_terms


def parse_random_term(
    tokens: list[Token], expand_terms: Callable[[list[Token]], tuple[bool, tuple[Term, ...]]]
) -> list[RandomTerm]:
    """Return a term for each grouping factor of `tokens`: `1 | a / b` has a and a:b.

    `expand_terms` returns whether its tokens have an intercept, and their terms.
    """
    bar, text = tokens.index("|"), f"({format_tokens(tokens)})".replace("| |", "||")
    is_correlated = tokens[bar + 1 : bar + 2] != ["|"]
    left, right = tokens[:bar], tokens[bar + 2 - is_correlated :]
    if not (left and right) or "|" in right or left.count("(") != left.count(")"):
        raise FormulaError(f"cannot read {text}. Write random terms {_SYNTAX}")
    has_intercept, slopes = expand_terms(left)
    if not (has_intercept or slopes):
        raise FormulaError(f"{text} has neither an intercept nor a slope")
    for factor in itertools.chain(*slopes):
        if factor.node.op == "offset" or factor.is_staggered:
            raise FormulaError(f"{factor.name} cannot be a random slope")
    groupings = expand_terms([":" if token == "^" else token for token in right])[1]
    if not groupings or any(factor.node.op != "column" for factor in itertools.chain(*groupings)):
        raise FormulaError(
            f"in {text}, the grouping factor must be a column, `a:b` or `a / b`. "
            "Make any other in a `derive` step."
        )
    return [
        RandomTerm(
            tuple(factor.node.value for factor in term), has_intercept, slopes, is_correlated
        )
        for term in groupings
    ]
