"""Sharded runs give the unsharded numbers, locally and on Slurm if a cluster is available."""

import contextlib
import gzip
import lzma
import os
import re
import shutil
import subprocess
import time
from compression import zstd
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from gramfit.jobs.project import Project
from gramfit.jobs.resources import ResourceEstimator
from harness import (
    WrittenTables,
    fit,
    list_pass_names,
    run_command,
    run_gramfit,
    start_process,
    write_config,
)

MODELS = {
    "curves": {
        "formula": "y ~ bs(x, df=5) + poly(z, 2) + g + lag(u)",
        "weights": "w",
        "vcov": {"cluster": ["firm", "year"]},
        "cv": {"folds": 3},
        "holdout": {"fraction": 0.2},
        "export": ["fitted"],
        "predict": "d",
    },
    "series": {"formula": "y ~ x", "by": "h", "vcov": {"newey_west": 3, "time": "t"}, "cv": "loo"},
    "panel": {"formula": "y ~ x + v | firm + year", "vcov": {"cluster": "firm"}},
}
LOGIT_MODEL = {
    "formula": "I(y > 26) ~ x + z + g",
    "family": "binomial",
    "vcov": {"cluster": "firm"},
    "holdout": {"fraction": 0.2},
    "export": ["fitted"],
}
PREPARATION_OPTIONS = {"panel": {"time": "t"}, "steps": [{"derive": {"u": "v - mean(v, by=h)"}}]}


def write_project(data, models, shards):
    data[:100].to_csv("d1.csv", index=False)
    data[100:].to_csv("d2.csv", index=False)
    models = {name: {"dataset": "d", "plots": False} | options for name, options in models.items()}
    datasets = {"d": {"source": "d?.csv", "shards": shards}, "whole": {"source": "d?.csv"}}
    datasets["d"] |= PREPARATION_OPTIONS
    write_config({"datasets": datasets, "models": models})


def assert_same_numbers(models):
    """Assert that the tables of `models` equal those of an unsharded in-process fit."""
    for name, options in models.items():
        options = {key: value for key, value in options.items() if key != "dataset"}
        unsharded = fit(
            None, dataset={"source": "d?.csv"} | PREPARATION_OPTIONS, name=name, **options
        )
        sharded = WrittenTables(Path("results/models", name))
        tables = {path.stem for path in sharded.directory.glob("*.csv")}
        assert {"coefficients", "metrics", *options.get("export", [])} <= tables
        for table in tables:
            actual, expected = getattr(sharded, table), getattr(unsharded, table)
            pd.testing.assert_frame_equal(actual, expected, rtol=1e-10, atol=1e-12)


def test_typical_logit_finishes_within_its_sharded_rounds(data):
    round_count = (
        make_resource_estimator(1, shards=2, **LOGIT_MODEL).project.models["m"].round_count
    )
    assert len(list_pass_names(data=data, **LOGIT_MODEL)) <= round_count


@pytest.mark.slow
def test_sharded_logit_has_the_unsharded_numbers(data):
    write_project(data, models := {"logit": LOGIT_MODEL}, shards=2)
    run_gramfit()
    assert_same_numbers(models)
    assert "unsharded" not in Path("results/logs/models/logit/fit.log").read_text("utf-8")


@pytest.mark.slow
def test_shards_are_jobs_with_the_same_numbers(data):
    write_project(data, MODELS, shards=3)
    run_gramfit()
    assert_same_numbers(MODELS)
    logs = {path.stem for path in Path("results/logs/models/curves").iterdir()}
    assert {"round-1-shard-2", "round-3", "round-4-shard-2", "rows-fitted-2"} <= logs
    assert "unsharded" not in Path("results/logs/models/curves/fit.log").read_text("utf-8")


@pytest.mark.slow
def test_fit_finishes_the_rounds_that_are_not_sharded(data):
    models = {"nested": {"formula": "y ~ scale(center(scale(center(x))))", "vcov": "HC1"}}
    write_project(data, models, shards=2)
    run_gramfit()
    assert_same_numbers(models)
    assert "runs unsharded" in Path("results/logs/models/nested/fit.log").read_text("utf-8")


@pytest.mark.slow
def test_more_shards_than_rows_give_the_unsharded_numbers(data):
    models = {"few": {"formula": "y ~ scale(x)", "vcov": "HC1", "export": ["fitted"]}}
    write_project(data[:5], models, shards=7)
    run_gramfit()
    assert_same_numbers(models)


