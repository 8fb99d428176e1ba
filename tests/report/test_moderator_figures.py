"""The plotted values of small multiples, slopes by a moderator, and contours."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import gramfit
from gramfit.passes.group_points import MAX_GROUP_POINTS
from gramfit.report.figures.canvas import use_figure_style
from gramfit.report.figures.selection import draw_figures


def draw_figure(name, formula, data, **options):
    views = gramfit.fit(formula, data, **options).build_views()
    with use_figure_style():
        return next((figure for _, figure in draw_figures(views) if figure.name == name), None)


def get_band_limits(axes):
    heights = axes.collections[0].get_paths()[0].vertices[:, 1]
    return heights.min(), heights.max()


def test_each_panel_has_the_rows_and_the_fit_of_its_group(data):
    figure = draw_figure("fit", "y ~ poly(x, 2)", data, by="g", where="t > 9").canvas.figure
    assert len({(axes.get_xlim(), axes.get_ylim()) for axes in figure.axes}) == 1
    assert [text.get_text() for text in figure.texts[1:4]] == ["a", "b", "c"]
    for axes, (_, rows) in zip(figure.axes, data[data.t > 9].groupby("g"), strict=True):
        points, curve = axes.lines
        grid = pd.DataFrame({"x": curve.get_xdata()})
        assert_allclose(points.get_xydata(), rows[["x", "y"]])
        expected = smf.ols("y ~ x + I(x**2)", rows).fit().get_prediction(grid)
        assert_allclose(curve.get_ydata(), expected.predicted_mean)
        limits = expected.conf_int()
        assert_allclose(get_band_limits(axes), (limits.min(), limits.max()))


def test_panels_sample_a_large_group_and_keep_all_of_a_small_one():
    rng = np.random.default_rng(1)
    data = pd.DataFrame({"x": rng.normal(size=5000), "y": rng.normal(size=5000), "g": "large"})
    data.loc[:9, "g"] = "small"
    figure = draw_figure("fit", "y ~ x", data, by="g").canvas.figure
    assert [len(axes.lines[0].get_xdata()) for axes in figure.axes] == [MAX_GROUP_POINTS, 10]
    assert "random sample" in figure.texts[1].get_text()


def test_slope_curve_matches_the_linear_combination(data):
    axes = draw_figure("slopes", "y ~ x * z + g", data, slopes="x", vcov="HC1").canvas.figure.axes[
        0
    ]
    z, slopes = axes.lines[0].get_data()
    reference = smf.ols("y ~ x * z + g", data).fit(cov_type="HC1", use_t=True)
    weights = pd.DataFrame({"x": 1, "x:z": z}).reindex(columns=reference.params.index, fill_value=0)
    expected = reference.t_test(weights.to_numpy())
    assert_allclose(slopes, expected.effect)
    assert_allclose(get_band_limits(axes), (expected.conf_int().min(), expected.conf_int().max()))


def test_slopes_within_levels_match_separate_fits(data):
    axes = draw_figure("slopes", "y ~ x * g", data, slopes="x | g").canvas.figure.axes[0]
    expected = [np.polyfit(rows.x, rows.y, 1)[0] for _, rows in data.groupby("g")]
    (markers,) = (line for line in axes.lines if line.get_marker() == "o")
    assert_allclose(markers.get_xdata(), expected)
    assert [text.get_text() for text in axes.texts if text.get_text().isalpha()] == ["a", "b", "c"]


@pytest.mark.parametrize("block", ["+ block", "| block"])
def test_contour_averages_over_blocks_and_marks_the_maximum(block):
    a, b, shift = (axis.ravel() for axis in np.meshgrid(range(5), range(4), [0, 6]))
    y = 80 - 2 * (a - 2.345) ** 2 - (b - 1.234) ** 2 + (a - 2.345) * (b - 1.234) + shift
    data = pd.DataFrame({"a": a, "b": b, "y": y, "block": np.where(shift, "late", "early")})
    figure = draw_figure("contour", f"y ~ a * b + I(a**2) + I(b**2) {block}", data)
    assert "its maximum, 83, at a = 2.345 and b = 1.234." in figure.caption


def test_contour_of_a_saddle_has_no_extremum(data):
    assert "cross" not in draw_figure("contour", "y ~ x * z", data).caption
