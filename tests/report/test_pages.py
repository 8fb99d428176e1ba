"""The text of the pages must agree with the numbers that they show."""

import re
from dataclasses import replace
from html import unescape
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from gramfit.report.display_names import DisplayNames
from gramfit.report.formatting import format_number
from gramfit.report.model_page import ModelPage
from gramfit.report.overview import write_overview
from gramfit.report.terminal import format_terminal_summary
from gramfit.tables.summary import summarize_model
from harness import fit


def parse_matrices(html):
    def parse_cells(row):
        return [
            float(re.sub(",", "", cell).replace("−", "-"))
            for cell in re.findall("<td>(.*?)</td>", row)
        ]

    algebra = html.partition("X and y")[2].partition("<h3>Metrics")[0]
    return [
        np.array([parse_cells(row) for row in re.findall("<tr>(.*?)</tr>", table)])
        for table in re.findall("<tbody>(.*?)</tbody>", algebra)
    ]


def read_visible_text(file):
    """Return the visible text of the HTML `file`, with whitespace collapsed."""
    body = re.sub(r"(?s)<(style|script).*?</\1>", "", Path(file).read_text("utf-8"))
    return " ".join(unescape(re.sub("<.*?>", " ", body)).split())


def write_model_page(data, formula, labels=None, **options):
    """Fit a model, write its page, and return its preview for the front page."""
    views = fit(data, formula, **options).results.build_views()
    summary = summarize_model(views.model, views.metrics, views.coefficients)
    views = replace(views, names=DisplayNames.from_models(labels or {}, summary))
    return ModelPage(views, summary).write(Path(), None, [], "")


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ v + g", {}),
        ("y ~ v + I(2 * v) + offset(w)", {"weights": "w"}),
        ("y ~ v", {"weights": {"sigma": "w"}, "holdout": {"where": "g == 'a'"}}),
        ("y ~ v", {"weights": {"frequency": "copies"}}),
        ("y ~ w + fold", {"ridge": 5}),
    ],
)
def test_each_step_of_the_algebra_follows_from_the_last(data, formula, options):
    results = fit(data.head(12), formula, **options)
    x, y, *weights, left, right, beta, hat, fitted, residuals = parse_matrices(results.write_page())
    weighted = x * (weights[0] if weights else 1)
    penalty = np.diag(options.get("ridge", 0) * x.var(0))
    assert_allclose(weighted.T @ x + penalty, left, rtol=1e-4, atol=1e-4)
    assert_allclose(weighted.T @ y, right, rtol=1e-4)
    assert_allclose(left @ beta, right, rtol=1e-4)
    assert_allclose(hat @ y, fitted, rtol=1e-3)
    assert_allclose(residuals[:, 0], results.fitted.residual, rtol=1e-5, atol=1e-9)
    assert ("The projection" in read_visible_text("index.html")) == ("ridge" not in options)


def test_algebra_is_for_few_rows_and_comes_before_the_figures(data):
    page = fit(data.head(8), "y ~ w").write_page("png")
    assert page.index("The fitted values") < page.index("<figure")
    assert "normal equations" not in fit(data, "y ~ w").write_page()
    assert "normal equations" in fit(data, "y ~ w", export="normal_equations").write_page()
    assert "normal equations" not in fit(data.head(12), "y ~ w | g").write_page()


def test_figures_are_drawn_with_weights_that_are_an_expression(data):
    fit(data, "y ~ x", weights="1 / w**2", plots=True)
    assert Path("plots/fit.png").exists()


def write_comparison_tables(*models):
    """Write the front page, and return the model names and verdicts of each comparison table."""
    write_overview(Path("front.html"), list(models), {}, {}, {})
    tables = re.findall("(?s)<table>.*?</table>", Path("front.html").read_text("utf-8"))
    return [re.findall('(?:models/|"verdict">)([^/<]+)', table) for table in tables]


