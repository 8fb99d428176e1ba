"""Parsing of one source file into stored chunks, in bounded memory."""

import io
import shutil
import tempfile
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from gramfit.config.dataset import Dataset, Read
from gramfit.data import tuning
from gramfit.data.missing_tokens import MissingTokens
from gramfit.data.partition import Partition
from gramfit.data.store import FileStore, StoreWriter, open_store
from gramfit.data.stored_chunks import ChunkCells, EncodedChunk
from gramfit.errors import DataError, suggest_name
from gramfit.reading import delta, file_formats
from gramfit.reading.checksums import compute_checksum, verify_checksum
from gramfit.reading.column_projection import ALL_COLUMNS, find_unprojected_indices
from gramfit.reading.csv.records import LineError
from gramfit.reading.csv.text_file import ColumnPlan, TextFile
from gramfit.reading.headers import apply_configured_names
from gramfit.reading.parquet import READ_ERRORS, ParquetFile
from gramfit.reading.paths import get_source_size, is_url, parse_partition_keys
from gramfit.reading.stat_files import StatFile
from gramfit.reading.workbook import write_worksheet
from gramfit.text import fold_name

_CORRUPT_FILE_ERRORS = (*file_formats.CORRUPT_FILE_ERRORS, *READ_ERRORS)


def ingest_file(
    path: Path,
    source: str,
    sha256: str | None,
    dataset: Dataset,
    output_path: Path | None,
    projected_columns: Collection[str] = (ALL_COLUMNS,),
) -> Partition:
    """Parse `path` into a store at `output_path`, or in memory if that is None.

    `source` names the file in messages, and `sha256` is its expected checksum. In a large file,
    columns that match no name or pattern in `projected_columns` may be skipped.
    """
    _check_is_file(path, source)
    is_small = get_source_size(path) < tuning.WHOLE_FILE_BYTES
    with ThreadPoolExecutor(1) as executor, open_store(output_path) as writer:
        checksum_future = executor.submit(compute_checksum, path)
        reader = _FileReader(
            Partition(source, path),
            dataset,
            [ALL_COLUMNS] if is_small else projected_columns,
            writer,
        )
        try:
            reader.read_file()
        except LineError as error:
            raise DataError(f"{source}, line {error.line}: {error}") from None
        except DataError as error:
            raise DataError(f"{source}: {error}") from None
        except _CORRUPT_FILE_ERRORS as error:
            raise DataError(f"{source} is damaged: {str(error).splitlines()[0]}") from None
        except OSError as error:
            if error.errno is not None:
                raise
            raise DataError(f"{source} is damaged: {error}") from None  # bz2 raises plain OSError
    part = reader.part
    part.sha256 = checksum_future.result()
    verify_checksum(source, part.sha256, sha256)
    return part


def _check_is_file(path: Path, source: str) -> None:
    if path.is_dir():
        raise DataError(f"{source} is a directory. To read its files, use {source}/*.csv.")
    if not path.exists():
        sibling_paths = [
            str(Path(source).parent / sibling.name) for sibling in path.parent.glob("*")
        ]
        hint = (
            suggest_name(source, sibling_paths)
            if sibling_paths
            else "Paths are relative to the working directory."
        )
        raise DataError(f"{source}: there is no such file. {hint}")


