"""Signs that a file is being misread, whatever its format. Each is an error that gives the flags to add."""

import re
import shlex
from collections.abc import Callable, Sequence
from difflib import get_close_matches
from typing import Any

from dcgcn_preprocess.readers.paths import (
    KEY,
    Record,
    folded,
    is_asking,
    is_blank,
    leaves,
    value_at,
    without_positions,
)
from dcgcn_preprocess.readers.questions.columns import (
    ANSWERS,
    ONE_IMAGE,
    AmbiguousFile,
    Columns,
    UnknownLayout,
    field_flag,
    is_own_name,
    listed,
    usual_field,
)
from dcgcn_preprocess.readers.questions.fields import soft_labels
from dcgcn_preprocess.readers.questions.parallel import are_questions
from dcgcn_preprocess.readers.questions.unread import count_asking
from dcgcn_preprocess.records.image_ids import is_photo_name

MANY_QUESTIONS = 100  # on one image
_BETWEEN_ANSWERS = re.compile(r"[^\W\d]([#|])[^\W\d]")
_ONE_OF_SEVERAL = re.compile(r"(left|right)(image|img|photo|url)\w*|(image|img|photo)(left|right|[0-9])")


def refuse_several_images(sample: Sequence[Record], place: object) -> None:
    """As NLVR2 has. Either image alone would give a wrong question, so no flag is offered."""
    named = [[key for key in each if _ONE_OF_SEVERAL.fullmatch(folded(key))] for each in sample]
    filled = [
        [key for key in keys if not is_blank(each[key])] for keys, each in zip(named, sample, strict=True)
    ]
    if all(keys[1:] for keys in filled) and "image_id" not in map(usual_field, sample[0]):
        problem = f"each question is about several images ({', '.join(filled[0])}), and a model reads one"
        raise AmbiguousFile(place, problem, ONE_IMAGE)


def check_columns(columns: Columns, separator: str | None) -> None:
    unused = [key for key in columns.keys if key and key not in columns.used]
    if "question" not in columns.names:
        _refuse_tokens(columns, unused)
    elif "image_id" not in columns.names and (photos := _naming_photos(columns, unused))[1:]:
        raise columns.rivalry("image_id", photos)
    for field in ("question", "image_id"):
        if field not in columns.names:
            values = ", ".join(f"{name}: {value!r:.50}" for name, value in leaves(columns.sample[0]))
            problem = f"has no field for the {field.removesuffix('_id')}. Its first record has {values:.700}"
            raise UnknownLayout(columns.place, problem, _advice(columns) or f"Add a field {field}.")
    if "question" not in columns.given and not is_own_name(question := columns.names["question"][0]):
        asking = columns.share(question, is_asking)
        if rivals := [key for key in unused if columns.share(key, is_asking) > asking + 0.5]:
            raise columns.rivalry("question", [*rivals, question])
    if "image_id" not in columns.given:
        _check_images(columns, unused)
    if not (columns.names.keys() | columns.given.keys()) & {*ANSWERS, "correct_choice"}:
        names = {folded(key).rstrip("0123456789"): key for key in unused if columns.filled(key)}
        if misspelt := [names[name] for name in get_close_matches("answer", names, cutoff=0.8)]:
            remedy = f"Add {columns.offers('answer', misspelt)}, or `--field answer=` for none."
            raise AmbiguousFile(columns.place, "has no field for the answer", remedy)
    if "multiple_choices" not in (*columns.names, *columns.given):
        _check_pointers(columns, unused)
        if separator is None and "answer" in columns.names:
            _check_separators(columns)


def _refuse_tokens(columns: Columns, unused: list[str]) -> None:
    for key in unused:
        is_named_so = usual_field(key) == "question" or folded(key) == "questiontokens"
        if is_named_so and columns.share(key, _are_tokens) > 0.5:
            problem = f"has no field for the question as text: {key} is like {columns.filled(key)[0]!r:.60}"
            remedy = "Join the tokens into one text under `question`, and those of each choice too."
            raise AmbiguousFile(columns.place, problem, remedy)


def _naming_photos(columns: Columns, keys: list[str]) -> list[str]:
    return [key for key in keys if columns.share(key, is_photo_name) > 0.5]


