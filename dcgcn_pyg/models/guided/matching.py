"""Which of a scene's labels or relations each word means, and which features it describes."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from .scenes import NEVER
from .tokens import QuestionTokens

NATS_PER_COSINE = 20  # A term whose cosine is 0.1 lower is e^2 times less likely.
RIVAL_COSINE = 0.35  # At the start of training, every term competes with a rival that is this close.
CORRECTION_RANK = 32
CORRECTION_SCALE = 2
# The optimiser moves all weights at about one speed. One that stands for this many nats gets there sooner.
NATS_PER_UNIT = 4
FEATURE_BIAS = -3  # At the start of training, a region's features show a word with a chance of 5%.


class Match(NamedTuple):
    logits: Tensor  # [Q, terms, L]: that the word means this term of its scene
    means_any: Tensor  # [Q, L]: from -1 to 1, whether it means any term, of the scene or of training


class SceneTerms(NamedTuple):
    """The labels and relations of a batch."""

    word_vectors: Tensor  # [words, width]: those of the lexicon
    term_words: Tensor  # [2, n]: a term, and the row of one of its words
    num_terms: int

    def vectors(self) -> Tensor:
        """`[terms, width]`: the sum of each term's word vectors, scaled to length 1."""
        terms, words = self.term_words
        sums = self.word_vectors.new_zeros(self.num_terms, self.word_vectors.size(1))
        return functional.normalize(sums.index_add_(0, terms, self.word_vectors[words]), dim=1)


class Matcher(nn.Module):
    """Scores a word against a term by the cosine of their vectors, with a learned correction of low rank.

    A term matches only if it scores nearly as well as the word's best term, in the scene or in training. So
    "red" does not match "blue" in a scene with nothing red, although their vectors are close.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.word = nn.Linear(width, CORRECTION_RANK, bias=False)
        self.term = nn.Linear(width, CORRECTION_RANK, bias=False)
        nn.init.zeros_(self.word.weight)
        nn.init.normal_(self.term.weight, std=0.3)
        self.sharpness = nn.Parameter(torch.tensor(1.0))  # multiplies NATS_PER_COSINE
        self.floor = nn.Parameter(torch.tensor(0.0))  # raises RIVAL_COSINE
        # How far a term may be behind the best, and still match
        self.margin = nn.Parameter(torch.tensor(1.0))

    def forward(self, tokens: QuestionTokens, terms: SceneTerms, scene_terms: Tensor, known: Tensor) -> Match:
        """`scene_terms` `[Q, terms]` lists each scene's terms, and `known` `[n, width]` training's."""
        queries = NATS_PER_COSINE * self.sharpness * tokens.vectors
        correction = self.word(tokens.vectors) @ self.term.weight  # The two layers are its narrow factors.
        queries = queries + CORRECTION_SCALE * correction

        # A term of several words scores as its best word does.
        term_ids, word_rows = terms.term_words
        by_word = (terms.word_vectors @ queries.T).index_select(0, word_rows)
        by_term = by_word.new_full((terms.num_terms, len(queries)), NEVER)
        by_term = by_term.scatter_reduce(0, term_ids[:, None].expand_as(by_word), by_word, "amax")
        # This is by_term[term, word] for each scene's terms and words, with a faster backward pass.
        places = (scene_terms[..., None] * len(queries) + tokens.rows[:, None]).flatten()
        scores = by_term.flatten().index_select(0, places).view(*scene_terms.shape, -1)
        scores = scores.masked_fill(scene_terms[..., None] == 0, NEVER)

        # This is a soft maximum, so it rises a little with the number of known words.
        known_rivals = functional.pad(queries @ known.T, (0, 1), value=NEVER).logsumexp(dim=1)
        best = torch.maximum(scores.amax(dim=1), known_rivals[tokens.rows])
        floor = NATS_PER_COSINE * RIVAL_COSINE + NATS_PER_UNIT * self.floor
        return Match(
            logits=scores - torch.maximum(best, floor)[:, None] + NATS_PER_UNIT * self.margin,
            means_any=((best - floor) / NATS_PER_UNIT).tanh(),
        )


class FeatureMatcher(nn.Module):
    """For objects that have image features as well as labels."""

    def __init__(self, feature_width: int, word_width: int, hidden: int) -> None:
        super().__init__()
        self.region = nn.Linear(feature_width, hidden)
        self.word = nn.Linear(word_width, hidden, bias=False)
        nn.init.normal_(self.word.weight, std=hidden**-0.5)

    def forward(self, features: Tensor, tokens: QuestionTokens) -> Tensor:
        """`[Q, N, L]`: the logit that an object's `features` `[Q, N, width]` show what the word says."""
        return self.region(features) @ tokens.per_word(self.word(tokens.vectors)).mT + FEATURE_BIAS
