"""CLEVR's questions. A program only tells a question's type: it is not kept, so nothing trains on it."""

import re
from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from dcgcn_preprocess.readers.json_stream import converted, open_json
from dcgcn_preprocess.readers.questions.fields import question_from_fields
from dcgcn_preprocess.readers.questions.source import Rows, Source, convert_rows
from dcgcn_preprocess.records import Question

_COMPARES_NUMBERS = ("equal_integer", "less_than", "greater_than")
_TYPES = {"query": "query attribute", "equal": "compare attribute"}


class _Step(Struct):
    function: str = ""
    type: str = ""  # its name in what the official generator writes


class _Record(Struct):
    image_filename: str
    question: str
    question_index: int | None = None
    answer: str | int | bool | None = None
    program: list[_Step] = []
    question_family_index: int | None = None


def recognises(source: Source) -> bool:
    keys = set(re.findall(r'"(questions|image_filename|image_index|image_id)"\s*:', source.head))
    return source.head.startswith("{") and keys == {"questions", "image_filename", "image_index"}


def read(source: Source) -> Rows:
    return convert_rows(_records(source), _question, source)


def _records(source: Source) -> Iterator[tuple[str, Any]]:
    with open_json(source.path) as stream:
        for key in stream.keys():  # noqa: SIM118
            if key == "questions":
                yield from ((f"{source.path}, record {number}", stream.value()) for number in stream.items())
            else:
                stream.value()


def _question(given: Any, position: int, place: str) -> Question:
    record = converted(given, _Record, place)
    fields = {
        "question_id": record.question_index,
        "image_id": record.image_filename,
        "question": record.question,
        "answer": record.answer,
        "question_family_index": record.question_family_index,
    }
    if steps := [step.function or step.type for step in record.program]:
        last = steps[-1]
        kind = "compare numbers" if last in _COMPARES_NUMBERS else _TYPES.get(last.partition("_")[0], last)
        fields |= {
            "question_type": kind,
            "function": last,
            "relational": "yes" if "relate" in steps else "no",
        }
    return question_from_fields(fields, position, place)
