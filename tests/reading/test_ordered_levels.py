"""Ordered categoricals keep their order, and `<` compares by it."""

from pathlib import Path

import pandas as pd
import polars as pl
import pytest

import gramfit
from gramfit.errors import GramfitError
from harness import fit

ORDERED = str(Path(__file__).parent / "written_by_pandas" / "ordered.parquet")


def test_ordered_categorical_keeps_order():
    actual = fit(None, "y ~ ordered", {"source": ORDERED}).estimates
    assert list(actual) == ["Intercept", "ordered[T.mid]", "ordered[T.high]"]
    assert "unordered[T.low]" in fit(None, "y ~ unordered", {"source": ORDERED}).estimates


@pytest.mark.parametrize(
    ("where", "expected_mean"),
    [("ordered >= 'mid'", 3), ("'high' > ordered", 1.5), ("ordered > 'none'", 7 / 3)],
)
def test_ordered_categorical_compares_by_order(where, expected_mean):
    steps = [{"keep": "y > 0"}, {"derive": {"copy": "ordered"}}]
    for condition in where, where.replace("ordered", "copy"):
        actual = fit(None, "y ~ 1", {"source": ORDERED, "steps": steps}, where=condition)
        assert actual.estimates["Intercept"] == pytest.approx(expected_mean)


@pytest.mark.parametrize(
    ("term", "steps"),
    [("I(ordered >= 'mid')", []), ("is_high", [{"derive": {"is_high": "ordered >= 'mid'"}}])],
)
def test_new_rows_are_compared_by_the_fitted_order(term, steps):
    model = gramfit.fit(f"y ~ {term}", {"source": ORDERED, "steps": steps})
    model.save("model.gramfit")
    new_rows = pl.DataFrame({"ordered": ["high", "low", "none"]})
    for predictor in model, gramfit.load("model.gramfit"):
        assert list(predictor.predict(new_rows).prediction) == pytest.approx([3, 1, 1])
        with pytest.raises(GramfitError, match="'top' is not among the ordered levels"):
            predictor.predict(pl.DataFrame({"ordered": ["top"]}))


def test_comparison_requires_same_level_order_in_all_files():
    def write_levels(name, levels):
        levels = pl.Series(levels, dtype=pl.Enum(levels))
        pl.DataFrame({"g": levels, "y": range(len(levels))}).write_parquet(name)

    write_levels("1.parquet", ["low", "high"])
    write_levels("2.parquet", ["low", "mid", "high"])
    assert fit(None, "y ~ 1", {"source": "*.parquet"}, where="g > 'mid'").metric.n == 2
    write_levels("3.parquet", ["mid", "low"])
    with pytest.raises(GramfitError, match="one order of levels"):
        fit(None, "y ~ 1", {"source": "*.parquet"}, where="g > 'mid'")


def test_arrow_backed_columns_keep_their_order_and_precision():
    pa = pytest.importorskip("pyarrow")
    levels = pa.DictionaryArray.from_arrays([2, 0, 1], ["low", "mid", "high"], ordered=True)
    columns = {"g": levels, "dose": pa.array([0.3, 0.1, 0.2], pa.float32()), "y": [4, 1, 2]}
    frame = pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype)
    for where in "g <= 'mid'", "dose <= 0.2":
        estimates = gramfit.fit("y ~ 1", frame, where=where).table("coefficients")["estimate"]
        assert estimates[0] == pytest.approx(1.5)
