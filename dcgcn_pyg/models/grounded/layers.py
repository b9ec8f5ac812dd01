"""Layers that start out changing little, so that training begins from what the pretrained networks say."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

DAMPING = 0.1


def damped_linear(in_width: int, out_width: int, bias: bool = True) -> nn.Linear:
    """A linear layer with smaller first weights than usual."""
    layer = nn.Linear(in_width, out_width, bias=bias)
    with torch.no_grad():
        for weight in layer.parameters():
            weight.mul_(DAMPING)
    return layer


class SteeredWeights(nn.Module):
    """A few weights that start at `first`. Each question adjusts them by `freedom` times a linear layer."""

    def __init__(self, width: int, first: Sequence[float], freedom: float = 0.5) -> None:
        super().__init__()
        self.freedom = freedom
        self.usual = nn.Parameter(torch.tensor(first, dtype=torch.float32))
        self.change = damped_linear(width, len(first))

    def forward(self, question: Tensor) -> Tensor:
        """`[Q, width]` to `[Q, weights]`."""
        return self.usual + self.freedom * self.change(question)
