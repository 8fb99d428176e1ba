"""Dunnett's comparisons, letters, back-transformed means, partial η² and slopes within levels."""

import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import gramfit
from gramfit.inference.letters import assign_letters
from gramfit.numerics.dunnett import build_dunnett_tail


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(1)
    codes = np.repeat(range(4), [12, 18, 14, 16])
    x = rng.normal(codes / 2)
    y = np.array([5, 5.2, 6, 8])[codes] + rng.normal(size=60)
    return pd.DataFrame(
        {"g": np.array(list("abcd"))[codes], "h": ["u", "v"] * 30, "x": x, "y": y}
    ).assign(event=rng.random(60) < special.expit(x - 1))


def test_dunnett_compares_with_the_reference_level(frame):
    actual = gramfit.fit("y ~ C(g, ref='b')", frame, means="g", adjust="dunnett")
    a, b, c, d = (rows.y for _, rows in frame.groupby("g"))
    expected = stats.dunnett(a, c, d, control=b, rng=0)
    assert actual.contrasts.contrast.tolist() == ["a - b", "c - b", "d - b"]
    assert_allclose(actual.contrasts.p_value, expected.pvalue, atol=5e-4)
    assert_allclose(actual.contrasts.conf_low, expected.confidence_interval().low, atol=5e-3)
    assert not actual.means.letters.any()


def test_dunnett_has_a_family_for_each_level(frame):
    keys = {"means": "g | h", "vcov": "HC1"}
    dunnett, single, bonferroni = (
        gramfit.fit("y ~ g * h + x", frame, adjust=method, **keys).contrasts.query(
            "contrast.str.endswith('a')"
        )
        for method in ("dunnett", "none", "bonferroni")
    )
    assert dunnett.within.tolist() == [*"uuuvvv"]
    ratios = dunnett.p_value.to_numpy() / single.p_value.to_numpy()
    assert ((ratios > 1) & (ratios <= 3)).all()
    assert (dunnett.conf_high.to_numpy() < bonferroni.conf_high.to_numpy()).all()


@pytest.mark.parametrize("t", [0.5, 2.5, 9])
def test_sampled_dunnett_tail_matches_independent_pairs(t):
    pair = np.array([[1, 0.8], [0.8, 1]])
    pair_tail = build_dunnett_tail(pair)(t, np.inf)
    actual = build_dunnett_tail(np.kron(np.eye(2), pair))(t, np.inf)
    assert actual == pytest.approx(pair_tail * (2 - pair_tail), rel=2e-3, abs=0)


@pytest.mark.parametrize("loading", [0.7, 0.99])  # integrated, and sampled
def test_dunnett_tail_matches_the_multivariate_t(loading):
    correlation = np.where(np.eye(3), 1, loading**2)
    inside = stats.multivariate_t(shape=correlation, df=5).cdf(
        [3] * 3, lower_limit=[-3] * 3, maxpts=10**5, random_state=0
    )
    assert build_dunnett_tail(correlation)(3, 5) == pytest.approx(1 - inside, rel=3e-3)


def test_means_share_a_letter_unless_they_differ():
    rng = np.random.default_rng(0)
    estimates, p_values = rng.normal(size=(20, 6)), rng.random((20, 15))
    for letters, row in zip(assign_letters(estimates, p_values, 0.4), p_values):
        shared = [bool(set(a) & set(b)) for a, b in itertools.combinations(letters, 2)]
        assert shared == list(row >= 0.4)


def test_letters_start_at_the_lowest_mean_and_skip_an_empty_cell(frame):
    results = gramfit.fit("y ~ g * h", frame.query("g != 'c' or h == 'u'"), means="g")
    assert results.means.letters.fillna("").tolist() == ["a", "a", "", "b"]


def test_means_of_a_logarithm_are_back_transformed(frame):
    means = gramfit.fit("log10(y + 1) ~ g", frame, means="g").means
    expected = frame.groupby("g").y.agg(lambda y: stats.gmean(y + 1) - 1)
    assert_allclose(means.response_estimate, expected)
    assert_allclose(means.response_conf_low, 10**means.conf_low - 1)


def test_partial_eta_squared_is_the_share_of_the_reduced_models_residuals(frame):
    full, reduced = (
        gramfit.fit(formula, frame, anova=2).anova for formula in ("y ~ g + x", "y ~ x")
    )
    expected = 1 - full.sum_sq.iloc[-1] / reduced.sum_sq.iloc[-1]
    assert_allclose(full.partial_eta_squared.iloc[[0, -1]], [expected, np.nan])


@pytest.mark.parametrize(("response", "keys"), [("y", {}), ("event", {"family": "binomial"})])
def test_slopes_within_levels_are_those_of_separate_fits(frame, response, keys):
    keys = keys | {"vcov": "HC0"}
    slopes = gramfit.fit(
        f"{response} ~ h * (x + I(x**2))", frame, slopes=["x | h", "x"], **keys
    ).slopes
    separate = gramfit.fit(f"{response} ~ x + I(x**2)", frame, slopes="x", by="h", **keys).slopes
    assert (slopes.variable + slopes.within.fillna("")).tolist() == ["xu", "xv", "x"]
    columns = ["estimate", "std_error"]
    assert_allclose(slopes[columns][:2], separate[columns], rtol=1e-6)


def test_slope_within_a_level_that_a_group_lacks_has_a_note(frame):
    rows = frame.query("g != 'c' or h == 'u'")
    slopes = gramfit.fit("y ~ x * g", rows, by="h", slopes="x | g").slopes
    assert slopes.estimate.isna().tolist() == [False] * 6 + [True, False]
    assert "no rows" in slopes.note.iloc[6]


@pytest.mark.parametrize(
    ("request_text", "message"), [("g | x", "not a category"), ("x:g | h", "as a variable")]
)
def test_invalid_slope_is_refused(frame, request_text, message):
    with pytest.raises(gramfit.GramfitError, match=message):
        gramfit.fit("y ~ x * g", frame, slopes=request_text)


def test_printout_shows_the_new_columns(frame):
    output = str(gramfit.fit("log(y) ~ x * g", frame, means="g", slopes="x | g"))
    assert all(text in output for text in ("Letters", "Back-transformed", "Within"))
