"""The regions of an image, and what they must satisfy before they are used."""

import math
from dataclasses import dataclass

import numpy as np

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.limits import MAX_FEATURE_WIDTH, MAX_REGIONS
from dcgcn_preprocess.records.scene import Scene, check_scene

CORNERS = "xyxy"


@dataclass(frozen=True, slots=True)
class Regions:
    """The regions of one image, as read: values are checked on their way into the cache."""

    image_id: str
    features: np.ndarray  # [regions, width], where a scene graph's width is 0
    boxes: np.ndarray  # [regions, 4]: x1, y1, x2, y2 in pixels
    size: tuple[int, int]  # width, height
    place: str  # for messages, such as "train.tsv, line 12"
    scene: Scene | None = None
    is_sized: bool = True  # If not, `size` is only the extent of the boxes.
    name: str | None = None  # as a file of several images spells it, folders and all
    box_format: str | None = None  # what the boxes came as, where the user or the format says so
    alias: str | None = None  # from `alias_of`, where the file has an id for the image besides its name
    cautions: tuple[str, ...] = ()  # what the reader had to assume, for the user to be told


_LARGEST_FLOAT16 = float(np.finfo(np.float16).max)


def extent(boxes: np.ndarray) -> tuple[int, int]:
    """Of `[n, 4]`, for an image whose size is not given."""
    reach = np.nan_to_num(boxes[:, 2:], posinf=0).max(axis=0, initial=1)
    return math.ceil(reach[0]), math.ceil(reach[1])


def check_boxes(boxes: np.ndarray, place: str) -> None:
    remedy = "A box is x1, y1, x2, y2. For x, y, width, height, add the images with --boxes xywh."
    if boxes.ndim != 2 or boxes.shape[1] != 4:
        raise InputError(place, f"the boxes have shape {list(boxes.shape)}, not [n, 4]", remedy)
    if len(boxes) > MAX_REGIONS:
        raise InputError(place, f"{len(boxes):,} boxes are over the limit of {MAX_REGIONS:,}", "Keep fewer.")
    for fault, faulty in (
        ("holds NaN or infinity", ~np.isfinite(boxes)),
        ("is inverted", boxes[:, 2:] < boxes[:, :2]),
    ):
        if faulty.any():
            row = faulty.any(axis=1).argmax()
            if fault == "is inverted" and (boxes[row, 2:] > 0).all():
                corners = np.hstack([boxes[row, :2], boxes[row, :2] + boxes[row, 2:]])
                remedy += (
                    f" Or write its corners, which are then [{', '.join(f'{each:g}' for each in corners)}]."
                )
            raise InputError(place, f"box {row} {fault}: {boxes[row].tolist()}", remedy)


def check_regions(regions: Regions, place: str) -> None:
    check_boxes(regions.boxes, place)
    if not all(0 < side < 2**32 for side in regions.size):
        raise InputError(place, f"the image's size is {regions.size}", "Give its width and height in pixels.")
    features = regions.features
    if regions.scene:
        check_scene(regions.scene, len(regions.boxes), place)
        if not features.shape[1]:
            return
    if not 0 < features.shape[1] <= MAX_FEATURE_WIDTH:
        raise InputError(
            place, f"the features are {features.shape[1]:,} wide", f"The limit is 1 to {MAX_FEATURE_WIDTH:,}."
        )
    largest = np.maximum(features.max(), -features.min())
    if not np.isfinite(largest):
        region = (~np.isfinite(features)).any(axis=1).argmax()
        raise InputError(place, f"region {region} holds NaN or infinity", "Extract or download it again.")
    if largest > _LARGEST_FLOAT16:
        raise InputError(
            place,
            f"the value {largest:g} is beyond float16, in which features are stored",
            f"Scale the features to within {_LARGEST_FLOAT16:,.0f}.",
        )


def odd_boxes(regions: Regions) -> str | None:
    """What is implausible about boxes that could be stored, and the remedy."""
    boxes, (width, height) = regions.boxes, regions.size
    if not len(boxes) or regions.box_format == CORNERS:
        return None
    reach = boxes[:, 2:].max(axis=0)
    if not (boxes[:, 2:] > boxes[:, :2]).all(axis=1).any():
        problem = "no box has an area, so the image graph has no edges. Give x1, y1, x2, y2 in pixels"
        return problem if regions.features.shape[1] else None  # A scene graph may have centres, or no boxes.
    if not regions.is_sized:
        return None
    if reach.max() <= 1.5 and min(width, height) > 3:
        return "the boxes look like fractions of the image. Multiply them by its width and height"
    if (reach > 1.25 * np.array([width, height]) + 2).any() or boxes.min() < -0.25 * max(width, height):
        return (
            "the boxes reach far outside the image. Check their scale, "
            "and that its width and height are not swapped"
        )
    return None
