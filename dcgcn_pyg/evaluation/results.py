"""Files of answers: results as the VQA and GQA servers take them, and predictions as JSON Lines or CSV."""

import csv
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec

from dcgcn_preprocess.errors import InputError
from dcgcn_preprocess.files import replacing, write_atomically
from dcgcn_preprocess.readers.files import only_file
from dcgcn_preprocess.readers.json_files import Records, decode_record, object_or_empty, read_json
from dcgcn_preprocess.readers.questions import gqa, read_questions
from dcgcn_preprocess.readers.questions.annotations import read_annotations
from dcgcn_preprocess.readers.questions.fields import answer_text, identifier
from dcgcn_preprocess.readers.questions.source import Source
from dcgcn_preprocess.readers.text import read_text_head
from dcgcn_pyg.data.answers import Reference
from dcgcn_pyg.evaluation.accuracy import Results

_FORMULA = re.compile(r"(?![+-]?[0-9.]+\Z)\s*[=+@-]")
_SAME_SPLIT = "Give the results and the annotations of the same split."


class _Result(msgspec.Struct, gc=False):
    question_id: int | float | str
    answer: str | int | float | bool


class _GqaResult(_Result, rename={"question_id": "questionId", "answer": "prediction"}):
    question_id: int | float | str
    answer: str | int | float | bool


def write_results(
    path: Path, question_ids: Iterable[int | str], answers: Iterable[str], for_gqa: bool = False
) -> None:
    results = [
        (_GqaResult if for_gqa else _Result)(*pair) for pair in zip(question_ids, answers, strict=True)
    ]
    write_atomically(path, msgspec.json.encode(results) + b"\n")


def write_predictions(path: Path, rows: Sequence[dict[str, Any]]) -> None:
    """As CSV or as JSON Lines, by the suffix."""
    if path.suffix.lower() != ".csv":
        write_atomically(path, msgspec.json.Encoder().encode_lines(rows))
        return
    with replacing(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(chain([rows[0]], (map(_cell, row.values()) for row in rows)))


def _cell(value: object) -> object:
    """A spreadsheet would run some texts as formulas. A leading apostrophe keeps them text."""
    if isinstance(value, list):
        return msgspec.json.encode(value).decode()
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


def joined_results(results: Path, annotations: Path, annotated: Sequence[Any], is_gqa: bool) -> Results:
    """As on the servers, the results must answer every question once. Only GQA's may answer others too."""
    answers, references = read_results(only_file(results)), {str(row.question_id): row for row in annotated}
    for problem, ids in (
        ("lacks {} of the questions in {}", [id for id in references if id not in answers]),
        (
            "answers {} questions that are not in {}",
            [id for id in answers if id not in references and not is_gqa],
        ),
    ):
        if ids:
            problem = problem.format(f"{len(ids):,}", annotations)
            raise InputError(results, f"{problem}, such as {', '.join(ids[:5])}", _SAME_SPLIT)
    return Results(
        list(references),
        [row.image_id for row in annotated],
        [answers[id] for id in references],
        list(map(_reference, annotated)),
    )


def _reference(row: Any) -> Reference:
    return Reference(row.answers, row.answer_type, row.question_type)


def read_results(path: Path) -> dict[str, str]:
    records, answers = read_json(path, Records), {}
    decoder = msgspec.json.Decoder(
        _GqaResult if records and "questionId" in object_or_empty(records[0]) else _Result
    )
    for number, record in enumerate(records, 1):
        place = f"{path}, record {number}"
        result = decode_record(decoder, record, place)
        question_id = str(identifier(result.question_id, "question_id", place))
        if question_id in answers:
            raise InputError(place, f"answers question {question_id} again", "Keep one answer for each.")
        answers[question_id] = (
            result.answer if isinstance(result.answer, str) else answer_text(result.answer, place)
        )
    return answers


def is_gqa_file(path: Path) -> bool:
    return gqa.recognises(Source(only_file(path)))


def read_annotated(path: Path, with_fields: bool = False) -> list[Any]:
    """Each question once, from VQA's annotations, or from any file of questions that holds their answers."""
    if is_gqa_file(path):  # It is streamed, where annotations are read whole.
        return _each_once(list(read_questions(path).questions), path)
    try:
        rows: list[Any] = list(read_annotations(path))
        # A list of questions with `answers` passes for annotations, which keep no other field.
        with suppress(InputError):
            asked = list(read_questions(path, annotations=path).questions) if with_fields else rows
            rows = rows if any(isinstance(row, InputError) for row in asked) else asked
    except InputError as not_annotations:
        try:
            rows = list(read_questions(path).questions)
        except InputError as not_questions:
            is_json = read_text_head(only_file(path)).startswith(("[", "{"))
            raise (not_annotations if is_json else not_questions) from None
        if not any(getattr(row, "answers", ()) for row in rows):
            raise
    return _each_once(rows, path)


def _each_once(rows: list[Any], path: Path) -> list[Any]:
    by_id: dict[str, Any] = {}
    for row in rows:
        if isinstance(row, InputError):
            raise row
        if _reference(by_id.setdefault(str(row.question_id), row)) != _reference(row):
            raise InputError(path, f"annotates question {row.question_id} twice, differently", "Remove one.")
    return list(by_id.values())
