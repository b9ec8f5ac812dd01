"""VRD, the Visual Relationship Detection data set: triples by image, with its lists of names beside them."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from msgspec import Struct

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.readers.faults import attempt
from dcgcn_preprocess.readers.files import Advance, first_existing
from dcgcn_preprocess.readers.json_files import converted, read_json
from dcgcn_preprocess.readers.json_stream import streamed
from dcgcn_preprocess.readers.regions.detections import Detection, checked_box, class_name, detected_regions
from dcgcn_preprocess.records import Regions

OBJECTS, PREDICATES = "objects.json", "predicates.json"


class _Object(Struct, frozen=True):
    category: int
    bbox: tuple[float, float, float, float]  # ymin, ymax, xmin, xmax


class _Triple(Struct):
    subject: _Object
    predicate: int
    object: _Object


def read(path: Path, advance: Advance) -> Iterator[Regions | InputError]:
    objects = _names_beside(path, OBJECTS)
    predicates = _names_beside(path, PREDICATES)

    def scene(name: str, record: Any, place: str) -> Regions:
        positions: dict[_Object, int] = {}  # An object is written out in each of its triples.
        detections: list[Detection] = []
        triples = []
        for number, triple in enumerate(converted(record, list[_Triple], place, strict=False), 1):
            at = f"{place}, triple {number}"
            for each in (triple.subject, triple.object):
                if each not in positions:
                    positions[each] = len(detections)
                    top, bottom, left, right = each.bbox
                    label = class_name(each.category, objects, path.with_name(OBJECTS), at)
                    detections.append(Detection(label, checked_box((left, top, right, bottom), at)))
            relation = class_name(triple.predicate, predicates, path.with_name(PREDICATES), at)
            triples.append((positions[triple.subject], relation, positions[triple.object]))
        return detected_regions(name, detections, None, place, list(dict.fromkeys(triples)))

    for place, name, record in streamed(path, advance=advance):
        yield attempt(scene, name, record, place)


def _names_beside(path: Path, name: str) -> dict[str, str]:
    if not (listed := first_existing(path.with_name(name))):
        remedy = f"Put the data set's {OBJECTS} and {PREDICATES} in its folder."
        raise InputError(path, f"holds VRD's numbered triples, and {name} is not beside it", remedy)
    return {str(number): label for number, label in enumerate(read_json(listed, list[str]))}
