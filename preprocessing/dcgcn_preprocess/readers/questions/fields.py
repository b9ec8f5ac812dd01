"""Turns one record's fields into a question, the same way in every format."""

import ast
import re
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from functools import lru_cache
from string import ascii_uppercase
from typing import Any

import msgspec

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.limits import MAX_QUESTION_CHARACTERS
from dcgcn_preprocess.readers.json_files import JSON_ERRORS
from dcgcn_preprocess.readers.paths import folded, is_blank
from dcgcn_preprocess.readers.questions.columns import FIELDS, ONE_IMAGE
from dcgcn_preprocess.records import RIGHT_CHOICE, SOFT, VIZWIZ, VQA, Question
from dcgcn_preprocess.records.field_values import shortened
from dcgcn_preprocess.records.image_ids import checked_image_id, identifier, inside, says_more_than_its_id

_KNOWN = frozenset(FIELDS) - {RIGHT_CHOICE}
_UNCUT = "entailed"  # GQA's consistency needs all of it.
_WRITE_A_LIST = 'Write them as a JSON list, ["red", "pink"], or as red|pink.'
_TEXT_LIST = re.compile(r"""\[\s*(['"{].*['"}])?\s*]""", re.DOTALL)
_TEXT_KEYS, _SCORE_KEYS = ("answer", "text", "label", "value", "rawanswer"), ("score", "weight")


def question_from_fields(
    fields: Mapping[str, Any], position: int, place: str, metric: str | None, folder: str | None
) -> Question:
    """A record without a `question_id` takes its position. Its image lies in `folder`."""
    question_id, answer, several = fields.get("question_id"), fields.get("answer"), fields.get("answers")
    consensus, scores = fields.get("multiple_choice_answer"), tuple[float, ...]()
    if metric == SOFT:
        answers, scores = _scored_answers(several or answer, place)
    else:
        answers = answer_list(several, place)
        if isinstance(answer, list) or (isinstance(answer, str) and _TEXT_LIST.fullmatch(answer)):
            answers = answers or answer_list(answer, place)
        elif not is_blank(answer):
            consensus = answer if answers and is_blank(consensus) else consensus
            answers = answers or (answer_text(answer, place),)
        if metric not in (VQA, VIZWIZ):  # Their scripts count a blank answer.
            answers = tuple(filter(str.strip, answers))
    consensus = None if is_blank(consensus) else answer_text(consensus, place)
    if isinstance(image := fields.get("image_id"), list) and image[1:]:
        raise InputError(place, f"is about {len(image)} images", ONE_IMAGE)
    image = identifier(next(iter(image), None) if isinstance(image, list) else image, "image_id", place)
    name = inside(folder, str(image)) if folder else image
    return Question(
        question_id=position if is_blank(question_id) else identifier(question_id, "question_id", place),
        image_id=checked_image_id(image, place),
        text=_question_text(fields.get("question"), place),
        place=place,
        answers=answers or (() if consensus is None else (consensus,)),
        consensus=consensus,
        answer_type=_label(fields, "answer_type", place),
        question_type=_label(fields, "question_type", place),
        choices=tuple(fields.get("multiple_choices", ())),
        extra_fields=None if fields.keys() <= _KNOWN else _extra_fields(fields),
        scores=scores,
        image_name=str(name) if says_more_than_its_id(name) else None,
        metric=metric,
    )


def soft_labels(value: object) -> list[tuple[Any, Any]] | None:
    """Pairs of an answer and its score: from `{"red": 0.9}`, two lists, or objects that have a score."""
    if isinstance(value, str) and value.startswith("{"):
        with suppress(InputError):
            value = _written_list(value, "")
    if isinstance(value, dict) and value.keys() == {"ids", "weights"}:
        with suppress(TypeError, ValueError):
            return list(zip(value["ids"], value["weights"], strict=True))
    elif isinstance(value, dict) and "answer" not in value:
        # A Parquet struct has every row's keys, with nulls.
        pairs = [(answer, score) for answer, score in value.items() if score is not None]
        return pairs if all(type(score) in (int, float) for _, score in pairs) else None
    elif isinstance(value, list) and value:
        if all(isinstance(each, dict) and _under(each, _SCORE_KEYS) is not None for each in value):
            return [(each, _under(each, _SCORE_KEYS)) for each in value]
        if all(isinstance(each, list | tuple) and len(each) == 2 for each in value):
            return list(map(tuple, value))
    return None


