"""The response families and robust losses. A new one is a file here and an entry in `_FAMILIES`."""

from collections.abc import Callable

from gramfit.families.base import Family
from gramfit.families.binomial import Binomial
from gramfit.families.gamma import Gamma
from gramfit.families.huber import Huber
from gramfit.families.links import LINKS, Link
from gramfit.families.negative_binomial import NegativeBinomial
from gramfit.families.poisson import Poisson, QuasiPoisson

_FAMILIES: dict[str, Callable[..., Family]] = {
    family.name: family
    for family in (Binomial, Poisson, QuasiPoisson, NegativeBinomial, Gamma, Huber)
}

__all__ = ["LINKS", "Family", "Link", "create_family"]


def create_family(name: str, link_name: str | None = None) -> Family:
    """Return the family or loss `name`, with the link `link_name` or else its default."""
    return _FAMILIES[name](LINKS[link_name]) if link_name else _FAMILIES[name]()
