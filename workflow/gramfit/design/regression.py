"""A regression: one response of one spec, with its names bound to the dataset's columns."""

import functools
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from gramfit import tuning
from gramfit.config.spec import Spec
from gramfit.covariance import select_covariance
from gramfit.covariance.base import Covariance
from gramfit.covariance.no_inference import NoInference
from gramfit.data.rows import RowReader
from gramfit.design.categories import check_labeled_codes
from gramfit.design.column_patterns import list_free_columns
from gramfit.design.columns import CodedTerm, DesignColumns, list_term_columns
from gramfit.design.conflicts import check_formula_keys
from gramfit.design.row_selection import RowSelection, bind_column_or_expression
from gramfit.design.staggered import bind_time_scale
from gramfit.errors import FormulaError, format_names
from gramfit.estimators import select_estimator
from gramfit.estimators.base import Estimator
from gramfit.families import Family, create_family
from gramfit.formula.binding import ColumnBinder
from gramfit.formula.curves import parse_spec_formula
from gramfit.formula.expression import Node, make_column_node
from gramfit.formula.factors import Factor
from gramfit.formula.parse import Formula
from gramfit.numerics.solve import NO_INSTRUMENTS, InstrumentCounts
from gramfit.pickling import CompactPickleMixin


class RegressionKey(NamedTuple):
    """The identifier of a regression within its model. It sorts in the order of the tables."""

    spec: int
    response_number: int
    spec_label: str
    response: str


@dataclass(frozen=True, slots=True)
class Regression(CompactPickleMixin):
    """One response of one spec, with its row selection, estimator and covariance."""

    spec: Spec
    formula: Formula
    response: Factor
    response_number: int
    selection: RowSelection
    estimator: Estimator
    covariance: Covariance
    family: Family | None = None  # None for least squares
    trials: Node | None = None
    event: str | None = None  # the level that counts as 1, if the response is a category
    # These are known once the rows have been scanned.
    terms: tuple[CodedTerm, ...] = ()
    instruments: tuple[CodedTerm, ...] = ()  # the excluded instruments
    coefficient_count: int = 0  # k, the number of coefficients

    @property
    def key(self) -> RegressionKey:
        return RegressionKey(
            self.spec.number, self.response_number, self.spec.label, self.response.name
        )

    @property
    def coefficient_names(self) -> list[str]:
        """The name of each coefficient."""
        return [name for term in self.terms for name in term.names]

    @property
    def instrumented(self) -> tuple[CodedTerm, ...]:
        return self.terms[len(self.terms) - self.formula.endogenous_count :]

    @property
    def stages(self) -> InstrumentCounts:
        if not self.formula.endogenous_count:
            return NO_INSTRUMENTS
        return InstrumentCounts(
            len(list_term_columns(self.instrumented)), len(list_term_columns(self.instruments))
        )

    @property
    def has_leverage(self) -> bool:
        """Whether its fitted values are a known linear map of y."""
        formula = self.formula
        return not (
            formula.effects or formula.endogenous_count or formula.random_terms or self.spec.lasso
        )

    @property
    def factors(self) -> list[Factor]:
        """All factors: the response, the predictors and the instruments."""
        return [self.response, *self.formula.factors, *self.formula.instrument_factors]

    @property
    def required_expressions(self) -> list[Node]:
        """The required expressions: a row is dropped if any of them is missing."""
        return [*self.response.required_expressions, *self.predictor_expressions]

    @property
    def predictor_expressions(self) -> list[Node]:
        """The required expressions other than those of the response."""
        selection, factors = self.selection, self.factors[1:]
        key_names = [
            *sum(self.formula.effects + self.formula.groupings, ()),
            *selection.by,
            *self.covariance.columns,
        ]
        expressions = [
            *(expression for factor in factors for expression in factor.required_expressions),
            *map(make_column_node, key_names),
        ]
        if self.trials:
            expressions += self.trials.required_expressions
        if selection.weights:
            expressions += selection.weights.node.required_expressions
        return (
            [*expressions, make_column_node(selection.fold_column)]
            if selection.fold_column
            else expressions
        )


