"""The workloads: seeded data, gramfit's config, and the peer that does the same work."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

TableGenerator = Callable[[np.random.Generator, int], pl.DataFrame]
CHUNK_ROWS = 500_000


@dataclass(frozen=True)
class Workload:
    """One benchmark: its data, its models, the peer script and the targets."""

    row_count: int
    generate: TableGenerator
    models: dict[str, dict[str, Any]]
    peer: str
    min_speedup: float  # over the peer
    file: str = ""  # for a file that several workloads share
    selected_columns: str = ""  # if set, the peer is also timed reading only these columns
    tolerance: float = 1e-6  # where the peer's own iteration stops
    dataset: dict[str, Any] = field(default_factory=dict)  # keys besides its source
    lookups: dict[str, Callable[[], pl.DataFrame]] = field(default_factory=dict)  # small datasets
    chunk_rows: int = CHUNK_ROWS  # rows generated at once


def write_csv(
    path: Path, generate: TableGenerator, row_count: int, chunk_rows: int = CHUNK_ROWS
) -> None:
    rng = np.random.default_rng(2027)
    partial_path = path.with_suffix(".partial")
    with partial_path.open("wb") as file:
        for start in range(0, row_count, chunk_rows):
            chunk = generate(rng, min(chunk_rows, row_count - start))
            chunk.write_csv(file, include_header=not start, float_precision=6)
    partial_path.rename(path)


def list_predictor_names(predictor_count: int) -> list[str]:
    return [f"x{index}" for index in range(1, predictor_count + 1)]


def generate_numeric_table(
    rng: np.random.Generator, row_count: int, predictor_count: int
) -> pl.DataFrame:
    """Generate correlated, uncentered predictors (every fourth inert) and a heteroskedastic y."""
    column_indices = np.arange(predictor_count)
    x = rng.normal(size=(row_count, predictor_count)) + 0.6 * rng.normal(size=(row_count, 1))
    noise = rng.normal(size=row_count) * (1 + 0.5 * abs(x[:, 0]))
    x = x * (1 + column_indices % 3) + column_indices
    y = 2 + x @ (np.cos(column_indices) * (column_indices % 4 != 3)) + 2 * noise
    return pl.DataFrame(x, list_predictor_names(predictor_count)).with_columns(y=y)


def _generate_wide_panel(rng: np.random.Generator, row_count: int) -> pl.DataFrame:
    """24 columns, of which `tall` uses 22, `panel` 13 and `groups` 7."""
    region, sector = rng.integers(12, size=row_count), rng.integers(20, size=row_count)
    worker, firm = rng.integers(1_000_000, size=row_count), rng.integers(5_000, size=row_count)
    effects = np.sin(worker) + np.cos(firm)
    return generate_numeric_table(rng, row_count, 19).with_columns(
        y=pl.col("y") + 0.3 * region - 0.1 * sector + 2 * effects,
        x1=pl.col("x1") + effects,
        region="region" + pl.Series(region).cast(pl.String),
        sector="sector" + pl.Series(sector).cast(pl.String),
        worker=worker,
        firm=firm,
    )


def _generate_chain(rng: np.random.Generator, row_count: int) -> pl.DataFrame:
    """Each worker has ten neighbouring firms, so the firms form a ring."""
    row = np.arange(row_count)
    worker, firm, year = row // 10, row % 13_043, row % 10
    effects = np.sin(worker) + np.cos(firm) + 0.1 * year
    return generate_numeric_table(rng, row_count, 2).with_columns(
        y=pl.col("y") + effects, x1=pl.col("x1") + effects, worker=worker, firm=firm, year=year
    )


def _generate_instrumented(rng: np.random.Generator, row_count: int) -> pl.DataFrame:
    firm, (z1, z2, demand) = rng.integers(5_000, size=row_count), rng.normal(size=(3, row_count))
    table = generate_numeric_table(rng, row_count, 8).with_columns(z1=z1, z2=z2, firm=firm)
    price = 0.3 * pl.col("x1") + 0.5 * z1 - 0.3 * z2 + demand + np.cos(firm)
    return table.with_columns(price=price, y=pl.col("y") - price + 2 * demand + np.sin(firm))


def _generate_genes(rng: np.random.Generator, row_count: int) -> pl.DataFrame:
    """Log expression, with a mean and a spread for each gene. One in twenty responds to x1."""
    table, gene_count = generate_numeric_table(rng, row_count, 6).drop("y"), 20_000
    values = rng.normal(size=(gene_count, row_count)) * rng.uniform(0.3, 1.5, (gene_count, 1))
    values += rng.normal(8, 2, (gene_count, 1))
    values[::20] += 0.1 * table["x1"].to_numpy()
    values[rng.random(values.shape) < 0.01] = np.nan
    genes = (
        pl.Series(f"g{index}", expression, nan_to_null=True)
        for index, expression in enumerate(values, 1)
    )
    return table.hstack(list(genes))


def _generate_firm_years(rng: np.random.Generator, row_count: int) -> pl.DataFrame:
    """A shuffled 95% of the years 2000 to 2019 of each firm."""
    firm, year = np.divmod(rng.permutation(row_count * 20 // 19)[:row_count], 20)
    sales = rng.lognormal(3, 1, row_count)
    return generate_numeric_table(rng, row_count, 3).with_columns(
        y=pl.col("y") + np.sin(firm) + 0.1 * year + 0.01 * sales,
        firm=firm,
        year=2000 + year,
        industry="industry" + pl.Series(firm % 50).cast(pl.String),
        sales=sales,
    )


def _generate_prices() -> pl.DataFrame:
    industry, year = np.divmod(np.arange(1000), 20)
    industries = "industry" + pl.Series(industry).cast(pl.String)
    return pl.DataFrame(
        {"industry": industries, "year": 2000 + year, "cpi": 1 + industry * year / 1000}
    )


def _generate_binary(rng: np.random.Generator, row_count: int) -> pl.DataFrame:
    """A logistic response to 19 numbers and two categories, with about a third of events."""
    region, sector = rng.integers(12, size=row_count), rng.integers(20, size=row_count)
    table = generate_numeric_table(rng, row_count, 19).drop("y")
    x = table.to_numpy() - np.arange(19)
    eta = x @ (0.15 * np.cos(np.arange(19))) + 0.1 * region - 0.05 * sector - 1
    return table.with_columns(
        y=(rng.logistic(size=row_count) < eta).astype(np.int8),
        region="region" + pl.Series(region).cast(pl.String),
        sector="sector" + pl.Series(sector).cast(pl.String),
    )


def _generate_trade_flows(rng: np.random.Generator, row_count: int) -> pl.DataFrame:
    """Overdispersed flows between 200 countries in each of 40 years, many of them zero."""
    pair, year = np.divmod(np.arange(row_count), 40)
    origin, target = np.divmod(pair, 199)
    target += target >= origin
    sizes = rng.normal(size=(2, 200, 1)) + np.cumsum(rng.normal(0.02, 0.05, (2, 200, 40)), axis=2)
    closeness, agreement_year = rng.normal(size=pair[-1] + 1), rng.integers(120, size=pair[-1] + 1)
    agreement = (year >= (agreement_year - 10 * closeness)[pair]).astype(np.int8)
    tariff = rng.gamma(2, 0.05, row_count) * (1 - 0.5 * agreement)
    eta = sizes[0, origin, year] + sizes[1, target, year] + closeness[pair]
    mean = np.exp(eta + 0.3 * agreement - 2 * tariff) * rng.gamma(4, 0.25, row_count)
    columns = {"origin": origin, "target": target, "year": 1980 + year, "agreement": agreement}
    return pl.DataFrame(columns | {"tariff": tariff, "flow": rng.poisson(mean)})


def _generate_growth_curves(rng: np.random.Generator, row_count: int) -> pl.DataFrame:
    """Twenty visits for each subject, whose intercept and slope are correlated."""
    subject, visit = np.divmod(np.arange(row_count), 20)
    time = visit + rng.uniform(-0.5, 0.5, row_count)
    intercept, slope = rng.normal(size=(2, subject[-1] + 1))
    effects = 5 * intercept[subject] + (0.5 + 0.2 * intercept + 0.4 * slope)[subject] * time
    table = generate_numeric_table(rng, row_count, 5)
    return table.with_columns(y=pl.col("y") + effects, time=time, subject=subject)


def _generate_ratings(rng: np.random.Generator, row_count: int) -> pl.DataFrame:
    """About twenty ratings by each rater, of 1,500 items."""
    rater, item = rng.integers(row_count // 20, size=row_count), rng.integers(1_500, size=row_count)
    effects = rng.normal(0, 3, row_count // 20)[rater] + rng.normal(0, 2, 1_500)[item]
    table = generate_numeric_table(rng, row_count, 5)
    return table.with_columns(y=pl.col("y") + effects, rater=rater, item=item)


def join_terms(terms: list[str]) -> str:
    return " + ".join(terms)


SMALL_TERMS = [
    list(terms)
    for size in (1, 3)
    for terms in itertools.combinations(list_predictor_names(8), size)
][:40]

WORKLOADS = {
    "tall": Workload(
        10_000_000,
        _generate_wide_panel,
        {
            "m": {
                "formula": f"y ~ {join_terms(list_predictor_names(19))} + region + sector",
                "vcov": "HC1",
            }
        },
        "tall.R",
        min_speedup=3,
        file="wide_panel",
        selected_columns=",".join([*list_predictor_names(19), "y", "region", "sector"]),
    ),
    "study": Workload(
        2_000_000,
        lambda rng, row_count: generate_numeric_table(rng, row_count, 10),
        {
            "m": {
                "formula": "y ~ x1 + x2 + $controls",
                "grid": {"controls": {"subsets": list_predictor_names(10)[2:]}},
                "cv": {"folds": 10},
            }
        },
        "study.R",
        min_speedup=30,
    ),
    "small": Workload(
        600,
        lambda rng, row_count: generate_numeric_table(rng, row_count, 8),
        {"_".join(terms): {"formula": f"y ~ {join_terms(terms)}"} for terms in SMALL_TERMS},
        "small.py",
        min_speedup=2,
    ),
    "panel": Workload(
        10_000_000,
        _generate_wide_panel,
        {
            "m": {
                "formula": f"y ~ {join_terms(list_predictor_names(10))} | worker + firm",
                "vcov": {"cluster": "worker"},
            }
        },
        "panel.R",
        min_speedup=2,
        file="wide_panel",
        selected_columns=",".join([*list_predictor_names(10), "y", "worker", "firm"]),
    ),
    "groups": Workload(
        10_000_000,
        _generate_wide_panel,
        {"m": {"formula": f"y ~ {join_terms(list_predictor_names(5))}", "by": "firm"}},
        "groups.R",
        min_speedup=1.2,
        file="wide_panel",
        selected_columns=",".join([*list_predictor_names(5), "y", "firm"]),
    ),
    "chain": Workload(
        3_000_000,
        _generate_chain,
        {"m": {"formula": "y ~ x1 + x2 | worker + firm + year", "vcov": {"cluster": "worker"}}},
        "chain.py",
        min_speedup=1.5,
        chunk_rows=3_000_000,
    ),
    "instrument": Workload(
        10_000_000,
        _generate_instrumented,
        {
            "m": {
                "formula": f"y ~ {join_terms(list_predictor_names(8))} | firm | price ~ z1 + z2",
                "vcov": {"cluster": "firm"},
            }
        },
        "instrument.R",
        min_speedup=3,
    ),
    "prepared": Workload(
        9_500_000,
        _generate_firm_years,
        {
            "m": {
                "formula": "y ~ share + before + x1 + x2 | firm + year",
                "vcov": {"cluster": "firm"},
            }
        },
        "prepared.R",
        min_speedup=1.2,
        dataset={
            "panel": {"unit": "firm", "time": "year"},
            "steps": [
                {"join": {"dataset": "prices", "by": ["industry", "year"]}},
                {
                    "derive": {
                        "real": "sales / cpi",
                        "share": "1e6 * real / sum(real, by=year)",
                        "before": "lag(x1)",
                    }
                },
            ],
        },
        lookups={"prices": _generate_prices},
        chunk_rows=9_500_000,
    ),
    "screen": Workload(
        2_000,
        _generate_genes,
        {"m": {"formula": f'columns("g*") ~ {join_terms(list_predictor_names(6))}', "focus": "x1"}},
        "screen.R",
        min_speedup=1.2,
    ),
    "lasso": Workload(
        2_000_000,
        lambda rng, row_count: generate_numeric_table(rng, row_count, 19),
        {"m": {"formula": "y ~ .", "lasso": "path", "cv": 10}},
        "lasso.R",
        min_speedup=10,
        tolerance=1e-2,
    ),
    "logit": Workload(
        5_000_000,
        _generate_binary,
        {
            "m": {
                "formula": f"y ~ {join_terms(list_predictor_names(19))} + region + sector",
                "family": "binomial",
            }
        },
        "logit.py",
        min_speedup=3,
        tolerance=1e-3,
    ),
    "gravity": Workload(
        200 * 199 * 40,
        _generate_trade_flows,
        {
            "m": {
                "formula": "flow ~ agreement + tariff | origin^year + target^year + origin^target",
                "family": "poisson",
                "vcov": {"cluster": "origin^target"},
            }
        },
        "gravity.R",
        min_speedup=1,
        tolerance=1e-4,
        chunk_rows=200 * 199 * 40,
    ),
    "growth": Workload(
        2_000_000,
        _generate_growth_curves,
        {"m": {"formula": f"y ~ time + {join_terms(list_predictor_names(5))} + (time | subject)"}},
        "growth.py",
        min_speedup=1.5,
        tolerance=1e-3,
        chunk_rows=2_000_000,
    ),
    "crossed": Workload(
        1_000_000,
        _generate_ratings,
        {"m": {"formula": f"y ~ {join_terms(list_predictor_names(5))} + (1 | rater) + (1 | item)"}},
        "crossed.R",
        min_speedup=4,
        tolerance=1e-3,
        chunk_rows=1_000_000,
    ),
}
