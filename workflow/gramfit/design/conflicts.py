"""The keys that absorbed effects or instruments cannot be combined with."""

from collections.abc import Iterator

from gramfit.config.spec import OutputKeys, Spec
from gramfit.covariance import select_covariance
from gramfit.errors import ConfigError, format_names
from gramfit.estimators import select_estimator
from gramfit.families import create_family
from gramfit.families.binomial import Binomial
from gramfit.formula.parse import Formula

_FULL_DESIGN_EXPORTS = ("design", "normal_equations", "projection")
_PROJECTION_EXPORTS = ("normal_equations", "projection")


def check_formula_keys(spec: Spec, formula: Formula) -> None:
    """Raise `ConfigError` if a key of `spec` conflicts with the effects or instruments."""
    if formula.effects or formula.endogenous_count:
        for key in _iter_unsupported_keys(spec):
            raise (
                _build_instruments_error(key)
                if formula.endogenous_count
                else _build_effects_error(key)
            )
    if formula.endogenous_count and spec.weights and spec.weights.sigma:
        raise _build_instruments_error("weights: sigma")


def _iter_unsupported_keys(spec: Spec) -> Iterator[str]:
    estimator, covariance = select_estimator(spec), select_covariance(spec)
    if spec.cv:
        yield "cv"
    if estimator.is_penalized:
        yield estimator.name
    if covariance.needs_leverage:
        yield f"vcov: {covariance.label}"


def check_formula_outputs(outputs: OutputKeys, formula: Formula) -> None:
    """Raise `ConfigError` if one of `outputs` conflicts with the effects or instruments."""
    if formula.effects and outputs.means:  # which would need the variance of the effects
        raise _build_effects_error("means")
    if formula.endogenous_count and outputs.anova in (2, 3):
        raise _build_instruments_error("anova")
    for name in outputs.export:
        if formula.effects and name in _FULL_DESIGN_EXPORTS:
            raise _build_effects_error(f"export: {name}")
        if formula.endogenous_count and name in _PROJECTION_EXPORTS:
            raise _build_instruments_error(f"export: {name}")


def _build_effects_error(key: str) -> ConfigError:
    return ConfigError(
        f"`{key}` is not supported with absorbed fixed effects. "
        "For an effect with few levels, use C(name) in place of `| name`."
    )


def _build_instruments_error(key: str) -> ConfigError:
    return ConfigError(f"`{key}` is not supported with instruments")


def check_family_keys(spec: Spec, formula: Formula, outputs: OutputKeys) -> None:
    """Raise `ConfigError` if `family`, `link`, `trials` or `loss` conflicts with another key."""
    if spec.family != "gaussian" and spec.loss != "squared":
        raise ConfigError(f"`loss: {spec.loss}` is for least squares, so remove it or `family`")
    if spec.trials and spec.family != "binomial":
        raise ConfigError("`trials` requires `family: binomial`")
    link_names = create_family(spec.family_name).link_names if spec.family_name else ("identity",)
    if spec.link and spec.link not in link_names:
        advice = "Add `family: binomial`" if spec.link in Binomial.link_names else "Remove it"
        raise ConfigError(
            f"`link: {spec.link}` does not go with `family: {spec.family}`, which takes "
            f"{format_names(link_names)}. {advice}."
        )
    if not spec.family_name:
        return
    reasons = {
        "instruments": (formula.endogenous_count, "two-stage least squares is not valid for it"),
        "sunab()": (formula.sunab_factor, "its averages assume a linear model"),
        "`weights: sigma`": (spec.weights and spec.weights.sigma, "the family sets the variance"),
        "`cv: loo`": (
            spec.cv and spec.cv.loo,
            "it would refit each row. Use folds, as in `cv: 10`",
        ),
        "`predict.invert`": (
            outputs.predict and outputs.predict.invert,
            "it has no prediction interval",
        ),
        **{
            f"`export: {name}`": (name in outputs.export, "its weights change in each iteration")
            for name in _PROJECTION_EXPORTS
        },
    }
    key = "family" if spec.family != "gaussian" else "loss"
    for feature, (is_used, reason) in reasons.items():
        if is_used:
            raise ConfigError(f"`{key}: {spec.family_name}` does not support {feature}: {reason}")


def check_curve_keys(spec: Spec, outputs: OutputKeys) -> None:
    """Raise `ConfigError` if `spec` is nonlinear and has a key that a curve does not support."""
    if not spec.is_nonlinear:
        return
    penalty_reason = "a penalty needs standardized columns, which parameters do not have"
    reasons = {
        "family": (spec.family != "gaussian", "it is fitted by least squares"),
        "loss": (spec.loss != "squared", "it is fitted by least squares"),
        "ridge": (spec.ridge, penalty_reason),
        "lasso": (spec.lasso, penalty_reason),
        "cv": (spec.cv, "each fold would need iterations of its own. Use `holdout`"),
        "anova": (outputs.anova, "it has parameters and no terms. Test them with `hypotheses`"),
        "means": (outputs.means, "it has no categorical terms. Use `predict` or `hypotheses`"),
        **{
            f"export: {name}": (name in outputs.export, "it is not linear in the response")
            for name in _PROJECTION_EXPORTS
        },
    }
    for key, (is_used, reason) in reasons.items():
        if is_used:
            raise ConfigError(f"a nonlinear curve does not support `{key}`: {reason}")
