"""SceneTerms of one or more words, such as "fire hydrant" and "next to", as vectors of meaning and of
spelling.

A scene's terms are its labels and relations. A question's terms are its words, joined where they belong
together.
"""

from collections.abc import Callable, Collection, Sequence
from functools import lru_cache
from itertools import combinations, islice, pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from xxhash import xxh3_64_intdigest

from dcgcn_pyg import Vocabulary, VQABatch

SPELLING_WIDTH = 256  # A text's letter trigrams are hashed into this many counts.
LONGEST_NAME = 4  # words
MOST_CACHED_SPELLINGS = 50_000
Encode = Callable[[Sequence[str]], Tensor]  # from texts to unit vectors `[texts, width]`


class TermVectors(NamedTuple):
    """Each is `[..., width]`. The first three have length 1."""

    whole: Tensor
    first_word: Tensor
    last_word: Tensor
    spelling: Tensor  # counts of trigrams
    last_word_spelling: Tensor

    def take(self, rows: Tensor) -> "TermVectors":
        return TermVectors(*(each[rows] for each in self))


def term_vectors(texts: Sequence[str], encode: Encode) -> TermVectors:
    """`[texts, width]`. A text's words are parted by single spaces."""
    first_words = [text.partition(" ")[0] for text in texts]
    last_words = [text.rpartition(" ")[2] for text in texts]
    meanings = encode([*texts, *first_words, *last_words])
    spellings = torch.from_numpy(np.stack([_trigram_counts(text) for text in (*texts, *last_words)]))
    return TermVectors(*meanings.chunk(3), *spellings.to(meanings).chunk(2))


@lru_cache(maxsize=MOST_CACHED_SPELLINGS)
def _trigram_counts(text: str) -> np.ndarray:
    padded = f" {text} "
    places = [xxh3_64_intdigest(padded[at : at + 3].encode()) % SPELLING_WIDTH for at in range(len(text))]
    return np.bincount(np.array(places, np.int64), minlength=SPELLING_WIDTH).astype(np.float32)


def label_text(label: str) -> str:
    """A label or a relation as a question would spell it: "Traffic_light" becomes "traffic light"."""
    return " ".join(map(Vocabulary.base_word, Vocabulary.label_words(label)))


def question_terms(batch: VQABatch, joins: Tensor, names: Sequence[Collection[str]]) -> list[str]:
    """For each of the batch's words, the term that it is part of.

    `joins` `[Q, L]` is the chance that a word forms one term with the word before it. Words are also joined
    if they spell one of their scene's `names`: only the scene tells whether "hot dog" is a dog.
    """
    words = map(Vocabulary.base_word, batch.word_texts)
    terms = []
    for length, own_joins, own_names in zip(batch.words.counts, (joins > 0.5).tolist(), names, strict=True):
        question = list(islice(words, length))
        for start, end in combinations(range(length + 1), 2):
            if end - start <= LONGEST_NAME and " ".join(question[start:end]) in own_names:
                own_joins[start + 1 : end] = [True] * (end - start - 1)
        starts = [at for at in range(length) if at == 0 or not own_joins[at]]
        for start, end in pairwise([*starts, length]):
            terms += [" ".join(question[start:end])] * (end - start)
    return terms
