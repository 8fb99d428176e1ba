"""Detects a log-transformed response, for back-transforming to its original units."""

import math
from dataclasses import dataclass

import numpy as np

from gramfit.arrays import FloatArray
from gramfit.formula.expression import Node

_BASES = {"log": math.e, "log1p": math.e, "log2": 2.0, "log10": 10.0}


@dataclass(frozen=True)
class LogTransform:
    """The transform log(y + shift), to the given `base`."""

    base: float
    shift: float

    def exponentiate(self, values: FloatArray) -> FloatArray:
        """Return `base ** values`."""
        with np.errstate(over="ignore"):
            return np.asarray(np.exp(values) if self.base == math.e else self.base**values)


def find_log_transform(response: Node) -> LogTransform | None:
    """Return the logarithm that `response` applies, or None if it applies none."""
    if response.op not in _BASES:
        return None
    (argument,), shift = response.args, float(response.op == "log1p")
    constants = [part.value for part in argument.args if part.op == "constant"]
    if argument.op == "+" and constants:
        shift += constants[0]
    elif argument.op == "-" and argument.args[1].op == "constant":
        shift -= argument.args[1].value
    return LogTransform(_BASES[response.op], shift)
