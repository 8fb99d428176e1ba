"""State files, through which a job hands its results to later jobs.

A file holds the state's fields, each pickled separately, then a footer in JSON, then the footer's
length. So a reader loads only the fields that it uses, and a file that is cut short has no footer.
"""

import json
import os
import pickle
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, Self

from gramfit.errors import GramfitError

_LENGTH_BYTES = 8


@dataclass(frozen=True)
class Failure:
    """Saved in place of a job's results, so that later jobs run and can report the cause."""

    cause: str
    transient: bool = False  # the same job may succeed next time


@dataclass(frozen=True)
class Footer:
    """The metadata of a state file, which is readable without unpickling."""

    fingerprint: str | None  # None if the job must run again, whatever its inputs
    failure: Failure | None = None
    kind: str = ""  # the name of the state's class
    offsets: dict[str, int] = field(default_factory=dict)  # where each field starts
    lengths: dict[str, int] = field(default_factory=dict)  # each streamed field's item count


@dataclass(frozen=True)
class State:
    """A job's results. Each job has a frozen dataclass of this kind, whose fields name them.

    A field that is an `Iterator` is written and read one item at a time. Any other field is
    read from the file when it is first used.
    """

    @classmethod
    def load(cls, path: Path) -> Self:
        """Open the state at `path` lazily; raise GramfitError if it records a failure."""
        footer = _require_footer(path)
        if footer.failure:
            raise GramfitError(footer.failure.cause)
        if footer.kind != cls.__name__:
            raise TypeError(f"{path} holds a {footer.kind}, not a {cls.__name__}")
        state = object.__new__(cls)
        vars(state)["_file"] = path, footer
        return state

    if not TYPE_CHECKING:  # so that mypy still rejects a misspelled field

        def __getattr__(self, name: str) -> Any:
            path, footer = vars(self).get("_file", (None, Footer(None)))
            if name not in footer.offsets:
                raise AttributeError(f"{type(self).__name__} has no field {name!r}")
            items = _read_items(path, footer.offsets[name], footer.lengths.get(name, 1))
            return items if name in footer.lengths else vars(self).setdefault(name, next(items))


class StateWriter:
    """Writes a state atomically through a temporary file, so a kill leaves no truncated state."""

    def __init__(self, path: Path) -> None:
        self._path, self._temporary_path = path, path.with_suffix(".partial")
        self._kind = ""
        self._offsets: dict[str, int] = {}
        self._lengths: dict[str, int] = {}
        self._temporary_path.write_bytes(b"")

    def write(self, state: State) -> None:
        """Pickle the fields of `state`. Exhausting its iterators may be most of the job's work."""
        self._kind = type(state).__name__
        with self._temporary_path.open("wb") as file:
            for name, value in vars(state).items():
                self._offsets[name] = file.tell()
                if isinstance(value, Iterator):
                    self._lengths[name] = _write_items(file, value)
                else:
                    _write_items(file, iter([value]))

    def commit(self, fingerprint: str | None, failure: Failure | None = None) -> None:
        """Append the footer, and rename the temporary file to its final path."""
        footer = Footer(fingerprint, failure, self._kind, self._offsets, self._lengths)
        text = json.dumps(asdict(footer)).encode()
        with self._temporary_path.open("ab") as file:
            file.write(text + len(text).to_bytes(_LENGTH_BYTES))
        self._temporary_path.replace(self._path)


def read_footer(path: Path) -> Footer | None:
    """Return the footer of `path`, or None if it is missing, truncated or in another format."""
    try:
        with path.open("rb") as file:
            end = file.seek(-_LENGTH_BYTES, os.SEEK_END)
            length = int.from_bytes(file.read())
            if length > end:
                return None
            file.seek(end - length)
            entries = json.loads(file.read(length))
        failure = entries.pop("failure")
        return Footer(failure=failure and Failure(**failure), **entries)
    except OSError, ValueError, KeyError, TypeError:
        return None


def read_field(path: Path, field_name: str) -> Any:
    """Return one field of the state at `path` without importing its class; None if it is absent."""
    footer = read_footer(path)
    if not footer or field_name not in footer.offsets:
        return None
    return next(_read_items(path, footer.offsets[field_name], 1))


def read_failure(path: Path) -> Failure | None:
    """Return the failure recorded in the state at `path`, or None if its job succeeded."""
    return _require_footer(path).failure


def _require_footer(path: Path) -> Footer:
    if footer := read_footer(path):
        return footer
    raise OSError(f"{path} cannot be read. Run again to recreate it.")


def _write_items(file: BinaryIO, items: Iterator[Any]) -> int:
    item_count = 0
    for item in items:
        pickle.dump(item, file, pickle.HIGHEST_PROTOCOL)
        item_count += 1
    return item_count


def _read_items(path: Path, offset: int, item_count: int) -> Iterator[Any]:
    for _ in range(item_count):
        # Reopened for each item, since thousands of shards may be read side by side.
        with path.open("rb") as file:
            file.seek(offset)
            item, offset = pickle.load(file), file.tell()
        yield item


def load_states_by_name[AnyState: State](
    state_class: type[AnyState], names: Iterable[str], paths: list[Path]
) -> tuple[dict[str, AnyState], dict[str, Failure]]:
    """Return the states at `paths` that succeeded, and the others' failures, keyed by `names`."""
    states, failures = {}, {}
    for name, path in zip(names, paths):
        if failure := read_failure(path):
            failures[name] = failure
        else:
            states[name] = state_class.load(path)
    return states, failures
