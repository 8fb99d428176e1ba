"""One fit of a linear mixed model, from the sums over its rows."""

from dataclasses import dataclass, replace

import numpy as np
lazy from scipy import sparse

from gramfit import limits
from gramfit.arrays import BoolArray, FloatArray
from gramfit.errors import UnfittableSpecError
from gramfit.mixed.coupling import build_block_matrix, create_coupling
from gramfit.mixed.elimination import EffectGram, EffectProducts, Elimination, transform_blocks
from gramfit.mixed.likelihood import Likelihood
from gramfit.mixed.optimizer import find_ml_deviance, find_optimum

_MIN_EIGENVALUE = 1e-13  # of the correlation matrix of a term's columns

type CrossProducts = dict[tuple[int, int], sparse.csr_array]
type _CrossCovariance = tuple[list[sparse.csr_array], FloatArray]


@dataclass(frozen=True)
class FactorSums:
    """The sums over each level of a grouping factor, whose random terms have q columns."""

    name: str
    is_correlated: BoolArray  # (q, q): whether two columns' effects have a covariance
    level_grams: FloatArray  # (q, q, levels): ZᵀWZ
    products: FloatArray  # (q, m, levels): ZᵀW times the m columns of the design matrix

    @property
    def size(self) -> int:
        """The number of random effects."""
        return len(self.level_grams) * int(self.level_grams.shape[-1])

    def compute_whitening(self) -> FloatArray:
        """Return T, (q, q), for which each term's columns Tz have a mean level Gram matrix of I."""
        gram = self.level_grams.mean(-1) * self.is_correlated
        norms = np.sqrt(gram.diagonal().clip(1e-300))
        correlations = gram / norms / norms[:, None]
        if np.linalg.eigvalsh(correlations)[0] < _MIN_EIGENVALUE:
            raise UnfittableSpecError(
                f"a random slope for {self.name} is constant, or collinear with the others"
            )
        return np.asarray(np.tril(np.linalg.inv(np.linalg.cholesky(correlations))) / norms)


@dataclass(frozen=True)
class FactorFit:
    """The estimates for one grouping factor. Covariances are relative to σ²."""

    covariance_factor: FloatArray  # (q, q): its block of Λ
    column_effects: FloatArray  # (q, m, levels): the predicted effects of each design column
    conditional_covariances: FloatArray  # (q, q, levels)


@dataclass(frozen=True)
class MixedFit:
    """The estimates, in the basis [Q e] of `likelihood`."""

    factors: list[FactorFit]
    cholesky: FloatArray  # as in `Evaluation`
    deviance: float  # as in `Likelihood`
    ml_deviance: float
    # (p, k, k): the change in the covariance of the whitened coefficients, relative to its value,
    # for a change of one standard error in each of p uncorrelated variance parameters.
    covariance_changes: FloatArray
    iteration_count: int
    # With several factors, each one's G and the block of S, as in `EffectCovariance`.
    cross_covariance: _CrossCovariance | None


