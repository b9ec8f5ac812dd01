"""An answer, with all that is needed to show how it came about."""

from dataclasses import dataclass, field
from html import escape
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from PIL import Image

from dcgcn_preprocess.files import write_atomically
from dcgcn_pyg.explain.attention import Attention
from dcgcn_pyg.explain.formats import format_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Answer(NamedTuple):
    answer: str
    score: float


@dataclass(frozen=True, eq=False, kw_only=True)
class Explanation:
    """From `Predictor.explain`. Positions in `attention` are those of `words` and of `boxes` `[n, 4]`."""

    question: str
    answers: list[Answer]
    words: list[str]  # as the model saw them
    heads: list[int] = field(repr=False)  # -1 for the root
    relations: list[str] = field(repr=False)
    unknown_words: list[str]
    boxes: np.ndarray = field(repr=False)
    image_size: tuple[int, int]
    image_name: str
    photo: Image.Image | None = field(repr=False)
    attention: list[Attention] = field(repr=False)

    # These import on first use, so that plain answers never wait for matplotlib.
    @property
    def figure_names(self) -> list[str]:
        from dcgcn_pyg.explain.figures import OVERVIEW, panels

        return [OVERVIEW, *(panel.name for panel in panels(self))]

    def figure(self, name: str = "overview") -> "Figure":
        """A matplotlib figure, which a notebook shows."""
        from dcgcn_pyg.explain.figures import named_figure

        return named_figure(self, name)

    def save(self, path: str | PathLike[str], figure: str = "overview") -> None:
        """By the suffix: the whole page as .html, or one figure as .png, .svg or .pdf."""
        from dcgcn_pyg.explain.page import explanation_page
        from dcgcn_pyg.explain.sheets import encoded

        kind = format_of(Path(path))
        content = explanation_page(self).encode() if kind == "html" else encoded(self.figure(figure), kind)
        write_atomically(Path(path), content)

    def _repr_html_(self) -> str:
        from dcgcn_pyg.explain.page import explanation_page

        page = escape(explanation_page(self))
        return f'<iframe sandbox="allow-scripts" width="100%" height="720" srcdoc="{page}"></iframe>'
