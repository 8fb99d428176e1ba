"""Reweighted fits under linear restrictions Rβ = 0, for likelihood-ratio tests."""

from dataclasses import dataclass, replace

import numpy as np

from gramfit.arrays import FloatArray
from gramfit.design.plan import Design
from gramfit.design.reweighting import LinearPredictor
from gramfit.families.negative_binomial import NegativeBinomial
from gramfit.numerics.double_double import round_to_double
from gramfit.numerics.solve import Solutions
from gramfit.solving.grams import Grams
from gramfit.solving.irls import Iteration


class _FixedThetaNegativeBinomial(NegativeBinomial):
    def update_parameter(
        self, parameter: FloatArray, statistics: FloatArray, mean: FloatArray
    ) -> FloatArray:
        return parameter


@dataclass(frozen=True)
class RestrictedIteration(Iteration):
    """An iteration whose every step solves the normal equations subject to Rβ = 0."""

    # R: (groups, m, k). In each group, its rows are zero or estimable and independent.
    restrictions: FloatArray | None = None

    @classmethod
    def from_converged_design(cls, design: Design, restrictions: FloatArray) -> Iteration:
        """Start a refit of `design` under `restrictions`, with any θ held at its estimate."""
        iteration = cls.start(design, np.arange(design.column_count))
        regression = iteration.reweighting.regression
        if isinstance(regression.family, NegativeBinomial):
            regression = replace(regression, family=_FixedThetaNegativeBinomial())
        iteration = iteration.update(regression=regression, predictor=None, is_final=False)
        assert isinstance(iteration, cls)
        # A restriction cannot separate rows that the full model does not.
        is_bounded = np.ones(design.group_count, bool)
        return replace(iteration, is_bounded=is_bounded, restrictions=restrictions)

    def _build_predictor(self, grams: Grams, solutions: Solutions) -> LinearPredictor:
        """Remove from Qᵀz its projection on the directions of the restrictions."""
        assert self.restrictions is not None
        directions = solutions.l_inverse @ self.restrictions.mT
        basis = np.linalg.qr(directions).Q * directions.any(1)[:, None]
        excess = np.vecmat(np.matvec(basis, np.vecmat(solutions.qty, basis)), solutions.l_inverse)
        row_map = round_to_double(solutions.row_map).copy()
        row_map[:, -1, :-1] += excess
        if self.reweighting.regression.formula.has_intercept:  # `row_map` takes shifted columns
            shift = self.design.encoder.shift[self.design.list_columns(0)[:-1]]
            row_map[:, -1, 0] += excess @ shift
        return super()._build_predictor(grams, replace(solutions, row_map=row_map))
