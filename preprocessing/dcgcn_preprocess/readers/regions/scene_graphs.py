"""Scene graphs in JSON: CLEVR's, GQA's, Visual Genome's and users' own. A record's keys tell which it is."""

import json
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import Struct

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.readers.faults import attempt
from dcgcn_preprocess.readers.files import Advance, size_on_disk
from dcgcn_preprocess.readers.json_files import converted, json_error, object_or_empty
from dcgcn_preprocess.readers.json_stream import streamed
from dcgcn_preprocess.readers.json_syntax import syntax_error
from dcgcn_preprocess.readers.paths import folded
from dcgcn_preprocess.readers.regions.checks import check_region_count, image_size, naming_image
from dcgcn_preprocess.readers.regions.typed_scenes import (
    OBJECT_KEYS,
    SCENE_KEYS,
    checked_fields,
    checked_object,
    checked_relation,
    meant_as,
    unread_keys,
)
from dcgcn_preprocess.readers.text import filled_lines, read_text_head
from dcgcn_preprocess.records.boxes import in_pixels
from dcgcn_preprocess.records.image_ids import checked_image_id, identifier
from dcgcn_preprocess.records.regions import CORNERS, Regions, extent
from dcgcn_preprocess.records.scene import Scene

SIGNATURE = re.compile(rb"\A(\xef\xbb\xbf|\xff\xfe)?\s*[\[{][^\t]")
CLEVR_SIZE = 480, 320
_FIX = "Fix or remove this record."
_LAYOUT = 'A scene is like {"image_id": 7, "objects": ["cup", "table"], "relations": [[0, "on", 1]]}.'
Records = Iterator[tuple[str, str | None, Any]]  # the place, the id that it is filed under, the record


class _Members(dict[str, Any]):
    """A JSON object. A plain dict would keep the last value of a repeated key in silence."""

    repeated: str | None = None

    def __init__(self, pairs: Iterable[tuple[str, Any]] = ()) -> None:
        for key, value in pairs:
            self[key] = value

    def __setitem__(self, key: str, value: Any) -> None:
        if key in self:
            self.repeated = key
        dict.__setitem__(self, key, value)


def read(path: Path, advance: Advance) -> Iterator[Regions | InputError]:
    head = read_text_head(path)
    if re.search(r'"questions?"\s*:', head) and '"objects"' not in head.lower():
        raise InputError(
            path, "holds no scene graphs: it holds questions", "Add them with `dcgcn-preprocess questions`."
        )
    lines = list(filter(str.strip, head.replace("\r", "\n").split("\n", 20)))[:2]
    is_json_lines = head[0] != "[" and any("objects" in map(folded, object_or_empty(line)) for line in lines)
    records = _lines(path, advance) if is_json_lines else _document(path, head, advance)
    if not (first := list(islice(records, 2))):
        raise InputError(path, "holds no scene graphs", _LAYOUT)
    own_name = None if first[1:] or ".jsonl" in path.name.lower() else path.stem
    for place, name, record in chain(first, records):
        yield record if isinstance(record, InputError) else attempt(_scene, record, name or own_name, place)


def _lines(path: Path, advance: Advance) -> Records:
    for number, line in filled_lines(path):
        place = f"{path}, line {number}"
        try:
            yield place, None, json.loads(line, object_pairs_hook=_Members)
        except (ValueError, RecursionError) as error:
            yield place, None, syntax_error(line, path, number) or json_error(error, place, _FIX)
    advance(size_on_disk(path))


def _document(path: Path, head: str, advance: Advance) -> Records:
    """A list, a list under `scenes`, an object keyed by image, or one scene."""
    items = "item" if head[0] == "[" else "scenes.item" if re.search(r'"scenes"\s*:\s*\[', head) else None
    before, has_begun = [], bool(items)
    for place, key, value in streamed(path, items, advance, _Members):
        has_begun = has_begun or (isinstance(value, dict) and "objects" in value)
        if key != "info":
            yield from [(place, key, value)] * has_begun
            before += [(place, key, value)] * (not has_begun)
    if has_begun:
        yield from before
    elif meant_as("objects", [folded(str(key)) for _, key, _ in before]):
        yield str(path), None, _Members((str(key), value) for _, key, value in before)


def read_scene(record: Any, name: str | None, place: str, boxes: str | None = None) -> Regions:
    """`name` is the image's id unless the record has one. `boxes` is as for --boxes."""
    return in_pixels(_scene(record, name, place), boxes)


