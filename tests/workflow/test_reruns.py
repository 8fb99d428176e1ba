"""Which jobs run again after a change."""

import os
import pickle
import shutil
import time
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

from harness import ROOT, WrittenTables, run_command, run_gramfit, write_config
from server import serve_http


def make_model(formula, dataset="d", **options):
    return {"dataset": dataset, "formula": formula, "plots": False} | options


def list_executed_jobs(run):
    """Call `run`, and return the (directory name, step) of each log that it wrote."""

    def get_modification_times():
        return {path: path.stat().st_mtime_ns for path in Path("results/logs").glob("*/*/*.log")}

    before = get_modification_times()
    run()
    return sorted(
        (path.parent.name, path.stem.split("-")[0])
        for path, modified_time in get_modification_times().items()
        if before.get(path) != modified_time
    )


def list_rerun_names(run=run_gramfit):
    return {name for name, _ in list_executed_jobs(run)}


@pytest.mark.slow
def test_only_what_depends_on_a_change_runs_again(data):
    data[:200].to_csv("d1.csv", index=False)
    data.to_csv("e.csv", index=False)
    datasets = {"d": {"source": "d?.csv"}, "e": {"source": "e.csv"}}
    models = {"a": make_model("y ~ x"), "b": make_model("y ~ z"), "c": make_model("y ~ x", "e")}
    write_config({"datasets": datasets, "models": models})
    assert list_rerun_names() == {"a", "b", "c", "d", "e"}
    write_config(
        {
            "datasets": datasets,
            "models": models | {"a": make_model("y ~ v"), "n": make_model("y ~ g")},
        }
    )
    assert list_rerun_names() == {"a", "n"}
    data[200:].to_csv("d2.csv", index=False)
    jobs = list_executed_jobs(run_gramfit)
    assert jobs.count(("d", "ingest")) == 1 and {name for name, _ in jobs} == {"a", "b", "n", "d"}
    data[:50].to_csv("e.csv", index=False)
    os.utime("e.csv", (0, 0))  # new data with an old date
    assert list_rerun_names() == {"c", "e"}
    assert WrittenTables(Path("results/models/c")).metric.n == 50


@pytest.mark.slow
def test_outputs_are_added_and_removed_without_refitting(data):
    data.to_csv("d.csv", index=False)
    data[:5].to_csv("new.csv", index=False)
    datasets = {"d": {"source": "d.csv"}, "new": {"source": "new.csv"}}
    directory = Path("results/models/m")

    def list_executed_steps(**options):
        write_config({"datasets": datasets, "models": {"m": make_model("y ~ x + g", **options)}})
        return {step for name, step in list_executed_jobs(run_gramfit) if name == "m"}

    assert "fit" in list_executed_steps(export="fitted")
    steps = list_executed_steps(predict="new", export="model", hypotheses={"flat": "x = 0"})
    assert steps == {"tables", "export", "save", "plots"}
    assert not (directory / "fitted.csv").exists()

    predictions = (directory / "predictions.csv").read_text()
    shutil.copy(directory / "model.gramfit", "m.gramfit")
    list_executed_steps()
    assert not (directory / "model.gramfit").exists()
    shutil.rmtree("results")
    Path("d.csv").unlink()
    assert run_command("gramfit", "predict", "m.gramfit", "new.csv") == predictions


def is_up_to_date():
    return "Nothing to be done" in run_gramfit()


@pytest.mark.slow
def test_project_without_snakemake_metadata_follows_its_config_and_files(data, monkeypatch):
    Path("old").mkdir()
    monkeypatch.chdir("old")
    data[:200].to_csv("d1.csv", index=False)
    data[200:].to_csv("d2.csv", index=False)
    data.to_csv("e.csv", index=False)
    datasets = {"d": {"source": "d?.csv"}, "e": {"source": "e.csv", "shards": 2}}
    models = {
        "globbed": make_model("y ~ x"),
        "scaled": make_model("y ~ scale(x)", "e", where="x > 0"),
        "edited": make_model("y ~ x", "e"),
        "same": make_model("y ~ z", "e"),
    }
    write_config({"datasets": datasets, "models": models})
    run_gramfit()

    # Every file gets a new inode and date, and the sources' dates are the latest.
    shutil.copytree(".", "../new", ignore=shutil.ignore_patterns(".snakemake"))
    monkeypatch.chdir("../new")
    for path in [*sorted(Path("results").rglob("*"), reverse=True), *Path().glob("*.csv")]:
        path.touch()
    assert is_up_to_date()

    shutil.rmtree(".snakemake")
    Path("d2.csv").unlink()
    models["scaled"]["where"], models["edited"]["formula"] = "x > 50", "y ~ w"
    write_config({"datasets": datasets, "models": models})
    assert list_rerun_names() == {"d", "globbed", "scaled", "edited"}
    assert WrittenTables(Path("results/models/globbed")).metric.n == 200
    assert "w" in WrittenTables(Path("results/models/edited")).estimates
    intercept = WrittenTables(Path("results/models/scaled")).estimates["Intercept"]
    assert intercept == pytest.approx(data.y[data.x > 50].mean())


