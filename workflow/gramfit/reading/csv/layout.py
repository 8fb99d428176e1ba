"""Detection of the separator, header and decimal mark from the first lines of a file."""

import csv
import io
import itertools
import re
from collections import Counter
from dataclasses import dataclass

from gramfit import limits
from gramfit.config.dataset import Read
from gramfit.data import tuning
from gramfit.data.numbers import detect_decimal_mark
from gramfit.errors import DataError
from gramfit.reading.headers import apply_configured_names
from gramfit.text import normalize_name

SEPARATORS = "\t;|,"  # on a tie the first wins, since commas also occur in numbers
_COMMA_OR_THOUSANDS = re.compile(r"\W{0,2}\d{1,3},\d{3}\W?")
_DECIMAL_POINT_NUMBER = re.compile(r"[-+]?\d*\.\d+")
_ROW_ID_NAME = re.compile(r"(?i)(.*[ _.])?(id|no|nr|n|row|index|obs|t|time|trial|#)\.?")
_NUMBER_OR_DATE = re.compile(r"\W{0,2}\d[\d\s.,:/'’TZeE+-]*\W?")

csv.field_size_limit(limits.MAX_RECORD_BYTES)


@dataclass(frozen=True)
class CsvLayout:
    """The separator, header and column types detected from a sample of the first lines."""

    separator: str
    names: list[str]
    header_line: int  # the data start on the next line
    decimal: str | None  # None if the sample has neither decimal mark
    text_columns: set[int]  # indices of the columns with other than plain numbers in the sample
    numeric_columns: set[int]  # indices of those with mostly numbers or dates in the sample


@dataclass(frozen=True)
class _SampledRow:
    line: int  # the 1-based line on which the row ends
    cells: list[str]

    @property
    def nonempty_count(self) -> int:
        return sum(map(bool, self.cells))


def detect_layout(text: str, read_options: Read, is_aligned: bool = False) -> CsvLayout:
    """Return the layout set in `read_options`, with the rest detected from the first chunk `text`.

    If `is_aligned`, the runs of spaces in `text` have been replaced by tabs.
    """
    _check_is_table(text)
    separator_directive = re.match(r'"?sep=(.)"?[ \t,;]*\n', text, re.IGNORECASE)
    candidates = (
        "\t"
        if is_aligned
        else read_options.separator
        or (separator_directive[1] if separator_directive else SEPARATORS)
    )
    first_line = read_options.header_row or (2 if separator_directive else 1)
    separators = [
        candidate for index, candidate in enumerate(candidates) if not index or candidate in text
    ]
    samples = {separator: _sample_rows(text, separator, first_line) for separator in separators}
    separator = max(samples, key=lambda separator: _score_separator(samples[separator]))
    if not (rows := samples[separator]):
        raise DataError(
            f"there are no rows on or after line {first_line}. Check `read.header_row`."
        )
    has_configured_names = isinstance(read_options.names, tuple) and bool(read_options.names)
    if read_options.header_row:
        header = rows[0]
    elif has_configured_names:
        header = _SampledRow(
            first_line - 1, [""] * _count_used_fields(rows, len(read_options.names))
        )
    else:  # split at its spaces, a title may have more cells than the header
        column_count = _find_modal_field_count(rows)[0]
        header = _detect_header(
            [row for row in rows if not is_aligned or len(row.cells) <= column_count]
        )
    body = [row for row in rows if row.line > header.line]
    names = [normalize_name(name) for name in header.cells]
    max_field_count = max((len(row.cells) for row in body), default=len(names))
    while len(names) > max_field_count and not names[-1]:  # only the header ends in a separator
        names.pop()
    row_names = read_options.row_names
    if row_names is None and not has_configured_names:
        row_names = _has_row_names(header, body, text, separator)
    if row_names and (read_options.header_row or not has_configured_names):
        names.insert(0, "")
    names = apply_configured_names(names, read_options)
    if invalid_names := [name for name in names if "\ufffd" in name]:
        raise DataError(
            f"the column name {invalid_names[0][:80]!r} on line {header.line} is not valid "
            f"{read_options.encoding or 'UTF-8, UTF-16 or Windows-1252'}. Set `read.encoding` to "
            "the file's encoding, such as cp932, gb18030, cp949 or cp1251."
        )
    decimal = read_options.decimal or _detect_decimal_mark(separator, body)
    plain_number_pattern = re.compile(rf"[-+0-9eE{decimal or ''}]*")
    columns = zip(*(row.cells for row in body))
    text_columns = {
        index
        for index, cells in enumerate(columns)
        if not plain_number_pattern.fullmatch("".join(cells))
    }
    sample = body[: tuning.NUMERIC_SAMPLE_ROWS]
    numeric_columns = set(_find_numeric_columns(sample, len(names)))
    return CsvLayout(separator, names, header.line, decimal, text_columns, numeric_columns)


