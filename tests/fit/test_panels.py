"""Panel covariances, and Sun and Abraham's event study."""

import numpy as np
import pandas as pd
import pytest

import gramfit
from gramfit.errors import GramfitError
from harness import fit
from reference import ReferenceFit

EVENT_STUDY_FORMULA = "y ~ x + sunab(start, year) | firm + year"


@pytest.fixture
def panel():
    """Return a shuffled, unbalanced panel, with one year that no firm has."""
    rng = np.random.default_rng(5)
    rows = pd.DataFrame(
        [(firm, year) for firm in range(30) for year in range(2001, 2011) if year != 2008],
        columns=["firm", "year"],
    ).sample(frac=0.9, random_state=1, ignore_index=True)
    n, start = len(rows), np.array([2004, 2006, 2007, np.nan, 2030])[rows.firm % 5]
    since = np.nan_to_num(rows.year - start + 1).clip(0)
    rows = rows.assign(start=start, x=rng.normal(size=n), w=rng.uniform(0.5, 2, n))
    effect = since * np.where(start == 2004, 2, 1)
    return rows.assign(y=rows.x + effect + rng.normal(size=n), sector=rows.firm % 3)


@pytest.mark.parametrize("by", [None, "sector"])
@pytest.mark.parametrize("kind", ["driscoll_kraay", "newey_west"])
def test_serial_covariances_weight_every_pair_of_rows(panel, kind, by):
    vcov = {kind: 2, "time": "year"} | ({"unit": "firm"} if kind == "newey_west" else {})
    results = fit(panel, "y ~ x", {"shards": 3}, vcov=vcov, weights="w", by=by)
    expected = []
    for _, rows in panel.groupby(by or np.zeros(len(panel))):
        refit, times = (
            ReferenceFit.from_formula(rows, "y ~ x", "w"),
            rows.year.rank(method="dense").to_numpy(),
        )
        kernel = np.maximum(1 - abs(times[:, None] - times) / 3, 0)
        if kind == "newey_west":
            kernel *= np.equal.outer(*[rows.firm.to_numpy()] * 2)
        scores, n = refit.x * (refit.w * refit.compute_residuals(rows))[:, None], len(rows)
        correction = 9 / 8 * (n - 1) / (n - 2)
        expected += [*np.diag(refit.bread @ scores.T @ kernel @ scores @ refit.bread) * correction]
    np.testing.assert_allclose(results.coefficients.std_error**2, expected, rtol=1e-10)
    critical_values = (results.coefficients.conf_high - results.coefficients.estimate) / np.sqrt(
        expected
    )
    np.testing.assert_allclose(critical_values, 2.306004135)  # t on 8 degrees of freedom


@pytest.mark.parametrize("effects", ["", "| firm + year", "| firm + sector^year"])
@pytest.mark.parametrize("extra_clusters", [[], ["firm"]])
def test_clustering_on_a_column_pair_matches_a_combined_column(panel, effects, extra_clusters):
    panel["cell"] = panel.sector * 10_000 + panel.year
    results = fit(panel, f"y ~ x {effects}", vcov={"cluster": ["Sector ^ year", *extra_clusters]})
    formula = f"y ~ x {effects.replace('sector^year', 'cell')}"
    expected = fit(panel, formula, vcov={"cluster": ["cell", *extra_clusters]})
    pd.testing.assert_frame_equal(results.coefficients, expected.coefficients)
    assert results.metric.vcov.startswith("clustered by sector^year")


@pytest.mark.parametrize("vcov", [{"driscoll_kraay": 1, "time": "year"}, {"cluster": "year"}])
def test_two_years_within_firms_give_no_standard_errors(panel, vcov):
    results = fit(panel, "y ~ x | firm", where="year < 2003", vcov=vcov)
    assert results.coefficients.std_error.isna().all() and "scores cancel" in results.metric.note


def test_random_holdout_keeps_a_pair_of_columns_together(panel):
    results = fit(panel, "y ~ x", vcov={"cluster": "sector^year"}, holdout=0.5)
    is_fitted = pd.Series(panel.index.isin(results.fitted.row - 1))
    assert is_fitted.groupby([panel.sector, panel.year]).nunique().max() == 1
    assert is_fitted.groupby(panel.sector).nunique().min() == 2


def test_too_many_lags_get_a_note(panel):
    results = fit(panel, "y ~ x", vcov={"driscoll_kraay": 9, "time": "year"})
    assert "lags span all the times" in results.metric.note