def code_regressions(regressions: list[Regression], columns: DesignColumns) -> list[Regression]:
    """Return `regressions` with coded terms, which consecutive responses of a formula share."""
    coded_regressions, formula = [], None
    for regression in regressions:
        if regression.formula is not formula:
            formula = regression.formula
            terms = columns.code_formula(formula, formula.terms)
            coefficient_count = len(list_term_columns(terms))
            instruments: tuple[CodedTerm, ...] = ()
            if formula.endogenous_count:
                exogenous_count = len(terms) - formula.endogenous_count
                instruments = columns.code_formula(formula, formula.first_stage_terms)[
                    exogenous_count:
                ]
        coded_regressions.append(
            replace(
                regression,
                terms=terms,
                instruments=instruments,
                coefficient_count=coefficient_count,
            )
        )
    return coded_regressions


def is_single_fit(regressions: Sequence[Regression]) -> bool:
    """Return whether `regressions` are one ungrouped spec with only a few responses."""
    first = regressions[0]
    are_few = len(regressions) <= tuning.MAX_DETAILED_RESPONSES and not first.selection.by
    return are_few and all(
        regression.spec.number == first.spec.number for regression in regressions
    )


def build_regressions(
    specs: Iterable[Spec], datasets: Mapping[str, RowReader]
) -> Iterator[Regression]:
    """Yield a regression for each response of each of `specs`, bound to `datasets`."""
    binders = {name: ColumnBinder(rows.resolve_name) for name, rows in datasets.items()}
    cache: dict[
        Hashable, tuple[RowSelection, Covariance]
    ] = {}  # most of a grid's specs share these
    bind_staggered = functools.cache(bind_time_scale)  # each call reads two columns
    for spec in specs:
        rows, binder = datasets[spec.dataset], binders[spec.dataset]
        row_keys = spec.dataset, spec.where, spec.weights, spec.by, spec.cv, spec.holdout
        key = row_keys, spec.vcov, spec.family_name
        if key not in cache:
            covariance = select_covariance(spec, binder.resolve)
            cache[key] = (
                RowSelection.from_spec(spec, rows.table, binder, covariance.sampling_unit),
                covariance,
            )
        selection, covariance = cache[key]
        formula = _bind_formula(spec, rows, binder)
        if formula.random_terms:
            selection = selection.adapt_to_random_terms(formula.groupings[0])
        if staggered := formula.sunab_factor:
            bound_term = (replace(staggered, node=bind_staggered(staggered, rows).node),)
            terms = (bound_term if term == (staggered,) else term for term in formula.terms)
            formula = replace(formula, terms=tuple(terms))
        estimator = select_estimator(spec, bool(formula.endogenous_count))
        family = create_family(spec.family_name, spec.link) if spec.family_name else None
        trials = (
            bind_column_or_expression(spec.trials, "trials", rows.table, binder)
            if spec.trials
            else None
        )
        if family and formula.effects:
            covariance = select_covariance(spec, binder.resolve, is_pseudo_likelihood=True)
        if not estimator.has_inference:
            covariance = NoInference(estimator.name, covariance)
        for index, response in enumerate(formula.responses):
            event = None
            if spec.family == "binomial":
                response, event = _encode_event(response, rows)
            yield Regression(
                spec,
                formula,
                response,
                index,
                selection,
                estimator,
                covariance,
                family,
                trials,
                event,
            )


def _encode_event(response: Factor, rows: RowReader) -> tuple[Factor, str | None]:
    """Return a response that is a category as the indicator of its second level, and that level."""
    column = response.observed_node
    if column.op != "column" or rows.get_kind(column.value) != "category":
        return response, None
    levels = rows.get_labels(column.value).texts.to_list()
    if len(levels) != 2:
        raise FormulaError(
            f"a binomial response needs two levels, but {response.name} has "
            f"{format_names(levels)}. "
            f'Name the event, as in I({response.name} == "{levels[-1]}") ~ ...'
        )
    indicator = Factor(response.name, Node("==", (column, Node("constant", value=levels[1]))))
    return indicator.subtract_offset(response.offset) if response.offset else indicator, levels[1]


def _bind_formula(spec: Spec, rows: RowReader, binder: ColumnBinder) -> Formula:
    formula = parse_spec_formula(spec, functools.partial(list_free_columns, spec, rows), binder)
    check_labeled_codes([*formula.factors, *formula.instrument_factors], rows)
    check_formula_keys(spec, formula)
    return formula
