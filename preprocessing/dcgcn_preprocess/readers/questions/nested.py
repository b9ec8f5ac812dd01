"""Several questions in one record: in lists and objects inside it, in parallel lists, or in a chat."""

import shlex
from collections.abc import Mapping
from enum import IntEnum
from typing import Any

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.readers.paths import Record, folded, is_asking
from dcgcn_preprocess.readers.questions.columns import ANSWERS, AmbiguousFile, listed, usual_field
from dcgcn_preprocess.readers.questions.parallel import parallel_records
from dcgcn_preprocess.readers.questions.source import Records, Source

SPLIT_NAMES = {"train", "val", "valid", "validation", "dev", "test"}
_CHATS, _LISTS = ("conversations", "messages"), ("qas", "qa_pairs", "questions")
_ASKERS, _ANSWERERS = ("human", "user"), ("gpt", "assistant")


class Sign(IntEnum):
    """How sure it is that a value is a question."""

    NONE = 0
    WEAK = 1  # It has a name such as `text`, which a caption has too.
    FAIR = 2  # It also ends in a question mark, or has an answer beside it.
    SURE = 3


def _own_sign(record: Record, source: Source) -> Sign:
    """A path after --field may start in a list or an object."""
    declared = source.options.fields.get("question", "")
    sign = Sign.NONE
    for key, value in record.items():
        if source.field_of(key) != "question" or ("." not in declared and isinstance(value, dict | list)):
            continue
        if declared or folded(key) == "q" or folded(key).startswith("question"):
            return Sign.SURE
        is_answered = any(source.field_of(other) in ANSWERS for other in record)
        sign = max(sign, Sign.FAIR if is_asking(value) or is_answered else Sign.WEAK)
    return sign


def question_sign(value: Any, source: Source) -> Sign:
    """The surest of a record's own, and those of the records inside it."""
    if not isinstance(value, dict | list):
        return Sign.NONE
    sign = Sign.NONE
    if isinstance(value, dict):
        has_several = any(key in value for key in _CHATS) or parallel_records(value, source)
        sign = Sign.SURE if has_several else _own_sign(value, source)
    for each in value.values() if isinstance(value, dict) else value:
        if sign is Sign.SURE:
            break
        if isinstance(each, dict | list):
            sign = max(sign, question_sign(each, source))
    return sign


def holds_question(value: Any, source: Source) -> bool:
    """Whether it is a record with a question, or has such records inside."""
    return question_sign(value, source) > Sign.NONE


def flattened(value: Any, inherited: Record, place: str, source: Source, under: str = "") -> Records:
    """All the questions in a record, which stood `under` that key. Those inside it take its other fields."""
    if isinstance(value, list):
        if not holds_question(value, source):
            return [(place, {str(column): each for column, each in enumerate(value, 1)})]
        return list(_each_flattened(value, inherited, place, source))
    if not isinstance(value, dict):
        return [(place, InputError(place, f"is {value!r:.60}, not a record", "Fix or remove it."))]
    if isinstance(value.get("question"), str) and "question" not in source.options.fields:
        return [(place, inherited | value)]

    parallel = parallel_records(value, source)
    if parallel and parallel.fault:
        return [(place, InputError(place, parallel.fault, "Give each question one entry in every list."))]
    taken = parallel.keys if parallel else set()
    rest = {key: each for key, each in value.items() if key not in taken}
    branches = _branches(rest, source)
    if not (parallel or branches):  # RSVQA keeps a stub for each question of the other splits.
        is_stub = value.get("active") is False and not holds_question(value, source)
        return [] if is_stub else [(place, inherited | value)]

    outer = inherited | {key: each for key, each in rest.items() if key not in branches}
    rows: list[tuple[str, Record | InputError]] = [
        (f"{place}, question {number}", outer | own)
        for number, own in enumerate(parallel.records if parallel else (), 1)
    ]
    field = _field_for_keys(value, branches, under, source)
    for key, inner in branches.items():
        fields = outer | {field: key} if field else outer
        own_place = f"{place}, {key}" if field or isinstance(inner, dict) else place
        if isinstance(inner, dict):
            rows += flattened(inner, fields, own_place, source, key)
        else:
            rows += _each_flattened(inner, fields, own_place, source)
    return rows


def _each_flattened(values: list[Any], inherited: Record, place: str, source: Source) -> Records:
    for number, value in enumerate(values, 1):
        yield from flattened(value, inherited, f"{place}, question {number}", source)


def _branches(record: Record, source: Source) -> dict[str, Any]:
    """The lists and objects that hold the record's questions, by key. Those with a weaker sign are fields."""
    own = _own_sign(record, source)
    if own and "question" in source.options.fields:
        return {}
    signs = {}
    for key, each in record.items():
        sign = question_sign(each, source)
        is_named_so = (key in _CHATS and isinstance(each, list)) or (key in _LISTS and sign)
        if is_named_so or (key in _LISTS and each == [] and not own):
            signs[key] = Sign.SURE
        # A `prompt` or a `text` beside a list of questions may be anything.
        elif sign and (not own or (own is Sign.WEAK and sign is Sign.SURE)):
            signs[key] = sign
    surest = max((sign for key, sign in signs.items() if record[key]), default=Sign.NONE)
    return {
        key: _turns(record[key]) if key in _CHATS and isinstance(record[key], list) else record[key]
        for key, sign in signs.items()
        if sign >= surest
    }


def _field_for_keys(record: Record, branches: Mapping[str, Any], under: str, source: Source) -> str | None:
    """The field that keeps each branch's key, which may be a kind of question, an image or a split."""
    splits = [key for key in branches if folded(key) in SPLIT_NAMES]
    if splits[1:] and "part" not in map(folded, source.options.where):
        remedy = f"Choose one, as with --where {shlex.quote(f'part={splits[0]}')}."
        raise AmbiguousFile(source.path, f"has questions in each part of {listed(splits)}", remedy)
    if splits:
        return "part"
    is_collection = all(key in branches or not each for key, each in record.items())
    if under and is_collection and usual_field(under) in (None, "image_id"):
        return under
    return "part" if len(branches) > 1 and "part" not in record else None


def _turns(chat: list[Any]) -> list[Any]:
    """A person asks, and the model answers. What either says is a text, or a list of texts and images."""
    pairs, images = list[Any](), list[Any]()
    for turn in chat:
        said = turn if isinstance(turn, dict) else {}
        speaker = str(said.get("from", said.get("role"))).strip().lower()
        text = said.get("value", said.get("content"))
        if isinstance(text, list) and all(isinstance(part, dict) for part in text):
            shown = (part.get(key) for part in text for key in ("image", "image_url", "url", "path"))
            images = [
                each.get("url", each) if isinstance(each, dict) else each for each in shown if each
            ] or images
            text = " ".join(str(part["text"]) for part in text if part.get("text") is not None)
        if speaker in _ASKERS:
            pairs.append({"question": text} | ({"image": images} if images else {}))
        elif speaker in _ANSWERERS and pairs and isinstance(pairs[-1], dict):
            pairs[-1]["answer"] = text
        elif speaker != "system":
            pairs.append(f"a turn by {speaker}, where user or assistant should be")
    return pairs
