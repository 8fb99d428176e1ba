"""Tests of the fixed-effects solver on ill-conditioned graphs, against dummy regressions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gramfit.numerics.absorb import IndicatorGram, solve, solve_effects, tuning
from gramfit.numerics.absorb.banded_cholesky import build_banded_inverse
from gramfit.numerics.absorb.graph import LevelGraph
from gramfit.parallel import THREAD_COUNT


def generate_codes(graph_name, row_count):
    """Return each row's level code for each set of effects. A worker has five rows."""
    rng, row = np.random.default_rng(3), np.arange(row_count)
    worker, year, side = row // 5, row % 5, int(np.sqrt(row_count / 12))
    path, ring = (row + 2) // 10, row % (row_count // 23 | 1)
    north, east = rng.integers(side, size=(2, row_count))[:, worker] + rng.integers(
        2, size=(2, row_count)
    )
    region = (worker + (rng.random(row_count) < 0.01)) % (row_count // 150)
    spell = np.cumsum((year == 0) | (rng.random(row_count) < 0.1))
    sets = {
        "path": [worker, path],
        "ring": [ring, worker],
        "map": [worker, north * (side + 1) + east],
        "regions": [worker, 15 * region + rng.integers(15, size=row_count)],
        "movers": [worker, rng.integers(row_count // 12, size=row_count + 1)[spell]],
        "islands": [worker, row // 300 * 41 + row % 41],
        "ring and years": [worker, ring, year],
        "nested": [worker, path, path // 3, worker % 7],
        "nearly nested": [worker, path, path // 3 + (row % 97 == 0)],
        "ages": [worker, path, year, year - worker % 9],
        "path beside the largest": [rng.integers(row_count // 5, size=row_count), path, row // 20],
    }[graph_name]
    return [np.unique(levels, return_inverse=True)[1] for levels in sets]


def fit_by_absorption(codes, columns, weights):
    gram = IndicatorGram.from_codes(codes, [levels.max() + 1 for levels in codes], weights)
    sums = [np.stack([np.bincount(levels, x * weights) for x in columns.T], 1) for levels in codes]
    effects = solve_effects(gram, sums, np.sqrt(weights @ columns**2))
    return sum(set_effects[levels] for set_effects, levels in zip(effects, codes))


def generate_columns_and_weights(row_count):
    rng = np.random.default_rng(4)
    noise = rng.normal(size=row_count)
    columns = np.column_stack(
        [np.ones(row_count), np.zeros(row_count), noise, np.cumsum(noise) / 30]
    )
    return columns, rng.lognormal(0, 1.5, row_count)


def fit_by_dummies(codes, columns, weights):
    dummies = np.hstack([np.eye(levels.max() + 1)[levels] for levels in codes])
    sqrt_weights = np.sqrt(weights)[:, None]
    return dummies @ np.linalg.lstsq(sqrt_weights * dummies, sqrt_weights * columns, rcond=1e-11)[0]


GRAPH_NAMES = [
    "path", "ring", "map", "regions", "movers", "islands", "ring and years", "nested",
    "nearly nested", "ages", "path beside the largest",
]  # fmt: skip
NO_FACTOR = {"MAX_FACTOR_CELLS": 0}
SPARSIFIED = {"MAX_EDGES": 0, "CHUNK_NONZEROS": 100}


@pytest.mark.parametrize("graph_name", GRAPH_NAMES)
@pytest.mark.slow
def test_every_solver_strategy_matches_dummy_regression(graph_name, monkeypatch):
    problem = generate_codes(graph_name, 1200), *generate_columns_and_weights(1200)
    expected = fit_by_dummies(*problem)
    for overrides in (
        {},
        NO_FACTOR,
        SPARSIFIED,
        NO_FACTOR | {"MAX_ELIMINATION_NEIGHBORS": 0},
        {"MAX_PAIRWISE_ITERATIONS": 0},
    ):
        with monkeypatch.context() as patch:
            for key, value in (overrides | {"MAX_JACOBI_ITERATIONS": 5}).items():
                patch.setattr(tuning, key, value)
            assert_allclose(
                fit_by_absorption(*problem), expected, atol=1e-9, err_msg=str(overrides)
            )


@pytest.mark.parametrize(
    ("graph_name", "max_iterations"),
    [("path", 4), ("ring", 4), ("islands", 4), ("ring and years", 15), ("nested", 15),
     ("regions", 60), ("movers", 60), ("map", 100), ("path beside the largest", 100)],
)  # fmt: skip
def test_large_graphs_converge_within_iteration_limit(graph_name, max_iterations, monkeypatch):
    monkeypatch.setattr(solve, "MAX_ITERATIONS", max_iterations)
    codes, weights = generate_codes(graph_name, 60_000), np.ones(60_000)
    explained = sum(np.sin(levels) + levels / 1000 for levels in codes)[:, None]
    assert_allclose(fit_by_absorption(codes, explained, weights), explained, atol=1e-8)


def test_three_ill_conditioned_sets_are_factorized_jointly(monkeypatch):
    monkeypatch.setattr(solve, "MAX_ITERATIONS", tuning.MAX_PAIRWISE_ITERATIONS)
    rng = np.random.default_rng(0)
    codes = [rng.permutation(900) % 290 for _ in range(3)]
    problem = codes, generate_columns_and_weights(900)[0], rng.lognormal(0, 3, 900)
    assert_allclose(fit_by_absorption(*problem), fit_by_dummies(*problem), atol=1e-6)


@pytest.mark.parametrize("max_count", [2, 100, 100_000])
def test_integer_weights_of_any_magnitude_match_dummy_regression(max_count):
    codes, columns = generate_codes("nested", 1200), generate_columns_and_weights(1200)[0]
    counts = np.random.default_rng(0).integers(max_count // 2, max_count + 1, 1200)
    assert_allclose(
        fit_by_absorption(codes, columns, counts), fit_by_dummies(codes, columns, counts), atol=1e-9
    )


def test_result_is_independent_of_thread_count(monkeypatch):
    monkeypatch.setattr(tuning, "CHUNK_NONZEROS", 100)
    problem = generate_codes("ring and years", 30_000), *generate_columns_and_weights(30_000)
    single_threaded, token = fit_by_absorption(*problem), THREAD_COUNT.set(3)
    try:
        assert_array_equal(fit_by_absorption(*problem), single_threaded)
    finally:
        THREAD_COUNT.reset(token)


def test_banded_inverse_is_none_when_bandwidth_exceeds_limit():
    node_count, levels = 100_000, np.random.default_rng(0).permutation(100_000)
    ones, diagonal = np.ones(node_count), np.full(node_count, 9.0)
    ring = LevelGraph.from_edges(node_count, levels, np.roll(levels, 1), ones)
    random_graph = LevelGraph(
        ring.edges + LevelGraph.from_edges(node_count, levels, np.arange(node_count), ones).edges
    )
    assert_allclose(build_banded_inverse(ring, diagonal, 3 * node_count)(ones[:, None]), 1 / 7)
    assert build_banded_inverse(random_graph, diagonal, np.inf) is None
