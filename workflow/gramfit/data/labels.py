"""Dictionaries of categorical columns, built lazily: an unused one may have millions of labels."""

import itertools
from dataclasses import dataclass

import numpy as np
import polars as pl

from gramfit.arrays import Array, FloatArray, IndexArray
from gramfit.config.dataset import Read
from gramfit.data import tuning
from gramfit.data.chunks import are_ascii_words, normalize_labels
from gramfit.data.column import Column, InvalidCells
from gramfit.data.missing_tokens import MissingTokens
from gramfit.data.numbers import may_be_number, parse_numbers
from gramfit.text import fold_name

_INTEGER_PATTERN = r"^-?[0-9]+(\.0)?$"
_SPREADSHEET_ERROR = r"^#[A-Z/0]+[!?]$"
_UNDECODABLE = "[\ufffd\0]"
_MOJIBAKE = "|Ã[¡-¿Ÿœ–]|â€"  # UTF-8 read as Windows-1252, as when a file mixes the two


@dataclass
class CategoryDictionary:
    """The levels of a categorical column, indexed from 0."""

    labels: pl.Series  # in level order: the source's; or numbers by value, text by code point
    values: FloatArray | None  # (levels,), if every label is a number
    # Keyed by text chunk start: the level of each label, then NaN. Shape (labels + 1,).
    label_levels: dict[int, FloatArray]
    counts: Array  # (levels,): the row count of each level
    invalid_cells: list[InvalidCells]
    folds_case: bool  # labels that are equal under `fold_labels` are one level
    order: tuple[str, ...] | None = ()  # see `Labels.order`


def build_dictionary(column: Column, read_options: Read) -> CategoryDictionary:
    """Merge the labels of all chunks of `column` into one dictionary of levels.

    Polars' query overhead dominates on small tables, so unnecessary queries are skipped.
    """
    chunks = [chunk for chunk in column.chunks if chunk.is_text]
    chunk_counts = [chunk.count_labels() for chunk in chunks]
    all_counts = pl.concat(chunk_counts)  # a label occurs at least once per chunk that has it
    label_counts = _sum_counts_by("label", all_counts)
    is_missing = MissingTokens.from_column(read_options, column.name).match_labels(
        label_counts["label"]
    )
    missing_labels = label_counts["label"].filter(is_missing)
    label_counts = _add_canonical_spelling(
        label_counts.filter(~is_missing) if len(missing_labels) else label_counts
    )
    folds_case = fold_name(column.name) in map(fold_name, read_options.fold_case)
    level = label_counts["canonical" if folds_case else "label"].alias("level")
    if not column.verbatim and level.str.contains(_INTEGER_PATTERN).all():
        level = level.str.strip_suffix(".0")  # with missing values, pandas writes 1 as 1.0
    label_counts = label_counts.hstack([level])
    levels = _sort_levels(_sum_counts_by("level", label_counts))
    values = _parse_numeric_labels(levels["level"], read_options)
    if values is not None:
        order = np.argsort(values, kind="stable")
        levels, values = levels[order], values[order]
    source_orders = _list_source_orders(column, label_counts)
    if source_orders:
        source_order = _sort_by_orders(levels["level"], source_orders)
        levels, values = levels[source_order], None if values is None else values[source_order]
    level_by_label = np.append(_find_label_indices(levels["level"], level), np.nan)
    label_indices = np.nan_to_num(
        _find_label_indices(label_counts["label"], all_counts["label"]), nan=-1
    )
    ends = np.cumsum([labels.height for labels in chunk_counts])
    chunk_levels = np.split(level_by_label[label_indices.astype(np.intp)], ends[:-1])

    def locate_labels(labels: pl.Series, message: str) -> InvalidCells:
        label_masks = (frame["label"].is_in(labels.implode()).to_numpy() for frame in chunk_counts)
        rows = [chunk.find_rows_by_label(mask) for chunk, mask in zip(chunks, label_masks)]
        return InvalidCells(np.concatenate(rows), message)

    suspects = _find_suspect_labels(column, read_options, label_counts, missing_labels, folds_case)
    return CategoryDictionary(
        labels=levels["level"],
        values=None if column.verbatim else values,
        label_levels={
            chunk.start: np.append(level_indices, np.nan)
            for chunk, level_indices in zip(chunks, chunk_levels)
        },
        counts=levels["count"].to_numpy(),
        invalid_cells=[
            locate_labels(labels, message) for labels, message in suspects if len(labels)
        ],
        folds_case=folds_case,
        order=_merge_orders(
            source_orders, read_options, is_numeric=values is not None and not column.verbatim
        ),
    )


def _list_source_orders(column: Column, label_counts: pl.DataFrame) -> list[tuple[str, ...]]:
    """Return the distinct orders of levels that the sources of `column` give, longest first."""
    orders = dict.fromkeys(source.order for source in column.sources if source.order)
    level_by_label = dict(zip(label_counts["label"], label_counts["level"])) if orders else {}
    return [
        tuple(dict.fromkeys(level_by_label.get(label, label) for label in labels))
        for labels in map(normalize_labels, map(pl.Series, sorted(orders, key=len, reverse=True)))
    ]


def _sort_by_orders(levels: pl.Series, orders: list[tuple[str, ...]]) -> IndexArray:
    """Return the indices that sort `levels` by `orders`, with any other levels last."""
    ranks = {level: rank for rank, level in enumerate(dict.fromkeys(itertools.chain(*orders)))}
    return np.argsort([ranks.get(level, len(ranks)) for level in levels], kind="stable")


