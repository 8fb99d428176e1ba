"""The base class, field types and validators shared by all config sections."""

import re
from collections.abc import Callable, Mapping
from typing import Annotated, Any, ClassVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    ValidationError,
    model_validator,
)

from gramfit.errors import suggest_name


class Section(BaseModel):
    """A set of keys in the config."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        coerce_numbers_to_str=True,
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        serialize_by_alias=True,
    )

    key_hints: ClassVar[Mapping[str, str]] = {}  # error hints for other programs' keys

    @model_validator(mode="wrap")
    @classmethod
    def _reject_unknown_keys(cls, raw_value: Any, validate: Callable[[Any], Any]) -> Any:
        """Report unknown keys together with the validation errors of the known keys."""
        if not isinstance(raw_value, dict):
            return validate(raw_value)
        errors: list[Any] = []
        keys = [field.alias or name for name, field in cls.model_fields.items()]
        for key in (key for key in raw_value if key not in keys):
            hint = cls.key_hints.get(key) or suggest_name(key, keys)
            cause = ValueError(f"unknown key {key!r}. {hint}")
            errors.append({"type": "value_error", "input": raw_value, "ctx": {"error": cause}})
        # A key left empty means its default.
        valid_items = {
            key: value for key, value in raw_value.items() if key in keys and value is not None
        }
        try:
            section = validate(valid_items)
        except ValidationError as error:
            errors += error.errors()
        if errors:
            raise ValidationError.from_exception_data(cls.__name__, errors)
        return section

    def require_exactly_one(self, *keys: str) -> None:
        """Raise `ValueError` unless exactly one of `keys` is set."""
        if sum(getattr(self, key) not in (None, (), False) for key in keys) != 1:
            raise ValueError(f"give exactly one of: {', '.join(keys)}")


def match_option(value: Any, options: tuple[str, ...]) -> str:
    """Return the one of `options` that equals `value`, ignoring case."""
    for option in options:
        if option.casefold() == str(value).casefold():
            return option
    raise ValueError(f"unknown value {value!r}. {suggest_name(str(value), options)}")


def build_option_validator(*options: str) -> BeforeValidator:
    """Return a validator that matches a value to one of `options`, ignoring case."""
    return BeforeValidator(lambda value: match_option(value, options))


def ensure_list(value: Any) -> Any:
    """Return `value` if it is a list or tuple, else `[value]`."""
    return value if isinstance(value, list | tuple) else [value]


def _validate_file_name(name: str) -> str:
    if not re.fullmatch(r"\w([\w .+-]{0,78}[\w+-])?", name):
        raise ValueError(
            f"{name!r} is not a valid directory name: use up to 80 letters, digits, "
            "spaces and _ . + -, starting with a letter or digit"
        )
    return name


Name = Annotated[str, AfterValidator(_validate_file_name)]
StringTuple = Annotated[
    tuple[str, ...], BeforeValidator(ensure_list, json_schema_input_type=str | list[str])
]
