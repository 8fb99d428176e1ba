"""The tables of generalized linear fits, against R's results in generalized/reference.csv."""

import functools
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import gramfit

DIRECTORY = Path(__file__).parent / "generalized"
ROWS = pd.read_csv(DIRECTORY / "rows.csv")
REFERENCE = pd.read_csv(DIRECTORY / "reference.csv", index_col=["model", "key"])["values"]
BINOMIAL = {"family": "binomial", "trials": "attempts"}
COUNT_FORMULA = "count ~ g * h + x + offset(log(z))"
MODELS = {
    "logit": ("successes ~ g * h + x", BINOMIAL),
    "probit": ("successes ~ g * h + x", BINOMIAL | {"link": "probit"}),
    "poisson": (COUNT_FORMULA, {"family": "poisson"}),
    "gamma": ("amount ~ g * h + x", {"family": "gamma", "weights": "w"}),
    "negative_binomial": (COUNT_FORMULA, {"family": "negative_binomial"}),
}
SCALES = {
    "logit": "odds ratio",
    "probit": "probit difference",
    "poisson": "ratio",
    "gamma": "ratio",
}
TERMS = ["g", "h", "x", "g:h"]


@functools.cache
def fit_model(name, anova=None):
    formula, options = MODELS[name]
    return gramfit.fit(formula, ROWS, means="g", anova=anova, **options)


def assert_matches(actual, name, key, tolerance=2e-6):
    expected = np.array(REFERENCE[name, key].split(), float)
    assert_allclose(np.ravel(actual.to_numpy(float), "F"), expected, tolerance, 1e-9)


@pytest.mark.parametrize("anova", [1, 2, 3])
@pytest.mark.parametrize("name", MODELS)
def test_requested_anova_has_likelihood_ratio_tests(name, anova):
    table = fit_model(name, anova).anova.set_index("term")
    assert_matches(table.deviance[TERMS], name, f"deviance_{anova}")
    assert set(table.test[TERMS]) == {
        "likelihood-ratio F" if name == "gamma" else "likelihood ratio"
    }
    assert table.sum_sq.isna().all()
    if anova == 1 and name in SCALES:
        assert_matches(table.p_value[TERMS], name, "p_value")


@pytest.mark.parametrize("name", SCALES)
def test_default_anova_has_wald_tests_of_type_2(name):
    table = fit_model(name).anova.set_index("term").loc[TERMS]
    assert_matches(table.f_statistic * table.df, name, "wald")
    assert set(table.test) == {"Wald F" if name == "gamma" else "Wald chi-squared"}


@pytest.mark.parametrize("name", SCALES)
def test_fitted_values_and_influence(name):
    fitted = fit_model(name).fitted
    columns = ["fitted", "leverage", "std_residual", "cooks_distance"]
    assert_matches(fitted[columns].head(5), name, "fitted")
    assert_allclose(fitted.residual, fitted.observed - fitted.fitted)


@pytest.mark.parametrize("name", SCALES)
def test_means_and_contrasts(name):
    results, columns = fit_model(name), ["estimate", "std_error", "conf_low", "conf_high"]
    assert_matches(results.means[columns], name, "means")
    assert_matches(results.contrasts[[*columns, "p_value"]], name, "contrasts", 1e-4)
    assert set(results.contrasts.scale) == {SCALES[name]}
    assert results.contrasts.contrast[0] == ("b - a" if name == "probit" else "b / a")
