"""Estimates with their intervals: of one fit, or across specs or groups."""

from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, MaxNLocator

from gramfit.arrays import FloatArray, IndexArray
from gramfit.design.columns import INTERCEPT
from gramfit.report.figures.canvas import Canvas, CaptionedFigure, FigureOptions
from gramfit.report.figures.marks import BLUE, GRAY, draw_interval_bars, format_confidence_level
from gramfit.report.figures.text_layout import truncate_to_width
from gramfit.report.formatting import format_number
from gramfit.report.single_fit import SingleFit

MAX_TERMS, MAX_PANELS, MAX_LABELED_ROWS = 60, 6, 30
_ROW_HEIGHT = 0.22
_INTERVAL_COLUMNS = ("estimate", "conf_low", "conf_high")


def get_intervals(terms: pl.DataFrame) -> FloatArray:
    return terms.select(_INTERVAL_COLUMNS).to_numpy().T.astype(float)


def draw_whiskers(axes: Axes, rows: FloatArray, intervals: FloatArray) -> None:
    estimate, low, high = intervals
    draw_interval_bars(axes, rows, low, high, is_vertical=False, color=BLUE, linewidth=1.4)
    axes.plot(estimate, rows, "o", color=BLUE, markersize=4.5)
    axes.axvline(0, color=GRAY, linewidth=0.8)


def drop_intercept(terms: pl.DataFrame) -> pl.DataFrame:
    """Return the estimated `terms` without the intercept, unless it is the only one.

    Its magnitude would dominate the axis.
    """
    estimated = terms.filter(pl.col("estimate").is_not_null())
    slopes = estimated.filter(pl.col("term") != INTERCEPT)
    return slopes if slopes.height else estimated


def draw_coefficients(options: FigureOptions, fit: SingleFit) -> CaptionedFigure | None:
    if not (all_terms := drop_intercept(fit.terms)).height:
        return None
    terms = all_terms.head(MAX_TERMS)
    intervals, label = get_intervals(terms), "Estimate"
    magnitudes = np.nanmax(abs(intervals), axis=0)
    scales = (terms["standardized_estimate"] / terms["estimate"]).to_numpy()
    if magnitudes.max() > 30 * magnitudes.min() and np.isfinite(scales).all():
        intervals, label = (
            intervals * scales,
            "Standardised estimate (at right, in original units)",
        )
    note = (
        f"The first {MAX_TERMS} of {all_terms.height:,} terms."
        if all_terms.height > MAX_TERMS
        else ""
    )
    names = list(map(options.names.get_label, terms["term"]))
    title = f"Coefficients for {options.names.get_label(fit.response)}"
    canvas = draw_forest_plot(
        options, title, note, names, intervals, label, list(map(format_number, terms["estimate"]))
    )
    interval_text = (
        f" with {format_confidence_level(fit)} confidence intervals"
        if np.isfinite(intervals[1]).any()
        else ""
    )
    return CaptionedFigure("coefficients", f"The estimates{interval_text}.", canvas)


def draw_ratios(options: FigureOptions, fit: SingleFit, ratio_label: str) -> CaptionedFigure | None:
    """Draw a forest plot of exp(estimate) on a logarithmic axis."""
    if not (all_terms := drop_intercept(fit.terms)).height:
        return None
    terms = all_terms.head(MAX_TERMS)
    canvas = draw_forest_plot(
        options,
        f"{ratio_label}s for {options.names.get_label(fit.response)}",
        f"The first {MAX_TERMS} of {all_terms.height:,} terms." * (all_terms.height > MAX_TERMS),
        list(map(options.names.get_label, terms["term"])),
        get_intervals(terms),
        f"{ratio_label} (log scale)",
        list(map(format_number, terms["exp_estimate"])),
    )
    _label_log_ratios(canvas.figure.axes[0])
    interval_text = f" with {format_confidence_level(fit)} confidence intervals"
    caption = f"The {ratio_label.lower()}s{interval_text * bool(terms['conf_low'].count())}."
    return CaptionedFigure("coefficients", caption, canvas)


def _label_log_ratios(axes: Axes) -> None:
    """Label the x axis of `axes`, whose coordinates are logarithms, with round ratios."""
    low, high = np.clip(axes.get_xlim(), -230, 230)
    if high - low < np.log(12):
        ratios = np.asarray(
            MaxNLocator(6, steps=[1, 2, 5, 10]).tick_values(np.exp(low), np.exp(high))
        )
    elif high - low < np.log(500):
        ratios = np.outer(10.0 ** np.arange(-3, 4), [1, 2, 5]).ravel()
    else:
        ratios = 10.0 ** np.asarray(
            MaxNLocator(5, integer=True).tick_values(low / np.log(10), high / np.log(10))
        )
    ticks = np.log(ratios[ratios > 0])
    axes.set_xticks(ticks[(ticks >= low) & (ticks <= high)])
    axes.xaxis.set_major_formatter(FuncFormatter(lambda x, _: format_number(float(np.exp(x)))))


