"""The estimates of the absorbed fixed effects."""

from collections.abc import Iterator

import numpy as np

from gramfit.arrays import Array
from gramfit.design.regression import Regression
from gramfit.numerics.double_double import round_to_double
from gramfit.solving.solved_design import SolvedDesign
lazy from gramfit.numerics.absorb import IndicatorGram


def estimate_fixed_effects(solved: SolvedDesign) -> Iterator[tuple[Regression, list[Array]]]:
    """Yield each regression with its estimates: one array per fixed effect, indexed by level."""
    design, effects = solved.design, solved.design.layout.effects
    if not (effects and solved.grams.effects):
        return
    for solved_regression in solved.list_regressions():
        # They are the effects of y, less those of the columns times their slopes.
        residual_coefficients = np.zeros((design.group_count, design.column_count))
        residual_coefficients[:, solved_regression.columns] = round_to_double(
            solved_regression.transform.matrices
        )[:, -1]
        estimates = [
            np.vecdot(
                column_effects,
                residual_coefficients[group_indices]
                if design.selection.by
                else residual_coefficients,
            )
            for column_effects, group_indices in zip(solved.grams.effects, effects.level_groups)
        ]
        estimates[0] += (residual_coefficients @ design.encoder.shift)[effects.level_groups[0]]
        yield solved_regression.regression, _normalize_effects(estimates, effects.indicator_gram)


def _normalize_effects(estimates: list[Array], indicator_gram: IndicatorGram) -> list[Array]:
    """Zero the first level in each connected component, for every fixed effect but the first."""
    normalized, largest_index = list(estimates), indicator_gram.largest_set
    # If the first set is not the largest, it takes over the constants last.
    for set_index in reversed(indicator_gram.smaller_sets):
        largest_components, set_components = indicator_gram.find_components(
            largest_index, set_index
        )
        zeroed_index, components = (
            (largest_index, largest_components) if set_index == 0 else (set_index, set_components)
        )
        reference = normalized[zeroed_index][np.unique(components, return_index=True)[1]]
        sign = -1 if set_index == 0 else 1
        normalized[set_index] = normalized[set_index] - sign * reference[set_components]
        normalized[largest_index] = normalized[largest_index] + sign * reference[largest_components]
    return normalized
