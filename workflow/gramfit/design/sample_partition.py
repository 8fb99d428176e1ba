"""Partitioning of a model's regressions into samples.

Regressions with the same rows share a sample. Those whose rows differ only in missing values, or
that each have a distinct column, as in a screen, share a pool: see `PooledGramPass`.
"""

import itertools
from collections import defaultdict
from collections.abc import Container, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from gramfit import tuning
from gramfit.data.rows import RowReader
from gramfit.design.regression import Regression, is_single_fit
from gramfit.design.sample import Sample, filter_nullable
from gramfit.formula.expression import Node
from gramfit.formula.factors import Factor, Term


class _Member(NamedTuple):
    regression: Regression
    required: Iterable[Node]  # its required expressions, or those of all specs with common rows
    nullable: frozenset[Node]  # the required expressions that may be missing in some row


def find_samples(
    regressions: list[Regression], datasets: Mapping[str, RowReader], uses_common_rows: bool
) -> list[Sample]:
    """Return the samples that partition `regressions`.

    If `uses_common_rows`, the specs of a response use only the rows that are complete for all.
    """
    samples: list[Sample] = []
    pool_candidates: dict[Hashable, list[list[_Member]]] = defaultdict(list)
    all_members = _build_members(regressions, datasets, uses_common_rows)
    if is_single_fit(regressions):
        rows = datasets[regressions[0].selection.dataset]
        return [
            sample
            for member_set in _group_by_rows(all_members)
            for sample in _build_samples(member_set, rows)
        ]
    empty_columns = {
        name: _find_empty_columns(all_members, name, rows) for name, rows in datasets.items()
    }
    for member_set in _group_by_rows(all_members):
        first = member_set[0].regression
        dataset = first.selection.dataset
        if _is_poolable(member_set, datasets[dataset], empty_columns[dataset]):
            pool_candidates[
                first.selection,
                first.covariance,
                first.formula.has_intercept,
                first.formula.effects,
            ].append(member_set)
        else:
            samples += _build_samples(member_set, datasets[dataset])
    for member_sets in pool_candidates.values():
        members = list(itertools.chain.from_iterable(member_sets))
        rows = datasets[members[0].regression.selection.dataset]
        # A pool cannot refine fixed effects, so it is used with them only to save many passes.
        max_separate_sets = (
            tuning.MAX_DETAILED_RESPONSES if members[0].regression.formula.effects else 1
        )
        if len(member_sets) > max_separate_sets or len(members) > max(
            max_separate_sets, tuning.MAX_DOWNDATED_WITH_SAME_ROWS
        ):
            samples += _build_pools(members, rows)
        else:
            samples += (
                sample for member_set in member_sets for sample in _build_samples(member_set, rows)
            )
    return samples


def split_pool(pool: Sample, regression_indices: Iterable[int]) -> list[Sample]:
    """Return ordinary samples for the regressions `regression_indices` of `pool`."""
    members = (
        _Member(
            pool.regressions[index],
            pool.list_required_expressions(index),
            pool.nullable_expressions[index],
        )
        for index in regression_indices
    )
    return [
        sample
        for member_set in _group_by_rows(members)
        for sample in _build_samples(member_set, pool.rows)
    ]


def _build_members(
    regressions: list[Regression], datasets: Mapping[str, RowReader], uses_common_rows: bool
) -> list[_Member]:
    expression_lists, previous = [], None
    for regression in regressions:
        if not (previous and regression.formula is previous.formula):  # computed once per formula
            previous, shared = regression, regression.predictor_expressions
        expression_lists.append([*regression.response.required_expressions, *shared])
    by_dataset: dict[str, dict[Node, None]] = defaultdict(dict)
    for regression, expressions in zip(regressions, expression_lists):
        by_dataset[regression.selection.dataset].update(dict.fromkeys(expressions))
    nullable = {
        name: set(filter_nullable(dataset_expressions, datasets[name]))
        for name, dataset_expressions in by_dataset.items()
    }

    def select_nullable(required: Iterable[Node], dataset: str) -> frozenset[Node]:
        return frozenset(nullable[dataset].intersection(required))

    if not uses_common_rows:
        pairs = zip(regressions, expression_lists)
        return [
            _Member(r, required, select_nullable(required, r.selection.dataset))
            for r, required in pairs
        ]
    families = [
        (
            regression.selection.dataset,
            regression.selection.where,
            regression.response.observed_node,
        )
        for regression in regressions
    ]
    required: dict[tuple[str, Node | None, Node], dict[Node, None]] = defaultdict(dict)
    for expressions, family in zip(expression_lists, families):
        required[family] |= dict.fromkeys(expressions)
    family_nullable = {
        family: select_nullable(expressions, family[0]) for family, expressions in required.items()
    }
    return [
        _Member(regression, required[family], family_nullable[family])
        for regression, family in zip(regressions, families)
    ]


