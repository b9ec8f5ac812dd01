"""A band of a column that holds a picture, with boxes, arrows, and labels that keep off each other."""

from typing import Any

import numpy as np
from matplotlib.collections import PolyCollection
from matplotlib.patches import FancyArrowPatch
from matplotlib.text import Text
from PIL import Image

from dcgcn_pyg.data.example import Example
from dcgcn_pyg.explain.fonts import width_of
from dcgcn_pyg.explain.sheet import INK, LEADING, PALE, SMALL, Column

PIXELS_A_POINT = 3
PAD, STRIDE = 1.5, 3  # around a label's text, and between the places that it tries


def size_within(shown: Example, width: float, height: float) -> np.ndarray:
    size = np.array(shown.image_size, float).clip(1)
    return size * min(width / size[0], height / size[1])


def backdrop(shown: Example, size: np.ndarray) -> Image.Image:
    """The photo or a blank, with enough pixels to print at `size` points."""
    width, height = (max(1, round(PIXELS_A_POINT * side)) for side in size)
    if shown.photo is None:
        return Image.new("RGB", (width, height), PALE)
    return shown.photo.resize((width, height), Image.Resampling.BICUBIC, reducing_gap=3.0)


def boxes_at(shown: Example, size: np.ndarray) -> np.ndarray:
    """`[n, 4]` on a picture of `size`, and cut at its edges."""
    return (shown.boxes / np.tile(shown.image_size, 2).clip(1)).clip(0, 1) * np.tile(size, 2)


def centres(boxes: np.ndarray) -> np.ndarray:
    return boxes.reshape(-1, 2, 2).mean(axis=1)


def half_size(text: str, size: float = SMALL, bold: bool = False) -> np.ndarray:
    return np.array([width_of(text, size, bold), LEADING * size * (text.count("\n") + 1)]) / 2 + PAD


def outline(column: Column, boxes: np.ndarray, colour: str, width: Any, alpha: float = 1) -> None:
    corners = list(boxes[:, [[0, 1], [2, 1], [2, 3], [0, 3]]])
    column.axes.add_collection(
        PolyCollection(corners, facecolors="none", edgecolors=colour, linewidths=width, alpha=alpha), False
    )


class Stage:
    """The picture is `size` points, in the middle of a band that is at least `room` high for the labels."""

    def __init__(self, column: Column, size: np.ndarray, room: float = 40) -> None:
        height = max(size[1], room)
        self.column, self.size, self._band = column, size, np.array([column.width, height])
        self._origin = np.array([0, column.take(height)])
        self.corner = self._origin + (self._band - size) / 2
        across, down = np.meshgrid(*(np.arange(0, side + STRIDE, STRIDE) for side in self._band))
        self._grid = self._origin + np.stack([across.ravel(), down.ravel()], axis=1)
        self._taken = np.empty((0, 4))  # each label's centre, and half its size

    def show(self, picture: Image.Image) -> None:
        self.column.image(np.asarray(picture), *self.corner, *self.size)

    def boxes(self, shown: Example) -> np.ndarray:
        return boxes_at(shown, self.size) + np.tile(self.corner, 2)

    def arrow(self, start: np.ndarray, end: np.ndarray, **style: Any) -> None:
        usual: dict[str, Any] = {"arrowstyle": "-|>", "mutation_scale": 7, "zorder": 3}
        self.column.axes.add_artist(FancyArrowPatch(tuple(start), tuple(end), **usual | style))

    def free(self, points: np.ndarray, half: np.ndarray, gap: float = 0) -> np.ndarray:
        """Those of `points` `[k, 2]`, moved into the band, where a label of twice `half` meets no other."""
        places = points.clip(self._origin + half, self._origin + self._band - half)
        is_apart = abs(places[:, None] - self._taken[:, :2]) >= half + self._taken[:, 2:] + gap
        return places[is_apart.any(axis=2).all(axis=1)]

    def label(
        self,
        text: str,
        points: np.ndarray,
        *,
        gap: float = 0,
        bold: bool = False,
        colour: str = INK,
        **box: Any,
    ) -> Text | None:
        """At the first free one of `points` `[k, 2]`, else at the nearest free place, else nowhere.

        It keeps `gap` from the other labels if it can. `box` styles what lies behind the text.
        """
        half, points = half_size(text, bold=bold), points.reshape(-1, 2)
        nearest = self._grid[np.square(self._grid - points[0]).sum(axis=1).argsort(kind="stable")]
        for tried, clear in ((points, gap), (nearest[:800], gap), (nearest[:800], gap / 2), (nearest, 0)):
            if len(free := self.free(tried, half, clear)):
                self._taken = np.vstack([self._taken, [*free[0], *half]])
                backing = {
                    "boxstyle": f"square,pad={PAD / SMALL}",
                    "facecolor": "white",
                    "linewidth": 0,
                } | box
                x, y = free[0]
                return self.column.text(x, y, text, bold=bold, ha="center", color=colour, bbox=backing)
        return None

    def tie(self, label: Text | None, points: np.ndarray) -> None:
        """Draws a line from a label that had to move to the nearest of its points."""
        if label:
            place = np.array(label.get_position())
            points = points.reshape(-1, 2).clip(self._origin, self._origin + self._band)
            point = points[np.square(points - place).sum(axis=1).argmin()]
            if (abs(place - point) > half_size(label.get_text()) + STRIDE).any():
                for colour, width in (("white", 1.2), (INK, 0.4)):
                    self.column.axes.plot(*np.stack([point, place]).T, color=colour, lw=width, zorder=4)
