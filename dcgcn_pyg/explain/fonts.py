"""Which installed fonts draw a text, how wide it is, and how it is cut or wrapped to a width in points."""

import unicodedata
from bisect import bisect_right
from contextlib import suppress
from functools import cache, lru_cache

from matplotlib.font_manager import FontProperties, findSystemFonts, fontManager
from matplotlib.ft2font import FT2Font
from matplotlib.textpath import text_to_path

from dcgcn_preprocess.base.progress import Reporter

USUAL = "DejaVu Sans"  # It comes with matplotlib.
MISSING = "□"
_MOST_ON_A_LINE = 300  # characters


def font_for(text: str, size: float, bold: bool = False) -> FontProperties:
    others = sorted({_family_with(character) or USUAL for character in text if character != "\n"} - {USUAL})
    weight = "bold" if bold and not others else "normal"  # Many fonts have no bold.
    return FontProperties(family=[USUAL, *others], style="normal", weight=weight, size=size)


@lru_cache(4096)
def width_of(text: str, size: float, bold: bool = False) -> float:
    font = font_for(text, size, bold)
    return max(text_to_path.get_text_width_height_descent(line, font, False)[0] for line in text.split("\n"))


def fitted(text: str, width: float, size: float, bold: bool = False, lines: int = 1) -> str:
    """Wrapped to `width`, and ended with an ellipsis if `lines` cannot hold it."""
    rest, done = _drawable(text[: lines * _MOST_ON_A_LINE]), list[str]()
    while len(rest) > _MOST_ON_A_LINE or width_of(rest, size, bold) > width:
        ending = "…" * (len(done) + 1 == lines)
        lengths = range(2, min(len(rest), _MOST_ON_A_LINE))
        end = 1 + bisect_right(
            lengths, width, key=lambda length: width_of(rest[:length] + ending, size, bold)
        )
        if ending:
            return "\n".join([*done, rest[:end].rstrip() + ending])
        space = rest.rfind(" ", end // 2, end + 1)  # Chinese and Thai have none.
        end = space if space > 0 else end
        done.append(rest[:end])
        rest = rest[end:].lstrip()
    return "\n".join([*done, rest])


def _drawable(text: str) -> str:
    line = " ".join("".join(each if each.isprintable() else " " for each in text).split())
    for character in line:
        if not _family_with(character):
            _warn_of_script(unicodedata.name(character, "unnamed").split()[0])
    return "".join(character if _family_with(character) else MISSING for character in line)


@cache
def _warn_of_script(script: str) -> None:
    Reporter().warn(
        f"no installed font has some {script} characters, so figures show {MISSING} for them. Install a font "
        "that has them, as with `apt install fonts-noto-cjk fonts-noto-core`, and run this again"
    )


@cache
def _family_with(character: str) -> str | None:
    if _has(fontManager.findfont(FontProperties(family=[USUAL], style="normal", weight="normal")), character):
        return USUAL
    return next((family for family, file in _installed().items() if _has(file, character)), None)


def _has(file: str, character: str) -> bool:
    try:
        return bool(FT2Font(file).get_char_index(ord(character)))
    except (OSError, RuntimeError):  # It was removed since matplotlib listed it.
        return False


@cache
def _installed() -> dict[str, str]:
    """A file for each family. Plain sans-serif fonts come first, and Simplified Chinese among those."""
    # matplotlib lists the fonts once and keeps the list, so it misses those that were installed later.
    for file in set(findSystemFonts()) - {font.fname for font in fontManager.ttflist}:
        with suppress(OSError, RuntimeError):  # such as a font of bitmaps
            fontManager.addfont(file)
    upright = [
        font
        for font in fontManager.ttflist
        if font.style == "normal" and not font.name.replace(" ", "").lstrip(".").startswith("LastResort")
    ]
    upright.sort(
        key=lambda font: (font.weight != 400, "Sans" not in font.name, "SC" not in font.name, font.name)
    )
    files: dict[str, str] = {}
    for font in upright:
        files.setdefault(font.name, font.fname)
    return files
