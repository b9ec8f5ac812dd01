"""Users' own questions, one JSON object on each line."""

from dcgcn_preprocess.readers.json_files import object_or_empty
from dcgcn_preprocess.readers.questions.fields import field_name, question_from_json
from dcgcn_preprocess.readers.questions.source import Rows, Source, convert_rows
from dcgcn_preprocess.readers.text import filled_lines


def recognises(source: Source) -> bool:
    first, second, *_ = [*filter(str.strip, source.head.replace("\r", "\n").split("\n", 20)), "", ""]
    opens_a_document = first.startswith("[") or first.rstrip().endswith(("[", "{"))
    if _is_record(first):
        return True
    # Then the first record may be a bad one.
    return not opens_a_document and bool(object_or_empty(second))


def read(source: Source) -> Rows:
    lines = ((f"{source.path}, line {number}", line) for number, line in filled_lines(source.path))
    return convert_rows(lines, question_from_json)


def _is_record(line: str) -> bool:
    return any(field_name(key) in ("question", "image_id") for key in object_or_empty(line))
