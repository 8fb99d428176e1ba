"""Seeded properties, against exact rational arithmetic."""

from fractions import Fraction

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

from gramfit import tuning
from harness import fit
from reference import fit_exactly


@pytest.fixture(params=["small", "large"])
def tolerance(request, monkeypatch):
    """Return the promised relative tolerance: small jobs use full precision, large ones adapt."""
    if request.param == "large":
        monkeypatch.setattr(tuning, "SMALL_PASS_WORK", 0)
        monkeypatch.setattr("gramfit.tuning.SMALL_SOLVE_WORK", 0)
    return {"small": 1e-13, "large": 1e-10}[request.param]


def make_ill_conditioned_data(seed):
    """Return a table and its design rows, of random scale, offset, correlation and noise."""
    rng = np.random.default_rng(seed)
    n, column_count = rng.integers(12, 80), rng.integers(1, 6)
    x = rng.normal(size=(n, column_count)) + rng.normal(size=(n, 1)) * 10 ** rng.uniform(-1, 5)
    y = x @ rng.normal(size=column_count) + rng.normal(size=n) * 10 ** rng.uniform(-5, 3)
    x = (x + 10 ** rng.uniform(-1, 7, column_count)) * 10 ** rng.uniform(-12, 12, column_count)
    table = pd.DataFrame(x, columns=[f"x{index}" for index in range(column_count)]).assign(y=y)
    return table, [[1, *row] for row in x.tolist()]


def compute_exact_powers(x, degree):
    return [[Fraction(value) ** power for power in range(degree + 1)] for value in x.tolist()]


@pytest.mark.parametrize("seed", range(25))
def test_estimates_match_exact_fit_at_any_scale_offset_and_row_order(seed, tolerance):
    table, rows = make_ill_conditioned_data(seed)
    estimates, std_errors = fit_exactly(rows, table.y)
    coefficients = fit(table.sample(frac=1, random_state=seed), "y ~ .").coefficients
    assert_allclose(coefficients.estimate, estimates, tolerance)
    assert_allclose(coefficients.std_error, std_errors, tolerance)


def make_polynomial_data(kind):
    rng = np.random.default_rng(3)
    if kind == "degree ten":
        x = rng.uniform(-9, -3, 80)
        return x, np.sin(x) + rng.normal(0, 0.003, 80), 10
    if kind == "unix time":
        x = 1.7e9 + 60.0 * np.arange(120)
        return x, np.cos(np.arange(120) / 50) + rng.normal(0, 0.01, 120), 2
    x = np.arange(21.0)
    noise = rng.normal(0, 1e-7 if kind == "nearly exact" else 1e7, 21)
    if kind == "buried in noise":
        noise -= np.polynomial.Chebyshev.fit(x, noise, 5)(x)
    return x, sum(x**power for power in range(6)) + noise, 5


POLYNOMIAL_KINDS = ["degree ten", "unix time", "nearly exact", "buried in noise"]


@pytest.mark.parametrize("kind", POLYNOMIAL_KINDS)
def test_ill_conditioned_polynomials_match_exact_fit(kind):
    x, y, degree = make_polynomial_data(kind)
    coefficients = fit(
        pd.DataFrame({"x": x, "y": y}), f"y ~ poly(x, {degree}, raw=True)"
    ).coefficients
    estimates, std_errors = fit_exactly(compute_exact_powers(x, degree), y.tolist())
    assert_allclose(coefficients.estimate, estimates, 1e-12)
    assert_allclose(coefficients.std_error, std_errors, 1e-12)


@pytest.mark.parametrize("kind", POLYNOMIAL_KINDS)
def test_ill_conditioned_polynomials_match_exact_fit_on_a_million_rows(kind):
    x, y, degree = make_polynomial_data(kind)
    copies, column_count = 1_000_000 // len(x), degree + 1
    pl.DataFrame({"x": np.tile(x, copies), "y": np.tile(y, copies)}).write_parquet("d.csv")
    coefficients = fit(None, f"y ~ poly(x, {degree}, raw=True)", {"shards": 2}).coefficients
    estimates, std_errors = fit_exactly(compute_exact_powers(x, degree), y.tolist())
    assert_allclose(coefficients.estimate, estimates, 1e-10)
    shrinkage = np.sqrt((len(x) - column_count) / (len(x) * copies - column_count))
    assert_allclose(coefficients.std_error, std_errors * shrinkage, 1e-10)


