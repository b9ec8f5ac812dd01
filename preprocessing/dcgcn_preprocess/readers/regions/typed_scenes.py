"""The keys and relations of a scene in our own layout, which people type. Each fault says what to write."""

import json
from collections.abc import Collection, Mapping, Sequence
from difflib import get_close_matches
from typing import Any, NamedTuple

import msgspec

from dcgcn_preprocess.base.errors import InputError

_A_RELATION = '[0, "on", 1]'
_RELATIONS = f'"relations": [{_A_RELATION}]'
_SIMILARITY = 0.8  # from which an unknown key is taken for a slip of the keyboard


class Key(NamedTuple):
    kind: Any
    example: str
    other_names: tuple[str, ...] = ()  # Left unread, these would lose part of a scene.


SCENE_KEYS = {
    "objects": Key(
        list[dict[str, Any] | str], '"objects": [{"name": "cup", "attributes": ["red"]}, {"name": "table"}]'
    ),
    "relations": Key(
        list[Any], _RELATIONS, ("relationships", "relation", "edges", "triples", "triplets", "rels")
    ),
    "width": Key(Any, '"width": 640'),
    "height": Key(Any, '"height": 480'),
}
OBJECT_KEYS = {
    "name": Key(str, '"name": "cup"', ("label", "class", "category", "type")),
    "attributes": Key(
        list[str] | str,
        '"attributes": ["red", "small"]',
        ("attribute", "attrs", "properties", "color", "colour", "colors", "colours", "material"),
    ),
    "box": Key(
        tuple[float, float, float, float],
        '"box": [x1, y1, x2, y2], with its top left and bottom right corners',
        ("bbox", "boxes", "boundingbox", "rect", "x", "x1"),
    ),
    "score": Key(float, '"score": 0.9', ("conf", "confidence")),
}
_IDS = ("id", "imageid", "imagefilename")
_NO_SLIPS = ("weight",)


def checked_fields(fields: Mapping[str, Any], keys: Mapping[str, Key], place: str) -> dict[str, Any]:
    """The values of the known keys. Another key that stands for a missing one is refused."""
    values = {}
    for name, key in keys.items():
        if name in fields:
            try:
                values[name] = msgspec.convert(fields[name], key.kind)
            except (msgspec.ValidationError, UnicodeError) as error:
                problem = f"has {_as_typed(fields[name])} under {name!r}"
                raise InputError(place, problem, f"Write it like {key.example}.") from error
        elif meant := meant_as(name, fields.keys() - keys, key.other_names):
            raise InputError(place, f"has the key {meant!r:.60}", f"Give it as {name!r}, like {key.example}.")
    return values


def meant_as(name: str, unknown: Collection[str], other_names: Collection[str] = ()) -> str | None:
    """The unknown key that is another name for `name`, or a misspelling of it."""
    candidates = sorted(key for key in unknown if key not in _NO_SLIPS)
    exact = [key for key in candidates if key in other_names or sorted(key) == sorted(name)]
    return next(iter(exact or get_close_matches(name, candidates, cutoff=_SIMILARITY)), None)


def checked_object(fields: Mapping[str, Any], place: str) -> dict[str, Any]:
    values = checked_fields(fields, OBJECT_KEYS, place)
    if "name" not in values:
        raise InputError(place, "has no name", f"Add {OBJECT_KEYS['name'].example}.")
    filled = [key for key, value in fields.items() if value]
    if nested := meant_as("relations", filled, SCENE_KEYS["relations"].other_names):
        remedy = f'Move them beside "objects", each as [subject, "label", object], like {_RELATIONS}.'
        raise InputError(place, f"has {nested!r} of its own", remedy)
    return values


def unread_keys(fields: Collection[str], keys: Collection[str], owner: str) -> list[str]:
    """A caution for each. `owner` is "a scene" or "an object"."""
    unread = (key for key in fields if key not in keys and key not in _IDS)
    return [f"the key {key!r:.60} of {owner} is not read, only {', '.join(keys)}" for key in unread]


def checked_relation(
    relation: Any, names: Sequence[str], place: str
) -> tuple[tuple[int, str, int], list[float]]:
    """Its subject, label and object, and any further numbers. A name stands for the one object with it."""
    problem = f"has the relation {_as_typed(relation)}"
    remedy = f'Write it as [subject, "label", object], like {_A_RELATION}, counting the objects from 0.'
    if not isinstance(relation, list) or len(relation) < 3:
        raise InputError(place, problem, remedy)
    subject, label, target, *numbers = relation
    if not isinstance(label, str):
        # With two names, either of the texts could be the label.
        if isinstance(subject, str) != isinstance(target, str):
            right = [label, subject, target] if isinstance(subject, str) else [subject, target, label]
            remedy = f"Put the label in the middle: {_as_typed(right + numbers)}."
        raise InputError(place, problem, remedy)
    if not all(type(end) in (int, str) for end in (subject, target)):
        raise InputError(place, problem, remedy)
    if not all(type(number) in (int, float) for number in numbers):
        raise InputError(place, problem, f"{remedy} Only numbers may follow.")
    subject, target = (_position(end, names, place, problem) for end in (subject, target))
    return (subject, label, target), numbers


def _position(end: int | str, names: Sequence[str], place: str, problem: str) -> int:
    if isinstance(end, int):
        return end
    positions = [at for at, name in enumerate(names) if name.strip().casefold() == end.strip().casefold()]
    if len(positions) == 1:
        return positions[0]
    if positions:
        remedy = f"Write the number of the one that is meant: {' or '.join(map(str, positions))}."
        raise InputError(place, f"{problem}, and {len(positions)} objects are called {end!r:.60}", remedy)
    remedy = f"Write an object's name, or its number from 0 without quotes. The names are {_as_typed(names)}."
    raise InputError(place, f"{problem}, and no object is called {end!r:.60}", remedy)


def _as_typed(value: Any) -> str:
    return f"{json.dumps(value, default=str):.80}"
