"""Questions as JSON records: one on each line, a list of them, or VQA's and VQA-CP's files."""

from dcgcn_preprocess.errors import InputError
from dcgcn_preprocess.readers.json_files import object_or_empty, records_under
from dcgcn_preprocess.readers.questions.fields import field_name, question_from_json
from dcgcn_preprocess.readers.questions.source import Rows, Source, convert_rows
from dcgcn_preprocess.readers.text import filled_lines


def is_json_lines(source: Source) -> bool:
    first, second, *_ = [*filter(str.strip, source.head.replace("\r", "\n").split("\n", 20)), "", ""]
    opens_a_document = first.startswith("[") or first.rstrip().endswith(("[", "{"))
    if _is_record(first):
        return True
    # Then the first record may be a bad one.
    return not opens_a_document and bool(object_or_empty(second))


def read_json_lines(source: Source) -> Rows:
    lines = ((f"{source.path}, line {number}", line) for number, line in filled_lines(source.path))
    return convert_rows(lines, question_from_json)


def _is_record(line: str) -> bool:
    return any(field_name(key) in ("question", "image_id") for key in object_or_empty(line))


def is_list(source: Source) -> bool:
    return isinstance(source.document, list)


def read_list(source: Source) -> Rows:
    records = records_under(source.document, "questions") or []
    placed = ((f"{source.path}, record {number}", record) for number, record in enumerate(records, 1))
    return convert_rows(placed, question_from_json)


def is_vqa(source: Source) -> bool:
    """VQA v1 and v2 have records under `questions`, and their answers in another file."""
    return (isinstance(source.document, dict) and "questions" in source.document) or _holds_annotations(
        source
    )


def read_vqa(source: Source) -> Rows:
    if _holds_annotations(source):
        remedy = "Name the questions file first, and this one after --annotations."
        raise InputError(source.path, "holds annotations, not questions", remedy)
    if isinstance(source.document, dict) and "annotations" in source.document and not source.annotations:
        source.notes.append(f"To read the annotations in {source.path}, name it after --annotations too.")
    return read_list(source)


def _holds_annotations(source: Source) -> bool:
    if isinstance(source.document, dict):
        return "annotations" in source.document and "questions" not in source.document
    return "multiple_choice_answer" in source.first_record and "question" not in source.first_record


def is_vqa_cp(source: Source) -> bool:
    """VQA's records as a bare list, each naming the COCO split of its photo."""
    return "coco_split" in source.first_record and "question" in source.first_record
