"""The placeholder covariance of an estimator that has no inference."""

from dataclasses import dataclass

import numpy as np

from gramfit.covariance.base import Covariance, CovarianceInputs, QtyCovariance


@dataclass(frozen=True)
class NoInference(Covariance):
    """Gives NaN standard errors, with a note that names `estimator`."""

    estimator_name: str
    # In a grid, the rows and folds stay those of the specs that do use this covariance.
    configured_covariance: Covariance

    needs_scores = False

    @property
    def label(self) -> str:
        return ""

    @property
    def columns(self) -> tuple[str, ...]:
        return self.configured_covariance.columns

    @property
    def sampling_unit(self) -> tuple[str, ...]:
        return self.configured_covariance.sampling_unit

    def compute_covariance(self, inputs: CovarianceInputs) -> QtyCovariance:
        nans = np.full(len(inputs.n), np.nan)
        return QtyCovariance(
            nans, nans, notes={f"{self.estimator_name}: no inference": inputs.n > 0}
        )
