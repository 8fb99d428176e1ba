"""Wald tests of whole terms under the fit's covariance, for a stack of fits at once.

A hypothesis is a subspace of the directions of Qᵀy, and its sum of squares is Qᵀy's part in it.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from gramfit.arrays import Array, BoolArray, FloatArray, IndexArray
from gramfit.design.columns import CodedTerm
from gramfit.inference.estimands import (
    NOT_ESTIMABLE_NOTE,
    SINGULAR_COVARIANCE_NOTE,
    UNIT_LEVERAGE_NOTE,
)
from gramfit.inference.fit_result import FitResult
from gramfit.inference.reference_distribution import compute_wald_statistic
from gramfit.inference.sum_contrasts import build_averaging_weights
from gramfit.numerics.products import dot_columns


@dataclass(frozen=True)
class TermTests:
    """The tests of some terms in some fits. The arrays broadcast against each other."""

    fit_indices: IndexArray
    term_indices: IndexArray | int
    df: Array | float
    sum_sq: FloatArray | float = np.nan
    f_statistic: FloatArray | float = np.nan
    note: Array | str = ""
    df_denominator: FloatArray | float = np.nan


def compute_term_tests(result: FitResult, anova_types: Sequence[int]) -> Iterator[TermTests]:
    """Yield the tests of the batch's regressions, each of its type in `anova_types`.

    A classical test of type 1 with one df is left out: it follows from the entries of Qᵀy alone.
    """
    is_robust, group_count = (
        result.first_regression.covariance.needs_scores,
        result.design.group_count,
    )
    stacks: dict[tuple[int, Hashable], list[int]] = defaultdict(list)
    for index, (regression, anova_type) in enumerate(zip(result.regressions, anova_types)):
        terms = regression.terms
        if anova_type == 3:  # which also depends on the terms' levels
            stacks[anova_type, id(terms)].append(index)
        elif anova_type == 2 or is_robust or regression.formula.random_terms:
            sizes = tuple(len(term.columns) for term in terms)
            stacks[anova_type, (sizes, _find_containing_terms(terms))].append(index)
    for (anova_type, _), indices in stacks.items():
        fit_indices = (np.array(indices)[:, None] * group_count + np.arange(group_count)).ravel()
        terms = result.regressions[indices[0]].terms
        if anova_type == 1:
            yield from _test_sequentially(result, fit_indices, terms)
        else:
            yield from _test_partially(result, fit_indices, terms, anova_type)


def list_nested_restrictions(
    result: FitResult, anova_type: int
) -> Iterator[tuple[int, tuple[FloatArray, FloatArray]]]:
    """Yield each term's index, with the R of Rβ = 0 in the model without it and in that with it.

    `result` has one regression. Each R has shape (groups, m, k), with only estimable or zero rows.
    """
    terms = result.first_regression.terms
    column_terms = _index_columns_by_term(terms)
    weights = np.eye(len(column_terms))
    if anova_type == 3:
        weights = build_averaging_weights(terms, result.design.encoder, range(len(weights)))

    def restrict_terms(term_indices: Sequence[int]) -> FloatArray:
        rows = weights[np.isin(column_terms, term_indices)]
        if not len(rows) or result.solutions.is_kept.all():
            return np.broadcast_to(rows, (len(result.n), *rows.shape))
        bases, ranks = result.null_space.find_estimable_bases(rows)
        return np.asarray(bases * (np.arange(len(rows)) < ranks[:, None])[:, :, None])

    for index, containing in enumerate(_find_containing_terms(terms)):
        if containing is not None:
            omitted = {1: range(index + 1, len(terms)), 2: containing, 3: ()}[anova_type]
            yield index, (restrict_terms([index, *omitted]), restrict_terms(omitted))


def _find_containing_terms(terms: tuple[CodedTerm, ...]) -> tuple[tuple[int, ...] | None, ...]:
    """Return the indices of the interactions that contain each term; None for the intercept."""
    interactions = [
        (index, set(term.factors)) for index, term in enumerate(terms) if len(term.factors) > 1
    ]
    return tuple(
        tuple(index for index, factors in interactions if set(term.factors) < factors)
        if term.factors
        else None
        for term in terms
    )


def _index_columns_by_term(terms: tuple[CodedTerm, ...]) -> IndexArray:
    return np.repeat(np.arange(len(terms)), [len(term.columns) for term in terms])


def _test_sequentially(
    result: FitResult, fit_indices: IndexArray, terms: tuple[CodedTerm, ...]
) -> Iterator[TermTests]:
    """Test each term's own entries of Qᵀy."""
    column_terms = _index_columns_by_term(terms)
    identity = np.eye(len(column_terms))
    for term_index in range(len(terms)):
        is_term_column = column_terms == term_index
        is_kept = result.solutions.is_kept[np.ix_(fit_indices, is_term_column)]
        for mask in np.unique(is_kept, axis=0):
            subset = fit_indices[(is_kept == mask).all(1)]
            directions = identity[is_term_column][mask].T
            tested = np.broadcast_to(directions, (len(subset), *directions.shape))
            tests = _test_subspace(result, subset, term_index, tested, tested[:, :, :0])
            yield replace(tests, df_denominator=result.compute_joint_df(tested, mask.sum(), subset))


