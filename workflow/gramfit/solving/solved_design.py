"""Solving a design: its estimates, and any request for a more precise Gram pass."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace

import numpy as np

from gramfit import tuning
from gramfit.arrays import FloatArray, IndexArray
from gramfit.config.expansion import add_lasso_label
from gramfit.design.plan import Design
from gramfit.design.regression import Regression
from gramfit.estimators.lasso import LassoSolutions
from gramfit.numerics.double_double import DoubleDouble
from gramfit.numerics.products import Precision
from gramfit.parallel import map_ordered
from gramfit.solving.batches import Batch, find_batches, solve_batch
from gramfit.solving.cross_validation import DeficientFolds
from gramfit.solving.downdated_sums import DowndatedSums
from gramfit.solving.grams import GramRequest, Grams, GramSums, apply_cell_weights
from gramfit.solving.orthogonal_transform import OrthogonalTransform
from gramfit.solving.prediction_encoder import PredictionEncoder
lazy from gramfit.numerics.absorb import sample_null_space

MAX_DOUBLE_AMPLIFICATION = 1e7  # of rounding, that a reweighted fit accepts in double precision
_TWO_DIGIT_CANCELLATION = 100


@dataclass(frozen=True)
class SolvedRegression:
    """One regression's fits, one per group, in the form that a pass over the rows needs."""

    index: int  # into `Design.all_regressions`
    regression: Regression
    columns: IndexArray
    transform: OrthogonalTransform
    score_columns: IndexArray  # as in `Batch`
    score_transform: OrthogonalTransform
    rss: FloatArray
    deficient_folds: list[DeficientFolds]
    auxiliary_maps: dict[str | int, FloatArray]  # the score maps of the tests of any instruments


@dataclass(frozen=True)
class DesignSolution(ABC):
    """The estimates of a design's regressions, whether they share a Gram matrix or are pooled."""

    design: Design
    batches: list[Batch]
    request: GramRequest | None  # if set, the estimates are inaccurate until this pass is made

    @abstractmethod
    def refine(self, grams: DoubleDouble) -> DesignSolution:
        """Return the solution with the more precise `grams` of `request`."""

    @abstractmethod
    def split_by_rows(self) -> list[SolvedDesign]:
        """Return designs whose regressions share their rows, for work that goes row by row."""

    @abstractmethod
    def get_batch_grams(self, batch: Batch) -> Grams:
        """Return the Gram matrices that `batch.columns` index."""

    def get_batch_rows(self, batch: Batch) -> DowndatedSums | None:
        """Return the row counts of the regressions of `batch`, if they differ from the design's."""
        return None


@dataclass(frozen=True)
class SolvedDesign(DesignSolution):
    """Regressions that share their rows, and so one Gram matrix per group."""

    grams: Grams

    def refine(self, grams: DoubleDouble) -> SolvedDesign:
        assert self.request
        return solve_design(
            self.design, self.grams.refine_groups(grams, self.request)
        ).drop_provisional_batches()

    def split_by_rows(self) -> list[SolvedDesign]:
        return [self]

    def get_batch_grams(self, batch: Batch) -> Grams:
        return self.grams

    def drop_provisional_batches(self) -> SolvedDesign:
        """Return `self`, without its batches if a refinement will replace them, to save memory."""
        return replace(self, batches=[]) if self.request else self

    def list_regressions(self, include_first_stages: bool = False) -> list[SolvedRegression]:
        """Return the solved regressions in index order, with the first stages on request."""
        solved = [
            SolvedRegression(
                index,
                self.design.all_regressions[index],
                batch.columns[batch_index],
                batch.transform[batch.get_fit_slice(batch_index)],
                batch.score_columns[batch_index],
                batch.score_transform[batch.get_fit_slice(batch_index)],
                batch.solutions.rss[batch.get_fit_slice(batch_index)],
                batch.fold_errors.deficient_folds.get(batch_index, []) if batch.fold_errors else [],
                batch.solutions.get_auxiliary_maps(batch.get_fit_slice(batch_index)),
            )
            for batch in self.batches
            if include_first_stages or not self.design.get_first_stage(batch.regression_indices[0])
            for batch_index, index in enumerate(batch.regression_indices)
        ]
        return sorted(solved, key=lambda regression: regression.index)

    def create_prediction_encoder(self) -> PredictionEncoder:
        """Return the encoder for predicting new rows, with any estimated fixed effects."""
        if not (effects := self.design.layout.effects):
            return PredictionEncoder(self.design.new_row_encoder)

        return PredictionEncoder(
            self.design.new_row_encoder,
            self.grams.effects,
            sample_null_space(effects.indicator_gram),
        )


