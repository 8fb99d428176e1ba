"""The context and result types shared by all steps."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from gramfit.data.history import History
from gramfit.data.store import StoreWriter
from gramfit.data.table import Table
from gramfit.steps.panel import TimelineCache


@dataclass(frozen=True)
class StepContext:
    """The resources that a step needs besides its input table."""

    writer: StoreWriter  # for the new columns
    datasets: Mapping[str, Table]  # the datasets that the steps name
    timeline_cache: TimelineCache = field(default_factory=TimelineCache)


@dataclass(frozen=True)
class StepResult:
    """The output table of a step, with a note for the report."""

    table: Table
    note: str = ""  # reports rows that were dropped or unmatched
    history: History = ()  # its record for new rows, if the step can be replayed on them
