"""Synthetic scenes of six objects in three overlapping pairs.

An object's features give its shape and colour and not its place, so only the image graph tells the pairs.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dcgcn_pyg.demo.official_files import AskedQuestion, tsv_row, write_vqa_files

SHAPES = ("cube", "ball", "cone", "ring", "star", "disc", "rod", "wedge")
COLORS = ("red", "green", "blue", "yellow", "black", "white")
OVERLAP_TYPE = "what overlaps the"
OBJECTS, FEATURE_WIDTH, CELL, SIZE = 6, 64, 200, (600, 400)


class Scene(NamedTuple):
    """Objects 2k and 2k + 1 overlap."""

    shapes: np.ndarray  # [6], all different
    colors: np.ndarray  # [6]
    boxes: np.ndarray  # [6, 4]


class SceneFiles(NamedTuple):
    features: Path
    splits: dict[str, tuple[Path, Path]]  # questions and annotations


def write_scenes(folder: Path, scenes_per_split: dict[str, int], seed: int = 0) -> SceneFiles:
    random = np.random.default_rng(seed)
    shape_vectors, color_vectors = (
        random.normal(size=(len(names), FEATURE_WIDTH)) for names in (SHAPES, COLORS)
    )
    folder.mkdir(parents=True, exist_ok=True)
    files, image_id = SceneFiles(folder / "synthetic_regions.tsv", {}), 0
    with files.features.open("wb") as tsv:
        for split, count in scenes_per_split.items():
            questions: list[AskedQuestion] = []
            for _ in range(count):
                scene, image_id, order = _scene(random), image_id + 1, random.permutation(OBJECTS)
                features = random.normal(shape_vectors[scene.shapes] + color_vectors[scene.colors], 0.3)
                tsv.write(tsv_row(image_id, SIZE, scene.boxes[order], features[order]))
                for number, (kind, rest, answer, answer_type) in enumerate(_questions(scene, random)):
                    text = f"{kind} {rest}?".capitalize()
                    asked = AskedQuestion(
                        1000 * image_id + number, image_id, text, [answer] * 10, answer_type, kind
                    )
                    questions.append(asked)
            files.splits[split] = write_vqa_files(folder, split, questions)
    return files


def _scene(random: np.random.Generator) -> Scene:
    """Each pair has a cell of a 3 x 2 grid to itself, and both its boxes cover the cell's centre."""
    cells = random.permutation(6)[: OBJECTS // 2].repeat(2)
    centres = CELL * (np.stack([cells % 3, cells // 3], axis=1) + 0.5)
    reach = random.uniform(0.1, 0.48, (OBJECTS, 4)) * CELL
    boxes = np.concatenate([centres - reach[:, :2], centres + reach[:, 2:]], axis=1)
    return Scene(random.permutation(len(SHAPES))[:OBJECTS], random.integers(len(COLORS), size=OBJECTS), boxes)


def _questions(scene: Scene, random: np.random.Generator) -> Iterator[tuple[str, str, str, str]]:
    """The question's type, the rest of its text, its answer and the answer's type."""
    names = [SHAPES[shape] for shape in scene.shapes]
    first, second, third = random.permutation(OBJECTS)[:3]
    for position in (first, second):
        yield OVERLAP_TYPE, names[position], names[position ^ 1], "other"
    yield "what color is the", names[third], COLORS[scene.colors[third]], "other"
    present = random.random() < 0.5
    shape = random.choice([shape for shape in SHAPES if (shape in names) == present])
    yield "is there a", shape, "yes" if present else "no", "yes/no"
