"""A spec, which is a model's keys with its grid values substituted, and its nested sections."""

import contextlib
import math
import re
from contextlib import suppress
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from gramfit import limits
from gramfit.config.base import (
    Section,
    StringTuple,
    build_option_validator,
    ensure_list,
    match_option,
)
from gramfit.config.syntax_hints import MODEL_KEY_HINTS, get_vcov_hint, reject_family_alias

Inches = Annotated[float, Field(ge=2, le=30)]


class Plots(Section):
    title: str | None = None
    """The title of the main figure."""
    size: tuple[Inches, Inches] | None = None
    """Its width and height, in inches."""


VcovName = Literal["classical", "HC0", "HC1", "HC2", "HC3"]
FamilyName = Literal[
    "gaussian", "binomial", "poisson", "quasipoisson", "negative_binomial", "gamma"
]
LinkName = Literal["logit", "probit", "cloglog", "log", "identity"]
CurveName = Literal["michaelis_menten", "logistic4", "exponential", "power"]
Adjustment = Literal["tukey", "dunnett", "holm", "bonferroni", "BH", "none"]
Export = Literal["design", "normal_equations", "projection", "fitted", "vcov", "model"]


class Weights(Section):
    precision: str | None = None
    sampling: str | None = None
    frequency: str | None = None
    sigma: str | None = None

    @model_validator(mode="after")
    def _validate_kind(self) -> Self:
        self.require_exactly_one(*type(self).model_fields)
        return self

    @property
    def kind(self) -> str:
        return next(kind for kind, text in self if text is not None)

    @property
    def expression(self) -> str:
        return str(getattr(self, self.kind))


class Vcov(Section):
    kind: VcovName | Literal["CR1"] | None = None
    cluster: StringTuple = ()
    newey_west: Annotated[int, Field(ge=0, le=limits.MAX_LAGS)] | None = None
    driscoll_kraay: Annotated[int, Field(ge=0, le=limits.MAX_LAGS)] | None = None
    time: str | None = None
    unit: str | None = None

    @model_validator(mode="after")
    def _validate_kind(self) -> Self:
        lags = [lag for lag in (self.newey_west, self.driscoll_kraay) if lag is not None]
        if self.kind == "CR1" and not self.cluster:
            raise ValueError("`kind: CR1` requires `cluster`, as in {cluster: firm, kind: CR1}")
        if (self.kind not in (None, "CR1")) + bool(self.cluster) + len(lags) != 1:
            raise ValueError(
                "give classical, HC0 to HC3, or one of cluster, newey_west and driscoll_kraay"
            )
        if len(self.cluster) > 2:
            raise ValueError(f"`cluster` takes one variable or two, got {len(self.cluster)}")
        if bool(lags) != (self.time is not None):
            lag_key = "newey_west" if self.driscoll_kraay is None else "driscoll_kraay"
            raise ValueError(f"{lag_key} and time go together, as in {{{lag_key}: 4, time: t}}")
        if self.unit and self.newey_west is None:
            raise ValueError(
                "unit goes with newey_west, as in {newey_west: 4, time: t, unit: firm}"
            )
        return self


class CrossValidation(Section):
    folds: Annotated[int, Field(ge=2)] | None = None
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    column: str | None = None
    loo: bool = False

    @model_validator(mode="after")
    def _validate_kind(self) -> Self:
        self.require_exactly_one("folds", "column", "loo")
        return self


class Holdout(Section):
    fraction: Annotated[float, Field(gt=0, lt=1)] | None = None
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    where: str | None = None
    dataset: str | None = None

    @model_validator(mode="after")
    def _validate_kind(self) -> Self:
        self.require_exactly_one("fraction", "where", "dataset")
        return self


class Prediction(Section):
    """How to predict."""

    scale: Annotated[Literal["model", "response"], build_option_validator("model", "response")] = (
        "model"
    )
    """`response` undoes a logarithm, and adds the mean."""
    spec: str | None = None
    """Only this spec: best, a label or a number."""
    invert: str | None = None
    """For calibration: the variable to find from each row's response."""
    replicates: str | None = None
    """With `invert`: the column whose equal values mark the readings of one unknown."""

    @model_validator(mode="after")
    def _validate_invert(self) -> Self:
        if self.invert and self.scale == "response":
            raise ValueError("`invert` gives the variable in its own units, so remove `scale`")
        if self.replicates and not self.invert:
            raise ValueError(
                "`replicates` pools the readings of a calibration, so it needs `invert`"
            )
        return self


