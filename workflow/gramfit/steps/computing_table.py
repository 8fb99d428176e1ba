"""Tables that compute a lag or summary column on demand, when it is looked up by name."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np

from gramfit.arrays import iter_blocks
from gramfit.config.steps import Panel
from gramfit.data.column import Column
from gramfit.data.history import FrozenSummary
from gramfit.data.labels import CategoryDictionary
from gramfit.data.new_rows import NewRows
from gramfit.data.schema import Schema
from gramfit.data.store import StoreWriter, open_store
from gramfit.data.table import Table
from gramfit.errors import ConfigError
from gramfit.formula.binding import ColumnBinder
from gramfit.formula.cross_row_calls import AggregateCall, ShiftCall, parse_cross_row_call
from gramfit.formula.expression import Node, make_column_node
from gramfit.steps.base import StepContext
from gramfit.steps.columns import NewColumn, write_numeric_column
from gramfit.steps.expressions import evaluate_column
from gramfit.steps.panel import TimelineCache
from gramfit.steps.row_subset import NO_ROW, RowSubset
from gramfit.steps.summaries import RowGroups, summarize_groups

Summarizer = Callable[["ComputingTable", AggregateCall, str, StoreWriter], NewColumn]
_COMPUTE_LOCK = threading.RLock()  # all of a pass's threads ask for a lag at once


@dataclass
class ComputingTable(Table):
    """A table that resolves names such as `lag(x)` and `mean(x)` by computing the column."""

    panel: Panel | None = None
    timeline_cache: TimelineCache = field(default_factory=TimelineCache)
    summarizer: Summarizer | None = None  # only a step has one
    checks_step: bool = True  # False for rows to predict, whose lags may all be missing
    summaries: dict[AggregateCall, FrozenSummary] = field(
        default_factory=dict
    )  # those computed so far
    _computed: dict[object, NewColumn] = field(default_factory=dict)  # by name, and by call
    _column_cache: dict[str, Column] = field(default_factory=dict)  # by requested name

    @classmethod
    def from_table(cls, table: Table, panel: Panel | None = None, **options: Any) -> ComputingTable:
        table_fields = {
            table_field.name: getattr(table, table_field.name) for table_field in fields(Table)
        }
        return cls(**table_fields, panel=panel or table.settings.panel, **options)

    def find_column(self, name: str) -> Column:
        if name not in self._column_cache:
            self._column_cache[name] = self._find_or_compute(name)
        return self._column_cache[name]

    def _find_or_compute(self, name: str) -> Column:
        if name in self._computed:
            return self._computed[name].column
        if self.has_column(name) or not (call := parse_cross_row_call(name)):
            return super().find_column(name)
        if isinstance(call, AggregateCall) and not self.summarizer:
            return super().find_column(name)
        with _COMPUTE_LOCK:
            bound = self._bind_call(call)
            if bound not in self._computed:
                with open_store(None) as writer:
                    self._computed[bound] = self._compute_column(bound, name, writer)
            self._computed[name] = self._computed[bound]
        return self._computed[name].column

    def get_dictionary(self, column: Column) -> CategoryDictionary:
        new = self._computed.get(column.name)
        return new.dictionary if new and new.dictionary else super().get_dictionary(column)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {
            "timeline_cache": TimelineCache(),
            "_computed": {},
            "_column_cache": {},
        }

    def _bind_call(self, call: ShiftCall | AggregateCall) -> ShiftCall | AggregateCall:
        """Resolve the column names in `call`, so that `lag(x)` and `lag(X, 1)` are one column."""
        if isinstance(call, AggregateCall):
            return call
        node = ColumnBinder(lambda name: self.find_column(name).name).bind_node(call.argument)
        return ShiftCall(call.function, node, call.periods)

    def _compute_column(
        self, call: ShiftCall | AggregateCall, name: str, writer: StoreWriter
    ) -> NewColumn:
        if isinstance(call, AggregateCall):
            assert self.summarizer
            return self.summarizer(self, call, name, writer)
        if self.panel is None:
            raise ConfigError(
                f"{name} needs the order of the rows in time. Give dataset {self.name!r} "
                "a `panel`, such as {unit: firm, time: year}."
            )
        current = self._cache_column(
            f"{name}, now", evaluate_column(self, call.argument, f"{name}, now", writer)
        )
        timeline = self.timeline_cache.get_timeline(self, self.panel)
        source_rows = timeline.find_lagged_rows(
            -call.periods if call.function == "lead" else call.periods
        )
        if self.checks_step and (source_rows == NO_ROW).all():
            timeline.check_step(name)
        if call.function != "diff":
            shifted = RowSubset(self, source_rows).copy_column(current, name, writer)
            shifted.column.codebook = replace(current.codebook, variable_label="")
            return shifted
        previous = self._cache_column(
            f"{name}, before",
            RowSubset(self, source_rows).copy_column(current, f"{name}, before", writer),
        )
        return evaluate_column(
            self,
            Node("-", (make_column_node(current.name), make_column_node(previous.name))),
            name,
            writer,
        )

    def _cache_column(self, name: str, new: NewColumn) -> Column:
        self._computed[name] = new
        return new.column


def broadcast_summary(
    table: ComputingTable, summary: AggregateCall, name: str, writer: StoreWriter
) -> NewColumn:
    """Return a column that gives each row the value of `summary` in its group."""
    groups = RowGroups.from_table(table, summary.group_columns)
    values, kind = summarize_groups(table, summary, groups)
    table.summaries[summary] = FrozenSummary(groups.group_index, values, kind)
    blocks = map(np.append(values, np.nan).take, iter_blocks(groups.codes))
    return NewColumn(write_numeric_column(name, kind, blocks, writer))


def create_step_table(table: Table, context: StepContext) -> ComputingTable:
    """Return `table` with support for the lags and summaries that a step may use."""
    return ComputingTable.from_table(
        table, summarizer=broadcast_summary, timeline_cache=context.timeline_cache
    )


def create_new_rows(table: Table, fitted: Schema) -> NewRows:
    """Return a reader of `table` as new rows, lagged among themselves by the `fitted` panel."""
    return NewRows(ComputingTable.from_table(table, fitted.panel, checks_step=False), fitted)
