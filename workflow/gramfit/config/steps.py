"""A dataset's `steps` and its `panel`."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from gramfit.config.base import Section, StringTuple, ensure_list, match_option

PERIODS = ("year", "quarter", "month", "week", "weekday", "day")
Expressions = Annotated[dict[str, str], Field(min_length=1)]


def _parse_time_step(value: Any) -> Any:
    if isinstance(value, str):
        return match_option(value, (*PERIODS, "row"))
    if isinstance(value, bool) or not isinstance(value, int | float) or value <= 0:
        raise ValueError(
            f"expected a positive number, or one of: {', '.join(PERIODS)}, row; got {value!r}"
        )
    return value


class Panel(Section):
    """The time index that lag, lead and diff use."""

    time: str
    """A column of numbers or dates."""
    unit: StringTuple = ()
    """The column, or columns, that tell the series apart."""
    step: Annotated[
        float | Literal["year", "quarter", "month", "week", "weekday", "day", "row"] | None,
        BeforeValidator(_parse_time_step),
    ] = None
    """One period. By default 1, or for dates and codes such as 201912 the longest that fits."""


def _parse_join_keys(by: Any) -> Any:
    return by if isinstance(by, dict) else {str(name): name for name in ensure_list(by)}


class Join(Section):
    """A left join that adds another dataset's columns. Each row is kept exactly once."""

    dataset: str
    """The dataset to look the rows up in."""
    by: Annotated[
        dict[str, str],
        BeforeValidator(_parse_join_keys, json_schema_input_type=str | list[str] | dict[str, str]),
        Field(min_length=1),
    ]
    """The key: a name, a list, or {ours: theirs}."""


class Collapse(Section):
    """One row for each group."""

    by: Annotated[StringTuple, Field(min_length=1)]
    """The columns that make the groups."""
    columns: Expressions
    """New columns, made of summaries such as mean(x)."""


class Stack(Section):
    """From wide to long."""

    columns: Annotated[StringTuple, Field(min_length=1)]
    """The columns to stack: names, or patterns such as 20*."""
    names: str
    """The new column for their names."""
    values: str
    """The new column for their values."""


class Transpose(Section):
    """Rows become columns."""

    names: str
    """The column that gives the new header."""
    into: str
    """The new column for the old header."""
    columns: StringTuple = ("*",)
    """The columns that become rows: names or patterns. By default, all the others."""


class Step(Section):
    """One change to a dataset."""

    join: Join | None = None
    derive: Expressions | None = None
    """New columns, in order. A name that is there already is replaced."""
    keep: str | None = None
    """A condition that picks the rows."""
    collapse: Collapse | None = None
    stack: Stack | None = None
    transpose: Transpose | None = None

    @property
    def kind(self) -> str:
        return next(kind for kind in type(self).model_fields if getattr(self, kind) is not None)

    @property
    def expressions(self) -> list[str]:
        by_column = self.derive or (self.collapse.columns if self.collapse else {})
        return [self.keep] if self.keep else list(by_column.values())

    @model_validator(mode="after")
    def _validate_kind(self) -> Self:
        self.require_exactly_one(*type(self).model_fields)
        return self
