"""A regression table describes each of its columns correctly."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from gramfit.config.loading import validate_section
from gramfit.config.publication import Publication
from gramfit.errors import ConfigError
from harness import fit
from papers import build_publication_table, index_rows_by_label


def test_table_reports_effects_samples_weights_covariances_and_estimators(data):
    specs = {
        "dummies": {"formula": "y ~ x + C(year)", "weights": "w"},
        "absorbed": {"formula": "y ~ x + year | firm", "where": "t > 9"},
        "both": {"formula": "y ~ x + z | year + firm", "vcov": {"cluster": ["firm", "year"]}},
        "shrunk": {"ridge": 2, "vcov": None},
    }
    results = fit(data, "y ~ x", specs=specs, vcov={"cluster": "firm"})
    table = build_publication_table(
        results, keep="x", stats=["y_mean", "clusters"], labels={"firm": "Firm"}
    )
    rows = index_rows_by_label(table)
    assert rows["year fixed effects"] == ["Yes", "No", "Yes", "No"]
    assert rows["Firm fixed effects"] == ["No", "Yes", "Yes", "No"]
    assert rows["Weights"] == ["w", "None", "None", "None"]
    assert rows["Sample"] == ["All", "t > 9", "All", "All"]
    assert rows["Estimator"] == ["OLS", "OLS", "OLS", "Ridge, λ = 2"]
    assert rows["Clusters"] == ["20", "20", "20 / 12", ""]
    means = np.average(data.y, weights=data.w), data.y[data.t > 9].mean()
    means += data.y[data.z.notna()].mean(), data.y.mean()
    assert_allclose([cell.value for cell in table.footer[-2][1:]], means)
    assert table.notes == [
        "Standard errors are in parentheses, and are clustered by Firm in (1) and (2); "
        "clustered by Firm and year in (3).",
        "In (4), the ridge estimates have no standard errors.",
        "Further terms of (2) and (3) are not shown.",
    ]
    assert [cell.text for cell in table.header[2]] == ["", "(1)", "(2)", "(3)", "(4)"]


def test_shared_settings_appear_once_in_the_notes(data):
    results = fit(data, "y ~ x", by="h", weights={"frequency": "copies"}, where="t > 9")
    assert index_rows_by_label(table := build_publication_table(results))["Sample"] == [
        "t > 9; h: north",
        "t > 9; h: south",
    ]
    assert table.notes[0] == "Weights: copies (frequency)."


def test_table_has_the_notes_of_its_fits(data):
    data = data.assign(once=(data.index == 100) * 1.0, y=data.y + 99 * (data.index == 100))
    table = build_publication_table(fit(data, "y ~ x + once", vcov="HC3"), stars=True)
    assert "*" not in index_rows_by_label(table)["once"][0]
    assert any("leverage 1" in note and "once" in note for note in table.notes)


def test_omitted_and_selected_fits_are_named_in_the_notes(data):
    assert build_publication_table(fit(data, "y ~ x", by="year"), "data").notes == [
        "Not shown: the 12 fits of model."
    ]
    model_selection = fit(data, "y ~ poly(x, $d)", grid={"d": list(range(1, 8))})
    assert (
        "(1) is the best by BIC of 7 specifications: d=1."
        in build_publication_table(model_selection, "data").notes
    )
    partly_failed = fit(data, "y ~ x", specs={"all": {}, "none": {"where": "t < 0"}})
    assert build_publication_table(partly_failed).notes[-1].startswith("Not shown: model: none (")


def test_footer_shows_hypotheses_and_custom_rows(data):
    results = fit(data, "y ~ x + w + v", hypotheses={"joint": ["w = 0", "v = 0"], "gap": "w = v"})
    joint, difference = results.hypotheses.itertuples()
    table = build_publication_table(
        results, stats=["joint", "gap"], rows={"Own": [False]}, labels={"gap": "Gap"}
    )
    assert [[cell.text for cell in row] for row in table.footer] == [
        ["Own", "No"],
        ["Estimator", "OLS"],
        ["joint (p-value)", f"{joint.p_value:.3f}"],
        ["Gap", f"{difference.estimate:.3f}"],
        ["", f"({difference.std_error:.3f})"],
        ["Gap (p-value)", f"{difference.p_value:.3f}"],
    ]
    t_statistic = index_rows_by_label(build_publication_table(results, stats="gap", statistic="t"))[
        "under gap"
    ]
    assert t_statistic == [f"({difference.estimate / difference.std_error:.2f})"]
    with pytest.raises(ConfigError, match="Did you mean 'joint'"):
        build_publication_table(results, stats="jiont")
    with pytest.raises(ConfigError, match="2 values, but the table has 1 column"):
        build_publication_table(results, rows={"Own": ["No", "Yes"]})


def test_label_for_a_column_does_not_rename_a_statistic(data):
    rows = index_rows_by_label(
        build_publication_table(fit(data.assign(n=data.x), "y ~ n"), labels={"n": "Children"})
    )
    assert rows["n"] == ["240"] and "Children" in rows


def test_first_stages_are_the_regressions_on_the_instruments(data):
    data = data.assign(price=data.w + data.x / 5 + data.y / 9, y2=data.y * 2, y3=data.y + data.v)
    options, stats = {"vcov": "HC1"}, ["n", "r_squared", "y_mean", "first_stage_f"]
    results = fit(data, "y + y2 + y3 ~ t | firm | price ~ w + x", **options)
    table = build_publication_table(results, first_stage=True, stats=stats)
    assert [cell.text for cell in table.header[1][1:]] == ["price", "y", "y2", "price", "y3"]
    rows = index_rows_by_label(table)
    for column_index, sample in (0, data), (3, data[data.v.notna()]):
        separate_table = build_publication_table(
            fit(sample, "price ~ t + w + x | firm", **options), stats=stats[:-1]
        )
        assert all(
            rows[label][column_index] == text
            for label, (text,) in index_rows_by_label(separate_table).items()
        )
        assert rows["First-stage F"][column_index] == rows["First-stage F"][column_index + 1] != ""
    assert rows["Estimator"][:2] == ["OLS", "2SLS"]
    assert "In (2), (3) and (5), price is instrumented by w and x." in table.notes


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "exactly one of: models, dataset"),
        ({"models": "m", "by": "g"}, "`by` is for a table that has `dataset`"),
        ({"dataset": "d", "drop": "x"}, "`drop` is for a table that has `models`"),
        ({"models": "m", "stars": [10, 5]}, "p-values"),
    ],
)
def test_incompatible_keys_are_refused(options, message):
    with pytest.raises(ConfigError, match=message):
        validate_section(Publication, options)
