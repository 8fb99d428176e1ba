"""Panel time indexing: finding the row that is k periods before another in the same unit."""

import contextlib
import operator
from dataclasses import dataclass

import numpy as np

from gramfit.arrays import Array, FloatArray, IndexArray, apply_blockwise
from gramfit.config.steps import PERIODS, Panel
from gramfit.data.column import Column
from gramfit.data.period_codes import are_week_codes, decode_days, detect_period_coding
from gramfit.data.rows import Block
from gramfit.data.table import Table, format_level_names
from gramfit.errors import DataError
from gramfit.numerics.keys import Combinations, Levels
from gramfit.steps.columns import read_full_block
from gramfit.steps.row_subset import NO_ROW

_MONTHS_PER_PERIOD = {"year": 12, "quarter": 3, "month": 1}
_FIRST_MONDAY = 4  # in days since 1970
_STATA_WEEK_COUNT = 52  # in each year; the last week has 8 or 9 days
_PERIOD_TOLERANCE = 1e-3  # of a period, as in a month written 2020.0833


@dataclass(frozen=True)
class Timeline:
    """An index of a panel's rows by unit and period."""

    panel: Panel  # with `step` resolved
    keys: list[Array]  # per row: the unit columns, then the period; NaN if missing
    combinations: Combinations
    row_by_code: IndexArray  # the row of each combination, followed by NO_ROW

    @classmethod
    def from_table(cls, table: Table, panel: Panel) -> Timeline:
        """Build the index of `table`; raise `DataError` if a unit has two rows in one period."""
        block = read_full_block(table, [*panel.unit, panel.time])
        units, times = list(map(block.get_key_values, panel.unit)), _read_times(block, panel)
        is_valid = np.logical_and.reduce([np.isfinite(key) for key in (*units, times)])
        valid_rows = slice(None) if is_valid.all() else np.flatnonzero(is_valid)
        distinct_times = Levels.from_values(times[valid_rows])
        is_date = block.reader.get_kind(panel.time) == "date"
        step = panel.step or _infer_step(distinct_times.values, is_date)
        if step == "row":
            periods = np.full(table.row_count, np.nan)
            periods[valid_rows] = Combinations.factorize_columns(
                [key[valid_rows] for key in (*units, times)]
            )[1]
        else:
            period_by_time = np.append(_index_periods(distinct_times.values, step, is_date), np.nan)
            periods = apply_blockwise(
                lambda block_times: period_by_time[distinct_times.find_codes(block_times)], times
            )
        combinations, codes = Combinations.factorize_columns(
            [key[valid_rows] for key in (*units, periods)]
        )
        row_of = np.full(len(combinations) + 1, NO_ROW, block.row_indices.dtype)
        row_of[codes] = rows = block.row_indices[valid_rows]
        if len(combinations) < len(codes):
            duplicate = np.argmax(row_of[codes] != rows)
            raise DataError(
                f"{table.format_location(rows[duplicate])} and "
                f"{table.format_location(row_of[codes[duplicate]])} "
                f"have the same {' and '.join([*panel.unit, panel.time])}, "
                "which `panel` does not allow. "
                "Name the columns that tell them apart in `panel.unit`, or `collapse` them."
            )
        return cls(panel.model_copy(update={"step": step}), [*units, periods], combinations, row_of)

    def find_lagged_rows(self, periods: int) -> IndexArray:
        """Return, for each row, the index of its unit's row `periods` earlier, or NO_ROW."""

        def find_rows(*keys: Array) -> Array:
            return np.asarray(
                self.row_by_code[self.combinations.find_codes([*keys[:-1], keys[-1] - periods])]
            )

        return apply_blockwise(find_rows, *self.keys)

    def check_step(self, call_text: str) -> None:
        """Raise `DataError` if the step leaves no two rows of a unit in consecutive periods."""
        periods = np.unique(self.keys[-1][np.isfinite(self.keys[-1])])
        if len(periods) < 2 or (self.find_lagged_rows(1) != NO_ROW).any():
            return
        step, min_gap = self.panel.step, np.diff(periods).min()
        advice = "Check `panel.unit`, or set `panel.step` to the length of one period"
        if min_gap > 1:
            example = "" if isinstance(step, str) else f", such as {min_gap * (step or 1):g}"
            advice = (
                f"The closest times are {min_gap:g} periods apart. "
                f"Set `panel.step` to the length of one period{example}"
            )
        raise DataError(
            f"{call_text} is missing in every row: no two values of {self.panel.time!r} in a "
            f"series are one period apart, where the period is "
            f"{step if isinstance(step, str) else format(step, 'g')}. "
            f"{advice}, or to `row` for the previous time whatever the gap."
        )


class TimelineCache:
    """Caches the latest timeline until a step replaces one of its columns."""

    _last: tuple[list[Column], Timeline] | None = None

    def get_timeline(self, table: Table, panel: Panel) -> Timeline:
        columns = list(map(table.find_column, [*panel.unit, panel.time]))
        if not (self._last and all(map(operator.is_, columns, self._last[0]))):
            self._last = None  # frees it before the next is made
            self._last = columns, Timeline.from_table(table, panel)
        return self._last[1]


