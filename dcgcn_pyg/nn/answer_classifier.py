"""A last layer that knows what its answers mean."""

import torch
from torch import Tensor

from dcgcn_pyg.nn.linear import Linear


class VectorClassifier(Linear):
    """Adds to each answer's own weights a learned map of its fixed vector, so that rare answers share."""

    vectors: Tensor

    def __init__(self, width: int, answers: int, vector_width: int) -> None:
        super().__init__(width, answers)
        self.to_vector = Linear(width, vector_width, bias=False)
        self.register_buffer("vectors", torch.zeros(answers, vector_width))

    def forward(self, x: Tensor) -> Tensor:
        """`[Q, width]` to logits `[Q, answers]`."""
        return super().forward(x) + self.to_vector(x) @ self.vectors.T / self.vectors.size(1) ** 0.5
