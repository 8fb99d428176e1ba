"""The formula functions `cut`, `ns` and `columns`, the date parts, and `pi`."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import gramfit
from gramfit.errors import GramfitError
from gramfit.formula.expression import parse_rowwise
from harness import fit


def assert_same_model(data, formula, equivalent_formula, **options):
    """Assert that both formulas give the same tables, with shards and after saving."""
    options |= {"others": {"new": data[::3]}, "predict": "new", "holdout": 0.2}
    expected = fit(data, equivalent_formula, **options)
    actual = fit(data, formula, {"shards": 2}, plots=True, **options)
    for table in ("coefficients", "metrics", "fitted", "predictions"):
        actual_values, expected_values = (
            getattr(results, table).select_dtypes("number") for results in (actual, expected)
        )
        assert_allclose(actual_values, expected_values, rtol=1e-7, atol=1e-9)
    actual.results.save("m.gramfit")
    saved = gramfit.load("m.gramfit").predict("new.csv")
    assert_allclose(saved.prediction, expected.predictions.prediction)


def evaluate_expression(table, expression):
    table = table.assign(y=np.arange(len(table)))
    return list(gramfit.fit(f"y ~ 0 + {expression}", table).design.iloc[:, -1])


@pytest.mark.parametrize(("suffix", "options"), [("", {"cv": 4}), (":v | firm", {})])
def test_cut_is_a_category(data, suffix, options):
    data["band"] = pd.cut(data.z, [-np.inf, 1, 2.5, np.inf], labels=list("abc"))
    assert_same_model(data, f"y ~ x + cut(z, [1, 2.5]){suffix}", f"y ~ x + band{suffix}", **options)


def test_intervals_are_closed_on_the_right_and_named_in_order():
    table = pd.DataFrame({"x": [-7, 5, 5.5, 10, 100, 101], "y": [1, 3, 4, 6, 7, 9]})
    estimates = fit(table, "y ~ 0 + cut(x, [5, 10, 100])").estimates
    levels = ["(-inf, 5]", "(5, 10]", "(10, 100]", "(100, inf)"]
    assert list(estimates) == [f"cut(x, [5, 10, 100])[{level}]" for level in levels]
    assert_allclose(list(estimates.values()), [2, 5, 7, 9])
    assert list(parse_rowwise("cut(x, [5, 10, 100])").labels) == levels
    named = fit(table, "y ~ C(cut(x, [5], labels=['low', 'high']), ref='high')").estimates
    assert [name[-7:] for name in named] == ["tercept", "[T.low]"]
    assert_allclose(list(named.values()), [6.5, -4.5])


def test_cut_compares_in_the_columns_own_type():
    days = pd.date_range("2020-01-30", periods=3)
    table = pd.DataFrame({"x": np.float32([0.05, 0.1, 0.2]), "d": days})
    assert evaluate_expression(table, "cut(x, [0.1])") == [0, 0, 1]
    assert evaluate_expression(table, "cut(d, ['2020-01-31'])") == [0, 0, 1]


@pytest.mark.parametrize("zone", [None, "Asia/Kolkata", "America/St_Johns"])
def test_date_parts_use_the_columns_time_zone(zone):
    midnights = pd.date_range("1968-12-01", "2040-01-01", freq="MS")
    times = midnights.append(midnights - pd.Timedelta("1ms")).tz_localize(zone, "NaT", "NaT")
    times = times.dropna()
    table = pd.DataFrame({"month": times, "gaps": times.where(np.arange(len(times)) % 2 == 0)})
    parts = {"year": times.year, "month": times.month, "day": times.day}
    for part, expected in (parts | {"weekday": times.day_of_week + 1}).items():
        assert evaluate_expression(table, f"{part}(month)") == list(expected)
        assert evaluate_expression(table, f"{part}(coalesce(gaps, NA, month))") == list(expected)
    late = gramfit.fit("year(month) ~ 1", table, where="coalesce(gaps, month) >= '2001-01-01'")
    assert late.metrics.n[0] == (times.year > 2000).sum()


@pytest.mark.parametrize("time_suffix", ["", "T23:30:00-05:00"])
def test_seasonal_term_matches_a_precomputed_column(data, time_suffix):
    days = pd.Timestamp("2023-01-01") + pd.to_timedelta(3 * data.t + 1, "D")
    data["month"], data["season"] = (
        days.astype(str) + time_suffix,
        np.sin(np.pi * days.dt.month / 6),
    )
    assert_same_model(data, "y ~ sin(2 * pi * month(month) / 12) | firm", "y ~ season | firm")


def test_column_called_pi_is_never_replaced_by_the_constant():
    table = pd.DataFrame({"x": [1.0, 2]})
    assert evaluate_expression(table, "I(pi * x)") == [np.pi, 2 * np.pi]
    assert evaluate_expression(table.assign(pi=[5, 7]), "I(pi * x)") == [5, 14]
    assert evaluate_expression(table.assign(pi=[5, 7]), "I(np.pi * x)") == [np.pi, 2 * np.pi]
    with pytest.raises(GramfitError, match=r"Write PI or np\.pi"):
        evaluate_expression(table.assign(PI=[5, 7]), "I(pi * x)")


@pytest.mark.parametrize(
    ("options", "estimates", "predictions"),  # of R 4.5
    [
        ("df=1", [2.8028037383, 11.743675443], [1.1127725857, 3.7685358255, 14.633021807]),
        ("2", [2.0346445158, 11.768925088, 7.0082164307],
         [-0.70474659789, 3.5839555143, 12.493078737]),
        ("df=6", [1.5464644779, 4.6614686548, 1.7070765562, 9.4378040007, 0.56961432225,
                  7.1436563999, 10.039766943], [-0.73657441556, 4.0084971034, 18.396501808]),
        ("knots=[3, 8]", [1.1548444169, 3.4953864124, 12.874596702, 7.8640248553],
         [-4.4881967681, 4.1497741026, 14.318372865]),
        ("df=3, lower_bound=1, upper_bound=12",
         [2.0048746602, 3.5430989626, 8.8788874003, 4.5018492659],
         [-3.2733647847, 3.9081918649, 13.096284896]),
    ],
)  # fmt: skip
def test_natural_splines_match_r(options, estimates, predictions):
    x, y = [0.5, 1, 2, 3.5, 4, 6, 7, 9, 12, 20], [2, 1, 4, 3, 7, 5, 9, 8, 6, 12]
    results = fit(
        pd.DataFrame({"x": x, "y": y}), f"y ~ ns(x, {options})", {"shards": 2}, plots=True
    )
    assert_allclose(results.coefficients.estimate, estimates, rtol=1e-9)
    results.results.save("m.gramfit")
    for model in (results.results, gramfit.load("m.gramfit")):
        predicted = model.predict(pd.DataFrame({"x": [-3, 2.5, 25, np.nan]}))
        assert_allclose(predicted.prediction, [*predictions, np.nan], rtol=1e-9)


@pytest.mark.parametrize(
    ("formula", "equivalent_formula"),
    [
        ('y ~ x + columns("r*")', "y ~ x + r2 + r1 + r3"),
        ('y ~ columns("R?") * g - r1', "y ~ (r2 + r1 + r3) * g - r1"),
        ('y ~ columns("r[12]")**2 | firm', "y ~ r2 * r1 | firm"),
        ('columns("r*") + y ~ x', "r2 + r1 + r3 + y ~ x"),
        ('r1 ~ columns("r*")', "r1 ~ r2 + r3"),
    ],
)
def test_pattern_expands_to_its_columns(data, formula, equivalent_formula):
    data = data.rename(columns={"z": "r2", "v": "r1", "w": "r3"})
    assert fit(data, formula).get_csv_bytes("coefficients") == fit(
        data, equivalent_formula
    ).get_csv_bytes("coefficients")


@pytest.mark.parametrize("choice", ["coalesce(z > 1, False)", "where(isna(z), x < 0, z > 1)"])
def test_choice_among_conditions_is_a_condition(data, choice):
    assert fit(data, "y ~ x", where=choice).metric.n == (data.z > 1).sum()
    names = list(fit(data, f"y ~ {choice} + C({choice})").estimates)
    assert names[1:] == [choice, f"C({choice})[T.1]"]


@pytest.mark.parametrize(
    ("formula", "model", "message"),
    [
        ("y ~ cut(x, 3)", {}, "list the breaks"),
        ("y ~ cut(x, [2, 2])", {}, "above the one before"),
        ("y ~ cut(x, [1, 'a'])", {}, "numbers, or dates"),
        ("y ~ cut(x, ['2020-01-01'])", {}, "its values are not"),
        ("y ~ cut(x, [1], labels=['a', 'a'])", {}, "2 different labels"),
        ("y ~ cut(g, [1])", {}, "holds labels"),
        ("y ~ log(cut(x, [50]))", {}, "gives labels"),
        ("y ~ x", {"where": "cut(x, [50]) == 1"}, "gives labels"),
        ("y ~ x", {"weights": "cut(x, [50])"}, "labels"),
        ("cut(y, [1]) ~ x", {}, "one number"),
        ("y ~ year(year)", {}, "needs a date, but year is a number"),
        ("y ~ month(g)", {}, "needs a date"),
        ("y ~ pi", {}, "no column 'pi'"),
        ("y ~ log(pi)", {}, "no column 'pi'"),
        ("y ~ I(x * `pi`)", {}, "no column 'pi'"),
        ("y ~ x", {"where": "pi > 2"}, "no column 'pi'"),
        ("y ~ ns(x, df=0)", {}, "at least 1"),
        ("y ~ ns(x, knots=[0])", {}, "within a range"),
        ("y ~ log(ns(x, df=2))", {}, "term of its own"),
        ("y ~ columns('q*')", {}, "matches none"),
        ("y ~ columns(x)", {}, "in quotes"),
        ("y ~ I(columns('x*') / columns('z*'))", {}, "in C\\(\\) or a function, once"),
        ("y ~ x | columns('f*')", {}, "list columns"),
        ("y ~ x", {"where": "where(x > 50, z > 1, 2)"}, "true or false"),
    ],
)
def test_invalid_function_calls_are_refused(data, formula, model, message):
    with pytest.raises(GramfitError, match=message):
        fit(data, formula, **model)
