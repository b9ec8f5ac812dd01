"""Attention drawn on the image: as colour over its regions, and as the edges between them."""

import math

import numpy as np
from matplotlib.colors import LinearSegmentedColormap
from PIL import Image

from dcgcn_pyg.data.example import Example
from dcgcn_pyg.explain.fonts import fitted
from dcgcn_pyg.explain.names import region_labels, shown_names
from dcgcn_pyg.explain.sheet import COLUMN, INK, ORANGE, SMALL, Column
from dcgcn_pyg.explain.stage import Stage, backdrop, boxes_at, centres, outline, size_within
from dcgcn_pyg.nn.recorder import Attention

# These two are equally bright, so the overlay changes only the hue. On a scan, brightness is anatomy.
UNTINTED, TINTED, OPACITY = (135, 135, 135), (255, 100, 0), 0.45
# As they look over a light grey
TINTS = LinearSegmentedColormap.from_list(
    "tints", (OPACITY * np.array([UNTINTED, TINTED]) + (1 - OPACITY) * 160) / 255
)
OUTLINED = 3
DRAWN_EDGES = 20, 60  # one a region, within these bounds
MOST_NUMBERED, MOST_NAMED = 40, 12
WORDS_A_ROW, THUMBNAIL = 4, (52, 40)


def weight_range(weights: np.ndarray) -> tuple[float, float]:
    """It starts at the least weight, or the box of the whole image would tint everything.

    It reaches at least 1.5 times that, so that nearly equal weights do not look like a focus.
    """
    low, high = float(weights.min()), float(weights.max())
    return (low, max(high, 1.5 * low)) if low < high else (0, abs(high) or 1)


def strengths(weights: np.ndarray) -> np.ndarray:
    """Each weight's place on the scale, from 0 to 1."""
    low, high = weight_range(weights)
    return np.nan_to_num((weights - low) / (high - low)).clip(0, 1)


def overlay(column: Column, shown: Example, weights: np.ndarray) -> None:
    """`weights` is `[regions]`. The heaviest are outlined too, which shows in black and white."""
    stage, own = Stage(column, size_within(shown, COLUMN, COLUMN)), strengths(weights)
    stage.show(_tinted(shown, backdrop(shown, stage.size), own))
    if np.ptp(weights):
        heaviest = [region for region in (-own).argsort(kind="stable")[:OUTLINED].tolist() if own[region]]
        boxes = stage.boxes(shown)[heaviest]
        outline(column, boxes, ORANGE, 0.3 + 1.2 * own[heaviest])
        for box, text in zip(boxes, region_labels(shown, heaviest), strict=True):
            if not text.isdecimal():
                top = np.array([box[[0, 2]].mean(), box[1]])
                stage.tie(stage.label(text, top, alpha=0.85), top)
    size = size_within(shown, *THUMBNAIL)
    if shown.photo and np.ptp(small := np.asarray(backdrop(shown, size)), axis=2).max() > 32:
        column.image(small, 0, column.y, *size)  # The overlay hides the photo's own colours.
        column.text(size[0] + 3, column.y + 5, "the photo's own colours")
        column.take(max(10, size[1] - 10), 0)
    column.scale("region weight", *weight_range(weights), TINTS)


def overlay_by_word(column: Column, shown: Example, weights: np.ndarray) -> None:
    """`weights` is `[words, regions]`. All words share one scale."""
    across = min(WORDS_A_ROW, math.ceil(math.sqrt(len(shown.words))))
    cell = column.width / across
    size = size_within(shown, cell - 3, cell - 3)
    picture, top = backdrop(shown, size), 0.0
    for number, (word, own) in enumerate(zip(shown.words, strengths(weights), strict=True)):
        top = top if number % across else column.take(size[1] + 11)
        middle = cell * (number % across + 0.5)
        column.text(middle, top + 5, fitted(word, cell - 3, SMALL), ha="center")
        column.image(np.asarray(_tinted(shown, picture, own)), middle - size[0] / 2, top + 11, *size)
    column.scale("region weight", *weight_range(weights), TINTS)


def _tinted(shown: Example, picture: Image.Image, own: np.ndarray) -> Image.Image:
    """In grey, with each pixel in the colour of the heaviest box over it."""
    colours, corners = Image.new("RGB", picture.size, UNTINTED), boxes_at(shown, np.array(picture.size))
    for region in own.argsort(kind="stable"):
        colour = np.add(UNTINTED, own[region] * np.subtract(TINTED, UNTINTED)).round().astype(int)
        colours.paste(tuple(colour.tolist()), tuple(corners[region].round().astype(int).tolist()))
    return Image.blend(picture.convert("L").convert("RGB"), colours, OPACITY)


def faded(picture: Image.Image, share: float) -> Image.Image:
    return Image.blend(picture, Image.new("RGB", picture.size, "white"), share)


def image_graph(column: Column, shown: Example, attention: Attention) -> None:
    """Arrows run from a neighbour to the region that attends to it."""
    assert attention.edge_index is not None
    sources, targets = attention.edge_index
    weights, count = attention.weights[targets, sources], len(shown.boxes)
    strongest = weights.argsort(kind="stable")[-np.clip(count, *DRAWN_EDGES) :]
    stage = Stage(column, size_within(shown, COLUMN, COLUMN), 80)
    stage.show(faded(backdrop(shown, stage.size), 0.45))
    outline(column, stage.boxes(shown), INK, 0.4, 0.15 if count > MOST_NUMBERED else 0.35)
    points = centres(stage.boxes(shown))
    for edge in strongest:
        strength = float(np.nan_to_num(weights[edge] / (weights.max() or 1)).clip(0, 1))
        style = {"color": ORANGE, "alpha": 0.3 + 0.7 * strength, "linewidth": 0.3 + 1.1 * strength}
        stage.arrow(points[sources[edge]], points[targets[edge]], connectionstyle="arc3,rad=0.1", **style)
    column.axes.scatter(points[:, 0], points[:, 1], s=5, color=INK, linewidths=0, zorder=4)
    named = [region for region, name in enumerate(shown_names(shown)) if name][:MOST_NAMED]
    labelled = named if count > MOST_NUMBERED else list(range(count))
    for point, text in zip(points[labelled], region_labels(shown, labelled), strict=True):
        stage.tie(stage.label(text, point - (0, 8), alpha=0.6), point)
    drawn = f"{len(strongest)} heaviest of " if len(weights) > len(strongest) else ""
    largest = f", up to {weights.max():.2f}" if len(weights) else ""
    column.paragraph(f"{count:,} regions; {drawn}{len(weights):,} edges{largest}")
