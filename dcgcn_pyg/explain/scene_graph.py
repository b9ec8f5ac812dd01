"""A scene graph drawn with its names and relations, and the objects and edges that a step lit up."""

from collections import defaultdict
from typing import Any

import numpy as np
from scipy.sparse.csgraph import shortest_path

from dcgcn_pyg.data.example import Example
from dcgcn_pyg.explain.fonts import fitted
from dcgcn_pyg.explain.names import WIDEST, region_labels
from dcgcn_pyg.explain.regions import faded
from dcgcn_pyg.explain.sheet import BLUE, COLUMN, GREY, INK, ORANGE, SHADES, SMALL, Column
from dcgcn_pyg.explain.stage import Stage, backdrop, centres, half_size, outline, size_within
from dcgcn_pyg.nn.recorder import Attention

MOST_OBJECTS, MOST_LIT_PAIRS = 30, 8
LEAST_PAIRS, MOST_PAIRS = 8, 14  # Past the least, a pair is drawn only where it can be read.
LEAST_LIT = 0.25  # of the strongest edge
CROWD = 12  # More objects go without their attributes, and attention shows only the heaviest this many.
ROOM = 5  # The drawing has this many times the area of its objects' labels.
ALONG = np.array([0.5, 0.4, 0.6, 0.3, 0.7])[:, None]  # where on its arrow a relation may stand

Pair = tuple[int, int]


def scene_graph(
    column: Column, shown: Example, objects: np.ndarray | None = None, edges: Attention | None = None
) -> None:
    """`objects` `[n]` is from 0 to 1. With it, only the edges that lit up are drawn."""
    lit = np.zeros(len(shown.boxes)) if objects is None else objects.clip(0, 1)
    relations = _relations_by_pair(shown)
    lit_pairs = _lit_pairs(edges, relations)
    degrees = np.bincount(np.array(list(relations), int).ravel(), minlength=len(lit))
    importance = lit.copy()
    for pair, strength in lit_pairs.items():
        importance[list(pair)] = importance[list(pair)].clip(strength)
    drawn = np.sort(
        np.lexsort((-degrees, -importance))[: MOST_OBJECTS if objects is None else CROWD]
    ).tolist()
    texts = _captions(shown, drawn)
    room = np.clip(ROOM * sum(4 * half_size(text).prod() for text in texts) / COLUMN, 120, 1.4 * COLUMN)
    if shown.photo and shown.boxes[drawn].any():
        stage = Stage(column, size_within(shown, COLUMN, COLUMN), room)
        stage.show(faded(backdrop(shown, stage.size), 0.35))
        outline(column, stage.boxes(shown)[drawn], ORANGE, 1.5 * lit[drawn])
        anchors, is_on_photo = centres(stage.boxes(shown)[drawn]), True
    else:
        if shown.photo:  # Nothing says where on it the objects are.
            photo = Stage(column, size_within(shown, COLUMN, COLUMN / 2))
            photo.show(backdrop(shown, photo.size))
        stage = Stage(column, np.array([COLUMN, max(room, min(200, 25 * len(drawn)))]))
        anchors, is_on_photo = stage.corner + stage.size * _spread(shown, drawn, relations), False

    places, halves = {}, {}
    for region, text, anchor in zip(drawn, texts, anchors, strict=True):
        box: dict[str, Any] = {"facecolor": SHADES(float(lit[region])), "edgecolor": GREY, "linewidth": 0.5}
        if label := stage.label(text, anchor, gap=min(30, 300 / len(drawn)), **box):
            places[region], halves[region] = np.array(label.get_position()), half_size(text)
        if is_on_photo:
            stage.tie(label, anchor)

    def is_readable(pair: Pair) -> bool:
        start, end, text = course(pair)
        line = np.linspace(start, end, 20)[1:-1]
        is_clear = len(stage.free(line, np.zeros(2))) == len(line)
        return is_clear and len(stage.free(start + ALONG * (end - start), half_size(text), 2)) > 0

    def course(pair: Pair) -> tuple[np.ndarray, np.ndarray, str]:
        start, end = (_rim(places[one], halves[one], places[other]) for one, other in (pair, pair[::-1]))
        return start, end, fitted(", ".join(filter(None, relations.get(pair, ()))), WIDEST, SMALL)

    def relate(pair: Pair) -> None:
        (start, end, text), strength = course(pair), lit_pairs.get(pair, 0)
        points = start + ALONG * (end - start)
        if pair[0] != pair[1]:
            colour = INK if objects is None else ORANGE
            stage.arrow(start, end, color=colour, lw=0.6 + strength, shrinkA=0, shrinkB=0, zorder=6)
        if text and (label := stage.label(text, points, gap=4, colour=BLUE, alpha=0.9)):
            label.set_zorder(7)
            stage.tie(label, points)

    pairs = [pair for pair in lit_pairs if set(pair) <= places.keys()]
    for pair in pairs:
        relate(pair)
    if objects is None:
        nearest = _nearest_pairs(relations, places)[: 10 * MOST_PAIRS]
        for most, is_fussy in ((MOST_PAIRS, True), (LEAST_PAIRS, False)):
            for pair in nearest:
                if len(pairs) < most and pair not in pairs and (not is_fussy or is_readable(pair)):
                    relate(pair)
                    pairs.append(pair)
        total, count = sum(map(len, relations.values())), sum(len(relations[pair]) for pair in pairs)
        counts = (len(places), len(lit), "objects"), (count, total, "relations")
        column.paragraph(
            ", ".join(f"{f'{some} of ' * (some < of)}{of:,} {noun}" for some, of, noun in counts)
        )
    elif len(places) < len(lit):
        column.paragraph(f"the {len(places)} heaviest of {len(lit):,} objects")


