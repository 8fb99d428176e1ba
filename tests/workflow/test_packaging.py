"""Installing gramfit from a wheel, and using it as a Snakemake module."""

import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pandas as pd
import pytest

from harness import ROOT, run_command, run_gramfit


@pytest.mark.slow
def test_wheel_works_outside_the_checkout(tmp_path):
    run_command(
        sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", str(tmp_path), cwd=ROOT
    )
    (wheel,) = tmp_path.glob("*.whl")
    run_command(
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-index",
        "--target",
        "site",
        str(wheel),
    )
    # -S hides the development install, and the path brings back only the libraries.
    paths = os.pathsep.join([str(tmp_path / "site"), sysconfig.get_path("purelib")])

    def run_installed(*arguments, directory="."):
        arguments = [sys.executable, "-S", str(tmp_path / "site/bin/gramfit"), *arguments]
        return subprocess.run(
            arguments,
            cwd=directory,
            env=os.environ | {"PYTHONPATH": paths},
            capture_output=True,
            text=True,
        )

    assert run_installed("init", "study").returncode == 0
    run = run_installed("run", "--cores", "4", directory="study")
    assert run.returncode == 0 and "H = 600.054" in run.stderr, run.stderr
    (snakefile := tmp_path / "site/gramfit/bundled/workflow/Snakefile").unlink()
    assert str(snakefile) in run_installed("run", "--cores", "1", directory="study").stderr
    assert "exists already" in run_installed("init", "study").stderr


@pytest.mark.slow
def test_broken_or_absent_config_gets_a_plain_message():
    assert "gramfit init" in run_gramfit(fails=True)
    Path("c.yaml").write_text("models:\n  a: [\n", "utf-16")
    assert "c.yaml, line 3" in run_gramfit("--configfile", "c.yaml", fails=True)


@pytest.mark.slow
def test_workflow_runs_as_a_module(data):
    data.to_csv("d.csv", index=False)
    snakefile = f"""
study = {{"results": "out", "datasets": {{"d": {{"source": "d.csv"}}}},
          "models": {{"m": {{"dataset": "d", "formula": config["formula"], "plots": False}}}}}}

module gramfit:
    snakefile: {str(ROOT / "workflow/Snakefile")!r}
    config: study

use rule * from gramfit as gramfit_*

rule copy:
    default_target: True
    input: "out/coefficients.csv", rules.gramfit_all.input
    output: "copy.csv"
    shell: "cp {{input[0]}} {{output}}"
"""
    Path("Snakefile").write_text(snakefile)
    run = "snakemake", "--cores", "2", "--force-use-threads", "--config"
    run_command(*run, "formula=y ~ x")
    assert list(pd.read_csv("copy.csv").term) == ["Intercept", "x"]
    assert "no column 'xx'" in run_command(*run, "formula=y ~ xx", fails=True)
