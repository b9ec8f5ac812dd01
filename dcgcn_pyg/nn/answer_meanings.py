"""Scoring answers by what they mean."""

import torch
from torch import Tensor, nn

from dcgcn_pyg.nn.linear import Linear


class AnswerMeanings(nn.Module):
    """A learned map to the answers' fixed vectors, so that a rare answer learns from those like it."""

    answer_vectors: Tensor

    def __init__(self, width: int, answers: int, vector_width: int) -> None:
        super().__init__()
        self.to_vector = Linear(width, vector_width, bias=False)
        self.register_buffer("answer_vectors", torch.zeros(answers, vector_width))

    def forward(self, x: Tensor) -> Tensor:
        """`[Q, width]` to logits `[Q, answers]`."""
        return self.to_vector(x) @ self.answer_vectors.T / self.answer_vectors.size(1) ** 0.5
