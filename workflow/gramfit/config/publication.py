"""The `tables` and `labels` sections."""

from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BeforeValidator, Field, model_validator

from gramfit.config.base import Section, StringTuple, build_option_validator, ensure_list


class Label(Section):
    """Another name for a term, variable or column."""

    text: str
    latex: str | None = None
    """Written into the LaTeX table as it is."""


def _parse_label(raw_value: Any) -> Any:
    return raw_value if isinstance(raw_value, dict | Label) else {"text": raw_value}


LabelOverrides = dict[
    str, Annotated[Label, BeforeValidator(_parse_label, json_schema_input_type=str | Label)]
]


def _parse_row_cell(raw_value: Any) -> Any:
    """Convert booleans back to Yes and No, which YAML 1.1 parsers read as true and false."""
    if isinstance(raw_value, bool):
        return "Yes" if raw_value else "No"
    return "" if raw_value is None else raw_value


def _parse_star_thresholds(raw_value: Any) -> Any:
    if isinstance(raw_value, bool):
        return raw_value
    levels = ensure_list(raw_value)
    if len(levels) > 4 or not all(isinstance(level, float) and 0 < level < 1 for level in levels):
        raise ValueError(
            f"expected true, or up to four p-values, as in [0.1, 0.05, 0.01]; got {raw_value!r}"
        )
    return sorted(set(levels), reverse=True)


RowCells = Annotated[
    tuple[Annotated[str, BeforeValidator(_parse_row_cell)], ...],
    BeforeValidator(ensure_list, json_schema_input_type=str | list[str | float | bool | None]),
]
Statistic = Literal["std_error", "t", "p", "interval"]
ResultTable = Literal["coefficients", "anova", "means", "contrasts", "slopes", "predictions"]

_COEFFICIENT_KEYS = ("statistic", "stats", "first_stage", "exponentiate")
_KEYS_BY_TABLE_KIND = {
    "models": ("show", "keep", "drop", *_COEFFICIENT_KEYS),
    "dataset": ("columns", "by", "where"),
}


class Publication(Section):
    """Models side by side, or a dataset's summary statistics, as Markdown, LaTeX, Word and xlsx."""

    models: StringTuple = ()
    """The models to show; each spec, group and response is a column."""
    show: Annotated[ResultTable, build_option_validator(*get_args(ResultTable))] = "coefficients"
    """The models' result table to show."""
    keep: StringTuple = ()
    """The terms or hypotheses to show, in this order; or patterns such as "reg*"."""
    drop: StringTuple = ()
    """The terms to leave out; or patterns."""
    statistic: Annotated[Statistic, build_option_validator(*get_args(Statistic))] = "std_error"
    """What stands under each estimate."""
    stats: StringTuple | None = None
    """The metrics, and the hypotheses by name, to show under the terms."""
    first_stage: bool = False
    """Whether to show the first stages of two-stage least squares as columns."""
    exponentiate: bool = False
    """Whether to show odds or rate ratios in the columns with a logit or log link."""
    dataset: str | None = None
    """In place of models: the dataset to summarise."""
    columns: StringTuple = ()
    """The columns to summarise; or patterns. By default, all."""
    by: str | None = None
    """The column whose groups a balance table compares."""
    where: str | None = None
    """A condition that picks the rows to summarise."""
    caption: str = ""
    """The table's title."""
    rows: dict[str, RowCells] = {}
    """Rows of your own, with a value for each column, as in {Controls: [No, Yes]}."""
    notes: StringTuple = ()
    """Text to put under the table."""
    labels: LabelOverrides = {}
    """Other names for terms, responses, rows and columns, in this table alone."""
    digits: Annotated[int, Field(ge=0, le=15)] = 3
    """Decimal places."""
    stars: Annotated[bool | tuple[float, ...], BeforeValidator(_parse_star_thresholds)] = False
    """Mark p-values below these; true stands for [0.05, 0.01, 0.001]."""

    @property
    def star_levels(self) -> tuple[float, ...]:
        """The p-value for one star, for two, and so on."""
        return (0.05, 0.01, 0.001) if self.stars is True else self.stars or ()

    @model_validator(mode="after")
    def _validate_kind(self) -> Self:
        self.require_exactly_one(*_KEYS_BY_TABLE_KIND)
        for kind, keys in _KEYS_BY_TABLE_KIND.items():
            if not getattr(self, kind):
                self._reject_keys(keys, f"is for a table that has `{kind}`")
        if self.show != "coefficients":
            selection_keys = ("keep", "drop") if self.show == "predictions" else ()
            self._reject_keys(
                (*_COEFFICIENT_KEYS, *selection_keys), f"does not apply to `show: {self.show}`"
            )
        return self

    def _reject_keys(self, keys: tuple[str, ...], reason: str) -> None:
        for key in keys:
            if getattr(self, key) != type(self).model_fields[key].default:
                raise ValueError(f"`{key}` {reason}")
