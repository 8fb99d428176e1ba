"""However a job ends, its failure names the cause."""

import sys
from pathlib import Path

import pytest

from gramfit.jobs import workers
from gramfit.jobs.job import Job
from gramfit.jobs.state import read_failure

# A worker with an extra job function, `probe`, which executes the `code` in its settings.
WORKER_SCRIPT = workers._WORKER_SCRIPT.replace(
    "main()",
    "from gramfit.jobs import datasets; "
    "datasets.probe = lambda job: exec(job.settings['code']) or datasets.State(); main()",
)


@pytest.fixture
def run_in_worker(monkeypatch):
    monkeypatch.setattr(workers, "_WORKER_SCRIPT", WORKER_SCRIPT)
    monkeypatch.setenv("MPLBACKEND", "module://not_installed.backend_inline")
    pool = workers.WorkerPool(1)

    def run_code(code):
        job = Job("datasets.probe", "", {"code": code}, {}, {"state": Path("s")}, {}, Path("log"))
        failure = pool.run_job(job)
        assert failure == read_failure(job.state_path)
        return failure and failure.cause

    yield run_code
    pool._close()


@pytest.mark.slow
def test_each_worker_failure_reports_its_cause(run_in_worker):
    panic = run_in_worker("import polars; raise polars.exceptions.PanicException('at the disco')")
    assert "PanicException" in panic and "at the disco" in Path("log").read_text()
    assert "memory ran out" in run_in_worker("raise MemoryError")
    exited, crashed = (
        run_in_worker("import os; os._exit(3)"),
        run_in_worker("import os; os.abort()"),
    )
    assert "exit status 3" in exited and "Abort" in crashed
    assert "memory" not in panic + exited + crashed
    assert "killed. If memory" in run_in_worker("import os; os.kill(os.getpid(), 9)")


def test_jupyter_backend_and_library_output_do_not_break_a_worker(run_in_worker):
    assert run_in_worker("import os; os.write(1, b'chatter')") is None
    assert run_in_worker("import matplotlib; assert matplotlib.get_backend() == 'agg'") is None


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux reports a process's private memory")
def test_worker_that_keeps_much_memory_is_replaced(run_in_worker, monkeypatch):
    monkeypatch.setattr(workers, "_MAX_IDLE_BYTES", 250_000_000)
    record_pid = "import os; print(os.getpid(), file=open('ids', 'a'), flush=True)"
    for code in (record_pid, f"{record_pid}; os.kept = b'x' * 260_000_000", record_pid):
        assert run_in_worker(code) is None
    first, second, third = Path("ids").read_text().split()
    assert first == second != third
