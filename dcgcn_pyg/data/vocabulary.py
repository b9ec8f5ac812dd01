"""The words that a run knows, and the answers that it chooses from."""

from collections import Counter
from collections.abc import Mapping, Sequence

from dcgcn_pyg.data.answers import normalize

UNKNOWN = "<unknown>"


def base_word(word: str) -> str:
    """A merged possessive takes its base word's vector."""
    return word.removesuffix("'s").removesuffix("'") or word


class Vocabulary:
    """`words[0]` stands for every unknown word. Answers that normalise alike are one answer."""

    def __init__(self, words: Sequence[str], answers: Sequence[str]) -> None:
        self.words, self.answers = list(words), list(answers)
        self._word_ids = {word: position for position, word in enumerate(words)}
        self._answer_ids = {
            normalize(answer): position for position, answer in reversed(list(enumerate(answers)))
        }

    def word_id(self, word: str) -> int:
        return self._word_ids.get(base_word(word), 0)

    def answer_id(self, answer: str) -> int:
        """-1 for an answer outside the list."""
        return self._answer_ids.get(normalize(answer), -1)


def choose_words(tally: Mapping[str, int]) -> list[str]:
    counts: Counter[str] = Counter()
    for word, times in tally.items():
        counts[base_word(word)] += times
    return [UNKNOWN, *(word for word in _commonest_first(counts) if word != UNKNOWN)]


def choose_answers(tally: Mapping[str, int], most: int) -> list[str]:
    """Each in its commonest spelling: where all ten wrote `t-shirt`, the 2021 rule refuses `t shirt`."""
    counts: Counter[str] = Counter()
    spellings: dict[str, str] = {}
    for answer in _commonest_first(tally):
        counts[normalize(answer)] += tally[answer]
        spellings.setdefault(normalize(answer), answer)
    return [spellings[answer] for answer in _commonest_first(counts)[:most]]


def _commonest_first(counts: Mapping[str, int]) -> list[str]:
    return sorted(counts, key=lambda text: (-counts[text], text))
