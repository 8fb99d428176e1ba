"""The errors that users can act on. They are shown as a message, never as a traceback."""

import contextlib
import difflib
import errno
from collections.abc import Iterable, Iterator

DISK_FULL = "the disk is full. Free some space and run again."
DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_MAX_REPORTED_ERRORS = 50


class GramfitError(Exception):
    """A problem with the user's input or machine, described in the user's terms."""


class ConfigError(GramfitError):
    """The config cannot be run."""


class FormulaError(GramfitError):
    """A formula or expression is invalid, or is incompatible with its columns."""


class DataError(GramfitError):
    """The data are malformed or ambiguous."""


class UnfittableSpecError(DataError):
    """The rows of one spec cannot be fitted. The model's other specs still can."""


class LimitError(GramfitError):
    """The input exceeds a documented limit."""


class ModelFileError(GramfitError):
    """A saved model cannot be read or written."""


class TransientError(GramfitError):
    """A failure that may not recur, so the job is not recorded as finished."""


def describe_os_error(error: OSError) -> str:
    """Return a one-line message for `error`, with its file name if it has one."""
    if error.errno in DISK_FULL_ERRNOS:
        return DISK_FULL
    return ": ".join(map(str, filter(None, [error.filename, error.strerror or error])))


@contextlib.contextmanager
def prefix_errors(location: str) -> Iterator[None]:
    """Prefix `location` to the message of any `GramfitError` raised in the block."""
    try:
        yield
    except GramfitError as error:
        raise type(error)(f"{location}: {error}") from None


class ErrorCollector:
    """Collects errors, so that one run can report them all."""

    def __init__(self, error_type: type[GramfitError] | None = None) -> None:
        self._error_type = error_type  # by default, the type of the first error
        self._lines: dict[str, str] = {}

    @contextlib.contextmanager
    def collect_errors(self, location: str = "", spec: str = "") -> Iterator[None]:
        """Record a `GramfitError` that ends the block, prefixed with `location` and `spec`.

        A message that several specs share is recorded only for the first.
        """
        try:
            yield
        except GramfitError as error:
            self._error_type = self._error_type or type(error)
            prefix = f"{location} ({spec}): " if spec else f"{location}: " if location else ""
            for line in str(error).splitlines():
                self._lines.setdefault(location + line, prefix + line)

    def raise_if_any(self) -> None:
        """Raise one error that lists the recorded messages, if there are any."""
        if self._error_type and (lines := list(self._lines.values())):
            if (omitted_count := len(lines) - _MAX_REPORTED_ERRORS) > 0:
                lines = [*lines[:_MAX_REPORTED_ERRORS], f"and {omitted_count:,} more"]
            raise self._error_type("\n".join(lines))


def suggest_name(name: str, valid_names: Iterable[str]) -> str:
    """Return a sentence that suggests the closest of `valid_names`, or lists the first few."""
    names_by_casefold = {option.casefold(): option for option in valid_names}
    superstrings = [
        option for option in names_by_casefold if len(name) > 2 and name.casefold() in option
    ]
    if (
        matches := difflib.get_close_matches(name.casefold(), names_by_casefold, n=1)
        or superstrings
    ):
        return f"Did you mean {names_by_casefold[matches[0]]!r}?"
    return (
        f"Choose from: {format_names(names_by_casefold.values())}."
        if names_by_casefold
        else "There are none."
    )


def format_names(names: Iterable[str], max_count: int = 12) -> str:
    """Join the first `max_count` of `names` with commas, followed by the count of the rest."""
    items = list(names)
    suffix = f" and {len(items) - max_count:,} more" if len(items) > max_count else ""
    return ", ".join(items[:max_count]) + suffix
