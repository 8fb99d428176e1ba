"""Numbers with a suffix of magnitude, such as 850K, 2.92M and 1.1B."""

from collections import Counter
from collections.abc import Iterable

import polars as pl

_EXPONENTS = {"[kK]": 3, "(?:[mM]n?)": 6, "(?:[bB]n?)": 9, "(?:T|[tT]n)": 12}
_ENDING = r"\)?\s?[$€£¥]?$"
_ABBREVIATED = rf"^\W{{0,3}}[0-9][0-9.,]*\s?(?<suffix>{'|'.join(_EXPONENTS)}){_ENDING}"


def expand_magnitudes(labels: pl.Series) -> pl.Series:
    """Return `labels` with each suffix as an exponent: 2.92M becomes 2.92e6."""
    for suffix, exponent in _EXPONENTS.items():
        labels = labels.str.replace(rf"([0-9])\s?{suffix}({_ENDING})", f"${{1}}e{exponent}${{2}}")
    return labels


def are_abbreviated(labels: pl.Series) -> pl.Series:
    """Return a mask of the labels that may end in a suffix of magnitude."""
    return labels.str.contains(_ABBREVIATED)


def has_mixed_magnitudes(label_chunks: Iterable[pl.Series]) -> bool:
    """Return whether a column's suffixes can only be magnitudes.

    One suffix alone may be a unit (300K, 0.1M), a lower-case m may be metres, and a few M and B
    among plain numbers may be footnote flags. Beside a currency sign, none is in doubt.
    """
    suffix_counts, label_count = Counter[str](), 0
    for labels in label_chunks:
        abbreviated = labels.filter(are_abbreviated(labels))
        if abbreviated.str.contains("[$€£¥]").any():
            return True
        suffix_counts.update(abbreviated.str.extract(_ABBREVIATED).to_list())
        label_count += len(labels)
    initials = {suffix[0].upper() for suffix in suffix_counts if suffix not in ("m", "b")}
    return len(initials) > 1 and ("K" in initials or 2 * suffix_counts.total() > label_count)
