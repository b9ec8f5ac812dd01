"""Blank figures on which text stays text, and their files."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
from matplotlib.figure import Figure

INK, ACCENT, PALE = "#1f2933", "#d9480f", "#eef1f4"
PAPER_DPI, PAGE_DPI = 200, 110
_LONGEST_LABEL = 28
_STYLE: Any = {
    "text.parse_math": False,
    "text.usetex": False,
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "pdf.fonttype": 42,  # Publishers refuse matplotlib's default, Type 3.
}


class _Sheet(Figure):
    def _repr_png_(self) -> bytes:
        """A notebook shows a plain `Figure` only once pyplot has been imported."""
        return encoded(self, "png", PAGE_DPI)


@contextmanager
def new_sheet(width: float, height: float) -> Iterator[Figure]:
    """Draw inside the block: there, a `$` in a question starts no formula."""
    with matplotlib.rc_context(_STYLE):
        yield _Sheet((width, height), layout="constrained")


def encoded(figure: Figure, kind: str, dpi: int = PAPER_DPI) -> bytes:
    file = io.BytesIO()
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(file, format=kind, dpi=dpi)
    return file.getvalue()


def label(text: str, longest: int = _LONGEST_LABEL) -> str:
    """On one line and of bounded width, so that no text pushes a plot off its sheet."""
    text = "".join(character if character.isprintable() else " " for character in text)
    return text if len(text) <= longest else text[: longest - 1] + "…"
