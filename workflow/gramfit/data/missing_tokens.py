"""The tokens that denote a missing value."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import polars as pl

from gramfit.config.dataset import Read
from gramfit.data import tuning
from gramfit.text import fold_name

DEFAULT_MISSING_TOKENS = ("", "NA", "N/A", "NaN", "null", "#N/A")


@dataclass(frozen=True)
class MissingTokens:
    """The default or configured tokens for a missing value."""

    configured: tuple[str, ...] | None  # `read.missing`, which replaces the default words
    # For a whole file: the tokens of the columns that have their own, by column index.
    overrides: Mapping[int, MissingTokens] = field(default_factory=dict)

    @classmethod
    def from_column(cls, read_options: Read, column_name: str) -> MissingTokens:
        """Return the tokens of column `column_name`: the shared ones, and any of its own."""
        shared_tokens = read_options.shared_missing
        column_tokens = [
            token
            for name, tokens in read_options.missing_by_column.items()
            if fold_name(name) == fold_name(column_name)
            for token in tokens
        ]
        if not column_tokens:
            return cls(shared_tokens)
        base_tokens = DEFAULT_MISSING_TOKENS if shared_tokens is None else shared_tokens
        return cls((*base_tokens, *column_tokens))

    @classmethod
    def from_file(cls, read_options: Read, column_names: Sequence[str]) -> MissingTokens:
        """Return the shared tokens, with the `overrides` of a file that has `column_names`."""
        folded_names = set(map(fold_name, read_options.missing_by_column))
        overrides = {
            index: cls.from_column(read_options, name)
            for index, name in enumerate(column_names)
            if folded_names and fold_name(name) in folded_names
        }
        return cls(read_options.shared_missing, overrides)

    def select_column(self, column_index: int) -> MissingTokens:
        return self.overrides.get(column_index, self)

    @property
    def tokens(self) -> list[str]:
        # An empty cell has no value under any list.
        tokens = DEFAULT_MISSING_TOKENS if self.configured is None else ("", *self.configured)
        return [token.strip().lower() for token in tokens]

    def list_file_tokens(self) -> list[str]:
        """Return the tokens that denote a missing value in any column."""
        return [token for column in (self, *self.overrides.values()) for token in column.tokens]

    def match_labels(self, labels: pl.Series) -> pl.Series:
        """Return a mask of the `labels` that are null or a missing-value token, ignoring case."""
        if len(labels) < tuning.MIN_LABELS_FOR_QUERY:  # quicker than starting a query
            tokens = set(self.tokens)
            return pl.Series(
                [(label or "").lower() in tokens for label in labels.to_list()], dtype=pl.Boolean
            )
        is_token = pl.first().str.to_lowercase().is_in(self.tokens).fill_null(True)
        return labels.to_frame().select(is_token).to_series()
