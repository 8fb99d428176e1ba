"""Ordinary least squares, weighted if the rows are."""

from collections.abc import Sequence

from gramfit.config.spec import Spec
from gramfit.estimators.base import Estimator
from gramfit.numerics.solve import NormalEquations, Solutions, solve_equations


class OrdinaryLeastSquares(Estimator):
    """Minimizes Σ w (y − xᵀβ)², by solving XᵀWX β = XᵀWy."""

    name = "least squares"
    has_inference = is_projection = True

    def is_selected_by(self, spec: Spec, has_instruments: bool) -> bool:
        return True

    def solve(self, equations: NormalEquations, specs: Sequence[Spec]) -> Solutions:
        return solve_equations(equations)
