"""What the sums of a response decide before the first iteration."""

from dataclasses import replace

import numpy as np

from gramfit import limits, tuning
from gramfit.arrays import BoolArray, FloatArray, IndexArray
from gramfit.covariance import select_covariance
from gramfit.design.plan import Design
from gramfit.design.reweighting import LinearPredictor, Reweighting
from gramfit.families.links import Log, ProbabilityLink
from gramfit.passes.response import ResponseSums
from gramfit.solving.irls import Iteration

_CONSTANT_RESPONSE = (
    "complete separation: every response is {value:g}, so no finite estimates exist"
)


def check_effect_sizes(design: Design, sums: ResponseSums) -> str | None:
    """Return why a binomial model cannot absorb its fixed effects, if it cannot."""
    effects, family = design.layout.effects, design.regressions[0].family
    is_rescanned = design.sample.separated_rows is not None
    if is_rescanned or not (effects and family and isinstance(family.link, ProbabilityLink)):
        return None
    rows_per_effect = sums.trial_count / effects.count_parameters().sum()
    if rows_per_effect >= limits.MIN_BINOMIAL_ROWS_PER_EFFECT:
        return None
    return (
        f"the fixed effects have {rows_per_effect:.1f} rows each, and a binomial model needs at "
        f"least {limits.MIN_BINOMIAL_ROWS_PER_EFFECT}: with fewer, its estimates are badly biased. "
        "Absorb coarser effects, or remove `family` for a linear probability model"
    )


def find_constant_levels(sums: ResponseSums) -> list[BoolArray]:
    """Return, for each set of effects, the mask of levels whose rows all share one boundary."""
    level_sums = (signs.to_dense() for signs in sums.level_signs.values())
    return [abs(values[:, 1]) == values[:, 0] for values in level_sums]


def start_iteration(design: Design, columns: IndexArray, sums: ResponseSums) -> Iteration:
    """Return the first iteration of the only regression of `design`."""
    design = _choose_default_covariance(design, sums)
    (regression,), encoder = design.regressions, design.encoder
    family, has_constant = regression.family, regression.formula.has_constant
    assert family
    weights = np.where(sums.weight > 0, sums.weight, 1)
    mean = sums.y / weights
    is_constant = (family.find_boundary_signs(mean) != 0) & (sums.weight > 0) & has_constant
    failures = [
        _CONSTANT_RESPONSE.format(value=value) if is_failed else ""
        for value, is_failed in zip(mean.tolist(), is_constant.tolist())
    ]
    mean = np.where((family.find_boundary_signs(mean) != 0) | (sums.weight == 0), 0.5, mean)
    offset = sums.offset / weights
    if isinstance(family.link, Log):
        offset = np.log(np.where(sums.weight > 0, sums.exposure / weights, 1))
    intercept = (family.link.apply(mean) - offset) * has_constant
    shift = float(np.average(intercept, weights=weights))
    reweighting = Reweighting(
        regression,
        encoder.transforms,
        encoder.effects,
        response_mean=mean,
        response_shift=shift,
        parameter=np.full(design.group_count, family.initial_parameter),
        null_intercept=intercept,
        failures=failures,
        # A lasso's path starts where the null model's scores are largest.
        predictor=_build_null_predictor(design, intercept)
        if regression.estimator.is_penalized
        else None,
    )
    encoder = replace(encoder, shift=np.append(encoder.shift[:-1], shift), reweighting=reweighting)
    return Iteration.start(replace(design, encoder=encoder), columns, stride=_choose_stride(design))


def _build_null_predictor(design: Design, intercept: FloatArray) -> LinearPredictor:
    coefficients = np.zeros((design.group_count, design.column_count - 1))
    coefficients[:, 0] = intercept
    return LinearPredictor(coefficients)


def _choose_default_covariance(design: Design, sums: ResponseSums) -> Design:
    """A Poisson response that is not whole cannot have the Poisson variance."""
    (regression,) = design.regressions
    if not (sums.fractional_count and regression.estimator.has_inference):
        return design
    covariance = select_covariance(regression.spec, is_pseudo_likelihood=True)
    if regression.spec.vcov or covariance == regression.covariance:
        return design
    sample = replace(design.sample, regressions=[replace(regression, covariance=covariance)])
    layout = replace(design.layout, clusters=design.layout.clusters | {covariance: []})
    return replace(design, sample=sample, layout=layout)


def _choose_stride(design: Design) -> int:
    """Return 1 in how many rows give the starting values. Levels and groups need all their rows."""
    if design.layout.effects or design.selection.by or design.regressions[0].estimator.is_penalized:
        return 1
    min_row_count = max(tuning.MIN_SUBSAMPLE_ROWS, 100 * design.column_count)
    stride = min(design.layout.counts.fitted // min_row_count, tuning.MAX_SUBSAMPLE_STRIDE)
    return stride if stride >= 4 else 1
