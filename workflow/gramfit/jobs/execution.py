"""Runs one job. An error is recorded as a failure, which stops only the dependent jobs."""

import importlib
import shutil
import sys
import time
import traceback
import warnings
from collections.abc import Callable
from typing import TextIO

from gramfit.errors import GramfitError, TransientError, describe_os_error
from gramfit.jobs.job import Job
from gramfit.jobs.staleness import compute_fingerprint
from gramfit.jobs.state import Failure, StateWriter
from gramfit.parallel import PROGRESS_CALLBACK, THREAD_COUNT
from gramfit.text import hide_credentials, hide_private

# Figures need no backend, and Matplotlib will not load if it lacks the one that Jupyter names.
JOB_ENVIRONMENT = {"MPLBACKEND": "agg"}
_PROGRESS_INTERVAL_SECONDS = 3
_EMPTY_TABLE = "model,spec,spec_label,group,response\n"
# These jobs report failures, so they run even if their inputs failed.
_REPORT_JOB_PREFIXES = ("reports.", "publications.")


def run_job(job: Job) -> Failure | None:
    """Call the function of `job` and save its state. Save and return any failure instead."""
    with job.log_path.open("w", encoding="utf-8") as log:
        start_time = time.perf_counter()
        checksums = job.checksums  # stamps the sources, before the job reads them
        failure = (
            None if job.function.startswith(_REPORT_JOB_PREFIXES) else job.find_input_failure()
        )
        if failure := failure or _call_job_function(job, log):
            record_failure(job, failure)
        # Checked last, so that no fingerprint stands for other bytes than the job has read.
        if modified_sources := checksums.list_modified_sources():
            failure = Failure(f"{modified_sources[0]} changed while it was read. Run again.", True)
            record_failure(job, failure)
        else:
            checksums.save()
        outcome = f"failed: {hide_private(failure.cause)}" if failure else "done"
        seconds = time.perf_counter() - start_time
        print(f"{job.function} {job.name}: {outcome} ({seconds:.2f} s)", file=log)
    return failure


def record_failure(job: Job, failure: Failure) -> None:
    """Save `failure`, and empty the outputs of `job` so that no stale or partial file remains."""
    for key, path in job.outputs.items():
        if key == "plots":
            shutil.rmtree(path, ignore_errors=True)
            path.mkdir(parents=True)
        elif key != "state":
            path.write_text(_EMPTY_TABLE if path.suffix == ".csv" else "")
    StateWriter(job.state_path).commit(
        None if failure.transient else compute_fingerprint(job), failure
    )


def _call_job_function(job: Job, log: TextIO) -> Failure | None:
    """Call the function of `job` and commit its state; return any exception as a failure."""
    THREAD_COUNT.set(job.threads)
    PROGRESS_CALLBACK.set(_create_progress_reporter(job.name))
    try:
        module, name = job.function.split(".")
        function = getattr(importlib.import_module(f"gramfit.jobs.{module}"), name)
        writer = StateWriter(job.state_path)
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: print(f"warning: {message}", file=log)
            writer.write(function(job))
        writer.commit(compute_fingerprint(job))
    except GramfitError as error:
        return Failure(str(error), isinstance(error, TransientError))
    except OSError as error:
        return Failure(describe_os_error(error), True)
    except MemoryError, KeyboardInterrupt:
        raise
    except BaseException as error:  # a panic in Polars is no Exception
        log.write(hide_credentials(traceback.format_exc()))
        cause = f"internal error in gramfit ({type(error).__name__}). Please report {job.log_path}."
        return Failure(cause, True)
    return None


def _create_progress_reporter(name: str) -> Callable[[str], None]:
    """Return a callback that prints job `name`'s progress, at most once every few seconds."""
    last_report_time = time.monotonic()

    def report_progress(message: str) -> None:
        nonlocal last_report_time
        if time.monotonic() - last_report_time > _PROGRESS_INTERVAL_SECONDS:
            last_report_time = time.monotonic()
            print(f"  {name}: {message}", file=sys.stderr, flush=True)

    return report_progress