def fit_mixed_model(
    factors: list[FactorSums],
    cross_products: CrossProducts,
    basis: FloatArray,
    row_count: float,
    is_restricted: bool,
) -> MixedFit:
    """Fit by REML if `is_restricted`, and otherwise by ML; or raise `UnfittableSpecError`.

    `cross_products[i, j]` is ZᵢᵀWZⱼ for i < j. `basis`, (k + 1, m), maps design columns to [Q e].
    """
    order = sorted(range(len(factors)), key=lambda index: -factors[index].size)
    if (other_size := sum(factors[index].size for index in order[1:])) > limits.MAX_DENSE_EFFECTS:
        raise UnfittableSpecError(
            f"the factors other than {factors[order[0]].name} have {other_size:,} random effects, "
            f"over the limit of {limits.MAX_DENSE_EFFECTS:,}. Drop a factor or its slopes"
        )
    whitenings = [factor.compute_whitening() for factor in factors]
    whitened = list(map(_whiten_sums, factors, whitenings))
    gram = _build_effect_gram(whitened, _whiten_cross_products(cross_products, whitenings), order)
    first, *others = (whitened[index].products for index in order)
    width = first.shape[1]
    other_rows = [np.empty((0, width)), *(products.mT.reshape(-1, width) for products in others)]
    products = EffectProducts(first, np.concatenate(other_rows))
    likelihood = Likelihood(
        gram,
        EffectProducts(basis @ products.first, products.others @ basis.T),
        [np.tril(factors[index].is_correlated) for index in order],
        row_count,
        is_restricted,
    )
    with np.errstate(all="ignore"):
        optimum = find_optimum(likelihood)
        deviance = ml_deviance = optimum.evaluation.deviance
        if is_restricted:
            ml_deviance = find_ml_deviance(optimum)

    blocks = optimum.likelihood.build_factors(optimum.parameters)
    elimination = Elimination(gram, blocks)
    effects = elimination.solve_effects(products)
    column_effects = [effects.first, *(part.mT for part in gram.split_rows(effects.others))]
    estimates = dict(
        zip(order, zip(blocks, column_effects, elimination.compute_conditional_covariances()))
    )
    cholesky, curvature = optimum.evaluation.cholesky, optimum.curvature
    root = cholesky[:-1, :-1] / cholesky[-1, -1]
    changes = transform_blocks(curvature.inverse_root.T, curvature.covariance_derivatives)
    return MixedFit(
        [_unwhiten_fit(matrix.T, *estimates[index]) for index, matrix in enumerate(whitenings)],
        cholesky,
        deviance,
        ml_deviance,
        np.sqrt(2) * root.T @ changes @ root,  # the parameters' covariance is 2 / the Hessian
        optimum.iteration_count,
        _compute_cross_covariance(elimination, whitenings, order) if others else None,
    )


def _compute_cross_covariance(
    elimination: Elimination, whitenings: list[FloatArray], order: list[int]
) -> _CrossCovariance:
    """Return the loadings unwhitened, in the formula's order, with rows by level then column."""
    loadings, block = elimination.compute_cross_covariance()
    unwhitened = []
    for whitening, rank in zip(whitenings, np.argsort(order)):
        indices = np.arange(loadings[rank].shape[0]).reshape(len(whitening), -1)
        matrix = sparse.kron(sparse.eye_array(indices.shape[1]), whitening.T, format="csr")
        unwhitened.append(matrix @ loadings[rank][indices.T.ravel()])
    return unwhitened, block


def _whiten_sums(sums: FactorSums, whitening: FloatArray) -> FactorSums:
    return replace(
        sums,
        level_grams=whitening @ transform_blocks(whitening, sums.level_grams),
        products=transform_blocks(whitening, sums.products),
    )


def _whiten_cross_products(products: CrossProducts, whitenings: list[FloatArray]) -> CrossProducts:
    def expand_matrix(index: int, size: int) -> sparse.csr_array:
        identity = sparse.eye_array(size // len(whitenings[index]))
        return sparse.kron(whitenings[index], identity, format="csr")

    return {
        (left, right): expand_matrix(left, matrix.shape[0])
        @ matrix
        @ expand_matrix(right, matrix.shape[1]).T
        for (left, right), matrix in products.items()
    }


def _build_effect_gram(
    factors: list[FactorSums], cross_products: CrossProducts, order: list[int]
) -> EffectGram:
    """Return ZᵀWZ with `factors` in `order`."""

    def get_block(left: int, right: int) -> sparse.csr_array:
        if left == right:
            return build_block_matrix(factors[left].level_grams)
        return cross_products[left, right] if left < right else cross_products[right, left].T

    first, *others = order
    level_grams = factors[first].level_grams
    if not others:
        return EffectGram(level_grams, None, np.empty((0, 0)), [])
    coupling = sparse.hstack([get_block(first, other) for other in others], format="csr")
    other_gram = sparse.block_array([[get_block(row, other) for other in others] for row in others])
    return EffectGram(
        level_grams,
        create_coupling(coupling, len(level_grams)),
        other_gram.toarray(),
        [factors[other].level_grams.shape[1:] for other in others],
    )


def _unwhiten_fit(
    matrix: FloatArray, factor: FloatArray, effects: FloatArray, covariances: FloatArray
) -> FactorFit:
    return FactorFit(
        matrix @ factor,
        transform_blocks(matrix, effects),
        matrix @ transform_blocks(matrix, covariances),
    )
