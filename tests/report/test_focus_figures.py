"""A `focus` that interacts with other terms: its `contrast`, and its figures across fits."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text

import gramfit


@pytest.fixture
def data():
    rng, row_count = np.random.default_rng(0), 240
    frame = pd.DataFrame(
        {
            "arm": rng.choice(["control", "treated"], row_count),
            "dose": rng.choice(["a", "b", "c"], row_count),
            "site": rng.choice(["north", "south"], row_count),
            "female": rng.integers(2, size=row_count),
            "x": rng.normal(size=row_count),
        }
    )
    effect = 10 * frame.female * ((frame.arm == "treated") + (frame.dose == "c"))
    return frame.assign(y=effect + rng.normal(size=row_count))


@pytest.mark.parametrize(
    ("right_hand_side", "focus", "expected"),
    [
        ("arm * female", "arm", "treated - control at female = 0"),
        ("arm * I(x > 0)", "arm", "treated - control at I(x > 0) = 0"),
        ("arm * female * x", "arm", "treated - control at female = 0, x = 0"),
        ("x * female", "x", "x at female = 0"),
        ("arm * C(female) + x", "arm", "treated - control"),
    ],
)
def test_contrast_names_the_value_of_interacting_numbers(data, right_hand_side, focus, expected):
    screen = gramfit.fit(f"y ~ {right_hand_side}", data, focus=focus, by="site").screen
    assert screen.contrast.tolist() == [expected] * 2


def assert_draws_averages(figure, expected_estimates):
    lines = [line for axes in figure.axes for line in axes.lines if line.get_marker() == "o"]
    coordinates = np.concatenate([line.get_xydata().ravel() for line in lines])
    assert np.isclose(coordinates[:, None], np.asarray(expected_estimates)).any(0).all()
    assert any("Averaged over" in text.get_text() for text in figure.findobj(Text))


@pytest.mark.parametrize(
    ("formula", "keys", "figure_name"),
    [
        ("y ~ arm * C(female)", {"by": "site"}, "estimates"),
        ("y ~ arm * $other", {"grid": {"other": ["C(female)", "site"]}}, "specifications"),
    ],
)
def test_figure_draws_the_estimates_of_the_screen(data, formula, keys, figure_name):
    result = gramfit.fit(formula, data, focus="arm", **keys)
    assert_draws_averages(result.figures[figure_name], result.screen.estimate)


def test_figure_averages_each_coefficient_of_the_focus(data):
    result = gramfit.fit("y ~ dose * C(female)", data, focus="dose", by="site")
    cell_means = data.groupby(["site", "female", "dose"]).y.mean().unstack()
    expected = (cell_means.c - cell_means.a).groupby("site").mean()
    assert_draws_averages(result.figures["estimates"], expected)
