"""COCO's JSON: annotations, or a detector's results with the annotations that name their images and classes.

The annotations stay undecoded until their image's turn, and polygons are never decoded.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Raw, Struct

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.readers.faults import attempt
from dcgcn_preprocess.readers.files import Advance, size_on_disk
from dcgcn_preprocess.readers.folders import files_in
from dcgcn_preprocess.readers.json_files import decode_record, read_json
from dcgcn_preprocess.readers.label_files import LabelFormat, json_labels
from dcgcn_preprocess.readers.regions.detections import (
    FIX_THE_BOX,
    NOT_LISTED,
    Detection,
    attribute_words,
    class_name,
    detected_regions,
)
from dcgcn_preprocess.records.boxes import in_pixels
from dcgcn_preprocess.records.image_ids import alias_of, canonical_image_id, usable_id
from dcgcn_preprocess.records.regions import CORNERS, Regions, odd_boxes

CROWD = "crowd"
HAS_CROWD = f"a box around a crowd counts as one object, with the attribute {CROWD!r}"
Id = int | float | str


class _File(Struct):
    images: list[Raw]
    categories: list[Raw]
    annotations: list[Raw] = []


class _Image(Struct, gc=False):
    id: Id
    file_name: str | None = None
    coco_url: str | None = None  # LVIS has this in place of a file name.
    width: float | None = None
    height: float | None = None


class _Category(Struct):
    id: Id
    name: str


class _Owner(Struct):
    """The part of an annotation that names its image."""

    image_id: Id
    file_name: str | None = None  # Ultralytics adds it, and its `image_id` is then the file's stem.


class _Annotation(Struct):
    category_id: Id
    bbox: tuple[float, float, float, float]
    score: float | None = None
    iscrowd: bool | float | None = None
    attributes: Any = None


_IMAGE, _CATEGORY, _OWNER, _ANNOTATION = (
    msgspec.json.Decoder(layout, strict=False) for layout in (_Image, _Category, _Owner, _Annotation)
)


def _key(number: Id) -> str:
    """`7`, `7.0` and `"7"` are one id."""
    return str(number).removesuffix(".0")


class _Catalogue:
    """The images and the classes of a file of annotations."""

    def __init__(self, path: Path, file: _File) -> None:
        self.path = path
        self.images: dict[str, _Image] = _by_id(file.images, _IMAGE, f"{path}, images")
        categories = _by_id(file.categories, _CATEGORY, f"{path}, categories")
        self.classes = {key: category.name for key, category in categories.items()}
        self._keys_by_stem = defaultdict[str, list[str]](list)
        for key, image in self.images.items():
            self._keys_by_stem[canonical_image_id(image.file_name or key)].append(key)

    def key_of(self, record: Raw, place: str) -> str:
        """The key in `images` of the image that an annotation is on."""
        owner = decode_record(_OWNER, record, place)
        key = _key(owner.image_id)
        named = self._keys_by_stem.get(canonical_image_id(owner.file_name), []) if owner.file_name else []
        if not named and key not in self.images and isinstance(owner.image_id, str):
            named = self._keys_by_stem.get(canonical_image_id(key), [])
        if len(named) == 1:
            return named[0]
        if key not in self.images or (owner.file_name and key not in named):
            problem = f"image {owner.file_name or key:.60} is not among the images of {self.path}"
            raise InputError(place, problem, "Use the annotations that the boxes were made for.")
        return key


def _by_id(records: Sequence[Raw], decoder: msgspec.json.Decoder[Any], part: str) -> dict[str, Any]:
    found = {}
    for number, record in enumerate(records, 1):
        entry = decode_record(decoder, record, place := f"{part}, record {number}")
        if (key := _key(entry.id)) in found:
            raise InputError(place, f"repeats the id {key:.60}", "Give each its own.")
        found[key] = entry
    return found


def read_annotations(path: Path, advance: Advance, boxes: str | None) -> Iterator[Regions | InputError]:
    file = read_json(path, _File)
    return _scenes(path, file.annotations, _Catalogue(path, file), advance, boxes)


def read_results(
    path: Path, advance: Advance, boxes: str | None, names: Path | None
) -> Iterator[Regions | InputError]:
    """`names` is the file of annotations, whose own boxes are not used. The default is the one beside."""
    names = names or _annotations_beside(path)
    catalogue = _Catalogue(names, read_json(names, _File))
    return _scenes(path, read_json(path, list[Raw]), catalogue, advance, boxes)


def _annotations_beside(path: Path) -> Path:
    found = json_labels(files_in(path.parent)).get(LabelFormat.COCO, [])
    if len(found) == 1:
        return found[0]
    beside = f"both {found[0].name} and {found[1].name} are" if found else "no file of annotations is"
    raise InputError(
        path,
        f"holds COCO results, which number their images and classes, and {beside} beside it",
        "Keep it in a folder with the one COCO file that has its `images` and `categories`. "
        "`dcgcn-preprocess images` also takes that file as a second path.",
    )


def _scenes(
    path: Path, records: Sequence[Raw], catalogue: _Catalogue, advance: Advance, boxes: str | None
) -> Iterator[Regions | InputError]:
    """A bad box makes its whole image a bad row, since the rest would be counted wrongly."""
    positions = defaultdict[str, list[int]](list)
    for position, record in enumerate(records):
        key = attempt(catalogue.key_of, record, f"{path}, annotation {position + 1}")
        if isinstance(key, InputError):
            yield key
        else:
            positions[key].append(position)
    bytes_per_image = size_on_disk(path) // max(len(catalogue.images), 1)
    for key in [*positions, *(key for key in catalogue.images if key not in positions)]:
        own = {f"{path}, annotation {position + 1}": records[position] for position in positions.get(key, ())}
        yield attempt(_scene, path, catalogue.images[key], own, catalogue, boxes)
        advance(bytes_per_image)


def _scene(
    path: Path, image: _Image, records: dict[str, Raw], catalogue: _Catalogue, boxes: str | None
) -> Regions:
    """`records` are the image's annotations, by their place."""
    key = _key(image.id)
    place = f"{path}, id {key:.60}"
    detections = [_detection(record, catalogue, boxes, at) for at, record in records.items()]
    cautions = [HAS_CROWD] if any(CROWD in each.attributes for each in detections) else []
    if not records and path != catalogue.path:
        cautions.append(NOT_LISTED)
    name = image.file_name or (image.coco_url or key).rpartition("/")[2]
    size = (image.width, image.height) if image.width and image.height else None
    as_written = detected_regions(name, detections, size, place, cautions=cautions)
    regions = in_pixels(replace(as_written, box_format=None), boxes or "xywh")
    if not boxes and odd_boxes(regions):
        problem = "as x, y, width and height in pixels, the boxes do not suit an image of {} x {}"
        remedy = "Say how they are written, as with --boxes xywh, xyxy or xywh-fractions."
        raise InputError(place, problem.format(*regions.size), remedy)
    is_named_by_id = canonical_image_id(key) == regions.image_id
    alias = None if is_named_by_id else alias_of(usable_id(key, place), catalogue.path)
    return replace(regions, box_format=CORNERS, alias=alias)


def _detection(record: Raw, catalogue: _Catalogue, boxes: str | None, place: str) -> Detection:
    """Its box is still as the file writes it."""
    given = decode_record(_ANNOTATION, record, place)
    if not boxes and min(given.bbox[2:]) < 0:
        raise InputError(place, "the box has a negative width or height", FIX_THE_BOX)
    attributes = attribute_words(given.attributes) if isinstance(given.attributes, dict) else []
    return Detection(
        class_name(_key(given.category_id), catalogue.classes, catalogue.path, place),
        given.bbox,
        math.nan if given.score is None else given.score,
        [*attributes, CROWD] if given.iscrowd else attributes,
    )
