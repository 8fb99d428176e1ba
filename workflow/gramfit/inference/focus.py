"""The test of a screen's term of interest, in every fit of a batch."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gramfit.arrays import Array, BoolArray, FloatArray, IndexArray
from gramfit.design.columns import CodedTerm
from gramfit.design.encoder import Encoder
from gramfit.design.regression import Regression
from gramfit.formula.factors import Factor
from gramfit.inference.estimands import (
    NOT_ESTIMABLE_NOTE,
    SINGULAR_COVARIANCE_NOTE,
    UNIT_LEVERAGE_NOTE,
)
from gramfit.inference.fit_result import FitResult
from gramfit.inference.hypotheses import find_term
from gramfit.inference.reference_distribution import ReferenceDistribution, compute_wald_statistic
from gramfit.inference.sum_contrasts import build_averaging_weights, get_reference, split_product

STATISTICS = ("estimate", "std_error", "df", "f_statistic", "p_value", "conf_low", "conf_high")
_NO_INFERENCE = "the fit has no inference"
_BOOLEAN_LEVELS = {0.0: "False", 1.0: "True"}


@dataclass(frozen=True)
class Focus:
    """What is tested in one regression. The default stands for a spec without the term."""

    name: str = ""
    columns: range = range(0)  # of X
    contrast: str = ""  # such as "treated - untreated", or "treated - untreated at age = 0"
    # If it interacts with other categories, its average over them: (columns, k).
    averaging_weights: FloatArray | None = None


def find_focus(regression: Regression, focus: str) -> tuple[str, range] | None:
    """Return the name and X columns of `focus`: a term, a column in C(), or one coefficient."""
    terms = regression.terms
    index = find_term(focus, [term.name for term in terms])
    if index is None:
        column_names = [
            term.factors[0].columns[0] if _is_single_column(term.factors) else "" for term in terms
        ]
        index = find_term(focus, column_names) if column_names.count(focus) < 2 else None
    if index is not None:
        start = sum(len(term.columns) for term in terms[:index])
        return terms[index].name, range(start, start + len(terms[index].columns))
    index = find_term(focus, regression.coefficient_names)
    return None if index is None else (regression.coefficient_names[index], range(index, index + 1))


def _is_single_column(factors: Sequence[Factor]) -> bool:
    return len(factors) == 1 and len(factors[0].columns) == 1


def build_focus(regression: Regression, encoder: Encoder, focus_name: str) -> Focus:
    """Return the hypothesis that `focus_name` denotes in `regression`; empty if it is absent."""
    if not (match := find_focus(regression, focus_name)):
        return Focus()
    name, columns = match
    if not columns:
        return Focus(name)
    term, index_in_term = _locate_coefficient(regression.terms, columns[0])
    contrast = _label_contrast(term, index_in_term, encoder) if len(columns) == 1 else ""
    factors = set(term.factors)
    if conditions := _list_conditions(factors, regression.terms, encoder):
        contrast = f"{contrast or name} at {', '.join(conditions)}"
    if factors and any(factors < set(other.factors) for other in regression.terms):
        weights = build_averaging_weights(regression.terms, encoder, columns)
        if np.count_nonzero(weights) > len(columns):
            return Focus(name, columns, contrast, weights)
    return Focus(name, columns, contrast)


def _list_conditions(
    factors: set[Factor], terms: Sequence[CodedTerm], encoder: Encoder
) -> list[str]:
    """Return the values, such as "female = 0", at which the term with `factors` is estimated.

    They are those of the factors that it interacts with, and is not averaged over.
    """
    conditions = (
        f"{part.factor.name} = 0" if part.level is None else f"the reference of {part.factor.name}"
        for term in terms
        if factors and factors < set(term.factors)
        for product in (encoder.products[index] for index in term.columns)
        for part in product
        if part.factor not in factors and part in split_product(product, encoder)[0]
    )
    return list(dict.fromkeys(conditions))


def _locate_coefficient(terms: Sequence[CodedTerm], index: int) -> tuple[CodedTerm, int]:
    """Return the term of coefficient `index`, and the coefficient's index within that term."""
    for term in terms:
        if index < len(term.columns):
            break
        index -= len(term.columns)
    return term, index


def _label_contrast(term: CodedTerm, index_in_term: int, encoder: Encoder) -> str:
    """Return "b - a", or "x:(b - a)" in an interaction; empty if no levels are compared."""
    product = encoder.products[term.columns[index_in_term]]
    levels = split_product(product, encoder)[1]
    if not levels:
        return ""
    coded_levels = {
        (part.factor, part.level) for index in term.columns for part in encoder.products[index]
    }
    labels, has_difference = [], False
    for part in product:
        factor, category = part.factor, encoder.categories.get(part.factor)
        names = category.names if category else _BOOLEAN_LEVELS
        if factor not in levels:
            labels.append(factor.name if part.level is None else names[part.level])
        elif (factor, reference := get_reference(factor, encoder)) in coded_levels:
            labels.append(names[levels[factor]])
        else:
            difference = f"{names[levels[factor]]} - {names[reference]}"
            labels.append(difference if len(product) == 1 else f"({difference})")
            has_difference = True
    return ":".join(labels) if has_difference else ""


