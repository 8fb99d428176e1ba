"""The deviance of a linear mixed model, profiled over β and σ², with its exact gradient.

The columns are A = [Q e]: an orthonormal basis of X, and the least-squares residual scaled to unit
length. So AᵀWA = I, and the conditioning of X plays no part. With G = AᵀV⁻¹A, r² its Schur
complement for e, and ν = n − k for REML or n for ML, the deviance is, up to a constant,

    log det M + ν log r² + (for REML) log det G_QQ.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
lazy from scipy.linalg import qr

from gramfit.arrays import BoolArray, FloatArray
from gramfit.mixed.elimination import EffectGram, EffectProducts, Elimination


@dataclass(frozen=True)
class Evaluation:
    """The deviance at one value of the parameters."""

    deviance: float
    gradient: FloatArray
    cholesky: FloatArray  # (k + 1, k + 1): the lower factor of G

    @property
    def covariance(self) -> FloatArray:
        """r²G_QQ⁻¹, which is proportional to the covariance of the coefficients of Q."""
        inverse = np.linalg.inv(self.cholesky[:-1, :-1])
        return np.asarray(self.cholesky[-1, -1] ** 2 * inverse.T @ inverse)


@dataclass(frozen=True)
class Likelihood:
    """The deviance as a function of t, where the free entries of Λ are sinh t.

    That is linear near a zero variance and logarithmic for a large one. The signs of Λ's columns
    are arbitrary, so t needs no bounds, and a zero variance is an ordinary minimum.
    """

    gram: EffectGram
    products: EffectProducts  # ZᵀWA
    masks: list[BoolArray]  # for each factor, the free entries of its (q, q) block of Λ
    row_count: float
    is_restricted: bool  # REML, or else ML

    @property
    def df(self) -> float:
        """ν, the divisor of the estimate of σ²."""
        return self.row_count - self.is_restricted * (int(self.products.first.shape[1]) - 1)

    @cached_property
    def level_counts(self) -> list[int]:
        return [self.gram.level_grams.shape[-1], *(shape[1] for shape in self.gram.other_shapes)]

    def pack_parameters(self, blocks: list[FloatArray]) -> FloatArray:
        """Return the free entries of `blocks`, which have the shapes of `masks`."""
        return np.concatenate([block[mask] for block, mask in zip(blocks, self.masks)])

    def build_factors(self, parameters: FloatArray) -> list[FloatArray]:
        """Return each factor's block of Λ at `parameters`."""
        factors, entries = [], np.sinh(parameters)
        for mask in self.masks:
            factors.append(factor := np.zeros(mask.shape))
            factor[mask], entries = np.split(entries, [mask.sum()])
        return factors

    def pivot_factors(self, parameters: FloatArray) -> tuple[Likelihood, FloatArray]:
        """Return the same covariances as pivoted Cholesky factors: their masks and parameters.

        Without pivoting, a small first variance leaves a curved valley in which BFGS stalls.
        """
        masks, factors = [], []
        for mask, factor in zip(self.masks, self.build_factors(parameters)):
            upper, order = qr(factor.T, mode="r", pivoting=True)
            ranks = np.argsort(order)
            masks.append((mask | mask.T) & (ranks[:, None] >= ranks))
            factors.append(upper.T[np.ix_(ranks, ranks)])
        pivoted = replace(self, masks=masks)
        return pivoted, np.arcsinh(pivoted.pack_parameters(factors))

    def evaluate(self, parameters: FloatArray) -> Evaluation:
        """Return the deviance at `parameters`. Raise `LinAlgError` if G is singular."""
        products, elimination = (
            self.products,
            Elimination(self.gram, self.build_factors(parameters)),
        )
        effects = elimination.solve_effects(products)
        explained = (products.first @ effects.first.mT).sum(0) + products.others.T @ effects.others
        cholesky = np.linalg.cholesky(np.eye(len(explained)) - explained)
        multipliers = np.append(np.full(len(cholesky) - 1, float(self.is_restricted)), self.df)
        deviance = elimination.log_determinant + 2 * multipliers @ np.log(cholesky.diagonal())
        weights = (np.linalg.inv(cholesky).T * np.sqrt(multipliers))[:, multipliers > 0]
        gradients = elimination.compute_gradients(products, effects, weights)
        gradient = self.pack_parameters(gradients) * np.cosh(parameters)
        if not np.isfinite(deviance + gradient.sum()):
            raise np.linalg.LinAlgError("the deviance is not finite")
        return Evaluation(float(deviance), gradient, cholesky)
