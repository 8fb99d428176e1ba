"""The examples of the default config."""

from pathlib import Path

import pandas as pd
import pytest
import yaml
from numpy.testing import assert_allclose

from harness import ROOT, WrittenTables, run_command, run_gramfit, write_config
from server import serve_http

pytestmark = pytest.mark.xdist_group("default run")


@pytest.fixture
def models(default_run):
    return default_run[2]


def test_linear_system_example_has_the_exact_solution(models):
    equations = models["system"].normal_equations
    assert equations[["a1", "a2", "rhs"]].to_numpy().tolist() == [[6, -1, 4], [-1, 2, 3]]
    assert models["system"].estimates == {"a1": 1, "a2": 2}


def test_projection_example_has_the_expected_hat_matrix(models):
    hat = models["projection"].projection[["1", "2", "3", "4"]].to_numpy()
    assert_allclose(hat @ [6, 2, 8, 8.1], [6, 2, 8.05, 8.05], 1e-14)
    assert models["projection"].metric.mse == pytest.approx(0.00125, 1e-12)
    assert models["three_rows"].estimates == {"x0": 5, "x1": 3, "x2": -1}


def test_penguin_examples_match_reference_values(models):
    bill, bill_and_flipper = models["bill"].metric, models["bill_and_flipper"].metric
    assert_allclose(models["bill"].coefficients.estimate, [388.845, 86.792], atol=5e-4)
    expected = [333, 140467132.888, 421823.222, 51071962.945, 153369.258]
    assert_allclose(
        [bill.n, bill.rss, bill.mse, bill_and_flipper.rss, bill_and_flipper.mse],
        expected,
        rtol=0,
        atol=5e-4,
    )
    controls = models["controls"].metrics
    assert list(controls.index[controls.best]) == [controls.cv_rmse.idxmin()]
    assert list(models["per_species"].metrics.n) == [146, 68, 119]


def test_galileo_example_matches_reference_values(models):
    constant, linear, square = models["galileo"].coefficients.estimate
    assert (round(constant, 2), round(linear, 5), round(square, 5)) == (600.05, -4.00484, 0.00818)


def test_overfitting_example_has_the_worst_holdout_at_the_highest_degree(models):
    degrees = models["degrees"].metrics
    assert (degrees.rmse.diff().dropna() < 1e-12).all() and degrees.rmse.iloc[-1] == 0
    assert degrees.holdout_rmse.idxmax() == 7
    assert models["overfit"].metric.holdout_rmse == pytest.approx(degrees.holdout_rmse[7])


def test_terminal_output_is_filtered_and_provenance_is_recorded(default_run):
    directory, output, models = default_run
    assert (
        "body_mass_g = 388.845 + 86.7918 bill_length_mm" in output
        and "results/index.html" in output
    )
    assert "jobid" not in output and "Execute" not in output
    assert set(pd.read_csv(directory / "results/metrics.csv").model) == set(models)
    provenance = directory / "results/provenance"
    assert pd.read_csv(provenance / "checksums.csv").sha256.str.len().eq(64).all()
    assert "numpy" in (provenance / "versions.txt").read_text()
    assert "confidence: 0.95" in (provenance / "config.yaml").read_text()
    logs = [path.read_text("utf-8") for path in (directory / "results/logs").rglob("*.log")]
    assert logs and not any("warning" in log for log in logs)


@pytest.mark.slow
def test_up_to_date_run_executes_no_jobs(default_run):
    assert "Nothing to be done" in run_command("snakemake", "--cores", "1", cwd=default_run[0])


@pytest.mark.slow
def test_snakemake_report_and_lint_succeed(default_run):
    run_command("snakemake", "--report", "report.html", cwd=default_run[0])
    report = (default_run[0] / "report.html").read_text("utf-8")
    assert "diagnostics.png" in report and "A figure of the model" in report
    assert "good condition" in run_command("snakemake", "--lint", cwd=default_run[0])