def _relations_by_pair(shown: Example) -> dict[Pair, list[str]]:
    relations = defaultdict(list)
    if shown.scene:
        for subject, target, name in zip(
            *shown.scene.edge_index.tolist(), shown.scene.relations, strict=True
        ):
            relations[subject, target].append(name)
    return dict(relations)


def _nearest_pairs(relations: dict[Pair, list[str]], places: dict[int, np.ndarray]) -> list[Pair]:
    """One direction of each: a scene graph often has a relation's converse too."""
    pairs = {frozenset(pair): pair for pair in reversed(relations) if set(pair) <= places.keys()}
    return sorted(pairs.values(), key=lambda pair: np.hypot(*places[pair[0]] - places[pair[1]]).item())


def _lit_pairs(edges: Attention | None, relations: dict[Pair, list[str]]) -> dict[Pair, float]:
    """A message may run along a relation or against it. Either way, the relation is what is drawn."""
    strengths: dict[Pair, float] = {}
    if edges is not None and edges.edge_index is not None:
        weights = edges.weights.clip(0, 1)  # As the scale says. A step that sent nothing lights no edge.
        for source, target in sorted(
            edges.edge_index.T.tolist(), key=lambda edge: -weights[edge[1], edge[0]]
        ):
            pair = (target, source) if (target, source) in relations else (source, target)
            if weights[target, source] >= LEAST_LIT and pair[::-1] not in strengths:
                strengths.setdefault(pair, float(weights[target, source]))
    return dict(list(strengths.items())[:MOST_LIT_PAIRS])


def _rim(centre: np.ndarray, half: np.ndarray, towards: np.ndarray) -> np.ndarray:
    """Where a line from a label's centre leaves the label."""
    return centre + (towards - centre) / max((abs(towards - centre) / half).max(), 1)


def _captions(shown: Example, drawn: list[int]) -> list[str]:
    attributes = (shown.scene and shown.scene.attributes) or [()] * len(shown.boxes)
    return [
        f"{fitted(' '.join(attributes[region]), WIDEST, SMALL) * (len(drawn) <= CROWD)}\n{name}".strip()
        for region, name in zip(drawn, region_labels(shown, drawn), strict=True)
    ]


def _spread(shown: Example, drawn: list[int], relations: dict[Pair, list[str]]) -> np.ndarray:
    """`[drawn, 2]` over the unit square: as the boxes lie, or without boxes, with related objects close."""
    places = centres(shown.boxes[drawn])
    if len(np.unique(places, axis=0)) <= max(1, len(places) // 2):
        hops = shortest_path(np.array([[(a, b) in relations for b in drawn] for a in drawn]), directed=False)
        hops = hops.clip(max=hops[np.isfinite(hops)].max() + 1)
        angles = np.linspace(0, 2 * np.pi, len(drawn), endpoint=False)
        places = np.stack([np.cos(angles), np.sin(angles)], axis=1)
        for _ in range(100):  # Stress majorization: distances come to match the hops.
            offsets = places[:, None] - places
            places = (offsets * (hops / np.linalg.norm(offsets, axis=2).clip(1e-6))[..., None]).mean(axis=1)
    # By rank, which keeps what is left of what, and spreads a cluster out.
    ranks = (places[:, None] > places).sum(axis=1) + ((places[:, None] == places).sum(axis=1) - 1) / 2
    return 0.5 + 0.84 * (ranks - (len(drawn) - 1) / 2) / max(len(drawn) - 1, 1)
