"""The first stages: regressions of the instrumented columns on all the instruments.

They share their design's passes, and provide the first-stage table and instrument strength test.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

from gramfit.design.columns import list_term_columns
from gramfit.design.regression import Regression
from gramfit.errors import FormulaError, format_names
from gramfit.estimators.ols import OrdinaryLeastSquares
from gramfit.formula.factors import make_column_factor


@dataclass(frozen=True)
class FirstStage:
    """The regression of one instrumented column on all the instruments."""

    regression: Regression  # whose last terms are the excluded instruments
    response_column: int  # the index of its response in the design matrix
    excluded_count: int  # the number of columns of the excluded instruments


def build_first_stages(regressions: list[Regression]) -> list[FirstStage]:
    """Return the first stages of `regressions`. The responses of one spec share them."""
    by_spec = defaultdict(list)
    for regression in regressions:
        if regression.formula.endogenous_count:
            by_spec[regression.spec.number].append(regression)
    return [
        stage
        for spec_regressions in by_spec.values()
        for stage in _build_spec_stages(spec_regressions)
    ]


def _build_spec_stages(spec_regressions: list[Regression]) -> Iterator[FirstStage]:
    second_stage = spec_regressions[0]
    spec, formula, stages = second_stage.spec, second_stage.formula, second_stage.stages
    names = [name for term in second_stage.instrumented for name in term.names]
    if stages.excluded_count < stages.instrumented_count:
        raise FormulaError(
            f"too few instruments: {format_names(names)} need{'s' * (len(names) == 1)} at least "
            f"{len(names)} besides the other terms, but `{spec.formula}` "
            f"has {stages.excluded_count}"
        )
    if len(spec_regressions) < len(formula.responses):  # the other responses have different rows
        label_suffix = (
            f"for {format_names(regression.response.name for regression in spec_regressions)}"
        )
        spec = spec.model_copy(update={"label": f"{spec.label} {label_suffix}".strip()})
    template = replace(
        second_stage,
        spec=spec,
        formula=replace(
            formula, terms=formula.first_stage_terms, endogenous_count=0, instruments=()
        ),
        estimator=OrdinaryLeastSquares(),
        terms=second_stage.terms[: -formula.endogenous_count] + second_stage.instruments,
        instruments=(),
        coefficient_count=second_stage.coefficient_count
        - stages.instrumented_count
        + stages.excluded_count,
    )
    for index, (name, column) in enumerate(
        zip(names, list_term_columns(second_stage.instrumented))
    ):
        regression = replace(template, response=make_column_factor(name), response_number=index)
        yield FirstStage(regression, column, stages.excluded_count)
