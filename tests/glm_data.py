"""Seeded data with a response for each family, and comparisons of reweighted fits."""

import numpy as np
import pandas as pd
from scipy.special import expit

# The keys of each family and link, with a response in its range.
FAMILIES = {
    "logit": ("event", {"family": "binomial"}),
    "probit": ("event", {"family": "binomial", "link": "probit"}),
    "cloglog": ("event", {"family": "binomial", "link": "cloglog"}),
    "trials": ("successes", {"family": "binomial", "trials": "attempts"}),
    "poisson": ("count", {"family": "poisson"}),
    "quasipoisson": ("count", {"family": "quasipoisson"}),
    "negative_binomial": ("count", {"family": "negative_binomial"}),
    "gamma": ("cost", {"family": "gamma"}),
    "huber": ("y", {"loss": "huber"}),
}
FIT_METRICS = ["n", "deviance", "null_deviance", "log_likelihood", "dispersion", "theta", "scale"]


def create_data(row_count=300, seed=0):
    rng, n = np.random.default_rng(seed), row_count
    data = pd.DataFrame(
        {
            "x": rng.normal(size=n),
            "z": rng.uniform(0, 4, n),
            "g": rng.choice(["a", "b", "c"], n),
            "h": rng.choice(["north", "south"], n),
            "firm": rng.integers(0, 8, n),
            "year": rng.integers(0, 5, n),
            "fold": rng.integers(0, 3, n),
            "t": np.arange(n),
            "w": rng.uniform(0.3, 3, n),
            "copies": rng.integers(0, 4, n),
            "attempts": rng.integers(1, 9, n),
            "shift": rng.normal(0, 0.4, n),
        }
    )
    eta = 0.5 * data.x - 0.2 * data.z + 0.4 * (data.g == "b") + np.sin(data.firm) / 3
    return data.assign(
        event=rng.binomial(1, expit(eta)),
        successes=rng.binomial(data.attempts, expit(eta)),
        count=rng.poisson(rng.gamma(2, np.exp(eta))),
        cost=rng.gamma(3, np.exp(eta)),
        y=eta + rng.standard_t(2, n),
    )


def compute_scores(name, y, eta, metric, precision_weights=1):
    """Return each row's derivative of the log-likelihood in `eta`, for the family `name`."""
    y, eta = np.asarray(y), np.asarray(eta)
    if name == "huber":
        bound = 1.345 * metric.scale / np.sqrt(precision_weights)
        return np.clip(y - eta, -bound, bound)
    mean = np.exp(eta)
    match name:
        case "logit":
            return y - expit(eta)
        case "cloglog":
            return y * mean / -np.expm1(-mean) - mean
        case "negative_binomial":
            return (y - mean) / (1 + mean / metric.theta)
        case "gamma":
            return y / mean - 1
    return y - mean


def assert_close(actual, expected, rtol=1e-7, name=""):
    actual, expected = np.asarray(actual, float), np.asarray(expected, float)
    np.testing.assert_allclose(actual, expected, rtol=rtol, atol=rtol / 100, err_msg=name)


def assert_same_fit(actual, expected, rtol=1e-7, metrics=FIT_METRICS, **selection):
    """Assert that the fit of `actual` with the column values `selection` equals `expected`."""
    coefficients, actual_metrics = actual.coefficients, actual.metrics
    for column, value in selection.items():
        coefficients = coefficients[coefficients[column] == value]
        actual_metrics = actual_metrics[actual_metrics[column] == value]
    assert len(coefficients)
    expected_coefficients = expected.coefficients.set_index("term").loc[coefficients.term]
    for column in ("estimate", "std_error", "p_value"):
        tolerance = 100 * rtol if column == "p_value" else rtol
        assert_close(coefficients[column], expected_coefficients[column], tolerance, column)
    for column in expected.metrics.columns.intersection(metrics):
        assert_close(actual_metrics[column], expected.metrics[column], rtol, column)
