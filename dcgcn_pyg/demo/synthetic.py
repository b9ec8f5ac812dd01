"""Synthetic scenes, written in the layouts of the bottom-up features and of VQA v2.

A scene has six objects in three overlapping pairs. An object's features give its shape and colour and not its
place, so only the image graph tells the pairs.
"""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pybase64 import b64encode

INFO = {"description": "Synthetic data made by dcgcn-pyg. No person wrote these questions or answers."}


class AskedQuestion(NamedTuple):
    question_id: int
    image_id: int
    text: str
    answers: Sequence[str]
    answer_type: str
    question_type: str


def tsv_row(image_id: int, size: tuple[int, int], boxes: np.ndarray, features: np.ndarray) -> bytes:
    arrays = (b64encode(np.ascontiguousarray(array, "<f4").data) for array in (boxes, features))
    return b"\t".join([*(b"%d" % number for number in (image_id, *size, len(boxes))), *arrays]) + b"\r\n"


def write_vqa_files(folder: Path, split: str, questions: Iterable[AskedQuestion]) -> tuple[Path, Path]:
    """Returns the file of questions and the file of annotations."""
    asked, annotated = [], []
    for question in questions:
        ids = {"image_id": question.image_id, "question_id": question.question_id}
        asked.append(json.dumps(ids | {"question": question.text}))
        answers = [
            {"answer": answer, "answer_confidence": "yes", "answer_id": number}
            for number, answer in enumerate(question.answers, 1)
        ]
        types = {"question_type": question.question_type, "answer_type": question.answer_type}
        ((consensus, _),) = Counter(question.answers).most_common(1)
        annotated.append(json.dumps(ids | types | {"multiple_choice_answer": consensus, "answers": answers}))

    paths = (
        folder / f"v2_OpenEnded_mscoco_{split}2014_questions.json",
        folder / f"v2_mscoco_{split}2014_annotations.json",
    )
    for path, key, records in zip(paths, ("questions", "annotations"), (asked, annotated), strict=True):
        path.write_text(f'{{"info": {json.dumps(INFO)}, "{key}": [{", ".join(records)}]}}', encoding="utf-8")
    return paths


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
