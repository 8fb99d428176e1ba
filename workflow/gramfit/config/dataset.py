"""The `datasets` section, and the dependency order of datasets."""

import graphlib
import re
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from gramfit.config.base import Section, StringTuple, build_option_validator, ensure_list
from gramfit.config.steps import Panel, Step
from gramfit.errors import ConfigError

ColumnType = Annotated[
    Literal["number", "category", "date"], build_option_validator("number", "category", "date")
]
_LineNumber = Annotated[int, Field(ge=1)]

_FILE_SPECIFIC_KEYS = {
    "separator",
    "decimal",
    "encoding",
    "header_row",
    "names",
    "skip_rows",
    "last_row",
    "row_names",
    "sheet",
    "fill_absent",
}


_ALL_COLUMNS = "*"  # the key of a `read.missing` mapping that holds the list form


def _list_tokens(value: Any) -> list[Any]:
    return ["null" if token is None else token for token in ensure_list(value)]


class Read(Section):
    """Parsing options, which override what is detected from a file."""

    separator: Annotated[str, Field(pattern=r"^([\t -!#-~]|space|tab)$")] | None = None
    """The character between fields; or `space`, for any run of spaces."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark."""
    encoding: str | None = None
    """The text encoding, such as cp1251."""
    header_row: _LineNumber | None = None
    """The line that holds the column names, counted from 1."""
    names: tuple[str, ...] | dict[int, str] = ()
    """The names of a file that has no header; or new names by column number, counted from 1."""
    skip_rows: Annotated[
        tuple[_LineNumber, ...],
        BeforeValidator(ensure_list, json_schema_input_type=int | list[int]),
    ] = ()
    """Lines to leave out, such as a row of units."""
    last_row: _LineNumber | None = None
    """The last line of the table."""
    flags: StringTuple = ()
    """Suffixes of numbers to ignore, such as the p of `125 p`."""
    magnitudes: StringTuple = ()
    """Columns in which K, M, B and T mean thousands, millions, billions and trillions."""
    missing: StringTuple | dict[str, StringTuple] | None = None
    """The spellings of a missing value, in place of the default list; or more of them by column."""
    date_format: str | None = None
    """How dates are written, such as %d/%m/%Y."""
    row_names: bool | None = None
    """Whether each row starts with a name that has no field in the header."""
    first_year: Annotated[int, Field(ge=1000, le=9900)] | None = None
    """The earliest year that two digits may mean."""
    fold_case: StringTuple = ()
    """Columns whose labels are the same in any letter case."""
    sheet: str | None = None
    """The worksheet of a workbook."""
    fill_absent: bool = False
    """Whether a column that some of the files lack counts as missing there."""

    @property
    def shared_missing(self) -> tuple[str, ...] | None:
        """The tokens of `missing` that apply to every column; None for the default list."""
        return self.missing.get(_ALL_COLUMNS) if isinstance(self.missing, dict) else self.missing

    @property
    def missing_by_column(self) -> dict[str, tuple[str, ...]]:
        """The additional tokens of `missing`, by column name."""
        mapping = self.missing if isinstance(self.missing, dict) else {}
        return {name: tokens for name, tokens in mapping.items() if name != _ALL_COLUMNS}

    @field_validator("separator", mode="before")
    @classmethod
    def _parse_separator(cls, value: Any) -> Any:
        return "\t" if value in ("\\t", "tab") else value

    @field_validator("names", mode="before")
    @classmethod
    def _validate_names(cls, value: Any) -> Any:
        is_numbered = isinstance(value, dict)
        if is_numbered and not all(re.fullmatch("[1-9][0-9]*", str(key)) for key in value):
            raise ValueError("give each new name by its column's number, from 1, as in {1: year}")
        names = list(value.values()) if is_numbered else ensure_list(value)
        if not all(type(name) in (str, int) for name in names):
            raise ValueError("each name must be text. Put quotes around words such as no or null")
        return value if is_numbered else names

    @field_validator("missing", mode="before")
    @classmethod
    def _restore_null_token(cls, value: Any) -> Any:
        if isinstance(value, dict):
            return {name: _list_tokens(tokens) for name, tokens in value.items()}
        return _list_tokens(value)

    @field_validator("encoding")
    @classmethod
    def _validate_encoding(cls, name: str) -> str:
        try:
            "".encode(name)
        except LookupError:
            raise ValueError(f"unknown encoding {name!r}") from None
        return name

    @model_validator(mode="after")
    def _validate_header_row(self) -> Self:
        header = self.header_row
        if header and (header in self.skip_rows or header > (self.last_row or header)):
            raise ValueError("`skip_rows` or `last_row` leaves out the line of `header_row`")
        return self


