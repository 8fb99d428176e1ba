"""The pages, printouts, figures and publication tables of generalized linear and robust fits."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import yaml
from scipy import stats

import gramfit
from gramfit import tuning
from gramfit.errors import GramfitError
from harness import ROOT, fit, run_gramfit, write_config


@pytest.fixture
def data():
    rng, row_count = np.random.default_rng(0), 400
    x, group = rng.normal(size=row_count), rng.choice(["a", "b"], row_count)
    return pd.DataFrame(
        {
            "x": x,
            "g": group,
            "ill": np.where(rng.logistic(size=row_count) < x, "yes", "no"),
            "visits": rng.poisson(np.exp(1 + x / 2)),
            "spread": rng.negative_binomial(1, 1 / (1 + np.exp(1 + x / 2))),
            "y": x + rng.standard_t(2, row_count),
        }
    )


def test_logit_page_has_its_own_metrics(data):
    page = fit(data, "ill ~ x + g", family="binomial").write_page()
    for expected in ("The event is ill = yes", "Odds ratio", "Pseudo-R²", "AUC", "Null deviance"):
        assert expected in page
    for unexpected in (">R²", "RMSE", "RSS", "p of F", "normal equations", "Durbin"):
        assert unexpected not in page


def test_least_squares_page_has_no_deviance(data):
    page = fit(data, "y ~ x + g").write_page()
    assert ">R²" in page
    assert "eviance<" not in page


@pytest.mark.parametrize(
    ("response", "keys", "is_expected"),
    [("spread", {}, True), ("spread", {"vcov": "HC1"}, False), ("visits", {}, False)],
)
def test_overdispersion_warning(data, response, keys, is_expected):
    page = fit(data, f"{response} ~ x", family="poisson", **keys).write_page()
    assert ("Overdispersion" in page) == is_expected


def test_page_counts_separated_rows(data):
    data.loc[:4, ["g", "visits"]] = ["c", 0]
    page = fit(data, "visits ~ x + g", family="poisson").write_page()
    assert "5 were separated" in page
    assert "Aliased" not in page


def test_grid_page_ranks_by_deviance(data):
    grid = {"terms": ["x", "g"]}
    page = fit(data, "visits ~ $terms", family="poisson", grid=grid, cv=5).write_page("png")
    assert "best by CV deviance" in page
    assert "RMSE" not in page
    assert "could not be fitted" not in page


def test_printout_shows_odds_ratios(data):
    result = gramfit.fit("ill ~ x", data, family="binomial")
    printout = str(result)
    assert f"{np.exp(result.coefficients.estimate[1]):.4g}" in printout
    assert "The event is ill = yes" in printout
    assert "RMSE" not in printout


@pytest.mark.parametrize(
    ("formula", "keys", "extra_names"),
    [
        ("ill ~ x + g", {"family": "binomial", "holdout": 0.3}, {"classification"}),
        ("ill ~ g", {"family": "binomial", "link": "probit"}, {"classification"}),
        ("visits ~ x | g", {"family": "poisson"}, set()),
        ("visits ~ x + offset(y / 100)", {"family": "quasipoisson"}, set()),
        ("y ~ x", {"loss": "huber"}, set()),
        ("y ~ g", {"loss": "huber"}, set()),
    ],
)
def test_figure_names(data, formula, keys, extra_names):
    figures = gramfit.fit(formula, data, **keys).figures
    assert set(figures) == {"fit", "coefficients", "diagnostics"} | extra_names


def test_roc_curve_encloses_the_auc(data):
    result = gramfit.fit("ill ~ x", data, family="binomial")
    false_rates, true_rates = result.figures["classification"].axes[0].lines[0].get_data()
    assert np.trapezoid(true_rates, false_rates) == pytest.approx(result.metrics.auc[0])


@pytest.mark.parametrize(
    ("formula", "family", "is_true_model"),
    [
        ("ill ~ x", "binomial", True),
        ("visits ~ x", "poisson", True),
        ("spread ~ x", "negative_binomial", True),
        ("duration ~ x", "gamma", True),
        ("spread ~ x", "poisson", False),
    ],
)
def test_quantile_residuals_are_normal_under_the_true_model(data, formula, family, is_true_model):
    data["duration"] = np.random.default_rng(1).gamma(3, np.exp(data.x))
    figure = gramfit.fit(formula, data, family=family).figures["diagnostics"]
    residuals = figure.axes[0].lines[0].get_ydata()
    assert (stats.kstest(residuals, "norm").pvalue > 0.01) == is_true_model


def test_figures_read_a_bounded_sample(data, monkeypatch):
    monkeypatch.setattr(tuning, "REWEIGHTED_FIGURE_ROWS", 128)
    (single_fit,) = gramfit.fit("visits ~ x", data, family="poisson").build_views().single_fits
    row_indices = single_fit.points["row"] - 1
    assert (len(row_indices), row_indices[0], row_indices[-1]) == (128, 0, len(data) - 1)
    assert single_fit.points["observed"].tolist() == data.visits[row_indices].tolist()


@pytest.mark.parametrize(
    ("response", "expected"),
    [('I(ill == "yes")', ["binomial"]), ("spread", ["poisson"]), ("y", [])],
)
def test_least_squares_page_suggests_a_family(data, response, expected):
    page = fit(data, f"{response} ~ x").write_page()
    assert re.findall(r"add family: (\w+)", page) == expected


@pytest.mark.parametrize(
    ("formula", "keys", "expected"),
    [
        ("ill ~ x", {}, "family: binomial"),
        ("logit(ill) ~ x", {}, "family: binomial"),
        ("cbind(visits, spread) ~ x", {}, "trials: successes"),
        ("ill ~ x", {"family": "logistic"}, "family: binomial"),
        ("ill ~ x", {"family": "probit"}, "link: probit"),
        ("visits ~ x", {"family": "negbin"}, "family: negative_binomial"),
        ("ill ~ x", {"glm": True}, "family: binomial"),
        ("visits ~ x", {"exposure": "y"}, "offset(log(t))"),
        ("y ~ x", {"robust": "huber"}, "loss: huber"),
    ],
)
def test_error_names_the_right_key(data, formula, keys, expected):
    with pytest.raises(GramfitError, match=re.escape(expected)):
        gramfit.fit(formula, data, **keys)


@pytest.mark.slow
def test_publication_table_mixes_families(data):
    data.to_csv("data.csv", index=False)
    models = {
        "ols": {"dataset": "data", "formula": "visits ~ x", "plots": False},
        "counts": {"dataset": "data", "formula": "visits ~ x", "family": "poisson", "plots": False},
    }
    table = {"models": list(models), "exponentiate": True, "stats": ["y_mean", "deviance"]}
    write_config(
        {"datasets": {"data": {"source": "data.csv"}}, "models": models, "tables": {"main": table}}
    )
    run_gramfit()
    lines = Path("results/tables/main.md").read_text("utf-8").splitlines()
    rows = {
        cells[1]: cells[2:4]
        for line in lines
        if (cells := [cell.strip() for cell in line.split("|")])[1:]
    }
    log_ratio = sm.GLM(data.visits, sm.add_constant(data.x), sm.families.Poisson()).fit().params.x
    assert rows["x"] == [f"{np.polyfit(data.x, data.visits, 1)[0]:.3f}", f"{np.exp(log_ratio):.3f}"]
    assert rows["Estimator"] == ["OLS", "Poisson"]
    assert rows["Mean of response"] == [f"{data.visits.mean():.3f}"] * 2
    assert "In (2), the estimates are rate ratios" in " ".join(lines)


@pytest.mark.parametrize(
    ("formula", "keys", "figure_name"),
    [
        ("visits ~ i(period, treated, ref=1) | period + treated", {}, "event_study"),
        ("visits ~ x", {"by": "g"}, "estimates"),
        ("visits ~ x + y", {"ridge": "$penalty", "grid": {"penalty": [1, 10]}, "cv": 3}, "errors"),
        ("visits + spread ~ x", {}, "fit-2"),
        ("visits ~ poly(x, $degree)", {"grid": {"degree": [1, 2]}}, "curves"),
        ("visits ~ x", {"specs": {"counts": {}, "ols": {"family": "gaussian"}}}, "estimates"),
        ("visits ~ 1", {}, "fit"),
    ],
)
def test_poisson_page_variants(data, formula, keys, figure_name):
    data = data.assign(period=np.arange(len(data)) % 4, treated=(data.g == "a") * 1)
    page = fit(data, formula, family="poisson", **keys).write_page("png")
    assert f"plots/{figure_name}.png" in page
    assert "Poisson family" in page


@pytest.mark.parametrize(
    ("name", "term", "true_value"),
    [("logit", "age", 0.04), ("counts", "driver_age", -0.02), ("gravity", "log(distance)", -1)],
)
def test_examples_recover_their_true_values(name, term, true_value):
    config = yaml.safe_load((ROOT / f"config/examples/{name}.yaml").read_text())
    keys = list(config["models"].values())[-1]
    source = ROOT / config["datasets"][keys.pop("dataset")]["source"]
    formula = keys.pop("formula", None) or keys.pop("specs")["distance"]["formula"]
    row = gramfit.fit(formula, source, **keys).coefficients.set_index("term").loc[term]
    assert row.conf_low < true_value < row.conf_high
