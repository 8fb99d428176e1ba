"""Plots of the response against one numeric column: one fit's curves, or one per spec."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes

from gramfit.arrays import FloatArray, IndexArray
from gramfit.design.encoded_block import EncodedBlock
from gramfit.design.plan import Design
from gramfit.inference.prediction import FittedRegression
from gramfit.passes.points import Points
from gramfit.report.figures import marks
from gramfit.report.figures.canvas import Canvas, CaptionedFigure, FigureOptions, LegendEntry
from gramfit.report.figures.dose_axis import DoseAxis
from gramfit.report.figures.marks import (
    BLUE,
    COLORS,
    GRAY,
    GREEN,
    MARKERS,
    RED,
    TEXT_COLOR,
    draw_points,
)
from gramfit.report.single_fit import SingleFit, predict_synthetic_rows

_GRID_POINTS = 250
_MAX_UNKNOWNS = 30


@dataclass(frozen=True)
class FitSlice:
    """A fit along numeric column `x`, at each level of `categories`. Other inputs are fixed."""

    fit: SingleFit
    x: str
    categories: list[str]

    @cached_property
    def levels(self) -> FloatArray:
        """The level combinations among the sampled rows, shape (combinations, categories)."""
        columns = [self.fit.points.inputs[name] for name in self.categories]
        return np.unique(np.array(columns).T, axis=0) if columns else np.zeros((1, 0))

    @cached_property
    def fixed_inputs(self) -> dict[str, float]:
        """The values of the other inputs: the median if numeric, and the mode if categorical."""
        numeric_columns, categories = self.fit.variables
        inputs, fixed_values = self.fit.points.inputs, {}
        for name in categories:
            levels, counts = np.unique(inputs[name], return_counts=True)
            fixed_values[name] = levels[counts.argmax()]
        fixed_values |= {
            name: np.quantile(inputs[name], 0.5, method="lower") for name in numeric_columns
        }
        return {
            name: value
            for name, value in fixed_values.items()
            if name not in (self.x, *self.categories)
        }

    @property
    def is_adjusted(self) -> bool:
        return bool(self.fixed_inputs or self.fit.design.layout.effects)

    def compute_coordinates(
        self, inputs: Mapping[str, FloatArray], observed: FloatArray, residuals: FloatArray
    ) -> tuple[FloatArray, FloatArray, IndexArray]:
        """Return each row's x, y and index into `levels`."""
        level_indices = np.full(len(observed), -1)
        for index, level in enumerate(self.levels):
            matches = [inputs[name] == value for name, value in zip(self.categories, level)]
            level_indices[np.logical_and.reduce(matches)] = index
        if self.is_adjusted:
            observed = self.fit.compute_adjusted_response(
                {**inputs, **self._build_constant_inputs(len(observed))}, residuals
            )
        return inputs[self.x], observed, level_indices

    def list_level_labels(self, options: FigureOptions) -> list[str]:
        """Return a legend label for each of `levels`; none without categories."""
        level_labels = [
            [
                format_level_label(options.names.get_label(category), level)
                for level in self.fit.design.encoder.schema.format_values(category, values)
            ]
            for category, values in zip(self.categories, self.levels.T)
        ]
        return [", ".join(level) for level in zip(*level_labels)]

    def locate_points(self, points: Points) -> tuple[FloatArray, FloatArray, IndexArray]:
        return self.compute_coordinates(points.inputs, points["observed"], points["residual"])

    def locate_block(self, encoded: EncodedBlock) -> tuple[FloatArray, FloatArray, IndexArray]:
        block = encoded.block
        inputs = {name: block.get_values(name) for name in (self.x, *self.categories)}
        observed = self.fit.design.encoder.evaluate_response(block, self.fit.regression.response)
        return self.compute_coordinates(inputs, observed, self.fit.evaluate_rows(encoded).residuals)

    def predict_curve(self, grid: FloatArray, level: FloatArray) -> dict[str, FloatArray]:
        constant_inputs = self._build_constant_inputs(
            len(grid), **dict(zip(self.categories, level))
        )
        return self.fit.predict({self.x: grid} | constant_inputs)

    def _build_constant_inputs(
        self, row_count: int, /, **overrides: float
    ) -> dict[str, FloatArray]:
        return {
            name: np.full(row_count, value)
            for name, value in (self.fixed_inputs | overrides).items()
        }


