"""Records in JSON: one on each line, a list or an object of them, or either under a key."""

from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from typing import Any

import msgspec

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.readers.files import plain_name
from dcgcn_preprocess.readers.json_files import JSON_ERRORS, Document, decode_record, inside, object_or_empty
from dcgcn_preprocess.readers.paths import KEY, Record, folded
from dcgcn_preprocess.readers.questions.columns import AmbiguousFile, listed
from dcgcn_preprocess.readers.questions.nested import (
    SPLIT_NAMES,
    Sign,
    flattened,
    holds_question,
    question_sign,
)
from dcgcn_preprocess.readers.questions.source import Records, Source
from dcgcn_preprocess.readers.text import filled_lines
from dcgcn_preprocess.readers.values import numbered, plain_value

_RECORD = msgspec.json.Decoder(dict[str, Any] | list[Any])
_WRAPPERS = {"data", "rows", "annotations", *SPLIT_NAMES}
_LOOKED_AT, _MOST_PARTS = 50, 8


def python_records(values: Iterable[Any], source: Source) -> Records:
    for place, value in numbered(values, str(source.path)):
        yield from flattened(plain_value(value), {}, place, source)


def is_json(source: Source) -> bool:
    return source.head.startswith(("[", "{"))


def is_json_lines(source: Source) -> bool:
    first, second, *_ = [*filter(str.strip, source.head.replace("\r", "\n").split("\n", 20)), "", ""]
    if first.startswith("[") or first.rstrip().endswith(("[", "{")):
        return False
    texts = (key for key, value in object_or_empty(first).items() if bytes(value).startswith(b'"'))
    is_named_so = first.startswith("{") and plain_name(source.path).endswith(".jsonl")
    # The second line counts too, since the first record may be a bad one.
    return is_named_so or "question" in map(source.field_of, texts) or bool(object_or_empty(second))


def line_records(source: Source) -> Records:
    for number, line in filled_lines(source.path):
        yield from _decoded(line, {}, f"{source.path}, line {number}", source)


def first_record(source: Source) -> dict[str, msgspec.Raw]:
    """Of a JSON list."""
    document = source.document
    return object_or_empty(document[0]) if isinstance(document, list) and document else {}


def is_vqa(source: Source) -> bool:
    """VQA v1 and v2 have records under `questions`, and their answers in another file."""
    document = source.document
    if isinstance(document, dict) and "questions" in document:
        if "annotations" in document:
            source.notes.append(f"The annotations in {source.path} are read only if --annotations names it.")
        return True
    if isinstance(document, dict):
        annotations = _sample(document.get("annotations", []))
    else:
        annotations = _sample(document[:1]) * ("multiple_choice_answer" in first_record(source))
    if any("answers" in each for each in annotations if isinstance(each, dict)) and not holds_question(
        annotations, source
    ):
        remedy = "Name the questions file first, and this one after --annotations."
        raise InputError(source.path, "holds annotations, not questions", remedy)
    return False


def is_vqa_cp(source: Source) -> bool:
    """VQA's records as a bare list, each naming the COCO split of its photo."""
    return first_record(source).keys() >= {"coco_split", "question"}


def document_records(source: Source) -> Records:
    return _records_in(source.document, {}, source)


def _records_in(document: Document, inherited: Record, source: Source) -> Records:
    """`inherited` has the fields that a record's position in the file gives it."""
    entries: Iterable[tuple[Any, Record]]
    if isinstance(document, list):
        entries = ((raw, inherited) for raw in document)
    elif rows := _from_columns(document, source):
        entries = ((msgspec.json.encode(row), inherited) for row in rows)
    elif parts := _parts(document, source):
        for part in source.chosen_parts("part", parts):
            own = {"part": part} if parts[1:] else inherited
            yield from _records_in(inside(document[part]), own, source)
        return
    else:
        entries = ((raw, inherited | {KEY: key}) for key, raw in document.items())
    for number, (raw, own) in enumerate(entries, 1):
        yield from _decoded(raw, own, f"{source.path}, record {number}", source)


def _decoded(raw: Any, inherited: Record, place: str, source: Source) -> Records:
    try:
        return flattened(decode_record(_RECORD, raw, place), inherited, place, source)
    except AmbiguousFile:
        raise
    except InputError as error:
        return [(place, error)]


def _parts(document: dict[str, msgspec.Raw], source: Source) -> list[str]:
    """The keys that wrap records. There are none if the keys are the records' ids, or their images."""
    if "questions" in document:  # The annotations of VQA's kind may repeat them.
        others = (key for key in document if key not in ("questions", "annotations"))
        return ["questions", *(key for key in others if _surely_holds_questions(document[key], source))]
    samples = {key: _sample(raw) for key, raw in islice(document.items(), _LOOKED_AT)}
    parts = [key for key, sample in samples.items() if holds_question(sample, source)]
    if not parts:  # The question goes by an unknown name, or each value is a record.
        parts = [
            key for key, sample in samples.items() if {type(each) for each in sample} in ({dict}, {list})
        ]
        parts = [key for key in parts if bytes(memoryview(document[key])[:1]) == b"[" or key in _WRAPPERS]
    if not any(samples.values()):
        problem = f"has no list of questions, only the keys {listed(document)}"
        raise InputError(source.path, problem, "Check that it is the right file.")
    keys = (key for part in parts for each in samples[part] if isinstance(each, dict) for key in each)
    name_their_images = "image_id" in map(source.field_of, keys) and len(document) <= _MOST_PARTS
    are_wrapped = (
        name_their_images
        or _WRAPPERS & set(map(folded, parts))
        or 2 * len(parts) <= len(samples) <= _MOST_PARTS
    )
    if not are_wrapped:
        return []
    later_keys = islice(document, _LOOKED_AT, None)
    return parts + [key for key in later_keys if holds_question(_sample(document[key]), source)]


def _surely_holds_questions(collection: msgspec.Raw, source: Source) -> bool:
    return question_sign(_sample(collection), source) is Sign.SURE


def _sample(collection: msgspec.Raw | list[msgspec.Raw]) -> list[Any]:
    """A few values from all over a list or an object."""
    parts = collection if isinstance(collection, list) else inside(collection)
    values = list(parts.values()) if isinstance(parts, dict) else parts
    with suppress(*JSON_ERRORS):
        return list(map(msgspec.json.decode, values[:_LOOKED_AT] + values[:: len(values) // _LOOKED_AT + 1]))
    return []


def _from_columns(document: dict[str, msgspec.Raw], source: Source) -> list[Record]:
    """A table as pandas saves it: a list or an object for each column, or `columns` beside `data`."""
    with suppress(TypeError, *JSON_ERRORS):
        if {"columns", "data"} <= document.keys():
            names, rows = (msgspec.json.decode(document[key]) for key in ("columns", "data"))
            return [dict(zip(map(str, names), row, strict=True)) for row in rows]
        if len(document) < 1_000 and "question" in map(source.field_of, document):
            columns = map(_RECORD.decode, document.values())
            keyed: list[Any] = [each if isinstance(each, dict) else dict(enumerate(each)) for each in columns]
            if all(each.keys() == keyed[0].keys() for each in keyed):
                return [dict(zip(document, (each[row] for each in keyed), strict=True)) for row in keyed[0]]
    return []
