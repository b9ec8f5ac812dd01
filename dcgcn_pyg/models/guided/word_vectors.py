"""A vector for any word: from the run's table, from the text encoder, or from the word's spelling."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from xxhash import xxh3_64_intdigest

from dcgcn_pyg import TextEncoder, Vocabulary, load_text_encoder

MOST_REMEMBERED = 50_000  # words, which take 150 MB at a width of 768
COMMON_WORDS = 800


class WordVectors:
    """The run's own words have their vectors in its checkpoint. Other words are encoded when they first
    occur.

    Without a text encoder, a word gets a random vector that follows from its spelling, so it matches only
    itself.
    """

    def __init__(self, encoder: str, revision: str, width: int) -> None:
        self.is_pretrained = bool(encoder)
        self._encoder_name = encoder
        self._revision = revision
        self._width = width
        self._remembered: dict[str, Tensor] = {}

    @cached_property
    def _encoder(self) -> TextEncoder | None:
        return load_text_encoder(self._encoder_name, self._revision) if self.is_pretrained else None

    @cached_property
    def common(self) -> Tensor:
        """`[n, width]`: the vectors of the language's commonest words, if the encoder can list them."""
        words = self._encoder.common_words(COMMON_WORDS) if self._encoder else []
        return self.encode(words) if words else torch.zeros(0, self._width)

    @torch.no_grad()
    def encode(self, words: Sequence[str]) -> Tensor:
        """`[words, width]`, on the CPU."""
        if len(self._remembered) > MOST_REMEMBERED:
            self._remembered.clear()
        if new := [word for word in words if word not in self._remembered]:
            texts = ["not" if word == "n't" else word for word in new]  # The tokenizer splits "isn't" in two.
            with torch.autocast("cpu", enabled=False):
                vectors = self._encoder.encode(texts) if self._encoder else map(self._from_spelling, texts)
            self._remembered.update(zip(new, vectors, strict=True))
        return torch.stack([self._remembered[word].float() for word in words])

    def look_up(self, words: Sequence[str], vocabulary: Vocabulary, table: Tensor) -> Tensor:
        """`[words, width]`. `table` has a row for each word of the vocabulary. Padding gets row 0."""
        rows = [vocabulary.word_id(word) for word in words]
        vectors = table[rows]
        if unknown := [at for at, row in enumerate(rows) if not row and words[at]]:
            vectors[unknown] = self.encode([words[at] for at in unknown]).to(table)
        return vectors

    def _from_spelling(self, word: str) -> Tensor:
        # NumPy promises never to change this generator's numbers, and stored runs depend on them.
        generator = np.random.RandomState(xxh3_64_intdigest(word.encode()) % 2**32)
        return torch.from_numpy(generator.standard_normal(self._width))
