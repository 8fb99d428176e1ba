"""The pool of persistent worker processes of a local run. Each runs one job at a time."""

import atexit
import contextlib
import functools
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
from pathlib import Path

from gramfit.interrupts import defer_sigint
from gramfit.jobs.execution import JOB_ENVIRONMENT, record_failure
from gramfit.jobs.job import Job
from gramfit.jobs.state import Failure

# A product's rounding changes with the BLAS thread count, so threads work on whole blocks instead.
_THREAD_COUNT_VARIABLES = (
    "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OMP_NUM_THREADS", "VECLIB_MAXIMUM_THREADS",
)  # fmt: skip
# By default the allocators would map fresh pages for each short-lived block.
_ALLOCATOR_ENVIRONMENT = {
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(128 << 20),
    "_RJEM_MALLOC_CONF": "oversize_threshold:0",
}
# Another worker starts once jobs have waited, in total, about as long as its startup takes.
_STARTUP_SECONDS, _POLL_TIMEOUT_SECONDS = 0.5, 0.02
# The allocators keep much of what a large job has freed, so a new worker then takes over.
_MAX_IDLE_BYTES = 700_000_000
_WORKER_SCRIPT = (
    "import sys; sys.path.insert(0, sys.argv[1]); from gramfit.jobs.worker_main import main; main()"
)
Worker = subprocess.Popen[bytes]
_OUT_OF_MEMORY_HINT = "use fewer --cores. Run again to resume."


@functools.cache
def get_shared_pool(max_workers: int) -> WorkerPool:
    """Return the shared pool, so that `gramfit run` can start a worker while Snakemake loads."""
    return WorkerPool(max_workers)


class WorkerPool:
    """A pool of up to `max_workers` processes, started on demand."""

    def __init__(self, max_workers: int) -> None:
        self._max_workers, self._waited_seconds = max_workers, 0.0
        self._idle_workers: queue.LifoQueue[Worker] = queue.LifoQueue()
        self._all_workers: list[Worker] = []
        self._lock, self._is_stopped = threading.Lock(), False
        atexit.register(self._close)

    def start_workers(self, worker_count: int) -> None:
        """Start workers until there are `worker_count`, or `max_workers` if that is fewer."""
        with self._lock:
            while len(self._all_workers) < min(worker_count, self._max_workers):
                is_first, worker = not self._all_workers, self._start_worker()
                if is_first:
                    self._idle_workers.put(worker)
                else:
                    threading.Thread(
                        target=self._enqueue_when_ready, args=[worker], daemon=True
                    ).start()

    def _enqueue_when_ready(self, worker: Worker) -> None:
        """Mark `worker` idle once it is ready; until then, waiting for a ready one is faster."""
        _wait_until_ready(worker)
        self._idle_workers.put(worker)

    def stop_workers(self) -> None:
        """Terminate the running jobs, and fail any later ones."""
        with self._lock:
            self._is_stopped = True
            for worker in self._all_workers:
                worker.terminate()

    def _acquire_worker(self) -> Worker:
        self.start_workers(1)
        while True:
            try:
                return self._idle_workers.get(timeout=_POLL_TIMEOUT_SECONDS)
            except queue.Empty:
                self._waited_seconds += _POLL_TIMEOUT_SECONDS
            if self._waited_seconds >= _STARTUP_SECONDS:
                self._waited_seconds = 0
                self.start_workers(len(self._all_workers) + 1)

    def run_job(self, job: Job) -> Failure | None:
        """Run `job` in a worker, and return its failure, if any."""
        worker = self._acquire_worker()
        try:
            if worker.poll() is not None:
                worker = self._replace_worker(worker)
            response = self._send_job(worker, job)
            if _read_private_bytes(worker) > _MAX_IDLE_BYTES:
                _wait_until_ready(worker)
            if _read_private_bytes(worker) > _MAX_IDLE_BYTES:
                worker = self._replace_worker(worker)
        finally:
            self._idle_workers.put(worker)
        if isinstance(response, OSError):
            raise response
        return response

    def _send_job(self, worker: Worker, job: Job) -> Failure | OSError | None:
        assert worker.stdin and worker.stdout
        try:
            pickle.dump(job, worker.stdin)
            worker.stdin.flush()
            response: Failure | OSError | MemoryError | None = pickle.load(worker.stdout)
            if not isinstance(response, MemoryError):
                return response
            cause = f"memory ran out: {_OUT_OF_MEMORY_HINT}"
        except EOFError, BrokenPipeError:
            cause = _describe_exit_status(worker.wait())
        record_failure(job, failure := Failure(cause, transient=True))
        return failure

    def _replace_worker(self, worker: Worker) -> Worker:
        _kill_workers([worker])
        with self._lock:
            self._all_workers.remove(worker)
            return self._start_worker()

    def _start_worker(self) -> Worker:
        package_parent = str(Path(__file__).parents[2])
        environment = (
            _ALLOCATOR_ENVIRONMENT | os.environ | dict.fromkeys(_THREAD_COUNT_VARIABLES, "1")
        )
        environment |= JOB_ENVIRONMENT
        environment["POLARS_MAX_THREADS"] = str(self._max_workers)
        # -P keeps a user's own random.py or csv.py in the working directory from being imported.
        command = [sys.executable, "-P", "-c", _WORKER_SCRIPT, package_parent]
        with defer_sigint():  # or Ctrl-C during the worker's start would print a traceback
            worker = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment
            )
        self._all_workers.append(worker)
        if self._is_stopped:
            worker.terminate()
        return worker

    def _close(self) -> None:
        _kill_workers(self._all_workers)


def _wait_until_ready(worker: Worker) -> None:
    """Wait until `worker` has loaded its imports and released its free memory."""
    assert worker.stdin and worker.stdout
    with contextlib.suppress(EOFError, OSError, ValueError):
        pickle.dump(None, worker.stdin)
        worker.stdin.flush()
        pickle.load(worker.stdout)


def _kill_workers(workers: list[Worker]) -> None:
    for worker in workers:
        worker.kill()
    for worker in workers:
        with contextlib.suppress(OSError, ValueError):
            worker.communicate()


def _read_private_bytes(worker: Worker) -> int:
    """Return the private resident memory of `worker`; 0 on systems other than Linux."""
    try:
        _, resident, shared, *_ = Path(f"/proc/{worker.pid}/statm").read_text().split()
    except OSError:
        return 0
    return (int(resident) - int(shared)) * os.sysconf("SC_PAGE_SIZE")


def _describe_exit_status(status: int) -> str:
    if status == -signal.SIGKILL:  # the signal of the out-of-memory killer
        return f"its process was killed. If memory ran out, {_OUT_OF_MEMORY_HINT}"
    if status in (-signal.SIGINT, -signal.SIGTERM):
        return "its process was told to stop. Run again to resume."
    reason = signal.strsignal(-status) if status < 0 else f"exit status {status}"
    return f"its process crashed ({reason}). Please report this, with any message above."
