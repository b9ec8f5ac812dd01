"""From plain records, under whatever names they use, to questions. Files and Python both come this way."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import Any

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.readers.paths import Record, is_asking, is_blank
from dcgcn_preprocess.readers.questions import checks, choices
from dcgcn_preprocess.readers.questions.cells import images_in
from dcgcn_preprocess.readers.questions.columns import AmbiguousFile, Columns, listed, usual_field
from dcgcn_preprocess.readers.questions.fields import (
    answer_list,
    answer_text,
    question_from_fields,
    soft_labels,
)
from dcgcn_preprocess.readers.questions.published import published_set
from dcgcn_preprocess.readers.questions.source import Finder, ReadOptions, Records, Rows, Source
from dcgcn_preprocess.readers.questions.unread import UnreadQuestions
from dcgcn_preprocess.records import ANY, AOKVQA, RIGHT_CHOICE, SOFT, VQA, Question
from dcgcn_preprocess.records.image_ids import inside, is_photo_name

SAMPLED = 1_000
_WHOLE_NUMBER = re.compile(r"(0|[1-9][0-9]{0,17})(\.00?)?")
_SPREADSHEET_ANSWER = re.compile(r"(-?(?:0|[1-9][0-9]*))\.0|(TRUE|True)|FALSE|False")
Numbered = Iterable[tuple[int, str, Record | InputError]]  # each after its position and its place


def with_images_named(records: Records) -> Iterator[tuple[str, Record | InputError]]:
    """An embedded image gives way to its name, so that a sample of rows holds no images."""
    by_index: dict[str, str] = {}  # MMBench stores an image once, and its other rows give that row's index.
    for place, record in records:
        try:
            if isinstance(record, dict) and (images := images_in(record, place)):
                record = record | {key: name for key, (name, _) in images.items()}
                if "index" in record and "image" in images:
                    by_index[str(record["index"])] = record["image"]
            elif by_index and isinstance(record, dict) and str(record.get("image")) in by_index:
                record = record | {"image": by_index[str(record["image"])]}
        except InputError as error:
            record = error
        yield place, record


def questions_from(records: Numbered, source: Source, finds: Finder, are_cells: bool) -> Rows:
    """`are_cells` says that the values are a spreadsheet's texts."""
    head = list(islice(records, SAMPLED))
    sample = [record for *_, record in head if isinstance(record, dict)]
    converter, count, images = None, 0, set[str]()
    unread = UnreadQuestions()
    for position, place, record in chain(head, records):
        if isinstance(record, InputError):
            yield record
            continue
        if converter is None or converter.lacks_a_field_of(record):
            sample = sample + [record] * (converter is not None or not sample)
            converter = _Converter(sample, source, finds, are_cells)
        unread.look_at(record, converter.columns, place)
        try:
            yield (question := converter.question(record, position, place))
        except AmbiguousFile:
            raise
        except InputError as error:
            yield error
        else:
            count += 1
            if len(images) < 2:
                images.add(question.image_name or question.image_id)
    source.left_out += unread.warnings()
    if converter:
        if len(images) == 1:
            checks.refuse_one_image(converter.columns, count, *images)
        source.notes += {converter.description()} - set(source.notes)


