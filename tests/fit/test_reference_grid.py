"""Marginal means over two-valued numbers and nested categories, by the rules of emmeans."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import gramfit
from gramfit.errors import GramfitError
from harness import fit


@pytest.fixture
def pupils():
    """Unbalanced: classes within schools, within arms. `plot` reuses its labels in each arm."""
    rng, row_count = np.random.default_rng(1), 400
    school = rng.integers(0, 11, row_count)
    arm = np.array([*"aabbbbbcccc"])[school]
    return pd.DataFrame(
        {
            "arm": arm,
            "school": [f"s{index:02}" for index in school],
            "classroom": [f"s{index}c{rng.integers(1 + index % 3)}" for index in school],
            "plot": [f"p{rng.integers({'a': 2, 'b': 4, 'c': 3}[level])}" for level in arm],
            "private": np.array([0, 1, 0, 0, 1, 1, 1, 0, 0, 0, 1])[school],
            "session": rng.choice(["am", "pm"], row_count, p=[0.3, 0.7]),
            "female": rng.choice([0, 1], row_count, p=[0.85, 0.15]),
            "dose": rng.choice([2, 10], row_count, p=[0.7, 0.3]),
            "y": rng.normal(size=row_count) + 0.3 * school,
        }
    )


def average_in_stages(rows, *columns):
    """Average `y` within the last of `columns`, and then those means within each earlier one."""
    means = rows.groupby(list(columns)).y.mean()
    for depth in range(len(columns) - 1, 0, -1):
        means = means.groupby(list(columns[:depth])).mean()
    return means


@pytest.mark.parametrize("term", ["female", "log(dose)", "center(dose)"])
def test_two_valued_number_is_averaged_like_a_category(pupils, term):
    name = "female" if term == "female" else "dose"
    actual, expected = (
        fit(pupils, f"y ~ session * {right_hand_side}", means="session")
        for right_hand_side in (term, f"C({name})")
    )
    assert_allclose(actual.means.estimate, average_in_stages(pupils, "session", name))
    pd.testing.assert_frame_equal(actual.contrasts, expected.contrasts)


@pytest.mark.parametrize("values", [(0, 1, 0, 1), (0, 0, 1, 1), (0, 1, 1, 2), (0, 2, 1, 1)])
def test_values_are_counted_across_shards(pupils, values):
    pupils["x"] = np.repeat(values, 100)
    results = fit(pupils, "y ~ session + x", {"shards": 2}, means="session")
    reference_value = 0.5 if len(set(values)) == 2 else pupils.x.mean()
    expected = results.estimates["Intercept"] + reference_value * results.estimates["x"]
    assert_allclose(results.means.estimate[0], expected)


@pytest.mark.parametrize(
    ("right_hand_side", "stages"),
    [
        ("arm + school", ["arm", "school"]),
        ("school + arm", ["arm", "school"]),
        ("arm / school", ["arm", "school"]),
        ("arm / plot", ["arm", "plot"]),
        ("arm + school + classroom", ["arm", "school", "classroom"]),
        ("arm + school + classroom", ["school", "classroom"]),
        ("session * (arm + school)", ["session", "arm", "school"]),
        ("session * (private + school)", ["session", "private", "school"]),
        ("arm * session + arm:session:plot", ["session", "arm", "plot"]),
    ],
)
def test_nested_categories_are_averaged_within_their_parents(pupils, right_hand_side, stages):
    means = fit(pupils, f"y ~ {right_hand_side}", {"shards": 3}, means=stages[0]).means
    assert_allclose(means.estimate, average_in_stages(pupils, *stages))
    assert means.std_error.notna().all()


def test_nested_level_has_a_mean_only_within_its_parent(pupils):
    results = fit(pupils, "y ~ arm + school", means="school | arm")
    means = results.means.set_index(["within", "level"])
    assert_allclose(means.estimate.dropna(), pupils.groupby(["arm", "school"]).y.mean())
    assert results.contrasts.p_value.count() == 1 + 10 + 6
    for table in (means, results.contrasts):
        assert table.note[table.estimate.isna()].str.contains("empty cell").all()


@pytest.mark.parametrize("right_hand_side", ["session * dose", "session + arm + school"])
def test_each_group_has_its_own_grid(pupils, right_hand_side):
    pupils.loc[(pupils.private == 1) & (pupils.index % 5 == 0), "dose"] = 5
    means = fit(pupils, f"y ~ {right_hand_side}", means="session", by="private").means
    columns = ["estimate", "std_error"]
    for group, actual in means.groupby("group"):
        expected = fit(
            pupils, f"y ~ {right_hand_side}", means="session", where=f"private == {group}"
        ).means
        assert_allclose(actual[columns], expected[columns], equal_nan=False)


def test_grid_of_one_term_is_limited(pupils, monkeypatch):
    monkeypatch.setattr("gramfit.inference.reference_grid._MAX_CELLS", 7)
    with pytest.raises(GramfitError, match="combinations of categories and two-valued numbers"):
        _ = gramfit.fit("y ~ arm + I(female + dose + private)", pupils, means="arm").means