@pytest.mark.parametrize("tile_row_count", [7, 64, 4096])
@pytest.mark.slow
def test_results_are_independent_of_block_size(data, tile_row_count, monkeypatch, tolerance):
    monkeypatch.setattr(tuning, "TILE_ROWS", tile_row_count)
    monkeypatch.setattr(tuning, "BLOCK_CELLS", 1)
    model = {"vcov": {"newey_west": 5, "time": "t"}, "cv": {"folds": 5}, "weights": "w"}
    blocked = fit(data, "y ~ poly(x, 3) + g * z", **model)
    coefficients, metrics = blocked.coefficients, blocked.metrics
    monkeypatch.setattr(tuning, "TILE_ROWS", 1000)
    unblocked = fit(data, "y ~ poly(x, 3) + g * z", **model)
    pd.testing.assert_frame_equal(coefficients, unblocked.coefficients, rtol=1e-10)
    pd.testing.assert_frame_equal(metrics, unblocked.metrics, rtol=1e-10)


@pytest.mark.parametrize("seed", range(5))
def test_residuals_are_orthogonal_to_the_columns(seed, tolerance):
    table, rows = make_ill_conditioned_data(seed)
    residuals = fit(table, "y ~ .", export="fitted").fitted.residual.to_numpy()
    x = np.array(rows)
    cosines = residuals @ x / np.linalg.norm(x, axis=0) / np.linalg.norm(residuals)
    assert abs(cosines).max() < tolerance


@pytest.mark.parametrize("seed", range(8))
def test_collinear_columns_are_detected_at_any_scale(seed, tolerance):
    rng = np.random.default_rng(seed)
    start = (1.7e9 + rng.uniform(0, 1e5, 40)).round(3)
    length = rng.uniform(1, 10, 40).round(1)
    table = pd.DataFrame({"start": start, "end": (start + length).round(3), "length": length})
    table = (table * 10 ** rng.uniform(-9, 9, 3)).assign(z=rng.normal(size=40))
    results = fit(table.assign(y=rng.normal(size=40)), "y ~ start + end + length + z")
    assert list(results.coefficients.aliased) == [False, False, False, True, False]
    assert "length" in results.metric.note


def test_cross_validation_is_accurate_on_polynomials(tolerance):
    x, y, degree = make_polynomial_data("degree ten")
    folds, rows, squared_error_sum = (
        np.arange(len(x)) % 4,
        np.array(compute_exact_powers(x, degree)),
        0,
    )
    for fold in range(4):
        # The same span in a well-conditioned basis.
        curve = np.polynomial.Chebyshev.fit(x[folds != fold], y[folds != fold], degree)
        squared_error_sum += ((y - curve(x))[folds == fold] ** 2).sum()
    table = pd.DataFrame({"x": x, "y": y, "fold": folds})
    results = fit(table, "y ~ poly(x, 10, raw=True)", cv={"column": "fold"})
    assert_allclose(results.metric.cv_rmse, np.sqrt(squared_error_sum / len(rows)), 1e-10)


def test_robust_standard_errors_are_accurate_on_polynomials(tolerance):
    x, y, _ = make_polynomial_data("degree ten")
    table = pd.DataFrame({"x": x, "y": y})
    raw = fit(table, "y ~ poly(x, 10, raw=True)", vcov="HC3").coefficients.statistic.iloc[-1]
    orthogonal = fit(table, "y ~ poly(x, 10)", vcov="HC3").coefficients.statistic.iloc[-1]
    assert_allclose(raw, orthogonal, 1e-10)


def test_exact_fit_has_estimates_and_no_inference(tolerance):
    x = np.arange(30) / 10
    results = fit(pd.DataFrame({"x": x, "y": 0.1 + 0.3 * x}), "y ~ x")
    assert_allclose(results.coefficients.estimate, [0.1, 0.3], 1e-14)
    assert results.coefficients.std_error.isna().all() and np.isnan(results.metric.aic)
    assert "exact" in results.metric.note
