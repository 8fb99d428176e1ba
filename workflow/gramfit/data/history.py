"""The steps that made a table, with what is needed to apply them to new rows."""

from dataclasses import dataclass, field

from gramfit.arrays import FloatArray
from gramfit.config.steps import Step
from gramfit.data.column import Column, Kind
from gramfit.data.group_index import GroupIndex
from gramfit.data.schema import Schema
from gramfit.data.table import Table


@dataclass(frozen=True)
class FrozenSummary:
    """The value that a summary, such as `mean(x, by=g)`, had in each group."""

    keys: GroupIndex | None  # None without `by`
    values: FloatArray  # (groups,)
    kind: Kind


@dataclass(frozen=True, eq=False)
class AppliedStep:
    """One step as it was applied. A `derive` step has one of these for each of its columns."""

    kind: str  # a key of `Step`, or "drop_missing"
    step: Step | None = None  # None for "drop_missing", and where a saved model omits the step
    outputs: tuple[str, ...] = ()  # the columns that a `derive` or `join` makes
    inputs: tuple[str, ...] = ()  # the columns that new rows need for it
    schema: Schema | None = None  # of `inputs` and of the summaries' keys
    summaries: dict[str, FrozenSummary] = field(default_factory=dict)  # by the call's text
    # A saved model has neither of these tables.
    start_table: Table | None = None  # its dataset, before any of that dataset's steps
    joined_table: Table | None = None

    @property
    def is_filter(self) -> bool:
        return self.kind in ("keep", "drop_missing")

    @property
    def is_reshape(self) -> bool:
        return not (self.is_filter or self.kind in ("derive", "join"))


# From the source on, through every dataset that the table is `from`.
type History = tuple[AppliedStep, ...]


class AbsentColumn(Column):
    """A column that a replayed step could not make. Its `problem` names the cause."""


def has_available_column(table: Table, name: str) -> bool:
    """Return whether `table` has a column `name` that is not an `AbsentColumn`."""
    return table.has_column(name) and not isinstance(table.find_column(name), AbsentColumn)