def _scored_answers(value: object, place: str) -> tuple[tuple[str, ...], tuple[float, ...]]:
    """The best first. Among soft labels, a plain answer scores 1."""
    if (pairs := soft_labels(value)) is None:
        answers = value if isinstance(value, list) else [value]
        pairs = [(answer, 1) for answer in answers if not is_blank(answer)]
    for _, score in pairs:
        if type(score) not in (int, float) or not 0 <= score <= 1:
            remedy = "Give scores from 0 to 1, or a list of votes."
            raise InputError(place, f"an answer's score is {score!r:.60}", remedy)
    pairs.sort(key=lambda pair: -pair[1])
    return tuple(answer_text(answer, place) for answer, _ in pairs), tuple(float(score) for _, score in pairs)


def _under(value: Mapping[Any, Any], names: Sequence[str]) -> Any:
    by_name = {folded(str(key)): each for key, each in value.items()}
    return next((by_name[name] for name in names if name in by_name), None)


def _extra_fields(fields: Mapping[str, Any]) -> dict[str, str] | None:
    texts = {}
    for key, value in fields.items():
        if key and key not in _KNOWN and not is_blank(value):
            text = (
                value.strip() if isinstance(value, str) else msgspec.json.encode(value, enc_hook=str).decode()
            )
            texts[key] = text if key == _UNCUT else shortened(text)
    return texts or None


def answer_text(value: object, place: str) -> str:
    """Text stays as it is. JSON's 2 and 2.0 give "2", and its true and false give "yes" and "no"."""
    if isinstance(value, dict) and (text := value.get("answer") or _under(value, _TEXT_KEYS)) is not None:
        value = text  # as in VQA's {"answer": ..., "answer_id": ...}
    if isinstance(value, str):
        return value
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int | float | Decimal):
        return str(value).removesuffix(".0")
    raise InputError(place, f"an answer is {value!r:.60}", "Give text or a number.")


def _question_text(value: object, place: str) -> str:
    if not isinstance(value, str) or not value.strip():
        raise InputError(place, "has no question text", "Add it under `question`, or remove the record.")
    if len(value) > MAX_QUESTION_CHARACTERS:
        problem = f"the question has {len(value):,} characters"
        raise InputError(place, problem, f"Shorten it to {MAX_QUESTION_CHARACTERS:,}.")
    return " ".join(value.replace("<image>", " ").split())  # LLaVA marks where the image goes.


def _label(fields: Mapping[Any, Any], name: str, place: str) -> str | None:
    value = fields.get(name)
    if isinstance(value, list | dict):
        raise InputError(place, f"the {name} is {value!r:.60}", "Give text.")
    return None if is_blank(value) else tidy_label(str(value))


@lru_cache(maxsize=1024)  # Also makes the questions of a type share one string.
def tidy_label(text: str) -> str | None:
    return text.strip().lower() or None


def answer_list(value: object, place: str, separator: str | None = None) -> tuple[str, ...]:
    values = () if value is None else listed_values(value, place, separator)
    return tuple(answer_text(each, place) for each in values if each is not None and each == each)


def listed_values(value: object, place: str, separator: str | None) -> list[Any]:
    """Of a list, or of a cell that spells one. An empty `separator` keeps the cell whole."""
    if isinstance(value, str) and value.startswith(("[", "{")):
        value = _written_list(value, place)
    elif isinstance(value, str) and separator != "":
        mark = separator or next((mark for mark in "|;" if mark in value), None)
        if not mark and "," in value:
            remedy = "For several, add --separator ','. For one, add --separator ''."
            raise InputError(place, f"the answers {value!r:.60} could be one answer or several", remedy)
        value = [each.strip() or None for each in value.split(mark)] if mark else value
    if isinstance(value, dict) and "A" in value:  # choices by their letters
        return [value.get(letter) for letter in ascii_uppercase]
    if isinstance(value, dict) and isinstance(texts := _under(value, _TEXT_KEYS), list):
        return texts  # The hub stores a list of objects as an object of lists.
    return value if isinstance(value, list) else [] if is_blank(value) else [value]


def _written_list(text: str, place: str) -> Any:
    """In JSON, or in Python's spelling, which is what pandas saves."""
    with suppress(*JSON_ERRORS):
        return msgspec.json.decode(text)
    try:
        # Python would join the items of NumPy's ['red' 'pink'] into one.
        if re.search(r"""['"]\s+['"]""", text):
            raise SyntaxError
        with warnings.catch_warnings(action="ignore"):
            return msgspec.json.decode(msgspec.json.encode(ast.literal_eval(text)))
    except (SyntaxError, TypeError, MemoryError, OverflowError, *JSON_ERRORS) as error:
        raise InputError(place, f"the answers {text!r:.60} are not a valid list", _WRITE_A_LIST) from error
