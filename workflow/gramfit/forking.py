"""Detects a forked process in which Polars cannot run.

A fork copies none of the parent's threads, and Polars cannot start its thread pools a second time.
If the parent had used them, a query in the child waits forever.
"""

import functools
import os
import sys
import threading

lazy import polars as pl

from gramfit.errors import GramfitError

_IMPORTING_PID = os.getpid()
_PROBE_TIMEOUT_SECONDS = 5


def check_polars_threads() -> None:
    """Raise `GramfitError` where a Polars query would never return."""
    multiprocessing = sys.modules.get("multiprocessing")
    is_worker = multiprocessing and multiprocessing.parent_process()
    if not (is_worker or os.getpid() != _IMPORTING_PID):
        return
    probe = _start_probe(os.getpid())
    probe.join(_PROBE_TIMEOUT_SECONDS)
    if probe.is_alive():
        raise GramfitError(
            "this process was forked after its parent had used Polars, whose threads do not "
            "survive a fork. Start workers with multiprocessing.get_context('spawn'), or use "
            "threads."
        )


@functools.lru_cache(maxsize=1)
def _start_probe(pid: int) -> threading.Thread:
    """Start a small query that needs Polars' thread pools, once for each `pid`."""
    read_csv = pl.read_csv  # resolves the import, which must not count against the timeout
    probe = threading.Thread(
        target=lambda: read_csv(b"a\n1\n2\n").group_by("a").len(), name="polars-probe", daemon=True
    )
    probe.start()
    return probe