class Predict(Prediction):
    dataset: str


def split_means(effect: str) -> tuple[list[str], list[str]]:
    """Parse `effect`, such as "a:b | c", into the compared and the conditioning categories."""
    sides, depth = [[""]], 0
    for token in re.findall(r"""`[^`]*`|"[^"]*"|'[^']*'|.""", effect):
        depth += (token in "([") - (token in ")]")
        if token == "|" and not depth:
            sides.append([""])
        elif token in ":*," and not depth:
            sides[-1].append("")
        else:
            sides[-1][-1] += token
    names = [[name.strip() for name in side] for side in sides]
    if len(sides) > 2 or not all(map(all, names)):
        raise ValueError(f'write {effect!r} as a category, "a:b" or "a | b"')
    return names[0], names[1] if len(sides) == 2 else []


def split_slope(request: str) -> tuple[str, list[str]]:
    """Parse `request`, "x" or "x | g", into the variable and the conditioning categories."""
    if "|" not in request:
        return request, []
    with suppress(ValueError):
        (variable,), within = split_means(request)
        return variable, within
    raise ValueError(f'write {request!r} as a variable, or as "x | g"')


def _validate_slopes(requests: tuple[str, ...]) -> tuple[str, ...]:
    list(map(split_slope, requests))
    return requests


def _validate_means(effects: tuple[str, ...]) -> tuple[str, ...]:
    list(map(split_means, effects))
    return tuple(dict.fromkeys(effects))


def _parse_predict(raw_value: Any) -> Any:
    return {"dataset": raw_value} if isinstance(raw_value, str | int) else raw_value


def _parse_weights(raw_value: Any) -> Any:
    return {"precision": raw_value} if isinstance(raw_value, str) else raw_value


def _parse_vcov(raw_value: Any) -> Any:
    if not isinstance(raw_value, str):
        return raw_value
    try:
        return {"kind": match_option(raw_value, get_args(VcovName))}
    except ValueError:
        if hint := get_vcov_hint(raw_value):
            raise ValueError(f"unknown value {raw_value!r}. {hint}") from None
        raise


def _parse_lasso(raw_value: Any) -> Any:
    if isinstance(raw_value, str) and raw_value.casefold() == "path":
        return "path"
    with contextlib.suppress(TypeError, ValueError):
        if not isinstance(raw_value, bool) and 0 <= float(raw_value) < math.inf:
            return raw_value
    raise ValueError(f"expected a penalty of 0 or more, or `path`, got {raw_value!r}")


def _parse_cv(raw_value: Any) -> Any:
    if isinstance(raw_value, str):
        return {match_option(raw_value, ("loo",)): True}
    return {"folds": raw_value} if isinstance(raw_value, int) else raw_value


def _parse_holdout(raw_value: Any) -> Any:
    if isinstance(raw_value, str):
        return {"dataset": raw_value}
    return {"fraction": raw_value} if isinstance(raw_value, float) else raw_value


