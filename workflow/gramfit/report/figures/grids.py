"""Figures of a grid: error curves along a key, penalty paths, and specification curves."""

from collections import Counter
from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullLocator

from gramfit.arrays import FloatArray
from gramfit.config.placeholders import format_grid_value
from gramfit.config.spec import Spec
from gramfit.report.figures.canvas import Canvas, CaptionedFigure, FigureOptions, LegendEntry
from gramfit.report.figures.estimates import (
    describe_averaging,
    draw_ranked_intervals,
    drop_intercept,
    get_intervals,
    select_spaced_indices,
)
from gramfit.report.figures.marks import (
    BLUE,
    COLORS,
    GRAY,
    GREEN,
    LIGHT_GRAY,
    MARKERS,
    RED,
    TEXT_COLOR,
)
from gramfit.report.formatting import format_number
from gramfit.text import format_count

_ERROR_METRICS = {
    "rmse": ("Training", BLUE),
    "cv_rmse": ("Cross-validation", RED),
    "holdout_rmse": ("Hold-out", GREEN),
}
_MAX_SPECS, _MAX_CHOICES = 256, 30
_MAX_LABELED_PATHS, _MAX_PATHS = 7, 60


def draw_error_curves(
    options: FigureOptions, key: str, values: FloatArray, metrics: pl.DataFrame, note: str
) -> CaptionedFigure:
    """Draw the RMSEs against grid key `key`. `metrics` has a row per entry of sorted `values`."""
    canvas = Canvas(
        options, f"{options.names.get_label(metrics['response'][0])}: error against {key}", note
    )
    is_deviance = metrics["deviance"].count() > 0
    if is_deviance:  # the training deviance is a weighted sum, and so on another scale
        metrics = metrics.with_columns(
            rmse=pl.lit(None, pl.Float64), cv_rmse="cv_deviance", holdout_rmse="holdout_deviance"
        )
        if not metrics["cv_rmse"].count() + metrics["holdout_rmse"].count():
            metrics = metrics.with_columns(rmse=pl.col("deviance") / pl.col("n"))
    y_label = "Mean deviance" if is_deviance else "Root mean squared error"
    axes = canvas.add_full_panel(key, y_label)
    entries: list[LegendEntry] = []
    for marker, (column, (label, color)) in zip(MARKERS, _ERROR_METRICS.items()):
        if metrics[column].count():
            shown_marker = marker if len(values) <= 40 else ""
            y = metrics[column].to_numpy()
            (line,) = axes.plot(values, y, marker=shown_marker, markersize=5, color=color)
            entries.append((line, label))
    entries += _mark_best(axes, key, values, metrics)
    errors = metrics.select(_ERROR_METRICS.keys()).to_numpy()
    if np.nanmax(errors, initial=0) > 100 * np.nanmedian(errors) > 0:
        axes.set_yscale("log", nonpositive="mask")
        _format_log_ticks(axes.yaxis)
    _set_x_scale(axes, values)
    canvas.add_legend(entries)
    return CaptionedFigure(
        "errors", f"The error on the rows fitted, and on any held out, along {key}.", canvas
    )


def _mark_best(
    axes: Axes, key: str, values: FloatArray, metrics: pl.DataFrame
) -> list[LegendEntry]:
    if len(best := values[metrics["best"].fill_null(False).to_numpy()]) != 1:
        return []
    line = axes.axvline(best[0], color=GRAY, linestyle=":")
    return [(line, f"Best: {key} = {format_number(float(best[0]), 3)}")]


def draw_penalty_path(
    options: FigureOptions,
    penalty: str,
    key: str,
    values: FloatArray,
    metrics: pl.DataFrame,
    terms: pl.DataFrame,
    note: str,
) -> CaptionedFigure:
    """Draw the "ridge" or "lasso" `penalty` path. `metrics` has a row per sorted `values` entry."""
    specs, magnitude = metrics["spec"].to_list(), pl.col("standardized_estimate")
    terms = drop_intercept(terms.filter(pl.col("spec").is_in(specs)))
    # Label the terms with the largest summed magnitude along the path.
    magnitudes = (
        terms.group_by("term", maintain_order=True).agg(magnitude.abs().sum()).filter(magnitude > 0)
    )
    names = magnitudes.sort(magnitude, descending=True, maintain_order=True)["term"]
    note += " Grey: the smaller terms." if len(names) > _MAX_LABELED_PATHS else ""
    note += f" The largest {_MAX_PATHS} of {len(names):,}." if len(names) > _MAX_PATHS else ""
    title = f"{options.names.get_label(metrics['response'][0])}: {penalty} path"
    canvas = Canvas(options, title, note.strip(), 4.7)
    axes = canvas.add_full_panel(key, "Standardised estimate")
    entries: list[LegendEntry] = []
    for index, name in enumerate(names.head(_MAX_PATHS)):
        path = dict(terms.filter(term=name).select("spec", magnitude).rows())
        y = np.array([path.get(spec) for spec in specs], float)
        if index < _MAX_LABELED_PATHS:
            marker_style: dict[str, Any] = {
                "marker": MARKERS[index],
                "markevery": len(specs) // 15 + 1,
            }
            (line,) = axes.plot(values, y, color=COLORS[index], markersize=4, **marker_style)
            entries.append((line, options.names.get_label(name)))
        else:
            axes.plot(values, y, color=LIGHT_GRAY, linewidth=0.8, zorder=1)
    axes.axhline(0, color=GRAY, linewidth=0.8)
    _set_x_scale(axes, values)
    caption = "How the penalty shrinks each coefficient."
    if best_entries := _mark_best(axes, key, values, metrics):
        nonzero_count = terms.filter(
            pl.col("estimate") != 0, spec=metrics.filter("best")["spec"][0]
        ).height
        caption += (
            f" The best keeps {format_count(nonzero_count, 'term')}." if penalty == "lasso" else ""
        )
    if entries + best_entries:
        canvas.add_legend(entries + best_entries)
    return CaptionedFigure(f"{penalty}_path", caption, canvas)


