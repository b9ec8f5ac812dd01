"""Users' own questions, as one JSON list of records."""

from dcgcn_preprocess.readers.json_files import records_under
from dcgcn_preprocess.readers.questions.fields import question_from_json
from dcgcn_preprocess.readers.questions.source import Rows, Source, convert_rows


def recognises(source: Source) -> bool:
    return isinstance(source.document, list)


def read(source: Source) -> Rows:
    records = records_under(source.document, "questions") or []
    placed = ((f"{source.path}, record {number}", record) for number, record in enumerate(records, 1))
    return convert_rows(placed, question_from_json)
