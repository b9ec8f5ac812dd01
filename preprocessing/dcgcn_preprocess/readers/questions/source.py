"""What every question format is handed: the file, the user's options, and a first look inside."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.readers.json_files import Document, read_json
from dcgcn_preprocess.readers.paths import Record, roots, value_at
from dcgcn_preprocess.readers.questions.columns import FIELDS, comparable, folded, listed, usual_field
from dcgcn_preprocess.readers.text import read_text_head
from dcgcn_preprocess.records import Question
from dcgcn_preprocess.records.metrics import METRICS

Rows = Iterator[Question | InputError]
Records = Iterable[tuple[str, Record | InputError]]  # each after its place
Pairs = str | Sequence[str] | Mapping[str, Any]
Finder = Callable[[object], bool]  # whether a name fits exactly one of the images at hand
READINGS = ("text", "A", "0", "1")  # An answer is a choice itself, or its mark, counted from one of these.
_MOST_NAMED = 20


@dataclass(frozen=True)
class ReadOptions:
    fields: Mapping[str, str] = field(default_factory=dict)  # from our name to the file's
    where: Mapping[str, Collection[str]] = field(default_factory=dict)  # a field's allowed values
    images_in: str | None = None
    metric: str | None = None
    separator: str | None = None
    choices_from: str | None = None
    awaits_images: bool = False  # whether images that are not at hand may be added later

    @classmethod
    def parse(
        cls,
        fields: Pairs = (),
        where: Pairs = (),
        images_in: object = None,
        metric: str | None = None,
        separator: str | None = None,
        choices_from: int | str | None = None,
    ) -> "ReadOptions":
        """From the flags. Two --where on one field allow either value."""
        named, allowed = {}, defaultdict(set)
        for ours, theirs in _pairs("--field", fields, "question=Frage"):
            if (known := usual_field(ours)) is None or known in named:
                problem = f"{ours} is {'given twice' if known else 'not a field that we read'}"
                remedy = f"Put our name first, as in --field question=Frage. Ours are {listed(FIELDS)}."
                raise InputError(f"--field {ours}={theirs}", problem, remedy)
            named[known] = theirs
        for name, value in _pairs("--where", where, "q_lang=en"):
            allowed[name].add(comparable(value))
        if metric and metric not in METRICS.built_in:
            METRICS[metric]
        folder, reading = (None if each is None else str(each) for each in (images_in, choices_from))
        if reading not in (None, *READINGS):
            raise InputError(
                "--choices-from", f"{reading} cannot be used", f"Give one of {listed(READINGS)}."
            )
        return cls(named, allowed, folder, metric, separator, reading)


def _pairs(flag: str, given: Pairs, example: str) -> Iterator[tuple[str, str]]:
    if isinstance(given, Mapping):
        given = [
            f"{name}={'' if value is None else value}"
            for name, values in given.items()
            for value in (values if isinstance(values, list | tuple | set) else [values])
        ]
    for text in [given] if isinstance(given, str) else given:
        name, equals, value = text.partition("=")
        if not (equals and name.strip()):
            raise InputError(f"{flag} {text}", "is not a name and a value", f"Write it as {flag} {example}.")
        yield name.strip(), value.strip()


@dataclass
class Source:
    path: Path
    options: ReadOptions = field(default_factory=ReadOptions)
    notes: list[str] = field(default_factory=list)
    image_data: Path | None = None
    genome_photos: bool = False
    left_out: list[str] = field(default_factory=list)  # warnings about questions that are not read

    @cached_property
    def head(self) -> str:
        return read_text_head(self.path)

    @cached_property
    def document(self) -> Document:
        """The file as one JSON value, or an empty one if it is not JSON."""
        return read_json(self.path, Document) if self.head.startswith(("[", "{")) else {}

    @cached_property
    def declared(self) -> dict[str, str]:
        """Our field for each key that --field names. A key that the question is made of counts as that."""
        fields = sorted(self.options.fields.items(), key=lambda pair: pair[0] == "question")
        return {folded(key): ours for ours, name in fields for key in roots(name)}

    def field_of(self, key: str) -> str | None:
        usual = usual_field(key)
        return self.declared.get(folded(key), None if usual in self.options.fields else usual)

    def chosen_parts(self, kind: str, names: Sequence[str]) -> list[str]:
        """Of several sheets or lists, which may well be training and test questions, the user must choose."""
        allowed = next((values for name, values in self.options.where.items() if folded(name) == kind), None)
        chosen = [name for name in names if allowed is None or comparable(name) in allowed]
        if names[1:] and (allowed is None or not chosen):
            remedy = f"Choose one, as with --where {shlex.quote(f'{kind}={names[0]}')}."
            raise InputError(self.path, f"has questions in each {kind} of {listed(names)}", remedy)
        return chosen if names[1:] else list(names)


class Where:
    """--where. It remembers enough to say why nothing passed."""

    def __init__(self, allowed: Mapping[str, Collection[str]]) -> None:
        self._allowed, self._keys, self.left_out = allowed, list[str](), 0
        self._seen = {name: dict[str, None]() for name in allowed}

    def keeps(self, record: Mapping[str, Any]) -> bool:
        self._keys, is_kept = self._keys or list(record), True
        for name, allowed in self._allowed.items():
            value = value_at(record, name)
            if value is not None and len(self._seen[name]) < _MOST_NAMED:
                self._seen[name][comparable(value)] = None
            is_kept &= comparable(value) in allowed
        self.left_out += not is_kept
        return is_kept

    def nothing_passes(self, place: object) -> InputError:
        found = (
            f"{name} is one of {listed(seen)}"
            if seen
            else f"there is no field {name}, only {listed(self._keys)}"
            for name, seen in self._seen.items()
        )
        problem = f"none of its {self.left_out:,} rows passes --where"
        return InputError(place, problem, f"Check --where: {'; '.join(found)}.")


def named_values(question: Any) -> dict[str, str | None]:
    """Of a question from a file or a cache, or of an annotation, which has no text."""
    answer = question.consensus or next(iter(dict(Counter(question.answers).most_common(1))), None)
    return {
        "question_id": str(question.question_id),
        "image_id": question.image_id,
        "question": getattr(question, "text", None),
        "answer": answer,
        "multiple_choice_answer": question.consensus,
        "answer_type": question.answer_type,
        "question_type": question.question_type,
        "closed": answer and ("yes" if answer.strip().lower() in ("yes", "no") else "no"),
        **(getattr(question, "extra_fields", None) or {}),
    }
