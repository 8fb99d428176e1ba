"""The lasso: optimality, paths and cross-validation."""

from unittest import mock

import numpy as np
import pandas as pd
import pytest

import gramfit
from gramfit.errors import GramfitError
from harness import fit, list_pass_names


def make_correlated_data(row_count, column_count, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(row_count, column_count)) + rng.normal(size=(row_count, 1))
    y = x[:, :3] @ [2, -1, 0.5] + rng.normal(size=row_count)
    x = x * 10.0 ** rng.integers(-3, 4, column_count) + rng.integers(0, 100, column_count)
    predictors = pd.DataFrame(x, columns=[f"x{index}" for index in range(column_count)])
    return predictors.assign(y=y, w=rng.uniform(0.5, 2, row_count), fold=np.arange(row_count) % 4)


def assert_optimal(rows, estimates, penalty, weights=None, ridge=0):
    """Assert the subgradient conditions of `estimates`, computed directly from `rows`."""
    w = rows[weights].to_numpy() if weights else np.ones(len(rows))
    slopes = estimates.drop("Intercept", errors="ignore")
    x = rows[slopes.index].to_numpy()
    residuals = rows.y.to_numpy() - x @ slopes.to_numpy() - estimates.get("Intercept", 0)
    centered = x - np.average(x, 0, w)
    deviations = np.average(centered**2, 0, w) ** 0.5
    if "Intercept" in estimates:
        x = centered
        assert abs(np.average(residuals, 0, w)) < 1e-8
    gradients = ((w * residuals) @ x / deviations - ridge * deviations * slopes) / w.sum()
    np.testing.assert_allclose(gradients[slopes != 0], penalty * np.sign(slopes[slopes != 0]), 1e-5)
    assert (abs(gradients[slopes == 0]) <= penalty * (1 + 1e-6)).all()


@pytest.mark.parametrize("options", [{}, {"weights": "w"}, {"ridge": 5}])
@pytest.mark.parametrize(
    ("row_count", "column_count", "has_collinear_columns"),
    [(80, 8, False), (20, 50, False), (80, 8, True), (12, 30, True)],
)
def test_every_point_of_the_path_is_optimal(
    row_count, column_count, has_collinear_columns, options
):
    data = make_correlated_data(row_count, column_count, seed=column_count)
    if has_collinear_columns:
        data = data.assign(x_same=data.x0, x_less=-3 * data.x1, x_sum=data.x0 + data.x2)
    results = gramfit.fit('y ~ columns("x*")', data, lasso="path", **options)
    path = results.coefficients.pivot(index="term", columns="spec", values="estimate")
    penalties = results.metrics.lasso
    np.testing.assert_allclose(penalties, penalties[0] * np.geomspace(1, 1e-4, 100))
    assert list(results.metrics["rank"][:2] > 1) == [False, True]
    assert results.coefficients.std_error.isna().all()
    for spec, penalty in enumerate(penalties, 1):
        assert_optimal(data, path[spec], penalty, **options)


def test_grouped_fit_without_an_intercept_is_optimal():
    data = make_correlated_data(90, 4).apply(
        lambda x: x - x.mean() * 0.999 if x.name[0] == "x" else x
    )
    results = fit(data, 'y ~ 0 + columns("x*")', lasso=0.2, by="fold")
    for group, terms in results.coefficients.groupby("group"):
        assert_optimal(data[data.fold == int(group)], terms.set_index("term").estimate, 0.2)


def test_each_group_has_a_path_of_its_own():
    data = make_correlated_data(120, 4).assign(half=np.arange(120) // 60)
    options = {"lasso": "path", "cv": {"column": "fold"}}
    actual = fit(data, 'y ~ columns("x*")', by="half", **options).metrics.query("group == '1'")
    expected = fit(data.query("half == 1"), 'y ~ columns("x*")', **options).metrics
    np.testing.assert_allclose(actual[["lasso", "cv_rmse"]], expected[["lasso", "cv_rmse"]])


def test_validated_path_costs_one_pass_and_equals_refitting():
    data, formula, options = (
        make_correlated_data(60, 6),
        'y ~ columns("x*")',
        {"weights": "w", "lasso": "path"},
    )
    cv_options = options | {"cv": {"column": "fold"}}
    results = gramfit.fit(formula, data, **cv_options)
    assert list_pass_names(formula, data, **cv_options) == ["ScanPass", "GramPass"]
    (best,) = results.metrics.query("best").itertuples()
    assert best.cv_rmse == results.metrics.cv_rmse.min()
    assert best.spec_label == f"lasso={best.lasso:.4g}"
    squared_error_sum = 0
    for _, holdout_rows in data.groupby("fold"):
        trained = gramfit.fit(
            formula, data.drop(holdout_rows.index), **options | {"lasso": best.lasso}
        )
        squared_error_sum += (
            holdout_rows.w
            @ (holdout_rows.y - trained.predict(holdout_rows).prediction.to_numpy()) ** 2
        )
    assert best.cv_rmse == pytest.approx((squared_error_sum / data.w.sum()) ** 0.5)

    results.save("m.gramfit")
    predicted = gramfit.load("m.gramfit").predict(data, spec="best")
    beta = results.coefficients.query(f"spec == {best.spec}").estimate.to_numpy()
    np.testing.assert_allclose(predicted.prediction, beta[0] + data.filter(like="x") @ beta[1:])
    assert predicted.conf_low.isna().all()


def test_grid_may_start_from_least_squares(data):
    options = {
        "hypotheses": {"h": "x = 0"},
        "means": "g",
        "export": ["fitted", "vcov"],
        "focus": "x",
    }
    results = fit(
        data, "y ~ x + z + g", lasso="$l", grid={"l": [0, 1e-9, 50]}, holdout=0.2, **options
    )
    first, second, third = results.coefficients.estimate.to_numpy().reshape(3, -1)
    np.testing.assert_allclose(second, first, rtol=1e-6)
    assert not third[1:].any()
    assert list(results.hypotheses.p_value.notna()) == [True, False, False]
    assert list(results.screen.p_value.notna()) == [True, False, False]
    assert results.means.query("spec > 1").std_error.isna().all()
    assert results.fitted.query("spec > 1").leverage.isna().all()


def test_failure_to_converge_is_an_error():
    """LARS is mocked to stop at its first knot, and the step limit is too low to recover."""
    truncated_path = np.ones(1), [], np.zeros((4, 1))
    with (
        mock.patch("gramfit.numerics.lasso_path.lars_path_gram", return_value=truncated_path),
        mock.patch("gramfit.numerics.lasso_path._STEPS_PER_COLUMN", 1),
        pytest.raises(GramfitError, match="the lasso did not converge"),
    ):
        gramfit.fit('y ~ columns("x*")', make_correlated_data(30, 4), lasso=0.01)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x", {"lasso": -1}, "a penalty of 0 or more, or `path`"),
        ("y ~ x", {"lasso": 1, "cv": "loo"}, "no formula for `cv: loo`"),
        ("y ~ x", {"lasso": 1, "vcov": "HC1"}, "`lasso` gives no inference"),
        ("y ~ x | g", {"lasso": 1}, "`lasso` is not supported with absorbed"),
        ("y ~ x", {"specs": {"a": {"lasso": "path"}}}, "give it its own model"),
    ],
)
def test_invalid_lasso_options_are_refused(data, formula, options, message):
    with pytest.raises(GramfitError, match=message):
        fit(data, formula, **options)
