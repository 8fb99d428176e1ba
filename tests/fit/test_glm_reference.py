"""Generalized linear and robust fits agree with statsmodels, and with R's stored results."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats

from glm_data import FAMILIES, assert_close, create_data
from harness import fit

DATA = create_data()
X = np.column_stack([np.ones(len(DATA)), DATA.x, DATA.z])
REFERENCE_DIRECTORY = Path(__file__).parent / "glm"
STATSMODELS_FAMILIES = {
    "logit": sm.families.Binomial(),
    "probit": sm.families.Binomial(sm.families.links.Probit()),
    "cloglog": sm.families.Binomial(sm.families.links.CLogLog()),
    "trials": sm.families.Binomial(),
    "poisson": sm.families.Poisson(),
    "quasipoisson": sm.families.Poisson(),
    "gamma": sm.families.Gamma(sm.families.links.Log()),
}


def fit_both(name, reference_weights=None, **options):
    """Return gramfit's and statsmodels' fits of the family `name`, with an offset."""
    response, keys = FAMILIES[name]
    actual = fit(DATA, f"{response} ~ x + z + offset(shift)", **keys, **options)
    y = DATA[response].to_numpy()
    if name == "trials":
        y = np.column_stack([y, DATA.attempts - y])
    family = STATSMODELS_FAMILIES.get(name) or sm.families.NegativeBinomial(
        alpha=1 / actual.metric.theta
    )
    model = sm.GLM(y, X, family, offset=DATA["shift"].to_numpy(), **reference_weights or {})
    scale = "X2" if name == "quasipoisson" else None
    return actual, model.fit(tol=1e-12, tol_criterion="params", scale=scale)


@pytest.mark.parametrize("name", [*STATSMODELS_FAMILIES, "negative_binomial"])
@pytest.mark.parametrize("weights", ["none", "precision", "frequency"])
def test_classical_fit_equals_statsmodels(name, weights):
    option, reference_weights = {
        "none": (None, None),
        "precision": ("w", {"var_weights": DATA.w}),
        "frequency": ({"frequency": "copies"}, {"freq_weights": DATA.copies}),
    }[weights]
    actual, expected = fit_both(name, reference_weights, weights=option)
    assert_close(actual.coefficients.estimate, expected.params)
    assert_close(actual.coefficients.std_error, expected.bse)
    assert_close(actual.metric.deviance, expected.deviance)
    assert_close(actual.metric.dispersion, expected.scale)
    df = expected.df_resid if name in ("gamma", "quasipoisson") else np.inf
    assert_close(actual.coefficients.p_value, 2 * stats.t.sf(abs(expected.tvalues), df), 1e-6)
    if name not in ("gamma", "quasipoisson") and weights in ("none", "frequency"):
        assert_close(actual.metric.log_likelihood, expected.llf)
        assert_close(actual.metric.null_deviance, expected.null_deviance, 1e-6)


@pytest.mark.parametrize("name", [*STATSMODELS_FAMILIES, "negative_binomial"])
@pytest.mark.parametrize("vcov", ["HC0", "HC1", "HC2", "HC3", "cluster", "newey_west", "sampling"])
def test_sandwich_uses_the_scores_and_the_expected_information(name, vcov):
    """statsmodels supplies the scores; its own bread is the observed information, unlike R's."""
    options = {
        "cluster": {"vcov": {"cluster": "firm", "kind": "CR1"}},
        "newey_west": {"vcov": {"newey_west": 2, "time": "t"}},
        "sampling": {"weights": {"sampling": "w"}},
    }.get(vcov, {"vcov": vcov})
    actual, expected = fit_both(name, {"var_weights": DATA.w}, **{"weights": "w"} | options)
    scores = expected.model.score_obs(expected.params, scale=1)
    information = expected.model.hessian_factor(expected.params, scale=1, observed=False)
    bread, (n, k) = np.linalg.inv(X.T * information @ X), X.shape
    assert abs(scores.sum(0)).max() < 1e-7
    leverage = information * np.vecdot(X @ bread, X)
    scores /= (1 - leverage[:, None]) ** {"HC2": 0.5, "HC3": 1}.get(vcov, 0)
    meat = scores.T @ scores * (n / (n - k) if vcov in ("HC1", "sampling") else 1)
    if vcov == "cluster":
        totals = pd.DataFrame(scores).groupby(DATA.firm).sum().to_numpy()
        meat = totals.T @ totals * len(totals) / (len(totals) - 1) * (n - 1) / (n - k)
    if vcov == "newey_west":
        lagged = sum((1 - lag / 3) * scores[lag:].T @ scores[:-lag] for lag in (1, 2))
        meat = (meat + lagged + lagged.T) * n / (n - k)
    assert_close(actual.coefficients.std_error, np.sqrt(np.diag(bread @ meat @ bread)))


R_MODELS = {
    "negative_binomial": ("count ~ x + z + g", {"family": "negative_binomial"}),
    "negative_binomial_offset": (
        "count ~ x + offset(log(exposure))",
        {"family": "negative_binomial", "weights": "w"},
    ),
    "huber": ("y ~ x + z + g", {"loss": "huber"}),
    "huber_weights": ("y ~ x + z + g", {"loss": "huber", "weights": "w"}),
    "gamma": ("exposure ~ x + g", {"family": "gamma", "weights": "w"}),
    "poisson_effects": ("count ~ x + z | firm + year", {"family": "poisson"}),
    "poisson_separated": (
        "flow ~ x + z | firm + year",
        {"family": "poisson", "vcov": {"cluster": "firm", "kind": "CR1"}},
    ),
    "logit_effects": ("event ~ x + z | firm + year", {"family": "binomial", "vcov": "classical"}),
    "probit_clustered": (
        "event ~ x + z | firm",
        {"family": "binomial", "link": "probit", "vcov": {"cluster": "firm", "kind": "CR1"}},
    ),
    "logit_lasso": ("event ~ x + z + g", {"family": "binomial", "lasso": 0.02}),
    "logit_ridge": ("event ~ x + z + g", {"family": "binomial", "ridge": 40}),
    "poisson_lasso": (
        "count ~ x + z + g + offset(log(exposure))",
        {"family": "poisson", "lasso": 0.2, "weights": "w"},
    ),
}


@pytest.mark.parametrize("model", R_MODELS)
def test_fit_equals_r(model):
    formula, options = R_MODELS[model]
    actual = fit(pd.read_csv(REFERENCE_DIRECTORY / "data.csv"), formula, **options)
    reference = pd.read_csv(REFERENCE_DIRECTORY / "reference.csv").set_index("model").loc[model]
    coefficients = actual.coefficients.set_index("term")
    for quantity, name, expected in reference.itertuples(index=False):
        value = actual.metrics[name][0] if quantity == "metric" else coefficients[quantity][name]
        assert_close(value, expected, 2e-6, f"{quantity} {name}")
