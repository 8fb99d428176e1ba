"""Stateful transforms: their state is fitted from column sums, and then applied to rows.

Under `by`, each group has its own state. The first axis of every array runs over the groups.
"""

from abc import ABC, abstractmethod
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property

import numpy as np

from gramfit.arrays import Array, FloatArray
from gramfit.data.group_index import GroupIndex
from gramfit.data.rows import Block
from gramfit.errors import UnfittableSpecError
from gramfit.formula.expression import Node
from gramfit.formula.functions import SPLINES
from gramfit.numerics.bsplines import evaluate_bsplines
from gramfit.numerics.double_double import RealArray, round_to_double
from gramfit.numerics.key_counts import KeyCounter, KeyCounts
from gramfit.numerics.products import Precision
from gramfit.numerics.quadrature import Quadrature
from gramfit.numerics.tiles import RowKeys, compute_keyed_product

ColumnSums = Quadrature | KeyCounter


@dataclass(frozen=True)
class Transform(ABC):
    """The fitted state of a transform, which maps one column to one or more columns."""

    _: KW_ONLY
    groups: GroupIndex | None = None  # None if one state applies to every row
    pooled_groups: tuple[int, ...] = ()  # the groups that use the pooled state

    @property
    def column_count(self) -> int:
        return 1

    def apply(self, values: RealArray, block: Block) -> list[RealArray]:
        """Return the columns at `values`, which has an entry for each row of `block`."""
        return self._evaluate(values, _find_group_keys(self.groups, block))

    def differentiate(self, values: FloatArray, block: Block) -> list[FloatArray]:
        """Return the derivative of each column of `apply` with respect to `values`."""
        return self._differentiate(values, _find_group_keys(self.groups, block))

    @abstractmethod
    def _evaluate(self, values: RealArray, keys: RowKeys) -> list[RealArray]: ...

    @abstractmethod
    def _differentiate(self, x: FloatArray, keys: RowKeys) -> list[FloatArray]: ...


@dataclass(frozen=True)
class Standardization(Transform):
    """The fitted state of `center` or `scale`: (x - origin - center) / scale."""

    origin: FloatArray
    center: FloatArray
    scale: FloatArray

    def _evaluate(self, values: RealArray, keys: RowKeys) -> list[RealArray]:
        origin, center, scale = map(keys.broadcast_to_rows, (self.origin, self.center, self.scale))
        return [(values - origin - center) / scale]

    def _differentiate(self, x: FloatArray, keys: RowKeys) -> list[FloatArray]:
        return [np.ones(len(x)) / keys.broadcast_to_rows(self.scale)]


@dataclass(frozen=True)
class OrthogonalPolynomial(Transform):
    """Polynomials that are orthonormal over the rows fitted, as R's `poly`."""

    origin: FloatArray
    centers: FloatArray  # (groups, degree + 1)
    scales: FloatArray  # (groups, degree)
    constant: FloatArray

    @property
    def column_count(self) -> int:
        return int(self.scales.shape[1])

    def _evaluate(self, values: RealArray, keys: RowKeys) -> list[RealArray]:
        x = round_to_double(values) - keys.broadcast_to_rows(self.origin)
        columns: list[RealArray] = []
        previous, previous_scale, current = (
            np.zeros(1),
            np.zeros(1),
            keys.broadcast_to_rows(self.constant),
        )
        for center, scale in zip(
            keys.broadcast_to_rows(self.centers), keys.broadcast_to_rows(self.scales)
        ):
            previous, current = (
                current,
                ((x - center) * current - previous_scale * previous) / scale,
            )
            previous_scale = scale
            columns.append(current)
        return columns

    def _differentiate(self, x: FloatArray, keys: RowKeys) -> list[FloatArray]:
        """Differentiate the three-term recurrence of `_evaluate`."""
        polynomials = [
            keys.broadcast_to_rows(self.constant),
            *map(round_to_double, self._evaluate(x, keys)),
        ]
        shifted, derivatives = x - keys.broadcast_to_rows(self.origin), []
        previous, previous_scale, current = np.zeros(1), np.zeros(1), np.zeros(1)
        centers, scales = keys.broadcast_to_rows(self.centers), keys.broadcast_to_rows(self.scales)
        for polynomial, center, scale in zip(polynomials, centers, scales):
            following = (
                polynomial + (shifted - center) * current - previous_scale * previous
            ) / scale
            previous, previous_scale, current = current, scale, following
            derivatives.append(current)
        return derivatives


