"""Sun and Abraham's event study: a column for each treated cohort at each time since treatment."""

from dataclasses import replace

import numpy as np

from gramfit import tuning
from gramfit.arrays import FloatArray
from gramfit.data.period_codes import are_week_codes, count_periods, detect_period_coding
from gramfit.data.rows import ALL_ROWS, RowReader
from gramfit.errors import FormulaError, UnfittableSpecError
from gramfit.formula.cohorts import NEVER_TREATED, RELATIVE, decode_cells
from gramfit.formula.evaluator import Evaluator
from gramfit.formula.expression import NA, Node
from gramfit.formula.factors import Factor
from gramfit.numerics.key_counts import KeyCounter


def bind_time_scale(factor: Factor, rows: RowReader) -> Factor:
    """Return the sunab() `factor` with the time scale that its period has in all of `rows`."""
    cohort, period = factor.node.args
    kinds = map(Evaluator(rows.get_block(0, 0), {}).get_kind, (cohort.args[0], period))
    if factor.transforms or "date" in kinds:  # evaluating the factor refuses dates
        return factor
    cohorts, periods = _read_distinct_pairs(factor, rows)
    has_period = np.abs(periods) < NEVER_TREATED
    observed_cohorts, observed_periods = cohorts[has_period], periods[has_period]
    if not _is_relative(factor, cohorts, periods):
        coding = _detect_coding(factor, observed_cohorts, observed_periods)
        return replace(factor, node=replace(factor.node, value=coding))
    # Units that are never treated have no time since treatment, and must not be dropped for it.
    untreated_cohorts = sorted({NEVER_TREATED, *np.setdiff1d(cohorts, observed_cohorts).tolist()})
    capped_cohort = Node("minimum", (cohort, Node("constant", value=NEVER_TREATED)))
    is_untreated = Node("in", (capped_cohort,), tuple(untreated_cohorts))
    period = Node("where", (is_untreated, Node("constant", value=-1.0), period))
    return replace(factor, node=replace(factor.node, args=(cohort, period), value=RELATIVE))


def _read_distinct_pairs(factor: Factor, rows: RowReader) -> list[FloatArray]:
    """Return the distinct pairs of cohort and period as two columns, with NEVER for missing."""

    def count_block_pairs(start: int, stop: int) -> KeyCounter:
        columns = map(Evaluator(rows.get_block(start, stop), {}).evaluate_values, factor.node.args)
        return KeyCounter.from_columns([np.fmin(values, NEVER_TREATED) for values in columns])

    counter = count_block_pairs(0, 0)
    for start, stop in ALL_ROWS.iter_ranges(len(rows), tuning.COLUMN_BLOCK_ROWS):
        counter += count_block_pairs(start, stop)
    return [column.astype(float) for column in counter.collect_counts().columns]


def _is_relative(factor: Factor, cohorts: FloatArray, periods: FloatArray) -> bool:
    """Return whether `periods` are times since treatment, given the distinct pairs.

    fixest assumes so whenever they span zero. A calendar may span zero too, and is told apart here.
    """
    has_period = np.abs(periods) < NEVER_TREATED
    switching_cohorts = np.intersect1d(cohorts[periods < 0], cohorts[has_period & (periods >= 0)])
    if not len(switching_cohorts):
        return False
    is_switching = has_period & np.isin(cohorts, switching_cohorts)
    times = periods[is_switching]
    if not ((cohorts > times.min()) & (cohorts <= times.max())).any():
        return True  # on a calendar, no cohort would start its treatment within the periods
    if NEVER_TREATED in switching_cohorts:
        return False  # untreated units pass through zero
    if np.count_nonzero(cohorts == cohorts.max()) == 1 and cohorts.max() > times.max():
        return True  # untreated units have one placeholder, such as -1000
    # Adding the cohort aligns relative times, and misaligns a calendar.
    if np.ptp(times + cohorts[is_switching]) < np.ptp(times):
        return True
    cohort_name, shift = factor.node.columns[0], 1 - periods.min()
    raise FormulaError(
        f"{factor.name}: {factor.period_name} spans zero, and may be a calendar or the time since "
        f"treatment. For a calendar, write sunab({cohort_name} + {shift:g}, {factor.period_name} + "
        f"{shift:g}); otherwise sunab({cohort_name} + 1000, {factor.period_name})."
    )


def _detect_coding(factor: Factor, cohorts: FloatArray, periods: FloatArray) -> str | None:
    """Return the coding of `periods`, which the `cohorts` within their range must share."""
    if are_week_codes(periods):
        raise FormulaError(
            f"{factor.name}: {factor.period_name} looks like a year and a week, as in "
            f"{periods.max():.0f}. Give both columns as consecutive numbers of weeks."
        )
    if coding := detect_period_coding(periods):
        is_within = (cohorts >= periods.min()) & (cohorts <= periods.max())
        if len(invalid_cohorts := cohorts[is_within & np.isnan(count_periods(cohorts, coding))]):
            raise FormulaError(
                f"{factor.name}: {factor.period_name} holds codes of a year and a {coding}, "
                f"but the cohort {invalid_cohorts[0]:.15g} is not one"
            )
    return coding


def name_cells(factor: Factor, cells: FloatArray) -> tuple[dict[float, str], tuple[float, ...]]:
    """Return the names of the cohort-time `cells` in time order, and the reference cells."""
    cohorts, times = decode_cells(cells)
    is_treated = np.isin(cohorts, cohorts[times >= 0])
    if not (is_treated & (times < 0)).any():
        raise UnfittableSpecError(
            f"{factor.name}: no cohort is seen both before and after its treatment. "
            "A cohort is the first period in which a unit is treated."
        )
    if absent_times := [time for time in factor.references if time not in times[is_treated]]:
        last_pretreatment = times[is_treated & (times < 0)].max()
        raise UnfittableSpecError(
            f"{factor.name}: no row is at the reference time, {absent_times[0]:.0f}. "
            f"Add ref={last_pretreatment:.0f} for the last one before treatment."
        )
    names = {
        float(cells[index]): f"{times[index]:.0f}, {cohorts[index]:.0f}"
        for index in np.lexsort([cohorts, times])
    }
    return names, tuple(cells[~is_treated | np.isin(times, factor.references)].tolist())


def build_always_treated_filter(factor: Factor, cells: FloatArray) -> Node | None:
    """Return an expression that is missing in the always-treated cohorts, or None.

    Those cohorts have no untreated period to compare with.
    """
    cohorts, times = decode_cells(cells)
    treated_cohorts = np.setdiff1d(cohorts, cohorts[times < 0])
    if len(treated_cohorts) in (0, len(set(cohorts))):
        return None
    if 0 in treated_cohorts and (times[cohorts == 0].min() > 0 or factor.node.value == RELATIVE):
        cohort = factor.node.columns[0]
        raise FormulaError(
            f"{factor.name}: cohort 0 comes before every period. If it means never treated, write "
            f"where({cohort} == 0, NA, {cohort}) for the cohort. If not, leave it out with `where`."
        )
    is_always_treated = Node("in", (factor.node.args[0],), tuple(treated_cohorts.tolist()))
    return Node("where", (is_always_treated, Node(NA), Node("constant", value=0.0)))
