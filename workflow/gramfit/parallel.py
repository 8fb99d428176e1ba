"""Thread-parallel processing of blocks, with results that do not depend on the thread count."""

import itertools
import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context

from gramfit import tuning
from gramfit.blas_threads import limit_blas_threads
from gramfit.forking import check_polars_threads

# Both are set once per job, so that passes need not forward them as arguments.
THREAD_COUNT: ContextVar[int] = ContextVar("threads", default=1)
PROGRESS_CALLBACK: ContextVar[Callable[[str], None]] = ContextVar(
    "progress", default=lambda _: None
)


def count_usable_cores(max_count: int = sys.maxsize) -> int:
    """Return the number of cores available to this process, at most `max_count`."""
    core_count = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    return min(max_count, core_count or 1)


@contextmanager
def use_all_cores() -> Iterator[None]:
    """Use one thread per core, each with single-threaded BLAS, for work in the caller's process.

    A product's rounding changes with the number of BLAS threads, and so would the results.
    """
    check_polars_threads()
    token = THREAD_COUNT.set(count_usable_cores(tuning.MAX_THREADS))
    try:
        with limit_blas_threads():
            yield
    finally:
        THREAD_COUNT.reset(token)


def map_ordered[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], cells_per_item: int = 1
) -> Iterator[Result]:
    """Yield `function(item)` for `items` in order, computed in threads with bounded lookahead.

    `cells_per_item` is the memory that one item needs. Large items reduce the thread count.
    """
    thread_count = min(THREAD_COUNT.get(), max(tuning.THREADED_CELLS // cells_per_item, 1))
    remaining = iter(items)
    first_two = list(itertools.islice(remaining, 2))
    is_single_item, items = len(first_two) < 2, itertools.chain(first_two, remaining)
    del first_two  # otherwise they stay referenced until the generator ends
    if thread_count == 1 or is_single_item:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(thread_count) as pool:
        pending: deque[Future[Result]] = deque()
        for item in items:
            pending.append(pool.submit(copy_context().run, function, item))
            if len(pending) > thread_count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def report_progress(message: str) -> None:
    PROGRESS_CALLBACK.get()(message)
