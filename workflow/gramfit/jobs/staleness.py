"""Decides which jobs must run again.

A job is up to date if its state has its current fingerprint, its files exist, and its upstream jobs
are up to date. A transient failure is saved without a fingerprint, so its job always runs again.
"""

import functools
import hashlib
import json
from collections.abc import Callable, Iterable
from pathlib import Path

from gramfit.jobs.job import HINT_KEY, Job
from gramfit.jobs.state import read_footer


def read_saved_fingerprint(state_path: Path) -> str | None:
    """Return the fingerprint stored at `state_path`, or None if there is none."""
    footer = read_footer(state_path)
    return footer.fingerprint if footer else None


def compute_fingerprint(
    job: Job, read_fingerprint: Callable[[Path], str | None] = read_saved_fingerprint
) -> str:
    """Return a digest of all that `job` depends on, including its inputs' fingerprints.

    The digest of any HINT setting follows a dash. That setting does not make the job stale, but it
    affects the job's files, so after a run with another value the downstream jobs must run too.
    """
    dependencies = {
        "code": [job.function, job.code_digest],
        "settings": {key: value for key, value in job.settings.items() if key != HINT_KEY},
        "sources": [[path, job.checksums.get_checksum(path)] for path in job.sources],
        "upstream": [[path, read_fingerprint(path)] for path in job.input_states],
        "outputs": job.outputs,  # since states refer to other files by their paths
    }
    return _compute_digest(dependencies) + (
        f"-{_compute_digest(job.settings[HINT_KEY])}" if HINT_KEY in job.settings else ""
    )


def _compute_digest(json_data: object) -> str:
    return hashlib.sha256(json.dumps(json_data, default=str).encode()).hexdigest()


def find_stale_jobs(jobs: Iterable[Job]) -> list[Job]:
    """Return the `jobs` that are not up to date, without writing any file."""
    jobs_by_state = {job.state_path: job for job in jobs}
    read_fingerprint = functools.cache(read_saved_fingerprint)

    @functools.cache
    def is_up_to_date(state_path: Path) -> bool:
        job = jobs_by_state[state_path]
        return (
            (stored_fingerprint := read_fingerprint(state_path)) is not None
            and all(path.exists() for path in (*job.outputs.values(), *job.persistent_outputs))
            and all(is_up_to_date(path) for path in job.input_states if path in jobs_by_state)
            and not (job.sources and job.checksums.has_resized_source())
            and stored_fingerprint.partition("-")[0]
            == compute_fingerprint(job, read_fingerprint).partition("-")[0]
        )

    return [job for state_path, job in jobs_by_state.items() if not is_up_to_date(state_path)]
