"""Decides which categorical factors of each term drop their reference level, for full rank.

The rule is that of patsy and formulaic, and a test compares the results with formulaic's.
"""

import itertools
from collections.abc import Callable, Iterator

from gramfit.formula.factors import Factor, Term

Coding = tuple[tuple[Factor, bool], ...]  # each factor, and whether it loses its reference


def code_terms(
    terms: tuple[Term, ...], has_constant: bool, is_category: Callable[[Factor], bool]
) -> Iterator[list[Coding]]:
    """Yield, for each of `terms`, the codings that add its span to that of the earlier terms."""
    spanned: set[frozenset[Factor]] = {frozenset()} if has_constant else set()
    for term in terms:
        if not any(map(is_category, term)):  # fast path for all-numeric terms
            is_new = (factors := frozenset(term)) not in spanned
            spanned.add(factors)
            yield [tuple((factor, False) for factor in term)] if is_new else []
            continue
        # A category spans both its contrasts and the constant; a numeric factor only itself.
        choices = [
            [(factor, True), None] if is_category(factor) else [(factor, False)] for factor in term
        ]
        products = [tuple(filter(None, choice)) for choice in itertools.product(*choices)]
        new_products = [product for product in products if _get_factor_set(product) not in spanned]
        spanned.update(map(_get_factor_set, new_products))
        yield _merge_codings(new_products)


def _get_factor_set(product: Coding) -> frozenset[Factor]:
    return frozenset(factor for factor, _ in product)


def _merge_codings(products: list[Coding]) -> list[Coding]:
    """Merge each product P and P times a factor's contrasts into P times all its levels."""
    merged: list[Coding] = []
    for product in sorted(products, key=len):
        for smaller in merged:
            extra_factors = set(product) - set(smaller)
            if (
                len(product) == len(smaller) + 1
                and len(extra_factors) == 1
                and next(iter(extra_factors))[1]
            ):
                full_rank = tuple(
                    (factor, is_reduced and (factor, is_reduced) not in extra_factors)
                    for factor, is_reduced in product
                )
                merged = _merge_codings(
                    [*(other for other in merged if other != smaller), full_rank]
                )
                break
        else:
            merged.append(product)
    return merged
