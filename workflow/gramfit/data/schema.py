"""The kinds, labels and codebooks of a set of columns, independent of their rows."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from gramfit.arrays import Array, FloatArray, apply_blockwise
from gramfit.config.steps import Panel
from gramfit.data.codebook import Codebook
from gramfit.data.numbers import LONG_INTEGER, compute_remainders
from gramfit.data.table import format_level_names


@dataclass(frozen=True)
class Labels:
    """The labels of a categorical column. Its cells are read as codes that index `texts`."""

    texts: pl.Series
    values: Array | None  # the numeric value of each label; None unless all are numbers
    folds_case: bool  # whether labels are compared by `fold_labels`
    # The levels of an ordered category, unused ones included, by which `<` compares. It is empty
    # if they compare as text or numbers, and None if the column's files disagree.
    order: tuple[str, ...] | None = ()

    def __len__(self) -> int:
        return len(self.texts)

    @cached_property
    def remainders(self) -> FloatArray | None:
        """The rounding errors of `values`, or None if there are no long integers."""
        if self.values is None or abs(self.values).max(initial=0) < LONG_INTEGER:
            return None
        return compute_remainders(self.texts)


@dataclass(frozen=True)
class Schema:
    """The metadata needed to interpret some columns of `dataset`."""

    dataset: str
    kinds: dict[str, str]  # number, date, boolean or category, by column
    labels: dict[str, Labels]  # by categorical column
    codebooks: dict[str, Codebook]
    panel: Panel | None  # the panel index that any lagged columns were computed with

    def format_values(self, column: str, values: Array) -> pl.Series:
        """Format `values` of `column` as level or group names."""
        if column in self.labels:
            return self.labels[column].texts.gather(values.astype(np.intp))
        values = values.astype(float)
        return self.codebooks[column].format_values(
            values, format_level_names(self.kinds[column], values)
        )


def look_up_codes(by_code: Array, codes: FloatArray) -> FloatArray:
    """Return `by_code[codes]`, with NaN for a missing code."""
    with_missing = np.append(by_code, np.nan)
    return apply_blockwise(lambda block: with_missing[np.fmax(block, -1).astype(np.intp)], codes)
