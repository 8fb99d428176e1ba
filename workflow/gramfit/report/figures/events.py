"""Event-study plots: the estimate at each period, for one fit or a few side by side."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from gramfit.arrays import FloatArray
from gramfit.report.event_study import EventStudy
from gramfit.report.figures import marks
from gramfit.report.figures.canvas import Canvas, CaptionedFigure, FigureOptions, LegendEntry
from gramfit.report.figures.marks import COLORS, GRAY, MARKERS, RED
from gramfit.report.figures.text_layout import measure_max_width, truncate_to_width
from gramfit.report.formatting import format_number


def draw_event_study(
    options: FigureOptions, studies: list[EventStudy], name: str, note: str = ""
) -> CaptionedFigure:
    factor, get_label = studies[0].factor, options.names.get_label
    period = get_label(factor.period_name) + " since treatment" * factor.is_staggered
    of_text = f" of {get_label(factor.multiplier.name)}" if factor.multiplier else ""
    title = f"{get_label(studies[0].terms['response'][0])}: the estimate{of_text} by {period}"
    canvas = Canvas(options, title, note, 4.2 + 0.2 * len(studies))
    axes = canvas.add_full_panel(period, "Estimate")
    axes.axhline(0, color=GRAY, linewidth=0.8)
    positions = _compute_positions(studies)
    drawn_positions = np.unique(
        np.concatenate([x[other_study.is_drawn] for other_study, x in zip(studies, positions)])
    )
    step = min(0.6 / len(studies), 0.2) * (
        np.diff(drawn_positions).min() if len(drawn_positions) > 1 else 1.0
    )
    entries: list[LegendEntry] = []
    for study_index, (study, x) in enumerate(zip(studies, positions)):
        entries += _draw_study(
            axes, study, x + step * (study_index - (len(studies) - 1) / 2), study_index
        )
    caption = "The estimate at each period, with its interval. A hollow point is the reference."
    onsets = [
        t
        for other_study, x in zip(studies, positions)
        if (t := other_study.locate_treatment_onset(x)) is not None
    ]
    for onset in set(onsets):
        axes.axvline(onset, color=GRAY, linestyle="--", linewidth=0.9)
    if onsets:
        text_options = {"transform": axes.get_xaxis_transform(), "ha": "center", "va": "bottom"}
        canvas.annotate(axes, onsets[0], 1.01, "Treatment", 8, color=GRAY, **text_options)
        caption += " The pre-trend test is that all the estimates left of the dashed line are zero."
    if any(study.format_pre_trend_test() for study in studies if not study.has_treatment):
        caption += " The pre-reference test is that all estimates before the reference are zero."
    _mark_periods(canvas, axes, studies, drawn_positions)
    if entries:
        canvas.add_legend(entries, is_list=True)
    return CaptionedFigure(name, caption, canvas)


def _draw_study(
    axes: Axes, study: EventStudy, x: FloatArray, study_index: int
) -> list[LegendEntry]:
    """Draw `study` and return its legend entries: a single one if it has a label."""
    (estimate, low, high), is_reference, color = (
        study.intervals,
        study.is_reference,
        COLORS[study_index],
    )
    style: dict[str, Any] = {"color": color, "marker": MARKERS[study_index], "ms": 4.5, "ls": ""}
    marks.draw_interval_bars(axes, x, low, high, color=color, linewidth=1.4)
    (points,) = axes.plot(x[~is_reference], estimate[~is_reference], **style)
    axes.plot(x[is_reference], estimate[is_reference], markerfacecolor="white", **style)
    entries: list[LegendEntry] = (
        [(points, label)] if (label := study.format_pre_trend_test()) else []
    )
    if (att := study.att) and (post_positions := x[study.is_drawn & ~study.is_pre_treatment]).size:
        x_limits, label = (
            np.array([post_positions.min() - 0.4, post_positions.max() + 0.4]),
            format_number(att["estimate"]),
        )
        (line,) = axes.plot(
            x_limits, [att["estimate"]] * 2, color=color if study.label else RED, lw=1
        )
        if not study.label and np.isfinite(att["conf_low"]):
            marks.draw_band(axes, x_limits, att["conf_low"], att["conf_high"], RED)
            label += f" ({format_number(att['conf_low'])} to {format_number(att['conf_high'])})"
        entries.append((line, f"average effect {label}"))
    if not study.label:
        return [(artist, label[0].upper() + label[1:]) for artist, label in entries]
    summary = "; ".join(label for _, label in entries)
    return [(points, ": ".join(filter(None, [truncate_to_width(study.label, 1.6), summary])))]


def _list_periods(studies: list[EventStudy]) -> list[str]:
    return list(dict.fromkeys(period for study in studies for period in study.periods))


def _compute_positions(studies: list[EventStudy]) -> list[FloatArray]:
    """Return each study's x positions. Periods without times are evenly spaced in level order."""
    if len(times := [study.times for study in studies if study.times is not None]) == len(studies):
        return times
    periods = _list_periods(studies)
    return [np.array(list(map(periods.index, study.periods)), float) for study in studies]


def _mark_periods(
    canvas: Canvas, axes: Axes, studies: list[EventStudy], drawn_positions: FloatArray
) -> None:
    if any(study.times is None for study in studies):
        canvas.label_columns(axes, _list_periods(studies))
    elif studies[0].has_date_periods:
        marks.format_date_axis(axes)
    elif (drawn_positions % 1 == 0).all() and len(drawn_positions):
        label_width = (
            measure_max_width([f"{drawn_positions.min():g}", f"{drawn_positions.max():g}"]) + 0.15
        )
        axes.locator_params("x", integer=True, nbins=int((canvas.width - 1.35) / label_width))
