"""The estimator registry. To add an estimator, add a module here and an entry in `_ESTIMATORS`."""

from gramfit.config.spec import Spec
from gramfit.estimators.base import Estimator
from gramfit.estimators.lasso import Lasso
from gramfit.estimators.ols import OrdinaryLeastSquares
from gramfit.estimators.ridge import Ridge
from gramfit.estimators.two_stage import TwoStageLeastSquares

_ESTIMATORS = (Lasso(), Ridge(), TwoStageLeastSquares(), OrdinaryLeastSquares())


def select_estimator(spec: Spec, has_instruments: bool = False) -> Estimator:
    """Return the first registered estimator that `spec` selects."""
    return next(
        estimator for estimator in _ESTIMATORS if estimator.is_selected_by(spec, has_instruments)
    )
