"""A record with a list of questions, and lists of as many answers, ids or types beside it."""

from typing import Any, NamedTuple

from dcgcn_preprocess.readers.paths import Record, is_asking, roots, value_at
from dcgcn_preprocess.readers.questions.columns import usual_field
from dcgcn_preprocess.readers.questions.source import Source

# Any other list is named after its field, perhaps with an s. LXMERT's two hold a list for each source.
_LIST_NAMES = {"sentf": "question", "labelf": "answer", "answers": "answer"}
_QUESTION_LISTS = ("questions", "sentf")
_ANSWERS = ("answer", "answers", "multiple_choice_answer", "correct_choice")
_CHOICES = ("multiple_choices", "distractors")


class Parallel(NamedTuple):
    records: list[Record]
    keys: set[str]  # that the records come from
    fault: str = ""


def are_questions(value: object) -> bool:
    """Whether it is a list of whole texts, and not the words of one."""
    if not isinstance(value, list) or not all(isinstance(each, str) for each in value):
        return False
    return any(" " in each.strip() or (is_asking(each) and len(each.strip()) > 1) for each in value)


def parallel_records(record: Record, source: Source) -> Parallel | None:
    declared = source.options.fields
    if "question" in declared:
        name = declared["question"]
        texts = value_at(record, name)
        if not are_questions(texts):
            return None
        return _zipped(record, name, name, texts, source)
    name = next((name for name in _QUESTION_LISTS if name in record), "")
    if isinstance(texts := record.get(name), dict) and name == "sentf":
        return _by_source(record, source) if all(map(_are_texts, texts.values())) else None
    return _zipped(record, name, "question", texts, source) if texts and _are_texts(texts) else None


def _are_texts(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(each, str) for each in value)


def _by_source(record: Record, source: Source) -> Parallel:
    lists = {key: record[key] for key in ("sentf", "labelf") if isinstance(record.get(key), dict)}
    records = []
    for name, texts in record["sentf"].items():
        own = {key: by_source[name] for key, by_source in lists.items() if name in by_source}
        zipped = _zipped(own, "sentf", "question", texts, source)
        if zipped.fault:
            return zipped
        records += [each | {"sentf": name} for each in zipped.records]
    return Parallel(records, set(lists))


def _zipped(record: Record, name: str, key: str, texts: Any, source: Source) -> Parallel:
    """`texts` are the questions, which come from `name`, and go under `key`."""
    columns, names = {key: texts}, [name]
    for field, (own_name, own_key) in _other_fields(record, source).items():
        values = value_at(record, own_name)
        if not isinstance(values, list) or (
            field in _CHOICES and not all(type(each) is list for each in values)
        ):
            continue  # All the questions share it.
        if len(values) != len(texts):
            return Parallel([], set(), f"has {len(texts)} under {name}, but {len(values)} under {own_name}")
        columns[own_key] = values
        names.append(own_name)
    records = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    still_needed = {
        root for each in source.options.fields.values() if each not in names for root in roots(each)
    }
    return Parallel(records, {root for each in names for root in roots(each)} - still_needed)


def _other_fields(record: Record, source: Source) -> dict[str, tuple[str, str]]:
    """For each field but the question and the image: its name in the record, and in a question's own."""
    fields = {field: (name, name) for field, name in source.options.fields.items() if name}
    has_declared_answer = not source.options.fields.keys().isdisjoint(_ANSWERS)
    for key in sorted(record, key=lambda key: key not in _LIST_NAMES):
        own_key = _LIST_NAMES.get(key) or (key if usual_field(key) else key.removesuffix("s"))
        field = usual_field(own_key)
        is_overruled = field in source.options.fields or (field in _ANSWERS and has_declared_answer)
        if field and not is_overruled and isinstance(record[key], list):
            fields.setdefault(field, (key, own_key))
    return {field: names for field, names in fields.items() if field not in ("question", "image_id")}
