"""Tests of extended-precision products, keyed products, key codes and quadrature."""

from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose

from gramfit.numerics import key_counts
from gramfit.numerics.double_double import DoubleDouble, compute_inverse_sqrt
from gramfit.numerics.keys import UNSEEN, Combinations
from gramfit.numerics.normal_equations import compute_gram, solve_normal_equations
from gramfit.numerics.partial_sums import sum_partials
from gramfit.numerics.products import ROUNDING_ERROR, Precision, matmul
from gramfit.numerics.quadrature import Quadrature
from gramfit.numerics.tiles import RowKeys, build_tiles, compute_keyed_grams, compute_keyed_product

to_fractions = np.vectorize(Fraction, otypes=[object])


def to_exact_fractions(value):
    value = DoubleDouble.from_value(value)
    return to_fractions(value.high) + to_fractions(value.low)


def draw_double_doubles(rng, shape):
    return DoubleDouble.from_value(rng.normal(size=shape) * 10 ** rng.uniform(-3, 3, shape)) / 7.0


@pytest.mark.parametrize("seed", range(5))
def test_double_double_arithmetic_matches_exact_fractions(seed):
    rng = np.random.default_rng(seed)
    a, b = draw_double_doubles(rng, 50), draw_double_doubles(rng, 50)
    x, y = to_exact_fractions(a), to_exact_fractions(b)
    assert (abs(to_exact_fractions(a - b) - (x - y)) < 1e-31 * (abs(x) + abs(y))).all()
    for actual, expected in (
        (a * b, x * y),
        (a / b, x / y),
        (compute_inverse_sqrt(a * a), 1 / abs(x)),
    ):
        assert abs(to_exact_fractions(actual) / expected - 1).max() < 2e-31


@pytest.mark.parametrize(
    "precision", [Precision.DOUBLE, Precision.EXTENDED, Precision.DOUBLE_DOUBLE]
)
def test_product_error_is_within_rounding_bound(precision):
    vectors = draw_double_doubles(np.random.default_rng(precision), (3, 4096))
    expected = to_exact_fractions(vectors) @ to_exact_fractions(vectors).T
    norms = np.linalg.norm(vectors.high, axis=1)
    for product in (compute_gram(vectors, precision), matmul(vectors, vectors.mT, precision)):
        assert (
            abs(to_exact_fractions(product) - expected)
            < ROUNDING_ERROR[precision] * np.outer(norms, norms)
        ).all()


def test_normal_equations_match_lstsq():
    x, y = np.random.default_rng(0).normal(size=(2, 30, 4))
    products = compute_gram(np.hstack([x, y[:, :1]]).T[None])
    xtx, xty, yty = products[:, :4, :4], products[:, :4, 4:], products[:, 4, 4:]
    solution = solve_normal_equations(xtx, xty, yty, lambda _: 0, Precision.DOUBLE)
    beta, rss = np.linalg.lstsq(x, y[:, 0])[:2]
    assert_allclose(solution.beta[0, 0], beta)
    assert_allclose(solution.rss[0], rss)
    q = x @ solution.l_inverse[0].T
    assert_allclose(q.T @ q, np.eye(4), atol=1e-14)


def test_keyed_products_match_numpy_for_any_group_size():
    rng = np.random.default_rng(0)
    keys = rng.permutation(np.repeat(np.arange(7), [9000, 1, 0, 40, 41, 4096, 2]))
    matrix, operators = rng.normal(size=(3, len(keys))), rng.normal(size=(7, 2, 3))
    totals, stacks = np.zeros((7, 3, 3)), build_tiles(keys, len(keys))
    for codes, products in compute_keyed_grams(matrix, stacks):
        totals[codes] += products
    assert_allclose(totals, [matrix[:, keys == key] @ matrix[:, keys == key].T for key in range(7)])
    expected = np.einsum("nij,jn->in", operators[keys], matrix)
    assert_allclose(compute_keyed_product(operators, matrix, stacks, Precision.DOUBLE), expected)


@pytest.mark.parametrize("step", [1, 0.25, 1e9])
def test_combination_codes_are_in_lexicographic_order(step):
    columns = list(np.random.default_rng(0).integers(-4, 5, (3, 200)) * float(step))
    distinct, expected = np.unique(np.array(columns).T, axis=0, return_inverse=True)
    combinations, codes = Combinations.factorize_columns(columns)
    assert (codes == expected).all() and (
        distinct == np.array(combinations.decode_columns()).T
    ).all()
    unseen_values = np.array([np.nan, 0.1, 1e30, -1e30, 5 * step])
    for unseen_index in range(3):
        probe = [
            unseen_values if column_index == unseen_index else np.zeros(5)
            for column_index in range(3)
        ]
        assert (combinations.find_codes(probe) == UNSEEN).all()


def test_key_counts_are_preserved_by_compaction(monkeypatch):
    monkeypatch.setattr("gramfit.tuning.PENDING_KEYS", 10)
    values = np.random.default_rng(0).integers(0, 30, (50, 20)).astype(float)
    counters = [
        key_counts.KeyCounter(key_counts.KeyCounter.from_columns([row], row).parts, 10)
        for row in values
    ]
    counts = sum_partials(counters).collect_counts().merge_duplicates()
    assert (counts.row_counts == np.bincount(values.ravel().astype(int))).all()
    assert (counts.weights == counts.row_counts * counts.columns[0]).all()


def test_merged_quadratures_preserve_moments():
    values = 1e9 + np.random.default_rng(0).gamma(2, 1, 3000)
    rule = sum_partials(
        Quadrature.from_values(chunk, None, 5, RowKeys(None, len(chunk)), 1)
        for chunk in np.array_split(values, 9)
    ).reduce_points()
    assert len(rule.points) == 6
    for power in range(11):
        assert rule.weights @ rule.points**power == pytest.approx(
            ((values - rule.origins[0]) ** power).sum(), 1e-10
        )
