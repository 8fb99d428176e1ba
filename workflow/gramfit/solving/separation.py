"""Finding the separated rows of a fit exactly.

A row is separated if some combination of the columns and fixed effects moves it towards its
boundary (a count of 0, a probability of 0 or 1), moves no row away from its own, and leaves every
other row in place. The likelihood then rises without bound along that direction.

Such a direction lies in the null space of the interior rows, which one Gram pass gives. The
candidate rows are projected on that null space, and a linear program decides among them.
"""

from dataclasses import dataclass, replace

import numpy as np

from gramfit import limits
from gramfit.arrays import BoolArray, FloatArray, IndexArray
from gramfit.design.encoded_block import EncodedBlock
from gramfit.design.plan import Design
from gramfit.errors import UnfittableSpecError
from gramfit.families.links import ProbabilityLink
from gramfit.numerics.cone import find_strict_rows
from gramfit.numerics.double_double import round_to_double
from gramfit.numerics.matrix import DenseMatrix
from gramfit.numerics.products import Precision
from gramfit.numerics.solve import solve_equations
from gramfit.solving.grams import Grams, GramSums, absorb_effects
from gramfit.solving.irls import Iteration
from gramfit.solving.orthogonal_transform import OrthogonalTransform
from gramfit.solving.solved_design import create_first_request
lazy from gramfit.numerics.absorb import IndicatorGram, sample_null_space

type _LazyIndicatorGram = IndicatorGram  # as a field's annotation, the name would be imported

_MAX_EXHAUSTIVE_ROWS = 1000  # per group
_MIN_PROBE_VALUE = 1e-6  # far above the error of the solver for effects, and far below a draw


def tests_every_boundary_row(iteration: Iteration) -> bool:
    """Return whether all boundary rows are candidates, and not only those fitted almost exactly.

    A binary response has no other rows, so for large data the fit so far selects the candidates.
    """
    design = iteration.design
    is_small = design.layout.counts.fitted <= _MAX_EXHAUSTIVE_ROWS * design.group_count
    return is_small or not isinstance(iteration.reweighting.family.link, ProbabilityLink)


@dataclass(frozen=True)
class CandidateRows:
    """Rows that may be separated. Each array has one entry, or one row, for each."""

    row_indices: IndexArray
    groups: IndexArray
    signs: FloatArray
    departures: FloatArray  # from the dependence of each column that the interior rows alias
    levels: IndexArray  # (rows, sets of fixed effects)


