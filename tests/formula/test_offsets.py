"""An offset is subtracted from the response for the fit, and added to every fitted value."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gramfit
from gramfit.errors import GramfitError
from harness import fit


@pytest.mark.parametrize("is_large", [False, True])
@pytest.mark.parametrize(
    ("right_hand_side", "options"),
    [
        ("x + g", {"cv": 5, "weights": "w", "vcov": "HC3"}),
        ("0 + x", {"cv": "loo"}),
        ("1", {}),
        ("x", {"by": "g", "ridge": 2}),
        ("x | firm + year", {"vcov": {"cluster": "firm"}}),
    ],
)
@pytest.mark.slow
def test_offset_matches_a_shifted_response_in_every_table(
    data, right_hand_side, options, is_large, use_large_data_paths
):
    if is_large:
        use_large_data_paths()
    offset = (np.log(data.z) + data.v).to_numpy()
    options = options | {
        "others": {"new": data.drop(columns="y")},
        "predict": "new",
        "holdout": 0.2,
    }
    expected = fit(data, f"I(y - log(z) - v) ~ {right_hand_side}", **options)
    formula = f"y ~ offset(log(z)) + offset(v) + {right_hand_side}"
    actual = fit(data, formula, {"shards": 2}, plots=not is_large, **options)
    assert set(actual.metrics.response) == {"y"}
    for table in ("coefficients", "metrics", "anova"):
        actual_values, expected_values = (
            getattr(results, table).select_dtypes("number") for results in (actual, expected)
        )
        assert_allclose(actual_values, expected_values, rtol=1e-7, atol=1e-9)
    rows = actual.fitted.row - 1
    assert_allclose(actual.fitted.observed, data.y[rows])
    assert_allclose(actual.fitted.fitted, expected.fitted.fitted + offset[rows])
    actual.results.save("m.gramfit")
    for predictions in (actual.predictions, gramfit.load("m.gramfit").predict("new.csv")):
        for column in ("prediction", "conf_low", "pred_high"):
            assert_allclose(predictions[column], expected.predictions[column] + offset)
        assert predictions.note[0] == "missing z"


def test_specs_with_different_offsets_are_compared_on_a_common_sample(data):
    grid = {"o": ["offset(-z)", "offset(v)", "w"]}
    actual = fit(data, "y ~ x + $o", others={"new": data}, predict="new", grid=grid, cv=5)
    assert set(actual.metrics.n) == {len(data.dropna())}
    assert list(actual.metrics.best) == [True, False, False]
    missing_counts = actual.predictions.prediction.isna().groupby(actual.predictions.spec).sum()
    assert list(missing_counts) == [data.z.isna().sum(), data.v.isna().sum(), 0]


def test_term_may_be_its_own_offset_and_the_page_shows_it(data):
    actual = fit(data, "y + w ~ x + offset(x)")
    estimates_without_offset = fit(data, "y + w ~ x").coefficients.estimate
    assert_allclose(actual.coefficients.estimate, estimates_without_offset - [0, 1, 0, 1])
    assert (
        ' x</span> <span class="piece">+ offset(x)</span></p>'
        in actual.write_page().split('class="equation"')[1].split("\n")[0]
    )


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x * offset(z)", "cannot interact"),
        ("y ~ x - offset(z)", "subtracts offset"),
        ("y ~ I(x - offset(z))", "cannot be part"),
        ("offset(y) ~ x", "one number"),
        ("y ~ offset(x, z)", "number of arguments"),
        ("y ~ offset(g)", "holds labels"),
        ("y ~ offset(cut(x, [50]))", "not labels"),
        ("y ~ x + offset(log(copies))", r"offset\(log\(copies\)\) is -inf"),
    ],
)
def test_invalid_offsets_are_refused(data, formula, message):
    with pytest.raises(GramfitError, match=message):
        fit(data, formula)
