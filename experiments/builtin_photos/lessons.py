"""Builds the cache of photos and questions that the graph and the arbiter learn from."""

import json
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path
from random import Random
from typing import Any

import numpy as np

from dcgcn_preprocess.cache.reader import Cache
from dcgcn_pyg import add_images, add_questions
from experiments.builtin_photos.generated import UNSURE, Asker, Thing

COCO_PHOTOS = 400  # those with the most questions that are not answered by yes or no
HELD_OUT_EVERY = 6  # One photo of this many goes into the split `val`, for trying changes.
TEACHER = "detr"
CALIBRATION = "cocoqa"
Row = dict[str, Any]


def build_lessons(data: Path, cache: Path, seed: int) -> None:
    """`data` holds the folders `vqa_coco` and `gqa_photos`. Only the photos of the second are used."""
    asked = _lines(data / "vqa_coco" / "train.jsonl")
    open_questions = Counter(row["image_id"] for row in asked if row["answer_type"] != "yes/no")
    chosen = sorted(open_questions, key=lambda number: (-open_questions[number], number))[:COCO_PHOTOS]
    photos = [data / "vqa_coco" / "photos" / f"COCO_val2014_{number:012d}.jpg" for number in chosen]
    # COCO's copies are small and blurred, and the detector's habits on sharp photos matter more.
    sharp = {row["image_id"] for row in _lines(data / "gqa_photos" / "train.jsonl")}
    photos += [data / "gqa_photos" / "images" / f"{name}.jpg" for name in sorted(sharp)]
    add_images(cache, photos, verbose=True)
    add_images(cache, photos, features=TEACHER, extractor=TEACHER, size=512, regions=32, verbose=True)

    things = _teachers_things(cache)
    by_people = [
        {
            "image_id": str(row["image_id"]),
            "question": row["question"],
            "answer": row["answer"],
            "source": "vqa",
        }
        for row in asked
        if str(row["image_id"]) in things
    ]
    rows = [*by_people, *_generated(things, Random(seed))]
    held_out = set(sorted(things)[::HELD_OUT_EVERY])
    for split, is_held_out in (("train", False), ("val", True)):
        own = [row for row in rows if (row["image_id"] in held_out) == is_held_out]
        add_questions(cache, own, split, replace=True, verbose=True)
    add_questions(cache, list(_from_captions(data, things)), CALIBRATION, replace=True, verbose=True)


def _from_captions(data: Path, photos: Collection[str]) -> Iterator[Row]:
    """COCO-QA's questions. Unlike VQA's, BLIP has not learned them, so it is as sure as on a user's own."""
    folder = data / "vqa_coco" / "cocoqa" / "train"
    columns = (
        (folder / f"{name}.txt").read_text(encoding="utf-8").splitlines()
        for name in ("img_ids", "questions", "answers")
    )
    for image_id, question, answer in zip(*columns, strict=True):
        if image_id in photos:
            yield {"image_id": image_id, "question": f"{question}?", "answer": answer, "source": "cocoqa"}


def _lines(path: Path) -> list[Row]:
    return list(map(json.loads, path.read_text(encoding="utf-8").splitlines()))


def _teachers_things(cache: Path) -> dict[str, list[Thing]]:
    images = Cache(cache).features(TEACHER)
    things = {}
    for image_id in sorted(images.store_of):
        regions = images.read([image_id])
        scene = regions.scenes.unpacked() if regions.scenes else None
        boxes = (regions.boxes / np.tile(regions.sizes[0], 2)).tolist()
        found = map(Thing, scene.names, scene.scores, boxes) if scene and scene.scores is not None else ()
        things[image_id] = [thing for thing in found if thing.name]
    return things


def _generated(things: dict[str, list[Thing]], rng: Random) -> Iterator[Row]:
    names = {
        image_id: {each.name for each in own if each.score >= UNSURE} for image_id, own in things.items()
    }
    for image_id, own in things.items():
        found = {thing.name for thing in own}
        # A name that often goes with this photo's things is harder to rule out than any name.
        alike = (other for other in names.values() if other & (names[image_id] - {"person"}))
        absent = [name for other in alike for name in sorted(other - found)]
        for question, answer in Asker(own, absent, rng).questions():
            yield {"image_id": image_id, "question": question, "answer": answer, "source": "generated"}
