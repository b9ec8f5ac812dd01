"""Records spread over lines: COCO-QA's four files, and DAQUAR's pairs or triples."""

import re
from pathlib import Path

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.readers.files import first_existing, is_folder, plain_name
from dcgcn_preprocess.readers.paths import Record
from dcgcn_preprocess.readers.questions.source import Records, Source
from dcgcn_preprocess.readers.text import filled_lines, read_text_head

_COCOQA_FILES = ("questions.txt", "img_ids.txt", "answers.txt", "types.txt")
_COCOQA_TYPES = {"0": "object", "1": "number", "2": "color", "3": "location", None: None}
_IMAGE = re.compile(r"image[0-9]+")
_CLOSING = re.compile(r"(?: (?:in|on|of))?(?: (?:the|this))? (image[0-9]+) ?\?$")
# DAQUAR has no types. The usual three are told from the wording.
_DAQUAR_TYPES = {
    "number": re.compile(r"\bhow many\b", re.IGNORECASE),
    "color": re.compile(r"\b(?:what|which)(?: is| are)?(?: the)? colou?rs?\b", re.IGNORECASE),
}


def _folder(path: Path) -> Path:
    return path.parent if plain_name(path) in _COCOQA_FILES else path


def is_cocoqa(source: Source) -> bool:
    """Any folder, or a file by two of the names, since `questions.txt` alone could be anyone's."""
    found = [name for name in _COCOQA_FILES if first_existing(_folder(source.path) / name)]
    return (len(found) > 1 and not source.options.fields) or is_folder(source.path)


def cocoqa_records(source: Source) -> Records:
    folder, columns = _folder(source.path), {}
    for name in _COCOQA_FILES:
        if path := first_existing(folder / name):
            read_text_head(path)
            columns[name] = list(filled_lines(path))
        elif name != "types.txt":
            remedy = "Give the file of questions itself. Only COCO-QA is read from a folder."
            raise InputError(folder, f"is a folder that has no {name}", remedy)
    if len({len(lines) for lines in columns.values()}) > 1:
        counts = ", ".join(f"{name} has {len(lines):,}" for name, lines in columns.items())
        raise InputError(folder, f"the files' lines do not go together: {counts}", "Download them again.")
    # Blank lines in different places may be missing values, and skipping those would shift the rest.
    gapped = [lines for lines in columns.values() if lines and lines[-1][0] - lines[0][0] >= len(lines)]
    if len({tuple(number for number, _ in lines) for lines in gapped}) > 1:
        raise InputError(folder, "the files have blank lines in different places", "Fill or remove them.")
    for (number, question), (_, image), (_, answer), *types in zip(*columns.values(), strict=True):
        place, code = f"{folder / 'questions.txt'}, line {number}", types[0][1] if types else None
        if code in _COCOQA_TYPES:
            kind = _COCOQA_TYPES[code]
            yield place, {"question": question, "image_id": image, "answer": answer, "answer_type": kind}
        else:
            yield place, InputError(place, f"its type in types.txt is {code!r:.60}", "Use 0, 1, 2 or 3.")


def is_daquar(source: Source) -> bool:
    """A question that names its image, then an answer; or a question, an answer and an image."""
    lines = [" ".join(line.split()) for line in source.head[:1024].splitlines()]
    has_header = re.search(r"(?i)[,;\t|]\W*question", source.head[:1024]) or source.options.fields
    return not has_header and any(_CLOSING.search(line) or _IMAGE.fullmatch(line) for line in lines)


def daquar_records(source: Source) -> Records:
    """Lines are grouped by their look, not by counting, so that a lost one spoils only its own record."""
    start, lines = 0, list[str]()
    for number, line in filled_lines(source.path):
        if lines and (line.endswith("?") or _IMAGE.fullmatch(lines[-1])):
            yield _daquar_record(lines, f"{source.path}, line {start}")
            lines = []
        start = start if lines else number
        lines = [*lines[:3], " ".join(line.split())]
    yield _daquar_record(lines, f"{source.path}, line {start}")


def _daquar_record(lines: list[str], place: str) -> tuple[str, Record | InputError]:
    if len(lines) == 3 and _IMAGE.fullmatch(lines[2]):
        image_id = lines[2]
    elif len(lines) == 2 and not _IMAGE.fullmatch(lines[1]) and (closing := _CLOSING.search(lines[0])):
        image_id = closing[1]
    else:
        remedy = "Give a question ending like `in the image3 ?` and its answer, or put `image3` after them."
        return place, InputError(
            place, "the record has a line too few or too many, or names no image", remedy
        )
    # The image's number says nothing about the picture, and would let a model learn answers by heart.
    text = _IMAGE.sub("image", _CLOSING.sub(" ?", lines[0]))
    kind = next((name for name, pattern in _DAQUAR_TYPES.items() if pattern.search(text)), "object")
    return place, {"image_id": image_id, "question": text, "answer": lines[1], "answer_type": kind}
