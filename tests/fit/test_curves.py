"""Nonlinear least squares, against SciPy and against linear models written as curves."""

import numpy as np
import polars as pl
import pytest
import yaml
from numpy.testing import assert_allclose
from scipy import stats
from scipy.optimize import curve_fit

import gramfit
from gramfit import limits
from harness import ROOT

DOSES = np.repeat([0, *np.geomspace(0.01, 100, 9)], 2)


def compute_logistic(x, bottom, top, ec50, hill):
    with np.errstate(divide="ignore"):
        return bottom + (top - bottom) / (1 + (ec50 / x) ** hill)


CURVES = {
    "logistic4": compute_logistic,
    "michaelis_menten": lambda x, vmax, km: vmax * x / (km + x),
    "exponential": lambda x, plateau, start, rate: plateau + (start - plateau) * np.exp(-rate * x),
    "power": lambda x, scale, exponent: scale * x**exponent,
}


def simulate_curve(name, parameters, x=DOSES, seed=0):
    mean = CURVES[name](x, *parameters)
    noise = np.random.default_rng(seed).normal(size=len(x))
    return pl.DataFrame({"x": x, "y": mean + 0.02 * np.ptp(mean) * noise})


def fit_reference(name, data, start):
    x, y = data["x"].to_numpy(), data["y"].to_numpy()
    options = {"method": "trf", "jac": "3-point", "x_scale": "jac", "diff_step": 1e-5}
    return curve_fit(CURVES[name], x, y, start, ftol=1e-15, xtol=1e-15, gtol=None, **options)


@pytest.mark.parametrize(
    ("name", "parameters", "x"),
    [
        ("logistic4", (0.1, 2, 1.5, 1.2), DOSES),
        ("logistic4", (5, 100, 3e-8, -0.8), DOSES * 1e-7),
        ("michaelis_menten", (200, 0.6), DOSES),
        ("exponential", (20, 90, 0.05), np.arange(60.0)),
        ("exponential", (3, 4, -0.002), np.arange(0, 2000.0, 50)),
        ("power", (3, 0.75), DOSES),
        ("power", (1e6, -2), np.arange(5.0, 40)),
    ],
)
def test_named_curve_matches_scipy(name, parameters, x):
    data = simulate_curve(name, parameters, x)
    expected, covariance = fit_reference(name, data, parameters)
    actual = gramfit.fit("y ~ x", data, curve=name).table("coefficients")
    assert_allclose(actual["estimate"], expected, rtol=1e-6)
    assert_allclose(actual["std_error"], np.sqrt(covariance.diagonal()), rtol=1e-5)


LINEAR, AS_CURVE = "y ~ x + z", {"parameters": {"a": 1, "b": 1, "c": 1}}


@pytest.fixture(scope="module")
def linear_data():
    generator = np.random.default_rng(1)
    x, z, noise = generator.normal(size=(3, 120))
    return pl.DataFrame(
        {
            "x": x,
            "z": z,
            "y": 1 + 2 * x - z + noise * (1 + abs(x)),
            "w": generator.integers(1, 4, 120),
            "t": np.arange(120),
            "firm": np.arange(120) % 30,
            "g": np.repeat(["p", "q"], 60),
        }
    )


def assert_columns_match(actual, expected, columns):
    assert_allclose(*(table.select(columns).to_numpy() for table in (actual, expected)), rtol=1e-8)


@pytest.mark.parametrize(
    "keys",
    [
        {"vcov": "HC3"},
        {"vcov": {"cluster": "firm", "kind": "CR1"}, "weights": {"sampling": "w"}},
        {"vcov": {"newey_west": 2, "time": "t"}},
        {"weights": "w", "by": "g"},
        {"weights": {"frequency": "w"}},
        {"weights": {"sigma": "w"}},
        {"holdout": 0.25, "where": "t > 9"},
    ],
    ids=str,
)
def test_linear_model_written_as_curve_gives_same_results(linear_data, keys):
    keys = keys | {"slopes": ["x"], "predict": linear_data, "export": ["fitted"]}
    expected = gramfit.fit(LINEAR, linear_data, **keys)
    actual = gramfit.fit("y ~ a + b * x + c * z", linear_data, **keys, **AS_CURVE)
    for name, columns in {
        "coefficients": ["estimate", "std_error", "p_value", "conf_low"],
        "metrics": ["n", "rss", "r_squared", "adj_r_squared", "bic", "holdout_rmse"],
        "predictions": ["prediction", "conf_low", "pred_high"],
        "fitted": ["fitted", "leverage", "cooks_distance"],
        "slopes": ["estimate", "std_error"],
    }.items():
        assert_columns_match(actual.table(name), expected.table(name), columns)


