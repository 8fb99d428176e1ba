"""After any interruption, the next run finishes with the same results."""

import errno
import os
import resource
import shutil
import signal
import sys
import time
from pathlib import Path

import psutil
import pytest

from gramfit.errors import DISK_FULL, GramfitError
from gramfit.jobs.run_lock import lock_directory
from harness import ROOT, WrittenTables, fit, run_command, run_gramfit, start_process, write_config

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
RUN_COMMAND = ("gramfit", "run", "--cores", "2")


@pytest.fixture
def expected_coefficients(data):
    """Write the config, and return the coefficients.csv of an uninterrupted fit."""
    grid = {"least": list(range(-150, 0))}
    options = {"where": "x > $least", "grid": grid, "plots": False}
    table = fit(data, "y ~ x + g", name="m", **options).get_csv_bytes("coefficients")
    model = {"dataset": "d", "formula": "y ~ x + g"} | options
    write_config({"results": "out", "datasets": {"d": {"source": "d.csv"}}, "models": {"m": model}})
    return table


def wait_until_fitting(process):
    """Wait until a worker is fitting, and return the worker processes."""
    deadline = time.monotonic() + 120
    while not list(Path("out/.work/models/m").glob("fit.*")):
        assert process.poll() is None and time.monotonic() < deadline
        time.sleep(0.005)
    return psutil.Process(process.pid).children(recursive=True)


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["ctrl-c", "snakemake killed", "worker killed"])
def test_next_run_recovers(expected_coefficients, fault):
    run = start_process(
        *RUN_COMMAND,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    workers = wait_until_fitting(run)
    if fault == "ctrl-c":
        os.killpg(run.pid, signal.SIGINT)
    else:
        for process in workers if fault == "worker killed" else [run]:
            process.kill()
    output = run.communicate(timeout=60)[0]
    assert run.returncode and "Traceback" not in output and "RuleException" not in output, output
    time.sleep(0.3)
    assert workers and not any(map(is_alive, workers))
    run_gramfit()
    assert Path("out/coefficients.csv").read_bytes() == expected_coefficients


@pytest.mark.slow
def test_run_recovers_from_a_kill_before_snakemake_marks_the_job(expected_coefficients):
    process = start_process(*RUN_COMMAND)
    wait_until_fitting(process)
    process.kill()
    process.communicate(timeout=60)
    shutil.rmtree(".snakemake/incomplete")
    run_gramfit()
    assert Path("out/coefficients.csv").read_bytes() == expected_coefficients

    # Simulate such a kill while an export is being regenerated.
    specs = Path("out/models/m/specs.csv")
    original_bytes = specs.read_bytes()
    specs.write_bytes(original_bytes[:100])
    Path("out/.work/models/m/exports/specs.state").unlink()
    run_gramfit()
    assert specs.read_bytes() == original_bytes


@pytest.mark.slow
def test_run_that_stops_early_leaves_no_stale_results(data):
    data.to_csv("d.csv", index=False)
    models = {name: {"dataset": "d", "formula": "y ~ x", "plots": False} for name in "ab"}
    write_config({"datasets": {"d": {"source": "d.csv"}}, "models": models})
    run_gramfit()
    models["a"]["formula"] = "y ~ z"
    write_config({"datasets": {"d": {"source": "d.csv"}}, "models": models})
    Path("results/.work/models/a/fit.partial").mkdir()  # so not even a failure can be saved
    run_command(*RUN_COMMAND, fails=True)
    backup_directories = {
        path.parent.name for path in Path("results/previous").rglob("coefficients.csv")
    }
    shutil.rmtree("results/previous")
    tables = [path.parent.name for path in Path("results").rglob("coefficients.csv")]
    assert tables == ["b"] and not Path("results/index.html").exists()
    assert backup_directories == {"previous", "a"}


@pytest.mark.slow
def test_run_recovers_from_a_full_disk(expected_coefficients):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (60_000, 60_000))

    assert (
        "disk is full"
        in run_command(*RUN_COMMAND, fails=True, preexec_fn=limit_file_size).splitlines()[-1]
    )
    run_gramfit()
    assert Path("out/coefficients.csv").read_bytes() == expected_coefficients


@pytest.mark.slow
@pytest.mark.parametrize("max_file_bytes", [0, 300])
def test_disk_too_full_for_logs_and_states_gives_no_traceback(
    expected_coefficients, max_file_bytes
):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes, max_file_bytes))

    output = run_command(*RUN_COMMAND, fails=True, preexec_fn=limit_file_size)
    assert "disk is full" in output and 'File "' not in output, output
    run_gramfit()
    assert Path("out/coefficients.csv").read_bytes() == expected_coefficients


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize("arguments", ["schema", "fit d.csv y~x"])
@pytest.mark.slow
def test_full_disk_on_standard_output_gives_one_error_line(data, arguments):
    data.to_csv("d.csv", index=False)
    output = run_command("sh", "-c", f"gramfit {arguments} > /dev/full", fails=True)
    assert output == f"gramfit {arguments.split()[0]}: {DISK_FULL}\n"


