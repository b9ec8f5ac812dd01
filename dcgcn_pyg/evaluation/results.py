"""Files of answers: results as the VQA and GQA servers take them, and predictions as JSON Lines or CSV."""

import csv
import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.base.files import replacing, write_atomically
from dcgcn_preprocess.base.progress import Reporter
from dcgcn_preprocess.readers.files import only_file
from dcgcn_preprocess.readers.json_files import Document, decode_record, object_or_empty, read_json
from dcgcn_preprocess.readers.questions import read_questions
from dcgcn_preprocess.readers.questions.annotations import read_annotations
from dcgcn_preprocess.readers.questions.choices import position
from dcgcn_preprocess.readers.questions.columns import AmbiguousFile, UnknownLayout
from dcgcn_preprocess.readers.questions.fields import answer_text
from dcgcn_preprocess.readers.questions.source import ReadOptions, Where, named_values
from dcgcn_preprocess.readers.text import filled_lines, read_text_head
from dcgcn_preprocess.records import AOKVQA, GQA, VIZWIZ, Question
from dcgcn_preprocess.records.image_ids import canonical_image_id, identifier
from dcgcn_preprocess.records.image_index import ImageIndex
from dcgcn_pyg.data.answers import Reference, reference_of
from dcgcn_pyg.evaluation.accuracy import CHOICE, Results

_FORMULA = re.compile(r"(?![+-]?[0-9.]+\Z)\s*[=+@-]")
_RECORD = msgspec.json.Decoder(dict[str, Any])
_VALUE = msgspec.json.Decoder()
_SAME_SPLIT = "Give the results and the annotations of the same split."


# As the servers name them: VQA's, GQA's, and VizWiz's, which has one question an image.
_KEYS = (("question_id", "answer"), ("questionId", "prediction"), ("image", "answer"))
_ID_KEYS = ("question_id", "questionId", "qid", "id", "image")
# Beside a prediction, `answer` is the right one. LLaVA's scripts write `text`.
_ANSWER_KEYS = ("prediction", "pred", "answer", "text")
_AOKVQA_KEYS = ("direct_answer", "multiple_choice")


def write_results(path: Path, results: Results) -> None:
    """In the layout that the data set's server takes."""
    metric, ids = results.references[0].metric, results.question_ids
    keys = _KEYS[1] if metric == GQA else _KEYS[0]
    if metric == VIZWIZ and len(set(results.image_ids)) == len(ids):
        keys, ids = _KEYS[2], [f"{image_id}.jpg" for image_id in results.image_ids]
    pairs = zip(ids, results.answers, strict=True)
    document = (
        {str(id): {_AOKVQA_KEYS[metric == CHOICE]: answer} for id, answer in pairs}
        if metric in (AOKVQA, CHOICE)
        else [dict(zip(keys, pair, strict=True)) for pair in pairs]
    )
    write_atomically(path, msgspec.json.encode(document) + b"\n")


