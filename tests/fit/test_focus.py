"""A screen's focus: its average over interacting categories, and the direction of its contrast."""

import numpy as np
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import gramfit
from harness import fit


@pytest.mark.parametrize("vcov", [None, "HC3"])
@pytest.mark.parametrize("interacting_term", ["g", "C(g, ref='c')"])
def test_focus_is_averaged_over_interacting_categories(data, interacting_term, vcov):
    screen = fit(data, f"y + v ~ h * {interacting_term} + x", focus="h", vcov=vcov).screen
    assert screen.contrast.tolist() == ["south - north"] * 2
    for row in screen.itertuples():
        model = smf.ols(f"{row.response} ~ h * C(g, Sum) + x", data)
        expected, term = model.fit(cov_type=vcov or "nonrobust", use_t=True), "h[T.south]"
        assert_allclose([row.estimate, row.std_error], [expected.params[term], expected.bse[term]])
        assert_allclose([row.conf_low, row.conf_high], expected.conf_int().loc[term])
        assert_allclose(row.p_value, expected.pvalues[term])


@pytest.mark.parametrize("focus", ["g", "x", "flag", "g:h"])
@pytest.mark.parametrize("effects", ["", "| firm"])
def test_focus_has_the_type_3_test(data, focus, effects):
    data["flag"] = data.w > 1
    results = fit(data, f"y + v ~ g * h * flag + x * g {effects}", focus=focus, anova=3)
    expected = results.anova.query("term == @focus").sort_values("response")
    columns = ["df", "f_statistic", "p_value"]
    assert_allclose(results.screen.sort_values("response")[columns], expected[columns])


def test_pooled_responses_are_averaged_and_an_empty_cell_gives_no_test(data):
    rng = np.random.default_rng(0)
    values = np.where(rng.random((70, len(data))) < 0.05, np.nan, rng.normal(size=(70, 240)))
    values[0, (data.g == "c") & (data.h == "south")] = np.nan
    data = data.assign(**{f"gene{index}": row for index, row in enumerate(values)})
    screen = fit(data, 'columns("gene*") ~ h * g', focus="h").screen.set_index("response")
    assert np.isnan(screen.p_value["gene0"]) and "empty cell" in screen.note["gene0"]
    cell_means = data.groupby(["h", "g"]).gene1.mean()
    assert_allclose(screen.estimate["gene1"], (cell_means["south"] - cell_means["north"]).mean())


@pytest.mark.parametrize(
    ("right_hand_side", "focus", "expected"),
    [
        ("C(h, ref='south')", "h", "north - south"),
        ("g", "g[T.c]", "c - a"),
        ("flag", "flag", "True - False"),
        ("x * h", "x:h", "x:(south - north)"),
        ("g / h", "g[b]:h[T.south]", "b:(south - north)"),
        ("0 + g", "g[b]", ""),
        ("g", "g", ""),
        ("x * h", "x", ""),
    ],
)
def test_contrast_names_the_levels_compared(data, right_hand_side, focus, expected):
    screen = fit(data.assign(flag=data.w > 1), f"y + v ~ {right_hand_side}", focus=focus).screen
    assert screen.contrast.astype("string").fillna("").tolist() == [expected] * 2


def test_page_and_saved_model_give_the_direction(data):
    results = gramfit.fit("y + v + w + x + z ~ h * g", data, focus="h")
    results.save("screen.gramfit")
    page = fit(data, "y + v + w + x + z ~ h * g", focus="h", plots=True).write_page()
    for output in (page, str(results), str(gramfit.load("screen.gramfit"))):
        assert "Estimates are of south - north." in output


def test_differing_contrasts_are_listed_for_each_fit(data):
    data["arm"] = np.where(data.w > 1, "drug", "control")
    output = str(gramfit.fit("y ~ $term", data, grid={"term": ["h", "arm"]}, focus="$term"))
    assert "south - north" in output and "drug - control" in output
