"""Reproducible regressions by streamed, mergeable normal equations.

    model = gramfit.fit("mass ~ flipper + species", data, vcov="HC3")

See docs/python.md. To follow a fit through the code, start at `fitting.driver`.
"""

from gramfit.errors import GramfitError
lazy from gramfit.api import Results, fit, load  # Snakemake starts without the library

__version__ = "0.4.0"
__all__ = ["GramfitError", "Results", "fit", "load"]
