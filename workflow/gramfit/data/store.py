"""The store: arrays written one after another, each read back by its offset.

Plain reads rather than memory maps keep a pass's memory flat, and let it take any range of
rows of any column. Labels are Arrow IPC streams inside the store. Numbers are not, because
Polars takes a hundred times as long to read one column's range from an IPC file.
"""

import bisect
import functools
import os
import uuid
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, Protocol

import numpy as np
import polars as pl

from gramfit.arrays import Array
from gramfit.data import tuning


class ArrayReader(Protocol):
    """A one-dimensional array, independent of its storage."""

    def read(self, start: int = 0, stop: int | None = None) -> Array:
        """Return the values `start:stop`, which the caller must not modify."""

    def read_into(self, values: Array, start: int) -> None:
        """Fill `values`, shape (n,), with the n values from index `start`."""


@dataclass(frozen=True, slots=True)
class FileStore:
    """A store in a file."""

    path: str
    version: str = field(default_factory=lambda: uuid.uuid4().hex)  # a path can be written again

    def read_into(self, values: Array, offset: int) -> None:
        file = _open_cached(self)
        if os.preadv(file.descriptor, [values.data], offset) != values.nbytes:
            raise OSError(f"{self.path} is truncated: delete it and run again")


@functools.lru_cache(maxsize=tuning.MAX_OPEN_STORES)
def _open_cached(store: FileStore) -> _OpenFile:
    """Return the open file of `store`, cached because each system call releases the GIL."""
    return _OpenFile(store.path)


class _OpenFile:
    """A file descriptor that closes when neither the cache nor a reading thread references it."""

    def __init__(self, path: str) -> None:
        self.descriptor = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self.descriptor)


@dataclass(frozen=True, slots=True)
class MemoryStore:
    """An in-memory store. Each write is a separate buffer, so threads can read during appends."""

    buffers: list[bytes] = field(default_factory=list)
    end_offsets: list[int] = field(default_factory=list)

    def read_into(self, values: Array, offset: int) -> None:
        target, index = values.view(np.uint8), bisect.bisect(self.end_offsets, offset)
        while len(target):
            buffer = np.frombuffer(self.buffers[index], np.uint8)[
                offset - self.end_offsets[index] :
            ][: len(target)]
            target[: len(buffer)] = buffer
            target, offset, index = target[len(buffer) :], offset + len(buffer), index + 1

    # The file methods that `StoreWriter` calls

    def tell(self) -> int:
        return self.end_offsets[-1] if self.end_offsets else 0

    def writelines(self, buffers: Iterable[memoryview]) -> None:
        for buffer in filter(None, map(bytes, buffers)):
            self.buffers.append(buffer)
            self.end_offsets.append(self.tell() + len(buffer))

    def flush(self) -> None:
        """Do nothing: a buffer is readable as soon as it is written."""


Store = FileStore | MemoryStore


@dataclass(slots=True)
class StoredArray:
    """An `ArrayReader` for `length` values that start `offset` bytes into a store."""

    store: Store
    offset: int
    dtype: str
    length: int

    def read(self, start: int = 0, stop: int | None = None) -> Array:
        values = np.empty((self.length if stop is None else stop) - start, self.dtype)
        self.read_into(values, start)
        return values

    def read_into(self, values: Array, start: int) -> None:
        self.store.read_into(values, self.offset + start * values.itemsize)


class StoreWriter:
    """Appends arrays to a store."""

    def __init__(self, stream: BinaryIO | MemoryStore, store: Store) -> None:
        self._stream, self.store = stream, store

    def write(self, arrays: list[Array]) -> int:
        """Append `arrays` and return the byte offset of the first."""
        offset = self._stream.tell()
        self._stream.writelines(np.ascontiguousarray(array).ravel().data for array in arrays)
        return offset

    def write_array(self, values: Array) -> StoredArray:
        return StoredArray(self.store, self.write([values]), values.dtype.str, len(values))

    def write_blocks(self, blocks: Iterable[Array]) -> StoredArray:
        """Append `blocks` as one array and flush. No other write may be interleaved."""
        offset, length = self._stream.tell(), 0
        for block in blocks:
            self.write([block])
            length += len(block)
        self._stream.flush()
        return StoredArray(self.store, offset, block.dtype.str, length)

    def reset_store(self) -> None:
        """Discard everything written so far."""
        if isinstance(self._stream, MemoryStore):
            self._stream = self.store = MemoryStore()
        else:
            self._stream.truncate(self._stream.seek(0))


@contextmanager
def open_store(path: Path | None) -> Iterator[StoreWriter]:
    """Yield a writer for a new store at `path` (in memory if None), readable after exit."""
    if path is None:
        store = MemoryStore()
        yield StoreWriter(store, store)
    else:
        with path.open("wb") as file:
            yield StoreWriter(file, FileStore(str(path)))


def serialize_labels(labels: pl.Series) -> Array:
    compat_level = pl.CompatLevel.newest()  # Polars' layout of strings, which needs no conversion
    stream = labels.to_frame("label").write_ipc_stream(None, compat_level=compat_level)
    return np.frombuffer(stream.getvalue(), np.uint8)


def deserialize_labels(stored: Array) -> pl.Series:
    return pl.read_ipc_stream(stored.tobytes()).to_series()
