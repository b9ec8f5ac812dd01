"""The usual names of a question's fields, and which of a file's fields is which."""

import shlex
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.readers.paths import KEY, Record, is_blank, leaves, value_at
from dcgcn_preprocess.readers.paths import folded as folded
from dcgcn_preprocess.records.field_values import comparable as comparable
from dcgcn_preprocess.records.image_ids import is_photo_name, name_parts
from dcgcn_preprocess.records.image_index import could_be_one, is_embedded

# For each of our fields, groups of names. A later group counts only where the file has none of an earlier.
USUAL_NAMES = {
    "question": [
        "question",
        "questiontext questionstr questionstring",
        "sent query prompt problem instruction q text sentence",
    ],
    "image_id": [
        "imageid imgid image img imagename imgname imagepath imgpath imagefile imgfile imagefilename "
        "filename filepath imageindex imageurl imagelink",
        "photo picture pic figure figurepath file path url frame scan images",
    ],
    "question_id": ["questionid", "qid quesid qaid questionindex qidunique", "id uid", "pid index idx"],
    "answer": [
        "answer label labels target targets gt gtanswer gtanswers groundtruth correctanswer goldanswer",
        "answertext ans a response output solution",
    ],
    "answers": ["answers directanswers"],
    "multiple_choice_answer": ["multiplechoiceanswer"],
    "answer_type": ["answertype", "atype"],
    "question_type": ["questiontype", "qtype"],
    "multiple_choices": ["multiplechoices", "choices options candidates"],
    "distractors": ["distractors wrongchoices incorrectanswers"],
    "correct_choice": ["correctchoice correctchoiceidx answeridx answerindex correctindex"],
}
FIELDS = tuple(USUAL_NAMES)
ANSWERS = ("answer", "answers", "multiple_choice_answer")
ONE_IMAGE = "Save a question's images side by side as one picture, and name that in a field `image`."
_LISTS = ("answers", "multiple_choices", "distractors")  # Each may be spread over columns, named as `a|b|c`.
_RANKS = {
    name: (field, rank)
    for field, groups in USUAL_NAMES.items()
    for rank, group in enumerate(groups)
    for name in group.split()
}
_OWN = {"imgid", *map(folded, FIELDS)}


class AmbiguousFile(InputError):
    """A fault of the whole file, although one of its rows may show it."""


class UnknownLayout(AmbiguousFile):
    """No field is known to hold the question or the image."""


def usual_field(key: str) -> str | None:
    """Our name for a field that we know."""
    return _RANKS.get(folded(key), (None,))[0]


def is_own_name(key: str) -> bool:
    """Whether the name can mean nothing else."""
    return folded(key) in _OWN


def listed(keys: Collection[str]) -> str:
    return f"{', '.join(keys):.500}"


def field_flag(field: str, name: str) -> str:
    return f"--field {shlex.quote(f'{field}={name}')}"