def format_level_label(category: str, level: str) -> str:
    """Return a legend label, prefixed with `category` if `level` is a number or a boolean."""
    is_bare = level in ("True", "False") or not any(map(str.isalpha, level))
    return f"{category} = {level}" if is_bare else level


def format_response_label(options: FigureOptions, fit: SingleFit) -> str:
    suffix = ", net of the fixed effects" if fit.design.layout.effects else ""
    return options.names.get_label(fit.response) + suffix


def draw_curves(
    options: FigureOptions,
    fit_slice: FitSlice,
    name: str = "fit",
    unknowns: pl.DataFrame | None = None,
) -> CaptionedFigure:
    """Draw the data and the fitted curves of `fit_slice`, with any calibration `unknowns`."""
    fit, categories, get_label = fit_slice.fit, fit_slice.categories, options.names.get_label
    schema, by = fit.design.encoder.schema, " and ".join(map(get_label, categories))
    labels = fit_slice.list_level_labels(options) or ["Fit"]
    title = f"{get_label(fit.response)} against {get_label(fit_slice.x)}" + (
        f", by {by}" if by else ""
    )
    canvas = Canvas(options, title, fit.sample_note, 4.5)
    y_label = (
        f"{get_label(fit.response)}, adjusted"
        if fit_slice.fixed_inputs
        else format_response_label(options, fit)
    )
    axes = canvas.add_full_panel(get_label(fit_slice.x), y_label)
    coordinates = list(map(fit_slice.locate_points, fit.point_sets))
    x, y, series = coordinates[0]
    axis = DoseAxis.from_values(fit.regression, np.concatenate([xs for xs, _, _ in coordinates]))
    axis.set_scale(axes)
    bins = fit.compute_binned_means(fit_slice.locate_block, float(np.median(x)))
    entries: list[LegendEntry] = []
    has_band = False
    for index, (level, label) in enumerate(zip(fit_slice.levels, labels)):
        color, row_mask = COLORS[index] if categories else RED, series == index
        zorder = 5 if row_mask.sum() <= 30 else 3
        data_artist = draw_points(
            axes,
            x[row_mask],
            y[row_mask],
            color if categories else BLUE,
            MARKERS[index],
            zorder=zorder,
        )
        x_values = np.concatenate([xs[levels == index] for xs, _, levels in coordinates])
        curve = fit_slice.predict_curve(grid := axis.build_grid(x_values, _GRID_POINTS), level)
        (line,) = axes.plot(grid, curve["prediction"], color=color, zorder=4)
        if np.isfinite(curve["conf_low"]).any():
            has_band = True
            marks.draw_band(axes, grid, curve["conf_low"], curve["conf_high"], color)
        entries += (
            [((data_artist, line), label)] if categories else [(data_artist, "Data"), (line, label)]
        )
        if index in bins:
            data_artist.set_alpha(0.18)
            means = marks.draw_binned_means(
                axes, bins[index], color if categories else TEXT_COLOR, MARKERS[index]
            )
            entries += [] if categories else [(means, marks.format_binned_label(fit))]
    if fit.held_out:
        crosses = marks.draw_holdout_points(
            axes, *coordinates[1][:2], TEXT_COLOR if categories else GREEN
        )
        entries.append((crosses, "Held out"))
    caption = f"The data and the fitted curve{'s' * (len(labels) > 1)}"
    caption += (
        f", with a {marks.format_confidence_level(fit)} confidence band." if has_band else "."
    )
    caption += marks.draw_error_bars(axes, fit, x, y)
    if fit.regression.instrumented:
        caption += " It follows the instruments, so it need not pass through the cloud."
    if fit_slice.fixed_inputs:
        caption += " The other predictors are held at their medians, or their commonest levels."
    if bins and categories:
        caption += f" The large marks are {marks.format_binned_label(fit).lower()}."
    marks.clamp_y_limits(axes, np.concatenate([ys for _, ys, _ in coordinates]))
    if unknowns is not None and unknowns.height and not (categories or fit_slice.is_adjusted):
        entries.append((_draw_unknowns(axes, fit_slice, unknowns.head(_MAX_UNKNOWNS)), "Unknowns"))
        caption += " The first unknowns are read off the curve, each with its interval."
    if schema.kinds[fit_slice.x] == "date":
        marks.format_date_axis(axes)
    canvas.add_legend(entries)
    return CaptionedFigure(name, caption, canvas)


