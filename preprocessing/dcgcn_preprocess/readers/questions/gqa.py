"""GQA's questions, keyed by id, with the fields that its metrics need."""

import re
from collections.abc import Iterator
from typing import Any

from msgspec import Struct, field

from dcgcn_preprocess.readers.json_stream import converted, open_json
from dcgcn_preprocess.readers.questions.fields import question_from_fields
from dcgcn_preprocess.readers.questions.json_records import is_json_lines
from dcgcn_preprocess.readers.questions.source import Rows, Source, convert_rows
from dcgcn_preprocess.records import Question

# The official script counts no step that only names or checks what the others found.
_NOT_A_STEP = re.compile("exist|query: name|choose name")
_FIRST_RECORD = re.compile(r'\{\s*"[^"]*"\s*:\s*\{')


class _Types(Struct):
    structural: str | None = None
    semantic: str | None = None
    detailed: str | None = None


class _Step(Struct):
    operation: str = ""
    argument: str = ""


class _Record(Struct, rename="camel"):
    image_id: str | int
    question: str
    answer: str | None = None
    is_balanced: bool = True
    types: _Types = field(default_factory=_Types)
    groups: dict[str, str | None] = {}
    entailed: list[str] = []
    semantic: list[_Step] | None = None


def recognises(source: Source) -> bool:
    keys = set(re.findall(r'"(questions|imageId)"\s*:', source.head))
    return keys == {"imageId"} and bool(_FIRST_RECORD.match(source.head)) and not is_json_lines(source)


def read(source: Source) -> Rows:
    return convert_rows(_records(source), _question, source)


def _records(source: Source) -> Iterator[tuple[str, tuple[str, Any]]]:
    with open_json(source.path) as stream:
        for number, key in enumerate(stream.keys(), 1):
            yield f"{source.path}, record {number}", (key, stream.value())


def _question(given: tuple[str, Any], position: int, place: str) -> Question:
    record = converted(given[1], _Record, place)
    steps = [f"{step.operation}: {step.argument}" for step in record.semantic or ()]
    fields = {
        "question_id": given[0],
        "image_id": record.image_id,
        "question": record.question,
        "answer": record.answer,
        "question_type": record.types.structural,
        "semantic": record.types.semantic,
        "detailed": record.types.detailed,
        "group": "blank"
        if (group := record.groups.get("global")) == ""
        else group,  # The script counts it too.
        "steps": sum(not _NOT_A_STEP.search(step) for step in steps) if steps else None,
        "words": str(len(record.question.split())),
        "balanced": None if record.is_balanced else "no",
    }
    question = question_from_fields(fields, position, place)
    if record.entailed and question.extra_fields:  # Added here, since other fields are cut at a limit.
        question.extra_fields["entailed"] = " ".join(record.entailed)
    return question
