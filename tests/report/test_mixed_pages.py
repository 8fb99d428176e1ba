"""The pages, printouts, figures and publication tables of linear mixed models."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

import gramfit
from gramfit import tuning
from gramfit.errors import GramfitError
from gramfit.passes.residuals import ResidualPass
from harness import ROOT, fit, run_gramfit, write_config

GROWTH = "y ~ time + (time | subject)"


@pytest.fixture
def data():
    rng, subject_count, visit_count = np.random.default_rng(0), 15, 8
    subject, time = np.divmod(np.arange(subject_count * visit_count), visit_count)
    intercepts, slopes = rng.normal(size=(2, subject_count)) * [[3], [0.6]]
    noise, z = rng.normal(size=(2, len(time)))
    return pd.DataFrame(
        {
            "subject": [f"s{index:02}" for index in subject],
            "time": time,
            "z": z,
            "arm": np.where(subject % 2, "drug", "placebo"),
            "rater": rng.choice(list("abcde"), len(time)),
            "y": 20 + intercepts[subject] + (1 + slopes[subject]) * time + noise,
        }
    )


def test_page_has_only_mixed_model_statistics(data):
    model = fit(data, GROWTH)
    page, results = model.write_page("png"), model.results
    for expected in ("by REML", "subject: 15 levels", "Marginal R²", "Conditional R²", ">ICC<"):
        assert expected in page
    for term, estimate in results.table("variance_components").select("term", "estimate").rows():
        assert f"<td>{term}</td><td>{estimate:.4g}</td>".replace("-", "−") in page
    assert "<th>df</th>" in page
    assert "<td>14</td></tr>" in page  # a balanced design has subjects − 1 degrees of freedom
    for unexpected in (">R²", "RMSE", "RSS", "VIF", "p of F", "normal equations", "Durbin"):
        assert unexpected not in page


@pytest.mark.parametrize(
    ("formula", "keys"),
    [
        ("y ~ $terms + (1 | subject)", {"grid": {"terms": ["time", "time + z"]}, "cv": 3}),
        ("y ~ poly(time, $degree) + (1 | subject)", {"grid": {"degree": [1, 2]}}),
        ("y ~ time + $terms", {"grid": {"terms": ["z", "(1 | subject)"]}}),
        ("y ~ $terms + (1 | subject)", {"grid": {"terms": ["arm", "arm + z"]}, "means": ["arm"]}),
        (GROWTH, {"by": "arm"}),
        ("y + z ~ time + (1 | subject)", {"holdout": 0.3}),
    ],
)
def test_pages_of_several_fits(data, formula, keys):
    page = fit(data, formula, **keys).write_page("png")
    assert "Conditional R²" in page
    assert "sd(Intercept)" in page
    assert "could not be fitted" not in page


def test_page_names_a_group_without_estimates(data):
    data.loc[data.subject == "s00", "arm"] = "alone"
    assert "1 fit could not be fitted: alone" in fit(data, GROWTH, by="arm").write_page("png")


def test_printout_survives_saving(data):
    result = gramfit.fit(GROWTH, data, reml=False)
    printout = str(result)
    assert f"sd(time) = {result.table('variance_components')['estimate'][1]:.4g}" in printout
    assert "by ML" in printout
    assert " df " in printout
    assert "RMSE" not in printout
    result.save("model.json")
    assert str(gramfit.load("model.json")) == printout


@pytest.mark.parametrize(
    ("formula", "keys", "extra_names"),
    [
        ("y ~ arm + (1 | subject)", {"means": ["arm"]}, {"means"}),
        ("y ~ time * arm + z + (time || subject)", {"weights": "time + 1"}, set()),
        (
            "y ~ time + (0 + time | subject)",
            {"weights": {"frequency": "time + 1"}, "holdout": 0.2},
            set(),
        ),
        ("y ~ time + offset(z) + (1 | subject)", {"where": "time > 0"}, set()),
    ],
)
def test_figure_names(data, formula, keys, extra_names):
    figures = gramfit.fit(formula, data, **keys).figures
    assert set(figures) == {"fit", "random_effects", "diagnostics", "coefficients"} | extra_names


@pytest.mark.slow
def test_figures_show_the_estimates(data):
    result = gramfit.fit(GROWTH, data)
    coefficients = result.coefficients.estimate.to_numpy()
    effects = result.table("random_effects")["estimate"].to_numpy().reshape(-1, 2)
    for index, axes in enumerate(result.figures["fit"].axes):
        points, level_line, population_line = axes.lines
        assert points.get_ydata() == pytest.approx(data.y[data.subject == f"s{index:02}"])
        for line, shift in ((level_line, effects[index]), (population_line, 0)):
            assert np.polyfit(*line.get_data(), 1)[::-1] == pytest.approx(coefficients + shift)
    drawn = [axes.lines[-1].get_xdata() for axes in result.figures["random_effects"].axes]
    assert np.transpose(drawn) == pytest.approx(effects[np.argsort(-effects[:, 0])])
    subject_lines = (coefficients + effects).repeat(8, 0)
    expected = data.y - subject_lines[:, 0] - subject_lines[:, 1] * data.time
    residuals = result.figures["diagnostics"].axes[0].lines[0].get_ydata()
    assert residuals * result.metrics.sigma[0] == pytest.approx(expected)


def test_figures_read_a_bounded_sample(data, monkeypatch):
    monkeypatch.setattr(tuning, "REWEIGHTED_FIGURE_ROWS", 64)
    monkeypatch.delattr(ResidualPass, "map_block")
    result = gramfit.fit(GROWTH, data)
    assert len(result.figures["diagnostics"].axes[0].lines[0].get_ydata()) == 64
    for axes in result.figures["fit"].axes:
        assert np.ptp(axes.lines[1].get_xdata()) == pytest.approx(np.ptp(data.time))


@pytest.mark.parametrize(
    ("formula", "keys"),
    [
        ("y ~ time", {"random": "subject"}),
        ("y ~ time", {"family": "mixed"}),
        ("y ~ time + re(subject)", {}),
        ("lmer(y ~ time + (1 | subject))", {}),
        ("y ~ time + Error(subject)", {}),
    ],
)
def test_hints_give_the_syntax_of_random_terms(data, formula, keys):
    with pytest.raises(GramfitError, match=r"\(1 \| (school|subject)\)"):
        gramfit.fit(formula, data, **keys)


@pytest.mark.slow
def test_run_reports_the_variance_components(data):
    data.to_csv("data.csv", index=False)
    formulas = {"ols": "y ~ time", "intercepts": "y ~ time + (1 | subject)", "slopes": GROWTH}
    models = {
        name: {"dataset": "data", "formula": formula, "plots": False}
        for name, formula in formulas.items()
    }
    write_config({"datasets": {"data": {"source": "data.csv"}}, "models": models})
    output = run_gramfit()
    lines = Path("results/tables/data.md").read_text("utf-8").splitlines()
    rows = {
        cells[1]: cells[2:5]
        for line in lines
        if (cells := [cell.strip() for cell in line.split("|")])[1:]
    }
    estimates = pd.read_csv("results/models/slopes/variance_components.csv").estimate
    assert f"sd(time) = {estimates[1]:.4g}" in output
    assert rows["subject: SD of time"] == ["", "", f"{estimates[1]:.3f}"]
    assert rows["subject: levels"] == ["", "15", "15"]
    assert rows["Residual SD"][2] == f"{estimates[3]:.3f}"
    assert rows["Estimator"] == ["OLS", "Mixed (REML)", "Mixed (REML)"]
    assert "conditional R²" in Path("results/index.html").read_text("utf-8").replace("\xa0", " ")


def fit_example(name):
    config = yaml.safe_load((ROOT / f"config/examples/{name}.yaml").read_text())
    keys = list(config["models"].values())[-1]
    source = config["datasets"][keys.pop("dataset")]["source"]
    return gramfit.fit(keys.pop("formula"), pd.read_csv(ROOT / source), **keys)


def test_growth_example_recovers_its_true_values():
    terms = fit_example("growth").coefficients.tail(3)
    assert (abs(terms.estimate - [30, 0, 8]) < 2.5 * terms.std_error).all()


def test_split_plot_example_has_the_classical_degrees_of_freedom():
    anova = fit_example("split_plot").table("anova")
    assert anova["df_denominator"].drop_nulls().to_list() == pytest.approx([8, 36, 36], 1e-4)
