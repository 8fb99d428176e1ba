"""Rejects YAML that Snakemake's parser would interpret differently from gramfit's."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, get_args

from gramfit.config import schema  # noqa: F401 (it defines every Section)
from gramfit.config.base import Section
from gramfit.errors import ConfigError

_TEMPLATE_KEY = re.compile(r"__(use_yte|definitions|variables)__$|\?(if |elif |else$|for )")


def reject_templates(config: dict[str, Any]) -> None:
    """Raise ConfigError if `config` has a YTE template key."""
    for keys, _ in _iterate_entries(config):
        if _TEMPLATE_KEY.match(str(keys[-1])):
            raise ConfigError(
                f"{_format_key_path(keys)}: this is a YTE template, which is code. Write the "
                "values out, or use a `grid`. Plain `snakemake --configfile` runs a template "
                "before gramfit can refuse it; `gramfit run --configfile` does not."
            )


def reject_implicit_booleans(config: dict[str, Any]) -> None:
    """Raise ConfigError if Snakemake has parsed a label in `config`, such as NO, as a boolean."""
    boolean_keys = set(_iterate_boolean_keys(Section))
    for keys, value in _iterate_entries(config):
        is_boolean_key = keys[-1] in boolean_keys and keys[-2:-1] not in (("grid",), ("reference",))
        is_boolean_key |= keys[0] == "tables" and keys[2:-1] == ("rows",)  # shown as Yes and No
        for candidate in (keys[-1], None if is_boolean_key else value):
            if isinstance(candidate, bool):
                spellings = "yes, on or true" if candidate else "no, off or false"
                raise ConfigError(
                    f"{_format_key_path(keys)}: Snakemake has read {spellings} here as "
                    f"{candidate}, and its spelling is lost. Put quotes around it, as in 'NO'."
                )


def _iterate_boolean_keys(section: type[Section]) -> Iterator[str]:
    """Yield the boolean keys of `section` and its subclasses."""
    for key, field in section.model_fields.items():
        if bool in (field.annotation, *get_args(field.annotation)):
            yield key
    for subclass in section.__subclasses__():
        yield from _iterate_boolean_keys(subclass)


def _iterate_entries(
    value: Any, keys: tuple[Any, ...] = ()
) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """Yield the key path and value of every entry at any depth of `value`."""
    if keys:
        yield keys, value
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from _iterate_entries(item, (*keys, key))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _iterate_entries(item, keys)


def _format_key_path(keys: tuple[Any, ...]) -> str:
    return ".".join(map(str, keys))
