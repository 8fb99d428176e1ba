"""The summary of a run, for the terminal and `summary.txt`."""

from dataclasses import dataclass

from gramfit.jobs.job import Job
from gramfit.jobs.staleness import compute_fingerprint
from gramfit.jobs.state import Failure, State, StateWriter, read_failure
from gramfit.text import hide_private


@dataclass(frozen=True)
class RunSummary(State):
    """The summary text and the failures of a run."""

    text: str  # of the models that were fitted
    failures: dict[str, Failure]  # by the name of the model or table


def read_run_summary(summary_job: Job) -> RunSummary:
    """Return the run summary from the `index` input of `summary_job`."""
    index_state_path = summary_job.get_input_path("index")
    failure = read_failure(index_state_path)
    return RunSummary("", {"report": failure}) if failure else RunSummary.load(index_state_path)


def write_summary(job: Job) -> None:
    """Write `summary.txt`. After any failure the job stays stale, so a rerun reports it again."""
    run_summary = read_run_summary(job)
    text = "\n".join(filter(None, [run_summary.text, format_failures(run_summary.failures)]))
    job.outputs["text"].write_text(hide_private(text) + "\n", "utf-8")
    StateWriter(job.state_path).commit(None if run_summary.failures else compute_fingerprint(job))


def format_failures(failures: dict[str, Failure]) -> str:
    """Format `failures` with one line per cause; return "" if there are none."""
    names_by_cause: dict[str, list[str]] = {}
    for name, failure in failures.items():
        names_by_cause.setdefault(failure.cause, []).append(name)
    lines = [f"  {', '.join(names)}: {cause}" for cause, names in names_by_cause.items()]
    return "\n".join(["Failed:", *lines]) if lines else ""
