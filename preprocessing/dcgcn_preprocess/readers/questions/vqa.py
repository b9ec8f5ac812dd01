"""VQA v1 and v2: records under `questions`. Their answers come from `annotations.py`."""

from dcgcn_preprocess.errors import InputError
from dcgcn_preprocess.readers.questions import json_list
from dcgcn_preprocess.readers.questions.source import Rows, Source


def recognises(source: Source) -> bool:
    return (isinstance(source.document, dict) and "questions" in source.document) or _holds_annotations(
        source
    )


def read(source: Source) -> Rows:
    if _holds_annotations(source):
        remedy = "Name the questions file first, and this one after --annotations."
        raise InputError(source.path, "holds annotations, not questions", remedy)
    if isinstance(source.document, dict) and "annotations" in source.document and not source.annotations:
        source.notes.append(f"To read the annotations in {source.path}, name it after --annotations too.")
    return json_list.read(source)


def _holds_annotations(source: Source) -> bool:
    if isinstance(source.document, dict):
        return "annotations" in source.document and "questions" not in source.document
    return "multiple_choice_answer" in source.first_record and "question" not in source.first_record
