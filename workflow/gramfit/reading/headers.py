"""Column names: matching them across a table's files, and applying the configured names."""

import re
from collections import Counter
from dataclasses import dataclass

import numpy as np

from gramfit.arrays import IndexArray
from gramfit.config.dataset import Read
from gramfit.data.partition import Partition
from gramfit.errors import DataError
from gramfit.text import fold_name, normalize_name

ABSENT_INDEX = -1
_UNNAMED = re.compile(r"|Unnamed: \d+")


@dataclass(frozen=True)
class MatchedNames:
    """The table's columns, in order of first appearance, without the unnamed ones."""

    names: list[str]  # as written in the first file that has each
    column_indices: (
        IndexArray  # shape (names, parts): the column's index in each part, or -1 if absent
    )
    error_messages: dict[int, str]  # by index in `names`, for the duplicate or unreadable columns


def match_column_names(parts: list[Partition]) -> MatchedNames:
    """Return the union of the columns of `parts`, with each column's index in each part."""
    headers = {tuple(part.names): part for part in parts}  # most files share one
    distinct_names = list(dict.fromkeys(name for header in headers for name in header))
    # A single header needs no case folding: names that differ only in case stay distinct.
    keys = dict(
        zip(distinct_names, map(fold_name, distinct_names) if len(headers) > 1 else distinct_names)
    )
    for header in headers:
        if len(headers) == 1:
            break
        # Names that one file distinguishes only by case must match exactly in all of them.
        colliding_keys = {
            key for key, count in Counter(map(fold_name, set(header))).items() if count > 1
        }
        keys |= {
            name: name
            for name in distinct_names
            if colliding_keys and fold_name(name) in colliding_keys
        }
    name_by_key: dict[str, str] = {}
    for name, key in keys.items():
        if not _UNNAMED.fullmatch(name):
            name_by_key.setdefault(key, name)
    indices_by_header = {}
    error_messages: dict[int, str] = {}
    for header, part in headers.items():
        header_keys = [keys[name] for name in header]
        index_by_key = dict(zip(header_keys, range(len(header_keys))))
        indices_by_header[header] = [index_by_key.get(key, ABSENT_INDEX) for key in name_by_key]
        counts = Counter(header_keys if len(index_by_key) < len(header_keys) else ())
        error_messages |= {
            table_index: f"{part.source}: the header has a duplicate column name, {name!r}. "
            f"Rename one by number, as in `read.names: {{{index_by_key[key] + 1}: other}}`."
            for table_index, (key, name) in enumerate(name_by_key.items() if counts else ())
            if counts[key] > 1
        }
    column_indices = np.array([indices_by_header[tuple(part.names)] for part in parts], np.intp).T
    for part, part_indices in zip(parts, column_indices.T):
        for column_index, message in part.column_errors.items():
            error_messages |= dict.fromkeys(
                np.flatnonzero(part_indices == column_index).tolist(), message
            )
    return MatchedNames(list(name_by_key.values()), column_indices, error_messages)


def apply_configured_names(names: list[str], read_options: Read) -> list[str]:
    """Return the file's `names`, which are blank without a header, with `read.names` applied."""
    configured_names, column_count = read_options.names, len(names)
    if isinstance(configured_names, dict):
        if (max_number := max(configured_names, default=0)) > column_count:
            raise DataError(
                f"`read.names` names column {max_number}, but there are only {column_count}"
            )
        return [
            normalize_name(configured_names.get(number, name))
            for number, name in enumerate(names, 1)
        ]
    if configured_names and len(configured_names) != column_count:
        raise DataError(
            f"`read.names` has {len(configured_names)} names, but there are {column_count} columns"
        )
    return list(map(normalize_name, configured_names)) or names
