"""Keeps Snakemake's routine messages off the terminal. Its log file still has them all."""

import contextlib
import io
import logging
import os
import sys
import time
from typing import Any

from snakemake.logging import logger
lazy from snakemake import cli

from gramfit.errors import DISK_FULL, DISK_FULL_ERRNOS

_SUPPRESSED_PREFIXES = ("Select jobs", "Using shell", "Building DAG", "Assuming unrestricted")
_SUPPRESSED_EVENTS = (
    "job_info",
    "job_started",
    "job_finished",
    "group_info",
    "resources_info",
    "run_info",
)
_PROFILE_MESSAGE = "for setting default command line arguments"
_PROGRESS_INTERVAL_SECONDS = 5
_DISK_FULL_TEXTS = (
    *(f"[Errno {code}] {os.strerror(code)}" for code in DISK_FULL_ERRNOS),
    "No usable temporary directory",  # `tempfile` failed to write its test file anywhere
)


def hide_routine_messages() -> None:
    for handler in logger.handlers:
        if not isinstance(handler, logging.FileHandler) and isinstance(
            handler, logging.StreamHandler
        ):
            handler.addFilter(RoutineFilter())


class RoutineFilter(logging.Filter):
    """Drops routine messages, and passes at most one progress message every few seconds."""

    def __init__(self) -> None:
        super().__init__()
        self._last_progress_time = time.time()

    def filter(self, record: Any) -> bool:
        event = getattr(record, "event", None)
        if event == "progress":
            if (
                record.done == record.total
                or record.created < self._last_progress_time + _PROGRESS_INTERVAL_SECONDS
            ):
                return False
            self._last_progress_time = record.created
            return True
        is_routine = event in _SUPPRESSED_EVENTS or str(record.msg).startswith(_SUPPRESSED_PREFIXES)
        return bool(record.levelno > logging.INFO or not is_routine)


def shorten_disk_full_errors() -> None:
    """Replace the tracebacks that Snakemake logs when a write fails on a full disk."""
    logging.raiseExceptions = False  # or each failed write to its log file prints one more
    logger.addFilter(_shorten_disk_full_error)


def _shorten_disk_full_error(record: logging.LogRecord) -> bool:
    """Match on the message, since Snakemake formats an exception before it logs it."""
    if record.levelno >= logging.ERROR and any(
        text in str(record.msg) for text in _DISK_FULL_TEXTS
    ):
        record.msg, record.args = f"Error: {DISK_FULL}", ()
    return True


def hide_profile_line() -> None:
    """Suppress the profile message that Snakemake prints while parsing flags, before logging."""
    parse_args = cli.parse_args

    def parse_args_filtered(arguments: list[str]) -> Any:
        captured_stderr = io.StringIO()
        try:
            with contextlib.redirect_stderr(captured_stderr):
                return parse_args(arguments)
        finally:
            lines = captured_stderr.getvalue().splitlines(keepends=True)
            sys.stderr.writelines(line for line in lines if _PROFILE_MESSAGE not in line)

    cli.parse_args = parse_args_filtered
