"""Publication tables of the ANOVA, means, contrasts, slopes, predictions and hypotheses."""

from pathlib import Path

import docx
import numpy as np
import openpyxl
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from statsmodels.stats.anova import anova_lm

from gramfit.config.loading import validate_section
from gramfit.config.publication import Publication
from gramfit.errors import ConfigError
from gramfit.report.publication.latex import render_latex
from gramfit.report.publication.layout import FontSize, fit_to_page
from gramfit.report.publication.listing_panels import MAX_LISTED_ROWS
from harness import fit, run_gramfit, write_config
from papers import build_publication_table, compile_latex, index_rows_by_label, needs_latex


def get_column(table, heading):
    index = [cell.text for cell in table.header[0]].index(heading)
    return [row[index] for row in table.body]


def get_texts(table, heading):
    return [cell.text + cell.stars for cell in get_column(table, heading)]


def test_anova_matches_statsmodels(data):
    table = build_publication_table(
        fit(data, "y ~ g + x"), show="anova", stars=True, labels={"g": "Group"}
    )
    expected = anova_lm(smf.ols("y ~ g + x", data).fit())
    assert get_texts(table, "Source") == ["Group", "x", "Residuals"]
    columns = {"df": "df", "Sum of squares": "sum_sq", "Mean square": "mean_sq", "F": "F"}
    for heading, name in columns.items():
        actual = np.array([cell.value for cell in get_column(table, heading)], float)
        assert_allclose(actual, expected[name])
    effect_sizes = (expected.sum_sq / (expected.sum_sq + expected.sum_sq["Residual"]))[:2]
    assert get_texts(table, "Partial η²")[:2] == [f"{size:.3f}" for size in effect_sizes]
    assert get_column(table, "F")[1].stars == "***"
    assert table.notes[:3] == ["Response: y.", "n = 240.", "Estimator: OLS."]
    assert table.notes[3].startswith("Type 1")


def test_logit_lists_chi_squared_tests_and_odds_ratios(data):
    results = fit(data.assign(y=data.y > 26), "y ~ g + x", family="binomial", means="g")
    headings = [cell.text for cell in build_publication_table(results, show="anova").header[0]]
    assert headings == ["Source", "df", "Deviance", "χ²", "p"]
    table = build_publication_table(results, show="contrasts")
    assert get_texts(table, "g") == ["b / a", "c / a", "c / b"]
    ratio = get_column(table, "Odds ratio")[0].value
    assert_allclose(ratio, np.exp(results.estimates["g[T.b]"]))


def test_means_and_contrasts_have_sections_and_level_labels(data):
    results = fit(data, "y ~ g * h", means=["h", "g | h"], confidence=0.9)
    labels = {"h": "Site", "g[a]": "Control"}
    table = build_publication_table(results, show="means", keep="g | h", labels=labels)
    levels = ["Control", "b", "c"]
    assert get_texts(table, "g") == ["Site: north", *levels, "Site: south", *levels]
    means = [cell.value for cell in get_column(table, "Mean") if cell.text]
    assert_allclose(means, data.groupby(["h", "g"]).y.mean())
    row = results.means.iloc[2]
    assert get_texts(table, "90% CI")[1] == f"[{row.conf_low:.3f}, {row.conf_high:.3f}]"
    table = build_publication_table(results, show="contrasts", labels=labels)
    expected = ["Site", "south − north", "g | Site: north", "b − Control"]
    assert get_texts(table, "Contrast")[:4] == expected
    assert "Tukey's p-values and intervals." in table.notes


def test_letters_geometric_means_and_slopes_within_levels(data):
    data["y"] += 20 * (data.g == "b")
    results = fit(data, "log(y) ~ g", means="g")
    table = build_publication_table(results, show="means")
    first, second, third = get_texts(table, "Letters")
    assert first == third != second
    actual = [cell.value for cell in get_column(table, "Back-transformed")]
    assert_allclose(actual, np.exp(np.log(data.y).groupby(data.g).mean()))
    table = build_publication_table(fit(data, "y ~ x * h", slopes="x | h"), show="slopes")
    assert get_texts(table, "Variable") == ["x | h: north", "x | h: south"]


