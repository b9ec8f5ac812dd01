"""Lets the regions that a question points at vote on its likeliest answers."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from dcgcn_pyg import VQABatch

from .briefs import MATCH_WIDTH, Briefing, Match
from .head import damped
from .naming import CLUE_FLOOR
from .soft_scene import LEAST_LOGIT, NEVER, USUAL_LOGIT, Detector

CANDIDATES = 32
SHARPNESS = 1.5  # multiplies the detector's logits
SPEED_UP = 4  # The optimiser moves all weights at about one speed, and these two have further to go.
# Training starts by looking where the graph says that the answer lies.
FIRST_LOOK = Match(*[0.0] * len(Match._fields))._replace(lies_as_asked=3.0)
USUAL_CLUE = -2


class Clues(NamedTuple):
    """Each is `[Q, CANDIDATES]`."""

    looked_at: Tensor  # The regions that the question points at show the answer.
    best_name: Tensor  # Among the candidates, it is the best name for them.
    anywhere: Tensor


FIRST_TRUST = (0.2, 0.1, 0.0)


class Pointer(nn.Module):
    def __init__(self, hidden: int, text_width: int) -> None:
        super().__init__()
        self.look = damped(hidden, 1)
        self.look_by_match = damped(hidden, MATCH_WIDTH, first=FIRST_LOOK)
        self.trust = damped(hidden, len(Clues._fields), first=FIRST_TRUST)
        self.bias = damped(text_width, 1)  # The detector is readier to see some things than others.

    def forward(
        self,
        batch: VQABatch,
        briefing: Briefing,
        logits: Tensor,
        question: Tensor,
        regions: Tensor,
        answer_vectors: Tensor,
        detector: Detector,
    ) -> Tensor:
        """Adds votes to `logits` `[Q, A]`, from `question` `[Q, hidden]` and `regions` `[R, hidden]`."""
        likeliest = logits.detach().topk(min(CANDIDATES, logits.size(1)))
        distinct, places = likeliest.indices.unique(return_inverse=True)
        queries = detector.queries([briefing.answers.texts[column] for column in distinct.tolist()]).to(
            logits
        )
        rows, is_real = detector.rows_of(batch)
        shows = functional.embedding(places, queries) @ detector.keys_at(batch, rows).mT
        bias = functional.embedding(places, SPEED_UP * self.bias(answer_vectors[distinct]))
        shows = SHARPNESS * (shows.clamp(min=LEAST_LOGIT) - USUAL_LOGIT + bias)  # [Q, CANDIDATES, N]

        padding = NEVER * ~is_real[:, None]
        by_match = functional.embedding(rows, briefing.matches) @ self.look_by_match(question)[..., None]
        looking = functional.embedding(rows, SPEED_UP * self.look(regions)) + by_match
        looking = (looking.mT + padding).log_softmax(dim=2)
        clues = Clues(
            looked_at=(shows + looking).logsumexp(dim=2) / SHARPNESS - USUAL_CLUE,
            best_name=(shows.log_softmax(dim=1) + looking).logsumexp(dim=2) / SHARPNESS - USUAL_CLUE,
            anywhere=(shows + padding).amax(dim=2) / SHARPNESS,
        )
        stacked = torch.stack(clues, dim=2).clamp(min=CLUE_FLOOR) * is_real[:, :1, None]
        # Centred, the votes move chance among the candidates, and not to or from other answers.
        stacked = stacked - likeliest.values.softmax(dim=1)[:, None] @ stacked
        return logits.scatter_add(1, likeliest.indices, (stacked @ self.trust(question)[..., None])[..., 0])
