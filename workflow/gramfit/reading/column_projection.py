"""Column projection: an estimate, from the words in the config, of the columns that are needed.

It only saves passes over a file: a column that it misses is parsed on first access.
"""

import fnmatch
import re
from collections.abc import Iterable, Mapping
from typing import Any

from gramfit.config.dataset import Dataset, sort_with_dependencies
from gramfit.config.placeholders import PLACEHOLDER
from gramfit.text import fold_name

ALL_COLUMNS = "*"
_WILDCARD = "\0"  # replaces a placeholder, since * in a formula is an operator
_NAME = re.compile(r"""`([^`]+)`|"([^"]+)"|'([^']+)'|([\w.\0]+)""")
_WHOLE_TABLE_KEYS = ("drop_missing", "stack", "transpose")


def extract_column_patterns(settings: Any) -> set[str]:
    """Return every possible column name or name pattern in the nested plain data `settings`."""
    if isinstance(settings, Mapping):
        needs_all = any(map(settings.get, _WHOLE_TABLE_KEYS))
        # `source` may hold credentials.
        public_settings = {key: value for key, value in settings.items() if key != "source"}
        words = extract_column_patterns([*public_settings, *public_settings.values()])
        return words | {ALL_COLUMNS} if needs_all else words
    if isinstance(settings, list | tuple):
        return set().union(*map(extract_column_patterns, settings))
    text = PLACEHOLDER.sub(_WILDCARD, str(settings))
    words = {"".join(groups) for groups in _NAME.findall(text)}
    if "~" not in text:
        words |= {text, str(settings)}
    elif "." in words:
        words.add(ALL_COLUMNS)
    # `x$i` becomes the pattern `x*`. A bare `$name` takes its names from the grid's own words.
    return {word.replace(_WILDCARD, "*") for word in words if word.strip(_WILDCARD)}


def compute_projected_columns(
    patterns_by_dataset: Mapping[str, set[str]], datasets: Mapping[str, Dataset]
) -> dict[str, set[str]]:
    """Return the column patterns to parse in each dataset.

    Adds to `patterns_by_dataset` those of the dataset's own settings and of its descendants.
    """
    order = sort_with_dependencies(patterns_by_dataset, datasets)
    projected_columns = {name: set(patterns_by_dataset.get(name, ())) for name in order}
    for name in reversed(order):
        dataset = datasets[name]
        projected_columns[name] |= extract_column_patterns(
            dataset.model_dump(mode="json", exclude_defaults=True)
        )
        projected_columns[name] |= {ALL_COLUMNS} if dataset.export else set()
        for input_name in dataset.inputs.values():  # a join takes all the other's columns
            projected_columns[input_name] |= (
                projected_columns[name] if input_name == dataset.parent else {ALL_COLUMNS}
            )
    return projected_columns


def find_unprojected_indices(names: list[str], projected_columns: Iterable[str]) -> set[int]:
    """Return the indices of the `names` that match no name or pattern in `projected_columns`."""
    words = set(map(fold_name, projected_columns))
    if ALL_COLUMNS in words:
        return set()
    patterns = [fnmatch.translate(word) for word in words if re.search(r"[*?[]", word)]
    match_pattern = re.compile("|".join(patterns) or "(?!)").match
    keys = enumerate(map(fold_name, names))
    return {
        column_index for column_index, key in keys if key not in words and not match_pattern(key)
    }
