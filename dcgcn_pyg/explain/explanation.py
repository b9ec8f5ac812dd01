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
    """From `Predictor.explain`: an example that can draw itself.

    `attention` lists the weights that the model recorded. An entry's `level` is "1", "2" and so on, and its
    `part` is one of these:

    - `graph`: a GCN layer, over words or over regions, with its `edge_index`.
    - `alignment`: in DC-GCN and MCAN, each side to itself, and one side to the other.
    - `pooling`: each side's last summary.
    - `coattention`: each side's summary, at the levels "word", "phrase" and "question".
    - `relations`: in ReGAT, regions to regions.
    - `bilinear`, `glimpses`: a glimpse of BAN, as words by regions, and each side's share of all glimpses.
    - `step`: in `guided`, the words, objects and edges of a step, each from 0 to 1.
    - `grounding`, `subject`, `reference`, `answer`: in `grounded`, the detector's match of each word with
      each region, the words and regions in each role, and the regions behind the answer.
    """

    # These import on first use, so that plain answers never wait for matplotlib.
    @property
    def figure_names(self) -> list[str]:
        from dcgcn_pyg.explain.figures import OVERVIEW, panels

        return [OVERVIEW, *(panel.name for panel in panels(self))]

    def figure(self, name: str = "overview") -> "Figure":
        """A matplotlib figure, which a notebook shows. `figure_names` lists those that this model has.

        - `overview`: the question, the main pictures and the answers, as wide as a paper's page. The others
          are as wide as its column.
        - `answers`: the scores.
        - `scene`: up to 30 objects, and up to 14 of their relations.
        - `grounding`: the boxes that `grounded` found for the words, and how they lie.
        - `step-N`: the words, objects and edges of a step of `guided`.
        - `focus-...`: the regions and words that the answer drew on.
        - `guided-...`: each word's regions.
        - `image-graph-layer-N`, `tree-layer-N`: the heaviest edges on the image, and the question's tree.
        - `words-...`, `regions-...`: a matrix of attention within one side.
        """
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
