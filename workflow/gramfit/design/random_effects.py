"""The grouping factors of a mixed model: their levels, columns of Z and predicted effects."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from gramfit import tuning
from gramfit.arrays import BoolArray, FloatArray, IndexArray
from gramfit.data.group_index import GroupIndex
from gramfit.design.columns import DesignColumns
from gramfit.design.encoded_block import EncodedBlock
from gramfit.errors import FormulaError
from gramfit.formula.parse import Formula
from gramfit.numerics.keys import UNSEEN
from gramfit.numerics.matrix import DenseMatrix


@dataclass(frozen=True)
class LevelEffects:
    """The estimates of one grouping factor. Covariances are relative to σ²."""

    covariances: FloatArray  # (groups, q, q)
    column_effects: FloatArray  # (levels, q, width): the predicted effects of each design column
    conditional_covariances: FloatArray  # (levels, q, q): given the response and β


@dataclass(frozen=True)
class RandomFactor:
    """A grouping factor, with the q columns of all its random terms. Shapes are (q,)."""

    name: str
    levels: GroupIndex  # each `by` group has separate levels
    column_names: list[str]
    columns: IndexArray  # indices into the design matrix; 0 is the intercept
    blocks: IndexArray  # two columns' effects are correlated if they have the same block
    effects: LevelEffects | None = None  # known once it is fitted

    @property
    def is_correlated(self) -> BoolArray:
        """(q, q): whether two columns' effects have a covariance."""
        return np.asarray(self.blocks[:, None] == self.blocks)

    def select_groups(self, group_mask: BoolArray) -> RandomFactor:
        """Return the fitted factor without the groups outside `group_mask`, which have no level."""
        assert self.effects
        covariances = self.effects.covariances[group_mask]
        return replace(self, effects=replace(self.effects, covariances=covariances))

    def build_column_map(self, shift: FloatArray) -> FloatArray:
        """Return the map, (q, width), from a row of the shifted design matrix to its row of Z.

        A slope stays shifted only if it is correlated with an intercept, which compensates.
        """
        column_map = np.eye(len(shift))[self.columns]
        column_map[:, 0] += shift[self.columns] * ~self._is_shifted
        return column_map

    def build_unshift_map(self, shift: FloatArray) -> FloatArray:
        """Return the map, (q, q), from the effects of Z to those of the unshifted columns."""
        offsets = np.outer(self.columns == 0, shift[self.columns] * self._is_shifted)
        return np.asarray(np.eye(len(self.columns)) - offsets)

    def evaluate_columns(self, values: FloatArray, shift: FloatArray) -> FloatArray:
        """Return Z, (q, rows), from the shifted design matrix `values`, (width, rows)."""
        return np.asarray(values[self.columns] + (shift[self.columns] * ~self._is_shifted)[:, None])

    @property
    def _is_shifted(self) -> BoolArray:
        return np.isin(self.blocks, self.blocks[self.columns == 0])


def build_random_factors(
    formula: Formula, columns: DesignColumns, levels: Mapping[tuple[str, ...], GroupIndex]
) -> tuple[RandomFactor, ...]:
    """Return the grouping factors of `formula`, and register their slopes in `columns`."""
    factors = []
    for grouping in formula.groupings:
        name, entries = ":".join(grouping), dict[str, tuple[int, int]]()
        for term in (term for term in formula.random_terms if term.grouping == grouping):
            term_formula = replace(formula, has_intercept=term.has_intercept)
            first_block = len(entries)
            for coded_term in columns.code_formula(term_formula, term.slopes):
                for column_name, column in zip(coded_term.names, coded_term.columns):
                    if column_name in entries:
                        raise FormulaError(
                            f"{column_name} is in two random terms for {name}. A term has an "
                            f"intercept unless it starts with 0, as in (0 + x | {name})."
                        )
                    entries[column_name] = (
                        column,
                        first_block if term.is_correlated else len(entries),
                    )
        indices, blocks = np.array(list(entries.values()), np.intp).reshape(-1, 2).T
        factors.append(RandomFactor(name, levels[grouping], list(entries), indices, blocks))
    return tuple(factors)


def subtract_random_effects(
    encoded: EncodedBlock, factors: tuple[RandomFactor, ...], shift: FloatArray
) -> EncodedBlock:
    """Return `encoded` with each column less its predicted effects, which a new level lacks.

    The residuals of β on those columns are y − Xβ − Zb, and their leverage is the part of the
    prediction's variance that is due to β.
    """
    if not any(factor.effects for factor in factors):
        return encoded
    values = encoded.matrix.to_dense()
    adjusted = values.copy()
    known_variances, new_variances = (
        np.zeros(len(encoded)) + variances for variances in encoded.effect_variances
    )
    with np.errstate(invalid="ignore", over="ignore"):
        for factor in factors:
            effects = factor.effects
            assert effects
            codes, columns = (
                factor.levels.find_codes(encoded.block),
                factor.evaluate_columns(values, shift),
            )
            if (is_new := codes == UNSEEN).any():
                groups = np.broadcast_to(encoded.keys.index, len(codes))
                new_variances += _evaluate_forms(effects.covariances, groups, columns * is_new)
                columns *= ~is_new
            for start in range(0, len(codes), tuning.TILE_ROWS):  # so that transposes stay in cache
                rows = slice(start, start + tuning.TILE_ROWS)
                row_effects = effects.column_effects.take(codes[rows], 0)
                adjusted[:, rows] -= np.einsum("qi,iqm->mi", columns[:, rows], row_effects)
            known_variances += _evaluate_forms(effects.conditional_covariances, codes, columns)
    return replace(
        encoded, matrix=DenseMatrix(adjusted), effect_variances=(known_variances, new_variances)
    )


def _evaluate_forms(matrices: FloatArray, indices: IndexArray, columns: FloatArray) -> FloatArray:
    """Return zᵀMz for each row's z in `columns`, (q, rows), and its M, `matrices[indices]`."""
    return np.asarray(
        (np.einsum("iab,bi->ai", matrices.take(indices, 0), columns) * columns).sum(0)
    )
