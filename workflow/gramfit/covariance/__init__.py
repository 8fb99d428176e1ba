"""The covariance registry. To add a type, add a module here and an entry in `_COVARIANCE_TYPES`."""

from collections.abc import Callable

from gramfit.config.spec import Spec, Vcov
from gramfit.covariance.base import Covariance
from gramfit.covariance.classical import Classical
from gramfit.covariance.clustered import Clustered
from gramfit.covariance.driscoll_kraay import DriscollKraay
from gramfit.covariance.heteroskedastic import Heteroskedastic
from gramfit.covariance.known_errors import KnownErrors
from gramfit.covariance.newey_west import NeweyWest

_COVARIANCE_TYPES = (Classical, Heteroskedastic, Clustered, NeweyWest, DriscollKraay)
_DEFAULT_VCOV, _DEFAULT_ROBUST_VCOV = Vcov(kind="classical"), Vcov(kind="HC1")


def select_covariance(
    spec: Spec, resolve_column: Callable[[str], str] = str, is_pseudo_likelihood: bool = False
) -> Covariance:
    """Return the covariance of `spec`. `resolve_column` maps a name to its dataset spelling."""
    if spec.weights and spec.weights.sigma:
        return KnownErrors()
    # A Poisson model with fixed effects or a fractional response claims only the mean.
    is_pseudo_poisson = is_pseudo_likelihood and spec.family == "poisson"
    is_robust = (spec.weights and spec.weights.sampling) or is_pseudo_poisson
    vcov = spec.vcov or (_DEFAULT_ROBUST_VCOV if is_robust else _DEFAULT_VCOV)
    return next(
        filter(
            None,
            (
                covariance_type.from_vcov(vcov, resolve_column)
                for covariance_type in _COVARIANCE_TYPES
            ),
        )
    )
