"""Attention drawn on words, as matrices and as bars."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.patches import PathPatch
from matplotlib.path import Path
from matplotlib.ticker import MaxNLocator

from dcgcn_pyg.explain.attention import Attention
from dcgcn_pyg.explain.sheets import ACCENT, INK, label

if TYPE_CHECKING:
    from dcgcn_pyg.explain.explanation import Explanation

LETTERS_A_LINE = 52
MOST_LETTERS = 14  # of a word under an arc


def tree(axes: Axes, shown: "Explanation", attention: Attention) -> None:
    """An arc runs from a head to its dependent, and is shaded by the head's attention to that dependent."""
    words = [label(word, MOST_LETTERS) for word in shown.words]
    widths = np.array([max(len(word), 6) + 1 for word in words])
    places, size = widths.cumsum() - widths / 2, min(11, 720 / widths.sum())
    for place, text in zip(places, words, strict=True):
        axes.text(place, -0.1, text, ha="center", va="top", size=size)

    arcs = sorted(
        ((head, word) for word, head in enumerate(shown.heads) if head >= 0),
        key=lambda arc: abs(arc[0] - arc[1]),
    )
    above_gap = np.zeros(len(words))  # the highest arc so far over the gap after each word
    for head, word in arcs:
        gaps = slice(min(head, word), max(head, word))
        height = above_gap[gaps] = above_gap[gaps].max() + 1
        weight, start, end = float(attention.weights[head, word]), places[head], places[word]
        start += np.sign(end - start) * 1.5 / height
        color = to_rgba(ACCENT, 0.2 + 0.8 * min(weight, 1))
        curve = Path(
            [(start, 0), (start, height / 0.75), (end, height / 0.75), (end, 0.1)],
            [Path.MOVETO, *[Path.CURVE4] * 3],
        )
        axes.add_patch(PathPatch(curve, fill=False, edgecolor=color, linewidth=0.7 + 3 * weight))
        axes.plot(end, 0.1, "v", color=color, markersize=6, markeredgewidth=0)
        text = f"{label(shown.relations[word], MOST_LETTERS)}\n{weight:.2f}"
        box = {"facecolor": "white", "edgecolor": "none", "pad": 0.8, "alpha": 0.85}
        axes.text((start + end) / 2, height, text, ha="center", va="center", size=0.72 * size, bbox=box)
    axes.set(xlim=(0, widths.sum()), ylim=(-0.6, max(above_gap.max(), 2) + 0.5))
    axes.set_axis_off()


def matrix(axes: Axes, shown: "Explanation", attention: Attention) -> None:
    """Cells without an edge are grey."""
    is_absent = np.full(attention.weights.shape, attention.edge_index is not None)
    if attention.edge_index is not None:
        is_absent[attention.edge_index[1], attention.edge_index[0]] = False
    cells = axes.imshow(
        np.ma.array(attention.weights, mask=is_absent),
        "Oranges",
        vmin=0,
        vmax=attention.weights.max() or 1,
        interpolation="nearest",
    )
    axes.set(facecolor="#dde2e7", xlabel="attended to", ylabel="attending")
    axes.figure.colorbar(cells, ax=axes, shrink=0.7)
    if attention.columns == "words":
        words = [label(word, MOST_LETTERS) for word in shown.words]
        axes.set_xticks(range(len(words)), words, rotation=45, ha="right", rotation_mode="anchor")
        axes.set_yticks(range(len(words)), words)
    else:
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))


def shaded_words(axes: Axes, words: Sequence[str], weights: np.ndarray) -> None:
    column, line = 0.0, 0
    for word, strength in zip(map(label, words), weights / (weights.max() or 1), strict=True):
        if column and column + len(word) > LETTERS_A_LINE:
            column, line = 0, line + 1
        box = {"facecolor": to_rgba(ACCENT, 0.75 * float(strength)), "edgecolor": "none", "pad": 2}
        axes.text(column, line, word, va="center", family="monospace", size=9, color=INK, bbox=box)
        column += len(word) + 1.5
    axes.set(xlim=(-0.5, LETTERS_A_LINE + 0.5), ylim=(line + 0.6, -0.6))
    axes.set_axis_off()


def bars(axes: Axes, names: Sequence[str], values: Sequence[float], largest: float, spelling: str) -> None:
    drawn = axes.barh(range(len(names)), values, color=ACCENT, height=0.65)
    axes.bar_label(drawn, fmt=spelling, padding=3)
    axes.set_yticks(range(len(names)), list(map(label, names)))
    axes.set(xlim=(0, 1.12 * largest), ylim=(len(names) - 0.4, -0.6), xticks=[])
    axes.spines["bottom"].set_visible(False)
