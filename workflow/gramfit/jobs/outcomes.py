"""The outcomes of a DAG's jobs, in this run or an earlier one, read from their state files."""

from gramfit.jobs.job import Job
from gramfit.jobs.state import Failure, read_footer


class JobOutcomes:
    """Reports which jobs have finished, and which have failed."""

    def __init__(self, jobs: list[Job], pending_states: set[str]) -> None:
        """Treat the jobs of `pending_states` as unfinished: any such state file is outdated."""
        self._finished_jobs = {
            job.state_path: job for job in jobs if str(job.state_path) not in pending_states
        }
        self._failure_cache: dict[str, bool] = {}

    def has_finished(self, job: Job) -> bool:
        return job.state_path in self._finished_jobs

    def has_failed(self, job: Job) -> bool:
        """Return whether `job` or an upstream job failed, so its files are empty or partial."""
        if (key := str(job.state_path)) not in self._failure_cache:
            upstream_jobs = (
                self._finished_jobs[state]
                for state in job.input_states
                if state in self._finished_jobs
            )
            self._failure_cache[key] = bool(_read_failure(job)) or any(
                map(self.has_failed, upstream_jobs)
            )
        return self._failure_cache[key]

    def list_failed_models(self) -> set[str]:
        """Return the names of the models whose main tables could not be written."""
        model_jobs = (
            job for job in self._finished_jobs.values() if job.function.startswith("models.")
        )
        return {job.name for job in model_jobs if self.has_failed(job)}

    def collect_failures(self) -> dict[str, Failure]:
        """Return failures by model or table name; a dataset's only if no model reports it."""
        failures: dict[str, Failure] = {}
        for job in sorted(self._finished_jobs.values(), key=_get_sort_key):
            if self.has_failed(job) and (failure := _read_failure(job)):
                if "model" in job.wildcards:
                    failures.setdefault(job.name, failure)
                elif failure not in failures.values():
                    kind = next(iter(job.wildcards), "")
                    failures.setdefault(f"{kind} {job.name}".strip(), failure)
        return failures


def _get_sort_key(job: Job) -> tuple[bool, str]:
    """Return a key that sorts model jobs first, and then by name."""
    return "model" not in job.wildcards, job.name


def _read_failure(job: Job) -> Failure | None:
    footer = read_footer(job.state_path)
    return footer.failure if footer else None
