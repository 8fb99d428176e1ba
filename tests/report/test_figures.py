"""Figure selection, layout and plotted values."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from matplotlib.text import Text
from numpy.testing import assert_allclose
from PIL import Image

import gramfit
from gramfit.fitting.driver import add_covariate_statistics, add_figure_points
from gramfit.report.display_names import DisplayNames
from gramfit.report.figures import fonts
from gramfit.report.figures.canvas import use_figure_style
from gramfit.report.figures.selection import draw_figures
from gramfit.report.model_views import ModelViews
from harness import ROOT


def render_figures(formula, data, labels=None, max_count=None, **options):
    """Return the figures by name, main figure first, after checking each one's text layout."""
    results = gramfit.fit(formula, data, **options)
    model = add_covariate_statistics(
        add_figure_points(results.model, results._datasets), results._outputs
    )
    tables = results.table("metrics"), results.table("coefficients")
    predictions = results.table("predictions") if "predict" in options else None
    names = DisplayNames.from_models(
        {name: {"text": text} for name, text in (labels or {}).items()}
    )
    screen = results.table("screen") if "focus" in options else None
    views = ModelViews(
        model, *tables, results._outputs, predictions, names, results._datasets, screen
    )
    figures = {}
    with use_figure_style():
        for _, captioned_figure in draw_figures(views):
            figures[captioned_figure.name] = captioned_figure
            captioned_figure.canvas.save(Path(captioned_figure.name), "png")
            assert_no_text_overlap(captioned_figure)
            if len(figures) == max_count:
                break
    return figures


def render_main_figure(formula, data, **options):
    """Return the name and the first axes of the main figure."""
    ((name, captioned_figure),) = render_figures(formula, data, max_count=1, **options).items()
    return name, captioned_figure.canvas.figure.axes[0]


def list_text_artists(figure):
    texts = [*figure.texts, *(text for legend in figure.legends for text in legend.texts)]
    for axes in (axes for axes in figure.axes if axes.name != "3d"):
        texts += [*axes.texts, axes.xaxis.label, axes.yaxis.label]
    return texts


def get_figure_text(axes):
    return "\n".join(text.get_text() for text in list_text_artists(axes.figure))


def assert_no_text_overlap(captioned_figure):
    """Assert that no text is clipped or overlaps other text."""
    captioned_figure.canvas._enable_standard_ticks()
    figure, name = captioned_figure.canvas.figure, captioned_figure.name
    texts = list_text_artists(figure)
    for axes in (axes for axes in figure.axes if axes.name != "3d"):
        for axis in (axes.xaxis, axes.yaxis):
            low, high = sorted(axis.get_view_interval())
            ticks = zip(axis.get_majorticklocs(), axis.get_majorticklabels())
            texts += [text for position, text in ticks if low <= position <= high]
    boxes = [(text, Text.get_window_extent(text).padded(-1)) for text in texts if text.get_text()]
    for index, (text, box) in enumerate(boxes):
        assert figure.bbox.contains(*box.min) and figure.bbox.contains(*box.max), (name, text)
        assert not [
            other_text for other_text, other_box in boxes[:index] if box.overlaps(other_box)
        ], (name, text)


