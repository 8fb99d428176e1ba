"""Selection of the residual passes that a design needs. Many designs need none."""

from collections.abc import Iterator, Mapping
from typing import Any

from gramfit import tuning
from gramfit.data.table import Table
from gramfit.passes.residual_sums import ResidualSumsPass, SumsByRegression
from gramfit.passes.residuals import HoldoutPass, ResidualPass, ResidualRequest
from gramfit.passes.shared_meat import plan_shared_meat_passes
from gramfit.solving.solved_design import SolvedDesign, SolvedRegression
from gramfit.steps.computing_table import create_new_rows
from gramfit.steps.replay import replay_steps


def plan_residual_passes(
    solved: SolvedDesign,
    datasets: Mapping[str, Table],
    computes_diagnostics: bool,
    keeps_points: bool,
) -> Iterator[ResidualSumsPass[Any]]:
    """Yield the passes for the meats, validation errors and diagnostics of `solved`."""
    design, holdout = solved.design, solved.design.selection.holdout
    if design.encoder.random_factors:  # its figures read their own sample of the rows
        computes_diagnostics = keeps_points = False
    needs_all_residuals = computes_diagnostics or holdout or design.selection.is_leave_one_out
    has_deficient_folds = any(
        fit.fold_errors and fit.fold_errors.deficient_folds for fit in solved.batches
    )
    if not (needs_all_residuals or has_deficient_folds or _needs_scores(solved)):
        return
    regressions = solved.list_regressions(include_first_stages=True)
    yield from (shared_passes := plan_shared_meat_passes(solved, regressions))
    meat_indices = {fit.index for fit in regressions if fit.regression.covariance.needs_scores}
    meat_indices -= {fit.index for shared_pass in shared_passes for fit in shared_pass.regressions}
    selected = [
        fit
        for fit in regressions
        if (needs_all_residuals and not design.get_first_stage(fit.index))
        or fit.deficient_folds
        or fit.index in meat_indices
    ]
    prediction_encoder = solved.create_prediction_encoder() if holdout else None
    for subset in _partition_by_memory(solved, selected, meat_indices):
        request = ResidualRequest(
            solved,
            subset,
            meat_indices,
            prediction_encoder,
            True,
            computes_diagnostics,
            keeps_points,
        )
        yield ResidualPass(request)
        if prediction_encoder and holdout and holdout.dataset:
            table = replay_steps(datasets[holdout.dataset], design.rows.table.history)
            yield HoldoutPass(
                request,
                prediction_encoder,
                create_new_rows(table, prediction_encoder.encoder.schema),
            )


def plan_missing_meat_passes(
    solved: SolvedDesign, sums: SumsByRegression
) -> Iterator[ResidualPass]:
    """Yield passes for the meats absent from `sums`, which a shared meat gave too imprecisely."""
    missing_indices = {
        index
        for index, regression in enumerate(solved.design.all_regressions)
        if regression.covariance.needs_scores and not (index in sums and sums[index].meat)
    }
    regressions = solved.list_regressions(include_first_stages=True) if missing_indices else []
    selected = [fit for fit in regressions if fit.index in missing_indices]
    for subset in _partition_by_memory(solved, selected, missing_indices):
        yield ResidualPass(ResidualRequest(solved, subset, missing_indices))


def _needs_scores(solved: SolvedDesign) -> bool:
    return any(covariance.needs_scores for covariance in solved.design.sample.covariances)


def _partition_by_memory(
    solved: SolvedDesign, regressions: list[SolvedRegression], meat_indices: set[int]
) -> Iterator[list[SolvedRegression]]:
    """Yield runs of `regressions` whose sums by group and by cluster fit in one pass's memory."""
    design, total_cell_count = solved.design, 0
    subset: list[SolvedRegression] = []
    for fit in regressions:
        size, covariance = len(fit.score_columns), fit.regression.covariance
        cluster_count = design.count_clusters(covariance) if fit.index in meat_indices else 0
        cell_count = size * (design.group_count * size + cluster_count)
        for score_map in fit.auxiliary_maps.values():
            cell_count += score_map.shape[1] * (
                design.group_count * score_map.shape[1] + cluster_count
            )
        if subset and total_cell_count + cell_count > tuning.RESIDUAL_PASS_CELLS:
            yield subset
            subset, total_cell_count = [], 0
        subset.append(fit)
        total_cell_count += cell_count
    if subset:
        yield subset
