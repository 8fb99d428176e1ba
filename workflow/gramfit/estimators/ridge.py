"""Ridge regression."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gramfit.config.spec import Spec
from gramfit.estimators.base import ColumnScaling, Estimator
from gramfit.numerics.solve import (
    NormalEquations,
    Solutions,
    solve_equations,
)


class Ridge(Estimator):
    """Minimizes Σ w (y − xᵀβ)² + λ Σ sⱼ² βⱼ², by solving (XᵀWX + λ diag(s²)) β = XᵀWy.

    sⱼ² is column j's variance among the rows fitted, so the intercept is free.
    """

    name = "ridge"
    has_inference = is_projection = False
    is_penalized = True

    def is_selected_by(self, spec: Spec, has_instruments: bool) -> bool:
        return spec.ridge > 0

    def solve(self, equations: NormalEquations, specs: Sequence[Spec]) -> Solutions:
        variances = (self.scaling or ColumnScaling.from_equations(equations)).variances
        fit_count = len(variances)
        strengths = np.repeat([spec.ridge for spec in specs], fit_count // len(specs))
        return solve_equations(replace(equations, penalty=strengths[:, None] * variances))
