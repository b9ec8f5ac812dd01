"""A scene graph drawn with its names and relations, and the objects and edges that a step lit up."""

from collections import defaultdict
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.patches import FancyArrowPatch

from dcgcn_pyg.explain.example import Example
from dcgcn_pyg.explain.plots import ACCENT, INK, PALE, backdrop, label, outline, region_name
from dcgcn_pyg.nn.recorder import Attention

MOST_OBJECTS, MOST_PAIRS, MOST_LIT_PAIRS = 30, 14, 8
LEAST_LIT = 0.25  # of the strongest edge
LETTER, LINE = 0.0125, 0.05  # a label's sizes, as shares of the picture
GREY = "#7b8794"


def scene_graph(
    axes: Axes, shown: Example, objects: np.ndarray | None = None, edges: Attention | None = None
) -> None:
    """`objects` `[n]` is from 0 to 1. With it, only the edges that lit up are drawn."""
    lit = np.zeros(len(shown.boxes)) if objects is None else objects.clip(0, 1)
    relations = _relations_by_pair(shown)
    degrees = np.bincount(np.array(list(relations), int).ravel(), minlength=len(lit))
    drawn = np.sort(np.lexsort((-degrees, -lit))[:MOST_OBJECTS]).tolist()
    texts = [_caption(shown, region) for region in drawn]
    anchors = _anchors(axes, shown, drawn, lit)
    places = dict(zip(drawn, _apart(anchors, texts), strict=True))

    boxes = {}
    for region, text, anchor in zip(drawn, texts, anchors, strict=True):
        fill = 1 + 0.7 * lit[region] * (np.array(to_rgb(ACCENT)) - 1)
        style: dict[str, Any] = {
            "boxstyle": "round,pad=0.25",
            "facecolor": fill,
            "edgecolor": GREY,
            "linewidth": 0.6,
        }
        x, y = places[region]
        boxes[region] = axes.text(
            x, y, text, ha="center", va="center", size=7, color=INK, bbox=style, zorder=5
        )
        if shown.photo:
            axes.plot(*np.stack([anchor, places[region]]).T, color="white", linewidth=0.6)

    strengths = _nearest_pairs(relations, places) if objects is None else _lit_pairs(edges, relations, places)
    for (subject, target), strength in strengths.items():
        start, end = places[subject], places[target] + (subject == target) * np.array([0, -1.5 * LINE])
        color = GREY if objects is None else ACCENT
        ends: dict[str, Any] = {
            "patchA": boxes[subject].get_bbox_patch(),
            "patchB": boxes[target].get_bbox_patch(),
        }
        arrow = FancyArrowPatch(
            start, end, arrowstyle="-|>", mutation_scale=9, color=color, lw=0.6 + 1.4 * strength, **ends
        )
        axes.add_patch(arrow).set_zorder(6)
        if text := label(", ".join(filter(None, relations.get((subject, target), ()))), 24):
            backing = {"facecolor": "white", "edgecolor": "none", "pad": 0.6, "alpha": 0.9}
            x, y = 0.6 * start + 0.4 * end  # Off the middle, where the edges of a circle all cross.
            axes.text(x, y, text, ha="center", va="center", size=6, color=INK, bbox=backing, zorder=7)
    if objects is None:
        total, count = (
            len(shown.scene.relations) if shown.scene else 0,
            sum(len(relations[pair]) for pair in strengths),
        )
        counts = (len(drawn), len(lit), "objects"), (count, total, "relations")
        axes.set_xlabel(", ".join(f"{f'{some} of ' * (some < of)}{of:,} {noun}" for some, of, noun in counts))


Pair = tuple[int, int]


def _relations_by_pair(shown: Example) -> dict[Pair, list[str]]:
    relations = defaultdict(list)
    if shown.scene:
        for subject, target, name in zip(
            *shown.scene.edge_index.tolist(), shown.scene.relations, strict=True
        ):
            relations[subject, target].append(name)
    return dict(relations)


