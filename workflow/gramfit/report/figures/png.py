"""PNG output. A run's figures repeat most of their text, so rasterized text is cached."""

import functools
import math
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.backends.backend_agg import RendererAgg
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from PIL import Image

from gramfit.arrays import FloatArray

_MARGIN = 3  # in pixels, for glyphs that extend past their bounding box


def save_png(figure: Figure, path: Path) -> None:
    width, height = figure.canvas.get_width_height()
    renderer: Any = _TextCachingRenderer(width, height, figure.dpi)  # type: ignore[no-untyped-call]
    figure.draw(renderer)
    image = Image.fromarray(np.asarray(renderer.buffer_rgba())).convert("RGB")
    image.save(path, dpi=(figure.dpi, figure.dpi), compress_level=1)


class _TextCachingRenderer(RendererAgg):
    """A renderer that caches the bitmaps of horizontal and vertical text."""

    def draw_text(  # type: ignore[override]
        self, gc: Any, x: float, y: float, s: str, prop: FontProperties, angle: float, **kwargs: Any
    ) -> None:
        if angle not in (0, 90):
            super().draw_text(gc, x, y, s, prop, angle, **kwargs)  # type: ignore[no-untyped-call]
            return
        bitmap, rows_below_baseline = _rasterize_text(
            s, _get_font_key(prop), self.dpi, tuple(gc.get_rgb())
        )
        x, y = round(x), round(self.height - y)
        if angle:
            self.draw_image(
                gc, x + rows_below_baseline - len(bitmap), y - _MARGIN, np.rot90(bitmap, -1).copy()
            )
        else:
            self.draw_image(gc, x - _MARGIN, y - rows_below_baseline, bitmap)

    def get_text_width_height_descent(self, s: str, prop: FontProperties, ismath: Any) -> Any:
        return _measure_text(s, _get_font_key(prop), self.dpi)


_FontKey = tuple[tuple[str, ...], float, Any]  # the families, size and weight


def _get_font_key(font: FontProperties) -> _FontKey:
    return tuple(font.get_family()), font.get_size_in_points(), font.get_weight()


def _build_font(key: _FontKey) -> FontProperties:
    return FontProperties(family=list(key[0]), size=key[1], weight=key[2])


@functools.lru_cache(maxsize=4096)
def _measure_text(text: str, font: _FontKey, dpi: float) -> Any:
    """Return the width, height and descent of `text`, in pixels."""
    return RendererAgg(1, 1, dpi).get_text_width_height_descent(
        text, _build_font(font), ismath=False
    )


@functools.lru_cache(maxsize=512)
def _rasterize_text(
    text: str, font: _FontKey, dpi: float, color: tuple[float, ...]
) -> tuple[FloatArray, int]:
    """Return the bitmap of `text`, bottom row first, and its row count below the baseline."""
    width, height, descent = _measure_text(text, font, dpi)
    rows_below_baseline = math.ceil(max(descent, 0)) + _MARGIN
    row_count = math.ceil(max(height - descent, 0)) + _MARGIN + rows_below_baseline
    # Spaces at the ends, and the gaps beside letters, may not count in the width.
    renderer = RendererAgg(math.ceil(width + height) + 2 * _MARGIN, row_count, dpi)
    graphics_context = renderer.new_gc()
    graphics_context.set_foreground(color, isRGBA=True)  # type: ignore[arg-type]
    renderer.draw_text(
        graphics_context, _MARGIN, row_count - rows_below_baseline, text, _build_font(font), 0
    )
    return np.array(renderer.buffer_rgba())[::-1].copy(), rows_below_baseline
