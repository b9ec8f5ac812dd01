"""Synthetic scene graphs and questions about them, in our own JSON Lines.

A scene has three pieces of furniture in a row, and a thing on each. Only relations tell which is on which.
"""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dcgcn_pyg.demo.synthetic import COLORS

THINGS = ("cup", "book", "lamp", "plant", "clock", "vase")
FURNITURE = ("table", "shelf", "desk", "chair", "stool")


class GraphFiles(NamedTuple):
    scenes: Path
    splits: dict[str, Path]


def write_scene_graphs(folder: Path, scenes_per_split: dict[str, int], seed: int = 0) -> GraphFiles:
    random, scenes, splits = np.random.default_rng(seed), [], {}
    folder.mkdir(parents=True, exist_ok=True)
    for split, count in scenes_per_split.items():
        own = [_scene(f"{split}-{number}", random) for number in range(count)]
        scenes += own
        splits[split] = _write(
            folder / f"{split}.jsonl", [row for scene in own for row in _questions(scene, random)]
        )
    _write(folder / "scene.json", [_scene("new", random)])  # It is in no split.
    return GraphFiles(_write(folder / "scenes.jsonl", scenes), splits)


def _write(path: Path, records: list[dict[str, Any]]) -> Path:
    path.write_text("".join(json.dumps(record) + "\n" for record in records), encoding="utf-8")
    return path


def _scene(image_id: str, random: np.random.Generator) -> dict[str, Any]:
    """Objects 0 to 2 are the things, and 3 to 5 what they are on. They have no boxes, which would tell."""
    names = [*random.permutation(THINGS)[:3], *random.permutation(FURNITURE)[:3]]
    objects = [
        {"name": name, "attributes": [color]}
        for name, color in zip(names, random.choice(COLORS, len(names)), strict=True)
    ]
    relations = [[thing, "on", thing + 3] for thing in range(3)] + [[3, "left of", 4], [4, "left of", 5]]
    return {"image_id": image_id, "objects": objects, "relations": relations}


def _questions(scene: dict[str, Any], random: np.random.Generator) -> Iterator[dict[str, str]]:
    names, colors = zip(*((each["name"], each["attributes"][0]) for each in scene["objects"]), strict=True)
    first, second, _ = random.permutation(3)
    left = random.integers(3, 5)
    for question, answer in (
        (f"What color is the thing on the {names[first + 3]}?", colors[first]),
        (f"What is the {names[second]} on?", names[second + 3]),
        (f"What is left of the {names[left + 1]}?", names[left]),
    ):
        yield {"image_id": scene["image_id"], "question": question, "answer": answer}
