"""A result must not depend on how time is coded."""

from unittest import mock

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import gramfit
from gramfit.errors import GramfitError
from harness import fit, prepare_dataset

PANEL = {"panel": {"unit": "firm", "time": "t"}}
CALENDARS = {
    "YYYYMM": pd.period_range("2019-08", periods=10, freq="M").strftime("%Y%m").astype(int),
    "YYYYQ": pd.period_range("2018Q3", periods=10, freq="Q").strftime("%Y%q").astype(int),
    "YYYYMMDD": pd.date_range("2019-12-26", periods=10).strftime("%Y%m%d").astype(int),
    "quarters as YYYYMM": pd.date_range("2018-09", periods=10, freq="QE").strftime("%Y%m"),
    "weekdays": pd.bdate_range("2021-03-03", periods=10),
}


@pytest.fixture
def panel():
    """Return ten periods from 1. A quarter of the firms have no `start` and are never treated."""
    rng = np.random.default_rng(3)
    rows = pd.MultiIndex.from_product([range(24), range(1, 11)], names=["firm", "period"])
    rows = rows.to_frame(index=False)
    rows["start"] = (rows.firm % 4).map({0: 4, 1: 5, 2: 7})
    rows["x"] = rng.normal(size=len(rows))
    rows["y"] = rows.x + 2 * (rows.period >= rows.start) + rng.normal(size=len(rows))
    return rows


def recode_periods(periods, calendar_name):
    return periods.map(dict(enumerate(CALENDARS[calendar_name], 1)))


def assert_same_fit(actual, expected):
    assert actual.metric.n == expected.metric.n
    columns = ["estimate", "std_error"]
    assert_allclose(actual.coefficients[columns], expected.coefficients[columns], rtol=1e-8)


def fit_event_study(rows, cohort, period, **options):
    return fit(rows, f"y ~ x + sunab({cohort}, {period}) | firm + period", **options)


@pytest.mark.parametrize("calendar_name", CALENDARS)
@pytest.mark.parametrize(
    "vcov", [{"newey_west": 2, "unit": "firm", "time": "t"}, {"driscoll_kraay": 2, "time": "t"}]
)
def test_lags_and_serial_covariances_step_by_the_calendar(panel, calendar_name, vcov):
    coded = panel.assign(t=recode_periods(panel.period, calendar_name))
    actual = fit(coded, "y ~ lag(x) + lead(x, 2)", PANEL, vcov=vcov)
    expected = fit(panel.assign(t=panel.period), "y ~ lag(x) + lead(x, 2)", PANEL, vcov=vcov)
    assert actual.metric.n == 24 * 7
    assert_same_fit(actual, expected)


def test_configured_step_of_one_reads_codes_as_plain_numbers():
    rows = pd.DataFrame({"t": [201911, 201912, 202001], "x": [1, 2, 3]})
    actual = prepare_dataset(rows, {"derive": {"v": "lag(x)"}}, panel={"time": "t", "step": 1})
    assert_allclose(actual.v, [np.nan, 1, np.nan])


def test_stata_weeks_are_consecutive_across_years():
    weeks = [(year, week) for year in range(2010, 2022) for week in range(52)]
    days = [pd.Timestamp(year, 1, 1) + pd.Timedelta(weeks=week) for year, week in weeks]
    rows = pd.DataFrame({"t": days, "x": range(len(days))})
    rows.to_stata("d.dta", convert_dates={"t": "tw"}, write_index=False)
    results = gramfit.fit("x ~ lag(x)", "d.dta", panel={"time": "t"})
    assert results.table("metrics")["n"][0] == len(rows) - 1
    assert_allclose(results.table("coefficients")["estimate"], [1, 1])


def test_lag_that_is_never_found_names_the_step(panel):
    rows = panel.assign(t=1950 + 5 * panel.period)
    with pytest.raises(GramfitError, match=r"lag\(x\) is missing.*`panel.step`.*such as 5,"):
        fit(rows, "y ~ lag(x)", PANEL)
    expected = fit(rows, "y ~ lag(x)", {"panel": PANEL["panel"] | {"step": 5}})
    assert expected.metric.n == 24 * 9
    assert_same_fit(fit(rows, "y ~ lag(x, 5)", PANEL), expected)


@pytest.mark.parametrize(
    ("time_format", "condition"), [("%Y-%m-%d", "month(t) == 1"), ("%Y%m", "t % 100 == 1")]
)
def test_step_is_inferred_before_keep(time_format, condition):
    months = pd.date_range("2010-01-01", periods=60, freq="MS").strftime(time_format)
    rows, keep = pd.DataFrame({"t": months, "x": range(60)}), {"keep": condition}
    actual = prepare_dataset(rows, keep, {"derive": {"v": "diff(x, 12)"}}, panel={"time": "t"})
    assert actual.v[1:].tolist() == [12] * 4
    with pytest.raises(GramfitError, match=r"12 periods apart.*`panel.step`"):
        fit(rows, "x ~ lag(x)", {"panel": {"time": "t"}, "steps": [keep]})


