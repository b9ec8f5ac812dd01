"""Turns one record's fields into a question, the same way in every format."""

import ast
import re
import warnings
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import msgspec

from dcgcn_preprocess.errors import InputError
from dcgcn_preprocess.image_ids import checked_image_id, refuse_spreadsheet_damage
from dcgcn_preprocess.limits import MAX_EXTRA_FIELD_CHARACTERS, MAX_QUESTION_CHARACTERS
from dcgcn_preprocess.readers.json_files import JSON_ERRORS, decode_record
from dcgcn_preprocess.records import Question

_FIELDS = {
    "imageid": "image_id",
    "imgid": "image_id",
    "question": "question",
    "questionid": "question_id",
    "answer": "answer",
    "answers": "answers",
    "multiplechoiceanswer": "multiple_choice_answer",
    "answertype": "answer_type",
    "questiontype": "question_type",
    "multiplechoices": "multiple_choices",
}
_KNOWN = frozenset(_FIELDS.values())
_WRITE_A_LIST = 'Write them as a JSON list, ["red", "pink"], or as red|pink.'
_OBJECT = msgspec.json.Decoder(dict[str, Any])


@lru_cache(maxsize=256)
def folded(key: str) -> str:
    """`Image ID`, `imageId` and `image_id` are one field."""
    return re.sub(r"[\W_]", "", key.lower())


def field_name(key: str) -> str | None:
    """Our name for a field that we know."""
    return _FIELDS.get(folded(key))


def question_from_json(record: msgspec.Raw | str, position: int, place: str) -> Question:
    fields = {field_name(key) or key: value for key, value in decode_record(_OBJECT, record, place).items()}
    return question_from_fields(fields, position, place)


def question_from_fields(fields: Mapping[Any, Any], position: int, place: str) -> Question:
    """A record without a `question_id` takes its position."""
    question_id, answer = fields.get("question_id"), fields.get("answer")
    answers = _answer_list(fields.get("answers"), place)
    consensus = fields.get("multiple_choice_answer")
    if isinstance(answer, list):
        answers = answers or _answer_list(answer, place)
    elif answer not in (None, ""):
        consensus = answer if answers and consensus is None else consensus
        answers = answers or (answer_text(answer, place),)
    consensus = None if consensus in (None, "") else answer_text(consensus, place)
    return Question(
        question_id=position if question_id in (None, "") else identifier(question_id, "question_id", place),
        image_id=checked_image_id(identifier(fields.get("image_id"), "image_id", place), place),
        text=_question_text(fields.get("question"), place),
        place=place,
        answers=answers or (() if consensus is None else (consensus,)),
        consensus=consensus,
        answer_type=_label(fields, "answer_type", place),
        question_type=_label(fields, "question_type", place),
        choices=_answer_list(fields.get("multiple_choices"), place),
        extra_fields=None if fields.keys() <= _KNOWN else _extra_fields(fields),
    )


def _extra_fields(fields: Mapping[str, Any]) -> dict[str, str] | None:
    texts = {
        key: value.strip() if isinstance(value, str) else msgspec.json.encode(value).decode()
        for key, value in fields.items()
        if key and key not in _KNOWN and value is not None
    }
    return {key: text[:MAX_EXTRA_FIELD_CHARACTERS] for key, text in texts.items() if text} or None


def identifier(value: object, name: str, place: str) -> int | str:
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return int(value)
    if type(value) is int and abs(value) < 2**63:
        return value
    if value is None or value == "":
        raise InputError(place, f"has no {name}", "Add one, or remove the record.")
    if not isinstance(value, str):
        raise InputError(
            place, f"the {name} is {value!r:.60}", "Use text, or a whole number of up to 18 digits."
        )
    refuse_spreadsheet_damage(value, name, place)
    return value


def answer_text(value: object, place: str) -> str:
    """Text stays as it is. JSON's 2 and 2.0 give "2", and its true and false give "yes" and "no"."""
    if isinstance(value, dict):  # VQA's {"answer": ..., "answer_id": ...}
        value = value.get("answer")
    if isinstance(value, str):
        return value
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int | float):
        return str(value).removesuffix(".0")
    raise InputError(place, f"an answer is {value!r:.60}", "Give text or a number.")


def _question_text(value: object, place: str) -> str:
    if not isinstance(value, str) or not value.strip():
        raise InputError(place, "has no question text", "Add it under `question`, or remove the record.")
    if len(value) > MAX_QUESTION_CHARACTERS:
        problem = f"the question has {len(value):,} characters"
        raise InputError(place, problem, f"Shorten it to {MAX_QUESTION_CHARACTERS:,}.")
    return " ".join(value.split())


def _label(fields: Mapping[Any, Any], name: str, place: str) -> str | None:
    value = fields.get(name)
    if isinstance(value, list | dict):
        raise InputError(place, f"the {name} is {value!r:.60}", "Give text.")
    return None if value is None else tidy_label(str(value))


@lru_cache(maxsize=1024)  # Also makes the questions of a type share one string.
def tidy_label(text: str) -> str | None:
    return text.strip().lower() or None


def _answer_list(value: object, place: str) -> tuple[str, ...]:
    if value is None or value == "":
        return ()
    if isinstance(value, str):
        value = _split_answers(value, place)
    return tuple(answer_text(answer, place) for answer in (value if isinstance(value, list) else [value]))


def _split_answers(text: str, place: str) -> Any:
    if text.startswith("["):
        return _written_list(text, place)
    for separator in "|;":
        if separator in text:
            return [answer.strip() for answer in text.split(separator) if answer.strip()]
    if "," in text:
        raise InputError(place, f"the answers {text!r:.60} could be one answer or several", _WRITE_A_LIST)
    return [text]


def _written_list(text: str, place: str) -> Any:
    """In JSON, or in Python's spelling, which is what pandas saves."""
    try:
        return msgspec.json.decode(text)
    except JSON_ERRORS:
        pass
    try:
        # Python would join the items of NumPy's ['red' 'pink'] into one.
        if re.search(r"""['"]\s+['"]""", text):
            raise SyntaxError
        with warnings.catch_warnings(action="ignore"):
            return msgspec.json.decode(msgspec.json.encode(ast.literal_eval(text)))
    except (SyntaxError, TypeError, MemoryError, OverflowError, *JSON_ERRORS) as error:
        raise InputError(place, f"the answers {text!r:.60} are not a valid list", _WRITE_A_LIST) from error
