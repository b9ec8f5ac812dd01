"""The learned-mixin ensemble of Clark, Yatskar and Zettlemoyer (EMNLP 2019)."""

import torch
from torch import Tensor, nn
from torch.nn import functional


class LearnedMixin(nn.Module):
    """In training, adds what the kind of question gives away to the logits, so the model need not learn it.

    `exclusive` says that the answers compete in a softmax, and do not each have a sigmoid.
    """

    def __init__(self, width: int, exclusive: bool) -> None:
        super().__init__()
        self.exclusive = exclusive
        self.trust = nn.Linear(width, 1)
        self.smoothing = nn.Parameter(torch.tensor(-1.0))

    def forward(self, hidden: Tensor, prior: Tensor) -> tuple[Tensor, Tensor]:
        """From `[Q, width]` and probabilities `[Q, answers]`: the term to add, and its entropy `[Q]`."""
        trust, floor = functional.softplus(self.trust(hidden).float()), self.smoothing.sigmoid()
        if self.exclusive:
            term = trust * (prior + floor).log()
            return term, -(term.softmax(dim=1) * term.log_softmax(dim=1)).sum(dim=1)
        term = trust * ((prior + floor).log() - (1 - prior + floor).log())
        return term, (functional.softplus(term) - term * term.sigmoid()).mean(dim=1)
