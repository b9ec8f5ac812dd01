"""COCO-QA: a folder of four files whose lines go together."""

from pathlib import Path

from dcgcn_preprocess.errors import InputError
from dcgcn_preprocess.readers.files import first_existing, plain_name
from dcgcn_preprocess.readers.questions.fields import question_from_fields
from dcgcn_preprocess.readers.questions.source import Rows, Source, convert_rows
from dcgcn_preprocess.readers.text import filled_lines, read_text_head
from dcgcn_preprocess.records import Question

FILES = {
    "question": "questions.txt",
    "image_id": "img_ids.txt",
    "answer": "answers.txt",
    "answer_type": "types.txt",
}
_TYPES = {"0": "object", "1": "number", "2": "color", "3": "location"}


def recognises(source: Source) -> bool:
    """By two of the names, since `questions.txt` alone could be anyone's."""
    return sum(first_existing(_folder(source.path) / name) is not None for name in FILES.values()) > 1


def read(source: Source) -> Rows:
    folder, columns = _folder(source.path), {}
    for field, name in FILES.items():
        if path := first_existing(folder / name):
            read_text_head(path)
            columns[field] = list(filled_lines(path))
        elif field != "answer_type":
            raise InputError(folder, f"has no {name}", "Keep COCO-QA's four files in one folder.")
    if len({len(lines) for lines in columns.values()}) > 1:
        counts = ", ".join(f"{FILES[field]} has {len(lines):,}" for field, lines in columns.items())
        raise InputError(folder, f"the files' lines do not go together: {counts}", "Download them again.")
    rows = (
        (
            f"{folder / FILES['question']}, line {number}",
            {field: lines[row][1] for field, lines in columns.items()},
        )
        for row, (number, _) in enumerate(columns["question"])
    )
    return convert_rows(rows, _question)


def _folder(path: Path) -> Path:
    return path.parent if plain_name(path) in FILES.values() else path


def _question(fields: dict[str, str], position: int, place: str) -> Question:
    code = fields.get("answer_type")
    if code is not None and code not in _TYPES:
        raise InputError(place, f"its type in types.txt is {code!r:.60}", "Use 0, 1, 2 or 3.")
    return question_from_fields({**fields, "answer_type": code and _TYPES[code]}, position, place)
