"""Wald tests with the covariance of the standard errors: of Rβ = r, or by the delta method."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from gramfit.arrays import Array, FloatArray
from gramfit.design.encoder import Encoder
from gramfit.design.regression import Regression
from gramfit.errors import FormulaError, suggest_name
from gramfit.formula.expression import Node
from gramfit.formula.restrictions import (
    BACKTICK_HINT,
    CONSTANT,
    LinearCombination,
    NonlinearRestriction,
    Restriction,
    TermPattern,
    list_combinations,
    list_unquoted_calls,
    parse_restrictions,
)
from gramfit.inference.delta_method import linearize_function
from gramfit.inference.estimands import (
    NOT_ESTIMABLE_NOTE,
    SINGULAR_COVARIANCE_NOTE,
    UNIT_LEVERAGE_NOTE,
    Estimands,
)
from gramfit.inference.event_times import EventTimes, choose_max_omitted_fractions, format_att_name
from gramfit.inference.fit_result import FitResult
from gramfit.inference.reference_distribution import ReferenceDistribution, compute_wald_statistic
from gramfit.text import canonicalize_term, split_outside_brackets

_NOT_FINITE_NOTE = "the function or its derivative is not finite at the estimates"
_DEPENDENT_NOTE = "the gradients of its equations are zero or linearly dependent at the estimates"


def find_term(term: str, names: list[str]) -> int | None:
    """Return the index of `term` in `names`, or None.

    Without an exact match, a unique match ignoring case, spacing and factor order counts.
    """
    if term in names:
        return names.index(term)
    normalizers: list[Callable[[str], object]] = [
        split_interaction,
        canonicalize_term,
        lambda n: split_interaction(canonicalize_term(n)),
    ]
    for normalize in normalizers:
        normalized_term = normalize(term)
        if (
            len(
                matches := [
                    index for index, name in enumerate(names) if normalize(name) == normalized_term
                ]
            )
            == 1
        ):
            return matches[0]
    return None


def split_interaction(name: str) -> tuple[str, ...]:
    """Return the sorted factors of interaction `name`. A bracketed colon is part of a label."""
    return tuple(sorted(split_outside_brackets(name, ":")))


def parse_equations(texts: Iterable[str]) -> list[Restriction]:
    return [restriction for text in texts for restriction in parse_restrictions(text)]


def collect_hypotheses(
    regression: Regression, requested_hypotheses: Mapping[str, Iterable[str]]
) -> dict[str, list[Restriction]]:
    """Return each hypothesis's restrictions by name. sunab() adds a test of its ATT."""
    factor = regression.formula.sunab_factor
    implied: dict[str, list[Restriction]] = (
        {"att": [{format_att_name(factor): 1.0}]} if factor else {}
    )
    return implied | {
        name: parse_equations(equations) for name, equations in requested_hypotheses.items()
    }


def list_testable_names(regression: Regression, encoder: Encoder) -> list[str]:
    """Return the coefficient names of `regression`, then those of any sunab() averages."""
    times = EventTimes.from_regression(regression, encoder)
    return regression.coefficient_names + ([*times.event_names, times.att_name] if times else [])


def list_restricted_terms(restrictions: Sequence[Restriction]) -> list[str]:
    return list(
        dict.fromkeys(
            term
            for restriction in restrictions
            for combination in list_combinations(restriction)
            for term in combination
            if term != CONSTANT
        )
    )


def check_hypothesis(name: str, equations: Sequence[str], term_names: list[str]) -> None:
    """Raise if `equations` have a term that is not in `term_names`, or an ambiguous call."""
    for call in (call for equation in equations for call in list_unquoted_calls(equation)):
        if find_term(call, term_names) is not None:
            raise FormulaError(
                f"hypotheses.{name}: {call} is both a term and a function of coefficients. "
                f"{BACKTICK_HINT} For the function, put them around the names inside it."
            )
    for term in list_restricted_terms(parse_equations(equations)):
        if isinstance(term, TermPattern):
            if not term.select_matches(term_names):
                hint = suggest_name(term, term_names)
                raise FormulaError(f"hypotheses.{name}: no term matches {term!r}. {hint}")
        elif find_term(term, term_names) is None:
            hint = suggest_name(term, term_names)
            raise FormulaError(f"hypotheses.{name}: there is no term {term!r}. {hint}")


