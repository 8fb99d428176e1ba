"""The main loop of a persistent worker process, which saves each job the import time."""

import contextlib
import ctypes
import gc
import importlib
import os
import pickle
import queue
import sys
import threading

from gramfit.interrupts import unblock_sigint
from gramfit.jobs.execution import run_job
from gramfit.jobs.job import Job
from gramfit.jobs.state import Failure

# Imported, in this order, whenever there is no job waiting.
_PRELOADED_MODULES = (
    "gramfit.jobs.datasets", "gramfit.jobs.models", "gramfit.jobs.reports", "matplotlib",
    "matplotlib.axes", "gramfit.report.figures.selection", "openpyxl",
)  # fmt: skip


def main() -> None:
    """Run the pickled jobs from stdin, and write each pickled response to stdout."""
    unblock_sigint()
    response_pipe = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # so that nothing a library prints is read as a response
    jobs: queue.SimpleQueue[Job | None] = queue.SimpleQueue()
    threading.Thread(target=_receive_jobs, args=[jobs], daemon=True).start()
    gc.set_threshold(100_000)  # imports and large grids make many objects, and few cycles
    pending_imports = list(_PRELOADED_MODULES)
    while True:
        while pending_imports and jobs.empty():
            with contextlib.suppress(Exception):  # the job that needs it will report it
                importlib.import_module(pending_imports.pop(0))
            gc.freeze()
        job = jobs.get()
        try:
            response: object = _run_in_working_directory(job) if job else _warm_up()
        except (MemoryError, OSError) as error:
            response = error
        pickle.dump(response, response_pipe)
        response_pipe.flush()


def _run_in_working_directory(job: Job) -> Failure | None:
    os.chdir(job.working_directory)
    return run_job(job)


def _warm_up() -> bool:
    """Load the main imports and release free memory. A None in place of a job requests this."""
    with contextlib.suppress(Exception):
        importlib.import_module("gramfit.jobs.reports")
        gc.collect()
        ctypes.CDLL(None).malloc_trim(0)  # glibc keeps what a large job has freed, unless asked
    return True


def _receive_jobs(jobs: queue.SimpleQueue[Job | None]) -> None:
    """Queue `jobs` from stdin. Exit, even mid-job, when Snakemake ends and the pipe closes."""
    try:
        while True:
            jobs.put(pickle.load(sys.stdin.buffer))
    finally:
        os._exit(0)