def test_slope_of_category_is_average_difference(linear_data):
    expected = gramfit.fit("y ~ x + g", linear_data, slopes=["g"])
    formula = 'y ~ a + b * x + exp(c) * (g == "q") - 3 * (g == "q")'
    actual = gramfit.fit(formula, linear_data, slopes=["g"], **AS_CURVE)
    assert_columns_match(
        actual.table("slopes"), expected.table("slopes"), ["estimate", "std_error"]
    )


def test_prediction_and_slope_follow_delta_method():
    data = simulate_curve("michaelis_menten", (200, 0.6))
    result = gramfit.fit("y ~ x", data, curve="michaelis_menten", slopes=["x"])
    (vmax, km), covariance = fit_reference("michaelis_menten", data, (200, 0.6))
    gradient = np.array([2 / (km + 2), -vmax * 2 / (km + 2) ** 2])
    half_width = stats.t.ppf(0.975, len(data) - 2) * np.sqrt(gradient @ covariance @ gradient)
    actual = result.predict(pl.DataFrame({"x": [2.0]})).iloc[0]
    assert_allclose(actual["prediction"], vmax * 2 / (km + 2), rtol=1e-7)
    assert_allclose(actual["conf_high"] - actual["prediction"], half_width, rtol=1e-5)
    gradient = np.mean([km / (km + DOSES) ** 2, vmax * (DOSES - km) / (km + DOSES) ** 3], 1)
    expected = vmax * gradient[0], np.sqrt(gradient @ covariance @ gradient)
    assert_allclose(result.table("slopes").select("estimate", "std_error").row(0), expected, 1e-5)


@pytest.fixture(scope="module")
def plate():
    curves = {
        "a": simulate_curve("logistic4", (0, 1, 0.5, 1)),
        "b": simulate_curve("logistic4", (10, 90, 2, -2), seed=1),
        "flat": pl.DataFrame({"x": DOSES, "y": np.ones(len(DOSES))}),
        "short": simulate_curve("logistic4", (0, 1, 0.5, 1))[4:7],
    }
    return pl.concat(data.with_columns(well=pl.lit(name)) for name, data in curves.items())


def test_groups_equal_separate_fits_and_failures_are_notes(plate):
    result = gramfit.fit(
        "y ~ x", plate.sample(fraction=1, shuffle=True, seed=0), curve="logistic4", by="well"
    )
    coefficients = result.table("coefficients").fill_nan(None)
    for well in "ab":
        expected = gramfit.fit("y ~ x", plate.filter(well=well), curve="logistic4")
        actual = coefficients.filter(group=well)
        assert_columns_match(actual, expected.table("coefficients"), ["estimate", "std_error"])
    assert not coefficients.filter(pl.col("group") > "b")["estimate"].count()
    notes = dict(result.table("metrics").select("group", "note").rows())
    assert notes["flat"].startswith("the data do not identify ec50, hill")
    assert notes["short"] == "3 rows cannot determine 4 parameters"


def test_saved_model_predicts_and_inverts(plate, tmp_path):
    result = gramfit.fit("y ~ x", plate, curve="logistic4", by="well")
    result.save(tmp_path / "model.gramfit")
    loaded = gramfit.load(tmp_path / "model.gramfit")
    rows = pl.DataFrame({"well": ["a", "b", "flat", "unseen"], "x": [0.7, 3.0, 1.0, 1.0]})
    actual = loaded.predict(rows)
    assert actual.equals(result.predict(rows))
    assert actual["prediction"].isna().to_list() == [False, False, True, True]
    unknowns = rows.select("well", y=actual["prediction"].to_numpy())[:2]
    assert_allclose(loaded.predict(unknowns, invert="x")["prediction"], [0.7, 3.0], rtol=1e-8)


def test_specs_mix_curves_and_linear_models():
    data = simulate_curve("michaelis_menten", (200, 0.6))
    specs = {"line": {}, "saturating": {"curve": "michaelis_menten"}, "power": {"curve": "power"}}
    metrics = gramfit.fit("y ~ x", data, specs=specs, holdout=0.3).table("metrics")
    assert metrics.filter("best")["spec_label"].to_list() == ["saturating"]
    assert metrics["curve"].fill_null("").to_list() == ["", "michaelis_menten", "power"]


