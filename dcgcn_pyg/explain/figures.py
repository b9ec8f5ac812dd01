"""Which figures an explanation has, and how each is laid out."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from dcgcn_preprocess.base.errors import InputError
from dcgcn_pyg.data.example import Drawing, Example
from dcgcn_pyg.explain import plots, regions
from dcgcn_pyg.explain.cautions import all_cautions
from dcgcn_pyg.explain.drawings import draw, is_only_text
from dcgcn_pyg.explain.names import shown_names
from dcgcn_pyg.explain.scene_graph import scene_graph
from dcgcn_pyg.explain.sheet import CAUTION, COLUMN, LARGE, MARGIN, NORMAL, Column, Sheet
from dcgcn_pyg.nn.recorder import Attention

OVERVIEW = "overview"
STEP = "step"
OWN = "own"  # the kind of a figure that the model made itself
PANELS_A_ROW = 2  # as wide as a paper's page
TITLES = {
    "answers": "Answers",
    "scene": "Scene graph",
    "step": "Step",
    "focus": "What the answer drew on",
    "guided": "Regions for each word",
    "image-graph": "Image graph",
    "tree": "Question graph",
    "words": "Words attending to words",
    "regions": "Regions attending to regions",
}


class Panel(NamedTuple):
    kind: str  # of TITLES, or OWN
    choice: str  # which of that kind, such as "graph 2"
    draw: Callable[..., None]  # takes a column, and then the arguments
    arguments: tuple[Any, ...]
    drawing: Drawing | None = None

    @property
    def name(self) -> str:
        return self.drawing.name if self.drawing else f"{self.kind} {self.choice}".strip().replace(" ", "-")

    @property
    def title(self) -> str:
        if self.drawing:
            return self.drawing.title
        if self.choice in ("", "pooling"):  # Pooling is the usual focus.
            return TITLES[self.kind]
        return f"{TITLES[self.kind]}{' ' if self.kind == STEP else ', '}{self.choice}"

    def column(self, sheet: Sheet, titled: bool = True) -> Column:
        column = Column(sheet)
        if titled:
            column.paragraph(self.title, NORMAL, bold=True)
        self.draw(column, *self.arguments)
        return column

    def figure(self, titled: bool = True) -> Figure:
        sheet = Sheet()
        sheet.arrange([[self.column(sheet, titled)]])
        return sheet

    def without_text(self, shown: Example) -> "Panel | None":
        """For a page, which sets a drawing's text itself. None if nothing else is left."""
        if not self.drawing:
            return self
        if is_only_text(self.drawing):
            return None
        return self._replace(arguments=(shown, self.drawing._replace(text="")))


def panels(shown: Example) -> Iterator[Panel]:
    yield Panel("answers", "", plots.bars, (shown.answers,))
    summaries: dict[str, dict[str, np.ndarray]] = {}
    if shown.scene and (shown.scene.relations or not shown.photo):
        yield Panel("scene", "", scene_graph, (shown,))
    for drawing in shown.drawings:
        yield Panel(OWN, "", draw, (shown, drawing), drawing)
    replaced = {part for drawing in shown.drawings for part in drawing.replaces}
    steps = [attention for attention in shown.attention if attention.part == STEP and STEP not in replaced]
    for level in dict.fromkeys(attention.level for attention in steps):
        own = [attention for attention in steps if attention.level == level]
        sides: dict[str, np.ndarray] = {
            attention.columns: attention.weights for attention in own if attention.rows is None
        }
        graph = next((attention for attention in own if attention.edge_index is not None), None)
        yield Panel(STEP, level, _step, (shown, sides, graph))
    drawn = {STEP, *replaced}
    for attention in (attention for attention in shown.attention if attention.part not in drawn):
        part, level, rows, columns, weights, edges = attention
        if rows is None:
            choice = f"{level} level" if part == "coattention" else f"{part} {level}".removesuffix(" 1")
            summaries.setdefault(choice, {})[columns] = weights
        elif rows != columns:
            by_word = regions_by_word(attention)
            yield Panel("guided", guided_choice(attention), regions.overlay_by_word, (shown, by_word))
        else:
            yield Panel(rows, f"{part} {level}", plots.matrix, (shown, attention))
        layer = f"{'layer' if part == 'graph' else part} {level}"
        if edges is not None and rows == "regions":
            yield Panel("image-graph", layer, regions.image_graph, (shown, attention))
        elif edges is not None:
            yield Panel("tree", layer, plots.tree, (shown, attention))
    for choice, sides in summaries.items():
        yield Panel("focus", choice, _focus, (shown, sides))


