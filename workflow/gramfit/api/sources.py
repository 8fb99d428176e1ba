"""A dataset passed from Python: a frame, paths, or a mapping with one of those as `source`."""

import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gramfit.config.dataset import Dataset
from gramfit.config.loading import convert_to_builtin_types, validate_section
from gramfit.data.table import Table
from gramfit.errors import ConfigError, DataError
from gramfit.reading.column_projection import ALL_COLUMNS
from gramfit.reading.in_memory import read_table_from_files, read_table_from_frame
from gramfit.reading.paths import is_url, list_matching_files
from gramfit.steps.prepare import prepare_dataset


@dataclass(frozen=True)
class DatasetSource:
    """A dataset's validated settings, and its frame unless it is read from files."""

    settings: Dataset
    frame: Any | None
    inherits_settings: bool  # if so, its settings may name columns that it lacks

    @classmethod
    def from_argument(
        cls, data: Any, keys: Mapping[str, Any], inherited: Mapping[str, Any] | None = None
    ) -> DatasetSource:
        """Return the source for `data`. `keys` override those `inherited` from the fit."""
        if isinstance(data, Mapping) and "source" in data:
            keys, data = {**keys, **data}, data["source"]
        elif isinstance(data, Mapping) and "from" in data:
            keys, data = {**keys, **data}, []
        if keys.get("export"):
            raise ConfigError(f"only the workflow exports a dataset, got export={keys['export']!r}")
        if "shards" in keys:
            raise ConfigError("`shards` are jobs of the workflow. Python uses threads instead.")
        paths = data if isinstance(data, list | tuple) else [data]
        are_paths = all(isinstance(path, str | os.PathLike) for path in paths)
        source = _expand_patterns(paths) if are_paths else [f"frame {id(data)}"]
        raw_settings = convert_to_builtin_types({**keys, "source": source})
        for key, value in (inherited or {}).items():
            are_both_dicts = isinstance(value, dict) and isinstance(raw_settings.get(key), dict)
            raw_settings[key] = (
                value | raw_settings[key] if are_both_dicts else raw_settings.get(key, value)
            )
        return cls(
            validate_section(Dataset, raw_settings),
            None if are_paths else data,
            inherited is not None,
        )

    def read(
        self,
        name: str,
        input_tables: Mapping[str, Table] = {},
        projected_columns: Collection[str] = (ALL_COLUMNS,),
        *,
        copy: bool = False,
    ) -> Table:
        """Read and prepare the dataset.

        `input_tables` has the datasets that it derives from, and `projected_columns` the columns
        that are likely to be used. Set `copy` if the table outlives the call that passed the frame.
        """
        settings = self.settings
        source_table = (
            input_tables[settings.parent]
            if settings.parent
            else self._read_source(name, projected_columns, copy)
        )
        return (
            prepare_dataset(name, settings, source_table, input_tables, None)[0]
            if settings.needs_preparation
            else source_table
        )

    def _read_source(self, name: str, projected_columns: Collection[str], copy: bool) -> Table:
        strict = not (self.inherits_settings or self.settings.steps)
        if self.frame is not None:
            return read_table_from_frame(name, self.frame, self.settings, strict=strict, copy=copy)
        paths = list(map(Path, self.settings.source))
        try:
            return read_table_from_files(
                name, paths, self.settings, strict=strict, projected_columns=projected_columns
            )
        except OSError as error:
            raise DataError(f"{error.filename or paths[0]}: {error.strerror or error}") from None


def _expand_patterns(patterns: list[Any] | tuple[Any, ...]) -> list[str]:
    files: dict[Path, Path] = {}
    for pattern in map(os.fspath, patterns):
        if is_url(pattern):
            raise ConfigError("only the workflow downloads a URL. Give a path or a frame.")
        path = Path(pattern).expanduser()
        for file in list_matching_files(path) or [path]:
            if files.setdefault(file.resolve(), file) is not file:
                raise ConfigError(f"source: {file} is listed twice")
    return list(map(str, files.values()))
