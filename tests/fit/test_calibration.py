"""Replicate readings, detection limits and readings just outside the standards."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import gramfit
from gramfit import tuning

CONC = np.repeat([1.0, 2, 4, 6, 8, 10], 2)
STANDARDS = pd.DataFrame(
    {"x": CONC, "y": 3 + 2 * CONC + np.random.default_rng(0).normal(0, 0.3, 12), "w": 1.0}
)
SLOPE, INTERCEPT = np.polyfit(CONC, STANDARDS.y, 1)
SIGMA = np.sqrt(((STANDARDS.y - INTERCEPT - SLOPE * CONC) ** 2).sum() / 10)


def compute_limits(mean, total_weight):
    """Return Fieller's limits for the `mean` of readings with `total_weight`."""

    def compute_excess(x):
        variance = 1 / total_weight + 1 / 12 + (x - CONC.mean()) ** 2 / (12 * CONC.var())
        return abs(mean - INTERCEPT - SLOPE * x) - stats.t.ppf(0.975, 10) * SIGMA * variance**0.5

    estimate = (mean - INTERCEPT) / SLOPE
    low, high = (optimize.brentq(compute_excess, estimate, end) for end in (-20, 30))
    return [estimate, low, high]


def test_replicates_are_pooled_across_blocks(monkeypatch):
    monkeypatch.setattr(tuning, "ROW_TABLE_CELLS", 1)
    readings = pd.DataFrame(
        {
            "sample": ["a", "b", *["a"] * 200, "b", None, None, "c"],
            "y": [np.nan, 9, *[14, 16] * 100, 10, 7, 8, np.nan],
        }
    )
    actual = gramfit.fit("y ~ x", STANDARDS).predict(readings, invert="x", replicates="sample")
    assert actual["sample"].fillna("").tolist() == ["b", "a", "", "", "c"]
    assert actual.n_readings.tolist() == [2, 200, 1, 1, 0]
    expected = [compute_limits(*pair) for pair in [(9.5, 2), (15, 200), (7, 1), (8, 1)]]
    assert_allclose(actual[["prediction", "pred_low", "pred_high"]][:4], expected, rtol=1e-9)
    assert actual.note.iloc[4] == "no value of y"


def test_replicates_are_weighted_by_precision():
    readings = pd.DataFrame({"sample": 7, "y": [10.0, 14], "w": [3.0, 1]})
    results = gramfit.fit("y ~ x", STANDARDS, weights="w")
    actual = results.predict(readings, invert="x", replicates="sample")
    assert_allclose(actual[["prediction", "pred_low", "pred_high"]], [compute_limits(11, 4)])
    assert actual.detection_limit.isna().all()


def test_replicates_are_not_pooled_across_groups():
    plates = pd.concat([STANDARDS.assign(plate=1), STANDARDS.assign(plate=2, y=2 * STANDARDS.y)])
    readings = pd.DataFrame({"sample": "a", "plate": [1, 2, 2], "y": [10.0, 19, 21]})
    results = gramfit.fit("y ~ x", plates, by="plate")
    actual = results.predict(readings, invert="x", replicates="sample")
    assert_allclose(actual.prediction, [(10 - INTERCEPT) / SLOPE] * 2)


def test_replicates_need_invert():
    with pytest.raises(gramfit.GramfitError, match="needs `invert`"):
        gramfit.fit("y ~ x", STANDARDS).predict(STANDARDS, replicates="w")


@pytest.mark.parametrize("sign", [1, -1])
def test_limits_of_a_line_are_multiples_of_sigma_over_slope(sign):
    standards = STANDARDS.assign(y=sign * STANDARDS.y)
    actual = gramfit.fit("y ~ x", standards).predict(standards, invert="x")
    assert_allclose(actual.detection_limit, 3.3 * SIGMA / SLOPE)
    assert_allclose(actual.quantification_limit, 10 * SIGMA / SLOPE)


def test_reading_just_outside_the_standards_has_a_value_and_a_note():
    x = np.array([11, -0.5, 13, 1.05])
    unknowns = pd.DataFrame({"y": INTERCEPT + SLOPE * x})
    actual = gramfit.fit("y ~ x", STANDARDS).predict(unknowns, invert="x")
    assert_allclose(actual.prediction, [11, -0.5, np.nan, 1.05])
    notes = ["outside the range", "outside the range", "does not reach", "quantification limit"]
    assert all(map(str.__contains__, actual.note, notes))


def test_logarithm_extends_to_half_the_lowest_standard_and_has_no_blank():
    results = gramfit.fit("y ~ log(x)", STANDARDS)
    intercept, slope = results.coefficients.estimate
    unknowns = pd.DataFrame({"y": intercept + slope * np.log([0.7, 0.3])})
    actual = results.predict(unknowns, invert="x")
    assert_allclose(actual.prediction, [0.7, np.nan])
    assert actual.detection_limit.isna().all()