def infer_calendar_step(table: Table, panel: Panel) -> Panel:
    """Return `panel` with the calendar period that fits all the times of `table`, if one does.

    Invalid times are not an error here, since a later `keep` step may remove them.
    """
    if panel.step is None and table.has_column(panel.time):
        with contextlib.suppress(DataError):
            block = read_full_block(table, [panel.time])
            times = _read_times(block, panel)
            distinct_times = Levels.from_values(times[np.isfinite(times)]).values
            step = _infer_step(distinct_times, block.reader.get_kind(panel.time) == "date")
            if step in PERIODS:
                return panel.model_copy(update={"step": step})
    return panel


def _read_times(block: Block, panel: Panel) -> FloatArray:
    kind = block.reader.get_kind(panel.time)
    if kind == "category" and block.reader.get_labels(panel.time).values is None:
        raise DataError(
            f"`panel.time`: {panel.time!r} holds text, with no order. Give numbers or dates."
        )
    if kind == "category":
        return block.get_numeric_values(panel.time)
    # Calendar periods use local time. Numeric steps use UTC, unaffected by daylight saving.
    clock = block.get_local_times(panel.time) if panel.step in (None, *PERIODS) else None
    return block.get_key_values(panel.time) if clock is None else np.round(clock, 8)


def _infer_step(times: FloatArray, is_date: bool) -> float | str:
    """Return the longest period that fits the sorted distinct `times`; 1 for plain numbers."""
    if not is_date:
        if coding := detect_period_coding(times):
            return _infer_step(decode_days(times, coding), is_date=True)
        if are_week_codes(times):
            raise DataError(
                f"`panel.time` looks like a year and a week, as in {times[-1]:.0f}, and the number "
                "of weeks in each year is unknown. Give dates, or set `panel.step`: `row` for the "
                "previous time, or 1 for plain numbers."
            )
        return 1.0
    if len(times) and np.ptp(times % 1) > 1e-7:
        raise DataError(
            "`panel.time` has times of day, so state `panel.step`: day, row, or a number of days"
        )
    days = np.floor(times)
    months = _index_months(days)
    day_of_month = days - months.astype("datetime64[M]").astype("datetime64[D]").astype(float)
    if len(set(day_of_month)) <= 1 or (_index_months(days + 1) > months).all():
        return next(
            name
            for name, month_count in _MONTHS_PER_PERIOD.items()
            if len(set(months % month_count)) <= 1
        )
    if len(set(days % 7)) == 1 or _index_stata_weeks(days) is not None:
        return "week"
    weeks, weekdays = np.divmod(days - _FIRST_MONDAY, 7)
    return "weekday" if weekdays.max() < 5 and np.ptp(weeks) else "day"


def _index_months(days: FloatArray) -> Array:
    return np.floor(days).astype("datetime64[D]").astype("datetime64[M]").astype(np.int64)


def _index_stata_weeks(days: FloatArray) -> FloatArray | None:
    """Return week indices if all `days` start one of Stata's weeks, which restart on 1 January."""
    years = days.astype("datetime64[D]").astype("datetime64[Y]")
    weeks, remainders = np.divmod(days - years.astype("datetime64[D]").astype(float), 7)
    if remainders.any() or (weeks >= _STATA_WEEK_COUNT).any():
        return None
    return np.asarray(years.astype(np.int64) * _STATA_WEEK_COUNT + weeks)


def _index_calendar_periods(days: FloatArray, step: str) -> FloatArray:
    """Return the index of the period of length `step` that contains each of `days`."""
    if step in _MONTHS_PER_PERIOD:
        return np.asarray(_index_months(days) // _MONTHS_PER_PERIOD[step])
    if step == "day":
        return days
    weeks, weekdays = np.divmod(days - _FIRST_MONDAY, 7)
    if step == "week":
        stata_weeks = _index_stata_weeks(days)
        return np.asarray(weeks if stata_weeks is None else stata_weeks)
    if len(weekend_days := days[weekdays >= 5]):
        raise DataError(
            f"`panel.step` is weekday, but {format_level_names('date', weekend_days)[0]} is on a "
            "weekend. Remove such rows, or set `panel.step` to day."
        )
    return np.asarray(5 * weeks + weekdays)


def _index_periods(times: FloatArray, step: float | str, is_date: bool) -> FloatArray:
    """Return an integer period index for each of the sorted distinct `times`."""
    if isinstance(step, str):
        if len(times) and not is_date:
            if not (coding := detect_period_coding(times)):
                raise DataError(
                    f"`panel.step`: {step} needs dates, or codes such as 20194, 201912 or "
                    "20191231, but `panel.time` holds other numbers"
                )
            times = decode_days(times, coding)
        return _index_calendar_periods(np.floor(times), step)
    # Round each difference, so that a step given to a few digits does not accumulate error.
    gaps = np.diff(times, prepend=times[:1]) / step
    if (
        is_uneven := abs(gaps - np.rint(gaps)) > _PERIOD_TOLERANCE * np.maximum(gaps, 1) ** 0.5
    ).any():
        index = np.argmax(is_uneven)
        raise DataError(
            f"the times {times[index - 1]:g} and {times[index]:g} are not a whole number of "
            f"steps of {step:g} apart. State the length of a period in `panel.step`, or `row`."
        )
    return np.cumsum(np.rint(gaps))
