"""Leaves left and right, and above and below, to the graph.

A joint encoder hardly sees them, and says yes to both. No weighted vote could rule that out, so the graph has
the last word: it chooses between two sides, and it has a veto on "yes".
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional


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


def with_odds(logits: Tensor, questions: Tensor, columns: Tensor, odds: Tensor) -> Tensor:
    """Divides the chance of each question's two `columns` `[B, 2]` anew. `odds` `[B]` are logs."""
    places = questions[:, None], columns
    together = logits[places].logsumexp(dim=1, keepdim=True)
    return logits.index_put(places, together + functional.logsigmoid(torch.stack([odds, -odds], dim=1)))