@pytest.mark.slow
def test_source_changes_are_detected_by_content_not_modification_time():
    def write_source(last, date):
        Path("d.csv").write_text(f"x,y\n0,0\n1,2\n2,{last}\n")
        os.utime("d.csv", (date, date))

    def run_and_read_slope():
        run_gramfit()
        return WrittenTables(Path("results/models/m")).estimates["x"]

    write_config({"datasets": {"d": {"source": "d.csv"}}, "models": {"m": make_model("y ~ x")}})
    write_source(2, date=1e9)
    assert run_and_read_slope() == pytest.approx(1)
    write_source(6, date=1e9)  # the old size and date, as from `cp -p`
    assert run_and_read_slope() == pytest.approx(3)
    write_source(8, date=time.time() + 86_400)
    assert run_and_read_slope() == pytest.approx(4)
    assert is_up_to_date()


@pytest.mark.slow
def test_missing_or_unreadable_cache_files_are_regenerated(data):
    """Each kind of file is deleted in its own dataset and model, so that none masks another."""
    kinds = [
        "datasets/*/parts/*.columns", "datasets/*/parts/*.state", "datasets/*/table.columns",
        "datasets/*/table.state", "models/*/fit.state", "models/*/tables.state",
        "models/*/page.state",
    ]  # fmt: skip
    deleted_patterns = {
        f"n{index}": kind.replace("*", f"n{index}", 1) for index, kind in enumerate(kinds)
    }
    names = [*deleted_patterns, "old", "cut", "whole"]
    data.to_csv("d.csv", index=False)
    datasets = {name: {"source": "d.csv"} for name in names}
    write_config(
        {"datasets": datasets, "models": {name: make_model("y ~ g", name) for name in names}}
    )
    run_gramfit()
    work_directory, expected = Path("results/.work"), Path("results/coefficients.csv").read_bytes()
    files = set(work_directory.rglob("*"))
    for pattern in (
        *deleted_patterns.values(),
        "datasets/whole/parts/*.checksums",
        "tables/whole.state",
    ):
        (path,) = work_directory.glob(pattern)
        path.unlink()
    (work_directory / "models/old/fit.state").write_bytes(pickle.dumps(("another format", None)))
    os.truncate(work_directory / "models/cut/fit.state", 100)
    assert list_rerun_names() == set(names) - {"whole"}
    assert set(work_directory.rglob("*")) == files
    assert Path("results/coefficients.csv").read_bytes() == expected


@pytest.mark.slow
def test_dry_run_dag_and_summary_list_stale_jobs_and_change_nothing(data):
    def get_change_times():
        paths = (path for path in Path().rglob("*") if path.parts[0] != ".snakemake")
        return {path: path.stat().st_ctime_ns for path in paths}

    data.to_csv("d.csv", index=False)
    models = {
        "edited": make_model("y ~ x"),
        "same": make_model("y ~ x"),
        "remote": make_model("y ~ x", "web"),
    }
    with serve_http(404) as server:
        datasets = {"d": {"source": "d.csv"}, "web": {"source": f"{server.url}/web.csv"}}
        write_config({"datasets": datasets, "models": models})
        run_gramfit(fails=True)
    models["edited"]["formula"] = "y ~ z"
    write_config({"datasets": datasets, "models": models})
    Path("d.csv").touch()
    shutil.rmtree(".snakemake")
    before = get_change_times()
    output = run_gramfit("--dry-run")
    assert "rule download:" in output and "model=remote" in output and "model=edited" in output
    assert "model=same" not in output and "dataset=d" not in output
    assert "digraph" in run_gramfit("--dag")
    run_gramfit("--summary")
    assert get_change_times() == before


@pytest.mark.slow
def test_new_code_reruns_what_depends_on_it(data):
    for name in ("profiles", "workflow"):
        shutil.copytree(ROOT / name, name)
    shutil.copy(ROOT / "Snakefile", ".")
    data.to_csv("d.csv", index=False)
    write_config({"datasets": {"d": {"source": "d.csv"}}, "models": {"a": make_model("y ~ x")}})

    def edit_and_list_steps(file):
        with Path("workflow/gramfit", file).open("a") as source:
            source.write("# edited\n")
        return {
            step for _, step in list_executed_jobs(lambda: run_command("snakemake", "--cores", "2"))
        }

    assert "ingest" in edit_and_list_steps("reading/ingest.py")
    assert edit_and_list_steps("numerics/solve.py") == {"fit", "tables", "plots"}
    assert edit_and_list_steps("report/findings.py") == {"plots"}