# Sends SIGINT to the process group on the import of one module. Like an extension module that is
# interrupted while it initialises, it converts KeyboardInterrupt to another exception.
INTERRUPTING_SITECUSTOMIZE = """
import os, signal, sys, time

class InterruptingFinder:
    def find_spec(self, name, *_):
        if name == {module!r} and (sys.argv[0] == "-c") == {in_worker}:
            try:
                os.killpg(0, signal.SIGINT)
                time.sleep(0.5)
            except KeyboardInterrupt:
                raise ImportError("initialization failed")

sys.meta_path.insert(0, InterruptingFinder())
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "module", "in_worker"),
    [
        (RUN_COMMAND, "gramfit.jobs.workers", False),
        (RUN_COMMAND, "snakemake.cli", False),
        (RUN_COMMAND, "gramfit.jobs.runner", False),
        (RUN_COMMAND, "gramfit.jobs.worker_main", True),
        (("snakemake", "-c2", "-s", ROOT / "workflow/Snakefile"), "gramfit.jobs.project", False),
        (("gramfit", "fit", "d.csv", "y ~ x"), "pydantic", False),
        (("gramfit", "fit", "d.csv", "y ~ x"), "gramfit.fitting.driver", False),
    ],
)
def test_ctrl_c_during_imports_gives_no_traceback(data, monkeypatch, arguments, module, in_worker):
    write_small_project(data)
    source = INTERRUPTING_SITECUSTOMIZE.format(module=module, in_worker=in_worker)
    Path("sitecustomize.py").write_text(source)
    monkeypatch.setenv("PYTHONPATH", str(Path.cwd()), prepend=os.pathsep)
    process = start_process(
        *arguments,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    output = process.communicate(timeout=120)[0]
    assert process.returncode == -signal.SIGINT and 'File "' not in output, output


def write_small_project(data, formula="y ~ x"):
    data.to_csv("d.csv", index=False)
    model = {"dataset": "d", "formula": formula, "plots": False}
    write_config({"datasets": {"d": {"source": "d.csv"}}, "models": {"m": model}})


@pytest.mark.slow
def test_touch_neither_blocks_a_later_run_nor_marks_a_job_as_done(data):
    for formula, coefficient_count in [("y ~ x", 2), ("y ~ x + z", 3)]:
        write_small_project(data, formula)
        run_gramfit("--touch")
        run_gramfit()
        assert len(WrittenTables(Path("results")).coefficients) == coefficient_count
    assert not Path("results/previous").exists()


STORAGE_PLUGIN = """
from snakemake_interface_storage_plugins import storage_object, storage_provider

class StorageProvider(storage_provider.StorageProviderBase):
    @classmethod
    def is_valid_query(cls, query):
        return storage_provider.StorageQueryValidationResult(query, valid=True)

class StorageObject(storage_object.StorageObjectRead, storage_object.StorageObjectWrite):
    pass

StorageProvider.__abstractmethods__ = frozenset()
"""


@pytest.mark.parametrize(
    "flags",
    [["--all-temp"], ["--default-storage-provider", "mock", "--default-storage-prefix", "remote"]],
)
@pytest.mark.slow
def test_flags_that_delete_or_move_outputs_are_refused(data, monkeypatch, flags):
    write_small_project(data)
    Path("snakemake_storage_plugin_mock").mkdir()
    Path("snakemake_storage_plugin_mock/__init__.py").write_text(STORAGE_PLUGIN)
    monkeypatch.setenv("PYTHONPATH", str(Path.cwd()), prepend=os.pathsep)
    assert f"gramfit does not support {flags[0]}" in run_gramfit(*flags, fails=True)
    assert not Path("results").exists()


@pytest.mark.slow
def test_second_run_does_not_disturb_the_first(expected_coefficients):
    process = start_process(*RUN_COMMAND)
    workers = wait_until_fitting(process)
    for worker in workers:
        worker.suspend()
    try:
        assert "Another run" in run_gramfit(fails=True)
    finally:
        for worker in workers:
            worker.resume()
    process.communicate(timeout=120)
    assert (
        process.returncode == 0
        and Path("out/coefficients.csv").read_bytes() == expected_coefficients
    )


# Sends SIGTERM while the scheduler holds its lock and a job is running.
SIGTERM_UNDER_LOCK = f"""
include: {str(ROOT / "workflow/Snakefile")!r}

import signal, time
from snakemake.scheduling.job_scheduler import JobScheduler

def finish_jobs(scheduler, finish=JobScheduler._finish_jobs):
    if any(job.rule.name == "fit" for job in scheduler.running):
        while not Path("go").exists():
            time.sleep(0.01)
        signal.raise_signal(signal.SIGTERM)
    finish(scheduler)

def run(scheduler, jobs, run=JobScheduler.run, **options):
    run(scheduler, jobs, **options)
    scheduler._open_jobs.release()

JobScheduler._finish_jobs, JobScheduler.run = finish_jobs, run
"""


@pytest.mark.slow
def test_sigterm_ends_a_run_without_waiting_for_its_jobs(expected_coefficients):
    Path("Snakefile").write_text(SIGTERM_UNDER_LOCK)
    process = start_process("snakemake", "all", "--cores", "2", "--force-use-threads")
    workers = wait_until_fitting(process)
    Path("go").touch()
    try:
        output = process.communicate(timeout=30)[0]
    finally:
        process.kill()
    assert process.returncode and "told to stop" in output and "Traceback" not in output, output
    assert workers and not any(map(is_alive, workers))
    run_gramfit()
    assert Path("out/coefficients.csv").read_bytes() == expected_coefficients


@pytest.mark.parametrize("error_code", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_file_system_without_flock_still_has_a_lock_that_ends_with_its_process(
    error_code, monkeypatch
):
    def fail_flock(*_):
        raise OSError(error_code, os.strerror(error_code))

    monkeypatch.setattr("fcntl.flock", fail_flock)
    crash_script = (
        "import fcntl, os, pathlib\n"
        f"def no_flock(*_): raise OSError({error_code}, '')\n"
        "from gramfit.jobs.run_lock import lock_directory\n"
        "fcntl.flock = no_flock; lock = lock_directory(pathlib.Path('work')); os._exit(0)"
    )
    assert run_command(sys.executable, "-c", crash_script) == ""
    with lock_directory(Path("work")), pytest.raises(GramfitError, match="Another run"):
        lock_directory(Path("work"))
