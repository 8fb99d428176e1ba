import shutil

import numpy as np
import pandas as pd
import pytest
from threadpoolctl import threadpool_limits

from harness import ROOT, WrittenTables, run_command


@pytest.fixture(autouse=True)
def change_to_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True, scope="session")
def limit_blas_threads():
    with threadpool_limits(1):
        yield


@pytest.fixture
def use_large_data_paths(monkeypatch):
    """Return a function that forces double precision, indicator blocks and a shared meat."""

    def enable():
        monkeypatch.setattr("gramfit.tuning.SMALL_PASS_WORK", 0)
        monkeypatch.setattr("gramfit.tuning.MIN_INDICATOR_BLOCK_COLUMNS", 1)
        monkeypatch.setattr(
            "gramfit.passes.shared_meat._is_sharing_cheaper", lambda _, sharing: len(sharing) > 1
        )

    return enable


@pytest.fixture
def data():
    """Return 240 rows of mixed column types, with missing values in `z` and `v`."""
    rng, n = np.random.default_rng(7), 240
    table = pd.DataFrame(
        {
            "x": rng.normal(50, 5, n),
            "z": rng.gamma(2, 1, n),
            "v": rng.normal(0, 1, n),
            "g": rng.choice(["a", "b", "c"], n),
            "h": rng.choice(["north", "south"], n),
            "firm": rng.integers(0, 20, n),
            "year": rng.integers(2000, 2012, n),
            "fold": rng.integers(0, 4, n),
            "t": rng.permutation(n),
            "w": rng.uniform(0.2, 3, n),
            "copies": rng.integers(0, 4, n),
        }
    )
    noise = rng.normal(size=n) * table.z + np.sin(table.firm) + np.cos(table.year)
    table["y"] = 3 + 0.5 * table.x - table.z + (table.g == "b") + noise
    table.loc[::17, "z"] = table.loc[5::23, "v"] = np.nan
    return table


@pytest.fixture(scope="session")
def default_run(tmp_path_factory):
    """Run `snakemake` in a copy of the checkout; return its directory, output and models."""
    directory = tmp_path_factory.mktemp("checkout")
    for name in ("config", "data", "profiles", "workflow"):
        shutil.copytree(ROOT / name, directory / name, ignore=shutil.ignore_patterns("downloads"))
    shutil.copy(ROOT / "Snakefile", directory)
    output = run_command("snakemake", "--cores", "4", cwd=directory)
    models = {path.name: WrittenTables(path) for path in (directory / "results/models").iterdir()}
    return directory, output, models