def _count_used_fields(rows: list[_SampledRow], name_count: int) -> int:
    """Return the modal field count, without the fields after `name_count` if all are empty."""
    column_count = _find_modal_field_count(rows)[0]
    return (
        column_count
        if any(any(row.cells[name_count:]) for row in rows)
        else min(column_count, name_count)
    )


def _find_numeric_columns(rows: list[_SampledRow], column_count: int) -> list[int]:
    column_indices = range(min(column_count, tuning.LAYOUT_SAMPLE_COLUMNS))
    return [
        column_index
        for column_index in column_indices
        if 2 * sum(_is_number_or_date(row, column_index) for row in rows) > len(rows)
    ]


def _detect_decimal_mark(separator: str, body: list[_SampledRow]) -> str | None:
    """Return the decimal mark of the numbers in `body`, or None if it is undetermined.

    With a comma `separator` the default is the point, unless a cell may have a decimal comma.
    """
    all_cells = [cell for row in body for cell in row.cells]
    cells = all_cells[: tuning.LAYOUT_SAMPLE_CELLS]
    if not any("." in cell or "," in cell for cell in cells):
        cells = all_cells
    mark = detect_decimal_mark(cells)
    if separator == ";" or (separator != "," and mark is None):
        return mark
    if mark is None:
        has_commas = any(map(_COMMA_OR_THOUSANDS.fullmatch, cells))
        return None if has_commas else "."
    if mark == ",":
        # Beside a column with points, "1,2" is as likely a list, however many there are.
        columns = zip(*(row.cells for row in body))
        marked_columns = (
            [cell for cell in column if "." in cell or "," in cell] for column in columns
        )
        if any(
            cells
            and all(map(_DECIMAL_POINT_NUMBER.fullmatch, cells))
            and detect_decimal_mark(cells) == "."
            for cells in marked_columns
        ):
            return "."
    return mark


def reject_html(text: str) -> None:
    prefix = text.lstrip()[:2000]
    if prefix.startswith("<") and re.search(r"<(!doctype|html|head|body|\?xml)", prefix, re.I):
        raise DataError("it is an HTML page, not data. Use the link to the raw file.")


def _check_is_table(text: str) -> None:
    prefix = text.lstrip()[:2000]
    if not prefix:
        raise DataError("the file is empty")
    reject_html(prefix)
    if re.match(r'\[\s*[{\[]|\{\s*"', prefix):
        raise DataError("it is JSON, not a table. Save the data as CSV, xlsx or Parquet.")
    if prefix.count("\0") > len(prefix) / 20:
        raise DataError("it is not text. If it is UTF-16, set `read.encoding: utf-16-le`.")


def _sample_rows(text: str, separator: str, first_line: int) -> list[_SampledRow]:
    """Return the first non-empty rows of `text`, starting at the 1-based `first_line`."""
    lines = itertools.islice(io.StringIO(text), first_line - 1, None)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=separator != " ")
    rows = (
        _SampledRow(reader.line_num + first_line - 1, [cell.strip() for cell in cells])
        for cells in reader
    )
    return list(
        itertools.islice((row for row in rows if row.nonempty_count), tuning.LAYOUT_SAMPLE_ROWS)
    )


