"""The states that find a sample's rows, levels and transforms, and so the columns of X."""

import contextlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from gramfit import tuning
from gramfit.design.builder import DesignBuilder
from gramfit.design.plan import Design
from gramfit.design.pool import is_poolable_design
from gramfit.design.sample import Sample
from gramfit.design.sample_partition import split_pool
from gramfit.design.scan_statistics import ScanStatistics, TermStatistics
from gramfit.design.shift import center_design
from gramfit.errors import GramfitError, UnfittableSpecError
from gramfit.fitting.curve_states import start_curves
from gramfit.fitting.gram_states import GramState, choose_next_state
from gramfit.fitting.mixed_states import MixedGramState
from gramfit.fitting.reweighted_states import ResponseState
from gramfit.fitting.state import (
    FailedRegression,
    FitContext,
    FitState,
    KeyedPasses,
    Successor,
    Totals,
)
from gramfit.passes.pooled_gram import PooledGramPass
from gramfit.passes.scan import RescanPass, ScanPass
from gramfit.solving.downdated_design import solve_pool
from gramfit.solving.solved_design import create_first_request


@dataclass(frozen=True)
class ScanState(FitState):
    """The first state of every sample."""

    sample: Sample
    excludes_always_treated: bool = False  # whether an earlier scan removed those sunab() cohorts

    def list_passes(self) -> KeyedPasses:
        yield "scan", ScanPass(self.sample)

    def advance(self, totals: Totals) -> list[Successor]:
        statistics: ScanStatistics = totals["scan"]
        if not self.excludes_always_treated:
            narrowed = self.sample.drop_always_treated(statistics.terms)
            if narrowed is not self.sample:
                return [ScanState(self.context, narrowed, excludes_always_treated=True)]
        return _advance_builder(
            self.context, self.sample, lambda: DesignBuilder.from_scan(self.sample, statistics)
        )


@dataclass(frozen=True)
class RescanState(FitState):
    """A further scan, for the transforms and levels that depend on an earlier one."""

    sample: Sample  # with any regressions that `builder` has since rejected
    builder: DesignBuilder

    def list_passes(self) -> KeyedPasses:
        yield "rescan", RescanPass(self.builder)

    def advance(self, totals: Totals) -> list[Successor]:
        statistics: TermStatistics = totals["rescan"]
        return _advance_builder(
            self.context, self.sample, lambda: self.builder.add_term_statistics(statistics)
        )


@dataclass(frozen=True)
class PooledGramState(FitState):
    """The first Gram pass of a pool. Regressions that cannot be downdated are scanned again."""

    design: Design

    def list_passes(self) -> KeyedPasses:
        yield "gram", PooledGramPass(self.design, create_first_request(self.design))

    def advance(self, totals: Totals) -> list[Successor]:
        pool, fallback_indices = solve_pool(self.design, totals["gram"])
        fallbacks = _scan_separately(self.context, self.design.sample, fallback_indices)
        return [*fallbacks, choose_next_state(self.context, pool)] if pool else fallbacks

    def get_design(self) -> Design:
        return self.design

    @property
    def concurrent_cell_count(self) -> int:
        """Nonzero for a table of one block, whose pools run in parallel instead of its blocks."""
        row_count = len(self.design.rows)
        return 6 * row_count * self.design.column_count if row_count <= tuning.TILE_ROWS else 0


def _advance_builder(
    context: FitContext, sample: Sample, create_builder: Callable[[], DesignBuilder]
) -> list[Successor]:
    """Return the next scan if the builder needs one, and otherwise the first Gram state."""
    try:
        builder = create_builder()
    except GramfitError as error:
        if sample.is_pool:
            return _scan_separately(context, sample)
        if not isinstance(error, UnfittableSpecError):
            raise
        return [FailedRegression(regression, str(error)) for regression in sample.regressions]
    if not builder.is_complete:
        return [RescanState(context, sample, builder)]
    if sample.is_pool:
        design = _build_pool_design(builder)
        return [PooledGramState(context, design)] if design else _scan_separately(context, sample)
    failures: list[Successor] = [
        FailedRegression(*failure) for failure in builder.failed_regressions
    ]
    if not builder.sample.regressions:
        return failures
    if sample.groupings:
        return [MixedGramState(context, center_design(builder.build_design())), *failures]
    if sample.regressions[0].formula.curve:
        return [*start_curves(context, builder), *failures]
    state_type = ResponseState if sample.selection.is_reweighted else GramState
    return [state_type(context, center_design(builder.build_design())), *failures]


def _build_pool_design(builder: DesignBuilder) -> Design | None:
    """Return None if the pool is too large or invalid. Separate fits then locate any error."""
    with contextlib.suppress(GramfitError):
        if not builder.failed_regressions and is_poolable_design(design := builder.build_design()):
            return center_design(design)
    return None


def _scan_separately(
    context: FitContext, pool: Sample, indices: Iterable[int] | None = None
) -> list[Successor]:
    """Return the `ScanState`s of the regressions `indices` of `pool`; by default, of all."""
    indices = range(len(pool.regressions)) if indices is None else indices
    return [ScanState(context, sample) for sample in split_pool(pool, indices)]