def _nearest_pairs(relations: dict[Pair, list[str]], places: dict[int, np.ndarray]) -> dict[Pair, float]:
    """One direction of each: a scene graph often has a relation's converse too."""
    pairs = {frozenset(pair): pair for pair in reversed(relations) if set(pair) <= places.keys()}
    nearest = sorted(pairs.values(), key=lambda pair: np.hypot(*places[pair[0]] - places[pair[1]]).item())
    return dict.fromkeys(nearest[:MOST_PAIRS], 0.0)


def _lit_pairs(
    edges: Attention | None, relations: dict[Pair, list[str]], places: dict[int, np.ndarray]
) -> dict[Pair, float]:
    """A message may run along a relation or against it. Either way, the relation is what is drawn."""
    strengths: dict[Pair, float] = {}
    if edges is not None and edges.edge_index is not None and edges.weights.any():
        weights = edges.weights / edges.weights.max()
        for source, target in sorted(
            edges.edge_index.T.tolist(), key=lambda edge: -weights[edge[1], edge[0]]
        ):
            pair = (target, source) if (target, source) in relations else (source, target)
            if (
                weights[target, source] >= LEAST_LIT
                and set(pair) <= places.keys()
                and pair[::-1] not in strengths
            ):
                strengths.setdefault(pair, float(weights[target, source]))
    return dict(list(strengths.items())[:MOST_LIT_PAIRS])


def _caption(shown: Example, region: int) -> str:
    attributes = shown.scene.attributes[region] if shown.scene and shown.scene.attributes else ()
    return f"{label(' '.join(attributes), 20)}\n{region_name(shown, region)}".strip()


def _anchors(axes: Axes, shown: Example, drawn: list[int], lit: np.ndarray) -> np.ndarray:
    """`[drawn, 2]` in the unit square: on the photo, spread over the panel without one, or on a circle."""
    boxes = shown.boxes[drawn] / np.tile(shown.image_size, 2)
    centres = boxes.reshape(-1, 2, 2).mean(axis=1)
    aspect = shown.image_size[1] / shown.image_size[0] if shown.photo else 0.75
    axes.set(xticks=[], yticks=[], xlim=(0, 1), ylim=(1, 0), aspect=aspect, facecolor=PALE)
    axes.spines[:].set_visible(False)
    if shown.photo:
        axes.imshow(backdrop(shown), extent=(0, 1, 1, 0), aspect=aspect, alpha=0.75)
        outline(axes, boxes, ACCENT, 2 * lit[drawn], 1)
    if len(np.unique(centres, axis=0)) <= max(1, len(centres) // 2) and not (shown.photo and centres.any()):
        angles = np.linspace(0, 2 * np.pi, len(centres), endpoint=False)
        return 0.5 + 0.38 * (len(centres) > 1) * np.stack([np.cos(angles), np.sin(angles)], axis=1)
    if shown.photo:
        return centres
    return 0.5 + 0.8 * (centres - (centres.min(0) + centres.max(0)) / 2) / np.ptp(centres, axis=0).clip(1e-6)


def _apart(anchors: np.ndarray, texts: list[str]) -> np.ndarray:
    """Moves labels off each other, with room for a relation between them where there are few."""
    lines = [text.splitlines() for text in texts]
    halves = (
        np.array([(LETTER * (max(map(len, own)) + 1), LINE * len(own)) for own in lines]).reshape(-1, 2) / 2
    )
    reach = halves[:, None] + halves + min(0.14, 1.1 / max(len(texts), 1))
    places = anchors + np.random.default_rng(0).normal(0, 1e-3, anchors.shape)
    for _ in range(200):
        offsets = (places[:, None] - places) / reach
        distances = np.linalg.norm(offsets, 4, axis=2, keepdims=True)
        push = offsets / distances.clip(1e-6) * (1 - distances).clip(0) * reach
        places = (places + 0.2 * push.sum(axis=1)).clip(halves, 1 - halves)
    return places
