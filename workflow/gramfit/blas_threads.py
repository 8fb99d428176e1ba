"""Limits BLAS to one thread while gramfit works, and restores the caller's setting afterwards."""

import functools
import importlib
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

lazy from threadpoolctl import ThreadpoolController


class _SharedLimit:
    """OpenBLAS has one setting for the process: the first holder saves it, the last restores it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holder_count = 0
        self._original_counts: dict[str, tuple[Any, int]] = {}  # by the library's path

    @contextmanager
    def hold(self, libraries: list[Any]) -> Iterator[None]:
        with self._lock:
            for library in libraries:
                if library.filepath not in self._original_counts:
                    self._original_counts[library.filepath] = library, library.num_threads
                    _set_thread_count(library, 1)
            self._holder_count += 1
        try:
            yield
        finally:
            with self._lock:
                self._holder_count -= 1
                while self._original_counts and not self._holder_count:
                    _set_thread_count(*self._original_counts.popitem()[1])


_SHARED_LIMIT = _SharedLimit()


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit every loaded BLAS to one thread. Calls may nest, and overlap on several threads."""
    # SciPy has a BLAS of its own, which would escape the limit if it were loaded during a fit.
    importlib.import_module("scipy.special")
    process_wide, other_libraries = _find_libraries(len(sys.modules))
    with _SHARED_LIMIT.hold(process_wide), other_libraries.limit(limits=1):
        yield


@functools.lru_cache(maxsize=1)
def _find_libraries(module_count: int) -> tuple[list[Any], Any]:
    """Return the BLAS libraries with a process-wide setting, and a controller of the others.

    The search takes a millisecond, so it is repeated only when `module_count` changes.
    """
    controller = ThreadpoolController().select(user_api="blas")
    process_wide, other_paths = [], []
    for library in controller.lib_controllers:
        if library.internal_api == "openblas" and library.threading_layer != "openmp":
            process_wide.append(library)
        else:
            other_paths.append(library.filepath)
    return process_wide, controller.select(filepath=other_paths)


def _set_thread_count(library: Any, thread_count: int) -> None:
    """threadpoolctl ignores every thread but the first that set a limit, until that is cleared."""
    library.clear_controlling_thread(force=True)
    library.set_num_threads(thread_count)
    library.clear_controlling_thread()
