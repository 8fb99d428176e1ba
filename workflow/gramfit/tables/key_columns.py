"""The key columns that every table starts with, and the order of its rows."""

import itertools
from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np
import polars as pl

from gramfit.arrays import Array, IndexArray
from gramfit.design.regression import RegressionKey
from gramfit.inference.fit_result import FitResult

_SORT_KEY = "\0order"  # sorts by group, then response; cannot collide with a user's column


def build_key_columns(
    model_name: str,
    keys: Sequence[RegressionKey],
    group_labels: Sequence[str],
    fit_indices: IndexArray | None = None,
) -> list[pl.Series]:
    """Return the key columns for `fit_indices`, by default all fits. The group varies fastest."""
    fit_indices = np.arange(len(keys) * len(group_labels)) if fit_indices is None else fit_indices
    regression_indices, group_indices = np.divmod(fit_indices, len(group_labels))
    specs, response_numbers, labels, responses = zip(*keys)
    return [
        build_text_column("model", [model_name], np.zeros(len(fit_indices), np.intp)),
        pl.Series("spec", np.array(specs)[regression_indices]),
        build_text_column("spec_label", labels, regression_indices),
        build_text_column("group", group_labels, group_indices),
        build_text_column("response", responses, regression_indices),
        pl.Series(
            _SORT_KEY, np.array(response_numbers)[regression_indices] + (group_indices << 20)
        ),
    ]


def build_batch_keys(
    model_name: str, result: FitResult, fit_indices: IndexArray | None = None
) -> list[pl.Series]:
    keys = [regression.key for regression in result.regressions]
    return build_key_columns(model_name, keys, result.design.encoder.group_labels, fit_indices)


def build_term_keys(
    model_name: str, result: FitResult, term_names: list[list[str]]
) -> list[pl.Series]:
    """Return key columns with a row per fit and term. All lists in `term_names` have one length."""
    term_count = len(term_names[0])
    fit_indices, term_indices = np.divmod(np.arange(len(result.n) * term_count), max(term_count, 1))
    names = list(itertools.chain.from_iterable(term_names))
    name_indices = fit_indices // result.design.group_count * term_count + term_indices
    return [
        *build_batch_keys(model_name, result, fit_indices),
        build_text_column("term", names, name_indices),
    ]


def build_text_column(
    name: str, labels: Sequence[str] | pl.Series, label_indices: IndexArray
) -> pl.Series:
    """Return a string column `name` that holds `labels[label_indices]`."""
    return pl.Series(name, labels, pl.String)[label_indices.astype(np.uint32)]  # as Polars indexes


def build_numeric_columns(
    columns: Mapping[str, Array], integer_names: Collection[str] = ()
) -> list[pl.Series]:
    """Return `columns` as series. Those in `integer_names` become integers, null if not finite."""
    return [
        pl.Series(name, np.rint(values, dtype=float)).cast(pl.Int64, strict=False)
        if name in integer_names
        else pl.Series(name, values.ravel())
        for name, values in columns.items()
    ]


def concat_sorted(tables: Iterable[pl.DataFrame]) -> pl.DataFrame:
    """Concatenate `tables`, and sort stably by spec, group and response."""
    joined = pl.concat(tables, how="diagonal_relaxed")
    order = np.lexsort([joined[_SORT_KEY].to_numpy(), joined["spec"].to_numpy()])
    return drop_sort_key(joined if (np.diff(order) == 1).all() else joined[order])


def drop_sort_key(columns: pl.DataFrame | list[pl.Series]) -> pl.DataFrame:
    """Return `columns` as a frame, without the internal sort key."""
    return pl.DataFrame([column for column in columns if column.name != _SORT_KEY])