SINGLE_FIT_FIGURES = "fit diagnostics coefficients"
EVENT_STUDY_FORMULA = "y ~ i(year, v, ref=2003) | firm"
MODEL_CASES = [
    ("y ~ log(x) * g", {"holdout": {"fraction": 0.2}}, SINGLE_FIT_FIGURES),
    ("y ~ x * z", {"slopes": "x"}, "slopes fit contour diagnostics coefficients"),
    ("y ~ x + z", {}, SINGLE_FIT_FIGURES),
    ("y ~ poly(x, 2) + poly(z, 2) + g", {}, f"contour {SINGLE_FIT_FIGURES}"),
    ("y ~ x * g", {"by": "h"}, "fit estimates"),
    ("y ~ x", {"by": "t"}, "estimates fit"),
    ("y ~ g * h", {"weights": {"sigma": "w"}}, SINGLE_FIT_FIGURES),
    ("y ~ g * h + x", {"means": ["g", "h | g"]}, f"means means2 {SINGLE_FIT_FIGURES}"),
    (
        "y ~ t",
        {"predict": {"dataset": "data", "invert": "t"}, "weights": {"sigma": "w"}},
        SINGLE_FIT_FIGURES,
    ),
    ("y ~ x + C(t % 60)", {}, SINGLE_FIT_FIGURES),
    ("y ~ x | firm", {}, SINGLE_FIT_FIGURES),
    (EVENT_STUDY_FORMULA, {}, f"event_study {SINGLE_FIT_FIGURES}"),
    (EVENT_STUDY_FORMULA, {"by": "g"}, "event_study estimates"),
    ("y ~ x + z + g", {"focus": "x"}, f"added_variable {SINGLE_FIT_FIGURES}"),
    ("y ~ x + z + g", {"focus": "g"}, f"focus {SINGLE_FIT_FIGURES}"),
    ("y ~ poly(x, 2) + z", {"focus": "poly(x, 2)"}, f"focus {SINGLE_FIT_FIGURES}"),
    ("y ~ z | x ~ v + w", {}, "added_variable fit first_stage diagnostics coefficients"),
    (
        "y ~ x",
        {"panel": {"time": "t"}, "holdout": {"where": "t > 200"}},
        f"time {SINGLE_FIT_FIGURES}",
    ),
    ("y + z ~ 1", {}, f"{SINGLE_FIT_FIGURES} fit-2 diagnostics-2 coefficients-2"),
    ("I(y * 1e9) ~ I(x / 1e9 + 1)", {"ridge": 1}, SINGLE_FIT_FIGURES),
    ("y ~ x", {"where": "t < 2"}, "fit coefficients"),
    ("y ~ poly(x, $d)", {"grid": {"d": [1, 2, 5]}, "cv": "loo"}, "curves errors"),
    ("y ~ x + z + g", {"grid": {"k": [0, 1, 1000]}, "ridge": "$k"}, "errors ridge_path"),
    ("y ~ x + $s", {"grid": {"s": {"subsets": ["z", "v", "g"]}}}, "specifications"),
    ("y ~ x + z + g", {"lasso": "path", "cv": 3, "by": "h"}, "lasso_path errors estimates"),
    ("y ~ x + z", {"by": "g"}, "estimates"),
    ("y ~ x + z", {"by": "t"}, "estimates"),
    ("y ~ x", {"specs": {"all": {}, "some": {"where": "z > 1"}}}, "estimates"),
    ("y ~ g", {"specs": {"a": {}, "b": {"formula": "y ~ g + x"}}, "means": "g"}, "means estimates"),
]


@pytest.mark.parametrize(
    ("formula", "model", "figures"), MODEL_CASES, ids=[case[0] for case in MODEL_CASES]
)
@pytest.mark.slow
def test_figures_suit_the_model_and_have_no_text_overlap(data, formula, model, figures):
    suffix = " as measured in the Second Wave of the survey, $ per m_2" * 2
    labels = {name: name + suffix for name in "xy"}
    data["g"] = "_" + data.g + suffix
    assert list(render_figures(formula, data, labels, **model)) == figures.split()


@pytest.mark.parametrize(
    ("formula", "model", "figures"), MODEL_CASES, ids=[case[0] for case in MODEL_CASES]
)
@pytest.mark.slow
def test_main_figure_takes_its_title_size_and_labels(data, formula, model, figures):
    plots, labels = {"title": "Mine", "size": [3.5, 2.5]}, {"y": "Yield"}
    name, axes = render_main_figure(formula, data, labels=labels, plots=plots, **model)
    assert Image.open(f"{name}.png").size == (770, 550)
    assert_allclose(axes.figure.get_size_inches(), [3.5, 2.5])
    assert axes.figure.texts[0].get_text().startswith("Mine")
    assert not re.search(r"(?<!I\()\by\b", get_figure_text(axes))


def test_only_the_main_figure_has_the_title_and_size(data):
    figures = gramfit.fit("y ~ x", data, plots={"title": "Mine", "size": [6, 4]}).figures
    assert [figure.texts[0].get_text() == "Mine" for figure in figures.values()] == [
        True,
        False,
        False,
    ]
    assert [figure.get_figwidth() for figure in figures.values()] == [6, 7, 7]
    figures["fit"].axes[0].set(title="Changed", xticks=[40, 50], xticklabels=["low", "high"])
    figures["fit"].savefig("fit.svg")
    assert "high" in Path("fit.svg").read_text("utf-8")