@pytest.mark.slow
def test_screens_the_lasso_instruments_and_event_studies_in_shards(data):
    rng = np.random.default_rng(3)
    genes = pd.DataFrame(rng.normal(size=(len(data), 70))).add_prefix("gene")
    genes = genes.mask(rng.random(genes.shape) < 0.01)
    genes.loc[data.g == "c", "gene5"] = np.nan  # excludes it from the shared pass
    data = data.join(genes).assign(reform=data.firm.mod(3).map({1: 2004, 2: 2007}))
    models = {
        "responses": {"formula": 'columns("gene*") ~ x + g', "focus": "x", "vcov": "HC1"},
        "terms": {"formula": "y ~ $c + g", "grid": {"c": {"columns": "gene*"}}, "focus": "$c"},
        "lasso": {"formula": "y ~ x + z + v + g", "lasso": "path", "cv": 3},
        "instruments": {"formula": "y ~ g | year | x ~ z + w", "vcov": {"cluster": "firm"}},
        "events": {"formula": "y ~ sunab(reform, year) | firm + year", "vcov": {"cluster": "firm"}},
    }
    write_project(data, models, shards=3)
    run_gramfit()
    assert_same_numbers(models)


def write_sparse_file(path, megabytes):
    with Path(path).open("wb") as file:
        file.truncate(int(megabytes * 1e6))


def make_resource_estimator(megabytes, on_cluster=True, shards=1, **model):
    write_sparse_file("d.csv", megabytes)
    datasets = {"d": {"source": "d.csv", "shards": shards}}
    models = {"m": {"dataset": "d", "formula": "y ~ x"} | model}
    return ResourceEstimator(Project({"datasets": datasets, "models": models}), lambda: on_cluster)


def test_resource_requests_scale_with_the_work():
    job = SimpleNamespace(model="m")
    assert [
        make_resource_estimator(size).unsharded.get_threads(job) for size in (0, 30, 600, 9000)
    ] == [
        1,
        1,
        3,
        8,
    ]
    assert make_resource_estimator(30, on_cluster=False).unsharded.get_threads(job) == 8
    assert [make_resource_estimator(size).get_group(job) for size in (30, 600)] == [
        "models",
        "large_model",
    ]
    assert make_resource_estimator(1, shards=10_000).project.models["m"].shard_count == 1000
    single_fit_memory = make_resource_estimator(10).unsharded.get_mem_mb(
        job, 1
    )  # such a file may hold 100,000 columns
    screens = (
        {"formula": 'columns("g*") ~ x'},
        {"formula": "y ~ $g", "grid": {"g": {"columns": "g*"}}},
    )
    assert [
        make_resource_estimator(10, **options).unsharded.get_mem_mb(job, 1) - single_fit_memory
        for options in screens
    ] == [2000, 2000]
    assert (
        make_resource_estimator(10, formula='y ~ columns("g*")').unsharded.get_mem_mb(job, 1)
        == single_fit_memory
    )


@pytest.mark.parametrize(
    ("source", "compress", "expected_threads"),
    [
        ("d.csv", bytes, 1),
        ("d.csv.zst", zstd.compress, 4),
        ("d.tgz", gzip.compress, 4),
        ("d.txz", lzma.compress, 4),
        ("https://example.invalid/download?id=1", gzip.compress, 4),
    ],
)
def test_requests_follow_the_decompressed_size(source, compress, expected_threads):
    models = {"m": {"dataset": "d", "formula": "y ~ x"}}
    project = Project({"datasets": {"d": {"source": source}}, "models": models})
    (source_file,) = project.files["d"].values()
    source_file.path.parent.mkdir(parents=True, exist_ok=True)
    source_file.path.write_bytes(compress(b"x,y\n1,2\n"))
    os.truncate(source_file.path, 180_000_000)
    estimator = ResourceEstimator(project, lambda: True)
    assert estimator.unsharded.get_threads(SimpleNamespace(model="m")) == expected_threads
    assert (
        estimator.part.get_threads(SimpleNamespace(dataset="d", part=source_file.key))
        == expected_threads
    )


def test_delta_table_is_sized_as_parquet():
    Path("table/_delta_log").mkdir(parents=True)
    Path(f"table/_delta_log/{0:020}.json").write_text("{}")
    write_sparse_file("table/part.parquet", 180)
    models = {"m": {"dataset": "d", "formula": "y ~ x"}}
    project = Project({"datasets": {"d": {"source": "table"}}, "models": models})
    assert (
        ResourceEstimator(project, lambda: True).unsharded.get_threads(SimpleNamespace(model="m"))
        == 4
    )