class Columns:
    """Settled on a file's first records. `given` maps our names to the file's, and "" rules a field out."""

    def __init__(
        self,
        sample: Sequence[Record],
        given: Mapping[str, str],
        finds: Callable[[object], bool],
        place: object,
        awaits_images: bool = False,
    ) -> None:
        self._awaits_images = awaits_images
        self.sample, self.given, self.finds, self.place = sample, given, finds, place
        self.keys = dict.fromkeys(key for record in sample for key in record)
        self.names = {field: self._declared(field, name) for field, name in given.items()}
        self._spread = {field for field, names in self.names.items() if names[1:]}
        if given.keys() & {"answer", "answers"}:
            self.names = {field: [] for field in ANSWERS} | self.names
        claimed = {name for names in self.names.values() for name in names} - {KEY}
        for field in reversed(FIELDS):  # The answer depends on the fields after it.
            if field not in self.names:
                keys = [key for key in self.keys if key not in claimed and self._may_be(field, key)]
                self.names[field] = self._chosen(field, keys)
        if KEY in self.keys and "image_id" not in given and not self.names["image_id"]:
            self.names["image_id"] = [KEY]
        elif "question_id" not in given and not self.names["question_id"] and self._are_ids(KEY):
            self.names["question_id"] = [KEY]
        self.names = {field: self.names[field] for field in FIELDS if self.names[field]}
        self.used = {KEY, *(names[0] for names in self.names.values())}
        self.used.update(*(self.names[field] for field in self._spread))

    def fields(self, record: Record) -> Record:
        """Under our names. Two keys for one field must agree wherever both are filled."""
        fields = {
            f"{key} (unused)" if key in FIELDS else key: record[key] for key in record if key not in self.used
        }
        for field, names in self.names.items():
            values = [value_at(record, name, is_id=field.endswith("_id")) for name in names]
            if field in self._spread:
                fields[field] = values
                continue
            if names[1:]:
                values = [value for value in values if not is_blank(value)] or [None]
                if len(set(map(comparable, values))) > 1:
                    raise self.rivalry(field, names)
            fields[field] = values[0]
        return fields

    def filled(self, name: str) -> list[Any]:
        return [value for record in self.sample if not is_blank(value := value_at(record, name, is_id=True))]

    def share(self, name: str, test: Callable[[Any], object]) -> float:
        """Of the sample's filled values."""
        values = self.filled(name)
        return sum(bool(test(value)) for value in values) / max(len(values), 1)

    def offers(self, field: str, names: Iterable[str]) -> str:
        """The flag for each name, with a value."""
        offers = (
            f"{field_flag(field, name)} (such as {[*self.filled(name), ''][0]!r:.60})" for name in names
        )
        return " or ".join(offers)

    def rivalry(self, field: str, names: Sequence[str]) -> AmbiguousFile:
        problem = f"the fields {' and '.join(names)} could {'all' if names[2:] else 'both'} be the {field}"
        remedy = f"Choose one: {self.offers(field, names)}."
        remedy += f" If a question needs them all, no flag will do. {ONE_IMAGE}" * (field == "image_id")
        return AmbiguousFile(self.place, problem, remedy)

    def _declared(self, field: str, name: str) -> list[str]:
        spelled = {folded(key): key for key in self.keys} | {key: key for key in self.keys}
        parts = name.split("|") if field in _LISTS and name not in spelled else [name]
        names = [
            spelled.get(part) or ("{" not in part and spelled.get(folded(part))) or part for part in parts
        ]
        for part in filter(None, names):
            if (
                self.sample
                and part not in self.keys
                and all(is_blank(value_at(each, part)) for each in self.sample)
            ):
                problem = f"has no field {part!r}, which --field {field}={name} names"
                known = {**self.keys, **dict(leaves(self.sample[0]))}
                raise AmbiguousFile(self.place, problem, f"Choose from {listed(known)}.")
        return names if name else []

    def _may_be(self, field: str, key: str) -> bool:
        """By its name, if its values bear that out."""
        if field == "image_id" and self.share(
            key, lambda value: isinstance(value, str) and is_embedded(value)
        ):
            return True
        if usual_field(key) != field:
            return False
        is_nested = self.share(key, lambda value: isinstance(value, list | dict))
        if field in ("question", "answer_type", "question_type"):
            return is_nested < 1 if is_own_name(key) else not is_nested
        if is_own_name(key):
            return True
        if field == "question_id":
            return self._are_ids(key)
        if field == "multiple_choices":
            return self.share(key, lambda value: str(value).startswith(("[", "{")) or "|" in str(value)) > 0.5
        return field != "image_id" or bool(self.filled(key))

    def _are_ids(self, key: str) -> bool:
        values = [record.get(key) for record in self.sample]
        return all(type(value) in (int, str) for value in values) and len(set(values)) == len(values) > 0

    def _chosen(self, field: str, keys: list[str]) -> list[str]:
        ranks = {key: _RANKS.get(folded(key), (field, 0))[1] for key in keys}
        if field == "answer":
            return self._answer(ranks)
        keys = [key for key in keys if ranks[key] == min(ranks.values())]
        if field == "image_id" and keys[1:]:
            return self._image(keys)
        return keys[:1] if field == "question_id" and not all(map(is_own_name, keys)) else keys

    def _answer(self, ranks: dict[str, int]) -> list[str]:
        """Beside a field that is called answer, another may only repeat it or give its class's number."""
        own = [*filter(is_own_name, [*ranks, *self.names["answers"], *self.names["multiple_choice_answer"]])]
        if not own:
            return list(ranks)
        numbers = {
            key
            for key in (*ranks, own[0])
            if self.share(key, lambda value: comparable(value).isdecimal()) == 1
        }
        others = [
            key
            for key in ranks
            if not (key in own or ranks[key] or (key in numbers and own[0] not in numbers))
        ]
        if own[0] in self.names["answers"] and (rivals := list(filter(self.filled, others))):
            raise self.rivalry("answer", [own[0], *rivals])
        return [key for key in own if key in ranks] + others

    def _names_own_files(self, key: str, keys: list[str]) -> bool:
        """Whether its values are no web addresses, and say something else than another of `keys`."""
        if self.share(key, lambda name: "://" in str(name)):
            return False
        pairs = ((record.get(key), record.get(other)) for record in self.sample for other in keys)
        return not all(could_be_one(*pair) for pair in pairs if not any(map(is_blank, pair)))

    def _image(self, keys: list[str]) -> list[str]:
        """A file may give one image's number, its file's name and its content. It may not give two images."""

        def promise(key: str) -> tuple[float, ...]:
            values, is_file = set(map(str, self.filled(key))), self.share(key, is_photo_name) == 1
            needs_folders = is_file and len({name_parts(value)[0] for value in values}) < len(values)
            found = self.share(key, self.finds)
            # Images that come later will have their files' names, not the data set's own numbers.
            is_awaited = self._awaits_images and is_file and not found and self._names_own_files(key, keys)
            is_id = folded(key) in ("imageid", "imgid")
            return (
                self.share(key, is_embedded) > 0,
                found,
                needs_folders,
                is_awaited,
                is_id,
                is_file,
            )

        promises = {key: promise(key) for key in keys}
        best, *others = sorted(keys, key=promises.__getitem__, reverse=True)
        names = [best]
        for other in others:
            both = ((each.get(best), each.get(other)) for each in self.sample)
            pairs = {
                (str(ours), str(theirs)) for ours, theirs in both if not (is_blank(ours) or is_blank(theirs))
            }
            if not pairs:  # Some records have one, and some the other.
                names.append(other)
            elif promises[other][:2] == promises[best][:2] and not all(could_be_one(*pair) for pair in pairs):
                go_together = all(len(set(side)) == len(pairs) for side in zip(*pairs, strict=True))
                if any(promises[best][:2]) or not go_together or (promises[best][-1] and promises[other][-1]):
                    raise self.rivalry("image_id", [best, other])
        return names
