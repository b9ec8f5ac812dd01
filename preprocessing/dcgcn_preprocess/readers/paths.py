"""Naming a value in a record: by its key, by a path such as `turns.0.say`, or by `{key}/{image}`."""

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

Record = dict[str, Any]
KEY = "{key}"  # of a record in an object of records
_SLOT = re.compile(r"\{([^{}]+)}")


@lru_cache(maxsize=1024)
def folded(key: str) -> str:
    """`Image ID`, `imageId` and `image_id` are one field."""
    return key if key == KEY else re.sub(r"[\W_]", "", key.lower())


def is_blank(value: object) -> bool:
    """An empty cell. pandas writes NaN for one."""
    return value is None or value != value or (isinstance(value, str) and not value.strip())


def roots(name: str) -> set[str]:
    """The keys of a record that the name may read."""
    paths = _SLOT.findall(name) or [name, *name.split("|")]
    return {key for path in paths for key in (path, path.partition(".")[0]) if key}


def value_at(record: Mapping[str, Any], name: str, *, is_id: bool = False) -> Any:
    """None where there is none. A template passes over a blank field, unless it makes an id."""
    if name in record:
        return record[name]
    if slots := _SLOT.findall(name):
        parts = {
            slot: record[KEY] if slot == "key" and KEY in record else value_at(record, slot) for slot in slots
        }
        if (any if is_id else all)(map(is_blank, parts.values())):
            return None
        texts = {slot: "" if is_blank(part) else str(part).removesuffix(".0") for slot, part in parts.items()}
        return _SLOT.sub(lambda slot: texts[slot[1]], name)
    value = _step(record, name)
    if value is None and "." in name:
        value = record
        for step in name.split("."):
            value = _step(value, step)
    return value


def _step(value: Any, step: str) -> Any:
    if isinstance(value, Mapping):
        return next((each for key, each in value.items() if folded(key) == folded(step)), None)
    if isinstance(value, list) and re.fullmatch(r"-?[0-9]{1,9}", step):
        return value[int(step)] if -len(value) <= int(step) < len(value) else None
    return [_step(each, step) for each in value] if isinstance(value, list) else None


def without_positions(name: str) -> str:
    """`turns.0.say` gives `turns.say`, which names that value of every turn."""
    return re.sub(r"\.-?[0-9]+(?=\.|$)", "", name)


def is_asking(value: object) -> bool:
    return isinstance(value, str) and value.rstrip().endswith(("?", "\N{FULLWIDTH QUESTION MARK}"))


def leaves(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Each plain value after the name that --field takes for it. In a list of questions, that is its key."""
    if not isinstance(value, dict | list):
        yield from [(path, value)] * (bool(path) and not is_blank(value))
    elif path.count(".") < 4:
        first = value[0] if isinstance(value, list) and value and isinstance(value[0], dict) else {}
        are_turns = first.keys() & {"role", "from", "speaker"} or len(first) < 2
        is_of_questions = any(map(is_asking, first.values())) and not are_turns
        for key, each in value.items() if isinstance(value, dict) else enumerate(value[:4]):
            yield from leaves(each, "" if is_of_questions else f"{path}.{key}".removeprefix("."))
