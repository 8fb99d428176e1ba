"""Type inference for each column of a dataset, and conversion of its text cells to values."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from gramfit.arrays import FloatArray, IndexArray
from gramfit.config.dataset import Read
from gramfit.data import tuning
from gramfit.data.chunks import ColumnChunk
from gramfit.data.codebook import Codebook
from gramfit.data.column import Column, Kind
from gramfit.data.dates import (
    FIRST_AMBIGUOUS_YEAR,
    compute_utc_offsets,
    has_zones,
    may_start_with_year,
    parse_dates,
)
from gramfit.data.magnitudes import are_abbreviated, has_mixed_magnitudes
from gramfit.data.missing_tokens import MissingTokens
from gramfit.data.moments import Moments
from gramfit.data.numbers import LONG_INTEGER, compute_remainders, strip_flags
from gramfit.data.periods import are_months, are_periods, are_quarters, are_seasons
from gramfit.data.store import StoreWriter
from gramfit.parallel import map_ordered
from gramfit.reading.label_parsers import LabelParser, build_parsers, parse_booleans
from gramfit.text import fold_name

_NUMBER_WITH_UNIT = r"^[-+<>~≈]?\s?[0-9][0-9.,]*\s?[\p{L}%°‰/²³]*$"
_TIMESTAMP_PATTERN = (
    r"^(\d{1,4}[-/.]\w{1,3}[-/.]\d{1,4},?[ T]\d\d?:\d\d\S*( ?[AaPp][Mm])? ?\S*( \S+)?"
    r"|(\w{3},? )?\w{1,3} +\w{1,3},? (\d{4},? \d\d?:\d\d\S* \S+( \S+)?|\d\d:\d\d\S*( \S+)? \d{4}))$"
)
_INVALID_VALUE_MESSAGE = (
    "{{value}} is not a {kind}. If it means that the value is missing, add it to `read.missing`; "
    "if the column holds labels, set `types: {{{name}: category}}`."
)
_FORMAT_HINTS = {
    "date": " For another spelling, set `read.date_format`; write an unknown zone's name in it "
    "as it stands, in place of %Z.",
    "number": " A file has one decimal mark, which `read.decimal` can state; "
    "`read.flags` lists suffixes to ignore, such as the p of 125 p.",
}
_AMBIGUOUS_VALUE_MESSAGES = {
    "number": "{value} can be read with a decimal point or a decimal comma. "
    'Set `read.decimal` to "." or ",".',
    "date": "{value} fits both day-first and month-first dates. "
    'Set `read.date_format`, such as "%d/%m/%Y" or "%m/%d/%Y".',
}


@dataclass(frozen=True)
class _TextChunks:
    """Yields a column's chunks, with the cells of numeric chunks removed."""

    origin: Iterable[ColumnChunk]

    def __iter__(self) -> Iterator[ColumnChunk]:
        return (chunk if chunk.is_text else replace(chunk, cells=None) for chunk in self.origin)


