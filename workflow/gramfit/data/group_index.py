"""Integer codes for combinations of key columns: groups, folds, clusters and fixed effects."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from gramfit.arrays import Array, IndexArray
from gramfit.data.rows import Block
from gramfit.data.schema import Schema
from gramfit.numerics.key_counts import KeyCounts
from gramfit.numerics.keys import Combinations


@dataclass(frozen=True, eq=False)
class GroupIndex:
    """Maps each combination of the values of the columns `names` to an integer code."""

    names: tuple[str, ...]
    combinations: Combinations

    @classmethod
    def from_columns(
        cls, names: tuple[str, ...], columns: Mapping[str, Array]
    ) -> tuple[GroupIndex, IndexArray]:
        """Return the index of the columns `names`, and the code of each row of `columns`."""
        combinations, codes = Combinations.factorize_columns([columns[name] for name in names])
        return cls(names, combinations), codes

    def __len__(self) -> int:
        return len(self.combinations)

    def find_codes(self, block: Block) -> IndexArray:
        """Return the code of each row of `block`, or UNSEEN."""
        if self not in block.codes:
            block.codes[self] = self.combinations.find_codes(
                [block.get_key_values(name) for name in self.names]
            )
        return block.codes[self]

    def format_labels(self, schema: Schema, skip: int = 0) -> pl.Series:
        """Return the label of each combination, omitting its first `skip` columns."""
        columns = list(zip(self.names, self.combinations.decode_columns()))[skip:]
        formatted = [schema.format_values(name, values) for name, values in columns]
        return functools.reduce(lambda first, second: first + ", " + second, formatted)


@dataclass
class KeyColumns:
    """The combinations of the key columns among the rows fitted.

    A cluster or an effect's level never spans two groups, so each group has codes of its own.
    """

    names: list[str]
    counts: KeyCounts
    groups: GroupIndex | None
    schema: Schema
    _index_cache: dict[tuple[str, ...], tuple[GroupIndex, Array]] = field(default_factory=dict)

    @property
    def group_count(self) -> int:
        return len(self.groups) if self.groups else 1

    @property
    def columns(self) -> dict[str, Array]:
        return dict(zip(self.names, self.counts.columns))

    def get_group_index(self, names: tuple[str, ...]) -> tuple[GroupIndex, IndexArray]:
        """Return the index of `names` within groups, and the code of each entry of `counts`."""
        if names not in self._index_cache:
            group_names = self.groups.names if self.groups else ()
            self._index_cache[names] = GroupIndex.from_columns((*group_names, *names), self.columns)
        return self._index_cache[names]

    def find_groups(self, key_index: GroupIndex) -> IndexArray:
        """Return the group index of each code of `key_index`."""
        if self.groups is None:
            return np.zeros(len(key_index), np.intp)
        return self.groups.combinations.find_codes(
            key_index.combinations.decode_columns()[: len(self.groups.names)]
        )
