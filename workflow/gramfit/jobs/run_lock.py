"""Prevents concurrent runs in one results directory."""

import warnings
from pathlib import Path

from filelock import BaseFileLock, FileLock, SoftFileLock, Timeout

from gramfit.errors import GramfitError


def lock_directory(work_directory: Path) -> BaseFileLock:
    """Acquire a lock in `work_directory`. Unlike Snakemake's, it is released even on SIGKILL."""
    lock: BaseFileLock = FileLock(work_directory / "lock", timeout=0, thread_local=False)
    advice = "Wait for it, or stop it."
    try:
        try:
            with warnings.catch_warnings(action="ignore"):  # filelock warns of its fallback
                lock.acquire()
        except Timeout:
            raise
        except OSError, NotImplementedError:  # the file system has no flock
            # A PID file, whose lock is broken if its process has died on this host.
            lock = SoftFileLock(work_directory / "lock.pid", timeout=1, thread_local=False)
            advice += f" If there is none, delete {lock.lock_file}."
            lock.acquire()
    except Timeout:
        raise GramfitError(f"Another run is writing to {work_directory.parent}. {advice}") from None
    return lock