@dataclass
class ColumnTyper:
    """Infers the type of one column, and stores the values of its text cells."""

    read_options: Read
    missing_tokens: MissingTokens
    writer: StoreWriter

    def _build_parsers(self, kind: Kind, has_magnitudes: bool = False) -> list[LabelParser]:
        return build_parsers(kind, self.read_options, self.missing_tokens, has_magnitudes)

    def assign_kind(self, column: Column, configured_kind: Kind | None) -> None:
        """Set the kind, moments and invalid cells of `column`.

        `configured_kind` takes precedence, then the source file's type, then detection.
        """
        column.has_configured_type = configured_kind is not None
        column.moments = sum((chunk.moments for chunk in column.chunks), Moments())
        if text_chunks := [chunk for chunk in column.chunks if chunk.is_text]:
            declared_kind = configured_kind or column.source_kind
            declared_kind = declared_kind or (
                "number" if self._has_configured_magnitudes(column) else None
            )
            column.kind = declared_kind or (
                "number" if column.moments.count else self._detect_kind(text_chunks)
            )
            if column.kind != "category":
                self._convert_labels(column, text_chunks)
            if column.kind == "number" and column.moments.max_abs >= LONG_INTEGER:
                column.remainders = self._build_auxiliary_column(
                    column, lambda chunk: compute_remainders(chunk.read_labels())
                )
            if column.kind == "date" and not self.read_options.date_format:
                self._check_short_years(column, text_chunks)
            if column.codebook.periods:
                self._check_mixed_periods(column, text_chunks)
            if column.kind == "date" and not self.read_options.first_year:
                self._check_century(column, text_chunks)

    def _check_mixed_periods(self, column: Column, text_chunks: list[ColumnChunk]) -> None:
        """Flag the quarters of a column that also has months: both would read as a first day."""
        quarter_rows = [
            chunk.find_rows_by_label(are_quarters(chunk.read_labels()).to_numpy())
            for chunk in text_chunks
        ]
        if any(map(len, quarter_rows)) and any(
            are_months(chunk.read_labels()).any() for chunk in text_chunks
        ):
            message = (
                "{value} is a quarter, but other rows are months. Read one frequency, with "
                "`read.skip_rows` and `read.last_row`, or set "
                f"`types: {{{column.name}: category}}` and select rows by another column."
            )
            column.add_invalid_cells(quarter_rows, message)

    def _has_configured_magnitudes(self, column: Column) -> bool:
        return fold_name(column.name) in map(fold_name, self.read_options.magnitudes)

    def _build_auxiliary_column(
        self, column: Column, compute_values: Callable[[ColumnChunk], FloatArray]
    ) -> Column:
        """Return a column of `compute_values` for the text cells of `column`, and NaN elsewhere."""
        auxiliary_column = Column(column.name, _TextChunks(column.chunk_source))
        for chunk in column.chunks:
            if chunk.is_text:
                values = np.append(compute_values(chunk), np.nan)
                auxiliary_column.label_values[chunk.start] = self.writer.write_array(values)
        return auxiliary_column

    def _check_century(self, column: Column, text_chunks: list[ColumnChunk]) -> None:
        """Flag two-digit years that are as likely to be in the past as in the future."""
        first_day = np.datetime64(str(FIRST_AMBIGUOUS_YEAR), "D").astype(float)
        if column.moments.maximum < first_day:
            return
        earlier_options = self.read_options.model_copy(
            update={"first_year": FIRST_AMBIGUOUS_YEAR - 100}
        )
        parser_pairs = list(
            zip(
                self._build_parsers("date"),
                build_parsers("date", earlier_options, self.missing_tokens),
            )
        )
        rows = []
        for chunk in text_chunks:
            labels = chunk.read_labels()
            is_shifted = [
                (parse(labels) > parse_earlier(labels)).fill_null(False)
                for parse, parse_earlier in parser_pairs
            ]
            rows.append(chunk.find_rows_by_label((is_shifted[0] | is_shifted[-1]).to_numpy()))
        message = (
            "{value} may be in this century or the last. Set `read.first_year` to the earliest "
            "year that two digits may mean, such as 1930."
        )
        column.add_invalid_cells(rows, message)

    def _check_short_years(self, column: Column, text_chunks: list[ColumnChunk]) -> None:
        """Flag dates such as 24-01-31, whose year may come first or last."""
        if may_start_with_year(self._sample_labels(text_chunks)["label"]):
            message = (
                "{value} may start with the year or with the day. "
                'Set `read.date_format`, such as "%y-%m-%d" or "%d-%m-%y".'
            )
            rows = [
                chunk.find_rows_by_label(
                    ~self.missing_tokens.match_labels(chunk.read_labels()).to_numpy()
                )
                for chunk in text_chunks
            ]
            column.add_invalid_cells(rows, message)

    def _sample_labels(self, text_chunks: list[ColumnChunk]) -> pl.DataFrame:
        """Return a frame of `label` and `count`, from evenly spaced `text_chunks`."""
        sampled_chunks = text_chunks[:: max(len(text_chunks) // tuning.TYPE_SAMPLE_CHUNKS, 1)]
        return pl.concat(
            [
                self._count_nonmissing_labels(chunk).head(tuning.TYPE_SAMPLE_LABELS)
                for chunk in sampled_chunks
            ]
        )

    def _count_nonmissing_labels(self, chunk: ColumnChunk) -> pl.DataFrame:
        labels = chunk.count_labels()
        return labels.filter(~self.missing_tokens.match_labels(labels["label"]))

    def _detect_kind(self, text_chunks: list[ColumnChunk]) -> Kind:
        """Return the kind that parses half of the cells or labels, or else "category"."""
        sample = self._sample_labels(text_chunks)
        labels, counts = sample["label"], sample["count"]
        if labels.is_empty():
            return "category"

        def is_majority(is_parsed: pl.Series) -> bool:
            return 2 * counts.filter(is_parsed).sum() >= counts.sum() or 2 * is_parsed.sum() > len(
                is_parsed
            )

        if is_majority(parse_booleans(labels).is_not_null()):
            return "boolean"
        if not labels.str.contains(r"\d").any() or are_seasons(labels):
            return "category"
        if self.read_options.date_format and is_majority(
            self._build_parsers("date")[0](labels).is_not_null()
        ):
            return "date"
        for kind in ("number", "date"):
            is_parsed = [parse(labels).is_not_null() for parse in self._build_parsers(kind)]
            if is_majority(is_parsed[0] | is_parsed[-1]):
                return kind
        if is_majority(labels.str.contains(_TIMESTAMP_PATTERN)):
            return "date"
        # A few labels such as 1B and 2M are codes.
        is_varied = labels.n_unique() > 12 or labels.str.contains("[.,$€£¥]").any()
        if is_varied and has_mixed_magnitudes([labels]):
            is_parsed = [
                parse(labels).is_not_null() for parse in self._build_parsers("number", True)
            ]
            if (is_parsed[0] | is_parsed[-1]).sum() > 0.9 * len(labels):
                return "number"
        # Doses such as "0.2cwt" are labels. "12.5 kg" is an invalid number if the column also
        # has plain numbers, or has many such labels that rarely repeat.
        if labels.str.contains(r"^[-+]?[0-9.,]+$").any():
            is_measurement = labels.n_unique() > 12 or labels.str.contains("[.,%]").any()
        else:
            is_measurement = labels.n_unique() > max(12, counts.sum() / 2)
        has_unit = labels.str.contains(_NUMBER_WITH_UNIT)
        return "number" if is_measurement and has_unit.sum() > 0.9 * len(labels) else "category"

    def _convert_labels(self, column: Column, text_chunks: list[ColumnChunk]) -> None:
        """Store each label's value, and flag the cells that are invalid or ambiguous."""
        has_magnitudes = column.kind == "number" and (
            self._has_configured_magnitudes(column)
            or has_mixed_magnitudes(
                strip_flags(chunk.read_labels(), self.read_options.flags) for chunk in text_chunks
            )
        )
        parsers = self._build_parsers(column.kind, has_magnitudes)
        parser_indices = self._choose_parsers(column, text_chunks, parsers)
        for part_index, source in enumerate(column.sources):
            # gramfit formatted these dates, so `read.date_format` does not apply.
            if source.kind == column.kind == "date":
                parser_indices[part_index] = [-1]
        parsers = [*parsers, lambda labels: parse_dates(labels, True)]

        flags = self.read_options.flags if column.kind == "number" else ()

        def convert_chunk(chunk: ColumnChunk) -> tuple[FloatArray, Moments, IndexArray, IndexArray]:
            """Return the label values, the cells' moments, and the invalid and ambiguous rows."""
            labels = chunk.read_labels()
            is_missing = self.missing_tokens.match_labels(strip_flags(labels, flags)).to_numpy()
            candidate_indices = parser_indices[chunk.partition_index][
                : 2 if len(_select_ambiguous_labels(column.kind, labels)) else 1
            ]
            candidate_values = [parsers[index](labels).to_numpy() for index in candidate_indices]
            values = np.append(np.where(is_missing, np.nan, candidate_values[0]), np.nan)
            is_nan = np.isnan(values[:-1])
            return (
                values,
                Moments.from_values(values[chunk.read_cells()]),
                chunk.find_rows_by_label(is_nan & ~is_missing),
                chunk.find_rows_by_label(~is_nan & (candidate_values[0] != candidate_values[-1])),
            )

        invalid_rows: list[IndexArray] = []
        ambiguous_rows: list[IndexArray] = []
        periods: dict[float, str] = {}
        for chunk, (values, moments, invalid, ambiguous) in zip(
            text_chunks, map_ordered(convert_chunk, text_chunks)
        ):
            column.label_values[chunk.start] = self.writer.write_array(values)
            column.moments += moments
            invalid_rows.append(invalid)
            ambiguous_rows.append(ambiguous)
            if column.kind == "date":
                periods = _map_period_labels(chunk.read_labels(), values[:-1]) | periods
        column.codebook = Codebook(periods=periods)
        if column.kind == "date" and any(has_zones(chunk.read_labels()) for chunk in text_chunks):
            column.utc_offsets = self._build_auxiliary_column(
                column,
                lambda chunk: compute_utc_offsets(
                    chunk.read_labels(), parsers[parser_indices[chunk.partition_index][0]]
                ),
            )
        kind = "boolean (true or false)" if column.kind == "boolean" else column.kind
        column.add_invalid_cells(ambiguous_rows, _AMBIGUOUS_VALUE_MESSAGES.get(column.kind, ""))
        message = _INVALID_VALUE_MESSAGE.format(kind=kind, name=column.name)
        if column.kind == "number" and not has_magnitudes:
            invalid_rows = _flag_abbreviated_numbers(column, text_chunks, invalid_rows)
        hint = "" if has_magnitudes else _FORMAT_HINTS.get(column.kind, "")
        column.add_invalid_cells(invalid_rows, message + hint)

    def _choose_parsers(
        self, column: Column, text_chunks: list[ColumnChunk], parsers: list[LabelParser]
    ) -> dict[int, list[int]]:
        """Return, by file, the index of the parser that parses more labels, or both on a tie."""
        if len(parsers) == 1:
            return {chunk.partition_index: [0] for chunk in text_chunks}
        vote_margins: Counter[int] = Counter()  # by file: first parser's matches minus second's
        for part_index, chunks in itertools.groupby(
            text_chunks, key=lambda chunk: chunk.partition_index
        ):
            for chunk in chunks:
                labels = _select_ambiguous_labels(column.kind, chunk.read_labels())
                labels = labels.filter(~self.missing_tokens.match_labels(labels))
                first_count, second_count = (
                    parse(labels).count() if len(labels) else 0 for parse in parsers
                )
                vote_margins[part_index] += first_count - second_count
                if abs(vote_margins[part_index]) > tuning.FORMAT_DECISION_MARGIN:
                    break
        if column.kind == "number":
            for part_index in vote_margins:
                # A file has one decimal mark, but a column typed as text may use either.
                source = column.sources[part_index]
                if source.decimal and not (source.kind and vote_margins[part_index]):
                    vote_margins[part_index] = 1 if source.decimal == "." else -1
        signs = {margin > 0 for margin in vote_margins.values() if margin}
        default_indices = [0, 1] if len(signs) != 1 else [0] if True in signs else [1]
        return {
            part_index: [int(margin < 0)] if margin else default_indices
            for part_index, margin in vote_margins.items()
        }


def _flag_abbreviated_numbers(
    column: Column, text_chunks: list[ColumnChunk], invalid_rows: list[IndexArray]
) -> list[IndexArray]:
    """Flag those of each chunk's `invalid_rows` that are like 2.92M, and return the others."""
    abbreviated_rows = [
        np.intersect1d(
            rows, chunk.find_rows_by_label(are_abbreviated(chunk.read_labels()).to_numpy())
        )
        if len(rows)
        else rows
        for chunk, rows in zip(text_chunks, invalid_rows)
    ]
    message = (
        "{value} is not a number. If K, M and B mean thousands, millions and billions, set "
        f"`read.magnitudes: [{column.name}]`; if the column holds labels, set "
        f"`types: {{{column.name}: category}}`. If the suffix is a unit or a footnote, remove it."
    )
    column.add_invalid_cells(abbreviated_rows, message)
    return list(map(np.setdiff1d, invalid_rows, abbreviated_rows))


def _map_period_labels(labels: pl.Series, days: FloatArray) -> dict[float, str]:
    """Return the first of `labels` for each period, keyed by the period's first day."""
    period_indices = np.flatnonzero(are_periods(labels).to_numpy() & ~np.isnan(days))[::-1]
    return dict(zip(days[period_indices].tolist(), labels.gather(period_indices)))


def _select_ambiguous_labels(kind: Kind, labels: pl.Series) -> pl.Series:
    """Return the `labels` on which the candidate parsers for `kind` may differ."""
    if kind == "date":
        return labels.filter(~labels.str.contains(r"^(\d{4}-|NA$|$)"))
    return labels.filter(labels.str.normalize("NFKC").str.contains("[.,]"))