def _find_modal_field_count(rows: list[_SampledRow]) -> tuple[int, int]:
    """Return the most common number of fields in `rows`, and how many rows have it."""
    field_counts = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
    return max(field_counts.items(), key=lambda item: item[::-1], default=(1, 0))


def _score_separator(rows: list[_SampledRow]) -> float:
    """Return a score for the separator that split `rows`: higher if more have equal widths."""
    # Counting a wider or narrower header too keeps `1,5;2` from being split at its comma.
    split_row_count = sum(len(row.cells) > 1 for row in rows)
    return _find_modal_field_count(rows)[1] + split_row_count


def _detect_header(rows: list[_SampledRow]) -> _SampledRow:
    """Return the fullest text row above the data; on a tie, the first after an empty line."""
    column_count = _find_modal_field_count(rows)[0]
    body = rows[len(rows) // 2 :]
    max_nonempty_count = max(row.nonempty_count for row in body)
    wide_rows = [
        row
        for row in rows
        if len(row.cells) >= column_count - 1
        and row.nonempty_count >= max(max_nonempty_count / 2, min(max_nonempty_count, 2))
    ] or rows
    numeric_indices = _find_numeric_columns(body, column_count)
    if not numeric_indices:
        return wide_rows[0]

    def is_data_row(row: _SampledRow) -> bool:
        return 2 * sum(
            _is_number_or_date(row, column_index) for column_index in numeric_indices
        ) > len(numeric_indices)

    leading_rows = list(itertools.takewhile(lambda row: not is_data_row(row), wide_rows))
    text_rows = [
        row for row in leading_rows if not any(map(_NUMBER_OR_DATE.fullmatch, row.cells))
    ] or leading_rows
    lines = {row.line for row in rows}
    lines_after_blank = {
        row.line for row in text_rows if row.line > 1 and row.line - 1 not in lines
    }
    header = max(
        text_rows,
        key=lambda row: (
            row.nonempty_count,
            row.cells[0][:1] != "#",
            len(set(row.cells)),  # headings merged over several columns repeat
            row.line in lines_after_blank,
        ),
        default=wide_rows[0],
    )
    if all(_NUMBER_OR_DATE.fullmatch(cell) for cell in header.cells if cell):
        raise DataError(
            f"line {header.line} holds numbers where the column names should be. "
            "List the names in `read.names`, or point to the header with `read.header_row`."
        )
    return header


def _has_row_names(header: _SampledRow, body: list[_SampledRow], text: str, separator: str) -> bool:
    """Return whether `header` lacks a field for the row names, as in R's write.table."""
    if len(body) < 2 or any(len(row.cells) != len(header.cells) + 1 for row in body):
        return False
    first_cells = [row.cells[0] for row in body]
    if len(set(first_cells)) < len(first_cells):
        return False
    line = text.split("\n", header.line)[-1].lstrip("\n").partition("\n")[0]
    is_quoted = line.startswith('"')
    is_numbered = first_cells == [str(number) for number in range(1, len(body) + 1)]
    if any(row.cells[-1] for row in body):
        # Between commas, the extra field may be the decimals of a number.
        are_words = separator != "," and not any(map(_NUMBER_OR_DATE.fullmatch, first_cells))
        return is_numbered or is_quoted or are_words
    # The last column is empty, or else each row ends in a separator. R quotes no other number.
    is_like_r = is_quoted and any(map(_NUMBER_OR_DATE.fullmatch, line.split(separator)))
    if is_like_r and all(map(str.isdigit, first_cells)):
        return True
    if is_like_r or (is_numbered and not _ROW_ID_NAME.fullmatch(header.cells[0])):
        raise DataError(
            f"line {body[0].line} has one field more than the header. Set `read.row_names` to true "
            "if each row starts with its name, or to false if it ends in a separator."
        )
    return False


def _is_number_or_date(row: _SampledRow, column_index: int) -> bool:
    """Return whether the cell of `row` at `column_index` looks like a number or a date."""
    return (
        column_index < len(row.cells)
        and _NUMBER_OR_DATE.fullmatch(row.cells[column_index]) is not None
    )
