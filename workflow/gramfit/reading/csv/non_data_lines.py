"""Non-data lines of a text file: units under the header, and notes or a second table below."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from gramfit.config.dataset import Read
from gramfit.data import tuning
from gramfit.reading.csv.records import LineError, count_lines

_NUMBER = re.compile(r"(?i)\W{0,2}(\d|inf(inity)?$)")
_NON_NUMERIC = re.compile(r"[^\W\d]|[%$€£°]|^[-–—]+$|---")
_MULTI_LETTER_WORD = re.compile(r"[^\W\d]{2,}")
_METADATA_LABEL = re.compile(
    r"(?i).*:|(series |variable |item )?(id|t?codes?|units?|transform(ation)?s?|frequency"
    r"|multiplier|currency|description|mnemonic)|(unique )?identifier|series"
)
_PERIOD = re.compile(
    r"((\w{1,9}[-/.,]? ?[-/. ]){0,2}(1[6-9]|20)\d\d([-/. ]?[QqMmWw]?\d\d?){0,2}"
    r"|\d\d?[-/.]\w{1,3}[-/.]\d\d|[A-Za-z]{3}-\d\d)([-/. T].*)?"
)
_NOTE = re.compile(r"(?i)\W*(source|note)s?\s*:")


class SecondTableError(LineError):
    """A second table starts at `line`, after `empty_lines` empty lines."""

    def __init__(self, line: int, empty_lines: int) -> None:
        super().__init__(line, "a second table starts here, after an empty line")
        self.empty_lines = empty_lines

    def to_file_error(self, first_line: int) -> LineError:
        line = first_line + self.line
        suggestion = f"Read only the first with `read.last_row: {line - self.empty_lines - 1}`"
        return LineError(
            line, f"{self}. {suggestion}, or leave out headings with `read.skip_rows`."
        )


def select_lines(chunks: Iterator[bytes], read_options: Read) -> Iterator[bytes]:
    """Yield `chunks` up to `last_row`. Lines in `skip_rows` are emptied, to keep line numbers."""
    skipped_lines, first_line = set(read_options.skip_rows), 1
    last_skipped = max(skipped_lines, default=0)
    for text in chunks:
        if first_line > last_skipped and not read_options.last_row:
            yield text
            continue
        next_first_line = first_line + count_lines(text)
        is_last = read_options.last_row is not None and read_options.last_row < next_first_line
        if is_last or first_line <= last_skipped:
            stop = (
                read_options.last_row + 1 if read_options.last_row and is_last else next_first_line
            )
            lines = zip(range(first_line, stop), text.split(b"\n"))
            text = b"".join(
                b"\n" if number in skipped_lines else line + b"\n" for number, line in lines
            )
        yield text
        if is_last:
            return
        first_line = next_first_line


@dataclass(frozen=True)
class NonDataLines:
    """Distinguishes data rows from other lines, by the cells in the numeric columns."""

    separator: str
    names: list[str]
    numeric_indices: set[int]
    missing_words: list[str]  # the words for a missing value, in lower case

    def check_metadata_rows(
        self, body: bytes, first_line: int, is_key_type_configured: bool
    ) -> None:
        """Raise `LineError` if `body` starts with rows of units, codes or descriptions.

        Words that recur further down are values. If `is_key_type_configured`, the config sets the
        type of the first column, so its labels are ignored.
        """
        lines = body.split(b"\n", tuning.LAYOUT_SAMPLE_ROWS)[:-1]
        rows = {
            index: cells for index, cells in enumerate(map(self._split_cells, lines)) if any(cells)
        }
        cells_by_row = list(rows.values())
        labeled_count = 0 if is_key_type_configured else self._count_labeled_rows(cells_by_row)
        unit_rows = list(itertools.takewhile(self._is_unit_row, cells_by_row[labeled_count:]))
        words = {word for cells in unit_rows for word in self._find_non_numeric_cells(cells)}
        row_count = labeled_count + len(unit_rows)
        if words and any(
            words & self._find_non_numeric_cells(cells) for cells in cells_by_row[row_count:]
        ):
            row_count = labeled_count
        if not row_count:
            return
        indices = list(rows)[:row_count]
        example = self.separator.join(cells_by_row[0])[:80]
        alternative = f"; if it is data, `types: {{{self.names[0]}: category}}`"
        raise LineError(
            indices[0],
            f"it holds units, codes or descriptions: {example!r}. Leave it out with "
            f"`read.skip_rows: {[first_line + index for index in indices]}`. If it is the header, "
            f"set `read.header_row`{alternative if labeled_count and self.names[0] else ''}.",
        )

    def _count_labeled_rows(self, rows: list[list[str]]) -> int:
        """Return how many leading `rows` start with a label such as "Transform:", not with a key.

        Above dates or periods any word is such a label. Elsewhere it must be a known one.
        """
        keys = [cells[0] for cells in rows]
        labels = list(itertools.takewhile(lambda key: not _PERIOD.fullmatch(key), keys))
        later_keys = keys[len(labels) :]
        period_count = sum(_PERIOD.fullmatch(key) is not None for key in later_keys)
        has_periods = len(labels) < period_count >= 0.9 * len(later_keys)
        key_counts = Counter(keys)

        def is_metadata(cells: list[str]) -> bool:
            key = cells[0]
            if not key:
                return has_periods and (self._is_unit_row(cells) or is_code_row(cells))
            if key_counts[key] > 1:
                return False
            is_word = (
                key in labels and not self._is_value(key) and bool(_MULTI_LETTER_WORD.search(key))
            )
            return bool(_METADATA_LABEL.fullmatch(key)) or (has_periods and is_word)

        def is_code_row(cells: list[str]) -> bool:
            """Return whether `cells` are integers above columns that otherwise have none."""
            data_cells = (cell for row in rows[len(labels) :] for cell in row[1:])
            are_integers = all(map(str.isdigit, cells[1:]))
            return are_integers and key_counts[""] == 1 and not any(map(str.isdigit, data_cells))

        # Unit rows may lie between labeled rows, so count up to the last labeled row.
        leading = itertools.takewhile(lambda row: is_metadata(row) or self._is_unit_row(row), rows)
        count = max((n for n, cells in enumerate(leading, 1) if is_metadata(cells)), default=0)
        return count if 2 * count < len(rows) else 0

    def _is_unit_row(self, cells: list[str]) -> bool:
        """Return whether `cells` are a heading, or have distinct words in most numeric columns."""
        words = {word for _, word in self._find_non_numeric_cells(cells)}
        return self._is_heading(cells) or 2 * len(words) > max(len(self.numeric_indices), 2)

    def strip_notes(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        """Yield `chunks` without trailing lines that follow an empty line and hold no data row."""
        pending = b""
        for text in chunks:
            text = pending + text
            end = (
                self._find_notes_start(text)
                if self.numeric_indices and len(self.names) > 1
                else len(text)
            )
            pending = text[end:]
            if end:
                yield text[:end]

    def check_single_table(self, text: bytes, ragged_line: int | None = None) -> None:
        """Raise `SecondTableError` if a header, or a note on `ragged_line`, follows a blank."""
        line = scanned_offset = 0
        for start, end in itertools.islice(
            self._find_blank_runs(text), tuning.MAX_EMPTY_LINES_SEARCHED
        ):
            line += text.count(b"\n", scanned_offset, end)
            scanned_offset = end
            # A second table may have a title, and a subtitle.
            following_lines = text[end : end + tuning.NOTES_BYTES].split(b"\n", 3)[:-1]
            rows = list(map(self._split_cells, following_lines))
            has_header = any(map(self._is_header, rows))
            if has_header or (line == ragged_line and self._is_note(rows[0])):
                raise SecondTableError(line, text.count(b"\n", start, end))

    def _find_notes_start(self, text: bytes) -> int:
        """Return the offset of the first empty line followed only by notes, or `len(text)`."""
        notes_offset = stop = len(text)
        quote_count = 0
        if not self._blank_run_pattern.search(b"\n" + text[-tuning.NOTES_BYTES :]):
            return notes_offset
        while stop > max(len(text) - tuning.NOTES_BYTES, 0):
            start = text.rfind(b"\n", 0, stop - 1) + 1
            cells = self._split_cells(text[start : stop - 1])
            quote_count += text.count(b'"', start, stop)
            if any(cells) and not self._is_note(cells):
                break
            if not any(cells) and quote_count % 2 == 0:
                notes_offset = start
            stop = start
        return notes_offset

    def _find_blank_runs(self, text: bytes) -> Iterator[tuple[int, int]]:
        """Yield the start and end offsets of each run of empty lines outside quotes."""
        quote_count = scanned_offset = 0
        for match in self._blank_run_pattern.finditer(b"\n" + text):
            quote_count += text.count(b'"', scanned_offset, match.start())
            scanned_offset = match.start()
            if quote_count % 2 == 0:
                yield match.start(), match.end() - 1

    @cached_property
    def _blank_run_pattern(self) -> re.Pattern[bytes]:
        """A run of empty lines with the preceding line feed, which is faster to find than ^."""
        return re.compile(rf"\n[{re.escape(self.separator)} \t\n]*\n".encode())

    def _split_cells(self, line: bytes) -> list[str]:
        cells = next(csv.reader([line.decode(errors="replace")], delimiter=self.separator), [])
        return [cell.strip() for cell in cells]

    def _find_non_numeric_cells(self, cells: list[str]) -> set[tuple[int, str]]:
        """Return the column index and text of each word of `cells` in a numeric column."""
        return {
            (column_index, cell)
            for column_index, cell in enumerate(cells)
            if column_index in self.numeric_indices
            and not self._is_value(cell)
            and _NON_NUMERIC.search(cell)
        }

    def _is_value(self, cell: str) -> bool:
        return bool(cell) and (bool(_NUMBER.match(cell)) or cell.lower() in self.missing_words)

    def _is_heading(self, cells: list[str]) -> bool:
        return not any(map(_NUMBER.match, cells)) and bool(self._find_non_numeric_cells(cells))

    def _is_header(self, cells: list[str]) -> bool:
        """Return whether `cells` are several words, or the column names, which may be years."""
        return cells == self.names or (self._is_heading(cells) and sum(map(bool, cells)) > 1)

    def _is_note(self, cells: list[str]) -> bool:
        """Return whether `cells` are only words, or a sentence with numbers that is not a row."""
        nonempty_cells = list(filter(None, cells))
        if not nonempty_cells or _NOTE.match(nonempty_cells[0]):
            return bool(nonempty_cells)
        value_count = sum(map(self._is_value, nonempty_cells))
        if len(cells) >= len(self.names) and value_count >= max(
            len(self._find_non_numeric_cells(cells)), 1
        ):
            return False
        is_sentence = len(
            _MULTI_LETTER_WORD.findall(" ".join(nonempty_cells))
        ) > 2 or nonempty_cells[0].endswith(":")
        return is_sentence or not any(map(_NUMBER.match, nonempty_cells))
