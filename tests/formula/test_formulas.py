"""Formula parsing and design columns, compared with formulaic."""

import formulaic
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from gramfit.errors import GramfitError
from gramfit.formula.parse import parse_formula
from harness import fit


def assert_matches_formulaic(data, right_hand_side, formulaic_formula=None):
    data = data.dropna()
    expected = formulaic.model_matrix(formulaic_formula or right_hand_side, data.drop(columns="y"))
    actual = fit(data, f"y ~ {right_hand_side}", {"shards": 2}, export="design").design.iloc[:, 6:]
    assert list(actual.columns) == list(expected.columns)
    assert_allclose(actual, expected, atol=1e-11)


@pytest.mark.parametrize(
    "right_hand_side",
    [
        "x * g * h", "0 + g:h", "g:h", "g / x", "x:g + z - 1", "(x + z + g)**2", "(x + g)^2 - x:g",
        ". - t", "C(fold) * x", "C(g, contr.treatment(base='b')) * z",
        "C(g, levels=['c', 'a', 'b'])",
        "np.log(x) + I(x ** 2 / z) + exp(v) + {x + z}", "center(x) + scale(z):g", "poly(x, 4):h",
        "bs(x, df=6)", "bs(x, knots=[48, 52], degree=2) * h", "scale(center(log(x)) ** 2)",
        "scale(x, center=False)", "1",
    ],
)  # fmt: skip
def test_design_columns_match_formulaic(data, right_hand_side):
    assert_matches_formulaic(data, right_hand_side)


@pytest.mark.parametrize("seed", range(20))
def test_random_terms_are_coded_as_by_formulaic(data, seed):
    rng, names = np.random.default_rng(seed), ["g", "h", "C(fold)", "x"]
    terms = [":".join(rng.choice(names, rng.integers(1, 4), replace=False)) for _ in range(3)]
    assert_matches_formulaic(data, " + ".join([str(seed % 2), *terms]))


def test_raw_polynomial_is_its_powers(data):
    assert_matches_formulaic(data, "poly(z, 3, raw=True) * h", "(z + I(z**2) + I(z**3)) * h")


def test_spelling_changes_no_result(data):
    assert list(fit(data, "y ~ x * z - X:z").estimates) == ["Intercept", "x", "z"]
    assert len(fit(data, "y ~ poly(x, 3, raw=True) - I(X^2) + log(z) + log(Z)").estimates) == 4
    data["ind"] = data.firm % 4
    lower, upper = (fit(data, "y ~ x | firm + ind", vcov={"cluster": n}) for n in ("ind", "IND"))
    assert lower.get_csv_bytes("coefficients") == upper.get_csv_bytes("coefficients")


def test_term_may_be_subtracted_where_only_some_specs_or_the_dot_have_it(data):
    results = fit(data, "y ~ x + $s - v", grid={"s": ["z", "v"]})
    assert list(results.coefficients.term) == ["Intercept", "x", "z", "Intercept", "x"]
    assert "t" not in fit(data, "y ~ . - t - y", {"id": "t"}).estimates


def test_no_two_coefficients_share_a_name(data):
    expected = fit(data, "y ~ x + w")
    renamed = data.rename(columns={"x": "Intercept", "w": "Residuals", "t": "v:z"})
    results = fit(renamed, "y ~ Intercept + Residuals")
    assert list(results.vcov.term) == ["Intercept", "I(Intercept)", "Residuals"]
    assert_allclose(results.vcov.iloc[:, 6:], expected.vcov.iloc[:, 6:])
    assert results.anova.term.is_unique
    with pytest.raises(GramfitError, match=r"both be named 'v:z'"):
        fit(renamed, "y ~ v:z + `v:z`")


@pytest.mark.parametrize(
    ("values", "knots"),  # the knots are those of R 4.5
    [
        ([0] * 12 + [*range(1, 9)], [5 / 24, 5 / 3]),
        ([*range(1, 9)] + [9] * 12, [22 / 3, 211 / 24]),
        ([0] * 9 + [1, 2] + [3] * 9, [0.375, 2.671875]),
    ],
)
def test_knots_that_tie_with_an_end_move_as_in_r(data, values, knots):
    data = data[:20].assign(x=values)
    expected = formulaic.model_matrix(f"bs(x, knots={knots})", data)
    assert_allclose(fit(data, "y ~ bs(x, df=5)").design.iloc[:, 6:], expected, atol=1e-14)


def test_any_column_name_works_anywhere(data):
    expected = fit(
        data, "y ~ poly(x, 2) + log(z) + I(v**2 + 1)", where="t > 9", weights="w"
    ).coefficients
    names = {"x": "Solar.R", "z": "it's (µg) `", "v": "class", "t": "a-b", "w": "my weight"}
    renamed = data.rename(columns=names | {"z": "it's (µg)"})
    formula = "Y ~ poly(solar.r, 2) + log(`it's (µg)`) + I(class^2 + 1)"
    terms = fit(renamed, formula, where="`a-b` > 9", weights="my weight").coefficients
    assert_allclose(terms.estimate, expected.estimate)
    assert list(terms.term[2:]) == ["poly(solar.r, 2)[2]", "log(`it's (µg)`)", "I(class ^ 2 + 1)"]


