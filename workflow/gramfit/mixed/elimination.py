"""The penalized normal equations of the random effects, for one value of their covariances.

The model is y = Xβ + Zb + e, with Cov(e) = σ²W⁻¹ and Cov(b) = σ²ΛΛᵀ. Λ repeats one (q, q) factor
for each level of a grouping factor. With V = W⁻¹ + ZΛΛᵀZᵀ and M = I + ΛᵀZᵀWZΛ,

    V⁻¹ = W − WZKZᵀW,    K = ΛM⁻¹Λᵀ,    det V = det M / det W.

The first factor's part of M is block diagonal, and is inverted as arrays over its l levels. The
Schur complement, over the r effects of the other factors, is factored densely.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
lazy from scipy import sparse
lazy from scipy.linalg import lapack

from gramfit.arrays import FloatArray
from gramfit.mixed.coupling import Coupling


@dataclass(frozen=True)
class EffectGram:
    """ZᵀWZ, partitioned into the first factor and the others."""

    level_grams: FloatArray  # (q, q, l): the diagonal blocks of the first factor
    coupling: Coupling | None  # None if there is one factor
    other_gram: FloatArray  # (r, r): by factor, then column, then level
    other_shapes: list[tuple[int, int]]  # the column and level counts of each other factor

    @cached_property
    def other_slices(self) -> list[slice]:
        """The rows of `other_gram` that belong to each other factor."""
        sizes = (column_count * level_count for column_count, level_count in self.other_shapes)
        bounds = itertools.accumulate(sizes, initial=0)
        return list(itertools.starmap(slice, itertools.pairwise(bounds)))

    def split_rows(self, values: FloatArray) -> list[FloatArray]:
        """Return views of `values`, (r, m), with shape (q, levels, m) for each other factor."""
        parts = zip(self.other_slices, self.other_shapes)
        return [values[rows].reshape(*shape, -1) for rows, shape in parts]


@dataclass(frozen=True)
class EffectProducts:
    """ZᵀWA for m columns A, or any array of its shape."""

    first: FloatArray  # (q, m, l)
    others: FloatArray  # (r, m)


def multiply_blocks(left: FloatArray, right: FloatArray) -> FloatArray:
    """Return the matrix product for each level, of `left`, (a, b, l), and `right`, (b, c, l)."""
    return np.asarray(np.einsum("abl,bcl->acl", left, right))


def transform_blocks(matrix: FloatArray, blocks: FloatArray) -> FloatArray:
    """Return `matrix` applied to the first axis of `blocks`."""
    product = matrix @ blocks.reshape(len(blocks), -1)
    return np.asarray(product.reshape(len(matrix), *blocks.shape[1:]))


def _invert_blocks(blocks: FloatArray) -> tuple[FloatArray, float]:
    """Invert the positive definite `blocks`, (q, q, l), in place. Also return Σ log det."""
    log_determinant = 0.0
    for pivot in range(len(blocks)):
        diagonal = blocks[pivot, pivot].copy()
        log_determinant += float(np.log(diagonal).sum())
        blocks[pivot, pivot] = 1
        blocks[pivot] /= diagonal
        for row in set(range(len(blocks))) - {pivot}:
            multiplier = blocks[row, pivot].copy()
            blocks[row, pivot] = 0
            blocks[row] -= multiplier * blocks[pivot]
    return blocks, log_determinant


def _invert_dense(matrix: FloatArray) -> tuple[FloatArray, float]:
    """Return the inverse and log determinant of the symmetric `matrix`, which is overwritten."""
    factor, status = lapack.dpotrf(matrix.T, lower=True, overwrite_a=True)
    if status:
        raise np.linalg.LinAlgError("the Schur complement is not positive definite")
    log_determinant = 2 * float(np.log(factor.diagonal()).sum())
    lower = lapack.dpotri(factor, lower=True, overwrite_c=True)[0]
    inverse = np.add(lower, lower.T, order="C")
    np.fill_diagonal(inverse, lower.diagonal())
    return inverse, log_determinant


class Elimination:
    """M, inverted at `factors`: the (q, q) block of Λ for each grouping factor."""

    def __init__(self, gram: EffectGram, factors: Sequence[FloatArray]) -> None:
        self._gram, self._factors = gram, factors
        first = factors[0]
        blocks = first.T @ transform_blocks(first.T, gram.level_grams)
        inverses, self.log_determinant = _invert_blocks(blocks + np.eye(len(first))[:, :, None])
        self._half_kernels = transform_blocks(first, inverses)  # ΛM⁻¹
        self._kernels: FloatArray = first @ self._half_kernels  # K, were this the only factor
        if not gram.coupling:
            return
        self._complement = gram.other_gram - gram.coupling.sum_level_products(self._kernels)
        transposed = [factor.T for factor in factors[1:]]
        self._scaled_complement = self._apply_other_factors(transposed, self._complement).T
        penalized = self._apply_other_factors(transposed, self._scaled_complement)
        penalized.flat[:: len(penalized) + 1] += 1
        self._other_inverse, log_determinant = _invert_dense(penalized)
        self.log_determinant += log_determinant
        half_kernel = self._apply_other_factors(factors[1:], self._other_inverse)
        self._other_kernel = self._apply_other_factors(factors[1:], half_kernel.T)

    def _apply_other_factors(self, factors: Sequence[FloatArray], values: FloatArray) -> FloatArray:
        """Return `values`, (r, m), with the rows of each other factor multiplied by `factors`."""
        product = np.empty(values.shape)
        parts = zip(factors, self._gram.split_rows(values), self._gram.split_rows(product))
        for factor, source, target in parts:
            np.einsum("ab,blm->alm", factor, source, out=target)
        return product

    def solve_effects(self, products: EffectProducts) -> EffectProducts:
        """Return KZᵀWA, the predicted effects of each column, from `products` = ZᵀWA."""
        first = multiply_blocks(self._kernels, products.first)
        if not (coupling := self._gram.coupling):
            return EffectProducts(first, products.others)
        others = self._other_kernel @ (products.others - coupling.multiply_transposed(first))
        first -= multiply_blocks(self._kernels, coupling.multiply(others))
        return EffectProducts(first, others)

    def compute_gradients(
        self, products: EffectProducts, effects: EffectProducts, weights: FloatArray
    ) -> list[FloatArray]:
        """Return the gradient of log det M + tr(FᵀAᵀV⁻¹AF) with respect to each of `factors`.

        `effects` is `solve_effects(products)`, and `weights` is the constant F, (m, any).
        """
        gram, coupling = self._gram, self._gram.coupling
        remainders = weights.T @ products.first
        if coupling:
            other_effects = effects.others @ weights
            remainders -= coupling.multiply(other_effects)
        forms = np.einsum("aml,bml->abl", remainders, remainders)
        if coupling:
            forms += coupling.compute_level_forms(self._other_kernel)
        forms -= multiply_blocks(multiply_blocks(gram.level_grams, self._kernels), forms)
        level_terms = (gram.level_grams - forms).reshape(len(forms), -1)
        gradients = [2 * level_terms @ self._half_kernels.swapaxes(0, 1).reshape(len(forms), -1).T]
        if not coupling:
            return gradients
        first_effects = multiply_blocks(self._kernels, weights.T @ products.first)
        scores = products.others @ weights - coupling.multiply_transposed(first_effects)
        scores -= self._complement @ other_effects  # Z₂ᵀV⁻¹AF
        arrays = scores, self._scaled_complement, self._other_inverse
        for factor, score, scaled, inverse in zip(self._factors[1:], *map(gram.split_rows, arrays)):
            traces = np.einsum("alr,blr->ab", scaled, inverse)
            gradients.append(2 * (traces - np.einsum("alm,blm->ab", score, score) @ factor))
        return gradients

    def compute_cross_covariance(self) -> tuple[list[sparse.csr_array], FloatArray]:
        """Return each factor's G, (q · levels, r), and S. Block i ≠ j of K is GᵢSGⱼᵀ."""
        gram = self._gram
        assert gram.coupling
        identity = sparse.eye_array(len(gram.other_gram), format="csr")
        first = -gram.coupling.multiply_blocks(self._kernels)
        return [first, *(identity[rows] for rows in gram.other_slices)], self._other_kernel

    def compute_conditional_covariances(self) -> list[FloatArray]:
        """Return the diagonal blocks of K, which is Cov(b | y, β) / σ²: (q, q, levels) each."""
        gram, kernels = self._gram, self._kernels
        if not gram.coupling:
            return [kernels]
        forms = gram.coupling.compute_level_forms(self._other_kernel)
        return [
            kernels + multiply_blocks(multiply_blocks(kernels, forms), kernels),
            *(
                np.einsum("albl->abl", self._other_kernel[rows, rows].reshape(*shape, *shape))
                for rows, shape in zip(gram.other_slices, gram.other_shapes)
            ),
        ]
