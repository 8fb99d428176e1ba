"""Font fallback for characters that Matplotlib's default font lacks."""

import contextlib
import functools
import unicodedata
from pathlib import Path

import matplotlib as mpl
from matplotlib import font_manager
from matplotlib.ft2font import FT2Font

DEFAULT_FONT = "DejaVu Sans"


@functools.lru_cache(maxsize=4096)
def find_font_families(text: str) -> tuple[str, ...]:
    """Return the font families for `text`. Matplotlib uses the first that has each glyph."""
    return tuple(
        dict.fromkeys([DEFAULT_FONT, *filter(None, map(_find_family, _list_non_ascii(text)))])
    )


def find_missing_glyphs(text: str) -> list[str]:
    """Return the characters of `text` that no installed font has."""
    return [character for character in _list_non_ascii(text) if not _find_family(character)]


def _list_non_ascii(text: str) -> list[str]:
    """Return the distinct non-ASCII characters of `text`, except control, format and space."""
    return [
        character
        for character in dict.fromkeys(text)
        if not character.isascii() and unicodedata.category(character) not in ("Cc", "Cf", "Zs")
    ]


@functools.cache
def _find_family(character: str) -> str | None:
    if _has_glyph(font_manager.findfont(DEFAULT_FONT), character):
        return DEFAULT_FONT
    return next(
        (name for name, path in _list_installed_fonts().items() if _has_glyph(path, character)),
        None,
    )


def _has_glyph(path: str, character: str) -> bool:
    try:
        return bool(_open_font(path).get_char_index(ord(character)))
    except OSError, RuntimeError:  # a damaged file, or one that has been removed
        return False


@functools.lru_cache(maxsize=16)
def _open_font(path: str) -> FT2Font:
    return FT2Font(path)


@functools.cache
def _list_installed_fonts() -> dict[str, str]:
    """Return a font file by family name, with those most like Matplotlib's default first."""
    manager = font_manager.fontManager
    # Matplotlib lists the fonts only once, when it is first used, so it misses any added since.
    for path in sorted(set(font_manager.findSystemFonts()) - {f.fname for f in manager.ttflist}):
        with contextlib.suppress(OSError, RuntimeError, ValueError):  # such as a bitmap font
            manager.addfont(path)
    # Matplotlib's other bundled fonts are for mathematics, or contain only placeholder glyphs.
    fonts = [
        font
        for font in manager.ttflist
        if not Path(font.fname).is_relative_to(mpl.get_data_path())
        and "lastresort" not in font.name.lower().replace(" ", "")
    ]
    fonts.sort(key=lambda f: ("Sans" not in f.name, "Mono" in f.name, f.name, f.weight != 400))
    files: dict[str, str] = {}
    for font in fonts:
        files.setdefault(font.name, font.fname)
    return files
