"""fixed_effects.csv, streamed in chunks."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from gramfit.inference.fitted_model import FittedModel
from gramfit.inference.fixed_effects import estimate_fixed_effects
from gramfit.solving.downdated_design import DowndatedDesign
from gramfit.solving.solved_design import SolvedDesign
from gramfit.tables.key_columns import build_key_columns, build_text_column, drop_sort_key


def iter_fixed_effect_chunks(model: FittedModel) -> Iterator[pl.DataFrame]:
    for solution in (design.solution for design in model.designs):
        if isinstance(solution, DowndatedDesign):
            yield from _iter_pool_chunks(model.name, solution)
        elif solution.design.layout.effects:
            yield from (
                chunk
                for part in solution.split_by_rows()
                for chunk in _iter_design_chunks(model.name, part)
            )


def _iter_design_chunks(model_name: str, solved: SolvedDesign) -> Iterator[pl.DataFrame]:
    encoder, effects = solved.design.encoder, solved.design.layout.effects
    if not effects:
        return
    labels = [keys.format_labels(encoder.schema, skip=len(encoder.by)) for keys in effects.keys]
    for regression, estimates_by_effect in estimate_fixed_effects(solved):
        for effect_index, (levels, groups, estimates) in enumerate(
            zip(labels, effects.level_groups, estimates_by_effect)
        ):
            if encoder.reweighting:
                estimates = np.where(encoder.reweighting.has_estimates[groups], estimates, np.nan)
            keys = build_key_columns(model_name, [regression.key], encoder.group_labels, groups)
            effect_column = build_text_column(
                "effect", encoder.effect_names, np.full(len(groups), effect_index)
            )
            yield drop_sort_key(
                [*keys, effect_column, levels.alias("level"), pl.Series("estimate", estimates)]
            )


def _iter_pool_chunks(model_name: str, pool: DowndatedDesign) -> Iterator[pl.DataFrame]:
    encoder = pool.design.encoder
    for batch in pool.batches if encoder.effects else ():
        estimates = pool.compute_effect_estimates(batch)
        fit_indices, level_indices = np.nonzero(~np.isnan(estimates))
        regression_keys = [pool.design.regressions[index].key for index in batch.regression_indices]
        columns = [
            build_text_column("effect", encoder.effect_names, 0 * fit_indices),
            build_text_column(
                "level", encoder.effects[0].format_labels(encoder.schema), level_indices
            ),
            pl.Series("estimate", estimates[fit_indices, level_indices]),
        ]
        yield drop_sort_key(
            build_key_columns(model_name, regression_keys, [""], fit_indices) + columns
        )
