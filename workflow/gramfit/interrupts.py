"""Ctrl-C without a traceback. This module is imported first, so it imports nothing slow."""

import contextlib
import signal
import sys
import threading
from collections.abc import Iterator


def exit_by_sigint(*_: object) -> None:
    """End the process by SIGINT's default action, so that a calling shell script stops too."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.raise_signal(signal.SIGINT)


@contextlib.contextmanager
def exit_on_sigint() -> Iterator[None]:
    """End the process at once on SIGINT, within a block that leaves nothing to clean up.

    Catching KeyboardInterrupt is not enough during imports: extension modules convert it to other
    exceptions. Nor is SIG_DFL: the handler that Polars installs chains only to a function.
    """
    is_main_thread = threading.current_thread() is threading.main_thread()
    if not is_main_thread or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    signal.signal(signal.SIGINT, exit_by_sigint)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)


@contextlib.contextmanager
def defer_sigint() -> Iterator[None]:
    """Block SIGINT in this thread. A child process inherits that, until `unblock_sigint`."""
    if sys.platform == "win32":
        yield
        return
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)


def unblock_sigint() -> None:
    """Let SIGINT end a process that was started within `defer_sigint`, even if it is pending."""
    signal.signal(signal.SIGINT, exit_by_sigint)
    if sys.platform != "win32":
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGINT})
