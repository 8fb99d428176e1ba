"""Starts and ends a run in Snakemake's main process, for any targets."""

import sys
from typing import Any

from gramfit.errors import GramfitError, describe_os_error
from gramfit.jobs import snakemake_internals as internals
from gramfit.jobs.job import Job
from gramfit.jobs.outcomes import JobOutcomes
from gramfit.jobs.project import Project
from gramfit.jobs.results_directory import ResultsDirectory
from gramfit.jobs.run_lock import lock_directory
from gramfit.jobs.run_summary import format_failures, read_run_summary
from gramfit.jobs.state import Failure
from gramfit.jobs.workers import WorkerPool


class Supervisor:
    """Implements `RunHooks`: locks the results directory, manages its files, reports failures."""

    def __init__(self, project: Project, workflow: Any, workers: WorkerPool) -> None:
        self._project, self._workflow, self._workers = project, workflow, workers
        self._results_directory = ResultsDirectory(
            project, internals.resolve_output_directory(workflow, project.results_directory)
        )
        self._lock: object = None
        self._jobs: list[Job] = []
        self._scheduled_jobs: dict[str, Job] = {}  # the jobs of this run, by state path
        self._failures: dict[str, Failure] | None = None
        self.unsaved_failures: dict[str, Failure] = {}  # those that no state could record

    def start_run(self) -> None:
        """Prepare the pending jobs' outputs. Called again if a parent's checkpoint adds jobs."""
        self._jobs, pending_states = (
            self._list_supervised_jobs(),
            internals.get_pending_states(self._workflow),
        )
        pending_states -= self._scheduled_jobs.keys()
        new_jobs = [job for job in self._jobs if str(job.state_path) in pending_states]
        try:
            if self._jobs and not self._lock:
                if (
                    not self._results_directory.work_directory.exists()
                ):  # so that an error leaves no lock file
                    self._results_directory.check_overwrites(new_jobs)
                self._lock = lock_directory(self._results_directory.work_directory)
                self._results_directory.load_manifest(self._jobs)
            if self._lock:
                self._results_directory.prepare_outputs(new_jobs, self._jobs)
        except (GramfitError, OSError) as error:
            _print_to_stderr(_describe_error(error))
            sys.exit(1)
        self._scheduled_jobs |= {str(job.state_path): job for job in new_jobs}
        self._workers.start_workers(len(self._project.models) if new_jobs else 0)

    def prepare_job(self, state: str) -> None:
        if state not in self._scheduled_jobs and state.startswith(
            str(self._results_directory.work_directory)
        ):
            self.start_run()

    def has_failed(self, states: list[str]) -> bool:
        outcomes = JobOutcomes(self._jobs, set())
        return any(outcomes.has_failed(job) for job in self._jobs if str(job.state_path) in states)

    def stop_jobs(self) -> None:
        self._workers.stop_workers()

    def finish_run(self) -> bool:
        """Record the outputs, and return whether all jobs succeeded."""
        outcomes = JobOutcomes(self._jobs, internals.get_pending_states(self._workflow))
        self._failures = outcomes.collect_failures() | self.unsaved_failures
        for job in self._scheduled_jobs.values():
            if job.function == "run_summary.write_summary" and outcomes.has_finished(job):
                run_summary = read_run_summary(job)
                self._failures = dict(run_summary.failures)
                _print_to_stderr(run_summary.text)
        try:
            if self._lock:
                _print_to_stderr(
                    self._results_directory.finalize_outputs(
                        list(self._scheduled_jobs.values()), outcomes
                    )
                )
        except OSError as error:
            self._failures.setdefault("results", Failure(describe_os_error(error)))
        return not self._failures

    def report_failures(self, was_interrupted: bool) -> None:
        """Report the failures, including an earlier run's if this run had no jobs."""
        if not was_interrupted:
            if self._failures is None:
                self._failures = JobOutcomes(self._list_supervised_jobs(), set()).collect_failures()
            if self._failures:
                sys.exit(format_failures(self._failures))
        elif self._failures is not None and self._scheduled_jobs:
            interrupted_message = "The run stopped early. Run again to resume."
            _print_to_stderr(format_failures(self._failures) or interrupted_message)
        else:
            _print_to_stderr(format_failures(self._failures or {}))

    def delete_outputs(self) -> None:
        """Handle --delete-all-output before Snakemake, which would also delete the user's files."""
        try:
            jobs = self._list_supervised_jobs()
            self._results_directory.check_overwrites(jobs)
            if self._results_directory.root.exists():
                self._lock = lock_directory(self._results_directory.work_directory)
                self._results_directory.load_manifest(jobs)
                _print_to_stderr(self._results_directory.delete_outputs(jobs))
        except (GramfitError, OSError) as error:
            sys.exit(_describe_error(error))

    def _list_supervised_jobs(self) -> list[Job]:
        """Return the jobs of this results directory; a parent may import gramfit several times."""
        jobs, work_parts = (
            internals.list_dag_jobs(self._workflow),
            self._results_directory.work_directory.parts,
        )
        return [job for job in jobs if job.state_path.parts[: len(work_parts)] == work_parts]


def _describe_error(error: GramfitError | OSError) -> str:
    return f"Error: {describe_os_error(error)}" if isinstance(error, OSError) else str(error)


def _print_to_stderr(text: str) -> None:
    if text:
        print(text, file=sys.stderr, flush=True)
