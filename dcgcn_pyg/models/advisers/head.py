"""Learns whom to trust, and what to add. It starts out with the advisers' answers."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from dcgcn_pyg import VQABatch, record_attention

from .briefs import MATCH_WIDTH, Briefing
from .inputs import normed
from .joint import UNSAID

COMMON_ANSWER = 3  # An answer gets weights of its own if it is right on this many images.
DAMPING = 0.1  # of the first weights of each layer that adds to the logits
# The regions tell training photos apart, so they must not be the quickest thing to learn from.
SEEN_SCALE = 0.3
WORD_POOLINGS = 2
SIMILAR = 8  # The joint encoder's chance spreads to other answers by e to this times their cosine less 1.
SPREAD_ANSWERS = 4
MENTION_SCALE = 3


class Trust(NamedTuple):
    """How much a question weights each thing that is known about an answer. Each is `[Q, 1]`."""

    advisers: Tensor  # the log of the chance that the advisers give it
    joint: Tensor  # the same for the joint encoder alone
    similar: Tensor  # The joint encoder gives an answer like it.
    frequency: Tensor  # the log of the number of training images on which it is right
    unseen: Tensor  # It is right on none.
    mentioned: Tensor  # The question spells it out.


FIRST_TRUST = (0.8, 0.0, 0.0, 0.3, -0.5, 0.0)


class Head(nn.Module):
    answer_images: Tensor  # [listed answers]: the number of training images on which the answer is right

    def __init__(
        self, num_answers: int, joint_width: int, text_width: int, hidden: int, dropout: float
    ) -> None:
        super().__init__()
        self.register_buffer("answer_images", torch.zeros(num_answers))
        self.dropout = nn.Dropout(dropout)
        self.weigh_words = nn.Linear(hidden, WORD_POOLINGS, bias=False)
        self.question = nn.Linear(WORD_POOLINGS * hidden, hidden)
        self.weigh_regions = nn.Linear(hidden, 1, bias=False)
        self.seen = nn.Linear(hidden, hidden)
        self.said = nn.Linear(text_width, hidden)
        self.summary = nn.Linear(joint_width, hidden) if joint_width else None
        self.subject = nn.Linear(MATCH_WIDTH, hidden)
        width = (5 if joint_width else 4) * hidden
        self.trust = damped(hidden, len(Trust._fields), first=FIRST_TRUST)
        self.meaning = damped(width, text_width)
        self.own = damped(width, num_answers)

    def read(self, batch: VQABatch, words: Tensor) -> Tensor:
        """From `words` `[W, hidden]` to `[Q, hidden]`."""
        pooled = [batch.words.pool(words, scores)[0] for scores in self.weigh_words(words).split(1, dim=1)]
        return functional.gelu(self.question(torch.cat(pooled, dim=1)))

    def images_without_own(self, batch: VQABatch) -> Tensor:
        """`[Q, listed answers]`. In training, a rare answer then looks as new as it would on a new photo."""
        images = self.answer_images.expand(batch.num_questions, -1)
        if self.training and batch.target is not None:
            return (images - (batch.target > 0).to(images)).clamp(min=0)
        return images

    def forward(
        self, batch: VQABatch, briefing: Briefing, question: Tensor, regions: Tensor, answer_vectors: Tensor
    ) -> Tensor:
        """Logits `[Q, A]`, from `regions` `[R, hidden]` and the answers' unit vectors `[A, text_width]`."""
        assert batch.grounding is not None
        seen, weights = batch.regions.pool(regions, self.weigh_regions(regions))
        record_attention("pooling", weights, "regions")
        said = ((briefing.advised.exp() * briefing.is_real)[:, None] @ answer_vectors[briefing.columns])[:, 0]
        parts = [SEEN_SCALE * self.seen(seen), self.said(said * said.size(1) ** 0.5)]
        parts.append(self.subject(batch.regions.pool(briefing.matches, briefing.subject_scores)[0]))
        if self.summary:
            parts.append(self.summary(self.dropout(normed(batch.grounding.summaries.to(question)))))
        fused = self.dropout(torch.cat([question, *map(functional.gelu, parts)], dim=1))
        own = self.own(fused) * (self.answer_images >= COMMON_ANSWER)
        added = self.meaning(fused) @ answer_vectors.T + for_all(own, briefing)
        return added + self._by_trust(batch, briefing, question, answer_vectors)

    def _by_trust(
        self, batch: VQABatch, briefing: Briefing, question: Tensor, answer_vectors: Tensor
    ) -> Tensor:
        assert batch.grounding is not None
        trust = Trust(*self.trust(question).split(1, dim=1))
        images = for_all(self.images_without_own(batch), briefing)
        advised, joint = ((each - UNSAID).clamp(min=0) for each in (briefing.advised, briefing.joint))
        likeliest = briefing.joint.topk(SPREAD_ANSWERS)
        cosines = answer_vectors[briefing.columns.gather(1, likeliest.indices)] @ answer_vectors.T
        similar = (likeliest.values[..., None] + SIMILAR * (cosines - 1)).logsumexp(dim=1)
        logits = (
            briefing.spread(trust.advisers * advised + trust.joint * joint)
            + trust.similar * similar
            + trust.frequency * images.log1p()
            + trust.unseen * (images == 0)
        )
        questions, answers = batch.grounding.mentions
        return logits.index_put(
            (questions, answers), MENTION_SCALE * trust.mentioned[questions, 0], accumulate=True
        )


def for_all(of_listed: Tensor, briefing: Briefing) -> Tensor:
    """Pads the last axis with zeros for the answers that the run's list lacks."""
    return functional.pad(of_listed, (0, len(briefing.answers.more)))


def damped(in_width: int, out_width: int, first: Sequence[float] = ()) -> nn.Linear:
    """A linear layer that starts out giving about `first`, and then zeros."""
    layer = nn.Linear(in_width, out_width)
    with torch.no_grad():
        layer.weight.mul_(DAMPING)
        layer.bias.copy_(torch.tensor([*first, *[0.0] * (out_width - len(first))]))
    return layer
