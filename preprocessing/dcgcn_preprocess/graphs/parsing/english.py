"""Whether one short text is English, by how likely its words are there, in other languages and by chance.

Every likelihood here is a logarithm to base 10.
"""

import math
import re
from collections import Counter
from functools import cache

from dcgcn_preprocess.graphs.parsing.language import ENGLISH

# Common languages in Latin script. A text in another script is refused before it is parsed.
_OTHER_LANGUAGES = (
    "cs", "da", "de", "es", "fi", "fr", "hu", "id", "it", "nl", "pl", "pt", "ro", "sv", "tr", "vi",
)  # fmt: skip
# One of these settles it, so that most questions never wait for the lists of words.
_ONLY_ENGLISH = frozenset(["what", "whats", "which", "where", "who", "why", "how", "the", "this", "there"])
# By how much a text must be likelier in another language, or as random letters, than in English.
_FOREIGN_LEAD = 2.5
_FOREIGN_LEAD_IF_COMMON = 4.0
_RANDOM_LEAD = 1.0
_KEYBOARD = "qwertyuiop asdfghjkl zxcvbnm"
_COMMON = 1e-5  # the least frequency of a common word
_SHORTEST_TELLING = 3  # Shorter words often come about by chance.
_UNLISTED = -1.5  # that a word is in no list, being rare or mistyped
_RANDOM_LETTER = -math.log10(27)  # one of 26 letters, or the end of a word
_UNSEEN_COUNT = 0.02  # stands in for the count of three letters that no listed word has in a row
_LONGEST_ABBREVIATION = 5
_START, _END = "^^", "$"


def is_other_language(text: str) -> bool:
    words = [word.lower() for word in _words(text) if not _is_abbreviation(word, text)]
    if not _ONLY_ENGLISH.isdisjoint(words):
        return False
    likeliest = max(_likelihood(words, language) for language in _OTHER_LANGUAGES)
    # Common words, as in "Man in hat", get the benefit of the doubt.
    needed_lead = _FOREIGN_LEAD_IF_COMMON if all(map(_is_common, words)) else _FOREIGN_LEAD
    return likeliest - _likelihood(words, ENGLISH) > needed_lead


def is_gibberish(text: str) -> bool:
    """Whether it has no word, is mostly runs of keys, or is likelier as random letters than as English."""
    written = _words(text)
    if any(_is_abbreviation(word, text) for word in written):
        return False
    words = [word.lower() for word in written if len(word) > 1]
    if not words or 2 * sum(map(_is_run_of_keys, words)) > len(words):
        return True
    if not _ONLY_ENGLISH.isdisjoint(words):
        return False
    if any(len(word) >= _SHORTEST_TELLING and _is_common(word) for word in words):
        return False
    by_chance = sum(_RANDOM_LETTER * len(word + _END) for word in words)
    return by_chance - _likelihood(words, ENGLISH) > _RANDOM_LEAD


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", text)


def _is_abbreviation(word: str, text: str) -> bool:
    """Such as CT. In a whole sentence in capitals, no word is taken for one."""
    is_shouted = text.isupper() and len(text.split()) > 1
    return word.isupper() and len(word) <= _LONGEST_ABBREVIATION and not is_shouted


def _is_run_of_keys(word: str) -> bool:
    """Such as "asdf" or "xxxx". People type these so often that the lists have them as words."""
    return len(word) >= _SHORTEST_TELLING and (word in _KEYBOARD or len(set(word)) == 1)


def _is_common(word: str) -> bool:
    return _frequencies(ENGLISH, "small").get(word, 0) >= _COMMON


def _likelihood(words: list[str], language: str) -> float:
    """A word that the language does not list goes by its spelling, which favours no language."""
    frequencies = _frequencies(language, "large" if language == ENGLISH else "small")
    total = 0.0
    for word in words:
        listed = math.log10(frequencies[word]) if word in frequencies else -math.inf
        total += max(listed, _UNLISTED + _spelling_likelihood(word))
    return total


def _spelling_likelihood(word: str) -> float:
    """Each letter is judged by how often it follows the two before it in English words."""
    triples, pairs = _spelling_counts()
    total = 0.0
    for triple in _triples(word):
        total += math.log10((triples[triple] + _UNSEEN_COUNT) / (pairs[triple[:2]] + 27 * _UNSEEN_COUNT))
    return total


@cache
def _spelling_counts() -> tuple[Counter[str], Counter[str]]:
    """How often each three letters occur in a row, and how often each two begin such a three."""
    triples = Counter(triple for word in _frequencies(ENGLISH, "small") for triple in _triples(word))
    pairs: Counter[str] = Counter()
    for triple, count in triples.items():
        pairs[triple[:2]] += count
    return triples, pairs


def _triples(word: str) -> list[str]:
    marked = _START + word + _END
    return [marked[start : start + 3] for start in range(len(marked) - 2)]


def _frequencies(language: str, size: str) -> dict[str, float]:
    from wordfreq import get_frequency_dict  # It keeps what it has loaded.

    return get_frequency_dict(language, size)
