"""How each kind of result is displayed. A new kind is a file here and an entry in `_PRESENTERS`."""

from gramfit.report.formatting import FitMetrics
from gramfit.report.presenters.base import Presenter
from gramfit.report.presenters.generalized import GeneralizedPresenter, HuberPresenter
from gramfit.report.presenters.least_squares import LeastSquaresPresenter
from gramfit.report.presenters.mixed import MixedPresenter
from gramfit.report.presenters.nonlinear import NonlinearPresenter

# The first that accepts a fit displays it.
_PRESENTERS: tuple[Presenter, ...] = (
    HuberPresenter(),
    GeneralizedPresenter(),
    MixedPresenter(),
    NonlinearPresenter(),
    LeastSquaresPresenter(),
)


def get_presenter(fit: FitMetrics) -> Presenter:
    """Return the presenter of `fit`, a row of the metrics."""
    return next(presenter for presenter in _PRESENTERS if presenter.accepts_fit(fit))
