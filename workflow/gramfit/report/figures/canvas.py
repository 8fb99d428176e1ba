"""The figure style and a manual layout in inches. Automatic layout draws each figure twice."""

import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import matplotlib as mpl
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from gramfit.arrays import FloatArray
from gramfit.errors import format_names
from gramfit.report.display_names import DisplayNames
from gramfit.report.figures.fast_axes import FastAxes
from gramfit.report.figures.fonts import DEFAULT_FONT, find_font_families, find_missing_glyphs
from gramfit.report.figures.marks import GRAY, TEXT_COLOR
from gramfit.report.figures.png import save_png
from gramfit.report.figures.text_layout import (
    DPI,
    FONT_SIZE,
    measure_max_width,
    measure_text_width,
    truncate_to_width,
    wrap_to_width,
)

Box = tuple[float, float, float, float]  # the left, top, width and height of a plotting area
LegendEntry = tuple[Any, str]  # a legend's artist and label

# A figure requested below the minimum size is laid out at the minimum, then scaled down.
_DEFAULT_WIDTH, _MIN_WIDTH, _MIN_HEIGHT = 7.0, 4.6, 2.9
_STYLE: Any = {
    "font.family": [DEFAULT_FONT],
    "font.size": FONT_SIZE,
    "text.parse_math": False,
    "text.hinting": "no_hinting",  # quicker, and letters keep their shapes
    "text.color": TEXT_COLOR,
    "axes.edgecolor": GRAY,
    "axes.labelcolor": TEXT_COLOR,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titley": 1.0,
    "axes.formatter.limits": (-3, 6),
    "axes.formatter.offset_threshold": 5,
    "xtick.color": GRAY,
    "ytick.color": GRAY,
    "xtick.labelcolor": TEXT_COLOR,
    "ytick.labelcolor": TEXT_COLOR,
    "legend.frameon": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "gramfit",
    "pdf.fonttype": 42,
}


