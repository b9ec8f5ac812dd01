"""Results files as the VQA server takes them, and their score."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec

from dcgcn_preprocess.errors import InputError
from dcgcn_preprocess.files import write_atomically
from dcgcn_preprocess.readers.files import only_file
from dcgcn_preprocess.readers.json_files import Records, decode_record, read_json
from dcgcn_preprocess.readers.questions import read_questions
from dcgcn_preprocess.readers.questions.annotations import read_annotations
from dcgcn_preprocess.readers.questions.fields import answer_text, identifier
from dcgcn_pyg.evaluation.accuracy import Reference
from dcgcn_pyg.evaluation.sheet import Sheet

_SAME_SPLIT = "Give the results and the annotations of the same split."


class _Result(msgspec.Struct, gc=False):
    question_id: int | float | str
    answer: str | int | float | bool


def write_results(path: Path, question_ids: Iterable[int | str], answers: Iterable[str]) -> None:
    results = [_Result(*pair) for pair in zip(question_ids, answers, strict=True)]
    write_atomically(path, msgspec.json.encode(results) + b"\n")


def results_sheet(results: Path, annotations: Path) -> Sheet:
    """As on the server, the results must answer every question once, and no other."""
    answers, (references, image_ids) = read_results(only_file(results)), _read_references(annotations)
    for problem, ids in (
        ("lacks {} of the questions in {}", [id for id in references if id not in answers]),
        ("answers {} questions that are not in {}", [id for id in answers if id not in references]),
    ):
        if ids:
            problem = problem.format(f"{len(ids):,}", annotations)
            raise InputError(results, f"{problem}, such as {', '.join(ids[:5])}", _SAME_SPLIT)
    ids = list(references)
    return Sheet(ids, [image_ids[id] for id in ids], [answers[id] for id in ids], list(references.values()))


def read_results(path: Path) -> dict[str, str]:
    decoder, answers = msgspec.json.Decoder(_Result), {}
    for number, record in enumerate(read_json(path, Records), 1):
        place = f"{path}, record {number}"
        result = decode_record(decoder, record, place)
        question_id = str(identifier(result.question_id, "question_id", place))
        if question_id in answers:
            raise InputError(place, f"answers question {question_id} again", "Keep one answer for each.")
        answers[question_id] = (
            result.answer if isinstance(result.answer, str) else answer_text(result.answer, place)
        )
    return answers


def _read_references(path: Path) -> tuple[dict[str, Reference], dict[str, str | None]]:
    """From VQA's annotations, or from any file of questions that holds their answers."""
    try:
        rows: list[Any] = list(read_annotations(path))
    except InputError as not_annotations:
        try:
            rows = list(read_questions(path).questions)
        except InputError:
            raise not_annotations from None
        if not any(getattr(row, "answers", ()) for row in rows):
            raise
    references: dict[str, Reference] = {}
    for row in rows:
        if isinstance(row, InputError):
            raise row
        reference = Reference(row.answers, row.answer_type, row.question_type)
        if references.setdefault(str(row.question_id), reference) != reference:
            raise InputError(path, f"annotates question {row.question_id} twice, differently", "Remove one.")
    return references, {str(row.question_id): row.image_id for row in rows}
