"""Rows to predict or score, read with the types and codes of the dataset that was fitted."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from gramfit import tuning
from gramfit.arrays import BoolArray, FloatArray
from gramfit.data.codebook import Codebook
from gramfit.data.labels import fold_labels
from gramfit.data.numbers import round_float32_to_decimal
from gramfit.data.rows import ALL_ROWS, RowReader
from gramfit.data.schema import Labels, Schema, look_up_codes
from gramfit.data.table import Table, format_level_names
from gramfit.errors import DataError, FormulaError, format_names
from gramfit.numerics.keys import Levels


@dataclass(frozen=True)
class _Recoding:
    labels: Labels  # the fitted labels, followed by the unseen ones
    codes: FloatArray  # for each distinct value of the new column
    numbers: Levels | None  # those values, if the new column is not a category itself


class NewRows(RowReader):
    """Reads a table's columns converted to the kinds and level codes of a fitted schema."""

    def __init__(self, table: Table, fitted: Schema) -> None:
        super().__init__(table)
        self._schema = fitted
        self._recodings: dict[str, _Recoding] = {}

    def get_kind(self, name: str) -> str:
        return self._schema.kinds[name]

    def get_labels(self, name: str) -> Labels:
        return self._get_recoding(name).labels

    def get_codebook(self, name: str) -> Codebook:
        return self._schema.codebooks[name]

    def get_numeric_mask(self, names: Sequence[str]) -> BoolArray:
        is_fitted_numeric = np.array([self.get_kind(name) == "number" for name in names], bool)
        return np.asarray(super().get_numeric_mask(names) & is_fitted_numeric)

    def read(self, name: str, start: int, stop: int) -> FloatArray:
        column, kind = self.table.find_column(name), self.get_kind(name)
        if kind == "category" and self._has_source_text(name):
            levels = column.read(start, stop, self.table.get_dictionary(column).label_levels)
            return look_up_codes(self._get_recoding(name).codes, levels)
        values = super().read(name, start, stop)
        if column.kind == kind != "category":
            if conflict := self.get_codebook(name).find_conflict(column.codebook):
                raise DataError(
                    f"datasets {self._schema.dataset!r} and {self.table.name!r} disagree on column "
                    f"{name!r}: {conflict}. Match the labels with `types: {{{name}: category}}` "
                    "in the new rows, or the codes with `number`."
                )
            return values
        if self.table.count_missing(column) == len(self):
            return np.full(stop - start, np.nan)
        if kind == "category":
            recoding = self._get_recoding(name)
            level_indices = (
                values if recoding.numbers is None else recoding.numbers.find_codes(values)
            )
            return look_up_codes(recoding.codes, level_indices)
        if column.kind == "category":
            if self.get_codebook(name).value_labels:
                return look_up_codes(self._decode_labels(name), values)
            if (numbers := super().get_labels(name).values) is not None:
                return look_up_codes(numbers, values)
        elif "date" not in (kind, column.kind):
            return values
        raise DataError(
            f"column {name!r} is a {kind} in dataset {self._schema.dataset!r} but a {column.kind} "
            f"in {self.table.name!r}. Give both the same `types`."
        )

    def _decode_labels(self, name: str) -> FloatArray:
        """Return the code of each label of column `name`, which was fitted with value labels."""
        try:
            return np.array(
                list(map(self.get_codebook(name).decode, super().get_labels(name).texts))
            )
        except FormulaError as error:
            raise DataError(f"dataset {self.table.name!r}, column {name!r}: {error}") from None

    def _has_source_text(self, name: str) -> bool:
        """Return whether column `name` is numeric and retains its source text, such as 02."""
        column = self.table.find_column(name)
        is_text = all(chunk.is_text for chunk in column.chunks)
        return (
            column.kind == "number"
            and is_text
            and not (column.has_configured_type or column.error_message)
        )

    def _get_recoding(self, name: str) -> _Recoding:
        if name not in self._recodings:
            self._recodings[name] = self._build_recoding(name)
        return self._recodings[name]

    def _build_recoding(self, name: str) -> _Recoding:
        fitted_labels, kind = self._schema.labels[name], super().get_kind(name)
        if kind == "category" or self._has_source_text(name):
            numbers, new_labels = None, super().get_labels(name)
        else:
            numbers = self._find_distinct_values(name)
            values = numbers.values.astype(float)
            if self.table.find_column(name).is_float32:
                values = round_float32_to_decimal(values)
            texts = (
                super().get_codebook(name).format_values(values, format_level_names(kind, values))
            )
            new_labels = Labels(texts, values, folds_case=False)
        codes = _match_by_text(new_labels.texts, fitted_labels)
        if kind != "category" and new_labels.values is not None:
            if numbers is not None and kind == "number":
                _check_unambiguous_labels(name, new_labels.values, fitted_labels)
            if fitted_labels.values is not None:
                # 02 and 1.10 are identifiers, so they match by text only.
                is_code = new_labels.texts.str.contains(r"^0\d|\d{16}|[.,]\d*[1-9]0+$").to_numpy()
                value_matches = _match_by_value(new_labels.values, fitted_labels.values)
                codes = np.where(np.isnan(codes) & ~is_code, value_matches, codes)
        unseen = np.flatnonzero(np.isnan(codes))
        codes[unseen] = len(fitted_labels) + np.arange(len(unseen))
        labels = replace(
            fitted_labels,
            texts=pl.concat([fitted_labels.texts, new_labels.texts.gather(unseen)]),
            values=None,
        )
        if fitted_labels.values is not None and new_labels.values is not None:
            labels = replace(
                labels, values=np.concatenate([fitted_labels.values, new_labels.values[unseen]])
            )
        return _Recoding(labels, codes, numbers)

    def _find_distinct_values(self, name: str) -> Levels:
        block_values = []
        for start, stop in ALL_ROWS.iter_ranges(len(self), tuning.SCAN_CELLS):
            values = super().read(name, start, stop)
            block_values.append(Levels.from_values(values[~np.isnan(values)]).values)
        return Levels.from_values(np.concatenate(block_values))


def _check_unambiguous_labels(name: str, values: FloatArray, fitted_labels: Labels) -> None:
    """Raise if a non-integer in `values` matches two fitted labels, such as 1.1 and 1.10."""
    fitted_values = fitted_labels.texts.cast(pl.Float64, strict=False)
    is_ambiguous = fitted_values.is_duplicated() & fitted_values.is_in(
        values[values % 1 != 0].tolist()
    )
    if len(ambiguous := fitted_labels.texts.filter(is_ambiguous)):
        raise DataError(
            f"column {name!r} is read as numbers, which cannot tell the fitted labels "
            f"{format_names(ambiguous)} apart. Give the new rows `types: {{{name}: category}}`."
        )


def _match_by_value(values: FloatArray, fitted_values: FloatArray) -> FloatArray:
    order = np.argsort(fitted_values, kind="stable")
    indices = np.searchsorted(fitted_values[order], values)
    return np.asarray(
        np.where(np.isin(values, fitted_values), np.append(order, -1)[indices], np.nan)
    )


def _match_by_text(texts: pl.Series, fitted_labels: Labels) -> FloatArray:
    fitted_texts = fitted_labels.texts
    if fitted_labels.folds_case:
        texts, fitted_texts = fold_labels(texts), fold_labels(fitted_texts)
    codes = texts.cast(pl.Enum(fitted_texts), strict=False).to_physical()
    return codes.cast(pl.Float64).to_numpy(writable=True)