def _advice(columns: Columns) -> str:
    """The flags that would read every question of the file, if there are any."""
    likely, answers = _likely_fields(columns)
    question = likely.get("question", "")
    whole_list = without_positions(question)
    texts = [value_at(record, whole_list) for record in columns.sample]
    if whole_list != question and any(count_asking(each) > 1 for each in texts):
        asking = sum(map(count_asking, texts))
        is_of_questions = all(map(are_questions, texts)) and 2 * asking > sum(map(len, texts))
        if not is_of_questions:  # such as the turns of a chat
            return f"Give each question under {whole_list} a record of its own, with `question` and `answer`."
        likely["question"] = whole_list
        # A field that has an answer's name may hold its list further in.
        named = {key: columns.sample[0].get(key) for key in columns.names.get("answer", ())}
        inner = [name for name, _ in leaves(named) if without_positions(name) not in named]
        answers = _lists_as_long(texts, answers or inner, columns)
        answers = [name for name in answers if name != whole_list]
    likely |= {"answer": answers[0]} if answers else {}
    flags = " ".join(field_flag(*pair) for pair in likely.items())
    others = f" (the answer could also be {listed(answers[1:])})" if answers[1:] else ""
    return flags and f"Say which is which, perhaps with {flags}{others}"


def _lists_as_long(lists: Sequence[Any], names: Sequence[str], columns: Columns) -> list[str]:
    """Of the lists that `names` lead into, those that have an entry for each entry of `lists`."""

    def is_as_long(name: str) -> bool:
        values = (value_at(record, name) for record in columns.sample)
        pairs = zip(values, lists, strict=True)
        return all(isinstance(ours, list) and len(ours) == len(theirs) for ours, theirs in pairs)

    outer = (re.split(r"\.[0-9]+(?=\.|$)", name)[0] for name in names)
    return list(filter(is_as_long, dict.fromkeys(outer)))


def _likely_fields(columns: Columns) -> tuple[dict[str, str], list[str]]:
    """The question and the image, where the file's names do not tell, and what may be the answer."""
    values = dict(pair for record in columns.sample[19::-1] for pair in leaves(record))
    likely, free = {}, [name for name in values if name not in columns.used]
    ranks: dict[str, Callable[[Any], tuple[int, int]]] = {
        "question": lambda value: (is_asking(value), str(value).count(" ")),
        "image_id": lambda value: (is_photo_name(value), columns.finds(value)),
    }
    for field, rank in ranks.items():
        if free and field not in columns.names:
            at = free.index(best := max(free, key=lambda name: rank(values[name])))
            likely[field], free = best, free[:at] + free[at + 1 :]
    order = list(values)  # An answer usually follows its question.
    question = likely.get("question") or columns.names.get("question", [""])[0]
    free.sort(key=lambda name: question in values and order.index(name) < order.index(question))
    if columns.names.keys() & set(ANSWERS):
        return likely, []
    return likely, list(dict.fromkeys(_whole_answer(name, columns) for name in free))


def _whole_answer(name: str, columns: Columns) -> str:
    """In soft labels such as `{"red": 1}`, the answer is the key, and one of several answers is not all."""
    outer = name.rpartition(".")[0]
    values = columns.filled(outer) if outer else []
    are_scores = all(isinstance(each, dict) and soft_labels(each) for each in values)
    has_varying_keys = are_scores and len({tuple(each) for each in values}) > 1
    question_is_there = any(map(count_asking, values))
    is_list = all(isinstance(each, list) for each in values) and not question_is_there
    return outer if values and (has_varying_keys or is_list) else name