@dataclass
class _FileReader:
    """Reads one file of any supported format into `part`."""

    part: Partition
    dataset: Dataset
    projected_columns: Collection[str]
    writer: StoreWriter

    def read_file(self) -> None:
        path, read_options = self.part.path, self.dataset.read
        if delta.is_commit(path) or file_formats.is_parquet(path):
            self._read_parquet()
        elif file_formats.is_workbook(path):
            self.projected_columns = [ALL_COLUMNS]  # opening it dominates the time
            with self._open_spool() as spool:
                has_fractions = write_worksheet(path, read_options, spool)
                decimal = read_options.decimal or ("." if has_fractions else None)
                csv_options = {"separator": ",", "encoding": "utf-8", "decimal": decimal}
                self._read_text(spool, read_options.model_copy(update=csv_options))
        else:
            with file_formats.open_decompressed(path) as stream:
                if not (
                    extension := file_formats.detect_stat_format(file_formats.peek_header(stream))
                ):
                    self._read_text(stream, read_options)
                elif type(stream) is io.BufferedReader:  # an uncompressed file
                    self._read_stat_file(stream, extension)
                else:
                    with self._open_spool() as spool:  # ReadStat needs random access
                        shutil.copyfileobj(stream, spool)
                        self._read_stat_file(spool, extension)

    def _open_spool(self) -> IO[bytes]:
        is_on_disk = isinstance(self.writer.store, FileStore)
        return tempfile.TemporaryFile() if is_on_disk else io.BytesIO()

    def _read_text(self, stream: IO[bytes], read_options: Read) -> None:
        """Parse `stream`, and parse it again if later rows change how a column must be read."""
        plan = None
        while plan is None or plan.is_outdated:
            stream.seek(0)
            self.writer.reset_store()
            self.part = Partition(self.part.source, self.part.path)
            file = TextFile(stream, read_options, self.part)
            plan = plan or ColumnPlan(
                self._find_forced_text_indices(),
                find_unprojected_indices(self.part.names, self.projected_columns),
            )
            file.write_rows(plan, self.writer)
        self.part.unread_indices = plan.skipped_indices if len(self.part.chunks) > 1 else set()

    def _read_parquet(self) -> None:
        """Read the file once, or again without the columns that cannot be read."""
        source, path = self.part.source, self.part.path
        has_keys = not (is_url(source) or delta.is_commit(path))
        file = ParquetFile(path, parse_partition_keys(Path(source)) if has_keys else {})
        try:
            self._read_typed_file(file)
        except READ_ERRORS:
            if not file.skip_unreadable_columns(MissingTokens(self.dataset.read.shared_missing)):
                raise
            self.writer.reset_store()
            self.part = Partition(source, path)
            self._read_typed_file(file)
            for column_index, cause in file.column_errors.items():
                name = file.names[column_index]
                self.part.column_errors[column_index] = (
                    f"{source}: column {name!r} cannot be read: {cause}"
                )

    def _read_stat_file(self, file: IO[bytes], extension: str) -> None:
        table, dataset = StatFile(file, extension, self.dataset.read), self.dataset
        categories = [name for name, kind in dataset.types.items() if kind == "category"]
        table.use_value_labels(
            _find_column_indices(apply_configured_names(table.names, dataset.read), categories)
        )
        self._read_typed_file(table)

    def _read_typed_file(self, file: ParquetFile | StatFile) -> None:
        part, read_options = self.part, self.dataset.read
        if read_options.skip_rows or read_options.last_row:
            raise DataError(
                "`read.skip_rows` and `read.last_row` do not apply to its format. Use `where`."
            )
        part.names, part.types = (
            apply_configured_names(file.names, read_options),
            dict(enumerate(file.types)),
        )
        text_indices, missing_words = (
            self._find_forced_text_indices(),
            MissingTokens.from_file(read_options, part.names),
        )
        if isinstance(file, ParquetFile):
            part.unread_indices = (
                find_unprojected_indices(part.names, self.projected_columns) & file.numeric_indices
            )
            chunks = file.read_chunks(text_indices, missing_words, part.unread_indices)
        else:
            chunks = file.read_chunks(text_indices, missing_words)
        for columns in chunks:
            if row_count := len(next(iter(columns.values()))):
                cells = ChunkCells.from_columns(columns, len(part.names), row_count)
                part.add_chunk(EncodedChunk.from_cells(cells).write(self.writer))

    def _find_forced_text_indices(self) -> set[int]:
        """Return the indices of the columns that are kept as text, even if they look numeric."""
        non_numeric_names = [name for name, kind in self.dataset.types.items() if kind != "number"]
        return _find_column_indices(self.part.names, [*non_numeric_names, *self.dataset.id])


def _find_column_indices(names: list[str], requested_names: list[str]) -> set[int]:
    folded_names = set(map(fold_name, requested_names))
    if not folded_names:
        return set()
    return {
        column_index for column_index, name in enumerate(names) if fold_name(name) in folded_names
    }
