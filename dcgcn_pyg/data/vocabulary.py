"""The words and relations that a run knows, and the answers that it chooses from."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import lru_cache

from dcgcn_preprocess.graphs.parsing.words import is_word, tidy
from dcgcn_pyg.data.answers import Form, plain

UNKNOWN = "<unknown>"
MAX_RELATIONS = 1_000  # GQA has 310, and Visual Genome tens of thousands of rare ones.
MOST_REMEMBERED = 2**16  # Every batch spells out its labels again.


def base_word(word: str) -> str:
    """A merged possessive takes its base word's vector."""
    return word.removesuffix("'s").removesuffix("'") or word


@lru_cache(maxsize=MOST_REMEMBERED)
def label_words(label: str) -> tuple[str, ...]:
    """Split as a question is: "T-shirt" and "coffee_table" are two words each."""
    return tuple(filter(is_word, re.split(r"[\s_/,;()-]+", tidy(label).lower())))


@lru_cache(maxsize=MOST_REMEMBERED)
def relation_form(relation: str) -> str:
    """Relations with the same form have the same type."""
    return _as_spelled(tidy(relation))


def _as_spelled(relation: str) -> str:
    return " ".join(relation.lower().replace("_", " ").split())


class Vocabulary:
    """The words, answers and relations of a run. `Vocabulary([], texts)` looks up answers in any list.

    Attributes:
        words: A word's id is its place here. The first stands for every unknown word.
        answers: What the columns of the logits stand for.
        relations: A relation's type is its place here, counted from 1. Type 0 is every other relation.
    """

    def __init__(self, words: Sequence[str], answers: Sequence[str], relations: Sequence[str] = ()) -> None:
        self.words = list(words)
        self.answers = list(answers)
        self.relations = list(relations)
        self._spelled_ids = {relation: position for position, relation in enumerate(relations, 1)}
        self._relation_ids = {relation_form(name): at for name, at in reversed(self._spelled_ids.items())}
        self._label_ids: dict[str, list[int]] = {}
        self._word_ids = {word: position for position, word in enumerate(words)}
        self._answer_ids: dict[Form, dict[str, int]] = {}

    @staticmethod
    def base_word(word: str) -> str:
        """Return the word without a possessive ending, as `words` holds it."""
        return base_word(word)

    @staticmethod
    def label_words(label: str) -> tuple[str, ...]:
        """Split a name, an attribute or a relation as a question is split: "T-shirt" is two words."""
        return label_words(label)

    @staticmethod
    def answer_form(answer: str) -> str:
        """Return the spelling by which answers are compared: "Two" and "2" are both "2"."""
        return plain(answer)

    def word_id(self, word: str) -> int:
        """Return the word's id, or 0 if it is unknown."""
        return self._word_ids.get(base_word(word), 0)

    def label_ids(self, label: str) -> list[int]:
        if label not in self._label_ids:
            self._label_ids[label] = list(map(self.word_id, label_words(label)))
        return self._label_ids[label]

    def relation_id(self, relation: str) -> int:
        """Earlier runs have a type for each Unicode form of a name, so the very spelling comes first."""
        spelled = self._spelled_ids.get(_as_spelled(relation))
        return spelled or self._relation_ids.get(relation_form(relation), 0)

    def answer_id(self, answer: str, form: Form | None = None) -> int:
        """Return the place of the first answer with the same form, or -1."""
        form = form or plain
        if form not in self._answer_ids:
            self._answer_ids[form] = {form(each): at for at, each in reversed(list(enumerate(self.answers)))}
        return self._answer_ids[form].get(form(answer), -1)


def choose_words(tally: Mapping[str, int]) -> list[str]:
    counts: Counter[str] = Counter()
    for word, times in tally.items():
        counts[base_word(word)] += times
    return [UNKNOWN, *(word for word in _commonest_first(counts) if word != UNKNOWN)]


def choose_relations(tally: Mapping[str, int], most: int) -> list[str]:
    return _commonest_first(tally)[:most]


def choose_answers(tally: Mapping[str, int], most: int, form: Form) -> list[str]:
    """Each in its commonest spelling: where all ten wrote `t-shirt`, the 2021 rule refuses `t shirt`."""
    counts: Counter[str] = Counter()
    spellings: dict[str, str] = {}
    for answer in _commonest_first(tally):
        counts[form(answer)] += tally[answer]
        spellings.setdefault(form(answer), answer)
    return [spellings[answer] for answer in _commonest_first(counts)[:most]]


def _commonest_first(counts: Mapping[str, int]) -> list[str]:
    return sorted(counts, key=lambda text: (-counts[text], text))
