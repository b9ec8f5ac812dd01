"""What the readers of COCO, YOLO, VOC and VRD share: an image's named boxes become a scene."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.readers.regions.checks import check_region_count, image_size
from dcgcn_preprocess.records.image_ids import checked_image_id
from dcgcn_preprocess.records.regions import CORNERS, Regions, extent
from dcgcn_preprocess.records.scene import Scene

FIX_THE_BOX = "Fix or remove this box."
NOT_LISTED = "the labels do not mention it, so its scene is empty"
_BOOKKEEPING = ("keyframe", "outside")  # CVAT's marks on the boxes of a video


class Detection(NamedTuple):
    name: str
    box: Sequence[float]  # x1, y1, x2, y2
    score: float = math.nan
    attributes: Sequence[str] = ()


def checked_box(box: Sequence[float], place: str) -> Sequence[float]:
    """`box` is x1, y1, x2, y2."""
    if not all(map(math.isfinite, box)):
        raise InputError(place, "the box holds NaN or infinity", FIX_THE_BOX)
    if box[2] < box[0] or box[3] < box[1]:
        raise InputError(place, "the box has a negative width or height", FIX_THE_BOX)
    return box


def class_name(number: object, names: Mapping[str, str], listed_in: Path, place: str) -> str:
    """`names` is keyed by each class's number as text."""
    if str(number) not in names:
        problem = f"class {number!s:.60} is not among the {len(names):,} of {listed_in}"
        raise InputError(place, problem, "Use the classes that the boxes were made with.")
    if not names[str(number)].strip():
        raise InputError(place, f"class {number!s:.60} has an empty name in {listed_in}", "Name it there.")
    return names[str(number)]


def attribute_words(attributes: Mapping[str, object]) -> list[str]:
    """Of CVAT's attributes: the value of a text, and the name of a ticked checkbox. Numbers are left out."""
    words = []
    for name, value in attributes.items():
        text = str(value).strip() if isinstance(value, str | bool) and name not in _BOOKKEEPING else ""
        if text.lower() == "true":
            words.append(name)
        elif text.lower() != "false" and any(map(str.isalpha, text)):
            words.append(text)
    return words


def detected_regions(
    name: str,
    detections: Sequence[Detection],
    size: tuple[object, object] | None,
    place: str,
    triples: Sequence[tuple[int, str, int]] = (),
    cautions: Sequence[str] = (),
) -> Regions:
    """`size` is the width and height, if they are known. `triples` count the detections from 0."""
    check_region_count(len(detections) or 1, place)
    with np.errstate(all="ignore"):
        boxes = np.array([each.box for each in detections], np.float32).reshape(-1, 4)
        scores = np.array([each.score for each in detections], np.float32)
    scene = Scene(
        [each.name for each in detections],
        [each.attributes for each in detections],
        scores,
        np.array([(subject, target) for subject, _, target in triples], np.int64).reshape(-1, 2).T,
        [relation for _, relation, _ in triples],
    )
    return Regions(
        checked_image_id(name, place),
        np.empty((len(boxes), 0), np.float16),
        boxes,
        image_size(*(size or extent(boxes)), place),
        place,
        scene,
        is_sized=size is not None,
        name=name,
        box_format=CORNERS,
        cautions=tuple(cautions),
    )
