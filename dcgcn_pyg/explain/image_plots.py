"""Attention drawn on the photo, or on a blank of its size."""

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.patches import FancyArrowPatch
from matplotlib.patheffects import withStroke
from PIL import Image

from dcgcn_pyg.explain.attention import Attention
from dcgcn_pyg.explain.sheets import ACCENT, INK, PALE

if TYPE_CHECKING:
    from dcgcn_pyg.explain.explanation import Explanation

LONGEST_SIDE = 720
DRAWN_EDGES = 20, 60  # one a region, within these bounds
MOST_NUMBERED_REGIONS = 40
OUTLINED = 3
DIMMEST = 0.18


def backdrop(shown: "Explanation") -> Image.Image:
    scale = LONGEST_SIDE / max(shown.image_size)
    width, height = (max(1, round(side * scale)) for side in shown.image_size)
    if shown.photo is None:
        return Image.new("RGB", (width, height), PALE)
    return shown.photo.resize((width, height), Image.Resampling.BICUBIC, reducing_gap=3.0)


def image_graph(axes: Axes, shown: "Explanation", attention: Attention) -> None:
    """Arrows run from a neighbour to the region that attends to it."""
    assert attention.edge_index is not None
    sources, targets = attention.edge_index
    weights = attention.weights[targets, sources]
    strongest = weights.argsort(kind="stable")[-np.clip(len(shown.boxes), *DRAWN_EDGES) :]
    _show(axes, shown, 0.4 * 255 + 0.6 * np.asarray(backdrop(shown)))
    is_crowded = len(shown.boxes) > MOST_NUMBERED_REGIONS
    _outline(axes, shown.boxes, INK, 0.6, 0.2 if is_crowded else 0.5)
    centres = shown.boxes.reshape(-1, 2, 2).mean(axis=1)
    for edge in strongest:
        strength = float(weights[edge] / weights.max())
        style: dict[str, Any] = {
            "color": ACCENT,
            "alpha": 0.15 + 0.85 * strength,
            "linewidth": 0.3 + 0.9 * strength,
        }
        ends = centres[sources[edge]], centres[targets[edge]]
        axes.add_patch(
            FancyArrowPatch(
                *ends, arrowstyle="-|>", mutation_scale=8, shrinkB=4, connectionstyle="arc3,rad=0.1", **style
            )
        )
    axes.scatter(centres[:, 0], centres[:, 1], s=6, color=INK, zorder=3)
    halo = [withStroke(linewidth=2, foreground="white")]
    for number, centre in enumerate([] if is_crowded else centres):
        axes.annotate(str(number), centre, (3, 3), textcoords="offset points", size=7, path_effects=halo)
    drawn = f"the strongest {len(strongest)} of " if len(weights) > len(strongest) else ""
    largest = f"; the darkest weighs {weights.max():.2f}" if len(weights) else ""
    axes.set_xlabel(f"{len(centres):,} regions, {drawn}{len(weights):,} edges{largest}")


def brightness(weights: np.ndarray) -> np.ndarray:
    """From 0 for the least weight to 1 for the most, or the whole photo's box would light everything."""
    return (weights - weights.min()) / np.ptp(weights) if np.ptp(weights) else np.sign(weights)


def spotlight(axes: Axes, shown: "Explanation", weights: np.ndarray, line_width: float = 2) -> None:
    """A pixel is as bright as the heaviest box over it. `weights` is `[regions]`."""
    weights = brightness(weights)
    pixels = np.asarray(backdrop(shown))
    light, scale = np.zeros(pixels.shape[:2]), pixels.shape[1] / shown.image_size[0]
    corners, order = (
        (shown.boxes * scale).round().clip(0, LONGEST_SIDE).astype(int),
        weights.argsort(kind="stable"),
    )
    for (x1, y1, x2, y2), weight in zip(corners[order], weights[order], strict=True):
        light[y1:y2, x1:x2] = weight
    _show(axes, shown, pixels * (DIMMEST + (1 - DIMMEST) * light[..., None]))
    if np.ptp(weights):
        heaviest = order[-OUTLINED:]
        _outline(axes, shown.boxes[heaviest], ACCENT, line_width * weights[heaviest], 1)


def _show(axes: Axes, shown: "Explanation", pixels: np.ndarray) -> None:
    width, height = shown.image_size
    axes.imshow(pixels.astype(np.uint8), extent=(0, width, height, 0))
    axes.set(xticks=[], yticks=[], xlim=(0, width), ylim=(height, 0), frame_on=False)


def _outline(axes: Axes, boxes: np.ndarray, color: str, width: float | np.ndarray, alpha: float) -> None:
    corners = boxes[:, [[0, 1], [2, 1], [2, 3], [0, 3]]]
    axes.add_collection(
        PolyCollection(list(corners), facecolors="none", edgecolors=color, linewidths=width, alpha=alpha)
    )
