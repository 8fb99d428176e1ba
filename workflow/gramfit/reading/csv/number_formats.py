"""Detection of numeric columns whose text format carries more information than their values.

A file's first chunk is scanned in full. After it, only the columns that may still be codes or have
thousands separators are monitored, so that the others are parsed directly to numbers.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl

from gramfit.arrays import Array, BoolArray, FloatArray, IndexArray

# The smallest integer with each number of digits.
_MIN_INTEGER_BY_LENGTH = np.array([np.inf, 0, *10.0 ** np.arange(1, 15), np.inf])
_FEATURES_DTYPE = np.dtype(
    [
        ("code", bool),  # an identifier: a leading zero as in 02, or too many digits for a float
        ("padded", bool),  # a trailing zero, as in 3.10
        ("unmarked", bool),  # any cell without the decimal mark
        ("small", bool),  # a short integer, such as 95 or 950
        ("hundreds", bool),  # a three-digit integer, such as 950
        ("decimal", bool),  # a mark that cannot be for thousands
        ("max_suffix_length", np.int64),  # from the decimal mark on, and 0 without one
        ("negated_min_suffix_length", np.int64),  # so that every field merges by its maximum
    ]
)
_NO_MARK = -(2**62)


@dataclass(frozen=True)
class NumberFormats:
    """The number formats observed in each column, over some of a file's rows."""

    features: Array  # shape (columns,), of dtype `_FEATURES_DTYPE`
    separator: str

    def merge(self, column_indices: IndexArray, other: NumberFormats) -> NumberFormats:
        """Merge `other`, from more rows of `column_indices`, into the monitored columns."""
        features, is_monitored = self.features.copy(), self.is_monitored[column_indices]
        for name in _FEATURES_DTYPE.names or ():
            np.maximum.at(
                features[name], column_indices[is_monitored], other.features[name][is_monitored]
            )
        return NumberFormats(features, self.separator)

    @property
    def is_format_significant(self) -> BoolArray:
        """A mask of the columns with leading zeros, both 3.10 and 3.1, or long integers."""
        is_uneven = self.features["max_suffix_length"] > -self.features["negated_min_suffix_length"]
        return np.asarray(self.features["code"] | (self.features["padded"] & is_uneven))

    @property
    def may_have_thousands_separator(self) -> BoolArray:
        """A mask of the columns with both 950 and 1.000, whose mark may separate thousands.

        A program that writes one as 1.000 would not write 950 without decimals.
        """
        features = self.features
        has_hundreds = features["hundreds"] & (self.separator != ",")
        is_mixed = (features["max_suffix_length"] > 0) & features["unmarked"] & ~features["decimal"]
        return np.asarray(is_mixed & (has_hundreds | (features["padded"] & features["small"])))

    @property
    def is_monitored(self) -> BoolArray:
        """A mask of the columns in which every mark so far could be a thousands separator."""
        return np.asarray(~(self.features["decimal"] | self.features["code"]))

    @property
    def has_only_plain_integers(self) -> BoolArray:
        """A mask of the monitored columns that have no decimal mark."""
        return np.asarray(self.is_monitored & (self.features["max_suffix_length"] == 0))

    def may_have_new_format(
        self, column_indices: IndexArray, cells: pl.Series, numbers: FloatArray
    ) -> BoolArray:
        """Return whether each monitored column has a cell whose length the known formats miss.

        This is much faster than a full scan. `numbers` has shape (len(column_indices), rows).
        """
        lengths = cells.str.len_bytes().fill_null(0).to_numpy().reshape(numbers.shape)
        suffix_lengths = self.features["max_suffix_length"][column_indices, None].astype(np.int32)
        min_values = _MIN_INTEGER_BY_LENGTH.take(
            lengths.view(np.int32) - suffix_lengths - (numbers < 0), mode="clip"
        )
        return np.asarray((abs(numbers) < min_values).any(1))


def detect_number_formats(
    cells: pl.Series, column_count: int, decimal: str | None, separator: str
) -> NumberFormats:
    """Return the number formats in `cells`, the concatenated text of `column_count` columns."""
    cells, mark = cells.str.strip_chars(" +-").fill_null(""), decimal or "."

    def reshape_by_column(values: pl.Series) -> Array:
        return values.to_numpy().reshape(column_count, -1)

    def match_cells(pattern: str) -> BoolArray:
        return reshape_by_column(cells.str.contains(f"^(?:{pattern})$"))

    lengths = cells.str.len_bytes().cast(pl.Int64)
    suffix_lengths = reshape_by_column((lengths - cells.str.find(mark, literal=True)).fill_null(0))
    is_marked, features = suffix_lengths > 0, np.zeros(column_count, _FEATURES_DTYPE)
    is_small = match_cells("[1-9][0-9]{0,2}")
    features["code"] = match_cells("0[0-9]+|[0-9]{16,}").any(1)
    features["padded"] = match_cells(rf"[0-9]*[{mark}][0-9]+0").any(1)
    features["unmarked"], features["small"] = ~is_marked.all(1), is_small.any(1)
    features["hundreds"] = (is_small & (reshape_by_column(lengths) == 3)).any(1)
    features["decimal"] = (match_cells(rf"[1-9][0-9]{{0,2}}[{mark}][0-9]{{3}}") != is_marked).any(1)
    features["max_suffix_length"] = suffix_lengths.max(1, initial=0)
    features["negated_min_suffix_length"] = (-suffix_lengths).max(
        1, where=is_marked, initial=_NO_MARK
    )
    return NumberFormats(features, separator)