def test_each_fit_is_a_numbered_panel(data):
    specs = {"plain": {}, "robust": {"vcov": "HC1", "weights": "w"}}
    results = fit(data, "y ~ x * z", slopes="x", specs=specs)
    table = build_publication_table(results, show="slopes")
    assert get_texts(table, "Variable") == ["(1) plain", "x", "(2) robust", "x"]
    assert_allclose(
        [cell.value for cell in get_column(table, "SE")[1::2]], results.slopes.std_error
    )
    assert "Weights: None in (1); w in (2)." in table.notes
    assert "Standard errors are classical in (1); robust (HC1) in (2)." in table.notes


def test_split_table_keeps_headings_with_their_rows(data):
    table = build_publication_table(fit(data, "y ~ g", by="year", means="g"), show="means")
    parts = fit_to_page(table, [FontSize("tiny", 12, 20)])
    assert len({part.table.header[0][1].text for part in parts}) > 1
    assert all(part.table.body[-1][1].text for part in parts)
    assert parts[0].table.body[0][0].text == "(1) 2000"


def test_row_without_an_estimate_has_a_dash_and_a_footnote(data):
    results = fit(data[(data.g != "a") | (data.h != "north")], "y ~ g * h", means="g")
    table = build_publication_table(results, show="means")
    assert index_rows_by_label(table)["a [1]"][0] == "–"
    assert table.notes[-1] == "[1] not estimable: it rests on an empty cell or a collinear term."
    assert table.notes[-2].startswith("In this fit, collinearity leaves no estimate of g[")


def test_calibration_has_one_interval(data):
    results = fit(data, "y ~ x", predict={"dataset": "d", "invert": "x"})
    table = build_publication_table(results, show="predictions", labels={"x": "Dose"})
    assert [cell.text for cell in table.header[0]][:3] == ["Row", "Dose", "95% interval"]
    row = results.predictions.dropna(subset=["pred_low", "pred_high"]).iloc[0]
    expected = f"[{row.pred_low:.3f}, {row.pred_high:.3f}]"
    assert get_texts(table, "95% interval")[row.row - 1] == expected


def test_long_listing_is_truncated_with_a_note(data):
    table = build_publication_table(fit(data, "y + t + w ~ x", predict="d"), show="predictions")
    assert len(table.body) == MAX_LISTED_ROWS + 3
    assert f"Only the first {MAX_LISTED_ROWS} rows are shown." in table.notes


def test_show_rejects_keys_and_models_that_do_not_apply(data):
    with pytest.raises(ConfigError, match="`stats` does not apply to `show: means`"):
        validate_section(Publication, {"models": "m", "show": "means", "stats": "n"})
    with pytest.raises(ConfigError, match="`show` is for a table that has `models`"):
        validate_section(Publication, {"dataset": "d", "show": "means"})
    results = fit(data, "y ~ x", ridge=1)
    for show in ("anova", "means", "contrasts", "slopes", "predictions"):
        with pytest.raises(ConfigError, match=f"has no rows of {show}, which needs"):
            build_publication_table(results, show=show)


def test_hypothesis_shares_a_row_with_a_coefficient(data):
    data["cohort"] = np.where(data.firm < 8, 3000, 2004 + data.firm % 3)
    data["treated"] = (data.year >= data.cohort) * 1
    specs = {"static": {}, "staggered": {"formula": "y ~ sunab(cohort, year) | firm + year"}}
    results = fit(data, "y ~ treated | firm + year", specs=specs)
    labels = {"treated": "Effect", "att": "Effect"}
    table = build_publication_table(results, keep=["treated", "att"], labels=labels)
    assert [row[0].text for row in table.body] == ["Effect", ""]
    expected = results.estimates["treated"], results.hypotheses.estimate.item()
    assert_allclose([cell.value for cell in table.body[0][1:]], expected)
    assert len(build_publication_table(results, keep=["treated", "att"]).body) == 4