@pytest.mark.slow
def test_tables_have_the_same_bytes_on_any_cores():
    rng, n = np.random.default_rng(0), 400_000
    table = pl.DataFrame(rng.normal(size=(n, 4)), ["x", "z", "w", "y"])
    table.with_columns(k=rng.integers(0, 300, n), g=rng.integers(0, 9, n)).write_csv("d.csv")
    models = {
        "a": make_model("y ~ poly(x, 3) * C(g)", vcov={"cluster": "k"}, cv={"folds": 3}),
        "b": make_model("y ~ x + z | k + g", weights="exp(w)"),
        "c": make_model("y ~ x", by="k", vcov="HC3"),
    }
    write_config({"datasets": {"d": {"source": "d.csv"}}, "models": models})
    tables = []
    for cores in ("1", "4"):
        run_gramfit("--forceall", "--cores", cores)
        tables.append({path: path.read_bytes() for path in Path("results").rglob("*.csv")})
    assert tables[0] == tables[1]


@pytest.mark.slow
def test_failure_stops_only_itself_and_leaves_nothing_stale(data):
    data.to_csv("d.csv", index=False)
    models = {"good": make_model("y ~ x"), "bad": make_model("y ~ z", export="fitted", plots=True)}
    write_config({"datasets": {"d": {"source": "d.csv"}}, "models": models})
    run_gramfit()
    models["bad"]["formula"], models["lost"] = "y ~ log(copies)", make_model("y ~ x", "e")
    datasets = {"d": {"source": "d.csv"}, "e": {"source": "dd.csv"}}
    write_config({"datasets": datasets, "models": models})
    for _ in range(2):
        failure_report = run_gramfit(fails=True).split("Failed:")[1]
        assert (
            "log(copies) is -inf" in failure_report
            and "lost: dd.csv: there is no such file" in failure_report
        )
    bad = WrittenTables(Path("results/models/bad"))
    assert (
        bad.coefficients.empty and bad.fitted.empty and not list(bad.directory.glob("plots/*.png"))
    )
    assert list(pd.read_csv("results/metrics.csv").model) == ["good"]
    assert "log(copies) is -inf" in Path("results/index.html").read_text("utf-8")


@pytest.mark.slow
def test_downloads_are_retried_and_cached_without_leaking_credentials(data):
    data.to_csv("d.csv", index=False)
    models = {"local": make_model("y ~ x"), "remote": make_model("y ~ x", "web")}
    with serve_http(404) as server:
        url = (
            server.url.replace("//", "//ann:a' hunter2@") + "/export?q='a b'&token=hunter2#hunter2"
        )
        datasets = {"d": {"source": "d.csv"}, "web": {"source": url}}
        write_config({"datasets": datasets, "models": models})
        output = run_gramfit(fails=True)
        assert "404" in output and list(pd.read_csv("results/metrics.csv").model) == ["local"]
        assert list_rerun_names() == {"remote", "web"}
        datasets["web"]["source"] = url.replace("?", "?v=2&")
        write_config({"datasets": datasets, "models": models})
        output += run_gramfit()
        assert len(server.requests) == 3
        output += run_gramfit("--forcerun", "download")
        assert len(server.requests) == 4
        shutil.rmtree("data/downloads")
        output += run_gramfit()
        assert len(server.requests) == 5
        server.faults.append(403)  # the link has expired
        output += run_gramfit("--forceall", fails=True)
        assert "the earlier download is kept" in output
    shutil.rmtree("results")
    output += run_gramfit("--verbose") + run_gramfit("--report", "results/snakemake.html")
    written_paths = [
        path
        for directory in ("results", ".snakemake", "data")
        for path in Path(directory).rglob("*")
        if path.is_file()
    ]
    assert "hunter2" not in output and not [
        path for path in written_paths if b"hunter2" in path.read_bytes()
    ]


@pytest.mark.slow
def test_sources_are_never_modified(data):
    data.to_csv(source := Path("my {data} é.csv"), index=False)
    before = source.read_bytes(), source.stat().st_mtime_ns
    write_config(
        {
            "results": ".",
            "datasets": {"d": {"source": str(source)}},
            "models": {"a b": make_model("y ~ x")},
        }
    )
    run_gramfit("--forceall")
    assert Path("models/a b/metrics.csv").exists()
    run_gramfit("--delete-all-output")
    assert not Path("metrics.csv").exists()
    assert (source.read_bytes(), source.stat().st_mtime_ns) == before
