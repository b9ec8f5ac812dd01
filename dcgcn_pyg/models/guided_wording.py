"""How `guided` copes with a stranger's wording. Training garbles its questions, and answering reads a new
word as the familiar one that it resembles. Of `Q` questions, the longest has `L` words.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from dcgcn_pyg.data.lexicon import Lexicon
from dcgcn_pyg.nn.layout import Layout, to_device

# A batch draws its fillers anew: some of its own words, some of the language's, and the rest made up.
FILLERS, OWN_FILLERS, COMMON_FILLERS = 128, 24, 90
MEAN_INSERTED, MOST_INSERTED, MOST_HIDDEN, FARTHEST_MOVE = 1.5, 12, 0.7, 12
RESEMBLES, MEANS = 0.5, 0.7  # Cosines between two words.
LAST = 1e4  # A move that puts a word after all others.


class Asked(NamedTuple):
    """The questions as the model hears them."""

    vectors: Tensor  # [T, width]: of their distinct words
    clean: Tensor  # [T, width]: without the noise of training, and zeros for a filler
    tokens: Tensor  # [Q, L]: rows of those
    is_word: Tensor  # [Q, L]
    layout: Layout


def as_written(vectors: Tensor, lexicon: Lexicon, layout: Layout) -> Asked:
    tokens, is_word = layout.pad(to_device(lexicon.tokens, vectors.device)[:, None])
    return Asked(vectors[: lexicon.num_asked], vectors[: lexicon.num_asked], tokens[..., 0], is_word, layout)


def in_familiar_words(asked: Asked, familiar: Tensor) -> Asked:
    """A word that resembles one of the `familiar` `[n, width]` becomes it, as "colour" becomes "color"."""
    cosines, nearest = (asked.vectors @ familiar.T).max(dim=1)
    vectors = asked.vectors.lerp(familiar[nearest], (10 * (cosines[:, None] - RESEMBLES)).clamp(0, 1))
    return asked._replace(vectors=functional.normalize(vectors, dim=1))


def garbled(
    vectors: Tensor,
    lexicon: Lexicon,
    layout: Layout,
    labels: Tensor,
    common: Tensor,
    blurred: float,
    reworded: float,
) -> Asked:
    """The questions as a stranger might put them, so that the model leans on no one word or place.

    A share of the words is `blurred`: it turns as far from its vector as a plural or a synonym would.
    Each question gains a few fillers, which are words that say nothing there. In those that are `reworded`,
    fillers also replace some of the words that are not `labels`, and one in four has its words shuffled.
    Half as many again begin in their middle. `labels` and the language's `common` words are `[n, width]`.
    """
    clean, first_filler, questions = vectors[: lexicon.num_asked], lexicon.num_asked, len(layout.counts)
    added = (torch.rand(questions, MOST_INSERTED) < MEAN_INSERTED / MOST_INSERTED).sum(dim=1).numpy()
    places = (torch.rand(questions, MOST_INSERTED).numpy() * (layout.counts[:, None] + 1)).astype(np.int64)
    places = (layout.starts[:, None] + places)[np.arange(MOST_INSERTED) < added[:, None]]
    fillers = first_filler + torch.randint(FILLERS, places.shape).numpy()
    layout = Layout(layout.counts + added, vectors.device, "words")
    tokens, is_word = layout.pad(to_device(np.insert(lexicon.tokens, places, fillers), clean.device)[:, None])
    tokens = tokens[..., 0]

    likeness = _likeness(clean, labels)
    lot, luck = _uniform(clean, questions, 1), _uniform(clean, *tokens.shape)
    is_hidden = (luck < MOST_HIDDEN * _uniform(clean, questions, 1) * (lot < reworded)) & is_word
    is_hidden &= ~functional.pad(likeness > MEANS, (0, FILLERS))[tokens]
    tokens = tokens.where(~is_hidden, first_filler + torch.randint_like(tokens, FILLERS))

    order = torch.arange(tokens.size(1), device=clean.device)
    is_opening = order < is_word.sum(dim=1, keepdim=True) * _uniform(clean, questions, 1)
    moves = FARTHEST_MOVE * _uniform(clean, *tokens.shape) * (lot < reworded / 4)
    moves += LAST * (is_opening * (lot > 1 - reworded / 2) + 2 * ~is_word)
    tokens = tokens.gather(1, (order + moves).argsort(dim=1))

    kept = torch.where(_uniform(clean, len(clean)) < blurred, 0.65 + 0.3 * _uniform(clean, len(clean)), 1)
    noisy = torch.cat([_turned(clean, kept), _fillers(clean, likeness < RESEMBLES, labels, common)])
    return Asked(noisy, functional.pad(clean, (0, 0, 0, FILLERS)), tokens, is_word, layout)


def _fillers(own: Tensor, is_plain: Tensor, labels: Tensor, common: Tensor) -> Tensor:
    """`[FILLERS, width]`. Real words teach more than noise does, because a stranger's words resemble them.

    No real one is like a label, or the model would learn to pass over synonyms.
    """
    fillers = own[torch.randint(len(own), (FILLERS,), device=own.device)]
    fillers = _turned(fillers, 0.45 * _uniform(own, FILLERS))
    common = common[torch.randperm(len(common), device=own.device)[:COMMON_FILLERS]]
    fillers[: len(common)] = common.where(
        _likeness(common, labels)[:, None] < RESEMBLES, fillers[: len(common)]
    )
    fillers[-OWN_FILLERS:] = own[torch.multinomial(is_plain + 1e-9, OWN_FILLERS, replacement=True)]
    return fillers


def _likeness(words: Tensor, labels: Tensor) -> Tensor:
    """`[words]`: the cosine of the nearest label, if there is any."""
    return functional.pad(words @ labels.T, (0, 1)).amax(dim=1)


def _turned(vectors: Tensor, cosines: Tensor) -> Tensor:
    """Unit vectors `[n, width]`, each turned in a random direction until about its cosine is left."""
    noise = functional.normalize(torch.randn_like(vectors), dim=1)
    return cosines[:, None] * vectors + (1 - cosines[:, None] ** 2).sqrt() * noise


def _uniform(like: Tensor, *shape: int) -> Tensor:
    return torch.rand(shape, dtype=like.dtype, device=like.device)