class FitKeys(Section):
    """The keys that determine a spec's estimates."""

    dataset: str
    """The name of the dataset to fit."""
    formula: str
    """A Wilkinson formula, such as y ~ x + C(g) | firm."""
    family: Annotated[
        FamilyName,
        build_option_validator(*get_args(FamilyName)),
        BeforeValidator(reject_family_alias),
    ] = "gaussian"
    """The distribution of the response. The default is least squares."""
    link: Annotated[LinkName, build_option_validator(*get_args(LinkName))] | None = None
    """For the binomial family: logit (the default), probit or cloglog."""
    trials: str | None = None
    """The column of trials, if a binomial response counts successes."""
    loss: Annotated[Literal["squared", "huber"], build_option_validator("squared", "huber")] = (
        "squared"
    )
    """`huber` limits the influence of outlying responses."""
    curve: Annotated[CurveName, build_option_validator(*get_args(CurveName))] | None = None
    """A named nonlinear curve in the formula's one variable. It finds its own starting values."""
    parameters: dict[str, Annotated[float, Field(allow_inf_nan=False)]] = {}
    """The starting value of each parameter. The formula's right side is then arithmetic."""
    reml: bool = True
    """For a formula with random terms: REML, or if false, maximum likelihood."""
    where: str | None = None
    """A condition that picks the rows."""
    weights: Annotated[
        Weights | None, BeforeValidator(_parse_weights, json_schema_input_type=str | Weights)
    ] = None
    """A column or expression of precision weights; or {sampling: w}, {frequency: w}, {sigma: s}."""
    vcov: Annotated[
        Vcov | None, BeforeValidator(_parse_vcov, json_schema_input_type=VcovName | Vcov)
    ] = None
    """The kind of standard errors."""
    confidence: Annotated[float, Field(gt=0, lt=1)] = 0.95
    """The level of the intervals."""
    ridge: Annotated[float, Field(ge=0)] = 0
    """The penalty on the squared coefficients of the standardised columns."""
    lasso: Annotated[
        Annotated[float, Field(ge=0)] | Literal["path"],
        BeforeValidator(_parse_lasso, json_schema_input_type=float | Literal["path"]),
    ] = 0
    """The penalty on their absolute values, as glmnet's lambda; or `path` for 100 of those."""
    by: StringTuple = ()
    """One fit for each value of this column, or of these columns."""
    cv: Annotated[
        CrossValidation | None,
        BeforeValidator(_parse_cv, json_schema_input_type=Literal["loo"] | int | CrossValidation),
    ] = None
    """Cross-validation: {folds: 10, seed: 0}, {column: fold} or loo."""
    holdout: Annotated[
        Holdout | None,
        BeforeValidator(_parse_holdout, json_schema_input_type=str | float | Holdout),
    ] = None
    """Rows to score and not fit: {fraction: 0.2, seed: 0}, {where: ...} or a dataset."""

    @property
    def is_nonlinear(self) -> bool:
        return bool(self.curve or self.parameters)

    @property
    def family_name(self) -> str | None:
        """The name of the family or loss that is fitted by reweighting; None for least squares."""
        if self.family != "gaussian":
            return self.family
        return None if self.loss == "squared" else self.loss


class OutputKeys(Section):
    """The keys that select the outputs computed from a fit."""

    hypotheses: dict[str, Annotated[StringTuple, Field(min_length=1)]] = {}
    """Named Wald tests: an equation in the terms, or a list to test jointly."""
    anova: Literal[1, 2, 3] | None = None
    """The type of the analysis of variance. The default is 1, or 2 under a robust `vcov`."""
    means: Annotated[StringTuple, AfterValidator(_validate_means)] = ()
    """Marginal means and their contrasts, as in [dose, "dose:supp", "dose | supp"]."""
    adjust: Annotated[Adjustment, build_option_validator(*get_args(Adjustment))] = "tukey"
    """How contrasts, and a screen, allow for their number. A screen's default is BH."""
    slopes: Annotated[StringTuple, AfterValidator(_validate_slopes)] = ()
    """Variables whose derivative to average over the rows fitted; "x | g" does so by level."""
    predict: Annotated[
        Predict | None, BeforeValidator(_parse_predict, json_schema_input_type=str | Predict)
    ] = None
    """The dataset to write predictions for; or {dataset: new}, with options such as invert."""
    export: Annotated[
        tuple[Annotated[Export, build_option_validator(*get_args(Export))], ...],
        BeforeValidator(ensure_list, json_schema_input_type=Export | list[Export]),
    ] = ()
    """Further tables to write; or `model`, the file that `gramfit predict` opens."""
    focus: str | None = None
    """The term of interest, which screen.csv tests in every fit."""
    plots: bool | Plots = True
    """Whether to draw the figures; or the main one's {title: ..., size: [6, 4]}."""


class SpecKeys(OutputKeys, FitKeys):
    """The keys that a grid or named specs may vary."""

    key_hints = MODEL_KEY_HINTS


class Spec(FitKeys):
    """One choice of a model's settings."""

    number: int
    label: str
    grid_values: dict[str, Any]
    # On a lasso path, the penalty as a fraction of the smallest that makes every slope zero.
    lasso_share: float | None = None

    def get_dataset_names(self, outputs: OutputKeys) -> dict[str, str]:
        """Return the names of the datasets that the spec and `outputs` use, by config key."""
        holdout_dataset = self.holdout.dataset if self.holdout else None
        names = {
            "dataset": self.dataset,
            "holdout": holdout_dataset,
            "predict": outputs.predict and outputs.predict.dataset,
        }
        return {key: name for key, name in names.items() if name}