@pytest.mark.slow
def test_download_example_runs_against_a_local_server():
    penguins = (ROOT / "data/penguins.csv").read_bytes().replace(b"bill_", b"culmen_")
    bodies = {
        "/data/penguins.csv": penguins,
        "/data/galileos_ramp.csv": (ROOT / "data/ramp.csv").read_bytes(),
    }
    with serve_http(bodies=bodies) as server:
        example = (ROOT / "config/examples/download.yaml").read_text()
        Path("c.yaml").write_text(example.replace("https://marksmath.org", server.url))
        output = run_gramfit("--configfile", "c.yaml")
    assert "388.845 + 86.7918 culmen_length_mm" in output and "H = 600.054" in output


@pytest.mark.slow
def test_fixed_effects_example_inherits_nothing(default_run):
    flags = "--configfile", "config/examples/fixed_effects.yaml", "--config", "results=other"
    run_command("snakemake", "--cores", "2", *flags, cwd=default_run[0])
    results = default_run[0] / "other"
    assert set(WrittenTables(results).metrics.model) == {"panel", "event_study"}
    study = WrittenTables(results / "models/event_study")
    assert study.estimates["event_time[4]:treated"] == pytest.approx(2.5, abs=0.7)
    assert (study.directory / "plots/event_study.png").exists()
    assert (
        "| year fixed effects | No | No | Yes | Yes |" in (results / "tables/firms.md").read_text()
    )


@pytest.mark.slow
def test_factorial_and_calibration_examples_give_expected_results():
    config = {"datasets": {}, "models": {}}
    for name in ("factorial", "calibration"):
        example = yaml.safe_load((ROOT / f"config/examples/{name}.yaml").read_text())
        config = {section: config[section] | example[section] for section in config}
    for dataset in config["datasets"].values():
        dataset["source"] = str(ROOT / dataset["source"])
    config["datasets"]["unknowns"]["shards"] = 2
    write_config(config)
    run_gramfit()
    mass, assay = (WrittenTables(Path("results/models", name)) for name in ("mass", "assay"))
    cells = pd.read_csv(ROOT / "data/penguins.csv").groupby(["sex", "species"]).body_mass_g.mean()
    assert_allclose(mass.means.estimate, [*cells.groupby("species").mean(), *cells])
    assert (mass.directory / "plots/means2.png").exists()
    assert_allclose(assay.predictions.prediction, [3, 7.9, 13.7, float("nan")], rtol=0.05)
    page = (assay.directory / "index.html").read_text("utf-8")
    assert "does not reach" in page and "unknowns are read off" in page


@pytest.mark.slow
def test_instrument_event_study_screen_and_lasso_examples_give_expected_results():
    config = {"datasets": {}, "models": {}}
    for name in ("instruments", "staggered", "screen", "lasso"):
        text = (ROOT / f"config/examples/{name}.yaml").read_text()
        example = yaml.safe_load(text.replace("source: data/", f"source: {ROOT}/data/"))
        config = {section: config[section] | example[section] for section in config}
    write_config(config)
    assert "  att: 2.32 (std. error" in run_gramfit()
    models = {name: WrittenTables(Path("results/models", name)) for name in config["models"]}
    assert models["iv"].estimates["educ"] == pytest.approx(0.08, abs=0.02)
    assert models["ols"].estimates["educ"] > 0.11
    att, pre_trend = models["event_study"].hypotheses.p_value
    assert att < 1e-6 and pre_trend > 0.05
    hits = models["genes"].screen.query("p_adjusted < 0.05").response
    assert len(hits) > 15 and (hits.str[1:].astype(int) % 16 == 1).mean() > 0.85
    (best,) = models["wages"].metrics.query("best").itertuples()
    assert 5 < best.rank < 40 and len(models["wages"].predictions) == 1500
    figures = {path.stem for path in Path("results/models").glob("*/plots/*")}
    assert {"event_study", "volcano", "p_values", "lasso_path"} <= figures