@pytest.mark.parametrize(
    ("where", "query"),
    [
        ("g == 'a' & x > 50 | h == 'south'", "(g == 'a' and x > 50) or h == 'south'"),
        ("g in ['a', 'c'] and not 45 < x <= 52", "g in ['a', 'c'] and not 45 < x <= 52"),
        ("!(z > 1)", "z <= 1"),
        ("z > 1 or x > 50", "z > 1 or x > 50"),
        ("isna(z) or 'b' <= g", "z != z or g >= 'b'"),
        ("fold not in (0, 2) and g < h", "fold not in (0, 2) and g < h"),
        ("day >= '2024-03-01' and flag", "t >= 60 and v > 0"),
    ],
)
def test_where_selects_the_same_rows_as_pandas(data, where, query):
    data["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(data.t, "D")
    data["flag"] = data.v > 0
    metric = fit(data, "y ~ x", where=where).metric
    assert (metric.n, metric.n_dropped) == (len(data.query(query)), 0)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x + x**2", r"I\(x\*\*2\)"),
        ("y ~ log(x)^3", r"I\(log\(x\)\*\*3\)"),
        ("y - z ~ x", r"I\(y - z\)"),
        ("wage/hours ~ x", r"I\(wage / hours\)"),
        ("y ~ I(x - x.mean())", r"x.mean\(\) is not allowed"),
        ("y ~ I(open('f', 'w'))", r"open\(\) is not allowed"),
        ("y ~ I(__import__('os').getcwd())", "not allowed"),
        ("y ~ I(x[0])", "not allowed"),
        ("y ~ I([x for x in z])", "cannot read"),
        ("y ~ I(x is None)", r"isna\(x\)"),
        ("y ~ lgo(x)", "Did you mean 'log'"),
        ("y ~ 2 * x", "not a term"),
        ("y ~ x / 1000", "not a term"),
        ("y ~ body mass", "backticks"),
        ("y ~ C(g, contr.sum)", "treatment coding"),
        ("y ~ x +", "operand"),
        ("y ~ (x + z", "bracket"),
        ("y ~ log(x", "never closes"),
        ("y = x", "response ~ terms"),
        ("y ~ 0", "no terms"),
        ("y ~ $more", "grid"),
        ("y ~ poly(x, 500)", "limit of 30"),
        ("y ~ " + "*".join(f"x{index}" for index in range(40)), "limit of 5,000 terms"),
        ("y ~ (a + b + c)**99", "limit"),
        ("y ~ " + "(" * 99 + "x" + ")" * 99, "nested"),
        ("y ~ I(" + "x + " * 9000 + "x)", "operations"),
    ],
    ids=lambda value: value[:30],
)
def test_invalid_formulas_are_refused(formula, message):
    with pytest.raises(GramfitError, match=message):
        parse_formula(formula, list)


@pytest.mark.parametrize(
    ("formula", "model", "message"),
    [
        ("y ~ log(copies)", {}, r"row \d+\): log\(copies\) is -inf"),
        ("y ~ scale(sqrt(v))", {}, r"row \d+\): scale\(sqrt\(v\)\) is nan"),
        ("y ~ C(g, ref='d')", {}, "reference level 'd'"),
        ("y ~ C(g, ref='b'):x", {}, "would be ignored"),
        ("y ~ log(g)", {}, "holds labels"),
        ("g ~ x", {}, "holds labels"),
        ("y ~ poly(copies, 4)", {}, "distinct"),
        ("y ~ x-v", {}, "subtracts v, which is not"),
        ("y ~ (x-v) * g", {}, "subtracts v"),
        ("y ~ x + z - x:z", {}, "subtracts x:z"),
        ("y ~ x + $s - v", {"grid": {"s": ["z", "g"]}}, "subtracts v"),
        ("y ~ x", {"vcov": {"newey_west": 1, "time": "g"}}, "g holds text such as 'a'"),
        ("y ~ yeer", {}, "Did you mean 'year'"),
        ("y ~ x", {"where": "x > 999"}, "no rows.*where"),
        ("y ~ x", {"where": "h != 'North'"}, "Did you mean 'north'"),
        ("y ~ x", {"where": "x"}, "true or false"),
        ("y ~ x", {"weights": "v"}, "not negative"),
        ("y ~ x", {"weights": {"frequency": "w"}}, "whole numbers"),
    ],
)
def test_formulas_invalid_for_the_data_are_refused(data, formula, model, message):
    with pytest.raises(GramfitError, match=message):
        fit(data, formula, **model)
