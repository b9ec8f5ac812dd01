"""Leaves left and right, and above and below, to the graph.

A joint encoder hardly sees them, and says yes to both. No weighted vote could rule that out, so the graph has
the last word: it chooses between two sides, and it has a veto on "yes".
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from dcgcn_pyg import VocabularyAxis

from .reasoner import DIRECTIONS

# Verdicts hold on a data set if this share of them agrees with its answers. Chance is a half. Members can
# learn directions themselves, so there the graph must do better.
LEAST_AGREEMENT = 0.65
LEAST_BESIDE_MEMBERS = 0.9
PRIOR_AGREEING = 4  # So many are assumed to agree, so that one or two wrong verdicts change nothing.


class Verdicts(NamedTuple):
    """For the `B` questions that name a direction."""

    questions: Tensor  # [B]
    axes: Tensor  # [B]: places in `reasoner.DIRECTIONS`
    columns: Tensor  # [B, 2]: the answer that needs things to lie as the question says, and the other answer
    odds: Tensor  # [B]: the log of the odds that they do
    is_veto: Tensor  # [B]: the odds are only an upper bound, since the first answer needs more than that

    def applied(self, logits: Tensor) -> Tensor:
        """`[Q, A]`. The two answers keep the chance that they have together."""
        pair = logits[self.questions[:, None], self.columns]
        odds = torch.where(self.is_veto, self.odds.minimum(pair[:, 0] - pair[:, 1]), self.odds)
        return with_odds(logits, self.questions, self.columns, odds)


class Deference(nn.Module):
    """Keeps the verdicts on the directions for which training's answers bear them out.

    On a scan, "left" is the patient's. A loss could not tell that from a model that learned the answers by
    heart.
    """

    agreeing: Tensor  # [DIRECTIONS]: how many verdicts agreed with a training answer
    disagreeing: Tensor

    def __init__(self, has_members: bool) -> None:
        super().__init__()
        self._least = LEAST_BESIDE_MEMBERS if has_members else LEAST_AGREEMENT
        self.register_buffer("agreeing", torch.zeros(len(DIRECTIONS)))
        self.register_buffer("disagreeing", torch.zeros(len(DIRECTIONS)))

    def count(self, verdicts: Verdicts, target: Tensor) -> None:
        """`target` `[Q, A]` has the training answers' scores."""
        first, second = target[verdicts.questions[:, None], verdicts.columns].T
        lead = torch.where(verdicts.odds > 0, (first - second) * ~verdicts.is_veto, second - first)
        self.agreeing.index_add_(0, verdicts.axes, (lead > 0).float())
        self.disagreeing.index_add_(0, verdicts.axes, (lead < 0).float())

    def inherit(self, agreeing: Tensor, disagreeing: Tensor) -> None:
        """Takes an earlier run's counts, for the directions that its own training says nothing about."""
        is_open = self.agreeing + self.disagreeing == 0
        self.agreeing += agreeing * is_open
        self.disagreeing += disagreeing * is_open

    def vocabulary_axes(self) -> list[VocabularyAxis]:
        return [VocabularyAxis(name, "questions") for name in ("agreeing", "disagreeing")]

    @property
    def defers(self) -> Tensor:
        """`[DIRECTIONS]`."""
        agreeing = self.agreeing + PRIOR_AGREEING
        return agreeing >= self._least * (agreeing + self.disagreeing)

    def forward(self, verdicts: Verdicts) -> Verdicts:
        is_kept = self.defers[verdicts.axes]
        return Verdicts._make(each[is_kept] for each in verdicts)


def with_odds(logits: Tensor, questions: Tensor, columns: Tensor, odds: Tensor) -> Tensor:
    """Divides the chance of each question's two `columns` `[B, 2]` anew. `odds` `[B]` are logs."""
    places = questions[:, None], columns
    together = logits[places].logsumexp(dim=1, keepdim=True)
    return logits.index_put(places, together + functional.logsigmoid(torch.stack([odds, -odds], dim=1)))
