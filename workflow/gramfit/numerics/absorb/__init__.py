"""Least squares on fixed effects alone, from their sparse Gram matrix. Start with `solve.py`."""

from gramfit.numerics.absorb.indicator_gram import IndicatorGram
from gramfit.numerics.absorb.solve import sample_null_space, solve_effects

__all__ = ["IndicatorGram", "sample_null_space", "solve_effects"]
