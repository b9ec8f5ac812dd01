"""Noise for training questions, so that the model does not depend on any one word or word order.

A *filler* is a word that means nothing in its question, as "please" and "exactly" often do.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from dcgcn_pyg import Layout, VQABatch

from .lexicon import Lexicon
from .tokens import UNRELATED, QuestionTokens

# Each batch draws new fillers: words of its own questions, common words of the language, and made-up vectors.
FILLERS = 128
OWN_FILLERS = 24
COMMON_FILLERS = 90
MADE_UP_COSINE = 0.45  # A made-up filler is at most this close to the word that it was made from.

MEAN_INSERTED = 1.5  # fillers in a question
MOST_INSERTED = 12
MOST_REPLACED_SHARE = 0.7  # of a reworded question's words
LABEL_COSINE = 0.7  # A word that is this close to a label is never replaced, since the answer depends on it.
SHUFFLED_SHARE = 1 / 4  # of the reworded questions
ROTATED_SHARE = 1 / 2  # as many questions as this share of the reworded ones
FARTHEST_MOVE = 12  # places by which shuffling moves a word
TO_THE_END = 1e4  # a move that takes a word past all others
# A blurred word keeps a cosine between these with its own vector, as plurals and synonyms do.
LEAST_BLURRED_COSINE = 0.65
MOST_BLURRED_COSINE = 0.95


class Noise(NamedTuple):
    blurred: float  # the share of distinct words whose vectors are blurred
    reworded: float  # the share of questions in which fillers replace some words


def with_noise(
    vectors: Tensor, lexicon: Lexicon, batch: VQABatch, labels: Tensor, common: Tensor, noise: Noise
) -> QuestionTokens:
    """Inserts fillers into most questions, replaces and reorders the words of some, and blurs some vectors.

    `vectors` has a row for each of the lexicon's words. `labels` `[n, width]` are the words of training's
    labels, and `common` `[m, width]` the language's commonest words. All have length 1.
    """
    words = vectors[: lexicon.num_question_words]
    label_cosines = _nearest_cosines(words, labels)
    first_filler = len(words)  # The fillers' rows follow those of the words.
    rows, is_word, layout = _insert_fillers(lexicon.tokens, batch, first_filler)

    # One draw for each question decides whether it is reworded, shuffled or rotated.
    question_draw = _uniform(words, len(rows), 1)
    word_draw = _uniform(words, *rows.shape)
    replaced_share = MOST_REPLACED_SHARE * _uniform(words, len(rows), 1) * (question_draw < noise.reworded)
    is_label = functional.pad(label_cosines > LABEL_COSINE, (0, FILLERS))[rows]
    is_replaced = (word_draw < replaced_share) & is_word & ~is_label
    rows = rows.where(~is_replaced, first_filler + torch.randint_like(rows, FILLERS))

    is_shuffled = question_draw < SHUFFLED_SHARE * noise.reworded
    is_rotated = question_draw > 1 - ROTATED_SHARE * noise.reworded
    rows = rows.gather(1, _new_order(is_word, is_shuffled, is_rotated, like=words))

    blurred = _blur(words, noise.blurred)
    fillers = _draw_fillers(words, label_cosines < UNRELATED, labels, common)
    clean = functional.pad(words, (0, 0, 0, FILLERS))
    return QuestionTokens(torch.cat([blurred, fillers]), clean, rows, is_word, layout)


def _insert_fillers(tokens: np.ndarray, batch: VQABatch, first_filler: int) -> tuple[Tensor, Tensor, Layout]:
    """Puts a few fillers at random places of each question. Returns `rows`, `is_word` and the new layout."""
    lengths = batch.words.counts
    draws = len(lengths), MOST_INSERTED
    inserted = (torch.rand(draws) < MEAN_INSERTED / MOST_INSERTED).sum(dim=1).numpy()
    gaps = (torch.rand(draws).numpy() * (lengths[:, None] + 1)).astype(np.int64)
    places = (batch.words.starts[:, None] + gaps)[np.arange(MOST_INSERTED) < inserted[:, None]]
    fillers = first_filler + torch.randint(FILLERS, places.shape).numpy()
    layout = Layout(lengths + inserted, batch.tokens.device, "words")
    rows, is_word = layout.pad(batch.to_tensor(np.insert(tokens, places, fillers))[:, None])
    return rows[..., 0], is_word, layout


def _new_order(is_word: Tensor, is_shuffled: Tensor, is_rotated: Tensor, like: Tensor) -> Tensor:
    """`[Q, L]`: the old place of each word. A rotated question starts at a random word, and wraps around."""
    places = torch.arange(is_word.size(1), device=is_word.device)
    new_start = is_word.sum(dim=1, keepdim=True) * _uniform(like, len(is_word), 1)
    moves = FARTHEST_MOVE * _uniform(like, *is_word.shape) * is_shuffled
    moves += TO_THE_END * ((places < new_start) & is_rotated)
    moves += 2 * TO_THE_END * ~is_word  # Padding stays last.
    return (places + moves).argsort(dim=1)


def _blur(words: Tensor, share: float) -> Tensor:
    is_blurred = _uniform(words, len(words)) < share
    cosines = LEAST_BLURRED_COSINE + (MOST_BLURRED_COSINE - LEAST_BLURRED_COSINE) * _uniform(
        words, len(words)
    )
    return _turn_randomly(words, torch.where(is_blurred, cosines, 1))


def _draw_fillers(words: Tensor, is_unlike_labels: Tensor, labels: Tensor, common: Tensor) -> Tensor:
    """`[FILLERS, width]`. Most are real words, since a user's unexpected words will be real too.

    A real word that resembles a label is not used, or the model would learn to ignore the labels' synonyms.
    """
    origins = words[torch.randint(len(words), (FILLERS,), device=words.device)]
    fillers = _turn_randomly(origins, MADE_UP_COSINE * _uniform(words, FILLERS))

    common = common[torch.randperm(len(common), device=words.device)[:COMMON_FILLERS]]
    is_usable = _nearest_cosines(common, labels) < UNRELATED
    fillers[: len(common)] = common.where(is_usable[:, None], fillers[: len(common)])

    chances = is_unlike_labels + 1e-9  # They must not all be zero.
    fillers[-OWN_FILLERS:] = words[torch.multinomial(chances, OWN_FILLERS, replacement=True)]
    return fillers


def _nearest_cosines(words: Tensor, labels: Tensor) -> Tensor:
    """`[words]`: each word's highest cosine with any label, and at least 0."""
    return functional.pad(words @ labels.T, (0, 1)).amax(dim=1)


def _turn_randomly(vectors: Tensor, cosines: Tensor) -> Tensor:
    """Turns each unit vector of `[n, width]` in a random direction, to about its cosine in `[n]` with the
    old.
    """
    directions = functional.normalize(torch.randn_like(vectors), dim=1)
    return cosines[:, None] * vectors + (1 - cosines[:, None] ** 2).sqrt() * directions


def _uniform(like: Tensor, *shape: int) -> Tensor:
    return torch.rand(shape, dtype=like.dtype, device=like.device)
