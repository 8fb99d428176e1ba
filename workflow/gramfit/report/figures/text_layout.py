"""Text measurement, truncation and wrapping. Widths are in inches at `FONT_SIZE`."""

import functools
import textwrap

from matplotlib.backends.backend_agg import RendererAgg
from matplotlib.font_manager import FontProperties

from gramfit.report.figures.fonts import find_font_families
from gramfit.report.formatting import truncate_middle

FONT_SIZE, DPI = 9.5, 110
_MEASURING_RENDERER = RendererAgg(1, 1, DPI)


@functools.lru_cache(maxsize=4096)
def measure_text_width(text: str) -> float:
    font = FontProperties(family=list(find_font_families(text)), size=FONT_SIZE)
    return (
        float(_MEASURING_RENDERER.get_text_width_height_descent(text, font, ismath=False)[0]) / DPI
    )


def truncate_to_width(text: str, max_width: float) -> str:
    """Return `text`, truncated in the middle to fit `max_width`."""
    max_length = min(len(text), 300)
    while (
        max_length > 4
        and (width := measure_text_width(truncate_middle(text, max_length))) > max_width
    ):
        max_length = min(max_length - 1, int(max_length * max_width / width))
    return truncate_middle(text, max(max_length, 4))


def wrap_to_width(text: str, max_width: float) -> str:
    """Return `text` on at most two lines of `max_width`, truncated if necessary."""
    if (width := measure_text_width(text := truncate_middle(text, 300))) <= max_width:
        return text
    first, *rest = textwrap.wrap(text, max(int(len(text) * max_width / width * 0.95), 1))
    return f"{truncate_to_width(first, max_width)}\n{truncate_to_width(' '.join(rest), max_width)}"


def measure_max_width(texts: list[str]) -> float:
    return max((measure_text_width(truncate_middle(text, 300)) for text in texts), default=0)
