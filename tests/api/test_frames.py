"""Results and the caller's data frames: their index, and their memory."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import gramfit

INDEXES = {
    "shuffled": lambda rows: rows,
    "text": lambda rows: rows.set_index("row " + rows.t.astype(str)),
    "two levels": lambda rows: rows.set_index(["h", "t"]),
}


@pytest.mark.parametrize("index", INDEXES)
def test_per_row_results_align_with_the_frame(data, index):
    frame = INDEXES[index](data.sample(frac=1, random_state=0))
    steps = [{"keep": "fold > 0"}, {"derive": {"double": "2 * x"}}]
    results = gramfit.fit("y ~ x + z", frame, steps=steps, where="g != 'a'", predict=frame[50:])
    intercept, x_slope, z_slope = results.coefficients.estimate
    expected = intercept + x_slope * frame.x + z_slope * frame.z
    is_fitted = (frame.fold > 0) & (frame.g != "a") & frame.z.notna()
    results.save("m.gramfit")
    frame["predicted"] = results.predict(frame).prediction
    frame["loaded"] = gramfit.load("m.gramfit").predict(frame).prediction
    frame["requested"] = results.predictions.prediction
    frame["residual"] = results.fitted.residual
    frame["encoded"] = results.design.x
    assert_allclose(frame.predicted, expected)
    assert_allclose(frame.loaded, expected)
    assert_allclose(frame.requested, expected.where(np.arange(len(frame)) >= 50))
    assert_allclose(frame.residual, (frame.y - expected).where(is_fitted))
    assert_allclose(frame.encoded, frame.x.where(is_fitted))
    pd.testing.assert_index_equal(results.projection.index, frame.index[is_fitted])


def test_each_spec_takes_the_index_of_its_own_frame(data):
    early, late = data[:100][::-1], data[100:][::-1]
    specs = {"early": {"dataset": "data"}, "late": {"dataset": late}}
    fitted = gramfit.fit("y ~ x", early, specs=specs).fitted
    assert fitted.index.tolist() == [*early.index, *late.index]
    assert_allclose(fitted.observed, data.y[fitted.index])


def test_rows_that_are_not_a_pandas_frames_have_the_default_index(data):
    data.to_csv("d.csv", index=False)
    steps = [{"collapse": {"by": "firm", "columns": {"x": "mean(x)", "y": "mean(y)"}}}]
    results = gramfit.fit("y ~ x", data[::-1], steps=steps)
    assert results.fitted.index.tolist() == list(range(20))
    assert results.predict("d.csv").index.tolist() == list(range(240))


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_lazy_tables_do_not_change_when_the_caller_reuses_its_arrays(data, library):
    def fit_arrays():
        fitted, new_arrays = (
            {name: rows[name].to_numpy(copy=True) for name in ("y", "x", "w", "firm", "t")}
            for rows in (data[:200], data[200:])
        )
        frames = [
            pd.DataFrame(arrays, copy=False) if library == "pandas" else pl.DataFrame(arrays)
            for arrays in (fitted, new_arrays)
        ]
        options = {"id": "t", "slopes": "x", "steps": [{"derive": {"size": "log(w)"}}]}
        results = gramfit.fit("y ~ x + size + C(firm)", frames[0], predict=frames[1], **options)
        return results, [*fitted.values(), *new_arrays.values()]

    (expected, _), (actual, arrays) = fit_arrays(), fit_arrays()
    for array in arrays:
        array[:] = 1
    for name in ("fitted", "design", "slopes", "predictions"):
        pd.testing.assert_frame_equal(getattr(actual, name), getattr(expected, name))