class _Converter:
    def __init__(self, sample: Sequence[Record], source: Source, finds: Finder, are_cells: bool) -> None:
        known, options = published_set(sample), source.options
        given = {
            field: name for field, name in known.fields.items() if usual_field(name) not in options.fields
        }
        given |= options.fields or _by_order(sample)
        if "image_id" not in given:
            checks.refuse_several_images(sample, source.path)
        folder = options.images_in or ""
        self.columns = columns = Columns(
            sample,
            choices.lettered_columns(sample, given) | given,
            lambda name: finds(inside(folder, str(name))),
            source.path,
            options.awaits_images,
        )
        checks.check_columns(columns, options.separator)
        self._options = replace(options, metric=known.metric)
        self._metric, self._are_cells = _metric(columns, self._options), are_cells
        # Beside answers, only A-OKVQA's mark on the right choice is read.
        has_answer = columns.names.keys() & {"answer", "answers"} and known.metric != AOKVQA
        self._pointer = RIGHT_CHOICE if RIGHT_CHOICE in columns.names and not has_answer else "answer"
        self._reading = (
            options.choices_from
            or known.choices_from
            or choices.reading_of(columns, self._pointer, options.separator)
        )

    def lacks_a_field_of(self, record: Record) -> bool:
        keys = self.columns.keys
        return not record.keys() <= keys.keys() and any(map(usual_field, record.keys() - keys))

    def question(self, record: Record, position: int, place: str) -> Question:
        fields, separator = self.columns.fields(record), self._options.separator
        if "multiple_choices" in fields or "distractors" in fields:
            self._settle_choices(fields, place)
        if separator is not None:
            for field in fields.keys() & {"answer", "answers"}:
                if isinstance(fields[field], str) and not soft_labels(fields[field]):
                    fields[field] = list(answer_list(fields[field], place, separator))
        if self._are_cells:
            _give_types(fields, place)
        return question_from_fields(fields, position, place, self._metric, self._options.images_in)

    def _settle_choices(self, fields: Record, place: str) -> None:
        """An answer may point to a choice by a letter or a number, so a blank choice keeps its place."""
        answer, separator = fields.get(self._pointer), self._options.separator
        answer = answer[0] if isinstance(answer, list) and len(answer) == 1 else answer
        is_one = not (is_blank(answer) or isinstance(answer, list | dict))
        offered = choices.choice_list(fields.get("multiple_choices"), place, separator)
        if offered and is_one:
            del fields[self._pointer]
            target = self._pointer if self._metric == AOKVQA else "answer"
            fields[target] = choices.picked(answer, offered, self._reading, place)
        elif is_one and (wrong := choices.choice_list(fields.get("distractors"), place, separator)):
            seed = fields.get("question"), fields.get("image_id")
            offered = choices.shuffled([answer_text(answer, place), *wrong], seed)
        fields["multiple_choices"] = offered

    def description(self) -> str:
        names = self.columns.names
        meanings = ", ".join(f"{field} from {' and '.join(names[field])}" for field in names)
        pointers = f" Each answer picks a choice, counting from {self._reading}." * (self._reading != "text")
        unused = [key for key in self.columns.keys if key and key not in self.columns.used]
        others = f" Also kept, for --by and --group: {listed(unused)}." if unused else ""
        return f"fields: {meanings}.{pointers}{others}"


def _metric(columns: Columns, options: ReadOptions) -> str | None:
    """Told by how the answers are given."""
    names = (name for field in ("answers", "answer") for name in columns.names.get(field, ()))
    answers = next(filter(None, map(columns.filled, names)), [])
    if any(map(soft_labels, answers)):
        return SOFT
    firsts = (each[0] for each in answers if isinstance(each, list) and each)
    if options.metric or any(isinstance(each, dict) and "answer_id" in each for each in firsts):
        return options.metric or VQA
    if options.separator and "answers" not in columns.names:  # They are alternatives, unless one repeats.
        cells = [str(answer).split(options.separator) for answer in answers]
        return ANY if all(len(set(map(str.strip, cell))) == len(cell) for cell in cells) else None
    return None


def _give_types(fields: Record, place: str) -> None:
    """A spreadsheet writes 2 as 2.0 beside an empty cell, and has TRUE for yes."""

    def typed(cell: Any) -> Any:
        found = _SPREADSHEET_ANSWER.fullmatch(cell) if isinstance(cell, str) else None
        return (found[1] or ("yes" if found[2] else "no")) if found else cell

    if number := _WHOLE_NUMBER.fullmatch(str(fields.get("question_id"))):
        fields["question_id"] = int(number[1])
    if not fields.get("multiple_choices"):
        fields["answer"] = typed(fields.get("answer"))
        fields["answers"] = list(map(typed, answer_list(fields.get("answers"), place)))


def _by_order(sample: Sequence[Record]) -> dict[str, str]:
    """Three unnamed columns: the questions end in a question mark, and the images look like images."""
    if any(record.keys() != {"1", "2", "3"} for record in sample):
        return {}
    questions, images = (
        [key for key in "123" if 2 * sum(test(record[key]) for record in sample) > len(sample)]
        for test in (is_asking, is_photo_name)
    )
    if not images and all(list(map(type, record.values())) == [str, str, int] for record in sample):
        images = ["3"]  # easy-VQA's order
    if len(questions) != 1 or len(images) != 1 or questions == images:
        return {}
    (answer,) = set("123") - {*questions, *images}
    return {"question": questions[0], "image_id": images[0], "answer": answer}