@dataclass(frozen=True)
class InteriorNullSpace:
    """The combinations of columns and fixed effects that are zero at every interior row."""

    design: Design
    transform: OrthogonalTransform
    column_effects: list[FloatArray]  # zero for a level without interior rows
    interior_levels: list[IndexArray]  # for each set of effects, those with interior rows
    indicator_gram: _LazyIndicatorGram | None  # of those levels
    probes: list[FloatArray]  # a few random null vectors of the effects: (levels, count)

    @classmethod
    def from_sums(cls, design: Design, sums: GramSums) -> InteriorNullSpace:
        """Return the null space, from the `sums` of an `InteriorGramPass`."""
        effects = design.layout.effects
        without_effects = replace(design, layout=replace(design.layout, effects=None))
        grams = Grams.from_sums(without_effects, sums, create_first_request(design).precision)
        column_effects = [
            np.zeros((len(keys), design.column_count)) for keys in design.encoder.effects
        ]
        interior_levels, indicator_gram = [np.zeros(0, np.intp) for _ in column_effects], None
        if effects and sums.cell_weights and len(cells := sums.cell_weights.collect_counts()):
            unique = [np.unique_inverse(codes) for codes in cells.columns]
            interior_levels = [result.values for result in unique]
            codes = [result.inverse_indices for result in unique]
            indicator_gram = IndicatorGram.from_codes(
                codes, list(map(len, interior_levels)), cells.weights_or_counts.astype(float)
            )
            level_groups = [
                groups[levels] for groups, levels in zip(effects.level_groups, interior_levels)
            ]
            level_sums = [
                values.to_dense()[levels]
                for values, levels in zip(sums.level_sums.values(), interior_levels)
            ]
            interior = replace(effects, indicator_gram=indicator_gram, level_groups=level_groups)
            fitted, within = absorb_effects(interior, grams.total, level_sums)
            grams = replace(grams, within=within)
            for target, levels, values in zip(column_effects, interior_levels, fitted):
                target[levels] = values
        equations = grams.extract_equations(np.array([design.list_columns(0)]))
        solutions = solve_equations(equations)
        transform = OrthogonalTransform.from_solutions(equations.scales, solutions, grams.weights)
        null_space = cls(design, transform, column_effects, interior_levels, indicator_gram, [])
        return replace(null_space, probes=null_space._draw_probes(3))

    def _draw_probes(self, count: int) -> list[FloatArray]:
        """Return `count` random null vectors of the effects, for each set: (levels, count)."""
        rng = np.random.default_rng(1)
        probes = [rng.normal(size=(len(effects), count)) for effects in self.column_effects]
        if self.indicator_gram:
            samples = sample_null_space(self.indicator_gram, count)
            for probe, levels, sample in zip(probes, self.interior_levels, samples):
                probe[levels] = sample
        return probes

    def project_rows(self, encoded: EncodedBlock, signs: FloatArray) -> CandidateRows:
        """Return those rows of `encoded` that some direction of the null space moves."""
        transform, keys = self.transform, encoded.keys
        levels = [index.find_codes(encoded.block) for index in self.design.encoder.effects]
        columns = self.design.list_columns(0)[:-1]
        x = encoded.matrix.to_dense()[columns]
        for effects, codes in zip(self.column_effects, levels):
            x -= effects[:, columns][codes].T
        aliased = np.flatnonzero(~transform.is_kept.all(0))
        dependences = round_to_double(transform.matrices)[:, aliased, :-1]
        departures = np.zeros((len(aliased), len(encoded)))
        if departures.size:
            departures = DenseMatrix(x).apply_maps(dependences, keys, Precision.DOUBLE)
            departures *= ~keys.broadcast_to_rows(transform.is_kept[:, aliased])
            departures *= abs(departures) > keys.broadcast_to_rows(transform.tolerances[:, aliased])
        level_table = np.array(levels, np.intp).reshape(len(levels), len(encoded)).T
        is_moved = departures.any(0) | _evaluate_probes(self.probes, level_table).any(1)
        groups = np.broadcast_to(keys.index, len(encoded))
        arrays = encoded.block.row_indices, groups, signs, departures.T, level_table
        return CandidateRows(*(array[is_moved] for array in arrays))

    def find_separated(self, parts: list[CandidateRows]) -> tuple[IndexArray, IndexArray]:
        """Return the row indices and the groups of the separated rows among `parts`."""
        rows = CandidateRows(*map(np.concatenate, zip(*(vars(part).values() for part in parts))))
        order = np.argsort(rows.groups, kind="stable")
        is_separated: BoolArray = np.zeros(len(order), bool)
        probes = self.probes
        for indices in np.split(order, np.flatnonzero(np.diff(rows.groups[order])) + 1):
            coordinates = _evaluate_probes(probes, rows.levels[indices])
            # Random null vectors span the rest once they outnumber the dimensions they reach.
            while coordinates.size and _compute_rank(coordinates) == coordinates.shape[1]:
                _check_size(len(indices), 2 * coordinates.shape[1])
                probes = self._draw_probes(2 * coordinates.shape[1])
                coordinates = _evaluate_probes(probes, rows.levels[indices])
            matrix = np.hstack([rows.departures[indices], coordinates])
            is_separated[indices] = find_strict_rows(matrix * rows.signs[indices, None])
        return rows.row_indices[is_separated], rows.groups[is_separated]


def _evaluate_probes(probes: list[FloatArray], levels: IndexArray) -> FloatArray:
    """Return each probe's value at each row of `levels`; zero in a row that none moves."""
    if not probes:
        return np.zeros((len(levels), 0))
    values = np.sum([probe[codes] for probe, codes in zip(probes, levels.T)], axis=0)
    return np.asarray(values * (abs(values) > _MIN_PROBE_VALUE).any(1, keepdims=True))


def _compute_rank(matrix: FloatArray) -> int:
    return int(np.linalg.matrix_rank(matrix, rtol=1e-7))


def _check_size(row_count: int, dimension_count: int) -> None:
    if dimension_count > limits.MAX_SEPARATION_DIMENSIONS:
        raise UnfittableSpecError(
            f"{row_count:,} rows may be separated by the fixed effects, in more than the limit of "
            f"{limits.MAX_SEPARATION_DIMENSIONS:,} directions. Absorb fewer sets of effects."
        )
