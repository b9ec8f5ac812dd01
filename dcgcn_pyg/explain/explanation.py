"""An answer, with all that is needed to show how it came about."""

from html import escape
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from dcgcn_preprocess.base.files import output_format, write_atomically
from dcgcn_pyg.explain.example import Example

if TYPE_CHECKING:
    from matplotlib.figure import Figure


FORMATS = ("html", "png", "svg", "pdf")


class Explanation(Example):
    """From `Predictor.explain`: an example that can draw itself."""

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
        from dcgcn_pyg.explain.sheet import encoded

        kind = output_format(Path(path), FORMATS)
        content = explanation_page(self).encode() if kind == "html" else encoded(self.figure(figure), kind)
        write_atomically(Path(path), content)

    def _repr_html_(self) -> str:
        from dcgcn_pyg.explain.page import explanation_page

        page = escape(explanation_page(self))
        return f'<iframe sandbox="allow-scripts" width="100%" height="720" srcdoc="{page}"></iframe>'
