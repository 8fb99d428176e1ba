"""The union of the columns of a sample's regressions, and the columns of each term."""

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from gramfit import limits
from gramfit.design.categories import Category
from gramfit.errors import FormulaError, LimitError
from gramfit.formula.coding import Coding, code_terms
from gramfit.formula.expression import Node
from gramfit.formula.factors import Factor, Term
from gramfit.formula.functions import BASIS_TRANSFORMS
from gramfit.formula.parse import Formula
from gramfit.formula.transforms import Transform
from gramfit.pickling import CompactPickleMixin

INTERCEPT = "Intercept"


class FactorColumn(NamedTuple):
    """One column of a factor: the indicator of `level`, or one of its numeric columns."""

    factor: Factor
    level: float | None = None
    basis_index: int = 0


Product = tuple[FactorColumn, ...]  # a column of X; the empty product is the constant


@dataclass(frozen=True)
class CodedTerm(CompactPickleMixin):
    """A formula term with its coefficient names and design matrix columns."""

    name: str
    factors: Term
    names: list[str]  # the coefficient names
    columns: list[int]  # column indices in the design matrix


_CONSTANT = CodedTerm(INTERCEPT, (), [INTERCEPT], [0])


def list_term_columns(terms: Iterable[CodedTerm]) -> list[int]:
    """Return the design matrix column indices of `terms`, in order."""
    return [column for term in terms for column in term.columns]


@dataclass
class DesignColumns:
    """Collects the columns of X that some formulas need. Column 0 is always the constant."""

    categories: Mapping[Factor, Category]
    transforms: Mapping[Node, Transform]
    products: dict[Product, int] = field(default_factory=lambda: {(): 0})
    _coded_terms: dict[tuple[str, tuple[Coding, ...]], CodedTerm] = field(default_factory=dict)

    def code_formula(self, formula: Formula, terms: tuple[Term, ...]) -> tuple[CodedTerm, ...]:
        """Return the coded `terms`, after any intercept of `formula`, and register new columns."""
        codings = list(code_terms(terms, formula.has_constant, self._is_contrasted))
        if self.categories:
            self._check_references(terms, codings)
        coded_terms = tuple(map(self._code_term, terms, map(tuple, codings)))
        if formula.has_intercept:
            coded_terms = (
                _CONSTANT,
                *(
                    _rename_intercept_column(term) if term.name == INTERCEPT else term
                    for term in coded_terms
                ),
            )
        _check_names(coded_terms)
        return coded_terms

    def _is_contrasted(self, factor: Factor) -> bool:
        return factor in self.categories and not factor.period_name

    def _check_references(self, terms: tuple[Term, ...], codings: list[list[Coding]]) -> None:
        for factor in itertools.chain(*terms):
            if factor.references and not factor.period_name:
                uses = (
                    use for term_codings in codings for coding in term_codings for use in coding
                )
                if (factor, True) not in uses:
                    raise FormulaError(
                        f"{factor.name} needs all its levels in this formula, so its reference "
                        "would be ignored. Add the intercept or main effects, or leave the level "
                        f"out with i({factor.columns[0]}, x, ref=...)."
                    )

    def _code_term(self, term: Term, codings: tuple[Coding, ...]) -> CodedTerm:
        name = ":".join(factor.name for factor in term)
        if (name, codings) in self._coded_terms:
            return self._coded_terms[name, codings]
        coded_term = CodedTerm(name, term, [], [])
        for coding in codings:
            choices = [
                self._list_factor_columns(factor, is_reduced) for factor, is_reduced in coding
            ]
            if len(self.products) + math.prod(map(len, choices)) > limits.MAX_DESIGN_COLUMNS + 1:
                raise LimitError(
                    f"with {coded_term.name}, the design exceeds the limit of "
                    f"{limits.MAX_DESIGN_COLUMNS:,} columns. Absorb large categories as fixed "
                    "effects (`y ~ x | firm + firm^year`), or fit each level separately with `by`."
                )
            # The first factor varies fastest, as in R.
            for reversed_choice in itertools.product(*choices[::-1]):
                names, parts = zip(*reversed_choice[::-1])
                coded_term.names.append(":".join(names))
                coded_term.columns.append(
                    self.products.setdefault(sum(parts, ()), len(self.products))
                )
        self._coded_terms[name, codings] = coded_term
        return coded_term

    def _list_factor_columns(self, factor: Factor, is_reduced: bool) -> list[tuple[str, Product]]:
        """Return the name and product of each column of `factor`; contrasts if `is_reduced`."""
        if category := self.categories.get(factor):
            levels = (
                category.list_contrast_levels()
                if is_reduced or factor.period_name
                else list(category.names)
            )
            if times := factor.multiplier:
                if times in self.categories:
                    raise FormulaError(f"{factor.name}: {times.name} must be a number, not labels")
                return [
                    (
                        f"{factor.period_name}[{category.names[key]}]:{times.name}",
                        (FactorColumn(factor, key), FactorColumn(times)),
                    )
                    for key in levels
                ]
            start = f"{factor.period_name or factor.name}[{'T.' if is_reduced else ''}"
            return [
                (f"{start}{category.names[key]}]", (FactorColumn(factor, key),)) for key in levels
            ]
        if factor.node.op in BASIS_TRANSFORMS:
            basis_indices = range(self.transforms[factor.node].column_count)
            return [
                (f"{factor.name}[{key + 1}]", (FactorColumn(factor, None, key),))
                for key in basis_indices
            ]
        return [(factor.name, (FactorColumn(factor),))]


def _rename_intercept_column(term: CodedTerm) -> CodedTerm:
    """Return `term`, renamed if it is a data column with the same name as the intercept."""
    name = f"I({INTERCEPT})"
    return replace(term, name=name, names=[name]) if term.names == [INTERCEPT] else term


def _check_names(terms: tuple[CodedTerm, ...]) -> None:
    names = [name for term in terms for name in term.names]
    if len(set(names)) < len(names):
        duplicate_name = Counter(names).most_common(1)[0][0]
        raise FormulaError(
            f"two coefficients would both be named {duplicate_name!r}. "
            f"If one is a column of the data, write it as I(`{duplicate_name}`)."
        )