def write_predictions(path: Path, rows: Sequence[dict[str, Any]]) -> None:
    """As CSV or as JSON Lines, by the suffix."""
    if path.suffix.lower() != ".csv":
        write_atomically(path, msgspec.json.Encoder().encode_lines(rows))
        return
    with replacing(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(chain([rows[0]], (map(spreadsheet_cell, row.values()) for row in rows)))


def spreadsheet_cell(value: object) -> object:
    """A spreadsheet would run some texts as formulas. A leading apostrophe keeps them text."""
    if isinstance(value, list):
        return msgspec.json.encode(value).decode()
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


def joined_results(path: Path, asked: Results, place: object, may_have_more: bool) -> Results:
    """`asked` with the file's answers. As on the servers, the file must answer every question once."""
    wants_choices = any(given.metric == CHOICE for given in asked.references)
    answers, is_by_image = read_results(only_file(path), wants_choices)
    ids = [
        canonical_image_id(id) if is_by_image else str(id)
        for id in (asked.image_ids if is_by_image else asked.question_ids)
    ]
    if len(known := set(ids)) < len(ids):
        kind = "image" if is_by_image else "id"
        raise InputError(
            path,
            f"has one answer an {kind}, but questions of {place} share one",
            "Give each question a question_id of its own.",
        )
    for problem, odd in (
        ("lacks {} of the questions in {}", [id for id in ids if id not in answers]),
        (
            "answers {} questions that are not in {}",
            [id for id in answers if id not in known and not may_have_more],
        ),
    ):
        if odd:
            problem = problem.format(f"{len(odd):,}", place)
            raise InputError(path, f"{problem}, such as {', '.join(odd[:5])}", _SAME_SPLIT)
    return asked._replace(
        answers=_letters_resolved([answers[id] for id in ids], asked.references), confidences=None
    )


def _letters_resolved(answers: list[str], references: Sequence[Reference]) -> list[str]:
    """A file may answer by the letters of the choices. A letter that is itself a choice stays."""
    found = []
    for answer, given in zip(answers, references, strict=True):
        may_be_letter = given.choices and position(answer, given.choices, "text") is None
        at = position(answer, given.choices, "A") if may_be_letter else None
        found.append(answer if at is None else given.choices[at])
    return found


def read_results(path: Path, wants_choices: bool = False) -> tuple[dict[str, str], bool]:
    """The answers by id, and whether the ids are those of images."""
    placed, answers = _result_records(path), dict[str, str]()
    first = object_or_empty(placed[0][2]) if placed else {}
    id_key = next((key for key in _ID_KEYS if key in first), _ID_KEYS[0])
    answer_keys = (*_AOKVQA_KEYS[:: -1 if wants_choices else 1], *_ANSWER_KEYS)
    answer_key = next((key for key in answer_keys if key in first), "answer")
    for place, key, raw in placed:
        is_bare = key is not None and not first  # an answer under its question's id
        record = (
            {answer_key: decode_record(_VALUE, raw, place)} if is_bare else decode_record(_RECORD, raw, place)
        )
        question_id = str(identifier(record.get(id_key) if key is None else key, id_key, place))
        question_id = canonical_image_id(question_id) if id_key == "image" else question_id
        if question_id in answers:
            raise InputError(place, f"answers question {question_id} again", "Keep one answer for each.")
        if record.get(answer_key) is None:
            raise InputError(place, f"has no {answer_key}", "Add it.")
        answers[question_id] = answer_text(record[answer_key], place)
    return answers, id_key == "image"


def _result_records(path: Path) -> list[tuple[str, str | None, Any]]:
    """The place, the key and the text of each: in JSON Lines, a list, or an object by id."""
    if object_or_empty(read_text_head(path).partition("\n")[0]).keys() & set(_ID_KEYS):
        return [(f"{path}, line {number}", None, line) for number, line in filled_lines(path)]
    document = read_json(path, Document)
    members = document.items() if isinstance(document, dict) else ((None, raw) for raw in document)
    return [(f"{path}, record {number}", *member) for number, member in enumerate(members, 1)]


def read_annotated(path: Path, options: ReadOptions, reporter: Reporter, with_fields: bool) -> list[Any]:
    """Each question once, from any file of questions that holds their answers, or from VQA's annotations."""
    try:
        file = read_questions(path, options=options)
        rows: list[Any] = list(file.questions)
        if not any(getattr(row, "answers", ()) for row in rows):
            bad = next((row for row in rows if isinstance(row, InputError)), None)
            raise bad or InputError(
                path, "holds no annotations", f"Name the file of answers: {file.warnings[0]}."
            )
    except InputError as not_questions:
        is_unknown = isinstance(not_questions, UnknownLayout) or not isinstance(not_questions, AmbiguousFile)
        if options.fields or not is_unknown:
            raise
        try:
            rows = list(read_annotations(path))
        except InputError:
            raise not_questions from None
        with suppress(InputError):  # VQA's two files may be joined into one.
            asked = list(read_questions(path, annotations=path).questions) if with_fields else rows
            rows = rows if any(isinstance(row, InputError) for row in asked) else asked
        where = Where(options.where)
        rows = [
            row
            for row in rows
            if isinstance(row, InputError) or not options.where or where.keeps(named_values(row))
        ]
        if not rows:
            raise where.nothing_passes(path) from None
    else:
        for note in file.notes:
            reporter.note(note)
    return _each_once(rows, path)


def _each_once(rows: list[Any], path: Path) -> list[Any]:
    by_id: dict[str, Any] = {}
    for row in rows:
        if isinstance(row, InputError):
            raise row
        if reference_of(by_id.setdefault(str(row.question_id), row)) != reference_of(row):
            raise InputError(path, f"annotates question {row.question_id} twice, differently", "Remove one.")
    names = {id: row.image_name or row.image_id for id, row in by_id.items() if isinstance(row, Question)}
    images = ImageIndex().join(dict.fromkeys(names.values())).ids
    return [replace(row, image_id=images[names[id]]) if id in names else row for id, row in by_id.items()]