@pytest.mark.slow
def test_run_requests_more_memory_for_a_zst_file():
    content = b"x,y\n" + os.urandom(2_000_000).hex().encode()
    Path("d.csv.zst").write_bytes(compressed := zstd.compress(content))
    models = {"m": {"dataset": "d", "formula": "y ~ x"}}
    write_config({"datasets": {"d": {"source": "d.csv.zst"}}, "models": models})
    ingest_job = run_gramfit("--dry-run").partition("rule ingest:")[2]
    assert int(re.search(r"mem_mb=(\d+)", ingest_job)[1]) == 1000 + 5 * len(compressed) // 10**6


def test_requests_follow_a_file_that_arrives_during_the_run():
    datasets = {"d": {"source": "https://example.invalid/d.csv"}}
    project = Project({"datasets": datasets, "models": {"m": {"dataset": "d", "formula": "y ~ x"}}})
    request, job = ResourceEstimator(project, lambda: True).unsharded, SimpleNamespace(model="m")
    assert request.get_threads(job) == 1
    (download,) = project.downloads.values()
    download.path.parent.mkdir(parents=True)
    write_sparse_file(download.path, 600)
    assert request.get_threads(job) == 3


def list_running_jobs():
    listing = subprocess.run(
        ["squeue", "-h", "-t", "R", "-o", "%i %k"], capture_output=True, text=True
    )
    return dict(line.split(maxsplit=1) for line in listing.stdout.splitlines())


def wait_and_record_jobs(process, timeout):
    """Return the output of `process`, and the last record of each job, which Slurm soon purges."""
    records, output, deadline = {}, None, time.monotonic() + timeout
    while output is None:
        assert time.monotonic() < deadline
        with contextlib.suppress(subprocess.TimeoutExpired):
            output = process.communicate(timeout=30)[0]
        listing = run_command("squeue", "-h", "-t", "all", "-o", "%i|%T|%a|%m|%k|%c")
        for job_id, *fields in (line.split("|") for line in listing.splitlines()):
            records[job_id] = fields
    return output, list(records.values())


@pytest.mark.skipif(not os.environ.get("GRAMFIT_TEST_SLURM"), reason="needs a Slurm cluster")
def test_cancelled_slurm_job_is_retried_with_more_memory(data):
    assert shutil.which("sbatch")
    run_command("gramfit", "init")
    export_options = {"dataset": "whole", "export": ["fitted", "vcov", "design"]}
    small_models = {name: {"formula": f"y ~ {name}"} | export_options for name in "xzvw"}
    sharded_models = {"curves": MODELS["curves"], "logit": LOGIT_MODEL}
    write_project(data, models := sharded_models | small_models, shards=2)
    polling_flags = (
        "--slurm-status-command",
        "squeue",
        "--slurm-init-seconds-before-status-checks",
        "5",
    )
    polling_flags += "--seconds-between-status-checks", "2"
    site_flags = "--default-resources", "slurm_partition=main", "slurm_account=lab"
    run = start_process(
        "gramfit", "run", "--profile", "profiles/slurm", *polling_flags, *site_flags
    )
    while not (
        shard_job_ids := [
            job for job, comment in list_running_jobs().items() if "rule_map_shard" in comment
        ]
    ):
        assert run.poll() is None, run.communicate()[0]
        time.sleep(0.1)
    run_command("scancel", shard_job_ids[0])
    output, fields = wait_and_record_jobs(run, timeout=2400)
    assert run.returncode == 0, output
    assert_same_numbers(models)
    (cancelled,) = (job for job in fields if job[0] == "CANCELLED")
    (retried,) = (job for job in fields if job[0] == "COMPLETED" and job[3] == cancelled[3])
    assert int(retried[2].rstrip("M")) == 2 * int(cancelled[2].rstrip("M"))
    assert {job[1] for job in fields} == {"lab"}
    assert {job[4] for job in fields} == {"1"}  # CPUs, even for the four small models together
    assert max(int(job[2].rstrip("M")) for job in fields) < 2100
    fit_comments = [job[3] for job in fields if job[3].startswith("rule_fit")]
    assert all(any(name in comment for name in sharded_models) for comment in fit_comments)
