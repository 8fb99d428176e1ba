"""The `models` section: a spec, perhaps varied by a grid or by named overrides."""

import itertools
import math
import zlib
from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_validator,
)

from gramfit import limits
from gramfit.config.base import Section, StringTuple, build_option_validator, ensure_list
from gramfit.config.placeholders import ColumnName, find_placeholders
from gramfit.config.spec import SpecKeys

PATH_STEPS = 100
TOO_MANY_SPECS_MESSAGE = (
    f"the grid has more specs than the limit of {limits.MAX_SPECS:,}. "
    "Use fewer values, `cumulative` in place of `subsets`, or several models."
)


class Axis(Section):
    """The values of one grid key."""

    values: Annotated[tuple[Any, ...], Field(min_length=1)] | None = None
    subsets: StringTuple = ()
    cumulative: StringTuple = ()
    columns: str | None = None

    @model_validator(mode="after")
    def _validate_kind(self) -> Self:
        self.require_exactly_one("values", "subsets", "cumulative", "columns")
        return self

    @property
    def size(self) -> int:
        """The number of values. A `columns` pattern counts as one until the data is read."""
        if self.subsets:
            return 1 << len(self.subsets)
        return len(self.values) if self.values else len(self.cumulative) + 1

    def iter_values(self) -> Iterator[Any]:
        if self.values:
            yield from self.values
        elif self.columns:
            yield ColumnName(f"match_{zlib.crc32(self.columns.encode()):x}")  # a placeholder
        elif self.cumulative:
            yield from (list(self.cumulative[:size]) for size in range(self.size))
        else:
            for size in range(len(self.subsets) + 1):
                yield from map(list, itertools.combinations(self.subsets, size))


def _parse_axis(raw_value: Any) -> Any:
    return raw_value if isinstance(raw_value, dict) else {"values": ensure_list(raw_value)}


class Model(SpecKeys):
    """One regression, or a family of them. `$name` may stand in any value that a grid varies."""

    dataset: str = ""
    """The name of the dataset to fit."""
    formula: str = ""
    """A Wilkinson formula, such as y ~ x + C(g) | firm."""
    grid: dict[
        str, Annotated[Axis, BeforeValidator(_parse_axis, json_schema_input_type=list[Any] | Axis)]
    ] = {}
    """The values of each `$name`: a list, or subsets, cumulative or columns."""
    specs: dict[str, dict[str, Any] | None] = {}
    """In place of a grid: named overrides of the model's keys."""
    sample: Annotated[Literal["common", "own"], build_option_validator("common", "own")] | None = (
        None
    )
    """Whether specs use the rows complete for all. By default, only a grid with cv or holdout."""

    @field_validator(*SpecKeys.model_fields, mode="wrap")
    @classmethod
    def _defer_placeholders(cls, raw_value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
        """Skip values with placeholders, which are validated per spec after substitution."""
        return raw_value if find_placeholders(raw_value) else validate(raw_value)

    @property
    def spec_count(self) -> int:
        """The number of specs."""
        steps = PATH_STEPS if self.lasso == "path" else 1
        return len(self.specs) or steps * math.prod(axis.size for axis in self.grid.values())

    @model_validator(mode="after")
    def _validate_spec_count(self) -> Self:
        if self.grid and self.specs:
            raise ValueError("give a grid or named specs, not both")
        if self.spec_count > limits.MAX_SPECS:
            raise ValueError(TOO_MANY_SPECS_MESSAGE)
        return self