def _set_x_scale(axes: Axes, values: FloatArray) -> None:
    positive = values[values > 0]
    if len(positive) > 1 and values.min() >= 0 and positive.max() >= 100 * positive.min():
        if values.min() > 0:
            axes.set_xscale("log")
        else:
            axes.set_xscale("symlog", linthresh=positive.min())
            axes.set_xlim(-0.3 * positive.min(), 1.5 * positive.max())
        _format_log_ticks(axes.xaxis)
    elif (values == np.rint(values)).all():
        axes.xaxis.set_major_locator(MaxNLocator(9, integer=True))


def _format_log_ticks(axis: Any) -> None:
    """Use plain-text tick labels. The default needs mathtext, which is off for users' names."""
    axis.set_major_formatter(
        FuncFormatter(
            lambda value, _: format_number(float(value)) if value < 1e5 else f"{value:.0e}"
        )
    )
    axis.set_minor_locator(NullLocator())


def draw_specification_curve(
    options: FigureOptions, specs: dict[int, Spec], terms: pl.DataFrame, focus_names: list[str]
) -> CaptionedFigure | None:
    """Draw one term's estimates above each spec's choices: from `focus_names`, or the commonest."""
    if not (terms := drop_intercept(terms)).height:
        return None
    counts = Counter(terms["term"].to_list())
    term = max(counts, key=lambda name: (name in focus_names, counts[name]))
    focus_estimates = terms.filter(term=term).sort("estimate", maintain_order=True)
    focus, response = options.names.get_label(term), options.names.get_label(terms["response"][0])
    ranks = select_spaced_indices(focus_estimates.height, _MAX_SPECS)
    choices_by_rank = {
        int(rank): _list_choices(specs[focus_estimates["spec"][int(rank)]]) for rank in ranks
    }
    all_choices = dict.fromkeys(choice for spec in specs.values() for choice in _list_choices(spec))
    drawn_choices = {choice for spec_choices in choices_by_rank.values() for choice in spec_choices}
    choices = sorted(filter(drawn_choices.__contains__, all_choices), key=lambda c: c[0])[
        :_MAX_CHOICES
    ]
    names = [options.names.get_label(name) for _, name in choices] or [""]
    note = (
        f"{len(ranks)} of {focus_estimates.height:,} specs, evenly spaced."
        if len(ranks) < focus_estimates.height
        else ""
    )
    note += f" The first {_MAX_CHOICES} choices." if len(drawn_choices) > _MAX_CHOICES else ""
    note += describe_averaging(options, focus_estimates)
    lower_height, title = (
        0.2 * len(names) + 0.1,
        f"{response}: the estimate of {focus} in each spec",
    )
    canvas = Canvas(options, title, note, 3.2 + lower_height, has_rows=True)
    left, split = (
        max(canvas.compute_label_margin(names, 0.35), 1.05),
        canvas.height - lower_height - 0.7,
    )
    upper_axes = canvas.add_panel(
        (left, 0.2, canvas.width - left - 0.25, split - 0.3), y="Estimate"
    )
    draw_ranked_intervals(upper_axes, get_intervals(focus_estimates), _MAX_SPECS)
    upper_axes.set_xticks([])
    box = (left, split, canvas.width - left - 0.25, lower_height)
    axes = canvas.add_panel(box, "Specs, in order of the estimate")
    marker_positions = [
        (rank + 1, row)
        for rank in choices_by_rank
        for row, choice in enumerate(choices)
        if choice in choices_by_rank[rank]
    ]
    marker = "s" if len(ranks) <= 50 else "|"
    axes.plot(
        *np.reshape(marker_positions, (-1, 2)).T,
        marker,
        color=TEXT_COLOR,
        markersize=5 if marker == "s" else 8,
    )
    axes.set_xlim(upper_axes.get_xlim())
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    canvas.label_rows(axes, names)
    caption = (
        f"The estimate of {focus} and its interval in each spec. The marks show what each includes."
    )
    return CaptionedFigure("specifications", caption, canvas)


def _list_choices(spec: Spec) -> list[tuple[int, str]]:
    """Return a (key index, label) pair for each grid choice of `spec`."""
    return [
        (index, choice)
        for index, (key, value) in enumerate(spec.grid_values.items())
        for choice in (
            map(format_grid_value, value)
            if isinstance(value, list)
            else [f"{key} = {format_grid_value(value) or 'none'}"]
        )
    ]
