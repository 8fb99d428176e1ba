"""A Stata, SPSS or SAS file's columns as plain numbers and text, through ReadStat."""

import codecs
import io
import itertools
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import IO, Any

import polars as pl
lazy import pandas as pd
lazy import pyreadstat

from gramfit.config.dataset import Read
from gramfit.data import tuning
from gramfit.data.codebook import Codebook, disambiguate_labels
from gramfit.data.column import SourceType
from gramfit.data.missing_tokens import MissingTokens
from gramfit.data.numbers import mask_missing_codes
from gramfit.errors import DataError
from gramfit.reading.sas_transport import split_into_blocks
from gramfit.reading.stat_times import find_time_format
from gramfit.text import normalize_name

# ReadStat uses iconv, whose names for encodings are otherwise Python's with hyphens.
_ICONV_NAMES = {"mac-roman": "macintosh", "utf-8-sig": "utf-8", "shift_jisx0213": "shift_jisx0213"}
_CELL_BYTES = 40  # of a number as a Python object in a list


class StatFile:
    """A chunked reader for a file whose format `extension` is dta, sav, sas7bdat or xport."""

    def __init__(self, file: IO[bytes], extension: str, read_options: Read) -> None:
        self._file, self._extension = file, extension
        self._encoding = read_options.encoding and codecs.lookup(read_options.encoding).name
        self._header = header = self._read_block(file, metadataonly=True)[1]
        self._row_count: int | None = header.number_rows  # some writers omit it
        names = header.column_names
        self._time_formats = [
            find_time_format(extension, header.original_variable_types[name]) for name in names
        ]
        self.names = list(map(normalize_name, names))
        self.types = [_get_source_type(header, name) for name in names]
        for column_index, column_format in enumerate(self._time_formats):
            if column_format and not self.types[column_index].verbatim:
                codebook = Codebook(normalize_name(header.column_labels[column_index] or ""))
                self.types[column_index] = SourceType(
                    "date" if column_format.is_date else None, codebook=codebook
                )

    def use_value_labels(self, column_indices: set[int]) -> None:
        """Read those of `column_indices` that have value labels as labels instead of codes."""
        for column_index in column_indices:
            if (codebook := self.types[column_index].codebook) and codebook.value_labels:
                order = tuple(codebook.value_labels.values())
                self.types[column_index] = replace(
                    self.types[column_index], kind="category", order=order
                )

    def read_chunks(
        self, text_indices: set[int], missing_words: MissingTokens
    ) -> Iterator[dict[int, pl.Series]]:
        """Yield chunks of Float64 or String columns by index; `text_indices` are always String."""
        if not self.names:
            return
        for block in self._read_blocks():
            yield {
                column_index: self._convert_cells(
                    column_index, values, column_index in text_indices, missing_words
                )
                for column_index, values in enumerate(block)
            }

    def _read_blocks(self) -> Iterator[Collection[Any]]:
        """Yield the columns of each block of rows, in time that is linear in the file's size."""
        row_count = max(tuning.STAT_CHUNK_CELLS // len(self.names), 1)
        row_bytes = sum(self._header.variable_storage_width.values())
        if self._extension == "xport":
            for block_file in split_into_blocks(self._file, row_bytes, row_count):
                yield self._read_block(block_file, row_limit=row_count)[0].values()
            return
        if self._extension == "sas7bdat" and (reader := self._open_sas_stream(row_count)):
            try:
                yield from map(self._decode_sas_block, reader)
            except (ValueError, LookupError) as error:
                raise _describe_read_error(error) from None
            return
        if self._extension == "dta":
            # ReadStat seeks to a row, but loads all long strings (strL) for each block. So a block
            # takes as much memory as they do.
            overhead_bytes = self._file.seek(0, io.SEEK_END) - row_bytes * (self._row_count or 0)
            row_count = max(row_count, overhead_bytes // (_CELL_BYTES * len(self.names)))
        for start in itertools.count(0, row_count):
            block = self._read_block(self._file, row_offset=start, row_limit=row_count)[0].values()
            yield block
            if len(next(iter(block))) < row_count or start + row_count == self._row_count:
                return

    def _open_sas_stream(self, row_count: int) -> Any:
        """Return pandas' reader of blocks of `row_count` rows, which keeps its file offset.

        ReadStat reads all the pages before a row. Returns None if one block is enough, or if pandas
        finds other dimensions than ReadStat does.
        """
        if (self._row_count or 0) <= row_count:
            return None
        self._file.seek(0)
        try:
            reader = pd.read_sas(self._file, format="sas7bdat", chunksize=row_count, encoding=None)
        except ValueError:
            return None
        reader.convert_dates = False
        is_consistent = (reader.row_count, reader.column_count) == (
            self._row_count,
            len(self.names),
        )
        return reader if is_consistent else None

    def _decode_sas_block(self, frame: Any) -> list[Any]:
        encoding = self._encoding or self._header.file_encoding or "utf-8"
        return [
            [cell.decode(encoding) if isinstance(cell, bytes) else "" for cell in column]
            if source.verbatim
            else column.to_numpy()
            for source, (_, column) in zip(self.types, frame.items())
        ]

    def _convert_cells(
        self, column_index: int, values: Any, as_text: bool, missing_words: MissingTokens
    ) -> pl.Series:
        source = self.types[column_index]
        if source.verbatim:
            return pl.Series(values, dtype=pl.String, strict=False)
        numbers = pl.Series(values, dtype=pl.Float64, strict=False).fill_nan(None)
        if source.is_float32:
            numbers = numbers.cast(pl.Float32)
        if column_format := self._time_formats[column_index]:
            cells = column_format.convert(numbers.cast(pl.Float64))
            return cells.cast(pl.String) if as_text else cells
        cells = mask_missing_codes(numbers, missing_words.select_column(column_index), ".")
        if not as_text:
            return cells
        codes = cells.cast(numbers.dtype).cast(pl.String).str.strip_suffix(".0")
        return (
            source.codebook.format_values(cells.to_numpy(), codes)
            if source.order and source.codebook
            else codes
        )

    def _read_block(self, file: IO[bytes], **options: Any) -> tuple[dict[str, Any], Any]:
        """Return the rows selected by `options`, and the header. Missing-value codes are None."""
        encoding = self._encoding
        file.seek(0)
        try:
            block, header = getattr(pyreadstat, f"read_{self._extension}")(
                file,
                encoding=encoding and _ICONV_NAMES.get(encoding, encoding.replace("_", "-")),
                output_format="dict",
                disable_datetime_conversion=True,  # it knows too few of the formats
                **options,
            )
        except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError) as error:
            raise _describe_read_error(error) from None
        return block, header


def _describe_read_error(error: Exception) -> DataError:
    return DataError(
        f"it cannot be read: {error}. It is damaged or cut short, or else its text needs "
        "`read.encoding`."
    )


def _get_source_type(header: Any, name: str) -> SourceType:
    variable_label = normalize_name(header.column_names_to_labels[name] or "")
    storage_type = header.readstat_variable_types[name]
    if storage_type == "string":
        return SourceType("category", verbatim=True, codebook=Codebook(variable_label))
    labels = header.variable_value_labels.get(name, {})
    # Stata's missing values, .a to .z, may have labels too.
    label_by_code = {
        float(code): label for code, label in labels.items() if not isinstance(code, str)
    }
    codebook = Codebook(variable_label, disambiguate_labels(label_by_code))
    return SourceType(is_float32=storage_type == "float", codebook=codebook)
