"""Handling of user text: encoding detection, name normalization and credential redaction."""

import functools
import re
import unicodedata
from typing import Any
from urllib.parse import urlsplit

lazy from charset_normalizer import from_bytes

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_URL_START = re.compile(r"(?<![a-z])(?=[a-z][a-z0-9]+://)", re.IGNORECASE)


def detect_encoding(sample: bytes) -> str:
    """Return the encoding of `sample`: UTF-8, UTF-16 or Windows-1252; UTF-8 if none matches."""
    # Ranked as listed, since the library's order can prefer Windows-1252 to valid UTF-8.
    matches = from_bytes(sample, cp_isolation=_ENCODINGS, threshold=100, preemptive_behaviour=False)
    return min((match.encoding for match in matches), key=_ENCODINGS.index, default="utf_8")


def normalize_name(name: str) -> str:
    """Return `name` in Unicode NFC form, without surrounding whitespace."""
    return unicodedata.normalize("NFC", name).strip()


def format_count(count: int, noun: str) -> str:
    """Return `count` followed by `noun`, pluralized unless `count` is 1."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def canonicalize_term(term: str) -> str:
    """Return the comparison key of `term`, which ignores case, whitespace and quoting."""
    return "".join(term.casefold().replace('"', "'").replace("`", "").split())


@functools.lru_cache(maxsize=20_000)
def fold_name(name: str) -> str:
    """Return the comparison key of column `name`, which ignores case and repeated whitespace."""
    return " ".join(normalize_name(name).casefold().split())


def starts_with_url(text: str) -> bool:
    return bool(_URL_START.match(text.lstrip()))


def hide_credentials(text: str) -> str:
    """Remove the user, password, query and fragment of every URL in `text`: any may be a secret.

    A quote or a space may be part of a token, so a query is taken to run to the end of its line.
    """
    lines = [text] if starts_with_url(text) else text.split("\n")
    return "\n".join(map(_hide_in_line, lines))


def _hide_in_line(line: str) -> str:
    redacted, *urls = _URL_START.split(line)
    for url in urls:
        scheme = url.partition(":")[0]
        try:
            parts = urlsplit(url)
            host = parts.netloc.rpartition("@")[2]
            # A password that contains / ? or # is parsed as a non-numeric port.
            _ = urlsplit("//" + re.split(r"[\s'\"]", host)[0]).port
        except ValueError:
            return f"{redacted}{scheme}://…"
        redacted += f"{scheme}://{host}{parts.path}"
        if parts.query or parts.fragment:
            return redacted + ("?…" if parts.query else "#…")
    return redacted


def redact_secrets(value: Any) -> Any:
    """Return a copy of the nested `value`, with `hide_credentials` applied to every string."""
    if isinstance(value, dict):
        return {key: redact_secrets(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [redact_secrets(item) for item in value]
    return hide_credentials(value) if isinstance(value, str) else value


def split_outside_brackets(name: str, separator: str) -> list[str]:
    """Split `name`, such as `a:b` or `a^b`, at each `separator` that is outside brackets."""
    parts: list[str] = []
    for fragment in name.split(separator):
        if parts and sum(map(parts[-1].count, "([")) > sum(map(parts[-1].count, ")]")):
            parts[-1] += separator + fragment
        else:
            parts.append(fragment)
    return parts


def mark_private(text: str) -> str:
    """Return `text` for an error message, marked so that only the terminal shows it."""
    return f"«{' '.join(text.replace('»', '>').split())}»"


def hide_private(message: str) -> str:
    """Return `message` for a file in the results, without the text that `mark_private` marked."""
    return re.sub("«[^»]*»", "«hidden»", message)
