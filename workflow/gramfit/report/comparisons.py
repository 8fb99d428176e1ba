"""Grouping and ranking of comparable fits across models."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass

from gramfit.inference.model_selection import SAMPLE_KEY, SELECTION_CRITERIA, VALIDATION_COLUMNS
from gramfit.report.formatting import FitMetrics


@dataclass(frozen=True)
class Comparison:
    """Comparable fits, ranked by one criterion."""

    fits: list[FitMetrics]  # best first; fits without the criterion come last
    criterion: str | None  # a column of the metrics
    best_fits: list[FitMetrics]  # several in a tie; empty if all fits tie

    @classmethod
    def from_fits(cls, fits: list[FitMetrics]) -> Comparison:
        """Rank `fits` by the criterion that most of them have. In a tie, validation beats BIC."""
        fits_by_criterion = {
            key: [fit for fit in fits if fit[key] is not None] for key in SELECTION_CRITERIA
        }
        criterion = max(SELECTION_CRITERIA, key=lambda key: len(fits_by_criterion[key]))
        ranked = sorted(fits_by_criterion[criterion], key=lambda fit: fit[criterion])
        if len(ranked) < 2:
            return cls(fits, None, [])
        lowest = [fit for fit in ranked if math.isclose(fit[criterion], ranked[0][criterion])]
        unranked = [fit for fit in fits if fit[criterion] is None]
        return cls(ranked + unranked, criterion, lowest if len(lowest) < len(ranked) else [])

    @property
    def best_label(self) -> str:
        assert self.criterion
        ranked_count = sum(fit[self.criterion] is not None for fit in self.fits)
        qualifier = (
            "" if ranked_count == len(self.fits) else f", of the {ranked_count} that have one"
        )
        return f"best by {SELECTION_CRITERIA[self.criterion]}{qualifier}"


def build_comparisons(fits: Iterable[FitMetrics]) -> list[Comparison]:
    """Return a comparison per set of 2 or more fits with equal rows, response and validation."""
    fits_by_sample = defaultdict(list)
    for fit in fits:
        response_key = fit["response"], fit["offset"], fit["r_squared_kind"]
        fits_by_sample[fit[SAMPLE_KEY], fit["n"], response_key].append(fit)
    parts = (
        part for sample_fits in fits_by_sample.values() for part in _partition_fits(sample_fits)
    )
    return [Comparison.from_fits(part) for part in parts if len(part) > 1]


def _is_validated(fit: FitMetrics) -> bool:
    """Return whether `fit` has a cross-validation or hold-out error."""
    return fit["cv_rmse"] is not None or fit["holdout_rmse"] is not None


def _partition_fits(fits: list[FitMetrics]) -> Iterable[list[FitMetrics]]:
    """Group validated fits by their validation, and the others by their absorbed effects.

    The others join the first validated group in which every fit absorbs the same effects. Which
    effects to absorb is a question of identification, so BIC must not decide it. Nor does
    it rank event studies.
    """
    validated: dict[Hashable, list[FitMetrics]] = defaultdict(list)
    unvalidated: dict[frozenset[str], list[FitMetrics]] = defaultdict(list)
    for fit in fits:
        if _is_validated(fit):
            validated[tuple(map(fit.get, VALIDATION_COLUMNS))].append(fit)
        elif not fit["is_event_study"]:
            unvalidated[frozenset(fit["effects"])].append(fit)
    for group in validated.values():
        effects = {frozenset(fit["effects"]) for fit in group}
        is_one_kind = len(effects) == 1 and not any(fit["is_event_study"] for fit in group)
        yield group + (unvalidated.pop(effects.pop(), []) if is_one_kind else [])
    yield from unvalidated.values()
