"""The term tests of a reweighted fit: likelihood-ratio tests by refitting, or else Wald tests."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gramfit.arrays import FloatArray
from gramfit.design.plan import Design
from gramfit.design.regression import Regression
from gramfit.inference.anova import Anova
from gramfit.inference.fit_result import FitResult
from gramfit.inference.term_tests import list_nested_restrictions
from gramfit.passes.base import run_pass
from gramfit.passes.reweighted_gram import ReweightedGramPass
from gramfit.solving.restricted_fits import RestrictedIteration

_REFITS_PER_PASS = 16
_NOT_CONVERGED_NOTE = "the fit without this term did not converge"
_SEPARATION_NOTE = "on the rows that are not separated"


def uses_likelihood_ratios(regression: Regression, requested_type: int | None) -> bool:
    """Return whether the ANOVA of `regression` refits it. `requested_type` is its `anova` key."""
    family, is_classical = regression.family, not regression.covariance.needs_scores
    is_requested = requested_type and regression.estimator.is_projection
    return bool(is_requested and family and family.has_deviance and is_classical)


def convert_to_deviance_tests(result: FitResult, wald: Anova, requested_type: int | None) -> Anova:
    """Return the table of the reweighted fit `result`, given the `wald` tests of its terms."""
    regression, fits, terms = result.first_regression, wald.fit_indices, wald.term_indices
    assert regression.family
    empty, is_residual = np.full(len(fits), np.nan), terms == len(regression.terms)
    columns = wald.statistics
    df = np.where(result.is_identified[fits], columns["df"], np.nan)
    f_statistics, notes = columns["f_statistic"] + 0 * df, columns["note"]
    deviance = np.where(is_residual & regression.family.has_deviance, result.deviance[fits], np.nan)
    is_normal = np.isinf(result.test_df[fits])
    tests = np.where(is_normal, "Wald chi-squared", "Wald F")
    if requested_type and uses_likelihood_ratios(regression, requested_type):
        changes = _compute_deviance_changes(result, requested_type)[terms, fits]
        is_tested = ~np.isnan(f_statistics)
        deviance = np.where(is_tested, changes, deviance)
        f_statistics = np.where(is_tested, changes / np.fmax(df, 1) / result.variance[fits], np.nan)
        tests = np.where(is_normal, "likelihood ratio", "likelihood-ratio F")
        has_separation = result.design.layout.separated_counts + np.zeros(len(result.n)) > 0
        notes = np.select(
            [is_tested & np.isnan(changes), is_tested & has_separation[fits]],
            [_NOT_CONVERGED_NOTE, _SEPARATION_NOTE],
            notes,
        )
    is_tested = ~np.isnan(f_statistics)
    statistics = columns | {
        "df": df,
        "f_statistic": f_statistics,
        "p_value": result.distribution[fits].compute_joint_p_values(f_statistics, df),
        "df_denominator": np.where(is_tested & ~is_normal, columns["df_denominator"], np.nan),
        "note": notes,
        "test": np.where(is_tested, tests, ""),
        "deviance": deviance,
        "chi_squared": np.where(is_normal, f_statistics * df, np.nan),
    }
    # These would describe the working response.
    statistics |= {name: empty for name in ("sum_sq", "partial_eta_squared") if name in columns}
    return replace(wald, statistics=statistics)


def _compute_deviance_changes(result: FitResult, anova_type: int) -> FloatArray:
    """Return the deviance that each term explains: (terms and the residuals, groups)."""
    pairs = dict(list_nested_restrictions(result, anova_type))
    distinct = {matrix.tobytes(): matrix for pair in pairs.values() for matrix in pair}
    deviances = dict.fromkeys(distinct, result.deviance)
    restricted = {key: matrix for key, matrix in distinct.items() if matrix.any()}
    for keys in itertools.batched(restricted, _REFITS_PER_PASS, strict=False):
        deviances.update(zip(keys, _refit_design(result.design, [restricted[key] for key in keys])))
    changes = np.full((len(result.first_regression.terms) + 1, len(result.n)), np.nan)
    for term_index, (smaller, larger) in pairs.items():
        changes[term_index] = deviances[smaller.tobytes()] - deviances[larger.tobytes()]
    return np.asarray(np.maximum(changes, 0))


def _refit_design(design: Design, restrictions: list[FloatArray]) -> Iterator[FloatArray]:
    """Yield the deviance of each group of `design` under each of `restrictions`."""
    fits = [RestrictedIteration.from_converged_design(design, matrix) for matrix in restrictions]
    while unfinished := {index: fit for index, fit in enumerate(fits) if not fit.is_finished}:
        gram_pass = ReweightedGramPass(design, unfinished)
        for index, sums in gram_pass.finalize_total(run_pass(gram_pass)).items():
            fits[index] = fits[index].advance(sums)
    # An iteration knows only the deviance before its last step.
    final_pass = ReweightedGramPass(design, dict(enumerate(fits)))
    totals = final_pass.finalize_total(run_pass(final_pass))
    for index, fit in enumerate(fits):
        yield np.where(fit.reweighting.has_estimates, totals[index].deviance, np.nan)
