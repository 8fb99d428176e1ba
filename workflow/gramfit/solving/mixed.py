"""Solution of a mixed model: its least-squares solution, corrected to generalized least squares.

Least squares gives the aliased columns, and an accurate orthonormal basis Q of the others. The
mixed model is fitted in that basis, and its Cholesky factor is then composed with L⁻¹.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
lazy from scipy import sparse

from gramfit.arrays import BoolArray, FloatArray, IndexArray
from gramfit.design.effect_covariance import EffectCovariance
from gramfit.design.plan import Design
from gramfit.design.pool import extract_design
from gramfit.design.random_effects import LevelEffects, RandomFactor
from gramfit.errors import UnfittableSpecError
from gramfit.mixed.fit import CrossProducts, FactorSums, MixedFit, fit_mixed_model
from gramfit.mixed.optimizer import NO_RESIDUAL_VARIANCE
from gramfit.numerics.double_double import round_to_double
from gramfit.numerics.grouped_sums import GroupedSums
from gramfit.numerics.products import Precision, matmul
from gramfit.numerics.solve import Solutions
from gramfit.solving.solved_design import SolvedDesign, solve_design


@dataclass
class LevelSums:
    """The products with Z, by factor index."""

    products: dict[int, GroupedSums]  # ZᵀW[X y], with q · width variables for each level
    cross_products: CrossProducts


@dataclass(frozen=True)
class MixedSolutions(Solutions):
    """Generalized least squares, with XᵀV⁻¹X = LLᵀ. `rss` is the penalized sum of squares."""

    failures: list[str]  # for each fit, why it has no estimates, or ""
    # The log-likelihood that was maximized, and the maximum of the unrestricted one. Both omit the
    # logarithms of the weights.
    log_likelihood: FloatArray
    ml_log_likelihood: FloatArray
    variance_df: FloatArray  # the divisor of `rss` in the estimate of σ²
    covariance_changes: FloatArray  # (fits, p, k, k), as in `MixedFit`
    fixed_squares: FloatArray  # the weighted sum of squares of Xβ about its mean
    iteration_counts: FloatArray

    @property
    def is_identified(self) -> BoolArray:
        return np.array([not failure for failure in self.failures])


def find_level_groups(design: Design, factor: RandomFactor) -> IndexArray:
    """Return the `by` group of each level of `factor`, which is sorted."""
    if not (groups := design.encoder.groups):
        return np.zeros(len(factor.levels), np.intp)
    key_values = factor.levels.combinations.decode_columns()
    return groups.combinations.find_codes(key_values[: len(groups.names)])


def solve_mixed(shared: SolvedDesign, sums: LevelSums, regression_index: int) -> SolvedDesign:
    """Return the mixed model of one regression of `shared`, as a design of its own."""
    factors = shared.design.encoder.random_factors
    slope_columns = (column for factor in factors for column in factor.columns.tolist())
    columns = sorted({0, *slope_columns, *shared.design.list_columns(regression_index)})
    grams = replace(
        shared.grams,
        folds=shared.grams.folds[:, :, columns][:, :, :, columns],
        shift=shared.grams.shift[columns],
    )
    solved = solve_design(extract_design(shared.design, regression_index, columns), grams)
    factors = tuple(
        replace(factor, columns=np.searchsorted(columns, factor.columns)) for factor in factors
    )
    products = [
        sums.products[index].to_dense().T.reshape(len(factor.columns), -1, len(factor.levels))
        for index, factor in enumerate(factors)
    ]
    problem = _MixedProblem(
        solved,
        factors,
        [np.ascontiguousarray(values[:, columns]) for values in products],
        sums.cross_products,
        [
            find_level_groups(solved.design, factor).searchsorted(
                np.arange(solved.design.group_count + 1)
            )
            for factor in factors
        ],
    )
    return problem.solve()


@dataclass(frozen=True)
class _MixedProblem:
    """The sums of one regression, in all its groups. Lists have an entry for each factor."""

    least_squares: SolvedDesign
    factors: tuple[RandomFactor, ...]
    products: list[FloatArray]  # (q, width, levels)
    cross_products: CrossProducts
    level_starts: list[IndexArray]  # (groups + 1,): the first level of each group

    @property
    def row_counts(self) -> FloatArray:
        grams = self.least_squares.grams
        has_frequencies = self.least_squares.design.selection.has_frequency_weights
        return np.asarray(grams.weights if has_frequencies else grams.row_counts, float)

    def solve(self) -> SolvedDesign:
        design, (batch,) = self.least_squares.design, self.least_squares.batches
        fits, failures = {}, [""] * design.group_count
        for group in range(design.group_count):
            try:
                fits[group] = self._fit_group(group)
            except UnfittableSpecError as error:
                failures[group] = str(error)
        solutions = self._correct_solutions(fits, failures)
        transform = replace(batch.transform, matrices=solutions.row_map)
        transform = transform.mask_fits(solutions.is_identified)
        batch = replace(batch, solutions=solutions, transform=transform, score_transform=transform)
        encoder = replace(
            design.encoder,
            random_factors=tuple(self._iter_fitted_factors(fits)),
            effect_covariance=self._combine_covariances(fits) if len(self.factors) > 1 else None,
        )
        return SolvedDesign(
            replace(design, encoder=encoder), [batch], None, self.least_squares.grams
        )

    def _get_levels(self, factor_index: int, group: int) -> slice:
        return slice(*self.level_starts[factor_index][group : group + 2].tolist())

    def _fit_group(self, group: int) -> MixedFit:
        design, (batch,) = self.least_squares.design, self.least_squares.batches
        solutions, row_count = batch.solutions, self.row_counts[group]
        factor_sums, effect_indices = [], []
        for index, factor in enumerate(self.factors):
            levels = self._get_levels(index, group)
            products = self.products[index][:, :, levels]
            _check_sizes(factor, int(products.any((0, 1)).sum()), row_count)
            level_grams = factor.build_column_map(design.encoder.shift) @ products
            factor_sums.append(FactorSums(factor.name, factor.is_correlated, level_grams, products))
            starts = len(factor.levels) * np.arange(len(factor.columns))
            effect_indices.append(
                np.add.outer(starts, np.arange(levels.start, levels.stop)).ravel()
            )
        if solutions.is_exact[group] or row_count <= solutions.rank[group]:
            raise UnfittableSpecError(NO_RESIDUAL_VARIANCE)
        cross_products = self.cross_products
        if design.group_count > 1:
            cross_products = {
                (left, right): matrix[effect_indices[left]][:, effect_indices[right]]
                for (left, right), matrix in cross_products.items()
            }
        row_map = round_to_double(solutions.row_map)[group][
            np.append(solutions.is_kept[group], True)
        ]
        row_map[-1] /= np.sqrt(solutions.rss[group])
        basis = row_map @ np.eye(design.column_count)[batch.columns[0]]
        is_restricted = design.regressions[0].spec.reml
        return fit_mixed_model(factor_sums, cross_products, basis, row_count, is_restricted)

    def _correct_solutions(self, fits: dict[int, MixedFit], failures: list[str]) -> MixedSolutions:
        """Return the solutions under V. A group that is not in `fits` keeps those under W⁻¹."""
        old, grams = self.least_squares.batches[0].solutions, self.least_squares.grams
        group_count, size = old.is_kept.shape
        parameter_count = sum(int(np.tril(factor.is_correlated).sum()) for factor in self.factors)
        cholesky = np.tile(np.eye(size + 1), (group_count, 1, 1))
        changes = np.zeros((group_count, parameter_count, size, size))
        statistics = np.full((4, group_count), np.nan)
        for group, fit in fits.items():
            kept = np.flatnonzero(old.is_kept[group])
            cholesky[group][np.ix_([*kept, size], [*kept, size])] = fit.cholesky
            changes[group][:, kept[:, None], kept] = fit.covariance_changes
            log_determinant = -2 * np.linalg.slogdet(old.l_inverse[group][np.ix_(kept, kept)])[1]
            statistics[:, group] = (
                fit.deviance,
                fit.ml_deviance,
                log_determinant,
                fit.iteration_count,
            )
        deviance, ml_deviance, log_determinant, iteration_counts = statistics

        upper, inverse = cholesky[:, :-1, :-1].mT, np.tril(np.linalg.inv(cholesky))
        corrections = -inverse[:, -1, :-1] * (cholesky[:, -1, -1] * np.sqrt(old.rss))[:, None]
        inverse[:, -1] = np.pad(-corrections, ((0, 0), (0, 1)), constant_values=1)
        qty = old.qty + corrections
        row_counts, is_restricted = (
            self.row_counts,
            self.least_squares.design.regressions[0].spec.reml,
        )
        df = row_counts - is_restricted * old.rank
        with np.errstate(all="ignore"):
            constant, ml_constant = (
                count * (1 + np.log(2 * np.pi * old.rss / count)) for count in (df, row_counts)
            )
            mean_squares = np.vecdot(qty, old.qt_constant) ** 2 / grams.weights
        precision = Precision.DOUBLE_DOUBLE if old.is_double_double else Precision.DOUBLE
        corrected: dict[str, Any] = {
            "row_map": matmul(inverse, old.row_map, precision),
            "estimates": old.estimates + np.vecmat(corrections, old.l_inverse),
            "intercept_weights": np.matvec(inverse[:, :-1, :-1], old.intercept_weights),
            "qty": np.matvec(upper, qty),
            "qt_constant": np.matvec(upper, old.qt_constant),
            "rss": old.rss * cholesky[:, -1, -1] ** 2,
        }
        return MixedSolutions(
            **(vars(old) | corrected),
            failures=failures,
            log_likelihood=-(deviance + constant + is_restricted * log_determinant) / 2,
            ml_log_likelihood=-(ml_deviance + ml_constant) / 2,
            variance_df=df,
            covariance_changes=changes,
            fixed_squares=np.maximum(np.vecdot(qty, qty) - mean_squares, 0),
            iteration_counts=iteration_counts,
        )

    def _combine_covariances(self, fits: dict[int, MixedFit]) -> EffectCovariance:
        """Return the covariance between the factors. A group that is not in `fits` has none."""
        groups = []
        for group in range(self.least_squares.design.group_count):
            if group in fits and (covariance := fits[group].cross_covariance):
                groups.append(covariance)
            else:
                empty_loadings = [
                    sparse.csr_array((len(factor.columns) * (starts[group + 1] - starts[group]), 0))
                    for factor, starts in zip(self.factors, self.level_starts)
                ]
                groups.append((empty_loadings, np.empty((0, 0))))
        loadings, blocks = zip(*groups)
        return EffectCovariance.from_groups(list(zip(*loadings)), blocks)

    def _iter_fitted_factors(self, fits: dict[int, MixedFit]) -> Iterator[RandomFactor]:
        for index, factor in enumerate(self.factors):
            size, width, level_count = self.products[index].shape
            effects = LevelEffects(
                np.full((self.least_squares.design.group_count, size, size), np.nan),
                np.zeros((level_count, size, width)),
                np.zeros((level_count, size, size)),
            )
            for group, fit in fits.items():
                estimates, levels = fit.factors[index], self._get_levels(index, group)
                effects.covariances[group] = (
                    estimates.covariance_factor @ estimates.covariance_factor.T
                )
                effects.column_effects[levels] = np.moveaxis(estimates.column_effects, -1, 0)
                effects.conditional_covariances[levels] = estimates.conditional_covariances.T
            yield replace(factor, effects=effects)


def _check_sizes(factor: RandomFactor, level_count: int, row_count: float) -> None:
    """Raise `UnfittableSpecError` if there are too few levels, or too few rows for them."""
    name, term_size = factor.name, int(np.bincount(factor.blocks).max(initial=0))
    if not term_size:
        raise UnfittableSpecError(f"the random term for {name} has no column")
    if level_count < 2:
        raise UnfittableSpecError(
            f"the grouping factor {name} has a single level, and a variance needs at least two"
        )
    if level_count >= row_count:
        raise UnfittableSpecError(
            f"the grouping factor {name} has one row in each level, so its variance cannot be "
            "told apart from the residual variance. Remove its random term"
        )
    if level_count * term_size >= row_count:
        raise UnfittableSpecError(
            f"{name} has {level_count * term_size:,} random effects, for only {row_count:,.0f} "
            "rows. Remove a random slope"
        )
