"""The derivatives of each family and link, and the array routines of reweighted fits."""

import numpy as np
import pytest

from gramfit.families import LINKS, create_family
from gramfit.families.base import Observations
from gramfit.numerics.cone import find_strict_rows
from gramfit.numerics.medians import MedianSketch

ETA = np.linspace(-3, 2, 12)


def differentiate(function):
    return pytest.approx((function(ETA + 1e-5) - function(ETA - 1e-5)) / 2e-5, rel=1e-6, abs=1e-9)


@pytest.mark.parametrize("link", LINKS.values(), ids=LINKS)
def test_link_inverse_and_derivatives(link):
    assert link.apply(link.invert(ETA)) == pytest.approx(ETA)
    assert link.differentiate(ETA) == differentiate(link.invert)
    assert link.differentiate_twice(ETA) == differentiate(link.differentiate)


@pytest.mark.parametrize(
    ("name", "link_name"),
    [("binomial", link) for link in ("logit", "probit", "cloglog")]
    + [(name, None) for name in ("poisson", "negative_binomial", "gamma")],
)
def test_working_values_are_derivatives_of_the_deviance(name, link_name):
    family, y = create_family(name, link_name), np.arange(12.0) % 2 + (name == "gamma")

    def evaluate(eta):
        return family.evaluate(Observations(y, eta, 1.7))

    assert evaluate(ETA).score == differentiate(lambda eta: -evaluate(eta).deviance / 2)
    assert evaluate(ETA).curvature == differentiate(lambda eta: -evaluate(eta).score)
    for extreme_eta in (-200, -40, 40, 200):
        values = evaluate(np.full(12, float(extreme_eta)))
        assert np.isfinite(list(vars(values).values())).all()
        assert (values.curvature >= -1e-15).all()


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([[1, 0], [-1, 0], [3, 1], [0, 0]], [0, 0, 1, 0]),
        ([[1, 0], [0, 1], [-1, -1]], [0, 0, 0]),
        ([[1, 0], [0, 1], [-1, 1e-3]], [1, 1, 1]),
    ],
)
def test_strict_rows_do_not_depend_on_column_scales(rows, expected):
    for scales in ([1.0, 1.0], [1e-9, 1e9]):
        assert list(find_strict_rows(np.array(rows) * scales)) == expected


def test_median_sketch_converges_to_the_weighted_median():
    rng = np.random.default_rng(0)
    values, groups, copies = rng.lognormal(size=500), np.arange(500) % 3, rng.integers(1, 4, 500)
    medians = np.full(3, 100.0)
    for _ in range(8):
        first, second = (
            MedianSketch.from_values(
                values[part], medians[groups[part]], groups[part], copies[part]
            )
            for part in (slice(200), slice(200, None))
        )
        medians = (first + second).estimate_medians(3)
    repeated = (values[groups == group].repeat(copies[groups == group]) for group in range(3))
    assert list(medians) == pytest.approx(list(map(np.median, repeated)), rel=1e-12)
