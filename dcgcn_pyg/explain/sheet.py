"""Figures at their printed size. Panels are as wide as a paper's column, and are filled from the top down.

All lengths are in points, so a text is measured before it is placed, and nothing is scaled afterwards.
"""

import io
import threading
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.colors import Colormap, LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.patheffects import Normal
from matplotlib.text import Text

from dcgcn_pyg.explain.fonts import fitted, font_for, width_of

# The orange and the blue are Okabe and Ito's, which colour-blind readers can tell apart.
INK, GREY, PALE, ORANGE, BLUE = "#1f2933", "#66727f", "#eef1f4", "#d55e00", "#0072b2"
CAUTION = "#9c3d00"  # a darker orange, in which small text is easy to read
SHADES = LinearSegmentedColormap.from_list("shades", ["white", "#f07f24"])  # Dark text stays readable on it.
COLUMN, MARGIN = 228, 6  # 3.33 inches with both margins
SMALL, NORMAL, LARGE = 7, 8, 10  # font sizes
LEADING = 1.3
INDENT = 8
PAPER_DPI, PAGE_DPI = 300, 150
_SAVING: Any = {
    "pdf.fonttype": 42,  # Publishers refuse matplotlib's default, Type 3.
    "text.hinting": "no_hinting",  # Hinted text is wider than it was measured.
}
_SAVING_LOCK = threading.RLock()  # All threads share matplotlib's settings.


class Sheet(Figure):
    def __init__(self, figsize: tuple[float, float] = (1, 1)) -> None:
        super().__init__(figsize, PAPER_DPI, facecolor="white", layout="none")  # type: ignore[arg-type]

    def savefig(self, *arguments: Any, **options: Any) -> None:
        with _SAVING_LOCK, matplotlib.rc_context(_SAVING):
            super().savefig(*arguments, **options)

    def _repr_png_(self) -> bytes:
        """A notebook shows a plain `Figure` only once pyplot has been imported."""
        return encoded(self, "png", PAGE_DPI)

    def arrange(self, rows: Sequence[Sequence["Column"]]) -> None:
        """Gives the figure the size of its columns."""
        width = max(sum(column.width + 2 * MARGIN for column in row) for row in rows)
        heights = [max(column.y for column in row) + MARGIN for row in rows]
        top = height = sum(heights) + MARGIN
        self.set_size_inches(width / 72, height / 72)
        for row, own in zip(rows, heights, strict=True):
            for number, column in enumerate(row):
                span, tall = column.width + 2 * MARGIN, own + MARGIN
                column.axes.set_position(
                    (number * span / width, (top - tall) / height, span / width, tall / height)
                )
                column.axes.set(xlim=(-MARGIN, column.width + MARGIN), ylim=(own, -MARGIN))
            top -= own


def encoded(figure: Figure, kind: str, dpi: int = PAPER_DPI, **options: Any) -> bytes:
    figure.savefig(file := io.BytesIO(), format=kind, dpi=dpi, **options)
    return file.getvalue()


def scale_ends(low: float, high: float) -> list[str]:
    """With enough digits to tell them apart."""
    digits = next((digits for digits in (2, 3) if high - low >= 10 ** (1 - digits)), 4)
    return [f"{end:.{digits}f}" if abs(end) < 10 else f"{end:.0f}" for end in (low, high)]


class Column:
    """Axes in points, from the top left. What has been drawn so far ends at `y`."""

    def __init__(self, sheet: Sheet, width: float = COLUMN) -> None:
        self.axes, self.width, self.y = sheet.add_axes((0, 0, 1, 1)), width, 0.0
        self.axes.set_axis_off()
        self.axes.set_autoscale_on(False)

    def take(self, height: float, gap: float = 3) -> float:
        """Reserves a band, and returns its top."""
        top, self.y = self.y, self.y + height + gap
        return top

    def text(
        self, x: float, y: float, text: str, size: float = SMALL, bold: bool = False, **style: Any
    ) -> Text:
        """`text` is our own, or comes from `fitted`. A `$` in it starts no formula."""
        font = font_for(text, size, bold)
        usual: dict[str, Any] = {
            "color": INK,
            "va": "center",
            "zorder": 5,
            "parse_math": False,
            "usetex": False,
        }
        if font.get_family()[1:]:  # As outlines: matplotlib cannot embed every kind of font in a valid PDF.
            usual["path_effects"] = [Normal()]
        return self.axes.text(x, y, text, fontproperties=font, **usual | style)

    def paragraph(self, text: str, size: float = SMALL, bold: bool = False, lines: int = 2) -> None:
        text = fitted(text, self.width, size, bold, lines)
        bold = font_for(text, size, bold).get_weight() == "bold"  # Every line is, or none.
        for line in text.splitlines():
            middle = self.take(LEADING * size, 0) + LEADING * size / 2
            self.text(self.width / 2, middle, line, size, bold, ha="center")
        self.take(0)

    def whole_text(self, text: str, size: float = NORMAL, **style: Any) -> None:
        """Flush left and never cut short. Each of its lines starts anew, and is indented where it wraps."""
        for given in text.splitlines():
            wrapped = fitted(given, self.width - INDENT, size, lines=len(given) + 1)
            for number, line in enumerate(wrapped.split("\n")):
                middle = self.take(LEADING * size, 0) + LEADING * size / 2
                self.text(INDENT if number else 0, middle, line, size, ha="left", **style)
        self.take(0)

    def image(
        self, pixels: np.ndarray, left: float, top: float, width: float, height: float, **style: Any
    ) -> None:
        extent = left, left + width, top + height, top
        self.axes.imshow(pixels, extent=extent, origin="upper", aspect="auto", **style)

    def scale(self, name: str, low: float, high: float, colours: Colormap = SHADES) -> None:
        """A line that says which value each colour stands for."""
        top, start, length = self.take(10), self.width - 88, 56
        ends = scale_ends(low, high)
        self.text(start - width_of(ends[0], SMALL) - 9, top + 5, name, ha="right", color=GREY)
        self.text(start - 3, top + 5, ends[0], ha="right")
        self.image(colours(np.linspace(0, 1, 64))[None], start, top + 2, length, 6, interpolation="nearest")
        self.text(start + length + 3, top + 5, ends[1])
