"""Draws the figures that a model describes in `VQAModel.own_figures`."""

import numpy as np

from dcgcn_pyg.data.example import Drawing, Example, Outline
from dcgcn_pyg.explain.fonts import fitted
from dcgcn_pyg.explain.sheet import BLUE, COLUMN, INK, ORANGE, SMALL, Column
from dcgcn_pyg.explain.stage import Stage, backdrop, centres, half_size, outline, size_within

# All lengths are in points.
WIDEST_LABEL = 90
PLOT_HEIGHT = 140
PLOT_MARGIN = 28  # left of a plot and under it, for its ticks and their labels
THICK, THIN = 1.5, 0.8  # the lines of boxes with and without a label
HALO = 1  # A white line this much wider lies under each, so that it shows on a photo of any colour.


def is_only_text(drawing: Drawing) -> bool:
    return bool(drawing.text) and not (drawing.outlines or drawing.arrows or drawing.plot)


def draw(column: Column, shown: Example, drawing: Drawing) -> None:
    if drawing.outlines or not (drawing.plot or is_only_text(drawing)):
        _marked_image(column, shown, drawing)
    if drawing.plot:
        top = column.take(PLOT_HEIGHT + PLOT_MARGIN)
        bounds = PLOT_MARGIN, top, column.width - PLOT_MARGIN, PLOT_HEIGHT
        axes = column.axes.inset_axes(bounds, transform=column.axes.transData)
        axes.tick_params(labelsize=SMALL)
        drawing.plot(axes)
    column.whole_text(drawing.text)


def _marked_image(column: Column, shown: Example, drawing: Drawing) -> None:
    stage = Stage(column, size_within(shown, COLUMN, COLUMN))
    stage.show(backdrop(shown, stage.size))
    boxes = stage.boxes(shown)
    for each in drawing.outlines:
        _mark(stage, boxes[each.region], each)
    for pair in drawing.arrows:
        start, end = centres(boxes[list(pair)])
        style = {"facecolor": "white", "edgecolor": INK, "linewidth": 0.5, "mutation_scale": 11}
        stage.arrow(start, end, arrowstyle="simple", **style)


def _mark(stage: Stage, box: np.ndarray, marked: Outline) -> None:
    colour = BLUE if marked.is_reference else ORANGE
    width = THICK if marked.label else THIN
    outline(stage.column, box[None], "white", width + HALO)
    outline(stage.column, box[None], colour, width)
    if not marked.label:
        return
    text = f"{fitted(marked.label, WIDEST_LABEL, SMALL, bold=True)} {marked.note}".strip()
    left, top, _, bottom = box
    across, down = half_size(text, bold=True)
    # The label stands above the box or below it, so that it never hides a small one.
    places = np.array([(left + across, top - down), (left + across, bottom + down)])
    label = stage.label(text, places, bold=True, colour="white", facecolor=colour)
    stage.tie(label, places)
