"""Reading and validating YAML, with error messages that give the location."""

import itertools
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, ClassVar

import yaml
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from gramfit import limits
from gramfit.errors import ConfigError
from gramfit.text import detect_encoding, hide_credentials


class _Loader(yaml.SafeLoader):
    """YAML 1.2 scalars, so that `no`, `007` and `2024-01-01` stay as typed; and unique keys."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode) or key.value in seen:
                is_scalar = isinstance(key, yaml.ScalarNode)
                problem = (
                    f"duplicate key {key.value!r}" if is_scalar else "a key must be plain text"
                )
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen.add(key.value)
            if key.value != "<<":
                key.tag = "tag:yaml.org,2002:str"
        return node


for _tag, _pattern in {
    "null": "~|null|Null|NULL|",
    "bool": "true|True|TRUE|false|False|FALSE",
    "int": "[-+]?(0|[1-9][0-9]{0,18})",
    "float": r"[-+]?([0-9]+\.[0-9]*|\.[0-9]+|[0-9]{1,18}(?=[eE]))([eE][-+]?[0-9]{1,3})?",
    "merge": "<<",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"({_pattern})$"), None)


def read_yaml(path: Path) -> dict[str, Any]:
    """Return the YAML mapping in the file `path`; raise `ConfigError` if it is invalid."""
    try:
        content = path.read_bytes()
        loader = _Loader(content.decode(detect_encoding(content), errors="replace"))
        root = loader.get_single_node()
        if not isinstance(root, yaml.MappingNode):
            raise ConfigError(f"{path}: expected the keys `datasets` and `models`")
        _check_size(path, root)
        config: dict[str, Any] = loader.construct_document(root)
    except OSError as error:
        hint = "Run `gramfit init` for a starter project, or give --configfile."
        raise ConfigError(f"{path}: {error.strerror}. {hint}") from None
    except RecursionError:
        raise ConfigError(f"{path}: nested deeper than {limits.MAX_CONFIG_DEPTH} levels") from None
    except (yaml.YAMLError, ValueError) as error:
        raise ConfigError(hide_credentials(f"{path}{_format_syntax_error(error)}")) from None
    return config


def parse_flag_value(text: str, location: str) -> Any:
    """Parse the flag value `text` as a YAML scalar, list or mapping; other text is unchanged."""
    loader = _Loader(text)
    try:
        if text.lstrip().startswith(("[", "{")):
            root = loader.get_single_node()
            _check_size(location, root)
            return loader.construct_document(root)
        tag = loader.resolve(yaml.ScalarNode, text, (True, False))
        return loader.construct_document(yaml.ScalarNode(tag, text))
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise ConfigError(f"{location}{_format_syntax_error(error)}") from None


def convert_to_builtin_types(value: Any, depth: int = 0) -> Any:
    """Convert Python and NumPy `value` to config types: a range or an array becomes a list."""
    if depth > limits.MAX_CONFIG_DEPTH:
        raise ConfigError(f"the keys are nested deeper than {limits.MAX_CONFIG_DEPTH} levels")
    if isinstance(value, Mapping):
        return {str(key): convert_to_builtin_types(item, depth + 1) for key, item in value.items()}
    if hasattr(value, "dtype") and not getattr(value, "shape", ()):
        return value.item()
    if isinstance(value, str | bytes) or not isinstance(value, Iterable):
        return value
    items = list(itertools.islice(value, limits.MAX_CONFIG_VALUES + 1))
    if len(items) > limits.MAX_CONFIG_VALUES:
        raise ConfigError(f"a list has more than the limit of {limits.MAX_CONFIG_VALUES:,} values")
    ordered = sorted(items, key=str) if isinstance(value, set | frozenset) else items
    return [convert_to_builtin_types(item, depth + 1) for item in ordered]


def _check_size(path: Path | str, root: yaml.Node | None) -> None:
    """Check the value count and depth before construction, since aliases can expand hugely."""
    level, value_count = [root], 1
    for _ in range(limits.MAX_CONFIG_DEPTH):
        parents = [node for node in level if isinstance(node, yaml.CollectionNode)]
        value_count += sum(len(node.value) for node in parents)
        if value_count > limits.MAX_CONFIG_VALUES:
            raise ConfigError(
                f"{path}: its aliases expand to more than the limit of "
                f"{limits.MAX_CONFIG_VALUES:,} values. Use a `grid` in their place."
            )
        level = [
            child[1] if isinstance(child, tuple) else child
            for parent in parents
            for child in parent.value
        ]
    if level:
        raise ConfigError(f"{path}: nested deeper than {limits.MAX_CONFIG_DEPTH} levels")


def _format_syntax_error(error: Exception) -> str:
    if not isinstance(error, yaml.MarkedYAMLError) or not (mark := error.problem_mark):
        return f": {str(error).splitlines()[0]}"
    start = error.context_mark or mark
    nearby = "\n".join((mark.buffer or "").splitlines()[max(start.line - 1, 0) : mark.line + 1])
    if "\t" in nearby:
        hint = " YAML needs spaces, not tabs."
    elif "\xa0" in nearby:
        hint = " There is a non-breaking space: type a plain one."
    elif "duplicate" in str(error.problem):
        hint = ""
    else:
        hint = " Check the indentation, and put quotes around a value that has `, : or #."
    return f", line {mark.line + 1}, column {mark.column + 1}: {error.problem}.{hint}"


def validate_section[SectionT: BaseModel](
    section: type[SectionT], raw_value: Any, location: str = ""
) -> SectionT:
    """Return `raw_value` validated as `section`; raise `ConfigError` with every error."""
    try:
        return section.model_validate(raw_value)
    except ValidationError as error:
        messages = [_format_validation_error(details, location) for details in error.errors()]
        raise ConfigError(hide_credentials("\n".join(messages))) from None


def _format_validation_error(details: ErrorDetails, location: str) -> str:
    key_path = [str(key) for key in details["loc"] if key != "[key]" and isinstance(key, str)]
    if details["type"] == "value_error":
        cause = str(details["ctx"]["error"])
    elif details["type"] == "missing":
        cause = "this key is required"
    elif details["type"] in ("model_type", "dict_type"):
        cause = f"expected keys and values, not {details['input']!r:.80}"
    else:
        cause = f"{details['msg'].removeprefix('Input ')}, not {details['input']!r:.80}"
    return ": ".join(filter(None, [".".join(filter(None, [location, *key_path])), cause]))
