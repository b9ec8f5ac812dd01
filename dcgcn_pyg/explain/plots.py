"""Attention drawn on words and as matrices, and the answers as bars."""

from collections.abc import Sequence

import numpy as np
from matplotlib.colors import to_rgba
from matplotlib.patches import FancyArrowPatch, Rectangle
from matplotlib.typing import ColorType

from dcgcn_pyg.data.example import Answer, Example
from dcgcn_pyg.explain.fonts import fitted, width_of
from dcgcn_pyg.explain.names import region_labels
from dcgcn_pyg.explain.sheet import GREY, LEADING, NORMAL, ORANGE, PALE, SHADES, SMALL, Column
from dcgcn_pyg.explain.stage import outline
from dcgcn_pyg.nn.recorder import Attention

LINE = 13  # points from one word to the next below it
MOST_TICKS = 20
NO_EDGE = "#cfd6dd"


def tree(column: Column, shown: Example, attention: Attention) -> None:
    """A word a line, so that a long question stays readable. An arc runs from a head to its dependent."""
    arcs_end, relations_start = 0.3 * column.width, 0.66 * column.width
    header = column.take(LINE, 0) + LINE / 2
    column.text(relations_start, header, "relation", color=GREY)
    column.text(column.width, header, "weight", color=GREY, ha="right")
    lines = column.take(LINE * len(shown.words)) + LINE * (np.arange(len(shown.words)) + 0.5)
    for word, (y, head) in enumerate(zip(lines, shown.heads, strict=True)):
        column.text(
            arcs_end + 3, y, fitted(shown.words[word], relations_start - arcs_end - 8, NORMAL), NORMAL
        )
        column.text(relations_start, y, fitted(shown.relations[word], 52, SMALL))
        if head >= 0:
            column.text(column.width, y, f"{attention.weights[head, word]:.2f}", ha="right")

    arcs = [(head, word) for word, head in enumerate(shown.heads) if head >= 0 and head != word]
    depths, beside_gap = {}, np.zeros(len(lines))  # the deepest arc so far beside the gap after each word
    for head, word in sorted(arcs, key=lambda arc: abs(arc[0] - arc[1])):
        gaps = slice(min(head, word), max(head, word))
        depths[head, word] = beside_gap[gaps] = beside_gap[gaps].max() + 1
    step = min(10, (arcs_end - 6) / max(beside_gap.max(), 1))
    for (head, word), depth in depths.items():
        weight, sign = float(np.nan_to_num(attention.weights[head, word]).clip(0, 1)), np.sign(word - head)
        start, end = lines[head] + 3.5 * sign, lines[word]
        style = f"bar,fraction={sign * (6 + step * depth) / abs(end - start)}"
        arrow = FancyArrowPatch((arcs_end, start), (arcs_end, end), arrowstyle="-|>", connectionstyle=style)
        arrow.set(color=to_rgba(ORANGE, 0.4 + 0.6 * weight), linewidth=0.5 + 1.5 * weight, mutation_scale=6)
        column.axes.add_artist(arrow)


def matrix(column: Column, shown: Example, attention: Attention) -> None:
    """Cells without an edge are grey. Where names would not fit, rows and columns go by their numbers."""
    count, high = len(attention.weights), float(attention.weights.max()) or 1
    cells = SHADES(attention.weights / high)
    if attention.edge_index is not None:
        is_absent = np.ones((count, count), bool)
        is_absent[attention.edge_index[1], attention.edge_index[0]] = False
        cells[is_absent] = to_rgba(NO_EDGE)
    ticks = list(range(count))
    if attention.columns == "words" and count <= MOST_TICKS + 4:
        names = [fitted(word, 42, SMALL) for word in shown.words]
    elif attention.columns == "regions" and count <= MOST_TICKS - 4:
        names = region_labels(shown, ticks)
    else:
        ticks = ticks[:: 5 * (1 + count // 50)]
        names = list(map(str, ticks))
    margin = max(width_of(name, SMALL) for name in names) + 3
    left = margin + LEADING * SMALL + 2
    side = column.width - left
    top = column.take(side + margin)
    column.image(cells, left, top, side, side, interpolation="none")
    outline(column, np.array([[left, top, left + side, top + side]]), GREY, 0.4)
    for tick, name in zip(ticks, names, strict=True):
        along = side * (tick + 0.5) / count
        column.text(left - 3, top + along, name, ha="right")
        column.text(left + along, top + side + 3, name, ha="center", va="top", rotation=90)
    column.text(0, top + side / 2, "attending", color=GREY, rotation=90)
    column.text(left + side / 2, column.take(9) + 4, "attended to", color=GREY, ha="center")
    column.scale("weight", 0, high)


def shaded_words(column: Column, words: Sequence[str], weights: np.ndarray, high: float) -> None:
    x, y = 0.0, column.take(LINE, 1) + LINE / 2
    for word, weight in zip(words, weights, strict=True):
        text = fitted(word, column.width / 2, NORMAL)
        width = width_of(text, NORMAL) + 4
        if x + width > column.width:
            x, y = 0, column.take(LINE, 1) + LINE / 2
        _fill(column, x, y, width, LINE - 1, SHADES(float(weight / high)))
        column.text(x + 2, y + 0.35 * NORMAL, text, NORMAL, va="baseline")
        x += width + 2
    column.take(0, 2)


def bars(column: Column, answers: Sequence[Answer]) -> None:
    texts = [fitted(answer, 0.55 * column.width, NORMAL, lines=3) for answer, _ in answers]
    start = max(width_of(text, NORMAL) for text in texts) + 5
    length = column.width - start - 24
    for text, (_, score) in zip(texts, answers, strict=True):
        height = LEADING * NORMAL * (text.count("\n") + 1) + 2
        y = column.take(height) + height / 2
        column.text(start - 5, y, text, NORMAL, ha="right")
        _fill(column, start, y, length, 9, PALE)
        _fill(column, start, y, length * score, 9, ORANGE)
        column.text(column.width, y, f"{score:.2f}", NORMAL, ha="right")


def _fill(column: Column, left: float, middle: float, width: float, height: float, colour: ColorType) -> None:
    corner = left, middle - height / 2
    column.axes.add_artist(Rectangle(corner, width, height, facecolor=colour, linewidth=0))
