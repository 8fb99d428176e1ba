"""Figures of a screen: a volcano plot, the p-value histogram, and the top hits."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
from matplotlib.axes import Axes

from gramfit.arrays import BoolArray, FloatArray, IndexArray
from gramfit.report.figures.canvas import Canvas, CaptionedFigure, FigureOptions, LegendEntry
from gramfit.report.figures.estimates import draw_forest_plot, get_intervals
from gramfit.report.figures.marks import BLUE, GRAY, RED, draw_points
from gramfit.report.figures.text_layout import measure_text_width, truncate_to_width
from gramfit.report.formatting import format_number
from gramfit.report.hits import find_key_columns, get_common_contrast
from gramfit.text import format_count

_TOP_HIT_COUNT, _MAX_LABELED_HITS, _HISTOGRAM_BINS = 20, 8, 20
_GRID_CELLS = 300  # grid cells per axis; only one point is drawn in each cell
_LOG_P_LABEL = "−log₁₀ p"


@dataclass(frozen=True)
class ScreenFigures:
    """The figures of one screen."""

    screen: pl.DataFrame  # the smallest p-value first
    significance_level: float  # below which an adjusted p-value is a hit

    def iter_draw_functions(self) -> Iterator[Callable[[FigureOptions], CaptionedFigure]]:
        yield self._draw_volcano if self._has_estimates else self._draw_quantiles
        yield from (self._draw_histogram, self._draw_top_hits)

    @cached_property
    def tests(self) -> pl.DataFrame:
        return self.screen.filter(pl.col("p_value").is_finite()).fill_nan(None)

    @cached_property
    def key_columns(self) -> list[str]:
        """The columns that identify a fit."""
        return find_key_columns(self.tests)

    @property
    def _has_estimates(self) -> bool:
        """Whether all tests have an estimate. A joint test of several columns has none."""
        return self.tests["estimate"].null_count() == 0

    @cached_property
    def _negative_log_p(self) -> FloatArray:
        return np.asarray(-np.log10(np.maximum(self.tests["p_value"].to_numpy(), 1e-300)))

    def _label_estimates(self, options: FigureOptions) -> str:
        term = (
            ""
            if "term" in self.key_columns
            else f" of {options.names.get_label(self.tests['term'][0])}"
        )
        contrast = get_common_contrast(self.tests)
        return f"Estimate{term}: {contrast}" if contrast else f"Estimate{term}"

    def _list_fit_labels(self, options: FigureOptions, max_count: int) -> list[str]:
        keys = self.tests.head(max_count).select(self.key_columns).rows()
        return [" · ".join(map(options.names.get_label, filter(None, fit))) for fit in keys]

    def _describe_tests(self, options: FigureOptions) -> str:
        prepositions = {"term": "of", "response": "on"}.items()
        qualifiers = (
            f" {preposition} {options.names.get_label(self.tests[key][0])}"
            for key, preposition in prepositions
            if key not in self.key_columns
        )
        return format_count(self.tests.height, "test") + "".join(qualifiers)

    def _draw_volcano(self, options: FigureOptions) -> CaptionedFigure:
        canvas = Canvas(options, self._describe_tests(options), height=4.8)
        axes = canvas.add_full_panel(self._label_estimates(options), _LOG_P_LABEL)
        axes.axvline(0, color=GRAY, linewidth=0.8)
        self._draw_scatter(options, canvas, axes, self.tests["estimate"].to_numpy())
        return CaptionedFigure(
            "volcano", "Each fit's estimate, and how small its p-value is.", canvas
        )

    def _draw_quantiles(self, options: FigureOptions) -> CaptionedFigure:
        canvas = Canvas(options, self._describe_tests(options), height=4.8)
        axes = canvas.add_full_panel(f"{_LOG_P_LABEL} that chance would give", _LOG_P_LABEL)
        expected = -np.log10((np.arange(self.tests.height) + 0.5) / self.tests.height)
        axes.plot([0, expected[0]], [0, expected[0]], color=GRAY, linewidth=0.8)
        self._draw_scatter(options, canvas, axes, expected)
        caption = (
            "A term of several columns has no one estimate, so its p-values are set against those "
            "of chance alone, which would follow the line."
        )
        return CaptionedFigure("quantiles", caption, canvas)

    def _draw_scatter(
        self, options: FigureOptions, canvas: Canvas, axes: Axes, x: FloatArray
    ) -> None:
        y, is_hit = (
            self._negative_log_p,
            self.tests["p_adjusted"].to_numpy() < self.significance_level,
        )
        hit_label = f"Adjusted p < {self.significance_level:g} ({is_hit.sum():,})"
        entries: list[LegendEntry] = []
        for row_mask, color, label in ((is_hit, RED, hit_label), (~is_hit, BLUE, "Others")):
            drawn_indices = np.flatnonzero(row_mask)[_thin_points(x, y, row_mask)]
            size = 5.5 if len(x) <= 100 else 4 if color == RED else 3
            entries.append(
                (
                    draw_points(
                        axes, x[drawn_indices], y[drawn_indices], color, markersize=size, alpha=0.7
                    ),
                    label,
                )
            )
        axes.set_ylim(0, 1.08 * max(y[0], 1))
        canvas.add_legend(entries)
        _label_points(
            canvas, axes, x, y, self._list_fit_labels(options, min(is_hit.sum(), _MAX_LABELED_HITS))
        )

    def _draw_histogram(self, options: FigureOptions) -> CaptionedFigure:
        canvas = Canvas(options, f"The p-values of {self._describe_tests(options)}", height=3.6)
        axes = canvas.add_full_panel("p-value, before its adjustment", "Fits")
        counts, edges = np.histogram(self.tests["p_value"].to_numpy(), _HISTOGRAM_BINS, (0, 1))
        axes.stairs(counts, edges, fill=True, color=BLUE, alpha=0.75)
        line = axes.axhline(counts.mean(), color=RED, linestyle="--", linewidth=1)
        axes.set_xlim(0, 1)
        axes.locator_params("y", integer=True)
        canvas.add_legend([(line, "With no effect in any fit")])
        caption = (
            "Real effects make a peak at zero, above a level floor. "
            "Any other shape suggests that the model or its standard errors are wrong."
        )
        return CaptionedFigure("p_values", caption, canvas)

    def _draw_top_hits(self, options: FigureOptions) -> CaptionedFigure:
        top = self.tests.head(_TOP_HIT_COUNT)
        if self._has_estimates:
            intervals, label = get_intervals(top), self._label_estimates(options)
        else:
            intervals, label = np.full((3, top.height), np.nan), _LOG_P_LABEL
            intervals[0] = self._negative_log_p[:_TOP_HIT_COUNT]
        remarks = [format_number(p, 2) for p in top["p_adjusted"]]
        title = f"The top {top.height} of {self._describe_tests(options)}"
        note, names = (
            "At right: the adjusted p-value.",
            self._list_fit_labels(options, _TOP_HIT_COUNT),
        )
        canvas = draw_forest_plot(options, title, note, names, intervals, label, remarks)
        caption = "The fits with the smallest p-values."
        if self._has_estimates:
            caption += " Their intervals do not allow for their having been picked."
        return CaptionedFigure("top_hits", caption, canvas)


def _thin_points(x: FloatArray, y: FloatArray, row_mask: BoolArray) -> IndexArray:
    """Return the index, among the points in `row_mask`, of the first point in each grid cell."""
    column, row = (
        ((v[row_mask] - v.min()) / (np.ptp(v) or 1) * _GRID_CELLS).astype(int) for v in (x, y)
    )
    return np.unique(column * (_GRID_CELLS + 1) + row, return_index=True)[1]


def _label_points(
    canvas: Canvas, axes: Axes, x: FloatArray, y: FloatArray, names: list[str]
) -> None:
    """Label the first points toward the center, skipping labels that would overlap earlier ones."""
    (left, right), top, box = axes.get_xlim(), axes.get_ylim()[1], axes.get_position()
    units_per_inch = (right - left) / (box.width * canvas.width)
    line_height = 0.17 * top / (box.height * canvas.height)
    occupied: list[tuple[float, float, float]] = []
    for index, name in enumerate(truncate_to_width(name, 1.8) for name in names):
        width, gap = 0.87 * measure_text_width(name) * units_per_inch, 0.07 * units_per_inch
        start = x[index] + gap if x[index] < (left + right) / 2 else x[index] - gap - width
        if all(
            start > b or start + width < a or abs(y[index] - c) > line_height
            for a, b, c in occupied
        ):
            occupied.append((start, start + width, y[index]))
            alignment, anchor_x = ("left", start) if start > x[index] else ("right", start + width)
            canvas.annotate(axes, anchor_x, y[index], name, ha=alignment, va="center")
