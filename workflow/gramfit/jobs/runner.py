"""The entry point through which the rules run their jobs."""

import importlib
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

lazy from threadpoolctl import threadpool_limits

from gramfit.errors import describe_os_error
from gramfit.jobs import snakemake_internals as internals
from gramfit.jobs.execution import JOB_ENVIRONMENT, run_job
from gramfit.jobs.job import Job, build_job_from_rule
from gramfit.jobs.log_filter import hide_routine_messages, shorten_disk_full_errors
from gramfit.jobs.project import Project
from gramfit.jobs.resources import SERIAL_RESOURCE
from gramfit.jobs.run_summary import write_summary
from gramfit.jobs.state import Failure
from gramfit.jobs.supervisor import Supervisor
from gramfit.jobs.workers import WorkerPool, get_shared_pool
from gramfit.parallel import count_usable_cores

# A parent workflow parses a module for each `use rule`, but a directory needs one supervisor.
_SUPERVISORS: dict[tuple[int, Path], Supervisor] = {}


class JobRunner:
    """Runs jobs in worker processes or, in a cluster job, in the current process."""

    def __init__(self, project: Project, workflow: Any) -> None:
        invocation = internals.Invocation.from_workflow(workflow)
        self._project, self._workflow = project, workflow
        self._workers: WorkerPool | None = None
        self._unsaved_failures: dict[str, Failure] = {}
        internals.schedule_by_fingerprints()
        internals.patch_sigterm_handler()
        internals.serialize_group_jobs(workflow, SERIAL_RESOURCE)
        if invocation.is_main_process and not invocation.is_dry_run:
            self._workers = get_shared_pool(count_usable_cores(invocation.cores))
            self._workers.start_workers(1)
            key = (
                id(workflow),
                internals.resolve_output_directory(workflow, project.results_directory),
            )
            if key not in _SUPERVISORS:
                _SUPERVISORS[key] = Supervisor(project, workflow, self._workers)
                internals.install_hooks(workflow, _SUPERVISORS[key])
            self._unsaved_failures = _SUPERVISORS[key].unsaved_failures
            if not (invocation.is_module or invocation.is_verbose):
                hide_routine_messages()
                shorten_disk_full_errors()

    def __call__(
        self, inputs: Any, outputs: Any, params: Any, wildcards: Any, log: Any, threads: int
    ) -> None:
        """Run a rule's job. A failure is recorded in the job's state, and not raised."""
        job = build_job_from_rule(inputs, outputs, params, wildcards, log)
        download = job.wildcards.get("download")
        job = replace(
            job,
            threads=count_usable_cores(threads),
            is_forced=internals.is_forced(self._workflow, job.function),
            url=self._project.downloads[download].url if download else None,
        )
        try:
            self._run_job(job)
        except OSError as error:  # not even the failure could be written
            self._unsaved_failures.setdefault(job.name, Failure(describe_os_error(error)))
            raise

    def _run_job(self, job: Job) -> Failure | None:
        if self._workers:
            return self._workers.run_job(job)
        # In a cluster job. The limit only reaches libraries that are already loaded.
        importlib.import_module("scipy.linalg")
        os.environ.update(JOB_ENVIRONMENT)
        with threadpool_limits(1):
            return run_job(job)

    def run_summary_job(
        self, inputs: Any, outputs: Any, params: Any, wildcards: Any, log: Any
    ) -> None:
        """Run the job of rule `summary` in this process, since it is too small to need a worker."""
        write_summary(build_job_from_rule(inputs, outputs, params, wildcards, log))