def _find_empty_columns(members: list[_Member], dataset: str, rows: RowReader) -> set[str]:
    nullable_sets = (
        member.nullable for member in members if member.regression.selection.dataset == dataset
    )
    names = list(
        {
            name
            for expressions in nullable_sets
            for expression in expressions
            for name in expression.columns
        }
    )
    return set(itertools.compress(names, rows.table.count_missing_by_column(names) == len(rows)))


def _group_by_rows(members: Iterable[_Member]) -> Iterable[list[_Member]]:
    member_sets: dict[Hashable, list[_Member]] = defaultdict(list)
    for member in members:
        selection, formula = member.regression.selection, member.regression.formula
        member_sets[
            selection,
            member.nullable,
            formula.effects,
            formula.has_intercept,
            formula.sunab_factor,
            formula.random_terms,
            bool(formula.curve),
        ].append(member)
    return member_sets.values()


def _is_poolable(member_set: list[_Member], rows: RowReader, empty_columns: Container[str]) -> bool:
    first = member_set[0].regression
    selection, formula = first.selection, first.formula
    if (
        selection.cv
        or selection.holdout
        or selection.is_reweighted
        or formula.sunab_factor
        or formula.random_terms
        or formula.curve
        or len(formula.effects) > (0 if selection.by else 1)
    ):
        return False
    for regression, _, _ in member_set:
        # A transform's state depends on the rows, so its columns would differ from fit to fit.
        has_transforms = regression.formula.has_transforms or regression.response.transforms
        is_compatible = (
            regression.estimator.is_projection and regression.covariance == first.covariance
        )
        if has_transforms or not is_compatible:
            return False
    names = list({name for expression in member_set[0].nullable for name in expression.columns})
    if len(member_set) == 1:  # an all-missing category would make the whole pool fall back
        return not any(name in empty_columns for name in names)
    if (
        len(member_set) <= tuning.MAX_DOWNDATED_WITH_SAME_ROWS
    ):  # each regression downdates its own missing rows
        return bool(len(member_set) * rows.table.count_missing_by_column(names).sum() <= len(rows))
    factors = {factor for member in member_set for factor in member.regression.factors}
    return len(factors) > max(len(member_set), tuning.MAX_DETAILED_RESPONSES)


def _build_pools(members: list[_Member], rows: RowReader) -> Iterator[Sample]:
    members.sort(key=lambda member: member.regression.key[:2])  # keeps adjacent columns together
    for start in range(0, len(members), tuning.MAX_DOWNDATED_REGRESSIONS):
        regressions, required_lists, nullable_sets = map(
            list, zip(*members[start : start + tuning.MAX_DOWNDATED_REGRESSIONS])
        )
        differing = frozenset[Node]().union(*nullable_sets) - frozenset.intersection(*nullable_sets)
        required = dict.fromkeys(
            itertools.chain.from_iterable(_deduplicate_by_identity(required_lists))
        )
        yield Sample(
            rows,
            regressions,
            [expression for expression in required if expression not in differing],
            nullable_expressions=nullable_sets,
        )


@dataclass
class _SampleBuilder:
    members: list[_Member] = field(default_factory=list)
    terms: set[Term] = field(default_factory=set)
    responses: set[Factor] = field(default_factory=set)

    def has_room_for(self, regression: Regression) -> bool:
        if len(self.responses) >= tuning.SHARED_RESPONSES:
            return regression.response in self.responses
        terms = regression.formula.terms
        new_term_count = sum(term not in self.terms for term in terms)
        return (
            len(self.terms) + new_term_count <= max(tuning.SHARED_TERMS, 2 * len(terms))
            or not new_term_count
        )


def _build_samples(member_set: list[_Member], rows: RowReader) -> Iterator[Sample]:
    builders = [_SampleBuilder()]
    for member in member_set:
        if builders[-1].members and not builders[-1].has_room_for(member.regression):
            builders.append(_SampleBuilder())
        builders[-1].members.append(member)
        builders[-1].terms.update(member.regression.formula.terms)
        builders[-1].responses.add(member.regression.response)
    for builder in builders:
        regressions, required_lists, _ = map(list, zip(*builder.members))
        required = dict.fromkeys(
            itertools.chain.from_iterable(_deduplicate_by_identity(required_lists))
        )
        yield Sample(rows, regressions, list(required))


def _deduplicate_by_identity(expression_lists: list[Iterable[Node]]) -> Iterable[Iterable[Node]]:
    """Return the distinct objects in `expression_lists`. Specs with common rows share one."""
    return {id(expressions): expressions for expressions in expression_lists}.values()
