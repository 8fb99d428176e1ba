"""Column chunks: contiguous row ranges stored as numbers or as dictionary-encoded text."""

import re
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from gramfit.arrays import Array, BoolArray, IndexArray
from gramfit.data import tuning
from gramfit.data.moments import Moments
from gramfit.data.store import ArrayReader, StoredArray, deserialize_labels

_ASCII_WORDS = re.compile(r"[\w-]+( [\w-]+)*", re.ASCII)


@dataclass(slots=True)
class ColumnChunk:
    """One column of one chunk."""

    start: int  # its first row in the table
    row_count: int
    partition_index: int  # the index of its source file
    # Shape (rows,): numbers, or for text, indices into `labels` with -1 for an empty cell.
    # None where the file lacks the column.
    cells: ArrayReader | None = None
    labels: StoredArray | pl.Series | None = None
    moments: Moments = field(default_factory=Moments)  # a text chunk has a count of 0

    @property
    def is_text(self) -> bool:
        return self.labels is not None

    @property
    def label_bytes(self) -> int:
        if isinstance(self.labels, pl.Series):
            return int(self.labels.estimated_size())
        return self.labels.length if self.labels else 0

    def read_cells(self, start: int = 0, stop: int | None = None) -> Array:
        assert self.cells is not None
        return self.cells.read(start, stop)

    def read_labels(self) -> pl.Series:
        assert self.labels is not None
        if isinstance(self.labels, pl.Series):
            return self.labels
        return deserialize_labels(self.labels.read())

    def count_labels(self) -> pl.DataFrame:
        """Return a frame with each `label` and its row `count`."""
        labels = self.read_labels()
        counts = np.bincount(np.add(self.read_cells(), 1, dtype=np.intp), minlength=len(labels) + 1)
        return pl.DataFrame({"label": labels, "count": counts[1:]})

    def find_rows_by_label(self, label_mask: BoolArray) -> IndexArray:
        """Return the table row indices whose label is selected by `label_mask`, shape (labels,)."""
        if not label_mask.any():
            return np.empty(0, np.int64)
        return self.start + np.flatnonzero(np.append(label_mask, False)[self.read_cells()])


def encode_text(text: pl.Series) -> tuple[IndexArray, pl.Series]:
    """Dictionary-encode `text`: return the codes, shape (rows,) with -1 for null, and the labels.

    Labels may repeat: deduplication is skipped if a sample shows that nearly all are distinct.
    """
    labels, sample_size = text.drop_nulls(), tuning.DISTINCT_SAMPLE_LABELS
    if (
        len(labels) > 5 * sample_size
        and labels.sample(sample_size, seed=0).n_unique() > 0.995 * sample_size
    ):
        is_present = text.is_not_null().to_numpy()
        codes = np.where(is_present, is_present.cumsum() - 1, -1)
    else:
        labels = labels.unique(maintain_order=True)
        codes = text.cast(pl.Enum(labels)).to_physical().cast(pl.Int32).fill_null(-1).to_numpy()
    return narrow_codes(codes, len(labels)), labels


def narrow_codes(codes: IndexArray, label_count: int) -> IndexArray:
    """Cast `codes` to the smallest signed integer type that holds `label_count` + 1."""
    return codes.astype(np.min_scalar_type(-label_count - 2))


def are_ascii_words(labels: pl.Series) -> bool:
    """Return whether `labels` are few and all ASCII words, a faster test than a Polars query."""
    return len(labels) < tuning.MIN_LABELS_FOR_QUERY and all(
        label and _ASCII_WORDS.fullmatch(label) for label in labels.to_list()
    )


def normalize_labels(labels: pl.Series) -> pl.Series:
    """Return `labels` normalized to NFC, with surrounding whitespace stripped."""
    if are_ascii_words(labels):
        return labels
    is_ascii = labels.str.len_bytes().sum() == labels.str.len_chars().sum()
    return (labels if is_ascii else labels.str.normalize("NFC")).str.strip_chars()
