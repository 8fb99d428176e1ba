"""Error hints that translate R, Stata and statsmodels options into gramfit's model keys."""

import re

_CLUSTER_HINT = "Write `vcov: {cluster: firm}`."
_ROBUST_HINT = "Write `vcov: HC1`, which is Stata's robust, or HC0, HC2 or HC3."
_RANDOM_HINT = "Write random terms in the formula: `y ~ x + (1 | school)` or `(x | school)`."

MODEL_KEY_HINTS = {
    **dict.fromkeys(
        ["random", "random_effects", "re", "re_formula", "vc_formula", "mixed", "lmer"],
        _RANDOM_HINT,
    ),
    **dict.fromkeys(["cluster", "clusters"], _CLUSTER_HINT),
    **dict.fromkeys(
        ["glm", "model", "method", "estimator", "distribution", "dist"],
        "For the kind of model, write `family: binomial`, `family: poisson` or `loss: huber`. "
        + _RANDOM_HINT,
    ),
    "exposure": "Write it in the formula: `y ~ x + offset(log(t))`, with `family: poisson`.",
    "robust": f"{_ROBUST_HINT} For a fit that resists outliers, write `loss: huber`.",
    **dict.fromkeys(["vce", "cov_type", "se", "se_type"], _ROBUST_HINT),
    **dict.fromkeys(["subset", "if", "filter", "query"], "Write `where`."),
    **dict.fromkeys(
        ["absorb", "fe", "fixef", "fixed_effects"], "Write them in the formula: `y ~ x | firm`."
    ),
    **dict.fromkeys(
        ["instruments", "instrument", "iv", "endog"],
        "Write them in the formula: `y ~ x | price ~ cost`.",
    ),
    "offset": "Write it in the formula: `y ~ x + offset(z)`.",
    "pweight": "Write `weights: {sampling: w}`.",
    "fweight": "Write `weights: {frequency: w}`.",
    "aweight": "Write `weights: w`.",
}
_FAMILY_HINTS = {
    r"logit|logistic|binary|bernoulli|binomial\(.*": "Write `family: binomial`.",
    r"probit": "Write `family: binomial` and `link: probit`.",
    r"cloglog": "Write `family: binomial` and `link: cloglog`.",
    r"nb\d?|nbreg|neg.*bin.*|glm\.nb": "Write `family: negative_binomial`.",
    r"ppml\w*|fepois|count|poisson\(.*": "Write `family: poisson`.",
    r"quasibinomial": "Write `family: binomial` with `vcov: HC1`.",
    r"huber|robust|rlm": "Write `loss: huber` in place of `family`.",
    r"mixed|lmer?|lmm|multilevel|random": _RANDOM_HINT,
    r"normal|ols|linear": "Write `family: gaussian`, which is the default.",
}
_VCOV_HINTS = {
    r"huber": "For standard errors, write `vcov: HC1`; for a robust fit, `loss: huber`.",
    r"robust|r|hetero\w*|white|sandwich|stata|hc|vce\(robust\)": _ROBUST_HINT,
    r"iid|ols|nonrobust|const|standard|unadjusted": "Write `vcov: classical`.",
    r"two.?way": "Write `vcov: {cluster: [firm, year]}`.",
    r"~.*|(vce\()?cluster.*|crv?1": _CLUSTER_HINT,
    r"hac|nw|newey.*": "Write `vcov: {newey_west: 4, time: t}`.",
    r"dk|driscoll.*|xtscc": "Write `vcov: {driscoll_kraay: 2, time: year}`.",
    r"hc\d\w*|crv?\d|boot.*|jack.*|conley": (
        "It is not supported. Choose from: classical, HC0 to HC3, {cluster: ...}, "
        "{newey_west: ..., time: ...}, {driscoll_kraay: ..., time: ...}."
    ),
}


def get_vcov_hint(name: str) -> str:
    """Return the hint for the unrecognized `vcov` value `name`, or an empty string."""
    return _find_hint(_VCOV_HINTS, name)


def reject_family_alias(raw_value: object) -> object:
    """Return `raw_value`; raise `ValueError` if it is another tool's name for a `family`."""
    name = str(raw_value)
    if name.lower() != "negative_binomial" and (hint := _find_hint(_FAMILY_HINTS, name)):
        raise ValueError(f"unknown value {raw_value!r}. {hint}")
    return raw_value


def _find_hint(hints_by_pattern: dict[str, str], name: str) -> str:
    return next(
        (hint for pattern, hint in hints_by_pattern.items() if re.fullmatch(pattern, name.lower())),
        "",
    )