def test_png_matches_matplotlib_rendering(data):
    figure = render_figures("I(y * 1e9) ~ x", data, max_count=1)["fit"].canvas.figure
    with use_figure_style():
        figure.savefig("plain.png")
    actual, expected = (
        np.asarray(Image.open(name).convert("L").reduce(10), float)
        for name in ("fit.png", "plain.png")
    )
    assert abs(actual - expected).max() < 60 and abs(actual - expected).mean() < 0.5


def test_number_that_codes_two_levels_is_a_category(data):
    data["d"] = (data.h == "north").astype(int)
    _, axes = render_main_figure("y ~ x + d", data)
    assert axes.name != "3d" and "d = 0\nd = 1" in get_figure_text(axes)
    _, axes = render_main_figure("y ~ d", data)
    assert_allclose(axes.lines[-1].get_ydata(), data.groupby("d").y.mean())


def test_added_variable_plot_has_the_partial_residuals(data):
    data = data.dropna()
    _, axes = render_main_figure("y ~ x + z + g | firm", data, focus="z", weights="w")
    for name, drawn in zip("zy", axes.lines[0].get_data()):
        partial_fit = smf.wls(f"{name} ~ x + g + C(firm)", data, weights=data.w).fit()
        assert_allclose(drawn, partial_fit.resid, atol=1e-7)


def test_added_variable_plot_uses_first_stage_fitted_values(data):
    data = data.dropna()
    data = data.assign(predicted=smf.ols("x ~ z + v + w", data).fit().fittedvalues)
    _, axes = render_main_figure("y ~ z | x ~ v + w", data)
    x, y = axes.lines[0].get_data()
    assert_allclose(x, smf.ols("predicted ~ z", data).fit().resid, atol=1e-8)
    assert_allclose(x @ y / (x @ x), smf.ols("y ~ z + predicted", data).fit().params.predicted)


@pytest.mark.parametrize(
    ("formula", "options"),
    [("y ~ x", {}), ("y ~ x + z + v", {}), ("y ~ x + z + v", {"focus": "x"})],
)
def test_large_data_has_binned_means_of_every_row(formula, options, monkeypatch):
    monkeypatch.setattr("gramfit.tuning.BLOCK_TILES", 1)
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(20_000, 3)), columns=list("xzv"))
    data = data.assign(x=1e6 + data.x, y=data.x + data.x**2)
    line_index = 1 + (formula == "y ~ x")
    x, y = render_main_figure(formula, data, **options)[1].lines[line_index].get_data()
    expected_means = data.sort_values("x").y.to_numpy().reshape(20, -1).mean(1)
    assert_allclose(y - y.mean(), expected_means - expected_means.mean(), atol=0.08)
    monkeypatch.setattr("gramfit.passes.bins._TARGET_ROW_COUNT", 10_000)
    axes = render_main_figure(formula, data.sort_values("x"), **options)[1]
    assert_allclose(axes.lines[line_index].get_xdata()[1:-1] - x[1:-1], 0, atol=0.15)
    assert ("1 row in 2" in get_figure_text(axes)) == bool(options or line_index == 2)


def test_forecast_follows_the_series_in_the_original_units():
    months = pd.DataFrame(
        {"date": pd.date_range("2015-01", periods=100, freq="MS"), "t": range(100)}
    )
    sales = np.exp(0.01 * months.t + np.random.default_rng(0).normal(0, 0.1, 100))
    past, future = months.assign(y=sales)[:60].drop(range(20, 30)), months[55:]
    options = {"panel": {"time": "date"}, "predict": {"dataset": future, "scale": "response"}}
    name, axes = render_main_figure("log(y) ~ t", past.sample(frac=1, random_state=0), **options)
    observed, _, forecast = (line.get_ydata() for line in axes.lines)
    assert name == "time"
    assert_allclose(observed, np.insert(past.y.to_numpy(), 20, np.nan))
    expected = gramfit.fit("log(y) ~ t", past, **options).predictions[5:]
    assert_allclose(forecast, expected.prediction)
    band = axes.collections[0].get_paths()[0].vertices[:, 1]
    assert_allclose([band.min(), band.max()], [expected.pred_low.min(), expected.pred_high.max()])