def _expand_pattern(
    restriction: LinearCombination, names: list[str], coefficient_count: int
) -> list[LinearCombination]:
    """Return `restriction` once for each of `names` that its pattern matches, if it has one."""
    pattern = next((term for term in restriction if isinstance(term, TermPattern)), None)
    if pattern is None:
        return [restriction]
    # The averages of sunab() take precedence over the coefficients that they are made of.
    matches = pattern.select_matches(names[coefficient_count:]) or pattern.select_matches(names)
    others = {term: weight for term, weight in restriction.items() if term != pattern}
    expanded: list[LinearCombination] = [
        others | {name: others.get(name, 0) + restriction[pattern]} for name in matches
    ]
    return expanded or [restriction]


def _build_weights(
    combinations: Sequence[LinearCombination], names: list[str]
) -> tuple[FloatArray, FloatArray]:
    """Return the weights (m, names) and the constants (m,) of `combinations`."""
    weights = np.zeros((len(combinations), len(names)))
    for term in list_restricted_terms(combinations):
        if (column := find_term(term, names)) is not None:
            weights[:, column] += [combination.get(term, 0) for combination in combinations]
    return weights, np.array([combination.get(CONSTANT, 0.0) for combination in combinations])


def _build_estimands(
    result: FitResult, regression_index: int, weights: FloatArray, constants: FloatArray
) -> Estimands:
    """Return the combinations whose `weights` are on the names of `list_testable_names`."""
    regression, encoder = result.regressions[regression_index], result.design.encoder
    coefficient_weights, average_weights = np.hsplit(weights, [regression.coefficient_count])
    combinations = coefficient_weights[None]
    if (times := EventTimes.from_regression(regression, encoder)) and (
        is_used := average_weights.any(0)
    ).any():
        shares = times.compute_weights(result, regression_index)[:, np.append(times.is_time, True)]
        combinations = combinations + average_weights[:, is_used] @ shares[:, is_used]

    max_fractions = choose_max_omitted_fractions(~coefficient_weights.any(1))
    return Estimands(
        result, regression_index, combinations, constants, max_omitted_fraction=max_fractions
    )


def _append_tangent(linear: Estimands, function: Node, arguments: Estimands) -> Estimands:
    """Return `linear` with one more combination: the tangent of `function` of `arguments`."""
    weights, constants = linearize_function(function, arguments)
    shape = linear.is_defined.shape
    return replace(
        linear,
        weights=np.hstack(
            [np.broadcast_to(linear.weights, (*shape, weights.shape[1])), weights[:, None]]
        ),
        constants=np.column_stack([np.broadcast_to(linear.constants, shape), constants]),
        max_omitted_fraction=np.append(
            linear.max_omitted_fraction, np.min(arguments.max_omitted_fraction)
        ),
    )


