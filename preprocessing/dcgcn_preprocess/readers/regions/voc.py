"""Pascal VOC's XML, with one file for each image.

The image is named after the file, as in VOC's own tools: `<filename>` goes stale when photos are renamed.
"""

import math
from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element

from defusedxml import DefusedXmlException, ElementTree  # type: ignore[import-untyped]

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.limits import MAX_RECORD_CHARACTERS
from dcgcn_preprocess.readers.faults import attempt
from dcgcn_preprocess.readers.files import Advance, is_archive, is_folder, read_whole, size_on_disk
from dcgcn_preprocess.readers.label_files import LabelFormat, files_per_image
from dcgcn_preprocess.readers.regions.detections import (
    FIX_THE_BOX,
    Detection,
    attribute_words,
    checked_box,
    detected_regions,
)
from dcgcn_preprocess.readers.regions.labelled_photos import with_photos
from dcgcn_preprocess.records import Regions

PART_OF = "part of"
_CORNERS = ("xmin", "ymin", "xmax", "ymax")


def read(path: Path, advance: Advance) -> Iterator[Regions | InputError]:
    files = files_per_image(path)[LabelFormat.VOC] if is_folder(path) or is_archive(path) else [path]
    for file, image in zip(files, with_photos(files), strict=True):
        yield attempt(_scene, file, image.photo, image.name)
        advance(size_on_disk(file))


def _scene(path: Path, photo: Path | None, name: str) -> Regions:
    root = _parsed(path)
    detections: list[Detection] = []
    triples = []
    for number, element in enumerate(root.findall("object"), 1):
        whole = len(detections)
        detections.append(_detection(element, f"{path}, object {number}"))
        for part_number, part in enumerate(element.findall("part"), 1):
            triples.append((len(detections), PART_OF, whole))
            detections.append(_detection(part, f"{path}, object {number}, part {part_number}"))
    return detected_regions(name, detections, _size(root, photo, str(path)), str(path), triples)


def _parsed(path: Path) -> Element:
    try:
        root = ElementTree.fromstring(bytes(read_whole(path, MAX_RECORD_CHARACTERS)).lstrip())
    except InputError:
        raise
    except DefusedXmlException as error:
        raise InputError(path, "declares XML entities", "Remove its <!DOCTYPE>.") from error
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise InputError(path, f"is not valid XML ({error})", "Fix it, and save it as UTF-8.") from error
    if root.tag != "annotation":
        problem = f"begins with <{root.tag:.60}>, where Pascal VOC has <annotation>"
        raise InputError(path, problem, "Export the labels as Pascal VOC, or move this file away.")
    return root


def _size(root: Element, photo: Path | None, place: str) -> tuple[float, float] | None:
    """Labelling tools write 0, or nothing, for a photo that they could not measure."""
    width, height = (_number(root, f"size/{side}", place, default=0) for side in ("width", "height"))
    if width and height:
        return width, height
    from dcgcn_preprocess.readers.photos import photo_size  # Imports Pillow.

    return photo_size(photo) if photo else None


def _detection(element: Element, place: str) -> Detection:
    if not (name := element.findtext("name", "").strip()):
        raise InputError(place, "has no <name>", FIX_THE_BOX)
    if element.findall("bndbox")[1:]:
        raise InputError(place, "has several <bndbox>", "Give each box an <object> of its own.")
    corners = [_number(element, f"bndbox/{corner}", place) for corner in _CORNERS]
    left, top, right, bottom = checked_box(corners, place)
    # VOC counts pixels from 1, and a box includes its last pixel. Some tools write a 0 all the same.
    box = (left - 1 if left >= 1 else left, top - 1 if top >= 1 else top, right, bottom)
    score_tag = "score" if element.find("score") is not None else "confidence"
    attributes = {
        each.findtext("name", ""): each.findtext("value") for each in element.findall("attributes/attribute")
    }
    return Detection(name, box, _number(element, score_tag, place, math.nan), attribute_words(attributes))


def _number(element: Element, tag: str, place: str, default: float | None = None) -> float:
    text = element.findtext(tag, "").strip()
    if not text and default is not None:
        return default
    try:
        return float(text)
    except ValueError:
        problem = f"its {tag} is {text!r:.60}" if text else f"has no {tag}"
        raise InputError(place, problem, "Give a number, such as 12 or 12.5.") from None
