"""The rows that the figures of a reweighted fit or a mixed model show, read without a pass."""

from dataclasses import replace

import numpy as np

from gramfit import tuning
from gramfit.data.rows import Block, RowReader
from gramfit.design.plan import Design
from gramfit.design.random_effects import RandomFactor
from gramfit.passes.points import Points
from gramfit.solving.applied_fit import AppliedFit
from gramfit.solving.solved_design import SolvedDesign


def sample_reweighted_points(design: Design) -> Points:
    """Return a sample of the fitted rows of `design`, which has one reweighted regression.

    `observed` and `residual` are on the response's scale, per trial. `eta` includes the offset.
    """
    reweighting = design.encoder.reweighting
    assert reweighting
    encoder = replace(design.encoder, reweighting=None)
    max_row_count = min(tuning.REWEIGHTED_FIGURE_ROWS, encoder.block_size)
    encoded = encoder.encode(design.split_block(_read_runs(design.rows, max_row_count))[0])
    block, rows, ones = encoded.block, reweighting.observe_rows(encoded), np.ones(len(encoded))
    measures = {
        "row": block.row_indices + 1,
        "observed": rows.y,
        "eta": rows.eta,
        "residual": rows.y - reweighting.family.link.invert(rows.eta),
        "trials": ones * rows.trials,
        "weight": ones * rows.precision_weights,
        "frequency": encoded.frequencies,
        "sampled": ones > 0,
    }
    columns = reweighting.regression.formula.input_columns
    return Points(measures, {name: block.get_values(name) for name in columns})


def sample_mixed_points(solved: SolvedDesign) -> Points:
    """Return a sample of the fitted rows of `solved`, which has one mixed model.

    `residual` is net of the predicted effects. Each grouping factor adds its level indices.
    """
    design, (fit,) = solved.design, solved.list_regressions()
    encoder = design.encoder
    max_row_count = min(tuning.REWEIGHTED_FIGURE_ROWS, encoder.block_size)
    block = design.split_block(_read_runs(design.rows, max_row_count))[0]
    encoded = encoder.encode(block, fit.transform.precision)
    applied = AppliedFit.from_block(fit.transform, encoded, fit.columns)
    measures = {
        "row": block.row_indices + 1,
        "observed": encoder.evaluate_response(block, fit.regression.response),
        "residual": applied.residuals,
        "weighted_residual": applied.weighted_residuals,
        "sampled": np.ones(len(block), bool),
    }
    for factor in encoder.random_factors:
        measures[get_level_key(factor)] = factor.levels.find_codes(block)
    columns = fit.regression.formula.input_columns
    return Points(measures, {name: block.get_values(name) for name in columns})


def get_level_key(factor: RandomFactor) -> str:
    """Return the name of the measure that holds the level indices of `factor`."""
    return f"level of {factor.name}"


def _read_runs(rows: RowReader, max_row_count: int) -> Block:
    """Return all of `rows`, or `max_row_count` of them in evenly spaced contiguous runs."""
    if len(rows) <= max_row_count:
        return rows.get_block(0, len(rows))
    run_length = max(max_row_count // tuning.FIGURE_RUNS, 1)
    run_count = max_row_count // run_length
    starts = np.linspace(0, len(rows) - run_length, run_count).astype(np.intp)
    return Block(
        rows,
        (starts[:, None] + np.arange(run_length)).ravel(),
        lambda name: np.concatenate(
            [rows.read(name, start, start + run_length) for start in starts.tolist()]
        ),
    )