def _scene(record: Any, name: Any, place: str) -> Regions:
    if not isinstance(record, dict):
        raise InputError(place, "is not a JSON object", _LAYOUT)
    fields = _fields(record, place)
    if (name := fields.get("imageid", fields.get("imagefilename", name))) is None:
        raise InputError(place, "has no image_id", _LAYOUT)
    image_id = checked_image_id(name := identifier(name, "image_id", place), place)
    objects = fields.get("objects")
    first = objects[0] if objects and isinstance(objects, list) else {}
    # Ours have names, and only ours may come with any kind of box.
    is_own = not isinstance(first, dict) or "name" in map(folded, first)
    try:
        if isinstance(objects, dict) and not _are_keyed_by_name(objects):
            regions = replace(_gqa(record, image_id, place), box_format=CORNERS)
        elif not is_own and (isinstance(fields.get("relationships"), dict) or "pixel_coords" in first):
            regions = replace(_clevr(record, image_id, place), box_format=CORNERS)
        elif not is_own and "relationships" in fields:
            regions = replace(_genome(record, image_id, place), box_format=CORNERS)
        else:
            regions = _own(fields, image_id, place)
    except InputError as error:
        raise naming_image(error, image_id) from error
    return replace(regions, name=str(name))


def _are_keyed_by_name(objects: dict[str, Any]) -> bool:
    """As somebody may type them. GQA keys its objects by id, and gives each a box."""
    return bool(objects) and not any(isinstance(each, dict) and "x" in each for each in objects.values())


def _fields(record: Any, place: str) -> dict[str, Any]:
    """By keys in which case and spacing do not matter."""
    fields = {folded(key): value for key, value in record.items()}
    if (repeated := getattr(record, "repeated", None)) or len(fields) < len(record):
        raise InputError(place, f"has the key {repeated or 'of a field'!r:.60} twice", _FIX)
    return {key: value for key, value in fields.items() if value is not None}


def _regions(
    image_id: str, boxes: Sequence[Sequence[float]], size: tuple[Any, Any], scene: Scene, place: str
) -> Regions:
    check_region_count(len(boxes) or 1, place)
    with np.errstate(all="ignore"):
        corners = np.array(boxes, np.float32).reshape(-1, 4)
    is_sized, features = size != (None, None), np.empty((len(corners), 0), np.float16)
    width, height = size if is_sized else extent(corners)
    return Regions(image_id, features, corners, image_size(width, height, place), place, scene, is_sized)


def _edges(triples: Sequence[tuple[Any, str, Any]], ids: Sequence[Any], place: str) -> dict[str, Any]:
    """From (subject, relation, object), where `ids` lists the objects."""
    positions = {item: position for position, item in enumerate(ids)}
    if len(positions) < len(ids):
        repeated = next(item for position, item in enumerate(ids) if positions[item] != position)
        raise InputError(place, f"two objects have the id {repeated!s:.60}", "Give each its own.")
    try:
        ends = [(positions[subject], positions[target]) for subject, _, target in triples]
    except KeyError as error:
        relation = next(triple for triple in triples if error.args[0] in triple[::2])
        problem = f"the relation {list(relation)!s:.120} names object {error.args[0]!s:.60}, which is missing"
        remedy = "Add the object or remove the relation." + " Objects count from 0." * isinstance(ids, range)
        raise InputError(place, problem, remedy) from None
    return {
        "edge_index": np.array(ends, np.int64).reshape(-1, 2).T,
        "relations": [each[1] for each in triples],
    }


