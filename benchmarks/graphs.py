"""Times `gramfit.fit` against pyfixest's LSMR solver, on fixed effects of varied connectivity.

Each fit runs in its own process, and is timed from an in-memory pandas frame to its coefficients.
The memory is that process's peak, including the frame.
"""

import argparse
import json
import signal
import sys
import tempfile
import time
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from measure import INTERPRETERS, Cost, measure_command
from shapes import SHAPES

TOLERANCE = 1e-6  # pyfixest's iteration stops well before gramfit's
MAX_MEGABYTES = 1500
WARM_UP_ROWS = 5_000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", metavar="shape", help=", ".join(SHAPES))
    parser.add_argument("--rows", type=float, nargs="+", default=[1e6, 1e7], help="such as 1e6")
    parser.add_argument("--limit", type=int, default=25, help="seconds for each fit")
    parser.add_argument("--no-peer", action="store_true", help="time only gramfit")
    parser.add_argument("--run", choices=FITTERS, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.run:
        return run_timed_fit(options.run, options.limit)
    if unknown := set(options.shapes) - set(SHAPES):
        parser.error(f"no such shape: {', '.join(sorted(unknown))}")
    print("| shape | rows | gramfit | pyfixest | speed-up | largest difference |")
    print("| --- | --- | --- | --- | --- | --- |")
    targets_met = [
        compare_libraries(shape, int(row_count), options.limit, not options.no_peer)
        for row_count in options.rows
        for shape in options.shapes or SHAPES
    ]
    sys.exit(not all(targets_met))


@dataclass(frozen=True)
class FitMeasurement:
    cost: Cost
    coefficients: list[list[float]] | None = None  # each slope's estimate and standard error
    failure: str = ""

    def __str__(self) -> str:
        return self.failure or str(self.cost)


def compare_libraries(shape: str, row_count: int, timeout_seconds: int, with_peer: bool) -> bool:
    with tempfile.TemporaryDirectory() as directory_name:
        write_columns(Path(directory_name), shape, row_count)
        gramfit_result = measure_fit("gramfit", Path(directory_name), timeout_seconds)
        peer_result = (
            measure_fit("pyfixest", Path(directory_name), timeout_seconds) if with_peer else None
        )
    speed_up = ""
    difference_text = ""
    meets_targets = (
        bool(gramfit_result.coefficients) and gramfit_result.cost.megabytes <= MAX_MEGABYTES
    )
    if gramfit_result.coefficients and peer_result and peer_result.coefficients:
        actual, expected = np.array(gramfit_result.coefficients), np.array(peer_result.coefficients)
        difference = (abs(actual - expected) / np.maximum(abs(expected), expected[:, 1:])).max()
        speed_up = f"{peer_result.cost.seconds / gramfit_result.cost.seconds:.1f}×"
        difference_text = f"{difference:.0e}"
        meets_targets &= bool(difference < TOLERANCE)
    print(
        f"| `{shape}` | {row_count:,} | {gramfit_result} | {peer_result or ''} | "
        f"{speed_up} | {difference_text} |",
        flush=True,
    )
    return meets_targets


def write_columns(directory: Path, shape: str, row_count: int) -> None:
    rng = np.random.default_rng(2027)
    columns = SHAPES[shape](rng, row_count)
    effects = np.sin(columns["worker"]) + np.cos(columns["firm"])
    x1, x2, noise = rng.normal(size=(3, row_count))
    x1 += effects
    for name, values in (columns | {"x1": x1, "x2": x2, "y": x1 - x2 + effects + noise}).items():
        np.save(directory / name, values.astype(np.int32) if values.dtype.kind == "i" else values)


def measure_fit(library: str, directory: Path, timeout_seconds: int) -> FitMeasurement:
    script, result_path = str(Path(__file__).resolve()), directory / f"{library}.json"
    try:
        command = [INTERPRETERS[library], script, "--run", library, "--limit", str(timeout_seconds)]
        cost = measure_command(command, directory)
    except SystemExit as error:
        started = json.loads(result_path.read_text()) if result_path.exists() else time.time()
        if time.time() - started >= timeout_seconds:
            return FitMeasurement(Cost(timeout_seconds, 0), failure=f"over {timeout_seconds} s")
        print(error, file=sys.stderr)
        return FitMeasurement(Cost(0, 0), failure="failed")
    seconds, coefficients = json.loads(result_path.read_text())
    return FitMeasurement(replace(cost, seconds=seconds), coefficients)


def run_timed_fit(library: str, timeout_seconds: int) -> None:
    """Fit in this child process. Write the start time, then the duration and coefficients."""
    files, result_path = sorted(Path().glob("*.npy")), Path(f"{library}.json")
    frame = pd.DataFrame({path.stem: np.load(path) for path in files}, copy=False)
    effect_names = [name for name in ("worker", "firm", "year", "industry") if name in frame]
    formula, module = f"y ~ x1 + x2 | {' + '.join(effect_names)}", import_module(library)
    FITTERS[library](module, "y ~ x1 + x2 | worker", frame[:WARM_UP_ROWS])  # for its imports
    result_path.write_text(json.dumps(time.time()))
    signal.alarm(timeout_seconds)  # which ends the process even inside compiled code
    started = time.perf_counter()
    coefficients = FITTERS[library](module, formula, frame)
    signal.alarm(0)
    result_path.write_text(
        json.dumps([time.perf_counter() - started, coefficients.to_numpy().tolist()])
    )


def fit_with_gramfit(gramfit: Any, formula: str, frame: pd.DataFrame) -> Any:
    keys = {key: name for key, name in (("weights", "weight"), ("by", "group")) if name in frame}
    table = gramfit.fit(formula, frame, vcov={"cluster": "worker"}, **keys).coefficients
    return table[["estimate", "std_error"]]


def fit_with_pyfixest(pyfixest: Any, formula: str, frame: pd.DataFrame) -> Any:
    keys = {"vcov": {"CRV1": "worker"}, "weights": "weight" if "weight" in frame else None}
    groups = (rows for _, rows in frame.groupby("group")) if "group" in frame else [frame]
    fits = (
        pyfixest.feols(formula, rows, demeaner=pyfixest.LsmrDemeaner(), **keys) for rows in groups
    )
    return pd.concat([fit.tidy()[["Estimate", "Std. Error"]] for fit in fits])


FITTERS = {"gramfit": fit_with_gramfit, "pyfixest": fit_with_pyfixest}

if __name__ == "__main__":
    main()