def _check_images(columns: Columns, unused: list[str]) -> None:
    """A key is no image beside photos' names, and a name may need the folder that another field gives."""
    if (image := columns.names["image_id"][0]) == KEY:
        are_named_so = [
            key for key in unused if re.search("(image|img|photo|pic).*(id|name|key)$", folded(key))
        ]
        inner = [name for name, _ in leaves({key: columns.sample[0].get(key) for key in unused})]
        found = columns.share(KEY, columns.finds)
        finding = [key for key in unused if not found and columns.share(key, columns.finds) == 1]
        photos = _naming_photos(columns, unused) or (not found and _naming_photos(columns, inner))
        if rivals := photos or are_named_so or finding:
            raise columns.rivalry("image_id", [*rivals, KEY])
    if columns.share(image, columns.finds) < 1:
        for template in _in_folders(columns, image):
            helps = any(_finds_only(template, image, record, columns) for record in columns.sample)
            if helps and columns.share(template, columns.finds) == 1:
                problem = f"the names under {image} each fit several images"
                raise AmbiguousFile(columns.place, problem, f"Add {columns.offers('image_id', [template])}.")


def _finds_only(name: str, other: str, record: Record, columns: Columns) -> bool:
    """Whether `name` gives the record an image, where `other` does not."""
    ours, theirs = (value_at(record, each, is_id=True) for each in (name, other))
    return not is_blank(ours) and columns.finds(ours) and not columns.finds(theirs)


def _check_pointers(columns: Columns, unused: list[str]) -> None:
    """Letters or small numbers, beside a list that they could point into."""
    answers = [
        key for key in columns.keys if usual_field(key) == "answer" or key == columns.given.get("answer")
    ]
    for name in (key for key in answers if columns.share(key, _is_mark) == 1):
        are_letters = columns.share(name, lambda mark: str(mark).isalpha()) == 1
        lists = [key for key in unused if are_letters or re.search("choice|option|answers$", folded(key))]
        for key in lists + [key for key in columns.names.get("answers", []) if not is_own_name(name)]:
            pairs = ((str(each.get(name)), each.get(key)) for each in columns.sample)
            if all(
                type(offered) is list and offered[1:] and mark not in map(str, offered)
                for mark, offered in pairs
            ):
                flags = f"{field_flag('choices', key)} {field_flag('answer', name)}"
                remedy = f"If so, add {flags}. If not, add `--field choices=`."
                raise AmbiguousFile(columns.place, f"{name} could point to one of {key}", remedy)


def _check_separators(columns: Columns) -> None:
    answers = [each for each in columns.filled(columns.names["answer"][0]) if isinstance(each, str)]
    joined = list(filter(None, map(_BETWEEN_ANSWERS.search, answers)))
    if 100 * len(joined) > len(answers):
        problem = f"answers such as {joined[0].string!r:.60} could be one answer or several"
        remedy = f"For several, add --separator {shlex.quote(joined[0][1])}. For one, add --separator ''."
        raise AmbiguousFile(columns.place, problem, remedy)


def refuse_one_image(columns: Columns, count: int, name: str) -> None:
    """For `count` questions that all name one image."""
    image = columns.names["image_id"][0]
    varying = [each for each in _in_folders(columns, image) if len(set(columns.filled(each))) > 1]
    if count >= MANY_QUESTIONS and varying and "image_id" not in columns.given:
        offers, as_it_is = columns.offers("image_id", varying[:4]), field_flag("image_id", image)
        remedy = f"If another field gives its folder, add {offers}. If there is only one, add {as_it_is}."
        raise AmbiguousFile(columns.place, f"all {count:,} questions name one image, {name}", remedy)


def _in_folders(columns: Columns, image: str) -> list[str]:
    """Templates that put the image in a folder named by another field, or by the record's key."""
    ids = [key for key in columns.names.get("question_id", []) if not is_own_name(key)]
    others = (key for key in columns.keys if key and (key in (KEY, *ids) or key not in columns.used))
    slots = (key.strip("{}") for key in others if key != image and not columns.share(key, _is_no_folder))
    return [f"{{{slot}}}/{{{image.strip('{}')}}}" for slot in slots]


def _are_tokens(value: object) -> bool:
    """VCR has lists of its objects' numbers among the words."""
    if not isinstance(value, list) or len(value) < 2:
        return False
    return all(type(each) is list or (type(each) is str and " " not in each) for each in value)


def _is_mark(value: object) -> bool:
    return bool(re.fullmatch("[A-J0-9]", str(value)))


def _is_no_folder(value: object) -> bool:
    return type(value) not in (int, str) or len(str(value)) > 100
