"""Generators of fixed effects with different connectivity. Each worker has ten rows."""

from collections.abc import Callable

import numpy as np

from gramfit.arrays import Array

Columns = dict[str, Array]  # the sets of effects, and any `weight` and `group`
Random = np.random.Generator
YEARS = 10


def _get_worker_codes(row_count: int) -> Array:
    return np.arange(row_count) // YEARS


def _get_year_codes(row_count: int) -> Array:
    return np.arange(row_count) % YEARS


def _draw_spells(rng: Random, row_count: int, move_probability: float) -> Array:
    """Return each row's employment spell, given the yearly `move_probability`."""
    return np.asarray(
        np.cumsum((_get_year_codes(row_count) == 0) | (rng.random(row_count) < move_probability))
        - 1
    )


def generate_mixed(rng: Random, row_count: int) -> Columns:
    """Every row's firm is drawn at random."""
    return {
        "worker": _get_worker_codes(row_count),
        "firm": rng.integers(row_count // 100, size=row_count),
    }


def generate_ring(rng: Random, row_count: int) -> Columns:
    """Each year, a worker goes on to the next firm of a circle."""
    return {
        "worker": _get_worker_codes(row_count),
        "firm": np.arange(row_count) % (row_count // 230 | 1),
    }


def generate_path(rng: Random, row_count: int) -> Columns:
    """A single worker joins each firm to the next."""
    return {
        "worker": _get_worker_codes(row_count),
        "firm": (np.arange(row_count) + YEARS // 2) // (2 * YEARS),
    }


def generate_regions(rng: Random, row_count: int) -> Columns:
    """Workers mix among the 500 firms of a region. One row in 10,000 is in the next region."""
    region_count = max(row_count // 50_000, 2)
    region = (_get_worker_codes(row_count) + (rng.random(row_count) < 1e-4)) % region_count
    return {
        "worker": _get_worker_codes(row_count),
        "firm": 500 * region + rng.integers(500, size=row_count),
    }


def generate_movers(rng: Random, row_count: int) -> Columns:
    """Each year 2% of the workers move, among firms of very unequal sizes."""
    spell, sizes = _draw_spells(rng, row_count, 0.02), rng.pareto(1.5, row_count // 50) + 1
    firms = rng.choice(len(sizes), spell[-1] + 1, p=sizes / sizes.sum())
    return {"worker": _get_worker_codes(row_count), "firm": firms[spell]}


def generate_towns(rng: Random, row_count: int) -> Columns:
    """Firms lie on a square map. Each year 20% of the workers move, to a firm near their home."""
    spell, side = _draw_spells(rng, row_count, 0.2), int(np.sqrt(row_count / 50))
    north, east = (
        rng.integers(side - 2, size=row_count // YEARS + 1)[_get_worker_codes(row_count)]
        + rng.integers(3, size=spell[-1] + 1)[spell]
        for _ in range(2)
    )
    return {"worker": _get_worker_codes(row_count), "firm": side * north + east}


def generate_three(rng: Random, row_count: int) -> Columns:
    """The ring graph, with year effects."""
    return generate_ring(rng, row_count) | {"year": _get_year_codes(row_count)}


def generate_four(rng: Random, row_count: int) -> Columns:
    """Few movers, with years, and with industries that one firm in 100 changes halfway."""
    columns = generate_movers(rng, row_count)
    has_changed = (columns["firm"] % 100 == 0) & (_get_year_codes(row_count) >= YEARS // 2)
    return columns | {
        "year": _get_year_codes(row_count),
        "industry": (columns["firm"] // 100 + has_changed) % 300,
    }


def generate_weighted(rng: Random, row_count: int) -> Columns:
    """The towns graph, with weights that span several orders of magnitude."""
    return generate_towns(rng, row_count) | {"weight": rng.lognormal(0, 2, row_count)}


def generate_islands(rng: Random, row_count: int) -> Columns:
    """Rings of 1,001 firms, with no worker between them."""
    row = np.arange(row_count)
    return {"worker": _get_worker_codes(row_count), "firm": row // 20_000 * 1001 + row % 1001}


def generate_groups(rng: Random, row_count: int) -> Columns:
    """The towns, fitted for each of four groups of workers."""
    return generate_towns(rng, row_count) | {"group": _get_worker_codes(row_count) % 4}


SHAPES: dict[str, Callable[[Random, int], Columns]] = {
    generate.__name__.removeprefix("generate_"): generate
    for generate in (
        generate_mixed,
        generate_ring,
        generate_path,
        generate_regions,
        generate_movers,
        generate_towns,
        generate_three,
        generate_four,
        generate_weighted,
        generate_islands,
        generate_groups,
    )
}