def _merge_orders(
    orders: list[tuple[str, ...]], read_options: Read, *, is_numeric: bool
) -> tuple[str, ...] | None:
    """Return the `Labels.order` for `orders`, of which the first is the longest."""

    def is_default(order: tuple[str, ...]) -> bool:
        values = _parse_numeric_labels(pl.Series(order), read_options) if is_numeric else None
        keys = list(order) if values is None else values.tolist()
        return keys == sorted(keys)

    if all(map(is_default, orders)):
        return ()
    is_consistent = all(
        tuple(filter(set(order).__contains__, orders[0])) == order for order in orders
    )
    return orders[0] if is_consistent else None


def _sum_counts_by(key: str, counts: pl.DataFrame) -> pl.DataFrame:
    """Return one row per value of column `key`, with the sum of its `count`."""
    if counts.height < tuning.MIN_LABELS_FOR_QUERY and counts[key].n_unique() == counts.height:
        return counts
    return counts.group_by(key).agg(pl.col("count").sum())


def _sort_levels(levels: pl.DataFrame) -> pl.DataFrame:
    if levels.height >= tuning.MIN_LABELS_FOR_QUERY:
        return levels.sort("level")
    order = np.argsort(np.array(levels["level"].to_list(), object))
    return pl.DataFrame([levels["level"][order], levels["count"][order]])


def _find_label_indices(distinct_labels: pl.Series, labels: pl.Series) -> FloatArray:
    """Return the index of each of `labels` in `distinct_labels`, or NaN if it is absent."""
    if labels.equals(distinct_labels):
        return np.arange(len(labels), dtype=float)
    if len(labels) < tuning.MIN_LABELS_FOR_QUERY:
        index_by_label = {label: index for index, label in enumerate(distinct_labels.to_list())}
        return np.array([index_by_label.get(label, np.nan) for label in labels.to_list()], float)
    indexed = distinct_labels.to_frame("key").with_row_index("position")
    joined = labels.to_frame("key").join(indexed, "key", "left", maintain_order="left")
    return joined["position"].cast(pl.Float64).to_numpy()


def _add_canonical_spelling(label_counts: pl.DataFrame) -> pl.DataFrame:
    """Add the column `canonical`: the most frequent label with the same folded form as `label`."""
    folded_labels = fold_labels(label_counts["label"])
    if folded_labels.n_unique() == len(folded_labels):
        return label_counts.hstack([label_counts["label"].alias("canonical")])
    ranked = label_counts.with_columns(folded=folded_labels).sort("count", "label", descending=True)
    return ranked.with_columns(canonical=pl.col("label").first().over("folded"))


def fold_labels(labels: pl.Series) -> pl.Series:
    """Return `labels` with case, character width, whitespace and trailing periods normalized."""
    if are_ascii_words(labels):
        return pl.Series([label.lower() for label in labels.to_list()], dtype=pl.String)
    lowercase = pl.first().str.normalize("NFKC").str.to_lowercase()
    normalized = lowercase.str.replace_all(r"\s+", " ").str.strip_chars_end(".")
    return labels.to_frame().select(normalized).to_series()


def _parse_numeric_labels(labels: pl.Series, read_options: Read) -> FloatArray | None:
    """Return `labels` as numbers if one decimal mark parses them all, else None."""
    if not all(map(may_be_number, labels.head(9).to_list())):
        return None
    for decimal in read_options.decimal or ".,":
        if not any(
            parse_numbers(subset, decimal).has_nulls() for subset in (labels.head(9), labels)
        ):
            return parse_numbers(labels, decimal).to_numpy()
    return None


def _find_suspect_labels(
    column: Column,
    read_options: Read,
    label_counts: pl.DataFrame,
    missing_labels: pl.Series,
    folds_case: bool,
) -> list[tuple[pl.Series, str]]:
    """Return sets of labels that may be data errors, each with its error message."""
    labels = label_counts["label"]
    suspects, has_special_characters = [], not are_ascii_words(labels)
    if has_special_characters:
        is_undecodable = labels.str.contains(
            _UNDECODABLE + ("" if read_options.encoding else _MOJIBAKE)
        )
        message = "{value} has characters that do not fit the file's encoding. Set `read.encoding`."
        suspects.append((labels.filter(is_undecodable), message))
    if not (column.has_configured_type or folds_case):
        if not labels.equals(label_counts["canonical"]):
            variants = label_counts.filter(pl.col("label") != pl.col("canonical")).sort("label")
            pair = " and ".join(map(repr, variants.select("label", "canonical").row(0)))
            message = (
                f"{{value}}: labels such as {pair} differ only in letter case or punctuation. "
                f"Merge them with `read.fold_case: [{column.name}]`, or keep them apart with "
                f"`types: {{{column.name}: category}}`."
            )
            suspects.append((variants["label"], message))
        if has_special_characters:
            message = "{value} is a spreadsheet error. Correct it, or add it to `read.missing`."
            suspects.append((labels.filter(labels.str.contains(_SPREADSHEET_ERROR)), message))
    if read_options.shared_missing is None and len(labels) and len(missing_labels):
        for word, pattern in (("NA", "^[A-Z]{2}$"), ("na", "^[a-z]{2}$"), ("Na", "^[A-Z][a-z]?$")):
            if labels.str.contains(pattern).sum() >= 0.8 * len(labels):
                message = (
                    "{value} may be a code like the others, or a missing value. Set "
                    f'`read.missing` to [""] for a code, or to ["", {word}] for a missing value.'
                )
                suspects.append((missing_labels.filter(missing_labels == word), message))
    return suspects