def _test_partially(
    result: FitResult, fit_indices: IndexArray, terms: tuple[CodedTerm, ...], anova_type: int
) -> Iterator[TermTests]:
    """Test each term with the others in the model; in type 2, without those that contain it."""
    column_terms = _index_columns_by_term(terms)
    identity = np.eye(len(column_terms))
    weights = identity
    if anova_type == 3:
        weights = build_averaging_weights(terms, result.design.encoder, range(len(identity)))
    scalar_terms = []
    for term_index, containing in enumerate(_find_containing_terms(terms)):
        if containing is None:
            continue
        term_weights = weights[column_terms == term_index]
        if len(term_weights) == 1 and not containing:
            scalar_terms.append(term_index)
            continue
        omitted = identity[np.isin(column_terms, containing) & (anova_type == 2)]
        omitted_basis, omitted_ranks = _find_estimable_directions(result, fit_indices, omitted)
        joint_basis, ranks = _find_estimable_directions(
            result, fit_indices, np.vstack([omitted, term_weights])
        )
        for omitted_rank, rank in np.unique(np.c_[omitted_ranks, ranks], axis=0):
            mask = (omitted_ranks == omitted_rank) & (ranks == rank)
            if anova_type == 3 and containing and rank < len(term_weights):
                yield TermTests(fit_indices[mask], term_index, np.nan, note=NOT_ESTIMABLE_NOTE)
            else:
                bases = (joint_basis[mask, :, :rank], omitted_basis[mask, :, :omitted_rank])
                joint, excluded = (np.linalg.qr(basis).Q for basis in bases)
                tests = _test_subspace(result, fit_indices[mask], term_index, joint, excluded)
                tested = bases[0] - excluded @ (excluded.mT @ bases[0])
                df = result.compute_joint_df(tested, rank - omitted_rank, fit_indices[mask])
                yield replace(tests, df_denominator=df)
    if scalar_terms:
        term_weights = weights[np.isin(column_terms, scalar_terms)]
        yield _test_scalars(result, fit_indices, np.array(scalar_terms), term_weights)


def _find_estimable_directions(
    result: FitResult, fit_indices: IndexArray, weights: FloatArray
) -> tuple[Array, Array]:
    """Return directions in Q, (fits, k, m), and how many leading ones span what is estimable."""
    ranks = np.full(len(fit_indices), len(weights))
    if len(weights) and not result.solutions.is_kept[fit_indices].all():
        weights, ranks = result.null_space[fit_indices].find_estimable_bases(weights)
    return result.l_inverse[fit_indices] @ weights.mT, ranks


