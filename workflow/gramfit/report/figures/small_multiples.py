"""The data and the fitted curves of each `by` group, in panels that share their axes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from matplotlib import ticker
from matplotlib.axes import Axes

from gramfit.arrays import FloatArray
from gramfit.design.plan import Design
from gramfit.design.regression import Regression
from gramfit.design.variables import list_numeric_columns
from gramfit.inference.fitted_model import FittedModel
from gramfit.inference.prediction import FittedRegression
from gramfit.passes.base import run_pass
from gramfit.passes.group_points import GROUP, MAX_GROUP_POINTS, OBSERVED, GroupPointsPass
from gramfit.report.figures import marks
from gramfit.report.figures.canvas import Canvas, CaptionedFigure, FigureOptions
from gramfit.report.figures.curves import format_level_label
from gramfit.report.figures.dose_axis import DoseAxis
from gramfit.report.figures.marks import BLUE, COLORS, MARKERS, RED
from gramfit.report.figures.text_layout import truncate_to_width, wrap_to_width
from gramfit.report.single_fit import depends_on_time_zone, predict_synthetic_rows

MAX_PANELS = 24
_GRID_POINTS = 120
_LEFT_MARGIN, _RIGHT_MARGIN, _BOTTOM_MARGIN = 1.05, 0.3, 0.75  # in inches
_COLUMN_GAP, _TITLE_HEIGHT = 0.3, 0.3


@dataclass(frozen=True)
class PanelSeries:
    """The points and the fitted curve of one level in one panel."""

    level_index: int
    x: FloatArray
    y: FloatArray
    grid: FloatArray
    curve: dict[str, FloatArray]  # prediction, conf_low and conf_high along `grid`


def draw_group_fits(
    options: FigureOptions, model: FittedModel, regression: Regression
) -> CaptionedFigure | None:
    """Draw the first groups of `regression`; None unless it has exactly one numeric predictor."""
    design_index, design = next(
        (index, solved.design)
        for index, solved in enumerate(model.solved_designs)
        if any(candidate.key == regression.key for candidate in solved.design.regressions)
    )
    encoder, formula, get_label = design.encoder, regression.formula, options.names.get_label
    numeric_columns = list_numeric_columns(formula.factors, encoder)
    if len(numeric_columns) != 1 or formula.effects or formula.offset:
        return None
    if depends_on_time_zone(design, regression):
        return None
    (x_name,) = numeric_columns
    categories = [name for name in formula.input_columns if name != x_name]
    group_indices = np.arange(min(design.group_count, MAX_PANELS))
    points = run_pass(GroupPointsPass(design, regression, group_indices)).drop_nans()
    levels = sorted(set(zip(*map(points.get_column, categories)))) or [()]
    if points.is_empty() or len(levels) > len(COLORS):
        return None
    fitted = next(
        candidate
        for candidate in model.list_fitted_regressions(design_index)
        if candidate.key == regression.key
    )
    x = points[x_name].to_numpy()
    axis = DoseAxis.from_values(regression, x)
    by = ", ".join(map(get_label, encoder.by))
    panels: list[tuple[str, list[PanelSeries]]] = []
    for (group_index,), rows in sorted(points.partition_by(GROUP, as_dict=True).items()):
        series = [
            _compute_series(design, fitted, level_rows, x_name, index, axis)
            for index, level in enumerate(levels)
            if (level_rows := _select_level(rows, categories, level)).height
        ]
        panels.append((format_level_label(by, encoder.group_labels[group_index]), series))
    notes = []
    if design.group_count > MAX_PANELS:
        notes.append(f"The first {MAX_PANELS} of {design.group_count:,} groups.")
    if points.group_by(GROUP).len()["len"].max() == MAX_GROUP_POINTS:
        notes.append(f"Points: a random sample of up to {MAX_GROUP_POINTS} rows of each group.")
    level_labels = [
        ", ".join(
            format_level_label(
                get_label(name), encoder.schema.format_values(name, np.array([value]))[0]
            )
            for name, value in zip(categories, level)
        )
        for level in levels
    ]
    x_label, y_label = get_label(x_name), get_label(regression.response.name)
    canvas = draw_panels(
        options, f"{y_label} against {x_label}, by {by}", " ".join(notes), panels, level_labels
    )
    label_axes(canvas, x_label, y_label)
    for axes in canvas.figure.axes:
        format_x_axis(axes, axis, encoder.schema.kinds[x_name] == "date")
    share_limits(canvas.figure.axes, points[OBSERVED].to_numpy(), x)
    caption = "Each group's data and fit, on shared axes"
    if any(np.isfinite(series.curve["conf_low"]).any() for _, panel in panels for series in panel):
        caption += f", with a {100 * regression.spec.confidence:g}% confidence band"
    return CaptionedFigure("fit", f"{caption}.", canvas)


def _select_level(
    rows: pl.DataFrame, categories: list[str], level: Sequence[float]
) -> pl.DataFrame:
    for name, value in zip(categories, level):
        rows = rows.filter(rows[name] == value)
    return rows


def _compute_series(
    design: Design,
    fitted: FittedRegression,
    rows: pl.DataFrame,
    x_name: str,
    level_index: int,
    axis: DoseAxis,
) -> PanelSeries:
    """Return the series of `rows`, which share a group and a level of every category."""
    x = rows[x_name].to_numpy()
    grid = axis.build_grid(x, _GRID_POINTS)
    first_row = rows.row(0, named=True)
    inputs = {name: np.full(len(grid), value) for name, value in first_row.items()}
    curve = predict_synthetic_rows(
        design, fitted, inputs | {x_name: grid}, len(grid), first_row[GROUP]
    )
    return PanelSeries(level_index, x, rows[OBSERVED].to_numpy(), grid, curve)


def draw_panels(
    options: FigureOptions,
    title: str,
    note: str,
    panels: Sequence[tuple[str, list[PanelSeries]]],
    level_labels: Sequence[str],
) -> Canvas:
    """Draw a grid of `panels`, each with its title. Only the outer panels have tick labels."""
    column_count = len(panels) if len(panels) <= 3 else min(math.ceil(len(panels) ** 0.5), 4)
    row_count = math.ceil(len(panels) / column_count)
    has_levels = len(level_labels) > 1
    legend_height = 0.21 * math.ceil(len(level_labels) / 2) + 0.1 if has_levels else 0
    height = max(1.35 * row_count, 3.0 if row_count == 1 else 3.8) + _BOTTOM_MARGIN + legend_height
    canvas = Canvas(options, title, note, height, has_rows=True)
    artists = {}
    is_sparse = all(len(series.x) <= 30 for _, series_list in panels for series in series_list)
    for _, series_list in panels:
        axes = canvas.add_panel((0, 0, 1, 1))
        for series in series_list:
            color = COLORS[series.level_index] if has_levels else RED
            points = marks.draw_points(
                axes,
                series.x,
                series.y,
                color if has_levels else BLUE,
                MARKERS[series.level_index],
                markersize=4 if is_sparse else 2.5,
                alpha=0.9 if is_sparse else 0.55,
            )
            (line,) = axes.plot(series.grid, series.curve["prediction"], color=color, zorder=4)
            marks.draw_band(
                axes, series.grid, series.curve["conf_low"], series.curve["conf_high"], color
            )
            artists[series.level_index] = points, line
    top = 0.0
    if has_levels:
        top = canvas.add_legend(
            [(artists[index], level_labels[index]) for index in sorted(artists)]
        )
    width = (canvas.width - _LEFT_MARGIN - _RIGHT_MARGIN + _COLUMN_GAP) / column_count - _COLUMN_GAP
    row_height = (canvas.height - top - _BOTTOM_MARGIN) / row_count
    for index, (axes, (panel_title, _)) in enumerate(zip(canvas.figure.axes, panels)):
        row, column = divmod(index, column_count)
        left = _LEFT_MARGIN + column * (width + _COLUMN_GAP)
        panel_top = top + row * row_height + _TITLE_HEIGHT
        canvas.move_panel(axes, (left, panel_top, width, row_height - _TITLE_HEIGHT))
        canvas.add_text(left, panel_top - 0.1, truncate_to_width(panel_title, width))
        axes.locator_params("y", nbins=max(int(row_height / 0.4), 4))
        if column:
            axes.yaxis.set_major_formatter(ticker.NullFormatter())
        if index + column_count < len(panels):
            axes.xaxis.set_major_formatter(ticker.NullFormatter())
    return canvas


def label_axes(canvas: Canvas, x_label: str, y_label: str) -> None:
    width = canvas.width - _LEFT_MARGIN - _RIGHT_MARGIN
    height = canvas.height - _BOTTOM_MARGIN
    canvas.add_text(
        _LEFT_MARGIN + width / 2, height + 0.5, wrap_to_width(x_label, width - 1.3), ha="center"
    )
    canvas.add_text(
        0.25, height / 2 + 0.15, wrap_to_width(y_label, height - 0.4), ha="center", rotation=90
    )


def format_x_axis(axes: Axes, axis: DoseAxis, is_date: bool) -> None:
    """Set the scale and the ticks of the x axis, without labeling an inner panel."""
    formatter = axes.xaxis.get_major_formatter()
    axis.set_scale(axes)
    if is_date:
        marks.format_date_axis(axes, min_tick_limit=3)
    if isinstance(formatter, ticker.NullFormatter):
        axes.xaxis.set_major_formatter(formatter)


def share_limits(panels: Sequence[Axes], y: FloatArray, x: FloatArray) -> None:
    """Give `panels` the limits that hold all their data. A band may be cut off far beyond `y`."""
    bounds = np.array([axes.dataLim.intervaly for axes in panels])
    corners = [(x.min(), bounds.min()), (x.max(), bounds.max())]
    for axes in panels:
        axes.update_datalim(corners)
        axes.autoscale_view()
        marks.clamp_y_limits(axes, y, 0.3)
