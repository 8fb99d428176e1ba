"""The interface between the driver and the states of a fit."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from gramfit.data.table import Table
from gramfit.design.plan import Design
from gramfit.design.regression import Regression
from gramfit.inference.fitted_model import FittedDesign
from gramfit.passes.base import Pass

type KeyedPasses = Iterator[tuple[Hashable, Pass[Any]]]
type Totals = Mapping[Hashable, Any]  # the result of each pass over all rows, by its key
type Successor = FitState | FittedDesign | FailedRegression


@dataclass(frozen=True)
class FitContext:
    """The settings that all states of one model share."""

    datasets: Mapping[str, Table]
    computes_diagnostics: bool  # true for a model with one fit per response
    keeps_points: bool  # whether to keep the sample of rows that its figures show


@dataclass(frozen=True)
class FailedRegression:
    """A regression that cannot be fitted. The model's other regressions continue."""

    regression: Regression
    reason: str


@dataclass(frozen=True)
class FitState(ABC):
    """The progress of a set of regressions between two rounds of passes.

    A state is picklable and never runs a pass itself, so every pass that it lists can be sharded.
    """

    context: FitContext

    @abstractmethod
    def list_passes(self) -> KeyedPasses:
        """Yield the passes whose totals `advance` needs, each with a key that is unique here."""

    @abstractmethod
    def advance(self, totals: Totals) -> list[Successor]:
        """Return the states and results that replace this state. May overwrite `totals`."""

    def get_design(self) -> Design | None:
        """Return the design, once its columns are known."""
        return None

    @property
    def concurrent_cell_count(self) -> int:
        """The matrix cells that the state holds, if it may advance concurrently; otherwise 0."""
        return 0
