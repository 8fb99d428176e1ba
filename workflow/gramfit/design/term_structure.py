"""Selection of the combinations of discrete variables that may be empty and must be counted."""

import itertools
from collections import defaultdict
from collections.abc import Iterator

from gramfit.design.encoder import Encoder
from gramfit.design.regression import Regression
from gramfit.design.variables import find_groupings, list_numeric_columns
from gramfit.formula.factors import Factor

type Variable = str | Factor  # a column, or a category made of one, as `Grouping.source`
type Crossing = tuple[Variable, ...]


class TermStructure:
    """The variables of a regression's terms: its categories, and numbers that may be two-valued."""

    def __init__(self, regression: Regression, encoder: Encoder) -> None:
        factors = regression.formula.factors
        self.categories = [grouping.source for grouping in find_groupings(factors, encoder)]
        self.numeric_columns = [
            name for name in list_numeric_columns(factors, encoder) if name not in self.categories
        ]
        self._term_indices: dict[Variable, set[int]] = defaultdict(set)
        self._main_effects: set[Variable] = set()
        for index, term in enumerate(regression.terms):
            variables: list[Variable] = [
                *(grouping.source for grouping in find_groupings(term.factors, encoder)),
                *list_numeric_columns(term.factors, encoder),
            ]
            for variable in variables:
                self._term_indices[variable].add(index)
            if len(variables) == len(term.factors) == 1:
                factor, (variable,) = term.factors[0], variables
                is_fully_coded = factor in encoder.categories or factor.node.op == "column"
                if variable in self.numeric_columns or (is_fully_coded and not factor.period_name):
                    self._main_effects.add(variable)

    def find_formula_parents(self, variable: Variable) -> Crossing:
        """Return the categories that the formula nests `variable` in, as `a` for `b` in `a / b`."""
        term_indices = self._term_indices[variable]
        return tuple(
            category
            for category in self.categories
            if term_indices and term_indices < self._term_indices[category]
        )

    def list_crossings(self, has_aliased_columns: bool) -> Iterator[Crossing]:
        """Yield the variables whose observed combinations `means` needs.

        If two variables have main effects and one is nested in the other, a column is aliased.
        So a full-rank model with all its main effects needs none.
        """
        crossed = set() if has_aliased_columns else self._main_effects
        for variable in [*self.categories, *self.numeric_columns]:
            if parents := self.find_formula_parents(variable):
                yield (*parents, variable)
        yield from ((category,) for category in self.categories if category not in crossed)
        for pair in itertools.chain(
            itertools.combinations(self.categories, 2),
            itertools.product(self.numeric_columns, self.categories),
        ):
            if not crossed.issuperset(pair):
                yield pair
