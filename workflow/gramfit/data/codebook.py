"""Column metadata from the source: variable and value labels. It is independent of row order."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import polars as pl

from gramfit.arrays import Array
from gramfit.errors import FormulaError, suggest_name
from gramfit.text import normalize_name


@dataclass(frozen=True)
class Codebook:
    """The variable label, value labels and period labels of one column."""

    variable_label: str = ""
    value_labels: Mapping[float, str] = field(default_factory=dict)  # by code
    is_nominal: bool = False  # the column has three or more codes, and each has a label
    periods: Mapping[float, str] = field(default_factory=dict)  # period labels, by first day
    nonresponse_codes: tuple[float, ...] = ()  # of a nominal column, such as 9 = Refusal

    def format_values(self, values: Array, default_names: pl.Series) -> pl.Series:
        """Return the value or period label of each of `values`, falling back to `default_names`."""
        if not self._display_names:
            return default_names
        codes = pl.Series(values, dtype=pl.Float64)
        names = codes.replace_strict(self._display_names, default=None, return_dtype=pl.String)
        return names.fill_null(default_names)

    def decode(self, constant: Any) -> Any:
        """Return the code of the value label `constant`; return any other constant unchanged."""
        if not (self.value_labels and isinstance(constant, str)):
            return constant
        if (label := normalize_name(constant)) in self.codes:
            return self.codes[label]
        try:
            return float(label)
        except ValueError:
            hint = suggest_name(label, self.codes)
            raise FormulaError(f"there is no value label {label!r}. {hint}") from None

    def describe_nonresponse(self, name: str, code: float, all_codes: Iterable[float]) -> str:
        """Return the error message for `code`, one of the `all_codes` of column `name`."""
        code_list = ", ".join(f"{other:.15g}" for other in all_codes)
        return (
            f"{code:.15g} is labelled {self.value_labels[code]!r}, so it looks like a code for a "
            f"missing value. If it is, set `read.missing: {{{name}: [{code_list}]}}`. "
            f"`types: {{{name}: number}}` keeps it, to fit or to exclude by `where`."
        )

    def find_conflict(self, other: Codebook) -> str | None:
        """Describe a code or label that `other` maps differently, or return None."""
        for code, label in other.value_labels.items():
            if (existing_label := self.value_labels.get(code, label)) != label:
                return f"{code:.15g} is labelled both {existing_label!r} and {label!r}"
            if (existing_code := self.codes.get(label, code)) != code:
                return f"{label!r} is coded both {existing_code:.15g} and {code:.15g}"
        return None

    @cached_property
    def codes(self) -> dict[str, float]:
        return {label: code for code, label in self.value_labels.items()}

    @cached_property
    def _display_names(self) -> dict[float, str]:
        return {**self.periods, **self.value_labels}


def disambiguate_labels(labels: Mapping[float, str]) -> dict[float, str]:
    """Return `labels` sorted by code, with the code appended to any label that is duplicated."""
    normalized = {
        code: normalize_name(label) for code, label in sorted(labels.items()) if label.strip()
    }
    label_counts = Counter(normalized.values())
    return {
        code: label if label_counts[label] == 1 else f"{label} ({code:.15g})"
        for code, label in normalized.items()
    }
