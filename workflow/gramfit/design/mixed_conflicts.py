"""The keys and formula parts that random terms cannot be combined with."""

from gramfit.config.spec import OutputKeys, Spec
from gramfit.errors import ConfigError
from gramfit.formula.parse import Formula

_OWN_COVARIANCE = "the random terms already determine the standard errors"
_NOT_LEAST_SQUARES = "only the normal likelihood is implemented"


def check_random_terms(spec: Spec, formula: Formula, outputs: OutputKeys) -> None:
    """Raise `ConfigError` if the random terms of `formula` conflict with another setting."""
    if not formula.random_terms:
        return
    weights = spec.weights.kind if spec.weights else None
    reasons = {
        f"`family: {spec.family}`": (
            spec.family != "gaussian",
            "generalized linear mixed models are not implemented. Use `vcov: {cluster: ...}`",
        ),
        f"`loss: {spec.loss}`": (spec.loss != "squared", _NOT_LEAST_SQUARES),
        "`ridge` or `lasso`": (spec.ridge or spec.lasso, _NOT_LEAST_SQUARES),
        "instruments": (formula.endogenous_count, _NOT_LEAST_SQUARES),
        "absorbed fixed effects": (formula.effects, "write C(name) in place of `| name`"),
        "sunab()": (formula.sunab_factor, "its averages assume fixed effects"),
        "a robust `vcov`": (spec.vcov and spec.vcov.kind != "classical", _OWN_COVARIANCE),
        f"`weights: {weights}`": (
            weights in ("sampling", "sigma"),
            "the likelihood takes only precision or frequency weights",
        ),
        "`cv: loo`": (
            spec.cv and spec.cv.loo,
            "it would refit each row. Use folds, as in `cv: 10`",
        ),
        "`predict.invert`": (
            outputs.predict and outputs.predict.invert,
            "its limits assume independent errors",
        ),
        **{
            f"`export: {name}`": (name in outputs.export, "the fit is not least squares on X")
            for name in ("normal_equations", "projection")
        },
    }
    for feature, (is_used, reason) in reasons.items():
        if is_used:
            raise ConfigError(f"random terms cannot be combined with {feature}: {reason}")