def test_exact_data_and_column_named_like_parameter():
    data = pl.DataFrame({"rate": np.arange(10.0), "y": 2 + 3 * np.exp(-0.4 * np.arange(10))})
    estimates = gramfit.fit("y ~ rate", data, curve="exponential").table("coefficients")["estimate"]
    assert_allclose(estimates, [2, 5, 0.4], rtol=1e-12)


def test_breakpoint_and_missing_values():
    x = np.arange(40.0)
    data = pl.DataFrame({"x": [*x, None], "y": [*(1 + 0.5 * np.minimum(x, 17.3)), 0]})
    formula = "y ~ a + b * where(x < knot, x, knot)"
    result = gramfit.fit(formula, data, parameters={"a": 0, "b": 1, "knot": 10})
    assert_allclose(result.table("coefficients")["estimate"], [1, 0.5, 17.3], rtol=1e-12)
    assert result.table("metrics")["n_dropped"][0] == 1


@pytest.mark.parametrize(
    ("formula", "keys", "message"),
    [
        ("y ~ a * x", {"parameters": {"a": 1, "b": 1}}, "does not use parameter 'b'"),
        ("y ~ a * x + b", {"parameters": {"a": 1}}, "'b'"),
        ("y ~ a * b * x + c", AS_CURVE, "do not identify a, b at"),
        ("y ~ a * log(x - b)", {"parameters": {"a": 1, "b": 1}}, "a = 1, b = 1, the curve is nan"),
        ("y ~ sqrt(a) * x", {"parameters": {"a": 0}}, "derivative by a is inf"),
        ("y ~ a * x | x", {"parameters": {"a": 1}}, "no fixed effects"),
        ("y ~ center(a * x)", {"parameters": {"a": 1}}, "cannot contain a parameter"),
        ("y ~ x + I(x**2)", {"curve": "power"}, "takes one numeric variable"),
        ("y ~ x", {"curve": "power", "parameters": {"scal": 1}}, "no parameter 'scal'"),
        ("y ~ x", {"curve": "power", "cv": 5}, "does not support `cv`"),
        ("y ~ x", {"curve": "power", "family": "poisson"}, "does not support `family`"),
        ("y ~ x", {"curve": "power", "anova": 2}, "does not support `anova`"),
    ],
)
def test_invalid_curve_is_refused(formula, keys, message):
    with pytest.raises(gramfit.GramfitError, match=message):
        gramfit.fit(formula, simulate_curve("michaelis_menten", (200, 0.6)), **keys)


def test_iteration_limit_is_an_error(monkeypatch):
    monkeypatch.setattr(limits, "MAX_CURVE_ITERATIONS", 2)
    data, start = simulate_curve("michaelis_menten", (200, 0.6)), {"vmax": 1, "km": 50}
    with pytest.raises(gramfit.GramfitError, match="did not converge in 4 iterations"):
        gramfit.fit("y ~ vmax * x / (km + x)", data, parameters=start)


def test_figures_have_logarithmic_dose_axis(plate):
    single = gramfit.fit("y ~ x", plate.filter(pl.col("x") > 0, well="a"), curve="logistic4")
    assert single.figures["fit"].axes[0].get_xscale() == "log"
    panels = gramfit.fit("y ~ x", plate, curve="logistic4", by="well").figures["fit"].axes
    assert [axes.get_xscale() for axes in panels] == ["symlog"] * 4
    x, y = panels[1].lines[1].get_data()
    assert_allclose(y, compute_logistic(x, 10, 90, 2, -2), atol=4)


def test_examples_recover_simulated_values():
    def fit_example(file_name, model_name):
        config = yaml.safe_load((ROOT / "config/examples" / file_name).read_text())
        sources = {name: ROOT / keys["source"] for name, keys in config["datasets"].items()}
        keys = config["models"][model_name]
        if "predict" in keys:
            keys["predict"]["dataset"] = sources[keys["predict"]["dataset"]]
        return gramfit.fit(keys.pop("formula"), sources[keys.pop("dataset")], **keys)

    predictions = fit_example("assay.yaml", "elisa").table("predictions")["prediction"]
    assert_allclose(predictions.to_numpy().reshape(4, -1).mean(1), [0.4, 1.5, 6, 20], rtol=0.15)
    efficiencies = fit_example("kinetics.yaml", "enzymes").table("hypotheses").sort("group")
    assert_allclose(efficiencies["estimate"], [115 / 7, 60 / 2.2, 120 / 2], rtol=0.2)
    estimates = fit_example("kinetics.yaml", "mutant_a").table("coefficients")["estimate"]
    assert_allclose(estimates, [118, 2, 5], rtol=0.15)