@contextmanager
def use_figure_style() -> Iterator[None]:
    """Apply gramfit's Matplotlib style, and restore the user's settings on exit."""
    font_logger = logging.getLogger("matplotlib.font_manager")
    level = font_logger.level
    font_logger.setLevel(
        logging.ERROR
    )  # silences warnings about weights missing from fallback fonts
    try:
        with mpl.rc_context(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
            mpl.rcdefaults()
            mpl.rcParams.update(_STYLE)
            yield
    finally:
        font_logger.setLevel(level)


@dataclass(frozen=True)
class FigureOptions:
    """The configured options of a figure. Only the main figure has a title and size."""

    names: DisplayNames
    title: str | None = None
    size: tuple[float, float] | None = None
    note_prefix: str = ""  # prepended to the figure's note

    @property
    def width(self) -> float:
        """The minimum width of the canvas, in inches."""
        return max(self.size[0], _MIN_WIDTH) if self.size else _DEFAULT_WIDTH


@dataclass(frozen=True)
class Surface:
    """A fitted surface. Each tuple has entries for the two predictors and the response."""

    names: tuple[str, str, str]
    points: tuple[FloatArray, FloatArray, FloatArray]
    grid: tuple[FloatArray, FloatArray, FloatArray]


@dataclass(frozen=True)
class CaptionedFigure:
    """A drawn figure with its file stem (`name`) and caption."""

    name: str
    caption: str
    canvas: Canvas
    surface: Surface | None = None  # also shown on the page as an interactive 3D view


class Canvas:
    """A figure whose coordinates are inches from the top left of its content area.

    The content area lies between the title and the note.
    """

    def __init__(
        self,
        options: FigureOptions,
        title: str,
        note: str = "",
        height: float = 4.3,
        has_rows: bool = False,
    ) -> None:
        """Create the figure, with a content area of `height` unless `options.size` is set.

        With `has_rows`, the content is rows of text that need the full `height`.
        """
        min_height = height + 0.9 if has_rows else _MIN_HEIGHT + 0.4
        self._scale = (
            min(1, options.size[0] / _MIN_WIDTH, options.size[1] / min_height)
            if options.size
            else 1
        )
        self.width = options.size[0] / self._scale if options.size else _DEFAULT_WIDTH
        self.font_size = FONT_SIZE * self._scale
        title = wrap_to_width(
            title if options.title is None else options.title, (self.width - 0.3) / 1.27
        )
        note = wrap_to_width(f"{options.note_prefix} {note}".strip(), (self.width - 0.24) / 0.85)
        self._header_height = 0.4 + 0.19 * title.count("\n") if title else 0.15
        footer_height = 0.25 + 0.14 * note.count("\n") if note else 0.0
        self._total_height = (
            options.size[1] / self._scale
            if options.size
            else self._header_height + height + footer_height
        )
        self.height = self._total_height - self._header_height - footer_height
        size = options.size or (self.width, self._total_height)
        self.figure = Figure(size, max(DPI, round(DPI * _DEFAULT_WIDTH / size[0])))
        FigureCanvasAgg(self.figure)  # otherwise each save would create one
        self._font_warning = ""
        self.add_text(0.12, 0.16 - self._header_height, title, size=10.5, weight="bold", va="top")
        if note:
            self.add_text(0.12, self.height + 0.03, note, size=8, color=GRAY, va="top")

    def add_text(
        self, left: float, top: float, text: str, size: float = FONT_SIZE, **text_options: Any
    ) -> None:
        text_options.setdefault("va", "center")
        self.figure.text(
            left / self.width,
            self._to_y_fraction(top),
            text,
            size=size * self._scale,
            **text_options,
        )

    def annotate(
        self, axes: Axes, x: float, y: float, text: str, size: float = 8, **text_options: Any
    ) -> None:
        """Add `text` at the data coordinates (`x`, `y`)."""
        axes.text(x, y, text, size=size * self._scale, **text_options)

    def _to_y_fraction(self, top: float) -> float:
        return 1 - (top + self._header_height) / self._total_height

    def to_figure_fractions(self, box: Box) -> Box:
        """Convert `box` to Matplotlib's (left, bottom, width, height) figure fractions."""
        left, top, width, height = box
        return (
            left / self.width,
            self._to_y_fraction(top + height),
            width / self.width,
            height / self._total_height,
        )

    def add_full_panel(self, x: str, y: str) -> Axes:
        """Add a panel that fills the canvas, with the axis labels `x` and `y`."""
        return self.add_panel((1.05, 0.2, self.width - 1.35, self.height - 0.9), x, y)

    def add_panel(self, box: Box, x: str = "", y: str = "") -> Axes:
        """Add a panel at `box`, with the axis labels `x` and `y` just outside it."""
        axes = FastAxes(self.figure, self.to_figure_fractions(box))
        self.figure.add_axes(axes)
        self.move_panel(axes, box)
        axes.xaxis.label.set_text(wrap_to_width(x, max(box[2] - 1.3, 0.75 * box[2])))
        axes.yaxis.label.set_text(wrap_to_width(y, box[3] + 0.2))
        return axes

    def move_panel(self, axes: Axes, box: Box) -> None:
        """Move `axes` to `box`, with as many ticks as fit there."""
        axes.set_position(self.to_figure_fractions(box))
        for axis, inches, tick_spacing in ((axes.xaxis, box[2], 0.85), (axes.yaxis, box[3], 0.5)):
            tick_count = max(int(inches / tick_spacing), 3)
            axis.set_major_locator(ticker.MaxNLocator(tick_count, steps=[1, 2, 5, 10]))
            axis.label.set_fontsize(self.font_size)

    def add_legend(self, entries: Sequence[LegendEntry], is_list: bool = False) -> float:
        """Add a legend above the first panel, which shrinks to make room. Return its height."""
        max_label_width = (self.width - 0.25) / (1 if is_list or len(entries) <= 4 else 2) - 0.6
        labels = [truncate_to_width(label, max_label_width) for _, label in entries]
        column_count = max(int((self.width - 0.2) / (measure_max_width(labels) + 0.55)), 1)
        if sum(measure_text_width(label) + 0.55 for label in labels) < self.width - 0.2:
            column_count = len(labels)
        self.figure.legend(
            [handle for handle, _ in entries],
            labels,
            loc="upper left",
            bbox_to_anchor=(0.1 / self.width, self._to_y_fraction(0)),
            ncols=column_count,
            borderaxespad=0,
            borderpad=0.2,
            columnspacing=1.2,
            fontsize=self.font_size,
        )
        legend_height, axes = 0.21 * -(-len(labels) // column_count) + 0.05, self.figure.axes[0]
        left, bottom, width, height = axes.get_position().bounds
        axes.set_position((left, bottom, width, height - legend_height / self._total_height))
        axes.set_ylabel(
            wrap_to_width(axes.get_ylabel(), height * self._total_height - legend_height + 0.2)
        )
        return legend_height

    def label_rows(self, axes: Axes, names: Sequence[str]) -> None:
        """Label rows 0, 1, … from the top with `names`."""
        axes.set(ylim=(len(names) - 0.5, -0.5), yticks=[])
        axes.spines["left"].set_visible(False)
        left = axes.get_position().x0 * self.width
        label_x = -0.1 / (axes.get_position().width * self.width)
        text_options = {"transform": axes.get_yaxis_transform(), "ha": "right", "va": "center"}
        for index, name in enumerate(names):
            if name:
                self.annotate(
                    axes,
                    label_x,
                    index,
                    truncate_to_width(name, left - 0.19),
                    FONT_SIZE,
                    **text_options,
                )

    def label_columns(self, axes: Axes, names: list[str]) -> None:
        """Label columns 0, 1, … from the left with as many of `names` as fit."""
        axes.set(xlim=(-0.5, len(names) - 0.5), xticks=[])
        axes.xaxis.labelpad = 2.2 * self.font_size
        column_width = axes.get_position().width * self.width / len(names)
        step = int(min(measure_max_width(names) + 0.1, 1.2) / column_width) + 1
        label_y = -0.08 / (axes.get_position().height * self._total_height)
        text_options = {"transform": axes.get_xaxis_transform(), "ha": "center", "va": "top"}
        for index in range(0, len(names), step):
            self.annotate(
                axes,
                index,
                label_y,
                truncate_to_width(names[index], step * column_width - 0.1),
                FONT_SIZE,
                **text_options,
            )

    def compute_label_margin(self, names: list[str], max_fraction: float = 0.4) -> float:
        return min(measure_max_width(names), max_fraction * self.width) + 0.22

    def finalize_style(self) -> str:
        """Scale lines and choose fonts after drawing. Return a warning about any missing glyphs."""
        if self._scale < 1:
            lines = [line for axes in self.figure.axes for line in axes.lines]
            for line in lines + [
                line for legend in self.figure.legends for line in legend.findobj(Line2D)
            ]:
                line.set_linewidth(self._scale * line.get_linewidth())
                line.set_markersize(self._scale * line.get_markersize())
        return self._choose_fonts()

    def _choose_fonts(self) -> str:
        figure, missing_glyphs = self.figure, dict[str, None]()
        texts = [*figure.texts, *(text for legend in figure.legends for text in legend.texts)]
        for axes in figure.axes:
            axis_names = ("xaxis", "yaxis", "zaxis")[: 3 if axes.name == "3d" else 2]
            texts += [*axes.texts, *(getattr(axes, name).label for name in axis_names)]
        for text in (candidate for candidate in texts if not candidate.get_text().isascii()):
            text.set_fontfamily(find_font_families(text.get_text()))
            missing_glyphs |= dict.fromkeys(find_missing_glyphs(text.get_text()))
        if missing_glyphs:
            notice = "No installed font has the characters that show as boxes."
            self.add_text(
                self.width - 0.05,
                0.08 - self._header_height,
                notice,
                size=7,
                color=GRAY,
                ha="right",
            )
            self._font_warning = (
                f"No installed font has {format_names(missing_glyphs)}: install one that does."
            )
        return self._font_warning

    def save(self, stem: Path, figure_format: str) -> str:
        """Save the figure at `stem`, and return the name of the file that a page can display."""
        if figure_format != "svg":
            save_png(self.figure, stem.with_suffix(".png"))
        if figure_format != "png":
            self._enable_standard_ticks()
            metadata = {"Date" if figure_format == "svg" else "CreationDate": None}
            self.figure.savefig(stem.with_suffix(f".{figure_format}"), metadata=metadata)
        return stem.with_suffix(".svg" if figure_format == "svg" else ".png").name

    def export_figure(self) -> Figure:
        """Return the figure for use outside the style context, drawn once to fix the tick style."""
        if self._font_warning:
            warnings.warn(self._font_warning, stacklevel=3)
        self._enable_standard_ticks()
        self.figure.draw_without_rendering()
        return self.figure

    def _enable_standard_ticks(self) -> None:
        for axes in self.figure.axes:
            if isinstance(axes, FastAxes):
                axes.enable_standard_ticks()