def test_keep_prefers_terms_and_rejects_a_joint_test(data):
    joint = ["`g[T.b]` = 0", "`g[T.c]` = 0"]
    results = fit(data, "y ~ x + g", hypotheses={"g": joint, "both": joint, "x": "x = 1"})
    table = build_publication_table(results, keep=["g", "x"])
    assert [row[0].text for row in table.body[::2]] == ["g[T.b]", "g[T.c]", "x"]
    assert_allclose(table.body[4][1].value, results.estimates["x"])
    with pytest.raises(ConfigError, match="'both' is a joint test"):
        build_publication_table(results, keep="both")


def test_kept_hypothesis_is_exponentiated_with_the_coefficients(data):
    results = fit(data, "copies ~ x", family="poisson", hypotheses={"ten": "10 * x"})
    table = build_publication_table(results, keep="ten", exponentiate=True)
    assert_allclose(table.body[0][1].value, np.exp(10 * results.estimates["x"]))


@pytest.mark.parametrize(
    ("formula", "options", "expected"),
    [
        ("y ~ x", {}, "OLS"),
        ("y ~ x + (1 | firm)", {}, "Mixed (REML)"),
        ("y ~ x", {"curve": "power"}, "NLS"),
    ],
)
def test_single_column_names_its_estimator(data, formula, options, expected):
    table = build_publication_table(fit(data, formula, **options))
    assert index_rows_by_label(table)["Estimator"] == [expected]


@pytest.mark.parametrize(
    ("formula", "options", "expected"),
    [
        ("y ~ x + I(2 * x) | firm", {}, "collinearity leaves no estimate of I(2 * x)"),
        ("I(2 * x) ~ x", {}, "the fit is exact, so there are no standard errors"),
        ("y ~ x + h", {"where": "h == 'north'"}, "there is only one level of h"),
        ("y ~ I(t == 3)", {"vcov": "HC1"}, "an observation of leverage 1 leaves no standard error"),
        ("y ~ 1 | x ~ w", {}, "the instruments are weak, as a first-stage F is under 10"),
    ],
)
def test_notes_are_prose(data, formula, options, expected):
    notes = build_publication_table(fit(data, formula, **options)).notes
    assert any(note.startswith(f"In (1), {expected}") for note in notes), notes


@needs_latex
def test_listings_compile_and_fit_the_page(data):
    data["g"] = data.g.map({"a": "[0, 5) & 10%", "b": r"\input{x}_$", "c": "*"})
    results = fit(data, "log(y) ~ g * h + x", means=["g", "g | h"], slopes="x", predict="d")
    names = ["anova", "means", "contrasts", "slopes", "predictions"]
    for name in names:
        table = build_publication_table(results, show=name, caption=name, stars=True)
        Path(f"{name}.tex").write_text(render_latex(table, name), "utf-8")
    compile_latex(names)


@pytest.mark.slow
def test_run_writes_every_format_without_ids(data):
    data.assign(h="=" + data.h).to_csv("d.csv", index=False)
    Path("new.csv").write_text("term,x,h\nSECRET1,50,=north\nSECRET2,51,=south\nSECRET3,52,west\n")
    model = {"dataset": "d", "formula": "y ~ x", "by": "h", "slopes": "x", "predict": "new"}
    write_config(
        {
            "datasets": {"d": {"source": "d.csv"}, "new": {"source": "new.csv", "id": "term"}},
            "models": {"m": model | {"plots": False}},
            "tables": {name: {"models": "m", "show": name} for name in ("slopes", "predictions")},
        }
    )
    run_gramfit()
    directory = Path("results/tables")
    sheet = openpyxl.load_workbook(directory / "predictions.xlsx").active
    assert [cell.value for cell in sheet["A"][:5]] == ["Row", "(1) =north", "1", "(2) =south", "2"]
    expected = smf.ols("y ~ x", data[data.h == "north"]).fit().params @ [1, 50]
    assert_allclose(sheet["B3"].value, expected)
    assert (
        docx.Document(directory / "predictions.docx").tables[0].cell(2, 1).text == f"{expected:.3f}"
    )
    assert "Not shown: 1 row of groups" in (directory / "predictions.md").read_text("utf-8")
    assert "Slope" in (directory / "slopes.tex").read_text("utf-8")
    for path in (*directory.glob("*.md"), *directory.glob("*.tex"), Path("results/index.html")):
        assert "SECRET" not in path.read_text("utf-8")