@pytest.mark.parametrize("period_format", ["{}", "t{:+}"])
def test_periods_are_on_their_own_scale_with_the_pre_trend_test(data, period_format):
    periods = np.array([-1000, -12, -10, -2, -1, 0, 1, 3, 10, 11, 12, 20])
    data["period"] = [period_format.format(value) for value in periods[data.year - 2000]]
    data.to_csv("d.csv")
    references = [period_format.format(value) for value in (-1, -1000)]
    formula = f"y ~ i(period, v, ref={references}) | firm"
    pre_trend_restrictions = [
        f"`period[{period_format.format(value)}]:v` = 0" for value in (-12, -10, -2)
    ]
    specs = {"plain": {}, "clustered": {"vcov": {"cluster": "firm"}}}
    results = gramfit.fit(formula, "d.csv", specs=specs, hypotheses={"pre": pre_trend_restrictions})
    name, axes = render_main_figure(formula, "d.csv", specs=specs)
    x, y = axes.lines[2].get_data()
    estimates = results.coefficients.query("spec == 1").set_index("term").estimate
    assert_allclose(
        y, [estimates[f"period[{period_format.format(round(value))}]:v"] for value in x]
    )
    assert name == "event_study" and axes.get_xlim()[0] > -20
    assert list(axes.lines[-1].get_xdata()) == [-0.5, -0.5]
    assert re.findall(r"p = ([.\d]+)", get_figure_text(axes)) == [
        f"{value:.3f}" for value in results.hypotheses.p_value
    ]


def test_staggered_study_shows_its_average_effect():
    formula, data = "employment ~ sunab(reform, year) | state + year", ROOT / "data/reforms.csv"
    results, (name, axes) = gramfit.fit(formula, data), render_main_figure(formula, data)
    drawn = {f"year[{x:.0f}]": y for x, y in zip(*axes.lines[2].get_data())}
    assert name == "event_study" and list(axes.lines[3].get_xdata()) == [-1]
    assert drawn == dict(zip(results.coefficients.term, results.coefficients.estimate))
    assert_allclose(axes.lines[4].get_ydata(), results.hypotheses.estimate[0])
    assert "Pre-trend F" in get_figure_text(axes) and "Average effect" in get_figure_text(axes)


@pytest.fixture
def genes(data):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(len(data), 100)) + np.outer(data.h == "south", np.arange(100) < 9)
    values[rng.random(values.shape) < 0.01], values[:, -1] = np.nan, 1
    return data.join(pd.DataFrame(values).add_prefix("gene"))


def test_screen_shows_its_tests_and_top_hits(genes):
    formula = 'columns("gene*") ~ h + x'
    figures, results = (
        render_figures(formula, genes, focus="h"),
        gramfit.fit(formula, genes, focus="h"),
    )
    volcano, histogram, top = (
        captioned_figure.canvas.figure.axes[0] for captioned_figure in figures.values()
    )
    tests = results.screen.dropna(subset="p_value")
    hits = tests[tests.p_adjusted < 0.05]
    assert list(figures) == ["volcano", "p_values", "top_hits"] and len(hits) >= 9
    assert set(zip(*volcano.lines[1].get_data())) == set(
        zip(hits.estimate, -np.log10(hits.p_value))
    )
    assert volcano.get_xlabel() == "Estimate of h: south - north"
    assert histogram.patches[0].get_data().values.sum() == len(tests) == 99
    assert [text.get_text() for text in top.texts] == list(tests.response[:20])
    lows = results.coefficients.query("term == 'h[T.south]'").set_index("response").conf_low
    assert_allclose(top.lines[0].get_xdata()[::3], lows[tests.response[:20]])


@pytest.mark.parametrize(
    ("formula", "model", "figures"),
    [
        ('columns("gene*") ~ g + x', {"focus": "g"}, "quantiles p_values top_hits"),
        (
            "y ~ $gene",
            {"focus": "$gene", "grid": {"gene": {"columns": "gene*"}}},
            "volcano p_values top_hits",
        ),
        ("y ~ x", {"focus": "x", "by": "firm"}, "estimates fit volcano p_values top_hits"),
        ('columns("gene*") ~ x', {}, "estimates"),
    ],
)
def test_screen_figures_depend_on_the_focus(genes, formula, model, figures):
    assert list(render_figures(formula, genes, **model)) == figures.split()