def test_front_page_ranks_only_fits_that_can_be_compared(data):
    three, five, wider, plain, robust, fewer = (
        write_model_page(data, "y ~ x", name="three", cv=3),
        write_model_page(data, "y ~ x + h", name="five", cv=5),
        write_model_page(data, "y ~ x + g", name="wider", cv=3),
        write_model_page(data, "y ~ g", name="plain"),
        write_model_page(data, "y ~ g", name="robust", vcov="HC1"),
        write_model_page(data, "y ~ x + z", name="fewer"),
    )
    ridge = write_model_page(data, "y ~ x", name="ridge", ridge=1)
    assert write_comparison_tables(three, five, wider, fewer) == [
        ["wider", "best by CV error", "three"]
    ]
    assert write_comparison_tables(plain, three, wider) == [
        ["wider", "best by BIC", "three", "plain"]
    ]
    assert write_comparison_tables(plain, robust) == [["plain", "robust"]]
    assert write_comparison_tables(ridge, plain, three) == [
        ["three", "best by BIC, of the 2 that have one", "plain", "ridge"]
    ]


def test_bic_ranks_only_plain_fits_with_the_same_effects(data):
    data["start"] = data.firm.mod(3).map({1: 2004, 2: 2007})
    data["treated"] = (data.year >= data.start).astype(int)
    formulas = {
        "two_way": "y ~ treated | firm + year",
        "controls": "y ~ treated + x | year + firm",
        "staggered": "y ~ sunab(start, year) | firm + year",
        "events": "y ~ i(year, w, ref=2003) | firm + year",
        "pooled": "y ~ treated",
    }
    models = [write_model_page(data, formula, name=name) for name, formula in formulas.items()]
    assert write_comparison_tables(*models) == [["controls", "best by BIC", "two_way"]]
    validated = [
        write_model_page(data, formula, name=name, holdout={"where": "fold == 0"})
        for name, formula in {"pooled": "y ~ w", "absorbed": "y ~ x | g"}.items()
    ]
    assert write_comparison_tables(*validated) == [["absorbed", "best by hold-out error", "pooled"]]

    for terms, expected_count in (("sunab(start, year)", 0), ("treated + x", 1)):
        results = fit(data, "y ~ $terms | firm + year", grid={"terms": ["treated", terms]})
        assert results.results.table("metrics")["best"].sum() == expected_count


def test_calibration_page_lists_every_unknown_with_its_prediction_interval(data):
    unknowns = pd.DataFrame({"y": np.linspace(24, 28, 96)})
    predict = {"dataset": "unknowns", "invert": "x"}
    data = data.assign(y=data.x / 2 + data.w / 5)
    results = fit(data, "y ~ x", others={"unknowns": unknowns}, predict=predict, confidence=0.9)
    results.write_page()
    table = read_visible_text("index.html").partition("Unknowns")[2]
    assert re.match(r"[^\d]* x 90% low 90% high ", table)
    assert len(results.predictions) == 96
    for row in results.predictions.itertuples():
        cells = (format_number(value, 5) for value in (row.prediction, row.pred_low, row.pred_high))
        assert f" {row.row} {' '.join(cells)} " in table
    assert "Low" not in Path("index.html").read_text("utf-8")


def test_labels_name_the_terms_and_hypotheses_show_their_restrictions(data):
    labels = {"y": {"text": "Yield"}, "x": {"text": "Rain"}, "g": {"text": "Soil"}}
    hypotheses = {"alike": ["`g[T.b]` = `g[T.c]`", "2e3 * x"]}
    model = write_model_page(data, "y ~ x + g", labels, hypotheses=hypotheses)
    page = read_visible_text("index.html")
    assert re.search(r"Yield = \S+ \+ \S+ Rain \+ \S+ \[Soil: b\]", page)
    assert re.search(r"alike 2 \S+ \S+ Soil: b = Soil: c, 2e3 \* Rain = 0", page)
    write_comparison_tables(model, model)
    assert "Yield in 240 rows" in read_visible_text("front.html")


def test_each_spec_has_its_own_hypothesis(data):
    fit(data, "y ~ x", grid={"k": [1, 2]}, hypotheses={"slope": "x = $k"}).write_page()
    assert re.search("k=1 slope [^k]* x = 1 k=2 slope [^k]* x = 2", read_visible_text("index.html"))


def test_terminal_shows_every_named_spec_and_standard_errors_for_small_runs(data):
    specs = {f"degree_{d}": {"formula": f"y ~ poly(x, {d})"} for d in range(1, 9)}
    model = write_model_page(data, "y ~ x", specs=specs, cv=3)
    small, large = (format_terminal_summary([model] * n, {}, Path("index.html")) for n in (1, 3))
    for output in (small, large):
        assert all(name in output for name in specs) and "best by CV error: degree_" in output
    for error in model.summary.coefficients["std_error"]:
        assert f" {error:.4g} " in small
    assert "Std. error" not in large


