"""The estimator interface."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from gramfit.arrays import FloatArray
from gramfit.config.spec import Spec
from gramfit.numerics.solve import NormalEquations, Solutions, compute_centered_squares


@dataclass(frozen=True)
class ColumnScaling:
    """What a penalty standardizes the columns by."""

    centered_squares: FloatArray  # (fits, k)
    total_weights: FloatArray  # (fits,)

    @classmethod
    def from_equations(cls, equations: NormalEquations) -> ColumnScaling:
        column_count, gram = equations.penalty.shape[1], equations.gram
        squares = compute_centered_squares(
            gram, equations.precision, constant_index=column_count + 1
        )
        return cls(squares[:, :column_count], np.maximum(gram.high[:, -1, -1], 1e-300))

    @property
    def variances(self) -> FloatArray:
        return np.asarray(self.centered_squares / self.total_weights[:, None])


@dataclass(frozen=True)
class Estimator(ABC):
    """Computes estimates from normal equations, without access to the rows."""

    name: ClassVar[str]
    # Whether it has degrees of freedom, standard errors and a likelihood.
    has_inference: ClassVar[bool]
    # Whether its residuals are orthogonal to X, so that sums of squares decompose.
    is_projection: ClassVar[bool]
    # Whether it shrinks standardized columns, which rules out fixed effects and instruments.
    is_penalized: ClassVar[bool] = False
    # Whether it solves one set of equations for many specs, and so receives them only once.
    solves_paths: ClassVar[bool] = False

    # Set by a reweighted fit, whose equations have other weights than its penalty.
    scaling: ColumnScaling | None = field(default=None, compare=False, kw_only=True)

    def compute_penalty(self, coefficients: FloatArray, spec: Spec) -> FloatArray | float:
        """Return what it adds to the deviance at `coefficients`, (fits, k), under `scaling`."""
        if not self.scaling:
            return 0.0
        return np.asarray(spec.ridge * np.vecdot(self.scaling.variances, coefficients**2))

    @abstractmethod
    def is_selected_by(self, spec: Spec, has_instruments: bool) -> bool: ...

    def create_fold_estimator(self, full_solutions: Solutions) -> Estimator:
        """Return the estimator for the training folds, given its `full_solutions` on all folds."""
        return self

    @abstractmethod
    def solve(self, equations: NormalEquations, specs: Sequence[Spec]) -> Solutions:
        """Solve `equations`, which hold equally many consecutive fits for each of `specs`.

        A spec's fits are its groups, or their training folds. A `required_precision` above the
        precision of `equations` requests another Gram pass.
        """