def create_first_request(design: Design) -> GramRequest:
    """Return the first Gram request. Extra precision is useless until fixed effects are known."""
    return GramRequest(
        Precision.DOUBLE_DOUBLE
        if _is_small(design) and not design.layout.effects
        else Precision.DOUBLE
    )


def solve_first_sums(design: Design, sums: GramSums) -> SolvedDesign:
    """Solve from the `sums` of the design's first Gram pass, whose matrices it releases."""
    design = apply_cell_weights(design, sums)
    grams = Grams.from_sums(design, sums, create_first_request(design).precision)
    sums.entries = []
    return solve_design(design, grams).drop_provisional_batches()


def solve_design(design: Design, grams: Grams) -> SolvedDesign:
    """Solve all regressions of `design` from `grams`, and request more precision if required."""
    max_cancellation = choose_max_cancellation(design)

    def solve_regressions(indices: list[int]) -> Batch:
        columns = np.array(list(map(design.list_columns, indices)))
        return solve_batch(design, grams, indices, columns, max_cancellation)

    batches = list(map_ordered(solve_regressions, find_batches(design)))
    required = np.maximum.reduce([batch.required_precision for batch in batches])
    required = np.maximum(
        required, Precision.DOUBLE_DOUBLE if _is_small(design) else Precision.DOUBLE
    )
    is_imprecise = required > grams.precision
    if design.encoder.reweighting and design.layout.counts.fitted >= tuning.LARGE_ITERATED_ROWS:
        # Its weights have only about seven digits, so only an ill-conditioned fit can gain any.
        is_imprecise &= batches[0].solutions.amplification > MAX_DOUBLE_AMPLIFICATION
    request = (
        GramRequest(int(required[is_imprecise].max()), is_imprecise, grams.effects)
        if is_imprecise.any()
        else None
    )
    return SolvedDesign(design, batches, request, grams)


def _is_small(design: Design) -> bool:
    """Return whether a Gram pass in double-double precision has negligible cost."""
    if design.encoder.linearization and design.group_count > 1:
        return False  # a Jacobian has only double precision, and many curves should be quick
    row_count = (
        design.layout.counts.fitted + tuning.ROWS_PER_KEY * design.group_count * design.fold_count
    )
    return row_count * design.column_count**2 <= tuning.SMALL_PASS_WORK


def choose_max_cancellation(design: Design) -> float:
    """Return the cancellation factor above which fits are applied to rows in double-double.

    The threshold is lower for smaller designs, where the extra precision is cheap.
    """
    work = design.layout.counts.fitted * sum(
        regression.coefficient_count**2 for regression in design.regressions
    )
    if not _is_small(design) or work > tuning.SMALL_PASS_WORK:
        return np.inf
    return 0 if work <= tuning.TINY_PASS_WORK else _TWO_DIGIT_CANCELLATION


def label_path_penalties(solved: SolvedDesign) -> SolvedDesign:
    """Return `solved` with the absolute penalty in each spec of a lasso path.

    With several groups or responses each has its own path, so the specs keep relative penalties.
    """
    design, regressions = solved.design, list(solved.design.regressions)
    if design.selection.by or not any(regression.spec.lasso_share for regression in regressions):
        return solved
    for batch in solved.batches:
        assert isinstance(batch.solutions, LassoSolutions)
        for index, penalty in zip(batch.regression_indices, batch.solutions.lasso.tolist()):
            regression = regressions[index]
            if len(regression.formula.responses) == 1 and penalty > 0:
                spec = add_lasso_label(regression.spec, penalty)
                spec = spec.model_copy(update={"lasso": penalty})
                regressions[index] = replace(regression, spec=spec)
    sample = replace(design.sample, regressions=regressions)
    return replace(solved, design=replace(design, sample=sample))