def test_step_is_inferred_again_for_a_redefined_time():
    rows = pd.DataFrame({"t": pd.date_range("2010-01-01", periods=60, freq="MS"), "x": range(60)})
    steps = {"keep": "month(t) == 1"}, {"derive": {"t": "year(t)"}}, {"derive": {"v": "diff(x)"}}
    assert prepare_dataset(rows, *steps, panel={"time": "t"}).v[1:].tolist() == [12] * 4


def test_keep_may_remove_times_that_are_no_months():
    rows = pd.DataFrame({"t": [201911, 201912, 201913, 202001], "x": [1, 2, 99, 3]})
    steps = {"keep": "t % 100 <= 12"}, {"derive": {"v": "diff(x)"}}
    assert prepare_dataset(rows, *steps, panel={"time": "t"}).v[1:].tolist() == [1, 1]


@pytest.mark.parametrize("calendar_name", ["YYYYMM", "YYYYQ", "YYYYMMDD"])
@pytest.mark.parametrize("untreated_cohort", [np.nan, 99999999])
def test_sunab_counts_coded_periods(panel, calendar_name, untreated_cohort):
    panel["t"] = recode_periods(panel.period, calendar_name)
    panel["first"] = recode_periods(panel.start, calendar_name).fillna(untreated_cohort)
    actual = fit_event_study(panel, "first", "t")
    assert_same_fit(actual, fit_event_study(panel, "start", "period"))
    actual.results.save("m.gramfit")
    predictions = gramfit.load("m.gramfit").predict(panel).prediction
    assert_allclose(predictions, actual.fitted.fitted, atol=1e-9)


@pytest.mark.parametrize("origin", [0, 2000])
@pytest.mark.parametrize(
    ("untreated_cohort", "untreated_time"),
    [(np.nan, np.nan), (np.nan, 0), (9999, -1000), (9999, np.nan), (0, -1)],
)
def test_sunab_takes_times_since_treatment(panel, origin, untreated_cohort, untreated_time):
    panel["since"] = (panel.period - panel.start).fillna(untreated_time)
    panel["first"] = (panel.start + origin).fillna(untreated_cohort)
    actual = fit_event_study(panel, "first", "since")
    assert_same_fit(actual, fit_event_study(panel, "start", "period"))
    actual.results.save("m.gramfit")
    is_treated = panel.since > 0  # these rows alone do not look relative
    predictions = gramfit.load("m.gramfit").predict(panel[is_treated]).prediction
    assert_allclose(predictions, actual.fitted.fitted[is_treated], atol=1e-9)


def test_sunab_takes_a_calendar_that_spans_zero(panel):
    actual = fit_event_study(panel, "start - 5", "period - 5")
    assert_same_fit(actual, fit_event_study(panel, "start", "period"))


@pytest.mark.parametrize(
    ("cohort", "period", "message"),
    [
        ("coalesce(start, 50) - 5", "period - 5", "may be a calendar or the time since"),
        ("coalesce(start, 0)", "coalesce(period - start, 0)", "cohort 0"),
        ("201913", "where(period < 6, 201900, 201995) + period", "cohort 201913 is not one"),
        ("201950", "where(period < 6, 201947, 201995) + period", "a year and a week"),
    ],
)
def test_sunab_refuses_ambiguous_times(panel, cohort, period, message):
    with pytest.raises(GramfitError, match=message):
        fit_event_study(panel, f"{cohort} + 0 * firm", period)


@pytest.mark.parametrize(
    "condition",
    ["t >= 2020", "2020 <= t", "t in [2020]", "t + 1 > 2020", "t > 2020-10-10", "t >= year"],
)
def test_date_compared_with_a_number_is_refused(condition):
    rows = "t,year,y\n2019-01-01,2020,1\n2020-01-01,2020,3\n2021-01-01,2020,4\n"
    with pytest.raises(GramfitError, match=r"'t' holds dates.*year\(t\) >= 2020"):
        fit(rows, "y ~ 1", where=condition)


@pytest.mark.parametrize("condition", ["year(t) >= 2020", "t > start + 30", "t - start > 30"])
def test_parts_and_differences_of_dates_compare(condition):
    rows = pd.DataFrame({"t": ["2019-01-01", "2020-01-01", "2021-01-01"], "y": [1, 3, 4]})
    assert fit(rows.assign(start="2019-01-01"), "y ~ 1", where=condition).metric.n == 2


def test_quarters_beside_months_are_refused():
    rows = "t,kind,y\n2019 Q1,Q,1\n2019 Q2,Q,2\n2019 JAN,M,3\n2019 FEB,M,5\n2019 MAR,M,6\n"
    with pytest.raises(GramfitError, match="'2019 Q1' is a quarter, but other rows are months"):
        fit(rows, "y ~ t")
    assert fit(rows, "y ~ t", where="kind == 'M'").metric.n == 3
    assert fit(rows, "y ~ t", {"read": {"last_row": 3}}).metric.n == 2


def test_event_study_spaces_coded_periods_evenly(panel):
    rows = panel.assign(t=recode_periods(panel.period, "YYYYMM"), treated=panel.firm % 2)
    with mock.patch("gramfit.report.figures.events._mark_periods") as mark_periods:
        fit(rows, "y ~ i(t, treated, ref=201911) | firm + t", plots=True)
    (study,) = mark_periods.call_args.args[2]
    assert study.times is None
