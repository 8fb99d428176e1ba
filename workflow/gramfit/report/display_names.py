"""Display labels of variables and terms in tables and figures."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

from gramfit.config.publication import Label
from gramfit.report.term_names import (
    COLUMN_NAME_PATTERN,
    canonicalize_name,
    split_level,
    unwrap_category,
)
from gramfit.tables.summary import ModelSummary
from gramfit.text import split_outside_brackets

LabelSegments = tuple[Label, ...]  # a label in segments, each of which may have its own LaTeX

_POWER = re.compile(rf"I\(({COLUMN_NAME_PATTERN}) ?(?:\^|\*\*) ?([23])\)")
_CALL = re.compile(rf"(?:np\.)?(?!I\()(\w+)\(({COLUMN_NAME_PATTERN})((?:, [^()]*)?)\)")


@dataclass(frozen=True)
class DisplayNames:
    """Resolves variable and term names to labels from the config or the data files."""

    config_labels: Mapping[str, Label] = field(default_factory=dict)  # the config's labels
    file_labels: Mapping[str, str] = field(default_factory=dict)  # the data files' variable labels
    columns: frozenset[str] = frozenset()  # dataset columns, whose names are never parsed

    @classmethod
    def from_models(cls, labels: Mapping[str, Any], *models: ModelSummary) -> Self:
        """Combine the config's `labels` (parsed, or as job settings) with those of `models`."""
        return cls(
            {name: Label.model_validate(label) for name, label in labels.items()},
            select_unambiguous_labels(pair for model in models for pair in model.variable_labels),
            frozenset[str]().union(*(model.columns for model in models)),
        )

    def get_label(self, name: str) -> str:
        """Return the label of a column, response, term or fixed effect, or else `name`."""
        return "".join(segment.text for segment in self.get_segments(name))

    def get_segments(self, name: str) -> LabelSegments:
        """Return the label of `name` as segments, or `name` itself if it has no label."""
        return self._find_label(name) or make_segments(name)

    def find_label_key(self, name: str) -> str | None:
        """Return the config label key equivalent to `name`: the last of several, or None."""
        if name in self.config_labels or not self.config_labels:
            return name if self.config_labels else None
        key = self._keys_by_canonical_name.get(canonicalize_name(name))
        # Columns such as X and x, or C:N and N:C, are not spellings of each other.
        return None if key in self.columns and name in self.columns else key

    @cached_property
    def _keys_by_canonical_name(self) -> dict[object, str]:
        return {canonicalize_name(key): key for key in self.config_labels}

    def _find_label(self, name: str) -> LabelSegments:
        """Return the label of `name`; empty if neither it nor any of its parts has one."""
        if (key := self.find_label_key(name)) is not None:
            return (self.config_labels[key],)
        if name in self.file_labels:
            return make_segments(self.file_labels[name])
        if name in self.columns or not (self.config_labels or self.file_labels):
            return ()
        for operator in ":^":
            if len(factors := split_outside_brackets(name, operator)) > 1:
                if not any(map(self._find_label, factors)):
                    return ()
                return sum(
                    (make_segments(" × ") + self.get_segments(operand) for operand in factors), ()
                )[1:]
        factor, level = split_level(name)
        if level is not None:
            return _add_affixes("", self._find_label(factor), f": {level}")
        if (column := unwrap_category(name)) != name:
            return self._find_label(column)
        if power := _POWER.fullmatch(name):
            return _add_affixes("", self._find_label(power[1].strip("`")), "²³"[int(power[2]) - 2])
        if call := _CALL.fullmatch(name):
            return _add_affixes(f"{call[1]}(", self._find_label(call[2].strip("`")), f"{call[3]})")
        return ()


def make_segments(text: str) -> LabelSegments:
    return (Label(text=text),)


def _add_affixes(before: str, phrase: LabelSegments, after: str) -> LabelSegments:
    return make_segments(before) + phrase + make_segments(after) if phrase else ()


def select_unambiguous_labels(name_label_pairs: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Return the data files' variable labels by name, without the ambiguous ones."""
    pairs = set(name_label_pairs)
    name_counts = Counter(name for name, _ in pairs)
    # A category's rows also name their level, so C(x) may share its label with x.
    label_counts = Counter(label for name, label in pairs if not name.startswith("C("))
    return {
        name: label for name, label in pairs if name_counts[name] == 1 and label_counts[label] <= 1
    }
