"""Axes that draw their ticks directly onto a PNG.

Matplotlib makes three lines and two texts for each tick, which takes longer than all the rest of a
figure. `enable_standard_ticks` restores the standard ticks, which SVG, PDF and Python users need.
"""

from typing import Any

import numpy as np
from matplotlib import rcParams
from matplotlib.axes import Axes
from matplotlib.axis import Axis, XAxis, YAxis
from matplotlib.path import Path
from matplotlib.transforms import IdentityTransform

from gramfit.arrays import FloatArray
from gramfit.report.figures.text_layout import FONT_SIZE, measure_text_width

_DIGIT_HEIGHT = 0.73  # as a fraction of the font size


class _FastAxis(Axis):
    is_fast = True

    def reset_ticks(self) -> None:
        if self.is_fast:
            self.majorTicks, self.minorTicks = [], []
        else:
            super().reset_ticks()

    def draw(self, renderer: Any) -> None:
        if not self.is_fast:
            super().draw(renderer)
            return
        is_x, (left, bottom, right, top) = isinstance(self, XAxis), self.axes.bbox.extents
        font, pixels_per_point = self.label.get_fontproperties(), renderer.points_to_pixels(1)
        font_size, tick_length, gap = (
            font.get_size_in_points() * pixels_per_point,
            3.5 * pixels_per_point,
            7 * pixels_per_point,
        )
        positions, labels = self._get_visible_ticks()
        widths = np.array(list(map(measure_text_width, labels))) * 72 * font_size / FONT_SIZE
        graphics_context = renderer.new_gc()
        graphics_context.set_linewidth(0.8)
        graphics_context.set_foreground(rcParams["xtick.color"])
        for position in positions:
            endpoints = (
                [(position, bottom), (position, bottom - tick_length)]
                if is_x
                else [(left, position), (left - tick_length, position)]
            )
            renderer.draw_path(graphics_context, Path(endpoints), IdentityTransform())
        graphics_context.set_foreground(rcParams["text.color"])

        def draw_label(x: float, y: float, text: str) -> None:
            renderer.draw_text(graphics_context, x, renderer.height - y, text, font, 0)

        for position, label, width in zip(positions, labels, widths):
            if is_x:
                draw_label(position - width / 2, bottom - gap - _DIGIT_HEIGHT * font_size, label)
            else:
                draw_label(left - gap - width, position - _DIGIT_HEIGHT * font_size / 2, label)
        if offset := self.get_major_formatter().get_offset():
            width = measure_text_width(offset) * 72 * font_size / FONT_SIZE
            x, y = (
                (right - width, bottom - gap - 2 * font_size) if is_x else (left, top + tick_length)
            )
            draw_label(x, y, offset)
        if is_x:
            self.label.set_y(
                bottom - self.labelpad * pixels_per_point - (gap + font_size) * bool(labels)
            )
        else:
            self.label.set_x(left - self.labelpad * pixels_per_point - gap - widths.max(initial=0))
        self.label.draw(renderer)

    def _get_visible_ticks(self) -> tuple[FloatArray, list[str]]:
        """Return the pixel positions and labels of the ticks in view."""
        values = np.asarray(self.get_majorticklocs(), float)
        labels = self.get_major_formatter().format_ticks(values.tolist())
        axis_index = int(isinstance(self, YAxis))
        positions = self.axes.transData.transform(np.column_stack([values, values]))[:, axis_index]
        low, high = self.axes.bbox.get_points()[:, axis_index]
        visible_indices = np.flatnonzero((positions > low - 0.5) & (positions < high + 0.5))
        return positions[visible_indices], [labels[index] for index in visible_indices]


class _FastXAxis(_FastAxis, XAxis):
    pass


class _FastYAxis(_FastAxis, YAxis):
    pass


class FastAxes(Axes):
    xaxis: _FastXAxis
    yaxis: _FastYAxis

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        for side in ("left", "bottom"):
            self.spines[side].set_position(("outward", 0))  # normally set by the first tick

    def _init_axis(self) -> None:
        self.xaxis, self.yaxis = _FastXAxis(self, clear=False), _FastYAxis(self, clear=False)
        for side, spine in self.spines.items():
            spine.register_axis(self.xaxis if side in ("bottom", "top") else self.yaxis)

    def enable_standard_ticks(self) -> None:
        for axis in (self.xaxis, self.yaxis):
            axis.is_fast = False
            axis.reset_ticks()
            axis.set_tick_params(labelsize=axis.label.get_fontsize())
            axis.offsetText.set_fontsize(axis.label.get_fontsize())