def draw_forest_plot(
    options: FigureOptions,
    title: str,
    note: str,
    names: list[str],
    intervals: FloatArray,
    label: str,
    remarks: list[str],
) -> Canvas:
    """Draw one row per interval, with `names` at the left and `remarks` at the right."""
    canvas = Canvas(options, title, note, max(_ROW_HEIGHT * len(names), 0.6) + 0.8, has_rows=True)
    left, right, height = (
        canvas.compute_label_margin(names),
        canvas.compute_label_margin(remarks),
        canvas.height - 0.8,
    )
    axes = canvas.add_panel((left, 0.1, canvas.width - left - right - 0.3, height), label)
    draw_whiskers(axes, np.arange(len(names)), intervals)
    canvas.label_rows(axes, names)
    for index, remark in enumerate(remarks):
        canvas.add_text(
            canvas.width - 0.12, 0.1 + height * (index + 0.5) / len(names), remark, ha="right"
        )
    return canvas


def describe_averaging(options: FigureOptions, terms: pl.DataFrame) -> str:
    """Return a note, with a leading space, that names any of `terms` that are averaged."""
    names = terms.filter("is_averaged")["term"].unique(maintain_order=True)
    labels = ", ".join(map(options.names.get_label, names))
    return f" Averaged over interacting categories: {labels}." if labels else ""


def draw_estimates_by_key(
    options: FigureOptions,
    terms: pl.DataFrame,
    key: str,
    noun: str,
    focus: list[str],
    note: str = "",
) -> CaptionedFigure | None:
    """Draw a panel per term, `focus` first, with an estimate for each value of column `key`."""
    if not (terms := drop_intercept(terms)).height:
        return None
    all_terms = sorted(
        terms["term"].unique(maintain_order=True), key=lambda term: term not in focus
    )
    names, labels = all_terms[:MAX_PANELS], terms[key].unique(maintain_order=True).to_list()
    note += (
        f" The first {MAX_PANELS} of {len(all_terms):,} terms."
        if len(all_terms) > MAX_PANELS
        else ""
    )
    note += describe_averaging(options, terms.filter(pl.col("term").is_in(names)))
    has_row_labels, panel_rows = len(labels) <= MAX_LABELED_ROWS, -(-len(names) // 2)
    response = options.names.get_label(terms["response"][0])
    title = f"Estimates by {noun}" if key == "response" else f"{response}: estimates by {noun}"
    row_labels = (
        list(map(options.names.get_label, labels))
        if has_row_labels and key == "response"
        else labels
    )
    height = panel_rows * (1.0 + (max(_ROW_HEIGHT * len(labels), 0.7) if has_row_labels else 1.8))
    canvas = Canvas(options, title, note.strip(), height, has_rows=True)
    left, gap = (
        (canvas.compute_label_margin(row_labels, 0.27), 0.4) if has_row_labels else (0.9, 0.95)
    )
    width, row_spacing = canvas.width - left - 0.25, canvas.height / panel_rows
    width = (width - gap) / 2 if len(names) > 1 else width
    for index, name in enumerate(names):
        box = (
            left + (index % 2) * (width + gap),
            0.35 + (index // 2) * row_spacing,
            width,
            row_spacing - 1.0,
        )
        heading = truncate_to_width(options.names.get_label(name), width - 0.4)
        canvas.add_text(box[0] + width, box[1] - 0.14, heading, ha="right", color=GRAY)
        term_rows = terms.filter(term=name)
        if has_row_labels:
            axes = canvas.add_panel(box, "Estimate")
            draw_whiskers(
                axes, np.array(list(map(labels.index, term_rows[key]))), get_intervals(term_rows)
            )
            canvas.label_rows(axes, [""] * len(labels) if index % 2 else row_labels)
        else:
            draw_ranked_intervals(
                canvas.add_panel(box, "Rank", "Estimate"), get_intervals(term_rows.sort("estimate"))
            )
    order_text = "" if has_row_labels else ", in order of size"
    return CaptionedFigure(
        "estimates", f"Each term's estimate and interval by {noun}{order_text}.", canvas
    )


def draw_ranked_intervals(axes: Any, intervals: FloatArray, max_count: int = 400) -> None:
    """Draw sorted `intervals` by rank: at most `max_count` of them, evenly spaced."""
    ranks = select_spaced_indices(intervals.shape[1], max_count)
    estimate, low, high = intervals[:, ranks]
    axes.vlines(
        ranks + 1, low, high, color=BLUE, alpha=0.3, linewidth=min(max(150 / len(ranks), 0.6), 2.5)
    )
    axes.plot(ranks + 1, estimate, "o", color=BLUE, markersize=4 if len(ranks) < 50 else 1.8)
    axes.xaxis.set_major_locator(MaxNLocator(4, integer=True, steps=[1, 2, 5, 10]))
    # A few tiny groups must not set the scale.
    bottom, top = np.quantile(estimate, [0.01, 0.99] if len(ranks) > 100 else [0, 1])
    widths = (high - low)[np.isfinite(high - low)]
    padding = max(0.3 * (top - bottom), np.median(widths) if len(widths) else 0)
    limits = axes.get_ylim()
    if padding > 0:
        axes.set_ylim(max(limits[0], bottom - padding), min(limits[1], top + padding))
    if axes.get_ylim()[0] < 0 < axes.get_ylim()[1]:
        axes.axhline(0, color=GRAY, linewidth=0.8)


def select_spaced_indices(size: int, max_count: int) -> IndexArray:
    """Return at most `max_count` evenly spaced indices into a sequence of length `size`."""
    return np.unique(np.linspace(0, size - 1, min(size, max_count)).round().astype(int))
