"""The `note` column of metrics.csv: caveats on each fit's numbers."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from gramfit.arrays import Array, BoolArray
from gramfit.errors import format_names
from gramfit.inference.event_times import EventTimes, build_event_time_estimands
from gramfit.inference.fit_result import FitResult

_ALWAYS_TREATED = "cohorts that are never seen untreated were dropped"
_NO_COMPARISON = (
    "some times have no comparison: a cohort lacks the reference time, or no unit stays untreated "
    "(then keep the periods before the last cohort's with `where`)"
)


def build_fit_notes(result: FitResult, statistics: Mapping[str, Array]) -> list[str]:
    """Return one note per fit of `result`, given its metrics in `statistics`."""
    design, has_rows, kept = result.design, result.n > 0, result.solutions.is_kept
    notes: dict[int, list[str]] = defaultdict(list)  # by fit, and most have none
    notes.update(
        (fit_index, ["no rows are left to fit"]) for fit_index in np.flatnonzero(~has_rows).tolist()
    )

    def add_note(fit_mask: BoolArray, note: str, is_eligible: BoolArray = has_rows) -> None:
        for fit_index in np.flatnonzero(fit_mask & is_eligible).tolist():
            notes[fit_index].append(note)

    def add_term_note(term_mask: BoolArray, note: str) -> None:
        for fit_index in np.flatnonzero(term_mask.any(1) & has_rows).tolist():
            names = result.regressions[fit_index // design.group_count].coefficient_names
            notes[fit_index].append(
                f"{note}: {format_names(names[j] for j in np.flatnonzero(term_mask[fit_index]))}"
            )

    cause = " (on other terms or the fixed effects)" if design.layout.effects else ""
    add_term_note(~kept & result.is_identified[:, None], f"aliased{cause}")
    separated_counts = np.broadcast_to(design.layout.separated_counts, design.group_count)
    had_rows = has_rows | (result.tile_by_fit(separated_counts) > 0)
    for note, fit_mask in result.list_notes(statistics).items():
        add_note(fit_mask, note, had_rows)
    add_term_note(result.lacks_reference, "not estimable without the reference level in this group")
    add_term_note(result.depends_on_dropped_level, "not estimable without another `ref` in i()")
    add_term_note(
        result.is_estimated & ~result.has_std_error & (result.df > 0)[:, None],
        f"no {result.first_regression.covariance.label} error, as a row of leverage 1 decides it",
    )
    for regression_index, regression in enumerate(
        result.regressions if design.encoder.categories else ()
    ):
        if empty_terms := [term.name for term in regression.terms if not term.columns]:
            fit_mask = np.arange(len(has_rows)) // design.group_count == regression_index
            add_note(fit_mask, f"a single level, so no column: {format_names(empty_terms)}")
    for node, transform in design.encoder.transforms.items():
        if transform.pooled_groups:
            is_pooled = np.isin(np.arange(design.group_count), transform.pooled_groups)
            is_used = [
                any(node in factor.transforms for factor in regression.factors)
                for regression in result.regressions
            ]
            note = f"{node.text} uses the knots of all groups, as this group's values admit none"
            add_note(np.outer(is_used, is_pooled).ravel(), note)
    if times := EventTimes.from_regression(result.first_regression, design.encoder):
        add_note(np.full(len(has_rows), bool(design.sample.always_treated)), _ALWAYS_TREATED)
        inestimable_masks = [
            (estimands.is_defined & ~estimands.is_estimable)
            for estimands in build_event_time_estimands(result, times)
        ]
        add_note(np.concatenate(inestimable_masks) @ times.is_time, _NO_COMPARISON)
    add_note(
        result.is_exact & np.isnan(result.test_df),
        "exact fit: the residuals are zero, so there is no inference",
    )
    uses_component_rank = result.uses_component_rank & ~result.is_exact
    add_note(
        uses_component_rank,
        "the fixed effects are not connected, and are counted for each connected part",
    )
    add_note(
        uses_component_rank & (result.n <= result.rank),
        "no degrees of freedom are known to be left",
    )
    for note, fit_mask in result.qty_covariance.notes.items():
        add_note(fit_mask, note)
    add_note(statistics["cv_unscored"] > 0, "cross-validation could not predict some rows")
    add_note(statistics["holdout_n"] == 0, "no held-out row could be scored")
    return ["; ".join(notes.get(fit_index, ())) for fit_index in range(len(has_rows))]
