"""Seeded tables for the feature benchmarks, and converters to other file formats."""

import gzip
import shutil
from collections.abc import Callable
from pathlib import Path

import numpy as np
import polars as pl
import pyreadstat

from workloads import generate_numeric_table, list_predictor_names


def generate_mixed(rng: np.random.Generator, row_count: int) -> pl.DataFrame:
    def draw_labels(prefix: str, level_count: int) -> pl.Series:
        return prefix + pl.Series(rng.integers(level_count, size=row_count)).cast(pl.String)

    return generate_numeric_table(rng, row_count, 14).with_columns(
        region=draw_labels("r", 8),
        store=draw_labels("s", 1000),
        firm=rng.integers(50_000, size=row_count),
        year=rng.integers(1990, 2020, size=row_count),
        time=np.sort(rng.random(row_count)) * 1e3
        + rng.integers(10**5) * 1e3
        + np.arange(row_count) * 1e-5,
        w=rng.uniform(0.5, 2, row_count),
    )


def generate_wide(rng: np.random.Generator, row_count: int) -> pl.DataFrame:
    return generate_numeric_table(rng, row_count, 2000)


def generate_firm_years(rng: np.random.Generator, row_count: int) -> pl.DataFrame:
    """Return a shuffled ten-year panel with three treated cohorts and a never-treated quarter."""
    firm, year = np.divmod(rng.permutation(row_count), 10)
    start = np.array([3, 5, 7, np.nan])[firm % 4]
    return generate_numeric_table(rng, row_count, 10).with_columns(
        pl.Series("start", start, nan_to_null=True),
        y=pl.col("y") + (year >= start) + np.sin(firm),
        firm=firm,
        year=year,
        state=firm % 51,
    )


def generate_genes(rng: np.random.Generator, gene_count: int) -> pl.DataFrame:
    """Return 200 samples of `gene_count` genes, with 1% of the values missing."""
    values = rng.normal(8, 1, (gene_count, 200))
    values[rng.random(values.shape) < 0.01] = np.nan
    columns = [
        pl.Series(f"g{index}", expression, nan_to_null=True)
        for index, expression in enumerate(values)
    ]
    samples = generate_numeric_table(rng, 200, 3).with_columns(batch=rng.integers(8, size=200))
    return samples.hstack(columns)


def _write_gzip(csv_path: Path, output_path: Path) -> None:
    with csv_path.open("rb") as source, gzip.open(output_path, "wb", compresslevel=1) as compressed:
        shutil.copyfileobj(source, compressed)


def _write_split_files(csv_path: Path, output_path: Path) -> None:
    table = pl.read_csv(csv_path)
    output_path.mkdir()
    for index, part in enumerate(table.iter_slices(-(-table.height // 500))):
        part.write_csv(output_path / f"{index}.csv")


CONVERTERS: dict[str, Callable[[Path, Path], None]] = {
    "gz": _write_gzip,
    "parquet": lambda csv_path, output_path: pl.scan_csv(csv_path).sink_parquet(output_path),
    "commas": lambda csv_path, output_path: pl.scan_csv(csv_path).sink_csv(
        output_path, separator=";", decimal_comma=True
    ),
    "quoted": lambda csv_path, output_path: pl.scan_csv(csv_path).sink_csv(
        output_path, quote_style="non_numeric"
    ),
    "missing": lambda csv_path, output_path: (
        pl.scan_csv(csv_path)
        .with_columns(
            pl.when(pl.col(list_predictor_names(14)) % 1 > 0.01).then(
                pl.col(list_predictor_names(14))
            )
        )
        .sink_csv(output_path, null_value="NA")
    ),
    "dates": lambda csv_path, output_path: (
        pl.scan_csv(csv_path)
        .with_columns(time=pl.from_epoch(pl.col("time").cast(pl.Int64) + pl.col("firm") * 997))
        .sink_csv(output_path, datetime_format="%Y-%m-%d %H:%M:%S")
    ),
    "files": _write_split_files,
    "dta": lambda csv_path, output_path: pyreadstat.write_dta(pl.read_csv(csv_path), output_path),
}
