"""The analysis of variance. In type 1, a term's sum of squares is that of its entries of Qᵀy."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gramfit.arrays import Array, IndexArray
from gramfit.config.spec import OutputKeys
from gramfit.design.columns import CodedTerm
from gramfit.design.regression import Regression
from gramfit.inference.fit_result import FitResult
from gramfit.inference.reference_distribution import ReferenceDistribution
from gramfit.inference.term_tests import compute_term_tests

_RESIDUALS = "Residuals"


@dataclass(frozen=True)
class Anova:
    """An ANOVA table. Each array has one entry per fit and term, and one for the residuals."""

    fit_indices: IndexArray
    term_indices: IndexArray  # indices into the term names
    term_names: list[str]
    statistics: dict[str, Array]


def choose_anova_type(regression: Regression, outputs: OutputKeys) -> int:
    """Return `outputs.anova`; by default 3 if mixed, 1 for classical least squares, or else 2."""
    if regression.formula.random_terms:
        return outputs.anova or 3
    return outputs.anova or (2 if regression.covariance.needs_scores or regression.family else 1)


def compute_anova(result: FitResult, anova_types: Sequence[int]) -> Anova:
    """Return the ANOVA table of `result`. `anova_types` has one type per regression."""
    solutions, group_count = result.solutions, result.design.group_count
    terms_by_regression = [regression.terms for regression in result.regressions]
    names = [
        name
        for terms in terms_by_regression
        for name in (*map(_format_term_name, terms), _RESIDUALS)
    ]
    regression_row_counts = np.array([len(terms) + 1 for terms in terms_by_regression])
    row_counts = np.repeat(regression_row_counts, group_count)  # table rows per fit
    fit_indices, first_rows = (
        np.repeat(np.arange(len(row_counts)), row_counts),
        np.cumsum(row_counts) - row_counts,
    )
    row_in_fit = np.arange(len(fit_indices)) - first_rows[fit_indices]

    column_terms = [
        [term_index for term_index, term in enumerate(terms) for _ in term.columns]
        for terms in terms_by_regression
    ]
    column_rows = (
        np.repeat(np.array(column_terms, np.intp), group_count, 0) + first_rows[:, None]
    ).ravel()
    df = np.bincount(column_rows, solutions.is_kept.ravel(), len(fit_indices)).astype(float)
    sum_squares = np.where(
        df > 0, np.bincount(column_rows, solutions.qty.ravel() ** 2, len(fit_indices)), np.nan
    )
    covariance, estimator = result.qty_covariance, result.first_regression.estimator
    f_statistics = sum_squares / np.maximum(df, 1) / covariance.variance[fit_indices]
    notes = np.full(len(fit_indices), "", object)
    test_df = covariance.df[fit_indices]
    for tests in compute_term_tests(result, anova_types if estimator.is_projection else ()):
        tested_rows = first_rows[tests.fit_indices] + tests.term_indices
        df[tested_rows], sum_squares[tested_rows] = tests.df, tests.sum_sq
        f_statistics[tested_rows], notes[tested_rows] = tests.f_statistic, tests.note
        test_df[tested_rows] = tests.df_denominator
    test_df = np.where(np.isnan(f_statistics), np.nan, test_df)
    residual_rows = first_rows + row_counts - 1
    df[residual_rows], sum_squares[residual_rows] = (
        np.maximum(result.n - result.rank, 0),
        result.deviance,
    )
    p_values = ReferenceDistribution(test_df).compute_joint_p_values(f_statistics, df)
    with np.errstate(invalid="ignore"):
        partial_eta_squared = sum_squares / (sum_squares + result.deviance[fit_indices])
    partial_eta_squared[residual_rows] = np.nan
    if result.design.encoder.random_factors:  # which leave no single residual sum of squares
        partial_eta_squared[:] = np.nan

    is_intercept = (row_in_fit == 0) & result.first_regression.formula.has_intercept
    is_reported = ~is_intercept & estimator.is_projection
    if result.first_regression.formula.curve:  # parameters have no sums of squares
        is_reported = row_in_fit == row_counts[fit_indices] - 1
    is_reported[residual_rows] &= not result.design.encoder.random_factors  # no single error term
    term = (np.cumsum(regression_row_counts) - regression_row_counts)[
        fit_indices // group_count
    ] + row_in_fit
    statistics = {
        "df": df,
        "sum_sq": sum_squares,
        "f_statistic": f_statistics,
        "p_value": p_values,
        "df_denominator": test_df,
        "partial_eta_squared": partial_eta_squared,
        "note": notes.astype(str),
    }
    return Anova(
        fit_indices[is_reported],
        term[is_reported],
        names,
        {key: statistics[key][is_reported] for key in statistics},
    )


def _format_term_name(term: CodedTerm) -> str:
    return f"I({term.name})" if term.name == _RESIDUALS else term.name
