"""Pins what `jobs/snakemake_internals.py` and `jobs/log_filter.py` assume of Snakemake."""

import json
import logging
import os
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from snakemake.logging import DefaultFormatter, logger
from snakemake.scheduling.job_scheduler import JobScheduler

from gramfit.jobs.log_filter import hide_routine_messages
from harness import ROOT, run_command, run_gramfit, write_config

CONFIG = {
    "datasets": {"d": {"source": "d.csv"}},
    "models": {"m": {"dataset": "d", "formula": "y ~ x", "plots": False}},
}
PROBE_SNAKEFILE = f"""
include: {str(ROOT / "workflow/Snakefile")!r}

import json
from gramfit.jobs import snakemake_internals as internals

invocation = internals.Invocation.from_workflow(workflow)

onstart:
    scheduler = workflow.scheduler
    seen = dict(vars(invocation), before=[bool(scheduler.job_rate_limiter), scheduler.subsample])
    functions = [job.function for job in internals.list_dag_jobs(workflow)]
    seen["forced"] = [name for name in functions if internals.is_forced(workflow, name)]
    seen["functions"] = sorted(functions)
    seen["waiting"] = [len(internals.get_pending_states(workflow)) == len(functions)]
    Path("seen.json").write_text(json.dumps(seen))

onsuccess:
    seen, scheduler = json.loads(Path("seen.json").read_text()), workflow.scheduler
    seen["after"] = [bool(scheduler.job_rate_limiter), scheduler.subsample]
    seen["waiting"] += internals.get_pending_states(workflow)
    Path("seen.json").write_text(json.dumps(seen))
"""
PARENT_SNAKEFILE = f"""
module gramfit:
    snakefile: {str(ROOT / "workflow/Snakefile")!r}
    config: {CONFIG!r}

use rule * from gramfit as gramfit_*

rule copy:
    default_target: True
    input: "results/metrics.csv", "notes.txt"
    output: "copy.txt"
    shell: "cat {{input}} > {{output}}"
"""
RUN_COMMAND = "snakemake", "--cores", "2", "--force-use-threads"


@pytest.mark.slow
def test_flags_graph_scheduler_and_log_are_as_assumed(data):
    data.to_csv("d.csv", index=False)
    write_config(CONFIG)
    Path("Snakefile").write_text(PROBE_SNAKEFILE)
    flags = "--configfile", "config/config.yaml", "--config", "results=out", "--forcerun", "ingest"
    output = run_command("snakemake", "all", *RUN_COMMAND[1:], *flags)
    observed = json.loads(Path("seen.json").read_text())
    assert {"datasets.assemble_dataset", "reports.write_index"} <= set(observed.pop("functions"))
    assert [Path(file).name for file in observed.pop("config_files")] == ["config.yaml"]
    assert observed == {
        "is_main_process": True,
        "is_module": False,
        "is_dry_run": False,
        "is_verbose": False,
        "cores": 2,
        "config_overrides": {"results": "out"},
        "before": [True, None],
        "after": [False, 4],
        "waiting": [True],
        "forced": ["datasets.ingest_source"],
    }
    (log,) = Path(".snakemake/log").iterdir()
    for routine_message in (
        "Building DAG",
        "Select jobs",
        "Job stats",
        "jobid",
        "steps (100%) done",
    ):
        assert routine_message in log.read_text() and routine_message not in output


@pytest.mark.slow
def test_parent_rules_use_modification_times_and_gramfit_rules_use_fingerprints(data):
    data.to_csv("d.csv", index=False)
    Path("notes.txt").write_text("old")
    Path("Snakefile").write_text(PARENT_SNAKEFILE)
    run_command(*RUN_COMMAND)
    Path("notes.txt").write_text("new")
    os.utime("results/.work/models/m/fit.state", (1, 1))
    Path("results/.work/tables/d.state").write_text("unreadable")
    output = run_command(*RUN_COMMAND, "--dry-run")
    assert "rule gramfit_publish:" in output and "rule gramfit_tables:" not in output
    run_command(*RUN_COMMAND, "results/index.html")
    os.utime("results/metrics.csv", (1, 1))
    output = run_command(*RUN_COMMAND, "--dry-run")
    assert "Updated input files: notes.txt" in output and "rule gramfit_" not in output


@pytest.mark.slow
def test_profile_message_is_suppressed_but_an_unknown_flag_is_reported():
    assert "profile" not in run_gramfit("--dry-run", fails=True)  # there is no config
    assert "unrecognized arguments: --corse" in run_gramfit("--corse", fails=True)


def test_long_run_counts_its_jobs_every_few_seconds(monkeypatch, capsys, caplog):
    terminal = logging.StreamHandler()
    terminal.setFormatter(DefaultFormatter())
    monkeypatch.setattr(logger, "handlers", [terminal])
    caplog.set_level(logging.INFO, logger.name)
    hide_routine_messages()
    start = time.time()

    def simulate_one_job_per_second(record):
        record.created = start + record.done
        return True

    monkeypatch.setattr(logger, "filters", [simulate_one_job_per_second])
    for done in range(1, 16):
        JobScheduler.progress(
            SimpleNamespace(finished_jobs=done, workflow=SimpleNamespace(dag=range(15)))
        )
    assert capsys.readouterr().err == "5 of 15 steps (33%) done\n10 of 15 steps (67%) done\n"
