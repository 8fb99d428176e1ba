"""Average slopes, and the exact derivatives behind them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gramfit
from gramfit.formula.functions import FUNCTIONS
from harness import fit

PANEL = {"panel": {"time": "t"}}
UNARY_FUNCTIONS = [name for name, (_, counts) in FUNCTIONS.items() if counts == range(1, 2)]
EXPRESSIONS = [
    *(f"{name}({'u + 1' if name.endswith('cosh') else 'u'})" for name in UNARY_FUNCTIONS),
    "I(u * w / (1 + u))", "I(w / u - u)", "I(u**3)", "I(u**-0.5)", "I(w**u)", "I(u**u)",
    "I(5 * u % 2)", "I(w % u)", "I(w // u)", "round(u, 1)", "abs(u - 0.5)", "minimum(u, w / 3)",
    "maximum(w / 3, u)", "clip(u, 0.3, 0.6)", "clip(w, u, 3 * u)", "coalesce(z * u, u**2)",
    "where(u > 0.5, sqrt(u - 0.5) + w, -u)", "I((g == 'a') * u)", "center(u):h", "scale(log(u))",
    "I(center(u)**2)", "poly(u, 4)", "poly(u, 3, raw=True)", "poly(exp(u), 2):g", "bs(u, df=6)",
    "bs(u, knots=[0.5], degree=1)", "bs(u, knots=[0.5], lower_bound=0.3, upper_bound=0.8)",
    "ns(u, df=4)", "ns(u, knots=[0.5], lower_bound=0.3, upper_bound=0.8)", "i(g, u)",
    "exp(u):log(u):w", "offset(u**2) + offset(w * u)",
]  # fmt: skip


def test_expressions_cover_every_function():
    assert all(
        any(f"{name}(" in term for term in EXPRESSIONS) for name in FUNCTIONS.keys() - {"NA"}
    )


def assert_slope_matches_differences(data, formula, **options):
    """Compare with central differences of predictions; no row may be on a discontinuity."""
    data["u"] = np.random.default_rng(3).uniform(0.1, 0.9, len(data))
    results, step = gramfit.fit(formula, data, slopes="u", **options), 1e-7
    above, below = (
        results.predict(data.assign(u=data.u + shift)).prediction for shift in (step, -step)
    )
    groups = data[options["by"]] if options else np.zeros(len(data))
    expected = ((above - below) / (2 * step)).groupby(groups).mean()
    assert_allclose(results.slopes.estimate, expected, rtol=1e-5, atol=1e-6, equal_nan=False)


@pytest.mark.parametrize("term", EXPRESSIONS)
def test_slope_matches_differences_of_predictions(data, term):
    assert_slope_matches_differences(data, f"y ~ x + {term}")


@pytest.mark.parametrize("term", ["scale(u)", "poly(u, 3)", "bs(u, df=5)", "ns(u, df=3)"])
def test_slope_uses_each_groups_own_transform(data, term):
    assert_slope_matches_differences(data, f"y ~ x + {term}", by="g")


@pytest.mark.parametrize(
    "jump",
    [
        "I(year == 2005)", "I(year != 2005)", "I(year in [2003, 2007])", "sign(year - 2005)",
        "floor(year / 2)", "ceil(year / 3)", "round(year / 4)", "I(year // 2)",
        "where(year == 2005, 3, w)", "I(year == 2005):x", "center(year == 2005)",
    ],
)  # fmt: skip
def test_slope_ignores_a_jump_that_rows_are_on(data, jump):
    results = fit(data, f"y ~ year + {jump}", slopes="year")
    columns, expected = ["estimate", "std_error"], results.coefficients.query("term == 'year'")
    assert_allclose(results.slopes[columns], expected[columns], rtol=1e-12)


@pytest.mark.parametrize(
    "right_hand_side",
    [
        "year + maximum(year - 2005, 0)",
        "year + minimum(year, 2005)",
        "year + abs(year - 2005)",
        "year + clip(year, 2005, 3000)",
        "bs(year, knots=[2005], degree=1)",
    ],
)
def test_row_on_a_kink_takes_the_mean_of_both_sides(data, right_hand_side):
    estimates = fit(data, "y ~ year + maximum(year - 2005, 0)").coefficients.estimate
    share_above = (data.year > 2005).mean() + (data.year == 2005).mean() / 2
    expected = estimates[1] + share_above * estimates[2]
    assert_allclose(fit(data, f"y ~ {right_hand_side}", slopes="year").slopes.estimate, expected)


@pytest.mark.parametrize("right_hand_side", ["x + diff(x)", "diff(X)", "x + diff(log(x), 2):h"])
def test_slope_through_a_difference_is_empty(data, right_hand_side):
    slopes = fit(data, f"y ~ w + {right_hand_side}", PANEL, slopes=["x", "w"]).slopes
    assert slopes.estimate.isna().tolist() == slopes.p_value.isna().tolist() == [True, False]
    assert slopes.note[0].startswith("no derivative can be taken through diff(")


@pytest.mark.parametrize("other", ["lag(x)", "diff(lag(x))", "diff(w)", "I(diff(x) > 0)"])
def test_slope_holds_other_rows_fixed(data, other):
    results = fit(data, f"y ~ x + {other}", PANEL, slopes="x")
    assert_allclose(results.slopes.estimate, results.estimates["x"])


def test_slope_with_respect_to_a_difference(data):
    results = fit(data, "y ~ x + diff(x)", PANEL, slopes="diff(x)")
    assert_allclose(results.slopes.estimate, results.estimates["diff(x)"])


def test_infinite_derivative_empties_only_the_specs_that_have_it(data):
    grid = {"term": ["sqrt(copies)", "copies"]}
    slopes = fit(data, "y ~ $term", grid=grid, slopes="copies").slopes
    assert slopes.estimate.isna().tolist() == [True, False] and "not finite" in slopes.note[0]