def _draw_unknowns(axes: Axes, fit_slice: FitSlice, unknowns: pl.DataFrame) -> Any:
    """Draw guide lines from each unknown's response to the curve, and down to its estimate."""
    x, low, high = unknowns.select("prediction", "pred_low", "pred_high").to_numpy().T.astype(float)
    y = fit_slice.predict_curve(x, fit_slice.levels[0])["prediction"]
    left, bottom = axes.get_xlim()[0], axes.get_ylim()[0]
    axes.autoscale(False)
    axes.hlines(y, left, x, GREEN, ":", linewidth=0.8)
    axes.vlines(x, bottom, y, GREEN, ":", linewidth=0.8)
    axes.hlines(y, low, high, GREEN, linewidth=2, zorder=6)
    return draw_points(axes, x, y, GREEN, "D", markersize=4.5, zorder=7)


def draw_spec_curves(
    options: FigureOptions,
    fit: SingleFit,
    spec_fits: list[tuple[Design, FittedRegression]],
    note: str,
) -> CaptionedFigure | None:
    """Draw a curve for each of `spec_fits` over the data of `fit`, the best spec if any is."""
    numeric_columns, categories = fit.variables
    if categories or not (numeric_columns and fit.has_plottable_inputs):
        return None
    (name,), get_label = numeric_columns, options.names.get_label
    title = f"{get_label(fit.response)} against {get_label(name)}: each spec's curve"
    canvas = Canvas(options, title, f"{note} {fit.sample_note}".strip(), 4.8)
    axes = canvas.add_full_panel(get_label(name), get_label(fit.response))
    x, y = fit.points.inputs[name], fit.points["observed"]
    data = draw_points(
        axes, x, y, *((TEXT_COLOR,) if len(x) <= 30 else (GRAY,)), zorder=5 if len(x) <= 30 else 1
    )
    entries: list[LegendEntry] = [(data, "Data")]
    if holdout := fit.held_out:
        entries.append((_draw_holdout(axes, holdout.inputs[name], holdout["observed"]), "Held out"))
    x_values = np.concatenate([points.inputs[name] for points in fit.point_sets])
    axis = DoseAxis.from_values(fit.regression, x_values)
    axis.set_scale(axes)
    grid = axis.build_grid(x_values, _GRID_POINTS)
    for index, (design, spec_fit) in enumerate(spec_fits):
        is_best = bool(fit.metrics["best"]) and spec_fit.key == fit.regression.key
        predictions = predict_synthetic_rows(design, spec_fit, {name: grid}, _GRID_POINTS)[
            "prediction"
        ]
        # Adjacent curves may coincide; alternate dashes keep both visible.
        linestyle, zorder = ("-", 2) if is_best else ("--", 4) if index % 2 else ("-", 3)
        width = 3 if is_best else 1.2
        (line,) = axes.plot(
            grid, predictions, linestyle, color=COLORS[index], linewidth=width, zorder=zorder
        )
        entries.append((line, spec_fit.key.spec_label + " (best)" * is_best))
    caption = "The curve of each spec, over the data" + (
        " and the rows held out." if holdout else "."
    )
    caption += marks.draw_error_bars(axes, fit, x, y)
    marks.clamp_y_limits(
        axes, np.concatenate([points["observed"] for points in fit.point_sets]), 0.6
    )
    if fit.design.encoder.schema.kinds[name] == "date":
        marks.format_date_axis(axes)
    canvas.add_legend(entries)
    return CaptionedFigure("curves", caption, canvas)


def _draw_holdout(axes: Axes, x: FloatArray, y: FloatArray) -> Any:
    """Draw hold-out rows; as a line if they are noise-free, since they trace the true curve."""
    order = np.argsort(x)
    direction_changes = np.count_nonzero(np.diff(np.diff(y[order]) > 0))
    if len(x) >= 30 and direction_changes < len(x) / 10 and np.diff(x[order]).all():
        return axes.plot(x[order], y[order], color=TEXT_COLOR, alpha=0.2, linewidth=6, zorder=1)[0]
    return marks.draw_holdout_points(axes, x, y, GRAY)