def _test_scalars(
    result: FitResult, fit_indices: IndexArray, term_indices: IndexArray, weights: FloatArray
) -> TermTests:
    """Test one combination of the coefficients for each term: a row of `weights`. F is t²."""
    covariance = result.qty_covariance
    directions = result.l_inverse[fit_indices] @ weights.T
    is_estimable = directions.any(1)
    if not result.solutions.is_kept[fit_indices].all():
        is_estimable &= ~result.null_space[fit_indices].find_nonorthogonal(weights).any(1)
    squares = np.vecmat(result.solutions.qty[fit_indices], directions) ** 2
    variances = dot_columns(directions, covariance.multiply_matrices(directions, fit_indices))
    is_covered = covariance.has_complete_variance(directions, fit_indices)
    return TermTests(
        fit_indices[:, None],
        term_indices,
        is_estimable,
        squares / np.where(is_estimable, dot_columns(directions, directions), np.nan),
        squares / np.where(is_estimable & is_covered & (variances > 0), variances, np.nan),
        np.where(is_estimable, _get_notes(result, fit_indices, is_covered, variances > 0), ""),
        result.compute_contrast_df(directions, fit_indices),
    )


def _test_subspace(
    result: FitResult,
    fit_indices: IndexArray,
    term_index: int,
    joint_basis: FloatArray,
    omitted_basis: FloatArray,
) -> TermTests:
    """Test the part of `joint_basis` beyond `omitted_basis`, both orthonormal: (fits, k, rank)."""
    if not (df := joint_basis.shape[2] - omitted_basis.shape[2]):
        return TermTests(fit_indices, term_index, 0)
    covariance, qty = result.qty_covariance, result.solutions.qty[fit_indices]

    def compute_wald(directions: FloatArray) -> FloatArray:
        variance = directions.mT @ covariance.multiply_matrices(directions, fit_indices)
        ranks = np.full(len(qty), directions.shape[2])
        return compute_wald_statistic(np.vecmat(qty, directions), variance, ranks)

    wald, added_basis = compute_wald(joint_basis), joint_basis
    has_wald = ~np.isnan(wald)
    if omitted_basis.shape[2]:
        remainder = joint_basis - omitted_basis @ (omitted_basis.mT @ joint_basis)
        added_basis = np.linalg.svd(remainder, full_matrices=False).U[:, :, :df]
        # As in R's car: the part that the covariance leaves uncorrelated with the omitted terms.
        omitted_covariance = covariance.multiply_matrices(omitted_basis, fit_indices).mT[has_wald]
        slopes = np.linalg.solve(
            omitted_covariance @ omitted_basis[has_wald], omitted_covariance @ added_basis[has_wald]
        )
        uncorrelated = added_basis.copy()
        uncorrelated[has_wald] -= omitted_basis[has_wald] @ slopes
        wald = np.where(has_wald, compute_wald(uncorrelated), np.nan)
    is_covered = covariance.has_complete_variance(joint_basis, fit_indices).all(1)
    return TermTests(
        fit_indices,
        term_index,
        df,
        (np.vecmat(qty, added_basis) ** 2).sum(1),
        np.where(is_covered, wald / df, np.nan),
        _get_notes(result, fit_indices, is_covered[:, None], has_wald[:, None])[:, 0],
    )


def _get_notes(
    result: FitResult, fit_indices: IndexArray, is_covered: BoolArray, has_wald: BoolArray
) -> Array:
    """Return the note of each test, (fits, terms). A fit without inference has its own note."""
    lacks_dimensions = ~has_wald & (result.df[fit_indices, None] > 0)
    notes = np.array(["", SINGULAR_COVARIANCE_NOTE, UNIT_LEVERAGE_NOTE], object)
    return np.asarray(notes[np.where(is_covered, lacks_dimensions, 2)])
