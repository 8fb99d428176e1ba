"""Times each workload beside its peer, and checks that their answers agree."""

import argparse
import shutil
import statistics
import sys
from pathlib import Path

import polars as pl

from measure import PEER_PYTHON, Cost, measure_command, run_gramfit
from workloads import WORKLOADS, Workload, write_csv

BENCHMARK_DIRECTORY = Path(__file__).parent
MAX_MEGABYTES = 1500


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(WORKLOADS), metavar="workload")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    print("| workload | gramfit | peer | speed-up | with `select=` | difference | bar |")
    print("| --- | --- | --- | --- | --- | --- | --- |")
    targets_met = [
        compare_workload(name, WORKLOADS[name], options.repeats) for name in options.names
    ]
    sys.exit(not all(targets_met))


def compare_workload(name: str, workload: Workload, repeat_count: int) -> bool:
    """Print the results row of `workload`, and return whether it meets its targets."""
    directory = BENCHMARK_DIRECTORY / "work" / name
    directory.mkdir(parents=True, exist_ok=True)
    if not (data_path := BENCHMARK_DIRECTORY / "work" / f"{workload.file or name}.csv").exists():
        write_csv(data_path, workload.generate, workload.row_count, workload.chunk_rows)
    (directory / "data.csv").unlink(missing_ok=True)
    (directory / "data.csv").symlink_to(data_path)
    datasets = {"d": {"source": "data.csv"} | workload.dataset}
    for lookup, generate_lookup in workload.lookups.items():
        generate_lookup().write_csv(directory / f"{lookup}.csv")
        datasets[lookup] = {"source": f"{lookup}.csv"}
    models = {model: {"dataset": "d", **keys} for model, keys in workload.models.items()}
    config = {"datasets": datasets, "models": models}
    program = PEER_PYTHON if workload.peer.endswith(".py") else shutil.which("Rscript")
    if not program:
        sys.exit("Rscript is not on the PATH: see docs/benchmarks.md")
    command = [program, str(BENCHMARK_DIRECTORY / "peers" / workload.peer)]
    commands = (
        [command, [*command, workload.selected_columns]] if workload.selected_columns else [command]
    )
    runs = [
        (
            run_gramfit(directory, config),
            *(measure_command(peer_command, directory) for peer_command in commands),
        )
        for _ in range(repeat_count)
    ]
    gramfit_cost, *peer_costs = map(_summarize_costs, zip(*runs))
    ratios = [cost.seconds / gramfit_cost.seconds for cost in peer_costs]
    difference = _compute_max_difference(directory)
    selected_columns_cell = (
        f"{peer_costs[1]}: {ratios[1]:.2f}×" if workload.selected_columns else ""
    )
    cells = (
        gramfit_cost,
        peer_costs[0],
        f"{ratios[0]:.2f}×",
        selected_columns_cell,
        f"{difference:.0e}",
        f"{workload.min_speedup}×",
    )
    print(f"| `{name}` | {' | '.join(map(str, cells))} |", flush=True)
    meets_cost_targets = (
        ratios[0] >= workload.min_speedup and gramfit_cost.megabytes <= MAX_MEGABYTES
    )
    return meets_cost_targets and difference < workload.tolerance


def _summarize_costs(costs: tuple[Cost, ...]) -> Cost:
    """Return the median time and the maximum memory of `costs`."""
    return Cost(
        statistics.median(cost.seconds for cost in costs), max(cost.megabytes for cost in costs)
    )


def _compute_max_difference(directory: Path) -> float:
    """Return the largest relative difference from the peer's estimates and standard errors."""
    expected = pl.read_csv(directory / "peer.csv")
    actual = pl.read_csv(directory / "results/coefficients.csv", infer_schema_length=None)
    keys = [name for name in expected.columns if name not in ("estimate", "std_error")]
    joined = expected.join(actual, on=keys, suffix="_ours")
    if joined.height == expected.height and "std_error" not in expected.columns:  # a penalized fit
        max_difference = (joined["estimate"] - joined["estimate_ours"]).abs().to_numpy().max()
        return float(max_difference / joined["estimate"].abs().to_numpy().max())
    if joined.height != expected.height or joined["std_error_ours"].has_nulls():
        return float("inf")
    differences = [
        (pl.col(name) - pl.col(f"{name}_ours")).abs() for name in ("estimate", "std_error")
    ]
    scale = pl.max_horizontal(pl.col("estimate").abs(), "std_error")
    return float(
        joined.select(
            pl.max_horizontal(differences[0] / scale, differences[1] / pl.col("std_error")).max()
        ).item()
    )


if __name__ == "__main__":
    main()
