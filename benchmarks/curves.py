"""Time 1,000 dose–response curves beside a loop over SciPy's `curve_fit`, and compare answers.

    python benchmarks/curves.py [curve_count]

Both sides start from a data frame in memory, and end with estimates and standard errors.
"""

import sys
import time
from collections.abc import Callable

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.optimize import curve_fit

import gramfit

type FloatArray = NDArray[np.float64]
DOSES = np.repeat(np.geomspace(0.001, 100, 12), 2)
REPEAT_COUNT = 5


def compute_logistic(
    x: FloatArray, bottom: float, top: float, ec50: float, hill: float
) -> FloatArray:
    return np.asarray(bottom + (top - bottom) / (1 + (ec50 / x) ** hill))


def simulate_plate(curve_count: int) -> pl.DataFrame:
    generator = np.random.default_rng(0)
    bottom, top, log_ec50, hill = generator.uniform(
        [0, 80, -1.5, 0.7], [10, 120, 0.5, 1.8], (curve_count, 4)
    ).T[:, :, None]
    means = compute_logistic(DOSES, bottom, top, 10**log_ec50, hill)
    return pl.DataFrame(
        {
            "compound": np.repeat(np.arange(curve_count), len(DOSES)),
            "dose": np.tile(DOSES, curve_count),
            "signal": generator.normal(means, 4).ravel(),
        }
    )


def fit_with_gramfit(plate: pl.DataFrame) -> FloatArray:
    """Return each estimate and its standard error: shape (4 × curves, 2)."""
    result = gramfit.fit("signal ~ dose", plate, curve="logistic4", by="compound")
    return result.table("coefficients").select("estimate", "std_error").to_numpy()


def fit_with_scipy(plate: pl.DataFrame) -> FloatArray:
    """Return the same, from the usual starting values: the extremes, and the half-way dose."""
    results = []
    doses, signals = (plate[name].to_numpy().reshape(-1, len(DOSES)) for name in ("dose", "signal"))
    with np.errstate(invalid="ignore"):
        for x, y in zip(doses, signals):
            low, high = y.min(), y.max()
            start = low, high, x[abs(y - (low + high) / 2).argmin()], 1
            estimates, covariance = curve_fit(compute_logistic, x, y, start)
            results.append(np.column_stack([estimates, np.sqrt(covariance.diagonal())]))
    return np.concatenate(results)


def measure_fit(fit: Callable[[pl.DataFrame], FloatArray], plate: pl.DataFrame) -> FloatArray:
    """Print the least wall and CPU times of `fit`, and return its result."""
    times = []
    for _ in range(REPEAT_COUNT):
        wall_start, cpu_start = time.perf_counter(), time.process_time()
        result = fit(plate)
        times.append((time.perf_counter() - wall_start, time.process_time() - cpu_start))
    wall_seconds, cpu_seconds = np.min(times, 0)
    print(f"{fit.__name__}: {wall_seconds:.3f} s, {cpu_seconds:.3f} s of CPU")
    return result


def main() -> None:
    plate = simulate_plate(int(sys.argv[1]) if sys.argv[1:] else 1000)
    actual, expected = measure_fit(fit_with_gramfit, plate), measure_fit(fit_with_scipy, plate)
    differences = abs(actual - expected).max(1) / expected[:, 1]
    print(f"largest difference: {differences.max():.1e} standard errors")
    if not differences.max() < 0.01:
        sys.exit("the answers differ")


if __name__ == "__main__":
    main()