def compute_focus_tests(result: FitResult, foci: list[Focus]) -> dict[str, Array]:
    """Return Wald's test that each regression's focus is zero. Every array has shape (fits,)."""
    fit_indices = np.arange(len(result.n)).reshape(len(foci), -1)
    indices_by_hypothesis = defaultdict(list)
    for index, focus in enumerate(foci):
        weights = b"" if focus.averaging_weights is None else focus.averaging_weights.tobytes()
        indices_by_hypothesis[focus.columns, weights].append(index)
    statistics = {name: np.full(fit_indices.size, np.nan) for name in STATISTICS}
    statistics["note"] = np.full(fit_indices.size, "the term has no column", object)
    for indices in indices_by_hypothesis.values():
        selected_indices, focus = fit_indices[indices].ravel(), foci[indices[0]]
        if not result.first_regression.estimator.has_inference:
            statistics["note"][selected_indices] = _NO_INFERENCE
        elif focus.columns:
            for name, values in _test_focus(result, selected_indices, focus).items():
                statistics[name][selected_indices] = values
    return statistics


def _test_focus(result: FitResult, fit_indices: IndexArray, focus: Focus) -> dict[str, Array]:
    solutions, covariance = result.solutions, result.qty_covariance
    columns, weights = focus.columns, focus.averaging_weights
    df = solutions.is_kept[fit_indices][:, columns].sum(1)
    is_aliased, lacks_cell = df == 0, np.zeros(len(fit_indices), bool)
    if weights is None:
        directions = result.l_inverse[fit_indices][:, :, columns]
        estimates = solutions.estimates[fit_indices][:, columns]
        is_aliased |= _is_confounded(result, fit_indices, columns)
        has_estimate = result.is_estimated[fit_indices, columns[0]]
    else:
        directions = result.l_inverse[fit_indices] @ weights.T
        estimates = solutions.estimates[fit_indices] @ weights.T
        if not solutions.is_kept[fit_indices].all():
            lacks_cell = result.null_space[fit_indices].find_nonorthogonal(weights).any((1, 2))
        has_estimate = ~lacks_cell
    distribution = ReferenceDistribution(result.compute_joint_df(directions, df, fit_indices))
    critical = distribution.compute_critical_values(1 - result.first_regression.spec.confidence)
    norms = np.linalg.norm(directions, axis=1)
    directions = directions / np.where(norms > 0, norms, np.inf)[:, None]
    variances = directions.mT @ covariance.multiply_matrices(directions, fit_indices)
    wald = compute_wald_statistic(estimates / np.where(norms > 0, norms, np.inf), variances, df)
    note_masks = {
        "the term is constant, or depends on the other terms": is_aliased,
        NOT_ESTIMABLE_NOTE: lacks_cell,
        _NO_INFERENCE: np.isnan(result.test_df[fit_indices]),
        UNIT_LEVERAGE_NOTE: ~covariance.has_complete_variance(directions, fit_indices).all(1),
        SINGULAR_COVARIANCE_NOTE: np.isnan(wald),
    }
    is_tested = ~np.logical_or.reduce(list(note_masks.values()))
    statistic = np.where(is_tested, wald / np.maximum(df, 1), np.nan)
    has_estimate = has_estimate & is_tested & (len(columns) == 1)
    estimate = np.where(has_estimate, estimates[:, 0], np.nan)
    std_error = norms[:, 0] * np.sqrt(np.where(has_estimate, variances[:, 0, 0], np.nan))
    return {
        "estimate": estimate,
        "std_error": std_error,
        "df": np.where(is_tested, df, np.nan),
        "f_statistic": statistic,
        "p_value": distribution.compute_joint_p_values(statistic, df),
        "conf_low": estimate - critical * std_error,
        "conf_high": estimate + critical * std_error,
        "note": np.select(list(note_masks.values()), list(note_masks), ""),
    }


def _is_confounded(result: FitResult, fit_indices: IndexArray, columns: range) -> BoolArray:
    """Return whether a later term was dropped as collinear with `columns`, confounding them."""
    kept = result.solutions.is_kept[fit_indices]
    if kept.all():
        return np.zeros(len(fit_indices), bool)
    is_affected = result.null_space[fit_indices].find_nonorthogonal(np.eye(kept.shape[1])[columns])
    is_affected[:, columns] = False
    return np.asarray((is_affected & kept[:, None, columns]).any((1, 2)))
