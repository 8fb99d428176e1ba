"""`invert` on a column that a `derive` step makes."""

import numpy as np
import pandas as pd
import pytest

import gramfit
from gramfit.errors import GramfitError

STANDARDS = pd.DataFrame({"x": [1.0, 2, 4, 8, 16], "y": [0.01, 0.68, 1.4, 2.07, 2.78]})
UNKNOWNS = pd.DataFrame({"y": [1.0, 2.0]})


@pytest.mark.parametrize("derived", [{"x": "log(x)"}, {"t": "log(x)", "x": "t"}])
def test_invert_rejects_a_replaced_column(derived):
    model = gramfit.fit("y ~ x", STANDARDS, steps=[{"derive": derived}])
    model.save("model.gramfit")
    for predictor in model, gramfit.load("model.gramfit"):
        with pytest.raises(GramfitError, match="`derive` step replaces column 'x'"):
            predictor.predict(UNKNOWNS, invert="x")


def test_invert_accepts_a_new_column_that_is_derived_twice():
    steps = [{"derive": {"t": "log(x)"}}, {"derive": {"t": "2 * t"}}]
    derived = gramfit.fit("y ~ t", STANDARDS, steps=steps).predict(UNKNOWNS, invert="t")
    raw = gramfit.fit("y ~ log(x)", STANDARDS).predict(UNKNOWNS, invert="x")
    np.testing.assert_allclose(derived.prediction, 2 * np.log(raw.prediction), rtol=1e-6)
