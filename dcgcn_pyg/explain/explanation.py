"""An answer, with all that is needed to show how it came about."""

from html import escape
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from dcgcn_preprocess.base.files import output_format, write_atomically
from dcgcn_pyg.data.example import Example

if TYPE_CHECKING:
    from matplotlib.figure import Figure


FORMATS = ("html", "png", "svg", "pdf")


class Explanation(Example):
    """An answer and the attention behind it, from `Predictor.explain`. It has the attributes of `Example`.
    A notebook shows it as a page.
    """

    # These import on first use, so that plain answers never wait for matplotlib.
    @property
    def figure_names(self) -> list[str]:
        """The names of the figures that this explanation has. They depend on the model."""
        from dcgcn_pyg.explain.figures import OVERVIEW, panels

        return [OVERVIEW, *(panel.name for panel in panels(self))]

    def figure(self, name: str = "overview") -> "Figure":
        """Return a matplotlib figure, sized for one column of a paper. The overview is as wide as the page.

        Attention is drawn as an orange tint over the image in grey. Where regions overlap, the highest weight
        shows. A detector's names are left out where it is unsure, as on a scan. Text in other scripts needs
        an installed font, such as `fonts-noto-cjk`.

        | Name | Shows |
        |---|---|
        | `overview` | The question, the main figures and the answers |
        | `answers` | The best answers and their scores |
        | `scene` | Up to 30 objects, and up to 14 of their relations |
        | `grounding` | The subject, reference and answer that `grounded` found |
        | `step-N` | The words, objects and edges of one step of `guided` |
        | `focus-pooling`, `focus-word-level`, ... | The regions and words with the most weight |
        | `image-graph-layer-N`, `tree-layer-N` | A graph layer's attention, on the image or on the tree |
        | `words-graph-N`, `regions-alignment-N`, ... | Attention among words or regions, as a matrix |
        | `guided-level-N`, `guided-bilinear-N`, ... | The regions that each word attends to |
        """
        from dcgcn_pyg.explain.figures import named_figure

        return named_figure(self, name)

    def save(self, path: str | PathLike[str], figure: str = "overview") -> None:
        """Write the whole page if `path` ends in .html, or one figure if it ends in .png, .svg or .pdf."""
        from dcgcn_pyg.explain.page import explanation_page
        from dcgcn_pyg.explain.sheet import encoded

        kind = output_format(Path(path), FORMATS)
        content = explanation_page(self).encode() if kind == "html" else encoded(self.figure(figure), kind)
        write_atomically(Path(path), content)

    def _repr_html_(self) -> str:
        from dcgcn_pyg.explain.page import explanation_page

        page = escape(explanation_page(self))
        return f'<iframe sandbox="allow-scripts" width="100%" height="720" srcdoc="{page}"></iframe>'
