"""A command's wall time and the peak private memory of its process tree. Linux only."""

import contextlib
import json
import re
import shutil
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
import yaml

BIN_DIRECTORY = Path(sys.executable).parent
PEER_PYTHON = str(Path(__file__).parents[1] / ".venv-peers/bin/python")  # see the Makefile
INTERPRETERS = {"gramfit": sys.executable, "pyfixest": PEER_PYTHON}
CORES_ARGUMENTS = ("--cores", "4")

_FIT_SCRIPT = """
import json, sys
import gramfit

dataset, keys = json.loads(sys.argv[1])
model = gramfit.fit(data=dataset, datasets={"d": dataset} if "predict" in keys else {}, **keys)
model.coefficients, model.metrics
tables = {"predict": "predictions", "means": "means", "slopes": "slopes", "focus": "screen"}
[model.table(table) for key, table in tables.items() if key in keys]
if keys.get("export") == "fitted":
    model.fitted
if keys.get("export") == "model":
    model.save("model.gramfit")
"""


@dataclass(frozen=True, order=True)
class Cost:
    seconds: float
    megabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.megabytes / 1000:.2f} GB"


def measure_command(command: list[str], directory: Path) -> Cost:
    """Run `command` in `directory`, and return its wall time and peak private memory."""
    with tempfile.TemporaryFile() as output:
        started, peak = time.perf_counter(), 0.0
        process = psutil.Popen(command, cwd=directory, stdout=output, stderr=output)
        while process.poll() is None:
            with contextlib.suppress(psutil.Error, OSError):
                peak = max(
                    peak,
                    sum(map(_read_private_megabytes, [process, *process.children(recursive=True)])),
                )
            time.sleep(0.05)
        seconds = time.perf_counter() - started
        if process.returncode:
            output.seek(0)
            raise SystemExit(f"{' '.join(command)} failed:\n{output.read().decode()[-2000:]}")
    return Cost(seconds, peak)


def _read_private_megabytes(process: psutil.Process) -> float:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return sum(map(int, re.findall(r"Rss(?:Anon|Shmem):\s+(\d+)", status))) * 1024 / 1e6


def run_gramfit(
    directory: Path, config: dict[str, Any], is_cold: bool = True, use_snakemake: bool = False
) -> Cost:
    """Measure `gramfit run` on `config`, or `snakemake` in the checkout if `use_snakemake`."""
    if is_cold:
        for name in ("results", ".snakemake"):
            shutil.rmtree(directory / name, ignore_errors=True)
    (directory / "config.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
    command = [str(BIN_DIRECTORY / "gramfit"), "run"]
    if use_snakemake:
        command = [
            str(BIN_DIRECTORY / "snakemake"),
            "-s",
            str(Path(__file__).parents[1] / "Snakefile"),
        ]
    return measure_command([*command, "--configfile", "config.yaml", *CORES_ARGUMENTS], directory)


def run_python(directory: Path, dataset: dict[str, Any], model: dict[str, Any]) -> Cost:
    """Measure a new process that fits `model` and builds its tables, but draws no figure."""
    return measure_command(
        [sys.executable, "-c", _FIT_SCRIPT, json.dumps([dataset, model])], directory
    )
