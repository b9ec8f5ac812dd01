"""Which figures an explanation has, and how each is laid out."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure, FigureBase

from dcgcn_preprocess.errors import InputError
from dcgcn_pyg.explain import image_plots, text_plots
from dcgcn_pyg.explain.attention import Attention
from dcgcn_pyg.explain.sheets import label, new_sheet

if TYPE_CHECKING:
    from dcgcn_pyg.explain.explanation import Explanation

OVERVIEW = "overview"
WIDTH, HEIGHT = 5.6, 4.6  # inches
WORDS_A_ROW = 4
TITLES = {
    "answers": "Answers",
    "focus": "What the answer drew on",
    "guided": "Regions for each word",
    "image-graph": "Image graph",
    "tree": "Question graph",
    "words": "Words attending to words",
    "regions": "Regions attending to regions",
}


class Panel(NamedTuple):
    kind: str  # of TITLES
    choice: str  # which of that kind, such as "graph 2"
    draw: Callable[[FigureBase], None]
    height: float = HEIGHT

    @property
    def name(self) -> str:
        return f"{self.kind} {self.choice}".strip().replace(" ", "-")

    @property
    def title(self) -> str:
        return f"{TITLES[self.kind]}, {self.choice}".removesuffix(", ")

    def figure(self, titled: bool = True) -> Figure:
        with new_sheet(WIDTH, self.height) as sheet:
            self.draw(sheet)
            if titled:
                sheet.suptitle(self.title)
        return sheet


def panels(shown: "Explanation") -> Iterator[Panel]:
    def plot(draw: Callable[..., None], *arguments: Any) -> Callable[[FigureBase], None]:
        return lambda sheet: draw(sheet.subplots(), *arguments)

    names, scores = zip(*shown.answers, strict=True)
    yield Panel("answers", "", plot(text_plots.bars, names, scores, 1, "%.2f"), 0.6 + 0.3 * len(names))
    summaries: dict[str, dict[str, np.ndarray]] = {}
    for attention in shown.attention:
        part, level, rows, columns, weights, _ = attention
        if rows is None:
            choice = f"{level} level" if part == "coattention" else part
            summaries.setdefault(choice, {})[columns] = weights
        elif rows != columns:
            height = 0.5 + 1.5 * math.ceil(len(shown.words) / WORDS_A_ROW)
            yield Panel("guided", f"level {level}", partial(_guided, shown, attention), height)
        else:
            yield Panel(rows, f"{part} {level}", plot(text_plots.matrix, shown, attention))
        if part == "graph" and rows == "regions":
            yield Panel("image-graph", f"layer {level}", plot(image_plots.image_graph, shown, attention))
        elif part == "graph":
            yield Panel("tree", f"layer {level}", plot(text_plots.tree, shown, attention), 3.0)
    for choice, sides in summaries.items():
        yield Panel("focus", choice, partial(_focus, shown, sides), HEIGHT if "regions" in sides else 1.2)


def named_figure(shown: "Explanation", name: str) -> Figure:
    by_name = {panel.name: panel for panel in panels(shown)}
    if name == OVERVIEW:
        return _overview(shown, list(by_name.values()))
    if name not in by_name:
        raise InputError(name, "there is no such figure", f"Choose from {', '.join([OVERVIEW, *by_name])}.")
    return by_name[name].figure()


def regions_by_word(attention: Attention) -> np.ndarray:
    """`[words, regions]`, whichever side attends to the other."""
    return attention.weights if attention.rows == "words" else attention.weights.T


def _overview(shown: "Explanation", every: list[Panel]) -> Figure:
    """The pictures above, and below them the last tree and the answers."""
    last = {panel.kind: panel for panel in every}
    above = [panel for panel in every if panel.kind == "focus" or panel is last.get("image-graph")]
    rows = [row for row in (above, [last[kind] for kind in ("tree", "answers") if kind in last]) if row]
    heights = [max(panel.height for panel in row) for row in rows]
    with new_sheet(0.85 * WIDTH * max(map(len, rows)), 0.85 * sum(heights) + 0.4) as sheet:
        sheet.suptitle(label(shown.question, 50 * max(map(len, rows))), size=13, weight="bold")
        for row, band in zip(
            rows, sheet.subfigures(len(rows), 1, False, height_ratios=heights).flat, strict=True
        ):
            for panel, cell in zip(row, band.subfigures(1, len(row), False).flat, strict=True):
                panel.draw(cell)
                cell.suptitle(panel.title)
    return sheet


def _focus(shown: "Explanation", sides: dict[str, np.ndarray], sheet: FigureBase) -> None:
    lines = math.ceil(sum(len(word) + 2.5 for word in shown.words) / text_plots.LETTERS_A_LINE)
    heights = {side: height for side, height in (("regions", 14), ("words", lines)) if side in sides}
    plots = sheet.subplot_mosaic([[side] for side in heights], height_ratios=list(heights.values()))
    if "regions" in sides:
        image_plots.spotlight(plots["regions"], shown, sides["regions"])
    if "words" in sides:
        text_plots.shaded_words(plots["words"], shown.words, sides["words"])


def _guided(shown: "Explanation", attention: Attention, sheet: FigureBase) -> None:
    rows = math.ceil(len(shown.words) / WORDS_A_ROW)
    for number, (word, weights) in enumerate(zip(shown.words, regions_by_word(attention), strict=True), 1):
        axes = sheet.add_subplot(rows, WORDS_A_ROW, number, title=label(word, text_plots.MOST_LETTERS))
        image_plots.spotlight(axes, shown, weights, line_width=0.8)
