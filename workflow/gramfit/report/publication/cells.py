"""The cells of a publication table, and their number formatting."""

import itertools
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from gramfit.config.publication import Publication
from gramfit.errors import ConfigError
from gramfit.report.display_names import DisplayNames, LabelSegments, make_segments
from gramfit.report.formatting import format_p_value
from gramfit.text import format_count

_MAX_DECIMALS, _MAX_FIXED_MAGNITUDE = 9, 1e12  # beyond these, scientific notation is used
# Spaces of any kind, and the characters that XML or UTF-8 cannot hold.
_WHITESPACE_PATTERN = re.compile("[\\s\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]+")


@dataclass(frozen=True)
class Cell:
    text: str = ""
    value: float | None = None  # for a spreadsheet, where the text is a number
    stars: str = ""
    segments: LabelSegments = ()  # the text as label segments, if it is made of labels

    @classmethod
    def from_segments(cls, phrase: LabelSegments) -> Cell:
        return cls("".join(segment.text for segment in phrase), segments=phrase)

    def append_text(self, text: str) -> Cell:
        return Cell.from_segments((self.segments or make_segments(self.text)) + make_segments(text))

    def parenthesize(self) -> Cell:
        return replace(self, text=f"({self.text})") if self.text else self


Row = list[Cell]  # the first cell is the row label


@dataclass(frozen=True)
class PublicationTable:
    """A publication table as rows of cells, independent of the output format."""

    header: list[Row]
    body: list[Row]
    footer: list[Row]
    notes: list[str]
    caption: str = ""
    names: frozenset[str] = frozenset()  # every name in the table that `labels` may rename

    @property
    def rows(self) -> list[Row]:
        return self.header + self.body + self.footer

    def get_header_spans(self, row_index: int) -> list[tuple[Cell, int]]:
        """Return (cell, column span) pairs of header row `row_index`. The last row merges none."""
        label, *cells = self.header[row_index]
        if row_index == len(self.header) - 1:
            return [(cell, 1) for cell in (label, *cells)]
        return [(label, 1), *((cell, len(list(run))) for cell, run in itertools.groupby(cells))]


class TableLabeler:
    """Labels the rows and columns of one table, and records the names that were requested."""

    def __init__(self, names: DisplayNames) -> None:
        self.names, self.requested_names = names, set[str]()

    def label_variable(self, name: str) -> Cell:
        """Return the label cell of a dataset column, a term or a fixed effect."""
        self.requested_names.add(name)
        return Cell.from_segments(self.names.get_segments(name))

    def get_config_label(self, name: str) -> LabelSegments:
        """Return the config's label for the whole of `name`; empty if there is none."""
        self.requested_names.add(name)
        key = self.names.find_label_key(name)
        return () if key is None else (self.names.config_labels[key],)

    def label_builtin(self, default: str, *keys: str) -> Cell:
        """Return the cell of a built-in heading, ignoring labels meant for dataset columns."""
        self.requested_names.update((default, *keys))
        config_labels = self.names.config_labels
        matching_keys = [
            key
            for key in (*keys, default)
            if key in config_labels and key not in self.names.columns
        ]
        return (
            Cell.from_segments((config_labels[matching_keys[0]],))
            if matching_keys
            else Cell(default)
        )


def build_custom_rows(table: Publication, column_count: int) -> list[Row]:
    """Return the rows of the config's `rows`. Each must have `column_count` values."""
    for name, cells in table.rows.items():
        if len(cells) != column_count:
            raise ConfigError(
                f"`rows`: {name!r} has {format_count(len(cells), 'value')}, "
                f"but the table has {format_count(column_count, 'column')}"
            )
    return [list(map(Cell, (name, *cells))) for name, cells in table.rows.items()]


def format_decimal_cells(
    values: Sequence[float | None], digits: int, scale: float | None
) -> list[Cell]:
    """Format `values` with equal decimals: more than `digits` if `scale` would round to zero."""
    if scale and round(scale, digits) == 0:
        digits = 1 - math.floor(math.log10(abs(scale)))
        format_spec = f"z.{digits}f" if digits <= _MAX_DECIMALS else "z.2e"
    else:
        format_spec = f"z.{digits}f" if abs(scale or 0) < _MAX_FIXED_MAGNITUDE else "z.2e"
    return [
        Cell() if value is None else Cell(format(value, format_spec), value) for value in values
    ]


def format_decimal_cell(value: float | None, digits: int) -> Cell:
    return format_decimal_cells([value], digits, value)[0]


def format_count_cell(amount: int | None) -> Cell:
    return Cell() if amount is None else Cell(f"{amount:,}", amount)


def format_p_value_cell(value: float | None) -> Cell:
    return Cell(format_p_value(value), value)


def add_stars(cell: Cell, p: float | None, table: Publication) -> Cell:
    return replace(
        cell, stars="*" * sum(p is not None and p < level for level in table.star_levels)
    )


def build_star_notes(table: Publication) -> list[str]:
    levels = (f"{'*' * stars} p < {level:g}" for stars, level in enumerate(table.star_levels, 1))
    return [f"{', '.join(levels)}."] if table.star_levels else []


def collapse_whitespace(text: str) -> str:
    return _WHITESPACE_PATTERN.sub(" ", text)


def replace_minus_signs(text: str) -> str:
    """Return `text` on one line, with the hyphens of negative numbers as minus signs."""
    return re.sub(r"(?<![^\s(\[])-(?=\d)", "−", collapse_whitespace(text))