def _own(fields: dict[str, Any], image_id: str, place: str) -> Regions:
    listed = fields.get("relationships")
    if "relations" not in fields and isinstance(listed, list) and all(type(each) is list for each in listed):
        fields["relations"] = fields.pop("relationships")  # sg2im's name
    record = checked_fields(fields, SCENE_KEYS, place)
    if "objects" not in record:
        raise InputError(place, "has no objects", _LAYOUT)
    cautions = unread_keys(fields, SCENE_KEYS, "a scene")
    objects = []
    for number, given in enumerate(record["objects"]):
        at = f"{place}, object {number}"
        own = {"name": given} if isinstance(given, str) else _fields(fields["objects"][number], at)
        objects.append(checked_object(own, at))
        cautions += unread_keys(own, OBJECT_KEYS, "an object")
        if record.get("relations") and type(own.get("id")) is int and own["id"] != number:
            problem = f"has the id {own['id']}, so a relation's number could be an id or a position"
            raise InputError(at, problem, "Drop the ids, and count the objects from 0.")

    names = [each["name"] for each in objects]
    attributes = [each.get("attributes", []) for each in objects]
    relations = [checked_relation(each, names, place) for each in record.get("relations", ())]
    values = converted([numbers for _, numbers in relations], list[list[float]], place)
    if len(set(map(len, values))) > 1:
        raise InputError(
            place, "its relations differ in length", "End all of them in as many numbers, or none."
        )
    with np.errstate(all="ignore"):
        scene = Scene(
            names,
            [[each] if isinstance(each, str) else each for each in attributes],
            np.array([each.get("score", math.nan) for each in objects], np.float32),
            **_edges([triple for triple, _ in relations], range(len(objects)), place),
            edge_attr=np.array(values, np.float32) if values else None,
        )
    boxes = [each.get("box", (0, 0, 0, 0)) for each in objects]
    regions = _regions(image_id, boxes, (fields.get("width"), fields.get("height")), scene, place)
    return replace(regions, cautions=tuple(dict.fromkeys(cautions)))


class _Boxed(Struct, kw_only=True):
    x: float
    y: float
    w: float
    h: float
    attributes: list[str] = []

    @property
    def box(self) -> tuple[float, ...]:
        return self.x, self.y, self.x + self.w, self.y + self.h


class _GqaRelation(Struct):
    name: str
    object: str | int


class _GqaObject(_Boxed, kw_only=True):
    name: str
    relations: list[_GqaRelation] | dict[str, _GqaRelation] = []  # GQA's own page shows the second.


class _GqaScene(Struct):
    objects: dict[str, _GqaObject]
    width: float | None = None
    height: float | None = None


def _gqa(record: dict[str, Any], image_id: str, place: str) -> Regions:
    given = converted(record, _GqaScene, place)
    objects = given.objects.values()
    triples = [
        (subject, relation.name, str(relation.object))
        for subject, each in given.objects.items()
        for relation in (each.relations.values() if isinstance(each.relations, dict) else each.relations)
    ]
    repeated = filter(None, [getattr(record["objects"], "repeated", None)])
    edges = _edges(triples, [*given.objects, *repeated], place)
    scene = Scene([each.name for each in objects], [each.attributes for each in objects], **edges)
    return _regions(image_id, [each.box for each in objects], (given.width, given.height), scene, place)


class _GenomeObject(_Boxed, kw_only=True):
    object_id: int
    names: list[str]


class _GenomeRelation(Struct):
    subject_id: int
    predicate: str
    object_id: int


class _GenomeScene(Struct):
    objects: list[_GenomeObject]
    relationships: list[_GenomeRelation]


def _genome(record: dict[str, Any], image_id: str, place: str) -> Regions:
    """An object's further names count as attributes."""
    given = converted(record, _GenomeScene, place)
    triples = [(each.subject_id, each.predicate, each.object_id) for each in given.relationships]
    scene = Scene(
        ["".join(each.names[:1]) for each in given.objects],
        [each.names[1:] + each.attributes for each in given.objects],
        **_edges(triples, [each.object_id for each in given.objects], place),
    )
    return _regions(image_id, [each.box for each in given.objects], (None, None), scene, place)


class _ClevrObject(Struct):
    shape: str
    size: str
    color: str
    material: str
    pixel_coords: tuple[float, float, float] = (0, 0, 0)


class _ClevrScene(Struct):
    objects: list[_ClevrObject]
    relationships: dict[str, list[list[int]]]


def _clevr(record: dict[str, Any], image_id: str, place: str) -> Regions:
    """`relationships["left"][i]` lists what is left of object i. An object has a centre, and no box."""
    given = converted(record, _ClevrScene, place)
    triples = [
        (subject, relation, target)
        for relation, lists in given.relationships.items()
        for target, subjects in enumerate(lists)
        for subject in subjects
    ]
    scene = Scene(
        [each.shape for each in given.objects],
        [(each.size, each.color, each.material) for each in given.objects],
        **_edges(triples, range(len(given.objects)), place),
    )
    return _regions(image_id, [each.pixel_coords[:2] * 2 for each in given.objects], CLEVR_SIZE, scene, place)