@pytest.mark.parametrize("degrees", [[2], [1, 2]])
@pytest.mark.slow
def test_unknowns_are_plotted_on_a_calibration_curve_with_error_bars(degrees):
    standards = pd.read_csv(ROOT / "data/standards.csv")
    predict = {"dataset": ROOT / "data/unknowns.csv", "invert": "conc", "spec": "d=2"}
    options = {"weights": {"sigma": "error"}, "grid": {"d": degrees}, "predict": predict}
    formula = "absorbance ~ poly(conc, $d)"
    *_, error_bars, unknowns = render_main_figure(formula, standards, **options)[1].lines
    assert_allclose(error_bars.get_ydata()[1::3], standards.absorbance + standards.error)
    expected = gramfit.fit(formula, standards, **options).predictions.prediction.dropna()
    assert_allclose(unknowns.get_xdata(), expected)


@pytest.mark.parametrize("responses", ["y", "y + w"])
def test_lasso_path_is_plotted_against_its_penalties(data, responses):
    formula, options = f"{responses} ~ x + z + g", {"lasso": "path", "cv": 3}
    name, axes = render_main_figure(formula, data, **options)
    fits = gramfit.fit(formula, data, **options).metrics.query("response == 'y'")
    penalties, largest = axes.lines[0].get_data()
    assert name == "lasso_path" and largest[-1] == 0 != largest[0]
    assert_allclose(penalties, np.sort(fits.lasso))
    assert_allclose(axes.lines[-1].get_xdata()[0], fits.query("best == True").lasso.item())


def test_candidate_curves_are_plotted_with_the_holdout_curve():
    options = {"grid": {"d": [2, 6, 8]}, "holdout": ROOT / "data/runge_curve.csv"}
    _, axes = render_main_figure("y ~ poly(x, $d)", ROOT / "data/runge.csv", **options)
    data, true, *curves = (line.get_data() for line in axes.lines)
    assert_allclose(true[1], pd.read_csv(options["holdout"]).sort_values("x").y)
    for degree, (x, y) in zip((2, 6, 8), curves, strict=True):
        assert_allclose(y, np.polyval(np.polyfit(*data, degree), x), atol=1e-8)
    assert "d=6 (best)" in get_figure_text(axes)


def test_fallback_font_is_found_or_missing_glyphs_are_reported(data, monkeypatch):
    # Matplotlib's own STIX has this letter, which its usual font lacks. No font has the other.
    stix = Path(fonts.mpl.get_data_path(), "fonts/ttf/STIXGeneral.ttf")
    monkeypatch.setattr(fonts, "_list_installed_fonts", lambda: {"STIXGeneral": str(stix)})
    (captioned_figure,) = render_figures(
        "y ~ x", data, {"x": "\u210a", "y": "\u0378"}, max_count=1
    ).values()
    assert "STIXGeneral" in captioned_figure.canvas.figure.axes[0].xaxis.label.get_fontfamily()
    assert (
        captioned_figure.caption.count("No installed font has") == 1
        and "\u210a" not in captioned_figure.caption
    )
    with pytest.warns(UserWarning, match="No installed font"):
        assert gramfit.fit("y ~ x", data, plots={"title": "\u0378"}).figures


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("i(year, ref=2005)", []),
        ("i(relative, ref=0)", []),
        ("i(relative)", []),
        ("i(year, w, ref=2005)", ["Pre-reference"]),
        ("i(relative, w, ref=2)", ["Pre-reference"]),
        ("i(relative, ref=-1)", ["Treatment", "Pre-trend"]),
        ("i(relative, w, ref=0)", ["Treatment", "Pre-trend"]),
    ],
)
def test_treatment_line_needs_periods_relative_to_a_treatment(data, term, expected):
    results = gramfit.fit(f"y ~ {term} | firm", data.assign(relative=data.year - 2005))
    figure = results.figures["event_study"]
    texts = [*figure.axes[0].texts, *(text for legend in figure.legends for text in legend.texts)]
    assert [text.get_text().split()[0] for text in texts] == expected
    has_dashed_line = any(line.get_linestyle() == "--" for line in figure.axes[0].lines)
    assert has_dashed_line == ("Treatment" in expected)
