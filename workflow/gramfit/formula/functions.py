"""The row-wise functions that an expression may call, and how many arguments each takes."""

import functools
from collections.abc import Callable

import numpy as np

from gramfit.arrays import Array, FloatArray, IndexArray

_UNARY_NUMPY_FUNCTIONS = (
    "log log2 log10 log1p exp exp2 expm1 sqrt cbrt abs sign floor ceil sin cos tan "
    "arcsin arccos arctan sinh cosh tanh arcsinh arccosh arctanh"
)


def _round(values: FloatArray, digits: FloatArray | float = 0) -> FloatArray:
    scale = 10.0**digits
    return np.asarray(np.rint(values * scale) / scale)


def _select_where(condition: FloatArray, if_true: FloatArray, if_false: FloatArray) -> FloatArray:
    return np.where(np.isnan(condition), np.nan, np.where(condition != 0, if_true, if_false))


def _coalesce(*choices: FloatArray) -> FloatArray:
    return functools.reduce(lambda first, other: np.where(np.isnan(first), other, first), choices)


def extract_date_part(name: str, days: FloatArray) -> FloatArray:
    """Return the part `name`, a key of DATE_PARTS, of `days` since 1970-01-01."""
    is_finite = np.isfinite(days)
    dates = np.floor(np.where(is_finite, days, 0)).astype(np.int64).astype("datetime64[D]")
    return np.where(is_finite, DATE_PARTS[name](dates), np.nan)


DATE_PARTS: dict[str, Callable[[Array], IndexArray]] = {
    "year": lambda dates: dates.astype("datetime64[Y]").astype(np.int64) + 1970,
    "month": lambda dates: dates.astype("datetime64[M]").astype(np.int64) % 12 + 1,
    "day": lambda dates: (dates - dates.astype("datetime64[M]")).astype(np.int64) + 1,
    "weekday": lambda dates: (dates.astype(np.int64) + 3) % 7 + 1,  # Monday is 1, as in ISO 8601
}

FUNCTIONS: dict[str, tuple[Callable[..., FloatArray], range]] = {
    **{name: (getattr(np, name), range(1, 2)) for name in _UNARY_NUMPY_FUNCTIONS.split()},
    **{
        f"a{name}": (getattr(np, f"arc{name}"), range(1, 2))
        for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")
    },
    "round": (_round, range(1, 3)),
    "minimum": (np.minimum, range(2, 3)),
    "maximum": (np.maximum, range(2, 3)),
    "clip": (np.clip, range(3, 4)),
    "where": (_select_where, range(3, 4)),
    "coalesce": (_coalesce, range(2, 100)),
    "NA": (lambda: np.asarray(np.nan), range(0)),  # written without brackets
}

# Calls that read other rows: see across_rows.py.
SHIFT_FUNCTIONS = ("lag", "lead", "diff")
AGGREGATE_FUNCTIONS = ("count", "sum", "mean", "median", "sd", "min", "max", "quantile")

# Calls whose result depends on all the rows fitted, with their options and defaults.
TRANSFORMS: dict[str, dict[str, object]] = {
    "center": {},
    "scale": {"center": True, "scale": True, "ddof": 1},
    "poly": {"degree": 1, "raw": False},
    "bs": {"df": None, "knots": None, "degree": 3, "lower_bound": None, "upper_bound": None},
    "ns": {"df": None, "knots": None, "lower_bound": None, "upper_bound": None},
}
SPLINES = ("bs", "ns")
BASIS_TRANSFORMS = ("poly", *SPLINES)  # the transforms that give several columns