class Dataset(Section):
    """One table, from one or more files or from another dataset."""

    source: StringTuple = ()
    """A path, glob or http(s) URL, or a list of these."""
    parent: Annotated[str | None, Field(alias="from")] = None
    """In place of a source: the dataset to start from."""
    sha256: StringTuple = ()
    """The checksum of each source."""
    drop_missing: bool = False
    """Drop the rows that miss a value in any column."""
    types: dict[str, ColumnType] = {}
    """The types of columns that should not be detected."""
    read: Read = Read()
    id: StringTuple = ()
    """Columns carried into the per-row tables."""
    shards: Annotated[int, Field(ge=1)] = 1
    """Split each pass over this dataset into so many jobs."""
    panel: Panel | None = None
    """The unit and time that lag, lead and diff go by."""
    steps: tuple[Step, ...] = ()
    """Changes to make, in order."""
    export: bool = False
    """Write the dataset, after its steps, to datasets/<name>.csv in the results."""

    @property
    def needs_preparation(self) -> bool:
        return bool(self.parent or self.steps or self.panel)

    @property
    def inputs(self) -> dict[str, str]:
        """The names of its input datasets, keyed by the config location that references each."""
        joins = {
            f", step {step_number} (join)": step.join.dataset
            for step_number, step in enumerate(self.steps, 1)
            if step.join
        }
        return ({".from": self.parent} if self.parent else {}) | joins

    def dump_new_row_settings(self) -> dict[str, Any]:
        """Return the settings that define values, which apply to any file with the same columns."""
        read = self.read.model_dump(mode="json", exclude=_FILE_SPECIFIC_KEYS, exclude_defaults=True)
        return {"types": dict(self.types), "id": list(self.id), "read": read}

    @model_validator(mode="after")
    def _validate_origin(self) -> Self:
        if bool(self.source) == bool(self.parent):
            raise ValueError("give either `source` or `from`")
        if self.parent and (self.types or self.sha256 or self.read != Read()):
            raise ValueError("`types`, `read` and `sha256` belong to the dataset with the `source`")
        return self

    @model_validator(mode="after")
    def _validate_numeric_date_format(self) -> Self:
        is_digits_only = re.fullmatch("(%[YymdjHMS])+", self.read.date_format or "")
        if is_digits_only and "date" not in self.types.values():
            raise ValueError(
                f"`read.date_format` {self.read.date_format!r} has only digits, so its dates "
                "look like numbers. Also name their column, "
                "as in `types: {day: date}`"
            )
        return self

    @model_validator(mode="after")
    def _validate_checksums(self) -> Self:
        if self.sha256 and len(self.sha256) != len(self.source):
            raise ValueError("sha256 needs one checksum for each source")
        for checksum in self.sha256:
            if not re.fullmatch("[0-9a-fA-F]{64}", checksum):
                raise ValueError(f"sha256 needs 64 hexadecimal digits, not {checksum!r}")
        return self


def check_no_cycle(datasets: Mapping[str, Dataset]) -> None:
    """Raise `ConfigError` if any of `datasets` depends on itself."""
    try:
        graphlib.TopologicalSorter(
            {name: dataset.inputs.values() for name, dataset in datasets.items()}
        ).prepare()
    except graphlib.CycleError as error:
        name, dependency, *_ = cycle = error.args[1][::-1]
        location = next(
            location
            for location, input_name in datasets[name].inputs.items()
            if input_name == dependency
        )
        raise ConfigError(
            f"datasets.{name}{location}: a dataset cannot be made from itself "
            f"({' needs '.join(cycle)})"
        ) from None


def sort_with_dependencies(names: Iterable[str], datasets: Mapping[str, Dataset]) -> list[str]:
    """Return `names` and their transitive inputs, in topological order."""
    inputs: dict[str, list[str]] = {}
    queue = list(names)
    for name in queue:
        if name not in inputs:
            inputs[name] = list(datasets[name].inputs.values())
            queue += inputs[name]
    return list(graphlib.TopologicalSorter(inputs).static_order())
