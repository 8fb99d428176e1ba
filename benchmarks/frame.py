"""Times `gramfit.fit` on a pandas frame beside `pyfixest.feols`, each in a warm process."""

import json
import statistics
import subprocess
import sys
import timeit
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
lazy import pyfixest  # each library is installed in only one of the two environments

from measure import INTERPRETERS
from workloads import generate_numeric_table, join_terms, list_predictor_names
lazy import gramfit

FORMULA = f"y ~ {join_terms(list_predictor_names(10))} + region"
# By row count: the minimum speed-up over the peer, and the number of timed repeats.
SIZES = {1_000: (1, 200), 2_000_000: (3, 7)}
TOLERANCE = 1e-8


def make_frame(row_count: int) -> pd.DataFrame:
    rng = np.random.default_rng(2027)
    table, region = generate_numeric_table(rng, row_count, 10), rng.integers(8, size=row_count)
    frame = pd.DataFrame({column.name: column.to_numpy() for column in table})
    return frame.assign(y=frame.y + 0.3 * region, region=[f"region{code}" for code in region])


def fit_with_gramfit(frame: pd.DataFrame) -> Any:
    return gramfit.fit(FORMULA, frame, vcov="HC1").coefficients[["estimate", "std_error"]]


def fit_with_pyfixest(frame: pd.DataFrame) -> Any:
    return pyfixest.feols(FORMULA, frame, vcov="HC1").tidy()[["Estimate", "Std. Error"]]


FITTERS = {"gramfit": fit_with_gramfit, "pyfixest": fit_with_pyfixest}


def print_timing(library: str, row_count: int) -> None:
    """Print the median seconds per fit and the coefficient table, as JSON."""
    fit = partial(FITTERS[library], make_frame(row_count))
    table = fit().to_numpy().tolist()  # also warms the process up
    seconds = timeit.repeat(fit, "gc.enable()", repeat=SIZES[row_count][1], number=1)
    print(json.dumps([statistics.median(seconds), table]))


def compare_libraries(row_count: int) -> bool:
    """Print one row of the results table, and return whether the targets are met."""
    (gramfit_time, actual), (peer_time, expected) = (
        json.loads(subprocess.check_output([python, __file__, library, str(row_count)]))
        for library, python in INTERPRETERS.items()
    )
    expected, min_speedup = np.array(expected), SIZES[row_count][0]
    difference = (abs(actual - expected) / np.maximum(abs(expected), expected[:, 1:])).max()
    ratio = peer_time / gramfit_time
    times = f"{gramfit_time * 1e3:,.1f} ms | {peer_time * 1e3:,.1f} ms"
    print(
        f"| `frame`, {row_count:,} rows | {times} | "
        f"{ratio:.2f}× | {min_speedup}× | {difference:.0e} |"
    )
    return bool(ratio >= min_speedup and difference < TOLERANCE)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        print_timing(sys.argv[1], int(sys.argv[2]))
    else:
        targets_met = [compare_libraries(row_count) for row_count in SIZES]
        sys.exit(not all(targets_met))