def compute_wald_test(
    result: FitResult, regression_index: int, restrictions: Sequence[Restriction]
) -> dict[str, Array]:
    """Return the Wald test of `restrictions` in one regression. Arrays have shape (groups,)."""
    regression = result.regressions[regression_index]
    names = list_testable_names(regression, result.design.encoder)
    fit_slice = result.batch.get_fit_slice(regression_index)
    nonlinear = [item for item in restrictions if isinstance(item, NonlinearRestriction)]
    linear = [
        combination
        for restriction in restrictions
        if not isinstance(restriction, NonlinearRestriction)
        for combination in _expand_pattern(restriction, names, regression.coefficient_count)
    ]
    missing_terms = [
        term
        for term in list_restricted_terms([*linear, *nonlinear])
        if find_term(term, names) is None
    ]
    weights, constants = _build_weights(linear, names)
    df = _compute_rank(weights)
    if _compute_rank(np.column_stack([weights, constants])) > df and not missing_terms:
        raise FormulaError("the equations of a hypothesis contradict each other")
    df += len(nonlinear)

    estimands = _build_estimands(result, regression_index, weights, constants)
    linear_parts = [estimands]
    for restriction in nonlinear:
        arguments = _build_estimands(
            result, regression_index, *_build_weights(restriction.arguments, names)
        )
        linear_parts.append(arguments)
        estimands = _append_tangent(estimands, restriction.function, arguments)
    is_estimable = np.all([part.is_estimable.all(1) for part in linear_parts], axis=0)
    is_testable = is_estimable & estimands.is_estimable.all(1) & (not missing_terms)
    has_aliased_term = np.any(
        [
            (~result.solutions.is_kept[fit_slice] & part.weights.any(1)).any(1)
            for part in linear_parts
        ],
        axis=0,
    )
    combinations = estimands.weights
    is_independent = np.ones(len(is_testable), bool)
    if nonlinear:
        is_independent = np.array(list(map(_compute_rank, np.nan_to_num(combinations)))) == df
    directions = np.nan_to_num(estimands.directions)
    if not regression.estimator.has_inference:  # and so perhaps no Q
        directions = np.broadcast_to(combinations, (len(directions), *combinations.shape[1:])).mT
    covariance = result.qty_covariance.to_dense(fit_slice, regression.coefficient_count)
    distances, rank = np.nan_to_num(estimands.estimates), min(df, regression.coefficient_count)
    wald = _compute_orthonormal_wald(distances, directions, covariance, rank)
    has_test = is_testable & is_independent & estimands.has_std_error.all(1)
    statistic = np.where(has_test, wald / max(df, 1), np.nan)
    distribution = ReferenceDistribution(result.compute_joint_df(directions, df, fit_slice))
    statistics = estimands.compute_statistics()
    note_masks = {
        f"this spec has no {', '.join(missing_terms)}": np.full(
            len(statistic), bool(missing_terms)
        ),
        "a term is aliased": ~is_estimable & has_aliased_term,
        NOT_ESTIMABLE_NOTE: ~is_estimable,
        _NOT_FINITE_NOTE: ~is_testable,
        _DEPENDENT_NOTE: ~is_independent,
        UNIT_LEVERAGE_NOTE: ~estimands.has_std_error.all(1),
        SINGULAR_COVARIANCE_NOTE: np.isnan(statistic),
    }

    def select_if_single_restriction(*names: str) -> dict[str, Array]:
        return {
            name: np.where(
                is_testable & (combinations.shape[1] == 1), statistics[name][:, 0], np.nan
            )
            for name in names
        }

    return {
        **select_if_single_restriction("estimate", "std_error"),
        "df": np.where(np.isnan(statistic), np.nan, df),
        "f_statistic": statistic,
        "p_value": distribution.compute_joint_p_values(statistic, df),
        **select_if_single_restriction("conf_low", "conf_high"),
        "note": np.select(list(note_masks.values()), list(note_masks), ""),
    }


def _compute_orthonormal_wald(
    distances: FloatArray, directions: FloatArray, covariance: FloatArray, df: int
) -> FloatArray:
    """Return Wald statistics in an orthonormal basis, so that correlated terms lose no digits."""
    norms = np.maximum(np.linalg.norm(directions, axis=1), 1e-300)
    left_vectors, singular_values, right_vectors = np.linalg.svd(
        directions / norms[:, None], full_matrices=False
    )
    rotated = (right_vectors[:, :df] @ (distances / norms)[:, :, None])[:, :, 0]
    reduced = left_vectors[:, :, :df].mT @ covariance @ left_vectors[:, :, :df]
    whitened = rotated / np.maximum(singular_values[:, :df], 1e-100)
    return compute_wald_statistic(whitened, reduced, np.full(len(distances), df))


def _compute_rank(matrix: FloatArray) -> int:
    column_scales = abs(matrix).max(0, initial=0)
    return (
        int(np.linalg.matrix_rank(matrix[:, column_scales > 0] / column_scales[column_scales > 0]))
        if column_scales.any()
        else 0
    )
