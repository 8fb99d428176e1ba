"""Marginal means with their intervals, over the data: an interaction plot."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gramfit import limits
from gramfit.arrays import FloatArray
from gramfit.design.variables import Grouping, find_groupings
from gramfit.formula.evaluator import Evaluator
from gramfit.inference.marginal_means import MarginalMeans, list_level_labels
from gramfit.passes.base import run_pass
from gramfit.passes.covariate_statistics import CovariateStatistics, CovariateStatisticsPass
from gramfit.report.figures import marks
from gramfit.report.figures.canvas import Canvas, CaptionedFigure, FigureOptions, LegendEntry
from gramfit.report.figures.curves import format_level_label
from gramfit.report.figures.marks import COLORS, MARKERS, draw_points
from gramfit.report.figures.text_layout import measure_max_width
from gramfit.report.single_fit import SingleFit, build_synthetic_block

_MAX_LEVELS, _MAX_COLUMNS = min(60, limits.MAX_COMPARED_LEVELS), 24


@dataclass(frozen=True)
class _CellMeans(MarginalMeans):
    """Marginal means whose categories may include numeric two-level indicators."""

    categories: list[Grouping]

    @cached_property
    def _groupings(self) -> list[Grouping]:
        return self.categories


def list_groupings(fit: SingleFit) -> list[Grouping]:
    """Return the categorical inputs of `fit`, including numeric indicators, in formula order."""
    groupings = find_groupings(fit.regression.formula.factors, fit.design.encoder)
    for name in set(fit.variables[1]) - {grouping.source for grouping in groupings}:
        if fit.design.encoder.schema.kinds[name] == "number":
            values = np.unique(fit.points.inputs[name])
            labels = fit.design.encoder.schema.format_values(name, values)
            groupings.append(Grouping(name, dict(zip(values.tolist(), labels)), (name,)))
    inputs = fit.regression.formula.input_columns

    def get_input_index(grouping: Grouping) -> int:
        return inputs.index(
            grouping.source if isinstance(grouping.source, str) else grouping.source.columns[0]
        )

    return sorted(groupings, key=get_input_index)


def draw_cell_means(
    options: FigureOptions, fit: SingleFit, groupings: list[Grouping], name: str
) -> CaptionedFigure | None:
    """Draw the means by one or two `groupings`, for a fit whose config has no `means`."""
    if fit.design.layout.effects or not groupings:
        return None
    if len(groupings) > 1 and len(groupings[1].levels) > len(COLORS):
        groupings = groupings[::-1] if len(groupings[1].levels) <= _MAX_LEVELS else groupings[:1]
    if len(groupings) > 1 and len(groupings[1].levels) > len(COLORS):
        groupings = groupings[:1]
    statistics_pass = CovariateStatisticsPass(fit.solved, (), needs_smearing=False, has_means=True)
    needs_pass = fit.variables[0] or statistics_pass.crossings
    statistics = run_pass(statistics_pass) if needs_pass else CovariateStatistics(np.ones(1))
    marginal_means = _CellMeans(
        fit.fit_result,
        fit.batch_index,
        statistics,
        groupings[:1],
        groupings[1:],
        list_groupings(fit),
    )
    return draw_interaction_plot(options, fit, marginal_means, name)


def draw_interaction_plot(
    options: FigureOptions, fit: SingleFit, marginal_means: MarginalMeans, name: str
) -> CaptionedFigure | None:
    """Draw the first category along an axis, with a line for each level of the others."""
    axis_grouping, *line_groupings = [*marginal_means.compared, *marginal_means.within]
    levels, lines = list(axis_grouping.levels.values()), list_level_labels(line_groupings)
    if (
        len(levels) > _MAX_LEVELS
        or len(lines) > len(COLORS)
        or np.isnan(marginal_means.means.estimates).all()
    ):
        return None
    statistics = marginal_means.compute_means()
    keys = ("estimate", "conf_low", "conf_high")
    estimates, lows, highs = (statistics[key].reshape(len(lines), -1) for key in keys)
    response = options.names.get_label(fit.response)
    names = [
        options.names.get_label(grouping.aliases[0])
        for grouping in (axis_grouping, *line_groupings)
    ]
    title = f"Mean {response} by {' and '.join(names)}"
    # Levels go on the y axis if their labels would not fit along the x axis.
    is_vertical = (
        len(levels) <= _MAX_COLUMNS
        and (measure_max_width(levels) + 0.08) * len(levels) < options.width - 1.35
    )
    if is_vertical:
        canvas = Canvas(options, title, fit.sample_note, 4.3 + 0.4 * bool(line_groupings))
        axes = canvas.add_full_panel(names[0], response)
    else:
        height = (
            max(len(levels) * (0.13 + 0.04 * len(lines)), 2.4) + 0.9 + 0.6 * bool(line_groupings)
        )
        canvas = Canvas(options, title, fit.sample_note, height, has_rows=True)
        left = canvas.compute_label_margin(levels)
        axes = canvas.add_panel(
            (left, 0.2, canvas.width - left - 0.3, canvas.height - 0.9), response
        )
    axis_order = slice(None, None, 1 if is_vertical else -1)
    line_indices, y = _compute_level_indices(fit, line_groupings), fit.points["observed"]
    offsets = (np.arange(len(lines)) - (len(lines) - 1) / 2) * 0.6 / len(lines)
    jitter = np.random.default_rng(0).uniform(-1, 1, len(y)) * 0.2 / len(lines)
    x = (
        _compute_level_indices(fit, [axis_grouping])
        + jitter
        + np.interp(line_indices, np.arange(len(lines)), offsets)
    )
    entries: list[LegendEntry] = []
    for index, label in enumerate(format_level_label(", ".join(names[1:]), line) for line in lines):
        row_mask, color, positions = (
            line_indices == index,
            COLORS[index],
            np.arange(len(levels)) + offsets[index],
        )
        point_x, point_y = (x[row_mask], y[row_mask])[axis_order]
        draw_points(axes, point_x, point_y, color, MARKERS[index], alpha=0.25)
        caps = {"marker": "_" if is_vertical else "", "markersize": 10, "markeredgewidth": 1.3}
        marks.draw_interval_bars(
            axes, positions, lows[index], highs[index], is_vertical, color=color, zorder=4, **caps
        )
        style: dict[str, Any] = {"marker": MARKERS[index], "markersize": 6.5, "zorder": 5}
        style |= {"markeredgewidth": 0, "linewidth": 1 if line_groupings and is_vertical else 0}
        entries.append(
            (axes.plot(*(positions, estimates[index])[axis_order], color=color, **style)[0], label)
        )
    if line_groupings:
        canvas.add_legend(entries)
    (canvas.label_columns if is_vertical else canvas.label_rows)(axes, levels)
    interval_text = (
        f" with {marks.format_confidence_level(fit)} confidence intervals"
        if np.isfinite(lows).any()
        else ""
    )
    caption = f"The marginal means{interval_text}, over the data."
    return CaptionedFigure(
        name, caption + marks.draw_error_bars(axes, fit, x, y, is_vertical), canvas
    )


def _compute_level_indices(fit: SingleFit, groupings: list[Grouping]) -> FloatArray:
    """Return the index of each point's level combination of `groupings`; NaN if it is unknown."""
    block = build_synthetic_block(fit.design, fit.points.inputs, len(fit.points))
    indices = np.zeros(len(block))
    for grouping in groupings[::-1]:
        if isinstance(source := grouping.source, str):
            keys = block.get_key_values(source)
        else:
            keys = Evaluator(block, fit.design.encoder.transforms).evaluate_level_keys(source.node)
        index_by_level = {value: index for index, value in enumerate(grouping.levels)}
        indices = indices * len(index_by_level) + [
            index_by_level.get(key, np.nan) for key in keys.tolist()
        ]
    return indices