@pytest.mark.parametrize("options", [{}, {"by": "h"}], ids=["single", "groups"])
def test_first_stage_and_its_tests_are_shown_everywhere(data, options):
    formula = "y ~ w | x ~ t + fold"
    results, model = fit(data, formula, **options), write_model_page(data, formula, **options)
    page, printout = read_visible_text("index.html"), str(results.results)
    output = format_terminal_summary([model], {}, Path("index.html"))
    for stage in results.first_stage.itertuples():
        for text in (page, " ".join(printout.split())):
            estimate, error = format_number(stage.estimate, 5), format_number(stage.std_error, 5)
            assert f"{stage.term} {estimate} {error}" in text
    for metric in results.metrics.itertuples():
        assert f"First stage {metric.first_stage_f:.5g} " in page
        assert f"Sargan {metric.sargan_p_value:.3f}" in page
        for text in (output, printout):
            assert f"first-stage F = {metric.first_stage_f:.4g}, Wu–Hausman p = " in text
    assert "weak" in page.partition("Coefficients")[0]


def test_2sls_is_not_presented_as_ols(data):
    ols, iv = (
        write_model_page(data.head(10), f"y ~ {right_hand_side}")
        for right_hand_side in ("x", "1 | x ~ t")
    )
    assert (
        "normal equations" not in read_visible_text("index.html")
        and write_comparison_tables(ols, iv) == []
    )


def test_staggered_event_study_names_its_reference_and_its_average(data):
    data["start"] = data.firm.mod(3).map({1: 2004, 2: 2007})
    fit(data, "y ~ h + sunab(start, year) | firm + year").write_page()
    page = read_visible_text("index.html")
    assert "Reference levels: year since treatment = -1; h = north." in page
    assert re.search("att [^a-z]* The average effect on the treated", page)


@pytest.mark.slow
def test_screen_leads_with_its_top_hits_and_stays_small(data):
    noise = np.random.default_rng(0).normal(size=(len(data), 300))
    genes = pd.DataFrame(noise).add_prefix("gene").assign(gene7=np.nan, gene8=1.0, w=data.w)
    genes["gene250"] += 2 * data.w
    genes["gene120"] -= data.w
    formula = 'columns("gene*") ~ w'
    results = fit(genes, formula, focus="w", adjust="holm")
    model = write_model_page(genes, formula, focus="w", adjust="holm")
    page, output = (
        read_visible_text("index.html"),
        format_terminal_summary([model], {}, Path("index.html")),
    )
    write_comparison_tables(model)
    for text in (page, output, str(results.results), read_visible_text("front.html")):
        assert "2 of 298 tests of w have a Holm p-value below 0.05. 2 more fits could not" in text
        hits = re.findall(r"gene\d+", text.partition("Top hits")[2] or text)
        assert hits[:2] == ["gene250", "gene120"] and len(set(hits)) <= 20
    assert f"{results.screen.p_adjusted[1]:.2g}".replace("-", "−") in output
    write_model_page(genes, formula)
    assert len(set(re.findall(r"gene\d+", read_visible_text("index.html")))) == 20


@pytest.mark.parametrize(
    "options", [{"lasso": 0.3}, {"lasso": "path", "cv": 3}], ids=["one", "path"]
)
def test_lasso_shows_the_terms_that_it_keeps(data, options):
    formula = "y ~ w + t + fold + copies + z + x"
    results, model = fit(data, formula, **options), write_model_page(data, formula, **options)
    terms = results.coefficients.query(f"spec == {model.fits[0]['spec']} and term != 'Intercept'")
    kept = terms.query("estimate != 0").sort_values("standardized_estimate", key=lambda b: -abs(b))
    assert 1 < len(kept) < 6
    page = read_visible_text("index.html").partition("Terms kept")[2]
    for text in (
        page,
        format_terminal_summary([model], {}, Path("index.html")),
        str(results.results),
    ):
        table, separator, _ = text.partition("Intercept")[2].partition(
            f"{len(kept)} of 6 terms kept"
        )
        assert separator and [word for word in table.split() if word.isalpha()] == list(kept.term)
