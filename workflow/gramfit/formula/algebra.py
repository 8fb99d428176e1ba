"""Wilkinson's term algebra, delegated to formulaic with a placeholder for each factor."""

import functools
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

lazy from formulaic.errors import FormulaicError
lazy from formulaic.parser import DefaultFormulaParser

from gramfit import limits
from gramfit.errors import FormulaError, LimitError

_PLAIN_SUM_PATTERN = re.compile(r"v\d+( \+ v\d+)*")
_MAX_PRODUCTS = 200_000


IndexedTerms = list[tuple[int, ...]]  # each term as the indices of its operands


@dataclass(frozen=True)
class TermExpansion:
    """The expanded terms of a right-hand side."""

    has_intercept: bool
    terms: IndexedTerms
    # Subtracted terms: those that were present, and those that were not.
    removed_terms: IndexedTerms = field(default_factory=list)
    absent_terms: IndexedTerms = field(default_factory=list)


@functools.lru_cache(maxsize=4096)
def expand_terms(placeholder_formula: str) -> TermExpansion:
    """Expand `placeholder_formula`, a right-hand side such as `v0 * v1`, into its terms."""
    if _PLAIN_SUM_PATTERN.fullmatch(placeholder_formula):
        # Most formulas are plain sums, and importing formulaic takes longer than fitting them.
        return TermExpansion(
            True, [(int(name[1:]),) for name in dict.fromkeys(placeholder_formula.split(" + "))]
        )

    parser = DefaultFormulaParser()
    try:
        tree = parser.get_ast(placeholder_formula)
        _bound_term_count(tree)
        products = _list_products(tree)
        subtracted = list(_iterate_subtractions(tree)) if "-" in placeholder_formula else []
    except FormulaicError, AttributeError, StopIteration, TypeError, ValueError:
        raise FormulaError("the formula has a missing operand or an unbalanced bracket") from None
    return TermExpansion(
        has_intercept=() in products,
        terms=sorted(dict.fromkeys(filter(None, products)), key=len),
        removed_terms=[term for term, was_present in subtracted if was_present],
        absent_terms=[term for term, was_present in subtracted if not was_present],
    )


def _list_products(tree: Any) -> IndexedTerms:
    names = ([str(factor) for factor in term.factors] for term in tree.to_terms(context={}))
    return [tuple(int(name[1:]) for name in term if name != "1") for term in names]


def _iterate_subtractions(tree: Any) -> Iterator[tuple[tuple[int, ...], bool]]:
    """Yield each subtracted term in `tree`, and whether it was present before the subtraction."""
    summands: list[tuple[str, Any]] = []
    while tree is not None and hasattr(tree, "args") and tree.operator.symbol in ("+", "-"):
        summands.append((tree.operator.symbol, tree.args[-1]))
        tree = tree.args[0] if len(tree.args) == 2 else None
    if not summands:
        for operand in getattr(tree, "args", ()):
            yield from _iterate_subtractions(operand)
        return
    present_terms: set[frozenset[int]] = set()
    for sign, summand in reversed(summands if tree is None else [*summands, ("+", tree)]):
        yield from _iterate_subtractions(summand)
        for term in filter(None, _list_products(summand)):
            if sign == "-":
                yield term, frozenset(term) in present_terms
            else:
                present_terms.add(frozenset(term))


def _bound_term_count(tree: Any) -> int:
    """Return an upper bound on the term count of `tree`; raise LimitError if it is too large."""
    left_ancestors = []
    while len(getattr(tree, "args", ())) == 2:  # long sums are left-deep, too deep to recurse
        left_ancestors.append(tree)
        tree = tree.args[0]
    term_count = _bound_term_count(tree.args[0]) if hasattr(tree, "args") else 1
    for node in reversed(left_ancestors):
        symbol, right = node.operator.symbol, node.args[1]
        if symbol in ("**", "^"):
            power = int(right.token)
            if power > 20 or term_count**power > _MAX_PRODUCTS:
                raise _make_term_limit_error()
            term_count = sum(math.comb(term_count, size) for size in range(1, power + 1))
        else:
            right_count = _bound_term_count(right)
            term_count = {
                ":": term_count * right_count,
                "*": term_count * right_count + term_count + right_count,
            }.get(symbol, term_count + right_count)
        if term_count > limits.MAX_FORMULA_TERMS:
            raise _make_term_limit_error()
    return term_count


def _make_term_limit_error() -> LimitError:
    return LimitError(
        f"it expands past the limit of {limits.MAX_FORMULA_TERMS:,} terms. "
        "Use lower orders of interaction, as in (a + b + c)**2."
    )