def named_figure(shown: Example, name: str) -> Figure:
    by_name = {panel.name: panel for panel in panels(shown)}
    if name == OVERVIEW:
        return _overview(shown, list(by_name.values()))
    if name not in by_name:
        raise InputError(name, "there is no such figure", f"Choose from {', '.join([OVERVIEW, *by_name])}.")
    sheet = Sheet()
    column = by_name[name].column(sheet)
    _write_cautions(column, shown)
    sheet.arrange([[column]])
    return sheet


def guided_choice(attention: Attention) -> str:
    return f"{'level' if attention.part == 'alignment' else attention.part} {attention.level}"


def regions_by_word(attention: Attention) -> np.ndarray:
    """`[words, regions]`, whichever side attends to the other."""
    return attention.weights if attention.rows == "words" else attention.weights.T


def _overview(shown: Example, every: list[Panel]) -> Figure:
    """The question, then the pictures, the last tree and the answers."""
    last = {panel.kind: panel for panel in every}
    kinds = {"scene", OWN, STEP, "focus"}
    if "focus" in last:  # Beside the focus, a drawing that holds nothing would be a bare picture.
        every = [each for each in every if not (each.drawing and _is_empty(each.drawing))]
    if shown.scene and not (shown.scene.relations or _is_graph_alone(shown)):  # It would be bare numbers.
        kinds.remove("scene")
    chosen = [panel for panel in every if panel.kind in kinds or panel is last.get("image-graph")]
    chosen += [last[kind] for kind in ("tree", "answers") if kind in last]
    sheet = Sheet()
    heading = Column(sheet, min(len(chosen), PANELS_A_ROW) * (COLUMN + 2 * MARGIN) - 2 * MARGIN)
    heading.paragraph(shown.question, LARGE, bold=True, lines=6)
    _write_cautions(heading, shown)
    columns = [panel.column(sheet) for panel in chosen]
    rows = [columns[start : start + PANELS_A_ROW] for start in range(0, len(columns), PANELS_A_ROW)]
    sheet.arrange([[heading], *rows])
    return sheet


def _is_empty(drawing: Drawing) -> bool:
    return not (drawing.outlines or drawing.plot or drawing.text)


def _write_cautions(column: Column, shown: Example) -> None:
    for caution in all_cautions(shown):
        column.whole_text(f"Caution: {caution}.", color=CAUTION)


def _step(column: Column, shown: Example, sides: dict[str, np.ndarray], edges: Attention | None) -> None:
    """A step's weights are gates, each from 0 to 1."""
    if "regions" in sides and not (edges or _is_graph_alone(shown)):
        return _focus(column, shown, sides)
    if "regions" in sides:
        scene_graph(column, shown, sides["regions"], edges)
    if "words" in sides:
        plots.shaded_words(column, shown.words, sides["words"], 1)
    return column.scale("weight", 0, 1)


def _focus(column: Column, shown: Example, sides: dict[str, np.ndarray]) -> None:
    highs = {side: float(weights.max()) or 1 for side, weights in sides.items()}
    if "regions" in sides and _is_graph_alone(shown):
        scene_graph(column, shown, sides["regions"] / highs["regions"])
        column.scale("object weight", 0, highs["regions"])
    elif "regions" in sides:
        regions.overlay(column, shown, sides["regions"])
    if "words" in sides:
        plots.shaded_words(column, shown.words, sides["words"], highs["words"])
        column.scale("word weight", 0, highs["words"])


def _is_graph_alone(shown: Example) -> bool:
    """Objects are drawn by name if they have no boxes, or if names say more than boxes on a blank."""
    has_boxes = (shown.boxes[:, 2:] > shown.boxes[:, :2]).any()
    is_named = 2 * sum(map(bool, shown_names(shown))) > len(shown.boxes)
    return bool(shown.scene) and (not has_boxes or (is_named and not shown.photo))