@dataclass(frozen=True)
class Spline(Transform):
    """B-splines without the first, continued as polynomials past their ends, as R's `bs`."""

    knots: FloatArray  # (groups, knots)
    degree: int

    @property
    def column_count(self) -> int:
        return int(self.knots.shape[1]) - self.degree - 2

    def _evaluate(self, values: RealArray, keys: RowKeys) -> list[RealArray]:
        return list(evaluate_bsplines(self.knots, self.degree, round_to_double(values), keys)[1:])

    def _differentiate(self, x: FloatArray, keys: RowKeys) -> list[FloatArray]:
        """At a knot, where a linear spline has a kink, take the mean of both sides."""
        left, right = (
            evaluate_bsplines(self.knots, self.degree, side, keys, derivative_order=1)[1:]
            for side in (np.nextafter(x, -np.inf), x)
        )
        return list((left + right) / 2)


@dataclass(frozen=True)
class NaturalSpline(Transform):
    """Cubic splines that are straight at and past their ends, in the basis of R's `ns`."""

    knots: FloatArray  # (groups, knots), with each end four times

    @property
    def column_count(self) -> int:
        return int(self.knots.shape[1]) - 7

    def _evaluate(self, values: RealArray, keys: RowKeys) -> list[RealArray]:
        x = round_to_double(values)
        clipped = self._clip_to_range(x, keys)
        columns = self._evaluate_basis(clipped, keys)
        outside_indices = np.flatnonzero(x != clipped)
        slopes = self._evaluate_basis(
            clipped[outside_indices], keys.select_rows(outside_indices), derivative_order=1
        )
        columns[:, outside_indices] += (x - clipped)[outside_indices] * slopes
        return list(columns)

    def _differentiate(self, x: FloatArray, keys: RowKeys) -> list[FloatArray]:
        return list(self._evaluate_basis(self._clip_to_range(x, keys), keys, derivative_order=1))

    def _clip_to_range(self, x: FloatArray, keys: RowKeys) -> FloatArray:
        return np.clip(
            x, keys.broadcast_to_rows(self.knots[:, 0]), keys.broadcast_to_rows(self.knots[:, -1])
        )

    def _evaluate_basis(
        self, x: FloatArray, keys: RowKeys, derivative_order: int = 0
    ) -> FloatArray:
        splines = evaluate_bsplines(self.knots, 3, x, keys, derivative_order)[1:]
        return compute_keyed_product(self._combinations, splines, keys.tiles, Precision.DOUBLE)

    @cached_property
    def _combinations(self) -> FloatArray:
        """The combinations of B-splines with no curvature at the ends: (groups, width, splines)."""
        boundary_knots = self.knots[:, [0, -1]].ravel()
        keys = RowKeys(np.arange(len(boundary_knots)) // 2, len(boundary_knots))
        curvatures = evaluate_bsplines(self.knots, 3, boundary_knots, keys, derivative_order=2)[1:]
        # Adding zero clears any -0.0, which would flip a column's sign.
        by_group = curvatures.reshape(len(curvatures), -1, 2).swapaxes(0, 1) + 0.0
        return np.asarray(np.linalg.qr(by_group, mode="complete").Q[:, :, 2:].mT)


def _find_group_keys(groups: GroupIndex | None, block: Block) -> RowKeys:
    """Return each row's group. An unseen group, which gets no prediction, takes the first."""
    return RowKeys(np.maximum(groups.find_codes(block), 0) if groups else None, len(block))


def sum_column(
    node: Node,
    values: FloatArray,
    frequencies: Array | None,
    groups: GroupIndex | None,
    block: Block,
) -> ColumnSums:
    """Summarize `values`, the argument of transform `node` on `block`, for each of `groups`."""
    keys = _find_group_keys(groups, block)
    if node.op in SPLINES:
        return KeyCounter.from_columns(
            [values] if keys.codes is None else [values, keys.codes], frequencies
        )
    degree = int(dict(node.value).get("degree", 1))
    return Quadrature.from_values(values, frequencies, degree, keys, len(groups) if groups else 1)


def fit_transform(node: Node, column_sums: ColumnSums, groups: GroupIndex | None) -> Transform:
    """Return the state of transform `node` for each of `groups`."""
    if isinstance(column_sums, KeyCounter):
        return _fit_spline(node, column_sums.collect_counts(), groups)
    return replace(_fit_moments(node, column_sums), groups=groups)


def _fit_moments(node: Node, column_sums: Quadrature) -> Standardization | OrthogonalPolynomial:
    """Fit `center`, `scale` or `poly`. A group with too few values gets aliased columns."""
    options, origins = dict(node.value), np.nan_to_num(column_sums.origins)
    centers, scales = column_sums.compute_recurrence()
    counts, ones = np.maximum(column_sums.total_weights, 1), np.ones(len(origins))
    if node.op == "center":
        return Standardization(origins, centers[:, 0], ones)
    is_deficient = scales == 0
    if is_deficient.any(1).all():
        scope = " in at least one group of `by`" if len(origins) > 1 else ""
        raise UnfittableSpecError(
            f"{node.text} needs more than {column_sums.degree} distinct value(s){scope}"
        )
    if node.op == "poly":
        # The next polynomial is zero up to rounding, which the solver would take for a column.
        # Moving its centre adds the previous polynomial, so that it is aliased with that one.
        units = np.where(is_deficient[:, :1], 1, scales[:, :1])
        centers[:, :-1] -= is_deficient * units
        return OrthogonalPolynomial(
            origins, centers, np.where(is_deficient, units, scales), counts**-0.5
        )
    center, scale = options["center"], options["scale"]
    mean_squares, remainders = scales[:, 0] ** 2, centers[:, 0]
    if center is not True:
        mean_squares += (origins + remainders - float(center or 0)) ** 2
        origins, remainders = ones * float(center or 0), 0 * ones
    deviations = np.sqrt(counts * mean_squares / np.maximum(counts - (options["ddof"] or 0), 1))
    divisors = np.where(deviations > 0, deviations, 1) if scale is True else ones * (scale or 1)
    return Standardization(origins, remainders, divisors)


def _fit_spline(node: Node, counts: KeyCounts, groups: GroupIndex | None) -> Spline | NaturalSpline:
    """Fit `bs` or `ns`. A group with no valid knots, as when constant, uses the pooled knots."""
    knots_by_group, pooled_groups = {}, []
    if groups:
        order = np.argsort(counts.columns[1], kind="stable")
        starts = np.searchsorted(counts.columns[1][order], np.arange(1, len(groups)))
        for group, entry_indices in enumerate(np.split(order, starts)):
            try:
                if len(entry_indices):
                    knots_by_group[group] = _choose_knots(
                        node, counts.select_entries(entry_indices)
                    )
            except UnfittableSpecError:
                pooled_groups.append(group)
    needs_pooled = pooled_groups or not knots_by_group
    default_knots = (
        _choose_knots(node, counts) if needs_pooled else next(iter(knots_by_group.values()))
    )
    knots = np.array(
        [knots_by_group.get(group, default_knots) for group in range(len(groups) if groups else 1)]
    )
    degree = int(dict(node.value).get("degree", 3))
    spline = NaturalSpline(knots) if node.op == "ns" else Spline(knots, degree)
    return replace(spline, groups=groups, pooled_groups=tuple(pooled_groups))


def _choose_knots(node: Node, counts: KeyCounts) -> FloatArray:
    """Return the full knot vector of spline `node` for the distinct values in `counts`."""
    options, is_natural = dict(node.value), node.op == "ns"
    values, degree = counts.columns[0], int(options.get("degree", 3))
    low = values.min() if options["lower_bound"] is None else options["lower_bound"]
    high = values.max() if options["upper_bound"] is None else options["upper_bound"]
    interior_knots = np.sort(np.ravel(() if options["knots"] is None else options["knots"]))
    counts_in_range = counts.select_entries((values >= low) & (values <= high))
    if options["df"] is not None and len(counts_in_range):
        probabilities = np.linspace(0, 1, int(options["df"]) - (1 if is_natural else degree) + 2)[
            1:-1
        ]
        interior_knots = _shift_boundary_knots(
            _compute_quantiles(counts_in_range, probabilities), low, high
        )
    is_out_of_range = (
        (interior_knots < low)
        | (interior_knots > high)
        | (is_natural & np.isin(interior_knots, (low, high)))
    )
    if low >= high or not len(counts_in_range) or is_out_of_range.any():
        raise UnfittableSpecError(
            f"{node.text} needs its knots within a range of the data: {low} to {high}"
        )
    return np.concatenate([[low] * (degree + 1), interior_knots, [high] * (degree + 1)])


def _shift_boundary_knots(knots: FloatArray, *boundaries: float) -> FloatArray:
    """Move `knots` that equal a boundary 1/8 of the way to the nearest other knot, as R does."""
    for boundary in boundaries:
        if len(other_knots := knots[knots != boundary]):
            nearest = other_knots[np.argmin(abs(other_knots - boundary))]
            knots = np.where(knots == boundary, boundary + (nearest - boundary) / 8, knots)
    return knots


def _compute_quantiles(counts: KeyCounts, probabilities: FloatArray) -> FloatArray:
    """Return R's default (type 7) quantiles of the values, repeated by their `counts`."""
    values = counts.columns[0].astype(float)
    if (counts.weights_or_counts == 1).all():
        return np.asarray(np.quantile(values, probabilities))
    order = np.argsort(values)
    cumulative_counts = np.cumsum(counts.weights_or_counts[order], dtype=float)
    positions = probabilities * (cumulative_counts[-1] - 1)
    below, above = (
        values[order[np.searchsorted(cumulative_counts, round_position(positions), "right")]]
        for round_position in (np.floor, np.ceil)
    )
    return np.asarray(below + (positions - np.floor(positions)) * (above - below))