def test_repeated_time_is_named(panel):
    with pytest.raises(GramfitError, match="sector = 0, year = 2001 is repeated"):
        fit(panel, "y ~ x", vcov={"newey_west": 1, "time": "year", "unit": "sector"})


def compute_reference_event_study(rows):
    """Return the `sunab` averages as hypotheses on one dummy per cohort and period."""
    rows = rows.assign(since=(rows.year - rows.start).where(rows.start <= 2010, -1))
    cell_weights = rows.query("since != -1").groupby(["since", "start"]).w.sum()
    names = {cell: f"cell{index}" for index, cell in enumerate(cell_weights.index)}
    dummies = {name: (rows.since == t) & (rows.start == c) for (t, c), name in names.items()}

    def format_weighted_average(cells):
        return " + ".join(f"{m / cells.sum()} * {names[c]}" for c, m in cells.items()) + " = 0"

    tests = {
        f"year[{time:.0f}]": format_weighted_average(cells)
        for time, cells in cell_weights.groupby("since")
    }
    tests["att"] = format_weighted_average(cell_weights.loc[0:])
    tests["pre"] = [tests["year[-3]"], tests["year[-2]"]]
    return gramfit.fit(
        f"y ~ x + {' + '.join(dummies)} | firm + year",
        rows.assign(**{name: indicator * 1.0 for name, indicator in dummies.items()}),
        weights="w",
        vcov={"cluster": "firm"},
        hypotheses=tests,
    ).hypotheses.set_index("hypothesis")


@pytest.mark.parametrize("group_count", [1, 2])
def test_sunab_averages_the_cohorts_by_their_weights(panel, group_count, monkeypatch):
    panel["half"] = panel.firm % group_count
    pre = {"pre": ["`year[-3]` = 0", "`year[-2]` = 0"]}
    results = fit(
        panel, EVENT_STUDY_FORMULA, weights="w", vcov={"cluster": "firm"}, hypotheses=pre, by="half"
    )
    # Cells of one row would leave the reference, whose hypotheses are ordinary, no standard error.
    monkeypatch.setattr("gramfit.inference.hypotheses.choose_max_omitted_fractions", np.ones_like)
    for half, rows in panel.groupby("half"):
        expected = compute_reference_event_study(rows)
        terms = results.coefficients.query(f"group == '{half}'").set_index("term").drop("x")
        tests = results.hypotheses.query(f"group == '{half}'").set_index("hypothesis")
        assert [*terms.index, *tests.index] == list(expected.index)
        for column in ("estimate", "std_error", "p_value"):
            np.testing.assert_allclose([*terms[column], *tests[column]], expected[column], 1e-7)


def test_cohorts_that_are_always_treated_are_dropped(panel):
    early = panel.assign(start=panel.start.mask(panel.firm < 4, 1999 + panel.firm % 3))
    results, expected = (
        fit(early, EVENT_STUDY_FORMULA),
        fit(panel.query("firm >= 4"), EVENT_STUDY_FORMULA),
    )
    assert results.estimates == pytest.approx(expected.estimates)
    assert results.metric.n_dropped == (panel.firm < 4).sum()
    assert "never seen untreated" in results.metric.note


def test_without_untreated_units_there_is_no_estimate(panel):
    results = fit(panel, EVENT_STUDY_FORMULA, where="start < 2010")
    assert np.isnan(results.hypotheses.estimate[0]) and np.isnan(results.estimates["year[5]"])
    assert "no unit stays untreated" in results.metric.note
    before_the_last = fit(panel, EVENT_STUDY_FORMULA, where="start < 2010 and year < 2007")
    assert before_the_last.coefficients.estimate.notna().all()


def test_saved_event_study_predicts(panel):
    results = fit(panel, EVENT_STUDY_FORMULA)
    results.results.save("m.gramfit")
    predictions = gramfit.load("m.gramfit").predict(panel).prediction
    np.testing.assert_allclose(predictions, results.fitted.fitted, atol=1e-9)


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("sunab(coalesce(start, 0), year)", "cohort 0 comes before every period"),
        ("sunab(2 * start, 2 * year)", "Add ref=-2"),
        ("sunab(start, year + 0.5)", "whole periods"),
        ("sunab(start, year):x", "a term of its own"),
        ("sunab(start + 50, year)", "no cohort is seen both before and after"),
    ],
)
def test_invalid_sunab_terms_are_refused(panel, term, message):
    with pytest.raises(GramfitError, match=message):
        fit(panel, f"y ~ {term} | firm + year")
