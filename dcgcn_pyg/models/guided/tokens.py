"""The questions as padded word vectors."""

from typing import NamedTuple

from torch import Tensor
from torch.nn import functional

from dcgcn_pyg import Layout, VQABatch

from .lexicon import Lexicon

# Cosines between word vectors. Below the first, two words are unrelated. At the second, one can stand for
# the other.
UNRELATED = 0.5
INTERCHANGEABLE = 0.6


class QuestionTokens(NamedTuple):
    """Word vectors of a batch of questions. The batch has `T` distinct words."""

    vectors: Tensor  # [T, width], of length 1. In training they have noise.
    clean: Tensor  # [T, width]: the same without noise. Training's fillers have zeros.
    rows: Tensor  # [Q, L]: each word's row in those two
    is_word: Tensor  # [Q, L]: false for padding
    layout: Layout

    def per_word(self, values: Tensor) -> Tensor:
        """`[T, C]` to `[Q, L, C]`."""
        return functional.embedding(self.rows, values)


def as_written(vectors: Tensor, lexicon: Lexicon, batch: VQABatch) -> QuestionTokens:
    """`vectors` has a row for each of the lexicon's words."""
    rows, is_word = batch.words.pad(batch.to_tensor(lexicon.tokens)[:, None])
    vectors = vectors[: lexicon.num_question_words]
    return QuestionTokens(vectors, vectors, rows[..., 0], is_word, batch.words)


def likeness(cosines: Tensor) -> Tensor:
    """Rises from 0 for unrelated words to 1 for interchangeable ones."""
    return ((cosines - UNRELATED) / (INTERCHANGEABLE - UNRELATED)).clamp(0, 1)


def in_familiar_words(tokens: QuestionTokens, familiar: Tensor) -> QuestionTokens:
    """Replaces each word by the nearest of the `familiar` vectors `[n, width]`, as far as the two are alike.

    So "colour" is read as "color" by a model that has only seen the second.
    """
    cosines, nearest = (tokens.vectors @ familiar.T).max(dim=1)
    vectors = tokens.vectors.lerp(familiar[nearest], likeness(cosines)[:, None])
    return tokens._replace(vectors=functional.normalize(vectors, dim=1))
