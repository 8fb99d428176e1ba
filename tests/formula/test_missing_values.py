"""Missing values follow three-valued logic, in every kind of expression."""

import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import gramfit
from harness import fit


@pytest.fixture
def staggered(data):
    """`start` is empty for the firms that are never treated."""
    treated = data.firm % 2
    table = data.assign(treated=treated, start=np.where(treated, 2003 + data.firm % 5, np.nan))
    return table.assign(after=1.0 * (table.year >= table.start))


@pytest.mark.parametrize(
    "term",
    [
        "I(treated == 1 and year >= start)",
        "I(not (treated == 0 or year < start))",
        "where(treated == 1, year >= start, 0)",
        "I(year >= coalesce(start, NA, 9999))",
        "I(0 if isna(start) else year >= start)",
        "C(treated == 1 and year >= start)",
    ],
)
def test_never_treated_rows_are_not_dropped(staggered, term):
    options = {"others": {"new": staggered}, "predict": "new", "plots": True}
    expected = fit(staggered, "y ~ x + after | firm + year", **options)
    actual = fit(staggered, f"y ~ x + {term} | firm + year", {"shards": 2}, **options)
    assert actual.metric.n == len(staggered)
    assert_allclose(actual.coefficients.estimate, expected.coefficients.estimate)
    assert_allclose(actual.predictions.prediction, expected.predictions.prediction)


@pytest.mark.parametrize("text", ["a and b", "a or b", "not a or b and c", "(a or b) and not c"])
def test_logic_agrees_with_pandas(text):
    cases = list(itertools.product([True, False, None], repeat=3)) * 2
    table = pd.DataFrame(cases, columns=[*"abc"], dtype="boolean").assign(y=range(len(cases)))
    python_expression = text.replace("not ", "~").replace("and", "&").replace("or", "|")
    expected = eval(python_expression, {}, dict(table.items()))
    as_term = gramfit.fit(f"y ~ I({text})", table).design
    assert list(as_term.row - 1) == list(expected.dropna().index)
    assert list(as_term.iloc[:, -1]) == list(expected.dropna())
    results = gramfit.fit("y ~ 1", table, where=text)
    assert list(results.metrics.loc[0, ["n", "n_undecided"]]) == [
        expected.sum(),
        expected.isna().sum(),
    ]
    assert f"{expected.isna().sum()} rows that `where` could not decide" in str(results)


def test_na_makes_a_value_missing_and_isna_finds_it(data):
    assert fit(data, "where(x > 50, y, NA) ~ x").metric.n_dropped == (data.x <= 50).sum()
    filled = data.assign(z=data.z.fillna(0), gap=1 * data.z.isna())
    expected = fit(filled, "y ~ z + gap").coefficients.estimate
    assert_allclose(fit(data, "y ~ coalesce(z, 0) + isna(z)").coefficients.estimate, expected)
    assert fit(data, "y ~ x", weights="coalesce(z, 1)").metric.n == len(data)
    assert fit(data, "y ~ coalesce(z, 0)", plots=True).metric.n == len(data)
    assert fit(data.rename(columns={"x": "NA"}), "y ~ NA + log(`NA`)").metric.n == len(data)


def test_transform_in_a_branch_uses_the_non_missing_rows(data):
    design = fit(data, "y ~ where(isna(z), 0, center(z))").design
    assert_allclose(design.iloc[:, -1], (data.z - data.z.mean()).fillna(0))


def test_non_finite_value_is_not_treated_as_missing(data):
    with pytest.raises(gramfit.GramfitError, match="is nan"):
        fit(data, "y ~ where(x > 50, sqrt(v), 0)")
    with pytest.raises(gramfit.GramfitError, match="isna"):
        fit(data, "y ~ x", where="z != NA")


def test_unused_column_named_like_a_constant_drops_nothing(data):
    assert fit(data.rename(columns={"z": "1"}), "y ~ x").metric.n == len(data)
