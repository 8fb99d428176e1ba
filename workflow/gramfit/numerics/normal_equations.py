"""Least squares by the normal equations, XᵀX β = Xᵀy.

Both sides are parts of the Gram matrix of the columns [X y],

    [ XᵀX  Xᵀy ]
    [ yᵀX  yᵀy ]

which is a sum over the rows, and so can be formed a block at a time. Cholesky's factorization
XᵀX = LLᵀ then solves them. The columns of Q = XL⁻ᵀ are an orthonormal basis of those of X, so

    Qᵀy = L⁻¹Xᵀy,    β = L⁻ᵀQᵀy,    RSS = yᵀy − ‖Qᵀy‖².

Every array is a stack of such problems, with one fit to each entry of its first axis. The same
lines run on doubles, and on double-double numbers where doubles would lose too many digits.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gramfit.arrays import BoolArray, FloatArray, IndexArray
from gramfit.numerics.cholesky import factorize
from gramfit.numerics.double_double import RealArray, round_to_double
from gramfit.numerics.products import Precision, compute_precise_gram, dot, matmul


def compute_gram(variables: RealArray, precision: int = Precision.DOUBLE) -> RealArray:
    """Return [X y]ᵀ[X y], given `variables` = [X y]ᵀ of shape (fits, columns, rows)."""
    if precision > Precision.DOUBLE:
        return compute_precise_gram(variables, precision)
    transposed = round_to_double(variables)
    return np.asarray(transposed @ transposed.mT)


@dataclass(frozen=True)
class LeastSquaresSolution:
    """The regressions of m responses on k columns."""

    is_kept: BoolArray  # (fits, k): false for an aliased column, whose coefficient is zero
    l_inverse: RealArray  # (fits, k, k)
    qty: RealArray  # (fits, m, k)
    beta: RealArray  # (fits, m, k)
    rss: RealArray  # (fits, m)


def solve_normal_equations(
    xtx: RealArray,
    xty: RealArray,
    yty: RealArray,
    get_zero_threshold: Callable[[FloatArray], FloatArray],
    precision: int,
    pivot_order: IndexArray | None = None,
) -> LeastSquaresSolution:
    """Solve for `xtx`, (fits, k, k), `xty`, (fits, k, m), and `yty`, (fits, m).

    See `factorize` for `get_zero_threshold` and `pivot_order`.
    """
    is_kept, l_inverse, qty = factorize(xtx, xty, get_zero_threshold, pivot_order)
    beta = matmul(qty, l_inverse, precision)
    rss = yty - dot(qty, qty)
    return LeastSquaresSolution(is_kept, l_inverse, qty, beta, rss)
